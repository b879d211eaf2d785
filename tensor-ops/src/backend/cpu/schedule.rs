//! Shares tiles among threads, and adds up long sums pairwise.
//!
//! The order of additions is fixed by the tiling, whichever thread does the work.

use std::ops::Range;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::Held;
use super::tiling::{LoopTiling, Tile};

/// The most tiles that are added one after another.
pub(super) const CHAIN: usize = 16;

/// What is done with each tile. No two threads hold the same tile of the kept modes in `store`,
/// or the same tile of all modes in `add`.
pub(super) trait TileKernel<C: Held>: Sync {
    /// Adds one tile's terms to `sums`, or overwrites them if it is the `first`.
    fn add(&self, tile: &Tile, sums: &mut [C], first: bool, buffers: &mut [C]);

    /// Joins the sums of later tiles into `sums`.
    fn join(&self, sums: &mut [C], later: &[C]) {
        for (sum, &term) in sums.iter_mut().zip(later) {
            *sum = C::binary(crate::BinaryOp::Add, *sum, term);
        }
    }

    /// Writes finished sums to the output.
    fn store(&self, tile: &Tile, sums: &[C]);
}

pub(super) struct TileSchedule {
    pub(super) tiling: LoopTiling,
    kept: Vec<usize>,
    summed: Vec<usize>,
    /// The number of tiles along the kept and along the summed modes.
    counts: [usize; 2],
    /// Each sum is halved this many times into parts for different threads.
    splits: u32,
    workers: usize,
    sums_len: usize,
    buffers_len: usize,
    /// The workspace of one worker: its buffers, and sums for each level of halving.
    worker_len: usize,
}

/// How many threads are worth waking for a problem, if one should have at least `grain` points.
pub(super) fn threads_for(points: usize, grain: usize) -> usize {
    match points / grain {
        0 | 1 => 1,
        most => most.min(rayon::current_num_threads()),
    }
}

impl TileSchedule {
    /// `sums_len` and `buffers_len` are the elements that the kernel needs for one tile.
    pub(super) fn new(
        tiling: LoopTiling,
        [kept, summed]: [Vec<usize>; 2],
        threads: usize,
        sums_len: usize,
        buffers_len: usize,
    ) -> Self {
        let counts = [tiling.count(&kept), tiling.count(&summed)];
        let mut splits = 0;
        while threads > 1 && counts[0] << splits < 4 * threads && counts[1] >> splits > CHAIN {
            splits += 1;
        }
        let levels = counts[1].div_ceil(CHAIN).next_power_of_two().ilog2() as usize + 1;
        // Multiples of 16 elements keep every buffer on its own cache lines.
        let [sums_len, buffers_len] = [sums_len, buffers_len].map(|len| len.next_multiple_of(16));
        let worker_len = (buffers_len + levels * sums_len).max(16);
        let workers = threads.min(counts[0] << splits);
        Self {
            tiling,
            kept,
            summed,
            counts,
            splits,
            workers,
            sums_len,
            buffers_len,
            worker_len,
        }
    }

    /// In elements.
    pub(super) fn workspace_len(&self) -> usize {
        let parts = usize::from(self.splits > 0) * (self.counts[0] << self.splits);
        self.workers * self.worker_len + parts * self.sums_len
    }

    pub(super) fn run<C: Held>(&self, kernel: &dyn TileKernel<C>, workspace: &mut [C]) {
        let (private, parts) = workspace.split_at_mut(self.workers * self.worker_len);
        if self.splits > 0 {
            return self.run_split(kernel, private, parts);
        }
        // Neighbouring tiles go to one thread, which keeps memory accesses in long streams.
        let batch = self.counts[0].div_ceil(16 * self.workers);
        let batches = Mutex::new((0..self.counts[0]).step_by(batch));
        self.on_workers(private, &|buffers, sums| {
            let mut tile = self.tiling.first();
            while let Some(first) = next(&batches) {
                for index in first..self.counts[0].min(first + batch) {
                    self.tiling.place(&mut tile, &self.kept, index);
                    self.sum(kernel, &mut tile, 0..self.counts[1], sums, buffers);
                    kernel.store(&tile, sums);
                }
            }
        });
    }

    /// Gives threads the parts into which [`Self::sum`] would halve each sum, then joins them.
    fn run_split<C: Held>(&self, kernel: &dyn TileKernel<C>, private: &mut [C], parts: &mut [C]) {
        let len = self.sums_len;
        let tasks = Mutex::new(parts.chunks_mut(len).enumerate());
        self.on_workers(private, &|buffers, sums| {
            let mut tile = self.tiling.first();
            while let Some((task, part)) = next(&tasks) {
                let bits = (0..self.splits).rev().map(|bit| task >> bit & 1);
                let range = bits.fold(0..self.counts[1], |range, half| halves(range)[half].clone());
                let index = task >> self.splits;
                self.tiling.place(&mut tile, &self.kept, index);
                self.sum(kernel, &mut tile, range, sums, buffers);
                part.copy_from_slice(&sums[..len]);
            }
        });

        let mut tile = self.tiling.first();
        for (index, parts) in parts.chunks_mut(len << self.splits).enumerate() {
            for distance in (0..self.splits).map(|level| len << level) {
                for pair in parts.chunks_mut(2 * distance) {
                    let (left, right) = pair.split_at_mut(distance);
                    kernel.join(&mut left[..len], right);
                }
            }
            self.tiling.place(&mut tile, &self.kept, index);
            kernel.store(&tile, parts);
        }
    }

    /// Calls `work` with the buffers and the sums of each worker.
    fn on_workers<C: Held>(&self, private: &mut [C], work: &(dyn Fn(&mut [C], &mut [C]) + Sync)) {
        let work = |memory: &mut [C]| {
            let (buffers, sums) = memory.split_at_mut(self.buffers_len);
            work(buffers, sums);
        };
        if self.workers == 1 {
            return work(private);
        }
        let shares = private.par_chunks_mut(self.worker_len);
        shares.with_max_len(1).for_each(work);
    }

    /// Leaves the total over a range of summed tiles at the start of `sums`.
    fn sum<C: Held>(
        &self,
        kernel: &dyn TileKernel<C>,
        tile: &mut Tile,
        range: Range<usize>,
        sums: &mut [C],
        buffers: &mut [C],
    ) {
        if range.len() <= CHAIN {
            for index in range.clone() {
                self.tiling.place(tile, &self.summed, index);
                let first = index == range.start;
                kernel.add(tile, &mut sums[..self.sums_len], first, buffers);
            }
            return;
        }
        let [left, right] = halves(range);
        self.sum(kernel, tile, left, sums, buffers);
        let (total, deeper) = sums.split_at_mut(self.sums_len);
        self.sum(kernel, tile, right, deeper, buffers);
        kernel.join(total, deeper);
    }
}

/// Takes the next task, and unlocks before it is worked on.
fn next<I: Iterator>(tasks: &Mutex<I>) -> Option<I::Item> {
    tasks.lock().next()
}

fn halves(range: Range<usize>) -> [Range<usize>; 2] {
    let middle = range.start + range.len() / 2;
    [range.start..middle, middle..range.end]
}
