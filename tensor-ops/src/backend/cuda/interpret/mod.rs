//! Computes any formula, reduction, copy or cast with the shipped kernel formula.cu.

#![allow(unsafe_code, reason = "launches a shipped kernel")]

mod code;
mod encode;
mod tile;

use cuda_safe::{Kernel, Stream};
use smallvec::SmallVec;

use code::Code;
pub(super) use code::{BUILDS, type_code};
use encode::{Encoded, Start};
use tile::{InterpreterTile, ModeGroups};

use super::generate::Card;
use super::{Memory, Shared, launch};
use crate::backend::ALIGNMENT;
use crate::base::Scalar;
use crate::ir::problem::{MapReduce, Node, Output, PerMode, Problem, Strided};
use crate::{Error, Result};

/// The launches that compute a problem: one, or two when blocks share a long sum. They number its
/// memory with the inputs first, then the outputs, then the workspace.
pub(super) struct InterpreterCall {
    pub(super) launches: Vec<Encoded>,
    pub(super) workspace_bytes: usize,
    /// What the cost model expects.
    pub(super) seconds: f64,
    pub(super) summary: String,
}

impl InterpreterCall {
    /// The workspace is at most `room` bytes.
    pub(super) fn new(problem: &MapReduce, card: &Card, room: usize) -> Result<Self> {
        let starts = Vec::from_iter((0..problem.operands().count()).map(|memory| (memory, 0)));
        Self::over(problem, starts, card, room)
            .ok_or_else(|| Error::TooLarge("this operation's grid".to_owned()))
    }

    fn over(problem: &MapReduce, mut starts: Vec<Start>, card: &Card, room: usize) -> Option<Self> {
        let groups = ModeGroups::new(problem);
        let mut code = Code::new(problem, &|operand| groups.varies(operand));
        let kept = groups
            .0
            .iter()
            .find(|group| !group.summed)
            .map_or(&[][..], |group| &group.modes);
        let (mut strides, mut results) = (PerMode::from_elem(0, problem.extents.len()), 1);
        for &mode in kept {
            strides[mode] = results as isize;
            results *= problem.extents[mode];
        }
        let split_bytes = results
            .checked_mul(problem.compute.size())?
            .checked_next_multiple_of(16)?;
        let most_splits =
            room / ALIGNMENT * ALIGNMENT / split_bytes.saturating_mul(code.totals.len().max(1));
        let (seconds, tile) = InterpreterTile::choose(problem, &groups, &code, card, most_splits)?;
        // The next kernel gains from an early start only after a short one.
        let brief = seconds < 5.0 * Card::LAUNCH;
        if tile.splits == 1 {
            let summary = if code.totals.is_empty() {
                "element-wise"
            } else {
                "reduction"
            };
            let launches = vec![Encoded::new(
                problem,
                (&groups, &code, &tile),
                &starts,
                0,
                brief,
            )?];
            return Some(Self {
                launches,
                workspace_bytes: 0,
                seconds,
                summary: summary.to_owned(),
            });
        }

        // The first launch writes partial results to the workspace, and the second reduces those.
        let (dtype, workspace) = (problem.compute, starts.len());
        let partials = Strided {
            dtype,
            strides,
            conjugate: false,
            alignment: 16,
        };
        let with_splits = |operand: &Strided, last: usize| Strided {
            strides: kept
                .iter()
                .map(|&mode| operand.strides[mode])
                .chain([last as isize])
                .collect(),
            ..operand.clone()
        };
        let extents = kept
            .iter()
            .map(|&mode| problem.extents[mode])
            .chain([tile.splits])
            .collect();
        let mut second = MapReduce {
            extents,
            inputs: vec![],
            nodes: vec![],
            outputs: vec![],
            compute: dtype,
        };
        let (mut first, mut sources, mut targets) = (problem.clone(), Vec::new(), Vec::new());
        for (value, total) in code.totals.iter().enumerate() {
            let output = &mut first.outputs[total.operand - problem.inputs.len()];
            second
                .inputs
                .push(with_splits(&partials, split_bytes / dtype.size()));
            second.nodes.push((Node::Input(value), dtype));
            second.outputs.push(Output {
                operand: with_splits(&output.operand, 0),
                value,
                ..*output
            });
            (output.operand, output.beta) = (partials.clone(), None);
            sources.push((workspace, value * tile.splits * split_bytes));
            targets.push(std::mem::replace(
                &mut starts[total.operand],
                sources[value],
            ));
        }
        let Problem::MapReduce(second) = Problem::MapReduce(second).normalized() else {
            return None;
        };
        code.totals.iter_mut().for_each(|total| total.beta = None);
        let mut launches = vec![Encoded::new(
            &first,
            (&groups, &code, &tile),
            &starts,
            split_bytes,
            brief,
        )?];
        launches.extend(Self::over(&second, [sources, targets].concat(), card, 0)?.launches);
        Some(Self {
            launches,
            workspace_bytes: (code.totals.len() * tile.splits * split_bytes)
                .next_multiple_of(ALIGNMENT),
            seconds,
            summary: format!("reduction split {} ways", tile.splits),
        })
    }
}

pub(super) struct InterpretedPlan {
    pub(super) script: InterpreterCall,
    /// One for each launch.
    kernels: Vec<Kernel>,
    needs: Vec<(usize, usize)>,
}

impl InterpretedPlan {
    pub(super) fn new(shared: &Shared, problem: &MapReduce, room: usize) -> Result<Self> {
        let script = InterpreterCall::new(problem, &shared.card, room)?;
        let launches = script.launches.iter();
        let kernels = launches.map(|launch| {
            shared
                .shipped
                .kernel(launch.build.ptx, launch.parameter_bytes())
        });
        Ok(Self {
            kernels: kernels.collect::<Result<_>>()?,
            needs: launch::needs(&problem.extents, problem.operands()),
            script,
        })
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> cuda_safe::Result<()> {
        launch::check(&self.needs, &memory)?;
        for (encoded, kernel) in self.script.launches.iter().zip(&self.kernels) {
            let (mut launch, mut addresses) = (kernel.on(stream)?, SmallVec::<[u64; 16]>::new());
            for &input in &memory.inputs {
                addresses.push(launch.readable(input)?);
            }
            for output in &mut memory.outputs {
                addresses.push(launch.writable(output.view_mut())?);
            }
            if self.script.workspace_bytes > 0 {
                let partials = memory
                    .workspace
                    .view_mut()
                    .slice(..self.script.workspace_bytes)?;
                launch::check_alignment("the workspace", partials.view(), 16)?;
                addresses.push(launch.writable(partials)?);
            }
            launch.bytes(&encoded.parameter(&addresses, scalars))?;
            // SAFETY: the parameter and the grid were made for this problem and build. The kernel
            // touches only the elements that the problem's strides reach, which `check` found room
            // for, and the partial results. One thread writes each element, after its block has
            // read it. Every thread waits for the kernel before it.
            unsafe { launch.launch_early(encoded.grid) }?;
        }
        Ok(())
    }
}
