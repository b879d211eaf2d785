//! What a graph knows of each operation.

use std::fmt;

use super::{Graph, Value};
use crate::base::Scalar;
use crate::base::cache::CacheKey;
use crate::ir::{Coefficient, Program};
use crate::ops::contract::PLAIN;
use crate::ops::map::MOST_INPUTS;
use crate::ops::{Arguments, Call, Op, View};
use crate::{Precision, Result};

/// An operation's kind and name.
pub(super) type Title<'a> = (OperationKind, &'a str);

/// Names one operation of one [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId {
    pub(super) graph: u64,
    pub(super) index: usize,
}

impl OperationId {
    /// Its place in [`Graph::operations`].
    pub fn index(self) -> usize {
        self.index
    }
}

/// What an [`Operation`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationKind {
    /// A matrix product, perhaps in batches.
    MatrixProduct,
    /// An einsum of one or more operands, or its gradient.
    Contraction,
    /// A sum, product, maximum, minimum, mean or norm over some axes.
    Reduction,
    /// A function of corresponding elements, a copy, a cast or a fill.
    ElementWise,
    /// A fused Adam update.
    Adam,
    /// A matrix product or an einsum with a sparse operand.
    SparseProduct,
    /// Seeded random numbers.
    Random,
    /// A decomposition, a dense solve, or another function of a whole matrix.
    Decomposition,
    /// A softmax or a norm, a running sum, a sort or the position of an extreme.
    AlongAxis,
    /// A gather or a scatter.
    Indexing,
}

/// The descriptor of one operation of a [`Graph`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Operation {
    /// What the graph's methods take to change it.
    pub id: OperationId,
    /// What it does.
    pub kind: OperationKind,
    /// Its function or expression, unless [`Graph::set_name`] gave another.
    pub name: String,
    /// The shape of each tensor that it writes.
    pub output_shapes: Vec<Vec<usize>>,
    /// How far its products may be rounded.
    pub precision: Precision,
    /// Higher goes first.
    pub priority: i32,
    /// The operations that it waits for, by their data or by declaration, sorted.
    pub dependencies: Vec<OperationId>,
    /// Its estimated real floating-point operations.
    pub flops: f64,
    /// The estimated bytes that it reads and writes, before any fusion.
    pub moved_bytes: f64,
    /// Whether a declared dependency starts or ends here.
    pub(super) declared: bool,
    /// Whether gradients end here.
    pub(super) stops: bool,
    pub(super) call: Call,
}

/// Its number and name.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operation {} ({})", self.id.index, self.name)
    }
}

impl Graph {
    /// Adds an operation that has one new result.
    pub(super) fn compute<T>(
        &mut self,
        title: Title<'_>,
        op: Op,
        inputs: Vec<View>,
    ) -> Result<Value<T>> {
        let results = self.produce(title, op, inputs)?;
        Ok(self.whole(&results[0]))
    }

    /// Adds an operation whose results are new tensors.
    pub(super) fn produce(
        &mut self,
        title: Title<'_>,
        op: Op,
        inputs: Vec<View>,
    ) -> Result<Vec<View>> {
        let scalars = match op {
            Op::Contract(_) => PLAIN.map(Coefficient::Constant).into(),
            _ => Vec::new(),
        };
        let id = self.record(title, op, Arguments::new(inputs, Vec::new(), scalars))?;
        Ok(self.operations[id.index].call.arguments.outputs.clone())
    }

    /// Adds an operation that writes existing tensors.
    pub(super) fn update(
        &mut self,
        title: Title<'_>,
        op: Op,
        inputs: Vec<View>,
        outputs: Vec<View>,
        scalars: &[Scalar],
    ) -> Result<OperationId> {
        let scalars = scalars.iter().copied().map(Coefficient::Constant).collect();
        self.record(title, op, Arguments::new(inputs, outputs, scalars))
    }

    pub(super) fn record(
        &mut self,
        title: Title<'_>,
        op: Op,
        arguments: Arguments,
    ) -> Result<OperationId> {
        let (kind, name) = title;
        let mut call = Call { op, arguments };
        let results =
            (call.infer()).map_err(|reason| self.refuse(name, &call.arguments.inputs, reason))?;
        let missing = results.len().saturating_sub(call.arguments.outputs.len());
        call.arguments.outputs.reserve_exact(missing);
        for result in results.into_iter().skip(call.arguments.outputs.len()) {
            let buffer = self.temporary(&result.layout.shape, result.dtype)?.buffer;
            let whole = self.views.len() - 1;
            self.views[whole].pattern.clone_from(&result.pattern);
            call.arguments.outputs.push(View { buffer, ..result });
        }
        let [flops, moved_bytes] = self.estimate(&call)?;

        let (graph, index) = (self.id, self.operations.len());
        let (inputs, outputs, _) = call.arguments.parts();
        let [reads, writes] = [inputs, outputs].map(|views| views.iter().map(View::tensor));
        let earlier = self.hazards.add(index, reads, writes).into_iter();
        let id = OperationId { graph, index };
        for view in outputs {
            self.tensors[view.tensor()].writer = Some(id);
        }
        self.operations.push(Operation {
            id,
            kind,
            name: name.to_owned(),
            output_shapes: outputs.iter().map(|view| view.shape().to_vec()).collect(),
            precision: match &call.op {
                Op::Contract(op) => op.einsum.settings.precision,
                _ => Precision::Full,
            },
            priority: 0,
            dependencies: earlier.map(|index| OperationId { graph, index }).collect(),
            flops,
            moved_bytes,
            declared: false,
            stops: false,
            call,
        });
        Ok(id)
    }

    /// The flops and the bytes of a call's steps, when it is lowered without its neighbours.
    fn estimate(&mut self, call: &Call) -> Result<[f64; 2]> {
        let (mut key, (inputs, outputs, _)) = (CacheKey::default(), call.arguments.parts());
        key.push((&call.op, inputs.len()));
        let views = || inputs.iter().chain(outputs);
        for view in views() {
            let first_alias = views()
                .take(MOST_INPUTS)
                .position(|other| other.buffer == view.buffer);
            key.push((first_alias, view.dtype, &view.pattern, &view.layout));
        }
        if let Some(&known) = self.estimates.get(&key.0[..]) {
            return Ok(known);
        }
        let mut alone = Program::default();
        call.lower(&mut alone)?;
        let problems = alone.steps.iter().map(|step| &step.problem);
        let totals = problems.fold([0.0; 2], |[flops, bytes], problem| {
            [flops + problem.flops(), bytes + problem.bytes()]
        });
        self.estimates.insert(key.0.to_vec(), totals);
        Ok(totals)
    }
}
