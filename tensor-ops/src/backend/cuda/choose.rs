//! Picks a problem's route: from a stored winner, by tuning, or by the cost model.

use serde::{Deserialize, Serialize};

use super::generate::{self, Breadth, Tiling};
use super::rewrite::{self, Stage};
use super::vendor::{self, Variant};
use super::{Backend, Plan, Routed, Shared, launch, sequence, tune, winner};
use crate::backend::{Effort, PlanOptions};
use crate::ir::problem::Problem;
use crate::{Error, Result, Route};

/// A one-shot call never compiles a problem whose floor, in seconds, is under this.
const SMALL: f64 = 12e-6;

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

/// The seconds that a kernel must save in each run to be worth some tenths of a second of compiling.
fn least_saving(effort: Effort) -> f64 {
    match effort {
        Effort::OneShot => 20e-6,
        Effort::Reused | Effort::Compared | Effort::Tuned { .. } => 1e-6,
    }
}

pub(super) fn plan(
    backend: &Backend,
    problem: &Problem,
    options: &PlanOptions<'_>,
) -> Result<Plan> {
    let (shared, &PlanOptions { effort, route, .. }) = (&*backend.shared, options);
    if route == Route::Generated {
        shared.kernels.compiler()?;
    }
    let may_compile = effort != Effort::OneShot || shared.card.floor_seconds(problem) >= SMALL;
    if may_compile && let Some(plan) = measured(backend, problem, options)? {
        return Ok(plan);
    }
    if route == Route::Generated {
        return generated(shared, problem);
    }
    if route == Route::Auto && may_compile {
        let within = shared.card.cutensor_seconds(problem) - least_saving(effort);
        match predicted(shared, problem, within).map(|choice| build(shared, problem, &choice)) {
            Some(Ok(plan)) => return Ok(plan),
            Some(Err(reason)) => tracing::warn!(%reason, "falling back on cuTENSOR"),
            None => {}
        }
    }
    match build(shared, problem, &Choice::Cutensor(Variant::Default)) {
        // What cuTENSOR refuses, any kernel may do. If none can, the refusal says most, except of
        // an expression, for which kernels are the usual route.
        Err(refusal) if route == Route::Auto => {
            generated(shared, problem).map_err(|reason| match problem {
                Problem::MapReduce(_) => Error::DeviceUnavailable {
                    device: "this operation".to_owned(),
                    reason: format!("{refusal}; {reason}"),
                },
                _ => refusal,
            })
        }
        outcome => outcome,
    }
}

/// A stored winner that was tuned for long enough, or else a new one if tuning is asked for.
fn measured(
    backend: &Backend,
    problem: &Problem,
    options: &PlanOptions<'_>,
) -> Result<Option<Plan>> {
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
    shared.kernels.compiler().ok()?;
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

fn generated(shared: &Shared, problem: &Problem) -> Result<Plan> {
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

pub(super) fn build(shared: &Shared, problem: &Problem, choice: &Choice) -> Result<Plan> {
    let routed = match choice {
        Choice::Cutensor(variant) => match rewrite::copy_by_parts(problem) {
            Some(parts) => {
                let route = format!("{}: {variant}", Route::Cutensor);
                Routed::Sequence(sequence::Plan::new(parts, route, |stage| {
                    build(shared, &stage.problem, choice)
                })?)
            }
            None => Routed::Cutensor(match vendor::Plan::new(shared, problem, *variant) {
                // cuTENSOR 2.9 has no default plan for some bf16 contractions that it can do otherwise.
                Err(refusal @ cuda_safe::Error::CutensorNotSupported(_))
                    if *variant == Variant::Default =>
                {
                    let mut others = Variant::alternatives(problem).into_iter();
                    others
                        .find_map(|other| vendor::Plan::new(shared, problem, other).ok())
                        .ok_or(refusal)?
                }
                outcome => outcome?,
            }),
        },
        Choice::Generated(tiling) => {
            let recipe = tiling.recipe(problem, &shared.card).ok_or_else(unsuited)?;
            let kernels = recipe
                .launches
                .iter()
                .map(|launch| shared.kernels.get(&launch.source))
                .collect::<Result<_>>()?;
            Routed::Generated(launch::Plan::new(problem, recipe, kernels))
        }
        Choice::Matrices { with_output } => {
            let stages = rewrite::through_matrices(problem, *with_output).ok_or_else(unsuited)?;
            let plan = |stage: &Stage| match stage.problem {
                Problem::Contraction(_) => {
                    build(shared, &stage.problem, &Choice::Cutensor(Variant::Default))
                }
                Problem::MapReduce(_) => generated(shared, &stage.problem),
            };
            let route = format!(
                "{}: matrix product between generated permutations",
                Route::Cutensor
            );
            Routed::Sequence(sequence::Plan::new(stages, route, plan)?)
        }
    };
    Ok(Plan(routed))
}
