//! Sparse matrices. Their indices are built and checked on the host, and their values are a tensor.

mod matrix;
mod triangular;

pub use matrix::SparseMatrix;
pub(crate) use matrix::Sparsity;
pub use triangular::TriangularSolver;
