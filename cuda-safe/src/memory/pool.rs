//! Stream-ordered memory pools.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{self, CUmemPool_attribute, CUmemoryPool, CUstream};

use crate::context::{Context, attribute};
use crate::driver;
use crate::{Device, Error, Result};

/// A source of device memory that keeps freed blocks for reuse. Clones share the pool.
///
/// Buffers come from the pool of their stream's device; see [`Device::with_pool`].
///
/// Some virtual GPUs have no pools. There each buffer is allocated from the card, and dropping it
/// waits for its work. Limits and statistics are the same.
#[derive(Clone)]
#[doc(alias = "CUmemoryPool")]
pub struct Pool(Arc<Inner>);

struct Inner {
    /// Null if the card has no pools.
    raw: CUmemoryPool,
    /// Whether it is destroyed here.
    owned: bool,
    context: Arc<Context>,
    limit: Option<usize>,
    in_use: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicUsize,
}

// SAFETY: the driver's pool functions are thread-safe, the handle is fixed until drop, and the
// counters are atomic.
unsafe impl Send for Inner {}
// SAFETY: as for `Send`.
unsafe impl Sync for Inner {}

/// How a pool's memory is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStatistics {
    /// Bytes in live buffers.
    pub in_use: usize,
    /// The most that `in_use` has been since the pool was made or [`Pool::reset_peak`] was called.
    pub peak: usize,
    /// Bytes that the pool holds from the card, in use or not.
    pub reserved: usize,
    /// How many buffers it has handed out.
    pub allocations: usize,
}

impl Pool {
    /// Creates a pool whose live buffers may total at most `limit` bytes.
    pub fn new(device: &Device, limit: Option<usize>) -> Result<Self> {
        Self::create(Arc::clone(device.context()), limit)
    }

    pub(crate) fn create(context: Arc<Context>, limit: Option<usize>) -> Result<Self> {
        let supported = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
        if attribute(context.card, supported)? == 0 {
            return Ok(Self::wrap(&context, ptr::null_mut(), false, limit));
        }
        let _current = context.enter()?;
        // SAFETY: the struct holds integers, a pointer, and enums that all have a zero variant.
        let mut properties: sys::CUmemPoolProps = unsafe { mem::zeroed() };
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let location = [
            sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32,
            context.ordinal as u32,
        ];
        // SAFETY: a location is a kind followed by a card's number. cudarc's name for the second
        // field depends on the CUDA version that the user selects, but the layout does not.
        properties.location = unsafe { mem::transmute::<[u32; 2], sys::CUmemLocation>(location) };
        let mut raw = ptr::null_mut();
        // SAFETY: the context is current and both pointers are valid.
        unsafe { driver::cuMemPoolCreate(&mut raw, &properties) }?;
        let pool = Self::wrap(&context, raw, true, limit);
        // Otherwise every synchronisation hands the free blocks back to the system.
        let mut keep = u64::MAX;
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: this attribute is a u64.
        unsafe { driver::cuMemPoolSetAttribute(raw, threshold, (&raw mut keep).cast()) }?;
        Ok(pool)
    }

    /// Allocates from a caller's `CUmemoryPool`, which is never destroyed here and keeps its
    /// attributes. The limit and the statistics, apart from `reserved`, count only this object's buffers.
    ///
    /// # Safety
    ///
    /// `raw` is a pool of memory on `device`'s card that allows allocation. It stays valid until the
    /// result, its clones and all that was allocated from them are dropped.
    pub unsafe fn from_raw(device: &Device, raw: *mut c_void, limit: Option<usize>) -> Self {
        Self::wrap(device.context(), raw.cast(), false, limit)
    }

    fn wrap(context: &Arc<Context>, raw: CUmemoryPool, owned: bool, limit: Option<usize>) -> Self {
        Self(Arc::new(Inner {
            raw,
            owned,
            context: Arc::clone(context),
            limit,
            in_use: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            allocations: AtomicUsize::new(0),
        }))
    }

    /// The most bytes that its live buffers may total.
    pub fn limit(&self) -> Option<usize> {
        self.0.limit
    }

    /// How its memory is used now.
    pub fn statistics(&self) -> Result<PoolStatistics> {
        let _current = self.0.context.enter()?;
        let in_use = self.0.in_use.load(Relaxed);
        let mut reserved = in_use as u64;
        if let Some(pool) = self.native() {
            let which = CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
            // SAFETY: the pool is alive and this attribute is a u64.
            unsafe { driver::cuMemPoolGetAttribute(pool, which, (&raw mut reserved).cast()) }?;
        }
        Ok(PoolStatistics {
            in_use,
            peak: self.0.peak.load(Relaxed),
            reserved: reserved as usize,
            allocations: self.0.allocations.load(Relaxed),
        })
    }

    /// Starts the peak again from what is in use now.
    pub fn reset_peak(&self) {
        self.0.peak.store(self.0.in_use.load(Relaxed), Relaxed);
    }

    /// Hands free blocks back to the card until about `keep` bytes are reserved.
    ///
    /// A dropped buffer counts as free once the streams that used it have been synchronised.
    pub fn trim(&self, keep: usize) -> Result<()> {
        let Some(pool) = self.native() else {
            return Ok(());
        };
        let _current = self.0.context.enter()?;
        // SAFETY: the pool and the context's own stream are alive.
        unsafe {
            driver::cuStreamSynchronize(self.0.context.housekeeping)?;
            driver::cuMemPoolTrimTo(pool, keep)
        }
    }

    fn native(&self) -> Option<CUmemoryPool> {
        Some(self.0.raw).filter(|raw| !raw.is_null())
    }

    /// The `CUmemoryPool`, or null if the card has no pools.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.cast()
    }

    /// Gives up the `CUmemoryPool`. If it came from [`Pool::new`], the caller destroys it.
    ///
    /// Gives the pool back while a clone, device or buffer shares it.
    pub fn into_raw(mut self) -> Result<*mut c_void, Self> {
        match Arc::get_mut(&mut self.0) {
            Some(inner) => {
                inner.owned = false;
                Ok(self.as_raw())
            }
            None => Err(self),
        }
    }

    /// The context, if nothing else shares it or the pool.
    pub(crate) fn sole_context(&mut self) -> Option<&mut Context> {
        Arc::get_mut(&mut Arc::get_mut(&mut self.0)?.context)
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.context
    }

    pub(crate) fn free_on_card(&self) -> Result<usize> {
        let _current = self.0.context.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is current and the out-pointers are valid.
        unsafe { driver::cuMemGetInfo_v2(&mut free, &mut total) }?;
        Ok(free)
    }

    /// # Safety
    ///
    /// `stream` is a live stream of the pool's context, which is current.
    pub(super) unsafe fn allocate(&self, stream: CUstream, bytes: usize) -> Result<u64> {
        let total = self.0.context.properties.total_memory;
        let out_of_memory = || Error::OutOfMemory {
            requested: bytes,
            free: self.free_on_card().unwrap_or(0),
            total,
        };
        let limit = self.0.limit.unwrap_or(usize::MAX);
        if bytes > total && bytes <= limit {
            return Err(out_of_memory());
        }
        let grow = |in_use: usize| in_use.checked_add(bytes).filter(|grown| *grown <= limit);
        let before = (self.0.in_use.fetch_update(Relaxed, Relaxed, grow)).map_err(|in_use| {
            Error::PoolLimit {
                requested: bytes,
                in_use,
                limit,
            }
        })?;
        let mut address = 0;
        // An empty buffer gets one byte, since the libraries refuse null pointers.
        // SAFETY: the pool is alive, and the caller vouches for the stream.
        let allocated = unsafe {
            match self.native() {
                Some(pool) => {
                    driver::cuMemAllocFromPoolAsync(&mut address, bytes.max(1), pool, stream)
                }
                None => driver::cuMemAlloc_v2(&mut address, bytes.max(1)),
            }
        };
        if let Err(error) = allocated {
            self.0.in_use.fetch_sub(bytes, Relaxed);
            return Err(if driver::status(&error) == Some(driver::OUT_OF_MEMORY) {
                out_of_memory()
            } else {
                error
            });
        }
        self.0.peak.fetch_max(before + bytes, Relaxed);
        self.0.allocations.fetch_add(1, Relaxed);
        Ok(address)
    }

    /// # Safety
    ///
    /// The block came from `allocate` and is not freed again. `stream` is a live stream of the
    /// pool's context, ordered after every use of the block.
    pub(super) unsafe fn free(&self, stream: CUstream, address: u64, bytes: usize) -> Result<()> {
        self.0.in_use.fetch_sub(bytes, Relaxed);
        // SAFETY: the caller's promise. A free that is not in stream order comes after a wait.
        unsafe {
            match self.native() {
                Some(_) => driver::cuMemFreeAsync(address, stream),
                None => {
                    driver::cuStreamSynchronize(stream).and_then(|()| driver::cuMemFree_v2(address))
                }
            }
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.owned {
            return;
        }
        // SAFETY: every block holds the pool, so all are freed. The driver waits for queued frees.
        self.context
            .clean_up(|| unsafe { driver::cuMemPoolDestroy(self.raw) });
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("in_use", &self.0.in_use)
            .field("limit", &self.0.limit)
            .finish()
    }
}
