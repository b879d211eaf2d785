//! The inverses of a matrix's diagonal blocks.

use std::sync::Arc;

use crate::linalg::{Matrices, inverse};
use crate::tensor::sparse::rows::{RowMatrix, Rows, positions};
use crate::{Element, Error, Result, Tensor, TensorView};

pub(super) struct BlockInverse<T> {
    pub(super) size: usize,
    pub(super) inverse: RowMatrix<T>,
    /// Where each entry that lies in a block is among the matrix's values, and in the dense blocks.
    given: [Tensor<i64>; 2],
    /// Where each entry of the inverse is in the dense blocks.
    found: Tensor<i64>,
}

impl<T: Element> BlockInverse<T> {
    pub(super) fn new(matrix: RowMatrix<T>, size: usize) -> Result<Self> {
        let (device, order) = (matrix.rows.device(), matrix.rows.shape()[0]);
        if size == 0 {
            bail!(Solver: "a block needs at least one row");
        }
        let (size, side) = (size.min(order), size.min(order) as i64);
        let dense = |[rows, columns]: &[Tensor<i64>; 2]| (rows * side + columns % side).eval();
        let [rows, columns] = matrix.rows.places()?;
        let (inside, sources) = matrix
            .rows
            .filtered(&(&rows / side).equal(&columns / side).eval()?)?;
        // A last block that is smaller reaches no column past the matrix.
        let rows = Rows::of_groups(
            &(positions(device, order)? / side).eval()?,
            order.div_ceil(size),
            size,
        )?
        .truncated(order)?;
        let mut this = Self {
            given: [sources, dense(&inside.places()?)?],
            found: dense(&rows.places()?)?,
            inverse: RowMatrix {
                values: Tensor::zeros(device, [rows.len()])?,
                rows: Arc::new(rows),
            },
            size,
        };
        this.refresh(matrix.values.view()).map(|()| this)
    }

    pub(super) fn refresh(&mut self, values: TensorView<'_, T>) -> Result<()> {
        let (device, order, size) = (values.device(), self.inverse.rows.shape()[0], self.size);
        let (count, last) = (order.div_ceil(size), (order - 1) % size + 1);
        let blocks = Tensor::zeros(device, [count * size * size])?.scatter_add(
            &self.given[1],
            values.take(&self.given[0], 0)?,
            0,
        )?;
        let mut blocks = blocks.reshape([count, size, size])?;
        blocks
            .view_mut()
            .select(0, count - 1)?
            .diagonal(0, 1)?
            .slice(0, last.., 1)?
            .assign(1.0)?;
        let inverses = inverse(&blocks, Matrices::LAST_TWO).map_err(|error| match error {
            Error::Decomposition(cause) => err!(Solver: "a diagonal block has no inverse: {cause}"),
            other => other,
        })?;
        self.inverse.values.assign(
            inverses
                .reshape([count * size * size])?
                .take(&self.found, 0)?,
        )
    }
}
