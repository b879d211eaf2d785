//! The exponential of an operator times a vector, in Krylov spaces.

use std::fmt;

use super::block::{Gauged, Pencil};
use super::krylov::KrylovBasis;
use crate::linalg::expm;
use crate::solve::probe::hypot;
use crate::solve::{Operator, Outcome, Vector, check_tolerance, check_type, probe};
use crate::{Complex64, Element, Error, Result, Tensor};

/// What [`Exponential::apply`] gives.
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "the iteration may not have converged"]
pub struct Evolution<X> {
    /// `exp(t·A) · v` if the outcome is [`Outcome::Converged`]. Else it may be the vector at an earlier time.
    pub x: X,
    /// Why it stopped.
    pub outcome: Outcome,
    /// The applications of the operator.
    pub iterations: usize,
    /// The sum of the steps' estimated errors, rounding included, each relative to its own result.
    pub error: f64,
}

/// Computes `exp(t·A) · v` for any operator, in as many steps of time as its basis needs.
///
/// ```
/// # use tensor_ops::{Complex64, Device, Exponential, Tensor};
/// let [zero, one] = [Complex64::ZERO, Complex64::ONE];
/// let flip = Tensor::from_slice(&Device::best(), [2, 2], &[zero, one, one, zero])?;
/// let up = Tensor::from_slice(flip.device(), [2], &[one, zero])?;
/// let later = Exponential::new(&flip).apply(Complex64::new(0.0, -0.3), &up)?.x.to_vec()?;
/// assert!((later[1] - Complex64::new(0.0, -0.3_f64.sin())).norm() < 1e-12);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[must_use]
pub struct Exponential<'a, T> {
    operator: Operator<'a, T>,
    rtol: f64,
    max_iterations: usize,
    restart: usize,
}

/// One step of time within a basis.
struct Advance {
    weights: Vec<Complex64>,
    /// The error of leaving out the next vector, relative to the result.
    truncation: f64,
    /// The largest element of the step's exponent, or 1. Rounding grows with it.
    size: f64,
}

impl Advance {
    /// `None` if the weights are too large or too small to compute with.
    fn new(small: &Tensor<Complex64>, time: Complex64) -> Result<Option<Self>> {
        let power = (small.pad([[0, 0], [0, 1]], Complex64::ZERO)? * time).eval()?;
        let mut weights = match expm(&power, [0]) {
            Err(Error::Decomposition(_)) => return Ok(None),
            found => found?.select(1, 0)?.to_vec()?,
        };
        let (next, len) = (weights.pop().unwrap_or_default().norm(), weights.len());
        // The next vector's weight is an integral over the step, which a fast phase cancels although the error stays.
        // So it is also estimated from the integrand's end.
        let coupling = power.select(0, len)?.select(0, len - 1)?.item()?;
        let end = (coupling * weights[len - 1]).norm() / len as f64;
        let (length, size) = (hypot(&weights), probe::largest(&power.view())?.max(1.0));
        Ok((1e-100..1e100).contains(&length).then(|| Self {
            weights,
            truncation: next.max(end) / length,
            size,
        }))
    }
}

impl<'a, T: Element> Exponential<'a, T> {
    /// Takes the operator `A`.
    pub fn new(operator: impl Into<Operator<'a, T>>) -> Self {
        Self {
            operator: operator.into(),
            rtol: crate::solve::default_tolerance(T::DTYPE),
            max_iterations: 1_000_000,
            restart: 40,
        }
    }

    /// The bound on [`Evolution::error`], or its square where rounding allows no less. The default is 1e-8, or 1e-5
    /// in single precision.
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.rtol = rtol;
        self
    }

    /// Takes no further step after this many iterations. The default is a million.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.max_iterations = iterations;
        self
    }

    /// The most vectors in the basis of one step, and at least 4. The default is 40.
    pub fn restart(mut self, vectors: usize) -> Self {
        self.restart = vectors.max(4);
        self
    }

    /// Evolves `v` for a time `t`, which is a real or a complex number.
    ///
    /// # Errors
    ///
    /// If shapes or devices do not fit, or `t` is not finite, or is complex beside a real operator.
    pub fn apply<V: Vector<T>>(
        &mut self,
        t: impl Into<Complex64>,
        v: V,
    ) -> Result<Evolution<V::Owned>> {
        check_tolerance(self.rtol).and_then(|()| check_type(T::DTYPE))?;
        let (t, like) = (t.into(), V::flat(&v)?);
        if !t.is_finite() {
            bail!(Solver: "the time must be finite, not {t}");
        } else if t.im != 0.0 && !T::DTYPE.is_complex() {
            bail!(Solver: "a complex time needs a complex operator and vector, not {}; `cast` their values", T::DTYPE);
        }
        // The vector is `x` times its first length and e to the `growth`, which are kept apart so that nothing overflows on the way.
        let (mut x, mut iterations, mut error) = (like.values.to_tensor()?, 0, 0.0);
        let (first, mut growth, mut left, mut step, mut outcome) = (
            probe::length(&x.view())?,
            0.0,
            1.0_f64,
            1.0_f64,
            Outcome::Converged,
        );
        if !first.ln().is_finite() || t == Complex64::ZERO {
            self.operator.check_matrix(x.shape())?;
            let outcome = if first.is_finite() {
                outcome
            } else {
                Outcome::NotFinite
            };
            return Ok(Evolution {
                x: v.like(x)?,
                outcome,
                iterations,
                error,
            });
        }
        x.update(|own| own / first)?;
        let mut pencil = Pencil {
            operator: Gauged::new(&mut self.operator, &like)?,
            metric: None,
        };
        let (size, time) = (
            self.restart.min(x.len()),
            t / pencil.operator.gain / pencil.operator.gain,
        );
        let (mut basis, epsilon) = (KrylovBasis::new(&pencil, size)?, T::DTYPE.epsilon());
        'steps: while left > 0.0 && (growth + first.ln()).abs() < 2000.0 {
            if iterations >= self.max_iterations {
                outcome = Outcome::IterationLimit;
                break;
            }
            basis.clear();
            basis.reopen(&mut pencil, Some(x.view().to_tensor()?))?;
            step = (2.0 * step).min(left);
            let mut found = loop {
                let is_full = |basis: &KrylovBasis<T>| basis.is_closed || basis.len() == size;
                if is_full(&basis) {
                    step *= 0.7;
                } else {
                    iterations += 1;
                    if !basis.extend(&mut pencil)? {
                        step = 0.0;
                    }
                }
                if step < 1e-18 {
                    outcome = if step == 0.0 {
                        Outcome::NotFinite
                    } else {
                        Outcome::Stagnated
                    };
                    break 'steps;
                } else if (is_full(&basis) || (step == left && basis.len().is_multiple_of(4)))
                    && let Some(found) = Advance::new(&basis.projected()?, time * step)?
                    && found.truncation <= (self.rtol * step).max(epsilon / 16.0 * found.size)
                {
                    error += found.truncation.max(epsilon * found.size);
                    break found.weights;
                }
            };
            let scale = hypot(&found);
            found.iter_mut().for_each(|weight| *weight /= scale);
            x = basis.combined(&super::block::vector::<T>(crate::Device::host(), &found)?)?;
            (growth, left) = (growth + scale.ln(), left - step);
        }
        let half = (growth / 2.0).exp();
        let x = (x * (first * half) * half)
            .eval()?
            .reshape(like.values.shape())?;
        if !probe::largest(&x.view())?.is_finite() {
            outcome = Outcome::NotFinite;
        } else if outcome == Outcome::Converged && error > self.rtol.max(epsilon).sqrt() {
            outcome = Outcome::Stagnated;
        }
        Ok(Evolution {
            x: v.like(x)?,
            outcome,
            iterations,
            error,
        })
    }
}

impl<T: Element> fmt::Debug for Exponential<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Exponential({:?})", self.operator)
    }
}
