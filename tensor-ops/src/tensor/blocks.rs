//! Cuts a tensor into blocks and fills it by them, so that the host holds no whole copy.

use std::ops::Range;

use crate::backend::Contents;
use crate::base::host_memory::host_zeros;
use crate::base::layout::Layout;
use crate::{Device, Element, Result, Tensor};

/// Ranges of elements that cover `0..len`: one if that is small, and never more than 32.
pub(crate) fn blocks(len: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    let step = len.div_ceil(32).max(1 << 18);
    (0..len)
        .step_by(step)
        .map(move |start| start..len.min(start + step))
}

impl<T: Element> Tensor<T> {
    /// `fill` is given each of `order`'s ranges of row-major positions, which cover the tensor, and
    /// room for its values.
    pub(crate) fn from_blocks<I: Iterator<Item = Range<usize>>>(
        device: &Device,
        shape: &[usize],
        order: impl FnOnce(usize) -> I,
        mut fill: impl FnMut(Range<usize>, &mut [T]) -> Result<()>,
    ) -> Result<Self> {
        let layout = Layout::row_major(shape, T::DTYPE)?;
        let mut tensor = Self::allocate(device, layout, Contents::ForOverwrite)?;
        for block in order(tensor.len()) {
            let bytes = block.start * size_of::<T>()..block.end * size_of::<T>();
            let to = tensor.storage.bytes_mut().slice(bytes);
            let mut values = host_zeros(block.len())?;
            fill(block, &mut values)?;
            device.backend().upload(bytemuck::cast_slice(&values), to)?;
        }
        Ok(tensor)
    }
}
