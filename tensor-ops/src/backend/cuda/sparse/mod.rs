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

use super::{CudaBackend, Memory, Routed};
use crate::backend::{Effort, PlanOptions};
use crate::base::Scalar;
use crate::ir::{Sparse, SparseOp};
use crate::{DType, Result, Route};
use formats::{Resident, structure};
use vendor::CusparseMethod;

pub(crate) use substitution::CusparseSolve;

/// One way to compute a problem.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum SparseChoice {
    Generated(recipe::SparseTiling),
    Cusparse(CusparseMethod),
    /// Sliced-ELL, with the choice that takes its place in a graph.
    Sliced(Box<SparseChoice>),
}

pub(super) enum SparsePlan {
    Generated(launch::SparseKernels),
    Cusparse(Box<vendor::CusparsePlan>),
    Sliced(Box<formats::SlicedEll>),
}

impl SparsePlan {
    pub(super) fn workspace_bytes(&self) -> usize {
        match self {
            Self::Generated(plan) => plan.recipe.workspace_bytes,
            Self::Cusparse(_) => 0,
            Self::Sliced(plan) => plan.captured.workspace_bytes(),
        }
    }

    pub(super) fn route(&self) -> String {
        match self {
            Self::Generated(plan) => format!("{}: {}", Route::Generated, plan.recipe.summary),
            Self::Cusparse(plan) => {
                format!("cusparse: {}, {:?}", name(&plan.problem), plan.variant)
            }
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

/// All that tells apart the plans for one pattern, but for their [`effort_level`].
type Purpose = (cuda_safe::Device, SparseOp, DType, Route, [bool; 2]);

/// A plan also serves a caller who asks for a lower level.
fn effort_level(effort: Effort) -> u8 {
    match effort {
        Effort::OneShot => 0,
        Effort::Reused | Effort::Compared => 1,
        Effort::Tuned { .. } => 2,
    }
}

/// What sparse libraries call the operation.
fn name(problem: &Sparse) -> &'static str {
    match problem.operation {
        SparseOp::Product { width: 1, .. } => "SpMV",
        SparseOp::Product { .. } => "SpMM",
        SparseOp::Sample { .. } => "SDDMM",
        SparseOp::Multiply { .. } => "SpGEMM",
    }
}

impl CudaBackend {
    pub(crate) fn plan_sparse(
        &self,
        problem: &Sparse,
        options: &PlanOptions<'_>,
    ) -> Result<Arc<super::CudaPlan>> {
        let purpose = (
            self.stream.device().clone(),
            problem.operation.clone(),
            problem.dtype,
            options.route,
            [problem.aligned, problem.deterministic],
        );
        let plans = &problem.pattern.resident::<Resident>().plans;
        let level = effort_level(options.effort);
        // A plan is added only if none of its level is in use, so the latest is the best.
        let known = (plans.lock().iter().rev())
            .filter(|(own, taken, _)| *own == purpose && *taken >= level)
            .find_map(|(.., plan)| plan.upgrade());
        if let Some(plan) = known {
            return Ok(plan);
        }
        let plan = Arc::new(super::CudaPlan(Routed::Sparse(plan(
            self, problem, options,
        )?)));
        let mut plans = plans.lock();
        plans.retain(|(.., plan)| plan.strong_count() > 0);
        plans.push((purpose, level, Arc::downgrade(&plan)));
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

impl SparseChoice {
    /// The choices that a route allows, in CSR and COO. Without tuning, the first that works is used.
    fn all(
        backend: &CudaBackend,
        problem: &Sparse,
        options: &PlanOptions<'_>,
    ) -> Result<Vec<Self>> {
        let reused = options.effort != Effort::OneShot;
        let tilings = recipe::tilings(problem, &backend.shared.card, reused);
        let generated = tilings.into_iter().map(Self::Generated);
        let cusparse = CusparseMethod::all(problem).into_iter().map(Self::Cusparse);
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

    fn build(&self, backend: &CudaBackend, problem: &Sparse) -> Result<SparsePlan> {
        Ok(match self {
            Self::Generated(tiling) => {
                SparsePlan::Generated(launch::SparseKernels::new(backend, problem, tiling)?)
            }
            Self::Cusparse(variant) => SparsePlan::Cusparse(Box::new(vendor::CusparsePlan::new(
                backend, problem, *variant,
            )?)),
            Self::Sliced(captured) => {
                let captured = captured.build(backend, problem)?;
                SparsePlan::Sliced(Box::new(formats::SlicedEll::new(
                    backend, problem, captured,
                )?))
            }
        })
    }
}

fn plan(backend: &CudaBackend, problem: &Sparse, options: &PlanOptions<'_>) -> Result<SparsePlan> {
    let choices = SparseChoice::all(backend, problem, options)?;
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
