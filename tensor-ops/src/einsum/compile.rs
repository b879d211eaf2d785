//! Takes a call through binding, ordering, lowering and planning, and runs one-shot calls.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::Duration;

use super::bind::Bound;
use super::expression::Expression;
use super::fit::{Job, Memo, Work};
use super::lower::Lowering;
use super::signature::{Call, Factors, PLAIN, Signature};
use super::sparse::check_result;
use crate::backend::{Bindings, BytesMut, Contents, Effort, PlanOptions};
use crate::layout::Layout;
use crate::operand::{Destination, Inputs};
use crate::order::{Path, Slicing};
use crate::program::{Executable, Key};
use crate::sparse::Pattern;
use crate::{DType, Device, Element, Error, Objective, Order, Precision, Result, Route, Tensor};

/// The choices that shape a plan.
#[derive(Clone, Debug, Default, Hash)]
pub(super) struct Settings {
    pub(super) precision: Precision,
    pub(super) route: Route,
    pub(super) order: Order,
    pub(super) objective: Objective,
    /// The time to spend on the whole program.
    pub(super) tuning: Option<Duration>,
    pub(super) deterministic: bool,
    pub(super) memory_limit: Option<usize>,
    /// The positions of operands whose values seldom change.
    pub(super) constants: Vec<usize>,
}

/// An einsum for one signature on one device.
pub(super) struct Compiled {
    pub(super) signature: Signature,
    /// The layout of a new result.
    pub(super) result: Layout,
    /// That of a sparse result, whose values `result` then describes.
    pub(super) pattern: Option<Pattern>,
    pub(super) path: Path,
    pub(super) slicing: Slicing,
    pub(super) work: Work,
    /// Of the operands and the output.
    pub(super) given_bytes: usize,
}

/// An expression, which is parsed only if its program is not in the cache.
#[derive(Clone, Copy, Hash)]
pub(super) enum Source<'a> {
    Text(&'a str),
    Parsed(&'a Expression),
}

/// Everything about an einsum except its operands.
pub(super) struct Request<'a> {
    pub(super) source: Source<'a>,
    pub(super) settings: &'a Settings,
    pub(super) progress: Option<&'a (dyn Fn(f64) + Sync)>,
    pub(super) watcher: Option<&'a (dyn Fn(f64) -> ControlFlow<()> + Sync)>,
}

impl Request<'_> {
    fn bind(&self, inputs: &dyn Inputs) -> Result<Bound> {
        let shapes: Vec<&[usize]> = inputs.iter().map(|input| input.shape()).collect();
        match self.source {
            Source::Text(text) => Bound::new(&Expression::parse(text)?, &shapes),
            Source::Parsed(expression) => Bound::new(expression, &shapes),
        }
    }

    /// The device of the first operand.
    pub(super) fn device<'a>(&self, inputs: &'a dyn Inputs) -> Result<&'a Device> {
        if inputs.count() == 0 {
            // Every expression has an operand, so this fails.
            self.bind(inputs)?;
        }
        Ok(inputs.at(0).device)
    }

    /// `untuned` is the effort to make unless tuning was asked for. A call that is to slice
    /// `like` an earlier one follows its path too.
    pub(super) fn compile(
        &self,
        device: &Device,
        call: &Call<'_>,
        untuned: Effort,
        like: Option<&Compiled>,
    ) -> Result<Compiled> {
        let bound = self.bind(call.inputs)?;
        if call.inputs.iter().any(|input| input.sparse.is_some()) {
            return self.compile_sparse(device, (call, &bound), untuned);
        }
        let result = Layout::row_major(&bound.output_shape(), call.dtype)?;
        if let Some((layout, _)) = call
            .output
            .filter(|(layout, _)| layout.shape != result.shape)
        {
            return Err(Error::Shape(format!(
                "the result has shape {:?}, but the output has shape {:?}",
                result.shape, layout.shape
            )));
        }
        let signature = Signature::new(call, &result);
        let job = Job {
            bound: &bound,
            signature: &signature,
            settings: self.settings,
        };
        let mut path = like.map_or_else(|| job.order(), |like| Ok(like.path.clone()))?;
        let slicing = like.map(|like| &like.slicing);
        let (work, slicing) =
            job.plan(device.backend(), &mut path, slicing, untuned, self.progress)?;
        let given_bytes = job.given_bytes();
        Ok(Compiled {
            signature,
            result,
            pattern: None,
            path,
            slicing,
            work,
            given_bytes,
        })
    }

    /// Runs some slices in `scratch`, on the stream of `out`.
    #[inline]
    pub(super) fn execute(
        &self,
        compiled: &Compiled,
        (inputs, out, factors): (&dyn Inputs, Destination<'_>, Factors),
        slices: Range<u64>,
        scratch: BytesMut<'_>,
        memo: Option<&mut Memo>,
    ) -> Result<()> {
        check_result(compiled.pattern.as_ref(), out.pattern)?;
        let backend = out.device.backend();
        if slices.is_empty() {
            let (bound, signature) = (self.bind(inputs)?, &compiled.signature);
            let mut lowering = Lowering::new(&bound, signature, Precision::Full);
            lowering.scale(
                &signature.output,
                signature.dtype,
                signature.scaling.accumulate,
            );
            let options = PlanOptions {
                effort: Effort::OneShot,
                route: self.settings.route,
                progress: None,
            };
            let scale = Executable::compile(lowering.program, backend, &options)?;
            return backend.with_scratch(scale.scratch_bytes(), |scratch| {
                scale.run(backend, inputs, &mut [out.bytes], &factors, scratch)
            });
        }
        let report = |done| match self.watcher.map(|watcher| watcher(done)) {
            Some(ControlFlow::Break(())) => Err(Error::Cancelled),
            _ => Ok(()),
        };
        let mut memory = Bindings {
            inputs,
            outputs: &mut [out.bytes],
            parameters: &factors,
            scratch,
        };
        compiled.work.run(
            backend,
            &mut memory,
            slices,
            memo,
            self.watcher.and(Some(&report)),
        )
    }

    /// Runs in the scratch of the output's stream.
    pub(super) fn run_eagerly(
        &self,
        compiled: &Compiled,
        inputs: &dyn Inputs,
        out: Destination<'_>,
        factors: Factors,
    ) -> Result<()> {
        let (backend, work) = (out.device.backend(), &compiled.work);
        backend.with_scratch(work.scratch_bytes(), |scratch| {
            self.execute(
                compiled,
                (inputs, out, factors),
                0..work.slices(),
                scratch,
                None,
            )
        })
    }

    pub(super) fn cached(&self, device: &Device, call: &Call<'_>) -> Result<Arc<Compiled>> {
        check_devices(device, call.inputs)?;
        let mut key = Key::default();
        key.push((self.source, self.settings));
        call.write_key(&mut key);
        let sparse = call.inputs.iter().find_map(|input| input.sparse);
        sparse
            .map_or(device.programs(), |sparse| &sparse.programs)
            .get_or_compile(&key, || self.compile(device, call, Effort::OneShot, None))
    }

    pub(super) fn run<T: Element>(&self, inputs: &dyn Inputs) -> Result<Tensor<T>> {
        let device = self.device(inputs)?;
        let compiled = self.cached(device, &Call::allocating(T::DTYPE, inputs))?;
        check_result(compiled.pattern.as_ref(), None)?;
        let mut result = Tensor::allocate(device, compiled.result.clone(), Contents::ForOverwrite)?;
        self.run_eagerly(&compiled, inputs, result.view_mut().destination(), PLAIN)?;
        Ok(result)
    }

    pub(super) fn run_into(
        &self,
        dtype: DType,
        inputs: &dyn Inputs,
        out: Destination<'_>,
        factors: Factors,
    ) -> Result<()> {
        let compiled = self.cached(out.device, &Call::writing(dtype, inputs, &out, factors))?;
        self.run_eagerly(&compiled, inputs, out, factors)
    }
}

pub(super) fn check_devices(device: &Device, inputs: &dyn Inputs) -> Result<()> {
    inputs
        .iter()
        .try_for_each(|input| device.check_holds(input.device))
}
