//! Finds a problem's fastest plan by measurement.
//!
//! Worker threads compile candidates while this one checks and times them.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use cuda_safe::Cubin;

use super::choose::{self, Choice};
use super::generate::{self, Breadth, KernelSource, Recipe};
use super::picker::{Picker, RatedChoice};
use super::trial::Trial;
use super::vendor::Variant;
use super::{CudaBackend, CudaPlan, Routed, Shared, eager, launch, packing};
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

/// cuTENSOR's other products can have twice the error of its default plan, so they must be clearly faster.
fn handicap(choice: &Choice) -> f64 {
    match choice {
        Choice::Cutensor(Variant::Default) | Choice::Generated(_) | Choice::Packed { .. } => 1.0,
        Choice::Cutensor(_) | Choice::Matrices { .. } => 1.04,
    }
}

/// A plan that gave the right result.
struct Contestant {
    /// With its [`handicap`].
    seconds: f64,
    choice: Choice,
    plan: CudaPlan,
    /// To be stored if it wins.
    code: Vec<(KernelSource, Cubin)>,
}

/// What a worker makes of a candidate.
enum ReadyCandidate {
    Code(Recipe, Vec<(KernelSource, Cubin)>),
    /// Several stages, whose kernels are loaded and stored.
    Stages(Box<CudaPlan>),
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
    /// Whether the result that all must match is the shipped kernel's, and no longer cuTENSOR's.
    has_second_opinion: bool,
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
        has_second_opinion: false,
    };
    // The default plan goes first, since its result is the one that all others must match.
    tuner.try_cutensor(Variant::Default)?;
    let compiles = options.route != Route::Cutensor && shared.kernels.compiler().is_ok();
    let candidates = match compiles && tuner.can_gain() {
        true => tuner.candidates(),
        false => Vec::new(),
    };
    tuner.search(Picker::new(candidates))?;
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

    fn candidates(&self) -> Vec<RatedChoice> {
        let (card, problem) = (&self.shared.card, self.problem);
        let kernels = generate::candidates(problem, card, Breadth::Many).into_iter();
        let mut found =
            Vec::from_iter(kernels.map(|own| (own.seconds, Choice::Generated(own.tiling))));
        if self.options.route == Route::Auto {
            let within = found.first().map_or(f64::INFINITY, |best| 1.3 * best.0);
            found.extend(packing::packings(card, problem, within));
            // Extra passes over the operands pay for cuTENSOR only where arithmetic takes most of the time.
            let [memory, math] = card.floors(problem);
            found.extend(packing::matrices(card, problem).filter(|_| math > 1.5 * memory));
        }
        found
    }

    fn search(&mut self, mut picker: Picker) -> Result<()> {
        let (shared, problem) = (self.shared, self.problem);
        let workers = thread::available_parallelism()
            .map_or(1, |cores| cores.get() - 1)
            .clamp(1, MOST_WORKERS);
        let (done, compiled) = mpsc::channel();
        thread::scope(|scope| {
            let start_next = |picker: &mut Picker, best: f64| {
                let Some(candidate) = picker.next(best) else {
                    return false;
                };
                let done = done.clone();
                let work = move || {
                    let start = Instant::now();
                    // The search would wait for ever for a worker that sent nothing.
                    let prepared = AssertUnwindSafe(|| prepare(shared, problem, &candidate.1));
                    let code = panic::catch_unwind(prepared).unwrap_or(None);
                    // Nobody listens after a failure of the device.
                    let _ = done.send((candidate, code, start.elapsed()));
                };
                thread::Builder::new().spawn_scoped(scope, work).is_ok()
            };
            let mut running = (0..workers)
                .take_while(|_| start_next(&mut picker, self.best()))
                .count();
            self.try_cutensor_alternatives()?;
            self.fruitless = 0;
            while running > 0 {
                let Ok((candidate, code, took)) = compiled.recv() else {
                    break;
                };
                running -= 1;
                match code {
                    Some(Ok(prepared)) => {
                        if let Some(seconds) = self.try_prepared(&candidate.1, prepared)? {
                            picker.learn(&candidate, seconds);
                        }
                    }
                    Some(Err(error)) => tracing::warn!(%error, "a candidate did not compile"),
                    None => {}
                }
                if self.spent(3 * took) > 1.0 {
                    picker.keep_single_kernels();
                }
                if self.spent(took) < SEARCH_SHARE && self.fruitless < PATIENCE && self.can_gain() {
                    running += usize::from(start_next(&mut picker, self.best()));
                }
            }
            Ok(())
        })
    }

    fn try_cutensor_alternatives(&mut self) -> Result<()> {
        let competes = self.options.route != Route::Generated;
        let has_variants = competes && matches!(self.problem, Problem::Contraction(_));
        // They get half the budget even if the search for tilings has used it up.
        let end = SEARCH_SHARE.max(self.spent(Duration::ZERO) + 0.5);
        for variant in Variant::alternatives().filter(|_| has_variants) {
            if self.spent(Duration::ZERO) > end || self.budget.is_zero() {
                break;
            }
            self.try_cutensor(variant)?;
        }
        Ok(())
    }

    fn try_cutensor(&mut self, variant: Variant) -> Result<()> {
        let (choice, competes) = (
            Choice::Cutensor(variant),
            self.options.route != Route::Generated,
        );
        match choose::build(self.shared, self.problem, &choice) {
            Ok(plan) if competes => drop(self.enter(choice, plan, Vec::new())?),
            Ok(plan) => drop(self.trial.agrees(&plan, None)?),
            Err(reason) => tracing::debug!(%variant, %reason, "cuTENSOR has no such plan"),
        }
        Ok(())
    }

    fn try_prepared(&mut self, choice: &Choice, prepared: ReadyCandidate) -> Result<Option<f64>> {
        let (recipe, code) = match prepared {
            ReadyCandidate::Code(recipe, code) => (recipe, code),
            ReadyCandidate::Stages(plan) => return self.enter(choice.clone(), *plan, Vec::new()),
        };
        let kernels = code
            .iter()
            .map(|(_, cubin)| super::compile::load(&self.shared.kernels.device, cubin))
            .collect::<Result<_>>()?;
        let plan = launch::GeneratedPlan::new(self.problem, recipe, kernels);
        self.enter(choice.clone(), CudaPlan(Routed::Generated(plan)), code)
    }

    /// cuTENSOR can round a long 16-bit sum coarsely. So the first disagreement is put to the shipped
    /// kernel, and the leaders that differ from that drop out.
    fn agrees(&mut self, choice: &Choice, plan: &CudaPlan) -> Result<bool> {
        let kernels = Some(&self.shared.kernels);
        let is_checked = self.has_second_opinion || !matches!(choice, Choice::Cutensor(_));
        let agrees = self.trial.agrees(plan, kernels.filter(|_| is_checked))?;
        if agrees || self.has_second_opinion {
            return Ok(agrees);
        }
        let Ok((shipped, _)) = eager::shipped(self.shared, self.problem, usize::MAX) else {
            return Ok(false);
        };
        self.trial.expect(&shipped)?;
        self.has_second_opinion = true;
        for leader in std::mem::take(&mut self.leaders) {
            if self.trial.agrees(&leader.plan, kernels)? {
                self.leaders.push(leader);
            }
        }
        self.trial.agrees(plan, kernels)
    }

    /// Checks and times a plan. It gives no time if the plan is wrong or has no room for its workspace.
    fn enter(
        &mut self,
        choice: Choice,
        plan: CudaPlan,
        code: Vec<(KernelSource, Cubin)>,
    ) -> Result<Option<f64>> {
        match self.agrees(&choice, &plan) {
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
            seconds: seconds * handicap(&choice),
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
                    *total += handicap(&entry.choice) * self.trial.time(&entry.plan, FINAL_SPAN)?;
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

/// `None` if it does not fit the card, or has a stage that cuTENSOR refuses.
fn prepare(shared: &Shared, problem: &Problem, choice: &Choice) -> Option<Result<ReadyCandidate>> {
    let Choice::Generated(tiling) = choice else {
        let plan = choose::build(shared, problem, choice)
            .inspect_err(|reason| tracing::debug!(%reason, "no product through matrices"));
        return Some(Ok(ReadyCandidate::Stages(Box::new(plan.ok()?))));
    };
    let recipe = tiling.recipe(problem, &shared.card)?;
    let code = recipe.launches.iter().map(|launch| {
        let cubin = shared.kernels.builder.compile(&launch.source)?;
        Ok((launch.source.clone(), cubin))
    });
    let code = code.collect::<Result<_>>();
    Some(code.map(|code| ReadyCandidate::Code(recipe, code)))
}
