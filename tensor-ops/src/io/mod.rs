//! Files, and memory that is shared with other libraries.

#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "dlpack")]
pub mod dlpack;
mod host;
#[cfg(feature = "mtx")]
pub mod mtx;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "json")]
mod network;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "safetensors")]
pub mod safetensors;
#[cfg(feature = "sprs")]
mod sprs;

use crate::{Element, Result};

/// Kernels move a complex number whole, so every element must be aligned to its size.
fn check_aligned<T: Element>(address: usize, len: usize) -> Result<()> {
    let (dtype, size) = (T::DTYPE, size_of::<T>());
    if len > 0 && !address.is_multiple_of(size) {
        bail!(Interop: "{dtype} elements at {address:#x} are not aligned to their {size} bytes");
    }
    Ok(())
}

fn lent_booleans() -> crate::Error {
    err!(Interop: "memory that holds `bool` cannot be lent for writing, since only two of its bytes are valid; lend `u8`")
}
