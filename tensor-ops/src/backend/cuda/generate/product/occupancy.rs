//! What a tiling takes of a multiprocessor, and so how its blocks fill the card.

use super::engine::Engine;
use super::layout::result_type;
use super::shape::{BATCH, COLUMNS, DEPTH, OUT, ProductShape, ROWS};
use super::{BlockSchedule, BlockWork};
use crate::backend::cuda::generate::card::{Card, Cores};
use crate::ir::problem::Problem;

/// The bytes of the first-level cache that shared memory cannot take, and the steps in which it takes the rest.
const LEAST_FIRST_CACHE: usize = 28 << 10;
const SHARED_STEP: usize = 32 << 10;

/// What depends on the exact layout. The search guesses it; a [`SharedLayout`](super::layout::SharedLayout) counts it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Friction {
    /// For each side, the shared-memory cycles of one warp-wide write, and of one load of factors.
    pub(super) fetch: [f64; 2],
    pub(super) factors: [f64; 2],
    /// Warp-wide instructions that fetch one box, and the bytes that it takes.
    pub(super) fetch_slots: [f64; 2],
    pub(super) slot_bytes: [usize; 2],
    /// How many loads a thread keeps in flight, if it must wait for them.
    pub(super) batch: [usize; 2],
    /// For 32 staged sums, the shared-memory cycles and the instructions; and the size of them all.
    pub(super) staging_cycles: f64,
    pub(super) staging_instructions: f64,
    pub(super) staging_bytes: usize,
    /// Elements in a lane's store, and the 32-byte sectors and 128-byte lines touched for each byte.
    pub(super) store_width: usize,
    pub(super) store_sectors: f64,
    pub(super) store_lines: f64,
}

impl Friction {
    pub(super) fn guess(
        shape: &ProductShape<'_>,
        engine: &Engine,
        schedule: BlockSchedule,
    ) -> Self {
        let (size, result) = (
            shape.product.dtype().size(),
            result_type(shape, schedule.blocks).size(),
        );
        let words = |elements: usize, size: usize| (elements * size).div_ceil(4) as f64;
        let fetched = [ROWS, COLUMNS].map(|side| shape.fetch(side, schedule.output_first));
        let mut guess = Self {
            fetch: [ROWS, COLUMNS].map(|side| {
                match shape.is_aligned_with(side, schedule.output_first) {
                    true => words(fetched[side].0, size),
                    false => 3.0 * words(1, size),
                }
            }),
            factors: [ROWS, COLUMNS].map(|side| engine.factor_cycles(shape, side)),
            fetch_slots: [ROWS, COLUMNS]
                .map(|side| shape.input_elements(side).div_ceil(32 * fetched[side].0) as f64),
            slot_bytes: [ROWS, COLUMNS].map(|side| {
                shape.sizes[BATCH] * engine.padded[side] * engine.padded_depth * size * 9 / 8
            }),
            batch: fetched.map(|(vector, _)| 32 / words(vector, size) as usize),
            staging_cycles: 0.0,
            staging_instructions: 0.0,
            staging_bytes: 0,
            store_width: shape.vectors[OUT],
            store_sectors: shape.runs[OUT].pieces_per_byte(32),
            store_lines: shape.runs[OUT].pieces_per_byte(128),
        };
        if schedule.staged {
            let aligned = shape.is_aligned_with(OUT, schedule.output_first);
            guess.staging_cycles = if aligned {
                0.55 * result as f64
            } else {
                2.5 * words(1, result)
            };
            guess.staging_instructions = if aligned { 0.8 } else { 1.5 };
            guess.staging_bytes = shape.output_elements() * result * 17 / 16;
            let mut runs = shape.runs[OUT].cut(32 * guess.store_width * size);
            if schedule.realigned {
                (guess.store_width, runs) = (16 / size, shape.runs[OUT]);
                guess.staging_bytes =
                    shape.output_elements() * size / runs.bytes * (runs.bytes + 16);
            }
            [guess.store_sectors, guess.store_lines] =
                [32, 128].map(|piece| runs.pieces_per_byte(piece));
        } else {
            let mode = shape.product.fastest(OUT);
            let side = shape.product.groups[mode].min(COLUMNS);
            let lanes = if engine.cores == Cores::Fma {
                engine.units[side].min([16, 2][side])
            } else {
                [8, 4][side]
            };
            let piece = shape.output_lines().cut(lanes * engine.run[side] * size);
            guess.store_width = guess.store_width.min(engine.run[side]);
            [guess.store_sectors, guess.store_lines] =
                [32, 128].map(|bytes| piece.pieces_per_byte(bytes));
        }
        guess
    }
}

/// How a tiling's blocks fill the card.
#[derive(Clone, Copy, Debug)]
pub(super) struct Occupancy {
    /// Slots in each input's ring.
    pub(super) slots: [usize; 2],
    pub(super) steps_per_split: usize,
    pub(super) shared_bytes: usize,
    pub(super) blocks_per_multiprocessor: usize,
    pub(super) blocks: f64,
}

impl Occupancy {
    /// `None` if the tiling does not fit the card.
    pub(super) fn new(
        shape: &ProductShape<'_>,
        engine: &Engine,
        schedule: BlockSchedule,
        friction: &Friction,
        card: &Card,
    ) -> Option<Self> {
        let (steps, blocks) = (shape.counts[DEPTH] as usize, schedule.blocks);
        let steps_per_split = steps.div_ceil(blocks.splits().max(1));
        if schedule.stages < 2 || steps.div_ceil(steps_per_split) != blocks.splits() {
            return None;
        }
        let ring = if blocks.is_persistent() {
            schedule.stages
        } else {
            schedule.stages.min(steps_per_split)
        };
        let slots = [ROWS, COLUMNS].map(|side| if blocks.keeps(side) { steps } else { ring });
        let inputs = slots[ROWS]
            .checked_mul(friction.slot_bytes[ROWS])?
            .checked_add(slots[COLUMNS].checked_mul(friction.slot_bytes[COLUMNS])?)?;
        let shared_bytes = if blocks.is_persistent() {
            inputs.checked_add(friction.staging_bytes)?
        } else {
            inputs.max(friction.staging_bytes)
        };
        let by_shared = (card.shared_bytes + Card::RESERVED_SHARED_BYTES)
            / shared_bytes
                .checked_next_multiple_of(128)?
                .checked_add(Card::RESERVED_SHARED_BYTES)?;
        let blocks_per_multiprocessor = by_shared
            .min(engine.blocks_by_registers())
            .min(1536 / engine.threads)
            .min(16);
        let capacity = (blocks_per_multiprocessor * card.multiprocessors) as f64;
        // Tiles are numbered with a resident input's modes fastest, so that a block whose leap is a
        // multiple of their count always meets the same box.
        let period = [ROWS, COLUMNS]
            .into_iter()
            .find(|&side| blocks.keeps(side))
            .map_or(1.0, |side| shape.counts[side] * shape.counts[BATCH]);
        let blocks = match blocks.is_persistent() {
            true => ((capacity / period).floor() * period).min(shape.tiles()),
            false => shape.tiles() * blocks.splits() as f64,
        };
        (capacity > 0.0 && (1.0..f64::from(i32::MAX)).contains(&blocks)).then_some(Self {
            slots,
            steps_per_split,
            shared_bytes,
            blocks_per_multiprocessor,
            blocks,
        })
    }

    /// Whether copies should pass through the first-level cache, which joins their requests to the second.
    /// That saves up to a fifth where memory limits, and costs up to half if the lines in flight crowd it.
    pub(super) fn suits_first_cache(
        &self,
        shape: &ProductShape<'_>,
        work: BlockWork,
        card: &Card,
    ) -> bool {
        let (problem, blocks) = (shape.product.problem, self.blocks_per_multiprocessor);
        let (mut wanted, mut lines) = (0.0, 0.0);
        for side in [ROWS, COLUMNS]
            .into_iter()
            .filter(|&side| !work.keeps(side))
        {
            let boxes = blocks * (self.slots[side].max(2) - 1);
            let bytes = (boxes * shape.input_elements(side) * shape.product.dtype().size()) as f64;
            wanted += bytes;
            lines += bytes * 128.0 * shape.runs[side].pieces_per_byte(128);
        }
        let taken = blocks * (self.shared_bytes + Card::RESERVED_SHARED_BYTES);
        let spare = (card.shared_bytes + Card::RESERVED_SHARED_BYTES).saturating_sub(taken);
        let room = (LEAST_FIRST_CACHE + spare / SHARED_STEP * SHARED_STEP) as f64;
        let [memory, math] = card.floors(&Problem::Contraction(problem.clone()));
        memory > math && lines < 4.0 * room && 1.6 * (lines - wanted) < room
    }
}
