//! Loading and starting the driver, and turning its statuses into errors.

mod functions;

use std::ffi::{CStr, c_char, c_uint};
use std::ptr;
use std::sync::OnceLock;

use libloading::Library;

pub(crate) use functions::*;

use crate::{Error, Result};

/// CUDA 12.8, the first driver with every function that this crate calls.
const OLDEST: i32 = 12080;

const FILE: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

/// The driver's function called `name`.
///
/// # Safety
///
/// `F` is that function's type.
unsafe fn symbol<F: Copy>(name: &str) -> Result<F> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: this loads the system's driver library, whose initialisers are trusted.
    let Some(library) = LIBRARY.get_or_init(|| unsafe { Library::new(FILE) }.ok()) else {
        return Err(Error::DriverUnavailable(format!(
            "no NVIDIA driver was found ({FILE}); install release 570 or later"
        )));
    };
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get::<F>(name) }
        .map(|function| *function)
        .map_err(|_| Error::DriverUnavailable(format!("the NVIDIA driver lacks {name}")))
}

#[cold]
fn failure(call: &'static str, code: u32) -> Error {
    type GetName = unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint;
    let mut text = ptr::null();
    // SAFETY: this is the function's type, and it stores null or a pointer to a static C string.
    let name = unsafe {
        match symbol::<GetName>("cuGetErrorName").map(|get| get(code, &mut text)) {
            Ok(0) if !text.is_null() => CStr::from_ptr(text),
            _ => c"an unknown status",
        }
    };
    Error::Driver {
        call,
        code,
        name: name.to_string_lossy().into_owned(),
    }
}

/// The `CUresult` that caused `error`, if one did.
pub(crate) fn status(error: &Error) -> Option<u32> {
    match error {
        Error::Driver { code, .. } => Some(*code),
        _ => None,
    }
}

/// Runs `call` with this thread in relaxed capture mode.
///
/// While any thread captures in global mode, which is the default, a call that allocates, frees,
/// waits or polls fails and invalidates that capture, unless its own thread is in relaxed mode.
#[inline]
pub(crate) fn relaxed<R>(call: impl FnOnce() -> R) -> R {
    let mut mode = CAPTURE_MODE_RELAXED;
    // SAFETY: the pointer is to a valid mode.
    let mut exchange = || unsafe { cuThreadExchangeStreamCaptureMode(&mut mode) };
    let exchanged = exchange();
    let outcome = call();
    if let Err(error) = exchanged.and_then(|()| exchange()) {
        tracing::warn!(%error, "changing the thread's capture mode failed");
    }
    outcome
}

/// The newest CUDA release that the installed driver supports, as `(major, minor)`.
///
/// The first call starts the driver. It fails if there is none, or one older than CUDA 12.8.
pub fn driver_version() -> Result<(u32, u32)> {
    static STARTED: OnceLock<Result<(u32, u32)>> = OnceLock::new();
    STARTED.get_or_init(start).clone()
}

fn start() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the out-pointer is valid.
    unsafe { cuDriverGetVersion(&mut version) }?;
    let (major, minor) = (
        version.unsigned_abs() / 1000,
        version.unsigned_abs() % 1000 / 10,
    );
    if version < OLDEST {
        return Err(Error::DriverUnavailable(format!(
            "the NVIDIA driver supports CUDA {major}.{minor}, but 12.8 is needed; install release 570 or later"
        )));
    }
    // SAFETY: zero is the only valid flag.
    unsafe { cuInit(0) }?;
    Ok((major, minor))
}
