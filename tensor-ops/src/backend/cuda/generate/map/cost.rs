//! Predicts how long a map-reduce tiling takes.

use super::emit::{Finish, is_staged};
use super::{MapTiling, Ordered};
use crate::backend::cuda::generate::Card;
use crate::backend::cuda::generate::boxes::{self, Runs};
use crate::backend::cuda::generate::card::blend;
use crate::ir::problem::{MapReduce, Strided};

/// `doubt` scales the time of a problem that is large enough to stream.
pub(super) fn seconds(
    ordered: &Ordered<'_>,
    tiling: &MapTiling,
    card: &Card,
    doubt: f64,
) -> Option<f64> {
    let summing = ordered
        .problem
        .outputs
        .iter()
        .filter(|output| output.reduces());
    let result: f64 = summing
        .map(|output| boxes::bytes(&output.operand, &ordered.problem.extents))
        .sum();
    let second = match tiling.splits {
        1 => 0.0,
        splits => card.streaming_seconds(2.0 * splits as f64 * result),
    };
    let first = blend([
        doubt * streaming_seconds(ordered, tiling, card),
        cycles(ordered, tiling, card)? / card.clock,
    ]);
    Some(Card::LAUNCH + first + second)
}

/// Memory traffic at the tile's run lengths, or the instructions if they take longer.
fn streaming_seconds(ordered: &Ordered<'_>, tiling: &MapTiling, card: &Card) -> f64 {
    let MapReduce {
        extents,
        inputs,
        nodes,
        compute,
        ..
    } = ordered.problem;
    let traffic = |operand: &&Strided| {
        let runs = Runs::of(
            operand,
            extents,
            &tiling.lengths,
            &boxes::own_order(operand),
        );
        boxes::bytes(operand, extents) * 64.0 * runs.pieces_per_byte(64)
    };
    let memory = ordered.operands.iter().map(traffic).sum::<f64>() / card.bandwidth;
    let points: f64 = extents.iter().map(|&extent| extent as f64).product();
    let per_point =
        (nodes.len() + 2 * inputs.len()) as f64 * if compute.is_complex() { 2.0 } else { 1.0 };
    let instructions = points * per_point / (128.0 * card.multiprocessors as f64 * card.clock);
    1.1 * memory.hypot(instructions)
}

/// What the busiest multiprocessor takes when the operands are in the cache, which decides between
/// the tilings of a small problem. The weights follow timings of such problems on an H200.
fn cycles(ordered: &Ordered<'_>, tiling: &MapTiling, card: &Card) -> Option<f64> {
    let (problem, lengths, threads) = (ordered.problem, &tiling.lengths, tiling.threads);
    let (boxes, lead) = (ordered.boxes(lengths)?, ordered.lead(tiling)?);
    let blocks = (boxes.tiles * tiling.splits).div_ceil(card.multiprocessors) as f64;
    let registers =
        32 + lead.passes * lead.vector * problem.compute.size() / 4 * problem.inputs.len();
    let rounds = (blocks / (65536 / threads / registers.min(128)).max(1) as f64).ceil();
    let loads = (lead.threads.iter().product::<usize>().div_ceil(32) * lead.passes) as f64;

    // One step's demand on the caches, and its waits.
    let (mut traffic, mut staging) = (0.0, 0.0);
    for input in &problem.inputs {
        let runs = Runs::of(input, &problem.extents, lengths, &boxes::own_order(input));
        let bytes = boxes::bytes(input, lengths);
        let lines = if is_staged(input, &boxes, &lead) {
            staging = 390.0;
            bytes * runs.pieces_per_byte(128)
        } else {
            loads * lead.lines(input) as f64
        };
        traffic += 0.24 * lines + 0.4 * bytes * runs.pieces_per_byte(32);
    }
    let waits = 200.0 + staging + 40.0 * lead.passes as f64;

    let steps = boxes.steps.div_ceil(tiling.splits) as f64;
    let finish = match problem.outputs.iter().any(|output| output.reduces()) {
        true => {
            let Finish { kept, team, .. } = Finish::new(ordered, tiling, &lead);
            60.0 * (kept * team).div_ceil(threads) as f64
        }
        false => 0.0,
    };
    let starts = 22.0 * (threads / 32) as f64;
    Some(900.0 + blocks * (starts + steps * traffic) + rounds * (steps * waits + finish))
}
