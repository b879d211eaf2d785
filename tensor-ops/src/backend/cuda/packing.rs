//! Rates the routes that first copy operands into aligned scratch. Nothing here touches a device.

use std::collections::HashMap;

use super::choose::{Choice, best_kernel};
use super::generate::{self, Card, RatedTiling};
use super::rewrite;
use crate::ir::problem::Problem;

/// The copy engine reads rows fastest if they start on a multiple of this many bytes.
pub(super) const PACKED_ROWS: usize = 32;

/// The ways to go through cuTENSOR's matrix product, with the seconds that each should take.
pub(super) fn matrices(card: &Card, problem: &Problem) -> impl Iterator<Item = (f64, Choice)> {
    [true, false].into_iter().filter_map(move |with_output| {
        let takes_it = matches!(problem, Problem::Contraction(own) if own.fp8_inputs() == 0);
        let stages = rewrite::through_matrices(problem, [true, true, with_output], 16)
            .filter(|_| takes_it)?
            .stages;
        let seconds = stages
            .iter()
            .map(|stage| card.stage_seconds(&stage.problem))
            .sum();
        Some((seconds, Choice::Matrices { with_output }))
    })
}

/// The ways to pack operands for a generated product that should take under `within` seconds, from the fastest.
pub(super) fn packings(card: &Card, problem: &Problem, within: f64) -> Vec<(f64, Choice)> {
    let Problem::Contraction(own) = problem else {
        return Vec::new();
    };
    // A search for `mma` takes long. It gains most once the smaller input has the order of the other two.
    let first_is_smaller = own.a.bytes(&own.extents) < own.b.bytes(&own.extents);
    let smaller = [first_is_smaller, !first_is_smaller, false];
    let mut copies = HashMap::new();
    let mut rate = |packed: [bool; 3]| {
        let stages = rewrite::through_matrices(problem, packed, PACKED_ROWS)?.stages;
        let least = stages
            .iter()
            .map(|stage| card.least_seconds(&stage.problem));
        (least.sum::<f64>() < within).then_some(())?;
        let (mut copying, mut found) = (0.0, Vec::new());
        for stage in stages {
            let Problem::Contraction(product) = &stage.problem else {
                let copy = copies.entry(stage.problem);
                copying += (*copy.or_insert_with_key(|copy| copy_seconds(card, copy)))?;
                continue;
            };
            found = generate::warpgroup_candidates(product, card);
            found.sort_by(|x, y| x.seconds.total_cmp(&y.seconds));
            found.truncate(2);
            if packed == smaller && found.is_empty() {
                found.extend(best_kernel(card, &stage.problem));
            }
        }
        let choice = move |RatedTiling { seconds, tiling }| {
            (copying + seconds, Choice::Packed { packed, tiling })
        };
        Some(found.into_iter().map(choice))
    };
    let subsets = (1..8)
        .map(|bits| [1, 2, 4].map(|bit| bits & bit != 0))
        .filter(|&packed| packed == smaller || card.has_warpgroups(own));
    let mut found = Vec::from_iter(subsets.filter_map(&mut rate).flatten());
    found.retain(|(seconds, _)| *seconds < within);
    found.sort_by(|x, y| x.0.total_cmp(&y.0));
    found.dedup_by_key(|own| own.0);
    found
}

/// A copy takes less than a formula of its size, the more so if it stays in the cache.
fn copy_seconds(card: &Card, copy: &Problem) -> Option<f64> {
    let pace = if copy.bytes() < Card::CACHED_BYTES {
        0.5
    } else {
        0.85
    };
    Some(Card::LAUNCH + pace * (best_kernel(card, copy)?.seconds - Card::LAUNCH))
}
