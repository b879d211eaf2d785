//! Joins an expression with its operands' shapes: expands ellipses and finds each label's extent.

use std::collections::HashMap;

use super::expression::{Expression, spell};
use crate::base::limits::check_axes;
use crate::{Error, Label, Result};

/// An expression with one label for each axis, and labels numbered from 0.
#[derive(Clone)]
pub(super) struct Bound {
    pub(super) inputs: Vec<Vec<usize>>,
    pub(super) output: Vec<usize>,
    /// The extent of each label. An operand's axis has this extent or 1.
    pub(super) extents: Vec<usize>,
    /// What each label was called. Those that come from the ellipsis are the first.
    pub(super) names: Vec<Label>,
}

impl Bound {
    pub(super) fn new(expression: &Expression, shapes: &[&[usize]]) -> Result<Self> {
        if expression.inputs.len() != shapes.len() {
            return Err(Error::OperandCount {
                expected: expression.inputs.len(),
                found: shapes.len(),
            });
        }
        shapes
            .iter()
            .try_for_each(|shape| check_axes(shape.len()))?;
        let terms = expression.inputs.iter().zip(shapes).enumerate();
        let widths = terms.map(|(operand, (term, shape))| ellipsis_width(operand, term, shape));
        let widths = widths.collect::<Result<Vec<_>>>()?;
        let widest = widths.iter().copied().max().unwrap_or(0);

        let mut names = vec![Label::Ellipsis; widest];
        let mut numbers = HashMap::new();
        let mut number = |term: &[Label], width: usize| {
            let mut labels = Vec::new();
            for &label in term {
                match label {
                    // Ellipses line up at their last axes.
                    Label::Ellipsis => labels.extend(widest - width..widest),
                    _ => labels.push(*numbers.entry(label).or_insert_with(|| {
                        names.push(label);
                        names.len() - 1
                    })),
                }
            }
            labels
        };
        let inputs = expression
            .inputs
            .iter()
            .zip(widths)
            .map(|(term, width)| number(term, width))
            .collect();
        let output = number(&expression.output, widest);
        check_axes(output.len())?;

        let mut bound = Self {
            inputs,
            output,
            extents: vec![1; names.len()],
            names,
        };
        bound.find_extents(shapes, expression.broadcasts)?;
        Ok(bound)
    }

    /// An extent of 1 may broadcast between operands, but never along one operand's diagonal.
    fn find_extents(&mut self, shapes: &[&[usize]], broadcasts: bool) -> Result<()> {
        let mut sources = vec![0; self.extents.len()];
        let mut latest = vec![None; self.extents.len()];
        for (operand, (labels, shape)) in self.inputs.iter().zip(shapes).enumerate() {
            for (&label, &extent) in labels.iter().zip(*shape) {
                let known = self.extents[label];
                let conflict = match latest[label].replace((operand, extent)) {
                    Some((last, other)) if other != extent && (last == operand || !broadcasts) => {
                        Some((last, other))
                    }
                    _ if known != 1 && extent != 1 && known != extent => {
                        Some((sources[label], known))
                    }
                    _ => None,
                };
                if let Some((first, known)) = conflict {
                    return Err(Error::ExtentMismatch {
                        label: self.names[label],
                        operands: [first, operand],
                        extents: [known, extent],
                    });
                }
                if known == 1 {
                    (self.extents[label], sources[label]) = (extent, operand);
                }
            }
        }
        Ok(())
    }

    pub(super) fn output_shape(&self) -> Vec<usize> {
        self.output
            .iter()
            .map(|&label| self.extents[label])
            .collect()
    }
}

/// How many axes an operand's ellipsis stands for.
fn ellipsis_width(operand: usize, term: &[Label], shape: &[usize]) -> Result<usize> {
    let named = term
        .iter()
        .filter(|&&label| label != Label::Ellipsis)
        .count();
    let has_ellipsis = named < term.len();
    shape
        .len()
        .checked_sub(named)
        .filter(|&width| width == 0 || has_ellipsis)
        .ok_or_else(|| {
            Error::Shape(format!(
                "operand {operand} has shape {shape:?}, but `{}` has {named} label(s)",
                spell(term)
            ))
        })
}
