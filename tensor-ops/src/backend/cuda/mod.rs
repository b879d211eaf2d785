//! The CUDA back end. `choose` picks among shipped kernels, cuTENSOR and generated kernels.

mod background;
mod call;
mod choose;
mod compare;
mod compile;
mod eager;
mod faults;
mod generate;
mod grouped;
mod interpret;
mod launch;
mod limit;
#[cfg(feature = "linalg")]
mod linalg;
mod lines;
mod packing;
mod picker;
mod product;
mod replay;
mod rewrite;
mod rows;
mod sequence;
mod series;
mod shipped;
mod sparse;
mod store;
mod swap;
#[cfg(test)]
mod tests;
mod trial;
mod tune;
mod vendor;
mod winner;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use cuda_safe::cutensor::{self, Handle};
use cuda_safe::{Compiler, Stream, View, ViewMut};
use parking_lot::Mutex;
use smallvec::SmallVec;

pub(super) use background::finish as finish_compiles;
pub(super) use limit::least_workspace;
pub(super) use replay::CudaGraphs;
pub(super) use sparse::CusparseSolve;
#[cfg(test)]
pub(crate) use tests::grouped::check_steps;

use super::{Effort, PlanOptions};
use crate::base::Cache;
use crate::base::Scalar;
use crate::base::dtype::with_element;
use crate::ir::Series;
use crate::ir::problem::Problem;
use crate::{CompileStatistics, DeviceReport, Error, LibraryReport, Result, Route};

/// The host memory that a context's cached plans may take.
const CACHE_BYTES: usize = 128 << 20;

pub(super) const LAUNCH_SECONDS: f64 = generate::Card::LAUNCH;

/// One stream of a card.
pub(crate) struct CudaBackend {
    stream: Stream,
    shared: Arc<Shared>,
    /// A capture has that of the stream which will replay it.
    own: Arc<PerStream>,
}

/// What belongs to one stream, and is made on first use.
struct PerStream {
    faults: Arc<faults::Faults>,
    uploads: Mutex<Option<Stream>>,
    #[cfg(feature = "linalg")]
    cusolver: Mutex<Option<cuda_safe::cusolver::Handle>>,
}

/// What all streams of one context share.
struct Shared {
    handle: Handle,
    card: generate::Card,
    /// Each loaded replacement of a shipped kernel holds a clone.
    replacements: Arc<()>,
    /// Made on first use.
    cusparse: Mutex<Option<cuda_safe::cusparse::SharedHandle>>,
    kernels: compile::Kernels,
    shipped: shipped::Shipped,
    plans: Cache<(Problem, Effort, Route), CudaPlan>,
    /// Whether programs become CUDA graphs.
    replay: AtomicBool,
}

/// The memory of one execution. Each operand is the bytes from its lowest element to its highest.
pub(crate) struct Memory<'a> {
    pub(crate) inputs: SmallVec<[View<'a, u8>; 4]>,
    pub(crate) outputs: SmallVec<[ViewMut<'a, u8>; 2]>,
    pub(crate) workspace: ViewMut<'a, u8>,
}

pub(crate) struct CudaPlan(Routed);

enum Routed {
    Call(call::CallPlan),
    Cutensor(vendor::CutensorPlan),
    Generated(launch::GeneratedPlan),
    Interpreted(interpret::InterpretedPlan),
    #[cfg(feature = "linalg")]
    Linalg(linalg::LinalgPlan),
    Product(product::ProductPlan),
    Sequence(sequence::SequencePlan),
    Series(series::SeriesPlan),
    Sparse(sparse::SparsePlan),
    Swapping(Box<swap::SwappingPlan>),
}

impl CudaPlan {
    pub(crate) fn workspace_bytes(&self) -> usize {
        match &self.0 {
            Routed::Cutensor(plan) => plan.workspace_bytes(),
            Routed::Generated(plan) => plan.workspace_bytes(),
            Routed::Interpreted(plan) => plan.script.workspace_bytes,
            #[cfg(feature = "linalg")]
            Routed::Linalg(plan) => plan.workspace_bytes(),
            Routed::Call(plan) => plan.script.bytes[0],
            Routed::Product(plan) => plan.shape.workspace_bytes(),
            Routed::Sequence(plan) => plan.workspace_bytes(),
            Routed::Sparse(plan) => plan.workspace_bytes(),
            Routed::Series(_) | Routed::Swapping(_) => 0,
        }
    }

    /// An estimate of the host memory that it holds.
    pub(crate) fn host_bytes(&self) -> usize {
        match &self.0 {
            // This was measured on contractions, with cuTENSOR 2.9.
            Routed::Cutensor(_) | Routed::Sequence(_) => 90_000,
            Routed::Generated(_) | Routed::Sparse(_) => 8_000,
            Routed::Call(plan) => plan.host_bytes(),
            #[cfg(feature = "linalg")]
            Routed::Linalg(_) => 10_000,
            _ => 2_000,
        }
    }

    pub(crate) fn route(&self) -> String {
        match &self.0 {
            Routed::Cutensor(plan) => format!("{}: {}", Route::Cutensor, plan.variant),
            Routed::Generated(plan) => format!("{}: {}", Route::Generated, plan.summary()),
            Routed::Interpreted(plan) => format!("shipped: {}", plan.script.summary),
            #[cfg(feature = "linalg")]
            Routed::Linalg(plan) => plan.route(),
            Routed::Call(plan) => format!("shipped: {}", plan.script.launches[0].ptx.name),
            Routed::Product(plan) => format!("shipped: {}", plan.shape.summary()),
            Routed::Sequence(plan) => plan.route(),
            Routed::Series(_) => "shipped: series".to_owned(),
            Routed::Sparse(plan) => plan.route(),
            Routed::Swapping(plan) => plan.shipped.route(),
        }
    }

    #[inline]
    pub(crate) fn execute(
        &self,
        stream: &Stream,
        memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        let outcome = match &self.0 {
            Routed::Cutensor(plan) => plan.execute(stream, memory, scalars),
            Routed::Generated(plan) => plan.execute(stream, memory, scalars),
            Routed::Interpreted(plan) => plan.execute(stream, memory, scalars),
            #[cfg(feature = "linalg")]
            Routed::Linalg(_) => unreachable!("it is no part of another plan"),
            Routed::Call(_) => unreachable!("it is no part of another plan"),
            Routed::Product(plan) => plan.execute(stream, memory, scalars),
            Routed::Series(plan) => plan.execute(stream, memory, scalars),
            Routed::Sequence(plan) => return plan.execute(stream, memory, scalars),
            Routed::Sparse(plan) => return plan.execute(stream, memory, scalars),
            Routed::Swapping(plan) => return plan.execute(stream, memory, scalars),
        };
        Ok(outcome?)
    }
}

impl CudaBackend {
    /// A new stream on a card's primary context.
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        let stream = cuda_safe::Device::new(ordinal).and_then(|device| Stream::new(&device));
        Self::on(stream.map_err(|error| unavailable(ordinal, &error))?)
    }

    pub(crate) fn on(stream: Stream) -> Result<Self> {
        background::outlast_warm_up();
        static CONTEXTS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());
        let (device, mut contexts) = (stream.device(), CONTEXTS.lock());
        contexts.retain(|shared| shared.strong_count() > 0);
        if let Some(shared) = contexts
            .iter()
            .filter_map(Weak::upgrade)
            .find(|shared| shared.handle.device() == device)
        {
            return Ok(Self::sharing(stream, shared));
        }
        let kernels = compile::Kernels::new(device);
        let shipped = shipped::Shipped::new(device, &kernels.builder.counters);
        let handle = shipped.compile_during(|| Handle::new(device));
        let shared = Arc::new(Shared {
            handle: handle.map_err(|error| unavailable(device.ordinal(), &error))?,
            card: generate::Card::new(device.properties()),
            replacements: Arc::default(),
            shipped,
            cusparse: Mutex::new(None),
            kernels,
            plans: Cache::new(CACHE_BYTES),
            replay: AtomicBool::new(true),
        });
        contexts.push(Arc::downgrade(&shared));
        Ok(Self::sharing(stream, shared))
    }

    fn sharing(stream: Stream, shared: Arc<Shared>) -> Self {
        let own = Arc::new(PerStream {
            faults: faults::Faults::new(&stream),
            uploads: Mutex::new(None),
            #[cfg(feature = "linalg")]
            cusolver: Mutex::new(None),
        });
        Self {
            stream,
            shared,
            own,
        }
    }

    #[inline]
    pub(crate) fn execute(
        &self,
        plan: &CudaPlan,
        memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        match &plan.0 {
            #[cfg(feature = "linalg")]
            Routed::Linalg(plan) => plan.execute(self, memory),
            Routed::Call(plan) => Ok(plan.execute(self, memory)?),
            _ => plan.execute(&self.stream, memory, scalars),
        }
    }

    /// Reports the failure of a wait for the stream, or else a fault in the work that was waited for.
    #[inline]
    pub(crate) fn after_waiting(&self, wait: cuda_safe::Result<()>) -> Result<()> {
        wait?;
        self.own.faults.take()
    }

    pub(crate) fn follow(&self, other: &Self) {
        self.own.faults.follow(&other.own.faults);
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    #[inline]
    pub(crate) fn same_memory(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub(crate) fn new_stream(&self) -> Result<Self> {
        let stream = Stream::new(self.stream.device())?;
        Ok(Self::sharing(stream, Arc::clone(&self.shared)))
    }

    pub(crate) fn set_replay(&self, enabled: bool) {
        self.shared.replay.store(enabled, Ordering::Relaxed);
    }

    pub(crate) fn seconds(&self, problem: &Problem) -> f64 {
        self.shared.card.floor_seconds(problem)
    }

    pub(crate) fn streaming_seconds(&self, bytes: f64) -> f64 {
        self.shared.card.streaming_seconds(bytes)
    }

    pub(crate) fn plan(
        &self,
        problem: &Problem,
        options: &PlanOptions<'_>,
    ) -> Result<Arc<CudaPlan>> {
        let key = (problem.clone(), options.effort, options.route);
        self.shared.plans.get_or_insert(&key, || {
            let plan = match options.effort {
                Effort::Compared => compare::plan(self, problem, options),
                _ => choose::plan(self, problem, options),
            }?;
            let bytes = plan.host_bytes() + size_of_val(&key);
            Ok((plan, bytes))
        })
    }

    pub(crate) fn plan_series(&self, series: Series) -> Result<Arc<CudaPlan>> {
        let plan = series::SeriesPlan::new(&self.shared, series)?;
        Ok(Arc::new(CudaPlan(Routed::Series(plan))))
    }

    pub(crate) fn compile_statistics(&self) -> CompileStatistics {
        *self.shared.kernels.builder.counters.0.lock()
    }

    pub(crate) fn report(&self) -> DeviceReport {
        let card = self.stream.device().properties();
        let (major, minor) = card.compute_capability;
        let mut description = format!(
            "{}, compute capability {major}.{minor}, {} GiB",
            card.name,
            card.total_memory >> 30
        );
        if let Ok((major, minor)) = cuda_safe::driver_version() {
            description += &format!(", driver for CUDA {major}.{minor}");
        }
        if let Err(reason) = self.shared.kernels.compiler() {
            description += &format!("; {reason}");
        }
        if let Err(reason) = cuda_safe::cusparse::library() {
            description += &format!("; {reason}");
        }
        if cuda_safe::cusolver::library().is_err() {
            description += "; without cuSOLVER (`pip install nvidia-cusolver`), large decompositions run on the host";
        }
        let library = |name: &str, path: &std::path::Path, version| LibraryReport {
            name: name.to_owned(),
            path: path.to_owned(),
            version,
        };
        let libraries = [
            cutensor::library()
                .map(|found| library("cuTENSOR", found.path(), found.version().to_string())),
            cuda_safe::cusparse::library()
                .map(|found| library("cuSPARSE", found.path(), found.version().to_string())),
            cuda_safe::cusolver::library()
                .map(|found| library("cuSOLVER", found.path(), found.version().to_string())),
            Compiler::load().map(|found| {
                library(
                    "NVRTC",
                    found.path(),
                    format!("{}.{}", found.version().0, found.version().1),
                )
            }),
        ];
        DeviceReport {
            description,
            libraries: libraries.into_iter().flatten().collect(),
        }
    }
}

fn unavailable(ordinal: usize, error: &cuda_safe::Error) -> Error {
    Error::DeviceUnavailable {
        device: format!("cuda:{ordinal}"),
        reason: error.to_string(),
    }
}

impl From<cuda_safe::Error> for Error {
    fn from(error: cuda_safe::Error) -> Self {
        match error {
            cuda_safe::Error::OutOfMemory {
                requested,
                free,
                total,
                ..
            } => Self::OutOfMemory {
                device: format!("a CUDA card with {free} of {total} bytes free"),
                bytes: requested,
            },
            cuda_safe::Error::PoolLimit {
                requested,
                in_use,
                limit,
                ..
            } => Self::OutOfMemory {
                device: format!("a CUDA pool with {in_use} of {limit} bytes in use"),
                bytes: requested,
            },
            error => Self::Cuda(Box::new(error)),
        }
    }
}
