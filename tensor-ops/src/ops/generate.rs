//! Tensors that are made from nothing: identity matrices and random numbers.

use super::fused::fill;
use super::{Arguments, Rules, View};
use crate::ir::{Distribution, HostWork, Program, Step, Workload};
use crate::{DType, Result};

#[derive(Clone, Debug, Hash)]
pub(crate) struct Generate {
    pub(crate) values: Generated,
    pub(crate) shape: Vec<usize>,
    pub(crate) dtype: DType,
}

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Generated {
    Identity,
    /// With a seed. The one scalar is the number of earlier runs.
    Random(Distribution, u64),
}

impl Rules for Generate {
    fn infer(&mut self, _: &Arguments) -> Result<Vec<View>> {
        View::result(&self.shape, self.dtype)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let mut out = arguments.outputs[0].clone();
        let (dtype, len) = (self.dtype, out.layout.len());
        match self.values {
            _ if len == 0 => Ok(()),
            Generated::Identity => {
                fill(program, &out, 0.0)?;
                out.layout.diagonal(0, 1)?;
                fill(program, &out, 1.0)
            }
            Generated::Random(distribution, seed) => {
                let work = Workload::Host(HostWork::Random {
                    distribution,
                    seed,
                    dtype,
                    len,
                });
                let scalars = arguments.scalars.iter().copied();
                program
                    .steps
                    .push(Step::new(work, [], [out.access()], scalars, "draw".into()));
                Ok(())
            }
        }
    }
}
