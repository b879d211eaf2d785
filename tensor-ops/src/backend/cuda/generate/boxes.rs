//! The arithmetic of tiles that span several modes; the host's side of tile.cuh.

use crate::base::distinct;
use crate::ir::{PerMode, Strided};

/// Box numbers are 32-bit, and a grid has fewer blocks than this.
const MOST_BOXES: usize = 1 << 31;

/// A problem's modes cut into boxes, which are numbered apart for kept and for summed modes.
pub(super) struct Boxes {
    pub(super) extents: PerMode<usize>,
    pub(super) lengths: PerMode<usize>,
    pub(super) summed: PerMode<bool>,
    pub(super) divisors: PerMode<usize>,
    /// Boxes along the kept modes.
    pub(super) tiles: usize,
    /// Boxes along the summed modes.
    pub(super) steps: usize,
}

impl Boxes {
    /// Numbers the boxes so that the mode with the least `rank` varies fastest.
    pub(super) fn new<K: Ord>(
        extents: &[usize],
        lengths: &[usize],
        summed: PerMode<bool>,
        rank: impl Fn(usize) -> K,
    ) -> Option<Self> {
        let fits = |(length, extent): (&usize, &usize)| (1..=*extent).contains(length);
        if lengths.len() != extents.len() || !lengths.iter().zip(extents).all(fits) {
            return None;
        }
        let mut order: PerMode<usize> = (0..extents.len()).collect();
        order.sort_by_key(|&mode| rank(mode));
        let (mut divisors, mut totals) = (PerMode::from_elem(1, extents.len()), [1usize; 2]);
        for mode in order {
            let total = &mut totals[usize::from(summed[mode])];
            divisors[mode] = *total;
            let count = extents[mode].div_ceil(lengths[mode]);
            *total = total.checked_mul(count).filter(|&all| all < MOST_BOXES)?;
        }
        Some(Self {
            extents: extents.into(),
            lengths: lengths.into(),
            summed,
            divisors,
            tiles: totals[0],
            steps: totals[1],
        })
    }
}

/// How far apart in memory two boxes that are neighbours along `mode` lie, in the large operand
/// that has them closest. Blocks that run together should differ in the modes where this is small.
pub(super) fn nearness(
    operands: &[&Strided],
    extents: &[usize],
    lengths: &[usize],
    mode: usize,
) -> usize {
    let sizes = operands.iter().map(|operand| operand.bytes(extents));
    let largest = sizes.fold(0.0, f64::max);
    let moving = operands.iter().filter(|operand| operand.strides[mode] != 0);
    let gap = |operand: &&Strided| {
        let weight = (largest / operand.bytes(extents)).min(64.0) as usize;
        let stride = operand.strides[mode].unsigned_abs();
        stride.saturating_mul(lengths[mode] * weight * weight)
    };
    moving.map(gap).min().unwrap_or(usize::MAX)
}

/// The bytes of an operand's elements.
pub(super) fn bytes(operand: &Strided, extents: &[usize]) -> f64 {
    operand.bytes(extents)
}

/// `modes` from the operand's fastest to its slowest, then those along which it does not move.
pub(super) fn by_stride(
    operand: &Strided,
    modes: impl IntoIterator<Item = usize>,
) -> PerMode<usize> {
    let mut modes: PerMode<usize> = modes.into_iter().collect();
    modes.sort_by_key(|&mode| operand.strides[mode].unsigned_abs().wrapping_sub(1));
    modes
}

/// The modes along which the operand moves, fastest first.
pub(super) fn own_order(operand: &Strided) -> PerMode<usize> {
    operand.fastest_first()
}

/// How many of the modes follow each other in a tensor, from the first on.
pub(super) fn contiguous(modes: &[usize], extents: &[usize], tensor: &Strided) -> usize {
    let follows = |pair: &&[usize]| {
        tensor.strides[pair[0]] * extents[pair[0]] as isize == tensor.strides[pair[1]]
    };
    modes.len().min(1) + modes.windows(2).take_while(follows).count()
}

/// The largest power of two that divides `number` and is at most `limit`, itself a power of two.
pub(super) fn power_of_two_in(number: usize, limit: usize) -> usize {
    1 << (number | limit).trailing_zeros()
}

/// How many elements along `mode` one aligned instruction can move, wherever a box starts.
pub(super) fn widest_vector(
    operand: &Strided,
    extents: &[usize],
    lengths: &[usize],
    mode: usize,
) -> usize {
    if operand.strides[mode] != 1 {
        return 1;
    }
    let others = (0..operand.strides.len()).filter(|&other| other != mode);
    let strides = others.map(|other| operand.strides[other].unsigned_abs());
    let multiples = strides.fold(extents[mode] | lengths[mode], |bits, more| bits | more);
    let most = (operand.alignment as usize).min(16) / operand.dtype.size();
    power_of_two_in(multiples, most)
}

/// The stretches of adjacent memory that make up one box of an operand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Runs {
    pub(super) bytes: usize,
    /// A power of two, at most 128, that divides where each starts.
    pub(super) alignment: usize,
}

impl Runs {
    /// The runs met when walking a box in `order`.
    pub(super) fn of(
        operand: &Strided,
        extents: &[usize],
        lengths: &[usize],
        order: &[usize],
    ) -> Self {
        let (mut run, mut unbroken, mut starts) = (1, true, 0);
        for &mode in order.iter().filter(|&&mode| operand.strides[mode] != 0) {
            let stride = operand.strides[mode].unsigned_abs();
            if unbroken && stride == run {
                run *= lengths[mode];
                unbroken = lengths[mode] == extents[mode];
                starts |= if unbroken { 0 } else { run };
            } else {
                unbroken = false;
                starts |= stride;
            }
        }
        let size = operand.dtype.size();
        Self {
            bytes: run * size,
            alignment: power_of_two_in((starts * size) | operand.alignment as usize, 128),
        }
    }

    /// What instructions that move `bytes` at a time make of them.
    pub(super) fn cut(self, bytes: usize) -> Self {
        Self {
            bytes: self.bytes.min(bytes),
            ..self
        }
    }

    /// How many aligned pieces of `piece` bytes are touched for each byte wanted.
    pub(super) fn pieces_per_byte(&self, piece: usize) -> f64 {
        let slack = self.alignment.min(piece).min(self.bytes);
        ((self.bytes - slack) as f64 / piece as f64 + 1.0) / self.bytes as f64
    }
}

/// The box lengths worth trying along a mode, in rising order from 1.
pub(super) fn length_choices(extent: usize, limit: usize) -> Vec<usize> {
    let worthwhile = |&length: &usize| {
        let count = extent.div_ceil(length);
        let round = (length >> length.trailing_zeros()) <= 3
            && (length % 8 == 0 || length.is_power_of_two());
        let share = extent.div_ceil(count);
        let even_share = count <= 4 && (share == length || share.next_multiple_of(8) == length);
        let divides = extent.is_multiple_of(length) && (extent <= 64 || length % 8 == 0);
        length == extent || divides || even_share || (round && 4 * count * length <= 5 * extent)
    };
    (1..=extent.min(limit)).filter(worthwhile).collect()
}

/// How a block's threads share out a box; see `Walk` in tile.cuh.
#[derive(Clone, Debug)]
pub(super) struct Walk {
    pub(super) modes: PerMode<usize>,
    pub(super) vector: usize,
    /// One for each of `modes`.
    pub(super) threads: PerMode<usize>,
    pub(super) passes: usize,
}

impl Walk {
    /// The arrangement with the fewest passes whose lanes still cover whole cache lines.
    pub(super) fn new(
        modes: PerMode<usize>,
        lengths: &[usize],
        vector: usize,
        element_bytes: usize,
        threads: usize,
    ) -> Self {
        let mut sizes: PerMode<usize> = modes.iter().map(|&mode| lengths[mode]).collect();
        if let Some(first) = sizes.first_mut() {
            *first /= vector;
        }
        let (passes, threads) = arrange(&sizes, threads, vector * element_bytes);
        Self {
            modes,
            vector,
            threads,
            passes,
        }
    }

    /// How many elements the threads cover side by side along one of the walk's axes.
    pub(super) fn reach(&self, axis: usize) -> usize {
        self.threads[axis] * if axis == 0 { self.vector } else { 1 }
    }

    /// How far the threads have moved along each of the walk's axes in one pass.
    pub(super) fn shifts(&self, lengths: &[usize], mut pass: usize) -> PerMode<usize> {
        let shift = |(axis, &mode): (usize, &usize)| {
            let places = lengths[mode].div_ceil(self.reach(axis));
            let place = pass % places;
            pass /= places;
            place * self.reach(axis)
        };
        self.modes.iter().enumerate().map(shift).collect()
    }

    /// Where each lane of the first warp starts, given a stride for each mode of the problem.
    pub(super) fn lane_offsets(&self, strides: &[usize]) -> Vec<usize> {
        let offset = |mut rest: usize| {
            let (mut offset, mut unit) = (0, self.vector);
            for (&mode, &threads) in self.modes.iter().zip(&self.threads) {
                offset += rest % threads * unit * strides[mode];
                (rest, unit) = (rest / threads, 1);
            }
            offset
        };
        let lanes = self.threads.iter().product::<usize>().min(32);
        (0..lanes).map(offset).collect()
    }

    /// The cache lines of `operand` that one load of the first warp touches.
    pub(super) fn lines(&self, operand: &Strided) -> usize {
        let strides = operand.strides.iter().map(|stride| stride.unsigned_abs());
        let offsets = self.lane_offsets(&strides.collect::<PerMode<_>>());
        let per_line = 128 / operand.dtype.size();
        distinct(offsets.into_iter().map(|at| at / per_line)).len()
    }
}

/// The passes, and the threads along each size. Lanes so far cover `covered` adjacent bytes.
fn arrange(sizes: &[usize], threads: usize, covered: usize) -> (usize, PerMode<usize>) {
    let Some((&size, rest)) = sizes.split_first() else {
        return (1, PerMode::new());
    };
    let least = sizes.iter().product::<usize>().div_ceil(threads);
    let most = size.min(threads);
    let mut best: Option<(usize, PerMode<usize>)> = None;
    let mut tried = 0;
    for side in (1..=most).rev() {
        let whole_lines = side * covered >= 128 && (side * covered).is_multiple_of(32);
        let leaves_no_gap = size.is_multiple_of(side) || threads.is_multiple_of(side);
        if side < most && !(whole_lines && leaves_no_gap) {
            continue;
        }
        let (later, mut sides) = arrange(rest, threads / side, side * covered);
        let passes = size.div_ceil(side) * later;
        if best.as_ref().is_none_or(|(fewest, _)| passes < *fewest) {
            sides.insert(0, side);
            best = Some((passes, sides));
        }
        tried += 1;
        if passes == least || tried == 6 {
            break;
        }
    }
    best.unwrap_or_default()
}

/// Σ |log₂(x / y)|.
pub(super) fn octaves_apart(x: &[usize], y: &[usize]) -> f64 {
    let octaves = |(x, y): (&usize, &usize)| (*x as f64 / *y as f64).log2().abs();
    x.iter().zip(y).map(octaves).sum()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;
    use crate::backend::cuda::generate::banks;

    /// Every index within `sizes`, the first fastest.
    fn points(sizes: &[usize]) -> impl Iterator<Item = Vec<usize>> {
        let digit =
            |rest: &mut usize, size: &usize| Some(std::mem::replace(rest, *rest / size) % size);
        (0..sizes.iter().product()).map(move |flat| sizes.iter().scan(flat, digit).collect())
    }

    proptest! {
        #[test]
        fn a_walk_meets_every_element_once(mut lengths in prop::collection::vec(1..12usize, 1..5), log_vector in 0..3, warps in 1..9usize) {
            let vector = 1usize << log_vector;
            lengths[0] *= vector;
            let walk = Walk::new((0..lengths.len()).collect(), &lengths, vector, 4, 32 * warps);
            prop_assert!(walk.threads.iter().product::<usize>() <= 32 * warps);
            let mut met = HashSet::new();
            for (pass, mut thread) in (0..walk.passes).flat_map(|pass| points(&walk.threads).map(move |thread| (pass, thread))) {
                thread[0] *= vector;
                let place: Vec<_> = thread.iter().zip(walk.shifts(&lengths, pass)).map(|(own, shift)| own + shift).collect();
                prop_assert!(place.iter().zip(&lengths).any(|(at, length)| at >= length) || met.insert(place));
            }
            prop_assert_eq!(met.len() * vector, lengths.iter().product::<usize>());
        }

        #[test]
        fn tile_and_step_number_every_box_once(modes in prop::collection::vec((1..20usize, 1..20usize, any::<bool>(), any::<u8>()), 0..4)) {
            let (extents, lengths): (Vec<_>, Vec<_>) = modes.iter().map(|mode| (mode.0, mode.1.min(mode.0))).unzip();
            let boxes = Boxes::new(&extents, &lengths, modes.iter().map(|mode| mode.2).collect(), |mode| modes[mode].3).unwrap();
            let counts: Vec<_> = extents.iter().zip(&lengths).map(|(extent, length)| extent.div_ceil(*length)).collect();
            let corner = |number: Vec<usize>| (0..modes.len()).map(|mode| number[usize::from(modes[mode].2)] / boxes.divisors[mode] % counts[mode]).collect::<Vec<_>>();
            prop_assert_eq!(points(&[boxes.tiles, boxes.steps]).map(corner).collect::<HashSet<_>>(), points(&counts).collect());
            prop_assert_eq!(boxes.tiles * boxes.steps, counts.iter().product::<usize>());
        }

        #[test]
        fn padding_keeps_elements_apart_and_vectors_aligned(lengths in prop::collection::vec(1..10usize, 1..5), log_unit in 0..3) {
            let (order, unit): (Vec<_>, usize) = ((0..lengths.len()).collect(), 1usize << log_unit);
            let offsets = |strides: &[usize]| points(&lengths).map(|point| point.iter().zip(strides).map(|(at, stride)| at * stride).sum()).collect::<Vec<usize>>();
            let across = |strides: &[usize]| banks::cycles(&offsets(strides).into_iter().step_by(lengths[0]).take(32).collect::<Vec<_>>(), 1, 4);
            let padded = banks::pad(&order, &lengths, unit, 4, across);
            let offsets = offsets(&padded.strides);
            prop_assert!(offsets.iter().all(|offset| *offset < padded.elements));
            prop_assert_eq!(offsets.iter().collect::<HashSet<_>>().len(), offsets.len());
            prop_assert!(padded.strides.iter().all(|stride| *stride <= 1 || stride.is_multiple_of(unit)));
        }

        #[test]
        fn a_vector_is_aligned_wherever_it_starts(extents in prop::collection::vec(1..5usize, 2..4), strides in prop::collection::vec(-24..24isize, 3), length in 1..17usize, log_alignment in 1..6) {
            let extents: Vec<_> = [4 * extents[0]].into_iter().chain(extents[1..].iter().copied()).collect();
            let strides = [1].into_iter().chain(strides).take(extents.len()).collect();
            let operand = Strided { dtype: crate::DType::F16, strides, conjugate: false, alignment: 1u32 << log_alignment };
            let vector = widest_vector(&operand, &extents, &[length], 0);
            prop_assert!(length.is_multiple_of(vector) && extents[0].is_multiple_of(vector) && 2 * vector <= operand.alignment as usize);
            for point in points(&extents).filter(|point| point[0].is_multiple_of(vector)) {
                let offset: isize = point.iter().zip(&operand.strides).map(|(at, stride)| *at as isize * stride).sum();
                prop_assert!(operand.origin(&extents).wrapping_add_signed(offset).is_multiple_of(vector));
            }
        }
    }

    #[test]
    fn too_many_boxes_are_refused() {
        let summed = [false; 2].into_iter().collect();
        assert!(Boxes::new(&[1 << 20; 2], &[1, 1], summed, |mode| mode).is_none());
    }
}
