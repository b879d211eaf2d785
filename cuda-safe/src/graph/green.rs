//! Keeps captures out of reach of waits for the whole card.
//!
//! `cuCtxSynchronize` fails every capture of its context's streams, and crashes the driver if one is
//! ending just then. Driver 580 passes over the captures of a green context, which NVIDIA does not
//! promise, so each driver is probed. A green context that spans the card shares the primary
//! context's memory and code, and its graphs run as fast.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CUdevice, CUstream};
use parking_lot::Mutex;

use crate::context::{Context, is_primary_active};
use crate::driver::{self, CUgreenCtx};
use crate::{Error, Result, driver_version};

/// The CUDA release on whose drivers the GPU tests show what the probe would.
const KNOWN_TO_PASS: (u32, u32) = (13, 0);

/// Whether the latest probe of each card held. It is locked during a probe, which keeps this crate's
/// other threads from capturing.
static PROBES: Mutex<BTreeMap<CUdevice, bool>> = Mutex::new(BTreeMap::new());

/// Opens a card's primary context, and probes it if that starts it.
///
/// The probe is itself a wait for the whole context, so at any later time it could break another
/// library's capture, or wait for its work.
pub(crate) fn open_primary(card: CUdevice) -> Result<Arc<Context>> {
    let mut probes = PROBES.lock();
    let starts = !is_primary_active(card)?;
    let context = Arc::new(Context::primary(card)?);
    if starts {
        let outcome = probe(&context)
            .inspect_err(|error| tracing::info!(%error, card, "graphs cannot be captured"));
        probes.insert(card, outcome.is_ok());
    }
    Ok(context)
}

/// Waits for the primary context during an empty capture in a green one. Both must succeed.
fn probe(context: &Arc<Context>) -> Result<()> {
    let _current = context.enter()?;
    let green = Lease::new(context)?;
    let (stream, mut graph) = (green.new_stream()?, ptr::null_mut());
    // SAFETY: the stream and the graph are known only here, and the wait is over before the capture ends.
    unsafe {
        let outcome = driver::cuStreamBeginCapture_v2(stream, driver::CAPTURE_MODE_RELAXED)
            .and_then(|()| {
                let waited = driver::cuCtxSynchronize();
                driver::cuStreamEndCapture(stream, &mut graph)?;
                waited.and(driver::cuGraphDestroy(graph))
            });
        outcome.and(driver::cuStreamDestroy_v2(stream))
    }
}

/// Whether a capture on `context` takes a green context. Fails if it can be safe neither way.
pub(crate) fn is_needed(context: &Context) -> Result<bool> {
    let refused = if context.is_primary()? {
        match PROBES.lock().get(&context.card) {
            Some(true) => return Ok(true),
            Some(false) => "work on a card whose driver cannot isolate captures in green contexts",
            None if driver_version()? == KNOWN_TO_PASS => return Ok(true),
            None => {
                "work on a context that another library started before `Device::new` could probe it"
            }
        }
    } else if context.is_raw() {
        // `Device::from_raw` has the caller keep waits for the whole context away.
        return Ok(false);
    } else {
        "work on a cudarc context that is not the primary one"
    };
    Err(Error::NotCapturable(refused))
}

/// A green context over all multiprocessors. Graphs refer to it, so it lasts as long as its [`Context`].
pub(crate) struct Green(CUgreenCtx);

impl Green {
    fn new(context: &Context) -> Result<Self> {
        let (mut description, mut raw) = (ptr::null_mut(), ptr::null_mut());
        let (kind, flags) = (driver::RESOURCE_TYPE_SM, driver::GREEN_CTX_DEFAULT_STREAM);
        let mut all = driver::DeviceResource::default();
        // SAFETY: the out-pointers are valid.
        unsafe {
            driver::cuDeviceGetDevResource(context.card, &mut all, kind)?;
            driver::cuDevResourceGenerateDesc(&mut description, &mut all, 1)?;
            driver::cuGreenCtxCreate(&mut raw, description, context.card, flags)?;
        }
        Ok(Self(raw))
    }

    /// # Safety
    ///
    /// Its streams are destroyed, and the graphs captured on them have run for the last time.
    pub(crate) unsafe fn destroy(self) -> Result<()> {
        // SAFETY: nothing uses it any more.
        unsafe { driver::cuGreenCtxDestroy(self.0) }
    }
}

/// One capture's sole use of a green context, which the driver does not guard against two threads.
pub(crate) struct Lease {
    raw: CUgreenCtx,
    context: Arc<Context>,
}

impl Lease {
    /// `context` is a primary one.
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let idle = context.idle_greens.lock().pop();
        Ok(Self {
            raw: idle.map_or_else(|| Green::new(context), Ok)?.0,
            context: Arc::clone(context),
        })
    }

    /// The caller destroys the stream before dropping this.
    pub(crate) fn new_stream(&self) -> Result<CUstream> {
        let (mut stream, flags) = (ptr::null_mut(), driver::STREAM_NON_BLOCKING);
        // SAFETY: the green context is alive and ours alone, and the out-pointer is valid.
        unsafe { driver::cuGreenCtxStreamCreate(&mut stream, self.raw, flags, 0) }?;
        Ok(stream)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.context.idle_greens.lock().push(Green(self.raw));
    }
}
