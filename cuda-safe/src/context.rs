//! A CUDA context: the thing that memory, streams and handles all belong to.

use std::any::Any;
use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::{mem, ptr};

use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUstream};
use parking_lot::Mutex;

use crate::driver;
use crate::graph::Green;
use crate::{Error, Result};

/// Facts about a card.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeviceProperties {
    /// The product name.
    pub name: String,
    /// `(major, minor)`.
    pub compute_capability: (u32, u32),
    /// How many streaming multiprocessors there are.
    pub multiprocessors: usize,
    /// Bytes of device memory.
    pub total_memory: usize,
    /// The most bytes of shared memory that one block may ask for.
    pub shared_memory_per_block: usize,
    /// The memory's peak rate in bytes a second, from its clock and bus width.
    pub memory_bandwidth: u64,
    /// The multiprocessors' peak clock rate in hertz.
    pub clock_rate: u64,
}

pub(crate) fn attribute(card: CUdevice, which: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: `value` is a valid place for the answer.
    unsafe { driver::cuDeviceGetAttribute(&mut value, which, card) }?;
    Ok(value.unsigned_abs())
}

/// Whether anything in this process has started the card's primary context.
pub(crate) fn is_primary_active(card: CUdevice) -> Result<bool> {
    let (mut flags, mut active) = (0, 0);
    // SAFETY: the out-pointers are valid.
    unsafe { driver::cuDevicePrimaryCtxGetState(card, &mut flags, &mut active) }?;
    Ok(active != 0)
}

impl DeviceProperties {
    fn of(device: CUdevice) -> Result<Self> {
        use CUdevice_attribute::*;
        let attribute = |which| attribute(device, which);
        let (mut name, mut total_memory) = ([0u8; 256], 0);
        // SAFETY: the driver writes at most 255 bytes of the name, and one size.
        unsafe {
            driver::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)?;
            driver::cuDeviceTotalMem_v2(&mut total_memory, device)?;
        }
        let memory_hertz = u64::from(attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?) * 1000;
        let bus_bytes = u64::from(attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?) / 8;
        Ok(Self {
            name: CStr::from_bytes_until_nul(&name)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            compute_capability: (
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            total_memory,
            shared_memory_per_block: attribute(
                CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )? as usize,
            memory_bandwidth: 2 * memory_hertz * bus_bytes,
            clock_rate: u64::from(attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?) * 1000,
        })
    }
}

/// One reference to a card's primary context.
struct Primary(CUdevice);

impl Primary {
    fn retain(card: CUdevice) -> Result<(Self, CUcontext)> {
        let mut raw = ptr::null_mut();
        // SAFETY: the out-pointer is valid.
        unsafe { driver::cuDevicePrimaryCtxRetain(&mut raw, card) }?;
        Ok((Self(card), raw))
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: this pairs with `Primary::retain`.
        if let Err(error) = unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.0) } {
            tracing::warn!(%error, "releasing a CUDA context failed");
        }
    }
}

pub(crate) struct Context {
    pub(crate) raw: CUcontext,
    pub(crate) card: CUdevice,
    pub(crate) ordinal: usize,
    pub(crate) properties: DeviceProperties,
    /// Allocates and frees when no user's stream can: during capture, or once they are gone.
    pub(crate) housekeeping: CUstream,
    /// As many as there have been captures at one time, less those under way.
    pub(crate) idle_greens: Mutex<Vec<Green>>,
    cleanup_error: Mutex<Option<Error>>,
    owner: Box<dyn Any + Send + Sync>,
}

// SAFETY: the driver lets a context be current on many threads and a stream be used from any of
// them. Both handles are fixed until drop, and all else that changes is behind a mutex.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn primary(card: CUdevice) -> Result<Self> {
        let (owner, raw) = Primary::retain(card)?;
        // SAFETY: `owner` holds the context.
        unsafe { Self::adopt(raw, Box::new(owner)) }
    }

    /// # Safety
    ///
    /// The driver is started, and `raw` is a context that lives at least as long as `owner`.
    pub(crate) unsafe fn adopt(raw: CUcontext, owner: Box<dyn Any + Send + Sync>) -> Result<Self> {
        // SAFETY: the caller vouches for `raw`.
        let _current = unsafe { Current::enter(raw) }?;
        let (mut device, mut housekeeping) = (0, ptr::null_mut());
        // SAFETY: a context is current and the out-pointer is valid.
        unsafe { driver::cuCtxGetDevice(&mut device) }?;
        let properties = DeviceProperties::of(device)?;
        // SAFETY: as above.
        unsafe { driver::cuStreamCreate(&mut housekeeping, driver::STREAM_NON_BLOCKING) }?;
        Ok(Self {
            raw,
            card: device,
            ordinal: device.unsigned_abs() as usize,
            properties,
            housekeeping,
            idle_greens: Mutex::default(),
            cleanup_error: Mutex::new(None),
            owner,
        })
    }

    /// Leaves the context alive after this is dropped, and says whether it could. It cannot if
    /// cudarc counts the references.
    pub(crate) fn disown(&mut self) -> bool {
        if self.owner.is::<Primary>() {
            let owner = mem::replace(&mut self.owner, Box::new(()));
            mem::forget(owner.downcast::<Primary>().map(|primary| *primary));
        }
        self.is_raw()
    }

    /// Whether `unsafe` code vouches for it.
    pub(crate) fn is_raw(&self) -> bool {
        self.owner.is::<()>()
    }

    pub(crate) fn is_primary(&self) -> Result<bool> {
        if self.owner.is::<Primary>() {
            return Ok(true);
        }
        // Retaining one that is not active would create it.
        Ok(is_primary_active(self.card)? && Primary::retain(self.card)?.1 == self.raw)
    }

    /// Makes this context current until the guard drops.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Current<'_>> {
        // SAFETY: `owner` keeps the context alive while `self` is borrowed.
        unsafe { Current::enter(self.raw) }
    }

    /// Fails unless `other`, the context of `what`, is this one.
    #[inline]
    pub(crate) fn require_same(&self, other: &Self, what: &'static str) -> Result<()> {
        if self.raw == other.raw {
            return Ok(());
        }
        Err(Error::WrongDevice {
            what,
            expected: self.ordinal,
            actual: other.ordinal,
        })
    }

    /// Runs a destructor's work with this context current, and keeps its first failure.
    pub(crate) fn clean_up(&self, work: impl FnOnce() -> Result<()>) {
        let current = self.enter();
        // Host-side objects can still be released if the context cannot be entered.
        let outcome = work();
        if let Err(error) = current.and(outcome) {
            tracing::warn!(%error, "releasing a CUDA object failed");
            self.cleanup_error.lock().get_or_insert(error);
        }
    }

    pub(crate) fn take_cleanup_error(&self) -> Option<Error> {
        self.cleanup_error.lock().take()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for green in mem::take(self.idle_greens.get_mut()) {
            // SAFETY: its streams and graphs held this context. So did the streams that ran those
            // graphs, or else the graphs waited for them.
            self.clean_up(|| unsafe { green.destroy() });
        }
        // SAFETY: the stream is ours, and `owner` drops after this body.
        self.clean_up(|| unsafe { driver::cuStreamDestroy_v2(self.housekeeping) });
    }
}

thread_local! {
    /// How many guards this thread has. They may drop in any order.
    static GUARDS: Cell<usize> = const { Cell::new(0) };
    /// Whether the thread had no context before one of them, and so is to have none after the last.
    static HAD_NONE: Cell<bool> = const { Cell::new(false) };
}

/// Keeps a context current on this thread, then puts back the one that was there, or none.
pub(crate) struct Current<'a> {
    pushed: bool,
    /// The raw pointer ties the guard to its thread.
    _context: PhantomData<(&'a Context, CUcontext)>,
}

impl Current<'_> {
    /// # Safety
    ///
    /// `raw` is a live context.
    #[inline]
    unsafe fn enter(raw: CUcontext) -> Result<Self> {
        let mut previous = ptr::null_mut();
        // SAFETY: the out-pointer is valid.
        unsafe { driver::cuCtxGetCurrent(&mut previous) }?;
        // The thread's own context may have been destroyed, so its handle is never passed back.
        let pushed = previous != raw && !previous.is_null();
        // SAFETY: the caller vouches for `raw`.
        unsafe {
            if pushed {
                driver::cuCtxPushCurrent_v2(raw)?;
            } else if previous.is_null() {
                driver::cuCtxSetCurrent(raw)?;
                HAD_NONE.set(true);
            }
        }
        GUARDS.set(GUARDS.get() + 1);
        Ok(Self {
            pushed,
            _context: PhantomData,
        })
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        let mut restored = Ok(());
        if self.pushed {
            // SAFETY: this pairs with the push on this thread, and the out-pointer is valid.
            restored = unsafe { driver::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        }
        if GUARDS.replace(GUARDS.get() - 1) == 1 && HAD_NONE.take() {
            // SAFETY: null leaves the thread without a context.
            restored = restored.and(unsafe { driver::cuCtxSetCurrent(ptr::null_mut()) });
        }
        if let Err(error) = restored {
            tracing::warn!(%error, "restoring the thread's CUDA context failed");
        }
    }
}
