//! Points in a stream's work.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, ptr};

use cudarc::driver::sys::{CUevent, CUevent_flags};

use crate::context::Context;
use crate::driver;
use crate::{Device, Result};

/// The point that a stream had reached when [`Stream::record`](crate::Stream::record) was called.
#[doc(alias = "CUevent")]
pub struct Event {
    pub(crate) raw: CUevent,
    context: Arc<Context>,
}

// SAFETY: the driver's event functions are thread-safe, and the handle is fixed until drop.
unsafe impl Send for Event {}
// SAFETY: as for `Send`.
unsafe impl Sync for Event {}

impl Event {
    /// The context must be current.
    pub(crate) fn create(context: &Arc<Context>, flags: CUevent_flags) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the out-pointer is valid.
        unsafe { driver::cuEventCreate(&mut raw, flags as u32) }?;
        Ok(Self {
            raw,
            context: Arc::clone(context),
        })
    }

    /// Blocks until the work before the event has run.
    pub fn synchronize(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the event is alive.
        unsafe { driver::cuEventSynchronize(self.raw) }
    }

    /// Whether the work before the event has run.
    pub fn is_complete(&self) -> Result<bool> {
        let _current = self.context.enter()?;
        // SAFETY: the event is alive.
        match unsafe { driver::cuEventQuery(self.raw) } {
            Err(error) if driver::status(&error) == Some(driver::NOT_READY) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Waits for both events, and gives the device time from `start` to this one, or zero if this
    /// one came first.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        self.context
            .require_same(&start.context, "the starting event")?;
        start.synchronize()?;
        self.synchronize()?;
        let _current = self.context.enter()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are alive, and the out-pointer is valid.
        unsafe { driver::cuEventElapsedTime_v2(&mut milliseconds, start.raw, self.raw) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    /// The `CUevent`, which stays this object's.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.cast()
    }

    /// Takes ownership of a `CUevent`.
    ///
    /// # Safety
    ///
    /// `raw` is a live event of `device`'s context that nothing else destroys or records into a graph.
    pub unsafe fn from_raw(device: &Device, raw: *mut c_void) -> Self {
        Self {
            raw: raw.cast(),
            context: Arc::clone(device.context()),
        }
    }

    /// Gives up the `CUevent`. The caller destroys it, and keeps its context alive until then.
    pub fn into_raw(self) -> *mut c_void {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is never dropped, so the reference is released once.
        drop(unsafe { ptr::read(&this.context) });
        this.raw.cast()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours. The driver defers its release while work still refers to it.
        self.context
            .clean_up(|| unsafe { driver::cuEventDestroy_v2(self.raw) });
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.raw).finish()
    }
}
