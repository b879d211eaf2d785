//! A program that is planned, scheduled and placed, and the ways to run it.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use smallvec::SmallVec;

use super::Arrangement;
use super::arena::{Arena, aligned};
use super::planning::plan_steps;
use super::routing::Routing;
use super::schedule::Schedule;
use crate::backend::{ALIGNMENT, Backend, Plan, PlanOptions, Replayable, Replays, RunMemory};
use crate::base::{Scalar, distinct};
use crate::ir::{Buffer, Coefficient, Phase, Program};
use crate::{Error, Result};

/// A program that is ready to run on any stream of one device. It owns no device memory.
pub(crate) struct Executable {
    program: Program,
    schedule: Schedule,
    /// One for each slot of the schedule.
    launches: Vec<(Plan, Routing)>,
    /// The slots of [`Phase::Replayed`].
    replayed: Range<usize>,
    /// Whether those can be captured, and are worth it.
    as_graph: bool,
    /// The inputs and outputs that those use, and whether they use a parameter.
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    frozen: (Vec<usize>, Vec<usize>, bool),
    /// The temporaries, and after them each stream's workspace.
    scratch_bytes: usize,
}

/// Takes the fraction of a run that is done, and stops the run by failing.
pub(crate) type Report<'a> = &'a dyn Fn(f64) -> Result<()>;

/// A watched run reports after about this many predicted seconds of work.
const BETWEEN_REPORTS: f64 = 2e-3;

/// A lone step with up to this many inputs is launched directly, which then allocates nothing.
const FEW_INPUTS: usize = 4;

fn too_large() -> Error {
    err!(TooLarge: "the memory for intermediate results")
}

impl Executable {
    /// The scratch that [`new`](Self::new) can be held to, found without compiling kernels.
    pub(crate) fn least_scratch(
        program: &Program,
        backend: &Backend,
        arrangement: Arrangement,
    ) -> Result<usize> {
        let schedule = Schedule::new(program, backend, arrangement);
        let arena = Arena::plan(program, &schedule).ok_or_else(too_large)?;
        #[expect(clippy::mutable_key_type, reason = "a pattern hashes by its identity")]
        let problems: HashSet<_> = program.steps.iter().map(|step| &step.problem).collect();
        let mut workspace = 0;
        for problem in problems {
            workspace = backend.least_workspace(problem)?.max(workspace);
        }
        let workspaces = aligned(workspace).and_then(|each| each.checked_mul(schedule.streams));
        let all = workspaces.and_then(|bytes| bytes.checked_add(arena.bytes));
        all.ok_or_else(too_large)
    }

    /// Kernels are chosen to keep the scratch within `room` bytes, where any can.
    pub(crate) fn new(
        program: Program,
        backend: &Backend,
        options: &PlanOptions<'_>,
        arrangement: Arrangement,
        room: Option<usize>,
    ) -> Result<Self> {
        let schedule = Schedule::new(&program, backend, arrangement);
        let arena = Arena::plan(&program, &schedule).ok_or_else(too_large)?;
        let each = room.map_or(usize::MAX, |room| {
            room.saturating_sub(arena.bytes) / schedule.streams.max(1)
        });
        let plans = plan_steps(&program, backend, options, each - each % ALIGNMENT)?;

        let mut largest = vec![0; schedule.streams];
        for slot in &schedule.slots {
            largest[slot.stream] = plans[slot.step].workspace_bytes().max(largest[slot.stream]);
        }
        let (mut workspaces, mut scratch_bytes) = (Vec::new(), arena.bytes);
        for bytes in largest {
            let start = aligned(scratch_bytes).ok_or_else(too_large)?;
            scratch_bytes = start.checked_add(bytes).ok_or_else(too_large)?;
            workspaces.push(start);
        }
        let launches = schedule.slots.iter().map(|slot| {
            let (plan, start) = (plans[slot.step].clone(), workspaces[slot.stream]);
            let workspace = start..start + plan.workspace_bytes();
            let step = &program.steps[slot.step];
            (plan, Routing::new(step, &arena.offsets, workspace))
        });

        let slots = &schedule.slots;
        let before = |phase| slots.partition_point(|slot| program.steps[slot.step].phase < phase);
        let replayed = before(Phase::Replayed)..before(Phase::Direct);
        let worthwhile = match &schedule.slots[replayed.clone()] {
            [] => false,
            [only] => program.steps[only.step].inputs.len() > FEW_INPUTS,
            _ => true,
        };
        Ok(Self {
            launches: launches.collect(),
            replayed,
            as_graph: worthwhile && backend.can_capture(&program),
            frozen: frozen(&program),
            program,
            schedule,
            scratch_bytes,
        })
    }

    /// The memory that a run needs besides its inputs and outputs.
    pub(crate) fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    /// An estimate of the host memory that it holds.
    pub(crate) fn host_bytes(&self) -> usize {
        let each = size_of::<crate::ir::Step>() + size_of::<Routing>() + 512;
        let plans = self.launches.iter().map(|(plan, _)| plan.host_bytes());
        // The lists of the program and the schedule were measured to take about 1.5 kB.
        size_of::<Self>() + 1536 + each * self.launches.len() + plans.sum::<usize>()
    }

    pub(crate) fn program(&self) -> &Program {
        &self.program
    }

    pub(crate) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Those of a run, which leaves out the steps that run once.
    pub(crate) fn flops(&self) -> f64 {
        let steps = (self.program.steps.iter()).filter(|step| step.phase != Phase::Once);
        steps.fold(0.0, |flops, step| flops + step.problem.flops())
    }

    /// Enqueues the steps as a graph with parallel branches, where the device has those and the
    /// memory has been seen before. `replays` serves this executable only.
    ///
    /// `primed` says that the scratch still holds what an earlier run left in it.
    #[inline]
    pub(crate) fn replay(
        &self,
        backend: &Backend,
        memory: &mut RunMemory<'_, '_>,
        replays: &mut Replays,
        primed: bool,
    ) -> Result<()> {
        let Range { start, end } = self.replayed;
        if !primed {
            self.launch(0..start, backend, memory)?;
        }
        let done = self.as_graph && replays.launch(backend, self, memory)?;
        let rest = if done { end } else { start }..self.launches.len();
        self.launch(rest, backend, memory)
    }

    /// Enqueues the steps in turn, without allocating. With a `report`, it waits for the device now
    /// and then to call it.
    ///
    /// The operands are on `backend`, with the layouts and alignments that were lowered.
    #[inline]
    pub(crate) fn run(
        &self,
        backend: &Backend,
        memory: &mut RunMemory<'_, '_>,
        primed: bool,
        report: Option<Report<'_>>,
    ) -> Result<()> {
        let slots = if primed { self.replayed.start } else { 0 }..self.launches.len();
        let Some(report) = report else {
            return self.launch(slots, backend, memory);
        };
        let seconds =
            |slot: usize| self.schedule.slots[slot].time[1] - self.schedule.slots[slot].time[0];
        let (total, mut done, mut reported) = (slots.clone().map(seconds).sum::<f64>(), 0.0, 0.0);
        for slot in slots {
            if done - reported >= BETWEEN_REPORTS {
                backend.synchronize()?;
                report(done / total)?;
                reported = done;
            }
            self.launch(slot..slot + 1, backend, memory)?;
            done += seconds(slot);
        }
        backend.synchronize()?;
        report(1.0)
    }

    #[inline]
    fn launch(
        &self,
        slots: Range<usize>,
        backend: &Backend,
        memory: &mut RunMemory<'_, '_>,
    ) -> Result<()> {
        for slot in slots {
            let (plan, routing) = &self.launches[slot];
            let step = &self.program.steps[self.schedule.slots[slot].step];
            let scalars = step.scalars.iter().map(|own| own.value(memory.parameters));
            let scalars: SmallVec<[Scalar; 8]> = scalars.collect();
            routing.execute(backend, plan, memory, &scalars)?;
        }
        Ok(())
    }
}

fn frozen(program: &Program) -> (Vec<usize>, Vec<usize>, bool) {
    let steps = (program.steps.iter()).filter(|step| step.phase == Phase::Replayed);
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for access in steps.clone().flat_map(|step| step.accesses()) {
        match access.buffer {
            Buffer::Input(index) => inputs.push(index),
            Buffer::Output(index) => outputs.push(index),
            Buffer::Temporary(_) => {}
        }
    }
    let mut scalars = steps.flat_map(|step| &step.scalars);
    let parameters = scalars.any(|scalar| matches!(scalar, Coefficient::Parameter { .. }));
    (distinct(inputs), distinct(outputs), parameters)
}

impl Replayable for Executable {
    fn steps(&self) -> Range<usize> {
        self.replayed.clone()
    }

    fn follows(&self, step: usize) -> &[usize] {
        &self.schedule.slots[step].follows
    }

    fn frozen(&self) -> (&[usize], &[usize], bool) {
        (&self.frozen.0, &self.frozen.1, self.frozen.2)
    }

    fn enqueue(
        &self,
        step: usize,
        backend: &Backend,
        memory: &mut RunMemory<'_, '_>,
    ) -> Result<()> {
        self.launch(step..step + 1, backend, memory)
    }
}

/// A table with one row for each step, in the order of launching.
impl fmt::Display for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let routes: Vec<String> = self.launches.iter().map(|(plan, _)| plan.route()).collect();
        let lengths = routes.iter().map(|route| route.chars().count());
        let width = lengths.fold("route".len(), usize::max);
        write!(f, "step     flops  {:width$}  stream  operation", "route")?;
        for ((slot, route), number) in self.schedule.slots.iter().zip(routes).zip(1..) {
            let step = &self.program.steps[slot.step];
            write!(f, "\n{number:>4}  {:>8.2e}", step.problem.flops())?;
            let (stream, description) = (slot.stream, &step.description);
            write!(f, "  {route:width$}  {stream:>6}  {description}")?;
            if step.phase == Phase::Once && !step.inputs.is_empty() {
                f.write_str(" (once)")?;
            }
        }
        Ok(())
    }
}
