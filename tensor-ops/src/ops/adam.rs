//! The fused Adam update.

use super::fused::Pass;
use super::map::real_only;
use super::{Arguments, Rules, View};
use crate::ir::Program;
use crate::{BinaryOp, DType, Result, UnaryOp};

/// Updates its outputs in place: a parameter, its two moments, and the count of steps.
///
/// The inputs are the gradient, and perhaps a factor of the learning rate. The scalars are the
/// learning rate, the decay, ε, β₁, β₂, 1 − β₁ and 1 − β₂.
#[derive(Clone, Debug, Hash)]
pub(crate) struct AdamUpdate;

impl Rules for AdamUpdate {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let (inputs, outputs) = (&arguments.inputs, &arguments.outputs);
        let all = [&outputs[..], inputs].concat();
        let fits = |(index, view): (usize, &View)| match index {
            3 | 5 => view.shape().is_empty(),
            _ => view.shape() == all[0].shape(),
        };
        let overlaps = |at: usize| all[at + 1..].iter().any(|view| view.may_overlap(&all[at]));
        all.iter()
            .try_for_each(|view| view.dtype.check_floating("it"))?;
        if all.iter().any(|view| view.dtype.is_complex()) {
            return Err(real_only("it"));
        } else if !all.iter().enumerate().all(fits) {
            bail!(Shape: "the gradient and the moments need the shape {:?}, and the steps and the \
                schedule the shape []", all[0].shape());
        } else if (0..outputs.len()).any(overlaps) {
            bail!(Unsupported: "the gradient, the parameter and its state overlap");
        }
        Ok(outputs.clone())
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (inputs, outputs, scalars) = arguments.parts();
        let compute = outputs[0].dtype.widest(outputs[1].dtype);
        let mut factor = || View::temporary(program, &[], compute);
        let (rate, root, kept) = (factor()?, factor()?, factor()?);
        Pass::lower(program, "count the step", |pass| {
            let scalar = |index: usize| pass.scalar(scalars[index], DType::F64);
            let (one, plain) = (pass.constant(1.0, DType::F64), scalar(0));
            let count = pass.read(&outputs[3]) + one;
            let schedule = inputs.get(1);
            let scheduled = schedule.map_or(plain, |factor| plain * pass.read(factor));
            let correction = |beta| one - scalar(beta).with(BinaryOp::Power, count);
            pass.store(&outputs[3], count);
            pass.store(&rate, scheduled / correction(3));
            pass.store(&root, correction(4).map(UnaryOp::Sqrt));
            pass.store(&kept, one - scheduled * scalar(1));
        })?;
        Pass::lower(program, "update", |pass| {
            let scalar = |index: usize| pass.scalar(scalars[index], compute);
            let read = |view| pass.read(view).widen(compute);
            let gradient = read(&inputs[0]);
            let first = scalar(3) * read(&outputs[1]) + scalar(5) * gradient;
            let second = scalar(4) * read(&outputs[2]) + scalar(6) * (gradient * gradient);
            let direction = first / (second.map(UnaryOp::Sqrt) / read(&root) + scalar(2));
            let parameter = read(&kept) * read(&outputs[0]) - read(&rate) * direction;
            pass.store(&outputs[0], parameter);
            pass.store(&outputs[1], first);
            pass.store(&outputs[2], second);
        })
    }
}
