//! Cross-crate tests, the naive reference evaluator and the C test doubles.

mod assertions;
pub mod cutensor;
pub mod data;
pub mod doubles;
pub mod graphs;
pub mod log;
pub mod naive;

/// The examples of the manual.
#[cfg(all(doctest, feature = "optional"))]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/guide.md")]
#[doc = include_str!("../../docs/graphs.md")]
#[doc = include_str!("../../docs/gradients.md")]
#[doc = include_str!("../../docs/linalg.md")]
#[doc = include_str!("../../docs/networks.md")]
#[doc = include_str!("../../docs/sparse.md")]
#[doc = include_str!("../../docs/solvers.md")]
#[doc = include_str!("../../docs/symmetric.md")]
struct Manual;

/// Makes a context on the first card that is not the primary one, and makes it current.
///
/// cudarc declares the function only for some of the CUDA versions that it may be built for.
pub fn new_context() -> cuda_safe::cudarc::driver::sys::CUcontext {
    use cuda_safe::cudarc::driver::sys::{CUcontext, culib};
    type Create = unsafe extern "C" fn(*mut CUcontext, usize, u32, i32) -> u32;
    let mut context = std::ptr::null_mut();
    // SAFETY: this is the function's type, the out-pointer is valid, and its parameters may be null.
    let status = unsafe { culib().get::<Create>("cuCtxCreate_v4").unwrap()(&mut context, 0, 0, 0) };
    assert_eq!(status, 0, "cuCtxCreate_v4 failed");
    context
}
