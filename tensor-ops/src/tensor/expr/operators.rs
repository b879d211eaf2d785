//! The arithmetic operators, which build an [`Expr`].

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::Expr;
use crate::{
    AsOperand, BinaryOp, Complex32, Complex64, Element, Promote, Tensor, TensorView, UnaryOp,
};

/// Implements the operators for a kind of operand with elements of type `T`. A formula of it and of
/// something that borrows nothing lives for `$life`.
macro_rules! operators {
    (@mixed $trait:ident $method:ident $op:ident, [$($name:ident: $bound:ident)?] $life:lifetime,
        $left:ty: $x:ty, $right:ty: $y:ty, $other:ty) => {
        impl<'a, T: Promote<$other>, $($name: $bound)?> $trait<$right> for $left {
            type Output = Expr<$life, T::Output>;

            fn $method(self, right: $right) -> Self::Output {
                Expr::<$x>::from(self).mixed(BinaryOp::$op, Expr::<$y>::from(right))
            }
        }
    };
    ($operand:ty, $life:lifetime) => {
        operators!($operand, $life, Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);

        impl<'a, T: Element> Neg for $operand {
            type Output = Expr<$life, T>;

            fn neg(self) -> Self::Output {
                Expr::from(self).unary(UnaryOp::Negate)
            }
        }
    };
    ($operand:ty, $life:lifetime, $($trait:ident $method:ident $op:ident),+) => {$(
        operators!(@mixed $trait $method $op, [U: Element] 'a, $operand: T, Expr<'a, U>: U, U);
        operators!(@mixed $trait $method $op, [O: AsOperand] 'a, $operand: T, &'a O: O::Element, O::Element);
        operators!(@mixed $trait $method $op, [U: Element] 'a, $operand: T, TensorView<'a, U>: U, U);
        operators!(@mixed $trait $method $op, [U: Element] $life, $operand: T, Tensor<U>: U, U);
        operators!(@mixed $trait $method $op, [] $life, $operand: T, Complex32: Complex32, Complex32);
        operators!(@mixed $trait $method $op, [] $life, $operand: T, Complex64: Complex64, Complex64);
        operators!(@mixed $trait $method $op, [] $life, Complex32: Complex32, $operand: T, Complex32);
        operators!(@mixed $trait $method $op, [] $life, Complex64: Complex64, $operand: T, Complex64);

        impl<'a, T: Element> $trait<f64> for $operand {
            type Output = Expr<$life, T>;

            fn $method(self, right: f64) -> Self::Output {
                Expr::from(self).binary(BinaryOp::$op, right)
            }
        }

        impl<'a, T: Element> $trait<$operand> for f64 {
            type Output = Expr<$life, T>;

            fn $method(self, right: $operand) -> Self::Output {
                Expr::from(self).binary(BinaryOp::$op, right)
            }
        }
    )+};
}

operators!(Expr<'a, T>, 'a);
operators!(&'a Tensor<T>, 'a);
operators!(&'a TensorView<'_, T>, 'a);
operators!(TensorView<'a, T>, 'a);
operators!(Tensor<T>, 'static);
