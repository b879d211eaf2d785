//! Large allocations on the host, which fail with an error where they cannot be kept.
//!
//! Linux grants more memory than it has, and kills the process that then uses it. So a request is
//! first compared with what the machine and its container allow.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use sysinfo::System;

use crate::{Error, Result};

/// A smaller request is never checked.
const SMALLEST_CHECKED: usize = 64 << 20;

/// The bytes of all [`Claim`]s.
static CLAIMED: AtomicUsize = AtomicUsize::new(0);

/// Bytes that count as held until it is dropped, though their pages may not have been touched.
pub(crate) struct Claim(usize);

impl Claim {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        check_room(bytes)?;
        CLAIMED.fetch_add(bytes, Relaxed);
        Ok(Self(bytes))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.fetch_sub(self.0, Relaxed);
    }
}

/// Fails if `bytes` cannot fit beside all claims. Other processes do not count.
#[inline]
pub(crate) fn check_room(bytes: usize) -> Result<()> {
    static CAPACITY: LazyLock<u64> = LazyLock::new(capacity);
    if bytes < SMALLEST_CHECKED || bytes.saturating_add(CLAIMED.load(Relaxed)) as u64 <= *CAPACITY {
        return Ok(());
    }
    Err(host_exhausted(bytes))
}

/// The memory of the machine or the container, and the swap space.
fn capacity() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    match system.total_memory() {
        // The system does not say.
        0 => u64::MAX,
        machine => container.unwrap_or(machine) + system.total_swap(),
    }
}

/// A vector of zeros, or an error if the host has no room for it.
pub(crate) fn host_zeros<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    check_room(bytes)?;
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| host_exhausted(bytes))
}

/// Makes room for `more` items, or says that the host has none.
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = more.saturating_mul(size_of::<T>());
    check_room(bytes)?;
    let reserved = items.try_reserve_exact(more);
    reserved.map_err(|_| host_exhausted(bytes))
}

/// Collects `len` items, or says that the host has no room for them.
pub(crate) fn host_collect<T>(len: usize, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = Vec::new();
    reserve(&mut all, len)?;
    all.extend(items);
    Ok(all)
}

pub(crate) fn host_exhausted(bytes: usize) -> Error {
    let device = "cpu".to_owned();
    Error::OutOfMemory { device, bytes }
}
