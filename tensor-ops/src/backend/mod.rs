//! The boundary between programs and the hardware: plan a [`Workload`], then execute the plan.
//!
//! Only this file, `memory.rs`, `substitution.rs` and `replay.rs` know which back ends exist.

mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "linalg")]
mod host;
mod memory;
#[cfg(test)]
mod reference;
mod replay;
mod report;
mod substitution;

#[cfg(all(test, feature = "cuda"))]
pub(crate) use cuda::check_steps;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use memory::{Bytes, BytesMut, Contents, Storage, Version};
pub(crate) use replay::{Replayable, Replays, RunMemory, Sources};
pub use report::{CompileStatistics, DeviceReport, LibraryReport};
pub(crate) use substitution::Substitution;

use crate::base::Scalar;
pub(crate) use crate::ir::ALIGNMENT;
#[cfg(feature = "linalg")]
use crate::ir::decomposition::Decomposition;
use crate::ir::grouped::Grouped;
use crate::ir::lines::{Indexed, Lines};
use crate::ir::rows::RowWork;
use crate::ir::sparse::Sparse;
use crate::ir::{Program, Series, Workload};

use crate::{Result, Route};

/// A kind of memory, and a stream of work on it.
pub(crate) enum Backend {
    Cpu,
    #[cfg(feature = "cuda")]
    Cuda(cuda::CudaBackend),
}

/// How much time planning may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Effort {
    /// The plan may run only once.
    OneShot,
    /// The plan will run many times.
    Reused,
    /// Each route's first choice is timed. Several problems may be planned so at once.
    Compared,
    /// Candidates are timed for about this long.
    Tuned { budget: Duration },
}

/// How a back end should choose among its ways of computing a problem.
#[derive(Clone, Copy)]
pub(crate) struct PlanOptions<'a> {
    pub(crate) effort: Effort,
    pub(crate) route: Route,
    /// Takes the fraction of the planning that is done, from 0 to 1.
    pub(crate) progress: Option<&'a (dyn Fn(f64) + Sync)>,
}

impl PlanOptions<'_> {
    /// Leaves the route to the back end, and reports no progress.
    pub(crate) fn new(effort: Effort) -> Self {
        Self {
            effort,
            route: Route::Auto,
            progress: None,
        }
    }
}

/// A problem made ready to run on any stream of the device that planned it. It owns no scratch.
#[derive(Clone)]
pub(crate) enum Plan {
    Cpu(Arc<cpu::CpuPlan>),
    CpuSparse(Sparse),
    CpuSeries(Series),
    CpuLines(Lines),
    CpuIndexed(Indexed),
    CpuGrouped(Grouped),
    CpuRows(RowWork),
    #[cfg(feature = "linalg")]
    Host(Decomposition),
    #[cfg(feature = "cuda")]
    Cuda(Arc<cuda::CudaPlan>),
}

impl Plan {
    /// The scratch that an execution needs. It never changes.
    pub(crate) fn workspace_bytes(&self) -> usize {
        match self {
            Self::Cpu(plan) => plan.workspace_bytes(),
            #[cfg(feature = "cuda")]
            Self::Cuda(plan) => plan.workspace_bytes(),
            _ => 0,
        }
    }

    /// An estimate of the host memory that it holds.
    pub(crate) fn host_bytes(&self) -> usize {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(plan) => plan.host_bytes(),
            Self::CpuGrouped(work) => work.host_bytes(),
            _ => size_of::<cpu::CpuPlan>() + 1024,
        }
    }

    /// A few words on how the problem is computed.
    pub(crate) fn route(&self) -> String {
        match self {
            Self::Cpu(plan) => plan.route().to_owned(),
            Self::CpuSparse(_) | Self::CpuRows(_) => "cpu sparse".to_owned(),
            Self::CpuGrouped(_) => "cpu blocks".to_owned(),
            Self::CpuSeries(_) => "cpu series".to_owned(),
            Self::CpuLines(_) | Self::CpuIndexed(_) => "cpu loops".to_owned(),
            #[cfg(feature = "linalg")]
            Self::Host(_) => "host".to_owned(),
            #[cfg(feature = "cuda")]
            Self::Cuda(plan) => plan.route(),
        }
    }
}

impl Backend {
    #[cfg(feature = "cuda")]
    pub(crate) fn cuda(ordinal: usize) -> Result<Self> {
        cuda::CudaBackend::open(ordinal).map(Self::Cuda)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn on_cuda_stream(stream: &cuda_safe::Stream) -> Result<Self> {
        cuda::CudaBackend::on(stream.clone()).map(Self::Cuda)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn cuda_stream(&self) -> Option<&cuda_safe::Stream> {
        match self {
            Self::Cpu => None,
            Self::Cuda(cuda) => Some(cuda.stream()),
        }
    }

    #[cfg(not(feature = "cuda"))]
    pub(crate) fn cuda(ordinal: usize) -> Result<Self> {
        Err(crate::Error::DeviceUnavailable {
            device: format!("cuda:{ordinal}"),
            reason: "tensor-ops was built without its `cuda` feature".to_owned(),
        })
    }

    /// Whether each can use the other's storage and plans.
    #[inline]
    pub(crate) fn same_memory(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cpu, Self::Cpu) => true,
            #[cfg(feature = "cuda")]
            (Self::Cuda(own), Self::Cuda(other)) => own.same_memory(other),
            #[cfg(feature = "cuda")]
            _ => false,
        }
    }

    pub(crate) fn new_stream(&self) -> Result<Self> {
        match self {
            Self::Cpu => Ok(Self::Cpu),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda.new_stream().map(Self::Cuda),
        }
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        match self {
            Self::Cpu => Ok(()),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda.after_waiting(cuda.stream().synchronize()),
        }
    }

    pub(crate) fn report(&self) -> DeviceReport {
        match self {
            Self::Cpu => DeviceReport {
                description: cpu::description(),
                libraries: Vec::new(),
            },
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda.report(),
        }
    }

    pub(crate) fn compile_statistics(&self) -> CompileStatistics {
        match self {
            Self::Cpu => CompileStatistics::default(),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda.compile_statistics(),
        }
    }

    pub(crate) fn finish_compiles(&self) {
        #[cfg(feature = "cuda")]
        cuda::finish_compiles();
    }

    /// The roofline time of a problem, with its launch.
    pub(crate) fn seconds(&self, problem: &Workload) -> f64 {
        match self {
            // A few cores' share of memory bandwidth and of arithmetic.
            Self::Cpu => {
                self.launch_seconds() + (problem.bytes() / 2e10).max(problem.flops() / 1e11)
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => match problem {
                Workload::Dense(problem) => cuda.seconds(problem),
                #[cfg(feature = "linalg")]
                Workload::Decomposition(own) => 20.0 * self.launch_seconds() + own.flops() / 1e12,
                Workload::Grouped(work) => {
                    cuda.streaming_seconds(work.bytes()).max(work.flops / 4e13)
                }
                _ => cuda.streaming_seconds(problem.bytes()),
            },
        }
    }

    /// The time of a step that has next to nothing to do.
    pub(crate) fn launch_seconds(&self) -> f64 {
        match self {
            Self::Cpu => 3e-7,
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => cuda::LAUNCH_SECONDS,
        }
    }

    /// Whether no step waits for the device, which a capture could not record.
    pub(crate) fn can_capture(&self, program: &Program) -> bool {
        (program.steps.iter()).all(|step| match (self, &step.problem) {
            #[cfg(all(feature = "cuda", feature = "linalg"))]
            (Self::Cuda(cuda), Workload::Decomposition(problem)) => cuda.can_capture(problem),
            _ => true,
        })
    }

    /// Notes that work on this stream uses what the stream of `other` computed, and so shares its faults.
    #[cfg_attr(
        not(feature = "cuda"),
        expect(unused, reason = "the CPU fails at once")
    )]
    pub(crate) fn follow(&self, other: &Self) {
        #[cfg(feature = "cuda")]
        if let (Self::Cuda(own), Self::Cuda(other)) = (self, other) {
            own.follow(other);
        }
    }

    /// How many steps may run side by side. On the CPU each step has all the threads.
    pub(crate) fn most_streams(&self) -> usize {
        if matches!(self, Self::Cpu) { 1 } else { 32 }
    }

    /// Whether planning can take long enough to be worth other threads.
    pub(crate) fn compiles_kernels(&self) -> bool {
        !matches!(self, Self::Cpu)
    }

    pub(crate) fn plan(&self, problem: &Workload, options: &PlanOptions<'_>) -> Result<Plan> {
        tracing::debug!(device = %self, ?problem, effort = ?options.effort, route = %options.route, "planning");
        match (self, problem) {
            #[cfg(feature = "linalg")]
            (_, Workload::Decomposition(problem)) => {
                #[cfg(feature = "cuda")]
                if let Self::Cuda(cuda) = self
                    && let Some(plan) = cuda.plan_decomposition(problem)?
                {
                    return Ok(Plan::Cuda(plan));
                }
                Ok(Plan::Host(*problem))
            }
            (Self::Cpu, &Workload::Lines(lines)) => Ok(Plan::CpuLines(lines)),
            (Self::Cpu, &Workload::Indexed(problem)) => Ok(Plan::CpuIndexed(problem)),
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Workload::Lines(lines)) => cuda.plan_lines(lines).map(Plan::Cuda),
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Workload::Indexed(problem)) => {
                cuda.plan_indexed(problem).map(Plan::Cuda)
            }
            (Self::Cpu, Workload::Grouped(work)) => Ok(Plan::CpuGrouped(work.clone())),
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Workload::Grouped(work)) => cuda.plan_grouped(work).map(Plan::Cuda),
            (Self::Cpu, Workload::Rows(work)) => Ok(Plan::CpuRows(work.clone())),
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Workload::Rows(work)) => cuda.plan_rows(work).map(Plan::Cuda),
            (Self::Cpu, &Workload::Series(series)) => Ok(Plan::CpuSeries(series)),
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), &Workload::Series(series)) => {
                cuda.plan_series(series).map(Plan::Cuda)
            }
            (Self::Cpu, Workload::Dense(problem)) => {
                Ok(Plan::Cpu(Arc::new(cpu::CpuPlan::new(problem)?)))
            }
            (Self::Cpu, Workload::Sparse(problem)) => Ok(Plan::CpuSparse(problem.clone())),
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Workload::Dense(problem)) => {
                cuda.plan(problem, options).map(Plan::Cuda)
            }
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Workload::Sparse(problem)) => {
                cuda.plan_sparse(problem, options).map(Plan::Cuda)
            }
        }
    }

    /// A workspace within which a problem can be planned well.
    pub(crate) fn least_workspace(&self, problem: &Workload) -> Result<usize> {
        let Workload::Dense(problem) = problem else {
            return Ok(0);
        };
        match self {
            Self::Cpu => Ok(cpu::CpuPlan::new(problem)?.workspace_bytes()),
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => Ok(cuda::least_workspace(problem)),
        }
    }

    /// A plan with at most `bytes` of workspace, where the usual one has more.
    #[cfg_attr(
        not(feature = "cuda"),
        expect(unused_variables, reason = "the CPU has no choice")
    )]
    pub(crate) fn plan_within(
        &self,
        problem: &Workload,
        options: &PlanOptions<'_>,
        bytes: usize,
    ) -> Option<Plan> {
        let Workload::Dense(problem) = problem else {
            return None;
        };
        match self {
            Self::Cpu => None,
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda
                .plan_within(problem, options, bytes)
                .map(|plan| Plan::Cuda(Arc::new(plan))),
        }
    }

    /// Enqueues a plan.
    ///
    /// Each operand is the bytes from its lowest element to its highest. `workspace` is aligned to
    /// [`ALIGNMENT`] and holds at least [`Plan::workspace_bytes`].
    #[inline]
    pub(crate) fn execute(
        &self,
        plan: &Plan,
        inputs: &[Bytes<'_>],
        outputs: &mut [BytesMut<'_>],
        scalars: &[Scalar],
        workspace: BytesMut<'_>,
    ) -> Result<()> {
        match (self, plan) {
            #[cfg(feature = "linalg")]
            (_, Plan::Host(problem)) => problem.execute(self, inputs, outputs),
            (Self::Cpu, Plan::CpuLines(lines)) => {
                cpu::lines::execute(lines, inputs[0].host(), outputs[0].reborrow().host());
                Ok(())
            }
            (Self::Cpu, Plan::CpuIndexed(problem)) => cpu::indexed::execute(
                problem,
                inputs[0].host(),
                inputs[1].host(),
                outputs[0].reborrow().host(),
            ),
            (Self::Cpu, Plan::CpuGrouped(work)) => {
                let inputs = Vec::from_iter(inputs.iter().map(Bytes::host));
                cpu::grouped::execute(work, &inputs, outputs[0].reborrow().host());
                Ok(())
            }
            (Self::Cpu, Plan::CpuRows(work)) => {
                let mut outputs =
                    Vec::from_iter(outputs.iter_mut().map(|output| output.reborrow().host()));
                cpu::rows::execute(
                    work,
                    &Vec::from_iter(inputs.iter().map(Bytes::host)),
                    &mut outputs,
                )
            }
            (Self::Cpu, &Plan::CpuSeries(series)) => {
                let runs = inputs.first().map(Bytes::host);
                cpu::series::execute(series, runs, outputs[0].reborrow().host(), scalars);
                Ok(())
            }
            (Self::Cpu, Plan::Cpu(plan)) => {
                let inputs = inputs.iter().map(Bytes::host);
                let outputs = outputs.iter_mut().map(|output| output.reborrow().host());
                plan.execute(inputs, outputs, scalars, workspace.host());
                Ok(())
            }
            (Self::Cpu, Plan::CpuSparse(problem)) => {
                let inputs: smallvec::SmallVec<[_; 2]> = inputs.iter().map(Bytes::host).collect();
                cpu::sparse::execute(problem, &inputs, outputs[0].reborrow().host(), scalars);
                Ok(())
            }
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Plan::Cuda(plan)) => {
                let memory = cuda::Memory {
                    inputs: inputs.iter().map(Bytes::device).collect(),
                    outputs: outputs
                        .iter_mut()
                        .map(|output| output.reborrow().device())
                        .collect(),
                    workspace: workspace.device(),
                };
                cuda.execute(plan, memory, scalars)
            }
            #[cfg(feature = "cuda")]
            _ => unreachable!("a plan runs on the device that made it"),
        }
    }

    /// Lends at least `bytes` of scratch, aligned to [`ALIGNMENT`], for work on this stream.
    pub(crate) fn with_scratch<R>(
        &self,
        bytes: usize,
        work: impl FnOnce(BytesMut<'_>) -> Result<R>,
    ) -> Result<R> {
        match self {
            Self::Cpu => memory::with_host_scratch(bytes, work),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda
                .stream()
                .with_scratch(bytes, |scratch| work(BytesMut::Cuda(scratch)))?,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => f.pad(&format!("cuda:{}", cuda.stream().device().ordinal())),
        }
    }
}
