//! Tensors that are made from numbers or from other tensors.

use super::blocks::blocks;
use super::eager::Eager;
use super::operand::List;
use crate::backend::Contents;
use crate::base::layout::Layout;
use crate::ir::Distribution;
use crate::ops::Op;
use crate::ops::concatenate::Concatenate;
use crate::ops::generate::{Generate, Generated};
use crate::{Device, Element, Expr, OperandKind, Operands, Result, Tensor};

impl<T: Element> Tensor<T> {
    /// A tensor with one value everywhere.
    pub fn full(device: &Device, shape: impl AsRef<[usize]>, value: T) -> Result<Self> {
        let layout = Layout::row_major(shape.as_ref(), T::DTYPE)?;
        let mut tensor = Self::allocate(device, layout, Contents::ForOverwrite)?;
        tensor.assign(Expr::scalar(value))?;
        Ok(tensor)
    }

    /// The identity matrix with `extent` rows.
    #[doc(alias = "eye")]
    pub fn identity(device: &Device, extent: usize) -> Result<Self> {
        let (values, shape, dtype) = (Generated::Identity, vec![extent; 2], T::DTYPE);
        Eager::op(
            &Op::Generate(Generate {
                values,
                shape,
                dtype,
            }),
            &[],
            &[],
        )
        .allocate_on(device)
    }

    /// Calls `value` on the host with the indices of each element, in row-major order.
    pub fn from_fn(
        device: &Device,
        shape: impl AsRef<[usize]>,
        mut value: impl FnMut(&[usize]) -> T,
    ) -> Result<Self> {
        let shape = shape.as_ref();
        let mut indices = vec![0; shape.len()];
        Self::from_blocks(device, shape, blocks, |_, values| {
            for slot in values {
                *slot = value(&indices);
                for (index, &extent) in indices.iter_mut().zip(shape).rev() {
                    *index += 1;
                    if *index < extent {
                        break;
                    }
                    *index = 0;
                }
            }
            Ok(())
        })
    }

    /// Values that are uniform between 0 and 1, in both parts if they are complex. They are drawn
    /// on the host, so a seed gives the same on every device.
    pub fn random_uniform(device: &Device, shape: impl AsRef<[usize]>, seed: u64) -> Result<Self> {
        let mut draw = Distribution::Uniform.sampler(seed);
        Self::from_fn(device, shape, |_| draw())
    }

    /// Normal values whose mean is 0 and whose mean squared magnitude is 1, drawn as those of
    /// [`random_uniform`](Self::random_uniform) are.
    pub fn random_normal(device: &Device, shape: impl AsRef<[usize]>, seed: u64) -> Result<Self> {
        let mut draw = Distribution::Normal.sampler(seed);
        Self::from_fn(device, shape, |_| draw())
    }
}

/// Joins tensors along an axis, in which alone their shapes may differ.
///
/// ```
/// # use tensor_ops::{Device, Tensor, concatenate};
/// let a = Tensor::from_slice(&Device::cpu(), [2, 1], &[1.0, 2.0])?;
/// assert_eq!(concatenate([&a, &a], 1)?.to_vec()?, [1.0, 1.0, 2.0, 2.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[doc(alias = "cat")]
pub fn concatenate<O: OperandKind>(
    operands: impl Operands<O>,
    axis: usize,
) -> Result<Tensor<O::Element>> {
    Eager::op(
        &Op::Concatenate(Concatenate { axis }),
        &List::of(&operands),
        &[],
    )
    .allocate()
}
