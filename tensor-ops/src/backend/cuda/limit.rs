//! Plans within a bound on the workspace.

use super::choose::{Choice, build};
use super::generate::{self, Breadth};
use super::vendor::Variant;
use super::{CudaBackend, CudaPlan, eager};
use crate::Route;
use crate::backend::{ALIGNMENT, Effort, PlanOptions};
use crate::ir::problem::Problem;

/// Room for some partial sums, and for the copies that cuTENSOR needs of reversed and FP8 operands.
pub(crate) fn least_workspace(problem: &Problem) -> usize {
    let (extents, operands) = problem.modes();
    let widened = match problem {
        Problem::Contraction(own) => own.out.dtype.size(),
        Problem::MapReduce(_) => 0,
    };
    let copied = operands.iter().filter(|operand| {
        (operand.dtype.is_fp8() && widened > 0) || operand.strides.iter().any(|&stride| stride < 0)
    });
    let copies =
        copied.map(|operand| operand.span(extents) * operand.dtype.size().max(widened) + ALIGNMENT);
    let partials = (problem.bytes() as usize / 32).clamp(ALIGNMENT, 32 << 20);
    copies.fold(partials, usize::saturating_add)
}

impl CudaBackend {
    /// The cost model's choice among the plans whose workspace is at most `bytes`.
    pub(crate) fn plan_within(
        &self,
        problem: &Problem,
        options: &PlanOptions<'_>,
        bytes: usize,
    ) -> Option<CudaPlan> {
        let shared = &*self.shared;
        let PlanOptions { effort, route, .. } = *options;
        let compiles =
            route == Route::Generated || (route == Route::Auto && effort != Effort::OneShot);
        let mut choices = Vec::new();
        let contracts = matches!(problem, Problem::Contraction(_));
        if route != Route::Generated && contracts {
            choices.push((
                shared.card.cutensor_seconds(problem),
                Choice::Cutensor(Variant::Within(bytes)),
            ));
            // Copies of its operands may need all the room.
            choices.push((f64::INFINITY, Choice::Cutensor(Variant::Within(0))));
        }
        if compiles && shared.kernels.compiler().is_ok() {
            let mut candidates =
                generate::candidates(problem, &shared.card, Breadth::Many).into_iter();
            let fitting = candidates.find(|candidate| {
                let recipe = candidate.tiling.recipe(problem, &shared.card);
                recipe.is_some_and(|recipe| recipe.workspace_bytes() <= bytes)
            });
            choices.extend(
                fitting.map(|candidate| (candidate.seconds, Choice::Generated(candidate.tiling))),
            );
        }
        choices.sort_by(|x, y| x.0.total_cmp(&y.0));
        let mut plans = choices
            .iter()
            .filter_map(|(_, choice)| build(shared, problem, choice).ok());
        plans
            .find(|plan| plan.workspace_bytes() <= bytes)
            .or_else(|| {
                let allowed = route == Route::Auto || (route == Route::Cutensor && !contracts);
                Some(
                    allowed
                        .then(|| eager::shipped(shared, problem, bytes))?
                        .ok()?
                        .0,
                )
            })
    }
}
