//! What back ends compute, and programs made of it: validated, hashable and free of pointers.

#[cfg(feature = "linalg")]
pub(crate) mod decomposition;
#[cfg(any(feature = "cuda", feature = "linalg"))]
pub(crate) mod fault;
pub(crate) mod formula;
pub(crate) mod grouped;
mod hazards;
pub(crate) mod lines;
mod normalize;
pub(crate) mod pattern;
pub(crate) mod problem;
mod program;
pub(crate) mod rows;
pub(crate) mod sectors;
pub(crate) mod sparse;
#[cfg(feature = "linalg")]
pub(crate) mod truncation;
mod workload;

pub(crate) use formula::{Formula, Node};
pub(crate) use hazards::{Hazards, topological_order};
pub(crate) use pattern::Pattern;
pub(crate) use problem::{Contraction, MapReduce, Output, PerMode, Problem, SCALARS, Strided};
pub(crate) use program::{Access, Buffer, Coefficient, Phase, Program, Step};
pub(crate) use sparse::{Sparse, SparseOp, Triangular, Values};
pub(crate) use workload::{Rule, Series, Workload};

/// The alignment in bytes of every allocation.
pub(crate) const ALIGNMENT: usize = 256;
