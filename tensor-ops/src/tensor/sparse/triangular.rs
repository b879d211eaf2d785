//! Triangular solves.

use std::fmt;

use super::SparseMatrix;
use crate::backend::Substitution;
use crate::ir::Triangular;
use crate::{AsOperand, Einsum, Element, Error, Result, Tensor, TensorViewMut, Triangle};

/// Solves `A · x = b` for a triangle of a sparse matrix, of which it keeps a copy.
///
/// ```
/// # use tensor_ops::{Device, SparseMatrix, Tensor, Triangle, TriangularSolver};
/// let device = Device::best();
/// let a = SparseMatrix::from_triplets(&device, [2, 2], [(0, 0, 2.0), (1, 0, 1.0), (1, 1, 4.0)])?;
/// let b = Tensor::from_slice(&device, [2], &[2.0, 9.0])?;
/// let mut x = Tensor::zeros(&device, [2])?;
/// TriangularSolver::new(&a, Triangle::Lower, b.shape())?.solve_into(&b, &mut x)?;
/// assert_eq!(x.to_vec()?, [1.0, 2.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub struct TriangularSolver<T> {
    problem: Triangular,
    substitution: Substitution,
    /// Packed stand-ins for views of `b` and `x`.
    packed: [Tensor<T>; 2],
    copy: Einsum,
}

impl<T: Element> TriangularSolver<T> {
    /// Analyses a square matrix for right-hand sides of `shape`: `[rows]`, or `[rows, count]`.
    ///
    /// # Errors
    ///
    /// If the shapes do not fit, the type has 16 bits, or the triangle has a zero on its diagonal.
    pub fn new(
        matrix: &SparseMatrix<T>,
        triangle: Triangle,
        shape: impl AsRef<[usize]>,
    ) -> Result<Self> {
        let (shape, [rows, columns], device) = (shape.as_ref(), matrix.shape(), matrix.device());
        if rows != columns || shape.first() != Some(&rows) {
            bail!(Shape: "a triangular solve needs a square matrix and as many rows on the right, \
                but the shapes are {:?} and {shape:?}", matrix.shape());
        }
        if T::DTYPE.size() == 2 {
            bail!(Sparse: "a triangular solve in {} is not supported", T::DTYPE);
        }
        let packed = [Tensor::zeros(device, shape)?, Tensor::zeros(device, shape)?];
        let problem = Triangular {
            pattern: matrix.pattern().clone(),
            dtype: T::DTYPE,
            lower: triangle.is_lower(),
            unit: triangle.is_unit(),
            width: shape[1..].iter().product(),
        };
        check_diagonal(&problem, matrix)?;
        Ok(Self {
            substitution: device.backend().analyse(&problem, matrix.values().bytes)?,
            problem,
            packed,
            copy: Einsum::new("...")?,
        })
    }

    /// Whether its triangle has an entry off the diagonal, so that its inverse is not Hermitian.
    pub(crate) fn is_lopsided(&self) -> bool {
        self.problem
            .pattern
            .places()
            .any(|[row, column]| row != column && (column < row) == self.problem.lower)
    }

    /// Takes new values from the analysed matrix, or from one with entries at the same places.
    pub fn update(&mut self, matrix: &SparseMatrix<T>) -> Result<()> {
        let (device, values) = (self.packed[0].device(), matrix.values().bytes);
        device.check_holds(matrix.device())?;
        if self.problem.pattern != *matrix.pattern() {
            bail!(Sparse: "the matrix has entries at other places than the one that was analysed");
        }
        check_diagonal(&self.problem, matrix)?;
        self.substitution.update(device.backend(), values)
    }

    /// Writes the solution for `b` to `x`, on the stream of `x`. Both may be any views.
    ///
    /// On a CUDA device this neither allocates device memory nor waits.
    pub fn solve_into<'o>(
        &mut self,
        b: impl AsOperand<Element = T>,
        x: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        let (operand, x) = (b.as_operand(), x.into());
        let (mut b, [packed_b, packed_x]) = (operand.dense()?, &mut self.packed);
        packed_b.device().check_holds(b.device())?;
        packed_b.device().check_holds(x.device())?;
        let (shape, given) = (packed_b.shape(), [b.shape(), x.shape()]);
        if let Some(found) = given.into_iter().find(|&own| own != shape) {
            bail!(ShapeMismatch { expected: shape, found: found }: "the solver is for shape \
                {shape:?}, but b has {:?} and x has {:?}", given[0], given[1]);
        }
        if !b.layout.is_row_major() || b.bytes.alignment() < 16 {
            self.copy.run_into([&b], &mut *packed_b)?;
            b = packed_b.view();
        }
        let backend = x.device().backend();
        if x.layout.is_row_major() && x.bytes.alignment() >= 16 {
            return self.substitution.solve(backend, b.bytes, x.bytes);
        }
        self.substitution
            .solve(backend, b.bytes, packed_x.view_mut().bytes)?;
        self.copy.run_into([&*packed_x], x)
    }
}

fn check_diagonal<T: Element>(problem: &Triangular, matrix: &SparseMatrix<T>) -> Result<()> {
    if problem.unit {
        return Ok(());
    }
    let diagonal = matrix.diagonal()?.to_vec()?;
    match diagonal.iter().position(|value| *value == T::zeroed()) {
        Some(row) => Err(Error::ZeroDiagonal { row }),
        None => Ok(()),
    }
}

impl<T: Element> fmt::Debug for TriangularSolver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TriangularSolver({:?})", self.problem)
    }
}
