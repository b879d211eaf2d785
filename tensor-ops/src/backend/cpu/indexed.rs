//! Gathers and scatters, as indexed.cu does on a card.

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::Held;
use crate::ir::lines::{Indexed, Movement};
use crate::{BinaryOp, Error, Result};

pub(in crate::backend) fn execute(
    problem: &Indexed,
    indices: &[u8],
    from: &[u8],
    to: &mut [u8],
) -> Result<()> {
    let (&Indexed { extent, axis, .. }, indices) = (problem, cast_slice::<u8, i64>(indices));
    let lowest = if problem.wraps { -(extent as i64) } else { 0 };
    if let Some(&index) = indices
        .iter()
        .find(|index| !(lowest..extent as i64).contains(index))
    {
        return Err(Error::InvalidIndex {
            axis,
            index,
            extent,
        });
    }
    let ([_, count, inner], strides, size) =
        (problem.list, problem.strides(), problem.dtype.size());
    // Where the element at this row and column of the list lies in the table.
    let place = |row: usize, column: usize| {
        let index =
            indices[row / count * strides[0] + row % count * strides[1] + column * strides[2]];
        (row / count * extent + (index + if index < 0 { extent as i64 } else { 0 }) as usize)
            * inner
            + column
    };
    let Movement::Scatter { adds, .. } = problem.movement else {
        let run = if problem.varies[1] { 1 } else { inner };
        let rows = to
            .par_chunks_mut(inner * size)
            .enumerate()
            .with_min_len((1_usize << 14).div_ceil(inner));
        rows.for_each(|(row, bytes)| {
            for (column, piece) in bytes.chunks_mut(run * size).enumerate() {
                piece.copy_from_slice(&from[place(row, column) * size..][..run * size]);
            }
        });
        return Ok(());
    };
    with_compute!(problem.dtype, C => {
        let table = cast_slice_mut::<u8, C>(to);
        for (row, items) in cast_slice::<u8, C>(from).chunks(inner).enumerate() {
            for (column, &item) in items.iter().enumerate() {
                let slot = &mut table[place(row, column)];
                *slot = if adds { C::binary(BinaryOp::Add, *slot, item) } else { item };
            }
        }
    });
    Ok(())
}
