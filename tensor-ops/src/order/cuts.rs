//! Cuts labels into pieces until no intermediate of a tree is above a size, at little extra cost.
//!
//! A step that has a cut label is divided among the pieces. Any other is repeated for each.

use libm::{exp2, log2};

use super::cost::{log_sum, weight};
use super::tree::union;
use super::{Costs, Network, Tree};
use crate::base::filtered;

/// The number of slices stays below 2 to this power, so that it can be counted.
const MOST_SLICES: f64 = 62.0;

/// The share of extra cost that a cut is charged even if it repeats no work: more slices mean more
/// and smaller steps.
const LEAST_OVERHEAD: f64 = 1e-3;

/// Sizes that differ by less than this are equal but for rounding.
const TOLERANCE: f64 = 1e-6;

/// For each label, the number of pieces that it is cut into.
pub(super) type Pieces = Vec<usize>;

pub(super) struct Cutter<'a> {
    extents: &'a [usize],
    /// The parts of the cost: the flops of each step, and the traffic of each tensor.
    terms: Table,
    /// The tensors that take memory besides the operands and the result.
    temporaries: Table,
}

/// Products over sets of labels.
struct Table {
    /// The logarithm of each product before any cut.
    values: Vec<f64>,
    /// For each label, the products that have it.
    holders: Vec<Vec<usize>>,
}

impl Table {
    fn new(labels: usize) -> Self {
        let (values, holders) = (Vec::new(), vec![Vec::new(); labels]);
        Self { values, holders }
    }

    fn push(&mut self, value: f64, labels: impl Iterator<Item = usize>) {
        labels.for_each(|label| self.holders[label].push(self.values.len()));
        self.values.push(value);
    }

    /// The products once each cut label has shrunk by the weight that `loss` gives.
    fn after(&self, pieces: &[usize], loss: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut values = self.values.clone();
        for label in cut_labels(pieces) {
            let loss = loss(label);
            self.holders[label].iter().for_each(|&i| values[i] -= loss);
        }
        values
    }
}

pub(super) fn cut_labels(pieces: &[usize]) -> impl Iterator<Item = usize> {
    (0..pieces.len()).filter(|&label| pieces[label] > 1)
}

impl<'a> Cutter<'a> {
    /// The sizes in `tree` are those of the whole network.
    pub(super) fn new(network: &'a Network, tree: &Tree) -> Self {
        let labels = network.extents.len();
        let (mut terms, mut temporaries) = (Table::new(labels), Table::new(labels));
        let Tree { nodes, costs } = tree;
        for step in &nodes[tree.steps()] {
            let [a, b] = step.children.map(|child| &nodes[child]);
            terms.push(step.flops, union(&a.labels, &b.labels));
            for node in [a, b, step].into_iter().filter(|_| costs.traffic > 0.0) {
                terms.push(node.size + log2(costs.traffic), node.labels.iter().copied());
            }
            // An operand may first be summed over the labels that only it has.
            for (node, other) in [(a, b), (b, a)] {
                let is_shared = |l| {
                    [other, step]
                        .iter()
                        .any(|n| n.labels.binary_search(&l).is_ok())
                };
                let shared = filtered(node.labels.iter().copied(), is_shared);
                if shared.len() < node.labels.len() {
                    temporaries.push(costs.size(&shared), shared.into_iter());
                }
            }
        }
        for node in tree.intermediates() {
            temporaries.push(node.size, node.labels.iter().copied());
        }
        Self {
            extents: &network.extents,
            terms,
            temporaries,
        }
    }

    /// The size of the largest temporary before any cut.
    pub(super) fn widest(&self) -> f64 {
        self.temporaries.values.iter().copied().fold(0.0, f64::max)
    }

    /// The cost of all slices together.
    pub(super) fn cost(&self, pieces: &[usize]) -> f64 {
        log_slices(pieces) + log_sum(self.terms_of_a_slice(pieces).into_iter())
    }

    /// Gives `costs` the weights of one slice.
    pub(super) fn narrow(&self, costs: &mut Costs, pieces: &[usize]) {
        for label in cut_labels(pieces) {
            costs.weights[label] = self.piece_weight(label, pieces[label]);
        }
    }

    fn piece_weight(&self, label: usize, pieces: usize) -> f64 {
        weight(self.extents[label].div_ceil(pieces))
    }

    fn terms_of_a_slice(&self, pieces: &[usize]) -> Vec<f64> {
        self.terms.after(pieces, |label| weight(pieces[label]))
    }

    /// Cuts that leave no temporary above `widest`, unless they would make too many slices.
    pub(super) fn fit(&self, widest: f64) -> Option<Pieces> {
        let mut best = self.complete(vec![1; self.extents.len()], widest, None)?;
        let mut least = self.cost(&best);
        // Later cuts can make an early one needless, or a poor choice.
        for label in cut_labels(&best.clone()) {
            let mut without = best.clone();
            without[label] = 1;
            if let Some(other) = self.complete(without, widest, Some(label)) {
                let cost = self.cost(&other);
                if cost + LEAST_OVERHEAD * (log_slices(&other) - log_slices(&best)) < least {
                    (best, least) = (other, cost);
                }
            }
        }
        Some(best)
    }

    /// Keeps halving the label that removes the most excess size for its extra cost.
    pub(super) fn complete(
        &self,
        mut pieces: Pieces,
        widest: f64,
        spared: Option<usize>,
    ) -> Option<Pieces> {
        while log_slices(&pieces) < MOST_SLICES {
            let loss =
                |label| self.piece_weight(label, 1) - self.piece_weight(label, pieces[label]);
            let mut excess = self.temporaries.after(&pieces, loss);
            for size in &mut excess {
                *size = (*size - widest - TOLERANCE).max(0.0);
            }
            if excess.iter().all(|&excess| excess == 0.0) {
                return Some(pieces);
            }
            let mut shares = self.terms_of_a_slice(&pieces);
            let total = log_sum(shares.iter().copied());
            shares.iter_mut().for_each(|s| *s = exp2(*s - total));

            let merits = (0..pieces.len()).filter_map(|label| {
                let (extent, now) = (self.extents[label], pieces[label]);
                let holders = self.temporaries.holders[label].iter();
                let excesses = holders.map(|&i| excess[i]).filter(|&excess| excess > 0.0);
                if Some(label) == spared || now >= extent || excesses.clone().next().is_none() {
                    return None;
                }
                let next = extent.div_ceil(extent.div_ceil(now).div_ceil(2));
                let loss = self.piece_weight(label, now) - self.piece_weight(label, next);
                let gain: f64 = excesses.map(|excess| excess.min(loss)).sum();
                let divided: f64 = self.terms.holders[label].iter().map(|&i| shares[i]).sum();
                let repeated = (next as f64 / now as f64 - 1.0) * (1.0 - divided).max(0.0);
                Some((gain / (log2(1.0 + repeated) + LEAST_OVERHEAD), label, next))
            });
            let (_, label, next) = merits.max_by(|a, b| a.0.total_cmp(&b.0))?;
            pieces[label] = next;
        }
        None
    }
}

fn log_slices(pieces: &[usize]) -> f64 {
    cut_labels(pieces).map(|label| weight(pieces[label])).sum()
}
