//! The methods of tensors and views that run an operation at once.

use super::catalogue::operation_methods;
use super::eager::Eager;
use super::operand::{Inputs, List};
use crate::ops::Op;
use crate::{
    AsOperand, Axes, Element, OperandKind, Operands, Reduction, Result, Tensor, TensorView,
    TensorViewMut,
};

macro_rules! eager {
    (@ $type:ty; $($(#[$about:meta])* fn $name:ident[$($operand:ident: $element:ty),*]($($setting:tt)*) -> $result:ty = $op:expr;)+) => {
        impl<T: Element> $type {
            $($(#[$about])*
            pub fn $name(&self, $($operand: impl AsOperand<Element = $element>,)* $($setting)*) -> Result<Tensor<$result>> {
                Eager::op(&$op.into(), &[self.as_operand().input $(, $operand.as_operand().input)*], &[]).allocate()
            })+

            /// The `k` greatest elements along `axis`, from the greatest, and their positions.
            pub fn top_k(&self, k: usize, axis: usize) -> Result<(Tensor<T>, Tensor<i64>)> {
                with_integers(Composition::TopK { k, axis }, &[self.as_operand().input])
            }

            /// The elements where `mask` holds, in row-major order. The two broadcast. It waits for their number.
            pub fn masked_select(&self, mask: impl AsOperand<Element = bool>) -> Result<Tensor<T>> {
                let (padded, count) = with_integers(Composition::MaskedSelect, &[self.as_operand().input, mask.as_operand().input])?;
                padded.slice(0, ..count.item()? as usize, 1)?.to_tensor()
            }
        }
    };
    ($($methods:tt)+) => {
        eager!(@ Tensor<T>; $($methods)+);
        eager!(@ TensorView<'_, T>; $($methods)+);
        eager!(@ TensorViewMut<'_, T>; $($methods)+);
    };
}

operation_methods!(eager);

/// Runs an operation whose second result holds integers.
fn with_integers<T: Element>(
    composition: Composition,
    inputs: &dyn Inputs,
) -> Result<(Tensor<T>, Tensor<i64>)> {
    Eager::op(&composition.into(), inputs, &[]).allocate_two()
}

/// Joins tensors of one shape along a new axis.
pub fn stack<O: OperandKind>(parts: impl Operands<O>, axis: usize) -> Result<Tensor<O::Element>> {
    let parts = List::of(&parts);
    if parts.count() == 0 {
        bail!(Shape: "stacking needs at least one tensor");
    }
    Eager::op(&Composition::Stack { axis }.into(), &parts, &[]).allocate()
}
