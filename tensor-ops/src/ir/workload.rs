//! The kinds of work that a step can hold.

#[cfg(feature = "linalg")]
use super::decomposition::Decomposition;
use super::problem::Problem;
use super::sparse::Sparse;
use crate::DType;

/// The work of one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::large_enum_variant, reason = "most steps are dense")]
pub(crate) enum Workload {
    Dense(Problem),
    Sparse(Sparse),
    Host(HostWork),
}

/// Work that the host does, whichever device holds its operands. Those are packed, row-major and
/// not empty. Such a step waits for its stream, so it cannot be captured.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum HostWork {
    /// Fills the one output. The one scalar is the number of earlier runs.
    Random {
        distribution: Distribution,
        seed: u64,
        dtype: DType,
        len: usize,
    },
    /// The outputs are those of [`Decomposition::parts`].
    #[cfg(feature = "linalg")]
    Decomposition(Decomposition),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Distribution {
    Uniform,
    Normal,
}

impl Workload {
    pub(crate) fn flops(&self) -> f64 {
        match self {
            Self::Dense(problem) => problem.flops(),
            Self::Sparse(problem) => problem.flops(),
            Self::Host(HostWork::Random { len, .. }) => *len as f64,
            #[cfg(feature = "linalg")]
            Self::Host(HostWork::Decomposition(problem)) => problem.flops(),
        }
    }

    pub(crate) fn bytes(&self) -> f64 {
        match self {
            Self::Dense(problem) => problem.bytes(),
            Self::Sparse(problem) => problem.bytes(),
            Self::Host(HostWork::Random { dtype, len, .. }) => *len as f64 * dtype.size() as f64,
            #[cfg(feature = "linalg")]
            Self::Host(HostWork::Decomposition(problem)) => problem.bytes(),
        }
    }
}
