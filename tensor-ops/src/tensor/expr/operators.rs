//! The arithmetic operators, which build an [`Expr`].

use super::Expr;
use crate::tensor::catalogue::{all_operators, number_operators};
use crate::{
    AsOperand, BinaryOp, Complex32, Complex64, Element, Promote, Tensor, TensorView, UnaryOp,
};

/// Implements the operators for a kind of operand with elements of type `T`. A formula of it and of
/// something that borrows nothing lives for `$life`.
macro_rules! operators {
    (@mixed $trait:ident $method:ident $op:ident, [$($name:ident: $bound:ident)?] $life:lifetime,
        $left:ty: $x:ty, $right:ty: $y:ty, $other:ty) => {
        impl<'a, T: Promote<$other>, $($name: $bound)?> std::ops::$trait<$right> for $left {
            type Output = Expr<$life, T::Output>;

            fn $method(self, right: $right) -> Self::Output {
                Expr::<$x>::from(self).mixed(BinaryOp::$op, Expr::<$y>::from(right))
            }
        }
    };
    ($operand:ty, $life:lifetime; $($trait:ident $method:ident $op:ident),+) => {$(
        operators!(@mixed $trait $method $op, [U: Element] 'a, $operand: T, Expr<'a, U>: U, U);
        operators!(@mixed $trait $method $op, [O: AsOperand] 'a, $operand: T, &'a O: O::Element, O::Element);
        operators!(@mixed $trait $method $op, [U: Element] 'a, $operand: T, TensorView<'a, U>: U, U);
        operators!(@mixed $trait $method $op, [U: Element] $life, $operand: T, Tensor<U>: U, U);
        operators!(@mixed $trait $method $op, [] $life, $operand: T, Complex32: Complex32, Complex32);
        operators!(@mixed $trait $method $op, [] $life, $operand: T, Complex64: Complex64, Complex64);
        operators!(@mixed $trait $method $op, [] $life, Complex32: Complex32, $operand: T, Complex32);
        operators!(@mixed $trait $method $op, [] $life, Complex64: Complex64, $operand: T, Complex64);
        number_operators!($trait $method $op, $operand, Expr<$life, T>);
    )+};
}

all_operators!(operators, Expr<'a, T>, Expr<'a, T>, 'a);
all_operators!(operators, &'a Tensor<T>, Expr<'a, T>, 'a);
all_operators!(operators, &'a TensorView<'_, T>, Expr<'a, T>, 'a);
all_operators!(operators, TensorView<'a, T>, Expr<'a, T>, 'a);
all_operators!(operators, Tensor<T>, Expr<'static, T>, 'static);
