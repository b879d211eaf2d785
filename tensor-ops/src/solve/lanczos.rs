//! The lowest eigenpair of a Hermitian operator.

use std::fmt;
use std::marker::PhantomData;

use super::arnoldi::{Arnoldi, Space, normalize};
use super::kernel::Variable::{self, Scalar, Vector};
use super::machine::{Machine, Routine};
use super::prepared::Preconditioning;
use super::three_term::{self, ThreeTerm};
use super::vector::Flat;
use super::{Operator, Outcome, ProgressCallback, probe, tridiagonal};
use crate::backend::Effort;
use crate::{Element, Result, Tensor, TensorView, UnaryOp};

/// The approximate eigenvector, and its image.
const X: Variable = Vector(0);
const IMAGE: Variable = Vector(1);
const SQUARED_NORM: usize = 0;
const VALUE: usize = 1;
const SQUARED_RESIDUAL: usize = 2;
/// Those of the three-term recurrence follow, and then those of the basis.
const SCALARS: usize = 3;

/// The last approximation of [`Lanczos`], and how good it is.
#[non_exhaustive]
#[must_use = "the iteration may not have converged"]
pub struct Eigenpair<T, X = Tensor<T>> {
    /// The Rayleigh quotient of `vector`.
    pub value: f64,
    /// It has norm 1.
    pub vector: X,
    /// Why the iteration stopped.
    pub outcome: Outcome,
    /// The applications of the operator that went into `vector`.
    pub iterations: usize,
    /// `‖A·vector − value·vector‖`, computed afresh.
    pub residual: f64,
    element: PhantomData<T>,
}

/// Finds the lowest eigenvalue of a Hermitian operator, and its vector.
///
/// It first builds an orthogonal basis. If that fills up, it goes on from its best vector with the
/// three-term recurrence, which stores no basis. [`rtol`](Self::rtol) says how accurate the value is.
///
/// ```
/// # use tensor_ops::{Device, Lanczos, Tensor};
/// let device = Device::best();
/// let a = Tensor::from_slice(&device, [2, 2], &[2.0, 1.0, 1.0, 2.0])?;
/// let start = Tensor::from_slice(&device, [2], &[1.0, 0.0])?;
/// assert!((Lanczos::new(&a).lowest(&start)?.value - 1.0).abs() < 1e-12);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[must_use]
pub struct Lanczos<'a, T> {
    operator: [Operator<'a, T>; 1],
    rtol: f64,
    max_iterations: Option<usize>,
    restart: usize,
    progress: Option<ProgressCallback<'a>>,
}

impl<'a, T: Element> Lanczos<'a, T> {
    /// Takes the operator, which is not checked to be Hermitian. If it is not, the residual says so.
    pub fn new(operator: impl Into<Operator<'a, T>>) -> Self {
        Self {
            operator: [operator.into()],
            rtol: super::default_tolerance(T::DTYPE),
            max_iterations: None,
            restart: 32,
            progress: None,
        }
    }

    /// The relative accuracy of the value. The default is 1e-8, or 1e-5 in single precision.
    ///
    /// An eigenvalue lies within the residual of the value. The outcome is [`Outcome::Converged`] if
    /// the residual is at most `rtol · |value|`. A residual within 16 times the rounding error of
    /// `A · vector` also counts, if it is at most `√rtol · |value|` or if the value is zero to within
    /// twice that error. Where rounding allows none of these, it is [`Outcome::Stagnated`].
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.rtol = rtol;
        self
    }

    /// Stops after this many iterations. The default is 100 for each element, and at least 10,000.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.max_iterations = Some(iterations);
        self
    }

    /// The most vectors in the stored basis, and at least 2. The default is 32.
    pub fn restart(mut self, iterations: usize) -> Self {
        self.restart = iterations.max(2);
        self
    }

    /// Calls `callback` at each restart, with the iterations so far and the relative residual.
    pub fn on_progress(mut self, callback: impl FnMut(usize, f64) + 'a) -> Self {
        self.progress = Some(Box::new(callback));
        self
    }

    /// Iterates from `start`, on its device.
    ///
    /// `start` may have no part along the lowest eigenvector. So a second search follows from a
    /// random vector, which ends when it reaches the same value or converges to a lower one. It is
    /// left out if the iterations that remain would not fill a basis, unless the first basis closed.
    ///
    /// # Errors
    ///
    /// If shapes or devices do not fit, or `start` is zero.
    pub fn lowest<V: super::Vector<T>>(&mut self, start: V) -> Result<Eigenpair<T, V::Owned>> {
        let Eigenpair {
            value,
            vector,
            outcome,
            iterations,
            residual,
            element,
        } = self.lowest_flat(&V::flat(&start)?)?;
        Ok(Eigenpair {
            value,
            vector: start.like(vector)?,
            outcome,
            iterations,
            residual,
            element,
        })
    }

    fn lowest_flat(&mut self, like: &Flat<'_, T>) -> Result<Eigenpair<T>> {
        super::check_tolerance(self.rtol)?;
        let (start, zero) = (
            like.values.clone(),
            || err!(Solver: "the start vector is zero"),
        );
        if start.layout.len() == 0 {
            return Err(zero());
        }
        // Scaling takes kernels of its own, so it waits until a problem needs it.
        let pair = LanczosRun::new(self, like, false)?.lowest(start.clone())?;
        if pair.outcome != Outcome::NotFinite {
            return Ok(pair);
        }
        let largest = probe::largest(&start)?;
        if largest == 0.0 {
            return Err(zero());
        }
        let start = probe::scaled(&start, start.shape().len(), [-largest.log2().floor()])?;
        LanczosRun::new(self, like, true)?.lowest(start.view())
    }
}

/// What is known of `X`, for the operator with its gain.
#[derive(Clone, Copy)]
struct RitzEstimate {
    value: f64,
    residual: f64,
    /// The rounding error of `A · X`, or zero where it is too small to matter.
    rounding: f64,
}

/// The state of one call.
struct LanczosRun<'s, 'a, T> {
    options: &'s mut Lanczos<'a, T>,
    machine: Machine<T>,
    arnoldi: Arnoldi,
    /// These make `X` from the work vector and measure it, start the basis, and combine it.
    routines: [Routine; 3],
    /// A short call never needs it.
    recurrence: Option<ThreeTerm>,
    /// The steps of the recurrence that the operator repeats. Its rounding may vary between calls.
    repeatable: usize,
    is_scaled: bool,
    iterations: usize,
    most: usize,
    /// The operator's norm, as far as it has shown.
    size: f64,
}

impl<'s, 'a, T: Element> LanczosRun<'s, 'a, T> {
    fn new(options: &'s mut Lanczos<'a, T>, like: &Flat<'_, T>, is_scaled: bool) -> Result<Self> {
        let len = like.values.layout.len();
        let most = (options.max_iterations).unwrap_or(len.saturating_mul(100).max(10_000));
        let space = Space {
            first: [2, SCALARS + three_term::SCALARS],
            length: options.restart.min(len).min(most).max(1),
            flexible: false,
        };
        let mut machine = Machine::new(&options.operator, like, space.state()?)?;
        let tuning = options.operator[0].tuning();
        if tuning.is_none() {
            // Programs such as DMRG call it with a new shape each time, so it must not compile.
            machine.untuned = Effort::OneShot;
        }
        let (w, squared, value) = (space.work(), Scalar(SQUARED_NORM), Scalar(VALUE));
        if is_scaled {
            probe::balance(&mut machine, &mut options.operator)?;
        }
        let [mut examine, mut restart, mut combine] = [(); 3].map(|()| machine.script());
        examine.fuse("norm", |k| k.set(squared, k.get(w).squared()));
        normalize(&mut examine, w, squared, X);
        examine.apply(0, X, IMAGE);
        examine.fuse("Rayleigh quotient", |k| {
            k.set(value, k.get(X).dot(k.get(IMAGE)))
        });
        examine.fuse("true residual", |k| {
            let residual = k.get(IMAGE) - k.get(value).map(UnaryOp::Real) * k.get(X);
            k.set(Scalar(SQUARED_RESIDUAL), residual.squared());
        });
        space.start(&mut restart, w, squared);
        space.combine(&mut combine);
        Ok(Self {
            routines: [
                machine.compile(examine, None)?,
                machine.compile(restart, None)?,
                machine.compile(combine, None)?,
            ],
            arnoldi: Arnoldi::new(&machine, space, Preconditioning::None, tuning),
            options,
            machine,
            recurrence: None,
            repeatable: usize::MAX,
            is_scaled,
            iterations: 0,
            most,
            size: 0.0,
        })
    }

    fn lowest(mut self, start: TensorView<'_, T>) -> Result<Eigenpair<T>> {
        let (first, outcome) = self.converge(start, None)?;
        let mut pair = self.pair(first, outcome)?;
        let is_closed = first.residual <= 32.0 * T::DTYPE.epsilon() * self.size;
        let needed = if is_closed {
            1
        } else {
            self.options.restart.min(self.machine.len())
        };
        if !matches!(outcome, Outcome::Converged | Outcome::Stagnated)
            || self.most - self.iterations < needed
        {
            return Ok(pair);
        }
        let fresh = probe::random(&self.machine, 0)?;
        let (second, again) = self.converge(fresh.view(), Some(first))?;
        // The caller's own limit may cut the second search short.
        let is_cut = again == Outcome::IterationLimit && self.options.max_iterations.is_some();
        if second.value < first.value - self.tolerance(first) {
            return self.pair(second, again);
        } else if again != Outcome::Converged && !is_cut {
            pair.outcome = again;
        }
        Ok(pair)
    }

    /// How near another value must be to count as the same.
    fn tolerance(&self, known: RitzEstimate) -> f64 {
        self.options.rtol * known.value.abs() + 2.0 * known.rounding
    }

    fn pair(&self, estimate: RitzEstimate, outcome: Outcome) -> Result<Eigenpair<T>> {
        let gain = self.machine.gains[0];
        let [value, residual] = [estimate.value, estimate.residual].map(|own| own / gain / gain);
        Ok(Eigenpair {
            value,
            vector: self.machine.view(X).to_tensor()?,
            outcome: if value.is_finite() {
                outcome
            } else {
                Outcome::NotFinite
            },
            iterations: self.iterations,
            residual,
            element: PhantomData,
        })
    }

    /// Iterates until it converges, reaches the value of `known`, or can go no further.
    fn converge(
        &mut self,
        start: TensorView<'_, T>,
        known: Option<RitzEstimate>,
    ) -> Result<(RitzEstimate, Outcome)> {
        self.machine.load(self.arnoldi.space.work(), start)?;
        let (mut best, mut improved, mut cycle) = ([f64::INFINITY; 2], 0, 0);
        let mut is_full = false;
        loop {
            let estimate = self.examine()?;
            let RitzEstimate {
                value,
                residual,
                rounding,
            } = estimate;
            if !(residual + rounding).is_finite() {
                return Ok((estimate, Outcome::NotFinite));
            }
            if let Some(progress) = &mut self.options.progress {
                progress(
                    self.iterations,
                    residual / value.abs().max(residual).max(f64::MIN_POSITIVE),
                );
            }
            // Rounding alone sets new records, by small margins.
            let margin = if residual <= 16.0 * rounding {
                2.0
            } else {
                1.0
            };
            if value + rounding < best[0] || margin * residual < best[1] {
                (best, improved) = ([value.min(best[0]), residual.min(best[1])], cycle);
            }
            let (rtol, magnitude) = (self.options.rtol, value.abs());
            let is_accurate = residual <= rtol * magnitude
                || (residual <= 16.0 * rounding
                    && (residual <= rtol.sqrt() * magnitude || magnitude <= 2.0 * rounding));
            let agrees = |known: RitzEstimate| (value - known.value).abs() <= self.tolerance(known);
            let outcome = if is_accurate || known.is_some_and(agrees) {
                Outcome::Converged
            } else if self.iterations >= self.most {
                Outcome::IterationLimit
            } else if cycle - improved > 8 + cycle / 8 {
                Outcome::Stagnated
            } else {
                let steps = ((self.most - self.iterations) / 2).min(self.repeatable);
                if std::mem::take(&mut is_full) && steps > self.arnoldi.space.length {
                    let goal = known.map(|known| known.value + self.tolerance(known) / 2.0);
                    self.recur(steps, residual, goal.filter(|&goal| goal < value))?;
                } else {
                    is_full = self.expand(residual)?;
                }
                cycle += 1;
                continue;
            };
            return Ok((estimate, outcome));
        }
    }

    /// Makes `X` from the work vector and measures it. Numbers out of range give NaN.
    fn examine(&mut self) -> Result<RitzEstimate> {
        let (machine, operator) = (&mut self.machine, &mut self.options.operator);
        machine.run(&mut self.routines[0], operator)?;
        let scalars = machine.read_scalars()?;
        let (mut value, mut residual) = (scalars[VALUE].re, scalars[SQUARED_RESIDUAL].re.sqrt());
        if residual < probe::resolution(T::DTYPE) {
            // Its square may have underflowed.
            let mut difference = machine.view(IMAGE).to_tensor()?;
            let factor = Tensor::full(&machine.device, [], T::from_complex((-value).into()))?;
            difference.axpy(&factor, machine.view(X))?;
            residual = probe::length(&difference.view())?;
        }
        self.size = self.size.max(value.hypot(residual));
        let sizes = [scalars[SQUARED_NORM].re.sqrt(), self.size];
        let is_moderate = sizes.iter().all(|&size| probe::is_moderate(T::DTYPE, size));
        let (epsilon, mut rounding) = (T::DTYPE.epsilon(), 0.0);
        if !(residual.is_finite() && (self.is_scaled || is_moderate)) {
            (value, residual) = (f64::NAN, f64::NAN);
        } else if residual.max(self.options.rtol * value.abs()) <= 32.0 * epsilon * self.size {
            rounding = epsilon * probe::terms(machine, operator, X, 1 + self.iterations as u64)?;
            if rounding == 0.0 {
                (value, residual) = (0.0, 0.0);
            }
        }
        Ok(RitzEstimate {
            value,
            residual,
            rounding,
        })
    }

    /// Builds a basis from `X`, and leaves the best vector of its span in the work vector. Says
    /// whether it stopped for lack of room.
    fn expand(&mut self, residual: f64) -> Result<bool> {
        let (machine, operator) = (&mut self.machine, &mut self.options.operator);
        let (length, epsilon) = (self.arnoldi.space.length, T::DTYPE.epsilon());
        machine.run(&mut self.routines[1], operator)?;
        let (mut rows, mut weights, mut is_done) = (Vec::new(), Vec::new(), false);
        while !is_done && rows.len() < length && self.iterations < self.most {
            let step = rows.len();
            let column = self.arnoldi.column(machine, operator, step)?;
            let norm = probe::hypot(&column);
            if !norm.is_finite() {
                // The next measurement reports it.
                weights = vec![f64::NAN];
                break;
            }
            let below = column[step + 1].re;
            rows.push([column[step].re, below]);
            (self.size, self.iterations) = (self.size.max(norm), self.iterations + 1);
            let value;
            (value, weights) = tridiagonal::lowest(&rows);
            let enough = (self.options.rtol / 2.0 * value.abs()).max(epsilon * residual);
            // If the basis closes, the next vector is only rounding error.
            is_done = below <= probe::resolution(T::DTYPE)
                || (step > 0 && (below <= epsilon * norm || below * weights[step].abs() <= enough));
        }
        self.arnoldi
            .weigh(machine, weights.into_iter().map(Into::into).collect())?;
        machine.run(&mut self.routines[2], operator)?;
        Ok(!is_done && length < machine.len())
    }

    /// As [`expand`](Self::expand), with at most `steps` of the three-term recurrence. It also stops
    /// when the value falls to `goal`.
    fn recur(&mut self, steps: usize, residual: f64, goal: Option<f64>) -> Result<()> {
        let (machine, operator) = (&mut self.machine, &mut self.options.operator);
        let (space, epsilon) = (self.arnoldi.space, T::DTYPE.epsilon());
        let vectors = [X, space.work(), space.vector(0), space.spare(), IMAGE];
        let recurrence = match &mut self.recurrence {
            Some(own) => own,
            none => none.insert(ThreeTerm::new(machine, vectors, SCALARS)?),
        };
        // Past rounding error it would only find the same value again. A restart refines it.
        let floor = (epsilon * self.size).min(1e-3 * residual);
        let (mut rows, mut weights, mut next_check) = (Vec::new(), Vec::new(), 2);
        recurrence.pass(machine, operator, &[], |row| {
            rows.push(row);
            let is_last = rows.len() == steps || row[1] <= floor;
            if rows.len() < next_check && !is_last {
                return true;
            }
            next_check += 1 + next_check / 16;
            let value;
            (value, weights) = tridiagonal::lowest(&rows);
            let enough = (self.options.rtol / 2.0 * value.abs()).max(floor);
            let estimate = row[1] * weights[rows.len() - 1].abs();
            !is_last && estimate > enough && goal.is_none_or(|goal| value > goal)
        })?;
        let (mut repeated, drift) = (0, epsilon.sqrt() * self.size);
        recurrence.pass(machine, operator, &weights, |[diagonal, _]| {
            let has_drifted = (diagonal - rows[repeated][0]).abs() > drift;
            repeated += usize::from(!has_drifted);
            !has_drifted && repeated < rows.len()
        })?;
        self.iterations += rows.len() + repeated;
        if repeated < rows.len() {
            self.repeatable = repeated / 2;
            machine.load(space.work(), machine.view(X).to_tensor()?.view())?;
        }
        Ok(())
    }
}

impl<T: Element> fmt::Debug for Lanczos<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lanczos({:?})", self.operator[0])
    }
}

impl<T: Element, X> fmt::Debug for Eigenpair<T, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            value,
            outcome,
            iterations,
            residual,
            ..
        } = self;
        write!(
            f,
            "Eigenpair({value}, {outcome} after {iterations} iterations, residual {residual:e})"
        )
    }
}
