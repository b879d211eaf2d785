//! The library's state for one device, and the lock that every call takes.

use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, mem, ptr};

use cutensor_sys::{Library, Version, cutensorHandle_t, cutensorStatus_t};
use parking_lot::Mutex;

use super::library::{check, library};
use super::{logger, rules};
use crate::driver::relaxed;
use crate::{Device, Error, Result};

/// Calls a cuTENSOR function whose first argument is the handle. The caller supplies the `unsafe`.
/// With `since`, the function came with that minor release, as part of the named feature.
macro_rules! call {
    ($handle:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        let function = $handle.library().$function;
        $handle.enter(stringify!($function), |raw| function(raw, $($argument),*))
    }};
    ($handle:expr, since($minor:expr, $feature:expr), $function:ident($($argument:expr),* $(,)?)) => {{
        let library = $handle.library();
        $crate::cutensor::library::since(library, $minor, $feature, library.$function)
            .and_then(|function| $handle.enter(stringify!($function), |raw| function(raw, $($argument),*)))
    }};
}
pub(super) use call;

/// cuTENSOR's state for one device. Clones share it, and all that is made from it keeps it alive.
///
/// One thread at a time is inside a handle, for the length of one call. Executions only enqueue
/// work, so threads that share a handle still run at once on the device.
#[derive(Clone)]
#[doc(alias = "cutensorHandle_t")]
pub struct Handle(Arc<Inner>);

struct Inner {
    /// Null once it has been given away.
    raw: cutensorHandle_t,
    turn: Mutex<()>,
    library: &'static Library,
    device: Device,
}

// SAFETY: cuTENSOR ties a handle to a device and not to a thread, and every call is made with that
// device's context current.
unsafe impl Send for Inner {}
// SAFETY: planning and contracting change the handle's plan cache and are not marked thread-safe.
// Every call that takes the handle, or an object made from it, holds `turn`.
unsafe impl Sync for Inner {}

impl Handle {
    /// Loads cuTENSOR if need be, and starts it on `device`.
    ///
    /// A card that the loaded release does not support is refused, since it would compute zeros.
    #[doc(alias = "cutensorCreate")]
    pub fn new(device: &Device) -> Result<Self> {
        let library = Self::library_for(device)?;
        let _current = device.context().enter()?;
        let _settings = logger::SETTINGS.read_recursive();
        let mut raw = ptr::null_mut();
        // SAFETY: the context is current and the out-pointer is valid.
        let status = relaxed(|| unsafe { (library.cutensorCreate)(&mut raw) });
        if status == cutensorStatus_t::CUTENSOR_STATUS_ARCH_MISMATCH {
            return Err(rules::unsupported_card(library, device.properties()));
        }
        check(library, "cutensorCreate", status)?;
        Ok(Self::wrap(library, device, raw))
    }

    /// Takes over a caller's handle. On failure it stays the caller's.
    ///
    /// # Safety
    ///
    /// `raw` is a live handle, made on `device` by the copy of cuTENSOR that
    /// [`library`] gives. Nothing else uses or destroys it.
    pub unsafe fn from_raw(device: &Device, raw: cutensorHandle_t) -> Result<Self> {
        Ok(Self::wrap(Self::library_for(device)?, device, raw))
    }

    fn library_for(device: &Device) -> Result<&'static Library> {
        let library = library()?;
        rules::check_card(library, device.properties())?;
        Ok(library)
    }

    fn wrap(library: &'static Library, device: &Device, raw: cutensorHandle_t) -> Self {
        Self(Arc::new(Inner {
            raw,
            turn: Mutex::new(()),
            library,
            device: device.clone(),
        }))
    }

    /// The C handle, which stays this object's. Calls made with it take no lock.
    pub fn as_raw(&self) -> cutensorHandle_t {
        self.0.raw
    }

    /// Gives up the C handle. The caller destroys it, and keeps its context alive until then.
    ///
    /// Gives the handle back while a clone, descriptor or plan shares it.
    pub fn into_raw(mut self) -> Result<cutensorHandle_t, Self> {
        match Arc::get_mut(&mut self.0) {
            Some(inner) => Ok(mem::take(&mut inner.raw)),
            None => Err(self),
        }
    }

    /// The device that its plans run on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The release of cuTENSOR behind it.
    pub fn version(&self) -> Version {
        self.library().version()
    }

    /// Empties cuTENSOR's own plan cache and gives it room for `entries`; it starts with 64.
    ///
    /// Fails while a clone, descriptor or plan shares the handle.
    #[doc(alias = "cutensorHandleResizePlanCache")]
    pub fn resize_plan_cache(&mut self, entries: u32) -> Result<()> {
        self.require_unshared()?;
        // SAFETY: no plan exists that could refer to the old cache.
        unsafe { call!(self, cutensorHandleResizePlanCache(entries)) }
    }

    /// Saves cuTENSOR's own plan cache, with what autotuning has learnt. It overwrites `path`.
    #[doc(alias = "cutensorHandleWritePlanCacheToFile")]
    pub fn write_plan_cache(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: the path is a C string.
        unsafe { call!(self, cutensorHandleWritePlanCacheToFile(path.as_ptr())) }
    }

    /// Loads a saved plan cache, growing this one to fit, and says how many entries it read.
    ///
    /// Fails while a clone, descriptor or plan shares the handle, or if the file comes from another
    /// release of cuTENSOR or CUDA, or another model of card. cuTENSOR 2.9.0 also gives an internal
    /// error for some files that it wrote after autotuning, so be ready to tune again.
    ///
    /// # Safety
    ///
    /// The file, if there is one, is as [`Handle::write_plan_cache`] wrote it. cuTENSOR trusts it.
    #[doc(alias = "cutensorHandleReadPlanCacheFromFile")]
    pub unsafe fn read_plan_cache(&mut self, path: impl AsRef<Path>) -> Result<u32> {
        const TOO_SMALL: u32 = cutensorStatus_t::CUTENSOR_STATUS_INSUFFICIENT_WORKSPACE.0;
        self.require_unshared()?;
        let (path, mut entries) = (c_path(path.as_ref())?, 0);
        // SAFETY: the caller vouches for the file, and the pointers are valid.
        let read = |handle: &Self, entries: &mut u32| unsafe {
            call!(
                handle,
                cutensorHandleReadPlanCacheFromFile(path.as_ptr(), entries)
            )
        };
        match read(self, &mut entries) {
            Err(Error::Cutensor {
                code: TOO_SMALL, ..
            }) => {
                self.resize_plan_cache(entries)?;
                read(self, &mut entries)
            }
            outcome => outcome,
        }?;
        Ok(entries)
    }

    /// Saves the kernels that any handle has compiled just in time. It overwrites `path`.
    #[doc(alias = "cutensorWriteKernelCacheToFile")]
    pub fn write_kernel_cache(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: the path is a C string.
        unsafe { call!(self, cutensorWriteKernelCacheToFile(path.as_ptr())) }
    }

    /// Adds saved kernels to the library's, so that planning need not compile them again.
    ///
    /// # Safety
    ///
    /// The file, if there is one, is as [`Handle::write_kernel_cache`] wrote it. It holds code that will run.
    #[doc(alias = "cutensorReadKernelCacheFromFile")]
    pub unsafe fn read_kernel_cache(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        // SAFETY: the caller vouches for the file, and the path is a C string.
        unsafe { call!(self, cutensorReadKernelCacheFromFile(path.as_ptr())) }
    }

    fn require_unshared(&mut self) -> Result<()> {
        Arc::get_mut(&mut self.0).map(drop).ok_or_else(|| {
            Error::InvalidArgument(
                "the plan cache cannot be replaced while a clone, descriptor or plan shares the handle".into(),
            )
        })
    }

    #[inline]
    pub(super) fn library(&self) -> &'static Library {
        self.0.library
    }

    /// Makes one call, alone in the handle and with its context current.
    #[inline]
    pub(super) fn enter(
        &self,
        name: &'static str,
        call: impl FnOnce(cutensorHandle_t) -> cutensorStatus_t,
    ) -> Result<()> {
        let _current = self.device().context().enter()?;
        self.0.take_turn(name, call)
    }
}

impl Inner {
    #[inline]
    fn take_turn(
        &self,
        name: &'static str,
        call: impl FnOnce(cutensorHandle_t) -> cutensorStatus_t,
    ) -> Result<()> {
        let _turn = self.turn.lock();
        let _settings = logger::SETTINGS.read_recursive();
        check(self.library, name, relaxed(|| call(self.raw)))
    }

    /// # Safety
    ///
    /// `raw` is null, or a live object that `destructor` frees and that nothing uses again.
    unsafe fn destroy<T>(&self, raw: *mut T, (name, destroy): Destructor<T>) {
        if !raw.is_null() {
            // SAFETY: the caller vouches for both.
            let work = || self.take_turn(name, |_| unsafe { destroy(raw) });
            self.device.context().clean_up(work);
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and all that was made from it is gone.
        unsafe { self.destroy(self.raw, ("cutensorDestroy", self.library.cutensorDestroy)) }
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Handle {}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Handle(cuTENSOR {} on {:?})",
            self.version(),
            self.device()
        )
    }
}

fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_encoded_bytes())
        .map_err(|_| Error::InvalidArgument(format!("the path {path:?} holds a NUL byte")))
}

/// The name and address of the C function that frees a `T`.
pub(super) type Destructor<T> = (
    &'static str,
    unsafe extern "C" fn(*mut T) -> cutensorStatus_t,
);

/// A descriptor, preference or plan, which is destroyed before the handle that made it.
pub(super) struct Owned<T> {
    /// Null once it has been given away.
    raw: *mut T,
    destructor: Destructor<T>,
    pub(super) handle: Handle,
}

// SAFETY: these objects are host memory that belongs to no thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: the object goes only to calls that hold the lock of its own handle.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// If `create` succeeds, it has stored an object of `handle` that `destructor` frees and that
    /// nothing else owns.
    pub(super) unsafe fn create(
        handle: &Handle,
        destructor: Destructor<T>,
        create: impl FnOnce(&mut *mut T) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        create(&mut raw)?;
        // SAFETY: the caller vouches for what was stored.
        Ok(unsafe { Self::adopt(handle, destructor, raw) })
    }

    /// # Safety
    ///
    /// `raw` is an object of `handle` that `destructor` frees and that nothing else owns.
    pub(super) unsafe fn adopt(handle: &Handle, destructor: Destructor<T>, raw: *mut T) -> Self {
        Self {
            raw,
            destructor,
            handle: handle.clone(),
        }
    }

    #[inline]
    pub(super) fn get(&self) -> *mut T {
        self.raw
    }

    /// Gives up the object. Only dropping may follow.
    pub(super) fn release(&mut self) -> *mut T {
        mem::take(&mut self.raw)
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and came with its destructor.
        unsafe { self.handle.0.destroy(self.raw, self.destructor) }
    }
}
