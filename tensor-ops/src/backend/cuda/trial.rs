//! Runs plans on scratch operands, to check and time them.

#![allow(unsafe_code, reason = "launches the kernel of compare.cu")]

use cuda_safe::{Buffer, Grid, Stream};
use num_complex::Complex64;

use super::compile::Kernels;
use super::generate::{KernelSource, SCALARS};
use super::{CudaPlan, Memory, with_element};
use crate::base::Scalar;
use crate::ir::problem::{Problem, Strided};
use crate::{DType, Element, Result};

/// Data repeats with these periods in turn, so that no two operands or tiles hold the same values.
const PERIODS: [usize; 4] = [65_521, 65_519, 65_497, 65_479];

pub(super) struct Trial<'a> {
    stream: &'a Stream,
    inputs: Vec<Buffer<u8>>,
    outputs: Vec<(DType, Buffer<u8>)>,
    /// The outputs of the first plan that was checked.
    expected: Option<Vec<Buffer<u8>>>,
    workspace: Buffer<u8>,
    /// The usual size of a sum's terms added at random.
    typical: f64,
    /// The least relative difference to allow. Products of FP8 keep about 14 bits.
    leeway: f64,
}

/// Fills `buffer` with values in (-1, 1) of 8 bits each. Every type and precision holds them and
/// their products exactly, so right results differ only by the rounding of sums.
fn fill(stream: &Stream, buffer: &mut Buffer<u8>, dtype: DType, seed: usize) -> Result<()> {
    let mut state = seed as u64;
    let mut random = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        f64::from((state >> 56) as i8) / 128.0
    };
    let values = (0..PERIODS[seed % PERIODS.len()].min(buffer.len() / dtype.size()))
        .map(|_| Complex64::new(random(), random()));
    let bytes: Vec<u8> = with_element!(dtype, T => bytemuck::cast_slice(&values.map(T::from_complex).collect::<Vec<_>>()).to_vec());
    stream.upload(&bytes, buffer.view_mut().slice(..bytes.len())?)?;
    repeat(stream, buffer, bytes.len())
}

/// Repeats the first `filled` bytes through the whole buffer.
fn repeat(stream: &Stream, buffer: &mut Buffer<u8>, mut filled: usize) -> Result<()> {
    while filled < buffer.len() {
        let (done, rest) = buffer.view_mut().split_at(filled)?;
        let count = filled.min(rest.len());
        stream.copy(done.view().slice(..count)?, rest.slice(..count)?)?;
        filled += count;
    }
    Ok(())
}

impl<'a> Trial<'a> {
    pub(super) fn new(stream: &'a Stream, problem: &Problem) -> Result<Self> {
        let (extents, operands) = problem.modes();
        let (inputs, outputs) = operands.split_at(problem.input_count());
        let summed = |mode: &usize| outputs.iter().any(|output| output.strides[*mode] == 0);
        let terms = (0..extents.len())
            .filter(summed)
            .map(|mode| extents[mode] as f64);
        let arrays = |operands: &[&Strided]| -> Vec<_> {
            operands
                .iter()
                .map(|operand| (operand.dtype, operand.span(extents)))
                .collect()
        };
        Self::over(stream, &arrays(inputs), &arrays(outputs), terms.product())
    }

    /// Operands of these types and lengths, where each result is a sum of about `terms` terms.
    pub(super) fn over(
        stream: &'a Stream,
        inputs: &[(DType, usize)],
        outputs: &[(DType, usize)],
        terms: f64,
    ) -> Result<Self> {
        let allocate =
            |&(dtype, len): &(DType, usize)| Buffer::for_overwrite(stream, len * dtype.size());
        let mut trial = Self {
            stream,
            inputs: inputs.iter().map(allocate).collect::<Result<_, _>>()?,
            outputs: outputs
                .iter()
                .map(|output| Ok((output.0, allocate(output)?)))
                .collect::<Result<_>>()?,
            expected: None,
            workspace: Buffer::for_overwrite(stream, 0)?,
            typical: terms.sqrt() / 3.0,
            leeway: if inputs.iter().any(|own| own.0.is_fp8()) {
                4e-3
            } else {
                0.0
            },
        };
        for (seed, (buffer, input)) in trial.inputs.iter_mut().zip(inputs).enumerate() {
            fill(stream, buffer, input.0, seed)?;
        }
        Ok(trial)
    }

    fn run(&mut self, plan: &CudaPlan) -> Result<()> {
        if self.workspace.len() < plan.workspace_bytes() {
            self.workspace = Buffer::for_overwrite(self.stream, plan.workspace_bytes())?;
        }
        // Alpha is usually one. A beta of a half keeps repeated runs bounded.
        let mut scalars = [Scalar::F32(0.5); SCALARS];
        scalars[0] = Scalar::ONE;
        let memory = Memory {
            inputs: self.inputs.iter().map(Buffer::view).collect(),
            outputs: self
                .outputs
                .iter_mut()
                .map(|(_, buffer)| buffer.view_mut())
                .collect(),
            workspace: self.workspace.view_mut(),
        };
        plan.execute(self.stream, memory, &scalars)
    }

    /// Runs `plan` over outputs that hold a known value, and says whether it leaves in them what
    /// the first plan did, gaps included. Without `kernels` there is nothing to compare with.
    pub(super) fn agrees(&mut self, plan: &CudaPlan, kernels: Option<&Kernels>) -> Result<bool> {
        for (_, buffer) in &mut self.outputs {
            // This byte makes a modest number in every type.
            self.stream.fill_bytes(buffer, 0x3f)?;
        }
        self.run(plan)?;
        let Some(expected) = &self.expected else {
            let copies = self
                .outputs
                .iter()
                .map(|(_, buffer)| Buffer::from_view(self.stream, buffer));
            self.expected = Some(copies.collect::<Result<_, _>>()?);
            return Ok(true);
        };
        let Some(kernels) = kernels else {
            return Ok(true);
        };
        for ((dtype, actual), expected) in self.outputs.iter().zip(expected) {
            let (kernel, mut largest) = (
                kernels.get(&KernelSource::compare(*dtype))?,
                Buffer::<f32>::zeroed(self.stream, 2)?,
            );
            let mut launch = kernel.on(self.stream)?;
            launch
                .read(actual)?
                .read(expected)?
                .value((actual.len() / dtype.size()) as u64)?
                .write(&mut largest)?;
            // SAFETY: both arrays hold that many aligned elements of the kernel's type. It writes
            // only the two words of `largest`, atomically, and has 256 threads a block.
            unsafe { launch.launch(Grid::linear(2048, 256)) }?;
            drop(launch);
            let largest = largest.to_vec(self.stream)?;
            let tolerance = match dtype {
                DType::F8E4M3 | DType::F8E5M2 => 0.25,
                DType::F16 | DType::Bf16 => 2e-2,
                DType::F32 | DType::C64 => 1e-4,
                DType::F64 | DType::C128 => 1e-11,
                DType::I64 | DType::I32 | DType::U8 | DType::Bool => 0.0,
            };
            let close = f64::from(largest[0])
                <= self.leeway.max(tolerance) * self.typical.max(largest[1].into());
            if !close {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Makes `plan`'s result the one that others must match.
    pub(super) fn expect(&mut self, plan: &CudaPlan) -> Result<()> {
        let earlier = self.expected.take();
        let outcome = self.agrees(plan, None);
        self.expected = self.expected.take().or(earlier);
        outcome.map(drop)
    }

    /// The seconds that one run takes, from as many runs as fill about `span` seconds.
    pub(super) fn time(&mut self, plan: &CudaPlan, span: f64) -> Result<f64> {
        let once = self.batch(plan, 1)?;
        match (span / once.max(2e-6)) as usize {
            0 | 1 => Ok(once),
            runs => self.batch(plan, runs),
        }
    }

    fn batch(&mut self, plan: &CudaPlan, runs: usize) -> Result<f64> {
        if runs > 1 {
            // The clock starts behind this run, so the host's lead-in is not counted.
            self.run(plan)?;
        }
        let start = self.stream.record()?;
        (0..runs).try_for_each(|_| self.run(plan))?;
        Ok(self.stream.record()?.elapsed_since(&start)?.as_secs_f64() / runs as f64)
    }
}
