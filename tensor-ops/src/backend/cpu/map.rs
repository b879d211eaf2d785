//! Evaluates an expression a tile at a time, with one vectorised pass for each node.

use std::cmp::Reverse;

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use smallvec::SmallVec;

use super::evaluate::{apply, combine, select};
use super::functions::specialized;
use super::schedule::{TileKernel, TileSchedule, threads_for};
use super::tiling::{LoopTiling, Tile, volume};
use super::{Execution, Held, reduce};
use crate::base::{Scalar, convert};
use crate::ir::{Contraction, MapReduce, Node, Output, Strided};
use crate::{BinaryOp, DType, UnaryOp};

/// The size of one node's values, so that a few nodes fit the first-level cache.
const TILE_BYTES: usize = 16 << 10;

/// The fewest points that are worth a thread.
const GRAIN: usize = 1 << 16;

pub(super) struct MapKernel {
    pub(super) schedule: TileSchedule,
    nodes: Vec<(Node, DType)>,
    /// The room for one node's values over a tile, in 16-byte words.
    node_words: usize,
    outputs: Vec<Output>,
    /// The index of a scalar that multiplies finished sums and stored values.
    alpha: Option<usize>,
    /// The layout of a node's values, fastest mode first: `summed` and `kept`, in either order.
    order: Vec<usize>,
    kept: Vec<usize>,
    /// Whether the summed modes are the fastest.
    sums_rows: bool,
    /// The points of a whole tile, and those of its kept modes.
    tile_len: usize,
    kept_len: usize,
}

impl MapKernel {
    /// For contractions that reuse too little to gain from a matrix product.
    pub(super) fn for_contraction(problem: &Contraction) -> Self {
        let mut kernel = Self::new(&problem.as_formula(false));
        kernel.alpha = Some(0);
        kernel
    }

    pub(super) fn new(problem: &MapReduce) -> Self {
        let extents = &problem.extents;
        let outputs = problem.outputs.iter().map(|output| &output.operand);
        let mut operands: Vec<&Strided> = outputs.chain(&problem.inputs).collect();
        operands.sort_by_key(|operand| Reverse(volume(extents, &operand.fastest_first())));
        let mut modes = operands[0].fastest_first();
        modes.extend((0..extents.len()).filter(|&mode| operands[0].strides[mode] == 0));

        // Operands that are too small to leave the cache have no say in the tiles' shape.
        let sizes = problem.nodes.iter().map(|node| node.1.compute().size());
        let widest = sizes.fold(problem.compute.size(), usize::max);
        let budget = TILE_BYTES / widest / problem.nodes.len().div_ceil(6).min(4);
        operands.retain(|operand| operand.span(extents) > budget);
        let mut tiling = LoopTiling::with_runs(extents, &operands, 1);
        for run in [2, 4, 8, 16, 32, 64] {
            let longer = LoopTiling::with_runs(extents, &operands, run);
            if longer.volume(&modes) <= 2 * budget {
                tiling = longer;
            }
        }
        tiling.grow(&modes, budget);

        let summing = problem.outputs.iter().find(|output| output.reduces());
        let sums = |mode: &usize| summing.is_some_and(|output| output.operand.strides[*mode] == 0);
        let (summed, kept): (Vec<usize>, Vec<usize>) = modes.iter().copied().partition(sums);
        let (tile_len, kept_len) = (tiling.volume(&modes), tiling.volume(&kept));
        let sums_rows =
            kept_len < 8 || (modes.first().is_some_and(sums) && tile_len / kept_len >= 8);
        let order = match sums_rows {
            true => [&summed[..], &kept].concat(),
            false => [&kept[..], &summed].concat(),
        };

        let threads = threads_for(tiling.points(), GRAIN);
        let sums_len = summing.map_or(0, |_| problem.outputs.len() * kept_len);
        // A spare buffer, then one for each node, with a word to align those by.
        let node_words = (tile_len * widest).div_ceil(16);
        let buffers_len =
            tile_len + (problem.nodes.len() * node_words + 1) * 16 / problem.compute.size();
        let groups = [kept.clone(), summed];
        Self {
            schedule: TileSchedule::new(tiling, groups, threads, sums_len, buffers_len),
            nodes: problem.nodes.clone(),
            outputs: problem.outputs.clone(),
            node_words,
            alpha: None,
            order,
            kept,
            sums_rows,
            tile_len,
            kept_len,
        }
    }

    pub(super) fn run<C: Held>(&self, execution: &Execution<'_>, workspace: &mut [C]) {
        let map = self;
        self.schedule.run(&MapRun { map, execution }, workspace);
    }
}

struct MapRun<'a> {
    map: &'a MapKernel,
    execution: &'a Execution<'a>,
}

impl MapRun<'_> {
    /// Alpha and beta.
    fn factors<C: Held>(&self, output: &Output) -> [Option<C>; 2] {
        let (_, _, scalars) = self.execution;
        let alpha = self.map.alpha.filter(|&index| !scalars[index].equals(1.0));
        [alpha, output.beta].map(|index| index.map(|index| scalars[index].to()))
    }

    /// Writes a node's values over a tile to `buffer`, unless they lie in memory already.
    fn evaluate<'b, C: Held>(
        &'b self,
        (node, dtype): (Node, DType),
        tile: &Tile,
        earlier: &[&'b [u8]],
        buffer: &'b mut [C],
    ) -> &'b [C] {
        let of = |index: usize| cast_slice::<u8, C>(earlier[index]);
        let ((inputs, outputs, scalars), order) = (*self.execution, &self.map.order);
        match node {
            Node::Input(index) => {
                let moves = inputs[index].operand.strides.iter().any(|&s| s != 0);
                inputs[index].load(tile, if moves { order } else { &[] }, buffer)
            }
            Node::Scalar(index) => apply(&[scalars[index]], buffer, Scalar::to),
            Node::Constant(bits) => apply(&[f64::from_bits(bits)], buffer, convert),
            Node::Previous(index) => {
                // SAFETY: this output does not reduce, so it has a different element at every
                // point, and no other thread has this tile.
                unsafe { outputs[index].copy_out(tile, order, buffer) };
                buffer
            }
            Node::Cast(x) => with_compute!(self.map.nodes[x].1, From => {
                            let values = cast_slice::<u8, From>(earlier[x]);
                            match dtype {
                                DType::F16 => apply(values, buffer, |x| convert::<f16, C>(convert(x))),
                                DType::Bf16 => apply(values, buffer, |x| convert::<bf16, C>(convert(x))),
            DType::F8E4M3 => apply(values, buffer, |x| convert::<crate::F8E4M3, C>(convert(x))),
            DType::F8E5M2 => apply(values, buffer, |x| convert::<crate::F8E5M2, C>(convert(x))),
                                DType::I32 => apply(values, buffer, |x| convert::<i32, C>(convert(x))),
                                DType::U8 => apply(values, buffer, |x| convert::<u8, C>(convert(x))),
                                DType::Bool => apply(values, buffer, |x| convert::<bool, C>(convert(x))),
                                _ => apply(values, buffer, convert),
                            }
                        }),
            Node::Unary(op, x) => specialized!(
                op,
                UnaryOp[Negate, Conjugate, Abs, AbsSquared, Sqrt, Relu],
                op => apply(of(x), buffer, |x| C::unary(op, x))
            ),
            Node::Binary(op, x, y) => specialized!(
                op,
                BinaryOp[Add, Subtract, Multiply, Divide, Max, Min],
                op => combine(of(x), of(y), buffer, |x, y| C::binary(op, x, y))
            ),
            Node::Scale(factor, x) => combine(of(factor), of(x), buffer, C::scale),
            Node::Select(condition, x, y) => select(of(condition), [of(x), of(y)], buffer),
        }
    }
}

impl<C: Held> TileKernel<C> for MapRun<'_> {
    fn add(&self, tile: &Tile, sums: &mut [C], first: bool, buffers: &mut [C]) {
        let (map, (_, sinks, _)) = (self.map, *self.execution);
        let len = tile.volume(&map.order);
        let (spare, buffers) = buffers.split_at_mut(map.tile_len);
        let (_, words, _) = bytemuck::pod_align_to_mut::<C, u128>(buffers);
        let mut values: SmallVec<[&[u8]; 16]> = SmallVec::new();
        for (&node, buffer) in map.nodes.iter().zip(words.chunks_mut(map.node_words)) {
            values.push(with_compute!(node.1, Own => {
                let buffer = &mut cast_slice_mut::<u128, Own>(buffer)[..len];
                cast_slice(self.evaluate(node, tile, &values, buffer))
            }));
        }

        for (index, (output, sink)) in map.outputs.iter().zip(sinks).enumerate() {
            let terms = match cast_slice::<u8, C>(values[output.value]) {
                &[term] => {
                    spare[..len].fill(term);
                    &spare[..len]
                }
                terms => terms,
            };
            if output.reduces() {
                let sums = &mut sums[index * map.kept_len..][..tile.volume(&map.kept)];
                if first {
                    sums.fill(convert(output.reduction.identity()));
                }
                if map.sums_rows {
                    reduce::rows(output.reduction, sums, terms)
                } else {
                    reduce::columns(output.reduction, sums, terms)
                }
            } else {
                // SAFETY: this output has a different element at every point, and no other thread
                // has this tile.
                unsafe { sink.store(tile, &map.order, terms, self.factors(output)) };
            }
        }
    }

    fn join(&self, sums: &mut [C], later: &[C]) {
        let len = self.map.kept_len;
        let pairs = sums.chunks_mut(len).zip(later.chunks(len));
        for (output, (sums, later)) in self.map.outputs.iter().zip(pairs) {
            reduce::columns(output.reduction, sums, later);
        }
    }

    fn store(&self, tile: &Tile, sums: &[C]) {
        let (map, (_, sinks, _)) = (self.map, *self.execution);
        for (index, (output, sink)) in map.outputs.iter().zip(sinks).enumerate() {
            if output.reduces() {
                let sums = &sums[index * map.kept_len..];
                // SAFETY: the output does not overlap itself over the kept modes, and no other
                // thread has this tile of them.
                unsafe { sink.store(tile, &map.kept, sums, self.factors(output)) };
            }
        }
    }
}
