//! Gathers and scatters along one axis.
//!
//! The inputs are a table, i64 indices and, for a scatter, the values. The indices have as many axes as
//! the table, or just the one, and broadcast with it along the others. That gives the shape of the list.

use super::builder::Builder;
use super::fused::copy;
use super::map::broadcast;
use super::{Arguments, Op, Rules, View};
use crate::ir::lines::{Indexed, Movement};
use crate::ir::{Program, Step, Workload};
use crate::{BinaryOp, DType, Result};

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Transfer {
    /// The result is the list. If it `wraps`, a negative index counts from the end.
    Gather { wraps: bool },
    /// The result is the table with the values in it. Indices that are known to be `distinct` need no sort.
    Scatter { adds: bool, distinct: bool },
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct ByIndex {
    pub(crate) transfer: Transfer,
    pub(crate) axis: usize,
}

impl Op {
    pub(crate) fn by_index(transfer: Transfer, axis: usize) -> Self {
        Self::Indexed(ByIndex { transfer, axis })
    }

    pub(crate) fn gather(axis: usize) -> Self {
        Self::by_index(Transfer::Gather { wraps: true }, axis)
    }

    pub(crate) fn scatter(axis: usize, adds: bool) -> Self {
        Self::by_index(
            Transfer::Scatter {
                adds,
                distinct: false,
            },
            axis,
        )
    }
}

impl ByIndex {
    /// The indices with the table's number of axes, the shape of the list, and that of the table beside it.
    pub(crate) fn shapes(&self, inputs: &[View]) -> Result<(View, Vec<usize>, Vec<usize>)> {
        let (table, axis) = (&inputs[0], self.axis);
        let (extent, rank, mut indices) =
            (table.extent(axis)?, table.shape().len(), inputs[1].clone());
        if indices.shape().len() == 1 {
            indices = (0..rank)
                .filter(|&other| other != axis)
                .fold(indices, |view, other| view.with_unit_axis(other));
        }
        let mut others = table.shape().to_vec();
        others[axis] = 1;
        let joint = broadcast([&others[..], indices.shape()].into_iter()).ok();
        let Some(list) = joint.filter(|_| indices.shape().len() == rank) else {
            bail!(Shape: "indices of shape {:?} do not fit shape {:?} along axis {axis}: they need one axis, or \
                as many, with extents that broadcast along the others", inputs[1].shape(), table.shape());
        };
        let mut whole = list.to_vec();
        whole[axis] = extent;
        Ok((indices, list.to_vec(), whole))
    }
}

impl Rules for ByIndex {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let (inputs, axis) = (&arguments.inputs, self.axis);
        let (_, list, whole) = self.shapes(inputs)?;
        if whole[axis] == 0 && !list.contains(&0) {
            bail!(Shape: "no index is in range for axis {axis} of shape {whole:?}");
        }
        match inputs.get(2) {
            Some(values) => values
                .broadcast(&list)
                .and_then(|_| View::result(&whole, inputs[0].dtype)),
            None => View::result(&list, inputs[0].dtype),
        }
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (inputs, out, axis) = (&arguments.inputs, &arguments.outputs[0], self.axis);
        let (indices, list, whole) = self.shapes(inputs)?;
        if list.contains(&0) {
            return if inputs.len() == 3 {
                copy(program, &inputs[0], out)
            } else {
                Ok(())
            };
        }
        let (sides, mut spread) = ([0..axis, axis + 1..list.len()], list.clone());
        let varies = sides
            .clone()
            .map(|side| indices.shape()[side].iter().any(|&extent| extent > 1));
        for (side, _) in sides.iter().zip(varies).filter(|side| !side.1) {
            spread[side.clone()].fill(1);
        }
        let ([outer, inner], extent) = (sides.map(|side| list[side].iter().product()), whole[axis]);
        let (indices, builder): (_, &mut dyn Builder) = (indices.broadcast(&spread)?, program);
        let push = |program: &mut Program, movement, wraps, inputs: &[View], out: &View| {
            let aligned = [&inputs[1], out]
                .iter()
                .all(|view| view.operand().alignment >= 16);
            let (dtype, list) = (out.dtype, [outer, list[axis], inner]);
            let work = Workload::Indexed(Indexed {
                movement,
                dtype,
                list,
                extent,
                varies,
                wraps,
                aligned,
                axis,
            });
            program.steps.push(Step::new(
                work,
                inputs.iter().map(View::access),
                [out.access()],
                [],
                "by index".into(),
            ));
        };
        let (adds, ordered) = match self.transfer {
            Transfer::Scatter { adds, distinct } => (adds, !distinct && list[axis] > 1),
            Transfer::Gather { wraps } => {
                let table = builder.packed(&inputs[0].broadcast(&whole)?, out.dtype)?;
                let operands = [builder.packed(&indices, DType::I64)?, table];
                push(program, Movement::Gather, wraps, &operands, out);
                return Ok(());
            }
        };

        let dtype = out.dtype.compute();
        let values = builder.packed(&inputs[2].broadcast(&list)?, dtype)?;
        let mut operands = vec![builder.packed(&indices, DType::I64)?, values];
        if ordered {
            // Two indices of one place must be equal. A bad one stays as it is, for the error to name.
            operands[0] = builder.map(|pass| {
                let (index, extent) = (
                    pass.read(&operands[0]),
                    pass.number(extent as f64, DType::I64),
                );
                let [own, wrapped] = [index, index + extent]
                    .map(|index| index.with(BinaryOp::Less, index.like(0.0)));
                own.with(BinaryOp::Greater, wrapped)
                    .select(index + extent, index)
            })?;
            let [order] = builder.results(Op::sort(axis, false, true), &[&operands[0]])?;
            operands.push(order);
        }
        let table = if dtype == out.dtype {
            out.clone()
        } else {
            View::temporary(program, &whole, dtype)?
        };
        copy(program, &inputs[0], &table)?;
        push(
            program,
            Movement::Scatter { adds, ordered },
            !ordered,
            &operands,
            &table,
        );
        if table == *out {
            Ok(())
        } else {
            copy(program, &table, out)
        }
    }
}
