//! Lays out an output's tile whose runs start anywhere; the host's side of realign.cuh.

use super::BlockSchedule;
use super::shape::{OUT, ProductShape};
use crate::backend::cuda::generate::boxes::contiguous;
use crate::backend::cuda::generate::header::Header;
use crate::ir::problem::{PerMode, Strided};

/// A tile in shared memory, with strides that equal the output's up to whole chunks of 16 bytes.
pub(super) struct RunLayout {
    /// Fastest first. The first `inner` make a run.
    modes: PerMode<usize>,
    inner: usize,
    run: usize,
    runs: usize,
    pub(super) strides: PerMode<usize>,
    /// With the room for its shift.
    pub(super) elements: usize,
}

impl RunLayout {
    /// Whether a tile has runs of some chunks, which would otherwise be written in scraps.
    pub(super) fn suits(shape: &ProductShape<'_>, schedule: BlockSchedule) -> bool {
        let problem = shape.product.problem;
        schedule.staged
            && schedule.blocks.splits() == 1
            && !problem.accumulate
            && shape.vectors[OUT] * problem.out.dtype.size() <= 4
            && shape.runs[OUT].bytes >= 64
            && problem.out.alignment >= 16
            && problem.out.strides.iter().all(|&stride| stride >= 0)
    }

    /// Its runs lie at least `gap` chunks apart.
    pub(super) fn new(shape: &ProductShape<'_>, gap: usize) -> Self {
        let (problem, modes) = (shape.product.problem, &shape.product.orders[OUT]);
        let (out, extents, lengths) = (&problem.out, &problem.extents, shape.lengths);
        let whole = modes
            .iter()
            .take_while(|&&mode| lengths[mode] == extents[mode]);
        let inner = contiguous(modes, extents, out).min(whole.count() + 1);
        let (chunk, mut span) = (16 / out.dtype.size(), 1);
        let mut strides = PerMode::from_elem(0, lengths.len());
        for (level, &mode) in modes.iter().enumerate() {
            let (stride, least) = (out.strides[mode] as usize, span + gap * chunk);
            strides[mode] = match level < inner {
                true => stride,
                false => least + stride.wrapping_sub(least) % chunk,
            };
            span += strides[mode] * (lengths[mode] - 1);
        }
        let size = |modes: &[usize]| modes.iter().map(|&mode| lengths[mode]).product();
        Self {
            run: size(&modes[..inner]),
            runs: size(&modes[inner..]),
            elements: span + chunk - 1,
            modes: modes.clone(),
            inner,
            strides,
        }
    }

    pub(super) fn describe(&self, header: &mut Header<'_>, out: &Strided) {
        header
            .number("INNER", self.inner)
            .number("RUN", self.run)
            .number("RUNS", self.runs)
            .flat(&self.modes, out, &self.strides);
    }
}
