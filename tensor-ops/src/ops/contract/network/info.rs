//! The cost of a path, as opt_einsum counts it.

use std::collections::BTreeSet;
use std::f64::consts::LOG10_2;
use std::mem;

use super::TensorNetwork;
use crate::Result;
use crate::ops::contract::bind::Bound;
use crate::order::{Path, Slicing, log_sum, union};

/// An order of contraction and its cost, in opt_einsum's conventions.
///
/// Figures are logarithms, since the numbers themselves can overflow any type. The logarithm of
/// zero, which an empty axis causes, is minus infinity. If the network is sliced, flops are those
/// of all slices together, and sizes those within one.
#[derive(Clone, Debug, PartialEq)]
pub struct PathInfo {
    steps: Vec<PathStep>,
}

/// One step of a [`PathInfo`]. It has two operands, unless the network has only one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PathStep {
    /// The step as in [`Order::Path`](crate::Order::Path).
    pub positions: Vec<usize>,
    /// The tensors that it reads. Operands are numbered from 0, and each step's result takes the
    /// next number.
    pub tensors: Vec<usize>,
    /// The labels of each of those, set apart by spaces unless all labels are single letters.
    pub terms: Vec<String>,
    /// The labels of the result.
    pub result: String,
    /// The number of distinct labels.
    pub scaling: usize,
    /// The product of their extents, doubled if one of them is summed.
    pub log10_flops: f64,
    /// The number of elements of the result.
    pub log2_size: f64,
}

impl PathInfo {
    pub(super) fn new(
        network: &TensorNetwork,
        bound: &Bound,
        path: &Path,
        slicing: &Slicing,
    ) -> Result<Self> {
        let operands = bound.inputs.len();
        let mut labels = path.checked_labels(&network.network(bound, |_| true))?;
        let mut steps: Vec<Vec<usize>> = path.pairs.iter().map(|pair| pair.to_vec()).collect();
        if steps.is_empty() {
            steps.push(vec![0]);
        } else {
            labels.pop();
        }
        labels.push(bound.output.clone());

        let names = network.label_names(bound);
        let is_letter = |name: &String| name.chars().count() == 1 && name.parse::<u8>().is_err();
        let separator = if names.iter().all(is_letter) { "" } else { " " };
        let spell = |tensor: usize| {
            let axes = bound.inputs.get(tensor).unwrap_or(&labels[tensor]);
            let names: Vec<&str> = axes.iter().map(|&label| &*names[label]).collect();
            names.join(separator)
        };
        let mut spelled: Vec<String> = (0..labels.len()).map(spell).collect();
        let logs = |extents: &[usize]| extents.iter().map(|&e| (e as f64).log2()).collect();
        let whole: Vec<f64> = logs(&bound.extents);
        let sliced: Vec<f64> = logs(&slicing.narrow(&bound.extents));
        let size =
            |labels: &[usize], logs: &[f64]| labels.iter().fold(0.0, |sum, &l| sum + logs[l]);

        let steps = steps.into_iter().zip(path.positions()).zip(operands..);
        let steps = steps.map(|((tensors, positions), result)| {
            let [first, last] = [0, tensors.len() - 1].map(|index| &labels[tensors[index]]);
            let mut involved = Vec::with_capacity(first.len() + last.len());
            involved.extend(union(first, last));
            let kept = match result + 1 == labels.len() {
                true => bound.output.iter().collect::<BTreeSet<_>>().len(),
                false => labels[result].len(),
            };
            // A step is repeated for each range of a sliced label that it lacks.
            let others = slicing
                .cuts
                .iter()
                .filter(|cut| !involved.contains(&cut.label));
            let repeats: f64 = others
                .map(|cut| (cut.count(&bound.extents) as f64).log2())
                .sum();
            let flops = size(&involved, &whole) + f64::from(involved.len() > kept) + repeats;
            PathStep {
                positions,
                // Each tensor is read by one step, after the one that gives it.
                terms: (tensors.iter().map(|&read| mem::take(&mut spelled[read]))).collect(),
                tensors,
                result: spelled[result].clone(),
                scaling: involved.len(),
                log10_flops: flops * LOG10_2,
                log2_size: size(&labels[result], &sliced),
            }
        });
        Ok(Self {
            steps: steps.collect(),
        })
    }

    /// The steps, of which there is at least one.
    pub fn steps(&self) -> &[PathStep] {
        &self.steps
    }

    /// The path, as opt_einsum and [`Order::Path`](crate::Order::Path) take it.
    pub fn path(&self) -> Vec<Vec<usize>> {
        self.steps.iter().map(|s| s.positions.clone()).collect()
    }

    /// The flops of all steps: opt_einsum's `opt_cost`.
    pub fn log10_flops(&self) -> f64 {
        log_sum(self.steps.iter().map(|step| step.log10_flops / LOG10_2)) * LOG10_2
    }

    /// The number of elements of the largest result of a step: opt_einsum's `largest_intermediate`.
    pub fn log2_size(&self) -> f64 {
        let sizes = self.steps.iter().map(|step| step.log2_size);
        sizes.fold(f64::NEG_INFINITY, f64::max)
    }
}
