//! The kinds of work that a step can hold.

#[cfg(feature = "linalg")]
use super::decomposition::Decomposition;
use super::grouped::Grouped;
use super::lines::{Indexed, Lines};
use super::problem::Problem;
use super::rows::RowWork;
use super::sparse::Sparse;
use crate::DType;

/// The work of one step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::large_enum_variant, reason = "most steps are dense")]
pub(crate) enum Workload {
    Dense(Problem),
    Sparse(Sparse),
    Series(Series),
    Lines(Lines),
    Indexed(Indexed),
    Grouped(Grouped),
    Rows(RowWork),
    #[cfg(feature = "linalg")]
    Decomposition(Decomposition),
}

/// Fills one packed output, which is not empty, with values that depend only on their place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Series {
    pub(crate) rule: Rule,
    pub(crate) dtype: DType,
    pub(crate) len: usize,
}

/// For random numbers the scalars are the low and the high half of a seed. An input, if there is
/// one, is the number of earlier runs as an f64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    Uniform,
    Normal,
    /// The scalars are `[start, step, last, factor]`. All but the last element are
    /// `(index · step + start) · factor`.
    Range,
}

impl Workload {
    pub(crate) fn flops(&self) -> f64 {
        match self {
            Self::Dense(problem) => problem.flops(),
            Self::Sparse(problem) => problem.flops(),
            Self::Series(series) => series.len as f64,
            Self::Lines(lines) => lines.count as f64 * lines.len as f64,
            Self::Indexed(_) => 0.0,
            Self::Grouped(work) => work.flops,
            Self::Rows(work) => work.flops(),
            #[cfg(feature = "linalg")]
            Self::Decomposition(problem) => problem.flops(),
        }
    }

    pub(crate) fn bytes(&self) -> f64 {
        match self {
            Self::Dense(problem) => problem.bytes(),
            Self::Sparse(problem) => problem.bytes(),
            Self::Series(series) => series.len as f64 * series.dtype.size() as f64,
            Self::Lines(lines) => lines.bytes().iter().sum::<usize>() as f64,
            Self::Grouped(work) => work.bytes(),
            Self::Rows(work) => work.bytes.iter().sum::<usize>() as f64,
            Self::Indexed(moved) => moved.bytes()[0] as f64 + 2.0 * moved.bytes()[1] as f64,
            #[cfg(feature = "linalg")]
            Self::Decomposition(problem) => problem.bytes(),
        }
    }
}
