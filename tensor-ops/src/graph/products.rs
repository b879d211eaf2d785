//! Matrix products, einsums and their gradients.

use super::lazy::Recorder;
use super::{Bindings, Graph, OperationId, OperationKind, Value};
use crate::base::Scalar;
use crate::ops::contract::{PLAIN, Scaling};
use crate::ops::{Op, View};
use crate::tensor::operand::{Inputs, List};
use crate::{Einsum, Element, OperandKind, Operands, Result, Tensor};

/// `dense`, unless an operand is sparse.
pub(super) fn kind(dense: OperationKind, operands: &[View]) -> OperationKind {
    match operands.iter().any(|view| view.pattern.is_some()) {
        true => OperationKind::SparseProduct,
        false => dense,
    }
}

impl Graph {
    /// `a · b` as NumPy's `matmul`: leading axes are batches and broadcast, and either may be a vector.
    pub fn matmul<T: Element>(&mut self, a: Value<T>, b: Value<T>) -> Result<Value<T>> {
        let (name, inputs) = ("matrix product", self.operands(&[a, b])?);
        let einsum = Einsum::matmul(inputs[0].shape(), inputs[1].shape());
        let einsum = einsum.map_err(|reason| self.refuse(name, &inputs, reason))?;
        self.contract(OperationKind::MatrixProduct, name, einsum, inputs)
    }

    /// An einsum, with its order, objective and precision. The route and tuning are the graph's
    /// [options](super::Options). A memory limit and constants do not apply: a graph is never sliced.
    pub fn einsum<T: Element>(
        &mut self,
        einsum: &Einsum,
        operands: impl AsRef<[Value<T>]>,
    ) -> Result<Value<T>> {
        let (name, inputs) = (einsum.to_string(), self.operands(operands.as_ref())?);
        self.contract(OperationKind::Contraction, &name, einsum.clone(), inputs)
    }

    /// `out = alpha · einsum(operands) + beta · out`. An operand may overlap `out`.
    pub fn einsum_scaled_into<T: Element>(
        &mut self,
        einsum: &Einsum,
        alpha: T::Scalar,
        operands: impl AsRef<[Value<T>]>,
        beta: T::Scalar,
        out: Value<T>,
    ) -> Result<OperationId> {
        let (name, factors) = (einsum.to_string(), [alpha, beta].map(Scalar::of));
        let inputs = self.operands(operands.as_ref())?;
        let out = self.writable(&name, out)?;
        let op = Op::contract(einsum.clone(), Scaling::new(inputs.len(), factors));
        let title = (kind(OperationKind::Contraction, &inputs), &*name);
        self.update(title, op, inputs, vec![out], &factors)
    }

    /// The gradients of `Re Σ conj(cotangent) · einsum(operands)` with respect to the operands at
    /// the positions `of`. For complex types each is `∂/∂Re + i·∂/∂Im`, as in PyTorch.
    ///
    /// One pass back along the path gives them all, for at most three times the einsum's flops.
    /// With sparse operands each is an einsum of its own. That of a sparse one is that of its
    /// [`values`](Self::values).
    pub fn einsum_gradient<T: Element>(
        &mut self,
        einsum: &Einsum,
        operands: impl AsRef<[Value<T>]>,
        cotangent: Value<T>,
        of: impl AsRef<[usize]>,
    ) -> Result<Vec<Value<T>>> {
        let (name, of) = (format!("gradient of {einsum}"), of.as_ref());
        let (inputs, weights) = (
            self.operands(operands.as_ref())?,
            self.any_view(cotangent)?.clone(),
        );
        let gradients =
            einsum.write_gradients(&mut Recorder(self, &name), inputs.clone(), weights, of);
        let gradients = gradients.map_err(|reason| self.explain(&name, &inputs, reason))?;
        Ok(gradients
            .into_iter()
            .map(|view| self.value_for(view))
            .collect())
    }

    /// The views of values that may be sparse.
    pub(super) fn operands<T>(&self, values: &[Value<T>]) -> Result<Vec<View>> {
        values.iter().map(|&x| self.any_view(x).cloned()).collect()
    }

    fn contract<T>(
        &mut self,
        dense: OperationKind,
        name: &str,
        einsum: Einsum,
        inputs: Vec<View>,
    ) -> Result<Value<T>> {
        let op = Op::contract(einsum, Scaling::new(inputs.len(), PLAIN));
        self.compute((kind(dense, &inputs), name), op, inputs)
    }
}

impl Einsum {
    /// Computes [`Graph::einsum_gradient`] once, on the cotangent's device. To compute it many
    /// times, or from views, plan a graph.
    ///
    /// ```
    /// # use tensor_ops::{Device, Einsum, Tensor};
    /// let x = Tensor::from_slice(&Device::cpu(), [2], &[1.0, 2.0])?;
    /// let y = Tensor::from_slice(&Device::cpu(), [2], &[3.0, 4.0])?;
    /// let one = Tensor::from_slice(&Device::cpu(), [], &[1.0])?;
    /// let gradients = Einsum::new("i,i->")?.gradient([&x, &y], &one, [0])?;
    /// assert_eq!(gradients[0].to_vec()?, [3.0, 4.0]);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn gradient<T: Element, O: OperandKind<Element = T>>(
        &self,
        operands: impl Operands<O>,
        cotangent: &Tensor<T>,
        of: impl AsRef<[usize]>,
    ) -> Result<Vec<Tensor<T>>> {
        let (mut graph, operands): (_, &dyn Inputs) = (Graph::new(), &List::of(&operands));
        let (mut bindings, mut values) = (Bindings::new(), Vec::new());
        for (index, input) in operands.iter().enumerate() {
            let value = graph.input(&format!("operand {index}"), &input.layout.shape)?;
            graph.views[value.view].pattern = input.pattern().cloned();
            bindings.inputs.push(((value.graph, value.view), input));
            values.push(value);
        }
        let weights = graph.input("the cotangent", cotangent.shape())?;
        let (mut outputs, mut results) = (Vec::new(), Vec::new());
        for gradient in graph.einsum_gradient(self, &values, weights, of)? {
            outputs.push(graph.output("a gradient", gradient)?);
            results.push(Tensor::zeros(cotangent.device(), graph.shape(gradient)?)?);
        }
        for (value, tensor) in outputs.into_iter().zip(&mut results) {
            bindings = bindings.output(value, tensor);
        }
        let mut plan = graph.plan(cotangent.device())?;
        plan.run(bindings.input(weights, cotangent))?;
        Ok(results)
    }
}
