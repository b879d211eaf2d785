//! Counts the bytes of the host's tensors against a limit. A card has `cuda_safe::Pool` for this.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

pub(crate) struct HostPool {
    limit: usize,
    in_use: AtomicUsize,
}

/// Bytes that go back to their pool on drop.
pub(crate) struct Lease(Arc<HostPool>, usize);

impl HostPool {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            in_use: AtomicUsize::new(0),
        })
    }

    pub(crate) fn in_use(&self) -> usize {
        self.in_use.load(Relaxed)
    }

    pub(crate) fn lease(self: &Arc<Self>, bytes: usize) -> Result<Lease> {
        let grow = |in_use: usize| {
            in_use
                .checked_add(bytes)
                .filter(|grown| *grown <= self.limit)
        };
        match self.in_use.fetch_update(Relaxed, Relaxed, grow) {
            Ok(_) => Ok(Lease(Arc::clone(self), bytes)),
            Err(in_use) => Err(Error::OutOfMemory {
                device: format!("a CPU pool with {in_use} of {} bytes in use", self.limit),
                bytes,
            }),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.in_use.fetch_sub(self.1, Relaxed);
    }
}
