//! The cost model, in base-2 logarithms.
//!
//! `libm` gives the same bits on every platform, which the standard library does not promise.

use libm::{exp2, log2};

use super::{Network, Objective};

/// The flops that take about as long as moving one element to or from memory.
const FLOPS_PER_ELEMENT: f64 = 64.0;

/// The largest logarithm that leaves room to add and scale the numbers themselves in an `f64`.
pub(super) const LINEAR_RANGE: f64 = 960.0;

impl Objective {
    /// The cost of reading or writing an element, in flops.
    pub(super) fn traffic(self) -> f64 {
        match self {
            Self::FlopsAndTraffic => FLOPS_PER_ELEMENT,
            Self::Flops => 0.0,
        }
    }
}

#[derive(Clone)]
pub(super) struct Costs {
    /// The [`weight`] of each label.
    pub(super) weights: Vec<f64>,
    /// The cost of reading or writing an element, in flops.
    pub(super) traffic: f64,
}

impl Costs {
    pub(super) fn new(network: &Network, objective: Objective) -> Self {
        Self {
            weights: network.extents.iter().copied().map(weight).collect(),
            traffic: objective.traffic(),
        }
    }

    /// The size of a tensor with these labels.
    pub(super) fn size(&self, labels: &[usize]) -> f64 {
        labels.iter().map(|&label| self.weights[label]).sum()
    }

    /// A step's `flops` and the traffic of tensors with these `sizes`, none larger than `flops`.
    pub(super) fn step(&self, flops: f64, sizes: &[f64]) -> f64 {
        if self.traffic == 0.0 {
            return flops;
        }
        let moved: f64 = sizes.iter().map(|size| exp2(size - flops)).sum();
        flops + log2(1.0 + self.traffic * moved)
    }
}

/// The logarithm of an extent, rounded so that sums of weights are exact in any order.
pub(super) fn weight(extent: usize) -> f64 {
    const GRID: f64 = (1_u64 << 32) as f64;
    (log2(extent.max(1) as f64) * GRID).round() / GRID
}

/// The flops of a step whose labels weigh `involved`, and `kept` in its result.
pub(super) fn flops(involved: f64, kept: f64) -> f64 {
    involved + f64::from(involved > kept)
}

/// The logarithm of a sum, from those of its terms.
pub(crate) fn log_sum(terms: impl Iterator<Item = f64> + Clone) -> f64 {
    let largest = terms.clone().fold(f64::NEG_INFINITY, f64::max);
    if largest.is_infinite() {
        return largest;
    }
    largest + log2(terms.map(|term| exp2(term - largest)).sum())
}
