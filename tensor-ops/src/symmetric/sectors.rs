//! Factors the blocks of a symmetric matrix: the small ones as padded batches, and all groups side by side.

use rayon::prelude::*;

use super::{SymmetricTensor, moves};
use crate::ir::grouped::JobList;
use crate::linalg::{Matrices, qr};
use crate::{Device, Element, Result, Tensor, TensorView};

/// The longest sides of the blocks in each batch.
const BATCHED: [usize; 2] = [16, 64];

/// The left factors, any values, and the right factors of a batch.
pub(super) type Factors<T> = (Tensor<T>, Option<Tensor<<T as Element>::Real>>, Tensor<T>);

/// Some blocks, and their factors as a batch. Zeros pad a block's rows and columns.
pub(super) struct SectorBatch<T: Element> {
    pub(super) blocks: Vec<usize>,
    pub(super) sides: [Tensor<T>; 2],
    /// For each block, if the factors have values, as many as its shorter side.
    pub(super) values: Vec<Vec<f64>>,
}

pub(super) fn factor<T: Element>(
    matrix: &SymmetricTensor<T>,
    method: impl Fn(TensorView<'_, T>) -> Result<Factors<T>> + Sync,
) -> Result<Vec<SectorBatch<T>>> {
    let structure = &matrix.structure;
    let mut groups = vec![Vec::new(); BATCHED.len()];
    for block in 0..structure.count() {
        let longest = structure.shape(block).into_iter().max();
        match BATCHED.iter().position(|&most| longest <= Some(most)) {
            Some(class) => groups[class].push(block),
            None => groups.push(vec![block]),
        }
    }
    groups.retain(|blocks| !blocks.is_empty());
    groups.sort_by_key(|blocks| {
        std::cmp::Reverse(structure.shape(blocks[0]).iter().product::<usize>())
    });
    let streams = matrix.device().side_streams(groups.len())?;
    // Each has a thread, because a decomposition waits for its stream.
    let batches = groups
        .into_par_iter()
        .with_max_len(1)
        .enumerate()
        .map(|(index, blocks)| {
            let device = &streams[index % streams.len()];
            let charges = Vec::from_iter(blocks.iter().map(|&block| structure.charges(block)[0]));
            let batch = batch(matrix, device, blocks, &method)
                .and_then(|batch| device.synchronize().map(|()| batch));
            batch.map_err(|error| match error {
                crate::Error::Decomposition(cause) => {
                    err!(Decomposition: "in the sectors {charges:?}, {cause}")
                }
                other => other,
            })
        });
    Vec::from_par_iter(batches).into_iter().collect()
}

fn batch<T: Element>(
    matrix: &SymmetricTensor<T>,
    device: &Device,
    blocks: Vec<usize>,
    method: impl Fn(TensorView<'_, T>) -> Result<Factors<T>>,
) -> Result<SectorBatch<T>> {
    let shapes = Vec::from_iter(blocks.iter().map(|&block| matrix.structure.shape(block)));
    let [m, n] = [0, 1].map(|axis| shapes.iter().map(|shape| shape[axis]).fold(0, usize::max));
    let (mut padded, mut list) = (
        Tensor::zeros(device, [blocks.len(), m, n])?,
        JobList::new(2, 0),
    );
    for (item, (&block, shape)) in blocks.iter().zip(&shapes).enumerate() {
        list.copy(
            shape,
            (matrix.structure.offset(block), &[shape[1], 1]),
            (item * m * n, &[n, 1]),
        );
    }
    moves::run(list, &[matrix.values.view()], &mut padded)?;
    let (mut left, values, mut right) = method(padded.view())?;
    let Some(values) = values else {
        return Ok(SectorBatch {
            blocks,
            sides: [left, right],
            values: Vec::new(),
        });
    };
    // The vector of a value near zero may reach into the padding. Without that part, a QR makes it a unit
    // vector again, and leaves the others as they are.
    let confined = |vectors: TensorView<'_, T>, axis: usize| {
        let inside = |at: &[usize]| T::from_complex(f64::from(at[1] < shapes[at[0]][axis]).into());
        let mask = Tensor::from_fn(device, [blocks.len(), vectors.shape()[1], 1], inside)?;
        qr((vectors * &mask).eval()?, Matrices::LAST_TWO).map(|factors| factors.q)
    };
    if shapes.iter().any(|shape| shape[..] != [m, n]) {
        left = confined(left.view(), 0)?;
        right = confined(right.permute([0, 2, 1])?, 1)?
            .permute([0, 2, 1])?
            .to_tensor()?;
    }
    let values = values.to_vec()?;
    let values = values.chunks(m.min(n)).zip(&shapes).map(|(values, shape)| {
        values[..shape[0].min(shape[1])]
            .iter()
            .map(|value| value.to_complex().re)
            .collect()
    });
    Ok(SectorBatch {
        values: values.collect(),
        blocks,
        sides: [left, right],
    })
}
