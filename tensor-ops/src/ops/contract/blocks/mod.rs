//! An einsum of symmetric tensors: checks the legs, orders the steps by their true cost, and chooses each
//! one's method and layout. Every operand is the flat list of its blocks' elements.

mod cost;
mod steps;
#[cfg(all(test, feature = "cuda"))]
mod tests;

use std::hash::{Hash, Hasher};

use super::Einsum;
use super::bind::Bound;
use crate::base::distinct;
use crate::ir::sectors::Structure;
use crate::ir::{Buffer, Program};
use crate::ops::builder::Expansion;
use crate::ops::{Arguments, Op, Rules, View};
use crate::order::{FEW, Path, QUICK_SUBTREE, find_path, reorder};
use crate::{Order, Result};
use cost::{Census, LegSet, Tally};
use steps::{Labelled, StepWriter};

#[derive(Clone, Debug)]
pub(crate) struct ContractBlocks {
    pub(crate) einsum: Einsum,
    pub(crate) operands: Vec<Structure>,
    /// Inference finds the result's structure, the path and the steps.
    pub(crate) found: Option<(Structure, Path)>,
    steps: Expansion,
}

impl Hash for ContractBlocks {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.einsum, &self.operands).hash(state);
    }
}

impl Op {
    pub(crate) fn contract_blocks(einsum: Einsum, operands: Vec<Structure>) -> Self {
        Self::Blocks(Box::new(ContractBlocks {
            einsum,
            operands,
            found: None,
            steps: Expansion::default(),
        }))
    }

    /// The structure of the result and the path, once an einsum of symmetric tensors has been inferred.
    pub(crate) fn found(&self) -> Option<&(Structure, Path)> {
        match self {
            Self::Blocks(op) => op.found.as_ref(),
            _ => None,
        }
    }
}

impl Tally {
    /// Whether it moves so much for its arithmetic that tiles would only be in the way.
    fn is_streamed(self) -> bool {
        self.products <= 32.0 * self.sizes[2]
            && self.products <= 8.0 * self.sizes.iter().sum::<f64>()
    }
}

impl ContractBlocks {
    /// Also gives each label's one or two legs, as an operand and an axis.
    fn bind(&self) -> Result<(Bound, Vec<Vec<[usize; 2]>>)> {
        let ones = Vec::from_iter(self.operands.iter().map(|own| vec![1; own.legs().len()]));
        let mut bound = Bound::new(
            &self.einsum.expression,
            &Vec::from_iter(ones.iter().map(Vec::as_slice)),
        )?;
        let (mut ends, symmetry) = (
            vec![Vec::new(); bound.names.len()],
            self.operands[0].symmetry(),
        );
        for (operand, labels) in bound.inputs.iter().enumerate() {
            if self.operands[operand].symmetry() != symmetry {
                bail!(Symmetry: "operand {operand} has {}, but the first has {symmetry}", self.operands[operand].symmetry());
            }
            labels
                .iter()
                .enumerate()
                .for_each(|(axis, &label)| ends[label].push([operand, axis]));
        }
        let leg = |[operand, axis]: [usize; 2]| &self.operands[operand].legs()[axis];
        for (label, (own, name)) in ends.iter().zip(&bound.names).enumerate() {
            let kept = bound.output.iter().filter(|&&other| other == label).count();
            if own.len() + kept != 2 {
                bail!(Symmetry: "label {name} is on {} leg(s) and {kept} time(s) in the output, which breaks \
                    the symmetry; a leg either joins one other, or is in the output once", own.len());
            } else if let &[first, second] = &own[..]
                && let Some(problem) = leg(first).mismatch(leg(second), true)
            {
                bail!(Symmetry: "label {name} cannot join leg {} of operand {} to leg {} of operand {}: {problem}",
                    first[1], first[0], second[1], second[0]);
            }
            bound.extents[label] = leg(own[0]).extent();
        }
        Ok((bound, ends))
    }
}

impl Rules for ContractBlocks {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let ((bound, ends), settings) = (self.bind()?, &self.einsum.settings);
        let (symmetry, dtype) = (self.operands[0].symmetry(), arguments.inputs[0].dtype);
        // The legs that are left after the traces, in the order of their operands.
        let is_open = |label: &usize| !matches!(ends[*label][..], [x, y] if x[0] == y[0]);
        let open = Vec::from_iter(
            bound
                .inputs
                .iter()
                .map(|own| distinct(own.iter().copied().filter(is_open))),
        );
        let (mut legs, mut outlines, mut first) = (Vec::new(), Vec::new(), vec![None; ends.len()]);
        for ((labels, own), structure) in open.iter().zip(&bound.inputs).zip(&self.operands) {
            outlines.push(LegSet {
                legs: (legs.len()..legs.len() + labels.len()).collect(),
                charge: structure.charge(),
            });
            for (leg, &label) in structure
                .legs()
                .iter()
                .zip(own)
                .filter(|pair| is_open(pair.1))
            {
                let other = first[label].replace(legs.len());
                legs.push((leg, other));
                if let Some(other) = other {
                    legs[other].1 = first[label];
                }
            }
        }
        let mut census = Census::new(symmetry, legs);
        let mut path = find_path(
            &bound.network(open),
            &settings.order,
            settings.objective,
            None,
        )?;
        let window = match settings.order {
            Order::Path(_) => 0,
            Order::Optimal => outlines.len(),
            _ if outlines.len() <= FEW => FEW,
            _ => QUICK_SUBTREE,
        };
        if window.min(outlines.len()) > 2 {
            path = reorder(
                &mut census,
                outlines.clone(),
                &path,
                settings.objective,
                window,
            );
        }
        let streamed = Vec::from_iter(path.pairs.iter().map(|&[a, b]| {
            let (product, tally) = census.tally([&outlines[a], &outlines[b]]);
            outlines.push(product);
            tally.is_none_or(Tally::is_streamed)
        }));

        let mut writer = StepWriter {
            program: Program::default(),
            bound: &bound,
            dtype,
        };
        let mut tensors = Vec::new();
        for (index, (structure, labels)) in self.operands.iter().zip(&bound.inputs).enumerate() {
            let view = View::packed(Buffer::Input(index), &[structure.len()], dtype)?;
            let mut tensor = Labelled {
                view,
                structure: structure.clone(),
                labels: labels.clone(),
            };
            let kept = Vec::from_iter(labels.iter().copied().filter(is_open));
            if path.pairs.is_empty() {
                tensor = writer.stream(&[&tensor], &bound.output, true)?;
            } else if kept != *labels {
                tensor = writer.stream(&[&tensor], &kept, false)?;
            }
            tensors.push(tensor);
        }
        // For each tensor, the step that takes it and the other tensor of that.
        let mut uses = vec![None; tensors.len() + path.pairs.len()];
        for (step, &[a, b]) in path.pairs.iter().enumerate() {
            (uses[a], uses[b]) = (Some((step, b)), Some((step, a)));
        }
        let all_labels =
            path.labels(&bound.network(tensors.iter().map(|tensor| tensor.labels.clone())));
        for (step, pair) in path.pairs.iter().enumerate() {
            let next = uses[tensors.len()].filter(|&(next, _)| !streamed[next]);
            let partner = next.map(|(_, other)| {
                tensors
                    .get(other)
                    .map_or(&all_labels[other], |own| &own.labels)
            });
            let (pair, is_last) = (
                pair.map(|tensor| &tensors[tensor]),
                step + 1 == path.pairs.len(),
            );
            let product =
                writer.product(pair, streamed[step], partner.map(Vec::as_slice), is_last)?;
            tensors.push(product);
        }
        let result = tensors.pop().expect("there is an operand");
        (self.steps, self.found) = (
            Expansion::of(writer.program),
            Some((result.structure, path)),
        );
        Ok(vec![result.view])
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        self.steps.lower(program, arguments);
        Ok(())
    }
}
