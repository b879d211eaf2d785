//! An einsum that is planned once and run many times.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use super::compile::{Compiled, check_devices};
use super::fit::Memo;
use super::signature::{Call, Factors, PLAIN};
use super::sparse::check_result;
use crate::backend::{Contents, Effort, Storage, Version};
use crate::operand::{Destination, Inputs};
use crate::sparse::Pattern;
use crate::{
    AsOperand, DType, Device, Einsum, Element, Error, Order, Result, SparseMatrix, Tensor,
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
    untyped: Untyped,
    element: PhantomData<T>,
}

struct Untyped {
    einsum: Einsum,
    device: Device,
    /// The one that ran last comes first. Never empty.
    variants: Vec<(Compiled, Memo)>,
    /// What each constant operand held in the last run.
    constants: Vec<Option<Version>>,
    scratch: Storage,
    scratch_bytes: usize,
}

impl<T: Element> EinsumPlan<T> {
    pub(super) fn new(einsum: &Einsum, inputs: &dyn Inputs) -> Result<Self> {
        Ok(Self {
            untyped: Untyped::new(einsum, T::DTYPE, inputs)?,
            element: PhantomData,
        })
    }

    /// Computes a new tensor, on the stream of the first operand.
    pub fn run<O: AsOperand<Element = T>>(
        &mut self,
        operands: impl AsRef<[O]>,
    ) -> Result<Tensor<T>> {
        let operands = operands.as_ref();
        let device = self.untyped.einsum.request().device(&operands)?;
        check_result(self.untyped.current().pattern.as_ref(), None)?;
        let layout = self.untyped.current().result.clone();
        let mut result = Tensor::allocate(device, layout, Contents::ForOverwrite)?;
        self.run_into(operands, &mut result)?;
        Ok(result)
    }

    /// `out = einsum(operands)`, on the stream of `out`, which is a `&mut Tensor` or a writable view.
    ///
    /// On a CUDA device this neither allocates device memory nor waits, and the steps before the
    /// last replay as a CUDA graph. On the CPU, only the thread pool and the
    /// matrix-product library allocate, and only for large steps.
    pub fn run_into<'o, O: AsOperand<Element = T>>(
        &mut self,
        operands: impl AsRef<[O]>,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        self.untyped.run(
            T::DTYPE,
            &operands.as_ref(),
            out.into().destination(),
            PLAIN,
            None,
        )
    }

    /// `out = alpha · einsum(operands) + beta · out`. If `beta` is zero, `out` is not read.
    pub fn run_scaled_into<'o, O: AsOperand<Element = T>>(
        &mut self,
        alpha: T::Scalar,
        operands: impl AsRef<[O]>,
        beta: T::Scalar,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        let factors = [alpha.to_complex(), beta.to_complex()];
        self.untyped.run(
            T::DTYPE,
            &operands.as_ref(),
            out.into().destination(),
            factors,
            None,
        )
    }

    /// `out` = what these slices add to the result, so the outputs of ranges that cover
    /// `0..plan.slices()` sum to the einsum. Any process with the same plan can run any range.
    pub fn run_slices_into<'o, O: AsOperand<Element = T>>(
        &mut self,
        slices: Range<u64>,
        operands: impl AsRef<[O]>,
        out: impl Into<TensorViewMut<'o, T>>,
    ) -> Result<()> {
        if slices.start > slices.end || slices.end > self.slices() {
            return Err(Error::Shape(format!(
                "there are no slices {slices:?} in a plan of {}",
                self.slices()
            )));
        }
        self.untyped.run(
            T::DTYPE,
            &operands.as_ref(),
            out.into().destination(),
            PLAIN,
            Some(slices),
        )
    }

    /// How many slices the [memory limit](Einsum::memory_limit) takes: 1 if there is none.
    pub fn slices(&self) -> u64 {
        self.untyped.current().work.slices()
    }

    #[cfg(feature = "mpi")]
    pub(super) fn slicing(&self) -> &crate::order::Slicing {
        &self.untyped.current().slicing
    }

    /// The device that the plan is for.
    pub fn device(&self) -> &Device {
        &self.untyped.device
    }

    /// The operands, the result and the scratch together: all the device memory of a run.
    pub fn peak_bytes(&self) -> usize {
        self.untyped
            .current()
            .given_bytes
            .saturating_add(self.scratch_bytes())
    }

    /// Whether the result is a sparse matrix, which takes [`run_sparse`](Self::run_sparse).
    pub fn has_sparse_result(&self) -> bool {
        self.untyped.current().pattern.is_some()
    }

    /// Computes a new sparse matrix, as [`Einsum::run_sparse`] does.
    pub fn run_sparse<O: AsOperand<Element = T>>(
        &mut self,
        operands: impl AsRef<[O]>,
    ) -> Result<SparseMatrix<T>> {
        let operands = operands.as_ref();
        let device = self.untyped.einsum.request().device(&operands)?;
        let mut result = self.untyped.current().sparse_result(device)?;
        self.run_sparse_into(operands, &mut result)?;
        Ok(result)
    }

    /// Replaces the values of a matrix that [`run_sparse`](Self::run_sparse) gave, without allocating.
    pub fn run_sparse_into<O: AsOperand<Element = T>>(
        &mut self,
        operands: impl AsRef<[O]>,
        out: &mut SparseMatrix<T>,
    ) -> Result<()> {
        check_result(self.untyped.current().pattern.as_ref(), Some(out.pattern()))?;
        self.untyped
            .run(T::DTYPE, &operands.as_ref(), out.destination(), PLAIN, None)
    }

    /// The shape of the result.
    pub fn output_shape(&self) -> &[usize] {
        let Compiled {
            pattern, result, ..
        } = self.untyped.current();
        pattern.as_ref().map_or(&result.shape, Pattern::axes)
    }

    /// The order of contraction in opt_einsum's form, as [`Order::Path`] takes it.
    pub fn path(&self) -> Vec<Vec<usize>> {
        self.untyped.current().path.positions()
    }

    /// The real floating-point operations of a run. A multiply-add is 2, or 8 when it is complex.
    pub fn flops(&self) -> f64 {
        self.untyped.current().work.flops()
    }

    /// The memory that the plan holds on its device, for intermediate results and workspace.
    pub fn scratch_bytes(&self) -> usize {
        self.untyped.scratch_bytes
    }
}

impl Untyped {
    fn new(einsum: &Einsum, dtype: DType, inputs: &dyn Inputs) -> Result<Self> {
        let request = einsum.request();
        let device = request.device(inputs)?;
        check_devices(device, inputs)?;
        let compiled = request.compile(
            device,
            &Call::allocating(dtype, inputs),
            Effort::Reused,
            None,
        )?;
        let scratch_bytes = compiled.work.scratch_bytes();
        // Other layouts of the operands follow the same path, without another search.
        let order = match &einsum.settings.order {
            Order::Search { .. } => Order::Path(compiled.path.positions()),
            other => other.clone(),
        };
        Ok(Self {
            einsum: einsum.clone().order(order),
            device: device.clone(),
            variants: vec![(compiled, Memo::default())],
            constants: vec![None; einsum.settings.constants.len()],
            scratch: device
                .backend()
                .allocate(scratch_bytes, Contents::ForOverwrite)?,
            scratch_bytes,
        })
    }

    fn current(&self) -> &Compiled {
        &self.variants[0].0
    }

    fn run(
        &mut self,
        dtype: DType,
        inputs: &dyn Inputs,
        out: Destination<'_>,
        factors: Factors,
        slices: Option<Range<u64>>,
    ) -> Result<()> {
        self.device.check_holds(out.device)?;
        check_devices(&self.device, inputs)?;
        let call = Call::writing(dtype, inputs, &out, factors);
        if !self.current().signature.admits(&call) {
            self.switch_variant(&call)?;
        }
        let (compiled, memo) = &mut self.variants[0];
        let constants = self.einsum.settings.constants.iter();
        let constants = constants.filter(|&&operand| operand < inputs.count());
        for (&operand, last) in constants.zip(&mut self.constants) {
            let version = out.device.backend().version(&inputs.at(operand).bytes);
            if version.is_none() || version != *last {
                (*last, memo.primed) = (version, None);
            }
        }
        let slices = slices.unwrap_or_else(|| 0..compiled.work.slices());
        self.einsum.request().execute(
            compiled,
            (inputs, out, factors),
            slices,
            self.scratch.bytes_mut(),
            Some(memo),
        )
    }

    /// Brings a variant that suits the call to the front, planning it if there is none.
    #[cold]
    fn switch_variant(&mut self, call: &Call<'_>) -> Result<()> {
        // Another variant is about to use the scratch.
        self.variants[0].1.primed = None;
        if let Some(found) = self
            .variants
            .iter()
            .position(|(variant, _)| variant.signature.admits(call))
        {
            self.variants[..=found].rotate_right(1);
            return Ok(());
        }
        let planned = self.current().signature.inputs.iter();
        for (index, (planned, given)) in planned.zip(call.inputs.iter()).enumerate() {
            if planned.pattern.as_ref() != given.pattern() {
                return Err(Error::Sparse(format!(
                    "operand {index} does not share the indices that the plan is for; `with_values` makes a matrix that does"
                )));
            }
            let planned = &planned.layout.shape;
            if *planned != given.layout.shape {
                return Err(Error::Shape(format!(
                    "operand {index} has shape {:?}, but the plan is for {planned:?}",
                    given.layout.shape
                )));
            }
        }

        let like = self.einsum.settings.memory_limit.and(Some(self.current()));
        let compiled = self
            .einsum
            .request()
            .compile(&self.device, call, Effort::Reused, like)?;
        let bytes = compiled.work.scratch_bytes();
        if bytes > self.scratch_bytes {
            self.scratch = self
                .device
                .backend()
                .allocate(bytes, Contents::ForOverwrite)?;
            self.scratch_bytes = bytes;
            // Graphs would keep the old scratch alive.
            self.variants
                .iter_mut()
                .for_each(|(_, memo)| *memo = Memo::default());
        }
        self.variants.truncate(VARIANTS - 1);
        self.variants.insert(0, (compiled, Memo::default()));
        Ok(())
    }
}

/// The einsum that was planned, with the path that any search found.
impl<T> AsRef<Einsum> for EinsumPlan<T> {
    fn as_ref(&self) -> &Einsum {
        &self.untyped.einsum
    }
}

impl<T: Element> fmt::Display for EinsumPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Untyped {
            einsum,
            device,
            scratch_bytes,
            ..
        } = &self.untyped;
        writeln!(f, "{einsum} in {} on {device}", T::DTYPE)?;
        writeln!(f, "{}", self.untyped.current().work.steps())?;
        if self.slices() > 1 {
            write!(f, "{} slices, ", self.slices())?;
        }
        write!(
            f,
            "{:.2e} flops, {scratch_bytes} bytes of scratch, {} at the peak",
            self.flops(),
            self.peak_bytes()
        )
    }
}

impl<T: Element> fmt::Debug for EinsumPlan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
