//! DLPack, through which PyTorch, JAX, CuPy and NumPy share memory without a copy.
//!
//! The pointers are untyped, so any crate's declaration of these structs will do:
//!
//! | Functions | Struct | Python capsule | For |
//! |---|---|---|---|
//! | [`import`], [`export`] | `DLManagedTensorVersioned` | `dltensor_versioned` | PyTorch, CuPy, NumPy |
//! | [`import_legacy`], [`export_legacy`] | `DLManagedTensor` | `dltensor` | JAX, and all before DLPack 1.0 |
//!
//! On CUDA, both directions take a [`Device`] whose stream is the consumer's, as the `stream` of
//! `__dlpack__` is.

#![allow(unsafe_code, reason = "DLPack hands over raw memory")]

use std::ffi::c_void;
use std::fmt;
use std::marker::PhantomData;
use std::panic::RefUnwindSafe;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

use dlpark::DlpackFlags;
use dlpark::ffi::{
    self, DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor,
    DLManagedTensorVersioned, DLPackVersion, DLTensor,
};

use super::check_aligned;
use crate::backend::{Backend, Bytes, BytesMut};
use crate::base::Layout;
use crate::{DType, Device, Element, Error, Result, Tensor, TensorView, TensorViewMut};

fn unusable(problem: impl fmt::Display) -> Error {
    err!(Interop: "DLPack: {problem}")
}

fn data_type(dtype: DType) -> DLDataType {
    let code = match dtype {
        DType::Bf16 => DLDataTypeCode::BFLOAT,
        DType::C64 | DType::C128 => DLDataTypeCode::COMPLEX,
        DType::F16 | DType::F32 | DType::F64 => DLDataTypeCode::FLOAT,
        DType::I64 | DType::I32 => DLDataTypeCode::INT,
        DType::F8E4M3 => DLDataTypeCode::FLOAT8_E4M3FN,
        DType::F8E5M2 => DLDataTypeCode::FLOAT8_E5M2,
        DType::U8 => DLDataTypeCode::UINT,
        DType::Bool => DLDataTypeCode::BOOL,
    };
    let (bits, lanes) = (8 * dtype.size() as u8, 1);
    DLDataType { code, bits, lanes }
}

fn place(device: &Device) -> DLDevice {
    let (device_type, device_id) = match device.backend() {
        Backend::Cpu => (DLDeviceType::CPU, 0),
        #[cfg(feature = "cuda")]
        Backend::Cuda(cuda) => (DLDeviceType::CUDA, cuda.stream().device().ordinal() as i32),
    };
    DLDevice {
        device_type,
        device_id,
    }
}

/// What an exported tensor's `manager_ctx` points to.
struct Exported<T> {
    tensor: Tensor<T>,
    consumer: Device,
    /// The extents, then the strides.
    axes: Vec<i64>,
}

impl<T: Element> Exported<T> {
    /// The address of the memory. On CUDA this counts as a write on the consumer's stream, which
    /// orders that stream after earlier work, and later work and the freeing after that stream.
    fn touch(&mut self) -> Result<*mut u8> {
        match self.tensor.storage.bytes_mut() {
            BytesMut::Cpu(bytes) => Ok(bytes.as_mut_ptr()),
            #[cfg(feature = "cuda")]
            BytesMut::Cuda(bytes) => {
                let stream = self.consumer.cuda_stream();
                let stream = stream.expect("the consumer is on the tensor's card");
                Ok(stream.enqueue()?.write(bytes)? as *mut u8)
            }
        }
    }
}

/// # Safety
///
/// `managed` came from [`export`] with this `T`, and is not used again.
unsafe extern "C" fn delete<T: Element>(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: `export` made both pointers from boxes.
    let mut exported =
        unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Exported<T>>()) };
    if let Err(error) = exported.touch() {
        tracing::warn!(%error, device = %exported.consumer, "leaking an exported tensor, which may be in use");
        std::mem::forget(exported);
    }
}

/// Gives a tensor away. The receiver calls the `deleter` once, which frees the memory.
/// An empty tensor has a null `data`.
///
/// `consumer` has the stream on which the receiver works. That stream waits for the work that
/// writes the tensor, and the memory is not reused before the work that it has at the deletion.
///
/// # Errors
///
/// If `consumer` does not have the tensor's memory.
pub fn export<T: Element>(tensor: Tensor<T>, consumer: &Device) -> Result<NonNull<c_void>> {
    consumer.check_holds(tensor.device())?;
    let rank = tensor.shape().len();
    let ndim = i32::try_from(rank).map_err(unusable)?;
    let extents = tensor.shape().iter().map(|&extent| extent as i64);
    let strides = tensor.layout.strides.iter().map(|&stride| stride as i64);
    let axes = extents.chain(strides).collect();
    let mut exported = Box::new(Exported {
        tensor,
        consumer: consumer.clone(),
        axes,
    });
    let data = match exported.tensor.len() {
        0 => ptr::null_mut(),
        _ => exported.touch()?.cast(),
    };
    let shape = exported.axes.as_mut_ptr();
    Ok(NonNull::from(Box::leak(Box::new(DLManagedTensorVersioned {
        version: DLPackVersion {
            major: ffi::DLPACK_MAJOR_VERSION,
            minor: 0,
        },
        manager_ctx: Box::into_raw(exported).cast(),
        deleter: Some(delete::<T>),
        flags: DlpackFlags::empty(),
        dl_tensor: DLTensor {
            data,
            device: place(consumer),
            ndim,
            dtype: data_type(T::DTYPE),
            shape,
            strides: shape.wrapping_add(rank),
            byte_offset: 0,
        },
    })))
    .cast())
}

/// As [`export`], but gives a `DLManagedTensor`.
///
/// # Errors
///
/// If `consumer` does not have the tensor's memory.
pub fn export_legacy<T: Element>(tensor: Tensor<T>, consumer: &Device) -> Result<NonNull<c_void>> {
    unsafe extern "C" fn delete_both<T: Element>(legacy: *mut DLManagedTensor) {
        // SAFETY: the receiver calls this once, on the box below, whose context came from `export`.
        unsafe { delete::<T>(Box::from_raw(legacy).manager_ctx.cast()) }
    }
    let versioned = export(tensor, consumer)?.cast::<DLManagedTensorVersioned>();
    let legacy = Box::new(DLManagedTensor {
        // SAFETY: `export` has just made it.
        dl_tensor: unsafe { versioned.read() }.dl_tensor,
        manager_ctx: versioned.as_ptr().cast(),
        deleter: Some(delete_both::<T>),
    });
    Ok(NonNull::from(Box::leak(legacy)).cast())
}

/// A producer's struct, and the deleter that is called on it on drop.
struct Owner<M>(NonNull<M>, Option<unsafe extern "C" fn(*mut M)>);

// SAFETY: the caller of `import` promises that any thread may call the deleter.
unsafe impl<M> Send for Owner<M> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl<M> Sync for Owner<M> {}

impl<M> Drop for Owner<M> {
    fn drop(&mut self) {
        if let Some(deleter) = self.1 {
            // SAFETY: the tensor was taken over, and this is the one call of its deleter.
            unsafe { deleter(self.0.as_ptr()) }
        }
    }
}

enum Foreign {
    Host(NonNull<[u8]>),
    #[cfg(feature = "cuda")]
    Cuda(cuda_safe::Buffer<u8>),
}

// SAFETY: the host's bytes are held as a `Box<[u8]>` would hold them.
unsafe impl Send for Foreign {}
// SAFETY: as for `Send`.
unsafe impl Sync for Foreign {}

#[cfg(feature = "cuda")]
impl Drop for Foreign {
    fn drop(&mut self) {
        // The buffer alone would wait only once no graph holds it, but the producer may write now.
        if let Self::Cuda(buffer) = self {
            buffer.wait_before_drop();
        }
    }
}

/// Another library's tensor, with any strides.
///
/// Dropping it waits for its work. Its deleter is called then, or when the last plan that has
/// captured it lets it go.
pub struct Imported<T> {
    device: Device,
    layout: Layout,
    read_only: bool,
    memory: Foreign,
    _owner: Arc<dyn Send + Sync + RefUnwindSafe>,
    element: PhantomData<T>,
}

/// # Safety
///
/// `tensor` is a valid DLPack tensor.
unsafe fn layout_of(tensor: &DLTensor, dtype: DType) -> Result<Layout> {
    let rank = usize::try_from(tensor.ndim).map_err(|_| unusable("its rank is negative"))?;
    let read = |axes: *mut i64| {
        // SAFETY: unless null, the shape and the strides have `ndim` elements.
        (!axes.is_null()).then(|| unsafe { std::slice::from_raw_parts(axes, rank) })
    };
    let shape = read(tensor.shape).or((rank == 0).then_some(&[]));
    let shape = shape.ok_or_else(|| unusable("it has no shape"))?;
    let extents: Result<Vec<usize>, _> = shape.iter().map(|&n| n.try_into()).collect();
    let extents = extents.map_err(|_| unusable(format!("{shape:?} is not a shape")))?;
    let Some(strides) = read(tensor.strides) else {
        return Layout::row_major(&extents, dtype);
    };
    let strides: Result<Vec<isize>, _> = strides.iter().map(|&n| n.try_into()).collect();
    Layout::spanning(&extents, &strides.map_err(unusable)?, dtype)
}

/// Takes over another library's tensor. After an error it is still the caller's.
///
/// # Errors
///
/// If its version is not 1.x, its elements are not aligned `T`s, or it is not on `device`.
///
/// # Safety
///
/// - `managed` is a valid DLPack tensor that nothing else deletes, and any thread may delete it.
/// - On CUDA it is in `device`'s context, and its earlier uses are ordered before `device`'s stream.
/// - Until the result is dropped, nothing else writes from its lowest element to its highest, nor
///   reads there if [`Imported::view_mut`] is used.
/// - A `cuda_safe::Graph` into which the caller captures it is not launched after that.
pub unsafe fn import<T: Element>(managed: NonNull<c_void>, device: &Device) -> Result<Imported<T>> {
    let managed = managed.cast::<DLManagedTensorVersioned>();
    // SAFETY: every version starts with this field.
    let major = unsafe { managed.cast::<DLPackVersion>().read() }.major;
    if major != ffi::DLPACK_MAJOR_VERSION {
        return Err(unusable(format!("version {major} is not supported")));
    }
    // SAFETY: the caller's promise, for the version that is declared here.
    unsafe {
        let own = managed.read();
        let (read_only, deleter) = (own.flags.contains(DlpackFlags::READ_ONLY), own.deleter);
        adopt(&own.dl_tensor, read_only, device, || {
            Owner(managed, deleter)
        })
    }
}

/// As [`import`], but takes a `DLManagedTensor`.
///
/// That struct cannot mark a tensor read-only, so the caller says whether it is. JAX's arrays are.
///
/// # Errors
///
/// If its elements are not aligned `T`s, or it is not on `device`.
///
/// # Safety
///
/// As for [`import`]. Unless `read_only`, the producer allows the memory to be written.
pub unsafe fn import_legacy<T: Element>(
    managed: NonNull<c_void>,
    device: &Device,
    read_only: bool,
) -> Result<Imported<T>> {
    let managed = managed.cast::<DLManagedTensor>();
    // SAFETY: the caller's promise.
    unsafe {
        let (tensor, deleter) = (&managed.as_ref().dl_tensor, managed.as_ref().deleter);
        adopt(tensor, read_only, device, || Owner(managed, deleter))
    }
}

/// Calls `take_over` only on success.
///
/// # Safety
///
/// As for [`import`].
unsafe fn adopt<T: Element, M: RefUnwindSafe + 'static>(
    tensor: &DLTensor,
    read_only: bool,
    device: &Device,
    take_over: impl FnOnce() -> Owner<M>,
) -> Result<Imported<T>> {
    if tensor.dtype != data_type(T::DTYPE) {
        bail!(Interop: "DLPack: its elements are {:?}, not {}", tensor.dtype, T::DTYPE);
    } else if tensor.device != place(device) {
        bail!(Interop: "DLPack: it is on {:?}, not {device}", tensor.device);
    }
    // SAFETY: the caller's promise.
    let mut layout = unsafe { layout_of(tensor, T::DTYPE) }?;
    let len = layout.trim().len() * size_of::<T>();
    let origin = tensor.data.wrapping_byte_add(tensor.byte_offset as usize);
    let start = origin.cast::<T>().wrapping_sub(layout.offset).cast::<u8>();
    check_aligned::<T>(start.addr(), len)?;
    let start = match NonNull::new(start) {
        _ if len == 0 => NonNull::<u128>::dangling().cast(),
        start => start.ok_or_else(|| unusable("its data pointer is null"))?,
    };

    // It stays empty until nothing can fail.
    let owner = Arc::new(OnceLock::new());
    let memory = Foreign::Host(NonNull::slice_from_raw_parts(start, len));
    #[cfg(feature = "cuda")]
    let memory = match device.cuda_stream() {
        // SAFETY: the caller's promises are those of this function, and `owner` keeps the memory.
        Some(stream) => Foreign::Cuda(unsafe {
            let address = start.addr().get() as u64;
            cuda_safe::Buffer::from_raw_parts(stream, address, len, Arc::clone(&owner))
        }?),
        None => memory,
    };
    owner.get_or_init(take_over);
    Ok(Imported {
        device: device.clone(),
        layout,
        read_only,
        memory,
        _owner: owner,
        element: PhantomData,
    })
}

impl<T: Element> Imported<T> {
    /// A view of it.
    pub fn view(&self) -> TensorView<'_, T> {
        let bytes = match &self.memory {
            // SAFETY: the owner keeps the bytes, and `import`'s caller lets nothing else write them.
            Foreign::Host(bytes) => Bytes::Cpu(unsafe { bytes.as_ref() }, None),
            #[cfg(feature = "cuda")]
            Foreign::Cuda(buffer) => Bytes::Cuda(buffer.view()),
        };
        TensorView::new(&self.device, bytes, &self.layout)
    }

    /// A writable view of it.
    ///
    /// # Errors
    ///
    /// If its producer marked it read-only, or it may overlap itself.
    pub fn view_mut(&mut self) -> Result<TensorViewMut<'_, T>> {
        if self.read_only {
            return Err(unusable("the tensor is read-only"));
        }
        self.layout.check_writable()?;
        let bytes = match &mut self.memory {
            // SAFETY: as in `view`; they are writable, and nothing else reads them either.
            Foreign::Host(bytes) => BytesMut::Cpu(unsafe { bytes.as_mut() }),
            #[cfg(feature = "cuda")]
            Foreign::Cuda(buffer) => BytesMut::Cuda(buffer.view_mut()),
        };
        Ok(TensorViewMut::new(&self.device, bytes, &self.layout))
    }
}

impl<T: Element> fmt::Debug for Imported<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Imported").field(&self.view()).finish()
    }
}
