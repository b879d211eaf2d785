//! The generated route for sparse problems: runs a recipe's kernels.

#![allow(unsafe_code, reason = "launches generated kernels")]

use cuda_safe::cusparse::{IndexType, Structure};
use cuda_safe::{Buffer, Frozen, Kernel, Stream};

use super::recipe::{Parameter, SparseRecipe, SparseTiling};
use crate::Result;
use crate::backend::cuda::launch::{check, scalar_slots};
use crate::backend::cuda::{CudaBackend, Memory};
use crate::base::Scalar;
use crate::ir::Sparse;

pub(in crate::backend::cuda) struct SparseKernels {
    pub(super) recipe: SparseRecipe,
    /// The kernel and the tasks of each of the recipe's launches.
    loaded: Vec<(Kernel, Frozen<u8>)>,
    /// One for each of the recipe's patterns.
    structures: Vec<Structure>,
    /// The bytes and the alignment that the kernels assume of each input, then of the output.
    needs: Vec<(usize, usize)>,
    compute: crate::DType,
}

impl SparseKernels {
    pub(super) fn new(
        backend: &CudaBackend,
        problem: &Sparse,
        tiling: &SparseTiling,
    ) -> Result<Self> {
        let (stream, mut recipe) = (backend.stream(), tiling.recipe(problem)?);
        let mut loaded = Vec::new();
        for launch in &mut recipe.launches {
            let tasks = Buffer::from_slice(stream, &std::mem::take(&mut launch.tasks))?;
            let kernel = backend.shared.kernels.get(&launch.source)?;
            loaded.push((kernel, tasks.freeze(stream)?));
        }
        let structures = recipe.patterns.iter();
        let structures = structures.map(|pattern| super::structure(stream, pattern));
        let ((inputs, output), size) = (problem.lengths(), problem.dtype.size());
        let alignment = if problem.aligned { 16 } else { size };
        let needs = inputs.into_iter().chain([output]);
        Ok(Self {
            structures: structures.collect::<Result<_>>()?,
            needs: needs.map(|len| (len * size, alignment)).collect(),
            compute: problem.dtype.compute(),
            recipe,
            loaded,
        })
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> cuda_safe::Result<()> {
        check(&self.needs, &memory)?;
        let mut partials = memory.workspace.slice(..self.recipe.workspace_bytes)?;
        if !partials.is_empty() && partials.view().alignment() < 16 {
            return Err(cuda_safe::Error::Misaligned {
                what: "the workspace",
                required: 16,
                actual: partials.view().alignment(),
            });
        }
        for (step, (kernel, tasks)) in self.recipe.launches.iter().zip(&self.loaded) {
            // An argument that came twice would be missing the second time, and fail the count.
            let (mut output, mut partials) = (memory.outputs.first_mut(), Some(&mut partials));
            let mut launch = kernel.on(stream)?;
            for argument in &step.arguments {
                match *argument {
                    Parameter::Tasks => launch.read(tasks.view())?.value(step.count)?,
                    Parameter::Pattern(index) => match &self.structures[index] {
                        narrow if narrow.index_type() == IndexType::I32 => {
                            let [offsets, columns] = narrow.arrays::<i32>()?;
                            launch.read(offsets)?.read(columns)?
                        }
                        wide => {
                            let [offsets, columns] = wide.arrays::<i64>()?;
                            launch.read(offsets)?.read(columns)?
                        }
                    },
                    Parameter::Input(index) => launch.read(memory.inputs[index])?,
                    Parameter::Output | Parameter::Partials => {
                        let written = match argument {
                            Parameter::Output => output.take().map(|view| view.view_mut()),
                            _ => partials.take().map(|view| view.view_mut()),
                        };
                        let Some(written) = written else { continue };
                        launch.write(written)?
                    }
                    Parameter::Width(width) => launch.value(width as u64)?,
                    Parameter::Scalars => {
                        launch.value(scalar_slots(scalars, &[self.compute; 2]))?
                    }
                };
            }
            // SAFETY: the kernel, grid and tasks were made for these patterns, whose indices are
            // checked and frozen. They reach only the lengths that `check` found room for, and the
            // partial sums. One warp writes each element, and its lanes synchronise in between.
            // Every thread waits for the kernel before it.
            unsafe { launch.launch_early(step.grid) }?;
        }
        Ok(())
    }
}
