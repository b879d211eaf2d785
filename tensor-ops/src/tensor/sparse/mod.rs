//! Sparse matrices. Their indices are built and checked on the host, and their values are a tensor.

mod assembly;
mod matrix;
pub(crate) mod rows;
mod triangular;

pub use assembly::Assembly;
pub use matrix::SparseMatrix;
pub(crate) use matrix::Sparsity;
pub use triangular::TriangularSolver;
