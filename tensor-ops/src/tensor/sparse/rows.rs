//! Compressed rows that live on a device alone, for set-up work that must not wait for the host.
//!
//! Kernels follow these indices unchecked. So only this file makes them, and only from valid ones.

#[cfg(feature = "linalg")]
use std::sync::Arc;

use super::SparseMatrix;
use crate::backend::Contents;
use crate::base::Layout;
use crate::ir::Pattern;
use crate::ir::pattern::{Indices, NARROW};
use crate::ir::rows::{Relaxation, RowTask};
use crate::ops::Op;
use crate::tensor::eager::Eager;
use crate::tensor::operand::Input;
use crate::{AsOperand, DType, Device, Element, Result, Tensor, TensorView};

/// Where a matrix has entries. Each row's columns rise, and there are at most [`NARROW`] of anything.
pub(crate) struct Rows {
    shape: [usize; 2],
    offsets: Tensor<i64>,
    columns: Tensor<i32>,
}

pub(crate) fn check_narrow(count: usize, what: &str) -> Result<usize> {
    if count > NARROW {
        bail!(LimitExceeded { limit: NARROW }: "{what} more than {NARROW} rows, columns or entries, which is the limit");
    }
    Ok(count)
}

pub(crate) fn positions(device: &Device, len: usize) -> Result<Tensor<i64>> {
    Tensor::arange(device, 0.0, len as f64, 1.0)
}

pub(crate) fn input(tensor: &impl AsOperand) -> Input<'_> {
    tensor.as_operand().input
}

/// For each of `len` multiples of `step`, how many of the rising `keys` are below it.
fn ranks(keys: TensorView<'_, i64>, len: usize, step: usize) -> Result<Tensor<i64>> {
    let op = Op::rows(
        RowTask::Rank { step: step as i64 },
        DType::F64,
        [len, keys.layout.len()],
    );
    Eager::op(&op, &[input(&keys)], &[]).allocate()
}

impl Rows {
    #[cfg_attr(
        not(feature = "linalg"),
        expect(dead_code, reason = "only preconditioners need it")
    )]
    pub(crate) fn of<T: Element>(matrix: &SparseMatrix<T>) -> Result<Self> {
        let (device, shape @ [rows, columns]) = (matrix.device(), matrix.shape());
        check_narrow(rows.max(columns).max(matrix.nnz()), "the matrix has")?;
        let room = |len| {
            Tensor::<i32>::allocate(
                device,
                Layout::row_major(&[len], DType::I32)?,
                Contents::ForOverwrite,
            )
        };
        let (mut offsets, mut columns) = (room(rows + 1)?, room(matrix.nnz())?);
        device.backend().copy_indices(
            matrix.pattern(),
            [offsets.storage.bytes_mut(), columns.storage.bytes_mut()],
        )?;
        Ok(Self {
            shape,
            offsets: offsets.cast().eval()?,
            columns,
        })
    }

    /// From `row · columns + column` of each entry. Those rise, and lie inside the shape.
    pub(super) fn from_keys(shape: [usize; 2], keys: &Tensor<i64>) -> Result<Self> {
        let (offsets, columns) = (
            ranks(keys.view(), shape[0] + 1, shape[1])?,
            keys % shape[1] as i64,
        );
        Ok(Self {
            shape,
            offsets,
            columns: columns.cast().eval()?,
        })
    }

    /// Takes rising offsets from 0 to the end of `order`, a permutation that rises within each row.
    pub(super) fn of_runs(offsets: Tensor<i64>, order: &Tensor<i64>) -> Result<Self> {
        Ok(Self {
            shape: [offsets.len() - 1, order.len()],
            offsets,
            columns: order.cast().eval()?,
        })
    }

    /// Each row has the `width` columns from `width · group`. One whose group is not among the `count` has none.
    #[cfg(feature = "linalg")]
    pub(crate) fn of_groups(groups: &Tensor<i64>, count: usize, width: usize) -> Result<Self> {
        let (device, rows) = (groups.device(), groups.len());
        check_narrow(
            rows.max(count).saturating_mul(width),
            "the preconditioner needs",
        )?;
        let inside = (groups.greater_equal(0) & groups.less(count as i64)).eval()?;
        let firsts = (groups.masked_select(&inside)? * width as i64).eval()?;
        let (len, ends) = (
            firsts.len(),
            (inside.cast::<i64>() * width as i64).eval()?.cumsum(0)?,
        );
        let columns = (firsts.reshape([len, 1])? + positions(device, width)?)
            .cast()
            .eval()?
            .reshape([len * width])?;
        Ok(Self {
            shape: [rows, count * width],
            offsets: ends.pad([[1, 0]], 0)?,
            columns,
        })
    }

    /// Copies the indices to the host.
    pub(super) fn to_pattern(&self) -> Result<Pattern> {
        let arrays = [&self.offsets.cast::<i32>().eval()?, &self.columns];
        let [offsets, columns] = arrays.map(|own| own.to_vec().map(Indices::Narrow));
        let pattern = Pattern::new(self.shape, offsets?, columns?)?;
        self.columns
            .device()
            .backend()
            .keep_indices(&pattern, arrays.map(|own| own.view().bytes))?;
        Ok(pattern)
    }

    pub(crate) fn shape(&self) -> [usize; 2] {
        self.shape
    }

    pub(crate) fn len(&self) -> usize {
        self.columns.len()
    }

    /// The offsets and the columns.
    pub(crate) fn inputs(&self) -> [Input<'_>; 2] {
        [input(&self.offsets), input(&self.columns)]
    }

    pub(crate) fn op(&self, task: RowTask, dtype: DType) -> Op {
        Op::rows(task, dtype, [self.shape[0], self.len()])
    }

    /// `A · x` for a matrix `x`, where `A` has ones unless it has `values`.
    pub(crate) fn times<T: Element>(
        &self,
        values: Option<&Tensor<T>>,
        x: &Tensor<T>,
    ) -> Result<Tensor<T>> {
        assert!(x.shape()[0] == self.shape[1] && values.is_none_or(|own| own.len() == self.len()));
        let (width, factors) = (
            x.shape()[1..].iter().product(),
            [0.0, 0.0, 0.0, 1.0].map(Into::into),
        );
        let task = RowTask::Relax(Relaxation {
            width,
            factors,
            weighted: values.is_some(),
            scaled: false,
        });
        let inputs = [
            &self.inputs()[..],
            &[values.unwrap_or(x), x, x, x].map(input),
        ]
        .concat();
        let product: Tensor<T> =
            Eager::op(&self.op(task, T::DTYPE), &inputs, &[]).allocate_on(x.device())?;
        product.reshape([&[self.shape[0]], &x.shape()[1..]].concat())
    }
}

/// What only preconditioners need.
#[cfg(feature = "linalg")]
impl Rows {
    pub(crate) fn device(&self) -> &Device {
        self.offsets.device()
    }

    /// The row and the column of each entry.
    pub(crate) fn places(&self) -> Result<[Tensor<i64>; 2]> {
        // An entry's row is the number of rows that end at or before it.
        let ends = (self.offsets.slice(0, 1.., 1)? - 1_i64).eval()?;
        Ok([
            ranks(ends.view(), self.len(), 1)?,
            self.columns.cast().eval()?,
        ])
    }

    pub(crate) fn lengths(&self) -> Result<Tensor<i64>> {
        (self.offsets.slice(0, 1.., 1)? - self.offsets.slice(0, ..self.shape[0], 1)?).eval()
    }

    /// The entries where `keep` holds, and their old positions.
    pub(crate) fn filtered(&self, keep: &Tensor<bool>) -> Result<(Self, Tensor<i64>)> {
        assert_eq!(keep.shape(), [self.len()]);
        let ends = keep.cast::<i64>().eval()?.cumsum(0)?;
        let offsets = ends.pad([[1, 0]], 0)?.take(&self.offsets, 0)?;
        let count = offsets.select(0, self.shape[0])?.item()? as usize;
        let sources = ranks((ends - 1_i64).eval()?.view(), count, 1)?;
        Ok((
            Self {
                shape: self.shape,
                offsets,
                columns: self.columns.take(&sources, 0)?,
            },
            sources,
        ))
    }

    /// Its first so many columns.
    pub(crate) fn truncated(&self, columns: usize) -> Result<Self> {
        let (rows, _) = self.filtered(&self.columns.less(columns.min(NARROW) as i32).eval()?)?;
        Ok(Self {
            shape: [self.shape[0], columns.min(self.shape[1])],
            ..rows
        })
    }

    /// The transpose, and the old position of each of its entries.
    pub(crate) fn transposed(&self) -> Result<(Self, Tensor<i64>)> {
        let [rows, columns] = self.places()?;
        let order = columns.argsort(0, false)?;
        let offsets = ranks(columns.take(&order, 0)?.view(), self.shape[1] + 1, 1)?;
        let (shape, columns) = (
            [self.shape[1], self.shape[0]],
            rows.take(&order, 0)?.cast().eval()?,
        );
        Ok((
            Self {
                shape,
                offsets,
                columns,
            },
            order,
        ))
    }

    /// For each row, the greatest of its columns' keys, and at least 0.
    pub(crate) fn spread(&self, keys: &Tensor<i64>) -> Result<Tensor<i64>> {
        assert_eq!(keys.shape(), [self.shape[1]]);
        let inputs = [&self.inputs()[..], &[input(keys)]].concat();
        Eager::op(&self.op(RowTask::Spread, DType::F64), &inputs, &[]).allocate()
    }
}

/// [`Rows`] with a value for each entry.
#[cfg(feature = "linalg")]
pub(crate) struct RowMatrix<T> {
    pub(crate) rows: Arc<Rows>,
    pub(crate) values: Tensor<T>,
}

/// The pattern of a product of two patterns, which it keeps so that it cannot be used for others.
#[cfg(feature = "linalg")]
pub(crate) struct ProductRows {
    factors: [Arc<Rows>; 2],
    rows: Arc<Rows>,
}

#[cfg(feature = "linalg")]
impl<T: Element> RowMatrix<T> {
    pub(crate) fn times(&self, x: &Tensor<T>) -> Result<Tensor<T>> {
        self.rows.times(Some(&self.values), x)
    }

    /// The product with another matrix. `known` saves counting its entries if it is for the same two
    /// patterns, and is made so if not.
    pub(crate) fn product(&self, other: &Self, known: &mut Option<ProductRows>) -> Result<Self> {
        let (factors, shape) = (
            [&self.rows, &other.rows],
            [self.rows.shape[0], other.rows.shape[1]],
        );
        assert!(
            self.rows.shape[1] == other.rows.shape[0]
                && [self, other]
                    .iter()
                    .all(|own| own.values.len() == own.rows.len())
        );
        let (indices, columns) = (factors.map(|own| own.inputs()).concat(), shape[1]);
        let same = |old: &ProductRows| {
            old.factors
                .iter()
                .zip(factors)
                .all(|(old, new)| Arc::ptr_eq(old, new))
        };
        let (old, mut counted) = (known.take().filter(same).map(|old| old.rows), None);
        let offsets = match &old {
            Some(old) => &old.offsets,
            None => {
                let counts: Tensor<i64> = Eager::op(
                    &self.rows.op(RowTask::Count { columns }, T::DTYPE),
                    &indices,
                    &[],
                )
                .allocate()?;
                counted.insert(counts.cumsum(0)?.pad([[1, 0]], 0)?)
            }
        };
        let entries = check_narrow(
            offsets.select(0, shape[0])?.item()? as usize,
            "a product of sparse matrices has a row too long to merge, or",
        )?;
        let inputs = [
            &indices[..],
            &[input(&self.values), input(&other.values), input(offsets)],
        ]
        .concat();
        let (columns, values) = Eager::op(
            &self
                .rows
                .op(RowTask::Multiply { columns, entries }, T::DTYPE),
            &inputs,
            &[],
        )
        .allocate_two()?;
        let rows = old
            .or(counted.map(|offsets| {
                Arc::new(Rows {
                    shape,
                    offsets,
                    columns,
                })
            }))
            .expect("it has one or the other");
        *known = Some(ProductRows {
            factors: factors.map(Arc::clone),
            rows: Arc::clone(&rows),
        });
        Ok(Self { rows, values })
    }
}
