//! Tensors whose shapes the compiler checks.

mod batch;
mod shape;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::{
    AsOperand, BinaryOp, Device, Element, Error, Expr, Operand, Result, Tensor, TensorView,
    TensorViewMut, UnaryOp, einsum,
};

pub use batch::Batch;
pub use shape::{Shape, Shape1, Shape2, Shape3, Shape4, Tensor1, Tensor2, Tensor3, Tensor4};

/// A [`Tensor`], [`TensorView`] or [`TensorViewMut`] that is known to have the shape `S`.
///
/// It dereferences to that dynamic form and is an operand like it. `try_from` converts back.
///
/// ```
/// use tensor_ops::{Device, Tensor2};
///
/// let device = Device::best();
/// let a = Tensor2::<f32, 2, 3>::with_initializer(&device, |[i, j]| (i + j) as f32)?;
/// let gram: Tensor2<f32, 2, 2> = a.matmul(&a.transpose()?)?;
/// assert_eq!(gram.to_vec()?, [5.0, 8.0, 8.0, 14.0]);
/// assert_eq!(Tensor2::<f32, 2, 3>::BYTES, 24);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Clone)]
pub struct Fixed<D, S> {
    dynamic: D,
    shape: PhantomData<S>,
}

/// A read-only view with a fixed shape.
pub type FixedView<'a, T, S> = Fixed<TensorView<'a, T>, S>;
/// A writable view with a fixed shape.
pub type FixedViewMut<'a, T, S> = Fixed<TensorViewMut<'a, T>, S>;

impl<D, S> Fixed<D, S> {
    /// `dynamic` has the shape `S`.
    fn known(dynamic: D) -> Self {
        let shape = PhantomData;
        Self { dynamic, shape }
    }

    /// The same tensor or view, with its shape known only at run time.
    pub fn into_dynamic(self) -> D {
        self.dynamic
    }
}

macro_rules! arithmetic {
    ($($name:ident $op:ident $sign:literal),+) => {$(
        #[doc = concat!("`self ", $sign, " other`, element by element.")]
        pub fn $name(&self, other: &Fixed<impl AsOperand<Element = T>, S>) -> Result<Fixed<Tensor<T>, S>> {
            self.binary(BinaryOp::$op, other)
        }
    )+};
}

impl<T: Element, D: AsOperand<Element = T>, S: Shape> Fixed<D, S> {
    /// The number of elements.
    pub const LEN: usize = S::LEN;
    /// The size of the elements in bytes.
    pub const BYTES: usize = S::LEN * size_of::<T>();

    /// A view of the whole.
    pub fn view(&self) -> FixedView<'_, T, S> {
        Fixed::known(self.as_operand().view())
    }

    /// A packed copy on the same device, in its pool.
    pub fn try_clone(&self) -> Result<Fixed<Tensor<T>, S>> {
        self.as_operand().view().to_tensor().map(Fixed::known)
    }

    /// A packed copy on `device`.
    pub fn to_device(&self, device: &Device) -> Result<Fixed<Tensor<T>, S>> {
        self.as_operand().view().to_device(device).map(Fixed::known)
    }

    /// Applies a function to each element.
    pub fn unary(&self, op: UnaryOp) -> Result<Fixed<Tensor<T>, S>> {
        Expr::from(self).unary(op).eval().map(Fixed::known)
    }

    /// Applies a function to each pair of elements.
    pub fn binary(
        &self,
        op: BinaryOp,
        other: &Fixed<impl AsOperand<Element = T>, S>,
    ) -> Result<Fixed<Tensor<T>, S>> {
        Expr::from(self).binary(op, other).eval().map(Fixed::known)
    }

    arithmetic!(add Add "+", sub Subtract "−", mul Multiply "·", div Divide "/");
}

impl<T: Element, D: AsOperand<Element = T>, const M: usize, const K: usize> Fixed<D, Shape2<M, K>> {
    /// The matrix product.
    pub fn matmul<const N: usize>(
        &self,
        other: &Fixed<impl AsOperand<Element = T>, Shape2<K, N>>,
    ) -> Result<Tensor2<T, M, N>> {
        einsum("ik,kj->ij", [self.as_operand(), other.as_operand()]).map(Fixed::known)
    }

    /// The product with a vector.
    pub fn matvec(
        &self,
        vector: &Fixed<impl AsOperand<Element = T>, Shape1<K>>,
    ) -> Result<Tensor1<T, M>> {
        einsum("ik,k->i", [self.as_operand(), vector.as_operand()]).map(Fixed::known)
    }

    /// The transpose, as a view.
    pub fn transpose(&self) -> Result<FixedView<'_, T, Shape2<K, M>>> {
        self.as_operand().view().permute([1, 0]).map(Fixed::known)
    }
}

impl<T: Element, S: Shape> Fixed<Tensor<T>, S> {
    /// Zeros, from the device's pool. [`Device::new_pool`] makes a pool with a limit.
    pub fn new(device: &Device) -> Result<Self> {
        Tensor::zeros(device, S::EXTENTS).map(Self::known)
    }

    /// Calls `value` on the host with the indices of each element, in row-major order.
    pub fn with_initializer(device: &Device, mut value: impl FnMut(S::Index) -> T) -> Result<Self> {
        let tensor = Tensor::from_fn(device, S::EXTENTS, |indices| {
            let mut index = S::Index::default();
            index.as_mut().copy_from_slice(indices);
            value(index)
        });
        tensor.map(Self::known)
    }

    /// Copies values, in row-major order, to a device.
    pub fn from_slice(device: &Device, values: &[T]) -> Result<Self> {
        Tensor::from_slice(device, S::EXTENTS, values).map(Self::known)
    }

    /// Replaces every element with values from the host, in row-major order.
    pub fn copy_from_slice(&mut self, values: &[T]) -> Result<()> {
        self.dynamic.copy_from_slice(values)
    }
}

macro_rules! writable {
    ($($dynamic:ty),+) => {$(
        impl<T: Element, S: Shape> Fixed<$dynamic, S> {
            /// A writable view of the whole.
            pub fn view_mut(&mut self) -> FixedViewMut<'_, T, S> {
                Fixed::known(self.dynamic.view_mut())
            }

            /// Copies the elements of `other`, which is on the same device.
            pub fn assign(&mut self, other: &Fixed<impl AsOperand<Element = T>, S>) -> Result<()> {
                self.dynamic.assign(other)
            }

            /// The memory, as a writable argument of a kernel; see [`Tensor::as_cuda_mut`].
            #[cfg(feature = "cuda")]
            pub fn as_cuda_mut(&mut self) -> Result<cuda_safe::ViewMut<'_, T::Bits>> {
                self.dynamic.as_cuda_mut()
            }
        }

        impl<'a, T: Element, S> From<&'a mut Fixed<$dynamic, S>> for TensorViewMut<'a, T> {
            fn from(fixed: &'a mut Fixed<$dynamic, S>) -> Self {
                fixed.dynamic.view_mut()
            }
        }
    )+};
}

writable!(Tensor<T>, TensorViewMut<'_, T>);

macro_rules! checked {
    ($([$($lifetime:lifetime)?] $dynamic:ty),+) => {$(
        impl<$($lifetime,)? T: Element, S: Shape> TryFrom<$dynamic> for Fixed<$dynamic, S> {
            type Error = Error;

            fn try_from(dynamic: $dynamic) -> Result<Self> {
                let (expected, found) = (S::EXTENTS, dynamic.shape());
                if found != expected {
                    bail!(ShapeMismatch { expected: expected, found: found }:
                        "shape {found:?} is not the fixed shape {expected:?}");
                }
                Ok(Self::known(dynamic))
            }
        }
    )+};
}

checked!([] Tensor<T>, ['a] TensorView<'a, T>, ['a] TensorViewMut<'a, T>);

impl<D, S> Deref for Fixed<D, S> {
    type Target = D;

    fn deref(&self) -> &D {
        &self.dynamic
    }
}

impl<D: AsOperand, S> AsOperand for Fixed<D, S> {
    type Element = D::Element;

    fn as_operand(&self) -> Operand<'_, D::Element> {
        self.dynamic.as_operand()
    }
}

impl<D: fmt::Debug, S> fmt::Debug for Fixed<D, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dynamic.fmt(f)
    }
}

impl<D: fmt::Display, S> fmt::Display for Fixed<D, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dynamic.fmt(f)
    }
}
