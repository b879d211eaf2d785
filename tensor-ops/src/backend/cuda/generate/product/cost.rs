//! Predicts how long a tiling takes, from the demand that it puts on each part of the card.

use super::BlockSchedule;
use super::engine::Engine;
use super::layout::result_type;
use super::shape::{BATCH, COLUMNS, DEPTH, OUT, ProductShape, ROWS};
use crate::backend::cuda::generate::card::{Card, Cores, blend};

/// Cycles from a block's start until its first box has arrived.
const START: f64 = 1400.0;

/// The card starts one block in this time.
const BLOCK_SECONDS: f64 = 1.2e-9;

/// What depends on the exact layout. The search guesses it; a [`SharedLayout`](super::layout::Layout) counts it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Friction {
    /// For each side, the shared-memory cycles of one warp-wide write, and of one load of factors.
    pub(super) fetch: [f64; 2],
    pub(super) factors: [f64; 2],
    /// Warp-wide instructions that fetch one box, and the bytes that it takes.
    pub(super) fetch_slots: [f64; 2],
    pub(super) slot_bytes: [usize; 2],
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
        } else {
            let mode = shape.product.fastest(OUT);
            let side = shape.product.groups[mode].min(COLUMNS);
            let lanes = if engine.cores == Cores::Fma {
                engine.units[side].min([16, 2][side])
            } else {
                [8, 4][side]
            };
            let piece = ((lanes * engine.run[side]).min(shape.lengths[mode]) * size) as f64;
            guess.store_width = guess.store_width.min(engine.run[side]);
            guess.store_sectors = guess.store_sectors.max(1.0 / piece);
            guess.store_lines = guess.store_lines.max(1.0 / piece);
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
        // The system takes 1 KiB of each block's shared memory, beyond what a block may ask for.
        let by_shared = (card.shared_bytes + 1024)
            / shared_bytes
                .checked_next_multiple_of(128)?
                .checked_add(1024)?;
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
}

/// Cycles that one phase of a block's work needs from each part of its multiprocessor.
#[derive(Clone, Copy, Debug)]
struct CostPhase {
    math: f64,
    /// Warp-wide instructions.
    instructions: f64,
    /// Conversions between f32 and f64, which run at an eighth of the rate.
    conversions: f64,
    /// Of shared memory, which is also the first-level cache.
    shared: f64,
    /// Cache lines that it requests.
    lines: f64,
    /// Bytes to or from the second-level cache, in whole sectors.
    bytes: f64,
}

/// All that the model knows of a tiling.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    step: CostPhase,
    finish: CostPhase,
    steps: f64,
    blocks: f64,
    /// Tiles that the busiest multiprocessor computes, and how many at a time.
    tiles: f64,
    together: f64,
    warps: f64,
    /// Steps fetched ahead of the one being multiplied.
    lookahead: f64,
    persistent: bool,
    split: bool,
    /// For each tensor: the bytes that pass between the card's memory and its cache, and their run.
    memory: [(f64, f64); 3],
}

impl Demand {
    pub(super) fn new(
        shape: &ProductShape<'_>,
        engine: &Engine,
        schedule: BlockSchedule,
        friction: &Friction,
        occupancy: &Occupancy,
        card: &Card,
    ) -> Self {
        let (product, blocks, warps) = (shape.product, schedule.blocks, engine.warps() as f64);
        let (dtype, size) = (product.dtype(), product.dtype().size() as f64);
        let parts = if dtype.is_complex() { 2.0 } else { 1.0 };
        let widened = if engine.sum != dtype.compute() {
            parts
        } else {
            0.0
        };
        let per_instruction = match engine.cores {
            Cores::Fma => 32.0,
            Cores::Half => 2048.0,
            Cores::Tf32 | Cores::F64 => 1024.0,
        };
        let mut step = CostPhase {
            math: engine.math_cycles(card),
            instructions: engine.multiply_adds() / per_instruction + 25.0 * warps,
            conversions: 0.0,
            shared: 0.0,
            lines: 0.0,
            bytes: 0.0,
        };
        for side in [ROWS, COLUMNS] {
            let loads = engine.factor_loads(shape, side);
            let unpacking = match engine.cores {
                Cores::Tf32 => parts,
                Cores::Fma if size == 2.0 => engine.factor_width(shape, side) as f64,
                _ => widened,
            };
            step.instructions += loads * (1.0 + unpacking);
            step.conversions += loads * widened * engine.factor_width(shape, side) as f64;
            step.shared += loads * friction.factors[side];
            if !blocks.keeps(side) {
                let (vector, asynchronous) = shape.fetch(side, schedule.output_first);
                let writes =
                    friction.fetch_slots[side] * if asynchronous { 1.0 } else { vector as f64 };
                let bytes = shape.input_elements(side) as f64 * size;
                step.instructions += 10.0 * warps + 2.0 * (friction.fetch_slots[side] + writes);
                step.shared += writes * friction.fetch[side];
                step.lines +=
                    (bytes * shape.runs[side].pieces_per_byte(128)).max(friction.fetch_slots[side]);
                step.bytes += bytes * 32.0 * shape.runs[side].pieces_per_byte(32);
            }
        }
        let sums = warps * (engine.each[ROWS] * engine.each[COLUMNS]) as f64;
        let (elements, reread) = (
            shape.output_elements() as f64,
            if product.problem.accumulate { 2.0 } else { 1.0 },
        );
        let (bytes, stores) = (
            elements * size * reread,
            reread * elements / (32 * friction.store_width) as f64,
        );
        let finish = CostPhase {
            math: 0.0,
            instructions: warps * 60.0
                + sums * (parts + friction.staging_instructions)
                + 2.5 * stores,
            conversions: sums * widened,
            shared: sums * friction.staging_cycles + bytes / 128.0,
            lines: (bytes * friction.store_lines).max(stores),
            bytes: bytes * 32.0 * friction.store_sectors,
        };

        let blocks_each = (occupancy.blocks / card.multiprocessors as f64).ceil();
        let tiles_each = if blocks.is_persistent() {
            (shape.tiles() / occupancy.blocks).ceil()
        } else {
            1.0
        };
        let running = (occupancy.blocks_per_multiprocessor * card.multiprocessors) as f64;
        let input = |side: usize| {
            // Blocks that run together share a large input's boxes; later ones read it again.
            let rereads = if product.bytes[side] < Card::CACHED_BYTES {
                1.0
            } else {
                shape.counts[1 - side] / running.sqrt()
            };
            product.bytes[side] * rereads.max(1.0)
        };
        let written = product.bytes[OUT] * (reread + 2.0 * (blocks.splits() - 1) as f64);
        let traffic = [input(ROWS), input(COLUMNS), written];
        Self {
            step,
            finish,
            steps: occupancy.steps_per_split as f64,
            blocks: occupancy.blocks,
            tiles: blocks_each * tiles_each,
            together: blocks_each.min(occupancy.blocks_per_multiprocessor as f64),
            warps,
            lookahead: if [ROWS, COLUMNS]
                .iter()
                .all(|&side| blocks.keeps(side) || shape.fetch(side, schedule.output_first).1)
            {
                (schedule.stages - 1) as f64
            } else {
                0.0
            },
            persistent: blocks.is_persistent(),
            split: blocks.splits() > 1,
            memory: [0, 1, OUT].map(|tensor| (traffic[tensor], shape.runs[tensor].bytes as f64)),
        }
    }

    pub(super) fn seconds(&self, card: &Card) -> f64 {
        let busy = |phase: &CostPhase| {
            blend([
                phase.math,
                phase.instructions / 3.6,
                2.0 * phase.conversions,
                phase.shared + 0.5 * phase.lines,
            ])
        };
        let (step, finish) = (busy(&self.step), busy(&self.finish));
        let transfers = (self.steps * self.step.bytes + self.finish.bytes) / 36.0;

        // What one block would take alone: nothing hides its waits, and few warps leave units idle.
        let alone = 1.15 * (4.0 / self.warps).max(1.0);
        let wait = if self.lookahead > 0.0 {
            900.0 / self.lookahead
        } else {
            700.0 + step * alone
        };
        let start = if self.persistent { 0.0 } else { START };
        let waiting_steps = if self.persistent {
            self.steps
        } else {
            (self.steps - self.lookahead.max(1.0)).max(0.0)
        };
        let paced =
            waiting_steps * (wait - step * alone).max(0.0) + self.steps * (step * alone + 60.0);
        let chain = (start + paced + finish * alone + self.finish.bytes / 48.0) / self.together;

        let warps = self.warps * self.together;
        let imbalance = (warps / 4.0).ceil() * 4.0 / warps;
        let each = blend([(self.steps * step + finish) * imbalance, transfers, chain]);
        // However little a persistent block has to do, it fills its whole ring.
        let least = if self.persistent { 3.0 * START } else { 0.0 };
        let multiprocessor = blend([self.tiles * each, least]) / card.clock;
        let memory: f64 = self
            .memory
            .iter()
            .map(|(bytes, run)| bytes * (1.0 + 24.0 / run))
            .sum();
        // A block alone on its multiprocessor leaves memory idle at each barrier.
        let lonely = if self.together > 1.0 { 1.0 } else { 1.1 };
        lonely
            * blend([
                multiprocessor,
                memory / card.bandwidth,
                self.blocks * BLOCK_SECONDS,
            ])
            + Card::LAUNCH * if self.split { 2.0 } else { 1.0 }
    }
}
