//! Joins element-wise operations into the one that uses their results.
//!
//! An operation is absorbed when all readers of its result are in one group, and read it element by
//! element. The group then runs where its last member, the root, would have.

use std::collections::HashMap;

use super::{Graph, Operation, Role};
use crate::ir::{Buffer, Formula, Node, SCALARS};
use crate::ops::map::{MOST_INPUTS, MOST_NODES};
use crate::ops::{Call, Op, View};

/// The places in the order at which a tensor is read and written.
#[derive(Clone, Default)]
struct Accesses {
    reads: Vec<usize>,
    writes: Vec<usize>,
}

/// What a group has so far.
#[derive(Clone, Default)]
struct Load<'g> {
    nodes: usize,
    scalars: usize,
    inputs: Vec<&'g View>,
}

impl Load<'_> {
    fn fits(&self) -> bool {
        self.nodes <= MOST_NODES && self.scalars <= SCALARS && self.inputs.len() <= MOST_INPUTS
    }
}

/// Operations in an order in which they can run, with what each does to each tensor.
pub(super) struct Fusion<'g> {
    graph: &'g Graph,
    order: &'g [&'g Operation],
    places: Vec<Accesses>,
}

impl<'g> Fusion<'g> {
    pub(super) fn new(graph: &'g Graph, order: &'g [&'g Operation]) -> Self {
        let mut places = vec![Accesses::default(); graph.tensors.len()];
        for (place, operation) in order.iter().enumerate() {
            for view in &operation.call.arguments.inputs {
                places[view.tensor()].reads.push(place);
            }
            for view in &operation.call.arguments.outputs {
                places[view.tensor()].writes.push(place);
            }
        }
        Self {
            graph,
            order,
            places,
        }
    }

    /// The places that read the result of the element-wise operation at `place`, if they all take it
    /// element by element into a formula, and nothing else sees it.
    fn private_readers(&self, place: usize) -> Option<&[usize]> {
        let Call { op, arguments } = &self.order[place].call;
        let is_map = matches!(op, Op::Map(_));
        let out = arguments.outputs.first().filter(|_| is_map)?;
        let tensor = &self.graph.tensors[out.tensor()];
        let is_fill = arguments.inputs.is_empty();
        let whole = |view: &View| {
            view.buffer != out.buffer || view == out || is_fill && !view.layout.conjugate
        };
        let takes_whole = |&reader: &usize| {
            let Call { op, arguments } = &self.order[reader].call;
            op.formula().is_some() && arguments.inputs.iter().all(whole)
        };
        let own = &self.places[out.tensor()];
        let private = tensor.role == Role::Temporary
            && own.writes.len() == 1
            && self.graph.views[tensor.whole] == *out;
        (private && own.reads.iter().all(takes_whole)).then_some(&own.reads)
    }

    /// The FP8, f16 and bf16 tensors that pass from one formula to others. They are kept in f32, as they
    /// are within one formula, so that fusing changes no value.
    pub(super) fn unrounded(&self) -> impl Iterator<Item = usize> {
        let half = |view: &&View| view.dtype.size() == 2 || view.dtype.is_fp8();
        (0..self.order.len()).filter_map(move |place| {
            let outputs = &self.order[place].call.arguments.outputs;
            let out = outputs.first().filter(half)?;
            self.private_readers(place).and(Some(out.tensor()))
        })
    }

    /// For each place, the place of its group's root.
    pub(super) fn roots(&self) -> Vec<usize> {
        let mut roots: Vec<usize> = (0..self.order.len()).collect();
        let mut loads = vec![Load::default(); self.order.len()];
        for (place, operation) in self.order.iter().enumerate().rev() {
            let Call { op, arguments } = &operation.call;
            let Some(own) = op.formula() else {
                continue;
            };
            let grown = |mut load: Load<'g>| {
                let (inputs, result) = (&mut load.inputs, arguments.outputs[0].buffer);
                inputs.retain(|view| view.buffer != result);
                for view in &arguments.inputs {
                    inputs.extend((!inputs.contains(&view)).then_some(view));
                }
                load.nodes += own.nodes.len();
                load.scalars += arguments.scalars.len();
                load
            };
            let absorber = self.absorber(place, &roots);
            let (root, load) = match absorber.map(|root| (root, grown(loads[root].clone()))) {
                Some((root, load)) if load.fits() => (root, load),
                _ => (place, grown(Load::default())),
            };
            (roots[place], loads[root]) = (root, load);
        }
        roots
    }

    /// The root of the group that can compute the operation at `place` with no change of meaning.
    fn absorber(&self, place: usize, roots: &[usize]) -> Option<usize> {
        let readers = self.private_readers(place)?;
        let (operation, root) = (self.order[place], roots[*readers.first()?]);
        let (own, last) = (&operation.call.arguments, self.order[root]);
        let target = &last.call.arguments.outputs[0];
        let domain = match &last.call.op {
            Op::Reduce(reduce) => &reduce.domain,
            _ => target.shape(),
        };
        // A result that is broadcast would be computed many times.
        let once = own.inputs.is_empty() || own.outputs[0].shape() == domain;
        let still_there = own.inputs.iter().all(|view| {
            let writes = &self.places[view.tensor()].writes;
            match writes.get(writes.partition_point(|&write| write <= place)) {
                Some(&next) if next == root => view == target || !view.may_overlap(target),
                next => next.is_none_or(|&next| next > root),
            }
        });
        let free = !operation.declared && operation.priority == last.priority;
        let together = readers.iter().all(|&reader| roots[reader] == root);
        (once && still_there && free && together).then_some(root)
    }
}

/// One call for the members of a group, of which the root is the last.
pub(super) fn merge(members: &[&Operation]) -> Call {
    let mut merged = members[members.len() - 1].call.clone();
    let Some(formula) = merged.op.formula_mut().filter(|_| members.len() > 1) else {
        return merged;
    };
    let (inputs, scalars) = (&mut merged.arguments.inputs, &mut merged.arguments.scalars);
    (*formula, *inputs, *scalars) = Default::default();
    let mut results: HashMap<Buffer, usize> = HashMap::new();
    for Call { op, arguments } in members.iter().map(|member| &member.call) {
        let leaf = |formula: &mut Formula, node, dtype| match node {
            Node::Input(index) => {
                let view = &arguments.inputs[index];
                results.get(&view.buffer).copied().unwrap_or_else(|| {
                    let known = inputs.iter().position(|known| known == view);
                    let index = known.unwrap_or(inputs.len());
                    inputs.extend(known.is_none().then(|| view.clone()));
                    formula.push(Node::Input(index), dtype)
                })
            }
            Node::Scalar(index) => {
                scalars.push(arguments.scalars[index]);
                formula.push(Node::Scalar(scalars.len() - 1), dtype)
            }
            _ => formula.push(node, dtype),
        };
        let value = formula.append(op.formula().expect("only formulas are grouped"), leaf);
        if value != formula.last() {
            formula.push(formula.nodes[value].0, formula.dtype(value));
        }
        results.insert(arguments.outputs[0].buffer, value);
    }
    merged
}
