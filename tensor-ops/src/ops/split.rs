//! Cuts a formula that one kernel cannot hold into several, in time linear in its length.
//!
//! A part's result is kept in the type that it is computed in, so cutting changes no value.

use std::borrow::Cow;
use std::collections::HashMap;

use super::fused::Pass;
use super::map::broadcast;
use super::{Arguments, View};
use crate::base::distinct;
use crate::ir::{Formula, Node, Program, SCALARS};
use crate::{DType, Result};

/// Larger kernels take long to compile, and run out of registers.
pub(crate) const MOST_NODES: usize = 96;
pub(crate) const MOST_INPUTS: usize = 8;

#[derive(Default)]
struct Splitter {
    /// The formula so far, in which equal nodes are one and cut nodes are inputs.
    whole: Formula,
    known: HashMap<(Node, DType), usize>,
    /// For each node, those that computing it takes, in order and with itself as the last.
    closures: Vec<Vec<usize>>,
    arguments: Arguments,
}

/// Adds steps for parts of `formula` until the rest fits one kernel, and gives that rest.
pub(super) fn split<'a>(
    program: &mut Program,
    formula: &'a Formula,
    arguments: &'a Arguments,
) -> Result<(Cow<'a, Formula>, Cow<'a, Arguments>)> {
    let scalars = count(formula.nodes.iter().map(|node| node.0)).1;
    let inputs = arguments.inputs.len();
    if formula.nodes.len() <= MOST_NODES && inputs <= MOST_INPUTS && scalars <= SCALARS {
        return Ok((Cow::Borrowed(formula), Cow::Borrowed(arguments)));
    }
    let mut splitter = Splitter::default();
    splitter.arguments.clone_from(arguments);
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

/// How many of the nodes are inputs, and how many are host scalars.
fn count(nodes: impl Iterator<Item = Node>) -> (usize, usize) {
    nodes.fold((0, 0), |(inputs, scalars), node| match node {
        Node::Input(_) => (inputs + 1, scalars),
        Node::Scalar(_) => (inputs, scalars + 1),
        _ => (inputs, scalars),
    })
}

impl Splitter {
    /// The nodes that computing the arguments of `node` takes.
    fn closure(&self, node: Node) -> Vec<usize> {
        let arguments = node.arguments().into_iter();
        distinct(arguments.flat_map(|argument| self.closures[argument].iter().copied()))
    }

    fn fits(&self, closure: &[usize]) -> bool {
        let (inputs, scalars) = count(closure.iter().map(|&node| self.whole.nodes[node].0));
        closure.len() < MOST_NODES && inputs <= MOST_INPUTS && scalars <= SCALARS
    }

    fn add(&mut self, node: Node, dtype: DType, mut closure: Vec<usize>) -> usize {
        *self.known.entry((node, dtype)).or_insert_with(|| {
            closure.push(self.closures.len());
            self.closures.push(closure);
            self.whole.push(node, dtype)
        })
    }

    /// The formula that computes one node.
    fn part(&self, node: usize) -> Formula {
        let (closure, mut part) = (&self.closures[node], Formula::default());
        let place = |argument| closure.partition_point(|&own| own < argument);
        for (node, dtype) in closure.iter().map(|&node| self.whole.nodes[node]) {
            part.push(node.renumbered(place), dtype);
        }
        part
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
        let input = Node::Input(self.arguments.inputs.len());
        self.arguments.inputs.push(result);
        Ok(self.add(input, dtype, Vec::new()))
    }
}
