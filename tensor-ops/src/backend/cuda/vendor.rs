//! The cuTENSOR route, for contractions.

use std::fmt;

use cuda_safe::cutensor::{
    self, Algorithm, CacheMode, ComputeDescriptor, OperationDescriptor, PlanPreference,
    TensorDescriptor, UnaryOp, WorkspacePreference, kind,
};
use cuda_safe::{Element, Result, Stream};
use num_complex::Complex64;
use serde::{Deserialize, Serialize};

use super::{Memory, Shared, with_element};
use crate::base::Scalar;
use crate::ir::problem::{Contraction, Strided};
use crate::{DType, Precision};

/// One of cuTENSOR's ways to compute a contraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Variant {
    Default,
    Patient,
    Ttgt,
    Tgett,
    /// The GETT kernel at this place in cuTENSOR's own ranking.
    Gett(u16),
    /// The default, with at most this many bytes of workspace.
    Within(usize),
}

impl Variant {
    /// Those worth timing after the default.
    pub(super) fn alternatives() -> impl Iterator<Item = Self> {
        let kernels = (0..8).map(Self::Gett);
        [Self::Ttgt, Self::Tgett]
            .into_iter()
            .chain(kernels)
            .chain([Self::Patient])
    }

    fn preference(self) -> PlanPreference {
        // The back end caches whole plans, and cuTENSOR's cache would hand every variant the first.
        let preference = PlanPreference::new().cache_mode(CacheMode::None);
        match self {
            Self::Default | Self::Within(_) => preference,
            Self::Patient => preference.algorithm(Algorithm::DefaultPatient),
            Self::Ttgt => preference.algorithm(Algorithm::Ttgt),
            Self::Tgett => preference.algorithm(Algorithm::Tgett),
            Self::Gett(rank) => preference.algorithm(Algorithm::Gett).kernel_rank(rank),
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::Within(bytes) => write!(f, "default within {bytes} bytes"),
            Self::Patient => f.write_str("patient"),
            Self::Ttgt => f.write_str("TTGT"),
            Self::Tgett => f.write_str("TGETT"),
            Self::Gett(rank) => write!(f, "GETT kernel {rank}"),
        }
    }
}

fn describe(
    shared: &Shared,
    operand: &Strided,
    extents: &[usize],
) -> Result<(TensorDescriptor, Vec<i32>)> {
    let mut modes = Vec::from_iter((0..extents.len()).filter(|&mode| operand.strides[mode] != 0));
    modes.sort_by_key(|&mode| operand.strides[mode]);
    let shape = Vec::from_iter(modes.iter().map(|&mode| extents[mode]));
    let strides = Vec::from_iter(
        modes
            .iter()
            .map(|&mode| operand.strides[mode].unsigned_abs()),
    );
    let data_type = with_element!(floating operand.dtype, T => <T as Element>::DTYPE);
    let tensor = TensorDescriptor::create_with_strides(
        &shared.handle,
        &shape,
        &strides,
        data_type,
        operand.alignment,
    )?;
    Ok((tensor, modes.into_iter().map(|mode| mode as i32).collect()))
}

fn compute_type(problem: &Contraction) -> ComputeDescriptor {
    match (problem.out.dtype, problem.precision) {
        (DType::F64 | DType::C128, _) => ComputeDescriptor::F64,
        (DType::F16 | DType::Bf16, _) | (_, Precision::Full) => ComputeDescriptor::F32,
        (DType::F32, Precision::F16) => ComputeDescriptor::F16,
        (DType::F32, Precision::Bf16) => ComputeDescriptor::Bf16,
        _ => ComputeDescriptor::Tf32,
    }
}

pub(super) struct CutensorPlan {
    plan: cutensor::Plan<kind::Contraction>,
    accumulate: bool,
    dtype: DType,
    pub(super) variant: Variant,
}

impl CutensorPlan {
    /// `problem` is one that [`for_cutensor`](super::rewrite::for_cutensor) leaves alone.
    pub(super) fn new(shared: &Shared, problem: &Contraction, variant: Variant) -> Result<Self> {
        let operands = [&problem.a, &problem.b, &problem.out];
        let [a, b, out] = operands.map(|operand| describe(shared, operand, &problem.extents));
        let described = [a?, b?, out?];
        let [a, b, out] = [0, 1, 2].map(|index| {
            let (tensor, modes) = &described[index];
            let op = if operands[index].conjugate {
                UnaryOp::Conjugate
            } else {
                UnaryOp::Identity
            };
            tensor.modes(modes).map(op)
        });
        let operation = OperationDescriptor::contraction(a, b, out, compute_type(problem))?;
        let preference = variant.preference();
        let workspace = match variant {
            Variant::Within(bytes) => bytes,
            Variant::Default => {
                operation.estimate_workspace(preference, WorkspacePreference::Default)?
            }
            _ => operation.estimate_workspace(preference, WorkspacePreference::Max)?,
        };
        Ok(Self {
            plan: cutensor::Plan::new(&operation, preference, workspace)?,
            accumulate: problem.accumulate,
            dtype: problem.out.dtype,
            variant,
        })
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        self.plan.workspace_bytes()
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        let beta = if self.accumulate {
            scalars[1]
        } else {
            Scalar::ZERO
        };
        let [alpha, beta]: [Complex64; 2] = [scalars[0].to(), beta.to()];
        with_element!(floating self.dtype, T => {
            let (a, b) = (memory.inputs[0].cast::<T>()?, memory.inputs[1].cast::<T>()?);
            let out = memory.outputs[0].view_mut().cast::<T>()?;
            self.plan.run(stream, (alpha, a, b), (beta, out), memory.workspace)
        })
    }
}
