//! A shared library through which `xtask/scripts/check_dlpack.py` trades f32 tensors with tensor-ops.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use tensor_ops::cuda_safe::Stream;
use tensor_ops::{Device, Result, Tensor, dlpack};

/// A `DLManagedTensor*` if `legacy` is set, and otherwise a `DLManagedTensorVersioned*`.
type Managed = NonNull<c_void>;

/// It has a stream and a pool of its own.
static DEVICE: OnceLock<Device> = OnceLock::new();

fn report<T>(work: impl FnOnce() -> Result<T>) -> Option<T> {
    work().inspect_err(|error| eprintln!("{error}")).ok()
}

/// Works on the first card, or else on the CPU.
#[unsafe(no_mangle)]
pub extern "C" fn start(cuda: bool) -> bool {
    let device = report(|| match cuda {
        true => Device::cuda(0)?.new_pool(1 << 30),
        false => Device::cpu().new_pool(1 << 30),
    });
    device.is_some_and(|device| DEVICE.set(device).is_ok())
}

/// The stream to pass to a producer's `__dlpack__`, which is null on the CPU.
#[unsafe(no_mangle)]
pub extern "C" fn stream() -> *mut c_void {
    let stream = DEVICE.get().and_then(Device::cuda_stream);
    stream.map_or(ptr::null_mut(), Stream::as_raw)
}

/// Returns the squares of a tensor, after doubling it in place unless it is `read_only`.
///
/// # Safety
///
/// As for [`dlpack::import`], on [`stream`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn square(
    tensor: Managed,
    legacy: bool,
    read_only: bool,
) -> Option<Box<Tensor<f32>>> {
    let device = DEVICE.get()?;
    report(|| {
        // SAFETY: the caller's promise.
        let mut tensor = unsafe {
            match legacy {
                true => dlpack::import_legacy::<f32>(tensor, device, read_only),
                false => dlpack::import::<f32>(tensor, device),
            }
        }?;
        if !read_only {
            tensor.view_mut()?.update(|x| x * 2.0)?;
        }
        let tensor = tensor.view();
        let mut squares = Tensor::zeros(device, tensor.shape())?;
        squares.assign(&tensor * &tensor)?;
        Ok(Box::new(squares))
    })
}

/// Gives a result of [`square`] to the consumer that works on `stream`.
///
/// # Safety
///
/// On a card, `stream` belongs to its primary context and is never destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn give(
    tensor: Box<Tensor<f32>>,
    legacy: bool,
    stream: *mut c_void,
) -> Option<Managed> {
    report(|| {
        let consumer = match tensor.device().cuda_stream() {
            Some(ours) => {
                // SAFETY: the caller's promise.
                Device::from_cuda_stream(&unsafe { Stream::from_raw(ours.device(), stream) }?)?
            }
            None => Device::cpu(),
        };
        match legacy {
            true => dlpack::export_legacy(*tensor, &consumer),
            false => dlpack::export(*tensor, &consumer),
        }
    })
}

/// The bytes that the pool of the results has in use.
#[unsafe(no_mangle)]
pub extern "C" fn bytes_in_use() -> usize {
    let in_use = DEVICE
        .get()
        .and_then(|device| report(|| device.pool_in_use())?);
    in_use.unwrap_or(usize::MAX)
}
