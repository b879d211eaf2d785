//! The one way to get a device pointer that work may use.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use smallvec::SmallVec;

use crate::context::Current;
use crate::graph::Recording;
use crate::memory::{Access, Allocation, Region};
use crate::timeline::Resource;
use crate::{Result, Stream, View, ViewMut};

/// A guard under which work is given to a stream.
///
/// It keeps the context current and the operands borrowed. Each pointer that it hands out is
/// ordered after conflicting work on other streams, and is valid for work enqueued on this stream
/// before the guard drops, or the stream's capture ends. Dropping the guard tells the buffers about
/// that work.
#[must_use = "the pointers are valid only while the guard lives"]
pub struct Enqueue<'a> {
    stream: &'a Stream,
    touched: SmallVec<[(&'a Allocation, Access); 16]>,
    recording: Option<Recording<'a>>,
    _current: Current<'a>,
}

impl Stream {
    /// Starts giving this stream work that this crate does not wrap, such as a call into another library.
    #[inline]
    pub fn enqueue(&self) -> Result<Enqueue<'_>> {
        let current = self.context().enter()?;
        self.refuse_foreign_capture()?;
        let recording = self
            .recorder()
            .map(|recorder| recorder.resume())
            .transpose()?;
        Ok(Enqueue {
            stream: self,
            touched: SmallVec::new(),
            recording,
            _current: current,
        })
    }
}

impl<'a> Enqueue<'a> {
    /// The device address of memory that the work reads.
    #[inline]
    pub fn read<T: Pod>(&mut self, view: impl Into<View<'a, T>>) -> Result<u64> {
        self.touch(view.into().region(), Access::Read)
    }

    /// The device address of memory that the work writes, and may read.
    #[inline]
    pub fn write<T: Pod>(&mut self, view: impl Into<ViewMut<'a, T>>) -> Result<u64> {
        self.touch(view.into().into_view().region(), Access::Write)
    }

    pub(crate) fn stream(&self) -> &Stream {
        self.stream
    }

    /// The caller holds a borrow that allows `access`.
    pub(crate) fn touch(&mut self, region: Region<'a>, access: Access) -> Result<u64> {
        let allocation = region.allocation;
        self.stream
            .context()
            .require_same(allocation.context(), "a buffer")?;
        if let Some(recording) = &self.recording {
            recording.touch(region, access)?;
        } else {
            allocation.usage().prepare(self.stream, access)?;
            self.touched.push((allocation, access));
        }
        Ok(region.address())
    }

    /// Fails if the guard was made in a capture that has ended, so that nothing would order the work.
    #[inline]
    pub(crate) fn require_open(&self) -> Result<()> {
        self.recording
            .as_ref()
            .map_or(Ok(()), Recording::require_open)
    }

    /// Keeps `resource` from being destroyed before the work has run, or while a graph can replay it.
    #[inline]
    pub(crate) fn hold<R: Resource>(&mut self, resource: &Arc<R>) {
        match &self.recording {
            Some(recording) => recording.hold(Arc::<R>::clone(resource)),
            None => resource.in_flight().add(self.stream.timeline()),
        }
    }
}

impl Drop for Enqueue<'_> {
    #[inline]
    fn drop(&mut self) {
        for (allocation, access) in &self.touched {
            allocation.usage().commit(self.stream.timeline(), *access);
        }
    }
}

impl fmt::Debug for Enqueue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enqueue")
            .field("stream", self.stream)
            .finish_non_exhaustive()
    }
}
