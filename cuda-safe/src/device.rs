//! A card, through one context and one memory pool.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use cudarc::driver::CudaContext;

use crate::context::Context;
use crate::driver;
use crate::graph::green;
use crate::{DeviceProperties, Error, Pool, Result, driver_version};

/// A CUDA context with a default memory pool. Clones share both.
///
/// Devices are equal when they have the same context, and then their objects can be mixed.
#[derive(Clone)]
pub struct Device {
    pool: Pool,
}

impl Device {
    /// How many cards the driver sees.
    pub fn count() -> Result<usize> {
        driver_version()?;
        let mut count = 0;
        // SAFETY: the driver is started and the out-pointer is valid.
        unsafe { driver::cuDeviceGetCount(&mut count) }?;
        Ok(count.unsigned_abs() as usize)
    }

    /// Opens a card's primary context, the one that cudarc, PyTorch and the CUDA runtime use.
    pub fn new(ordinal: usize) -> Result<Self> {
        let count = Self::count()?;
        let index = i32::try_from(ordinal).ok().filter(|_| ordinal < count);
        let (index, mut card) = (index.ok_or(Error::NoSuchDevice { ordinal, count })?, 0);
        // SAFETY: the out-pointer is valid.
        unsafe { driver::cuDeviceGet(&mut card, index) }?;
        Self::over(green::open_primary(card)?)
    }

    /// Works on a caller's cudarc context, and keeps it alive. Only a primary one can capture graphs.
    pub fn from_cudarc(context: &Arc<CudaContext>) -> Result<Self> {
        driver_version()?;
        // SAFETY: the clone keeps cudarc's context alive.
        let context = unsafe { Context::adopt(context.cu_ctx(), Box::new(Arc::clone(context))) }?;
        Self::over(Arc::new(context))
    }

    /// Works on a caller's `CUcontext`, which is never destroyed here.
    ///
    /// # Safety
    ///
    /// `context` is valid, and stays so until this device and all that was made from it are dropped.
    /// Unless it is the primary context, no thread waits for all of it, as `cuCtxSynchronize` does,
    /// during a [`Graph`](crate::Graph)'s capture.
    pub unsafe fn from_raw(context: *mut c_void) -> Result<Self> {
        driver_version()?;
        // SAFETY: the caller keeps the context alive.
        Self::over(Arc::new(unsafe {
            Context::adopt(context.cast(), Box::new(()))
        }?))
    }

    fn over(context: Arc<Context>) -> Result<Self> {
        Ok(Self {
            pool: Pool::create(context, None)?,
        })
    }

    /// The same context, with `pool` as its default pool.
    pub fn with_pool(&self, pool: &Pool) -> Result<Self> {
        self.context().require_same(pool.context(), "the pool")?;
        Ok(Self { pool: pool.clone() })
    }

    /// The `CUcontext`.
    pub fn as_raw(&self) -> *mut c_void {
        self.context().raw.cast()
    }

    /// Destroys the default pool and gives up the `CUcontext`. If it came from [`Device::new`], the
    /// caller releases it with `cuDevicePrimaryCtxRelease`.
    ///
    /// Gives the device back if it came from cudarc, or while a clone or anything made from it exists.
    pub fn into_raw(mut self) -> Result<*mut c_void, Self> {
        match self.pool.sole_context().is_some_and(Context::disown) {
            true => Ok(self.as_raw()),
            false => Err(self),
        }
    }

    /// The card's number.
    pub fn ordinal(&self) -> usize {
        self.context().ordinal
    }

    /// Facts about the card.
    pub fn properties(&self) -> &DeviceProperties {
        &self.context().properties
    }

    /// Fails with [`Error::NotCapturable`], which gives the reason, if no [`Graph`](crate::Graph) can
    /// be captured on this device, because another thread's wait for the whole context could meet it.
    ///
    /// [`Device::new`] probes the driver for that when it starts a card's primary context. If another
    /// library starts it first, capture needs a driver for CUDA 13.0, which is known to pass.
    pub fn check_capture(&self) -> Result<()> {
        green::is_needed(self.context()).map(drop)
    }

    /// The pool that this device's streams allocate from.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Bytes that the driver could still hand out. Memory that a pool retains is not among them.
    pub fn free_memory(&self) -> Result<usize> {
        self.pool.free_on_card()
    }

    /// The first failure that a destructor met since the last call. Each is also a `tracing` warning.
    pub fn take_cleanup_error(&self) -> Option<Error> {
        self.context().take_cleanup_error()
    }

    #[inline]
    pub(crate) fn context(&self) -> &Arc<Context> {
        self.pool.context()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {})", self.ordinal(), self.properties().name)
    }
}
