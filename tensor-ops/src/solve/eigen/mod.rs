//! Many eigenpairs of any operator, and its exponential.
//!
//! The vectors stay on the device, and the host solves the small problems that they project to.

mod block;
mod exponential;
mod krylov;
mod lobpcg;
mod restarted;

use std::fmt;

pub use exponential::{Evolution, Exponential};

use super::vector::Flat;
use super::{Operator, Outcome, ProgressCallback, Vector};
use crate::base::options::named_variants;
use crate::{BinaryOp, Complex64, Element, Result, Tensor};
use block::{Gauged, Pencil};

/// How an [`Eigensolver`] finds the pairs of a Hermitian operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EigenMethod {
    /// Thick-restart Lanczos. It applies the operator least often, but takes no preconditioner.
    Lanczos,
    /// LOBPCG, which improves a block of vectors at once, and gains much from a preconditioner.
    Lobpcg,
}

named_variants!(
    EigenMethod,
    "method",
    Lanczos = "lanczos",
    Lobpcg = "lobpcg"
);

/// The last approximations of an [`Eigensolver`], with the wanted end first.
#[non_exhaustive]
#[must_use = "the iteration may not have converged"]
pub struct Eigenpairs<V, X> {
    /// A repeated eigenvalue is listed as often as it occurs.
    pub values: Vec<V>,
    /// They have norm 1, in the metric if there is one. Those of a Hermitian operator are orthogonal.
    pub vectors: Vec<X>,
    /// `‖A·vector − value·B·vector‖` of each pair, computed afresh.
    pub residuals: Vec<f64>,
    /// Why the iteration stopped.
    pub outcome: Outcome,
    /// The applications of the operator: to one vector, or for LOBPCG to a block.
    pub iterations: usize,
}

/// Which values are wanted.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Lowest,
    Highest,
    Dominant,
}

/// What a method is asked for.
struct Quest<'p> {
    end: End,
    count: usize,
    rtol: f64,
    most_iterations: usize,
    /// Takes the iterations, and the largest relative residual.
    progress: &'p mut dyn FnMut(usize, f64),
}

/// What a method found, for the operators with their gains. The vectors are columns.
struct Found<U> {
    values: Vec<Complex64>,
    vectors: Tensor<U>,
    /// `Converged` leaves the last word to the true residuals.
    outcome: Outcome,
    iterations: usize,
}

/// Finds several eigenpairs at one end of an operator's spectrum. Each copy of a repeated value is found.
///
/// ```
/// # use tensor_ops::{Device, Eigensolver, SparseMatrix, Tensor};
/// let device = Device::best();
/// let a = SparseMatrix::from_triplets(&device, [200, 200], (0..200).map(|i| (i, i, (1 + i / 2) as f64)))?;
/// let pairs = Eigensolver::new(&a).lowest(3, Tensor::zeros(&device, [200])?)?;
/// assert!(pairs.values.iter().zip([1.0, 1.0, 2.0]).all(|(found, exact)| (found - exact).abs() < 1e-8));
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[must_use]
pub struct Eigensolver<'a, T> {
    operator: Operator<'a, T>,
    metric: Option<Operator<'a, T>>,
    preconditioner: Option<Operator<'a, T>>,
    method: Option<EigenMethod>,
    rtol: f64,
    max_iterations: Option<usize>,
    restart: Option<usize>,
    progress: Option<ProgressCallback<'a>>,
}

impl<'a, T: Element> Eigensolver<'a, T> {
    /// Takes the operator `A`. It is not checked to be Hermitian; if it must be and is not, the residuals say so.
    pub fn new(operator: impl Into<Operator<'a, T>>) -> Self {
        Self {
            operator: operator.into(),
            metric: None,
            preconditioner: None,
            method: None,
            rtol: super::default_tolerance(T::DTYPE),
            max_iterations: None,
            restart: None,
            progress: None,
        }
    }

    /// Solves `A·x = value·B·x` for a Hermitian positive definite `B`. Lanczos and Arnoldi then run CG on it
    /// in each iteration, and LOBPCG only applies it.
    pub fn metric(mut self, metric: impl Into<Operator<'a, T>>) -> Self {
        self.metric = Some(metric.into());
        self
    }

    /// For LOBPCG: a definite operator that approximates the inverse of `A`, shifted to beyond the wanted end.
    pub fn preconditioner(mut self, inverse: impl Into<Operator<'a, T>>) -> Self {
        self.preconditioner = Some(inverse.into());
        self
    }

    /// The default is LOBPCG with a preconditioner or a metric, and Lanczos without.
    pub fn method(mut self, method: EigenMethod) -> Self {
        self.method = Some(method);
        self
    }

    /// A pair has converged if its residual is at most `rtol · |value| · ‖B·vector‖`. The default is 1e-8, or
    /// 1e-5 in single precision.
    ///
    /// A residual at the level of rounding also counts, if it meets `√rtol` or the value is zero to that level.
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.rtol = rtol;
        self
    }

    /// Stops after this many iterations, once there are as many vectors as were asked for. The default is 100
    /// for each element, and at least 10,000.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.max_iterations = Some(iterations);
        self
    }

    /// The vectors in the basis of Lanczos or Arnoldi, and at least 8 more than the pairs. The default is 60
    /// more than twice the pairs.
    pub fn restart(mut self, vectors: usize) -> Self {
        self.restart = Some(vectors);
        self
    }

    /// Calls `callback` at each check, with the iterations so far and the largest relative residual.
    pub fn on_progress(mut self, callback: impl FnMut(usize, f64) + 'a) -> Self {
        self.progress = Some(Box::new(callback));
        self
    }

    /// The `count` lowest pairs of a Hermitian operator. The vectors have the device and the shape of `like`,
    /// whose values are not read: the search starts from random ones, which are the same each time.
    ///
    /// # Errors
    ///
    /// If shapes or devices do not fit, there are not so many pairs, or the metric is not positive definite.
    pub fn lowest<V: Vector<T>>(
        &mut self,
        count: usize,
        like: V,
    ) -> Result<Eigenpairs<f64, V::Owned>> {
        self.hermitian(End::Lowest, count, &like)
    }

    /// As [`lowest`](Self::lowest), from the highest value down.
    pub fn highest<V: Vector<T>>(
        &mut self,
        count: usize,
        like: V,
    ) -> Result<Eigenpairs<f64, V::Owned>> {
        self.hermitian(End::Highest, count, &like)
    }

    /// As [`lowest`](Self::lowest), for the values of the largest magnitude of any operator, by restarted
    /// Arnoldi. Values and vectors are complex.
    pub fn dominant<V: Vector<T>>(
        &mut self,
        count: usize,
        like: V,
    ) -> Result<Eigenpairs<Complex64, V::Complex>> {
        self.find(End::Dominant, count, &V::flat(&like)?, false)?
            .map(|value| value, |vector| like.like_complex(vector))
    }

    fn hermitian<V: Vector<T>>(
        &mut self,
        end: End,
        count: usize,
        like: &V,
    ) -> Result<Eigenpairs<f64, V::Owned>> {
        let is_plain = self.preconditioner.is_none() && self.metric.is_none();
        let in_blocks = self
            .method
            .map_or(!is_plain, |method| method == EigenMethod::Lobpcg);
        self.find(end, count, &V::flat(like)?, in_blocks)?
            .map(|value| value.re, |vector| like.like(vector))
    }

    /// The vectors have the type `U`, which is `T` or its complex type.
    fn find<U: Element>(
        &mut self,
        end: End,
        count: usize,
        like: &Flat<'_, T>,
        in_blocks: bool,
    ) -> Result<Eigenpairs<Complex64, Tensor<U>>> {
        super::check_tolerance(self.rtol).and_then(|()| super::check_type(T::DTYPE))?;
        let len = like.values.layout.len();
        if !(1..=len).contains(&count) {
            bail!(Solver: "an operator on {len} elements has from 1 to {len} pairs to find, not {count}");
        } else if self.preconditioner.is_some() && !in_blocks {
            bail!(Solver: "only LOBPCG takes a preconditioner");
        }
        let mut pencil = Pencil {
            operator: Gauged::new(&mut self.operator, like)?,
            metric: self
                .metric
                .as_mut()
                .map(|own| Gauged::new(own, like))
                .transpose()?,
        };
        let mut progress = |iterations, residual| {
            self.progress
                .iter_mut()
                .for_each(|callback| callback(iterations, residual))
        };
        let most_iterations = self
            .max_iterations
            .unwrap_or(len.saturating_mul(100).max(10_000));
        let quest = Quest {
            end,
            count,
            rtol: self.rtol,
            most_iterations,
            progress: &mut progress,
        };
        let found: Option<Found<U>> = match in_blocks {
            true => lobpcg::find(
                &mut pencil,
                self.preconditioner
                    .as_mut()
                    .map(|own| Gauged::new(own, like))
                    .transpose()?,
                quest,
            ),
            false => restarted::find(
                &mut pencil,
                self.restart.unwrap_or(2 * count + 60).max(count + 8),
                quest,
            ),
        }?;
        let device = like.values.device();
        let Found {
            values,
            vectors,
            mut outcome,
            iterations,
        } = match found {
            Some(found) => found,
            None => Found {
                values: vec![f64::NAN.into(); count],
                vectors: Tensor::zeros(device, [len, count])?,
                outcome: Outcome::NotFinite,
                iterations: 0,
            },
        };
        let checks = pencil.check(&values, &vectors)?;
        if outcome != Outcome::IterationLimit {
            outcome = match checks.iter().all(|own| own.holds(self.rtol, true)) {
                true => Outcome::Converged,
                false if checks.iter().all(|own| own.residual.is_finite()) => Outcome::Stagnated,
                false => Outcome::NotFinite,
            };
        }
        let [own, metric] = [Some(&pencil.operator), pencil.metric.as_ref()]
            .map(|own| own.map_or(1.0, |own| own.gain));
        let values = Vec::from_iter(
            values
                .iter()
                .map(|value| value * (metric / own) * (metric / own)),
        );
        let vector = |column| {
            vectors
                .select(1, column)?
                .expr()
                .binary(BinaryOp::Multiply, metric)
                .eval()?
                .reshape(like.values.shape())
        };
        Ok(Eigenpairs {
            outcome: if values.iter().all(|value| value.is_finite()) {
                outcome
            } else {
                Outcome::NotFinite
            },
            vectors: (0..count).map(vector).collect::<Result<_>>()?,
            residuals: checks
                .iter()
                .map(|check| check.residual / own * (metric / own))
                .collect(),
            values,
            iterations,
        })
    }
}

impl<U> Eigenpairs<Complex64, Tensor<U>> {
    fn map<V, X>(
        self,
        value: fn(Complex64) -> V,
        vector: impl Fn(Tensor<U>) -> Result<X>,
    ) -> Result<Eigenpairs<V, X>> {
        let Self {
            values,
            vectors,
            residuals,
            outcome,
            iterations,
        } = self;
        Ok(Eigenpairs {
            values: values.into_iter().map(value).collect(),
            vectors: vectors.into_iter().map(vector).collect::<Result<_>>()?,
            residuals,
            outcome,
            iterations,
        })
    }
}

impl<T: Element> fmt::Debug for Eigensolver<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Eigensolver({:?})", self.operator)
    }
}

impl<V: fmt::Debug, X> fmt::Debug for Eigenpairs<V, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            values,
            residuals,
            outcome,
            iterations,
            ..
        } = self;
        write!(
            f,
            "Eigenpairs({values:?}, {outcome} after {iterations} iterations, residuals {residuals:?})"
        )
    }
}
