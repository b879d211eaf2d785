//! A contraction seen as a batched matrix product, and one tile of it.

use super::summation::Summation;
use crate::DType;
use crate::backend::cuda::generate::boxes::{self, Runs};
use crate::ir::problem::{Contraction, PerMode, Strided};

/// Groups of modes. The first two are also the sides.
pub(super) const ROWS: usize = 0;
pub(super) const COLUMNS: usize = 1;
pub(super) const BATCH: usize = 2;
pub(super) const DEPTH: usize = 3;
/// The output's place among the tensors, after the two inputs.
pub(super) const OUT: usize = 2;

/// Whether there are rows, columns and depth, without which tiles reuse nothing.
pub(in crate::backend::cuda) fn is_matrix_product(problem: &Contraction) -> bool {
    let Contraction { a, b, out, .. } = problem;
    let moves = |mode: usize| [a, b, out].map(|tensor| tensor.strides[mode] != 0);
    let has = |wanted| (0..problem.extents.len()).any(|mode| moves(mode) == wanted);
    has([true, false, true]) && has([false, true, true]) && out.strides.contains(&0)
}

pub(super) struct Product<'a> {
    pub(super) problem: &'a Contraction,
    pub(super) swapped: bool,
    /// The rows' input, the columns' input, and the output.
    pub(super) tensors: [&'a Strided; 3],
    /// The group of each mode.
    pub(super) groups: PerMode<usize>,
    /// Each tensor's modes, fastest first: those of its groups, whether it moves along them or not.
    pub(super) orders: [PerMode<usize>; 3],
    /// The size of each tensor.
    pub(super) bytes: [f64; 3],
    /// What its tilings must keep to.
    pub(super) summation: Option<Summation>,
}

impl<'a> Product<'a> {
    pub(super) fn new(problem: &'a Contraction, swapped: bool) -> Self {
        let tensors = if swapped {
            [&problem.b, &problem.a, &problem.out]
        } else {
            [&problem.a, &problem.b, &problem.out]
        };
        let modes = 0..problem.extents.len();
        let group = |mode: usize| match tensors.map(|tensor| tensor.strides[mode] != 0) {
            [_, _, false] => DEPTH,
            [true, true, true] => BATCH,
            [false, true, true] => COLUMNS,
            [_, false, true] => ROWS,
        };
        let groups: PerMode<usize> = modes.clone().map(group).collect();
        let orders = [(0, COLUMNS), (1, ROWS), (OUT, DEPTH)].map(|(tensor, absent)| {
            boxes::by_stride(
                tensors[tensor],
                modes.clone().filter(|&mode| groups[mode] != absent),
            )
        });
        let bytes = tensors.map(|tensor| boxes::bytes(tensor, &problem.extents));
        Self {
            problem,
            swapped,
            tensors,
            groups,
            orders,
            bytes,
            summation: None,
        }
    }

    pub(super) fn keeping(self, summation: Option<Summation>) -> Self {
        Self { summation, ..self }
    }

    /// A group's modes, in the order of one tensor.
    pub(super) fn modes_of(&self, group: usize, tensor: usize) -> PerMode<usize> {
        let modes = self.orders[tensor].iter().copied();
        modes.filter(|&mode| self.groups[mode] == group).collect()
    }

    pub(super) fn dtype(&self) -> DType {
        self.problem.out.dtype
    }

    pub(super) fn fastest(&self, tensor: usize) -> usize {
        self.orders[tensor][0]
    }

    /// Whether a side's input lies in shared memory with depth as its fast direction.
    pub(super) fn depth_major(&self, side: usize) -> bool {
        self.groups[self.fastest(side)] == DEPTH
    }

    /// Whether an input and the output want different modes first in the rows or the columns.
    pub(super) fn orders_clash(&self) -> bool {
        let (mode, group) = (self.fastest(OUT), self.groups[self.fastest(OUT)]);
        group <= COLUMNS && self.groups[self.fastest(group)] == group && self.fastest(group) != mode
    }
}

/// A tile's lengths, and what follows from them alone.
pub(super) struct ProductShape<'a> {
    pub(super) product: &'a Product<'a>,
    pub(super) lengths: &'a [usize],
    /// The tile's size in each group.
    pub(super) sizes: [usize; 4],
    /// How many boxes lie along each group.
    pub(super) counts: [f64; 4],
    /// For each tensor: its runs, and the most elements that one instruction can move.
    pub(super) runs: [Runs; 3],
    pub(super) vectors: [usize; 3],
    /// The mode that comes first in the depth.
    first_in_depth: usize,
}

impl<'a> ProductShape<'a> {
    pub(super) fn new(product: &'a Product<'a>, lengths: &'a [usize]) -> Self {
        let extents = &product.problem.extents;
        let (mut sizes, mut counts) = ([1; 4], [1.0; 4]);
        for (mode, &group) in product.groups.iter().enumerate() {
            sizes[group] *= lengths[mode];
            counts[group] *= extents[mode].div_ceil(lengths[mode]) as f64;
        }
        let runs = [0, 1, OUT].map(|tensor| {
            Runs::of(
                product.tensors[tensor],
                extents,
                lengths,
                &product.orders[tensor],
            )
        });
        let vectors = [0, 1, OUT].map(|tensor| {
            boxes::widest_vector(
                product.tensors[tensor],
                extents,
                lengths,
                product.fastest(tensor),
            )
        });
        let leader = [ROWS, COLUMNS]
            .into_iter()
            .max_by_key(|&side| (product.depth_major(side), sizes[side]))
            .unwrap_or(ROWS);
        let order = product.summation.as_ref().map(|fixed| &fixed.depth);
        let first_in_depth = order
            .unwrap_or(&product.orders[leader])
            .iter()
            .copied()
            .find(|&mode| product.groups[mode] == DEPTH)
            .unwrap_or(0);
        Self {
            product,
            lengths,
            sizes,
            counts,
            runs,
            vectors,
            first_in_depth,
        }
    }

    pub(super) fn tiles(&self) -> f64 {
        self.counts[ROWS] * self.counts[COLUMNS] * self.counts[BATCH]
    }

    /// The mode that a tensor wants first in a group, if any does.
    pub(super) fn first(&self, group: usize, output_first: bool) -> Option<usize> {
        let wish = |tensor: usize| {
            Some(self.product.fastest(tensor)).filter(|&mode| self.product.groups[mode] == group)
        };
        match group {
            DEPTH => Some(self.first_in_depth),
            BATCH => None,
            side if output_first => wish(OUT).or(wish(side)),
            side => wish(side).or(wish(OUT)),
        }
    }

    /// Whether a tensor's fastest mode is also fastest in the tile's matrices.
    pub(super) fn is_aligned_with(&self, tensor: usize, output_first: bool) -> bool {
        let mode = self.product.fastest(tensor);
        self.first(self.product.groups[mode], output_first) == Some(mode)
    }

    /// A group's modes, in the order in which they count up its index.
    pub(super) fn group_order(&self, group: usize, output_first: bool) -> PerMode<usize> {
        let tensor = match (group, &self.product.summation) {
            (DEPTH, Some(fixed)) => return fixed.depth.clone(),
            (DEPTH, None) => usize::from(self.sizes[COLUMNS] > self.sizes[ROWS]),
            _ => OUT,
        };
        let mut modes = self.product.modes_of(group, tensor);
        modes.sort_by_key(|&mode| Some(mode) != self.first(group, output_first));
        modes
    }

    /// How many elements a thread fetches at a time, and whether it does so with `cp.async`, which
    /// moves 4 bytes or more and cannot scatter them.
    pub(super) fn fetch(&self, side: usize, output_first: bool) -> (usize, bool) {
        let (size, vector) = (self.product.dtype().size(), self.vectors[side]);
        match self.is_aligned_with(side, output_first) {
            true if vector * size >= 4 => (vector, true),
            _ if size >= 4 => (1, true),
            _ => (vector, false),
        }
    }

    /// The runs of the output along one side of the tile, which is all that a warp writes directly.
    pub(super) fn output_lines(&self) -> Runs {
        let Product {
            problem,
            groups,
            orders,
            ..
        } = self.product;
        let along = |(&length, &group)| {
            if group == groups[orders[OUT][0]] {
                length
            } else {
                1
            }
        };
        let lengths = PerMode::from_iter(self.lengths.iter().zip(groups).map(along));
        Runs::of(&problem.out, &problem.extents, &lengths, &orders[OUT])
    }

    /// Elements in one box of a side's input.
    pub(super) fn input_elements(&self, side: usize) -> usize {
        self.sizes[BATCH] * self.sizes[side] * self.sizes[DEPTH]
    }

    pub(super) fn output_elements(&self) -> usize {
        self.sizes[BATCH] * self.sizes[ROWS] * self.sizes[COLUMNS]
    }
}
