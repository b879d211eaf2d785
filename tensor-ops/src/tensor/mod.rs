//! What users hold: tensors, views, formulas, einsums, sparse matrices and decompositions.
//!
//! Each call builds an operation and hands it to `eager`. Nothing here knows how one is lowered.

pub(crate) mod blocks;
pub(crate) mod catalogue;
mod create;
mod display;
pub(crate) mod eager;
pub(crate) mod einsum;
pub(crate) mod einsum_plan;
pub(crate) mod expr;
pub(crate) mod fixed;
pub(crate) mod fp8;
#[cfg(feature = "linalg")]
pub mod linalg;
pub(crate) mod operand;
mod operations;
pub(crate) mod owned;
#[cfg(feature = "mpi")]
mod ranks;
pub(crate) mod sparse;
pub(crate) mod view;

pub use create::concatenate;
pub use operations::stack;
