//! Sparse problems on a card. They have two routes, cuSPARSE and generated kernels.

mod formats;
mod launch;
mod motifs;
mod popular;
mod recipe;
mod schedule;
mod substitution;
#[cfg(test)]
mod tests;
mod tune;
mod vendor;

use std::sync::Arc;

use cuda_safe::Stream;
use cuda_safe::cusparse::{Handle, SharedHandle};
use serde::{Deserialize, Serialize};

use formats::Resident;
use formats::structure;
pub(crate) use substitution::Substitution;

use super::{Backend, Memory, Routed};
use crate::backend::{Effort, PlanOptions};
use crate::base::Scalar;
use crate::ir::sparse::{Operation, Sparse};
use crate::{DType, Result, Route};

/// One way to compute a problem.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Choice {
    Generated(recipe::Tiling),
    Cusparse(vendor::Variant),
    /// Sliced-ELL, with the choice that takes its place in a graph.
    Sliced(Box<Choice>),
}

pub(super) enum Plan {
    Generated(launch::Plan),
    Cusparse(Box<vendor::Plan>),
    Sliced(Box<formats::Sliced>),
}

impl Plan {
    pub(super) fn workspace_bytes(&self) -> usize {
        match self {
            Self::Generated(plan) => plan.workspace_bytes(),
            Self::Cusparse(_) => 0,
            Self::Sliced(plan) => plan.captured.workspace_bytes(),
        }
    }

    pub(super) fn route(&self) -> String {
        match self {
            Self::Generated(plan) => format!("{}: {}", Route::Generated, plan.summary()),
            Self::Cusparse(plan) => format!("cusparse: {plan}"),
            Self::Sliced(_) => "cusparse: SpMV, Sliced-ELL".to_owned(),
        }
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        match self {
            Self::Generated(plan) => Ok(plan.execute(stream, memory, scalars)?),
            Self::Cusparse(plan) => plan.execute(stream, memory, scalars),
            Self::Sliced(plan) => plan.execute(stream, memory, scalars),
        }
    }
}

/// All that tells apart the plans for one pattern, but for their [`care`].
type Purpose = (cuda_safe::Device, Operation, DType, Route, [bool; 2]);

/// A plan also serves a caller who asks for less of this.
fn care(effort: Effort) -> u8 {
    match effort {
        Effort::OneShot => 0,
        Effort::Reused | Effort::Compared => 1,
        Effort::Tuned { .. } => 2,
    }
}

impl Backend {
    pub(crate) fn plan_sparse(
        &self,
        problem: &Sparse,
        options: &PlanOptions<'_>,
    ) -> Result<Arc<super::Plan>> {
        let purpose = (
            self.stream.device().clone(),
            problem.operation.clone(),
            problem.dtype,
            options.route,
            [problem.aligned, problem.deterministic],
        );
        let (plans, care) = (
            &problem.pattern.resident::<Resident>().plans,
            care(options.effort),
        );
        // A plan is added only if none as careful is in use, so the latest is the best.
        let known = (plans.lock().iter().rev())
            .filter(|(own, taken, _)| *own == purpose && *taken >= care)
            .find_map(|(.., plan)| plan.upgrade());
        if let Some(plan) = known {
            return Ok(plan);
        }
        let plan = Arc::new(super::Plan(Routed::Sparse(plan(self, problem, options)?)));
        let mut plans = plans.lock();
        plans.retain(|(.., plan)| plan.strong_count() > 0);
        plans.push((purpose, care, Arc::downgrade(&plan)));
        Ok(plan)
    }

    /// The context's cuSPARSE handle. Work without sparse matrices never loads the library.
    fn cusparse(&self) -> Result<SharedHandle> {
        let mut handle = self.shared.cusparse.lock();
        if let Some(handle) = &*handle {
            return Ok(handle.clone());
        }
        Ok(handle.insert(Handle::new(&self.stream)?.into()).clone())
    }
}

impl Choice {
    /// The choices that a route allows, in CSR and COO. Without tuning, the first that works is used.
    fn all(backend: &Backend, problem: &Sparse, options: &PlanOptions<'_>) -> Result<Vec<Self>> {
        let reused = options.effort != Effort::OneShot;
        let generated = recipe::tilings(problem, &backend.shared.card, reused)
            .into_iter()
            .map(Self::Generated);
        let cusparse = vendor::Variant::all(problem)
            .into_iter()
            .map(Self::Cusparse);
        Ok(match (options.route, backend.shared.kernels.compiler()) {
            (Route::Generated, compiler) => compiler.map(|_| generated.collect())?,
            (Route::Auto, Ok(_)) => {
                // Tuning may run out of time, so each route's best guesses come early.
                let mut ranked: Vec<_> =
                    generated.enumerate().chain(cusparse.enumerate()).collect();
                ranked.sort_by_key(|&(rank, _)| rank);
                ranked.into_iter().map(|(_, choice)| choice).collect()
            }
            (Route::Auto | Route::Cutensor, _) => cusparse.collect(),
        })
    }

    fn build(&self, backend: &Backend, problem: &Sparse) -> Result<Plan> {
        Ok(match self {
            Self::Generated(tiling) => {
                Plan::Generated(launch::Plan::new(backend, problem, tiling)?)
            }
            Self::Cusparse(variant) => {
                Plan::Cusparse(Box::new(vendor::Plan::new(backend, problem, *variant)?))
            }
            Self::Sliced(captured) => {
                let captured = captured.build(backend, problem)?;
                Plan::Sliced(Box::new(formats::Sliced::new(backend, problem, captured)?))
            }
        })
    }
}

fn plan(backend: &Backend, problem: &Sparse, options: &PlanOptions<'_>) -> Result<Plan> {
    let choices = Choice::all(backend, problem, options)?;
    // Timings vary, and with them the choice and the order of its sums.
    if let (Effort::Tuned { .. }, false) = (options.effort, problem.deterministic)
        && let Some(plan) = tune::tuned(backend, problem, &choices, options)?
    {
        return Ok(plan);
    }
    let mut plans = choices.iter().map(|choice| choice.build(backend, problem));
    let first = plans.next().expect("every route has a choice");
    first.or_else(|refusal| plans.find_map(Result::ok).ok_or(refusal))
}
