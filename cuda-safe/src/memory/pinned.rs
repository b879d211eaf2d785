//! Page-locked host memory, and the copies that do not wait.

use std::sync::Arc;
use std::{fmt, ptr, slice};

use bytemuck::Pod;
use cudarc::driver::sys::CUevent_flags;

use super::byte_size;
use crate::context::Context;
use crate::driver;
use crate::timeline::InFlight;
use crate::{Device, Error, Event, Result, Stream, View, ViewMut};

/// Host memory that the device can copy from and to while the host goes on.
///
/// Looking at the contents waits for the copies that are under way. The buffer itself knows of
/// them, so there is no guard to forget.
pub struct PinnedBuffer<T> {
    pointer: *mut T,
    len: usize,
    /// Reached when the latest copy has run. Each copy is ordered after the one before.
    copied: Event,
    /// Holds a stream only if recording `copied` on it failed.
    unrecorded: InFlight,
    context: Arc<Context>,
}

// SAFETY: it owns its memory as a `Vec` does. Copies start only through `&mut self`.
unsafe impl<T: Send> Send for PinnedBuffer<T> {}
// SAFETY: through `&self` the memory is only read, after waiting on thread-safe driver calls.
unsafe impl<T: Sync> Sync for PinnedBuffer<T> {}

impl<T> PinnedBuffer<T> {
    fn settle(&self) -> Result<()> {
        let _current = self.context.enter()?;
        self.unrecorded.wait()?;
        self.copied.synchronize()
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Allocates `len` elements whose bytes are all zero.
    pub fn zeroed(device: &Device, len: usize) -> Result<Self> {
        let (context, bytes) = (device.context(), byte_size::<T>(len)?);
        let _current = context.enter()?;
        let copied = Event::create(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        let mut memory = ptr::null_mut();
        // SAFETY: the context is current and the out-pointer is valid.
        unsafe { driver::cuMemHostAlloc(&mut memory, bytes.max(1), 0) }.map_err(|error| {
            if driver::status(&error) == Some(driver::OUT_OF_MEMORY) {
                Error::OutOfHostMemory { requested: bytes }
            } else {
                error
            }
        })?;
        let buffer = Self {
            pointer: memory.cast(),
            len,
            copied,
            unrecorded: InFlight::default(),
            context: Arc::clone(context),
        };
        if !buffer.pointer.is_aligned() {
            let actual = 1 << memory.addr().trailing_zeros();
            return Err(Error::Misaligned {
                what: "pinned memory",
                required: align_of::<T>(),
                actual,
            });
        }
        // SAFETY: the memory is aligned and holds `len` elements.
        unsafe { buffer.pointer.write_bytes(0, len) };
        Ok(buffer)
    }

    /// How many elements it holds.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Waits for the copies under way, and gives the contents.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.settle()?;
        // SAFETY: the memory is initialised, no copy is running, and none can start while it is borrowed.
        Ok(unsafe { slice::from_raw_parts(self.pointer, self.len) })
    }

    /// Waits for the copies under way, and gives the contents for writing.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.settle()?;
        // SAFETY: as in `as_slice`, and the borrow is exclusive.
        Ok(unsafe { slice::from_raw_parts_mut(self.pointer, self.len) })
    }

    /// Runs `start`, which enqueues one copy on `stream`, between this buffer's earlier and later uses.
    fn transfer(
        &mut self,
        stream: &Stream,
        start: impl FnOnce(*mut T, usize) -> Result<()>,
    ) -> Result<()> {
        stream.refuse_capture("a copy of pinned memory")?;
        stream
            .context()
            .require_same(&self.context, "the pinned buffer")?;
        let _current = stream.context().enter()?;
        self.unrecorded.wait()?;
        stream.wait(&self.copied)?;
        start(self.pointer, self.len)?;
        // SAFETY: the event and the stream are alive and share a context.
        unsafe { driver::cuEventRecord(self.copied.raw, stream.raw()) }
            .inspect_err(|_| self.unrecorded.add(stream.timeline()))
    }
}

impl Stream {
    /// Starts a copy from pinned memory of equal length, and returns at once.
    pub fn upload_async<'a, T: Pod>(
        &self,
        source: &mut PinnedBuffer<T>,
        destination: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        // SAFETY: the pinned buffer waits for this copy before it is touched or freed.
        source.transfer(self, |pointer, len| unsafe {
            self.start_upload(pointer, len, destination.into())
        })
    }

    /// Starts a copy to pinned memory of equal length, and returns at once.
    pub fn download_async<'a, T: Pod>(
        &self,
        source: impl Into<View<'a, T>>,
        destination: &mut PinnedBuffer<T>,
    ) -> Result<()> {
        // SAFETY: the pinned buffer waits for this copy before it is touched or freed.
        destination.transfer(self, |pointer, len| unsafe {
            self.start_download(source.into(), pointer, len)
        })
    }
}

impl<T> Drop for PinnedBuffer<T> {
    fn drop(&mut self) {
        self.context.clean_up(|| {
            self.settle()?;
            // SAFETY: the memory is ours, and no copy is running.
            unsafe { driver::cuMemFreeHost(self.pointer.cast()) }
        });
    }
}

impl<T> fmt::Debug for PinnedBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "PinnedBuffer<{}>({} elements)",
            std::any::type_name::<T>(),
            self.len
        )
    }
}
