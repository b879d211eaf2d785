//! Symmetric tensors as the operands of an einsum. Nothing here has a public path.

use std::borrow::Borrow;

use super::SymmetricTensor;
use crate::tensor::operand::sealed::{ListKind, Listed, OperandList};

/// The kind of the tensors in a tuple.
pub struct Charged<T>(T);

pub trait SymmetricKind<T>: ListKind {
    fn tensor<'s>(entry: Self::Entry<'s>) -> &'s SymmetricTensor<T>
    where
        Self: 's;
}

pub(super) fn listed<'s, T, K: SymmetricKind<T> + 's, L: OperandList<K>>(
    list: &'s L,
) -> Vec<&'s SymmetricTensor<T>> {
    (0..L::operand_count(list))
        .map(|index| K::tensor(L::operand_at(list, index)))
        .collect()
}

macro_rules! kinds {
    ($($kind:ty),+) => {$(
        impl<T> ListKind for $kind {
            type Entry<'s> = &'s SymmetricTensor<T> where Self: 's;
        }

        impl<T> SymmetricKind<T> for $kind {
            fn tensor<'s>(entry: Self::Entry<'s>) -> &'s SymmetricTensor<T> where Self: 's {
                entry
            }
        }
    )+};
}
kinds!(SymmetricTensor<T>, &SymmetricTensor<T>, Charged<T>);

impl<T> Listed for SymmetricTensor<T> {
    fn entry(own: &Self) -> &Self {
        own
    }
}

impl<T> Listed for &SymmetricTensor<T> {
    fn entry(own: &Self) -> &SymmetricTensor<T> {
        own
    }
}

macro_rules! tuples {
    ($(($($place:tt $item:ident),+))+) => {$(
        impl<T, $($item: SymmetricKind<T> + Borrow<SymmetricTensor<T>>),+> OperandList<Charged<T>> for ($($item,)+) {
            fn operand_count(_: &Self) -> usize {
                [$($place),+].len()
            }

            fn operand_at<'s>(list: &'s Self, index: usize) -> &'s SymmetricTensor<T> where Charged<T>: 's {
                [$(list.$place.borrow()),+][index]
            }
        }
    )+};
}
tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D) (0 A, 1 B, 2 C, 3 D, 4 E) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F)
    (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F, 6 G, 7 H));
