//! Builds sparse matrices from tensors of rows, columns and values, on their device.

use std::fmt;

use super::SparseMatrix;
use super::rows::{Rows, check_narrow, positions};
use crate::ir::Pattern;
use crate::{AsOperand, Device, Element, Error, Result, Tensor, concatenate};

/// The places of a list of triplets, sorted once, for matrices whose values keep coming in that order.
///
/// Sorting and summing run on the device. The host is given only the finished pattern, of which every
/// [`SparseMatrix`] keeps a copy. Values at one place are summed, in an order that repeats.
///
/// ```
/// # use tensor_ops::{Assembly, Device, Tensor};
/// let device = Device::best();
/// let places = Tensor::<i64>::from_slice(&device, [3], &[1, 0, 1])?;
/// let assembly = Assembly::new([2, 2], &places, &places)?;
/// let mut a = assembly.matrix(Tensor::from_slice(&device, [3], &[1.0, 2.0, 3.0])?)?;
/// assembly.refill_from_slice(&mut a, &[10.0, 20.0, 30.0])?;
/// assert_eq!(a.values().to_vec()?, [20.0, 40.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub struct Assembly {
    device: Device,
    pattern: Pattern,
    /// For each entry, the triplets that it sums.
    terms: Rows,
}

impl Assembly {
    /// Takes two tensors of one shape and any integer type, counted from 0 and in any order.
    ///
    /// # Errors
    ///
    /// If a place is outside the shape; the error names the first.
    pub fn new<I: Element>(
        shape: [usize; 2],
        rows: impl AsOperand<Element = I>,
        columns: impl AsOperand<Element = I>,
    ) -> Result<Self> {
        let (rows, columns) = (rows.as_operand().dense()?, columns.as_operand().dense()?);
        let (device, len) = (rows.device(), rows.layout.len());
        if !I::DTYPE.is_integral() {
            bail!(Unsupported: "rows and columns are integers, not {}", I::DTYPE);
        } else if rows.shape() != columns.shape() {
            bail!(ShapeMismatch { expected: rows.shape(), found: columns.shape() }:
                "the rows have shape {:?}, but the columns {:?}", rows.shape(), columns.shape());
        }
        check_narrow(shape[0].max(shape[1]).max(len), "an assembly has")?;
        let ([height, width], row, column) = (
            shape.map(|extent| extent as i64),
            || rows.cast::<i64>(),
            || columns.cast::<i64>(),
        );
        let inside = row().greater_equal(0)
            & row().less(height)
            & column().greater_equal(0)
            & column().less(width);
        // One formula reads the caller's tensors, and all that follows trusts only its result.
        let keys = (row() * width + column())
            .where_(inside, -1)
            .eval()?
            .reshape([len])?;
        let order = keys.argsort(0, false)?;
        let keys = keys.take(&order, 0)?;
        if len > 0 && keys.select(0, 0)?.item()? < 0 {
            let entry = order.select(0, 0)?.item()? as usize;
            let [row, column] =
                [row(), column()].map(|own| own.eval()?.reshape([len])?.select(0, entry)?.item());
            bail!(EntryOutOfRange { entry: entry }: "entry {entry} is at row {} and column {}, outside the shape {shape:?}", row?, column?);
        }
        let earlier = keys.pad([[1, 0]], -1)?;
        let starts = positions(device, len)?
            .masked_select(keys.not_equal(earlier.slice(0, ..len, 1)?).eval()?)?;
        let pattern = Rows::from_keys(shape, &keys.take(&starts, 0)?)?.to_pattern()?;
        let terms = Rows::of_runs(
            concatenate([starts, Tensor::full(device, [1], len as i64)?], 0)?,
            &order,
        )?;
        Ok(Self {
            device: device.clone(),
            pattern,
            terms,
        })
    }

    fn sums<T: Element>(&self, values: impl AsOperand<Element = T>) -> Result<Tensor<T>> {
        T::DTYPE.check_floating("a sparse matrix")?;
        let (values, len) = (values.as_operand().dense()?, self.terms.shape()[1]);
        if values.layout.len() != len {
            bail!(ShapeMismatch { expected: [len], found: values.shape() }: "there are {len} triplets, but the values have shape {:?}", values.shape());
        }
        let wide = values.cast::<T::Scalar>().eval()?.reshape([len])?;
        let sums = self.terms.times(None, &wide)?.cast::<T>().eval()?;
        if self.pattern.len() == len || (&sums * 0.0).sum(..)?.item()?.to_complex().is_finite() {
            return Ok(sums);
        }
        // Only a sum of finite values has overflowed.
        let (given, found) = (
            self.terms.times(None, &(wide * 0.0).eval()?)?.to_vec()?,
            sums.to_vec()?,
        );
        let overflows = |entry: &usize| {
            given[*entry].to_complex().is_finite() && !found[*entry].to_complex().is_finite()
        };
        match (0..found.len())
            .find(overflows)
            .and_then(|entry| self.pattern.places().nth(entry))
        {
            Some([row, column]) => Err(Error::SumOverflow {
                row,
                column,
                dtype: T::DTYPE,
            }),
            None => Ok(sums),
        }
    }

    /// A new matrix with one value for each triplet.
    ///
    /// # Errors
    ///
    /// If the values are too few or too many, or the sum at a place overflows.
    pub fn matrix<T: Element>(
        &self,
        values: impl AsOperand<Element = T>,
    ) -> Result<SparseMatrix<T>> {
        Ok(SparseMatrix::new(self.pattern.clone(), self.sums(values)?))
    }

    /// Replaces the values of a matrix with this pattern. Its plans stay valid, and after an error so do its values.
    pub fn refill<T: Element>(
        &self,
        matrix: &mut SparseMatrix<T>,
        values: impl AsOperand<Element = T>,
    ) -> Result<()> {
        if *matrix.pattern() != self.pattern {
            bail!(Sparse: "the matrix has {:?}, at other places than the assembly's {:?}", matrix.pattern(), self.pattern);
        }
        matrix.values.assign(self.sums(values)?)
    }

    /// As [`refill`](Self::refill), with values from the host.
    pub fn refill_from_slice<T: Element>(
        &self,
        matrix: &mut SparseMatrix<T>,
        values: &[T],
    ) -> Result<()> {
        self.refill(
            matrix,
            Tensor::from_slice(&self.device, [values.len()], values)?,
        )
    }
}

impl<T: Element> SparseMatrix<T> {
    /// Takes triplets as three tensors, and assembles them on their device; see [`Assembly`].
    pub fn from_coo<I: Element>(
        shape: [usize; 2],
        rows: impl AsOperand<Element = I>,
        columns: impl AsOperand<Element = I>,
        values: impl AsOperand<Element = T>,
    ) -> Result<Self> {
        Assembly::new(shape, rows, columns)?.matrix(values)
    }
}

impl fmt::Debug for Assembly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Assembly({} triplets into {:?} on {})",
            self.terms.len(),
            self.pattern,
            self.device
        )
    }
}
