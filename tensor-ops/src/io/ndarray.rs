//! Conversions to and from the arrays of the ndarray crate.

use ndarray::{ArrayD, ArrayRef, ArrayView, ArrayViewMut, Dimension};

use crate::base::layout::Layout;
use crate::{Device, Element, Error, Result, Tensor, TensorView, TensorViewMut};

fn has_gaps() -> Error {
    Error::Interop(
        "an array with gaps or repeats cannot be borrowed; `Tensor::from_ndarray` copies it"
            .to_owned(),
    )
}

impl<T: Element> Tensor<T> {
    /// Copies an array of any layout to a device.
    pub fn from_ndarray<D: Dimension>(device: &Device, array: &ArrayRef<T, D>) -> Result<Self> {
        if let Some(values) = array.as_slice() {
            return Self::from_slice(device, array.shape(), values);
        }
        let array = array.view().into_dyn();
        Self::from_fn(device, array.shape(), |indices| array[indices])
    }

    /// Copies the values to an array on the host.
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        self.view().to_ndarray()
    }
}

impl<T: Element> TensorView<'_, T> {
    /// Copies the values to an array on the host.
    pub fn to_ndarray(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?)
            .map_err(|error| Error::Interop(error.to_string()))
    }
}

/// Borrows an array without a copy. Its axes may have any order and direction, but no gaps.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayView<'a, T, D>> for TensorView<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayView<'a, T, D>) -> Result<Self> {
        let values = array.to_slice_memory_order().ok_or_else(has_gaps)?;
        let layout = Layout::spanning(array.shape(), array.strides(), T::DTYPE)?;
        Ok(Self::from_slice([values.len()], values)?.with_layout(layout))
    }
}

/// Borrows an array without a copy. Its axes may have any order and direction, but no gaps.
impl<'a, T: Element, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for TensorViewMut<'a, T> {
    type Error = Error;

    fn try_from(array: ArrayViewMut<'a, T, D>) -> Result<Self> {
        let layout = Layout::spanning(array.shape(), array.strides(), T::DTYPE)?;
        layout.check_writable()?;
        let values = array.into_slice_memory_order().ok_or_else(has_gaps)?;
        Ok(Self::from_slice([values.len()], values)?.with_layout(layout))
    }
}
