//! Dense linear algebra, by shipped kernels and, for large matrices, by cuSOLVER.

#![allow(unsafe_code, reason = "launches shipped kernels")]

mod library;
mod methods;
mod script;

use std::sync::Arc;

use cuda_safe::cusolver::{self, Handle};
use cuda_safe::{Event, Kernel};
use smallvec::SmallVec;

use super::shipped::{Ptx, RESIZABLE};
use super::{CudaBackend, CudaPlan, Memory, Routed, launch};
use crate::Result;
use crate::ir::decomposition::{Decomposition, Kind};
pub(super) use script::{LinalgScript, LinalgStage};

/// Whether the host is faster, transfers included.
fn suits_host(problem: &Decomposition) -> bool {
    let elements = problem.batch * problem.size[0] * problem.size[1];
    match problem.kind {
        Kind::Eig => problem.size[0] < 128,
        Kind::Svd { .. } => elements <= 400,
        _ => false,
    }
}

/// Every module, the commonest first.
pub(super) fn modules() -> impl Iterator<Item = Ptx> {
    use script::*;
    let pairs = [
        QR,
        REFLECT,
        ORTHOGONALIZE,
        MULTIPLY,
        LU,
        SUBSTITUTE,
        DIAGONALIZE,
        CHOLESKY,
    ];
    [CHORES].into_iter().chain(pairs.into_iter().flatten())
}

impl LinalgScript {
    fn needs_library(&self) -> bool {
        (self.stages.iter()).any(|stage| matches!(stage, LinalgStage::Library(_)))
    }
}

pub(super) struct LinalgPlan {
    script: LinalgScript,
    /// One for each launch.
    kernels: Vec<Kernel>,
    needs: Vec<(usize, usize)>,
}

impl CudaBackend {
    /// `None` leaves the problem to the host: the kernels count a matrix's elements in 32 bits.
    fn script(&self, problem: &Decomposition) -> Option<LinalgScript> {
        let mut items = problem.inputs().into_iter().chain(problem.results());
        let fits = items.all(|([m, n], _)| m * n < 1 << 31) && problem.batch < 1 << 31;
        (fits && !suits_host(problem)).then(|| LinalgScript::of(problem, &self.shared.card))
    }

    pub(crate) fn can_capture(&self, problem: &Decomposition) -> bool {
        self.script(problem)
            .is_some_and(|script| !script.needs_library())
    }

    /// `None` leaves the problem to the host.
    pub(crate) fn plan_decomposition(
        &self,
        problem: &Decomposition,
    ) -> Result<Option<Arc<CudaPlan>>> {
        let runs = |script: &LinalgScript| !script.needs_library() || cusolver::library().is_ok();
        let Some(script) = self.script(problem).filter(runs) else {
            return Ok(None);
        };
        let kernels = script.stages.iter().filter_map(|stage| match stage {
            LinalgStage::Launch(ptx, ..) => Some(self.shared.shipped.kernel(*ptx, RESIZABLE)),
            _ => None,
        });
        let items = problem.inputs().into_iter().chain(problem.results());
        let needs =
            items.map(|([m, n], dtype)| (problem.batch * m * n * dtype.size(), dtype.size()));
        Ok(Some(Arc::new(CudaPlan(Routed::Linalg(LinalgPlan {
            kernels: kernels.collect::<Result<_>>()?,
            needs: needs.collect(),
            script,
        })))))
    }
}

impl LinalgPlan {
    pub(super) fn workspace_bytes(&self) -> usize {
        self.script.bytes.iter().sum()
    }

    pub(super) fn route(&self) -> String {
        match self.script.needs_library() {
            true => "cusolver".to_owned(),
            false => format!("shipped: {} launches", self.kernels.len()),
        }
    }

    /// Outside a capture it waits until the input has been checked, and no longer, so that a bad matrix is
    /// an error of its own call.
    pub(super) fn execute(&self, backend: &CudaBackend, mut memory: Memory<'_>) -> Result<()> {
        launch::check(&self.needs, &memory)?;
        let (stream, [zeroed, _]) = (&backend.stream, self.script.bytes);
        let mut workspace = memory.workspace.slice(..self.workspace_bytes())?;
        launch::check_alignment("the workspace", workspace.view(), 16)?;
        stream.fill_bytes(workspace.view_mut().slice(..zeroed)?, 0)?;
        let verdict = |checked: &mut Option<Event>| {
            (checked.take()).map_or(Ok(()), |event| backend.after_waiting(event.synchronize()))
        };
        let (mut kernels, mut checked, mut accurate) = (self.kernels.iter(), None, true);
        for stage in &self.script.stages {
            match stage {
                LinalgStage::Launch(_, grid, task) => {
                    let kernel = kernels.next().expect("each launch has its kernel");
                    let mut launch = kernel.on(stream)?;
                    let start = launch.writable(workspace.view_mut())?;
                    let mut starts =
                        SmallVec::<[u64; 8]>::from_slice(&[start, start + zeroed as u64]);
                    for &input in &memory.inputs {
                        starts.push(launch.readable(input)?);
                    }
                    for output in &mut memory.outputs {
                        starts.push(launch.writable(output.view_mut())?);
                    }
                    let mailbox = launch.mailbox(backend.own.faults.mailbox()?)?;
                    launch.value(task.placed(&starts, mailbox))?;
                    // SAFETY: the task and the grid were made for this problem. Its matrices lie in the
                    // operands, which `check` found room for, and in the workspace. Its lists are
                    // permutations that earlier stages wrote, whatever the values. Blocks order their
                    // work by counters, which start at zero. Every thread waits for the kernel before it.
                    unsafe { launch.launch_early(*grid) }?;
                }
                LinalgStage::Checked if stream.is_capturing() => {}
                LinalgStage::Checked => checked = Some(stream.record()?),
                LinalgStage::Library(routine) => {
                    verdict(&mut checked)?;
                    let mut handle = backend.own.cusolver.lock();
                    let handle = match &mut *handle {
                        Some(handle) => handle,
                        none => none.insert(Handle::new(stream)?),
                    };
                    let rest = workspace.view_mut().slice(zeroed..)?;
                    accurate = routine.run(handle, &self.script.problem, rest)?;
                }
                LinalgStage::Fallback if accurate => break,
                LinalgStage::Fallback => {}
            }
        }
        verdict(&mut checked)
    }
}
