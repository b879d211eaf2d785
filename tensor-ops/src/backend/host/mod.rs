//! Computes the steps that run on the host, whichever device holds their operands.

#[cfg(feature = "linalg")]
mod decompose;
#[cfg(feature = "linalg")]
mod factor;
mod random;

use super::{Backend, Bytes, BytesMut};
use crate::Result;
use crate::base::Scalar;
use crate::base::dtype::with_element;
use crate::base::host_memory::host_zeros;
use crate::ir::HostWork;

/// Spreads the seeds of a plan's runs, so that they miss those of a neighbouring seed.
const SEED_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;

#[cfg_attr(
    not(feature = "linalg"),
    expect(unused_variables, reason = "only decompositions have an input")
)]
pub(super) fn execute(
    work: &HostWork,
    backend: &Backend,
    inputs: &[Bytes<'_>],
    outputs: &mut [BytesMut<'_>],
    scalars: &[Scalar],
) -> Result<()> {
    match *work {
        HostWork::Random {
            distribution,
            seed,
            dtype,
            len,
        } => with_element!(dtype, T => {
            let seed = seed.wrapping_add(SEED_STRIDE.wrapping_mul(scalars[0].to::<f64>() as u64));
            let mut values: Vec<T> = host_zeros(len)?;
            values.fill_with(distribution.sampler(seed));
            backend.upload(bytemuck::cast_slice(&values), outputs[0].reborrow())
        }),
        #[cfg(feature = "linalg")]
        HostWork::Decomposition(ref problem) => problem.execute(backend, &inputs[0], outputs),
    }
}
