//! Replaces a shipped kernel that keeps running by an exact-shape one, compiled in the background.
//! The two give the same bits.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use cuda_safe::{Cubin, Stream};
use parking_lot::Mutex;

use super::compile::{self, KernelBuilder};
use super::generate::{self, Breadth, Card, Recipe};
use super::{CudaPlan, Memory, Routed, Shared, background, launch, shipped};
use crate::base::Scalar;
use crate::ir::problem::{MapReduce, Node, Problem};
use crate::{BinaryOp, Result, UnaryOp};

/// The seconds that an exact-shape kernel must be able to save in each run.
const LEAST_SAVING: f64 = 4e-6;
/// It is compiled once it could have saved this many seconds, and never after one run.
const SAVED_BEFORE: f64 = 150e-6;
/// The most replacements that a context keeps loaded. The plan caches do not count their memory.
const MOST_LOADED: usize = 1024;

/// A compile's result, which is `None` if there is no faster kernel.
type PendingKernel = OnceLock<Mutex<Option<(Recipe, Cubin)>>>;

pub(super) struct SwappingPlan {
    pub(super) shipped: CudaPlan,
    /// What the cost model expects of that.
    seconds: f64,
    problem: Problem,
    card: Card,
    builder: Arc<KernelBuilder>,
    /// Its other holders are the loaded replacements.
    census: std::sync::Weak<()>,
    /// The runs so far, and the one that starts the compile.
    runs: AtomicU32,
    patience: u32,
    compiled: Arc<PendingKernel>,
    exact: OnceLock<Option<(Box<launch::GeneratedPlan>, Arc<()>)>>,
}

/// The fastest tiling that gives the shipped kernel's bits, and its seconds. A formula must not reduce.
pub(super) fn recipe(problem: &Problem, card: &Card) -> Option<(f64, Recipe)> {
    let breadth = match problem {
        Problem::Contraction(_) => Breadth::SameBits,
        Problem::MapReduce(_) => Breadth::Best,
    };
    let mut candidates = generate::candidates(problem, card, breadth).into_iter();
    candidates.find_map(|found| Some((found.seconds, found.tiling.recipe(problem, card)?)))
}

/// Whether every version of NVRTC gives its functions the same bits, since they are correctly rounded.
fn is_correctly_rounded(formula: &MapReduce) -> bool {
    use UnaryOp::*;
    formula.nodes.iter().all(|&(node, dtype)| match node {
        Node::Unary(
            Negate | Conjugate | Real | Imaginary | Relu | Floor | Ceil | AbsSquared,
            _,
        ) => true,
        Node::Unary(Abs | Sign | Reciprocal | Sqrt, _) => !dtype.is_complex(),
        Node::Unary(..) | Node::Binary(BinaryOp::Power, ..) => false,
        _ => true,
    })
}

/// Lets `shipped`, which should take `seconds`, be replaced if that could pay.
pub(super) fn wrap(
    shared: &Shared,
    problem: &Problem,
    shipped: CudaPlan,
    seconds: f64,
) -> CudaPlan {
    let saving = seconds - shared.card.floor_seconds(problem);
    if saving < LEAST_SAVING {
        return shipped;
    }
    CudaPlan(Routed::Swapping(Box::new(SwappingPlan {
        shipped,
        seconds,
        problem: problem.clone(),
        card: shared.card.clone(),
        builder: Arc::clone(&shared.kernels.builder),
        census: Arc::downgrade(&shared.replacements),
        runs: AtomicU32::new(0),
        patience: (SAVED_BEFORE / saving).ceil().max(2.0) as u32,
        compiled: Arc::default(),
        exact: OnceLock::new(),
    })))
}

impl SwappingPlan {
    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        // A capture is no run, and no time to load a module.
        if self.exact.get().is_none() && !stream.is_capturing() {
            self.advance(stream);
        }
        match self.exact.get() {
            Some(Some((exact, _))) => Ok(exact.execute(stream, memory, scalars)?),
            _ => self.shipped.execute(stream, memory, scalars),
        }
    }

    fn advance(&self, stream: &Stream) {
        if let Some(compiled) = self.compiled.get() {
            self.exact.get_or_init(|| {
                let (recipe, cubin) = compiled.lock().take()?;
                let counted = self
                    .census
                    .upgrade()
                    .filter(|all| Arc::strong_count(all) <= MOST_LOADED)?;
                let kernel = compile::load(stream.device(), &cubin)
                    .inspect_err(|error| tracing::warn!(%error, "keeping a shipped kernel"));
                let plan = launch::GeneratedPlan::new(&self.problem, recipe, vec![kernel.ok()?]);
                Some((Box::new(plan), counted))
            });
        } else if self.runs.fetch_add(1, Ordering::Relaxed) == self.patience - 1 && !self.submit() {
            self.runs.store(0, Ordering::Relaxed);
        }
    }

    #[cold]
    fn submit(&self) -> bool {
        let (problem, card, seconds) = (self.problem.clone(), self.card.clone(), self.seconds);
        let (builder, compiled) = (Arc::clone(&self.builder), Arc::downgrade(&self.compiled));
        let compile = move || {
            let other_library = builder.compiler().ok()?.version() != shipped::NVRTC;
            if matches!(&problem, Problem::MapReduce(map) if other_library && !is_correctly_rounded(map))
            {
                return None;
            }
            // A product's model counts stalls that the shipped kernel's leaves out.
            let within = seconds
                * if matches!(problem, Problem::Contraction(_)) {
                    1.2
                } else {
                    1.0
                };
            let (_, recipe) = recipe(&problem, &card).filter(|(exact, _)| *exact < within)?;
            let cubin = (builder.in_background(&recipe.launches[0].source))
                .inspect_err(|error| tracing::debug!(%error, "keeping a shipped kernel"));
            Some((recipe, cubin.ok()?))
        };
        self.census.strong_count() < MOST_LOADED
            && background::submit(move || {
                if let Some(compiled) = compiled.upgrade() {
                    compiled.get_or_init(|| Mutex::new(compile()));
                }
            })
    }
}
