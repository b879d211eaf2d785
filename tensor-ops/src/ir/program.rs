//! The one form to which all work is lowered: steps that read and write numbered buffers.

use std::ops::Range;

use smallvec::SmallVec;

use super::lines::Indexed;
use super::{Sparse, Workload};
use crate::base::Scalar;

/// Steps whose effect is that of running them in turn.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub(crate) steps: Vec<Step>,
    /// The size in bytes of each temporary.
    pub(crate) temporaries: Vec<usize>,
}

impl Program {
    /// Adds the steps of `part`, whose parameters are `scalars`. `place` gives the buffer, and the
    /// byte in it, at which each of its inputs and outputs starts.
    pub(crate) fn append(
        &mut self,
        part: &Self,
        scalars: &[Coefficient],
        place: impl Fn(Buffer) -> (Buffer, usize),
    ) {
        let (steps, temporaries) = (self.steps.len(), self.temporaries.len());
        self.temporaries.extend(&part.temporaries);
        for mut step in part.steps.iter().cloned() {
            for access in step.inputs.iter_mut().chain(&mut step.outputs) {
                let (buffer, start) = match access.buffer {
                    Buffer::Temporary(index) => (Buffer::Temporary(temporaries + index), 0),
                    given => place(given),
                };
                let bytes = start + access.bytes.start..start + access.bytes.end;
                *access = Access { buffer, bytes };
            }
            for scalar in &mut step.scalars {
                if let Coefficient::Parameter { index, factor } = *scalar {
                    *scalar = scalars[index].times(factor);
                }
            }
            step.after.iter_mut().for_each(|earlier| *earlier += steps);
            step.phase = Phase::Replayed;
            self.steps.push(step);
        }
    }

    /// Makes the steps rely on no more than each buffer's `alignment`.
    pub(crate) fn limit_alignment(&mut self, alignment: impl Fn(Buffer) -> usize) {
        for step in &mut self.steps {
            let accesses = step.inputs.iter().chain(&step.outputs);
            let problem = match &mut step.problem {
                Workload::Dense(problem) => problem,
                Workload::Sparse(Sparse { aligned, .. })
                | Workload::Indexed(Indexed { aligned, .. }) => {
                    *aligned &= { accesses }.all(|access| alignment(access.buffer) >= 16);
                    continue;
                }
                _ => continue,
            };
            for (operand, access) in problem.operands_mut().into_iter().zip(accesses) {
                operand.alignment = operand.alignment.min(alignment(access.buffer) as u32);
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) problem: Workload,
    /// In any buffer, but clear of the bytes of `outputs`.
    pub(crate) inputs: SmallVec<[Access; 2]>,
    /// Clear of each other, and never in an input of the program. The problem may read their old
    /// values, which is how a step works in place.
    pub(crate) outputs: SmallVec<[Access; 1]>,
    pub(crate) scalars: SmallVec<[Coefficient; 2]>,
    /// What the step computes, for the printed plan.
    pub(crate) description: String,
    /// Earlier steps that it follows although no data joins them.
    pub(crate) after: Vec<usize>,
    /// Of the steps that are ready, those with the highest go first.
    pub(crate) priority: i32,
    pub(crate) phase: Phase,
}

impl Step {
    pub(crate) fn new(
        problem: Workload,
        inputs: impl IntoIterator<Item = Access>,
        outputs: impl IntoIterator<Item = Access>,
        scalars: impl IntoIterator<Item = Coefficient>,
        description: String,
    ) -> Self {
        Self {
            problem,
            inputs: inputs.into_iter().collect(),
            outputs: outputs.into_iter().collect(),
            scalars: scalars.into_iter().collect(),
            description,
            after: Vec::new(),
            priority: 0,
            phase: Phase::Replayed,
        }
    }

    pub(crate) fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.inputs.iter().chain(&self.outputs)
    }
}

/// The part of a run that a step belongs to. No step depends on one of a later phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// Launched ahead of the graph, and left out by a caller whose scratch still holds its result.
    Once,
    /// Part of the graph, if there is one.
    Replayed,
    /// Launched after the graph, so that its tensors and scalars can change at no cost.
    Direct,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Buffer {
    /// Given to each run, and only read.
    Input(usize),
    /// Given to each run, to write and read.
    Output(usize),
    /// In the arena, from its first step to its last.
    Temporary(usize),
}

/// The part of a buffer that one operand of a step reaches.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub(crate) buffer: Buffer,
    pub(crate) bytes: Range<usize>,
}

/// Where a step gets one of its host scalars.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Coefficient {
    Constant(Scalar),
    /// A value given to each run, times a constant.
    Parameter {
        index: usize,
        factor: f64,
    },
}

impl Coefficient {
    pub(crate) const ZERO: Self = Self::Constant(Scalar::ZERO);
    pub(crate) const ONE: Self = Self::Constant(Scalar::ONE);

    pub(crate) const fn parameter(index: usize) -> Self {
        Self::Parameter { index, factor: 1.0 }
    }

    fn times(self, more: f64) -> Self {
        match self {
            Self::Constant(value) => Self::Constant(value.times(more)),
            Self::Parameter { index, mut factor } => {
                factor *= more;
                Self::Parameter { index, factor }
            }
        }
    }

    #[inline]
    pub(crate) fn value(self, parameters: &[Scalar]) -> Scalar {
        match self {
            Self::Constant(value) => value,
            Self::Parameter { index, factor } => parameters[index].times(factor),
        }
    }
}
