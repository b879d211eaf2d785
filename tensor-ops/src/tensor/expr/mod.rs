//! Element-wise expressions and reductions, run at once as one step.

mod bound;
mod methods;
mod operators;

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeFull;
use std::sync::Arc;

use num_complex::Complex;

use crate::base::Scalar;
use crate::ir::{Formula, Node};
use crate::ops::Op;
use crate::ops::map::Map;
use crate::ops::reduce::Fold;
use crate::tensor::catalogue::from_integers;
use crate::{
    AsOperand, BinaryOp, Element, Reduction, Result, Tensor, TensorView, TensorViewMut, UnaryOp,
};
use bound::{BoundFormula, Leaf};

pub use methods::{AsExpr, dot, norm};

/// An element-wise formula over tensors and host scalars, with elements of type `T`.
///
/// Operators and functions on tensors and views build one, as does [`Tensor::expr`]. Nothing runs
/// until it is [evaluated](Self::eval), [reduced](Self::reduce) or [assigned](Tensor::assign), and
/// then it is one pass over memory. Shapes broadcast as in NumPy, so a tensor of shape `[]` is a
/// scalar that stays on the device. Plans are cached, as those of [`einsum`](crate::einsum) are.
///
/// ```
/// # use tensor_ops::{Device, Tensor};
/// let a = Tensor::from_slice(&Device::cpu(), [2, 2], &[1.0, 4.0, 9.0, 16.0])?;
/// let row = Tensor::from_slice(&Device::cpu(), [2], &[10.0, 20.0])?;
/// assert_eq!((a.sqrt() * 2.0 + &row).eval()?.to_vec()?, [12.0, 24.0, 16.0, 28.0]);
/// assert_eq!((&a - &row).max([0])?.to_vec()?, [-1.0, -4.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
///
/// The operators also combine a complex operand with a real one of its precision; see
/// [`Promote`](crate::Promote). Other types mix through [`cast`](Self::cast).
///
/// Each operation is computed in its own type, whatever follows it, and gives what it gives in a
/// [graph](crate::graph). In f16 and bf16 that is f32: values are rounded to 16 bits only where they
/// are stored, cast or compared. A formula may be of any length. One with over 8 tensors, 8 host
/// scalars or 96 terms takes several passes.
#[derive(Clone)]
#[must_use = "nothing runs until it is evaluated"]
pub struct Expr<'a, T> {
    bound: BoundFormula<'a>,
    element: PhantomData<T>,
}

/// Some axes of a tensor: one number, a list, or `..` for all.
pub trait Axes: sealed::AxisList {}

impl<A: sealed::AxisList> Axes for A {}

mod sealed {
    pub trait AxisList {
        /// The axes, or `None` for all.
        fn list(&self) -> Option<&[usize]>;
    }
}

impl sealed::AxisList for RangeFull {
    fn list(&self) -> Option<&[usize]> {
        None
    }
}

impl sealed::AxisList for usize {
    fn list(&self) -> Option<&[usize]> {
        Some(std::slice::from_ref(self))
    }
}

impl<const N: usize> sealed::AxisList for [usize; N] {
    fn list(&self) -> Option<&[usize]> {
        Some(self)
    }
}

impl sealed::AxisList for &[usize] {
    fn list(&self) -> Option<&[usize]> {
        Some(self)
    }
}

impl<'a, T: Element> Expr<'a, T> {
    fn new(bound: BoundFormula<'a>) -> Self {
        let element = PhantomData;
        Self { bound, element }
    }

    fn of_node(node: Node) -> Self {
        let mut bound = BoundFormula::default();
        bound.formula.push(node, T::DTYPE);
        Self::new(bound)
    }

    fn of_leaf(leaf: Leaf<'a>) -> Self {
        let mut expr = Self::of_node(Node::Input(0));
        expr.bound.leaves.push(leaf);
        expr
    }

    fn of_scalar(value: Scalar) -> Self {
        let mut expr = Self::of_node(Node::Scalar(0));
        expr.bound.scalars.push(value);
        expr
    }

    /// A host scalar. An `f64`, or a complex number of type `T`, also converts to one.
    pub fn scalar(value: T) -> Self {
        Self::of_scalar(Scalar::of(value))
    }

    /// Applies a function to each element.
    pub fn unary(mut self, op: UnaryOp) -> Self {
        self.bound.formula.unary(op, self.bound.formula.last());
        self
    }

    /// Applies a function to each pair of elements. `+`, `-`, `*` and `/` do the same, and also
    /// take a real and a complex operand.
    pub fn binary(self, op: BinaryOp, other: impl Into<Self>) -> Self {
        self.mixed(op, other.into())
    }

    fn inverted(mut self) -> Self {
        self.bound.formula.not(self.bound.formula.last());
        self
    }

    fn mixed<U, V: Element>(self, op: BinaryOp, other: Expr<'a, U>) -> Expr<'a, V> {
        let parts = [self.bound, other.bound];
        let apply = |formula: &mut Formula, [x, y]: [usize; 2]| formula.binary(op, x, y);
        Expr::new(BoundFormula::join(parts, apply))
    }

    /// `then` where this is not zero, and `otherwise` elsewhere.
    #[doc(alias = "where")]
    pub fn choose(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let parts = [self.bound, then.into().bound, otherwise.into().bound];
        let select = |formula: &mut Formula, [c, x, y]: [usize; 3]| formula.select(c, x, y);
        Self::new(BoundFormula::join(parts, select))
    }

    /// Rounds to another element type, which lets types mix without a copy. A real type takes the
    /// real part of a complex one.
    ///
    /// ```
    /// # use tensor_ops::{Complex64, Device, Tensor};
    /// let real = Tensor::from_slice(&Device::cpu(), [1], &[2.0_f32])?;
    /// let complex = Tensor::from_slice(&Device::cpu(), [1], &[Complex64::I])?;
    /// assert_eq!((&complex * real.expr().cast::<f64>()).eval()?.item()?, Complex64::new(0.0, 2.0));
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn cast<U: Element>(mut self) -> Expr<'a, U> {
        self.bound.formula.cast(self.bound.formula.last(), U::DTYPE);
        Expr::new(self.bound)
    }

    /// The magnitude of each element, as a real number.
    pub fn abs(self) -> Expr<'a, T::Real> {
        let magnitude = self.unary(UnaryOp::Abs);
        match T::DTYPE.is_complex() {
            true => magnitude.cast(),
            false => Expr::new(magnitude.bound),
        }
    }

    /// The complex conjugate.
    pub fn conj(self) -> Self {
        self.unary(UnaryOp::Conjugate)
    }

    fn as_map(&self) -> Op {
        let formula = self.bound.formula.clone();
        Op::Map(Map { formula })
    }

    fn as_fold(&self, fold: Fold, axes: impl Axes, keep: bool) -> Op {
        Op::reduce(self.bound.formula.clone(), fold, axes.list(), keep)
    }

    fn fold<U: Element>(&self, fold: Fold, axes: impl Axes, keep: bool) -> Result<Tensor<U>> {
        self.bound.allocate(&self.as_fold(fold, axes, keep))
    }

    /// Computes a new tensor, on the device of the first tensor in the formula.
    ///
    /// # Errors
    ///
    /// If the shapes do not broadcast, if the tensors are on different devices or there are none,
    /// or if a function of real numbers was given complex ones.
    pub fn eval(&self) -> Result<Tensor<T>> {
        self.bound.allocate(&self.as_map())
    }

    /// Reduces over `axes`, which the result lacks.
    ///
    /// # Errors
    ///
    /// As [`eval`](Self::eval); also if an axis is missing or repeated, or for the greatest or
    /// least of no elements.
    pub fn reduce(&self, reduction: Reduction, axes: impl Axes) -> Result<Tensor<T>> {
        self.fold(Fold::Plain(reduction), axes, false)
    }

    /// As [`reduce`](Self::reduce), into a tensor or writable view of the result's shape.
    pub fn reduce_into<'o>(
        &self,
        reduction: Reduction,
        axes: impl Axes,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        self.bound.check_reads_no_output()?;
        let op = self.as_fold(Fold::Plain(reduction), axes, false);
        self.bound.write(&op, out.into().destination())
    }
}

impl<'a, O: AsOperand> From<&'a O> for Expr<'a, O::Element> {
    fn from(operand: &'a O) -> Self {
        Self::of_leaf(Leaf::Borrowed(operand.as_operand().input))
    }
}

impl<'a, T: Element> From<TensorView<'a, T>> for Expr<'a, T> {
    fn from(view: TensorView<'a, T>) -> Self {
        let layout = Arc::new(view.layout.into_owned());
        Self::of_leaf(Leaf::View(view.device, view.bytes, layout, T::DTYPE))
    }
}

impl<T: Element> From<Tensor<T>> for Expr<'_, T> {
    fn from(tensor: Tensor<T>) -> Self {
        Self::of_leaf(Leaf::Owned(Arc::new(tensor)))
    }
}

/// The number is rounded to `T`. One outside the normal range of f16 stays an f32 beside it. An integer
/// type must hold it exactly.
impl<T: Element> From<f64> for Expr<'_, T> {
    fn from(value: f64) -> Self {
        let mut bound = BoundFormula::default();
        bound.scalars.push(bound.formula.number(value, T::DTYPE));
        Self::new(bound)
    }
}

from_integers!(Expr<'_, T>);

impl<R> From<Complex<R>> for Expr<'_, Complex<R>>
where
    Complex<R>: Element,
{
    fn from(value: Complex<R>) -> Self {
        Self::scalar(value)
    }
}

impl<T: Element> fmt::Debug for Expr<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Expr({} {:?})", T::DTYPE, self.bound.formula.nodes)
    }
}
