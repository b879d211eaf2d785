//! Triangular solves, whose analysis is kept between them.

#[cfg(feature = "cuda")]
use super::cuda;
use super::{Backend, Bytes, BytesMut, cpu};
use crate::Result;
use crate::ir::sparse::Triangular;

/// An analysed [`Triangular`] problem, with a copy of its matrix's values.
pub(crate) enum Substitution {
    /// Without any element to solve for.
    Empty,
    Cpu(Triangular, cpu::HostBuffer),
    #[cfg(feature = "cuda")]
    Cuda(cuda::Substitution),
}

impl Backend {
    pub(crate) fn analyse(&self, problem: &Triangular, values: Bytes<'_>) -> Result<Substitution> {
        Ok(match self {
            _ if problem.width == 0 || problem.pattern.shape()[0] == 0 => Substitution::Empty,
            Self::Cpu => {
                let mut copy = cpu::HostBuffer::zeroed(values.host().len())?;
                copy.copy_from_slice(values.host());
                Substitution::Cpu(problem.clone(), copy)
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => {
                Substitution::Cuda(cuda::Substitution::new(cuda, problem, values.device())?)
            }
        })
    }
}

/// `backend` shares its memory with the one that made the analysis.
impl Substitution {
    pub(crate) fn update(&mut self, backend: &Backend, values: Bytes<'_>) -> Result<()> {
        match (self, backend) {
            (Self::Cpu(_, copy), _) => copy.copy_from_slice(values.host()),
            #[cfg(feature = "cuda")]
            (Self::Cuda(own), Backend::Cuda(cuda)) => own.update(cuda.stream(), values.device())?,
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn solve(&mut self, backend: &Backend, b: Bytes<'_>, x: BytesMut<'_>) -> Result<()> {
        match (self, backend) {
            (Self::Cpu(problem, values), _) => {
                cpu::sparse::substitute(problem, values, b.host(), x.host())
            }
            #[cfg(feature = "cuda")]
            (Self::Cuda(own), Backend::Cuda(cuda)) => {
                own.solve(cuda.stream(), b.device(), x.device())?
            }
            _ => {}
        }
        Ok(())
    }
}
