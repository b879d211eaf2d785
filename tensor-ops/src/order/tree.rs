//! A path as a binary tree, whose parts can be reordered without touching the rest.

use std::ops::Range;

use super::cost::{flops, log_sum};
use super::optimal::optimal;
use super::{Costs, Network, Path};

/// A smaller gain than this, in the logarithm of a cost, may be rounding.
const GAIN: f64 = 1e-6;

/// The operands come first and the root last. Other nodes are in no particular order.
#[derive(Clone)]
pub(super) struct Tree {
    pub(super) nodes: Vec<TreeNode>,
    pub(super) costs: Costs,
}

#[derive(Clone, Default)]
pub(super) struct TreeNode {
    /// Sorted.
    pub(super) labels: Vec<usize>,
    pub(super) size: f64,
    /// Operands have neither children nor flops.
    pub(super) children: [usize; 2],
    pub(super) flops: f64,
}

impl Tree {
    pub(super) fn new(network: &Network, path: &Path, costs: Costs) -> Self {
        let children = network.inputs.iter().map(|_| &[0; 2]).chain(&path.pairs);
        let nodes = path.labels(network).into_iter().zip(children);
        let nodes = nodes.map(|(labels, &children)| TreeNode {
            labels,
            children,
            ..TreeNode::default()
        });
        let nodes = nodes.collect();
        let mut tree = Self { nodes, costs };
        tree.measure();
        tree
    }

    /// Brings sizes and flops up to date with `costs`.
    pub(super) fn measure(&mut self) {
        for node in &mut self.nodes {
            node.size = self.costs.size(&node.labels);
        }
        for step in self.steps() {
            self.nodes[step].flops = self.flops_of(&self.nodes[step], |child| &self.nodes[child]);
        }
    }

    fn flops_of<'a>(&self, node: &TreeNode, find: impl Fn(usize) -> &'a TreeNode) -> f64 {
        let [a, b] = node.children.map(find);
        let involved = union(&a.labels, &b.labels).map(|label| self.costs.weights[label]);
        flops(involved.sum(), node.size)
    }

    /// The labels of all nodes together.
    pub(super) fn label_count(&self) -> usize {
        self.nodes.iter().map(|node| node.labels.len()).sum()
    }

    /// The nodes that are not operands.
    pub(super) fn steps(&self) -> Range<usize> {
        self.nodes.len().div_ceil(2)..self.nodes.len()
    }

    /// The results of all steps but the last.
    pub(super) fn intermediates(&self) -> &[TreeNode] {
        let steps = &self.nodes[self.steps()];
        steps.split_last().map_or(&[], |(_, others)| others)
    }

    fn cost_of<'a>(&self, node: &TreeNode, find: impl Fn(usize) -> &'a TreeNode) -> f64 {
        let [a, b] = node.children.map(find);
        self.costs.step(node.flops, &[a.size, b.size, node.size])
    }

    fn step_cost(&self, step: usize) -> f64 {
        self.cost_of(&self.nodes[step], |child| &self.nodes[child])
    }

    pub(super) fn cost(&self) -> f64 {
        log_sum(self.steps().map(|step| self.step_cost(step)))
    }

    /// Makes the subtree of up to `leaves` tensors below each step optimal, the costliest steps first
    /// and for as long as `proceed` agrees. Says whether anything was gained.
    pub(super) fn improve(&mut self, leaves: usize, mut proceed: impl FnMut() -> bool) -> bool {
        let mut steps: Vec<(f64, usize)> = self.steps().map(|s| (self.step_cost(s), s)).collect();
        steps.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut gained = false;
        for (_, step) in steps.into_iter().take_while(|_| proceed()) {
            gained |= self.reorder(step, leaves);
        }
        gained
    }

    fn reorder(&mut self, top: usize, leaves: usize) -> bool {
        let mut inner = vec![top];
        let mut frontier = self.nodes[top].children.to_vec();
        while frontier.len() < leaves {
            let steps = (0..frontier.len()).filter(|&i| self.steps().contains(&frontier[i]));
            let flops = |&i: &usize| self.nodes[frontier[i]].flops;
            let Some(costliest) = steps.max_by(|a, b| flops(a).total_cmp(&flops(b))) else {
                break;
            };
            let step = frontier.swap_remove(costliest);
            frontier.extend(self.nodes[step].children);
            inner.push(step);
        }
        if frontier.len() < 3 {
            return false;
        }
        inner.reverse();

        let fresh = self.optimal_nodes(&frontier, top);
        let find = |index: usize| match frontier.get(index) {
            Some(&old) => &self.nodes[old],
            None => &fresh[index - frontier.len()],
        };
        let before = log_sum(inner.iter().map(|&step| self.step_cost(step)));
        let after = log_sum(fresh.iter().map(|node| self.cost_of(node, find)));
        if after > before - GAIN {
            return false;
        }
        frontier.extend(&inner);
        for (mut node, step) in fresh.into_iter().zip(inner) {
            node.children = node.children.map(|index| frontier[index]);
            self.nodes[step] = node;
        }
        true
    }

    /// The best steps from `frontier` to `top`, with children numbered as in a path over `frontier`.
    fn optimal_nodes(&self, frontier: &[usize], top: usize) -> Vec<TreeNode> {
        let inputs: Vec<&[usize]> = frontier.iter().map(|&n| &*self.nodes[n].labels).collect();
        let output = &self.nodes[top].labels;
        let mut within: Vec<usize> = (0..frontier.len()).map(|index| 1 << index).collect();
        let mut fresh: Vec<TreeNode> = Vec::new();
        for children in optimal(&inputs, output, &self.costs).pairs {
            let find = |index: usize| match frontier.get(index) {
                Some(&old) => &self.nodes[old],
                None => &fresh[index - frontier.len()],
            };
            let set = within[children[0]] | within[children[1]];
            let others = (0..inputs.len()).filter(|index| set & (1 << index) == 0);
            let others = others.map(|index| inputs[index]).chain([&output[..]]);
            let [a, b] = children.map(find);
            let labels: Vec<usize> = union(&a.labels, &b.labels)
                .filter(|label| others.clone().any(|o| o.binary_search(label).is_ok()))
                .collect();
            let mut node = TreeNode {
                size: self.costs.size(&labels),
                labels,
                children,
                flops: 0.0,
            };
            node.flops = self.flops_of(&node, find);
            fresh.push(node);
            within.push(set);
        }
        fresh
    }

    /// The steps depth first. Of two subtrees, the one that makes the peak of memory lower by going
    /// first does so.
    pub(super) fn path(&self) -> Path {
        let operands = self.steps().start;
        let held = |node: usize| match node < operands {
            true => f64::NEG_INFINITY,
            false => self.nodes[node].size,
        };
        let mut children: Vec<[usize; 2]> = self.nodes.iter().map(|node| node.children).collect();
        let mut peaks = vec![f64::NEG_INFINITY; self.nodes.len()];
        for step in self.depth_first(&children) {
            let [a, b] = children[step];
            let peak = |first: usize, second: usize| {
                peaks[first].max(log_sum([held(first), peaks[second]].into_iter()))
            };
            let (forward, backward) = (peak(a, b), peak(b, a));
            if backward < forward {
                children[step].reverse();
            }
            let own = log_sum([a, b, step].map(held).into_iter());
            peaks[step] = own.max(forward.min(backward));
        }

        let mut numbers: Vec<usize> = (0..self.nodes.len()).collect();
        let mut path = Path::default();
        for step in self.depth_first(&children) {
            let mut pair = children[step].map(|child| numbers[child]);
            pair.sort_unstable();
            numbers[step] = operands + path.pairs.len();
            path.pairs.push(pair);
        }
        path
    }

    /// Each step after its children. A tree can be too deep for recursion.
    fn depth_first(&self, children: &[[usize; 2]]) -> Vec<usize> {
        let mut order = Vec::new();
        let mut pending = vec![self.nodes.len() - 1];
        while let Some(node) = pending.pop() {
            if self.steps().contains(&node) {
                order.push(node);
                pending.extend(children[node]);
            }
        }
        order.reverse();
        order
    }
}

/// The labels of either of two sorted lists, sorted.
pub(crate) fn union<'a>(mut a: &'a [usize], mut b: &'a [usize]) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let next = match (a.first(), b.first()) {
            (Some(&x), Some(&y)) => x.min(y),
            (x, y) => *x.or(y)?,
        };
        a = &a[usize::from(a.first() == Some(&next))..];
        b = &b[usize::from(b.first() == Some(&next))..];
        Some(next)
    })
}
