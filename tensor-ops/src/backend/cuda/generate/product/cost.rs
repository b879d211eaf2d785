//! Predicts how long a tiling takes, from the demand that it puts on each part of the card.
//!
//! The weights are a fit to timings on an H100 and an H200; see docs/architecture.md.

use super::BlockSchedule;
use super::engine::Engine;
use super::occupancy::{Friction, Occupancy};
use super::shape::{COLUMNS, OUT, ProductShape, ROWS};
use crate::backend::cuda::generate::card::{Card, Cores, blend};

/// Cycles from a block's start until its first box has arrived.
const START: f64 = 1400.0;

/// The card starts one block in this time.
const BLOCK_SECONDS: f64 = 1.2e-9;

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
    /// The cycles of a step in which a block waits for its own loads.
    stalls: f64,
    persistent: bool,
    split: bool,
    /// The bytes that pass between the card's memory and its cache, with the cost of short runs.
    memory: f64,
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
        let tiles_each = if blocks.is_persistent() {
            (shape.tiles() / occupancy.blocks).ceil()
        } else {
            1.0
        };
        let mut stalls = 0.0;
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
            // A resident input is fetched for the first of a block's tiles alone.
            let share = if blocks.keeps(side) {
                0.61 / tiles_each
            } else {
                1.0
            };
            let (vector, asynchronous) = shape.fetch(side, schedule.output_first);
            let (runs, fetches) = (shape.runs[side], friction.fetch_slots[side]);
            let writes = fetches * if asynchronous { 1.0 } else { vector as f64 };
            let bytes = shape.input_elements(side) as f64 * size;
            let lines = bytes * runs.cut(32 * vector * dtype.size()).pieces_per_byte(128);
            step.instructions += share * (10.0 * warps + 7.3 * (fetches + writes));
            step.shared += share * writes * friction.fetch[side];
            step.lines += share * lines.max(fetches);
            step.bytes += share * bytes * 32.0 * runs.pieces_per_byte(32);
            if !asynchronous {
                stalls += share * 360.0 * (fetches / warps / friction.batch[side] as f64).ceil();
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
        // A realigned run's ends are written apart.
        let ends = match schedule.realigned {
            true => 2.0 * bytes / shape.runs[OUT].bytes as f64,
            false => 0.0,
        };
        let lines = (bytes * friction.store_lines).max(stores) + ends;
        let wasted = bytes * (32.0 * friction.store_sectors - 1.0) + 16.0 * ends;
        let finish = CostPhase {
            math: 0.0,
            instructions: warps * 30.0
                + sums * 0.6 * (parts + friction.staging_instructions)
                + 17.0 * stores
                + 5.2 * ends,
            conversions: sums * widened,
            shared: sums * friction.staging_cycles + bytes / 128.0,
            lines: 0.53 * lines,
            bytes: 0.74 * bytes + 2.4 * wasted + 17.0 * lines,
        };

        let blocks_each = (occupancy.blocks / card.multiprocessors as f64).ceil();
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
        let excess = |tensor: usize| 64.0 * shape.runs[tensor].pieces_per_byte(64) - 1.0;
        let run = |tensor: usize| shape.runs[tensor].bytes as f64;
        let read = |side: usize| input(side) * (1.0 + 15.0 / run(side) + 0.43 * excess(side));
        // A sector that is written in parts is read first, unless it is in the cache.
        let uncached = (written - 0.57 * Card::CACHED_BYTES).max(0.0) * wasted / bytes;
        let written = written * (1.0 + 3.7 / run(OUT) + 0.71 * excess(OUT)) + 3.4 * uncached;
        Self {
            step,
            finish,
            steps: occupancy.steps_per_split as f64,
            blocks: occupancy.blocks,
            tiles: blocks_each * tiles_each,
            together: blocks_each.min(occupancy.blocks_per_multiprocessor as f64),
            warps,
            lookahead: (schedule.stages - 1) as f64,
            stalls,
            persistent: blocks.is_persistent(),
            split: blocks.splits() > 1,
            memory: read(ROWS) + read(COLUMNS) + written,
        }
    }

    pub(super) fn seconds(&self, card: &Card) -> f64 {
        let busy = |phase: &CostPhase| {
            blend([
                phase.math,
                phase.instructions / 3.4,
                2.0 * phase.conversions,
                1.4 * phase.shared + 0.45 * phase.lines,
            ])
        };
        let (step, finish) = (busy(&self.step), busy(&self.finish));
        let fetched = self.step.bytes + 8.9 * self.step.lines;
        let transfers = (self.steps * fetched + self.finish.bytes) / 26.0;

        // What one block would take alone: nothing hides its waits, and few warps leave units idle.
        let alone = (4.0 / self.warps).max(1.0);
        let wait = START / self.lookahead;
        let start = if self.persistent { 0.0 } else { START };
        let waiting_steps = if self.persistent {
            self.steps
        } else {
            (self.steps - self.lookahead).max(0.0)
        };
        let own = step * alone + self.stalls;
        let paced = waiting_steps * (wait - own).max(0.0) + self.steps * (own + 150.0);
        let chain =
            (start + paced + 1.3 * finish * alone + self.finish.bytes / 48.0) / self.together;

        let warps = self.warps * self.together;
        let imbalance = (warps / 4.0).ceil() * 4.0 / warps;
        let each = blend([(self.steps * step + finish) * imbalance, transfers, chain]);
        // However little a persistent block has to do, it fills its whole ring.
        let least = if self.persistent { 3.0 * START } else { 0.0 };
        let multiprocessor = blend([self.tiles * each, least]) / card.clock;
        let memory = self.memory - 0.39 * self.memory.min(Card::CACHED_BYTES);
        // A block alone on its multiprocessor leaves memory idle at each barrier.
        let lonely = if self.together > 1.0 { 1.0 } else { 1.05 };
        lonely
            * blend([
                multiprocessor,
                1.07 * memory / card.bandwidth,
                self.blocks * BLOCK_SECONDS,
            ])
            + Card::LAUNCH * if self.split { 2.0 } else { 1.0 }
    }
}
