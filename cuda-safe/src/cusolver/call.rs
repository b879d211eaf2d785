//! What every routine does: check its operands, get a workspace, and read the status and `info`.

use std::ffi::{c_int, c_void};

use cusolver_sys::{cudaDataType_t, cusolverStatus_t};

use super::{Handle, Value};
use crate::error::require_length;
use crate::{Buffer, Enqueue, Error, Result, View, ViewMut};

/// Calls a cuSOLVER function and names it in the error. The caller supplies the `unsafe`.
macro_rules! solver {
    ($library:expr, $function:ident($($argument:expr),*)) => {
        $crate::cusolver::call::check(stringify!($function), $crate::driver::relaxed(|| ($library.$function)($($argument),*)))
    };
}
pub(super) use solver;

/// Asks `$size` for the workspace of `$run`, and calls that. Both take the `$shared` arguments first and
/// the `$last` ones last. Only `$run` takes `$report`, after `info`.
macro_rules! routine {
    ($call:ident, $size:ident, $run:ident($($shared:expr),*) $(report $report:expr,)? $(last $last:expr,)?) => {{
        let (core, mut device, mut host) = (&$call.handle.core, 0, 0);
        let (raw, options) = (core.raw, core.options);
        solver!(core.library, $size(raw, options, $($shared,)* &mut device, &mut host $(, $last)?))?;
        $call.run(stringify!($run), [device, host], |on_device, on_host, info| {
            (core.library.$run)(raw, options, $($shared,)* on_device, device, on_host, host, info $(, $report)? $(, $last)?)
        })
    }};
}
pub(super) use routine;

/// The statuses in the order of their values, without their common prefix.
const STATUSES: [&str; 10] = [
    "SUCCESS",
    "NOT_INITIALIZED",
    "ALLOC_FAILED",
    "INVALID_VALUE",
    "ARCH_MISMATCH",
    "MAPPING_ERROR",
    "EXECUTION_FAILED",
    "INTERNAL_ERROR",
    "MATRIX_TYPE_NOT_SUPPORTED",
    "NOT_SUPPORTED",
];

pub(super) fn check(call: &'static str, cusolverStatus_t(code): cusolverStatus_t) -> Result<()> {
    let name = match STATUSES.get(code as usize) {
        _ if code == 0 => return Ok(()),
        Some(name) => format!("CUSOLVER_STATUS_{name}"),
        None => "an unknown status".to_owned(),
    };
    Err(Error::Cusolver { call, code, name })
}

pub(super) fn type_of<T: Value>() -> cudaDataType_t {
    cudaDataType_t(T::DTYPE.as_raw())
}

/// The extents of an array as cuSOLVER takes them.
pub(super) fn extents<const N: usize>(shape: [usize; N]) -> Result<[i64; N]> {
    let len = (shape.iter()).try_fold(1_i32, |len, &extent| {
        len.checked_mul(extent.try_into().ok()?)
    });
    match len {
        Some(1..) => Ok(shape.map(|extent| extent as i64)),
        _ => Err(Error::InvalidArgument(format!(
            "cuSOLVER takes from 1 to 2³¹ − 1 elements, not the shape {shape:?}"
        ))),
    }
}

/// One call of a routine. It keeps the operands borrowed.
pub(super) struct Call<'a> {
    pub(super) handle: &'a Handle,
    work: Enqueue<'a>,
    /// How many matrices the routine has, each with its `info`.
    pub(super) batch: usize,
}

/// Where a routine left its `info`.
#[must_use]
pub(super) struct Info<'a> {
    handle: &'a Handle,
    call: &'static str,
    values: Buffer<c_int>,
}

impl<'a> Call<'a> {
    pub(super) fn new(handle: &'a Handle) -> Result<Self> {
        handle.stream().refuse_capture("a cuSOLVER routine")?;
        let mut work = handle.stream().enqueue()?;
        work.hold(&handle.core);
        Ok(Self {
            handle,
            work,
            batch: 1,
        })
    }

    /// The address of an operand that is only read, and has `len` elements.
    pub(super) fn read<T: Value>(
        &mut self,
        what: &'static str,
        view: View<'a, T>,
        len: i64,
    ) -> Result<*const c_void> {
        fits(what, view, len)?;
        Ok(self.work.read(view)? as _)
    }

    /// The address of an operand that is written, and has `len` elements.
    pub(super) fn write<T: Value>(
        &mut self,
        what: &'static str,
        view: ViewMut<'a, T>,
        len: i64,
    ) -> Result<*mut c_void> {
        fits(what, view.view(), len)?;
        Ok(self.work.write(view)? as _)
    }

    /// Gives `routine` workspaces of these bytes on the device and the host, and room for `info`.
    pub(super) fn run(
        &self,
        call: &'static str,
        [device, host]: [usize; 2],
        routine: impl FnOnce(*mut c_void, *mut c_void, *mut c_int) -> cusolverStatus_t,
    ) -> Result<Info<'a>> {
        let (handle, stream) = (self.handle, self.handle.stream());
        let mut on_device = Buffer::<u8>::for_overwrite(stream, device.max(1))?;
        let mut values = Buffer::zeroed(stream, self.batch)?;
        let (mut on_host, len) = (Vec::<u128>::new(), host.div_ceil(16));
        (on_host.try_reserve_exact(len)).map_err(|_| Error::OutOfHostMemory { requested: host })?;
        let mut work = stream.enqueue()?;
        let (workspace, info) = (work.write(&mut on_device)?, work.write(&mut values)?);
        let status = crate::driver::relaxed(|| {
            routine(workspace as _, on_host.as_mut_ptr().cast(), info as _)
        });
        drop(work);
        // Copies to and from the host's workspace may be queued, also after a failure.
        if host > 0
            && let Err(error) = stream.synchronize()
        {
            std::mem::forget(on_host);
            return Err(error);
        }
        check(call, status).map(|()| Info {
            handle,
            call,
            values,
        })
    }
}

impl Info<'_> {
    /// Waits for the routine. If a matrix has a positive `info`, it gives the first such, and that number.
    pub(super) fn failure(self) -> Result<Option<(usize, usize)>> {
        let values = self.values.to_vec(self.handle.stream())?;
        match values.into_iter().enumerate().find(|item| item.1 != 0) {
            Some((_, info @ ..0)) => Err(Error::InvalidArgument(format!(
                "{} refused its argument {}",
                self.call,
                info.unsigned_abs()
            ))),
            found => Ok(found.map(|(item, info)| (item, info as usize))),
        }
    }

    /// For a routine that iterates.
    pub(super) fn converged(self) -> Result<()> {
        let call = self.call;
        (self.failure()?).map_or(Ok(()), |(item, _)| Err(Error::NotConverged { call, item }))
    }
}

fn fits<T: Value>(what: &'static str, view: View<'_, T>, len: i64) -> Result<()> {
    let (required, actual) = (T::DTYPE.size(), view.alignment());
    require_length(what, len as usize, view.len())?;
    if actual < required {
        return Err(Error::Misaligned {
            what,
            required,
            actual,
        });
    }
    Ok(())
}
