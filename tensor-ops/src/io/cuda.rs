//! Tensors as arguments of a caller's kernels, and a caller's device memory as tensors.

use std::borrow::Cow;

use cuda_safe::{View, ViewMut};

use crate::backend::{Bytes, BytesMut};
use crate::base::Layout;
use crate::{AsOperand, Device, Element, Error, Result, Tensor, TensorView, TensorViewMut};

fn on_the_cpu() -> Error {
    Error::WrongDevice {
        expected: "a CUDA device".to_owned(),
        found: Device::host().to_string(),
    }
}

macro_rules! readable {
    ($($type:ty),+) => {$(
        impl<T: Element> $type {
            /// The memory from the lowest element to the highest, as a read-only argument of a
            /// kernel: see [`cuda_safe::Launch::read`]. The kernel is ordered with all other work
            /// on the tensor. In a view, it finds the elements by `origin` and `strides`.
            ///
            /// # Errors
            ///
            /// If it is on the CPU, or is a conjugated view.
            pub fn as_cuda(&self) -> Result<View<'_, T::Bits>> {
                if self.layout.conjugate {
                    bail!(Interop: "a conjugated view is not in memory; call `to_tensor` first");
                }
                match self.as_operand().input.bytes {
                    Bytes::Cuda(bytes) => Ok(bytes.cast()?),
                    Bytes::Cpu(..) => Err(on_the_cpu()),
                }
            }
        }
    )+};
}

readable!(Tensor<T>, TensorView<'_, T>, TensorViewMut<'_, T>);

fn writable<T: Element>(bytes: BytesMut<'_>) -> Result<ViewMut<'_, T::Bits>> {
    match bytes {
        BytesMut::Cuda(bytes) => Ok(bytes.cast()?),
        BytesMut::Cpu(_) => Err(on_the_cpu()),
    }
}

impl<T: Element> Tensor<T> {
    /// The writable form of [`as_cuda`](Self::as_cuda), for [`cuda_safe::Launch::write`].
    pub fn as_cuda_mut(&mut self) -> Result<ViewMut<'_, T::Bits>> {
        writable::<T>(self.storage.bytes_mut())
    }
}

impl<'a, T: Element> TensorView<'a, T> {
    /// Sees device memory as a row-major tensor, without a copy.
    /// [`cuda_safe::Stream::borrow_cudarc`] lends a cudarc buffer in this form.
    ///
    /// # Errors
    ///
    /// If `device` is the CPU, or the shape has another number of elements. Memory of another
    /// context is an error when it is used.
    pub fn from_cuda(
        device: &'a Device,
        shape: impl AsRef<[usize]>,
        memory: View<'a, T::Bits>,
    ) -> Result<Self> {
        device.cuda_stream().ok_or_else(on_the_cpu)?;
        let layout = Cow::Owned(Layout::holding(shape.as_ref(), memory.len(), T::DTYPE)?);
        Ok(Self::new(device, Bytes::Cuda(memory.cast()?), layout))
    }
}

impl<'a, T: Element> TensorViewMut<'a, T> {
    /// The writable form of [`TensorView::from_cuda`].
    pub fn from_cuda(
        device: &'a Device,
        shape: impl AsRef<[usize]>,
        memory: ViewMut<'a, T::Bits>,
    ) -> Result<Self> {
        let view = TensorView::<T>::from_cuda(device, shape, memory.view())?;
        let layout = Cow::Owned(view.layout.into_owned());
        Ok(Self::new(device, BytesMut::Cuda(memory.cast()?), layout))
    }

    /// The writable form of [`as_cuda`](Self::as_cuda), for [`cuda_safe::Launch::write`].
    pub fn as_cuda_mut(&mut self) -> Result<ViewMut<'_, T::Bits>> {
        writable::<T>(self.bytes.reborrow())
    }
}
