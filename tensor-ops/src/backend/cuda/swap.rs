//! Replaces a shipped kernel that keeps running by an exact-shape one, compiled in the background.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_safe::{Cubin, Stream};

use super::compile::Kernels;
use super::generate::{self, Breadth, Card, Recipe};
use super::{Memory, Routed, Shared, background, launch};
use crate::Result;
use crate::base::Scalar;
use crate::ir::problem::Problem;

/// The seconds that an exact-shape kernel must be able to save in each run.
const LEAST_SAVING: f64 = 4e-6;
/// It is compiled once it would have saved this many seconds, and never after one run.
const SAVED_BEFORE: f64 = 150e-6;

pub(super) struct Plan {
    pub(super) shipped: super::Plan,
    /// What the cost model expects of that.
    seconds: f64,
    problem: Problem,
    card: Card,
    kernels: Arc<Kernels>,
    /// Runs so far, and the one that starts the compile.
    runs: AtomicU32,
    patience: u32,
    /// Each is `None` if there is no faster kernel.
    compiled: Arc<OnceLock<Option<(Recipe, Cubin)>>>,
    exact: OnceLock<Option<Box<launch::Plan>>>,
}

/// The fastest tiling that gives the shipped kernel's bits, and its seconds. A map must not reduce.
pub(super) fn recipe(problem: &Problem, card: &Card) -> Option<(f64, Recipe)> {
    let breadth = match problem {
        Problem::Contraction(_) => Breadth::SameBits,
        Problem::MapReduce(_) => Breadth::Best,
    };
    let mut candidates = generate::candidates(problem, card, breadth).into_iter();
    candidates.find_map(|found| Some((found.seconds, found.tiling.recipe(problem, card)?)))
}

/// Lets `shipped`, which should take `seconds`, be replaced if that could pay.
pub(super) fn wrap(shared: &Shared, problem: &Problem, shipped: Routed, seconds: f64) -> super::Plan {
    let (shipped, saving) = (super::Plan(shipped), seconds - shared.card.floor_seconds(problem));
    if saving < LEAST_SAVING {
        return shipped;
    }
    super::Plan(Routed::Swapping(Box::new(Plan {
        shipped,
        seconds,
        problem: problem.clone(),
        card: shared.card.clone(),
        kernels: Arc::clone(&shared.kernels),
        runs: AtomicU32::new(0),
        patience: (SAVED_BEFORE / saving).ceil().max(2.0) as u32,
        compiled: Arc::default(),
        exact: OnceLock::new(),
    })))
}

impl Plan {
    #[inline]
    pub(super) fn execute(&self, stream: &Stream, memory: Memory<'_>, scalars: &[Scalar]) -> Result<()> {
        // A capture is no run, and no time to load a module.
        if self.exact.get().is_none() && !stream.is_capturing() {
            self.advance();
        }
        match self.exact.get() {
            Some(Some(exact)) => Ok(exact.execute(stream, memory, scalars)?),
            _ => self.shipped.execute(stream, memory, scalars),
        }
    }

    fn advance(&self) {
        if let Some(compiled) = self.compiled.get() {
            self.exact.get_or_init(|| {
                let (recipe, cubin) = compiled.as_ref()?;
                let kernel = (self.kernels.load(cubin))
                    .inspect_err(|error| tracing::warn!(%error, "keeping a shipped kernel"));
                let plan = launch::Plan::new(&self.problem, recipe.clone(), vec![kernel.ok()?]);
                Some(Box::new(plan))
            });
        } else if self.runs.fetch_add(1, Ordering::Relaxed) == self.patience - 1 && !self.submit() {
            self.runs.store(0, Ordering::Relaxed);
        }
    }

    #[cold]
    fn submit(&self) -> bool {
        let (problem, card, seconds) = (self.problem.clone(), self.card.clone(), self.seconds);
        let (builder, compiled) = (self.kernels.builder.clone(), Arc::downgrade(&self.compiled));
        let compile = move || {
            let version = builder.compiler().ok()?.version();
            if matches!(&problem, Problem::MapReduce(map) if !super::eager::agrees_with(map, version)) {
                return None;
            }
            let (_, recipe) = recipe(&problem, &card).filter(|(exact, _)| *exact < seconds)?;
            let cubin = (builder.in_background(&recipe.launches[0].source))
                .inspect_err(|error| tracing::debug!(%error, "keeping a shipped kernel"));
            Some((recipe, cubin.ok()?))
        };
        background::submit(move || {
            if let Some(compiled) = compiled.upgrade() {
                compiled.get_or_init(compile);
            }
        })
    }
}
