//! How a block's threads share the product of a tile; the host's side of fma.cuh and tensor_cores.cuh.

use super::shape::{BATCH, COLUMNS, DEPTH, ProductShape, ROWS};
use crate::DType;
use crate::backend::cuda::generate::boxes::power_of_two_in;
use crate::backend::cuda::generate::card::{Card, Cores};

const MOST_THREADS: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(super) struct Engine {
    pub(super) cores: Cores,
    /// Threads or warps along each side.
    pub(super) units: [usize; 2],
    /// Sums that one thread holds along each side.
    pub(super) each: [usize; 2],
    /// How many of those are neighbours.
    pub(super) run: [usize; 2],
    /// Rows and columns computed, with the excess.
    pub(super) padded: [usize; 2],
    pub(super) depth_unit: usize,
    pub(super) padded_depth: usize,
    pub(super) threads: usize,
    pub(super) sum: DType,
    /// An estimate, for each thread.
    pub(super) registers: usize,
}

impl Engine {
    /// `None` if it would need too many threads or registers.
    pub(super) fn new(shape: &ProductShape<'_>, cores: Cores, units: [usize; 2]) -> Option<Self> {
        let (product, sizes) = (shape.product, shape.sizes);
        let dtype = product.dtype();
        let fixed = product.summation.as_ref();
        let sum = fixed.map_or(cores, |fixed| fixed.cores).sum(dtype);
        let (widest, words) = ((16 / dtype.size()).min(4), sum.size() / 4);
        let share = |side: usize| sizes[side].div_ceil(units[side].max(1));
        let (each, run, padded, depth_unit, threads, factors);
        if cores == Cores::Fma {
            each = [share(ROWS), share(COLUMNS)];
            run = [ROWS, COLUMNS].map(|side| {
                if product.depth_major(side) {
                    1
                } else {
                    power_of_two_in(each[side], widest)
                }
            });
            padded = [ROWS, COLUMNS].map(|side| each[side] * units[side]);
            depth_unit = match product.depth_major(ROWS) || product.depth_major(COLUMNS) {
                false => 1,
                true if sizes[DEPTH] >= 8 * widest => widest,
                true => power_of_two_in(sizes[DEPTH], widest),
            };
            threads = (sizes[BATCH] * units[ROWS] * units[COLUMNS]).next_multiple_of(32);
            let held = |side: usize| {
                each[side]
                    * if product.depth_major(side) {
                        depth_unit
                    } else {
                        1
                    }
            };
            factors =
                words * (held(ROWS) + held(COLUMNS)).min(2 * (each[ROWS] + each[COLUMNS]) + 8);
        } else {
            each = [2 * share(ROWS).div_ceil(16), 2 * share(COLUMNS).div_ceil(8)];
            run = [1, 2];
            padded = [
                8 * each[ROWS] * units[ROWS],
                4 * each[COLUMNS] * units[COLUMNS],
            ];
            depth_unit = if cores == Cores::Half { 16 } else { 8 };
            threads = 32 * sizes[BATCH] * units[ROWS] * units[COLUMNS];
            factors = words * (each[COLUMNS] + 8);
        }
        let registers = (each[ROWS] * each[COLUMNS] * words + factors + 40).next_multiple_of(8);
        let padded_depth = sizes[DEPTH].next_multiple_of(depth_unit);
        let engine = Self {
            cores,
            units,
            each,
            run,
            padded,
            depth_unit,
            padded_depth,
            threads,
            sum,
            registers,
        };
        ((32..=MOST_THREADS).contains(&threads)
            && registers <= 232
            && engine.blocks_by_registers() > 0)
            .then_some(engine)
    }

    /// The engines worth trying: for each size of block, the one with the least work.
    pub(super) fn choices(
        shape: &ProductShape<'_>,
        cores: Cores,
        card: &Card,
    ) -> impl Iterator<Item = Self> {
        let shares: [&[usize]; 2] = match cores {
            Cores::Fma => [&[1, 2, 3, 4, 6, 8, 12, 16]; 2],
            _ => [
                &[16, 32, 48, 64, 80, 96, 128],
                &[8, 16, 24, 32, 40, 48, 64, 72],
            ],
        };
        let units = |side: usize| {
            let (size, mut last) = (shape.sizes[side], 0);
            shares[side]
                .iter()
                .map(move |share| size.div_ceil(*share))
                .filter(move |units| std::mem::replace(&mut last, *units) != *units)
        };
        let mut best: [Option<(f64, Self)>; 4] = [None; 4];
        for engine in units(ROWS).flat_map(|rows| {
            units(COLUMNS).filter_map(move |columns| Self::new(shape, cores, [rows, columns]))
        }) {
            let loads: f64 = [ROWS, COLUMNS]
                .map(|side| engine.factor_loads(shape, side) * engine.factor_cycles(shape, side))
                .iter()
                .sum();
            let work = engine.math_cycles(card) + 0.3 * loads;
            let slot = &mut best[engine.threads.div_ceil(64).next_power_of_two().ilog2() as usize];
            if slot.is_none_or(|(least, _)| work < least) {
                *slot = Some((work, engine));
            }
        }
        best.into_iter().flatten().map(|(_, engine)| engine)
    }

    pub(super) fn warps(&self) -> usize {
        self.threads / 32
    }

    /// Each quarter of a multiprocessor has 512 registers a lane, and takes whole warps.
    pub(super) fn blocks_by_registers(&self) -> usize {
        4 * (512 / self.registers) / self.warps()
    }

    /// A thread's batch item, first row and first column.
    pub(super) fn position(&self, thread: usize) -> [usize; 3] {
        let [rows, columns] = self.units;
        let mut position = [0; 3];
        if self.cores == Cores::Fma {
            let pair = power_of_two_in(columns, 2);
            let rest = thread / pair / rows;
            position[ROWS] = thread / pair % rows * self.run[ROWS];
            position[COLUMNS] =
                (rest % (columns / pair) * pair + thread % pair) * self.run[COLUMNS];
            position[BATCH] = rest / (columns / pair);
        } else {
            let (warp, lane) = (thread / 32, thread % 32);
            position[ROWS] = warp % rows * 8 * self.each[ROWS] + lane / 4;
            position[COLUMNS] = warp / rows % columns * 4 * self.each[COLUMNS] + lane % 4 * 2;
            position[BATCH] = warp / rows / columns;
        }
        position
    }

    /// How far a thread's sum number `index` lies from its first, along a side.
    pub(super) fn shift(&self, side: usize, index: usize) -> usize {
        let run = self.run[side];
        let period = if self.cores == Cores::Fma {
            run * self.units[side]
        } else {
            8
        };
        index / run * period + index % run
    }

    /// How many elements a lane takes in one load of a side's factors.
    pub(super) fn factor_width(&self, shape: &ProductShape<'_>, side: usize) -> usize {
        match self.cores {
            Cores::Fma if shape.product.depth_major(side) => self.depth_unit,
            Cores::Fma => self.run[side],
            Cores::Half => 8,
            Cores::Tf32 | Cores::F64 => 1,
        }
    }

    /// The batch item, row or column, and depth at which a lane loads factors.
    pub(super) fn factor_position(
        &self,
        shape: &ProductShape<'_>,
        side: usize,
        lane: usize,
    ) -> [usize; 3] {
        match self.cores {
            Cores::Fma => [
                self.position(lane)[BATCH].min(shape.sizes[BATCH] - 1),
                self.position(lane)[side],
                0,
            ],
            Cores::Half if shape.product.depth_major(side) => [0, lane % 16, lane / 16 * 8],
            Cores::Half => [0, lane / 16 * 8, lane % 16],
            Cores::Tf32 | Cores::F64 => [0, lane / 4, lane % 4],
        }
    }

    /// Warp-wide loads of a side's factors in one step.
    pub(super) fn factor_loads(&self, shape: &ProductShape<'_>, side: usize) -> f64 {
        let per_depth = match self.cores {
            Cores::Fma => self.each[side] as f64,
            _ => (self.padded[side] / self.units[side]) as f64 / 32.0,
        };
        (self.warps() * self.padded_depth) as f64 * per_depth
            / self.factor_width(shape, side) as f64
    }

    /// The cycles of shared memory that each of those loads takes, without conflicts.
    pub(super) fn factor_cycles(&self, shape: &ProductShape<'_>, side: usize) -> f64 {
        let words = (self.factor_width(shape, side) * shape.product.dtype().size()) as f64 / 4.0;
        let shared_by_lanes = self.cores == Cores::Fma && self.units[1 - side].is_multiple_of(2);
        (if shared_by_lanes { words / 2.0 } else { words }).max(1.0)
    }

    /// Real multiply-adds in one step, idle lanes included.
    pub(super) fn multiply_adds(&self) -> f64 {
        let parts = if self.sum.is_complex() { 4 } else { 1 };
        (parts * self.threads * self.each[ROWS] * self.each[COLUMNS] * self.padded_depth) as f64
    }

    pub(super) fn math_cycles(&self, card: &Card) -> f64 {
        self.multiply_adds() / card.rate(self.cores, self.sum)
    }
}
