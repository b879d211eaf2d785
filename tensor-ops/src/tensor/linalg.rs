//! Decompositions and solves of a tensor that is seen as a matrix, or as a batch of matrices.
//!
//! `rows` lists the axes that make up the matrix's rows, in order. The other axes, in their own order,
//! make up its columns. [`Matrices`] in its place names batch axes too, which come first in every result.
//! A new axis is the last of a left factor and the first of a right one.
//!
//! ```
//! use tensor_ops::linalg::{Matrices, Truncation, qr, svd};
//! use tensor_ops::{Device, Tensor};
//!
//! let a = Tensor::<f64>::random_normal(&Device::best(), [4, 5, 6], 0)?;
//! let split = svd(&a, [0, 2], Truncation::NONE.max_rank(3))?;
//! assert_eq!((split.u.shape(), split.vh.shape()), (&[4, 6, 3][..], &[3, 5][..]));
//! assert_eq!(qr(&a, Matrices::LAST_TWO)?.r.shape(), [4, 5, 6]);
//! # Ok::<(), tensor_ops::Error>(())
//! ```
//!
//! Each runs on the tensor's device, and a [`Graph`](crate::graph::Graph) has them all.
//!
//! # Errors
//!
//! Each fails if an axis is missing or repeated, if it needs a square matrix and has none, or if memory
//! runs out. It fails with [`Error::Decomposition`](crate::Error::Decomposition), which names the matrix
//! of a batch, if an element that it reads is not finite or a result is too large for its type. A card
//! finds the latter only as it finishes, so there it is the error of the next call that waits.

use std::marker::PhantomData;

use super::eager::Eager;
pub use crate::ir::truncation::{Absorb, Truncation};
use crate::ops::Op;
pub use crate::ops::linalg::Matrices;
use crate::ops::linalg::MatrixFunction;
use crate::{AsOperand, Element, Result, Tensor, Triangle};

/// Computes a function of some operands, and gives its results as new tensors of these types.
macro_rules! compute {
    ($function:expr, $rows:expr, [$($input:expr),+] => $($part:ident: $element:ty),+) => {{
        let (op, inputs) = (Op::linalg($function, $rows.into()), [$($input.as_operand().input),+]);
        let eager = Eager::op(&op, &inputs, &[]);
        let (device, mut index) = (eager.device(), 0..);
        let compiled = eager.compile(device, None)?;
        $(let mut $part = compiled.allocate::<$element>(device, index.next().unwrap_or(0))?;)+
        eager.run(&compiled, device, &mut [$($part.storage.bytes_mut()),+])?;
        ($($part),+)
    }};
}

/// `a = q · r`
#[derive(Debug)]
#[non_exhaustive]
pub struct Qr<T: Element, F = Tensor<T>> {
    /// Has orthonormal columns.
    pub q: F,
    /// Is upper triangular, and its diagonal is real and not negative.
    pub r: F,
    pub(crate) element: PhantomData<T>,
}

/// `a ≈ u · diag(s) · vh`
#[derive(Debug)]
#[non_exhaustive]
pub struct Svd<T: Element, F = Tensor<T>> {
    /// Has orthonormal columns.
    pub u: F,
    /// The singular values that were kept, from the largest.
    pub s: Tensor<T::Real>,
    /// Has orthonormal rows.
    pub vh: F,
    /// The sum of the squares of the dropped singular values, as a fraction of that of all. In a batch it
    /// is the largest.
    pub discarded_weight: f64,
    /// That of each matrix, in the row-major order of the batch.
    pub discarded_weights: Vec<f64>,
}

/// `a = vectors · diag(values) · vectorsᴴ`
#[derive(Debug)]
#[non_exhaustive]
pub struct Eigh<T: Element, F = Tensor<T>> {
    /// The eigenvalues, from the lowest.
    pub values: Tensor<T::Real>,
    /// The orthonormal eigenvectors, numbered by the last axis.
    pub vectors: F,
}

/// The thin QR decomposition, which is unique if the columns are independent.
pub fn qr<O: AsOperand>(a: O, rows: impl Into<Matrices>) -> Result<Qr<O::Element>> {
    let (q, r) = compute!(MatrixFunction::Qr, rows, [a] => q: O::Element, r: O::Element);
    Ok(Qr {
        q,
        r,
        element: PhantomData,
    })
}

/// `(l, q)` with `a = l · q`. `l` is lower triangular with a real diagonal that is not negative, and `q`
/// has orthonormal rows.
pub fn lq<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<(Tensor<T>, Tensor<T>)> {
    Ok(compute!(MatrixFunction::Lq, rows, [a] => l: T, q: T))
}

/// The singular value decomposition, truncated. In a batch the new axis has the largest of the ranks, and
/// zeros fill up the other matrices' factors.
///
/// It waits for the result only if `truncation` can drop a value. It fails if the largest rank is zero, or
/// a limit is negative or NaN.
pub fn svd<O: AsOperand>(
    a: O,
    rows: impl Into<Matrices>,
    truncation: Truncation,
) -> Result<Svd<O::Element>> {
    truncated(MatrixFunction::Svd, a, rows.into(), truncation)
}

/// The eigendecomposition of a Hermitian matrix, truncated by magnitude as an [`svd`] is. `s` has the
/// eigenvalues with their signs, `u` their vectors, and `vh` the adjoint of `u`.
///
/// The weight of a value is its magnitude, as in a density matrix, and not its square.
pub fn truncated_eigh<O: AsOperand>(
    a: O,
    rows: impl Into<Matrices>,
    truncation: Truncation,
) -> Result<Svd<O::Element>> {
    truncated(MatrixFunction::TruncatedEigh, a, rows.into(), truncation)
}

fn truncated<T: Element>(
    function: fn(Truncation) -> MatrixFunction,
    a: impl AsOperand<Element = T>,
    matrices: Matrices,
    truncation: Truncation,
) -> Result<Svd<T>> {
    let (mut u, mut s, mut vh, summary) =
        compute!(function(truncation), matrices, [a] => u: T, s: T::Real, vh: T, summary: f64);
    let (axis, last) = (s.shape().len() - 1, u.shape().len() - 1);
    let sides = [&u.shape()[axis..last], &vh.shape()[axis + 1..]];
    let [m, n] = sides.map(|extents| extents.iter().product::<usize>());
    let mut discarded_weights = vec![0.0; summary.len() / 2];
    if truncation.can_drop(m.min(n)) {
        let summary = summary.to_vec()?;
        discarded_weights = summary.iter().step_by(2).copied().collect();
        let rank = summary.chunks(2).map(|item| item[1] as usize).max();
        if let Some(rank) = rank.filter(|&rank| rank < s.shape()[axis]) {
            u = u.slice(last, ..rank, 1)?.to_tensor()?;
            s = s.slice(axis, ..rank, 1)?.to_tensor()?;
            vh = vh.slice(axis, ..rank, 1)?.to_tensor()?;
        }
    }
    Ok(Svd {
        u,
        s,
        vh,
        discarded_weight: discarded_weights.iter().copied().fold(0.0, f64::max),
        discarded_weights,
    })
}

/// The singular values alone, from the largest.
pub fn svdvals<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<Tensor<T::Real>> {
    Ok(compute!(MatrixFunction::SingularValues, rows, [a] => s: T::Real))
}

/// The eigendecomposition of a Hermitian matrix, of which only the lower triangle is used.
pub fn eigh<O: AsOperand>(a: O, rows: impl Into<Matrices>) -> Result<Eigh<O::Element>> {
    let (values, vectors) = compute!(MatrixFunction::Eigh, rows, [a] => values: <O::Element as Element>::Real, vectors: O::Element);
    Ok(Eigh { values, vectors })
}

/// The values of [`eigh`] alone.
pub fn eigvalsh<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<Tensor<T::Real>> {
    Ok(compute!(MatrixFunction::Eigenvalues, rows, [a] => values: T::Real))
}

/// Solves `a · x = value · b · x` for Hermitian matrices of one shape, of which only the lower triangles are
/// used. The vectors are orthonormal in the product that `b` defines. It fails unless `b` is positive definite.
pub fn generalized_eigh<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
    b: impl AsOperand<Element = T>,
) -> Result<Eigh<T>> {
    let (values, vectors) =
        compute!(MatrixFunction::Eigh, rows, [a, b] => values: T::Real, vectors: T);
    Ok(Eigh { values, vectors })
}

/// `(values, vectors)` of any square matrix, in no order. The vectors have length 1, and are numbered by
/// the last axis.
#[expect(clippy::type_complexity, reason = "it is a pair")]
pub fn eig<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<(Tensor<T::Complex>, Tensor<T::Complex>)> {
    Ok(compute!(MatrixFunction::Eig, rows, [a] => values: T::Complex, vectors: T::Complex))
}

/// The lower triangular `l` with `a = l · lᴴ`. Only the lower triangle of `a` is used. It fails unless the
/// matrix is positive definite.
pub fn cholesky<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Cholesky, rows, [a] => l: T))
}

/// `(p, l, u)` with `a = p · l · u`: a permutation matrix, a lower triangle with ones on its diagonal, and
/// an upper one. A singular matrix has them too.
pub fn lu<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<(Tensor<T>, Tensor<T>, Tensor<T>)> {
    Ok(compute!(MatrixFunction::Lu, rows, [a] => p: T, l: T, u: T))
}

/// The determinant. Where it is too large for its type, [`slogdet`] still has it.
pub fn det<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Determinant { logarithm: false }, rows, [a] => det: T))
}

/// `(sign, logarithm)` of the determinant, which is `sign · exp(logarithm)`. Those of zero are 0 and −∞.
pub fn slogdet<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<(Tensor<T>, Tensor<T::Real>)> {
    Ok(
        compute!(MatrixFunction::Determinant { logarithm: true }, rows, [a] => sign: T, log: T::Real),
    )
}

/// `x` with `a · x = b`. The shape of `b` is the batch, the rows, and then any axes that number right-hand
/// sides. In `x` the columns take the place of the rows.
///
/// It fails if the matrix is singular: if elimination meets a pivot that is no more than the rounding of
/// the terms that gave it.
///
/// ```
/// # use tensor_ops::{Device, Tensor, linalg::solve};
/// let a = Tensor::from_slice(&Device::best(), [2, 2], &[0.0, 2.0, 4.0, 0.0])?;
/// let b = Tensor::from_slice(a.device(), [2], &[6.0, 4.0])?;
/// assert_eq!(solve(&a, [0], &b)?.to_vec()?, [1.0, 3.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub fn solve<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
    b: impl AsOperand<Element = T>,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Solve(None), rows, [a, b] => x: T))
}

/// As [`solve`], with one triangle of `a`.
pub fn solve_triangular<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
    b: impl AsOperand<Element = T>,
    triangle: Triangle,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Solve(Some(triangle)), rows, [a, b] => x: T))
}

/// The inverse, with the axes of the columns before those of the rows. It fails as [`solve`] does.
#[doc(alias = "inv")]
pub fn inverse<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Inverse, rows, [a] => x: T))
}

/// The shortest `x` that minimises the norm of `a · x − b`, with shapes as in [`solve`].
///
/// Singular values of at most `cutoff` times the largest count as zero. Without one, it is the type's
/// epsilon times the matrix's longer side.
pub fn lstsq<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
    b: impl AsOperand<Element = T>,
    cutoff: Option<f64>,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Pseudoinverse(cutoff.map(Into::into)), rows, [a, b] => x: T))
}

/// The pseudoinverse, with axes as in [`inverse`] and a cut-off as in [`lstsq`].
pub fn pinv<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
    cutoff: Option<f64>,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Pseudoinverse(cutoff.map(Into::into)), rows, [a] => x: T))
}

/// The matrix exponential, with the axes of the rows before those of the columns.
#[doc(alias = "matrix_exp")]
pub fn expm<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<Tensor<T>> {
    Ok(compute!(MatrixFunction::Exponential, rows, [a] => x: T))
}

/// `(u, p)` with `a = u · p`. `u` has orthonormal columns, or rows if those are fewer. `p` is Hermitian and
/// positive semidefinite, and has the axes of the columns twice.
pub fn polar<T: Element>(
    a: impl AsOperand<Element = T>,
    rows: impl Into<Matrices>,
) -> Result<(Tensor<T>, Tensor<T>)> {
    Ok(compute!(MatrixFunction::Polar, rows, [a] => u: T, p: T))
}
