//! Decompositions and dense solves.

use super::{Graph, OperationKind, Value};
use crate::ir::truncation::Truncation;
use crate::ops::linalg::{Matrices, MatrixFunction};
use crate::ops::{Op, View};
use crate::{Element, Result, Triangle};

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
    /// Has the shape of the batch: `[]` for one matrix.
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
    /// On CUDA no run waits to learn whether a matrix was bad, here or in the other decompositions and
    /// solves. That is the error of the run, or at the latest of the next call that waits for its stream.
    pub fn qr<T: Element>(&mut self, a: Value<T>, rows: impl Into<Matrices>) -> Result<Qr<T>> {
        let parts = self.linalg("QR", MatrixFunction::Qr, rows.into(), &[a])?;
        Ok(Qr {
            q: self.whole(&parts[0]),
            r: self.whole(&parts[1]),
        })
    }

    /// As [`linalg::lq`](crate::linalg::lq).
    pub fn lq<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<(Value<T>, Value<T>)> {
        let parts = self.linalg("lq", MatrixFunction::Lq, rows.into(), &[a])?;
        Ok((self.whole(&parts[0]), self.whole(&parts[1])))
    }

    /// As [`linalg::svd`](crate::linalg::svd).
    ///
    /// Shapes are static, so the new axis has the largest rank that the matrix and `truncation` allow.
    pub fn svd<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
        truncation: Truncation,
    ) -> Result<Svd<T>> {
        let parts = self.linalg("SVD", MatrixFunction::Svd(truncation), rows.into(), &[a])?;
        self.split(&parts)
    }

    /// As [`linalg::truncated_eigh`](crate::linalg::truncated_eigh). Its shapes are those of [`svd`](Self::svd).
    pub fn truncated_eigh<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
        truncation: Truncation,
    ) -> Result<Svd<T>> {
        let parts = self.linalg(
            "truncated_eigh",
            MatrixFunction::TruncatedEigh(truncation),
            rows.into(),
            &[a],
        )?;
        self.split(&parts)
    }

    /// As [`linalg::svdvals`](crate::linalg::svdvals).
    pub fn svdvals<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<Value<T::Real>> {
        let parts = self.linalg("svdvals", MatrixFunction::SingularValues, rows.into(), &[a])?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::eigh`](crate::linalg::eigh).
    pub fn eigh<T: Element>(&mut self, a: Value<T>, rows: impl Into<Matrices>) -> Result<Eigh<T>> {
        let parts = self.linalg("eigh", MatrixFunction::Eigh, rows.into(), &[a])?;
        Ok(Eigh {
            values: self.whole(&parts[0]),
            vectors: self.whole(&parts[1]),
        })
    }

    /// As [`linalg::eigvalsh`](crate::linalg::eigvalsh).
    pub fn eigvalsh<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<Value<T::Real>> {
        let parts = self.linalg("eigvalsh", MatrixFunction::Eigenvalues, rows.into(), &[a])?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::generalized_eigh`](crate::linalg::generalized_eigh).
    pub fn generalized_eigh<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
        b: Value<T>,
    ) -> Result<Eigh<T>> {
        let parts = self.linalg(
            "generalized_eigh",
            MatrixFunction::Eigh,
            rows.into(),
            &[a, b],
        )?;
        Ok(Eigh {
            values: self.whole(&parts[0]),
            vectors: self.whole(&parts[1]),
        })
    }

    /// As [`linalg::eig`](crate::linalg::eig).
    #[expect(clippy::type_complexity, reason = "it is a pair")]
    pub fn eig<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<(Value<T::Complex>, Value<T::Complex>)> {
        let parts = self.linalg("eig", MatrixFunction::Eig, rows.into(), &[a])?;
        Ok((self.whole(&parts[0]), self.whole(&parts[1])))
    }

    /// As [`linalg::cholesky`](crate::linalg::cholesky).
    pub fn cholesky<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<Value<T>> {
        let parts = self.linalg("cholesky", MatrixFunction::Cholesky, rows.into(), &[a])?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::lu`](crate::linalg::lu).
    pub fn lu<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<(Value<T>, Value<T>, Value<T>)> {
        let parts = self.linalg("lu", MatrixFunction::Lu, rows.into(), &[a])?;
        Ok((
            self.whole(&parts[0]),
            self.whole(&parts[1]),
            self.whole(&parts[2]),
        ))
    }

    /// As [`linalg::det`](crate::linalg::det).
    pub fn det<T: Element>(&mut self, a: Value<T>, rows: impl Into<Matrices>) -> Result<Value<T>> {
        let parts = self.linalg(
            "det",
            MatrixFunction::Determinant { logarithm: false },
            rows.into(),
            &[a],
        )?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::slogdet`](crate::linalg::slogdet).
    pub fn slogdet<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<(Value<T>, Value<T::Real>)> {
        let parts = self.linalg(
            "slogdet",
            MatrixFunction::Determinant { logarithm: true },
            rows.into(),
            &[a],
        )?;
        Ok((self.whole(&parts[0]), self.whole(&parts[1])))
    }

    /// As [`linalg::solve`](crate::linalg::solve).
    pub fn solve<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
        b: Value<T>,
    ) -> Result<Value<T>> {
        let parts = self.linalg("solve", MatrixFunction::Solve(None), rows.into(), &[a, b])?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::solve_triangular`](crate::linalg::solve_triangular).
    pub fn solve_triangular<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
        b: Value<T>,
        triangle: Triangle,
    ) -> Result<Value<T>> {
        let parts = self.linalg(
            "solve_triangular",
            MatrixFunction::Solve(Some(triangle)),
            rows.into(),
            &[a, b],
        )?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::inverse`](crate::linalg::inverse).
    pub fn inverse<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<Value<T>> {
        let parts = self.linalg("inverse", MatrixFunction::Inverse, rows.into(), &[a])?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::lstsq`](crate::linalg::lstsq).
    pub fn lstsq<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
        b: Value<T>,
        cutoff: Option<f64>,
    ) -> Result<Value<T>> {
        let parts = self.linalg(
            "lstsq",
            MatrixFunction::Pseudoinverse(cutoff.map(Into::into)),
            rows.into(),
            &[a, b],
        )?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::pinv`](crate::linalg::pinv).
    pub fn pinv<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
        cutoff: Option<f64>,
    ) -> Result<Value<T>> {
        let parts = self.linalg(
            "pinv",
            MatrixFunction::Pseudoinverse(cutoff.map(Into::into)),
            rows.into(),
            &[a],
        )?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::expm`](crate::linalg::expm).
    pub fn expm<T: Element>(&mut self, a: Value<T>, rows: impl Into<Matrices>) -> Result<Value<T>> {
        let parts = self.linalg("expm", MatrixFunction::Exponential, rows.into(), &[a])?;
        Ok(self.whole(&parts[0]))
    }

    /// As [`linalg::polar`](crate::linalg::polar).
    pub fn polar<T: Element>(
        &mut self,
        a: Value<T>,
        rows: impl Into<Matrices>,
    ) -> Result<(Value<T>, Value<T>)> {
        let parts = self.linalg("polar", MatrixFunction::Polar, rows.into(), &[a])?;
        Ok((self.whole(&parts[0]), self.whole(&parts[1])))
    }

    fn split<T: Element>(&mut self, parts: &[View]) -> Result<Svd<T>> {
        let (summary, last) = (self.whole(&parts[3]), parts[3].shape().len() - 1);
        Ok(Svd {
            u: self.whole(&parts[0]),
            s: self.whole(&parts[1]),
            vh: self.whole(&parts[2]),
            discarded_weight: self.select(summary, last, 0)?,
        })
    }

    fn linalg<T>(
        &mut self,
        name: &str,
        function: MatrixFunction,
        matrices: Matrices,
        inputs: &[Value<T>],
    ) -> Result<Vec<View>> {
        let op = Op::linalg(function, matrices);
        self.produce(
            (OperationKind::Decomposition, name),
            op,
            self.views(inputs)?,
        )
    }
}
