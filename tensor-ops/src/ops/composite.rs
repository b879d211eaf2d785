//! Operations that are a few others in a row. A graph records those others, so they fuse and have gradients.

use ordered_float::OrderedFloat;

use super::builder::{Builder, Expansion};
use super::concatenate::Concatenate;
use super::indexed::Transfer;
use super::map::broadcast;
use super::reduce::Fold;
use super::{Arguments, Op, Rules, View};
use crate::base::Scalar;
use crate::ir::lines::Along;
use crate::ir::{Coefficient, Formula, Program};
use crate::{BinaryOp, DType, Einsum, Reduction, Result, Triangle, UnaryOp};

const SUM: Fold = Fold::Plain(Reduction::Sum);

/// The inputs and results of each are those of its namesake among the methods of a tensor.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Composition {
    Take {
        axis: usize,
    },
    /// The chosen elements, followed by zeros, and their number.
    MaskedSelect,
    TopK {
        k: usize,
        axis: usize,
    },
    Stack {
        axis: usize,
    },
    Pad {
        widths: Vec<[usize; 2]>,
        value: Scalar,
    },
    Band {
        part: Triangle,
        offset: isize,
    },
    Kron,
    Tensordot {
        pairs: Vec<[usize; 2]>,
    },
    Matmul,
    /// An einsum in a type that is wider than that of some operands. It is not for graphs.
    Widened {
        einsum: Einsum,
        dtype: DType,
    },
    Variance {
        axes: Option<Vec<usize>>,
        correction: OrderedFloat<f64>,
    },
    /// Whether any element is not zero, by a sum, or all are, by a product.
    Truth {
        axes: Option<Vec<usize>>,
        reduction: Reduction,
    },
    CrossEntropy,
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Composite {
    pub(crate) composition: Composition,
    steps: Expansion,
}

impl From<Composition> for Op {
    fn from(composition: Composition) -> Self {
        let steps = Expansion::default();
        Self::Composite(Box::new(Composite { composition, steps }))
    }
}

impl Rules for Composite {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let results;
        (self.steps, results) = Expansion::new(&arguments.inputs, |builder, inputs| {
            self.composition.write(builder, inputs)
        })?;
        Ok(results)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        self.steps.lower(program, arguments);
        Ok(())
    }
}

impl Composition {
    pub(crate) fn write(&self, builder: &mut dyn Builder, inputs: &[View]) -> Result<Vec<View>> {
        let Some(x) = inputs.first() else {
            bail!(Shape: "stacking needs at least one tensor");
        };
        let (shape, y) = (x.shape(), &inputs[inputs.len() - 1]);
        Ok(vec![match *self {
            Self::Take { axis } => {
                let indices = builder.reshape(y, &[y.layout.len()])?;
                let [taken] = builder.results(Op::gather(axis), &[x, &indices])?;
                builder.reshape(
                    &taken,
                    &[&shape[..axis], y.shape(), &shape[axis + 1..]].concat(),
                )?
            }
            Self::MaskedSelect => return masked_select(builder, x, y),
            Self::TopK { k, axis } => {
                if k > x.extent(axis)? {
                    bail!(Shape: "axis {axis} of shape {shape:?} has fewer than {k} elements");
                }
                let [order] = builder.results(Op::sort(axis, true, true), &[x])?;
                let indices = order.changed(|layout| layout.slice(axis, ..k, 1))?;
                let [values] = builder.results(Op::gather(axis), &[x, &indices])?;
                return Ok(vec![values, indices]);
            }
            Self::Stack { axis } => {
                if axis > shape.len() || inputs.iter().any(|input| input.shape() != shape) {
                    let shapes = Vec::from_iter(inputs.iter().map(View::shape));
                    bail!(Shape: "stacking along axis {axis} needs equal shapes with at least {axis} axes, not {shapes:?}");
                }
                builder.join(
                    inputs
                        .iter()
                        .map(|input| input.with_unit_axis(axis))
                        .collect(),
                    axis,
                )?
            }
            Self::Pad { ref widths, value } => {
                if widths.len() != shape.len() {
                    bail!(Shape: "padding shape {shape:?} needs a pair of widths for each axis, not {widths:?}");
                }
                let value = builder
                    .call(
                        Op::fill(x.dtype),
                        Vec::new(),
                        vec![Coefficient::Constant(value)],
                    )?
                    .remove(0);
                let mut padded = x.clone();
                for (axis, &[before, after]) in
                    widths.iter().enumerate().filter(|axis| *axis.1 != [0, 0])
                {
                    let margin = |width| {
                        let mut shape = padded.shape().to_vec();
                        shape[axis] = width;
                        value.broadcast(&shape)
                    };
                    padded = builder
                        .join(vec![margin(before)?, padded.clone(), margin(after)?], axis)?;
                }
                padded
            }
            Self::Band { .. } if shape.len() < 2 => {
                bail!(Shape: "a triangle needs two axes, not shape {shape:?}")
            }
            Self::Band {
                part: Triangle::Lower,
                offset,
            } => builder.band(x, BinaryOp::GreaterEqual, offset)?,
            Self::Band { offset, .. } => builder.band(x, BinaryOp::LessEqual, offset)?,
            Self::Kron => {
                let rank = shape.len().max(y.shape().len());
                let [a, b] = [(x, 1), (y, 0)].map(|(view, side)| {
                    let view = (view.shape().len()..rank)
                        .fold(view.clone(), |view, _| view.with_unit_axis(0));
                    (0..rank).fold(view, |view, axis| view.with_unit_axis(2 * axis + side))
                });
                let product = builder.map(|pass| pass.read(&a) * pass.read(&b))?;
                builder.reshape(
                    &product,
                    &Vec::from_iter(product.shape().chunks(2).map(|pair| pair[0] * pair[1])),
                )?
            }
            Self::Tensordot { ref pairs } => builder.einsum(tensordot([x, y], pairs)?, &[x, y])?,
            Self::Widened { ref einsum, dtype } => einsum.write_in(dtype, builder, inputs)?,
            Self::Matmul => builder.matmul(x, y)?,
            Self::Variance {
                ref axes,
                correction,
            } => {
                x.dtype.check_floating("a variance")?;
                let (all, wide) = (Vec::from_iter(0..shape.len()), x.dtype.compute());
                let axes = axes.as_deref().unwrap_or(&all);
                let mean = builder.fold(Fold::Mean, axes, |pass| pass.read(x).widen(wide))?;
                let sum = builder.fold(SUM, axes, |pass| {
                    (pass.read(x).widen(wide) - pass.read(&mean))
                        .squared()
                        .cast(wide.real())
                })?;
                let count: f64 = axes.iter().map(|&axis| shape[axis] as f64).product();
                let freedom = if count > correction.0 {
                    count - correction.0
                } else {
                    f64::NAN
                };
                let variance = builder.map(|pass| {
                    (pass.read(&sum) / pass.number(freedom, sum.dtype)).cast(x.dtype.real())
                })?;
                let kept = all
                    .iter()
                    .filter(|axis| !axes.contains(axis))
                    .map(|&axis| shape[axis]);
                builder.reshape(&variance, &Vec::from_iter(kept))?
            }
            Self::Truth {
                ref axes,
                reduction,
            } => {
                let mut formula = Formula::over([x.dtype]);
                formula.cast(0, DType::Bool);
                return builder.call(
                    Op::reduce(formula, Fold::Plain(reduction), axes.as_deref(), false),
                    vec![x.clone()],
                    Vec::new(),
                );
            }
            Self::CrossEntropy => {
                let Some(axis) = shape
                    .split_last()
                    .filter(|parts| parts.1 == y.shape())
                    .map(|parts| parts.1.len())
                else {
                    bail!(Shape: "logits of shape {shape:?} need a label for each line along their last axis, not shape {:?}", y.shape());
                };
                let [logs] = builder.results(Op::along(Along::LogSoftmax, axis), &[x])?;
                let pick = Op::by_index(Transfer::Gather { wraps: false }, axis);
                let [picked] = builder.results(pick, &[&logs, &y.with_unit_axis(axis)])?;
                let mean = builder.fold(Fold::Mean, &Vec::from_iter(0..=axis), |pass| {
                    pass.read(&picked).map(UnaryOp::Negate)
                })?;
                builder.reshape(&mean, &[])?
            }
        }])
    }
}

fn masked_select(builder: &mut dyn Builder, x: &View, mask: &View) -> Result<Vec<View>> {
    let shape = broadcast([x.shape(), mask.shape()].into_iter())?;
    let (x, mask) = (x.broadcast(&shape)?, mask.broadcast(&shape)?);
    let (len, marks) = (x.layout.len(), builder.packed(&mask, DType::I64)?);
    let (x, marks, positions) = (
        builder.reshape(&x, &[len])?,
        builder.reshape(&marks, &[len])?,
        builder.positions(len)?,
    );
    let [counts] = builder.results(Op::along(Along::CumSum, 0), &[&marks])?;
    // The chosen fill the result from its start, and zeros for the others from its end.
    let places = builder.map(|pass| {
        let count = pass.read(&counts);
        pass.read(&marks)
            .select(count, count - pass.read(&positions))
            - count.like(1.0)
    })?;
    let values = builder.map(|pass| {
        pass.read(&marks)
            .cast(x.dtype)
            .select(pass.read(&x), pass.constant(0.0, x.dtype))
    })?;
    let (scatter, zero) = (
        Transfer::Scatter {
            adds: false,
            distinct: true,
        },
        builder.zeros(&x)?,
    );
    let [chosen] = builder.results(Op::by_index(scatter, 0), &[&zero, &places, &values])?;
    let count = builder.fold(SUM, &[0], |pass| pass.read(&marks))?;
    Ok(vec![chosen, builder.reshape(&count, &[])?])
}

fn tensordot(operands: [&View; 2], pairs: &[[usize; 2]]) -> Result<Einsum> {
    let [a, b] = operands.map(View::shape);
    let (left, mut right) = (
        Vec::from_iter(0..a.len()),
        Vec::from_iter(a.len()..a.len() + b.len()),
    );
    for &[own, other] in pairs {
        if own >= a.len()
            || a.get(own) != b.get(other)
            || right[other] < a.len()
            || right.contains(&own)
        {
            bail!(Shape: "{pairs:?} are not distinct pairs of axes with equal extents in shapes {a:?} and {b:?}");
        }
        right[other] = own;
    }
    let free = left
        .iter()
        .chain(&right)
        .filter(|&&label| pairs.iter().all(|pair| pair[0] != label));
    Einsum::from_labels([&left, &right], Some(&Vec::from_iter(free.copied())))
}

impl dyn Builder + '_ {
    pub(crate) fn join(&mut self, parts: Vec<View>, axis: usize) -> Result<View> {
        Ok(self
            .call(Op::Concatenate(Concatenate { axis }), parts, Vec::new())?
            .remove(0))
    }

    /// `x` where `keep` holds between the row plus `offset` and the column, and zero elsewhere.
    pub(crate) fn band(&mut self, x: &View, keep: BinaryOp, offset: isize) -> Result<View> {
        let (size, reach) = (&x.shape()[x.shape().len() - 2..], 2_f64.powi(53));
        let (rows, columns) = (
            self.positions(size[0])?.with_unit_axis(1),
            self.positions(size[1])?,
        );
        self.map(|pass| {
            let row =
                pass.read(&rows) + pass.number((offset as f64).clamp(-reach, reach), DType::I64);
            let (inside, x) = (row.with(keep, pass.read(&columns)), pass.read(x));
            inside.cast(x.dtype()).select(x, x.like(0.0))
        })
    }
}
