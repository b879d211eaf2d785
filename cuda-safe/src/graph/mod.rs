//! CUDA graphs: work captured once and launched many times.

mod branch;
pub(crate) mod green;
mod loans;
mod recorder;

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{CUgraph, CUgraphExec};

pub use branch::Frontier;
pub(crate) use green::{Green, Lease};
pub use loans::Loans;
use recorder::Notes;
pub(crate) use recorder::{Recorder, Recording};

use crate::driver;
use crate::timeline::InFlight;
use crate::{Device, Error, Result, Stream};

/// Work that was captured once and is launched with one call.
///
/// A graph keeps alive all memory, plans and kernels that it uses. That does not make the memory
/// its own: a buffer that still exists elsewhere must be lent to each launch. Host scalars keep the
/// values that they had during capture.
///
/// ```no_run
/// use cuda_safe::{Buffer, Device, Graph, Loans, Stream};
///
/// let stream = Stream::new(&Device::new(0)?)?;
/// let source = Buffer::from_slice(&stream, &[1.0f32, 2.0])?;
/// let mut copy = Buffer::zeroed(&stream, 2)?;
/// let mut graph = Graph::capture(stream.device(), |capture| capture.copy(&source, &mut copy))?;
/// graph.launch(&stream, Loans::new().read(&source).write(&mut copy))?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias = "CUgraphExec")]
pub struct Graph {
    /// Null once given away.
    executable: CUgraphExec,
    notes: Notes,
    nodes: usize,
    /// The streams that ran it and come from an equal device, which keep no [`Green`] of ours alive.
    elsewhere: InFlight,
    device: Device,
}

// SAFETY: the driver lets any thread use a graph object, one at a time.
unsafe impl Send for Graph {}
// SAFETY: every driver call on the graph needs `&mut self`.
unsafe impl Sync for Graph {}

/// The driver's description of captured work, from which an executable graph is made.
struct Template<'a> {
    raw: CUgraph,
    notes: Notes,
    device: &'a Device,
}

thread_local! {
    /// How many captures this thread has begun and not ended.
    static CAPTURES: Cell<usize> = const { Cell::new(0) };
}

/// Whether this thread is inside the closure of a capture.
pub(crate) fn is_capturing_here() -> bool {
    CAPTURES.get() > 0
}

/// Ends a capture, also when its closure panics.
struct Capturing<'a>(&'a Stream);

impl Capturing<'_> {
    fn end<'d>(&self, device: &'d Device) -> Result<Template<'d>> {
        CAPTURES.set(CAPTURES.get() - 1);
        // Stopping first waits for an operation that another thread is enqueueing.
        let notes = self.0.recorder().map(Recorder::stop).unwrap_or_default();
        self.0.release_scratch();
        // The capture must end even if the context cannot be entered.
        let _current = device.context().enter();
        let mut raw = ptr::null_mut();
        // SAFETY: the stream is capturing in relaxed mode, and the out-pointer is valid.
        unsafe { driver::cuStreamEndCapture(self.0.raw(), &mut raw) }?;
        Ok(Template { raw, notes, device })
    }
}

impl Drop for Capturing<'_> {
    fn drop(&mut self) {
        // The closure's own failure is the one that gets reported.
        drop(self.end(self.0.device()));
    }
}

impl<'a> Template<'a> {
    fn capture<E: From<Error>>(
        device: &'a Device,
        work: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Self, E> {
        let stream = Stream::for_capture(device)?;
        let current = device.context().enter()?;
        // Relaxed mode leaves other streams, on this thread and others, free to allocate and wait.
        // SAFETY: the stream is new, and nothing else knows of it.
        unsafe { driver::cuStreamBeginCapture_v2(stream.raw(), driver::CAPTURE_MODE_RELAXED) }?;
        drop(current);
        if let Some(recorder) = stream.recorder() {
            recorder.start();
        }
        CAPTURES.set(CAPTURES.get() + 1);
        let capturing = Capturing(&stream);
        work(&stream)?;
        Ok(mem::ManuallyDrop::new(capturing).end(device)?)
    }

    fn count_nodes(&self) -> Result<usize> {
        let mut nodes = 0;
        // SAFETY: with a null array the driver writes only the count.
        unsafe { driver::cuGraphGetNodes(self.raw, ptr::null_mut(), &mut nodes) }?;
        Ok(nodes)
    }

    fn instantiate(mut self) -> Result<Graph> {
        let _current = self.device.context().enter()?;
        let (nodes, mut executable) = (self.count_nodes()?, ptr::null_mut());
        // SAFETY: the template is alive and the out-pointer is valid.
        unsafe { driver::cuGraphInstantiateWithFlags(&mut executable, self.raw, 0) }?;
        Ok(Graph {
            executable,
            notes: mem::take(&mut self.notes),
            nodes,
            elsewhere: InFlight::default(),
            device: self.device.clone(),
        })
    }
}

impl Drop for Template<'_> {
    fn drop(&mut self) {
        // SAFETY: the template is ours, and an executable graph does not refer to it.
        self.device
            .context()
            .clean_up(|| unsafe { driver::cuGraphDestroy(self.raw) });
    }
}

impl Graph {
    /// Records, without running it, the work that `work` gives to a private stream.
    ///
    /// That stream refuses whatever involves the host: transfers, events and waiting. A buffer
    /// allocated on it is allocated, and zeroed, once and at once.
    ///
    /// It belongs to a green context that spans the card, so other threads may wait for the primary
    /// context meanwhile. Where that would not be safe, the capture is refused; see
    /// [`Device::check_capture`].
    pub fn capture<E: From<Error>>(
        device: &Device,
        work: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<Self, E> {
        Ok(Template::capture(device, work)?.instantiate()?)
    }

    /// Captures again, to bind other buffers or scalars, so every operation checks its operands anew.
    ///
    /// This is cheaper than a new graph when the operations are the same. On failure the graph is unchanged.
    pub fn recapture<E: From<Error>>(
        &mut self,
        work: impl FnOnce(&Stream) -> Result<(), E>,
    ) -> Result<(), E> {
        let device = self.device.clone();
        let mut template = Template::capture(&device, work)?;
        let _current = device.context().enter()?;
        let mut reason = driver::UpdateResult::default();
        // SAFETY: both graphs are alive. Launches already enqueued keep their old parameters.
        match unsafe { driver::cuGraphExecUpdate_v2(self.executable, template.raw, &mut reason) } {
            Ok(()) => self.notes = mem::take(&mut template.notes),
            Err(_) => *self = template.instantiate()?,
        }
        Ok(())
    }

    /// Enqueues the captured work on `stream`, ordered against other streams like any operation.
    ///
    /// Fails with [`Error::NotLent`] unless `loans` has every buffer that the graph uses and does
    /// not own. It owns a buffer that has been dropped, if no other graph uses it.
    pub fn launch(&mut self, stream: &Stream, mut loans: Loans<'_>) -> Result<()> {
        stream.refuse_capture("launching a graph")?;
        stream
            .context()
            .require_same(self.device.context(), "the graph")?;
        loans.sort();
        self.notes
            .footprints
            .values()
            .try_for_each(|footprint| loans.cover(footprint))?;
        loans.recycle();
        // The notes already list the buffers, so the guard is not given a second list to allocate.
        let _work = stream.enqueue()?;
        let footprints = self.notes.footprints.values();
        (footprints.clone())
            .try_for_each(|own| own.allocation.usage().prepare(stream, own.access()))?;
        for resource in self.notes.resources.values() {
            resource.in_flight().add(stream.timeline());
        }
        if !Arc::ptr_eq(stream.context(), self.device.context()) {
            self.elsewhere.add(stream.timeline());
        }
        // SAFETY: all that the graph refers to is alive, and its memory is owned or lent, and ordered.
        let outcome = unsafe { driver::cuGraphLaunch(self.executable, stream.raw()) };
        for own in footprints {
            own.allocation
                .usage()
                .commit(stream.timeline(), own.access());
        }
        outcome
    }

    /// Whether it keeps alive the memory of a buffer that has been dropped since the capture, and no
    /// other graph does.
    #[doc(hidden)]
    pub fn owns_memory(&self) -> bool {
        let mut footprints = self.notes.footprints.values();
        footprints
            .any(|footprint| !footprint.private && Arc::strong_count(&footprint.allocation) == 1)
    }

    /// How many kernels, copies and fills one launch runs, or 0 if it was not captured here.
    pub fn node_count(&self) -> usize {
        self.nodes
    }

    /// The `CUgraphExec`, which stays this object's.
    pub fn as_raw(&self) -> *mut c_void {
        self.executable.cast()
    }

    /// Takes over a caller's `CUgraphExec`. Its launches need no loans, and order no buffer.
    ///
    /// # Safety
    ///
    /// - `raw` is a live executable graph of `device`'s context. Nothing else uses or destroys it.
    /// - All that it refers to outlives its launches, which race with no other use of that memory
    ///   and write no indices of a sparse structure.
    pub unsafe fn from_raw(device: &Device, raw: *mut c_void) -> Self {
        Self {
            executable: raw.cast(),
            notes: Notes::default(),
            nodes: 0,
            elsewhere: InFlight::default(),
            device: device.clone(),
        }
    }

    /// Gives up the `CUgraphExec`, with a value that keeps its context, memory, plans and kernels alive.
    ///
    /// The caller orders its launches against other uses of that memory, destroys it, and drops the
    /// value only when those launches have run.
    pub fn into_raw(mut self) -> (*mut c_void, impl Send + Sync + use<>) {
        (mem::take(&mut self.executable).cast(), self)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.executable.is_null() {
            return;
        }
        let context = self.device.context();
        context
            .clean_up(|| (self.elsewhere.wait()).inspect_err(|_| mem::forget(Arc::clone(context))));
        // SAFETY: the graph is ours. The driver defers its release until its launches have run.
        context.clean_up(|| unsafe { driver::cuGraphExecDestroy(self.executable) });
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph")
            .field("nodes", &self.nodes)
            .field("device", &self.device)
            .finish()
    }
}
