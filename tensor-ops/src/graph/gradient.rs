//! Reverse-mode gradients: one walk back through the operations, which adds more.

#[cfg(all(test, feature = "linalg"))]
mod tests;

use std::collections::{HashMap, HashSet};

use super::lazy::Recorder;
use super::{Graph, Lazy, Operation, Value};
use crate::ir::Coefficient;
use crate::ops::builder::Builder;
use crate::ops::contract::PLAIN;
use crate::ops::gradient::view::{placed, taken};
use crate::ops::gradient::{Pullback, pull_back};
use crate::ops::{Op, View};
use crate::{Element, Result};

impl Graph {
    /// The gradients of a real scalar with respect to `values`, as more operations of this graph. So they
    /// fuse and replay with the rest, and have gradients themselves.
    ///
    /// A complex gradient is `∂/∂Re + i·∂/∂Im`, as in PyTorch. That of a sparse value is that of its
    /// [`values`](Self::values), and that of a view is the same view of its tensor's.
    ///
    /// ```
    /// # use tensor_ops::graph::{Bindings, Graph};
    /// # use tensor_ops::{Device, Tensor};
    /// let mut graph = Graph::new();
    /// let x = graph.input::<f64>("x", [2])?;
    /// let slope = graph.gradient((x * x * x).sum(..), [x])?[0];
    /// let slope = graph.output("slope", slope)?;
    ///
    /// let device = Device::best();
    /// let (given, mut found) = (Tensor::from_slice(&device, [2], &[1.0, 2.0])?, Tensor::zeros(&device, [2])?);
    /// graph.plan(&device)?.run(Bindings::new().input(x, &given).output(slope, &mut found))?;
    /// assert_eq!(found.to_vec()?, [3.0, 12.0]);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If an operation between the two has no rule or writes in place, or if what it reads or writes has been
    /// overwritten since. The error names it.
    pub fn gradient<S: Element, T: Element>(
        &mut self,
        scalar: impl Into<Lazy<S>>,
        values: impl AsRef<[Value<T>]>,
    ) -> Result<Vec<Value<T>>> {
        let scalar = self.eval(scalar)?;
        let (scalar, values) = (self.view(scalar)?.clone(), self.operands(values.as_ref())?);
        if scalar.layout.len() != 1 || S::DTYPE.is_complex() || S::DTYPE.is_integral() {
            let reason = format!(
                "it needs one real floating-point number; the type is {}",
                S::DTYPE
            );
            return Err(self.refuse("gradient", &[scalar], reason));
        }
        T::DTYPE
            .check_floating("a gradient")
            .map_err(|reason| self.refuse("gradient", &values, reason))?;
        let active = HashSet::from_iter(values.iter().map(View::tensor));
        let mut walk = Backward {
            graph: self,
            active,
            cotangents: HashMap::new(),
            waiting: Vec::new(),
        };
        walk.include(0);
        let one = <dyn Builder>::constant(&mut Recorder(walk.graph, "gradient"), 1.0, S::DTYPE)?;
        walk.add("gradient", &scalar, &one.broadcast(scalar.shape())?)?;
        while let Some(index) = walk.waiting.pop() {
            walk.step(index)?;
        }
        let cotangents = walk.cotangents;
        let gradient = |value: &View| {
            let builder: &mut dyn Builder = &mut Recorder(self, "gradient");
            let view = match cotangents.get(&value.tensor()).and_then(Option::as_ref) {
                Some(whole) => taken(builder, whole, &value.layout)?,
                None => builder.zeros(&value.entries())?,
            };
            Ok(self.value_for(view))
        };
        values.iter().map(gradient).collect()
    }
}

/// Tensors are named by their indices.
struct Backward<'g> {
    graph: &'g mut Graph,
    /// Those whose gradients were asked for, and those that depend on them.
    active: HashSet<usize>,
    cotangents: HashMap<usize, Option<View>>,
    /// The operations that are still to be passed, with the next at the end.
    waiting: Vec<usize>,
}

impl Backward<'_> {
    /// Takes in the operations from this one on.
    fn include(&mut self, first: usize) {
        for operation in self.graph.operations[first..]
            .iter()
            .filter(|operation| !operation.stops)
        {
            let (inputs, outputs, _) = operation.call.arguments.parts();
            let is_active = |view: &View| self.active.contains(&view.tensor());
            if inputs.iter().chain(outputs).any(is_active) {
                let floating = outputs.iter().filter(|view| !view.dtype.is_integral());
                self.active.extend(floating.map(View::tensor));
                self.waiting.push(operation.id.index);
            }
        }
    }

    /// Adds the cotangent of a view to that of its tensor.
    fn add(&mut self, name: &str, view: &View, cotangent: &View) -> Result<()> {
        view.dtype.check_wide("a gradient")?;
        let shape = self.graph.views[self.graph.tensors[view.tensor()].whole]
            .layout
            .shape
            .clone();
        let builder: &mut dyn Builder = &mut Recorder(self.graph, name);
        let term = placed(builder, cotangent, &view.layout, &shape)?;
        builder.accumulate(self.cotangents.entry(view.tensor()).or_default(), term)
    }

    /// Whether the results are whole tensors that do not depend on their old values.
    fn replaces(&self, operation: &Operation) -> bool {
        let (inputs, outputs, scalars) = operation.call.arguments.parts();
        let whole =
            |view: &View| self.graph.views[self.graph.tensors[view.tensor()].whole] == *view;
        let plain = match operation.call.op {
            Op::Contract(_) => scalars == PLAIN.map(Coefficient::Constant),
            Op::Adam(_) => false,
            _ => true,
        };
        plain
            && outputs.iter().all(|output| {
                whole(output) && inputs.iter().all(|input| input.buffer != output.buffer)
            })
    }

    fn step(&mut self, index: usize) -> Result<()> {
        let (graph, operation) = (&*self.graph, &self.graph.operations[index]);
        let (mut call, title) = (operation.call.clone(), operation.to_string());
        let (inputs, outputs) = (
            call.arguments.inputs.clone(),
            call.arguments.outputs.clone(),
        );
        let cotangents = Vec::from_iter(
            outputs
                .iter()
                .map(|output| self.cotangents.get(&output.tensor()).cloned().flatten()),
        );
        let wanted = Vec::from_iter(
            inputs
                .iter()
                .map(|input| self.active.contains(&input.tensor())),
        );
        let refuse = |reason: &dyn std::fmt::Display| err!(Graph: "there is no gradient through {title}: {reason}");
        if cotangents.iter().all(Option::is_none) {
            return Ok(());
        } else if !self.replaces(operation) {
            return Err(refuse(
                &"it writes in place, or scales an einsum; compute a new value instead",
            ));
        } else if !wanted.contains(&true) {
            return Ok(());
        }
        for view in inputs.iter().chain(&outputs) {
            if let Some(later) = graph.tensors[view.tensor()]
                .writer
                .filter(|writer| writer.index > index)
            {
                return Err(refuse(&format!(
                    "{} has overwritten what it used",
                    graph.operations[later.index]
                )));
            }
        }
        if let Op::Contract(contract) = &mut call.op {
            contract.einsum.settings.precision = operation.precision;
        }

        let (name, first) = (
            format!("gradient of {}", operation.name),
            graph.operations.len(),
        );
        match pull_back(
            &mut Recorder(self.graph, &name),
            &call,
            &cotangents,
            &wanted,
        )
        .map_err(|reason| refuse(&reason))?
        {
            Pullback::Cotangents(found) => {
                for ((input, g), _) in inputs.iter().zip(found).zip(wanted).filter(|pair| pair.1) {
                    g.map_or(Ok(()), |g| self.add(&name, input, &g))?;
                }
            }
            Pullback::Rewritten(results) => {
                self.include(first);
                for (result, g) in results.iter().zip(cotangents) {
                    g.map_or(Ok(()), |g| self.add(&name, result, &g))?;
                }
            }
        }
        Ok(())
    }
}
