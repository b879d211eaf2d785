//! Picks a problem's route: from a stored winner, by tuning, or by the cost model.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::generate::{self, Breadth, Tiling};
use super::rewrite::{self, Rewrite};
use super::vendor::{self, Variant};
use super::{CudaBackend, CudaPlan, Routed, Shared, eager, launch, sequence, tune, winner};
use crate::backend::{Effort, PlanOptions};
use crate::ir::problem::Problem;
use crate::{Error, Result, Route};

/// A plan that compiles nothing prefers a shipped kernel to cuTENSOR if its floor, in seconds, is under this.
const SMALL: f64 = 12e-6;
/// The seconds that a kernel must save in each run to be worth some tenths of a second of compiling.
const LEAST_SAVING: f64 = 1e-6;

/// The copy engine reads rows fastest if they start on a multiple of this many bytes.
const PACKED_ROWS: usize = 32;

/// One way to compute a problem.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Choice {
    Cutensor(Variant),
    Generated(Tiling),
    /// Generated permutations around cuTENSOR's matrix product; see [`rewrite::through_matrices`].
    Matrices {
        with_output: bool,
    },
    /// Generated permutations of the operands that are `packed`, around this product on warpgroups.
    Packed {
        packed: [bool; 3],
        tiling: Tiling,
    },
}

pub(super) fn plan(
    backend: &CudaBackend,
    problem: &Problem,
    options: &PlanOptions<'_>,
) -> Result<CudaPlan> {
    let (shared, &PlanOptions { effort, route, .. }) = (&*backend.shared, options);
    if route == Route::Generated {
        shared.kernels.compiler()?;
    }
    // A one-shot call ignores stored winners, so that its bits do not depend on the cache folder.
    if effort != Effort::OneShot
        && let Some(plan) = measured(backend, problem, options)?
    {
        return Ok(plan);
    }
    let vendor = || build(shared, problem, &Choice::Cutensor(Variant::Default));
    match route {
        Route::Generated => return generated(shared, problem),
        Route::Cutensor => return vendor(),
        Route::Auto if effort == Effort::OneShot || shared.kernels.compiler().is_err() => {
            return eager::plan(shared, problem);
        }
        Route::Auto => {}
    }
    let preferred = match predicted(shared, problem) {
        Some(choice) => build(shared, problem, &choice),
        None if shared.card.floor_seconds(problem) >= SMALL => vendor(),
        None => return eager::plan(shared, problem),
    };
    preferred.or_else(|reason| {
        tracing::debug!(%reason, "falling back on another route");
        eager::plan(shared, problem)
    })
}

/// A stored winner that was tuned for long enough, or else a new one if tuning is asked for.
fn measured(
    backend: &CudaBackend,
    problem: &Problem,
    options: &PlanOptions<'_>,
) -> Result<Option<CudaPlan>> {
    let shared = &*backend.shared;
    winner::recall_or_tune(
        shared,
        problem,
        options,
        |choice| build(shared, problem, choice).ok(),
        |budget| tune::tune(backend, problem, budget, options),
    )
}

/// The cost model's first choice among those that compile, if it should beat what needs no compile.
fn predicted(shared: &Shared, problem: &Problem) -> Option<Choice> {
    let within =
        shared.card.uncompiled_seconds(problem) * vendor_pace(shared, problem) - LEAST_SAVING;
    if shared.card.least_seconds(problem) >= within
        && matrices(shared, problem).all(|(seconds, _)| seconds >= within)
    {
        return None;
    }
    let kernel = best_kernel(shared, problem)
        .filter(|(seconds, tiling)| {
            matches!(tiling, Tiling::Warpgroups(_)) || seconds * margin(shared, problem) < within
        })
        .map(|(seconds, tiling)| (seconds, Choice::Generated(tiling)));
    // Between permutations, warpgroups were measured as level with cuTENSOR's product or far ahead.
    let mut choices = packings(shared, problem);
    if choices.is_empty() {
        choices.extend(matrices(shared, problem));
    }
    let choices = choices
        .into_iter()
        .chain(kernel)
        .filter(|(seconds, _)| *seconds < within);
    choices
        .min_by(|x, y| x.0.total_cmp(&y.0))
        .map(|(_, choice)| choice)
}

/// cuTENSOR's measured time over the guess, where warpgroups compete. It has them itself only for operands that
/// the copy engine can read, and is at its best on a plain product of 16-bit matrices.
fn vendor_pace(shared: &Shared, problem: &Problem) -> f64 {
    let (card, [memory, math]) = (&shared.card, shared.card.floors(problem));
    match problem {
        Problem::Contraction(own)
            if card.has_warpgroups(own)
                && generate::is_matrix_product(own)
                && memory.max(math) > 4e-6 =>
        {
            match generate::warpgroup_candidates(own, card).is_empty() {
                true => 2.5,
                false
                    if own.extents.len() == 3 && own.a.dtype.size() == 2 && math > 4.0 * memory =>
                {
                    0.85
                }
                false => 1.0,
            }
        }
        _ => 1.0,
    }
}

/// By how much a kernel must be predicted to beat cuTENSOR. On large compute-bound products the model
/// flatters our kernels, and narrower predicted wins were measured as losses.
fn margin(shared: &Shared, problem: &Problem) -> f64 {
    let [memory, math] = shared.card.floors(problem);
    match problem {
        Problem::Contraction(_) if math > memory.max(100e-6) => 1.13,
        _ => 1.0,
    }
}

/// The ways to go through a matrix product, with the seconds that each should take.
pub(super) fn matrices(shared: &Shared, problem: &Problem) -> impl Iterator<Item = (f64, Choice)> {
    [true, false].into_iter().filter_map(move |with_output| {
        let takes_it = matches!(problem, Problem::Contraction(own) if own.fp8_inputs() == 0);
        let stages = rewrite::through_matrices(problem, [true, true, with_output], 16)
            .filter(|_| takes_it)?
            .stages;
        let seconds = stages
            .iter()
            .map(|stage| shared.card.stage_seconds(&stage.problem))
            .sum();
        Some((seconds, Choice::Matrices { with_output }))
    })
}

/// The ways to pack operands for a product on warpgroups, with the seconds that each should take, from the fastest.
pub(super) fn packings(shared: &Shared, problem: &Problem) -> Vec<(f64, Choice)> {
    let (card, mut copies) = (&shared.card, HashMap::new());
    let mut rate = |packed: [bool; 3]| {
        let stages = rewrite::through_matrices(problem, packed, PACKED_ROWS)?.stages;
        let (mut seconds, mut tiling) = (0.0, None);
        for stage in stages {
            if let Problem::Contraction(product) = &stage.problem {
                let best = generate::warpgroup_candidates(product, card)
                    .into_iter()
                    .min_by(|x, y| x.seconds.total_cmp(&y.seconds))?;
                (seconds, tiling) = (seconds + best.seconds, Some(best.tiling));
            } else {
                seconds += (*copies
                    .entry(stage.problem)
                    .or_insert_with_key(|copy| best_kernel(shared, copy).map(|own| own.0)))?;
            }
        }
        Some((
            seconds,
            Choice::Packed {
                packed,
                tiling: tiling?,
            },
        ))
    };
    let has_warpgroups = matches!(problem, Problem::Contraction(own) if card.has_warpgroups(own));
    let subsets = (1..8)
        .filter(|_| has_warpgroups)
        .map(|bits| [1, 2, 4].map(|bit| bits & bit != 0));
    let mut found = Vec::from_iter(subsets.filter_map(&mut rate));
    found.sort_by(|x, y| x.0.total_cmp(&y.0));
    found.dedup_by_key(|own| own.0);
    found
}

fn best_kernel(shared: &Shared, problem: &Problem) -> Option<(f64, Tiling)> {
    let mut candidates = generate::candidates(problem, &shared.card, Breadth::Best).into_iter();
    let fitting =
        candidates.find(|candidate| candidate.tiling.recipe(problem, &shared.card).is_some());
    fitting.map(|candidate| (candidate.seconds, candidate.tiling))
}

fn generated(shared: &Shared, problem: &Problem) -> Result<CudaPlan> {
    shared.kernels.compiler()?;
    let (_, tiling) = best_kernel(shared, problem).ok_or_else(unsuited)?;
    build(shared, problem, &Choice::Generated(tiling))
}

fn unsuited() -> Error {
    Error::DeviceUnavailable {
        device: "the generated route".to_owned(),
        reason: "no kernel suits this problem".to_owned(),
    }
}

/// cuTENSOR computes only contractions, so for a formula its choice gives the shipped kernel.
pub(super) fn build(shared: &Shared, problem: &Problem, choice: &Choice) -> Result<CudaPlan> {
    match (choice, problem) {
        (&Choice::Cutensor(variant), Problem::Contraction(product)) => {
            if let Some(stages) = rewrite::for_cutensor(product)? {
                return staged(shared, stages, choice, eager::plan);
            }
            let plan = match vendor::CutensorPlan::new(shared, product, variant) {
                // cuTENSOR 2.9 has no default plan for some bf16 contractions that it can do otherwise.
                Err(refusal @ cuda_safe::Error::CutensorNotSupported(_))
                    if variant == Variant::Default =>
                {
                    let mut others = Variant::alternatives();
                    others
                        .find_map(|other| vendor::CutensorPlan::new(shared, product, other).ok())
                        .ok_or(refusal)?
                }
                outcome => outcome?,
            };
            Ok(CudaPlan(Routed::Cutensor(plan)))
        }
        (Choice::Cutensor(_), Problem::MapReduce(_)) => {
            Ok(eager::shipped(shared, problem, usize::MAX)?.0)
        }
        (Choice::Generated(tiling), _) => {
            let recipe = tiling.recipe(problem, &shared.card).ok_or_else(unsuited)?;
            let kernels = recipe
                .launches
                .iter()
                .map(|launch| shared.kernels.get(&launch.source));
            let kernels = kernels.collect::<Result<_>>()?;
            Ok(CudaPlan(Routed::Generated(launch::GeneratedPlan::new(
                problem, recipe, kernels,
            ))))
        }
        (&Choice::Matrices { with_output }, _) => {
            through_matrices(shared, problem, with_output, generated)
        }
        (Choice::Packed { packed, tiling }, _) => {
            let stages =
                rewrite::through_matrices(problem, *packed, PACKED_ROWS).ok_or_else(unsuited)?;
            staged(
                shared,
                stages,
                &Choice::Generated(tiling.clone()),
                generated,
            )
        }
    }
}

type PlanFunction = fn(&Shared, &Problem) -> Result<CudaPlan>;

pub(super) fn through_matrices(
    shared: &Shared,
    problem: &Problem,
    with_output: bool,
    copy: PlanFunction,
) -> Result<CudaPlan> {
    let stages =
        rewrite::through_matrices(problem, [true, true, with_output], 16).ok_or_else(unsuited)?;
    staged(shared, stages, &Choice::Cutensor(Variant::Default), copy)
}

/// The stage that is a contraction takes the choice `product`, and `copy` plans the others.
fn staged(
    shared: &Shared,
    stages: Rewrite,
    product: &Choice,
    copy: PlanFunction,
) -> Result<CudaPlan> {
    let plan = sequence::SequencePlan::new(stages, |stage| match stage.problem {
        Problem::Contraction(_) => build(shared, &stage.problem, product),
        Problem::MapReduce(_) => copy(shared, &stage.problem),
    })?;
    Ok(CudaPlan(Routed::Sequence(plan)))
}
