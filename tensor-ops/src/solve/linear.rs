//! Solves linear systems: the options, and the loop that checks a method against the true residual.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use super::gmres::Gmres;
use super::kernel::{StatePass, Variable};
use super::machine::{Machine, Operators, Routine, Script};
use super::operator::Action;
use super::recurrence::{self, Recurrence};
use super::vector::{Flat, Flatten};
use super::{Operator, Outcome, ProgressCallback, Vector, probe};
use crate::base::options::named_variants;
use crate::ops::fused::Symbol;
use crate::{Element, Error, Result, Tensor, TensorView, einsum};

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
}

named_variants!(
    Method,
    "method",
    Cg = "cg",
    BiCgStab = "bicgstab",
    Gmres = "gmres"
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
    element: PhantomData<T>,
}

impl<T: Element> Solution<T> {
    fn like<V: Vector<T>>(self, b: &V) -> Result<Solution<T, V::Owned>> {
        let Self { x, outcome, iterations, relative_residual, element } = self;
        Ok(Solution { x: b.like(x)?, outcome, iterations, relative_residual, element })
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
    method: Method,
    /// The operator, and then any preconditioner of the user's.
    operators: Vec<Operator<'a, T>>,
    preconditioner: Preconditioning,
    rtol: f64,
    max_iterations: Option<usize>,
    restart: usize,
    tuning: Option<Duration>,
    progress: Option<ProgressCallback<'a>>,
    prepared: Option<Prepared<T>>,
}

/// The vectors and scalars that every method has. The system is scaled so that each right-hand side
/// in `B` is near 1.
pub(super) const X: Variable = Variable::Vector(0);
pub(super) const R: Variable = Variable::Vector(1);
const B: Variable = Variable::Vector(2);
/// The inverse of the diagonal, which is the last of them.
const INVERSE: Variable = Variable::Vector(3);
pub(super) const VECTORS: usize = 4;
/// The squared norm of `R`.
pub(super) const RR: usize = 0;
pub(super) const SCALARS: usize = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Preconditioning {
    None,
    Jacobi,
    Operator,
}

impl Preconditioning {
    /// The preconditioned value of a vector's element, unless that takes a step of its own.
    pub(super) fn inline<'k>(self, kernel: &'k StatePass, value: Symbol<'k>) -> Option<Symbol<'k>> {
        match self {
            Self::None => Some(value),
            Self::Jacobi => Some(kernel.get(INVERSE) * value),
            Self::Operator => None,
        }
    }

    /// Preconditions a vector, and says where the result is: in `spare`, or still in `from`.
    pub(super) fn apply(self, script: &mut Script, from: Variable, spare: Variable) -> Variable {
        match self {
            Self::None => return from,
            Self::Jacobi => script.fuse("Jacobi", |k| k.set(spare, k.get(INVERSE) * k.get(from))),
            Self::Operator => script.apply(1, from, spare),
        }
        spare
    }
}

/// What a method is asked to do from the residual in `R`.
pub(super) struct Cycle<'p> {
    pub(super) residual: f64,
    /// The norm of the residual at which to stop.
    pub(super) target: f64,
    pub(super) most_iterations: usize,
    /// Takes the iterations of this cycle and the norm of the residual.
    pub(super) progress: &'p mut dyn FnMut(usize, f64),
}

enum Iteration {
    Recurrence(Recurrence),
    Gmres(Box<Gmres>),
}

struct Prepared<T> {
    machine: Machine<T>,
    residual: Routine,
    iteration: Iteration,
    /// Whether the operators are Hermitian, once CG has failed on them.
    hermitian: Option<bool>,
}

/// The right-hand sides in `B`.
struct Columns {
    /// The axes that each runs along.
    axes: Vec<usize>,
    norms: Vec<f64>,
}

impl<T: Element> Prepared<T> {
    /// Puts the true residual in `R`, and gives its norm and the worst relative one of a column.
    fn measure(&mut self, operators: &mut Operators<'_, T>, columns: &Columns) -> Result<[f64; 2]> {
        self.machine.run(&mut self.residual, operators)?;
        let whole = self.machine.read_scalars()?[RR].re.sqrt();
        if columns.norms.len() == 1 || !whole.is_finite() {
            return Ok([whole, whole / columns.norms[0]]);
        }
        let each = probe::norms(&self.machine.view(R), &columns.axes)?;
        let pairs = each.iter().zip(&columns.norms).filter(|pair| *pair.1 > 0.0);
        Ok([whole, pairs.fold(0.0, |worst, (r, b)| (r / b).max(worst))])
    }
}

impl<'a, T: Element> Solver<'a, T> {
    /// A solver for one operator, without a preconditioner.
    pub fn new(method: Method, operator: impl Into<Operator<'a, T>>) -> Self {
        let operator = operator.into();
        Self {
            method,
            tuning: operator.tuning(),
            operators: vec![operator],
            preconditioner: Preconditioning::None,
            rtol: super::default_tolerance(T::DTYPE),
            max_iterations: None,
            restart: 30,
            progress: None,
            prepared: None,
        }
    }

    /// Preconditions with the inverse of the diagonal. The operator must be a matrix.
    pub fn jacobi(mut self) -> Self {
        self.operators.truncate(1);
        (self.preconditioner, self.prepared) = (Preconditioning::Jacobi, None);
        self
    }

    /// Preconditions with an operator that approximates the inverse.
    pub fn preconditioner(mut self, inverse: impl Into<Operator<'a, T>>) -> Self {
        self = self.jacobi();
        self.operators.push(inverse.into());
        self.preconditioner = Preconditioning::Operator;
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
        (self.restart, self.prepared) = (iterations.max(1), None);
        self
    }

    /// Times candidate kernels for about this long before the first solve, as
    /// [`Einsum::tune_for`](crate::Einsum::tune_for) does.
    pub fn tune_for(mut self, budget: Duration) -> Self {
        (self.tuning, self.prepared) = (Some(budget), None);
        self
    }

    /// Calls `callback` whenever the host reads the device, with the iterations so far and the
    /// method's own estimate of the relative residual.
    pub fn on_progress(mut self, callback: impl FnMut(usize, f64) + 'a) -> Self {
        self.progress = Some(Box::new(callback));
        self
    }

    /// Solves for a right-hand side of any shape that the operator takes. A matrix takes `[rows]`,
    /// or `[rows, ..]` as many right-hand sides, each of which must meet the tolerance. Any other
    /// operator maps the whole tensor, which is then one right-hand side.
    ///
    /// # Errors
    ///
    /// If shapes or devices do not fit, or Jacobi finds a zero on the diagonal. Failing to converge
    /// is not an error but an [`Outcome`].
    pub fn solve<V: Vector<T>>(&mut self, b: V) -> Result<Solution<T, V::Owned>> {
        self.solve_flat(V::flat(&b)?, None)?.like(&b)
    }

    /// As [`solve`](Self::solve), starting from `guess`.
    pub fn solve_from<V: Vector<T>>(&mut self, b: V, guess: impl Vector<T, Owned = V::Owned>) -> Result<Solution<T, V::Owned>> {
        let (flat, guess) = (V::flat(&b)?, Flatten::flat(&guess)?);
        if let Some((own, other)) = flat.structure.zip(guess.structure) {
            own.check_same(other, "b and the guess")?;
        }
        self.solve_flat(flat, Some(guess.values))?.like(&b)
    }

    fn solve_flat(&mut self, flat: Flat<'_, T>, guess: Option<TensorView<'_, T>>) -> Result<Solution<T>> {
        let b = flat.values.clone();
        super::check_tolerance(self.rtol)?;
        if let Some(guess) = guess.as_ref().filter(|guess| guess.shape() != b.shape()) {
            let (guess, b) = (guess.shape(), b.shape());
            return Err(Error::Shape(format!(
                "the guess has shape {guess:?}, but b has {b:?}"
            )));
        }
        (guess.iter()).try_for_each(|guess| b.device().check_holds(guess.device()))?;
        let mut solution = Solution {
            x: Tensor::zeros(b.device(), b.shape())?,
            outcome: Outcome::Converged,
            iterations: 0,
            relative_residual: 0.0,
            element: PhantomData,
        };
        if solution.x.is_empty() {
            return self.operators[0].check_matrix(b.shape()).map(|()| solution);
        }
        // After an error the state is unknown, so it is kept only on success.
        let mut prepared = match self.prepared.take().filter(|own| own.machine.suits(&flat)) {
            Some(prepared) => prepared,
            None => self.prepare(&flat)?,
        };
        let axes = match self.operators[0].0 {
            Action::Matrix(_) => vec![0],
            _ => Vec::from_iter(0..b.shape().len()),
        };
        let largest = probe::maxima(&b, &axes)?;
        if !largest.iter().all(|size| size.is_finite()) {
            (solution.outcome, solution.relative_residual) = (Outcome::NotFinite, f64::NAN);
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
                let [_, relative] = prepared.measure(&mut self.operators, &columns)?;
                solution.relative_residual = relative;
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
            let [residual, relative] = prepared.measure(&mut self.operators, columns)?;
            let (machine, operators) = (&mut prepared.machine, &mut self.operators[..]);
            solution.relative_residual = relative;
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
            if self.method == Method::Cg && solution.outcome != Outcome::Converged {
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

    fn prepare(&mut self, b: &Flat<'_, T>) -> Result<Prepared<T>> {
        let length = self.restart.min(b.values.layout.len());
        let state = match self.method {
            Method::Gmres => Gmres::state(length)?,
            Method::Cg | Method::BiCgStab => recurrence::state(self.method, self.preconditioner),
        };
        let mut machine = Machine::new(&self.operators, b, state)?;
        match self.preconditioner {
            Preconditioning::Jacobi => load_inverse_diagonal(&mut machine, &self.operators)?,
            _ => probe::balance(&mut machine, &mut self.operators)?,
        }
        let mut residual = machine.script();
        residual.apply(0, X, R);
        residual.fuse("true residual", |k| {
            let r = k.get(B) - k.get(R);
            k.set(R, r);
            k.set(Variable::Scalar(RR), r.squared());
        });
        let (preconditioner, tuning) = (self.preconditioner, self.tuning);
        let iteration = match self.method {
            Method::Gmres => Iteration::Gmres(Box::new(Gmres::new(
                &mut machine,
                length,
                preconditioner,
                tuning,
            )?)),
            method => Iteration::Recurrence(Recurrence::new(
                &mut machine,
                method,
                preconditioner,
                tuning,
            )?),
        };
        Ok(Prepared {
            hermitian: None,
            residual: machine.compile(residual, None)?,
            iteration,
            machine,
        })
    }
}

/// Also sets the operator's gain, so that its diagonal is centred on 1.
fn load_inverse_diagonal<T: Element>(
    machine: &mut Machine<T>,
    operators: &Operators<'_, T>,
) -> Result<()> {
    let Action::Matrix(matrix) = &operators[0].0 else {
        let text = "Jacobi needs a matrix; give any other operator a `preconditioner`";
        return Err(Error::Solver(text.to_owned()));
    };
    let mut diagonal = einsum("ii->i", [matrix])?;
    let mut values = diagonal.to_vec()?;
    let roots = || values.iter().map(|value| value.to_complex().norm().sqrt());
    let centre = roots().fold(f64::MAX, f64::min) * roots().fold(0.0, f64::max);
    let gain = probe::gain(T::DTYPE, centre);
    machine.gains[0] = gain;
    for (row, value) in values.iter_mut().enumerate() {
        if *value == T::zeroed() {
            return Err(Error::ZeroDiagonal { row });
        }
        *value = T::from_complex((value.to_complex() * gain * gain).finv());
    }
    diagonal.copy_from_slice(&values)?;
    machine.load(INVERSE, diagonal.view())
}

impl<T: Element> fmt::Debug for Solver<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Solver({} on {:?})", self.method, self.operators[0])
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
