//! Operations that are written with operators and methods, and join a graph when it is given them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Graph, OperationKind, Value};
use crate::base::{Layout, Scalar};
use crate::ir::{Coefficient, Formula};
use crate::ops::builder::Builder;
use crate::ops::map::Map;
use crate::ops::{Arguments, Op, View};
use crate::{Element, Result};

/// What the operators and methods of a [`Value`] give. They are those of a [`Tensor`](crate::Tensor), but
/// none can fail: errors come when a graph takes the result.
///
/// [`Graph::eval`], [`output`](Graph::output) and [`assign`](Graph::assign) add its operations at that place
/// in the graph's order. Each is added once, however often it is used.
///
/// ```
/// # use tensor_ops::graph::Graph;
/// let mut graph = Graph::new();
/// let (x, w) = (graph.input::<f32>("x", [8, 4])?, graph.input("w", [4, 3])?);
/// let classes = graph.output("classes", (x.matmul(w) * 2.0).softmax(1).argmax(1))?;
/// assert_eq!(graph.shape(classes)?, [8]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is added until a graph takes it"]
pub struct Lazy<T>(pub(super) Arc<Pending>, PhantomData<T>);

type Adding = dyn Fn(&mut Graph, Vec<View>) -> Result<Vec<View>> + Send + Sync;

pub(super) struct Pending {
    inputs: Vec<Arc<Pending>>,
    /// It is given the results of all the inputs.
    add: Box<Adding>,
    /// The graph and the number of the value that it merely stands for, if it does.
    value: Option<(u64, usize)>,
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "of {} operand(s)", self.inputs.len())
    }
}

/// A long chain must not overflow the stack.
impl Drop for Pending {
    fn drop(&mut self) {
        while let Some(input) = self.inputs.pop() {
            if let Some(mut last) = Arc::into_inner(input) {
                self.inputs.append(&mut last.inputs);
            }
        }
    }
}

impl<T: Element> Lazy<T> {
    pub(super) fn new(
        inputs: Vec<Arc<Pending>>,
        add: impl Fn(&mut Graph, Vec<View>) -> Result<Vec<View>> + Send + Sync + 'static,
    ) -> Self {
        let (add, value) = (Box::new(add), None);
        Self(Arc::new(Pending { inputs, add, value }), PhantomData)
    }

    pub(super) fn call(name: impl ToString, op: Op, inputs: Vec<Arc<Pending>>) -> Self {
        let name = name.to_string();
        Self::new(inputs, move |graph, inputs| {
            Recorder(graph, &name).call(op.clone(), inputs, Vec::new())
        })
    }

    /// One of an operation's results.
    pub(super) fn part<U: Element>(&self, index: usize) -> Lazy<U> {
        Lazy::new(vec![self.0.clone()], move |_, mut parts| {
            Ok(vec![parts.remove(index)])
        })
    }

    pub(super) fn viewed(
        self,
        change: impl Fn(&mut Layout) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(vec![self.0], move |graph, mut inputs| {
            let value = graph.value_of::<T>(inputs.remove(0));
            let changed = graph.change(value, &change)?;
            graph.views(&[changed])
        })
    }

    pub(super) fn constant(formula: Formula, value: Scalar) -> Self {
        let op = Op::Map(Map { formula });
        Self::new(Vec::new(), move |graph, none| {
            Recorder(graph, "fill").call(op.clone(), none, vec![Coefficient::Constant(value)])
        })
    }
}

impl<T: Element> From<Value<T>> for Lazy<T> {
    fn from(value: Value<T>) -> Self {
        let (graph, view) = (value.graph, value.view);
        let pending = Pending {
            inputs: Vec::new(),
            add: Box::new(move |own, _| Ok(vec![own.numbered(graph, view)?.clone()])),
            value: Some((graph, view)),
        };
        Self(Arc::new(pending), PhantomData)
    }
}

impl<T: Element> From<&Lazy<T>> for Lazy<T> {
    fn from(lazy: &Self) -> Self {
        lazy.clone()
    }
}

impl Graph {
    /// Adds the operations of `value` that this graph does not have yet.
    pub fn eval<T: Element>(&mut self, value: impl Into<Lazy<T>>) -> Result<Value<T>> {
        let (root, key) = (value.into().0, |node: &Arc<Pending>| {
            Arc::as_ptr(node).addr()
        });
        if let Some((graph, view)) = root.value {
            return self.numbered(graph, view).map(|_| self.value(view));
        }
        let mut waiting = vec![&root];
        while let Some(&node) = waiting.last() {
            let missing = node
                .inputs
                .iter()
                .rev()
                .filter(|input| !self.added.contains_key(&key(input)));
            let before = waiting.len();
            waiting.extend(missing);
            if waiting.len() == before && !self.added.contains_key(&key(waiting.remove(before - 1)))
            {
                let inputs = node
                    .inputs
                    .iter()
                    .flat_map(|input| self.added[&key(input)].1.clone())
                    .collect();
                let results = (node.add)(self, inputs)?;
                self.added.insert(key(node), (node.clone(), results));
            }
        }
        Ok(self.value_for(self.added[&key(&root)].1[0].clone()))
    }
}

/// Adds operations to a graph, all under one name.
pub(super) struct Recorder<'a>(pub(super) &'a mut Graph, pub(super) &'a str);

impl Builder for Recorder<'_> {
    fn call(&mut self, op: Op, inputs: Vec<View>, scalars: Vec<Coefficient>) -> Result<Vec<View>> {
        let kind = match &op {
            Op::Composite(composite) => {
                return composite
                    .composition
                    .write(self, &inputs)
                    .map_err(|reason| self.0.explain(self.1, &inputs, reason));
            }
            Op::Contract(_) => super::products::kind(OperationKind::Contraction, &inputs),
            Op::Reduce(_) => OperationKind::Reduction,
            Op::Lines(_) => OperationKind::AlongAxis,
            Op::Indexed(_) => OperationKind::Indexing,
            #[cfg(feature = "linalg")]
            Op::Decompose(_) | Op::Linalg(_) => OperationKind::Decomposition,
            _ => OperationKind::ElementWise,
        };
        let id = self.0.record(
            (kind, self.1),
            op,
            Arguments::new(inputs, Vec::new(), scalars),
        )?;
        Ok(self.0.operations[id.index].call.arguments.outputs.clone())
    }
}
