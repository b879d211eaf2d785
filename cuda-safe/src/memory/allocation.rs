//! One reference-counted block of device memory, shared by its buffer and the graphs that use it.

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::usage::{Access, Usage};
use crate::context::Context;
use crate::driver;
use crate::{Pool, Result, Stream};

pub(crate) struct Allocation {
    /// No other allocation of this process has it.
    pub(super) serial: u64,
    address: u64,
    bytes: usize,
    owner: Owner,
    usage: Usage,
    /// Set when the contents are validated indices, which nothing may write again.
    pub(super) frozen: bool,
}

enum Owner {
    Pool(Pool),
    /// A caller's memory, which dropping `keeper` releases.
    Adopted {
        keeper: Option<Box<dyn Any + Send + Sync>>,
        context: Arc<Context>,
    },
    /// A caller's memory, lent for one closure and used before and after it on this stream.
    Borrowed(Stream),
}

impl Allocation {
    /// Allocates in the order of `stream`, or at once if that stream is only recording.
    pub(super) fn from_pool(stream: &Stream, bytes: usize, zeroed: bool) -> Result<Self> {
        let context = stream.context();
        let _current = context.enter()?;
        stream.refuse_foreign_capture()?;
        let recording = stream.recorder().is_some();
        let raw = if recording {
            context.housekeeping
        } else {
            stream.raw()
        };
        let pool = stream.device().pool();
        // SAFETY: `raw` is a live stream of the pool's context, which is current.
        let address = unsafe { pool.allocate(raw, bytes) }?;
        let allocation = Self::new(address, bytes, Owner::Pool(pool.clone()));
        let mut outcome = Ok(());
        if zeroed && bytes > 0 {
            // SAFETY: the block is `bytes` long and was allocated on this stream.
            outcome = unsafe { driver::cuMemsetD8Async(address, 0, bytes, raw) };
        }
        if recording {
            // SAFETY: the context's own stream is alive.
            unsafe { driver::cuStreamSynchronize(raw) }?;
        } else {
            allocation.usage.commit(stream.timeline(), Access::Write);
        }
        outcome.map(|()| allocation)
    }

    /// A caller's memory, whose earlier uses are all ordered on `stream`. With a keeper it is
    /// adopted, and without one borrowed.
    pub(super) fn foreign(
        stream: &Stream,
        address: u64,
        bytes: usize,
        keeper: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let owner = match keeper {
            Some(_) => Owner::Adopted {
                keeper,
                context: Arc::clone(stream.context()),
            },
            None => Owner::Borrowed(stream.clone()),
        };
        let allocation = Self::new(address, bytes, owner);
        allocation.usage.commit(stream.timeline(), Access::Write);
        allocation
    }

    fn new(address: u64, bytes: usize, owner: Owner) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            serial: NEXT.fetch_add(1, Ordering::Relaxed),
            address,
            bytes,
            owner,
            usage: Usage::default(),
            frozen: false,
        }
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        match &self.owner {
            Owner::Pool(pool) => pool.context(),
            Owner::Adopted { context, .. } => context,
            Owner::Borrowed(stream) => stream.context(),
        }
    }

    #[inline]
    pub(crate) fn usage(&self) -> &Usage {
        &self.usage
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self.owner, Owner::Borrowed(_))
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.frozen
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Self {
            address,
            bytes,
            owner,
            usage,
            ..
        } = self;
        match owner {
            Owner::Pool(pool) => pool.context().clean_up(|| {
                // SAFETY: the block came from this pool, and `finish` orders `raw` after all its uses.
                usage.finish(pool.context().housekeeping, |raw| unsafe {
                    pool.free(raw, *address, *bytes)
                })
            }),
            Owner::Adopted { keeper, context } => context.clean_up(|| {
                // Memory that may still be in use is leaked.
                usage
                    .synchronize()
                    .inspect_err(|_| mem::forget(keeper.take()))
            }),
            Owner::Borrowed(home) => {
                home.context().clean_up(|| {
                    usage
                        .prepare(home, Access::Write)
                        .or_else(|_| usage.synchronize())
                });
            }
        }
    }
}

/// A range of bytes within an allocation.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(crate) allocation: &'a Arc<Allocation>,
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

impl Region<'_> {
    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.allocation.address + self.offset as u64
    }

    /// Whether the two share a byte.
    #[inline]
    pub(crate) fn overlaps(&self, other: &Region<'_>) -> bool {
        let end = |region: &Region<'_>| region.address() + region.bytes as u64;
        self.address().max(other.address()) < end(self).min(end(other))
    }
}
