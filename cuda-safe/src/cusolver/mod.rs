//! Dense decompositions by cuSOLVER.
//!
//! Matrices are packed and column-major, and each routine overwrites its own. A slice must have exactly
//! the length that its shape gives.
//!
//! ```no_run
//! use cuda_safe::cusolver::Handle;
//! use cuda_safe::{Buffer, Device, Stream};
//!
//! let stream = Stream::new(&Device::new(0)?)?;
//! let handle = Handle::new(&stream)?;
//! let mut a = Buffer::from_slice(&stream, &[0.0_f64, 2.0, 4.0, 0.0])?;
//! let mut b = Buffer::from_slice(&stream, &[8.0, 2.0])?;
//! let pivots = handle.lu([2, 2], &mut a)?;
//! handle.lu_solve(&a, &pivots, &mut b)?;
//! assert_eq!(b.to_vec(&stream)?, [1.0, 2.0]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! A call takes the workspace that cuSOLVER asks for from the stream's pool, and gives it back in stream
//! order. cuSOLVER leaves a numerical failure in `info` on the device, so a routine that can have one waits
//! and reads it. None can be captured into a graph. Handles are in deterministic mode.
//!
//! Extents are at least 1, and a matrix or a batch has fewer than 2³¹ elements, because parts of cuSOLVER
//! count in 32 bits. It does not look for NaN, which gives NaN or [`Error::NotConverged`](crate::Error).

mod call;
mod factor;
mod handle;
mod spectral;
mod value;

pub use cusolver_sys::Version;
pub use handle::{Handle, library};
pub use spectral::SingularVectors;
pub use value::Value;
