//! Plans each distinct problem of a program once, and shares the effort among them.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use rayon::prelude::*;

use crate::Result;
use crate::backend::{Backend, Effort, Plan, PlanOptions};
use crate::ir::Program;
use crate::ir::Workload;

/// Tuning for less than this cannot compile and time one candidate.
const LEAST_TUNING: Duration = Duration::from_millis(500);

/// Without tuning, each core compiles kernels for about this many of a program's problems.
const KERNELS_PER_CORE: usize = 3;

/// The effort for each problem, given their predicted seconds in falling order.
fn share(effort: Effort, seconds: &[f64]) -> Vec<Effort> {
    let mut efforts = vec![effort; seconds.len()];
    match effort {
        Effort::OneShot | Effort::Compared => {}
        Effort::Reused => {
            let affordable = KERNELS_PER_CORE * rayon::current_num_threads();
            efforts
                .iter_mut()
                .skip(affordable)
                .for_each(|effort| *effort = Effort::OneShot);
        }
        Effort::Tuned { budget } => {
            let (mut tuned, mut total) = (0, 0.0);
            for &next in seconds {
                if tuned > 0
                    && budget.as_secs_f64() * next / (total + next) < LEAST_TUNING.as_secs_f64()
                {
                    break;
                }
                (tuned, total) = (tuned + 1, total + next);
            }
            efforts[tuned..].fill(Effort::Compared);
            for (effort, seconds) in efforts.iter_mut().zip(&seconds[..tuned]) {
                let part = Duration::try_from_secs_f64(budget.as_secs_f64() * (seconds / total));
                *effort = Effort::Tuned {
                    budget: part.unwrap_or(budget),
                };
            }
        }
    }
    efforts
}

/// A plan for each step. A tuning budget is that of the whole program.
pub(super) fn plan_steps(
    program: &Program,
    backend: &Backend,
    options: &PlanOptions<'_>,
    most_workspace: usize,
) -> Result<Vec<Plan>> {
    #[expect(clippy::mutable_key_type, reason = "a pattern hashes by its identity")]
    let mut numbers = HashMap::new();
    let mut distinct: Vec<(&Workload, f64)> = Vec::new();
    let steps = program.steps.iter().map(|step| {
        let number = *numbers.entry(&step.problem).or_insert(distinct.len());
        if number == distinct.len() {
            distinct.push((&step.problem, 0.0));
        }
        // Other steps have nothing to compile or tune, so they get no share of the effort.
        if matches!(step.problem, Workload::Dense(_) | Workload::Sparse(_)) {
            distinct[number].1 += backend.seconds(&step.problem);
        }
        number
    });
    let steps: Vec<usize> = steps.collect();

    let mut ranked: Vec<usize> = (0..distinct.len()).collect();
    ranked.sort_by(|&a, &b| distinct[b].1.total_cmp(&distinct[a].1));
    let seconds: Vec<f64> = ranked.iter().map(|&number| distinct[number].1).collect();
    let jobs: Vec<(usize, Effort)> = ranked
        .into_iter()
        .zip(share(options.effort, &seconds))
        .collect();

    let weight = |effort| match effort {
        Effort::Tuned { budget } => budget.as_secs_f64() + 1e-3,
        _ => 0.03,
    };
    let total: f64 = jobs.iter().map(|&(_, effort)| weight(effort)).sum();
    let done = Mutex::new(0.0);
    let plan = |&(number, effort): &(usize, Effort)| {
        let report = |done: f64| {
            options
                .progress
                .map_or((), |progress| progress((done / total).min(1.0)))
        };
        let within = |fraction: f64| report(*done.lock() + fraction * weight(effort));
        let options = PlanOptions {
            effort,
            progress: options.progress.and(Some(&within)),
            ..*options
        };
        let mut plan = backend.plan(distinct[number].0, &options)?;
        if plan.workspace_bytes() > most_workspace {
            plan = backend
                .plan_within(distinct[number].0, &options, most_workspace)
                .unwrap_or(plan);
        }
        let mut done = done.lock();
        *done += weight(effort);
        report(*done);
        Ok((number, plan))
    };

    // Timing needs the device and the cores to itself, while compilers can run side by side.
    let (tuned, untuned) =
        jobs.split_at(jobs.partition_point(|(_, effort)| matches!(effort, Effort::Tuned { .. })));
    let mut plans: Vec<(usize, Plan)> =
        if untuned.len() > 1 && options.effort != Effort::OneShot && backend.compiles_kernels() {
            untuned
                .iter()
                .par_bridge()
                .map(plan)
                .collect::<Result<_>>()?
        } else {
            untuned.iter().map(plan).collect::<Result<_>>()?
        };
    for job in tuned {
        plans.push(plan(job)?);
    }
    if let Some(progress) = options.progress {
        progress(1.0);
    }
    plans.sort_unstable_by_key(|&(number, _)| number);
    Ok(steps
        .into_iter()
        .map(|number| plans[number].1.clone())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_goes_to_the_slow_problems_in_proportion() {
        let tuned = |seconds| Effort::Tuned {
            budget: Duration::from_secs(seconds),
        };
        assert_eq!(
            share(tuned(4), &[6.0, 2.0, 0.5]),
            [tuned(3), tuned(1), Effort::Compared]
        );
        assert_eq!(share(tuned(0), &[1.0, 1.0]), [tuned(0), Effort::Compared]);
    }
}
