//! Cuts a formula that one kernel cannot hold into several, in time linear in its length.
//!
//! A part's result is kept in the type that it is computed in, so cutting changes no value.

use std::borrow::Cow;
use std::collections::HashMap;

use super::fused::Pass;
use super::map::broadcast;
use super::{Arguments, View};
use crate::ir::problem::SCALARS;
use crate::ir::{Formula, Node, Program};
use crate::{DType, Result};

/// Larger kernels take long to compile, and run out of registers.
pub(crate) const MOST_NODES: usize = 96;
pub(crate) const MOST_INPUTS: usize = 8;

struct Splitter {
    /// The formula so far, in which equal nodes are one and cut nodes are inputs.
    whole: Formula,
    known: HashMap<(Node, DType), usize>,
    /// For each node, those that computing it takes, in order and with itself as the last.
    closures: Vec<Vec<u32>>,
    arguments: Arguments,
}

/// Adds steps for parts of `formula` until the rest fits one kernel, and gives that rest.
pub(super) fn split<'a>(
    program: &mut Program,
    formula: &'a Formula,
    arguments: &'a Arguments,
) -> Result<(Cow<'a, Formula>, Cow<'a, Arguments>)> {
    let scalars = formula
        .nodes
        .iter()
        .filter(|node| matches!(node.0, Node::Scalar(_)));
    if formula.nodes.len() <= MOST_NODES
        && arguments.inputs.len() <= MOST_INPUTS
        && scalars.count() <= SCALARS
    {
        return Ok((Cow::Borrowed(formula), Cow::Borrowed(arguments)));
    }
    let mut splitter = Splitter {
        whole: Formula::default(),
        known: HashMap::new(),
        closures: Vec::new(),
        arguments: arguments.clone(),
    };
    let mut places: Vec<usize> = Vec::with_capacity(formula.nodes.len());
    for &(node, dtype) in &formula.nodes {
        loop {
            let moved = node.renumbered(|argument| places[argument]);
            let closure = splitter.closure(moved);
            if splitter.fits(&closure) {
                places.push(splitter.add(moved, dtype, closure));
                break;
            }
            // A node over leaves always fits, so this ends.
            let size = |&argument: &usize| splitter.closures[places[argument]].len();
            let largest = node.arguments().into_iter().max_by_key(size).unwrap_or(0);
            places[largest] = splitter.cut(program, places[largest])?;
        }
    }
    let rest = splitter.part(places[formula.last()]);
    Ok((Cow::Owned(rest), Cow::Owned(splitter.arguments)))
}

impl Splitter {
    /// The nodes that computing the arguments of `node` takes.
    fn closure(&self, node: Node) -> Vec<u32> {
        let parts = node
            .arguments()
            .into_iter()
            .flat_map(|argument| &self.closures[argument]);
        let mut closure: Vec<u32> = parts.copied().collect();
        closure.sort_unstable();
        closure.dedup();
        closure
    }

    fn fits(&self, closure: &[u32]) -> bool {
        let nodes = || {
            closure
                .iter()
                .map(|&node| self.whole.nodes[node as usize].0)
        };
        closure.len() < MOST_NODES
            && nodes()
                .filter(|node| matches!(node, Node::Input(_)))
                .count()
                <= MOST_INPUTS
            && nodes()
                .filter(|node| matches!(node, Node::Scalar(_)))
                .count()
                <= SCALARS
    }

    fn add(&mut self, node: Node, dtype: DType, mut closure: Vec<u32>) -> usize {
        *self.known.entry((node, dtype)).or_insert_with(|| {
            closure.push(self.closures.len() as u32);
            self.closures.push(closure);
            self.whole.push(node, dtype)
        })
    }

    /// The formula that computes one node.
    fn part(&self, node: usize) -> Formula {
        let closure = &self.closures[node];
        let place = |argument| closure.partition_point(|&own| (own as usize) < argument);
        let nodes = closure.iter().map(|&node| self.whole.nodes[node as usize]);
        let nodes = nodes
            .map(|(node, dtype)| (node.renumbered(place), dtype))
            .collect();
        Formula { nodes }
    }

    /// Computes a node into a temporary, and gives the input that reads it.
    fn cut(&mut self, program: &mut Program, node: usize) -> Result<usize> {
        let (part, dtype) = (self.part(node), self.whole.dtype(node));
        let shapes = part.nodes.iter().filter_map(|node| match node.0 {
            Node::Input(index) => Some(self.arguments.inputs[index].shape()),
            Node::Previous(index) => Some(self.arguments.outputs[index].shape()),
            _ => None,
        });
        let result = View::temporary(program, &broadcast(shapes)?, dtype.compute())?;
        Pass::lower(program, "part", |pass| {
            pass.store(&result, pass.include(&part, &self.arguments));
        })?;
        self.arguments.inputs.push(result);
        Ok(self.add(
            Node::Input(self.arguments.inputs.len() - 1),
            dtype,
            Vec::new(),
        ))
    }
}
