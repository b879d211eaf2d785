//! The gradient of an einsum: forwards along its path as far as is needed, then backwards.

use super::job::Job;
use super::lower::{Lowering, network};
use super::term::Term;
use crate::ir::{Buffer, Coefficient, Program};
use crate::ops::View;
use crate::order::Path;
use crate::{Precision, Result};

/// The inputs are the operands and then the cotangent, which is the job's output. None of them repeats
/// elements. The outputs, which it gives too, are the packed gradients of the operands `of`.
pub(super) fn lower(job: &Job<'_>, path: &Path, of: &[usize]) -> Result<(Program, Vec<View>)> {
    let (bound, signature, mut results) = (&job.bound, &job.signature, Vec::new());
    let (operands, dtype) = (bound.inputs.len(), signature.dtype);
    let mut lowering = Lowering::new(bound, signature, Precision::Full);
    let empty = bound.extents.contains(&0);

    // Tensors are numbered as in the path.
    let mut gradients: Vec<Option<Term>> = vec![None; operands + path.pairs.len()];
    for (output, &operand) in of.iter().enumerate() {
        if operand >= operands || of[..output].contains(&operand) {
            bail!(Expression: "{of:?} are not distinct positions among {operands} operand(s)");
        }
        let (buffer, labels) = (Buffer::Output(output), &bound.inputs[operand]);
        let view = View::packed(buffer, signature.inputs[operand].shape(), dtype)?;
        let term = (!empty).then(|| Term::given(buffer, &view, labels));
        if term.as_ref().is_none_or(|term| term.is_diagonal_of(&view)) {
            lowering.scale(buffer, &view, false);
        }
        gradients[operand] = term;
        results.push(view);
    }
    if empty || of.is_empty() {
        return Ok((lowering.program, results));
    }
    let cotangent = Term::given(Buffer::Input(operands), &signature.output, &bound.output);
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
        let pair = [&terms[a], &terms[b]];
        let result = lowering.product_term(&network, pair, &summed_at, [step, usize::MAX])?;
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
                let target = (gradient, Coefficient::ONE, None);
                lowering.contract(result, &terms[partner].conjugated(), target);
            }
        }
    }
    Ok((lowering.program, results))
}
