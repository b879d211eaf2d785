//! Picks a problem's route: from a stored winner, by tuning, or by the cost model.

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

/// One way to compute a problem.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Choice {
    Cutensor(Variant),
    Generated(Tiling),
    /// Generated permutations around cuTENSOR's matrix product; see [`rewrite::through_matrices`].
    Matrices {
        with_output: bool,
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
    let within = shared.card.uncompiled_seconds(problem) - LEAST_SAVING;
    let preferred = match predicted(shared, problem, within) {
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

/// The cost model's first choice among those that compile, if it should take less than `within` seconds.
fn predicted(shared: &Shared, problem: &Problem, within: f64) -> Option<Choice> {
    if shared.card.floor_seconds(problem) >= within
        && matrices(shared, problem).all(|(seconds, _)| seconds >= within)
    {
        return None;
    }
    let kernel = best_kernel(shared, problem)
        .filter(|(seconds, _)| seconds * margin(shared, problem) < within)
        .map(|(seconds, tiling)| (seconds, Choice::Generated(tiling)));
    let choices = matrices(shared, problem)
        .chain(kernel)
        .filter(|(seconds, _)| *seconds < within);
    choices
        .min_by(|x, y| x.0.total_cmp(&y.0))
        .map(|(_, choice)| choice)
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
        let stages = rewrite::through_matrices(problem, with_output)?.stages;
        let seconds = stages
            .iter()
            .map(|stage| shared.card.stage_seconds(&stage.problem))
            .sum();
        Some((seconds, Choice::Matrices { with_output }))
    })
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
                let route = format!("{}: {variant}", Route::Cutensor);
                return staged(shared, stages, route, variant, eager::plan);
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
    }
}

type PlanFunction = fn(&Shared, &Problem) -> Result<CudaPlan>;

pub(super) fn through_matrices(
    shared: &Shared,
    problem: &Problem,
    with_output: bool,
    copy: PlanFunction,
) -> Result<CudaPlan> {
    let stages = rewrite::through_matrices(problem, with_output).ok_or_else(unsuited)?;
    let route = format!("{}: matrix product between permutations", Route::Cutensor);
    staged(shared, stages, route, Variant::Default, copy)
}

/// cuTENSOR computes the stage that is a contraction, and `copy` plans the others.
fn staged(
    shared: &Shared,
    stages: Rewrite,
    route: String,
    variant: Variant,
    copy: PlanFunction,
) -> Result<CudaPlan> {
    let plan = sequence::SequencePlan::new(stages, route, |stage| match stage.problem {
        Problem::Contraction(_) => build(shared, &stage.problem, &Choice::Cutensor(variant)),
        Problem::MapReduce(_) => copy(shared, &stage.problem),
    })?;
    Ok(CudaPlan(Routed::Sequence(plan)))
}
