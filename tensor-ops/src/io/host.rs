//! Views of a caller's slices.

use std::borrow::Cow;

use super::check_aligned;
use crate::backend::{Bytes, BytesMut};
use crate::base::Layout;
use crate::{Device, Element, Result, TensorView, TensorViewMut};

impl<'a, T: Element> TensorView<'a, T> {
    /// Sees a slice as a row-major tensor on the CPU, without a copy.
    ///
    /// # Errors
    ///
    /// If the shape has another number of elements, or complex ones are not aligned to their size.
    pub fn from_slice(shape: impl AsRef<[usize]>, values: &'a [T]) -> Result<Self> {
        check_aligned::<T>(values.as_ptr().addr(), values.len())?;
        let layout = Cow::Owned(Layout::holding(shape.as_ref(), values.len(), T::DTYPE)?);
        let bytes = Bytes::Cpu(bytemuck::cast_slice(values), None);
        Ok(Self::new(Device::host(), bytes, layout))
    }
}

impl<'a, T: Element> TensorViewMut<'a, T> {
    /// The writable form of [`TensorView::from_slice`].
    pub fn from_slice(shape: impl AsRef<[usize]>, values: &'a mut [T]) -> Result<Self> {
        let layout = TensorView::from_slice(shape, values)?.layout.into_owned();
        let bytes = BytesMut::Cpu(T::writable_bytes(values).ok_or_else(super::lent_booleans)?);
        Ok(Self::new(Device::host(), bytes, Cow::Owned(layout)))
    }
}
