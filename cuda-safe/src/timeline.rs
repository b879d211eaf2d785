//! What remembers a stream without keeping it open.
//!
//! Buffers and plans outlive the streams that used them. They hold a [`Timeline`], which closes
//! when its stream is dropped, after all its work has run. A closed timeline needs no waiting for.
//! If that last wait failed, the timeline keeps the error, and what it touched is leaked.

use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUstream};
use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;

use crate::context::Context;
use crate::driver;
use crate::{Error, Event, Result};

pub(crate) struct Timeline {
    context: Arc<Context>,
    raw: RwLock<Result<Option<CUstream>>>,
    /// Whether the stream is a caller's, who may start a capture on it.
    foreign: bool,
    /// Recorded on another stream whenever this one must wait for it.
    bridge: Mutex<Option<Event>>,
}

// SAFETY: the driver's stream functions are thread-safe. The handle is used only under the read
// lock, and is taken away under the write lock before it is destroyed.
unsafe impl Send for Timeline {}
// SAFETY: as for `Send`.
unsafe impl Sync for Timeline {}

impl Timeline {
    pub(crate) fn new(context: &Arc<Context>, raw: CUstream, foreign: bool) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::clone(context),
            raw: RwLock::new(Ok(Some(raw))),
            foreign,
            bridge: Mutex::new(None),
        })
    }

    /// Runs `work` on the stream, which stays open meanwhile. Gives `None` if it is closed.
    pub(crate) fn with(&self, work: impl FnOnce(CUstream) -> Result<()>) -> Option<Result<()>> {
        let state = self.raw.read_recursive();
        let raw = state.clone().transpose()?;
        Some(raw.and_then(|raw| self.refuse_capture(raw).and_then(|()| work(raw))))
    }

    /// Whether some of its work may not have run.
    pub(crate) fn is_open(&self) -> bool {
        !matches!(*self.raw.read_recursive(), Ok(None))
    }

    /// Waits for the stream's work, and lets go of the stream. The context must be current.
    pub(crate) fn close(&self) -> Result<()> {
        let drained = self.synchronize();
        *self.raw.write() = drained.clone().map(|()| None);
        *self.bridge.lock() = None;
        drained
    }

    /// Fails if a caller is capturing `own`, this timeline's open stream. Their graph would keep
    /// none of our memory alive, and an event would draw the stream that waits for it in too.
    #[inline]
    pub(crate) fn refuse_capture(&self, own: CUstream) -> Result<()> {
        if self.foreign {
            let _current = self.context.enter()?;
            let mut status = driver::CAPTURE_STATUS_NONE;
            // SAFETY: the stream is alive and the out-pointer is valid.
            unsafe { driver::cuStreamIsCapturing(own, &mut status) }?;
            if status != driver::CAPTURE_STATUS_NONE {
                return Err(Error::NotCapturable("work on a caller's stream"));
            }
        }
        Ok(())
    }

    /// Blocks until the work enqueued so far has run. The context must be current.
    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is open during the call.
        self.with(|raw| unsafe { driver::cuStreamSynchronize(raw) })
            .unwrap_or(Ok(()))
    }

    /// Orders later work on `own`, this timeline's open stream, after all that `other` has been given.
    pub(crate) fn follow(&self, own: CUstream, other: &Timeline) -> Result<()> {
        let wait = |theirs| {
            if theirs == own {
                return Ok(());
            }
            // A user's code may have changed the thread's context since a guard was made.
            let _current = self.context.enter()?;
            self.refuse_capture(own)?;
            let mut bridge = self.bridge.lock();
            let event = match &mut *bridge {
                Some(event) => event,
                empty => empty.insert(Event::create(
                    &self.context,
                    CUevent_flags::CU_EVENT_DISABLE_TIMING,
                )?),
            };
            // SAFETY: the event and both streams are alive. A wait binds to the latest record, so
            // the event can be recorded again as soon as the lock is released.
            unsafe {
                driver::cuEventRecord(event.raw, theirs)?;
                driver::cuStreamWaitEvent(own, event.raw, 0)
            }
        };
        other.with(wait).unwrap_or(Ok(()))
    }
}

/// The streams whose queued work may still need an object that cannot be freed in stream order.
#[derive(Default)]
pub(crate) struct InFlight(Mutex<SmallVec<[Arc<Timeline>; 2]>>);

impl InFlight {
    #[inline]
    pub(crate) fn add(&self, timeline: &Arc<Timeline>) {
        let mut timelines = self.0.lock();
        if !timelines.iter().any(|known| Arc::ptr_eq(known, timeline)) {
            timelines.retain(|known| known.is_open());
            timelines.push(Arc::clone(timeline));
        }
    }

    /// Blocks until that work has run. The context must be current.
    pub(crate) fn wait(&self) -> Result<()> {
        let mut timelines = self.0.lock();
        timelines
            .iter()
            .try_for_each(|timeline| timeline.synchronize())?;
        timelines.clear();
        Ok(())
    }
}

/// A module, plan or descriptor that queued work refers to. Its destructor waits on its [`InFlight`].
pub(crate) trait Resource: Send + Sync + 'static {
    fn in_flight(&self) -> &InFlight;
}
