//! Decompositions of a tensor, seen as a matrix.
//!
//! `rows` lists the axes that make up the matrix's rows, in order. The other axes, in their own
//! order, make up its columns. The new axis is the last of the left factor and the first of the right.
//!
//! **These run on the host**, with faer and in double precision. A tensor on a card is copied to
//! the host, and the factors are copied back. A [`Graph`](crate::graph::Graph) has the same three.
//!
//! ```
//! use tensor_ops::linalg::{Truncation, svd};
//! use tensor_ops::{Device, Tensor};
//!
//! let a = Tensor::<f64>::random_normal(&Device::best(), [4, 5, 6], 0)?;
//! let split = svd(&a, [0, 2], Truncation::NONE.max_rank(3))?;
//! assert_eq!((split.u.shape(), split.vh.shape()), (&[4, 6, 3][..], &[3, 5][..]));
//! # Ok::<(), tensor_ops::Error>(())
//! ```

use super::eager::Eager;
use crate::ir::decomposition::Kind;
pub use crate::ir::decomposition::Truncation;
use crate::ops::Op;
use crate::ops::decompose::Decompose;
use crate::{AsOperand, Element, Result, Tensor};

/// Decomposes `$a`, and binds each part of the result to a new tensor.
macro_rules! decompose {
    ($kind:expr, $a:expr, $rows:expr => $($part:ident: $element:ty),+) => {
        let op = Op::Decompose(Decompose { kind: $kind, rows: $rows.as_ref().to_vec() });
        let inputs = [$a.as_operand().input];
        let eager = Eager::op(&op, &inputs, &[]);
        let (device, mut index) = (eager.device(), 0..);
        let compiled = eager.compile(device, None)?;
        $(let mut $part = compiled.allocate::<$element>(device, index.next().unwrap_or(0))?;)+
        eager.run(&compiled, device, &mut [$($part.storage.bytes_mut()),+])?;
    };
}

type Real<O> = <<O as AsOperand>::Element as Element>::Real;

/// `a = q · r`
#[derive(Debug)]
#[non_exhaustive]
pub struct Qr<T: Element> {
    /// Has orthonormal columns.
    pub q: Tensor<T>,
    /// Is upper triangular.
    pub r: Tensor<T>,
}

/// `a ≈ u · diag(s) · vh`
#[derive(Debug)]
#[non_exhaustive]
pub struct Svd<T: Element> {
    /// Has orthonormal columns.
    pub u: Tensor<T>,
    /// The singular values that were kept, from the largest.
    pub s: Tensor<T::Real>,
    /// Has orthonormal rows.
    pub vh: Tensor<T>,
    /// The sum of the squares of the dropped singular values, as a fraction of that of all.
    pub discarded_weight: f64,
}

/// `a = vectors · diag(values) · vectorsᴴ`
#[derive(Debug)]
#[non_exhaustive]
pub struct Eigh<T: Element> {
    /// The eigenvalues, from the lowest.
    pub values: Tensor<T::Real>,
    /// The orthonormal eigenvectors, numbered by the last axis.
    pub vectors: Tensor<T>,
}

/// The thin QR decomposition.
///
/// # Errors
///
/// If `rows` has a missing or repeated axis, or an element is not finite.
pub fn qr<O: AsOperand>(a: O, rows: impl AsRef<[usize]>) -> Result<Qr<O::Element>> {
    decompose!(Kind::Qr, a, rows => q: O::Element, r: O::Element);
    Ok(Qr { q, r })
}

/// The singular value decomposition, truncated.
///
/// # Errors
///
/// As [`qr`]; also if the largest rank is zero, or the cut-off is negative or NaN.
pub fn svd<O: AsOperand>(
    a: O,
    rows: impl AsRef<[usize]>,
    truncation: Truncation,
) -> Result<Svd<O::Element>> {
    decompose!(Kind::Svd(truncation), a, rows =>
        u: O::Element, s: Real<O>, vh: O::Element, weight: f64, rank: f64);
    let rank = rank.item()? as usize;
    if rank < s.len() {
        u = u.slice(u.shape().len() - 1, ..rank, 1)?.to_tensor()?;
        s = s.slice(0, ..rank, 1)?.to_tensor()?;
        vh = vh.slice(0, ..rank, 1)?.to_tensor()?;
    }
    Ok(Svd {
        u,
        s,
        vh,
        discarded_weight: weight.item()?,
    })
}

/// The eigendecomposition of a Hermitian matrix, of which only the lower triangle is used.
///
/// # Errors
///
/// As [`qr`]; also if the matrix is not square.
pub fn eigh<O: AsOperand>(a: O, rows: impl AsRef<[usize]>) -> Result<Eigh<O::Element>> {
    decompose!(Kind::Eigh, a, rows => values: Real<O>, vectors: O::Element);
    Ok(Eigh { values, vectors })
}
