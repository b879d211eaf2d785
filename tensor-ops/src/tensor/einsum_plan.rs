//! An einsum that is planned once and run many times.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use super::eager::{Eager, arguments};
use super::operand::{Destination, Inputs, List};
use crate::backend::{Contents, Effort, RunMemory, Storage, Version};
use crate::base::Scalar;
use crate::ops::Op;
use crate::ops::contract::{AlphaBeta, Contract, PLAIN, Planned, RunState, Scaling, check_result};
use crate::{
    Device, Einsum, Element, OperandKind, Operands, Order, Result, SparseMatrix, Tensor,
    TensorViewMut,
};

/// How many ways of laying out the operands one plan remembers.
const VARIANTS: usize = 16;

/// An [`Einsum`] for given shapes on one device, with the memory for its intermediate results.
///
/// It starts out ready for the operands that it was planned with, a packed output and a beta of
/// zero. Other strides, a lower alignment or another kind of scaling are planned on first use and
/// remembered. Other shapes, or another device, are an error.
///
/// Displaying it gives a table of its steps, with their routes and flops.
///
/// ```
/// # use tensor_ops::{Device, Einsum, Tensor};
/// let device = Device::best();
/// let swap = Tensor::from_slice(&device, [2, 2], &[0.0, 1.0, 1.0, 0.0])?;
/// let mut x = Tensor::from_slice(&device, [2], &[3.0, 4.0])?;
/// let mut y = Tensor::zeros(&device, [2])?;
/// let mut plan = Einsum::new("ij,j->i")?.plan([&swap, &x])?;
/// for _ in 0..3 {
///     plan.run_into([&swap, &x], &mut y)?;
///     std::mem::swap(&mut x, &mut y);
/// }
/// assert_eq!(x.to_vec()?, [4.0, 3.0]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
pub struct EinsumPlan<T> {
    einsum: Einsum,
    device: Device,
    /// The one that ran last comes first. Never empty.
    variants: Vec<(Planned, RunState)>,
    /// What each constant operand held in the last run.
    constants: Vec<Option<Version>>,
    scratch: Storage,
    scratch_bytes: usize,
    element: PhantomData<T>,
}

impl<T: Element> EinsumPlan<T> {
    pub(super) fn new(einsum: &Einsum, inputs: &dyn Inputs) -> Result<Self> {
        let (device, backend) = (inputs.device(), inputs.device().backend());
        (inputs.iter()).try_for_each(|input| device.check_holds(input.device))?;
        let op = Contract::new(einsum.clone(), Scaling::new(inputs.count(), PLAIN));
        let planned = op.plan(&arguments(inputs, None), backend, Effort::Reused, None)?;
        let (mut einsum, scratch_bytes) = (op.einsum, planned.work.scratch_bytes());
        if let Order::Search { .. } = einsum.settings.order {
            // Other layouts of the operands follow the same path, without another search.
            einsum.settings.order = Order::Path(planned.path.positions());
        }
        Ok(Self {
            constants: vec![None; einsum.settings.constants.len()],
            einsum,
            device: device.clone(),
            variants: vec![(planned, RunState::default())],
            scratch: backend.allocate(scratch_bytes, Contents::ForOverwrite)?,
            scratch_bytes,
            element: PhantomData,
        })
    }

    /// Computes a new tensor, on the stream of the first operand.
    pub fn run<O: OperandKind<Element = T>>(
        &mut self,
        operands: impl Operands<O>,
    ) -> Result<Tensor<T>> {
        let (inputs, planned) = (List::of(&operands), &self.current().result);
        check_result(planned.pattern.as_ref(), None)?;
        let (device, layout) = (self.stream_of(&inputs), planned.layout.clone());
        let mut result = Tensor::allocate(device, layout, Contents::ForOverwrite)?;
        self.execute(&inputs, result.view_mut().destination(), PLAIN, None)?;
        Ok(result)
    }

    /// `out = einsum(operands)`, on the stream of `out`, which is a `&mut Tensor` or a writable view.
    ///
    /// On a CUDA device this neither allocates device memory nor waits, and the steps before the
    /// last replay as a CUDA graph. On the CPU, only the thread pool and the
    /// matrix-product library allocate, and only for large steps.
    pub fn run_into<'o, O: OperandKind<Element = T>>(
        &mut self,
        operands: impl Operands<O>,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        self.execute(&List::of(&operands), out.into().destination(), PLAIN, None)
    }

    /// `out = alpha · einsum(operands) + beta · out`. If `beta` is zero, `out` is not read.
    pub fn run_scaled_into<'o, O: OperandKind<Element = T>>(
        &mut self,
        alpha: T::Scalar,
        operands: impl Operands<O>,
        beta: T::Scalar,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        let (inputs, factors) = (List::of(&operands), [alpha, beta].map(Scalar::of));
        self.execute(&inputs, out.into().destination(), factors, None)
    }

    /// `out` = what these slices add to the result, so the outputs of ranges that cover
    /// `0..plan.slices()` sum to the einsum. Any process with the same plan can run any range.
    pub fn run_slices_into<'o, O: OperandKind<Element = T>>(
        &mut self,
        slices: Range<u64>,
        operands: impl Operands<O>,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        if slices.start > slices.end || slices.end > self.slices() {
            bail!(Shape: "there are no slices {slices:?} in a plan of {}", self.slices());
        }
        let inputs = List::of(&operands);
        self.execute(&inputs, out.into().destination(), PLAIN, Some(slices))
    }

    /// How many slices the [memory limit](Einsum::memory_limit) takes: 1 if there is none.
    pub fn slices(&self) -> u64 {
        self.current().work.slices()
    }

    /// The device that the plan is for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The operands, the result and the scratch together: all the device memory of a run.
    pub fn peak_bytes(&self) -> usize {
        let given = self.current().signature.given_bytes();
        given.saturating_add(self.scratch_bytes)
    }

    /// Whether the result is a sparse matrix, which takes [`run_sparse`](Self::run_sparse).
    pub fn has_sparse_result(&self) -> bool {
        self.current().result.pattern.is_some()
    }

    /// Computes a new sparse matrix, as [`Einsum::run_sparse`] does.
    pub fn run_sparse<O: OperandKind<Element = T>>(
        &mut self,
        operands: impl Operands<O>,
    ) -> Result<SparseMatrix<T>> {
        let inputs = List::of(&operands);
        let mut result = SparseMatrix::for_result(self.stream_of(&inputs), &self.current().result)?;
        self.execute(&inputs, result.destination(), PLAIN, None)?;
        Ok(result)
    }

    /// Replaces the values of a matrix that [`run_sparse`](Self::run_sparse) gave, without allocating.
    pub fn run_sparse_into<O: OperandKind<Element = T>>(
        &mut self,
        operands: impl Operands<O>,
        out: &mut SparseMatrix<T>,
    ) -> Result<()> {
        self.execute(&List::of(&operands), out.destination(), PLAIN, None)
    }

    /// The shape of the result.
    pub fn output_shape(&self) -> &[usize] {
        self.current().result.shape()
    }

    /// The order of contraction in opt_einsum's form, as [`Order::Path`] takes it.
    pub fn path(&self) -> Vec<Vec<usize>> {
        self.current().path.positions()
    }

    /// The real floating-point operations of a run. A multiply-add is 2, or 8 when it is complex.
    pub fn flops(&self) -> f64 {
        self.current().work.flops()
    }

    /// The memory that the plan holds on its device, for intermediate results and workspace.
    pub fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }

    pub(super) fn current(&self) -> &Planned {
        &self.variants[0].0
    }

    /// The device of the first operand, if there is one.
    fn stream_of<'a>(&'a self, inputs: &'a dyn Inputs) -> &'a Device {
        let first = inputs.iter().next();
        first.map_or(&self.device, |first| first.device)
    }

    pub(super) fn execute(
        &mut self,
        inputs: &dyn Inputs,
        out: Destination<'_>,
        factors: AlphaBeta,
        slices: Option<Range<u64>>,
    ) -> Result<()> {
        (inputs.iter()).try_for_each(|input| self.device.check_holds(input.device))?;
        self.device.check_writes(out.device)?;
        check_result(self.current().result.pattern.as_ref(), out.pattern)?;
        let scaling = Scaling::new(inputs.count(), factors);
        let suits = |(Planned { signature, .. }, _): &(Planned, RunState)| {
            signature.scaling == scaling
                && signature.inputs.len() == inputs.count()
                && out.as_input().suits(&signature.output)
                && (inputs.iter().zip(&signature.inputs)).all(|(input, own)| input.suits(own))
        };
        let found = self.variants.iter().position(suits);
        if found != Some(0) {
            // Another variant is about to use the scratch.
            self.variants[0].1.primed = None;
            match found {
                Some(found) => self.variants[..=found].rotate_right(1),
                None => self.add_variant(inputs, &out, scaling)?,
            }
        }
        let (Planned { work, .. }, state) = &mut self.variants[0];
        for (&operand, last) in (self.einsum.settings.constants.iter()).zip(&mut self.constants) {
            let version = out.device.backend().version(&inputs.at(operand).bytes);
            if version.is_none() || version != *last {
                (*last, state.primed) = (version, None);
            }
        }
        let slices = slices.unwrap_or_else(|| 0..work.slices());
        if slices.is_empty() {
            return Eager::op(&Op::fill(out.dtype), &[], &[Scalar::ZERO]).write(out);
        }
        let (backend, report) = (out.device.backend(), self.einsum.report());
        let mut memory = RunMemory {
            inputs: &|index| inputs.at(index).bytes,
            outputs: &mut [out.bytes],
            parameters: &factors,
            scratch: self.scratch.bytes_mut(),
        };
        let report = report.as_ref().map(|report| report as _);
        work.run(backend, &mut memory, slices, Some(state), report)
    }

    /// Plans for other strides, alignments or scale factors, and puts that variant first.
    #[cold]
    fn add_variant(
        &mut self,
        inputs: &dyn Inputs,
        out: &Destination<'_>,
        scaling: Scaling,
    ) -> Result<()> {
        let planned = self.current().signature.inputs.iter();
        for (index, (planned, given)) in planned.zip(inputs.iter()).enumerate() {
            if planned.pattern.as_ref() != given.pattern() {
                bail!(Sparse: "operand {index} has entries at other places than the plan is for");
            }
            let (planned, given) = (&planned.layout.shape[..], &given.layout.shape[..]);
            if planned != given {
                bail!(ShapeMismatch { expected: planned, found: given }:
                    "operand {index} has shape {given:?}, but the plan is for {planned:?}");
            }
        }

        let like = self.einsum.settings.memory_limit.and(Some(self.current()));
        let op = Contract::new(self.einsum.clone(), scaling);
        let backend = self.device.backend();
        let compiled = op.plan(&arguments(inputs, Some(out)), backend, Effort::Reused, like)?;
        let bytes = compiled.work.scratch_bytes();
        if bytes > self.scratch_bytes {
            self.scratch = backend.allocate(bytes, Contents::ForOverwrite)?;
            self.scratch_bytes = bytes;
            // Graphs would keep the old scratch alive.
            for (_, state) in &mut self.variants {
                *state = RunState::default();
            }
        }
        self.variants.truncate(VARIANTS - 1);
        self.variants.insert(0, (compiled, RunState::default()));
        Ok(())
    }
}

/// The einsum that was planned, with the path that any search found.
impl<T> AsRef<Einsum> for EinsumPlan<T> {
    fn as_ref(&self) -> &Einsum {
        &self.einsum
    }
}

impl<T: Element> fmt::Display for EinsumPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} in {} on {}", self.einsum, T::DTYPE, self.device)?;
        writeln!(f, "{}", self.current().work.steps())?;
        if self.slices() > 1 {
            write!(f, "{} slices, ", self.slices())?;
        }
        let (flops, scratch, peak) = (self.flops(), self.scratch_bytes, self.peak_bytes());
        write!(f, "{flops:.2e} flops, {scratch} bytes of scratch, ")?;
        write!(f, "{peak} at the peak")
    }
}

impl<T: Element> fmt::Debug for EinsumPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
