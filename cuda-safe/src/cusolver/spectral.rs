//! Singular values and eigenvalues. Each routine waits for its stream.

use std::ptr;

use cusolver_sys::cusolverEigMode_t as Mode;

use super::call::{Call, extents, routine, solver, type_of};
use super::factor::{LOWER, tall};
use super::{Handle, Value};
use crate::{Result, ViewMut};

/// Room for the thin factors of a singular value decomposition.
#[derive(Debug)]
pub struct SingularVectors<'a, T> {
    /// Has the shape of the matrix.
    pub left: ViewMut<'a, T>,
    /// Is square, with as many columns as the matrix.
    pub right: ViewMut<'a, T>,
}

fn mode(vectors: bool) -> Mode {
    match vectors {
        true => Mode::CUSOLVER_EIG_MODE_VECTOR,
        false => Mode::CUSOLVER_EIG_MODE_NOVECTOR,
    }
}

impl Handle {
    /// `a = left · diag(values) · right` by QR iteration, with the values in falling order. The matrix has
    /// no more columns than rows, and is destroyed.
    #[doc(alias = "cusolverDnXgesvd")]
    pub fn svd<'a, T: Value>(
        &'a self,
        shape: [usize; 2],
        a: impl Into<ViewMut<'a, T>>,
        values: impl Into<ViewMut<'a, T::Real>>,
        vectors: Option<SingularVectors<'a, T>>,
    ) -> Result<()> {
        let ([m, n], mut call) = (tall(shape)?, Call::new(self)?);
        let a = call.write("the matrix", a.into(), m * n)?;
        let s = call.write("the values", values.into(), n)?;
        let (job, u, vh) = match vectors {
            Some(SingularVectors { left, right }) => (
                b'S' as i8,
                call.write("the left vectors", left, m * n)?,
                call.write("the right vectors", right, n * n)?,
            ),
            None => (b'N' as i8, ptr::null_mut(), ptr::null_mut()),
        };
        let (t, real) = (type_of::<T>(), type_of::<T::Real>());
        // SAFETY: each operand that the job uses has the length that the shape gives, and the workspace
        // is as was asked.
        unsafe {
            routine!(
                call,
                cusolverDnXgesvd_bufferSize,
                cusolverDnXgesvd(job, job, m, n, t, a, m, real, s, t, u, m, t, vh, n, t)
            )
        }?
        .converged()
    }

    /// `a = left · diag(values) · rightᴴ` through the polar decomposition, which is several times as fast
    /// as [`svd`](Self::svd) on a large matrix.
    ///
    /// It may perturb a nearly singular matrix. The result is the size of that perturbation, which is
    /// the error of each value.
    #[doc(alias = "cusolverDnXgesvdp")]
    pub fn svd_polar<'a, T: Value>(
        &'a self,
        shape: [usize; 2],
        a: impl Into<ViewMut<'a, T>>,
        values: impl Into<ViewMut<'a, T::Real>>,
        vectors: SingularVectors<'a, T>,
    ) -> Result<f64> {
        let ([m, n], mut call) = (tall(shape)?, Call::new(self)?);
        let a = call.write("the matrix", a.into(), m * n)?;
        let s = call.write("the values", values.into(), n)?;
        let u = call.write("the left vectors", vectors.left, m * n)?;
        let v = call.write("the right vectors", vectors.right, n * n)?;
        let (t, real, mut perturbation) = (type_of::<T>(), type_of::<T::Real>(), 0.0);
        // SAFETY: each operand has the length that the shape gives its thin form, and the workspace is as
        // was asked. The perturbation is written before the function returns.
        unsafe {
            routine!(call, cusolverDnXgesvdp_bufferSize,
                cusolverDnXgesvdp(mode(true), 1, m, n, t, a, m, real, s, t, u, m, t, v, n, t)
                report &mut perturbation,)
        }?
        .converged()?;
        Ok(perturbation)
    }

    /// The eigenvalues, from the lowest, of one or more Hermitian matrices that lie one after another. It
    /// reads their lower triangles, and leaves the eigenvectors in their place if it is asked for `vectors`.
    #[doc(alias = "cusolverDnXsyevd", alias = "cusolverDnXsyevBatched")]
    pub fn eigh<'a, T: Value>(
        &'a self,
        order: usize,
        a: impl Into<ViewMut<'a, T>>,
        values: impl Into<ViewMut<'a, T::Real>>,
        vectors: bool,
    ) -> Result<()> {
        let (values, mut call) = (values.into(), Call::new(self)?);
        call.batch = values.len().div_ceil(order.max(1));
        let [batch, n, _] = extents([call.batch, order, order])?;
        let a = call.write("the matrices", a.into(), batch * n * n)?;
        let w = call.write("the values", values, batch * n)?;
        let (job, t, real) = (mode(vectors), type_of::<T>(), type_of::<T::Real>());
        // SAFETY: each operand has the length that the order and the batch give, as has `info`, and the
        // workspace is as was asked.
        unsafe {
            match batch {
                1 => routine!(
                    call,
                    cusolverDnXsyevd_bufferSize,
                    cusolverDnXsyevd(job, LOWER, n, t, a, n, real, w, t)
                ),
                _ => routine!(call, cusolverDnXsyevBatched_bufferSize,
                    cusolverDnXsyevBatched(job, LOWER, n, t, a, n, real, w, t) last batch,),
            }
        }?
        .converged()
    }

    /// The eigenvalues and the right eigenvectors of any square matrix, which is destroyed.
    ///
    /// For a real matrix, conjugate values are neighbours, with the positive imaginary part first. Their two
    /// columns of `vectors` are the real and the imaginary part of the first one's vector.
    #[doc(alias = "cusolverDnXgeev")]
    pub fn eig<'a, T: Value>(
        &'a self,
        order: usize,
        a: impl Into<ViewMut<'a, T>>,
        values: impl Into<ViewMut<'a, T::Complex>>,
        vectors: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let ([n, _], mut call) = (extents([order; 2])?, Call::new(self)?);
        let a = call.write("the matrix", a.into(), n * n)?;
        let w = call.write("the values", values.into(), n)?;
        let right = call.write("the vectors", vectors.into(), n * n)?;
        let (t, complex, left) = (type_of::<T>(), type_of::<T::Complex>(), ptr::null_mut());
        // SAFETY: each operand has the length that the order gives, no left vectors are asked for, and the
        // workspace is as was asked.
        unsafe {
            routine!(
                call,
                cusolverDnXgeev_bufferSize,
                cusolverDnXgeev(
                    mode(false),
                    mode(true),
                    n,
                    t,
                    a,
                    n,
                    complex,
                    w,
                    t,
                    left,
                    n,
                    t,
                    right,
                    n,
                    t
                )
            )
        }?
        .converged()
    }
}
