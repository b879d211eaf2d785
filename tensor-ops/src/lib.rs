//! Einsum and tensor algebra on NVIDIA GPUs and the CPU.
//!
//! The same source runs on either kind of [`Device`]. Transfers are explicit, tensors are
//! row-major, and precision is never lowered unless asked for.
//!
//! ```
//! use tensor_ops::{Device, Tensor, einsum};
//!
//! let device = Device::best();
//! let a = Tensor::from_slice(&device, [2, 2], &[1.0, 2.0, 3.0, 4.0])?;
//! let x = Tensor::from_slice(&device, [2], &[1.0, 10.0])?;
//! assert_eq!(einsum("ij,j->i", [&a, &x])?.to_vec()?, [21.0, 43.0]);
//! # Ok::<(), tensor_ops::Error>(())
//! ```
//!
//! | For | Start with | Feature |
//! |---|---|---|
//! | Tensors and views | [`Tensor`], [`TensorView`]; [`Fixed`] for shapes that the compiler checks | |
//! | Contractions | [`einsum()`]; [`Einsum`] for options, memory limits and reusable plans | |
//! | Element-wise formulas and reductions | [`Expr`] | |
//! | Many operations, planned once | [`graph`] | |
//! | Orders and costs without tensors | [`TensorNetwork`] | `json` to read one |
//! | Sparse matrices and solvers | [`SparseMatrix`], [`Solver`], [`Lanczos`] | |
//! | Block-sparse tensors with charges | [`symmetric`] | |
//! | Decompositions and dense solves | the module `linalg` | `linalg` |
//! | Files | the modules `npy`, `mtx` and `safetensors` | the same, and `npz` |
//! | Other libraries | the module `dlpack`, `Tensor::from_ndarray`, `SparseMatrix::from_sprs` | `dlpack`, `ndarray`, `sprs` |
//! | Your own kernels and streams | `Tensor::as_cuda`, `Device::from_cuda_stream` | `cuda`, a default |
//! | Several machines | `EinsumPlan::run_on_ranks` | `mpi` |

#![deny(unsafe_code)]

#[macro_use]
mod base;

mod backend;
pub mod graph;
mod io;
mod ir;
mod ops;
mod order;
mod runtime;
mod solve;
pub mod symmetric;
mod tensor;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

pub use base::fp8::{F8E4M3, F8E5M2};
#[cfg(feature = "cuda")]
pub use cuda_safe;
pub use half::{bf16, f16};
#[cfg(feature = "mpi")]
pub use mpi;
pub use num_complex::{Complex32, Complex64};

pub use backend::{CompileStatistics, DeviceReport, LibraryReport};
pub use base::cache::CacheStatistics;
pub use base::dtype::{DType, Element, Promote};
pub use base::error::{Error, Result};
pub use base::function::{BinaryOp, Reduction, UnaryOp};
pub use base::label::Label;
pub use base::options::{Precision, Route, Triangle};
#[cfg(feature = "dlpack")]
pub use io::dlpack;
#[cfg(feature = "mtx")]
pub use io::mtx;
#[cfg(feature = "npy")]
pub use io::npy;
#[cfg(feature = "safetensors")]
pub use io::safetensors;
pub use ops::contract::Einsum;
pub use ops::contract::network::{MemoryPlan, PathInfo, PathStep, TensorNetwork};
pub use order::{Budget, Objective, Order};
pub use runtime::device::Device;
#[cfg(feature = "linalg")]
pub use solve::{
    EigenMethod, Eigenpairs, Eigensolver, Evolution, Exponential, Multigrid, Preconditioner,
};
pub use solve::{Eigenpair, Lanczos, Lsqr, Method, Operator, Outcome, Solution, Solver, Vector};
pub use tensor::einsum::{EinsumKind, EinsumOperands, einsum};
pub use tensor::einsum_plan::EinsumPlan;
pub use tensor::expr::{AsExpr, Axes, Expr, dot, norm};
pub use tensor::fixed::{
    Batch, Fixed, FixedView, FixedViewMut, Shape, Shape1, Shape2, Shape3, Shape4, Tensor1, Tensor2,
    Tensor3, Tensor4,
};
pub use tensor::fp8::{Fp8, Fp8Plan, Fp8Sum};
#[cfg(feature = "linalg")]
pub use tensor::linalg;
pub use tensor::operand::{AsOperand, Operand, OperandKind, Operands};
pub use tensor::owned::Tensor;
pub use tensor::sparse::{Assembly, SparseMatrix, TriangularSolver};
pub use tensor::view::{TensorView, TensorViewMut};
pub use tensor::{concatenate, stack};
