//! Holds a solver's state on a device, and turns scripts over it into programs that replay.

use std::borrow::Cow;
use std::mem;
use std::time::Duration;

use num_complex::Complex64;

use super::kernel::{Geometry, StatePass, Variable};
use super::operator::{IMAGE, Operator};
use super::vector::Flat;
use crate::backend::{Contents, Effort, PlanOptions, Replays, RunMemory, Storage};
use crate::base::layout::Layout;
use crate::ir::sectors::Structure;
use crate::ir::{Buffer, Coefficient, Program};
use crate::ops::contract::PLAIN;
use crate::ops::fused::Pass;
use crate::ops::{Arguments, Call, View};
use crate::runtime::{Arrangement, Executable};
use crate::{Device, Element, Error, Result, Tensor, TensorView, TensorViewMut};

/// The work between two convergence checks on the host should take as long as this many launches.
const LAUNCHES_PER_CHECK: f64 = 1000.0;
pub(super) const MOST_PER_CHECK: usize = 32;

/// The operators that a solver applies, of which the first is that of the problem.
pub(super) type Operators<'a, T> = [Operator<'a, T>];

/// Steps over the state, and applications of operators, in order.
pub(super) struct Script {
    geometry: Geometry,
    gains: [f64; 2],
    lines: Vec<Line>,
}

enum Line {
    Step(Box<Call>),
    Apply(Application),
}

/// An operator's number, and the vectors that it reads and writes.
#[derive(Clone, Copy)]
struct Application(usize, Variable, Variable);

impl Script {
    pub(super) fn fuse(&mut self, description: &'static str, write: impl FnOnce(&StatePass)) {
        let pass = StatePass(Pass::default(), self.geometry);
        write(&pass);
        self.lines
            .push(Line::Step(Box::new(pass.0.finish(description))));
    }

    pub(super) fn apply(&mut self, operator: usize, from: Variable, to: Variable) {
        let gain = self.gains[operator];
        if gain != 1.0 {
            self.fuse("scale", |k| k.set(from, k.get(from) * k.constant(gain)));
        }
        self.lines
            .push(Line::Apply(Application(operator, from, to)));
        if gain != 1.0 {
            self.fuse("scale", |k| {
                k.set(from, k.get(from) * k.constant(gain.recip()));
                k.set(to, k.get(to) * k.constant(gain));
            });
        }
    }
}

/// A script that is ready to run.
pub(super) struct Routine {
    parts: Vec<Stage>,
    /// A graph would not pay for itself in a routine that runs once.
    has_run: bool,
}

enum Stage {
    Program(Box<Executable>, Replays),
    Call(Application),
}

pub(super) struct Machine<T> {
    pub(super) device: Device,
    /// In scripts begun from now on, each operator's input and its output are multiplied by this.
    pub(super) gains: [f64; 2],
    /// How the scripts that are not tuned are planned.
    pub(super) untuned: Effort,
    /// That of one vector.
    layout: Layout,
    structure: Option<Structure>,
    geometry: Geometry,
    vectors: Storage,
    scalars: Tensor<T>,
    scratch: (Storage, usize),
    /// One for each operator, whose inputs follow those of the operators before it.
    appliers: Vec<Applier>,
}

enum Applier {
    /// With the position of the vector.
    Einsum(Box<Call>, usize),
    /// Steps from the last of their inputs to their output, with the numbers that the other inputs get.
    #[cfg(feature = "linalg")]
    Steps(Program, std::ops::Range<usize>),
    /// The host calls it.
    Function,
}

impl<T: Element> Machine<T> {
    /// Zeroed state for vectors with the device and the shape of `like`, which is not empty.
    pub(super) fn new(
        operators: &Operators<'_, T>,
        Flat {
            values: like,
            structure,
        }: &Flat<'_, T>,
        [vectors, scalars]: [usize; 2],
    ) -> Result<Self> {
        super::check_type(T::DTYPE)?;
        let (device, layout) = (like.device(), Layout::row_major(like.shape(), T::DTYPE)?);
        let (dtype, len) = (T::DTYPE, layout.len());
        let geometry = Geometry { dtype, len };
        let bytes = geometry.pitch().checked_mul(vectors);
        let bytes = bytes.ok_or_else(|| Error::TooLarge("the solver's basis".to_owned()))?;
        let mut machine = Self {
            device: device.clone(),
            gains: [1.0; 2],
            untuned: Effort::Reused,
            layout,
            structure: structure.cloned(),
            geometry,
            vectors: device.backend().allocate(bytes, Contents::Zeros)?,
            scalars: Tensor::zeros(device, [scalars])?,
            scratch: (device.backend().allocate(0, Contents::Zeros)?, 0),
            appliers: Vec::new(),
        };
        let mut first = 0;
        for operator in operators {
            machine.appliers.push(machine.infer(operator, first)?);
            first += operator.inputs().len();
        }
        Ok(machine)
    }

    /// `first` is the number that the first of the operator's own operands gets.
    fn infer(&self, operator: &Operator<'_, T>, first: usize) -> Result<Applier> {
        let (contraction, mut inputs) =
            (operator.contraction(self.structure.as_ref())?, Vec::new());
        operator.check_matrix(&self.layout.shape)?;
        for (input, index) in operator.inputs().iter().zip(first..) {
            self.device.check_holds(input.device)?;
            inputs.push(input.describe(Buffer::Input(index)));
        }
        #[cfg(feature = "linalg")]
        if let super::operator::Action::Preconditioner(own) = &operator.0
            && let Some(steps) = own.program(self.len() / own.order())?
        {
            return Ok(Applier::Steps(steps, first..first + inputs.len()));
        }
        let Some((op, position)) = contraction else {
            return Ok(Applier::Function);
        };
        inputs.insert(position, self.shaped(Variable::Vector(0)));
        let (outputs, scalars) = (
            vec![self.shaped(Variable::Vector(1))],
            PLAIN.map(Coefficient::Constant).into(),
        );
        let mut call = Call {
            op,
            arguments: Arguments {
                inputs,
                outputs,
                scalars,
            },
        };
        let inferred = call.infer();
        if let Some((own, (image, _))) = self.structure.as_ref().zip(call.op.found()) {
            own.check_same(image, IMAGE)?;
        }
        inferred.map(|_| Applier::Einsum(Box::new(call), position))
    }

    /// A vector of the state, in the shape that the operators take.
    fn shaped(&self, vector: Variable) -> View {
        let view = self.geometry.view(vector);
        let layout = Layout {
            offset: view.layout.offset,
            ..self.layout.clone()
        };
        View { layout, ..view }
    }

    /// Adds a line's steps to `program`, or gives it back if it applies a function.
    fn lower(&self, line: &Line, program: &mut Program) -> Result<Option<Application>> {
        let application @ Application(operator, from, to) = match line {
            Line::Step(call) => return call.lower(program).map(|()| None),
            Line::Apply(application) => *application,
        };
        let [from, to] = [from, to].map(|vector| self.shaped(vector));
        let (mut call, position) = match &self.appliers[operator] {
            Applier::Einsum(call, position) => (call.clone(), *position),
            #[cfg(feature = "linalg")]
            Applier::Steps(steps, inputs) => {
                program.append(steps, &[], |buffer| match buffer {
                    Buffer::Input(index) if index < inputs.len() => {
                        (Buffer::Input(inputs.start + index), 0)
                    }
                    Buffer::Input(_) => (from.buffer, from.bytes().start),
                    _ => (to.buffer, to.bytes().start),
                });
                return Ok(None);
            }
            Applier::Function => return Ok(Some(application)),
        };
        [call.arguments.inputs[position], call.arguments.outputs[0]] = [from, to];
        call.lower(program).map(|()| None)
    }

    /// Whether it was made for vectors like this one.
    pub(super) fn suits(&self, Flat { values, structure }: &Flat<'_, T>) -> bool {
        self.device == *values.device()
            && self.layout.shape[..] == *values.shape()
            && self.structure.as_ref() == *structure
    }

    pub(super) fn len(&self) -> usize {
        self.geometry.len
    }

    pub(super) fn script(&self) -> Script {
        Script {
            geometry: self.geometry,
            gains: self.gains,
            lines: Vec::new(),
        }
    }

    /// How many times a script should run between two convergence checks on the host.
    pub(super) fn runs_per_check(&self, script: &Script) -> usize {
        let mut program = Program::default();
        for line in &script.lines {
            if !matches!(self.lower(line, &mut program), Ok(None)) {
                // A function's cost is unknown, and the caller may be counting the calls.
                return if self.device.is_cpu() { 1 } else { 4 };
            }
        }
        let backend = self.device.backend();
        let seconds: f64 = program
            .steps
            .iter()
            .map(|step| backend.seconds(&step.problem))
            .sum();
        let runs = LAUNCHES_PER_CHECK * backend.launch_seconds() / seconds;
        (runs as usize).clamp(1, MOST_PER_CHECK)
    }

    /// Plans a script, and tunes it if there is a budget for that.
    pub(super) fn compile(&mut self, script: Script, tuning: Option<Duration>) -> Result<Routine> {
        let (mut parts, mut program) = (Vec::new(), Program::default());
        for line in &script.lines {
            if let Some(application) = self.lower(line, &mut program)? {
                parts.push(self.plan(mem::take(&mut program), tuning)?);
                parts.push(Stage::Call(application));
            }
        }
        parts.push(self.plan(program, tuning)?);
        let has_run = false;
        Ok(Routine { parts, has_run })
    }

    fn plan(&mut self, program: Program, tuning: Option<Duration>) -> Result<Stage> {
        let effort = tuning.map_or(self.untuned, |budget| Effort::Tuned { budget });
        let (backend, options) = (self.device.backend(), PlanOptions::new(effort));
        let executable = Executable::new(program, backend, &options, Arrangement::InOrder, None)?;
        let bytes = executable.scratch_bytes();
        if bytes > self.scratch.1 {
            self.scratch = (backend.allocate(bytes, Contents::ForOverwrite)?, bytes);
        }
        Ok(Stage::Program(Box::new(executable), Replays::default()))
    }

    /// Enqueues a routine. `operators` are those that the machine was made with.
    pub(super) fn run(
        &mut self,
        routine: &mut Routine,
        operators: &mut Operators<'_, T>,
    ) -> Result<()> {
        let backend = self.device.backend();
        for part in &mut routine.parts {
            let (executable, replays) = match part {
                Stage::Program(executable, replays) => (executable, replays),
                &mut Stage::Call(Application(operator, from, to)) => {
                    let [from, to] =
                        [from, to].map(|variable| self.geometry.view(variable).bytes());
                    let middle = from.start.max(to.start);
                    let (low, high) = self.vectors.bytes_mut().split_at_mut(middle);
                    let (x, y) = match from.start < to.start {
                        true => (low.slice(from), high.slice(0..to.len())),
                        false => (high.slice(0..from.len()), low.slice(to)),
                    };
                    let (device, layout) = (&self.device, Cow::Borrowed(&self.layout));
                    let x = TensorView::new(device, x.as_bytes(), layout.clone());
                    operators[operator].apply(
                        x,
                        TensorViewMut::new(device, y, layout),
                        self.structure.as_ref(),
                    )?;
                    continue;
                }
            };
            let inputs = Vec::from_iter(operators.iter().flat_map(Operator::inputs));
            let mut memory = RunMemory {
                inputs: &|index| inputs[index].bytes.clone(),
                outputs: &mut [self.vectors.bytes_mut(), self.scalars.storage.bytes_mut()],
                parameters: &[],
                scratch: self.scratch.0.bytes_mut(),
            };
            match routine.has_run {
                true => executable.replay(backend, &mut memory, replays, false)?,
                false => executable.run(backend, &mut memory, false, None)?,
            }
        }
        routine.has_run = true;
        Ok(())
    }

    pub(super) fn view(&self, vector: Variable) -> TensorView<'_, T> {
        let bytes = self
            .vectors
            .bytes()
            .slice(self.geometry.view(vector).bytes());
        TensorView::new(&self.device, bytes, Cow::Borrowed(&self.layout))
    }

    /// Copies a tensor into a vector. One with fewer axes is repeated along the last ones.
    pub(super) fn load(&mut self, vector: Variable, from: TensorView<'_, T>) -> Result<()> {
        let mut shape = from.shape().to_vec();
        shape.resize(self.layout.shape.len(), 1);
        let from = from.reshape(shape)?.broadcast(&self.layout.shape)?;
        let bytes = self
            .vectors
            .bytes_mut()
            .slice(self.geometry.view(vector).bytes());
        let to = TensorViewMut::new(&self.device, bytes, Cow::Borrowed(&self.layout));
        { to }.assign(from)
    }

    /// Waits for the device, and gives every scalar.
    pub(super) fn read_scalars(&self) -> Result<Vec<Complex64>> {
        Ok(self
            .scalars
            .to_vec()?
            .into_iter()
            .map(T::to_complex)
            .collect())
    }

    /// Sets the scalars from `first` on.
    pub(super) fn write_scalars(
        &mut self,
        first: usize,
        values: impl IntoIterator<Item: Into<Complex64>>,
    ) -> Result<()> {
        let values = values
            .into_iter()
            .map(|value| T::from_complex(value.into()));
        let values: Vec<T> = values.collect();
        let bytes = self
            .geometry
            .view(Variable::Scalars(first, values.len()))
            .bytes();
        let to = self.scalars.storage.bytes_mut().slice(bytes);
        self.device
            .backend()
            .upload(bytemuck::cast_slice(&values), to)
    }
}
