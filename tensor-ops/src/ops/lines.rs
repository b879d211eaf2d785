//! Work along one axis: softmax and its kin, positions of extremes, running sums, and sorting.

use super::builder::Builder;
use super::fused::{Pass, Symbol, copy, fill};
use super::map::real_only;
use super::reduce::Fold;
use super::{Arguments, Op, Rules, View};
use crate::ir::lines::{Along, Lines};
use crate::ir::{Program, Step, Workload};
use crate::{Reduction, Result, UnaryOp};

/// One block normalises a line. Lines longer than this, if they are few, take several passes instead.
pub(super) const LONG_LINE: usize = 1 << 17;
const FEW_LINES: usize = 32;

/// A result that [reduces](Along::reduces) lacks the axis.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct AlongAxis {
    pub(crate) along: Along,
    pub(crate) axis: usize,
}

impl Op {
    pub(crate) fn along(along: Along, axis: usize) -> Self {
        Self::Lines(AlongAxis { along, axis })
    }

    pub(crate) fn sort(axis: usize, descending: bool, indices: bool) -> Self {
        Self::along(
            Along::Sort {
                descending,
                indices,
            },
            axis,
        )
    }
}

impl Rules for AlongAxis {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let (x, Self { along, axis }) = (&arguments.inputs[0], *self);
        let (len, mut shape) = (x.extent(axis)?, x.shape().to_vec());
        if along.normalizes() {
            x.dtype
                .check_floating("a softmax or a norm along an axis")?;
        }
        match along {
            Along::CumSum | Along::CumProd => {}
            _ if x.dtype.is_complex() => {
                return Err(real_only("ordering or normalising along an axis"));
            }
            Along::ArgMax | Along::ArgMin if len == 0 => {
                bail!(Shape: "there are no elements to compare along axis {axis} of shape {shape:?}")
            }
            Along::Sort { .. } if len > i32::MAX as usize => {
                bail!(Unsupported: "a sort takes fewer than 2³¹ elements in a line, not {len}")
            }
            _ => {}
        }
        if along.reduces() {
            shape.remove(axis);
        }
        View::result(&shape, along.result(x.dtype))
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (x, out, along) = (
            arguments.inputs[0].with_last(self.axis),
            &arguments.outputs[0],
            self.along,
        );
        let out = if along.reduces() {
            out.with_unit_axis(out.shape().len())
        } else {
            out.with_last(self.axis)
        };
        let len = arguments.inputs[0].shape()[self.axis];
        if x.layout.len() == 0 {
            return fill(program, &out, f64::NEG_INFINITY);
        }
        let count = x.layout.len() / len;
        if along.normalizes() && len > LONG_LINE && count < FEW_LINES {
            return normalize_in_passes(program, along, &x, &out);
        }
        let dtype = if along.normalizes() {
            x.dtype
        } else {
            x.dtype.compute()
        };
        let x = <dyn Builder>::packed(program, &x, dtype)?;
        let direct = out.layout.is_row_major() && out.dtype == along.result(dtype);
        let target = if direct {
            out.clone()
        } else {
            View::temporary(program, out.shape(), along.result(dtype))?
        };
        let work = Workload::Lines(Lines {
            along,
            dtype,
            count,
            len,
        });
        program.steps.push(Step::new(
            work,
            [x.access()],
            [target.access()],
            [],
            "along an axis".into(),
        ));
        if direct {
            Ok(())
        } else {
            copy(program, &target, &out)
        }
    }
}

/// Along the last axis.
fn normalize_in_passes(program: &mut Program, along: Along, x: &View, out: &View) -> Result<()> {
    fn less<'p>(pass: &'p Pass, x: &View, shift: &View) -> Symbol<'p> {
        let shift = pass.read(shift);
        pass.read(x).widen(shift.dtype()) - shift.is_finite().select(shift, shift.like(0.0))
    }
    let (builder, last): (&mut dyn Builder, _) = (program, [x.shape().len() - 1]);
    let centres = matches!(along, Along::LayerNorm(_));
    let [first, second] = if centres {
        [Fold::Mean; 2]
    } else {
        [Reduction::Max, Reduction::Sum].map(Fold::Plain)
    };
    let shift = builder.fold(first, &last, |pass| pass.read(x).widen(x.dtype.compute()))?;
    let term = if centres {
        UnaryOp::AbsSquared
    } else {
        UnaryOp::Exp
    };
    let total = builder.fold(second, &last, |pass| less(pass, x, &shift).map(term))?;
    Pass::lower(program, "normalize", |pass| {
        let (shift, total) = (pass.read(&shift), pass.read(&total));
        let shifted = || pass.read(x).widen(shift.dtype()) - shift;
        pass.store(
            out,
            match along {
                Along::LayerNorm(epsilon) => {
                    shifted() / (total + total.like(epsilon.0)).map(UnaryOp::Sqrt)
                }
                Along::Softmax => shift
                    .is_finite()
                    .select(shifted().map(UnaryOp::Exp) / total, shift.like(f64::NAN)),
                Along::LogSoftmax => shift
                    .is_finite()
                    .select(shifted() - total.map(UnaryOp::Ln), shift.like(f64::NAN)),
                _ => shift + total.map(UnaryOp::Ln),
            },
        );
    })
}
