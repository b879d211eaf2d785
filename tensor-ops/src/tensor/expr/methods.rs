//! The methods of tensors and views that are formulas, and the short names of functions.

use super::Expr;
use super::bound::BoundFormula;
use crate::ir::Node;
use crate::ops::Op;
use crate::ops::reduce::Fold;
use crate::tensor::catalogue::{formula_methods, reductions};
use crate::tensor::eager::Eager;
use crate::tensor::operand::sealed::Sealed;
use crate::{
    AsOperand, Axes, BinaryOp, Element, Reduction, Result, Tensor, TensorView, TensorViewMut,
    UnaryOp,
};

macro_rules! reduction {
    ($reduce:ident $keep:ident $what:literal $fold:expr) => {
        #[doc = concat!("The ", $what, " over `axes`, which the result lacks; see [`Expr::reduce`].")]
        pub fn $reduce(&self, axes: impl Axes) -> Result<Tensor<T>> {
            self.formula().fold($fold, axes, false)
        }

        #[doc = concat!("The ", $what, " over `axes`, which the result keeps with extent 1.")]
        pub fn $keep(&self, axes: impl Axes) -> Result<Tensor<T>> {
            self.formula().fold($fold, axes, true)
        }
    };
}

impl<'a, T: Element> Expr<'a, T> {
    fn formula(&self) -> &Self {
        self
    }

    formula_methods!(self: Self => self, Self, Expr<'a, bool>);
    reductions!(reduction);
}

macro_rules! readable {
    ($($type:ty),+) => {$(
        impl<'a, T: Element> $type {
            /// Starts an element-wise formula.
            pub fn expr(&self) -> Expr<'_, T> {
                self.into()
            }

            fn formula(&self) -> Expr<'_, T> {
                self.into()
            }

            formula_methods!(self: &'a Self => self.expr(), Expr<'a, T>, Expr<'a, bool>);
            reductions!(reduction);

            /// The formula of each element's magnitude, as a real number.
            pub fn abs(&self) -> Expr<'_, T::Real> {
                self.expr().abs()
            }

            /// The formula that [rounds](Expr::cast) to another element type.
            pub fn cast<U: Element>(&self) -> Expr<'_, U> {
                self.expr().cast()
            }

            /// Copies the only element to the host, once the work that writes it is done.
            pub fn item(&self) -> Result<T> {
                if self.layout.len() != 1 {
                    bail!(Shape: "`item` needs exactly one element, but the shape is {:?}",
                        self.shape());
                }
                Ok(self.as_operand().view().to_vec()?[0])
            }
        }
    )+};
}

readable!(Tensor<T>, TensorView<'_, T>, TensorViewMut<'_, T>);

macro_rules! writable {
    ($($type:ty),+) => {$(
        impl<T: Element> $type {
            /// `self = value`, where `value` is a formula, a tensor, a view or a scalar. It broadcasts
            /// to this shape.
            pub fn assign<'a>(&mut self, value: impl Into<Expr<'a, T>>) -> Result<()> {
                let value = value.into();
                value.bound.check_reads_no_output()?;
                self.update(|_| value)
            }

            /// `self = change(self)` in place, in one pass.
            pub fn update<'a>(&mut self, change: impl FnOnce(Expr<'a, T>) -> Expr<'a, T>) -> Result<()> {
                let value = change(Expr::of_node(Node::Previous(0)));
                value.bound.write(&value.as_map(), self.view_mut().destination())
            }

            /// `self += alpha · x`. `alpha` is a host scalar, or a tensor of shape `[]` that stays
            /// on the device.
            pub fn axpy<'a>(&mut self, alpha: impl Into<Expr<'a, T>>, x: impl Into<Expr<'a, T>>) -> Result<()> {
                let parts = |y: Expr<'a, T>| [y.bound, alpha.into().bound, x.into().bound];
                self.update(|y| Expr::new(BoundFormula::join(parts(y), |formula, terms| formula.axpy(terms))))
            }
        }
    )+};
}

writable!(Tensor<T>, TensorViewMut<'_, T>);

/// An [`Expr`], or anything [dense](AsOperand) that starts one.
pub trait AsExpr<T: Element>: Sealed {
    /// Borrows it as a formula.
    fn as_expr(&self) -> Expr<'_, T>;
}

impl<O: AsOperand> AsExpr<O::Element> for O {
    fn as_expr(&self) -> Expr<'_, O::Element> {
        self.into()
    }
}

impl<T> Sealed for Expr<'_, T> {}

impl<T: Element> AsExpr<T> for Expr<'_, T> {
    fn as_expr(&self) -> Expr<'_, T> {
        self.clone()
    }
}

/// `Σ conj(a) · b` over two tensors of one shape. The result has shape `[]` and stays on the device.
#[doc(alias = "vdot")]
pub fn dot<T: Element>(
    a: impl AsOperand<Element = T>,
    b: impl AsOperand<Element = T>,
) -> Result<Tensor<T>> {
    let inputs = [a.as_operand().input, b.as_operand().input];
    Eager::op(&Op::dot(T::DTYPE), &inputs, &[]).allocate()
}

/// `√Σ |a|²` over a tensor or a formula. The result has shape `[]` and stays on the device. It
/// overflows or underflows only if its type cannot hold it.
pub fn norm<T: Element>(a: impl AsExpr<T>) -> Result<Tensor<T::Real>> {
    a.as_expr().fold(Fold::Norm, .., false)
}
