//! Runs the stages of a rewritten problem, with its temporaries in the workspace.

use cuda_safe::Stream;
use smallvec::smallvec;

use super::Memory;
use super::rewrite::{Place, Rewrite, RewriteStage};
use crate::Result;
use crate::base::Scalar;

pub(super) struct SequencePlan {
    rewrite: Rewrite,
    /// One for each stage.
    plans: Vec<super::CudaPlan>,
}

impl SequencePlan {
    pub(super) fn new(
        rewrite: Rewrite,
        plan: impl FnMut(&RewriteStage) -> Result<super::CudaPlan>,
    ) -> Result<Self> {
        Ok(Self {
            plans: rewrite.stages.iter().map(plan).collect::<Result<_>>()?,
            rewrite,
        })
    }

    /// That of its product, and how many copies there are around that.
    pub(super) fn route(&self) -> String {
        let mut stages = self.rewrite.stages.iter().zip(&self.plans);
        let product = stages
            .find(|(stage, _)| stage.inputs.len() == 2)
            .map(|(_, plan)| plan.route());
        format!(
            "{}, with {} permutation(s)",
            product.unwrap_or_default(),
            self.plans.len() - 1
        )
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        let own = self
            .plans
            .iter()
            .map(super::CudaPlan::workspace_bytes)
            .max()
            .unwrap_or(0);
        own + self.rewrite.temporaries.iter().sum::<usize>()
    }

    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        for (stage, plan) in self.rewrite.stages.iter().zip(&self.plans) {
            let (mut workspace, mut output) =
                (memory.workspace.view_mut(), memory.outputs[0].view_mut());
            let mut temporaries = [None, None, None];
            for (index, bytes) in self.rewrite.temporaries.into_iter().enumerate() {
                let temporary;
                (temporary, workspace) = workspace.split_at(bytes)?;
                if stage.output == Place::Temporary(index) {
                    output = temporary;
                } else {
                    temporaries[index] = Some(temporary);
                }
            }
            // A stage reads neither the output nor the temporary that it writes.
            let inputs = stage.inputs.iter().filter_map(|place| match *place {
                Place::Input(index) => Some(memory.inputs[index]),
                Place::Temporary(index) => temporaries[index]
                    .as_ref()
                    .map(|temporary| temporary.view()),
                Place::Output => None,
            });
            let memory = Memory {
                inputs: inputs.collect(),
                outputs: smallvec![output],
                workspace,
            };
            plan.execute(
                stream,
                memory,
                stage.scalars.as_ref().map_or(scalars, |own| own),
            )?;
        }
        Ok(())
    }
}
