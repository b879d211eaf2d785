//! Einsums that run at once.

use super::eager::{Eager, Request};
use super::operand::sealed::{ListKind, OperandList};
use super::operand::{Inputs, List};
use crate::base::Scalar;
use crate::ops::composite::Composition;
use crate::ops::contract::{AlphaBeta, PLAIN, Scaling};
use crate::{
    Einsum, EinsumPlan, Element, OperandKind, Operands, Result, SparseMatrix, Tensor, TensorViewMut,
};

/// What an einsum gives for operands of one kind, dense or [symmetric](crate::symmetric). It is always inferred.
pub trait EinsumKind: ListKind + Sized {
    /// The type of the operands' elements.
    type Item: Element;
    /// A [`Tensor`], or a symmetric one.
    type Output;
    /// What an einsum can write to.
    type Target<'o>;
    /// An [`EinsumPlan`], or one for symmetric tensors.
    type Plan;

    #[doc(hidden)]
    fn contract_text(list: &impl OperandList<Self>, expression: &str) -> Result<Self::Output> {
        Self::contract(list, &Einsum::new(expression)?)
    }

    #[doc(hidden)]
    fn contract(list: &impl OperandList<Self>, einsum: &Einsum) -> Result<Self::Output>;

    /// Without `factors`, the product replaces what `out` holds.
    #[doc(hidden)]
    fn contract_into(
        list: &impl OperandList<Self>,
        einsum: &Einsum,
        factors: Option<[<Self::Item as Element>::Scalar; 2]>,
        out: Self::Target<'_>,
    ) -> Result<()>;

    #[doc(hidden)]
    fn plan_contraction(list: &impl OperandList<Self>, einsum: &Einsum) -> Result<Self::Plan>;
}

/// The inputs of an einsum: any [`Operands`], or an array, slice, vector or tuple of
/// [symmetric tensors](crate::symmetric::SymmetricTensor) or references to them.
pub trait EinsumOperands<K: EinsumKind>: OperandList<K> {}

impl<K: EinsumKind, L: OperandList<K>> EinsumOperands<K> for L {}

impl<O: OperandKind> EinsumKind for O {
    type Item = O::Element;
    type Output = Tensor<O::Element>;
    type Target<'o> = TensorViewMut<'o, O::Element>;
    type Plan = EinsumPlan<O::Element>;

    fn contract_text(list: &impl OperandList<O>, expression: &str) -> Result<Self::Output> {
        // The text is copied into the cache's key before it is parsed.
        crate::base::limits::check_text(expression)?;
        Eager::new(Request::Text(expression), &List::of(list), &PLAIN).allocate()
    }

    fn contract(list: &impl OperandList<O>, einsum: &Einsum) -> Result<Self::Output> {
        einsum.eager(&List::of(list), &PLAIN).allocate()
    }

    fn contract_into(
        list: &impl OperandList<O>,
        einsum: &Einsum,
        factors: Option<[<O::Element as Element>::Scalar; 2]>,
        mut out: Self::Target<'_>,
    ) -> Result<()> {
        let (inputs, factors) = (
            List::of(list),
            factors.map_or(PLAIN, |own| own.map(Scalar::of)),
        );
        einsum.eager(&inputs, &factors).write(out.destination())
    }

    fn plan_contraction(list: &impl OperandList<O>, einsum: &Einsum) -> Result<Self::Plan> {
        EinsumPlan::new(einsum, &List::of(list))
    }
}

/// Multiplies the operands and sums over the labels that the output lacks, as NumPy's `einsum`.
///
/// - Labels are ASCII letters or any other Unicode characters. Spaces are ignored.
/// - Without `->`, the output has the labels that occur once, sorted.
/// - `...` stands for the remaining axes. They are summed if the output has no `...`.
/// - An axis of extent 1 broadcasts against other operands.
/// - A label that is repeated in an operand reads its diagonal; in the output it writes a diagonal
///   among zeros.
///
/// The operands are an array, slice or vector of one kind, or a tuple that mixes tensors, views and
/// sparse matrices. A [`SparseMatrix`] is never made dense. If the
/// result is sparse too, use [`Einsum::run_sparse`]. [Symmetric tensors](crate::symmetric) give a symmetric one.
///
/// The result is a new tensor on the first operand's device. The plan is cached, so only the first
/// call for given shapes and strides pays for it. [`Einsum`] has the options.
///
/// # Errors
///
/// If the expression is malformed or does not fit the shapes, if the operands are on different
/// devices, or if memory runs out.
///
/// ```
/// # use tensor_ops::{Device, Tensor, einsum};
/// let a = Tensor::from_slice(&Device::cpu(), [2, 2], &[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(einsum("ij,jk->ik", [&a, &a])?.to_vec()?, [7.0, 10.0, 15.0, 22.0]);
/// assert_eq!(einsum("ij,ij", (&a, a.permute([1, 0])?))?.item()?, 29.0);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub fn einsum<K: EinsumKind>(
    expression: &str,
    operands: impl EinsumOperands<K>,
) -> Result<K::Output> {
    K::contract_text(&operands, expression)
}

impl Einsum {
    pub(super) fn eager<'a>(&'a self, inputs: &'a dyn Inputs, factors: &'a AlphaBeta) -> Eager<'a> {
        let scaling = Scaling::new(inputs.count(), *factors);
        Eager::new(Request::Einsum(self, scaling), inputs, factors)
    }

    /// Computes a new tensor, as [`einsum`] does.
    pub fn run<K: EinsumKind>(&self, operands: impl EinsumOperands<K>) -> Result<K::Output> {
        K::contract(&operands, self)
    }

    /// Computes a new tensor from dense operands of a complex type, which come first in the expression, and of
    /// its real type. Beside one complex operand, nothing is converted and the products are real.
    ///
    /// Here and in [`run_widened`](Self::run_widened), a memory limit, a route and tuning do not apply.
    pub fn run_mixed<C: OperandKind, R: OperandKind<Element = <C::Element as Element>::Real>>(
        &self,
        complex: impl Operands<C>,
        real: impl Operands<R>,
    ) -> Result<Tensor<C::Element>> {
        self.run_as(&[&List::of(&complex), &List::of(&real)])
    }

    /// As [`run`](Self::run), but dense f16 and bf16 operands give their sums in f32, unrounded.
    pub fn run_widened<O: OperandKind>(
        &self,
        operands: impl Operands<O>,
    ) -> Result<Tensor<<O::Element as Element>::Scalar>> {
        self.run_as(&[&List::of(&operands)])
    }

    fn run_as<T: Element>(&self, lists: &[&dyn Inputs]) -> Result<Tensor<T>> {
        let inputs = Vec::from_iter(lists.iter().flat_map(|list| list.iter()));
        let op = Composition::Widened {
            einsum: self.clone(),
            dtype: T::DTYPE,
        }
        .into();
        Eager::op(&op, &inputs, &[]).allocate()
    }

    /// `out = einsum(operands)`, on the stream of `out`, which is a `&mut Tensor` or a writable view.
    pub fn run_into<'o, K: EinsumKind>(
        &self,
        operands: impl EinsumOperands<K>,
        out: impl Into<K::Target<'o>>,
    ) -> Result<()> {
        K::contract_into(&operands, self, None, out.into())
    }

    /// `out = alpha · einsum(operands) + beta · out`. If `beta` is zero, `out` is not read. The
    /// operands always are, so their NaNs outlast an `alpha` of zero.
    pub fn run_scaled_into<'o, T: Element, K: EinsumKind<Item = T>>(
        &self,
        alpha: T::Scalar,
        operands: impl EinsumOperands<K>,
        beta: T::Scalar,
        out: impl Into<K::Target<'o>>,
    ) -> Result<()> {
        K::contract_into(&operands, self, Some([alpha, beta]), out.into())
    }

    /// As [`run`](Self::run), for an einsum whose result is a sparse matrix: one whose two labels
    /// are those of a sparse operand, or of a product of sparse operands.
    ///
    /// ```
    /// # use tensor_ops::{Device, Einsum, SparseMatrix, Tensor};
    /// let device = Device::best();
    /// let a = SparseMatrix::from_triplets(&device, [2, 2], [(0, 1, 2.0), (1, 0, 3.0)])?;
    /// let square = Einsum::new("ij,jk->ik")?.run_sparse([&a, &a])?;
    /// assert_eq!(square.triplets()?.collect::<Vec<_>>(), [(0, 0, 6.0), (1, 1, 6.0)]);
    ///
    /// let x = Tensor::from_slice(&device, [2, 2], &[1.0, 2.0, 3.0, 4.0])?;
    /// let sampled = Einsum::new("ij,ik,jk->ij")?.run_sparse((&a, &x, &x))?;
    /// assert_eq!(sampled.values().to_vec()?, [22.0, 33.0]);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn run_sparse<O: OperandKind>(
        &self,
        operands: impl Operands<O>,
    ) -> Result<SparseMatrix<O::Element>> {
        let inputs = List::of(&operands);
        let eager = self.eager(&inputs, &PLAIN);
        let (device, compiled) = (eager.device(), eager.compile(eager.device(), None)?);
        let mut result = SparseMatrix::for_result(device, &compiled.results[0])?;
        eager.run(&compiled, device, &mut [result.destination().bytes])?;
        Ok(result)
    }

    /// Plans for operands like these, whose values are not read, and allocates the scratch.
    pub fn plan<K: EinsumKind>(&self, operands: impl EinsumOperands<K>) -> Result<K::Plan> {
        K::plan_contraction(&operands, self)
    }
}
