//! Decompositions, which the host computes.

use super::{Graph, OperationKind, Value};
use crate::ir::decomposition::{Kind, Truncation};
use crate::ops::decompose::Decompose;
use crate::ops::{Op, View};
use crate::{Element, Result};

/// The values of a [`linalg::Qr`](crate::linalg::Qr).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Qr<T: Element> {
    /// Has orthonormal columns.
    pub q: Value<T>,
    /// Is upper triangular.
    pub r: Value<T>,
}

/// The values of a [`linalg::Svd`](crate::linalg::Svd). Past the cut-off, the factors hold zeros.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Svd<T: Element> {
    /// The left singular vectors.
    pub u: Value<T>,
    /// The singular values, from the largest.
    pub s: Value<T::Real>,
    /// The adjoint of the right singular vectors.
    pub vh: Value<T>,
    /// Has shape `[]`.
    pub discarded_weight: Value<f64>,
}

/// The values of a [`linalg::Eigh`](crate::linalg::Eigh).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Eigh<T: Element> {
    /// The eigenvalues, from the lowest.
    pub values: Value<T::Real>,
    /// The orthonormal eigenvectors, numbered by the last axis.
    pub vectors: Value<T>,
}

impl Graph {
    /// As [`linalg::qr`](crate::linalg::qr).
    ///
    /// It runs on the host, so on CUDA each run waits for its transfers and is not replayed. The run
    /// fails if an element is not finite.
    pub fn qr<T: Element>(&mut self, a: Value<T>, rows: impl AsRef<[usize]>) -> Result<Qr<T>> {
        let parts = self.decompose("QR", Kind::Qr, a, rows.as_ref())?;
        Ok(Qr {
            q: self.whole(&parts[0]),
            r: self.whole(&parts[1]),
        })
    }

    /// As [`linalg::svd`](crate::linalg::svd), run as
    /// [`qr`](Self::qr) is.
    ///
    /// Shapes are static, so the new axis has the largest rank that the matrix and `truncation`
    /// allow.
    pub fn svd<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl AsRef<[usize]>,
        truncation: Truncation,
    ) -> Result<Svd<T>> {
        let parts = self.decompose("SVD", Kind::Svd(truncation), a, rows.as_ref())?;
        Ok(Svd {
            u: self.whole(&parts[0]),
            s: self.whole(&parts[1]),
            vh: self.whole(&parts[2]),
            discarded_weight: self.whole(&parts[3]),
        })
    }

    /// As [`linalg::eigh`](crate::linalg::eigh), run as [`qr`](Self::qr) is.
    pub fn eigh<T: Element>(&mut self, a: Value<T>, rows: impl AsRef<[usize]>) -> Result<Eigh<T>> {
        let parts = self.decompose("eigh", Kind::Eigh, a, rows.as_ref())?;
        Ok(Eigh {
            values: self.whole(&parts[0]),
            vectors: self.whole(&parts[1]),
        })
    }

    fn decompose<T: Element>(
        &mut self,
        name: &str,
        kind: Kind,
        a: Value<T>,
        rows: &[usize],
    ) -> Result<Vec<View>> {
        let op = Op::Decompose(Decompose {
            kind,
            rows: rows.to_vec(),
        });
        self.produce((OperationKind::Decomposition, name), op, self.views(&[a])?)
    }
}
