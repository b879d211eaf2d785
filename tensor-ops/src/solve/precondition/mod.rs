//! Approximate inverses of a sparse matrix, as values that can be kept and refreshed.

mod aggregate;
mod block;
mod cycle;
mod incomplete;
mod multigrid;
mod smoother;

use std::fmt;
use std::sync::Arc;

pub use multigrid::Multigrid;

use super::operator::{Action, Holding, Operator};
use crate::backend::{Effort, PlanOptions, RunMemory};
use crate::base::Cache;
use crate::ir::{Pattern, Program};
use crate::runtime::{Arrangement, Executable};
use crate::tensor::operand::Input;
use crate::tensor::sparse::rows::{RowMatrix, Rows};
use crate::{AsOperand, Device, Element, Result, SparseMatrix, Tensor, TensorView, TensorViewMut};
use block::BlockInverse;
use cycle::CycleWriter;
use incomplete::Incomplete;
use multigrid::Hierarchy;
use smoother::Smoother;

/// An approximate inverse of a square sparse matrix, on that matrix's device. It borrows nothing.
///
/// A solver takes it by reference, or by value to refresh it in [`Solver::update`](crate::Solver::update).
/// Displaying it says what it is; multigrid lists its levels.
///
/// ```
/// # use tensor_ops::{Device, Method, Multigrid, Preconditioner, Solver, SparseMatrix, Tensor};
/// let (device, n) = (Device::best(), 2000);
/// let chain = (0..n).flat_map(|i| [(i, i, 2.001), (i, (i + 1) % n, -1.0), ((i + 1) % n, i, -1.0)]);
/// let a = SparseMatrix::from_triplets(&device, [n, n], chain)?;
/// let multigrid = Preconditioner::multigrid(&a, Multigrid::default())?;
/// let b = Tensor::<f64>::random_normal(&device, [n], 0)?;
/// assert!(Solver::new(Method::Cg, &a).preconditioner(&multigrid).solve(&b)?.iterations < 20);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub struct Preconditioner<T> {
    device: Device,
    pattern: Pattern,
    inverse: Inverse<T>,
    /// For calls outside a solver's program, by the number of columns.
    programs: Cache<usize, Option<Executable>>,
}

enum Inverse<T> {
    Multigrid(Box<Hierarchy<T>>),
    /// With its degree.
    Chebyshev(Box<Smoother<T>>, usize),
    Blocks(Box<BlockInverse<T>>),
    Incomplete(Box<Incomplete<T>>),
}

fn on_device<T: Element>(matrix: &SparseMatrix<T>) -> Result<RowMatrix<T>> {
    Ok(RowMatrix {
        rows: Arc::new(Rows::of(matrix)?),
        values: matrix.values().to_tensor()?,
    })
}

fn check_finite<T: Element>(matrix: &SparseMatrix<T>) -> Result<()> {
    match (matrix.values() * 0.0)
        .sum(..)?
        .item()?
        .to_complex()
        .is_finite()
    {
        true => Ok(()),
        false => {
            bail!(Solver: "a preconditioner needs a finite matrix, but this has a NaN or an infinity")
        }
    }
}

impl<T: Element> Preconditioner<T> {
    fn new(matrix: &SparseMatrix<T>, inverse: impl FnOnce() -> Result<Inverse<T>>) -> Result<Self> {
        super::check_type(T::DTYPE)?;
        if !matches!(matrix.shape(), [rows, columns] if rows == columns && rows > 0) {
            bail!(Shape: "a preconditioner needs a square matrix that is not empty, but the shape is {:?}", matrix.shape());
        }
        check_finite(matrix)?;
        Ok(Self {
            device: matrix.device().clone(),
            pattern: matrix.pattern().clone(),
            inverse: inverse()?,
            programs: Cache::new(1 << 20),
        })
    }

    /// One V-cycle of algebraic multigrid by smoothed aggregation, for matrices from diffusion, elasticity
    /// and the like. It is Hermitian and definite if the matrix is. The set-up runs on the device.
    ///
    /// # Errors
    ///
    /// As for every preconditioner, if the matrix is not square or not finite. Also if its diagonal has a zero.
    pub fn multigrid(matrix: &SparseMatrix<T>, options: Multigrid<T>) -> Result<Self> {
        Self::new(matrix, || {
            Ok(Inverse::Multigrid(Box::new(Hierarchy::new(
                on_device(matrix)?,
                options,
            )?)))
        })
    }

    /// A Chebyshev polynomial of the matrix scaled by its diagonal, which takes `degree − 1` products. It is
    /// Hermitian and definite if the matrix is.
    ///
    /// # Errors
    ///
    /// If the degree is not from 1 to 256, or the diagonal has a zero.
    pub fn chebyshev(matrix: &SparseMatrix<T>, degree: usize) -> Result<Self> {
        if !(1..=256).contains(&degree) {
            bail!(Solver: "a Chebyshev polynomial needs a degree from 1 to 256, not {degree}");
        }
        Self::new(matrix, || {
            Ok(Inverse::Chebyshev(
                Box::new(Smoother::new(on_device(matrix)?, None, true)?),
                degree,
            ))
        })
    }

    /// The inverses of the diagonal blocks of `size` rows. The last may be smaller.
    ///
    /// # Errors
    ///
    /// If the size is zero, or a block is singular.
    pub fn block_jacobi(matrix: &SparseMatrix<T>, size: usize) -> Result<Self> {
        Self::new(matrix, || {
            Ok(Inverse::Blocks(Box::new(BlockInverse::new(
                on_device(matrix)?,
                size,
            )?)))
        })
    }

    /// The incomplete LU factors without fill, ILU(0). If they break down or are unstable, the diagonal is
    /// [shifted](Self::shift) until they are not. They are computed on the host, and applied on the device.
    pub fn ilu(matrix: &SparseMatrix<T>) -> Result<Self> {
        Self::new(matrix, || {
            Ok(Inverse::Incomplete(Box::new(Incomplete::new(
                matrix, false,
            )?)))
        })
    }

    /// The incomplete Cholesky factors without fill, IC(0), of a Hermitian matrix, of which only the lower
    /// triangle is used. As [`ilu`](Self::ilu), but every pivot has the sign of the diagonal, so it is definite.
    ///
    /// # Errors
    ///
    /// If the diagonal has a zero, or both signs.
    pub fn ic(matrix: &SparseMatrix<T>) -> Result<Self> {
        Self::new(matrix, || {
            Ok(Inverse::Incomplete(Box::new(Incomplete::new(
                matrix, true,
            )?)))
        })
    }

    /// Takes new values at the same places, and keeps all that depends only on the places. Multigrid keeps its
    /// aggregates too, so set it up anew once other entries have become the large ones.
    ///
    /// After an error it still approximates some matrix, which may be partly the old one.
    pub fn refresh(&mut self, matrix: &SparseMatrix<T>) -> Result<()> {
        self.device.check_holds(matrix.device())?;
        if self.pattern != *matrix.pattern() {
            bail!(Sparse: "the matrix has {:?}, at other places than the preconditioner's {:?}", matrix.pattern(), self.pattern);
        }
        check_finite(matrix)?;
        match &mut self.inverse {
            Inverse::Multigrid(own) => own.refresh(matrix.values().to_tensor()?),
            Inverse::Chebyshev(own, _) => own.refresh(matrix.values().to_tensor()?, true),
            Inverse::Blocks(own) => own.refresh(matrix.values()),
            Inverse::Incomplete(own) => own.refresh(matrix),
        }
    }

    /// Its product with `[rows]`, or with each column of `[rows, ..]`.
    pub fn apply(&self, x: impl AsOperand<Element = T>) -> Result<Tensor<T>> {
        let x = x.as_operand().dense()?.to_tensor()?;
        Operator::from(self).check_matrix(x.shape())?;
        let mut y = Tensor::zeros(x.device(), x.shape())?;
        self.apply_packed(x.view(), y.view_mut()).map(|()| y)
    }

    /// The rows and the entries of the matrix on each level. Only multigrid has more than one.
    pub fn levels(&self) -> Vec<[usize; 2]> {
        match &self.inverse {
            Inverse::Multigrid(own) => own.sizes(),
            _ => vec![[self.order(), self.pattern.len()]],
        }
    }

    /// The entries of all levels, over those of the first.
    pub fn complexity(&self) -> f64 {
        self.levels()
            .iter()
            .map(|level| level[1].max(1) as f64)
            .sum::<f64>()
            / self.pattern.len().max(1) as f64
    }

    /// What an incomplete factor added to the diagonal: for ILU as a fraction of each row's largest
    /// magnitude, and for IC of the diagonal itself. It is 0 for the others.
    pub fn shift(&self) -> f64 {
        match &self.inverse {
            Inverse::Incomplete(own) => own.shift,
            _ => 0.0,
        }
    }

    pub(super) fn order(&self) -> usize {
        self.pattern.shape()[0]
    }

    /// The tensors that its [program](Self::program) reads.
    pub(super) fn inputs(&self) -> Vec<Input<'_>> {
        match &self.inverse {
            Inverse::Multigrid(own) => own.inputs(),
            Inverse::Chebyshev(own, _) => own.inputs(),
            Inverse::Blocks(own) => cycle::inputs(&own.inverse),
            Inverse::Incomplete(_) => Vec::new(),
        }
    }

    /// Steps from one more input, with so many columns, to the output. Incomplete factors have none.
    pub(super) fn program(&self, width: usize) -> Result<Option<Program>> {
        let (mut writer, [b, x]) =
            CycleWriter::new(self.inputs(), [self.order(), width], T::DTYPE)?;
        match &self.inverse {
            Inverse::Multigrid(own) => own.cycle(&mut writer, 0, &b, &x),
            Inverse::Chebyshev(own, degree) => own.smooth(&mut writer, *degree, &b, None, &x),
            Inverse::Blocks(own) => writer.product(&own.inverse, &b, 0.0, &x),
            Inverse::Incomplete(_) => return Ok(None),
        }?;
        Ok(Some(writer.program))
    }

    /// Both are packed.
    pub(super) fn apply_packed(&self, x: TensorView<'_, T>, y: TensorViewMut<'_, T>) -> Result<()> {
        assert!(x.layout.is_row_major() && y.layout.is_row_major());
        if x.shape() != y.shape() || x.shape().first() != Some(&self.order()) {
            bail!(Shape: "a preconditioner of order {} does not map the shape {:?} to {:?}", self.order(), x.shape(), y.shape());
        }
        let (width, backend) = (x.layout.len() / self.order(), y.device().backend());
        y.device()
            .check_holds(&self.device)
            .and_then(|()| y.device().check_holds(x.device()))?;
        if let Inverse::Incomplete(own) = &self.inverse {
            return own.solve(x, y);
        }
        let plan = |program| {
            Executable::new(
                program,
                backend,
                &PlanOptions::new(Effort::OneShot),
                Arrangement::InOrder,
                None,
            )
        };
        let steps = self.programs.get_or_insert(&width, || {
            let steps = self.program(width)?.map(plan).transpose()?;
            let bytes = steps.as_ref().map_or(0, Executable::host_bytes);
            Ok((steps, bytes))
        })?;
        let (steps, inputs) = (
            Option::as_ref(&steps).expect("the others have steps"),
            self.inputs(),
        );
        backend.with_scratch(steps.scratch_bytes(), |mut scratch| {
            let mut memory = RunMemory {
                inputs: &|index| inputs.get(index).map_or(&x.bytes, |own| &own.bytes).clone(),
                outputs: &mut [y.bytes],
                parameters: &[],
                scratch: scratch.reborrow(),
            };
            steps.run(backend, &mut memory, false, None)
        })
    }
}

impl<'a, T: Element> From<&'a Preconditioner<T>> for Operator<'a, T> {
    fn from(own: &'a Preconditioner<T>) -> Self {
        Self(Action::Preconditioner(Holding::Borrowed(own)))
    }
}

impl<T: Element> From<Preconditioner<T>> for Operator<'_, T> {
    fn from(own: Preconditioner<T>) -> Self {
        Self(Action::Preconditioner(Holding::Owned(Box::new(own))))
    }
}

impl<T: Element> fmt::Display for Preconditioner<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.inverse {
            Inverse::Chebyshev(_, degree) => write!(f, "Chebyshev of degree {degree}"),
            Inverse::Blocks(own) => write!(f, "block Jacobi of size {}", own.size),
            Inverse::Incomplete(own) => write!(
                f,
                "{}(0) with a shift of {}",
                if own.hermitian { "IC" } else { "ILU" },
                own.shift
            ),
            Inverse::Multigrid(_) => {
                write!(
                    f,
                    "multigrid of complexity {:.2}\nlevel        rows      entries",
                    self.complexity()
                )?;
                let mut levels = self.levels().into_iter().enumerate();
                levels.try_for_each(|(level, [rows, entries])| {
                    write!(f, "\n{level:>5} {rows:>11} {entries:>12}")
                })
            }
        }
    }
}

impl<T: Element> fmt::Debug for Preconditioner<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
