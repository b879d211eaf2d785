//! Runs lists of block copies that serve one call.

use crate::backend::{Effort, PlanOptions};
use crate::ir::Workload;
use crate::ir::grouped::{Grouped, JobList};
use crate::{Element, Result, Tensor, TensorView};

/// One launch on the stream of `out`, whose other elements stay. The inputs are packed.
pub(super) fn run<T: Element>(
    list: JobList,
    inputs: &[TensorView<'_, T>],
    out: &mut Tensor<T>,
) -> Result<()> {
    inputs
        .iter()
        .try_for_each(|input| out.device.check_holds(input.device))?;
    if list.jobs.is_empty() {
        return Ok(());
    }
    let lens = Vec::from_iter(inputs.iter().map(|input| input.layout.len()));
    let work = Workload::Grouped(Grouped::new(list, T::DTYPE, &lens, out.len()));
    let (backend, inputs) = (
        out.device.backend(),
        Vec::from_iter(inputs.iter().map(|input| input.bytes.clone())),
    );
    let plan = backend.plan(&work, &PlanOptions::new(Effort::OneShot))?;
    backend.with_scratch(0, |none| {
        backend.execute(&plan, &inputs, &mut [out.storage.bytes_mut()], &[], none)
    })
}
