//! Iterative solvers whose vectors and scalars stay on the device.
//!
//! An iteration is a program of operator applications and fused map-reduce steps (`kernel`), which
//! a `machine` replays many at a time. The host only reads the scalars in between.

mod arnoldi;
#[cfg(feature = "linalg")]
mod eigen;
mod gmres;
mod kernel;
mod lanczos;
mod linear;
mod lsqr;
mod machine;
mod operator;
#[cfg(feature = "linalg")]
mod precondition;
mod prepared;
mod probe;
mod recurrence;
mod three_term;
mod tridiagonal;
mod vector;

#[cfg(feature = "linalg")]
pub use eigen::{EigenMethod, Eigenpairs, Eigensolver, Evolution, Exponential};
pub use lanczos::{Eigenpair, Lanczos};
pub use linear::{Method, Solution, Solver};
pub use lsqr::Lsqr;
pub use operator::Operator;
#[cfg(feature = "linalg")]
pub use precondition::{Multigrid, Preconditioner};
pub use vector::Vector;

use crate::base::options::named_variants;
use crate::{DType, Error, Result};

/// Why an iterative method stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The true residual is within the tolerance of [`Solver::rtol`] or [`Lanczos::rtol`].
    Converged,
    /// The allowed iterations were used up.
    IterationLimit,
    /// The true residual no longer falls: rounding limits it, or GMRES needs a longer basis.
    Stagnated,
    /// The method would divide by zero. The operator is singular, or does not suit the method.
    Breakdown,
    /// A NaN or an infinity was given or has arisen.
    NotFinite,
    /// CG or MINRES did not converge, and its operator or preconditioner is not Hermitian.
    NotHermitian,
}

named_variants!(
    Outcome,
    "outcome",
    Converged = "converged",
    IterationLimit = "iteration-limit",
    Stagnated = "stagnated",
    Breakdown = "breakdown",
    NotFinite = "not-finite",
    NotHermitian = "not-hermitian"
);

/// Takes the iterations so far and an estimate of the relative residual.
type ProgressCallback<'a> = Box<dyn FnMut(usize, f64) + 'a>;

fn default_tolerance(dtype: DType) -> f64 {
    if dtype.is_double() { 1e-8 } else { 1e-5 }
}

fn check_type(dtype: DType) -> Result<()> {
    dtype.check_floating("a solver")?;
    if dtype.size() == 2 {
        bail!(Solver: "solvers need at least 32 bits, not {dtype}");
    }
    Ok(())
}

fn check_tolerance(tolerance: f64) -> Result<()> {
    if tolerance >= 0.0 {
        return Ok(());
    }
    let text = format!("the tolerance must be 0 or more, not {tolerance}");
    Err(Error::Solver(text))
}
