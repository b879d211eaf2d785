//! Makes random numbers and ranges with the shipped kernel series.cu.

#![allow(unsafe_code, reason = "launches a shipped kernel")]

use cuda_safe::{Grid, Kernel, Stream};

use super::interpret::type_code;
use super::shipped::{Ptx, RESIZABLE, ptx};
use super::{Memory, Shared, launch};
use crate::base::Scalar;
use crate::ir::Series;
use crate::{DType, Result};

pub(super) const MODULE: Ptx = ptx!("series");
const THREADS: usize = 256;

pub(super) struct SeriesPlan {
    series: Series,
    kernel: Kernel,
    grid: Grid,
}

impl SeriesPlan {
    pub(super) fn new(shared: &Shared, series: Series) -> Result<Self> {
        // A thread makes four elements at a time.
        let blocks = series
            .len
            .div_ceil(4 * THREADS)
            .min(32 * shared.card.multiprocessors);
        Ok(Self {
            series,
            kernel: shared.shipped.kernel(MODULE, RESIZABLE)?,
            grid: Grid::linear(blocks as u32, THREADS as u32),
        })
    }

    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> cuda_safe::Result<()> {
        let Series { rule, dtype, len } = self.series;
        let needs = [(8, 8), (len * dtype.size(), dtype.size())];
        launch::check(&needs[usize::from(memory.inputs.is_empty())..], &memory)?;
        let mut launch = self.kernel.on(stream)?;
        launch.write(memory.outputs[0].view_mut())?;
        match memory.inputs.first() {
            Some(&runs) => launch.read(runs)?,
            None => launch.value(0_u64)?,
        };
        launch.value([len as u64, rule as u64, type_code(dtype).into()])?;
        launch.value(launch::scalar_slots(scalars, &[DType::F64; 4]))?;
        // SAFETY: one thread writes each of `len` elements and all read one f64, if there is an
        // input, which `check` found room for. Every thread waits for the kernel before it.
        unsafe { launch.launch_early(self.grid) }
    }
}
