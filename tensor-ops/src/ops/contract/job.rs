//! Plans an einsum along its path, in slices if that is what a memory limit takes.

use std::ops::Range;

use super::bind::Bound;
use super::einsum::Settings;
use super::lower::{Lowering, lower_sparse, network};
use super::slices::{Draft, Sliced};
use super::{Einsum, Planned, Scaling, Signature};
use crate::backend::{Backend, Effort, PlanOptions, Replays, RunMemory};
use crate::ir::{Buffer, Pattern, Program};
use crate::ops::{View, check_output};
use crate::order::{Fit, Network, Path, Slicing, find_path, slice};
use crate::runtime::{Arrangement, Executable, Report, STREAMS};
use crate::{Error, Order, Result};

/// All that shapes an einsum's program.
pub(super) struct Job<'a> {
    pub(super) bound: Bound,
    pub(super) signature: Signature,
    pub(super) settings: Settings,
    /// A new result. Only lowering finds that it is sparse.
    pub(super) result: View,
    progress: Option<&'a (dyn Fn(f64) + Send + Sync)>,
}

/// The executables of one call.
pub(crate) enum Work {
    Whole(Box<Executable>),
    Sliced(Box<Sliced>),
}

/// What one run of some [`Work`] leaves for the next, in the same scratch.
#[derive(Default)]
pub(crate) struct RunState {
    replays: Replays,
    /// The part whose products of constant operands the scratch holds.
    pub(crate) primed: Option<usize>,
}

impl<'a> Job<'a> {
    /// Without an `output`, the result is a new tensor.
    pub(super) fn new(
        einsum: &'a Einsum,
        settings: Settings,
        inputs: &[View],
        output: Option<&View>,
        scaling: Scaling,
    ) -> Result<Self> {
        let shapes: Vec<&[usize]> = inputs.iter().map(View::shape).collect();
        let (bound, dtype) = (
            Bound::new(&einsum.expression, &shapes)?,
            settings.fp8_into.unwrap_or(inputs[0].dtype),
        );
        dtype.check_wide("an einsum")?;
        let operands = inputs.len();
        if let Some(operand) = settings.constants.iter().find(|&&at| at >= operands) {
            bail!(Expression:
                "operand {operand} is marked constant, but there are {operands} operand(s)");
        }

        let result = View::packed(Buffer::Output(0), &bound.output_shape(), dtype)?;
        let output = output.unwrap_or(&result).trimmed();
        check_output(result.shape(), output.shape())?;
        let inputs = inputs.iter().map(View::trimmed).collect();
        let signature = Signature::new(dtype, inputs, output, scaling);
        Ok(Self {
            bound,
            signature,
            settings,
            result,
            progress: einsum.progress.as_deref(),
        })
    }

    /// The bytes that the memory limit leaves for scratch.
    fn room(&self) -> Option<usize> {
        let limit = self.settings.memory_limit?;
        Some(limit.saturating_sub(self.signature.given_bytes()))
    }

    fn network(&self) -> Network {
        network(&self.bound, &self.signature)
    }

    pub(super) fn order(&self) -> Result<Path> {
        let (settings, size) = (&self.settings, self.signature.dtype.size());
        let room = self.room().map(|bytes| (bytes / size) as f64);
        find_path(&self.network(), &settings.order, settings.objective, room)
    }

    /// The steps for `out = alpha · einsum + beta · out`.
    pub(super) fn lower(&self, path: &Path) -> Result<Program> {
        let mut lowering = Lowering::new(&self.bound, &self.signature, self.settings.precision);
        lowering.einsum(path, &self.settings.constants)?;
        Ok(lowering.program)
    }

    fn is_sparse(&self) -> bool {
        let inputs = &self.signature.inputs;
        inputs.iter().any(|input| input.pattern.is_some())
    }

    /// Orders and lowers it without slices, and notes whether the result is sparse.
    pub(super) fn lower_whole(&mut self) -> Result<(Program, Path)> {
        if !self.is_sparse() {
            let path = self.order()?;
            return Ok((self.lower(&path)?, path));
        }
        let (program, path, pattern) = lower_sparse(&self.bound, &self.signature, &self.settings)?;
        if let Some(entries) = pattern.as_ref().map(Pattern::len) {
            let values = View::packed(Buffer::Output(0), &[entries], self.signature.dtype)?;
            (self.result, self.signature.output) = (values.clone(), values);
            self.result.pattern = pattern;
        }
        Ok((program, path))
    }

    /// As [`Contract::plan`](super::Contract::plan). An einsum with a sparse operand is never sliced.
    pub(super) fn plan(
        mut self,
        backend: &Backend,
        effort: Effort,
        like: Option<&Planned>,
    ) -> Result<Planned> {
        let (mut path, work, slicing);
        if self.is_sparse() {
            let program;
            (program, path) = self.lower_whole()?;
            (work, slicing) = (self.whole(program, backend, effort)?, Slicing::default());
        } else {
            path = like.map_or_else(|| self.order(), |like| Ok(like.path.clone()))?;
            let earlier = like.map(|like| &like.slicing);
            (work, slicing) = self.plan_along(backend, &mut path, earlier, effort)?;
        }
        Ok(Planned {
            signature: self.signature,
            result: self.result,
            path,
            slicing,
            work,
        })
    }

    /// A `slicing` from an earlier call is kept, so that slices keep their numbers. Without one, a
    /// searched `path` may be replaced.
    pub(super) fn plan_along(
        &self,
        backend: &Backend,
        path: &mut Path,
        slicing: Option<&Slicing>,
        effort: Effort,
    ) -> Result<(Work, Slicing)> {
        let searched = matches!(self.settings.order, Order::Search { .. });
        let slicing = match (slicing, self.settings.memory_limit) {
            (Some(slicing), _) => slicing.clone(),
            (None, Some(limit)) => match self.slicing(backend, path, limit) {
                // Another limit would give another path, so only a fixed path has a least limit.
                Err(Error::MemoryLimit { .. }) if searched => {
                    let objective = self.settings.objective;
                    *path = find_path(&self.network(), &Order::Auto, objective, None)?;
                    self.slicing(backend, path, limit)?
                }
                slicing => slicing?,
            },
            (None, None) => Slicing::default(),
        };

        let work = if slicing.cuts.is_empty() {
            self.whole(self.lower(path)?, backend, effort)?
        } else {
            let draft = Draft::new(self, path, &slicing)?;
            let sliced = draft.compile(backend, &self.options(effort), self.room())?;
            self.within_limit(Work::Sliced(Box::new(sliced)))?
        };
        Ok((work, slicing))
    }

    fn options(&self, effort: Effort) -> PlanOptions<'a> {
        PlanOptions {
            effort: (self.settings.tuning).map_or(effort, |budget| Effort::Tuned { budget }),
            route: self.settings.route,
            progress: self.progress.map(|callback| callback as _),
        }
    }

    /// Plans a program that is not sliced.
    fn whole(&self, program: Program, backend: &Backend, effort: Effort) -> Result<Work> {
        let (room, streams) = (self.room(), Arrangement::Streams(STREAMS));
        let parallel = effort != Effort::OneShot && backend.most_streams() > 1;
        let arrangement = match room {
            None if parallel => streams,
            Some(room)
                if parallel && Executable::least_scratch(&program, backend, streams)? <= room =>
            {
                streams
            }
            _ => Arrangement::InOrder,
        };
        let options = self.options(effort);
        let executable = Executable::new(program, backend, &options, arrangement, room)?;
        self.within_limit(Work::Whole(Box::new(executable)))
    }

    fn within_limit(&self, work: Work) -> Result<Work> {
        let given = self.signature.given_bytes();
        let least = given.saturating_add(work.scratch_bytes());
        match self.settings.memory_limit {
            Some(limit) if limit < least => Err(Error::MemoryLimit { limit, least }),
            _ => Ok(work),
        }
    }

    fn slicing(&self, backend: &Backend, path: &Path, limit: usize) -> Result<Slicing> {
        if path.pairs.is_empty() || self.bound.extents.contains(&0) {
            return Ok(Slicing::default());
        }
        let scratch = |slicing: &Slicing| match slicing.cuts.is_empty() {
            true => Executable::least_scratch(&self.lower(path)?, backend, Arrangement::InOrder),
            false => Draft::new(self, path, slicing)?.least_scratch(backend),
        };
        let peak = |slicing: &Slicing| match scratch(&Draft::evened(slicing, &self.bound.extents)) {
            Err(Error::TooLarge(_)) => Ok(usize::MAX),
            scratch => Ok(scratch?.saturating_add(self.signature.given_bytes())),
        };
        let (objective, countable) = (self.settings.objective, limit.min(usize::MAX - 1));
        match slice(&self.network(), path, objective, countable, peak)? {
            Fit::Within(slicing) => Ok(Draft::evened(&slicing, &self.bound.extents)),
            Fit::Impossible { least: usize::MAX } => {
                bail!(TooLarge: "even a slice of this network")
            }
            Fit::Impossible { least } => Err(Error::MemoryLimit { limit, least }),
        }
    }
}

impl Work {
    pub(crate) fn scratch_bytes(&self) -> usize {
        match self {
            Self::Whole(executable) => executable.scratch_bytes(),
            Self::Sliced(sliced) => sliced.scratch_bytes(),
        }
    }

    pub(crate) fn flops(&self) -> f64 {
        match self {
            Self::Whole(executable) => executable.flops(),
            Self::Sliced(sliced) => sliced.flops(),
        }
    }

    pub(crate) fn slices(&self) -> u64 {
        match self {
            Self::Whole(_) => 1,
            Self::Sliced(sliced) => sliced.count(),
        }
    }

    /// An estimate of the host memory that it holds.
    pub(crate) fn host_bytes(&self) -> usize {
        self.steps().host_bytes()
    }

    /// The steps of the first slice.
    pub(crate) fn steps(&self) -> &Executable {
        match self {
            Self::Whole(executable) => executable,
            Self::Sliced(sliced) => sliced.first(),
        }
    }

    /// Runs some slices, which are at least one. Without a `state` the scratch is for this run only.
    #[inline]
    pub(crate) fn run(
        &self,
        backend: &Backend,
        memory: &mut RunMemory<'_, '_>,
        slices: Range<u64>,
        state: Option<&mut RunState>,
        report: Option<Report<'_>>,
    ) -> Result<()> {
        match (self, state) {
            (Self::Whole(executable), None) => executable.run(backend, memory, false, report),
            (Self::Whole(executable), Some(state)) => {
                let primed = state.primed.take().is_some();
                match report {
                    None => executable.replay(backend, memory, &mut state.replays, primed)?,
                    Some(_) => executable.run(backend, memory, primed, report)?,
                }
                state.primed = Some(0);
                Ok(())
            }
            (Self::Sliced(sliced), None) => sliced.run(backend, memory, slices, &mut None, report),
            (Self::Sliced(sliced), Some(state)) => {
                sliced.run(backend, memory, slices, &mut state.primed, report)
            }
        }
    }
}

/// Fails unless an output is of the result's kind, and has its entries at the same places.
#[inline]
pub(crate) fn check_result(result: Option<&Pattern>, output: Option<&Pattern>) -> Result<()> {
    match (result, output) {
        (None, None) => Ok(()),
        (Some(result), Some(output)) if result == output => Ok(()),
        (None, Some(_)) => Err(Error::needs_sparse_result()),
        (Some(_), None) => bail!(Sparse: "the result of this einsum is sparse; use `run_sparse`, \
            and then `to_dense` if a dense copy is intended"),
        (Some(_), Some(_)) => bail!(Sparse: "the output does not have its entries where the \
            result does; make it with `run_sparse`"),
    }
}
