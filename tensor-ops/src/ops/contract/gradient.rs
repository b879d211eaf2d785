//! The gradient of an einsum: forwards along its path as far as is needed, then backwards.

use super::bind::Bound;
use super::job::Job;
use super::lower::{Lowering, network};
use super::term::Term;
use crate::ir::Buffer;
use crate::ir::Coefficient;
use crate::ir::Program;
use crate::ops::View;
use crate::order::Path;
use crate::{Einsum, Error, Precision, Result};

/// The inputs are the operands and then the cotangent, which is the job's output. None of them repeats
/// elements. The outputs, which it gives too, are the packed gradients of the operands `of`.
pub(super) fn lower(job: &Job<'_>, path: &Path, of: &[usize]) -> Result<(Program, Vec<View>)> {
    let (
        Job {
            bound, signature, ..
        },
        mut results,
    ) = (job, Vec::new());
    let (operands, dtype) = (bound.inputs.len(), signature.dtype);
    let mut lowering = Lowering::new(bound, signature, Precision::Full);
    let empty = bound.extents.contains(&0);

    // Tensors are numbered as in the path.
    let mut gradients: Vec<Option<Term>> = vec![None; operands + path.pairs.len()];
    for (output, &operand) in of.iter().enumerate() {
        if operand >= operands || of[..output].contains(&operand) {
            return Err(Error::Expression(format!(
                "{of:?} are not distinct positions among {operands} operand(s)"
            )));
        }
        let view = View::packed(
            Buffer::Output(output),
            signature.inputs[operand].shape(),
            dtype,
        )?;
        let (buffer, labels) = (Buffer::Output(output), &bound.inputs[operand]);
        let term = (!empty).then(|| Term::given(buffer, &view, labels, dtype));
        if term.as_ref().is_none_or(|term| term.is_diagonal_of(&view)) {
            lowering.scale_buffer(buffer, &view, dtype, false);
        }
        gradients[operand] = term;
        results.push(view);
    }
    if empty || of.is_empty() {
        return Ok((lowering.program, results));
    }
    let cotangent = Term::given(
        Buffer::Input(operands),
        &signature.output,
        &bound.output,
        dtype,
    );
    if let [Some(only)] = &gradients[..] {
        lowering.reduce(&cotangent, only, None, None);
        return Ok((lowering.program, results));
    }

    // A tensor's gradient is wanted if it holds one of `of`, and its value if its partner's gradient is.
    let mut wanted: Vec<bool> = gradients[..operands].iter().map(Option::is_some).collect();
    for &[a, b] in &path.pairs {
        wanted.push(wanted[a] || wanted[b]);
    }
    let mut needed = vec![false; wanted.len()];
    for (step, &[a, b]) in path.pairs.iter().enumerate().rev() {
        needed[a] = wanted[b] || needed[operands + step];
        needed[b] = wanted[a] || needed[operands + step];
    }

    let network = network(bound, signature);
    let summed_at = path.summing_steps(&network);
    let mut terms = lowering.operands(&[]);
    for (step, &[a, b]) in path.pairs.iter().enumerate().take(path.pairs.len() - 1) {
        let result = lowering.product_term(
            &network,
            [&terms[a], &terms[b]],
            &summed_at,
            [step, usize::MAX],
        )?;
        if needed[operands + step] {
            lowering.contract(&terms[a], &terms[b], (&result, Coefficient::ONE, None));
        }
        if wanted[operands + step] {
            gradients[operands + step] = Some(lowering.temporary(&result.labels(), None)?);
        }
        terms.push(result);
    }
    gradients[terms.len()] = Some(cotangent);
    for (step, &[a, b]) in path.pairs.iter().enumerate().rev() {
        for (own, partner) in [(a, b), (b, a)] {
            if let (Some(result), Some(gradient)) = (&gradients[operands + step], &gradients[own]) {
                lowering.contract(
                    result,
                    &terms[partner].conjugated(),
                    (gradient, Coefficient::ONE, None),
                );
            }
        }
    }
    Ok((lowering.program, results))
}

impl Einsum {
    /// The einsum that gives the gradient of one operand from the others, conjugated, and then the
    /// cotangent. It serves beside sparse operands. The operand must have each of its labels once, and in full.
    pub(crate) fn reversed(&self, inputs: &[View], operand: usize) -> Result<Self> {
        let shapes: Vec<&[usize]> = inputs.iter().map(View::shape).collect();
        let Bound {
            inputs: mut terms,
            output,
            extents,
            ..
        } = Bound::new(&self.expression, &shapes)?;
        let fail = |text: &str| Err(Error::Sparse(format!("operand {operand} {text}")));
        if inputs
            .get(operand)
            .is_none_or(|view| view.pattern.is_some())
        {
            return fail(
                "is not a dense operand; take a sparse one's gradient as an einsum that samples it",
            );
        }
        let own = terms.remove(operand);
        terms.push(output);
        let plain = |(axis, label): (usize, &usize)| {
            extents[*label] == shapes[operand][axis]
                && !own[..axis].contains(label)
                && terms.iter().flatten().any(|other| other == label)
        };
        if !own.iter().enumerate().all(plain) {
            return fail(
                "is broadcast, or has a label twice or to itself, so it has no gradient beside sparse operands",
            );
        }
        let reversed = Self::from_labels(terms, Some(&own))?.precision(self.settings.precision);
        Ok(reversed.deterministic(self.settings.deterministic))
    }
}
