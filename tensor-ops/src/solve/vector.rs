//! What solvers take as a vector.

use crate::ir::sectors::Structure;
use crate::symmetric::SymmetricTensor;
use crate::{AsOperand, Element, Result, Tensor, TensorView};

/// A dense [operand](AsOperand), or a reference to a [`SymmetricTensor`]. A solver's vectors are of the same kind.
pub trait Vector<T: Element>: Flatten<T> {
    /// A [`Tensor`], or a symmetric one.
    type Owned;
    /// The same with complex elements.
    type Complex;

    #[doc(hidden)]
    fn like_complex(&self, values: Tensor<T::Complex>) -> Result<Self::Complex>;

    #[doc(hidden)]
    fn like(&self, values: Tensor<T>) -> Result<Self::Owned>;
}

/// It has no public path, so nothing outside implements it.
pub trait Flatten<T> {
    fn flat(own: &Self) -> Result<Flat<'_, T>>;
}

/// The elements of a vector, and its blocks if it is symmetric.
pub struct Flat<'a, T> {
    pub(super) values: TensorView<'a, T>,
    pub(super) structure: Option<&'a Structure>,
}

impl<O: AsOperand> Flatten<O::Element> for O {
    fn flat(own: &Self) -> Result<Flat<'_, O::Element>> {
        Ok(Flat {
            values: own.as_operand().dense()?,
            structure: None,
        })
    }
}

impl<O: AsOperand> Vector<O::Element> for O {
    type Owned = Tensor<O::Element>;
    type Complex = Tensor<<O::Element as Element>::Complex>;

    fn like_complex(&self, values: Self::Complex) -> Result<Self::Complex> {
        Ok(values)
    }

    fn like(&self, values: Self::Owned) -> Result<Self::Owned> {
        Ok(values)
    }
}

impl<T: Element> Flatten<T> for &SymmetricTensor<T> {
    fn flat(own: &Self) -> Result<Flat<'_, T>> {
        Ok(Flat {
            values: own.values.view(),
            structure: Some(&own.structure),
        })
    }
}

impl<T: Element> Vector<T> for &SymmetricTensor<T> {
    type Owned = SymmetricTensor<T>;
    type Complex = SymmetricTensor<T::Complex>;

    fn like_complex(&self, values: Tensor<T::Complex>) -> Result<Self::Complex> {
        self.with_values(values)
    }

    fn like(&self, values: Tensor<T>) -> Result<Self::Owned> {
        self.with_values(values)
    }
}
