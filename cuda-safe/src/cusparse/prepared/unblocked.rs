//! A Blocked-ELL matrix as COO, because cuSPARSE rounds f32 to TF32 in the former.

use crate::cusparse::structure::download_indices;
use crate::cusparse::vector::Selection;
use crate::cusparse::{Format, Handle, IndexType, Matrix, Structure, Value};
use crate::memory::{Access, Frozen};
use crate::{Buffer, Loans, Result, View};

/// The elements of a Blocked-ELL matrix, without its padding.
#[derive(Debug)]
pub(super) struct Unblocked<T> {
    pub(super) matrix: Matrix<T>,
    /// Where each of its values lies among the Blocked-ELL values, of which there are `source_len`.
    positions: Frozen<u8>,
    source_len: usize,
}

impl<T: Value> Unblocked<T> {
    /// `source` is one matrix with `i32` indices, and `width` blocks of side `block` in each row of blocks.
    pub(super) fn new(
        handle: &Handle,
        source: &Matrix<T>,
        block: usize,
        width: usize,
    ) -> Result<Self> {
        let (stream, structure) = (handle.stream(), source.structure());
        let source_len = structure.value_count();
        IndexType::I32.require("the number of values", source_len as u128)?;
        let blocks = download_indices(stream, IndexType::I32, structure.bytes()[1])?;
        let (mut rows, mut columns, mut positions) = (Vec::new(), Vec::new(), Vec::new());
        for position in 0..source_len {
            let (row, slot) = (position / (width * block), position % (width * block));
            if let Ok(column) = usize::try_from(blocks[row / block * width + slot / block]) {
                rows.push(row as i32);
                columns.push((column * block + slot % block) as i32);
                positions.push(position as i32);
            }
        }
        let coo = Structure::from_host(stream, Format::Coo, structure.shape(), &rows, &columns)?;
        let values = Buffer::zeroed(stream, positions.len())?;
        let positions = Buffer::from_slice(stream, bytemuck::cast_slice(&positions))?;
        Ok(Self {
            matrix: Matrix::new(coo, values)?,
            positions: positions.freeze(stream)?,
            source_len,
        })
    }

    /// Enqueues a copy of the Blocked-ELL `values`, and gives it.
    pub(super) fn gather(&mut self, handle: &Handle, values: View<'_, T>) -> Result<View<'_, T>> {
        let selection = Selection {
            len: self.source_len,
            index_type: IndexType::I32,
            indices: self.positions.view(),
            values: self.matrix.values(),
        };
        // SAFETY: the positions are distinct and below `source_len`, and `&mut self` allows writing.
        unsafe { selection.transfer(handle, values, Access::Read) }?;
        Ok(self.matrix.values())
    }

    pub(super) fn lend<'a>(&'a mut self, loans: Loans<'a>) -> Loans<'a> {
        loans.write(self.matrix.values_mut())
    }
}
