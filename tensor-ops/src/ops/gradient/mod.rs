//! The rules of reverse-mode differentiation. Each is written in terms of operations that have rules too.
//!
//! A cotangent is `∂/∂Re + i·∂/∂Im` of a real scalar, and has the shape of what it belongs to. That of a
//! sparse matrix is dense, with one number for each entry.

mod formula;
#[cfg(feature = "linalg")]
pub(crate) mod linalg;
mod lines;
pub(crate) mod view;

use super::builder::Builder;
use super::reduce::Fold;
use super::{Call, Op, View};
use crate::{Reduction, Result};

const SUM: Fold = Fold::Plain(Reduction::Sum);

/// What a rule makes of an operation.
pub(crate) enum Pullback {
    /// The cotangent of each input, or none where it is zero or not wanted.
    Cotangents(Vec<Option<View>>),
    /// The same results from other operations, which are differentiated instead.
    Rewritten(Vec<View>),
}

/// `cotangents` are those of the call's outputs, of which at least one is there.
pub(crate) fn pull_back(
    builder: &mut dyn Builder,
    call: &Call,
    cotangents: &[Option<View>],
    wanted: &[bool],
) -> Result<Pullback> {
    let (arguments, g) = (
        &call.arguments,
        cotangents
            .iter()
            .flatten()
            .next()
            .expect("there is a cotangent"),
    );
    Ok(Pullback::Cotangents(match &call.op {
        Op::Map(map) => formula::of_map(builder, &map.formula, arguments, g, wanted)?,
        Op::Reduce(reduce) => formula::of_reduction(builder, reduce, arguments, g, wanted)?,
        Op::Concatenate(join) => {
            let mut end = 0;
            let part = |input: &View| {
                end += input.shape()[join.axis];
                g.changed(|layout| layout.slice(join.axis, end - input.shape()[join.axis]..end, 1))
                    .map(Some)
            };
            arguments.inputs.iter().map(part).collect::<Result<_>>()?
        }
        Op::Embed(embed) => vec![Some(view::taken(builder, g, &embed.place)?)],
        Op::Contract(contract) => contract.pull_back(
            builder,
            &arguments.inputs,
            &arguments.outputs,
            cotangents,
            wanted,
        )?,
        Op::Lines(op) => vec![Some(lines::of_lines(
            builder,
            op,
            &arguments.inputs[0],
            &arguments.outputs[0],
            g,
        )?)],
        Op::Indexed(op) => lines::of_indexed(builder, op, &arguments.inputs, g, wanted)?,
        Op::Composite(composite) => {
            return composite
                .composition
                .write(builder, &arguments.inputs)
                .map(Pullback::Rewritten);
        }
        #[cfg(feature = "linalg")]
        Op::Linalg(op) => return linalg::of_function(builder, op, arguments, cotangents),
        #[cfg(feature = "linalg")]
        Op::Decompose(op) => return linalg::of_decomposition(builder, op.0, arguments, cotangents),
        Op::Generate(_) | Op::Fused(_) | Op::Adam(_) | Op::Blocks(_) | Op::Rows(_) => {
            return Err(no_rule());
        }
    }))
}

fn no_rule() -> crate::Error {
    err!(Unsupported: "it has no rule for gradients; give it operands from `stop_gradient`")
}

impl dyn Builder + '_ {
    /// Undoes broadcasting from `shape`, by a sum.
    fn summed_to(&mut self, x: &View, shape: &[usize]) -> Result<View> {
        let new = x.shape().len() - shape.len();
        let repeats =
            |&axis: &usize| x.shape()[axis] != 1 && (axis < new || shape[axis - new] == 1);
        let axes = Vec::from_iter((0..x.shape().len()).filter(repeats));
        let sum = if axes.is_empty() {
            x.clone()
        } else {
            self.fold(SUM, &axes, |pass| pass.read(x))?
        };
        self.reshape(&sum, shape)
    }

    /// `sum += term`, where no sum is zero.
    pub(crate) fn accumulate(&mut self, sum: &mut Option<View>, term: View) -> Result<()> {
        *sum = Some(match sum.take() {
            Some(sum) => self.map(|pass| pass.read(&sum) + pass.read(&term))?,
            None => term,
        });
        Ok(())
    }
}
