//! Solves linear systems: the options, and the loop that checks a method against the true residual.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use super::operator::Action;
use super::prepared::{B, Columns, Cycle, Iteration, Preconditioning, Prepared, SolverSettings, X};
use super::vector::{Flat, Flatten};
use super::{Operator, Outcome, ProgressCallback, Vector, probe};
use crate::base::options::named_variants;
use crate::{Element, Error, Result, SparseMatrix, Tensor, TensorView};

/// A Krylov method.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Conjugate gradients, for an operator and a preconditioner that are Hermitian and definite.
    Cg,
    /// BiCGStab, for any operator. An iteration applies it twice.
    BiCgStab,
    /// Restarted GMRES, for any operator. It keeps a vector for each iteration up to a restart.
    Gmres,
    /// MINRES, for a Hermitian operator that may be indefinite, and a positive definite preconditioner.
    Minres,
    /// Flexible GMRES, whose preconditioner may change from call to call. It keeps two vectors for each iteration.
    FlexibleGmres,
}

impl Method {
    pub(super) fn needs_hermitian(self) -> bool {
        matches!(self, Self::Cg | Self::Minres)
    }
}

named_variants!(
    Method,
    "method",
    Cg = "cg",
    BiCgStab = "bicgstab",
    Gmres = "gmres",
    Minres = "minres",
    FlexibleGmres = "fgmres"
);

/// The last iterate of a [`Solver`], and how good it is.
#[non_exhaustive]
#[must_use = "the solver may not have converged"]
pub struct Solution<T, X = Tensor<T>> {
    /// The solution, if the outcome is [`Outcome::Converged`].
    pub x: X,
    /// Why the solver stopped.
    pub outcome: Outcome,
    /// The iterations that went into `x`.
    pub iterations: usize,
    /// `‖b − A·x‖ / ‖b‖`, computed afresh from `x`: the largest of any right-hand side. It is 0
    /// if `b` is zero.
    pub relative_residual: f64,
    /// The same for each right-hand side, in row-major order.
    pub relative_residuals: Vec<f64>,
    /// From [`Lsqr`](crate::Lsqr) alone: `‖Aᴴ·r‖ / (‖A‖·‖r‖)` for the residual `r` of each right-hand side.
    pub normal_residuals: Vec<f64>,
    element: PhantomData<T>,
}

impl<T: Element> Solution<T> {
    /// For so many right-hand sides, all of which are zero.
    pub(super) fn zero(x: Tensor<T>, columns: usize) -> Self {
        Self {
            x,
            outcome: Outcome::Converged,
            iterations: 0,
            relative_residual: 0.0,
            relative_residuals: vec![0.0; columns],
            normal_residuals: Vec::new(),
            element: PhantomData,
        }
    }

    pub(super) fn set_residuals(&mut self, each: Vec<f64>) {
        self.relative_residual = each.iter().fold(0.0, |worst, &own| {
            if own > worst || own.is_nan() {
                own
            } else {
                worst
            }
        });
        self.relative_residuals = each;
    }

    fn like<V: Vector<T>>(self, b: &V) -> Result<Solution<T, V::Owned>> {
        let Self {
            x,
            outcome,
            iterations,
            relative_residual,
            relative_residuals,
            normal_residuals,
            element,
        } = self;
        Ok(Solution {
            x: b.like(x)?,
            outcome,
            iterations,
            relative_residual,
            relative_residuals,
            normal_residuals,
            element,
        })
    }
}

/// Solves `A · x = b` on the device of `b`, starting from zero unless it is given a guess.
///
/// The first solve plans the iterations, and later ones with the same shape reuse them.
///
/// ```
/// # use tensor_ops::{Device, Method, Outcome, Solver, SparseMatrix, Tensor};
/// let device = Device::best();
/// let entries = [(0, 0, 4.0), (0, 1, 1.0), (1, 0, 1.0), (1, 1, 3.0)];
/// let a = SparseMatrix::from_triplets(&device, [2, 2], entries)?;
/// let b = Tensor::from_slice(&device, [2], &[5.0, 4.0])?;
/// let solution = Solver::new(Method::Cg, &a).jacobi().solve(&b)?;
/// assert_eq!((solution.outcome, solution.iterations), (Outcome::Converged, 2));
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[must_use]
pub struct Solver<'a, T> {
    settings: SolverSettings,
    /// The operator, and then any preconditioner of the user's.
    operators: Vec<Operator<'a, T>>,
    rtol: f64,
    max_iterations: Option<usize>,
    progress: Option<ProgressCallback<'a>>,
    prepared: Option<Prepared<T>>,
}

impl<'a, T: Element> Solver<'a, T> {
    /// A solver for one operator, without a preconditioner.
    pub fn new(method: Method, operator: impl Into<Operator<'a, T>>) -> Self {
        let operator = operator.into();
        Self {
            settings: SolverSettings {
                method,
                preconditioner: Preconditioning::None,
                restart: 30,
                tuning: operator.tuning(),
            },
            operators: vec![operator],
            rtol: super::default_tolerance(T::DTYPE),
            max_iterations: None,
            progress: None,
            prepared: None,
        }
    }

    /// Preconditions with the inverse of the diagonal. The operator must be a matrix.
    pub fn jacobi(mut self) -> Self {
        self.operators.truncate(1);
        (self.settings.preconditioner, self.prepared) = (Preconditioning::Jacobi, None);
        self
    }

    /// Preconditions with an operator that approximates the inverse.
    pub fn preconditioner(mut self, inverse: impl Into<Operator<'a, T>>) -> Self {
        self = self.jacobi();
        self.operators.push(inverse.into());
        self.settings.preconditioner = Preconditioning::Operator;
        self
    }

    /// Stops when `‖b − A·x‖ ≤ rtol · ‖b‖` for each right-hand side. The default is 1e-8, or 1e-5
    /// in single precision.
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.rtol = rtol;
        self
    }

    /// Stops after this many iterations. The default is 10 for each unknown.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.max_iterations = Some(iterations);
        self
    }

    /// Restarts GMRES after this many iterations, and at least 1. The default is 30.
    pub fn restart(mut self, iterations: usize) -> Self {
        (self.settings.restart, self.prepared) = (iterations.max(1), None);
        self
    }

    /// Times candidate kernels for about this long before the first solve, as
    /// [`Einsum::tune_for`](crate::Einsum::tune_for) does.
    pub fn tune_for(mut self, budget: Duration) -> Self {
        (self.settings.tuning, self.prepared) = (Some(budget), None);
        self
    }

    /// Calls `callback` whenever the host reads the device, with the iterations so far and the
    /// method's own estimate of the relative residual.
    pub fn on_progress(mut self, callback: impl FnMut(usize, f64) + 'a) -> Self {
        self.progress = Some(Box::new(callback));
        self
    }

    /// Changes a matrix that the solver was given by value, and refreshes a preconditioner that was too.
    /// The plan stays, unless the pattern changes or the scale does by many orders of magnitude.
    ///
    /// ```
    /// # use tensor_ops::{Device, Method, Solver, SparseMatrix, Tensor};
    /// let (device, mut x) = (Device::best(), 1.0);
    /// let mut solver = Solver::new(Method::Cg, SparseMatrix::from_triplets(&device, [1, 1], [(0, 0, 1.0)])?);
    /// for value in [2.0, 4.0] {
    ///     solver.update(|a| a.set_values(&[value]))?;
    ///     x = solver.solve(Tensor::full(&device, [1], x)?)?.x.item()?;
    /// }
    /// assert_eq!(x, 0.125);
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn update(
        &mut self,
        change: impl FnOnce(&mut SparseMatrix<T>) -> Result<()>,
    ) -> Result<()> {
        #[cfg_attr(
            not(feature = "linalg"),
            expect(unused_variables, reason = "there is no preconditioner to refresh")
        )]
        let [Operator(Action::Owned(matrix)), others @ ..] = &mut self.operators[..] else {
            bail!(Solver: "`update` needs a sparse matrix that the solver was given by value");
        };
        let (before, prepared) = (
            (matrix.pattern().clone(), matrix.device().clone()),
            self.prepared.take(),
        );
        change(matrix)?;
        #[cfg(feature = "linalg")]
        if let [Operator(Action::Preconditioner(super::operator::Holding::Owned(own)))] = others {
            own.refresh(matrix)?;
        }
        if let Some(mut prepared) =
            prepared.filter(|_| (&before.0, &before.1) == (matrix.pattern(), matrix.device()))
        {
            self.prepared = prepared
                .follow(&mut self.operators, self.settings)?
                .then_some(prepared);
        }
        Ok(())
    }

    /// Solves for a right-hand side of any shape that the operator takes. A matrix takes `[rows]`,
    /// or `[rows, ..]` as many right-hand sides, each of which must meet the tolerance. Any other
    /// operator maps the whole tensor, which is then one right-hand side.
    ///
    /// # Errors
    ///
    /// If shapes or devices do not fit, if Jacobi finds a zero on the diagonal, or if CG or MINRES has a
    /// preconditioner that is plainly not Hermitian. Failing to converge
    /// is not an error but an [`Outcome`].
    pub fn solve<V: Vector<T>>(&mut self, b: V) -> Result<Solution<T, V::Owned>> {
        self.solve_flat(V::flat(&b)?, None)?.like(&b)
    }

    /// As [`solve`](Self::solve), starting from `guess`.
    pub fn solve_from<V: Vector<T>>(
        &mut self,
        b: V,
        guess: impl Vector<T, Owned = V::Owned>,
    ) -> Result<Solution<T, V::Owned>> {
        let (flat, guess) = (V::flat(&b)?, Flatten::flat(&guess)?);
        if let Some((own, other)) = flat.structure.zip(guess.structure) {
            own.check_same(other, "b and the guess")?;
        }
        self.solve_flat(flat, Some(guess.values))?.like(&b)
    }

    fn solve_flat(
        &mut self,
        flat: Flat<'_, T>,
        guess: Option<TensorView<'_, T>>,
    ) -> Result<Solution<T>> {
        let b = flat.values.clone();
        super::check_tolerance(self.rtol)?;
        if let Some(guess) = guess.as_ref().filter(|guess| guess.shape() != b.shape()) {
            let (guess, b) = (guess.shape(), b.shape());
            return Err(Error::Shape(format!(
                "the guess has shape {guess:?}, but b has {b:?}"
            )));
        }
        (guess.iter()).try_for_each(|guess| b.device().check_holds(guess.device()))?;
        let axes = match self.operators[0].matrix_shape() {
            Some(_) => vec![0],
            None => Vec::from_iter(0..b.shape().len()),
        };
        let count = b.shape().iter().skip(axes.len()).product();
        let mut solution = Solution::zero(
            Tensor::zeros(b.device(), b.shape())?,
            if b.layout.len() > 0 { count } else { 0 },
        );
        if solution.x.is_empty() {
            return self.operators[0].check_matrix(b.shape()).map(|()| solution);
        }
        // After an error the state is unknown, so it is kept only on success.
        let mut prepared = match self.prepared.take().filter(|own| own.machine.suits(&flat)) {
            Some(prepared) => prepared,
            None => Prepared::new(&mut self.operators, &flat, self.settings)?,
        };
        let largest = probe::maxima(&b, &axes)?;
        if !largest.iter().all(|size| size.is_finite()) {
            solution.outcome = Outcome::NotFinite;
            solution.set_residuals(vec![f64::NAN; count]);
        } else if largest.iter().any(|&size| size > 0.0) {
            // A power of two changes no digit, and keeps squares from overflowing or vanishing.
            let scale = |tensor: &TensorView<'_, T>, sign: f64, offset: f64| {
                let exponents = largest.iter().map(|&size| match size > 0.0 {
                    true => sign * (size.log2().floor() + offset),
                    false => f64::NEG_INFINITY,
                });
                probe::scaled(tensor, axes.len(), exponents)
            };
            let machine = &mut prepared.machine;
            let gain = 2.0 * machine.gains[0].log2().round();
            machine.load(B, scale(&b, -1.0, 0.0)?.view())?;
            match guess {
                Some(guess) => machine.load(X, scale(&guess, -1.0, gain)?.view())?,
                None => machine.load(X, solution.x.view())?,
            }
            let columns = Columns {
                norms: probe::norms(&machine.view(B), &axes)?,
                axes: axes.clone(),
            };
            self.iterate(&mut prepared, &columns, &mut solution)?;
            solution.x = scale(&prepared.machine.view(X), 1.0, gain)?;

            // Scaling back may have overflowed or lost digits.
            let smallest = if T::DTYPE.is_double() { 1e-200 } else { 1e-20 };
            let is_safe = |(x, b): (f64, &f64)| *b == 0.0 || (smallest..f64::INFINITY).contains(&x);
            let sizes = probe::maxima(&solution.x.view(), &axes)?;
            if !sizes.into_iter().zip(&largest).all(is_safe) {
                (prepared.machine).load(X, scale(&solution.x.view(), -1.0, gain)?.view())?;
                solution.set_residuals(prepared.measure(&mut self.operators, &columns)?.1);
                let relative = solution.relative_residual;
                if !relative.is_finite() {
                    solution.outcome = Outcome::NotFinite;
                } else if solution.outcome == Outcome::Converged && relative > self.rtol {
                    solution.outcome = Outcome::Stagnated;
                }
            }
        }
        self.prepared = Some(prepared);
        Ok(solution)
    }

    /// Starts the method again from the true residual, for as long as that helps.
    fn iterate(
        &mut self,
        prepared: &mut Prepared<T>,
        columns: &Columns,
        solution: &mut Solution<T>,
    ) -> Result<()> {
        // The method sees one residual. If that suits the smallest column, it suits them all.
        let norms = columns.norms.iter().filter(|&&norm| norm > 0.0);
        let norm = norms.fold(f64::INFINITY, |least, &norm| least.min(norm));
        let most = (self.max_iterations).unwrap_or(prepared.machine.len().saturating_mul(10));
        let (mut before, mut claim, mut target) =
            (f64::INFINITY, Outcome::IterationLimit, self.rtol * norm);
        loop {
            let (residual, relative) = prepared.measure(&mut self.operators, columns)?;
            let (machine, operators) = (&mut prepared.machine, &mut self.operators[..]);
            solution.set_residuals(relative);
            solution.outcome = match claim {
                _ if solution.relative_residual <= self.rtol => Outcome::Converged,
                _ if !residual.is_finite() => Outcome::NotFinite,
                Outcome::NotFinite => claim,
                Outcome::Breakdown if residual > 0.9 * before => claim,
                _ if solution.iterations >= most => Outcome::IterationLimit,
                Outcome::Converged if residual > 0.9 * before => Outcome::Stagnated,
                Outcome::IterationLimit if residual >= before => Outcome::Stagnated,
                _ => {
                    if claim == Outcome::Converged {
                        // The method's own residual has drifted from the true one.
                        target /= 2.0;
                    }
                    let (done, callback) = (solution.iterations, &mut self.progress);
                    let mut progress = |iterations, residual: f64| {
                        if let Some(callback) = callback {
                            callback(done + iterations, residual / norm);
                        }
                    };
                    let cycle = Cycle {
                        residual,
                        target,
                        most_iterations: most - done,
                        progress: &mut progress,
                    };
                    let iterations;
                    (iterations, claim) = match &mut prepared.iteration {
                        Iteration::Recurrence(own) => own.advance(machine, operators, cycle)?,
                        Iteration::Gmres(own) => own.advance(machine, operators, cycle)?,
                    };
                    (solution.iterations, before) = (done + iterations, residual);
                    continue;
                }
            };
            if self.settings.method.needs_hermitian() && solution.outcome != Outcome::Converged {
                if prepared.hermitian.is_none() {
                    prepared.hermitian = Some(probe::are_hermitian(machine, operators)?);
                }
                if prepared.hermitian == Some(false) {
                    solution.outcome = Outcome::NotHermitian;
                }
            }
            return Ok(());
        }
    }
}

impl<T: Element> fmt::Debug for Solver<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Solver({} on {:?})",
            self.settings.method, self.operators[0]
        )
    }
}

impl<T: Element, X> fmt::Debug for Solution<T, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outcome, iterations, residual) =
            (self.outcome, self.iterations, self.relative_residual);
        write!(
            f,
            "Solution({outcome} after {iterations} iterations, relative residual {residual:e})"
        )
    }
}
