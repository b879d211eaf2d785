//! Lays a contraction out for product.cu, in microseconds.

use bytemuck::{Pod, Zeroable};
use cuda_safe::Grid;

use super::shape::{BATCH, COLUMNS, DEPTH, OUT, Product, ROWS};
use super::summation::Summation;
use crate::DType;
use crate::backend::cuda::generate::card::{Card, Cores, blend};
use crate::ir::problem::{Contraction, PerMode};

const THREADS: usize = 128;
const STAGES: usize = 3;
const MOST_MODES: usize = 36;
/// Where an input and the output run along different modes of a side, the output gets runs of this length.
const CUT: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct ProductMode {
    extent: u32,
    /// An index below 2³¹ over the extent is the high word of its product with this, shifted.
    multiplier: u32,
    shift: u32,
    weight: u32,
    strides: [u32; 3],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Group {
    first: u32,
    end: u32,
    size: u32,
    limit: u32,
    origins: [u32; 3],
}

/// The kernel's `ProductShape`, up to its modes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Outline {
    groups: [Group; 4],
    tiles: [u32; 2],
    columns_first: u32,
    splits: u32,
    split_depth: u32,
    team: u32,
    depth_major: [u32; 2],
    conjugate: [u32; 2],
    accumulate: u32,
    brief: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(in crate::backend::cuda) struct ShapeArgument(Outline, [[ProductMode; MOST_MODES / 2]; 2]);

/// The launches of product.cu that compute one contraction.
#[derive(Clone, Debug)]
pub(in crate::backend::cuda) struct AnyShape {
    outline: Outline,
    modes: Box<[ProductMode]>,
    shared_bytes: u32,
    dtype: DType,
    cores: Cores,
    tile: usize,
    /// Whether the kernel takes `b` first.
    pub(in crate::backend::cuda) swapped: bool,
    /// Whether both inputs are large and run along different summed modes, so that one is read badly.
    pub(in crate::backend::cuda) clashes: bool,
    /// What the cost model expects.
    pub(in crate::backend::cuda) seconds: f64,
}

/// The depth of one step.
fn step_depth(tile: usize, dtype: DType) -> usize {
    match dtype.size() {
        2 => 32,
        16 => 512 / tile,
        _ => 1024 / tile,
    }
}

/// Appends a group's modes, in the order that gives the large tensors long runs.
fn flatten(product: &Product<'_>, group: usize, modes: &mut Vec<ProductMode>) -> Option<Group> {
    let (extents, side) = (&product.problem.extents, group.min(COLUMNS));
    let runs_along = |tensor: usize, other: usize| {
        let large = 8.0 * product.bytes[tensor] >= product.bytes[other];
        Some(product.fastest(tensor)).filter(|&mode| large && product.groups[mode] == group)
    };
    let (written, read) = (runs_along(OUT, side), runs_along(side, OUT));
    let larger = [side, OUT][usize::from(product.bytes[OUT] >= product.bytes[side])];
    let mut order = match &product.summation {
        Some(summation) if group == DEPTH => summation.depth.clone(),
        _ => product.modes_of(group, larger),
    };
    if group <= COLUMNS {
        order.sort_by_key(|&mode| (Some(mode) != written, Some(mode) != read));
    }
    // Each piece has a mode, an extent, a step along the mode, and a weight.
    let mut pieces: PerMode<_> = (order.iter().map(|&mode| (mode, extents[mode], 1, 0))).collect();
    let mut limit = 1;
    if let Some((mode, other)) = written.zip(read).filter(|_| group <= COLUMNS)
        && mode != other
        && extents[mode] >= 2 * CUT
    {
        (limit, pieces[0]) = (extents[mode], (mode, CUT, 1, 1));
        pieces.insert(2, (mode, limit.div_ceil(CUT), CUT, CUT));
    }
    let (first, mut size) = (modes.len() as u32, 1usize);
    for (mode, extent, step, weight) in pieces {
        size = size.checked_mul(extent).filter(|size| *size < 1 << 30)?;
        let shift = (extent - 1).ilog2();
        modes.push(ProductMode {
            extent: extent as u32,
            multiplier: (1u64 << (32 + shift)).div_ceil(extent as u64) as u32,
            shift,
            weight: weight as u32,
            strides: (product.tensors).map(|tensor| (tensor.strides[mode] * step as isize) as u32),
        });
    }
    let origins = product.tensors.map(|tensor| {
        let back = |&mode: &usize| tensor.strides[mode].min(0).unsigned_abs() * (extents[mode] - 1);
        order.iter().map(back).sum::<usize>() as u32
    });
    Some(Group {
        first,
        end: modes.len() as u32,
        size: size as u32,
        limit: limit as u32,
        origins,
    })
}

impl AnyShape {
    /// `None` if the kernel cannot compute or index the problem. The workspace is at most `room` bytes.
    pub(in crate::backend::cuda) fn new(
        problem: &Contraction,
        card: &Card,
        room: usize,
    ) -> Option<Self> {
        let summation = Summation::of(problem, card)?;
        let (cores, swapped, dtype) = (summation.cores, summation.swapped, problem.out.dtype);
        let product = Product::new(problem, swapped).keeping(Some(summation));
        let spans = product.tensors.map(|tensor| tensor.span(&problem.extents));
        let span = spans.into_iter().max().filter(|span| *span < 1 << 31)?;
        let (mut modes, mut groups) = (Vec::new(), [Group::zeroed(); 4]);
        for (index, group) in groups.iter_mut().enumerate() {
            *group = flatten(&product, index, &mut modes)?;
        }
        let [rows, columns, batch, depth] = groups.map(|group| group.size as usize);
        let elements = rows.saturating_mul(columns).saturating_mul(batch);
        if modes.len() > MOST_MODES || elements >= 1 << 32 {
            return None;
        }
        let (size, sum) = (dtype.size() as f64, cores.sum(dtype).size());
        let memory = product.bytes.iter().sum::<f64>() / card.bandwidth;
        let tiles = |tile: usize| rows.div_ceil(tile) * columns.div_ceil(tile) * batch;
        let option = |tile: usize, blocks: usize| {
            let (step, side) = (step_depth(tile, dtype), tile as f64);
            let most = (blocks / tiles(tile)).min(room / (elements * sum).next_multiple_of(256));
            let steps = depth.div_ceil(step).div_ceil(most.max(1));
            let splits = depth.div_ceil(steps * step);
            // The cycles of a multiprocessor for one unit of depth.
            let parts = if dtype.is_complex() { 4.0 } else { 1.0 };
            let math = parts * side * side / card.rate(cores, dtype);
            let feed = side * (0.3 + size / 32.0);
            let block = (steps * step) as f64 * blend([math, feed]) + 300.0 + side * side / 8.0;
            let rounds = (tiles(tile) * splits).div_ceil(card.multiprocessors) as f64;
            let busy = (1500.0 + rounds * block) / card.clock;
            // The large tile's module is loaded only for a clear gain.
            let launches = [1.0, 2.0][usize::from(splits > 1)] + (side / 32.0 - 1.0) * 0.4;
            let seconds = launches * Card::LAUNCH + blend([busy, 1.6 * memory]);
            (seconds, tile, steps, splits)
        };
        let [one, four] = [1, 4].map(|blocks| option(32, blocks * card.multiprocessors));
        let options = [option(32, 0), option(64, 0), one, four].into_iter();
        let (seconds, tile, steps, splits) = options.min_by(|x, y| x.0.total_cmp(&y.0))?;

        let step = step_depth(tile, dtype);
        let slot = tile * (step + if dtype.size() == 2 { 8 } else { 4 }) * dtype.size();
        let sides = [ROWS, COLUMNS];
        let [small, large] = [f64::min, f64::max].map(|of| of(product.bytes[0], product.bytes[1]));
        Some(Self {
            outline: Outline {
                groups,
                tiles: [rows, columns].map(|size| size.div_ceil(tile) as u32),
                // Neighbouring blocks share the larger input's lines.
                columns_first: (4 * columns < rows).into(),
                splits: splits as u32,
                split_depth: (steps * step) as u32,
                team: 0,
                depth_major: sides.map(|side| product.depth_major(side).into()),
                conjugate: sides.map(|side| product.tensors[side].conjugate.into()),
                accumulate: problem.accumulate.into(),
                brief: (span <= 1 << 20 && elements * depth <= 100_000_000).into(),
            },
            modes: modes.into(),
            shared_bytes: (16 * (tile + THREADS) + 2 * steps.min(STAGES) * slot) as u32,
            clashes: sides.iter().all(|&side| product.depth_major(side))
                && product.fastest(ROWS) != product.fastest(COLUMNS)
                && 8.0 * small > large,
            dtype,
            cores,
            tile,
            swapped,
            seconds,
        })
    }

    /// The name of the shipped module.
    pub(in crate::backend::cuda) fn module(&self) -> String {
        format!("product_{:?}_{:?}_{}", self.dtype, self.cores, self.tile).to_lowercase()
    }

    pub(in crate::backend::cuda) fn is_split(&self) -> bool {
        self.outline.splits > 1
    }

    fn elements(&self) -> usize {
        let kept = &self.outline.groups[..=BATCH];
        kept.iter().map(|group| group.size as usize).product()
    }

    pub(in crate::backend::cuda) fn workspace_bytes(&self) -> usize {
        let each = self.elements() * self.cores.sum(self.dtype).size();
        (usize::from(self.is_split()) * self.outline.splits as usize * each).next_multiple_of(256)
    }

    pub(in crate::backend::cuda) fn summary(&self) -> String {
        let (tile, splits) = (self.tile, self.outline.splits);
        let split = self.is_split().then(|| format!(", split {splits} ways"));
        format!("tiles of {tile}x{tile}{}", split.unwrap_or_default())
    }

    /// The product, and then the sum of its partial sums if it is split.
    #[inline]
    pub(in crate::backend::cuda) fn launches(&self) -> impl Iterator<Item = (Grid, ShapeArgument)> {
        let Outline { tiles, splits, .. } = self.outline;
        (0..splits.min(2)).map(move |launch| {
            let mut shape = ShapeArgument(self.outline, Zeroable::zeroed());
            shape.1.as_flattened_mut()[..self.modes.len()].copy_from_slice(&self.modes);
            shape.0.team = launch * splits.div_ceil(4).next_power_of_two().min(32);
            let blocks = match shape.0.team as usize {
                0 => tiles[ROWS] * tiles[COLUMNS] * shape.0.groups[BATCH].size * splits,
                team => (team * self.elements()).div_ceil(THREADS) as u32,
            };
            let grid = Grid::linear(blocks, THREADS as u32).with_shared_bytes(self.shared_bytes);
            (grid, shape)
        })
    }
}
