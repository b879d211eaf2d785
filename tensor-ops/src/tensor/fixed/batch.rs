//! Any number of items of one fixed shape.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use super::{Fixed, FixedView, FixedViewMut, Shape, Shape2};
use crate::{
    AsOperand, BinaryOp, Device, Element, Error, Operand, Result, Tensor, TensorViewMut, UnaryOp,
    einsum,
};

/// One tensor whose first axis has a run-time length, and whose other axes have the shape `S`.
///
/// It dereferences to that tensor, and `try_from` converts back.
pub struct Batch<T, S> {
    items: Tensor<T>,
    shape: PhantomData<S>,
}

impl<T: Element, S: Shape> Batch<T, S> {
    /// `count` items of zeros.
    pub fn new(device: &Device, count: usize) -> Result<Self> {
        Tensor::zeros(device, [&[count], S::EXTENTS].concat())?.try_into()
    }

    /// The number of items.
    pub fn count(&self) -> usize {
        self.items.shape()[0]
    }

    /// A view of one item.
    pub fn get(&self, index: usize) -> Result<FixedView<'_, T, S>> {
        self.items.view().select(0, index).map(Fixed::known)
    }

    /// A writable view of one item.
    pub fn get_mut(&mut self, index: usize) -> Result<FixedViewMut<'_, T, S>> {
        self.items.view_mut().select(0, index).map(Fixed::known)
    }

    /// A writable view of all items.
    pub fn view_mut(&mut self) -> TensorViewMut<'_, T> {
        self.items.view_mut()
    }

    /// A copy on `device`, which may be the batch's own.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        self.items.to_device(device)?.try_into()
    }

    /// The tensor of all items.
    pub fn into_dynamic(self) -> Tensor<T> {
        self.items
    }

    /// Applies a function to each element.
    pub fn unary(&self, op: UnaryOp) -> Result<Self> {
        self.items.expr().unary(op).eval()?.try_into()
    }

    /// Applies a function to each pair of elements. The counts are equal, or one of them is 1.
    pub fn binary(&self, op: BinaryOp, other: &Self) -> Result<Self> {
        self.items.expr().binary(op, other).eval()?.try_into()
    }
}

impl<T: Element, const M: usize, const K: usize> Batch<T, Shape2<M, K>> {
    /// The product of each pair of matrices. The counts are equal, or one of them is 1.
    pub fn matmul<const N: usize>(
        &self,
        other: &Batch<T, Shape2<K, N>>,
    ) -> Result<Batch<T, Shape2<M, N>>> {
        einsum("bik,bkj->bij", [&self.items, &other.items])?.try_into()
    }

    /// A batch of the transposes, which are copied.
    pub fn transpose(&self) -> Result<Batch<T, Shape2<K, M>>> {
        self.items
            .view()
            .permute([0, 2, 1])?
            .to_tensor()?
            .try_into()
    }
}

impl<T: Element, S: Shape> TryFrom<Tensor<T>> for Batch<T, S> {
    type Error = Error;

    fn try_from(items: Tensor<T>) -> Result<Self> {
        if items.shape().get(1..) != Some(S::EXTENTS) {
            return Err(Error::Shape(format!(
                "shape {:?} is not a batch of the fixed shape {:?}",
                items.shape(),
                S::EXTENTS
            )));
        }
        Ok(Self {
            items,
            shape: PhantomData,
        })
    }
}

impl<T, S> Deref for Batch<T, S> {
    type Target = Tensor<T>;

    fn deref(&self) -> &Tensor<T> {
        &self.items
    }
}

impl<T: Element, S> AsOperand for Batch<T, S> {
    type Element = T;

    fn as_operand(&self) -> Operand<'_, T> {
        self.items.as_operand()
    }
}

impl<T: Element, S> fmt::Debug for Batch<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Batch").field(&self.items).finish()
    }
}
