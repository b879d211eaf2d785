//! The boundary between a scheduled program and a device that can replay it.

use std::ops::Range;

use super::{Backend, Bytes, BytesMut};
use crate::Result;
use crate::base::Scalar;

/// Gives the bytes of a program's input, by its index.
pub(crate) type Sources<'a> = &'a dyn Fn(usize) -> Bytes<'a>;

/// All that one run of a program is given.
pub(crate) struct RunMemory<'a, 'b> {
    pub(crate) inputs: Sources<'a>,
    pub(crate) outputs: &'a mut [BytesMut<'b>],
    pub(crate) parameters: &'a [Scalar],
    pub(crate) scratch: BytesMut<'a>,
}

/// Steps that may run side by side.
///
/// Memory safety on the device rests on this: if two steps touch the same byte and one of them
/// writes it, then one follows the other, directly or not.
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only CUDA replays"))]
pub(crate) trait Replayable {
    fn steps(&self) -> Range<usize>;

    /// The earlier ones of these steps that `step` waits for.
    fn follows(&self, step: usize) -> &[usize];

    /// What a graph of the steps would freeze: these inputs and outputs, both sorted, and perhaps
    /// the parameters.
    fn frozen(&self) -> (&[usize], &[usize], bool);

    fn enqueue(&self, step: usize, backend: &Backend, memory: &mut RunMemory<'_, '_>)
    -> Result<()>;
}

/// The graphs that have been captured from one program.
#[derive(Default)]
pub(crate) struct Replays {
    #[cfg(feature = "cuda")]
    cuda: super::cuda::CudaGraphs,
}

impl Backend {
    #[cfg_attr(not(feature = "cuda"), expect(unused, reason = "only CUDA replays"))]
    pub(crate) fn set_replay(&self, enabled: bool) {
        match self {
            Self::Cpu => {}
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda.set_replay(enabled),
        }
    }
}

impl Replays {
    /// Enqueues the steps as one graph, or says that it did nothing.
    #[cfg_attr(not(feature = "cuda"), expect(unused, reason = "only CUDA replays"))]
    pub(crate) fn launch(
        &mut self,
        backend: &Backend,
        work: &dyn Replayable,
        memory: &mut RunMemory<'_, '_>,
    ) -> Result<bool> {
        match backend {
            Backend::Cpu => Ok(false),
            #[cfg(feature = "cuda")]
            Backend::Cuda(cuda) => self.cuda.launch(cuda, work, memory),
        }
    }
}
