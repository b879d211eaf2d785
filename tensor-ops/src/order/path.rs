//! Contraction paths, and their conversion from and to opt_einsum's linear form.

use std::collections::BTreeMap;

use libm::{exp2, log2};

use super::{Costs, Network, Objective, PartialPath, automatic, log_sum};
use crate::Result;

/// Pairwise contractions that leave one tensor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Path {
    /// Operands are numbered from 0, and each result takes the next free number.
    pub(crate) pairs: Vec<[usize; 2]>,
}

impl Path {
    /// Multiplies each operand into the product of those before it.
    pub(super) fn in_turn(operands: usize) -> Self {
        let products = [0].into_iter().chain(operands..);
        let pairs = products.zip(1..operands).map(Into::into).collect();
        Self { pairs }
    }

    /// Reads opt_einsum's form. A step of more than two operands is split into pairs, and a step of
    /// one only moves that operand to the end of the list.
    pub(super) fn from_positions(
        network: &Network,
        steps: &[Vec<usize>],
        objective: Objective,
    ) -> Result<Self> {
        let mut list: Vec<usize> = (0..network.inputs.len()).collect();
        let mut progress = PartialPath::new(network);
        let mut path = Self::default();
        for (step, number) in steps.iter().zip(1..) {
            let refuse = |why| err!(Order: "step {number} of the path, {step:?}, {why}");
            let positions = sorted_positions(step, list.len()).map_err(refuse)?;
            let mut tensors: Vec<usize> = positions.iter().rev().map(|&p| list.remove(p)).collect();
            tensors.reverse();
            let within = match tensors.len() {
                count @ ..=2 => Self::in_turn(count),
                _ => {
                    let part = part(network, &progress, &tensors);
                    automatic(&part, &Costs::new(&part, objective))?
                }
            };
            for pair in within.pairs {
                let pair = pair.map(|index| tensors[index]);
                tensors.push(progress.checked_contract(pair)?);
                path.pairs.push(pair);
            }
            list.extend(tensors.last());
        }
        if list.len() > 1 {
            let (steps, left) = (steps.len(), list.len());
            bail!(Order: "the path ends after {steps} step(s), when {left} tensors are left");
        }
        Ok(path)
    }

    /// opt_einsum's form: positions in a list that loses each pair and gains its result at the end.
    /// A lone operand has the one step `[0]`.
    pub(crate) fn positions(&self) -> Vec<Vec<usize>> {
        if self.pairs.is_empty() {
            return vec![vec![0]];
        }
        let operands = self.pairs.len() + 1;
        let mut list: Vec<usize> = (0..operands).collect();
        let steps = self.pairs.iter().zip(operands..).map(|(pair, result)| {
            let mut positions = pair.map(|tensor| list.partition_point(|&other| other < tensor));
            positions.sort_unstable();
            list.remove(positions[1]);
            list.remove(positions[0]);
            list.push(result);
            positions.to_vec()
        });
        steps.collect()
    }

    /// The sorted labels of every operand and then of every result.
    pub(crate) fn labels(&self, network: &Network) -> Vec<Vec<usize>> {
        let mut progress = PartialPath::new(network);
        for &pair in &self.pairs {
            progress.contract(pair);
        }
        progress.labels
    }

    /// As [`labels`](Self::labels), for a network with labels that the path was found without.
    pub(crate) fn checked_labels(&self, network: &Network) -> Result<Vec<Vec<usize>>> {
        let mut progress = PartialPath::new(network);
        for &pair in &self.pairs {
            progress.checked_contract(pair)?;
        }
        Ok(progress.labels)
    }

    /// The base-2 logarithm of the most elements that are held at once, with the operands and the
    /// result held throughout. A run needs at least this.
    pub(crate) fn log2_held(&self, network: &Network) -> f64 {
        let costs = Costs::new(network, Objective::Flops);
        let mut sizes: Vec<f64> = self.labels(network).iter().map(|l| costs.size(l)).collect();
        let operands = network.inputs.len();
        let output = costs.size(&network.output);
        let given = log_sum(sizes[..operands].iter().copied().chain([output]));
        sizes[..operands].fill(f64::NEG_INFINITY);

        let unit = sizes.iter().copied().fold(given, f64::max);
        let share = |tensor: usize| exp2(sizes[tensor] - unit);
        let (mut held, mut most) = (0.0, 0.0_f64);
        for (&[a, b], result) in self.pairs.iter().zip(operands..sizes.len() - 1) {
            held += share(result);
            most = most.max(held);
            held -= share(a) + share(b);
        }
        unit + log2(most + exp2(given - unit))
    }

    /// For each label, the step that sums it, or `usize::MAX` if the output keeps it.
    pub(crate) fn summing_steps(&self, network: &Network) -> Vec<usize> {
        let labels = self.labels(network);
        let mut steps = vec![0; network.extents.len()];
        for (step, &pair) in self.pairs.iter().enumerate() {
            for &label in pair.iter().flat_map(|&tensor| &labels[tensor]) {
                steps[label] = step;
            }
        }
        for &label in &network.output {
            steps[label] = usize::MAX;
        }
        steps
    }
}

/// A step's positions in a list of `length` tensors, or what is wrong with them.
fn sorted_positions(step: &[usize], length: usize) -> Result<Vec<usize>, String> {
    let mut positions = step.to_vec();
    positions.sort_unstable();
    if let Some(twice) = positions.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("has position {} twice", twice[0]));
    }
    match positions.last() {
        None => Err("is empty".to_owned()),
        Some(&last) if last >= length => Err(format!(
            "has position {last}, but only {length} tensor(s) are left, counted from 0"
        )),
        Some(_) => Ok(positions),
    }
}

/// The network of some remaining tensors, whose output is what the others need from them.
///
/// Its labels are numbered afresh, so that the work on it does not grow with the whole network.
fn part(network: &Network, progress: &PartialPath, tensors: &[usize]) -> Network {
    let terms = tensors.iter().map(|&tensor| &progress.labels[tensor]);
    let mut uses = BTreeMap::new();
    for &label in terms.clone().flatten() {
        *uses.entry(label).or_insert(0) += 1;
    }
    let (labels, within): (Vec<usize>, Vec<usize>) = uses.into_iter().unzip();
    let number = |label: &usize| labels.partition_point(|other| other < label);
    let is_needed = |&own: &usize| progress.uses[labels[own]] > within[own];
    let inputs = terms.map(|term| term.iter().map(number).collect());
    let output = (0..labels.len()).filter(is_needed).collect();
    let extents = labels.iter().map(|&label| network.extents[label]).collect();
    Network::new(inputs.collect(), output, extents)
}
