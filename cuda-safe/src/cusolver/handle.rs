//! Loading cuSOLVER, and its handle.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, ptr};

use cusolver_sys::{Library, cusolverDeterministicMode_t, cusolverDnHandle_t, cusolverDnParams_t};

use super::call::solver;
use crate::timeline::{InFlight, Resource};
use crate::{Error, Result, Stream, driver_version, locate};

/// Finds and loads cuSOLVER, once for the process. The result gives its `path` and `version`.
///
/// This needs no device. `CUSOLVER_LIBRARY` names the file to use.
pub fn library() -> Result<&'static Library> {
    let newest = driver_version().map_or(u32::MAX, |(major, _)| major);
    locate::cusolver(newest).map_err(|error| Error::CusolverUnavailable(error.to_string()))
}

/// The C objects. Each is null until it has been made.
pub(super) struct Core {
    pub(super) raw: cusolverDnHandle_t,
    pub(super) options: cusolverDnParams_t,
    pub(super) library: &'static Library,
    stream: Stream,
    in_flight: InFlight,
}

// SAFETY: cuSOLVER lets a handle be used from any thread, one at a time.
unsafe impl Send for Core {}
// SAFETY: only the one `Handle`, which is not `Sync`, and the destructor pass the pointers to the library.
unsafe impl Sync for Core {}

impl Resource for Core {
    fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.stream.context().clean_up(|| {
            self.in_flight.wait()?;
            // SAFETY: the objects are ours, and no queued work refers to them.
            unsafe {
                if !self.options.is_null() {
                    solver!(self.library, cusolverDnDestroyParams(self.options))?;
                }
                if !self.raw.is_null() {
                    solver!(self.library, cusolverDnDestroy(self.raw))?;
                }
            }
            Ok(())
        });
    }
}

/// cuSOLVER, bound to one stream. It moves between threads, but two cannot use it at once.
///
/// Dropping it waits for the work that it enqueued.
#[doc(alias = "cusolverDnHandle_t")]
pub struct Handle {
    pub(super) core: Arc<Core>,
    not_sync: PhantomData<Cell<()>>,
}

impl Handle {
    /// Loads the library if need be, and creates a handle whose work goes to `stream`.
    #[doc(alias = "cusolverDnCreate")]
    pub fn new(stream: &Stream) -> Result<Self> {
        stream.refuse_capture("creating a cuSOLVER handle")?;
        let library = library()?;
        let _current = stream.context().enter()?;
        let mut core = Core {
            raw: ptr::null_mut(),
            options: ptr::null_mut(),
            library,
            stream: stream.clone(),
            in_flight: InFlight::default(),
        };
        let (mut raw, mut options) = (core.raw, core.options);
        let repeatable = cusolverDeterministicMode_t::CUSOLVER_DETERMINISTIC_RESULTS;
        // SAFETY: the context is current, the new objects are known to nothing else, and `core` keeps
        // the stream alive.
        unsafe {
            solver!(library, cusolverDnCreate(&mut raw))?;
            core.raw = raw;
            solver!(library, cusolverDnCreateParams(&mut options))?;
            core.options = options;
            solver!(library, cusolverDnSetStream(raw, stream.raw().cast()))?;
            solver!(library, cusolverDnSetDeterministicMode(raw, repeatable))?;
        }
        Ok(Self {
            core: Arc::new(core),
            not_sync: PhantomData,
        })
    }

    /// The `cusolverDnHandle_t`. Whoever changes its stream must change it back.
    pub fn as_raw(&self) -> cusolverDnHandle_t {
        self.core.raw
    }

    /// The stream that gets its work.
    pub fn stream(&self) -> &Stream {
        &self.core.stream
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle({:?} on {:?})", self.as_raw(), self.stream())
    }
}
