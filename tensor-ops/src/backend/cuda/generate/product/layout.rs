//! Places a tile's boxes in shared memory, with the padding that keeps its banks from conflicting.

use super::engine::Engine;
use super::occupancy::Friction;
use super::realign::RunLayout;
use super::shape::{BATCH, COLUMNS, DEPTH, OUT, ProductShape, ROWS};
use super::{BlockSchedule, BlockWork};
use crate::DType;
use crate::backend::cuda::generate::banks::{self, Padded};
use crate::backend::cuda::generate::boxes::{self, Walk, power_of_two_in};
use crate::base::distinct;
use crate::ir::problem::{PerMode, Strided};

/// One input's box: a batch of matrices.
pub(super) struct StagedInput {
    pub(super) walk: Walk,
    pub(super) asynchronous: bool,
    /// Strides along the batch, the rows or columns, and the depth.
    pub(super) pitches: [usize; 3],
    /// Strides along the problem's modes.
    pub(super) strides: PerMode<usize>,
    pub(super) elements: usize,
}

/// The output's tile on its way through shared memory.
pub(super) struct Staging {
    pub(super) walk: Walk,
    /// Whether the walk's vectors are contiguous there.
    pub(super) packed: bool,
    pub(super) padded: Padded,
    pub(super) realigned: Option<RunLayout>,
}

pub(super) struct SharedLayout {
    /// The modes of the rows, the columns, the batch and the depth.
    pub(super) groups: [PerMode<usize>; 4],
    pub(super) inputs: [StagedInput; 2],
    pub(super) staging: Option<Staging>,
    /// How many sums along each side a thread writes at once; at most one is above 1.
    pub(super) packs: [usize; 2],
    pub(super) friction: Friction,
}

/// The offset of a group's element number `index`.
pub(super) fn flat_offset(
    modes: &[usize],
    lengths: &[usize],
    strides: &[usize],
    mut index: usize,
) -> usize {
    let digit = |&mode: &usize| {
        let digit = index % lengths[mode];
        index /= lengths[mode];
        digit * strides[mode]
    };
    modes.iter().map(digit).sum()
}

/// The type in which sums leave the registers: wide if beta · out is still to be added.
pub(super) fn result_type(shape: &ProductShape<'_>, blocks: BlockWork) -> DType {
    let dtype = shape.product.dtype();
    if shape.product.problem.accumulate || blocks.splits() > 1 {
        dtype.compute()
    } else {
        dtype
    }
}

struct Planner<'a> {
    shape: &'a ProductShape<'a>,
    engine: &'a Engine,
    schedule: BlockSchedule,
    groups: [PerMode<usize>; 4],
}

impl SharedLayout {
    /// `out` is the problem's output, or the partial sums that stand in for it.
    pub(super) fn new(
        shape: &ProductShape<'_>,
        engine: &Engine,
        schedule: BlockSchedule,
        out: &Strided,
    ) -> Self {
        let groups = [ROWS, COLUMNS, BATCH, DEPTH]
            .map(|group| shape.group_order(group, schedule.output_first));
        let planner = Planner {
            shape,
            engine,
            schedule,
            groups,
        };
        let mut friction = Friction::guess(shape, engine, schedule);
        let inputs = [ROWS, COLUMNS].map(|side| planner.input(side, &mut friction));
        let (staging, packs) = if schedule.staged {
            let (staging, packs) = planner.staged_output(out, &mut friction);
            (Some(staging), packs)
        } else {
            (None, planner.direct_output(out, &mut friction))
        };
        Self {
            groups: planner.groups,
            inputs,
            staging,
            packs,
            friction,
        }
    }
}

impl Planner<'_> {
    fn input(&self, side: usize, friction: &mut Friction) -> StagedInput {
        let (shape, engine, size) = (self.shape, self.engine, self.shape.product.dtype().size());
        let (vector, asynchronous) = shape.fetch(side, self.schedule.output_first);
        let walk = Walk::new(
            shape.product.orders[side].clone(),
            shape.lengths,
            vector,
            size,
            engine.threads,
        );
        let (written, read) = (
            if asynchronous { vector } else { 1 },
            engine.factor_width(shape, side),
        );
        let strides_for = |pitches: &[usize]| {
            let mut strides = PerMode::from_elem(0, shape.lengths.len());
            for (group, mut stride) in [BATCH, side, DEPTH]
                .into_iter()
                .zip(pitches.iter().copied())
            {
                for &mode in &self.groups[group] {
                    strides[mode] = stride;
                    stride *= shape.lengths[mode];
                }
            }
            strides
        };
        let cycles = |pitches: &[usize]| {
            let offset = |lane| {
                engine
                    .factor_position(shape, side, lane)
                    .iter()
                    .zip(pitches)
                    .map(|(index, pitch)| index * pitch)
                    .sum()
            };
            let reads: Vec<usize> = (0..32).map(offset).collect();
            [
                banks::cycles(&walk.lane_offsets(&strides_for(pitches)), written, size),
                banks::cycles(&reads, read, size),
            ]
        };
        let writes = if self.schedule.blocks.keeps(side) {
            0.0
        } else {
            (shape.input_elements(side) / written) as f64 / 32.0
        };
        let cost = |pitches: &[usize]| {
            let [write, read] = cycles(pitches);
            write * writes + read * engine.factor_loads(shape, side)
        };
        let order = if shape.product.depth_major(side) {
            [2, 1, 0]
        } else {
            [1, 2, 0]
        };
        let sizes = [shape.sizes[BATCH], engine.padded[side], engine.padded_depth];
        let padded = banks::pad(&order, &sizes, written.max(read), size, cost);
        let pitches = [padded.strides[0], padded.strides[1], padded.strides[2]];
        let elements = padded.elements.next_multiple_of(16 / size);
        [friction.fetch[side], friction.factors[side]] = cycles(&pitches);
        friction.fetch_slots[side] =
            (walk.passes * walk.threads.iter().product::<usize>().div_ceil(32)) as f64;
        friction.slot_bytes[side] = elements * size;
        StagedInput {
            strides: strides_for(&pitches),
            walk,
            asynchronous,
            pitches,
            elements,
        }
    }

    /// Where the first warp's lanes put their first sums.
    fn sum_offsets(&self, strides: &[usize]) -> Vec<usize> {
        let offset = |position: [usize; 3]| {
            (0..3)
                .map(|group| {
                    flat_offset(
                        &self.groups[group],
                        self.shape.lengths,
                        strides,
                        position[group],
                    )
                })
                .sum()
        };
        let inside =
            |position: &[usize; 3]| (0..3).all(|group| position[group] < self.shape.sizes[group]);
        (0..32)
            .map(|lane| self.engine.position(lane))
            .filter(inside)
            .map(offset)
            .collect()
    }

    /// How many sums, up to `limit`, a thread can write at once if `mode` is contiguous.
    fn packs(&self, mode: usize, limit: usize) -> [usize; 2] {
        let pack =
            |side: usize| power_of_two_in(self.engine.run[side] | self.shape.lengths[mode], limit);
        [ROWS, COLUMNS].map(|side| {
            if self.groups[side][0] == mode {
                pack(side)
            } else {
                1
            }
        })
    }

    fn direct_output(&self, out: &Strided, friction: &mut Friction) -> [usize; 2] {
        let (shape, size) = (self.shape, out.dtype.size());
        let fastest = shape.product.fastest(OUT);
        let packs = self.packs(
            fastest,
            boxes::widest_vector(out, &shape.product.problem.extents, shape.lengths, fastest),
        );
        let offsets = self.sum_offsets(
            &out.strides
                .iter()
                .map(|stride| stride.unsigned_abs())
                .collect::<PerMode<_>>(),
        );
        // Other warps start elsewhere within a piece.
        let alignment = shape.output_lines().alignment;
        let touched = |piece: usize| {
            let shifts = (0..piece).step_by(alignment.max(piece / 16));
            let count = |shift| {
                distinct(offsets.iter().map(|offset| (offset * size + shift) / piece)).len()
            };
            let bytes = offsets.len() * packs[ROWS] * packs[COLUMNS] * size;
            shifts.clone().map(count).sum::<usize>() as f64 / (shifts.count() * bytes) as f64
        };
        friction.store_width = packs[ROWS] * packs[COLUMNS];
        friction.store_sectors = touched(32).max(shape.runs[OUT].pieces_per_byte(32));
        friction.store_lines = touched(128).max(shape.runs[OUT].pieces_per_byte(128));
        packs
    }

    /// Tries the layouts that suit the writers and the readers, and keeps the cheapest.
    fn staged_output(&self, out: &Strided, friction: &mut Friction) -> (Staging, [usize; 2]) {
        let (shape, lengths) = (self.shape, self.shape.lengths);
        let (order, size) = (
            &shape.product.orders[OUT],
            result_type(shape, self.schedule.blocks).size(),
        );
        let vector = boxes::widest_vector(out, &shape.product.problem.extents, lengths, order[0]);
        let walk = Walk::new(
            order.clone(),
            lengths,
            vector,
            out.dtype.size(),
            self.engine.threads,
        );
        let realign = |gap: usize| {
            let (layout, packs) = (RunLayout::new(shape, gap), self.packs(order[0], vector));
            let written = packs[ROWS] * packs[COLUMNS];
            let writing = banks::cycles(&self.sum_offsets(&layout.strides), written, size);
            let padded = Padded {
                strides: layout.strides.clone(),
                elements: layout.elements,
                cost: writing / written as f64 + size as f64 / 4.0,
            };
            let staging = Staging {
                walk: walk.clone(),
                packed: true,
                padded,
                realigned: Some(layout),
            };
            (
                staging.padded.cost + 0.01 * gap as f64,
                1.0 / written as f64,
                staging,
                packs,
            )
        };
        let attempt = |first: usize, packed: bool| {
            let (packs, read) = (
                self.packs(first, 16 / size),
                if packed { vector } else { 1 },
            );
            let written = packs[ROWS] * packs[COLUMNS];
            let cost = |strides: &[usize]| {
                banks::cycles(&self.sum_offsets(strides), written, size) / written as f64
                    + banks::cycles(&walk.lane_offsets(strides), read, size) / read as f64
            };
            let mut order = order.clone();
            order.sort_by_key(|&mode| mode != first);
            let padded = banks::pad(
                &order,
                lengths,
                written.max(read).min(16 / size),
                size,
                cost,
            );
            let instructions = 1.0 / written as f64 + 1.0 / read as f64;
            (
                padded.cost + 0.25 * instructions,
                instructions,
                Staging {
                    walk: walk.clone(),
                    packed,
                    padded,
                    realigned: None,
                },
                packs,
            )
        };
        let choices = match self.schedule.realigned {
            true => [0, 1, 2].map(realign),
            false => [
                attempt(order[0], true),
                attempt(self.groups[ROWS][0], false),
                attempt(self.groups[COLUMNS][0], false),
            ],
        };
        let best = choices.into_iter().min_by(|x, y| x.0.total_cmp(&y.0));
        let (_, instructions, staging, packs) = best.expect("there are three");
        (friction.staging_cycles, friction.staging_instructions) =
            (staging.padded.cost, instructions);
        friction.staging_bytes = staging.padded.elements * size;
        (staging, packs)
    }
}
