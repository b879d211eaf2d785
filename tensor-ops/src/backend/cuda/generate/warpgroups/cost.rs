//! Predicts how long a tiling takes on warpgroups. The weights are a fit, as those of the other product are.

use super::{Blueprint, ColumnSupply, LINE, WarpgroupTiling};
use crate::backend::cuda::generate::card::{Card, blend};

/// The bytes that a multiprocessor gets from the cache in a cycle, when all of them ask.
const CACHE_RATE: f64 = 34.0;

impl Blueprint<'_> {
    pub(super) fn seconds(&self, card: &Card) -> f64 {
        let (
            WarpgroupTiling {
                columns,
                supply,
                splits,
                ..
            },
            problem,
        ) = (self.tiling, self.geometry.problem);
        let (width, [side, together, vector], size) =
            (columns as f64, self.writing(), self.out.dtype.size() as f64);
        let fetched = match supply {
            ColumnSupply::Alone => width,
            ColumnSupply::Paired => width / 2.0,
            ColumnSupply::Resident => 0.0,
        };
        let busy = self.blocks as f64 / card.multiprocessors as f64;
        // A line that is not aligned takes more sectors of the cache.
        let [rows, fetched] = [(0, 128.0), (1, fetched)].map(|(side, lines)| {
            let (input, unit) = (self.geometry.sides[side].input, self.geometry.size());
            let is_whole =
                |&stride: &isize| stride == 1 || (stride as usize * unit).is_multiple_of(32);
            lines
                * if input.strides.iter().all(is_whole) {
                    1.0
                } else {
                    1.4
                }
        });
        // The cycles of a step: narrow products wait for their rows in shared memory.
        let gathering = if self.geometry.gathers() { 240.0 } else { 0.0 };
        let pace = if self.geometry.size() == 1 { 3.5 } else { 4.3 };
        let step = blend([
            pace * width.max(43.0 + width / 2.0) + gathering,
            0.78 * busy.max(0.6) * LINE as f64 * (rows + fetched) / CACHE_RATE,
        ]);
        // A run of the output that is not aligned touches about one more sector of 32 bytes, and those are slow to write.
        let (run, is_aligned) = (
            size * together.min([64, columns][side]) as f64,
            vector as f64 * size >= 16.0,
        );
        let slack = match (
            is_aligned,
            (together * self.out.dtype.size()).is_multiple_of(32),
        ) {
            (true, true) => 10.0,
            (true, false) => 58.0,
            (false, _) => 23.0,
        };
        let spread = 1.0 + slack / run;
        let staging = if side == 0 { 0.6 } else { 1.05 };
        let outlet = 150.0 + width * (staging + 1.3 * size * spread + 32.0 / vector as f64);
        let tile = self.steps.div_ceil(splits) as f64 * step + outlet;
        let [a, b, out] =
            [&problem.a, &problem.b, &self.out].map(|tensor| tensor.bytes(&problem.extents));
        // The cache joins short runs if the tile's other side continues them.
        let joined =
            self.out.strides[self.geometry.sides[1 - side].list.modes[0]] == together as isize;
        let partial = (spread - 1.0) * if joined { 0.17 } else { 1.0 };
        let written = out * splits as f64;
        let bytes = a
            + b
            + written
            + partial * (1.9 * written + 2.0 * (written - Card::CACHED_BYTES).max(0.0));
        let memory = (bytes - 0.17 * bytes.min(Card::CACHED_BYTES)) / card.bandwidth;
        let joining = if splits > 1 {
            0.68 * Card::LAUNCH + 1.1 * out * (splits + 1) as f64 / card.bandwidth
        } else {
            0.0
        };
        2.4 * Card::LAUNCH
            + blend([
                self.tiles.div_ceil(self.blocks) as f64 * tile / card.clock,
                memory,
            ])
            + joining
    }
}
