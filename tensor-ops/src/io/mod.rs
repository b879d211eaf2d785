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

use crate::base::layout::Layout;
use crate::{Element, Error, Result};

/// The row-major layout of `shape`, for exactly `len` elements of a caller's memory.
fn packed<T: Element>(shape: &[usize], len: usize) -> Result<Layout> {
    let layout = Layout::row_major(shape, T::DTYPE)?;
    crate::tensor::check_count(&layout, len)?;
    Ok(layout)
}

/// Kernels move a complex number whole, so every element must be aligned to its size.
fn check_aligned<T: Element>(address: usize, len: usize) -> Result<()> {
    if len == 0 || address.is_multiple_of(size_of::<T>()) {
        return Ok(());
    }
    Err(Error::Interop(format!(
        "{} elements at {address:#x} are not aligned to their {} bytes",
        T::DTYPE,
        size_of::<T>()
    )))
}
