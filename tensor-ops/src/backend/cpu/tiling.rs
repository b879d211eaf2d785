//! Cuts the modes of a problem into boxes.

use smallvec::{SmallVec, smallvec};

use crate::base::filtered;
use crate::ir::Strided;

/// One value for each mode, or a list of modes. It is long, so that running a tile rarely allocates.
pub(super) type Modes<T> = SmallVec<[T; 32]>;

/// A box inside the extents of a problem.
pub(super) struct Tile {
    pub(super) start: Modes<usize>,
    pub(super) size: Modes<usize>,
}

impl Tile {
    pub(super) fn volume(&self, modes: &[usize]) -> usize {
        volume(&self.size, modes)
    }
}

/// The size of the tiles along each mode. The last tile of a mode may be shorter.
#[derive(Clone)]
pub(super) struct LoopTiling {
    extents: Vec<usize>,
    pub(super) size: Vec<usize>,
}

/// The product of the extents of some modes.
pub(super) fn volume(extents: &[usize], modes: &[usize]) -> usize {
    modes.iter().map(|&mode| extents[mode]).product()
}

impl LoopTiling {
    /// The smallest tiles that hold `run` neighbouring elements of each operand, so that the cache
    /// lines which they touch are used in full.
    pub(super) fn with_runs(extents: &[usize], operands: &[&Strided], run: usize) -> Self {
        let mut size = vec![1; extents.len()];
        for operand in operands {
            let mut wanted = run;
            for mode in operand.fastest_first() {
                size[mode] = size[mode].max(wanted.min(extents[mode]));
                wanted = wanted.div_ceil(size[mode]);
            }
        }
        let extents = extents.to_vec();
        Self { extents, size }
    }

    /// Lengthens the tiles along `modes`, in that order, until they have about `budget` points.
    pub(super) fn grow(&mut self, modes: &[usize], budget: usize) {
        for &mode in modes {
            let (extent, others) = (self.extents[mode], self.volume(modes) / self.size[mode]);
            let longest = (budget / others).clamp(self.size[mode], extent);
            // Tiles of nearly equal length leave no sliver, and multiples of 8 suit vectors.
            let even = extent.div_ceil(extent.div_ceil(longest));
            self.size[mode] = even.next_multiple_of(8).min(longest);
        }
    }

    /// The points of a whole tile along some modes.
    pub(super) fn volume(&self, modes: &[usize]) -> usize {
        volume(&self.size, modes)
    }

    /// The number of tiles along some modes.
    pub(super) fn count(&self, modes: &[usize]) -> usize {
        let along = |&mode: &usize| self.extents[mode].div_ceil(self.size[mode]);
        modes.iter().map(along).product()
    }

    /// The number of points in the whole problem.
    pub(super) fn points(&self) -> usize {
        self.extents.iter().product()
    }

    /// The one stride with which an operand steps through `modes` in every tile, if there is one.
    pub(super) fn fused_stride(&self, operand: &Strided, modes: &[usize]) -> Option<isize> {
        let moving = filtered(modes.iter().copied(), |mode| self.size[mode] > 1);
        let fused = moving.windows(2).all(|pair| {
            let extent = self.extents[pair[0]];
            self.size[pair[0]] == extent
                && operand.strides[pair[1]] == operand.strides[pair[0]] * extent as isize
        });
        fused.then(|| moving.first().map_or(1, |&mode| operand.strides[mode]))
    }

    pub(super) fn first(&self) -> Tile {
        Tile {
            start: smallvec![0; self.size.len()],
            size: self.size[..].into(),
        }
    }

    /// Moves a tile along `modes` to the place numbered `index`.
    pub(super) fn place(&self, tile: &mut Tile, modes: &[usize], mut index: usize) {
        for &mode in modes {
            let (extent, size) = (self.extents[mode], self.size[mode]);
            if size < extent {
                let count = extent.div_ceil(size);
                tile.start[mode] = index % count * size;
                tile.size[mode] = size.min(extent - tile.start[mode]);
                index /= count;
            }
        }
    }
}
