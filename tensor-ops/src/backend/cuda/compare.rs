//! The cheapest tuning: each route's first choice is timed, and the faster is kept.

use parking_lot::Mutex;

use super::trial::Trial;
use super::{CudaBackend, CudaPlan, choose};
use crate::backend::{Effort, PlanOptions};
use crate::ir::problem::Problem;
use crate::{Error, Result, Route};

/// Seconds of runs behind one timing.
const SPAN: f64 = 1e-4;

pub(super) fn plan(
    backend: &CudaBackend,
    problem: &Problem,
    options: &PlanOptions<'_>,
) -> Result<CudaPlan> {
    let by = |route| {
        choose::plan(
            backend,
            problem,
            &PlanOptions {
                effort: Effort::Reused,
                route,
                progress: None,
            },
        )
    };
    if options.route != Route::Auto {
        return by(options.route);
    }
    let (vendor, generated) = match (by(Route::Cutensor), by(Route::Generated)) {
        (Ok(vendor), Ok(generated)) => (vendor, generated),
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => return Ok(only),
        (Err(_), Err(_)) => return by(Route::Auto),
    };
    match fastest_times(backend, problem, [&vendor, &generated]) {
        Ok([theirs, ours]) => Ok(if theirs < ours { vendor } else { generated }),
        Err(Error::OutOfMemory { .. }) => by(Route::Auto),
        Err(error) => Err(error),
    }
}

/// Other threads are compiling meanwhile, so only the best of several timings counts.
fn fastest_times(
    backend: &CudaBackend,
    problem: &Problem,
    plans: [&CudaPlan; 2],
) -> Result<[f64; 2]> {
    static TIMING: Mutex<()> = Mutex::new(());
    let _alone = TIMING.lock();
    let (mut trial, mut least) = (Trial::new(&backend.stream, problem)?, [f64::INFINITY; 2]);
    for _ in 0..4 {
        for (least, plan) in least.iter_mut().zip(plans) {
            *least = trial.time(plan, SPAN)?.min(*least);
        }
    }
    Ok(least)
}
