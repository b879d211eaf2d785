//! Times the ways to compute a sparse problem, and remembers the fastest between processes.

use std::time::{Duration, Instant};

use super::{SparseChoice, SparsePlan, formats};
use crate::backend::PlanOptions;
use crate::backend::cuda::trial::Trial;
use crate::backend::cuda::{self, CudaBackend, Routed, winner};
use crate::ir::Sparse;
use crate::{Result, Route};

/// The seconds for which each candidate is timed.
const SPAN: f64 = 2e-3;

/// How many entries stand for a pattern in the name of its winner.
const SAMPLES: usize = 64;

/// The fastest of `choices`, or `None` if there is no room to time any.
pub(super) fn tuned(
    backend: &CudaBackend,
    problem: &Sparse,
    choices: &[SparseChoice],
    options: &PlanOptions<'_>,
) -> Result<Option<SparsePlan>> {
    // Every choice is right for any matrix, so two that the samples confuse lose only speed.
    let pattern = &problem.pattern;
    let samples = [pattern.offsets(), pattern.columns()].map(|array| {
        let positions = (0..array.len()).step_by(array.len().div_ceil(SAMPLES).max(1));
        positions.map(|at| array.at(at)).collect::<Vec<_>>()
    });
    let version = (cuda_safe::cusparse::library().ok()).map(|found| found.version());
    let build = |choice: &SparseChoice| {
        let known = match choice {
            SparseChoice::Sliced(captured) => choices.contains(captured),
            plain => choices.contains(plain),
        };
        known.then(|| choice.build(backend, problem).ok())?
    };
    let race = |budget| race(backend, problem, choices, budget, options);
    let key = (problem, samples, version);
    winner::recall_or_tune(&backend.shared, &key, options, build, race)
}

fn race(
    backend: &CudaBackend,
    problem: &Sparse,
    choices: &[SparseChoice],
    budget: Duration,
    options: &PlanOptions<'_>,
) -> Result<Option<(SparseChoice, SparsePlan)>> {
    let ((inputs, output), dtype) = (problem.lengths(), problem.dtype);
    let inputs: Vec<_> = inputs.into_iter().map(|len| (dtype, len)).collect();
    let terms = problem.flops() / 2.0 / output as f64;
    let mut trial = Trial::over(backend.stream(), &inputs, &[(dtype, output)], terms)?;
    let kernels = Some(&backend.shared.kernels).filter(|kernels| kernels.compiler().is_ok());
    let mut best: Option<(f64, SparseChoice, cuda::CudaPlan)> = None;
    let mut enter = |choice: SparseChoice,
                     best: &mut Option<(f64, SparseChoice, cuda::CudaPlan)>|
     -> Result<()> {
        let plan = match choice.build(backend, problem) {
            Ok(plan) => cuda::CudaPlan(Routed::Sparse(plan)),
            Err(reason) => {
                tracing::debug!(?choice, %reason, "skipping a candidate");
                return Ok(());
            }
        };
        if !trial.agrees(&plan, kernels)? {
            tracing::warn!(?choice, ?problem, "a candidate disagrees with the first");
            return Ok(());
        }
        let seconds = trial.time(&plan, SPAN)?;
        tracing::debug!(?choice, seconds, "timed a candidate");
        if best.as_ref().is_none_or(|(least, ..)| seconds < *least) {
            *best = Some((seconds, choice, plan));
        }
        Ok(())
    };

    let start = Instant::now();
    // The first two of each route are always timed.
    for (index, choice) in choices.iter().enumerate() {
        if index >= 4 && start.elapsed() > budget {
            break;
        }
        enter(choice.clone(), &mut best)?;
        if let Some(progress) = options.progress {
            progress((index + 1) as f64 / (choices.len() + 1) as f64);
        }
    }
    if options.route != Route::Generated
        && start.elapsed() < budget
        && formats::slices(problem).is_some()
        && let Some((_, fastest, _)) = &best
    {
        enter(SparseChoice::Sliced(Box::new(fastest.clone())), &mut best)?;
    }
    Ok(best.and_then(|(_, choice, plan)| match plan.0 {
        Routed::Sparse(plan) => Some((choice, plan)),
        _ => None,
    }))
}
