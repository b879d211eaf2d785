//! Element-wise operations and reductions.

use super::{Graph, Lazy, OperationId, OperationKind, Value};
use crate::base::Scalar;
use crate::ir::Formula;
use crate::ops::concatenate::Concatenate;
use crate::ops::reduce::Fold;
use crate::ops::{Op, View};
use crate::{Axes, BinaryOp, Element, Promote, Reduction, Result, UnaryOp};
use OperationKind::ElementWise;

impl Graph {
    /// A tensor with `value` everywhere. With the shape `[]` it is a constant for [`binary`](Self::binary).
    pub fn full<T: Element>(&mut self, shape: impl AsRef<[usize]>, value: T) -> Result<Value<T>> {
        let out = self.temporary(shape.as_ref(), T::DTYPE)?;
        let (whole, op) = (self.whole(&out), Op::fill(T::DTYPE));
        let value = [Scalar::of(value)];
        self.update((ElementWise, "fill"), op, vec![], vec![out], &value)?;
        Ok(whole)
    }

    /// A packed copy, which later updates of `value` do not change.
    pub fn to_tensor<T: Element>(&mut self, value: Value<T>) -> Result<Value<T>> {
        let copy = self.copied(&self.view(value)?.clone())?;
        Ok(self.whole(&copy))
    }

    pub(super) fn copied(&mut self, view: &View) -> Result<View> {
        let op = Op::cast(view.dtype, view.dtype);
        let mut results = self.produce((ElementWise, "copy"), op, vec![view.clone()])?;
        Ok(results.remove(0))
    }

    /// Rounds to another element type. A complex number gives its real part to a real type.
    pub fn cast<U: Element, T: Element>(&mut self, value: Value<T>) -> Result<Value<U>> {
        let op = Op::cast(T::DTYPE, U::DTYPE);
        self.compute((ElementWise, "cast"), op, self.views(&[value])?)
    }

    /// `function(x)` for each element.
    pub fn unary<T: Element>(&mut self, function: UnaryOp, x: Value<T>) -> Result<Value<T>> {
        let op = Op::map(&[T::DTYPE], |formula| formula.unary(function, 0));
        self.compute((ElementWise, &function.to_string()), op, self.views(&[x])?)
    }

    /// `function(x, y)` for each pair of elements, broadcast as in NumPy.
    ///
    /// One operand may be real and the other complex; see [`Promote`].
    pub fn binary<T: Promote<U>, U: Element>(
        &mut self,
        function: BinaryOp,
        x: Value<T>,
        y: Value<U>,
    ) -> Result<Value<T::Output>> {
        let op = Op::map(&[T::DTYPE, U::DTYPE], |own| own.binary(function, 0, 1));
        let inputs = vec![self.view(x)?.clone(), self.view(y)?.clone()];
        self.compute((ElementWise, &function.to_string()), op, inputs)
    }

    /// `then` where `condition` is not zero, and `otherwise` elsewhere, broadcast as in NumPy.
    #[doc(alias = "where")]
    pub fn choose<T: Element>(
        &mut self,
        condition: Value<T>,
        then: Value<T>,
        otherwise: Value<T>,
    ) -> Result<Value<T>> {
        let op = Op::map(&[T::DTYPE; 3], |formula| formula.select(0, 1, 2));
        let inputs = self.views(&[condition, then, otherwise])?;
        self.compute((ElementWise, "choose"), op, inputs)
    }

    /// `target = value`, broadcast to the target's shape. The two may overlap.
    pub fn assign<T: Element>(
        &mut self,
        target: Value<T>,
        value: impl Into<Lazy<T>>,
    ) -> Result<OperationId> {
        let value = self.eval(value)?;
        let outputs = vec![self.writable("assign", target)?];
        let (op, inputs) = (Op::cast(T::DTYPE, T::DTYPE), self.views(&[value])?);
        self.update((ElementWise, "assign"), op, inputs, outputs, &[])
    }

    /// `y += alpha · x`, with `alpha` and `x` broadcast to the shape of `y`.
    pub fn axpy<T: Element>(
        &mut self,
        y: Value<T>,
        alpha: Value<T>,
        x: Value<T>,
    ) -> Result<OperationId> {
        let (outputs, inputs) = (vec![self.writable("axpy", y)?], self.views(&[y, alpha, x])?);
        let op = Op::map(&[T::DTYPE; 3], |formula| formula.axpy([0, 1, 2]));
        self.update((ElementWise, "axpy"), op, inputs, outputs, &[])
    }

    /// Joins values along an axis. Their other extents must agree.
    pub fn concatenate<T: Element>(
        &mut self,
        values: impl AsRef<[Value<T>]>,
        axis: usize,
    ) -> Result<Value<T>> {
        let op = Op::Concatenate(Concatenate { axis });
        let inputs = self.views(values.as_ref())?;
        self.compute((ElementWise, "concatenate"), op, inputs)
    }

    /// Reduces over `axes`, which the result lacks.
    pub fn reduce<T: Element>(
        &mut self,
        reduction: Reduction,
        x: Value<T>,
        axes: impl Axes,
    ) -> Result<Value<T>> {
        self.fold(Fold::Plain(reduction), x, axes, false)
    }

    /// As [`reduce`](Self::reduce), but the result keeps `axes`, with extent 1.
    pub fn reduce_keep<T: Element>(
        &mut self,
        reduction: Reduction,
        x: Value<T>,
        axes: impl Axes,
    ) -> Result<Value<T>> {
        self.fold(Fold::Plain(reduction), x, axes, true)
    }

    /// The mean over `axes`, which the result lacks.
    pub fn mean<T: Element>(&mut self, x: Value<T>, axes: impl Axes) -> Result<Value<T>> {
        self.fold(Fold::Mean, x, axes, false)
    }

    /// As [`mean`](Self::mean), but the result keeps `axes`, with extent 1.
    pub fn mean_keep<T: Element>(&mut self, x: Value<T>, axes: impl Axes) -> Result<Value<T>> {
        self.fold(Fold::Mean, x, axes, true)
    }

    /// As [`dot`](crate::dot).
    pub fn dot<T: Element>(&mut self, x: Value<T>, y: Value<T>) -> Result<Value<T>> {
        let (op, inputs) = (Op::dot(T::DTYPE), self.views(&[x, y])?);
        self.compute((OperationKind::Reduction, "dot"), op, inputs)
    }

    /// As [`norm`](crate::norm).
    pub fn norm<T: Element>(&mut self, x: Value<T>) -> Result<Value<T::Real>> {
        self.fold(Fold::Norm, x, .., false)
    }

    fn fold<T: Element, U>(
        &mut self,
        fold: Fold,
        x: Value<T>,
        axes: impl Axes,
        keep: bool,
    ) -> Result<Value<U>> {
        let name = match fold {
            Fold::Plain(reduction) => reduction.to_string(),
            Fold::Mean => "mean".to_owned(),
            Fold::Norm => "norm".to_owned(),
            Fold::Dot => "dot".to_owned(),
        };
        let op = Op::reduce(Formula::over([T::DTYPE]), fold, axes.list(), keep);
        self.compute((OperationKind::Reduction, &name), op, self.views(&[x])?)
    }
}
