//! Gradients of work along an axis, and of gathers and scatters.

use super::SUM;
use crate::ir::lines::Along;
use crate::ops::builder::Builder;
use crate::ops::indexed::{ByIndex, Transfer};
use crate::ops::lines::AlongAxis;
use crate::ops::reduce::Fold;
use crate::ops::{Op, View};
use crate::{BinaryOp, DType, Result, UnaryOp};

/// `y` is the result for `x`.
pub(super) fn of_lines(
    builder: &mut dyn Builder,
    &AlongAxis { along, axis }: &AlongAxis,
    x: &View,
    y: &View,
    g: &View,
) -> Result<View> {
    let (line, wide) = ([axis], x.dtype.compute());
    match along {
        Along::Softmax => {
            let mean = builder.fold(SUM, &line, |pass| pass.read(g).widen(wide) * pass.read(y))?;
            builder.map(|pass| (pass.read(y) * (pass.read(g) - pass.read(&mean))).cast(x.dtype))
        }
        Along::LogSoftmax => {
            let sum = builder.fold(SUM, &line, |pass| pass.read(g).widen(wide))?;
            builder.map(|pass| {
                (pass.read(g) - pass.read(y).map(UnaryOp::Exp) * pass.read(&sum)).cast(x.dtype)
            })
        }
        Along::LogSumExp => {
            let [shares] = builder.results(Op::along(Along::Softmax, axis), &[x])?;
            builder.map(|pass| pass.read(&g.with_unit_axis(axis)) * pass.read(&shares))
        }
        Along::LayerNorm(epsilon) => {
            let centre = builder.fold(Fold::Mean, &line, |pass| pass.read(x).widen(wide))?;
            let variance = builder.fold(Fold::Mean, &line, |pass| {
                (pass.read(x) - pass.read(&centre)).squared()
            })?;
            let mean = builder.fold(Fold::Mean, &line, |pass| pass.read(g).widen(wide))?;
            let overlap = builder.fold(Fold::Mean, &line, |pass| {
                pass.read(g).widen(wide) * pass.read(y)
            })?;
            builder.map(|pass| {
                let deviation =
                    (pass.read(&variance) + pass.number(epsilon.0, wide)).map(UnaryOp::Sqrt);
                ((pass.read(g) - pass.read(&mean) - pass.read(y) * pass.read(&overlap)) / deviation)
                    .cast(x.dtype)
            })
        }
        Along::CumSum => sums_from_end(builder, g, axis),
        // Before a line's first zero it is a quotient. At that zero it is the same with a one in its place.
        Along::CumProd => {
            let is_zero = builder.map(|pass| pass.read(x).is_zero().cast(DType::I64))?;
            let [zeros] = builder.results(Op::along(Along::CumSum, axis), &[&is_zero])?;
            let is_first = builder.map(|pass| {
                (pass.read(&is_zero)
                    * pass
                        .read(&zeros)
                        .with(BinaryOp::Equal, pass.constant(1.0, DType::I64)))
                .cast(x.dtype)
            })?;
            let mended = builder.map(|pass| pass.read(x) + pass.read(&is_first))?;
            let [products] = builder.results(Op::along(along, axis), &[&mended])?;
            let [before, at] = [y, &products].map(|products| {
                let terms = builder.map(|pass| pass.read(products).dot(pass.read(g)))?;
                sums_from_end(builder, &terms, axis)
            });
            let (before, at) = (before?, at?);
            builder.map(|pass| {
                pass.read(&is_first)
                    .select(pass.read(&at), pass.read(&before).over(pass.read(x).conj()))
            })
        }
        Along::Sort { descending, .. } => {
            let [order] = builder.results(Op::sort(axis, descending, true), &[x])?;
            let (back, zeros) = (
                Transfer::Scatter {
                    adds: false,
                    distinct: true,
                },
                builder.zeros(x)?,
            );
            builder
                .results(Op::by_index(back, axis), &[&zeros, &order, g])
                .map(|[unsorted]| unsorted)
        }
        Along::Norm | Along::ArgMax | Along::ArgMin => Err(super::no_rule()),
    }
}

fn sums_from_end(builder: &mut dyn Builder, x: &View, axis: usize) -> Result<View> {
    let reversed = |x: &View| x.changed(|layout| layout.reverse(axis));
    let [sums] = builder.results(Op::along(Along::CumSum, axis), &[&reversed(x)?])?;
    reversed(&sums)
}

pub(super) fn of_indexed(
    builder: &mut dyn Builder,
    op: &ByIndex,
    inputs: &[View],
    g: &View,
    wanted: &[bool],
) -> Result<Vec<Option<View>>> {
    let ((indices, list, whole), axis) = (op.shapes(inputs)?, op.axis);
    let mut cotangents = vec![None; inputs.len()];
    let zero = builder.constant(0.0, g.dtype)?;
    if wanted[0] {
        let [table] = match op.transfer {
            Transfer::Gather { .. } => builder.results(
                Op::scatter(axis, true),
                &[&zero.broadcast(&whole)?, &indices, g],
            )?,
            Transfer::Scatter { adds: true, .. } => [g.clone()],
            Transfer::Scatter { .. } => {
                builder.results(Op::Indexed(op.clone()), &[g, &indices, &zero])?
            }
        };
        cotangents[0] = Some(builder.summed_to(&table, inputs[0].shape())?);
    }
    if wanted.get(2) == Some(&true) {
        let [mut values] = builder.results(Op::gather(axis), &[g, &indices])?;
        // A value that a later one overwrote has no effect.
        if let Transfer::Scatter {
            adds: false,
            distinct: false,
        } = op.transfer
        {
            let mut turns = builder.positions(list[axis])?;
            turns = (axis + 1..list.len()).fold(turns, |turns, _| turns.with_unit_axis(1));
            let nobody = builder.constant(0.0, DType::I64)?.broadcast(&whole)?;
            let [winners] =
                builder.results(Op::Indexed(op.clone()), &[&nobody, &indices, &turns])?;
            let [winners] = builder.results(Op::gather(axis), &[&winners, &indices])?;
            values = builder.map(|pass| {
                let won = pass.read(&winners).with(BinaryOp::Equal, pass.read(&turns));
                won.cast(g.dtype)
                    .select(pass.read(&values), pass.read(&zero))
            })?;
        }
        cotangents[2] = Some(builder.summed_to(&values, inputs[2].shape())?);
    }
    Ok(cotangents)
}
