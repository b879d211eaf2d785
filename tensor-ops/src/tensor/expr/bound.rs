//! A formula with the tensors and numbers at its leaves, and how several join.

use std::mem::discriminant;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::backend::Bytes;
use crate::base::{Layout, Scalar};
use crate::ir::{Formula, Node};
use crate::ops::Op;
use crate::tensor::eager::Eager;
use crate::tensor::operand::{Destination, Input, Inputs};
use crate::{AsOperand, DType, Device, Element, Result, Tensor};

/// A tensor that is named again is looked for among this many, which keeps long formulas linear.
const RECENT: usize = 16;

/// A tensor of a formula.
#[derive(Clone)]
pub(super) enum Leaf<'a> {
    Borrowed(Input<'a>),
    /// A view that was given by value.
    View(&'a Device, Bytes<'a>, Arc<Layout>, DType),
    Owned(Arc<dyn OwnedInput>),
}

pub(super) trait OwnedInput: Send + Sync {
    fn input(&self) -> Input<'_>;
}

impl<T: Element> OwnedInput for Tensor<T> {
    fn input(&self) -> Input<'_> {
        self.as_operand().input
    }
}

impl Leaf<'_> {
    fn input(&self) -> Input<'_> {
        match *self {
            Self::Borrowed(ref input) => input.clone(),
            Self::View(device, ref bytes, ref layout, dtype) => {
                Input::dense(device, bytes.clone(), layout, dtype)
            }
            Self::Owned(ref tensor) => tensor.input(),
        }
    }
}

/// An [`Expr`](super::Expr) without its element type. Its value is that of its last node.
#[derive(Clone, Default)]
pub(super) struct BoundFormula<'a> {
    pub(super) formula: Formula,
    /// Dropping a `Vec` does not count as a use of what its items borrow. That lets a tensor be
    /// replaced in the statement that evaluates a formula over it.
    pub(super) leaves: Vec<Leaf<'a>>,
    pub(super) scalars: SmallVec<[Scalar; 2]>,
    /// The leaf that was written first, whose stream a new result is on.
    first: usize,
}

impl Inputs for BoundFormula<'_> {
    fn count(&self) -> usize {
        self.leaves.len()
    }

    fn at(&self, index: usize) -> Input<'_> {
        self.leaves[index].input()
    }
}

impl<'a> BoundFormula<'a> {
    /// One formula with the nodes of all `parts`, and then the node that `add` makes of their values.
    /// The shorter ones are copied into the longest.
    pub(super) fn join<const N: usize>(
        mut parts: [Self; N],
        add: impl FnOnce(&mut Formula, [usize; N]) -> usize,
    ) -> Self {
        let length = |&part: &usize| parts[part].formula.nodes.len();
        let longest = (0..N).rev().max_by_key(length).unwrap_or(0);
        let mut whole = std::mem::take(&mut parts[longest]);
        let (own, mut first) = (whole.formula.last(), None);
        let own_first = (!whole.leaves.is_empty()).then_some(whole.first);
        let values = std::array::from_fn(|part| {
            if part == longest {
                first = first.or(own_first);
                return own;
            }
            let (other, mut scalars) = (&parts[part], 0);
            let leaves = other.leaves.iter().map(|leaf| whole.share(leaf));
            let leaves: SmallVec<[usize; 4]> = leaves.collect();
            first = first.or(leaves.get(other.first).copied());
            // A clone keeps the scalars of its original, so that their common nodes are computed once. One
            // scalar alone is often equal by chance, and must not change the plan.
            let same = |(x, y): (&Scalar, &Scalar)| {
                discriminant(x) == discriminant(y) && x.bits() == y.bits()
            };
            if !(2..=whole.scalars.len()).contains(&other.scalars.len())
                || !other.scalars.iter().zip(&whole.scalars).all(same)
            {
                scalars = whole.scalars.len();
                whole.scalars.extend_from_slice(&other.scalars);
            }
            let leaf = |formula: &mut Formula, node, dtype| match node {
                Node::Input(index) => formula.push(Node::Input(leaves[index]), dtype),
                Node::Scalar(index) => formula.push(Node::Scalar(scalars + index), dtype),
                _ => formula.push(node, dtype),
            };
            whole.formula.append(&other.formula, leaf)
        });
        add(&mut whole.formula, values);
        whole.first = first.unwrap_or(0);
        whole
    }

    /// Computes `op`, whose formula is this one, as a new tensor.
    pub(super) fn allocate<T: Element>(&self, op: &Op) -> Result<Tensor<T>> {
        self.check_reads_no_output()?;
        let Some(first) = self.leaves.get(self.first) else {
            bail!(Unsupported: "a formula without a tensor has no device; assign it to one");
        };
        Eager::op(op, self, &self.scalars).allocate_on(first.input().device)
    }

    pub(super) fn write(&self, op: &Op, out: Destination<'_>) -> Result<()> {
        Eager::op(op, self, &self.scalars).write(out)
    }

    pub(super) fn check_reads_no_output(&self) -> Result<()> {
        if (self.formula.nodes.iter()).any(|node| node.0 == Node::Previous(0)) {
            bail!(Unsupported: "the formula that `update` lends can only be returned to it");
        }
        Ok(())
    }

    /// The index of a leaf, which is read once however often it is named.
    fn share(&mut self, leaf: &Leaf<'a>) -> usize {
        // Only one tensor, or views of the whole of it, can refer to one layout.
        let same = |&known: &usize| {
            let [known, new] = [&self.leaves[known], leaf].map(Leaf::input);
            std::ptr::eq(known.layout, new.layout) && known.pattern() == new.pattern()
        };
        let known = (0..self.leaves.len()).rev().take(RECENT).find(same);
        known.unwrap_or_else(|| {
            self.leaves.push(leaf.clone());
            self.leaves.len() - 1
        })
    }
}
