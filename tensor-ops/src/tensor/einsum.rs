//! Einsums that run at once.

use super::eager::{Eager, Request};
use super::operand::{Inputs, List};
use crate::base::Scalar;
use crate::ops::composite::Composition;
use crate::ops::contract::{AlphaBeta, PLAIN, Scaling};
use crate::{
    Einsum, EinsumPlan, Element, OperandKind, Operands, Result, SparseMatrix, Tensor, TensorViewMut,
};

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
/// result is sparse too, use [`Einsum::run_sparse`].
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
pub fn einsum<O: OperandKind>(
    expression: &str,
    operands: impl Operands<O>,
) -> Result<Tensor<O::Element>> {
    // The text is copied into the cache's key before it is parsed.
    crate::base::limits::check_text(expression)?;
    Eager::new(Request::Text(expression), &List::of(&operands), &PLAIN).allocate()
}

impl Einsum {
    fn eager<'a>(&'a self, inputs: &'a dyn Inputs, factors: &'a AlphaBeta) -> Eager<'a> {
        let scaling = Scaling::new(inputs.count(), *factors);
        Eager::new(Request::Einsum(self, scaling), inputs, factors)
    }

    /// Computes a new tensor, as [`einsum`] does.
    pub fn run<O: OperandKind>(&self, operands: impl Operands<O>) -> Result<Tensor<O::Element>> {
        self.eager(&List::of(&operands), &PLAIN).allocate()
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
    pub fn run_into<'o, O: OperandKind>(
        &self,
        operands: impl Operands<O>,
        out: impl Into<TensorViewMut<'o, O::Element>>,
    ) -> Result<()> {
        let inputs = List::of(&operands);
        self.eager(&inputs, &PLAIN).write(out.into().destination())
    }

    /// `out = alpha · einsum(operands) + beta · out`. If `beta` is zero, `out` is not read. The
    /// operands always are, so their NaNs outlast an `alpha` of zero.
    pub fn run_scaled_into<'o, T: Element, O: OperandKind<Element = T>>(
        &self,
        alpha: T::Scalar,
        operands: impl Operands<O>,
        beta: T::Scalar,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        let (inputs, factors) = (List::of(&operands), [alpha, beta].map(Scalar::of));
        self.eager(&inputs, &factors)
            .write(out.into().destination())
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
    pub fn plan<O: OperandKind>(
        &self,
        operands: impl Operands<O>,
    ) -> Result<EinsumPlan<O::Element>> {
        EinsumPlan::new(self, &List::of(&operands))
    }
}
