//! Sparse matrices and vectors, and cuSPARSE's operations on them.
//!
//! A [`Structure`] holds zero-based indices that were checked once and can never be written again.
//! A [`Matrix`] adds values, which can. Each product and solve is prepared for one structure, and
//! then runs on any matrix that shares it.
//!
//! ```no_run
//! use cuda_safe::cusparse::{Algorithm, Format, Handle, Matrix, Operation, SpMv, Structure};
//! use cuda_safe::{Buffer, Device, Graph, Loans, Stream};
//!
//! let stream = Stream::new(&Device::new(0)?)?;
//! let mut handle = Handle::new(&stream)?;
//! let structure = Structure::from_host(&stream, Format::Csr, [2, 2], &[0, 1, 3], &[1, 0, 1])?;
//! let a = Matrix::new(structure, Buffer::from_slice(&stream, &[1.0, 3.0, 2.0])?)?;
//! let x = Buffer::from_slice(&stream, &[1.0, 1.0])?;
//! let mut y = Buffer::zeroed(&stream, 2)?;
//!
//! let mut product = SpMv::<f64>::new(&handle, &a, Operation::None, Algorithm::Default)?;
//! product.run(&handle, 1.0, &a, &x, 0.0, &mut y)?;
//!
//! let mut graph = Graph::capture(stream.device(), |capture| {
//!     handle.with_stream(capture, |handle| product.run(handle, 1.0, &a, &x, 0.0, &mut y))
//! })?;
//! graph.launch(&stream, product.lend(Loans::new().read(a.values()).read(&x).write(&mut y)))?;
//! assert_eq!(y.to_vec(&stream)?, [1.0, 5.0]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! # Preparing and running
//!
//! Preparing allocates, may wait for the stream, and runs the operation once on zeros, so a
//! combination that cuSPARSE lacks fails there. Running allocates nothing and does not wait, except
//! as [`SpGemm`] says. Empty shapes and matrices without entries are allowed, and with a beta of
//! zero the output's old contents do not matter.
//!
//! # Known defects of cuSPARSE
//!
//! | Versions | Defect | Here |
//! |---|---|---|
//! | all | faults on pointers not aligned to 16 bytes | prepared operations stage them; others refuse |
//! | all | SDDMM accepts the adjoint of a complex matrix, and faults (seen in 12.6.3) | refused |
//! | all | 32-bit counts near 2³¹ | `i32` structures end at 2³¹ − 2²⁴ |
//! | all | may find a dense element with the width of the indices | beside `i32` indices, dense operands end at that same count |
//! | all | SpMM on Blocked-ELL rounds f32 to TF32 | runs as COO, except with [`Algorithm::Tf32`] |
//! | all | very large BSR SDDMM | refused past that same count |
//! | before 12.6.3 | mixed-precision CSR and COO SpMV; matrix operands with an extent of 1 | refused |
//! | before 12.7.2 | a race in first use | preparing and converting take a process-wide lock |
//! | before 12.7.2 | SpMM's `CSR_ALG3` is not repeatable | [`Algorithm::Deterministic`] runs as COO |
//! | before 12.7.3 | CSR SpMM with very wide operands | refused past 65,535 columns |
//! | before 12.7.3 | inaccurate SpMM into f16 and bf16 | only `Csr3` and `Coo2` are used |
//! | before 12.8.2 | transposed CSR SpMV, and so CSC | runs as COO |

mod convert;
mod dense;
mod densify;
mod descriptor;
mod format;
mod handle;
mod library;
mod matrix;
mod prepared;
mod spgemm;
mod structure;
mod types;
mod validate;
mod vector;

pub use cusparse_sys::Version;
pub use dense::{Dense, DenseLayout};
pub use descriptor::{Descriptor, DescriptorKind};
pub use format::Format;
pub use handle::{Handle, SharedHandle};
pub use library::library;
pub use matrix::Matrix;
pub use prepared::{Algorithm, MatrixOptions, Sddmm, SpMm, SpMv, SpSm, SpSv, Triangle};
pub use spgemm::{SpGemm, SpGemmAlgorithm};
pub use structure::Structure;
pub use types::{Index, IndexType, Operation, Order, Scalar, Value};
pub use vector::SparseVector;
