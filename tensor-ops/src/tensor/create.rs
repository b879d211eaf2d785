//! Tensors that are made from numbers or from other tensors.

use super::blocks::blocks;
use super::eager::Eager;
use super::operand::List;
use crate::backend::Contents;
use crate::base::layout::Layout;
use crate::ir::Rule;
use crate::ops::Op;
use crate::ops::concatenate::Concatenate;
use crate::ops::generate::{Generate, Generator};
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
        Self::generate(device, Generate::identity(extent, T::DTYPE))
    }

    /// `start`, `start + step` and so on, up to but without `stop`. The values are computed in f64.
    ///
    /// ```
    /// # use tensor_ops::{Device, Tensor};
    /// assert_eq!(Tensor::<f32>::arange(&Device::best(), 1.0, 2.0, 0.5)?.to_vec()?, [1.0, 1.5]);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn arange(device: &Device, start: f64, stop: f64, step: f64) -> Result<Self> {
        Self::generate(device, Generate::arange(start, stop, step, T::DTYPE)?)
    }

    /// `len` evenly spaced values from `start` to `stop`, both included. They are computed in f64.
    pub fn linspace(device: &Device, start: f64, stop: f64, len: usize) -> Result<Self> {
        Self::generate(device, Generate::linspace(start, stop, len, T::DTYPE)?)
    }

    fn generate(device: &Device, (op, scalars): Generator) -> Result<Self> {
        Eager::op(&op, &[], &scalars).allocate_on(device)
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

    /// Values that are uniform between 0 and 1, in both parts if they are complex. A seed gives
    /// the same on every device.
    pub fn random_uniform(device: &Device, shape: impl AsRef<[usize]>, seed: u64) -> Result<Self> {
        Self::generate(
            device,
            Generate::random(Rule::Uniform, shape.as_ref(), T::DTYPE, seed),
        )
    }

    /// Normal values whose mean is 0 and whose mean squared magnitude is 1, and which a seed
    /// fixes to within rounding on every device.
    pub fn random_normal(device: &Device, shape: impl AsRef<[usize]>, seed: u64) -> Result<Self> {
        Self::generate(
            device,
            Generate::random(Rule::Normal, shape.as_ref(), T::DTYPE, seed),
        )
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
