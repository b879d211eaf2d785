//! Finds a problem's fastest plan by measurement.
//!
//! Worker threads compile candidates while this one checks and times them. Each measurement
//! corrects the cost model for similar candidates, and so steers what is compiled next.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use cuda_safe::Cubin;

use super::choose::{self, Choice};
use super::generate::{self, Breadth, KernelSource, RatedTiling, Recipe, Tiling};
use super::trial::Trial;
use super::vendor::Variant;
use super::{CudaBackend, CudaPlan, Routed, Shared, launch};
use crate::backend::PlanOptions;
use crate::ir::problem::Problem;
use crate::{Error, Result, Route};

/// Seconds of runs behind a first timing, and behind each of a finalist's.
const FIRST_SPAN: f64 = 4e-4;
const FINAL_SPAN: f64 = 2e-3;
const FINALISTS: usize = 4;
/// NVRTC gains little from more threads, and each compile would only end later.
const MOST_WORKERS: usize = 6;
/// The search ends after this many candidates in a row without a gain.
const PATIENCE: usize = 10;
/// The part of the budget by which compiling should end, to leave time for the finalists.
const SEARCH_SHARE: f64 = 0.9;

/// A plan that gave the right result.
struct Contestant {
    seconds: f64,
    choice: Choice,
    plan: CudaPlan,
    /// To be stored if it wins.
    code: Vec<(KernelSource, Cubin)>,
}

/// Decides which candidate to compile next.
struct Picker {
    waiting: Vec<Prospect>,
}

struct Prospect {
    candidate: RatedTiling,
    /// How much like it the candidates already started are, and those already timed.
    started: f64,
    timed: f64,
    /// The latter's ln(measured / predicted), weighted by likeness.
    error: f64,
}

impl Picker {
    fn new(candidates: Vec<RatedTiling>) -> Self {
        let untried = |candidate| Prospect {
            candidate,
            started: 0.0,
            timed: 0.0,
            error: 0.0,
        };
        Self {
            waiting: candidates.into_iter().map(untried).collect(),
        }
    }

    /// Takes the candidate that could well be fastest, unless none could beat `best` seconds.
    fn next(&mut self, best: f64) -> Option<RatedTiling> {
        let hope = |prospect: &Prospect| {
            let expected =
                prospect.candidate.seconds.ln() + prospect.error / (prospect.timed + 0.1);
            expected - 0.2 / (1.0 + 2.0 * prospect.started)
        };
        let (index, hope) = self
            .waiting
            .iter()
            .map(hope)
            .enumerate()
            .min_by(|x, y| x.1.total_cmp(&y.1))?;
        let taken = (hope < best.ln()).then(|| self.waiting.swap_remove(index).candidate)?;
        self.near(&taken.tiling, |prospect, likeness| {
            prospect.started += likeness
        });
        Some(taken)
    }

    fn learn(&mut self, candidate: &RatedTiling, seconds: f64) {
        let error = (seconds / candidate.seconds).ln();
        self.near(&candidate.tiling, |prospect, likeness| {
            prospect.timed += likeness;
            prospect.error += likeness * error;
        });
    }

    fn near(&mut self, tiling: &Tiling, mut update: impl FnMut(&mut Prospect, f64)) {
        for prospect in &mut self.waiting {
            let likeness = (-1.5 * prospect.candidate.tiling.distance(tiling)).exp();
            update(prospect, likeness);
        }
    }
}

struct Tuner<'a> {
    shared: &'a Shared,
    problem: &'a Problem,
    options: &'a PlanOptions<'a>,
    trial: Trial<'a>,
    start: Instant,
    budget: Duration,
    /// The fastest so far, in order.
    leaders: Vec<Contestant>,
    /// Candidates timed since the last that gained 2%.
    fruitless: usize,
}

/// The fastest plan found in about `budget`; `None` if no candidate worked.
pub(super) fn tune(
    backend: &CudaBackend,
    problem: &Problem,
    budget: Duration,
    options: &PlanOptions<'_>,
) -> Result<Option<(Choice, CudaPlan)>> {
    let (shared, start) = (&*backend.shared, Instant::now());

    let mut tuner = Tuner {
        shared,
        problem,
        options,
        trial: Trial::new(&backend.stream, problem)?,
        start,
        budget,
        leaders: Vec::new(),
        fruitless: 0,
    };
    tuner.try_cutensor()?;
    let compiles = options.route != Route::Cutensor && shared.kernels.compiler().is_ok();
    if compiles && options.route == Route::Auto {
        tuner.try_matrices()?;
    }
    if compiles && tuner.can_gain() {
        tuner.search(Picker::new(generate::candidates(
            problem,
            &shared.card,
            Breadth::Many,
        )))?;
    }
    let Some(winner) = tuner.run_off()? else {
        return Ok(None);
    };
    for (source, cubin) in &winner.code {
        shared.kernels.builder.keep(source, cubin)?;
    }
    Ok(Some((winner.choice, winner.plan)))
}

impl Tuner<'_> {
    /// The part of the budget that will be gone after `more` time.
    fn spent(&self, more: Duration) -> f64 {
        (self.start.elapsed() + more).as_secs_f64() / self.budget.as_secs_f64().max(1e-9)
    }

    fn best(&self) -> f64 {
        self.leaders
            .first()
            .map_or(f64::INFINITY, |entry| entry.seconds)
    }

    fn can_gain(&self) -> bool {
        self.best() > 1.03 * self.shared.card.least_seconds(self.problem)
    }

    fn search(&mut self, mut picker: Picker) -> Result<()> {
        let (shared, problem) = (self.shared, self.problem);
        let workers = thread::available_parallelism()
            .map_or(1, |cores| cores.get() - 1)
            .clamp(1, MOST_WORKERS);
        let (done, compiled) = mpsc::channel();
        self.fruitless = 0;
        thread::scope(|scope| {
            let start_next = |picker: &mut Picker, best: f64| {
                let Some(candidate) = picker.next(best) else {
                    return false;
                };
                let done = done.clone();
                let work = move || {
                    let start = Instant::now();
                    let code = candidate
                        .tiling
                        .recipe(problem, &shared.card)
                        .map(|recipe| compile(shared, recipe));
                    // Nobody listens after a failure of the device.
                    let _ = done.send((candidate, code, start.elapsed()));
                };
                thread::Builder::new().spawn_scoped(scope, work).is_ok()
            };
            let mut running = (0..workers)
                .take_while(|_| start_next(&mut picker, self.best()))
                .count();
            while running > 0 {
                let Ok((candidate, code, took)) = compiled.recv() else {
                    break;
                };
                running -= 1;
                match code {
                    Some(Ok((recipe, code))) => {
                        if let Some(seconds) = self.try_generated(&candidate, recipe, code)? {
                            picker.learn(&candidate, seconds);
                        }
                    }
                    Some(Err(error)) => tracing::warn!(%error, "a candidate did not compile"),
                    None => {}
                }
                if self.spent(took) < SEARCH_SHARE && self.fruitless < PATIENCE && self.can_gain() {
                    running += usize::from(start_next(&mut picker, self.best()));
                }
            }
            Ok(())
        })
    }

    /// The default plan goes first, since its result is the one that all others must match.
    fn try_cutensor(&mut self) -> Result<()> {
        let competes = self.options.route != Route::Generated;
        let has_variants = competes && matches!(self.problem, Problem::Contraction(_));
        let alternatives = Variant::alternatives().filter(|_| has_variants);
        for variant in [Variant::Default].into_iter().chain(alternatives) {
            if variant != Variant::Default && self.spent(Duration::ZERO) > SEARCH_SHARE {
                break;
            }
            let choice = Choice::Cutensor(variant);
            match choose::build(self.shared, self.problem, &choice) {
                Ok(plan) if competes => drop(self.enter(choice, plan, Vec::new())?),
                Ok(plan) => drop(self.trial.agrees(&plan, None)?),
                Err(reason) => tracing::debug!(%variant, %reason, "cuTENSOR has no such plan"),
            }
        }
        Ok(())
    }

    /// Extra passes over the operands pay for cuTENSOR only where arithmetic takes most of the time.
    fn try_matrices(&mut self) -> Result<()> {
        let [memory, math] = self.shared.card.floors(self.problem);
        let vendor = choose::matrices(self.shared, self.problem).filter(|_| math > 1.5 * memory);
        for (seconds, choice) in choose::packings(self.shared, self.problem)
            .into_iter()
            .take(2)
            .chain(vendor)
        {
            if seconds < 1.15 * self.best() && self.spent(Duration::ZERO) < 0.6 {
                match choose::build(self.shared, self.problem, &choice) {
                    Ok(plan) => drop(self.enter(choice, plan, Vec::new())?),
                    Err(reason) => tracing::debug!(%reason, "no product through matrices"),
                }
            }
        }
        Ok(())
    }

    fn try_generated(
        &mut self,
        candidate: &RatedTiling,
        recipe: Recipe,
        code: Vec<(KernelSource, Cubin)>,
    ) -> Result<Option<f64>> {
        let kernels = code
            .iter()
            .map(|(_, cubin)| super::compile::load(&self.shared.kernels.device, cubin))
            .collect::<Result<_>>()?;
        let plan = launch::GeneratedPlan::new(self.problem, recipe, kernels);
        self.enter(
            Choice::Generated(candidate.tiling.clone()),
            CudaPlan(Routed::Generated(plan)),
            code,
        )
    }

    /// Checks and times a plan. It gives no time if the plan is wrong or has no room for its workspace.
    fn enter(
        &mut self,
        choice: Choice,
        plan: CudaPlan,
        code: Vec<(KernelSource, Cubin)>,
    ) -> Result<Option<f64>> {
        let kernels = Some(&self.shared.kernels).filter(|_| !matches!(choice, Choice::Cutensor(_)));
        match self.trial.agrees(&plan, kernels) {
            Ok(true) => {}
            Ok(false) => {
                tracing::error!(?choice, problem = ?self.problem, "a candidate's result differs from the first");
                return Ok(None);
            }
            Err(Error::OutOfMemory { .. }) => return Ok(None),
            Err(error) => return Err(error),
        }
        let seconds = self.trial.time(&plan, FIRST_SPAN)?;
        tracing::debug!(?choice, seconds, elapsed = ?self.start.elapsed(), "timed");
        self.fruitless = if seconds < 0.98 * self.best() {
            0
        } else {
            self.fruitless + 1
        };
        self.leaders.push(Contestant {
            seconds,
            choice,
            plan,
            code,
        });
        self.leaders.sort_by(|x, y| x.seconds.total_cmp(&y.seconds));
        self.leaders.truncate(FINALISTS);
        if let Some(progress) = self.options.progress {
            progress(self.spent(Duration::ZERO).min(1.0));
        }
        Ok(Some(seconds))
    }

    /// Times the close finalists again, in turns, now that no compiler disturbs the host.
    fn run_off(mut self) -> Result<Option<Contestant>> {
        let best = self.best();
        self.leaders
            .retain(|entry| entry.seconds < 1.2 * best + 1e-5);
        if self.leaders.len() > 1 {
            let mut totals = [0.0; FINALISTS];
            for _ in 0..3 {
                for (total, entry) in totals.iter_mut().zip(&self.leaders) {
                    *total += self.trial.time(&entry.plan, FINAL_SPAN)?;
                }
                if self.spent(Duration::ZERO) > 1.0 {
                    break;
                }
            }
            self.leaders
                .iter_mut()
                .zip(totals)
                .for_each(|(entry, total)| entry.seconds = total);
        }
        Ok(self
            .leaders
            .into_iter()
            .min_by(|x, y| x.seconds.total_cmp(&y.seconds)))
    }
}

fn compile(shared: &Shared, recipe: Recipe) -> Result<(Recipe, Vec<(KernelSource, Cubin)>)> {
    let code = recipe.launches.iter().map(|launch| {
        Ok((
            launch.source.clone(),
            shared.kernels.builder.compile(&launch.source)?,
        ))
    });
    let code = code.collect::<Result<_>>()?;
    Ok((recipe, code))
}
