//! A graph that is ready to run on one device.

use std::time::Duration;
use std::{fmt, mem};

use super::bindings::{Port, emptied, pair_up};
use super::{Bindings, Graph, Launch, Role};
use crate::backend::{
    ALIGNMENT, BytesMut, Contents, Effort, PlanOptions, Replays, RunMemory, Storage,
};
use crate::base::Scalar;
use crate::ir::{Buffer, Program};
use crate::runtime::{Arrangement, Executable, STREAMS};
use crate::{Device, Result, Route};

/// How a [`Graph`] is planned.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    streams: usize,
    fusion: bool,
    effort: Effort,
    route: Route,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            streams: STREAMS,
            fusion: true,
            effort: Effort::Reused,
            route: Route::Auto,
        }
    }
}

impl Options {
    /// The most streams to use on a CUDA device, from 1 to 32. The default is 8. Fewer need less memory.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams, ..self }
    }

    /// Whether element-wise chains become one launch, as they do by default.
    pub fn fusion(self, fusion: bool) -> Self {
        Self { fusion, ..self }
    }

    /// Times candidate kernels for about this long in all; see [`Einsum::tune_for`](crate::Einsum::tune_for).
    pub fn tune_for(self, budget: Duration) -> Self {
        let effort = Effort::Tuned { budget };
        Self { effort, ..self }
    }

    /// Forces one kind of kernel on a CUDA device.
    pub fn route(self, route: Route) -> Self {
        Self { route, ..self }
    }
}

/// A [`Graph`] that is scheduled for one device, with the memory for its intermediate results.
///
/// Displaying it gives a table of its launches.
pub struct GraphPlan {
    device: Device,
    options: Options,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    given_bytes: usize,
    launches: Vec<Launch>,
    ready: Ready,
    /// How many runs have started, which moves random operations on.
    runs: u64,
    /// Empty, and kept for its capacity.
    written: Vec<BytesMut<'static>>,
}

struct Ready {
    executable: Executable,
    replays: Replays,
    scratch: Storage,
}

impl Ready {
    fn new(program: Program, device: &Device, options: &Options) -> Result<Self> {
        let (backend, mut planning) = (device.backend(), PlanOptions::new(options.effort));
        planning.route = options.route;
        // Only a captured graph has branches.
        let arrangement = match backend.can_capture(&program) {
            true => Arrangement::Streams(options.streams),
            false => Arrangement::Streams(1),
        };
        let executable = Executable::new(program, backend, &planning, arrangement, None)?;
        Ok(Self {
            scratch: backend.allocate(executable.scratch_bytes(), Contents::ForOverwrite)?,
            replays: Replays::default(),
            executable,
        })
    }
}

impl Graph {
    /// Fuses, schedules and plans the operations for a device, and allocates the arena.
    ///
    /// # Errors
    ///
    /// If declared dependencies form a cycle, which the error lists, or if memory runs out.
    pub fn plan(&self, device: &Device) -> Result<GraphPlan> {
        self.plan_with(device, &Options::default())
    }

    /// As [`plan`](Self::plan), with other than the default options.
    pub fn plan_with(&self, device: &Device, options: &Options) -> Result<GraphPlan> {
        let (program, sources) = self.lower(options.fusion)?;
        let (mut inputs, mut outputs, mut given_bytes) = (Vec::new(), Vec::new(), 0_usize);
        for tensor in &self.tensors {
            let (ports, name) = match &tensor.role {
                Role::Input(name) => (&mut inputs, name),
                Role::Output(name) => (&mut outputs, name),
                Role::Temporary => continue,
            };
            let view = &self.views[tensor.whole];
            given_bytes = given_bytes.saturating_add(view.bytes().end);
            ports.push(Port {
                handle: (self.id, tensor.whole),
                name: name.clone(),
                shape: view.layout.shape.to_vec(),
                pattern: view.pattern.clone(),
                alignment: ALIGNMENT,
            });
        }
        let ready = Ready::new(program, device, options)?;
        Ok(GraphPlan {
            device: device.clone(),
            options: options.clone(),
            inputs,
            outputs,
            given_bytes,
            launches: Launch::list(&ready.executable, sources),
            ready,
            runs: 0,
            written: Vec::new(),
        })
    }
}

impl GraphPlan {
    /// Runs every operation, on the stream of the device that was planned for.
    ///
    /// On CUDA the first run captures a graph, and later runs on the same tensors replay it, with no
    /// allocation and no wait. Other tensors may be bound at any time: their steps are launched one
    /// by one, and captured when the same tensors come again. A graph with a decomposition that
    /// needs cuSOLVER is always launched step by step.
    pub fn run(&mut self, mut bindings: Bindings<'_>) -> Result<()> {
        pair_up(&mut bindings.inputs, &self.inputs, "input")?;
        for (port, (_, input)) in self.inputs.iter().zip(&bindings.inputs) {
            port.check_pattern(input.pattern())?;
        }
        pair_up(&mut bindings.outputs, &self.outputs, "output")?;
        let inputs = bindings.inputs.iter().map(|(_, input)| input);
        let inputs = inputs.map(|input| (input.device, input.layout, input.bytes.alignment()));
        let outputs = bindings.outputs.iter().map(|(_, output)| output);
        let outputs =
            outputs.map(|(device, bytes, layout)| (*device, &**layout, bytes.alignment()));
        let ports = self.inputs.iter().chain(&self.outputs);
        let given = inputs.chain(outputs);
        let mut aligned = true;
        for (port, (device, layout, alignment)) in ports.zip(given.clone()) {
            self.device.check_holds(device)?;
            port.check(layout)?;
            aligned &= alignment >= port.alignment || layout.len() == 0;
        }
        (bindings.outputs.iter()).try_for_each(|(_, output)| self.device.check_writes(output.0))?;
        if !aligned {
            self.realign(given.map(|(.., alignment)| alignment))?;
        }

        let mut outputs = emptied(mem::take(&mut self.written));
        outputs.extend(bindings.outputs.drain(..).map(|(_, (_, bytes, _))| bytes));
        let (ready, backend) = (&mut self.ready, self.device.backend());
        let mut memory = RunMemory {
            inputs: &|index| bindings.inputs[index].1.bytes.clone(),
            outputs: &mut outputs,
            parameters: &[Scalar::F64(self.runs as f64)],
            scratch: ready.scratch.bytes_mut(),
        };
        self.runs += 1;
        let outcome = (ready.executable).replay(backend, &mut memory, &mut ready.replays, false);
        self.written = emptied(outputs);
        bindings.recycle();
        outcome
    }

    /// Plans again for views that start inside their tensors. The schedule stays as it is.
    #[cold]
    fn realign(&mut self, given: impl Iterator<Item = usize>) -> Result<()> {
        let ports = self.inputs.iter().chain(&self.outputs).zip(given);
        let alignments = Vec::from_iter(ports.map(|(port, given)| port.alignment.min(given)));
        let mut program = self.ready.executable.program().clone();
        program.limit_alignment(|buffer| match buffer {
            Buffer::Input(index) => alignments[index],
            Buffer::Output(index) => alignments[self.inputs.len() + index],
            Buffer::Temporary(_) => ALIGNMENT,
        });
        self.ready = Ready::new(program, &self.device, &self.options)?;
        let ports = self.inputs.iter_mut().chain(&mut self.outputs);
        for (port, alignment) in ports.zip(alignments) {
            port.alignment = alignment;
        }
        Ok(())
    }

    /// The steps of a run, in the order in which they are launched.
    pub fn launches(&self) -> &[Launch] {
        &self.launches
    }

    /// How many streams have work. The CPU has one, and gives each step all its threads.
    pub fn streams(&self) -> usize {
        self.ready.executable.schedule().streams
    }

    /// The time of a run by a roofline model, which real kernels approach from above.
    pub fn predicted_time(&self) -> Duration {
        super::report::duration(self.ready.executable.schedule().seconds)
    }

    /// The memory that the plan holds on its device, for intermediate results and workspace.
    pub fn scratch_bytes(&self) -> usize {
        self.ready.executable.scratch_bytes()
    }

    /// The scratch and the bound tensors together: all the device memory of a run.
    pub fn peak_bytes(&self) -> usize {
        self.given_bytes.saturating_add(self.scratch_bytes())
    }
}

impl fmt::Display for GraphPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.ready.executable)?;
        write!(f, "{} stream(s) on {}, ", self.streams(), self.device)?;
        let (time, peak) = (self.predicted_time(), self.peak_bytes());
        write!(f, "{time:.2?} predicted, {peak} bytes at the peak")
    }
}

impl fmt::Debug for GraphPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
