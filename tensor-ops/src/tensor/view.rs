//! Borrowed, strided views of a tensor.
//!
//! A view holds exactly the bytes from its lowest element to its highest.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use super::eager::Eager;
use crate::backend::{Bytes, BytesMut};
use crate::base::dtype::overwrite;
use crate::base::{Layout, host_zeros};
use crate::ops::Op;
use crate::{AsOperand, Device, Element, Result, Tensor};

/// A read-only view of a [`Tensor`], with any strides, and perhaps conjugated.
///
/// ```
/// # use tensor_ops::{Device, Tensor};
/// let a = Tensor::from_slice(&Device::cpu(), [2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// let corners = a.view().slice(1, .., 2)?.reverse(0)?.permute([1, 0])?;
/// assert_eq!(corners.to_vec()?, [4.0, 1.0, 6.0, 3.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Clone)]
pub struct TensorView<'a, T> {
    pub(crate) device: &'a Device,
    pub(crate) bytes: Bytes<'a>,
    pub(crate) layout: Cow<'a, Layout>,
    element: PhantomData<T>,
}

/// A writable view of a [`Tensor`]. It never overlaps itself.
///
/// ```
/// # use tensor_ops::{Device, Tensor};
/// let mut a = Tensor::<f64>::zeros(&Device::cpu(), [2, 2])?;
/// a.view_mut().diagonal(0, 1)?.assign(7.0)?;
/// assert_eq!(a.to_vec()?, [7.0, 0.0, 0.0, 7.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub struct TensorViewMut<'a, T> {
    pub(crate) device: &'a Device,
    pub(crate) bytes: BytesMut<'a>,
    pub(crate) layout: Cow<'a, Layout>,
    element: PhantomData<T>,
}

/// What both kinds of view can do. None of it can make a view overlap itself.
macro_rules! view_methods {
    ($view:ident, $bytes:ident) => {
        impl<'a, T: Element> $view<'a, T> {
            #[inline]
            pub(crate) fn new(
                device: &'a Device,
                bytes: $bytes<'a>,
                layout: impl Into<Cow<'a, Layout>>,
            ) -> Self {
                Self {
                    device,
                    bytes,
                    layout: layout.into(),
                    element: PhantomData,
                }
            }

            /// `layout` stays inside this view's bytes.
            pub(crate) fn with_layout(self, mut layout: Layout) -> Self {
                let elements = layout.trim();
                let bytes = elements.start * size_of::<T>()..elements.end * size_of::<T>();
                Self::new(self.device, self.bytes.slice(bytes), Cow::Owned(layout))
            }

            fn change(self, change: impl FnOnce(&mut Layout) -> Result<()>) -> Result<Self> {
                let mut layout = Layout::clone(&self.layout);
                change(&mut layout)?;
                Ok(self.with_layout(layout))
            }

            /// The device that holds the tensor.
            pub fn device(&self) -> &'a Device {
                self.device
            }

            /// The extent of each axis.
            pub fn shape(&self) -> &[usize] {
                &self.layout.shape
            }

            /// The distance in elements between neighbours along each axis.
            pub fn strides(&self) -> &[isize] {
                &self.layout.strides
            }

            /// The distance in elements from the lowest one to the one whose indices are all zero.
            /// It is zero unless an axis runs backwards.
            pub fn origin(&self) -> usize {
                self.layout.offset
            }

            /// Reorders the axes: axis `i` of the result is axis `axes[i]` of this view.
            pub fn permute(self, axes: impl AsRef<[usize]>) -> Result<Self> {
                self.change(|layout| layout.permute(axes.as_ref()))
            }

            /// Keeps every `step`th index of `range` along an axis.
            pub fn slice(
                self,
                axis: usize,
                range: impl RangeBounds<usize>,
                step: usize,
            ) -> Result<Self> {
                self.change(|layout| layout.slice(axis, range, step))
            }

            /// Fixes an axis at one index, and removes the axis.
            pub fn select(self, axis: usize, index: usize) -> Result<Self> {
                self.change(|layout| layout.select(axis, index))
            }

            /// Runs an axis backwards.
            pub fn reverse(self, axis: usize) -> Result<Self> {
                self.change(|layout| layout.reverse(axis))
            }

            /// Replaces two axes with a last one along which their indices are equal.
            pub fn diagonal(self, first: usize, second: usize) -> Result<Self> {
                self.change(|layout| layout.diagonal(first, second))
            }

            /// The same elements in the same row-major order, under another shape.
            ///
            /// # Errors
            ///
            /// If the element count differs, or if no strides can express the new shape.
            pub fn reshape(self, shape: impl AsRef<[usize]>) -> Result<Self> {
                self.change(|layout| layout.reshape(shape.as_ref(), T::DTYPE))
            }
        }

        impl<T: Element> fmt::Debug for $view<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($view))
                    .field("dtype", &T::DTYPE)
                    .field("device", self.device)
                    .field("layout", &self.layout)
                    .finish()
            }
        }
    };
}

view_methods!(TensorView, Bytes);
view_methods!(TensorViewMut, BytesMut);

impl<T: Element> TensorView<'_, T> {
    /// Repeats the view along new leading axes and along axes of extent 1, as NumPy does.
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.change(|layout| layout.broadcast(shape.as_ref(), T::DTYPE))
    }

    /// The complex conjugate. A real view is its own.
    #[must_use]
    pub fn conj(mut self) -> Self {
        if T::DTYPE.is_complex() {
            self.layout.to_mut().conjugate ^= true;
        }
        self
    }

    /// A packed row-major copy on the same device.
    pub fn to_tensor(&self) -> Result<Tensor<T>> {
        self.to_device(self.device)
    }

    /// A packed row-major copy on `device`.
    pub fn to_device(&self, device: &Device) -> Result<Tensor<T>> {
        if device != self.device {
            return Tensor::from_slice(device, self.shape(), &self.to_vec()?);
        }
        let copy = Op::cast(T::DTYPE, T::DTYPE);
        Eager::op(&copy, &[self.as_operand().input], &[]).allocate_on(device)
    }

    /// Copies the values to the host in row-major order, once the work that writes them is done.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        if !self.layout.is_row_major() {
            return self.to_tensor()?.to_vec();
        }
        let mut values = host_zeros(self.layout.len())?;
        overwrite(&mut values, |to| {
            self.device.backend().download(self.bytes.clone(), to)
        })?;
        Ok(values)
    }
}

impl<T: Element> TensorViewMut<'_, T> {
    /// A read-only view of the same elements.
    pub fn view(&self) -> TensorView<'_, T> {
        TensorView::new(self.device, self.bytes.as_bytes(), &*self.layout)
    }

    /// A writable view of the same elements, after which this one can be used again.
    #[inline]
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        TensorViewMut::new(self.device, self.bytes.reborrow(), &*self.layout)
    }
}

impl<'a, T: Element> From<&'a mut Tensor<T>> for TensorViewMut<'a, T> {
    #[inline]
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.view_mut()
    }
}

impl<'a, T: Element> From<&'a mut TensorViewMut<'_, T>> for TensorViewMut<'a, T> {
    #[inline]
    fn from(view: &'a mut TensorViewMut<'_, T>) -> Self {
        view.view_mut()
    }
}
