//! Simulated annealing of a tree by rotations, from `(a·b)·c` to `(a·c)·b`.
//!
//! A rotation changes one intermediate and two steps. It is judged by the ratio of their costs
//! after and before, so cheap parts of the tree are ordered as carefully as costly ones. The method
//! is that of Kalachev, Panteleev and Yung (arXiv:2108.05665).

use libm::{exp2, log2};
use rand::Rng;

use super::Tree;
use super::cost::flops;
use super::tree::{TreeNode, union};

/// A generator whose output is fixed by its seed on every platform.
pub(super) type Random = rand::rngs::Xoshiro256PlusPlus;

pub(super) struct Annealer {
    /// For each label, the value of `stamp` when it was last seen.
    marks: Vec<u64>,
    stamp: u64,
    /// Intermediates above this size are penalised.
    widest: f64,
}

impl Annealer {
    pub(super) fn new(tree: &Tree, widest: Option<f64>) -> Self {
        Self {
            marks: vec![0; tree.costs.weights.len()],
            stamp: 0,
            widest: widest.unwrap_or(f64::INFINITY),
        }
    }

    /// Tries a rotation at every step. One that multiplies the local cost by `r` is taken with
    /// probability `r` to the power of minus `coldness`.
    pub(super) fn sweep(&mut self, tree: &mut Tree, coldness: f64, random: &mut Random) {
        let steps = tree.steps();
        for top in steps.clone() {
            let bits = random.next_u64();
            let children = tree.nodes[top].children;
            let mut side = (bits & 1) as usize;
            if children[side] < steps.start {
                side ^= 1;
            }
            if children[side] >= steps.start {
                let chance = (bits >> 11) as f64 / (1_u64 << 53) as f64;
                let accept = |rise: f64| rise <= 0.0 || chance < exp2(-coldness * rise);
                self.rotate(tree, top, [side, (bits >> 1 & 1) as usize], accept);
            }
        }
    }

    /// `sides` lead from `top` to the intermediate, and from there to `a`.
    fn rotate(
        &mut self,
        tree: &mut Tree,
        top: usize,
        sides: [usize; 2],
        accept: impl Fn(f64) -> bool,
    ) {
        let Tree { nodes, costs } = tree;
        let middle = nodes[top].children[sides[0]];
        let c = nodes[top].children[sides[0] ^ 1];
        let [a, b] = [0, 1].map(|other| nodes[middle].children[sides[1] ^ other]);

        // The new intermediate keeps the labels of `a` and `c` that `b` or the result has.
        self.stamp += 3;
        let [needed, kept, dropped] = [0, 1, 2].map(|offset| self.stamp + offset);
        let (marks, weights) = (&mut self.marks[..], &costs.weights[..]);
        let weigh = |label: usize, counts: bool| weights[label] * f64::from(counts);
        for &label in &nodes[top].labels {
            marks[label] = needed;
        }
        let (mut upper, mut lower, mut size) = (nodes[top].size, nodes[a].size, 0.0);
        for &label in &nodes[b].labels {
            upper += weigh(label, marks[label] != needed);
            marks[label] = needed;
        }
        for &label in &nodes[a].labels {
            let is_needed = marks[label] == needed;
            size += weigh(label, is_needed);
            marks[label] = if is_needed { kept } else { dropped };
        }
        for &label in &nodes[c].labels {
            lower += weigh(label, marks[label] <= needed);
            size += weigh(label, marks[label] == needed);
        }
        let (upper, lower) = (flops(upper, nodes[top].size), flops(lower, size));

        let before = [nodes[top].flops, nodes[middle].flops, nodes[middle].size];
        let unit = upper.max(lower).max(before[0]).max(before[1]);
        let cost = |[upper, lower, size]: [f64; 3]| {
            let moved = match costs.traffic {
                0.0 => 0.0,
                traffic => 2.0 * traffic * exp2(size - unit),
            };
            exp2(upper - unit) + exp2(lower - unit) + moved
        };
        let excess = size.max(self.widest) - before[2].max(self.widest);
        let penalty = if self.widest.is_finite() { excess } else { 0.0 };
        if !accept(log2(cost([upper, lower, size]) / cost(before)) + penalty) {
            return;
        }

        let mut labels = std::mem::take(&mut nodes[middle].labels);
        labels.clear();
        let involved = union(&nodes[a].labels, &nodes[c].labels);
        labels.extend(involved.filter(|&label| (needed..=kept).contains(&marks[label])));
        nodes[middle] = TreeNode {
            labels,
            size,
            children: [a, c],
            flops: lower,
        };
        nodes[top].children = [middle, b];
        nodes[top].flops = upper;
    }
}
