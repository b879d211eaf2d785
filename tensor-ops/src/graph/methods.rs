//! The operators and methods of a graph's values, which are those of tensors.

use std::ops::RangeBounds;

use super::lazy::Recorder;
use super::{Graph, Lazy, Value};
use crate::base::Scalar;
use crate::ir::{Formula, Node};
use crate::ops::Op;
use crate::ops::builder::Builder;
use crate::ops::reduce::Fold;
use crate::tensor::catalogue::{
    all_operators, formula_methods, from_integers, number_operators, operation_methods, reductions,
};
use crate::{Axes, BinaryOp, Element, Promote, Reduction, Result, UnaryOp};

impl<T: Element> Lazy<T> {
    /// A host scalar. An `f64`, or an integer of type `T`, also converts to one.
    pub fn scalar(value: T) -> Self {
        let mut formula = Formula::default();
        formula.push(Node::Scalar(0), T::DTYPE);
        Self::constant(formula, Scalar::of(value))
    }

    fn lazy(&self) -> Self {
        self.clone()
    }

    fn inverted(self) -> Self {
        Self::call(
            "not",
            Op::map(&[T::DTYPE], |formula| formula.not(0)),
            vec![self.0],
        )
    }

    fn mixed<U: Element, V: Element>(self, op: BinaryOp, other: Lazy<U>) -> Lazy<V> {
        Lazy::call(
            op,
            Op::map(&[T::DTYPE, U::DTYPE], |formula| formula.binary(op, 0, 1)),
            vec![self.0, other.0],
        )
    }

    fn fold<U: Element>(self, name: &str, fold: Fold, axes: impl Axes, keep: bool) -> Lazy<U> {
        Lazy::call(
            name,
            Op::reduce(Formula::over([T::DTYPE]), fold, axes.list(), keep),
            vec![self.0],
        )
    }
}

impl<T: Element> Value<T> {
    fn lazy(&self) -> Lazy<T> {
        Lazy::from(*self)
    }
}

impl<T: Element> From<f64> for Lazy<T> {
    fn from(value: f64) -> Self {
        let mut formula = Formula::default();
        let value = formula.number(value, T::DTYPE);
        Self::constant(formula, value)
    }
}

from_integers!(Lazy<T>);

macro_rules! reduction {
    ($reduce:ident $keep:ident $what:literal $fold:expr) => {
        #[doc = concat!("The ", $what, " over `axes`, which the result lacks.")]
        pub fn $reduce(&self, axes: impl Axes) -> Lazy<T> {
            self.lazy().fold(stringify!($reduce), $fold, axes, false)
        }

        #[doc = concat!("The ", $what, " over `axes`, which the result keeps with extent 1.")]
        pub fn $keep(&self, axes: impl Axes) -> Lazy<T> {
            self.lazy().fold(stringify!($reduce), $fold, axes, true)
        }
    };
}

macro_rules! deferred {
    (@ $type:ty; $($(#[$about:meta])* fn $name:ident[$($operand:ident: $element:ty),*]($($setting:tt)*) -> $result:ty = $op:expr;)+) => {
        impl<T: Element> $type {
            formula_methods!(self: &Self => self.lazy(), Lazy<T>, Lazy<bool>);
            reductions!(reduction);

            $($(#[$about])*
            pub fn $name(&self, $($operand: impl Into<Lazy<$element>>,)* $($setting)*) -> Lazy<$result> {
                Lazy::call(stringify!($name), $op.into(), vec![self.lazy().0 $(, $operand.into().0)*])
            })+

            /// As [`Tensor::top_k`](crate::Tensor::top_k).
            pub fn top_k(&self, k: usize, axis: usize) -> (Lazy<T>, Lazy<i64>) {
                let both = Lazy::<T>::call("top_k", Composition::TopK { k, axis }.into(), vec![self.lazy().0]);
                (both.part(0), both.part(1))
            }

            /// The elements where `mask` holds, and their number. Shapes are static, so zeros follow them.
            pub fn masked_select(&self, mask: impl Into<Lazy<bool>>) -> (Lazy<T>, Lazy<i64>) {
                let both = Lazy::<T>::call("masked_select", Composition::MaskedSelect.into(), vec![self.lazy().0, mask.into().0]);
                (both.part(0), both.part(1))
            }

            /// As [`Expr::unary`](crate::Expr::unary).
            pub fn unary(&self, op: UnaryOp) -> Lazy<T> {
                Lazy::call(op, Op::map(&[T::DTYPE], |formula| formula.unary(op, 0)), vec![self.lazy().0])
            }

            /// As [`Expr::binary`](crate::Expr::binary).
            pub fn binary(&self, op: BinaryOp, other: impl Into<Lazy<T>>) -> Lazy<T> {
                self.lazy().mixed(op, other.into())
            }

            /// As [`Expr::choose`](crate::Expr::choose).
            pub fn choose(&self, then: impl Into<Lazy<T>>, otherwise: impl Into<Lazy<T>>) -> Lazy<T> {
                let op = Op::map(&[T::DTYPE; 3], |formula| formula.select(0, 1, 2));
                Lazy::call("choose", op, vec![self.lazy().0, then.into().0, otherwise.into().0])
            }

            /// As [`Expr::cast`](crate::Expr::cast).
            pub fn cast<U: Element>(&self) -> Lazy<U> {
                Lazy::call("cast", Op::cast(T::DTYPE, U::DTYPE), vec![self.lazy().0])
            }

            /// The magnitude of each element, as a real number.
            pub fn abs(&self) -> Lazy<T::Real> {
                self.unary(UnaryOp::Abs).cast()
            }

            /// As [`norm`](crate::norm).
            pub fn norm(&self) -> Lazy<T::Real> {
                self.lazy().fold("norm", Fold::Norm, .., false)
            }

            /// The complex conjugate.
            pub fn conj(&self) -> Lazy<T> {
                self.lazy().viewed(|layout| {
                    layout.conjugate ^= T::DTYPE.is_complex();
                    Ok(())
                })
            }

            /// The same elements, as a constant to [`Graph::gradient`].
            #[doc(alias = "detach")]
            pub fn stop_gradient(&self) -> Lazy<T> {
                Lazy::new(vec![self.lazy().0], |graph, inputs| {
                    let copy = graph.copied(&inputs[0].entries())?;
                    graph.operations.last_mut().expect("it was just added").stops = true;
                    Ok(vec![crate::ops::View { pattern: inputs[0].pattern.clone(), ..copy }])
                })
            }

            /// As [`einsum`](crate::einsum), with this as the first operand.
            pub fn einsum(&self, einsum: &crate::Einsum, others: impl IntoIterator<Item: Into<Lazy<T>>>) -> Lazy<T> {
                let (einsum, others) = (einsum.clone(), others.into_iter().map(|other| other.into().0));
                Lazy::new([self.lazy().0].into_iter().chain(others).collect(), move |graph, inputs| {
                    Ok(vec![<dyn Builder>::einsum(&mut Recorder(graph, &einsum.to_string()), einsum.clone(), &Vec::from_iter(&inputs))?])
                })
            }

            /// As [`Graph::permute`].
            pub fn permute(&self, axes: impl AsRef<[usize]>) -> Lazy<T> {
                let axes = axes.as_ref().to_vec();
                self.lazy().viewed(move |layout| layout.permute(&axes))
            }

            /// As [`Graph::slice`].
            pub fn slice(&self, axis: usize, range: impl RangeBounds<usize>, step: usize) -> Lazy<T> {
                let range = (range.start_bound().cloned(), range.end_bound().cloned());
                self.lazy().viewed(move |layout| layout.slice(axis, range, step))
            }

            /// As [`Graph::select`].
            pub fn select(&self, axis: usize, index: usize) -> Lazy<T> {
                self.lazy().viewed(move |layout| layout.select(axis, index))
            }

            /// As [`Graph::reverse`].
            pub fn reverse(&self, axis: usize) -> Lazy<T> {
                self.lazy().viewed(move |layout| layout.reverse(axis))
            }

            /// As [`Graph::diagonal`].
            pub fn diagonal(&self, first: usize, second: usize) -> Lazy<T> {
                self.lazy().viewed(move |layout| layout.diagonal(first, second))
            }

            /// As [`Graph::broadcast`].
            pub fn broadcast(&self, shape: impl AsRef<[usize]>) -> Lazy<T> {
                let shape = shape.as_ref().to_vec();
                self.lazy().viewed(move |layout| layout.broadcast(&shape, T::DTYPE))
            }

            /// The same elements under another shape: a view, or a copy if no strides can express that.
            pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Lazy<T> {
                let shape = shape.as_ref().to_vec();
                Lazy::new(vec![self.lazy().0], move |graph, mut inputs| {
                    let value = graph.value_of::<T>(inputs.remove(0));
                    let view = graph.view(value)?.clone();
                    Ok(vec![<dyn Builder>::reshape(&mut Recorder(graph, "reshape"), &view, &shape)?])
                })
            }
        }
    };
    ($($methods:tt)+) => {
        deferred!(@ Value<T>; $($methods)+);
        deferred!(@ Lazy<T>; $($methods)+);
    };
}

operation_methods!(deferred);

macro_rules! operators {
    (@ $trait:ident $method:ident $op:ident, $left:ty; $($right:ty),+) => {$(
        impl<'a, T: Promote<U>, U: Element> std::ops::$trait<$right> for $left {
            type Output = Lazy<T::Output>;

            fn $method(self, right: $right) -> Self::Output {
                self.lazy().mixed(BinaryOp::$op, right.lazy())
            }
        }
    )+};
    ($operand:ty; $($trait:ident $method:ident $op:ident),+) => {$(
        operators!(@ $trait $method $op, $operand; Value<U>, Lazy<U>, &'a Lazy<U>);
        number_operators!($trait $method $op, $operand, Lazy<T>);
    )+};
}

all_operators!(operators, Value<T>, Lazy<T>);
all_operators!(operators, Lazy<T>, Lazy<T>);
all_operators!(operators, &'a Lazy<T>, Lazy<T>);

impl Graph {
    /// As [`stack`](crate::stack).
    pub fn stack<T: Element>(
        &mut self,
        values: impl IntoIterator<Item: Into<Lazy<T>>>,
        axis: usize,
    ) -> Result<Value<T>> {
        let parts = values.into_iter().map(|value| value.into().0).collect();
        self.eval(Lazy::<T>::call(
            "stack",
            Composition::Stack { axis }.into(),
            parts,
        ))
    }
}
