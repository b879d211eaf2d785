//! Compiled device code.

use std::ffi::CStr;
use std::{fmt, ptr, slice};

use crate::{Device, Result, driver};

/// Machine code for one compute capability, ready for [`Module::load`](crate::Module::load).
#[derive(Clone, PartialEq, Eq)]
pub struct Cubin(Vec<u8>);

impl Cubin {
    /// Takes an image that was compiled earlier.
    ///
    /// # Safety
    ///
    /// `bytes` is a whole, unaltered cubin, or PTX text that ends in a NUL. The driver is given no
    /// length, and trusts the sizes that the image states.
    pub unsafe fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// Compiles PTX with the driver, through the driver's own cache. Loading the text would do the same,
    /// but on one thread of the process at a time.
    #[doc(alias = "cuLinkAddData")]
    pub fn from_ptx(device: &Device, text: &CStr) -> Result<Self> {
        let _current = device.context().enter()?;
        let (mut linker, mut image, mut len) = (ptr::null_mut(), ptr::null_mut(), 0);
        let (options, values, text) = (ptr::null_mut(), ptr::null_mut(), text.to_bytes_with_nul());
        // SAFETY: the context is current, and the text has its NUL. The image belongs to the linker, and
        // is copied before that is destroyed.
        unsafe {
            driver::cuLinkCreate_v2(0, options, values, &mut linker)?;
            let (kind, data, name) = (driver::JIT_INPUT_PTX, text.as_ptr().cast(), c"ptx".as_ptr());
            let cubin =
                driver::cuLinkAddData_v2(linker, kind, data, text.len(), name, 0, options, values)
                    .and_then(|()| driver::cuLinkComplete(linker, &mut image, &mut len))
                    .map(|()| Self(slice::from_raw_parts(image.cast(), len).to_vec()));
            driver::cuLinkDestroy(linker).and(cubin)
        }
    }

    /// The image, for storing.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Cubin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cubin({} bytes)", self.0.len())
    }
}
