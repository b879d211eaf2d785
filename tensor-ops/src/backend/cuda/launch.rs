//! The generated route: runs a recipe's kernels.

#![allow(unsafe_code, reason = "launches generated kernels")]

use cuda_safe::{Error, Kernel, Result, Stream, View};

use super::Memory;
use super::generate::{Argument, Recipe, SCALARS};
use crate::DType;
use crate::base::Scalar;
use crate::ir::problem::{Problem, Strided};

pub(super) struct GeneratedPlan {
    recipe: Recipe,
    /// One for each of the recipe's launches.
    kernels: Vec<Kernel>,
    /// The bytes and the alignment that the kernels assume of each input, then of each output.
    needs: Vec<(usize, usize)>,
}

impl GeneratedPlan {
    /// `recipe` is one of `problem`'s, and `kernels` are what its sources compile to.
    pub(super) fn new(problem: &Problem, recipe: Recipe, kernels: Vec<Kernel>) -> Self {
        let (extents, operands) = problem.modes();
        Self {
            needs: needs(extents, operands),
            kernels,
            recipe,
        }
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        self.recipe.workspace_bytes()
    }

    pub(super) fn summary(&self) -> &str {
        &self.recipe.summary
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        check(&self.needs, &memory)?;
        for (step, kernel) in self.recipe.launches.iter().zip(&self.kernels) {
            let (mut outputs, mut workspace) = (
                memory.outputs.iter_mut().enumerate(),
                memory.workspace.view_mut(),
            );
            let mut launch = kernel.on(stream)?;
            for argument in &step.arguments {
                match *argument {
                    Argument::Input(index) => launch.read(memory.inputs[index])?,
                    Argument::Mapped(index, ref map) => {
                        launch.tensor_map(memory.inputs[index], map)?
                    }
                    // A launch names its outputs in rising order. One that is missing fails the launch's count.
                    Argument::Output(index) => match outputs.find(|(at, _)| *at == index) {
                        Some((_, output)) => launch.write(output)?,
                        None => continue,
                    },
                    Argument::NewPartials | Argument::Partials => {
                        let partials;
                        (partials, workspace) = workspace.split_at(self.recipe.partial_bytes)?;
                        launch.write(partials.cast::<[u64; 2]>()?)?
                    }
                };
            }
            launch.value(scalar_slots(scalars, &step.scalars))?;
            // SAFETY: the kernel and grid were generated for this problem. The kernel touches only
            // the elements that the problem's strides reach, which `check` found room for, and at
            // most `partial_bytes` of each part of the workspace. One thread writes each element.
            // Every thread waits for the kernel before it.
            unsafe { launch.launch_early(step.grid) }?;
        }
        Ok(())
    }
}

/// The bytes and the alignment that a kernel assumes of each operand.
pub(super) fn needs<'a>(
    extents: &[usize],
    operands: impl IntoIterator<Item = &'a Strided>,
) -> Vec<(usize, usize)> {
    let bytes = |operand: &Strided| operand.span(extents) * operand.dtype.size();
    let need = |operand: &Strided| (bytes(operand), operand.alignment.min(16) as usize);
    operands.into_iter().map(need).collect()
}

#[inline]
pub(super) fn check_alignment(
    what: &'static str,
    view: View<'_, u8>,
    required: usize,
) -> Result<()> {
    match view.alignment() {
        actual if actual < required => Err(Error::Misaligned {
            what,
            required,
            actual,
        }),
        _ => Ok(()),
    }
}

/// Fails unless each input, and then each output, has the bytes and the alignment that it `needs`.
#[inline]
pub(super) fn check(needs: &[(usize, usize)], memory: &Memory<'_>) -> Result<()> {
    let (expected, actual) = (needs.len(), memory.inputs.len() + memory.outputs.len());
    if expected != actual {
        return Err(Error::LengthMismatch {
            what: "the list of operands",
            expected,
            actual,
        });
    }
    let operands = memory
        .inputs
        .iter()
        .copied()
        .chain(memory.outputs.iter().map(|output| output.view()));
    for (operand, &(needed, required)) in operands.zip(needs) {
        if operand.len() < needed {
            return Err(Error::OutOfBounds {
                what: "an operand's bytes",
                needed,
                available: operand.len(),
            });
        }
        check_alignment("an operand", operand, required)?;
    }
    Ok(())
}

/// The host scalars as a kernel takes them: each in 16 bytes, and in the type that it expects.
#[inline]
pub(super) fn scalar_slots(scalars: &[Scalar], types: &[DType]) -> [[u64; 2]; SCALARS] {
    let mut slots = [[0; 2]; SCALARS];
    for ((slot, scalar), &dtype) in slots.iter_mut().zip(scalars).zip(types) {
        *slot = scalar.cast(dtype).bits();
    }
    slots
}
