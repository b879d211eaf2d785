//! Loading cuSPARSE, its statuses, and the releases that fixed its defects.

use std::ffi::{CStr, c_void};

use cusparse_sys::{Library, Version, cusparseStatus_t};
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use crate::{Error, Result, driver_version, locate};

// The cuSPARSE that came with each CUDA release.
pub(super) const CUDA_12_1: Version = Version::new(12, 1, 0);
pub(super) const CUDA_12_4: Version = Version::new(12, 3, 0);
pub(super) const CUDA_13_0: Version = Version::new(12, 6, 2);
pub(super) const CUDA_13_0_1: Version = Version::new(12, 6, 3);
pub(super) const CUDA_13_1: Version = Version::new(12, 7, 2);
pub(super) const CUDA_13_1_1: Version = Version::new(12, 7, 3);
pub(super) const CUDA_13_3: Version = Version::new(12, 8, 1);
pub(super) const CUDA_13_3_1: Version = Version::new(12, 8, 2);

/// cuSPARSE's kernels load this many bytes at once, whatever the address.
pub(super) const ALIGNMENT: usize = 16;

/// Finds and loads cuSPARSE, once for the process. The result gives its `path` and `version`.
///
/// This needs no device. `CUSPARSE_LIBRARY` names the file to use.
pub fn library() -> Result<&'static Library> {
    let newest = driver_version().map_or(u32::MAX, |(major, _)| major);
    locate::cusparse(newest).map_err(|error| Error::CusparseUnavailable(error.to_string()))
}

/// Calls a cuSPARSE function and names it in the error. The caller supplies the `unsafe`.
///
/// With `since`, the function is one that older versions lack.
macro_rules! sparse {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::cusparse::library::check($library, stringify!($function), $crate::driver::relaxed(|| ($library.$function)($($argument),*)))
    };
    ($library:expr, $function:ident($($argument:expr),* $(,)?) since $needed:expr) => {
        match $library.$function {
            Some(function) => $crate::cusparse::library::check($library, stringify!($function), $crate::driver::relaxed(|| function($($argument),*))),
            None => Err($crate::cusparse::library::lacks($library, stringify!($function), $needed)),
        }
    };
}
pub(super) use sparse;

#[inline]
pub(super) fn check(library: &Library, call: &'static str, status: cusparseStatus_t) -> Result<()> {
    if status == cusparseStatus_t::CUSPARSE_STATUS_SUCCESS {
        return Ok(());
    }
    Err(failure(library, call, status))
}

#[cold]
fn failure(library: &Library, call: &'static str, status: cusparseStatus_t) -> Error {
    if status == cusparseStatus_t::CUSPARSE_STATUS_NOT_SUPPORTED {
        return Error::CusparseNotSupported(format!("these arguments to {call}"));
    }
    // SAFETY: the library gives null or a static C string, for any value.
    let name = unsafe {
        let text = (library.cusparseGetErrorName)(status);
        if text.is_null() {
            c"an unknown status"
        } else {
            CStr::from_ptr(text)
        }
    };
    Error::Cusparse {
        call,
        code: status.0,
        name: name.to_string_lossy().into_owned(),
    }
}

pub(super) fn lacks(library: &Library, feature: &'static str, needed: Version) -> Error {
    match library.version() {
        found if found < needed => Error::CusparseTooOld {
            feature,
            needed,
            found,
        },
        _ => Error::CusparseUnavailable(format!(
            "{} does not export {feature}",
            library.path().display()
        )),
    }
}

/// Fails, naming `feature`, if the library is older than `needed`.
pub(super) fn require(library: &Library, feature: &'static str, needed: Version) -> Result<()> {
    if library.version() < needed {
        return Err(lacks(library, feature, needed));
    }
    Ok(())
}

pub(super) fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Error::CusparseNotSupported(what.into()))
}

pub(super) fn require_aligned(what: &'static str, actual: usize) -> Result<()> {
    if actual < ALIGNMENT {
        return Err(Error::Misaligned {
            what,
            required: ALIGNMENT,
            actual,
        });
    }
    Ok(())
}

/// Older versions race when two threads first need a driver function. Hold this around every call
/// that has not been made before with the same plan.
pub(super) fn first_use(library: &Library) -> Option<ReentrantMutexGuard<'static, ()>> {
    static LOCK: ReentrantMutex<()> = ReentrantMutex::new(());
    (library.version() < CUDA_13_1).then(|| LOCK.lock())
}

/// A device address in the form that cuSPARSE takes.
#[inline]
pub(super) fn pointer(address: u64) -> *mut c_void {
    address as *mut c_void
}
