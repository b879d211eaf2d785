//! Ordered queues of device work.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{CUevent_flags, CUstream};
use parking_lot::Mutex;

use crate::context::Context;
use crate::driver;
use crate::graph::{Lease, Recorder, green};
use crate::timeline::Timeline;
use crate::{Buffer, Device, Error, Event, Result, ViewMut};

/// `CU_STREAM_PER_THREAD`, which names a different stream on every thread.
const PER_THREAD: usize = 2;

/// A queue whose work runs in order. Clones share the queue.
///
/// Work on different streams runs concurrently, except that conflicting uses of one buffer are
/// ordered as they were enqueued. Dropping the last clone waits for the queue to drain.
#[derive(Clone)]
#[doc(alias = "CUstream")]
pub struct Stream(Arc<Inner>);

struct Inner {
    raw: CUstream,
    device: Device,
    timeline: Arc<Timeline>,
    scratch: Mutex<Option<Buffer<u8>>>,
    origin: Origin,
}

enum Origin {
    Owned,
    /// The private stream of one graph capture.
    Capture {
        recorder: Recorder,
        _green: Option<Lease>,
    },
    Foreign {
        _owner: Option<Arc<CudaStream>>,
    },
}

// SAFETY: the driver's stream functions are thread-safe, and the handle is fixed until drop. The
// scratch buffer and the recorder have their own locks.
unsafe impl Send for Inner {}
// SAFETY: as for `Send`.
unsafe impl Sync for Inner {}

impl Stream {
    /// Creates a stream that does not synchronise with the default stream.
    pub fn new(device: &Device) -> Result<Self> {
        Self::create(device, Origin::Owned)
    }

    pub(crate) fn for_capture(device: &Device) -> Result<Self> {
        let context = device.context();
        let origin = |_green| Origin::Capture {
            recorder: Recorder::default(),
            _green,
        };
        if green::is_needed(context)? {
            let _current = context.enter()?;
            let green = Lease::new(context)?;
            Ok(Self::wrap(device, green.new_stream()?, origin(Some(green))))
        } else {
            Self::create(device, origin(None))
        }
    }

    fn create(device: &Device, origin: Origin) -> Result<Self> {
        let _current = device.context().enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: the context is current and the out-pointer is valid.
        unsafe { driver::cuStreamCreate(&mut raw, driver::STREAM_NON_BLOCKING) }?;
        Ok(Self::wrap(device, raw, origin))
    }

    fn wrap(device: &Device, raw: CUstream, origin: Origin) -> Self {
        let timeline = Timeline::new(
            device.context(),
            raw,
            matches!(origin, Origin::Foreign { .. }),
        );
        Self(Arc::new(Inner {
            raw,
            device: device.clone(),
            timeline,
            scratch: Mutex::new(None),
            origin,
        }))
    }

    /// Works on a caller's cudarc stream, and keeps it alive. The per-thread stream is refused.
    ///
    /// While the caller captures that stream, work that involves it is refused.
    ///
    /// # Safety
    ///
    /// No capture of `stream` begins while a call, destructor or [`Enqueue`](crate::Enqueue) guard of
    /// this crate is using it, or memory that it has used. The refusal would come too late, and the
    /// caller's graph could replay work on freed memory. A caller who never captures has no duty.
    pub unsafe fn from_cudarc(device: &Device, stream: &Arc<CudaStream>) -> Result<Self> {
        if stream.context().cu_ctx() != device.context().raw {
            let (expected, actual) = (device.ordinal(), stream.context().ordinal());
            return Err(Error::WrongDevice {
                what: "the cudarc stream",
                expected,
                actual,
            });
        }
        Self::foreign(device, stream.cu_stream(), Some(Arc::clone(stream)))
    }

    /// Works on a caller's `CUstream`, which is never destroyed here. The per-thread stream is refused.
    ///
    /// # Safety
    ///
    /// `raw` is a stream of `device`'s context, or null for its default stream, and stays valid
    /// until every clone of the result is dropped. Captures of it begin only as
    /// [`Stream::from_cudarc`] allows.
    pub unsafe fn from_raw(device: &Device, raw: *mut c_void) -> Result<Self> {
        Self::foreign(device, raw.cast(), None)
    }

    fn foreign(device: &Device, raw: CUstream, owner: Option<Arc<CudaStream>>) -> Result<Self> {
        if raw.addr() == PER_THREAD {
            return Err(Error::InvalidArgument(
                "the per-thread default stream cannot be shared between threads; create a stream"
                    .into(),
            ));
        }
        Ok(Self::wrap(device, raw, Origin::Foreign { _owner: owner }))
    }

    /// The `CUstream`.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.cast()
    }

    /// Waits for the queue to drain and gives up the `CUstream`. If it came from [`Stream::new`],
    /// the caller destroys it, and keeps its context alive until then.
    ///
    /// Gives the stream back if it has other clones, or came from cudarc or a graph capture.
    pub fn into_raw(mut self) -> Result<*mut c_void, Self> {
        match Arc::get_mut(&mut self.0) {
            Some(Inner {
                origin: origin @ (Origin::Owned | Origin::Foreign { _owner: None }),
                ..
            }) => {
                *origin = Origin::Foreign { _owner: None };
                Ok(self.as_raw())
            }
            _ => Err(self),
        }
    }

    /// The device that runs this stream's work.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Blocks until all work enqueued so far has run.
    pub fn synchronize(&self) -> Result<()> {
        self.refuse_capture("waiting on the host")?;
        let _current = self.context().enter()?;
        self.0.timeline.synchronize()
    }

    /// Marks the point after all work enqueued so far.
    pub fn record(&self) -> Result<Event> {
        self.refuse_capture("recording an event")?;
        let _current = self.context().enter()?;
        let event = Event::create(self.context(), CUevent_flags::CU_EVENT_DEFAULT)?;
        // SAFETY: the event and the stream are alive and share a context.
        unsafe { driver::cuEventRecord(event.raw, self.0.raw) }?;
        Ok(event)
    }

    /// Holds later work back until `event` is reached, without blocking the host.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.refuse_capture("waiting for an event")?;
        let _current = self.context().enter()?;
        // SAFETY: both are alive, and the driver allows an event of another context.
        unsafe { driver::cuStreamWaitEvent(self.0.raw, event.raw, 0) }
    }

    /// Lends `work` this stream's scratch memory: `bytes` long, 256-byte aligned, contents unspecified.
    ///
    /// The memory is kept for the next call. A call that overlaps this one gets other memory.
    pub fn with_scratch<R>(
        &self,
        bytes: usize,
        work: impl FnOnce(ViewMut<'_, u8>) -> R,
    ) -> Result<R> {
        let kept = self
            .0
            .scratch
            .lock()
            .take()
            .filter(|kept| kept.len() >= bytes);
        let mut scratch = match kept {
            Some(kept) => kept,
            None => Buffer::for_overwrite(self, bytes)?,
        };
        let result = work(scratch.view_mut().slice(..bytes)?);
        let displaced = self.0.scratch.lock().replace(scratch);
        drop(displaced);
        Ok(result)
    }

    /// Returns the scratch memory to the pool.
    pub fn release_scratch(&self) {
        let scratch = self.0.scratch.lock().take();
        drop(scratch);
    }

    /// Whether this is the stream of a [`Graph`](crate::Graph)'s capture, which only records work.
    #[inline]
    pub fn is_capturing(&self) -> bool {
        matches!(self.0.origin, Origin::Capture { .. })
    }

    /// Fails, naming `action`, if work given to this stream would be captured and not run.
    pub(crate) fn refuse_capture(&self, action: &'static str) -> Result<()> {
        match self.0.origin {
            Origin::Capture { .. } => Err(Error::NotCapturable(action)),
            _ => self.refuse_foreign_capture(),
        }
    }

    /// A graph that a caller captures on their own stream would keep none of our memory alive.
    #[inline]
    pub(crate) fn refuse_foreign_capture(&self) -> Result<()> {
        self.0.timeline.refuse_capture(self.0.raw)
    }

    #[inline]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        match &self.0.origin {
            Origin::Capture { recorder, .. } => Some(recorder),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn raw(&self) -> CUstream {
        self.0.raw
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        self.0.device.context()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        *self.scratch.get_mut() = None;
        let context = self.device.context();
        context.clean_up(|| self.timeline.close());
        if !matches!(self.origin, Origin::Foreign { .. }) {
            // SAFETY: the stream is ours, and its closed timeline no longer hands it out.
            context.clean_up(|| unsafe { driver::cuStreamDestroy_v2(self.raw) });
        }
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.0.raw == other.0.raw && self.device() == other.device()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Stream({:?} on device {})",
            self.0.raw,
            self.device().ordinal()
        )
    }
}
