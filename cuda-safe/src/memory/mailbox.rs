//! A few words of host memory that kernels write.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, ptr};

use crate::context::Context;
use crate::timeline::{InFlight, Resource};
use crate::{Device, Enqueue, Result, driver};

type Words = [AtomicU64; 4];

/// Four words, at first zero, that a kernel can write and the host can read at any time, with no copy
/// and no wait. They suit a rare report, such as that of an error. Clones share them.
#[derive(Clone)]
pub struct Mailbox(Arc<Mapped>);

struct Mapped {
    words: *mut Words,
    context: Arc<Context>,
    in_flight: InFlight,
}

// SAFETY: the memory is owned, and the host touches it only through atomics.
unsafe impl Send for Mapped {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapped {}

impl Resource for Mapped {
    fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.context.clean_up(|| {
            self.in_flight.wait()?;
            // SAFETY: the memory is ours, and no queued work or graph refers to it.
            unsafe { driver::cuMemFreeHost(self.words.cast()) }
        });
    }
}

impl Mailbox {
    /// Allocates the words in page-locked memory, which the device reaches at the same address.
    pub fn new(device: &Device) -> Result<Self> {
        let (context, mut memory) = (device.context(), ptr::null_mut());
        let _current = context.enter()?;
        // SAFETY: the context is current. The memory is aligned to a page, and large enough.
        unsafe {
            driver::cuMemHostAlloc(&mut memory, size_of::<Words>(), 0)?;
            memory.cast::<Words>().write(Words::default());
        }
        Ok(Self(Arc::new(Mapped {
            words: memory.cast(),
            context: Arc::clone(context),
            in_flight: InFlight::default(),
        })))
    }

    /// The words. A kernel's writes are there once the host has waited for it, or earlier.
    #[inline]
    pub fn words(&self) -> &[AtomicU64; 4] {
        // SAFETY: they are initialised and live as long as `self`. Kernels access whole words.
        unsafe { &*self.0.words }
    }
}

impl Enqueue<'_> {
    /// The address of a mailbox, whose words the work may access only whole, and as volatile or atomic.
    pub fn mailbox(&mut self, mailbox: &Mailbox) -> Result<u64> {
        (self.stream().context()).require_same(&mailbox.0.context, "the mailbox")?;
        self.hold(&mailbox.0);
        Ok(mailbox.0.words.addr() as u64)
    }
}

impl fmt::Debug for Mailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mailbox").field(self.words()).finish()
    }
}
