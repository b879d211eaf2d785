//! QR, Cholesky and LU.

use cusolver_sys::{cublasFillMode_t, cublasOperation_t};

use super::call::{Call, extents, routine, solver, type_of};
use super::{Handle, Value};
use crate::{Buffer, DType, Error, Result, View, ViewMut};

impl Handle {
    /// Leaves `r` on and above the diagonal of `a`, and below it the reflections whose product is `q`.
    /// `tau` gets their factors: one for each element of the diagonal.
    #[doc(alias = "cusolverDnXgeqrf")]
    pub fn qr<'a, T: Value>(
        &'a self,
        shape: [usize; 2],
        a: impl Into<ViewMut<'a, T>>,
        tau: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let ([m, n], mut call, t) = (extents(shape)?, Call::new(self)?, type_of::<T>());
        let a = call.write("the matrix", a.into(), m * n)?;
        let tau = call.write("tau", tau.into(), m.min(n))?;
        // SAFETY: each operand has the length that the shape gives, and the workspace is as was asked.
        unsafe {
            routine!(
                call,
                cusolverDnXgeqrf_bufferSize,
                cusolverDnXgeqrf(m, n, t, a, m, t, tau, t)
            )
        }
        .map(drop)
    }

    /// Replaces the reflections that [`qr`](Self::qr) left by `q`, which has no more columns than rows.
    #[doc(alias = "cusolverDnDorgqr", alias = "cusolverDnZungqr")]
    pub fn form_q<'a, T: Value>(
        &'a self,
        shape: [usize; 2],
        a: impl Into<ViewMut<'a, T>>,
        tau: impl Into<View<'a, T>>,
    ) -> Result<()> {
        let ([m, n], mut call) = (tall(shape)?, Call::new(self)?);
        let a = call.write("the matrix", a.into(), m * n)?;
        let tau = call.read("tau", tau.into(), n)?;
        let (core, m, n, mut len) = (&self.core, m as i32, n as i32, 0);
        macro_rules! form {
            ($size:ident, $run:ident) => {{
                let (a, tau) = (a.cast_const().cast(), tau.cast());
                solver!(core.library, $size(core.raw, m, n, n, a, m, tau, &mut len))?;
                let len_in_range =
                    usize::try_from(len).map_err(|_| Error::Overflow("the workspace"));
                let bytes = [len_in_range? * size_of::<T>(), 0];
                call.run(stringify!($run), bytes, |work, _, info| {
                    (core.library.$run)(
                        core.raw,
                        m,
                        n,
                        n,
                        a.cast_mut(),
                        m,
                        tau,
                        work.cast(),
                        len,
                        info,
                    )
                })
            }};
        }
        // SAFETY: each function is that of `T`, each operand has the length that the shape gives, and
        // the workspace is as was asked.
        unsafe {
            match T::DTYPE {
                DType::F32 => form!(cusolverDnSorgqr_bufferSize, cusolverDnSorgqr),
                DType::F64 => form!(cusolverDnDorgqr_bufferSize, cusolverDnDorgqr),
                DType::C64 => form!(cusolverDnCungqr_bufferSize, cusolverDnCungqr),
                _ => form!(cusolverDnZungqr_bufferSize, cusolverDnZungqr),
            }
        }
        .map(drop)
    }

    /// Replaces the lower triangle of a Hermitian matrix by `l`, where `a = l · lᴴ`. It waits.
    #[doc(alias = "cusolverDnXpotrf")]
    pub fn cholesky<'a, T: Value>(
        &'a self,
        order: usize,
        a: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let ([n, _], mut call, t) = (extents([order; 2])?, Call::new(self)?, type_of::<T>());
        let a = call.write("the matrix", a.into(), n * n)?;
        // SAFETY: the matrix has the length that its order gives, and the workspace is as was asked.
        let info = unsafe {
            routine!(
                call,
                cusolverDnXpotrf_bufferSize,
                cusolverDnXpotrf(LOWER, n, t, a, n, t)
            )
        }?;
        (info.failure()?).map_or(Ok(()), |(_, order)| {
            Err(Error::NotPositiveDefinite { order })
        })
    }

    /// Replaces `a` by `u`, and below the diagonal by `l`, whose own diagonal is ones. It waits, and gives
    /// the pivots: step `i` swapped row `i` with row `pivots[i]`, counted from 0.
    ///
    /// A singular matrix has such factors too, with a zero on the diagonal of `u`.
    #[doc(alias = "cusolverDnXgetrf")]
    pub fn lu<'a, T: Value>(
        &'a self,
        shape: [usize; 2],
        a: impl Into<ViewMut<'a, T>>,
    ) -> Result<Vec<usize>> {
        let ([m, n], mut call, t) = (extents(shape)?, Call::new(self)?, type_of::<T>());
        let a = call.write("the matrix", a.into(), m * n)?;
        let mut pivots = Buffer::<i64>::zeroed(self.stream(), m.min(n) as usize)?;
        let (core, mut bytes) = (&self.core, [0; 2]);
        let mut work = self.stream().enqueue()?;
        let rows = work.write(&mut pivots)? as *mut i64;
        // SAFETY: each operand has the length that the shape gives, and the workspace is as was asked.
        let info = unsafe {
            let ([device, host], raw, options) = (&mut bytes, core.raw, core.options);
            solver!(
                core.library,
                cusolverDnXgetrf_bufferSize(raw, options, m, n, t, a, m, t, device, host)
            )?;
            call.run("cusolverDnXgetrf", bytes, |device, host, info| {
                let getrf = core.library.cusolverDnXgetrf;
                getrf(
                    raw, options, m, n, t, a, m, rows, t, device, bytes[0], host, bytes[1], info,
                )
            })
        }?;
        drop(work);
        info.failure()?;
        let from_zero = |row: i64| (row.clamp(1, m) - 1) as usize;
        Ok(pivots
            .to_vec(self.stream())?
            .into_iter()
            .map(from_zero)
            .collect())
    }

    /// Replaces the columns of `b` by the solutions of `a · x = b`, given what [`lu`](Self::lu) made of a
    /// square matrix. A zero on the diagonal gives infinities or NaN.
    #[doc(alias = "cusolverDnXgetrs")]
    pub fn lu_solve<'a, T: Value>(
        &'a self,
        lu: impl Into<View<'a, T>>,
        pivots: &[usize],
        b: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let (b, order) = (b.into(), pivots.len());
        let ([n, _], mut call, t) = (extents([order; 2])?, Call::new(self)?, type_of::<T>());
        let [_, columns] = extents([order, b.len().div_ceil(order)])?;
        if let Some((step, row)) =
            (pivots.iter().enumerate()).find(|&(i, row)| !(i..order).contains(row))
        {
            let text = format!("pivot {step} is {row}, which is not in {step}..{order}");
            return Err(Error::InvalidArgument(text));
        }
        let lu = call.read("the factors", lu.into(), n * n)?;
        let b = call.write("the right-hand sides", b, n * columns)?;
        let from_one = Vec::from_iter(pivots.iter().map(|&row| row as i64 + 1));
        let (pivots, core) = (Buffer::from_slice(self.stream(), &from_one)?, &self.core);
        let mut work = self.stream().enqueue()?;
        let (rows, plain) = (
            work.read(&pivots)? as *const i64,
            cublasOperation_t::CUBLAS_OP_N,
        );
        // SAFETY: each operand has the length that the order gives, and the pivots are in range.
        let solve = |_, _, info| unsafe {
            let getrs = core.library.cusolverDnXgetrs;
            getrs(
                core.raw,
                core.options,
                plain,
                n,
                columns,
                t,
                lu,
                n,
                rows,
                t,
                b,
                n,
                info,
            )
        };
        call.run("cusolverDnXgetrs", [0; 2], solve).map(drop)
    }
}

pub(super) const LOWER: cublasFillMode_t = cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;

/// The extents of a matrix that may have no more columns than rows.
pub(super) fn tall(shape @ [rows, columns]: [usize; 2]) -> Result<[i64; 2]> {
    if rows < columns {
        let text = format!("this routine takes no more columns than rows, not the shape {shape:?}");
        return Err(Error::InvalidArgument(text));
    }
    extents(shape)
}
