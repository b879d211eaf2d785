//! Runs the shipped kernel for contractions of any shape.

#![allow(unsafe_code, reason = "launches a shipped kernel")]

use cuda_safe::{Kernel, Result, Stream};

use super::generate::AnyShape;
use super::shipped::{Ptx, RESIZABLE, named, ptx};
use super::{Memory, Shared, launch};
use crate::DType;
use crate::base::Scalar;
use crate::ir::problem::Contraction;

pub(super) static MODULES: [Ptx; 18] = [
    ptx!("product_f16_half_32"),
    ptx!("product_f16_half_64"),
    ptx!("product_bf16_half_32"),
    ptx!("product_bf16_half_64"),
    ptx!("product_f32_fma_32"),
    ptx!("product_f32_fma_64"),
    ptx!("product_f32_tf32_32"),
    ptx!("product_f32_tf32_64"),
    ptx!("product_f32_f64_32"),
    ptx!("product_f32_f64_64"),
    ptx!("product_f64_f64_32"),
    ptx!("product_f64_f64_64"),
    ptx!("product_c64_tf32_32"),
    ptx!("product_c64_tf32_64"),
    ptx!("product_c64_f64_32"),
    ptx!("product_c64_f64_64"),
    ptx!("product_c128_f64_32"),
    ptx!("product_c128_f64_64"),
];

pub(super) struct ProductPlan {
    pub(super) shape: AnyShape,
    kernel: Kernel,
    /// The bytes and the alignment of `a`, `b` and the output.
    needs: [(usize, usize); 3],
    compute: DType,
}

impl ProductPlan {
    /// `shape` is `problem`'s.
    pub(super) fn new(
        shared: &Shared,
        problem: &Contraction,
        shape: AnyShape,
    ) -> crate::Result<Self> {
        let (name, dtype) = (shape.module(), problem.out.dtype);
        Ok(Self {
            kernel: shared.shipped.kernel(named(&MODULES, &name), RESIZABLE)?,
            needs: [&problem.a, &problem.b, &problem.out]
                .map(|operand| (operand.span(&problem.extents) * dtype.size(), dtype.size())),
            compute: dtype.compute(),
            shape,
        })
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        launch::check(&self.needs, &memory)?;
        let first = usize::from(self.shape.swapped);
        for (grid, shape) in self.shape.launches() {
            let mut launch = self.kernel.on(stream)?;
            launch.read(memory.inputs[first])?;
            launch.read(memory.inputs[1 - first])?;
            launch.write(memory.outputs[0].view_mut())?;
            match self.shape.workspace_bytes() {
                0 => launch.value(0u64)?,
                bytes => {
                    let partials = memory.workspace.view_mut().slice(..bytes)?;
                    launch.write(partials.cast::<[u64; 2]>()?)?
                }
            };
            launch.value(shape)?;
            launch.value(launch::scalar_slots(scalars, &[self.compute; 2]))?;
            // SAFETY: the shape and the grid were made for this problem and module. The kernel
            // touches only the elements that the problem's strides reach, which `check` found room
            // for, and partial sums only if it has a workspace. One thread writes each element.
            // Every thread waits for the kernel before it.
            unsafe { launch.launch_early(grid) }?;
        }
        Ok(())
    }
}
