//! Picks a problem's route: from a stored winner, by tuning, or by the cost model.

use serde::{Deserialize, Serialize};

use super::generate::{self, Breadth, Card, RatedTiling, Tiling};
use super::packing::{PACKED_ROWS, matrices, packings};
use super::rewrite::{self, Rewrite};
use super::vendor::{self, Variant};
use super::{CudaBackend, CudaPlan, Routed, Shared, eager, launch, sequence, tune, winner};
use crate::backend::{Effort, PlanOptions};
use crate::ir::problem::{Problem, Strided};
use crate::{Error, Result, Route};

/// A plan that compiles nothing prefers a shipped kernel to cuTENSOR if its floor, in seconds, is under this.
const SMALL: f64 = 12e-6;
/// From this many seconds of arithmetic on, cuTENSOR is as hard to beat as the guess says.
const LARGE: f64 = 100e-6;
/// The seconds that a kernel must save in each run to be worth some tenths of a second of compiling.
const LEAST_SAVING: f64 = 1e-6;

/// One way to compute a problem.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Choice {
    Cutensor(Variant),
    Generated(Tiling),
    /// Generated permutations around cuTENSOR's matrix product; see [`rewrite::through_matrices`].
    Matrices {
        with_output: bool,
    },
    /// Generated permutations of the operands that are `packed`, around this product.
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
    let preferred = match predicted(&shared.card, problem) {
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
pub(super) fn predicted(card: &Card, problem: &Problem) -> Option<Choice> {
    let guess = card.uncompiled_seconds(problem);
    let within = Card::LAUNCH + (guess - Card::LAUNCH) * vendor_pace(card, problem) - LEAST_SAVING;
    let (has_warpgroups, copies) = match problem {
        Problem::Contraction(own) => (card.has_warpgroups(own), !is_vendors_best(card, problem)),
        Problem::MapReduce(_) => (false, false),
    };
    // Between permutations, warpgroups were measured as level with cuTENSOR's product or far ahead.
    let pays = |own: &(f64, Choice)| copies && !has_warpgroups && own.0 < guess - LEAST_SAVING;
    let mut choices = Vec::from_iter(matrices(card, problem).filter(pays));
    if card.least_seconds(problem) < within {
        let kernel = best_kernel(card, problem);
        choices.extend(kernel.map(|own| (own.seconds, Choice::Generated(own.tiling))));
        if copies {
            // Each copy is one more compile.
            let best = choices.iter().fold(within, |best, own| best.min(own.0));
            choices.extend(packings(card, problem, best - LEAST_SAVING));
        }
    }
    let choices = choices.into_iter().filter(|(seconds, _)| *seconds < within);
    choices
        .min_by(|x, y| x.0.total_cmp(&y.0))
        .map(|(_, choice)| choice)
}

/// Whether it is a large product of aligned operands in a type without warpgroups. cuTENSOR is near the
/// floor there, and copies were measured as losses.
fn is_vendors_best(card: &Card, problem: &Problem) -> bool {
    let (Problem::Contraction(own), [memory, math]) = (problem, card.floors(problem)) else {
        return false;
    };
    let in_vectors = |input: &Strided| {
        let bytes = |&mode: &usize| own.extents[mode] * input.dtype.size();
        let fastest = input.fastest_first().first().map(bytes);
        fastest.is_some_and(|bytes| bytes.is_multiple_of(32))
    };
    !card.has_warpgroups(own)
        && in_vectors(&own.a)
        && in_vectors(&own.b)
        && math > (4.0 * memory).max(LARGE)
}

/// cuTENSOR's measured time over the guess. It has warpgroups only for operands
/// that the copy engine can read, and is at its best on a plain product of 16-bit matrices.
fn vendor_pace(card: &Card, problem: &Problem) -> f64 {
    let [memory, math] = card.floors(problem);
    let Problem::Contraction(own) = problem else {
        return 1.0;
    };
    if !generate::is_matrix_product(own) {
        return 1.0;
    }
    if is_vendors_best(card, problem) {
        // The model errs by about this much there, and cuTENSOR's time hardly varies.
        return 0.84;
    }
    if !card.has_warpgroups(own) || memory.max(math) < 2e-6 {
        return if math > memory.max(LARGE) { 1.0 } else { 1.2 };
    }
    let is_readable = !generate::warpgroup_candidates(own, card).is_empty();
    match (is_readable, own.extents.len() == 3) {
        (false, _) => 2.5,
        (true, false) => 1.5,
        (true, true) if own.a.dtype.size() == 2 && math > 4.0 * memory => 0.75,
        (true, true) => 1.0,
    }
}

/// The cost model's first choice among the kernels that fit the card.
pub(super) fn best_kernel(card: &Card, problem: &Problem) -> Option<RatedTiling> {
    let mut candidates = generate::candidates(problem, card, Breadth::Best).into_iter();
    candidates.find(|candidate| candidate.tiling.recipe(problem, card).is_some())
}

fn generated(shared: &Shared, problem: &Problem) -> Result<CudaPlan> {
    shared.kernels.compiler()?;
    let kernel = best_kernel(&shared.card, problem).ok_or_else(unsuited)?;
    build(shared, problem, &Choice::Generated(kernel.tiling))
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
