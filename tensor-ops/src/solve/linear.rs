//! Solves linear systems: the options, and the loop that judges a method by the true residual.

use std::fmt;
use std::time::Duration;

use super::gmres::Gmres;
use super::kernel::{Slot, StatePass};
use super::machine::{Machine, Operators, Routine, Script};
use super::operator::Action;
use super::recurrence::{self, Recurrence};
use super::{Operator, Outcome, Progress};
use crate::base::options::named_variants;
use crate::ops::fused::Symbol;
use crate::{AsOperand, Element, Error, Result, Tensor, TensorView, UnaryOp, einsum};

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
pub struct Solution<T> {
    /// The solution, if the outcome is [`Outcome::Converged`].
    pub x: Tensor<T>,
    /// Why the solver stopped.
    pub outcome: Outcome,
    /// The iterations that went into `x`.
    pub iterations: usize,
    /// `‖b − A·x‖ / ‖b‖`, computed afresh from `x`. It is 0 if `b` is zero.
    pub relative_residual: f64,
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
    preconditioner: Preconditioner,
    rtol: f64,
    max_iterations: Option<usize>,
    restart: usize,
    tuning: Option<Duration>,
    progress: Option<Progress<'a>>,
    prepared: Option<Prepared<T>>,
}

/// The vectors and scalars that every method has. The system is scaled so that `B` is near 1.
pub(super) const X: Slot = Slot::Vector(0);
pub(super) const R: Slot = Slot::Vector(1);
const B: Slot = Slot::Vector(2);
/// The inverse of the diagonal, which is the last of them.
const INVERSE: Slot = Slot::Vector(3);
pub(super) const VECTORS: usize = 4;
/// The squared norm of `R`.
pub(super) const RR: usize = 0;
const LARGEST: usize = 1;
const SCALE: usize = 2;
pub(super) const SCALARS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Preconditioner {
    None,
    Jacobi,
    Operator,
}

impl Preconditioner {
    /// The preconditioned value of a vector's element, unless that takes a step of its own.
    pub(super) fn inline<'k>(self, kernel: &'k StatePass, value: Symbol<'k>) -> Option<Symbol<'k>> {
        match self {
            Self::None => Some(value),
            Self::Jacobi => Some(kernel.get(INVERSE) * value),
            Self::Operator => None,
        }
    }

    /// Preconditions a vector, and says where the result is: in `spare`, or still in `from`.
    pub(super) fn apply(self, script: &mut Script, from: Slot, spare: Slot) -> Slot {
        match self {
            Self::None => return from,
            Self::Jacobi => script.fuse("Jacobi", |k| k.set(spare, k.get(INVERSE) * k.get(from))),
            Self::Operator => script.apply(1, from, spare),
        }
        spare
    }
}

/// What a method is asked to do from the residual in `R`.
pub(super) struct Leg<'p> {
    pub(super) residual: f64,
    /// The norm of the residual at which to stop.
    pub(super) target: f64,
    pub(super) most_iterations: usize,
    /// Takes the iterations of this leg and the norm of the residual.
    pub(super) progress: &'p mut dyn FnMut(usize, f64),
}

enum Iteration {
    Recurrence(Recurrence),
    Gmres(Box<Gmres>),
}

struct Prepared<T> {
    machine: Machine<T>,
    measure: Routine,
    rescale: Routine,
    residual: Routine,
    iteration: Iteration,
}

impl<'a, T: Element> Solver<'a, T> {
    /// A solver for one operator, without a preconditioner.
    pub fn new(method: Method, operator: impl Into<Operator<'a, T>>) -> Self {
        let operator = operator.into();
        Self {
            method,
            tuning: operator.tuning(),
            operators: vec![operator],
            preconditioner: Preconditioner::None,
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
        (self.preconditioner, self.prepared) = (Preconditioner::Jacobi, None);
        self
    }

    /// Preconditions with an operator that approximates the inverse.
    pub fn preconditioner(mut self, inverse: impl Into<Operator<'a, T>>) -> Self {
        self = self.jacobi();
        self.operators.push(inverse.into());
        self.preconditioner = Preconditioner::Operator;
        self
    }

    /// Stops at `‖b − A·x‖ ≤ rtol · ‖b‖`. The default is 1e-8, or 1e-5 in single precision.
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

    /// Calls `callback` whenever the host looks at the device, with the iterations so far and the
    /// method's own estimate of the relative residual.
    pub fn on_progress(mut self, callback: impl FnMut(usize, f64) + 'a) -> Self {
        self.progress = Some(Box::new(callback));
        self
    }

    /// Solves for a right-hand side of any shape that the operator takes. A matrix takes `[rows]`,
    /// or `[rows, ..]` as one system with the norm of the whole.
    ///
    /// # Errors
    ///
    /// If shapes or devices do not fit, or Jacobi finds a zero on the diagonal. Failing to converge
    /// is not an error but an [`Outcome`].
    pub fn solve(&mut self, b: impl AsOperand<Element = T>) -> Result<Solution<T>> {
        self.solve_views(b.as_operand().dense()?, None)
    }

    /// As [`solve`](Self::solve), starting from `guess`.
    pub fn solve_from(
        &mut self,
        b: impl AsOperand<Element = T>,
        guess: impl AsOperand<Element = T>,
    ) -> Result<Solution<T>> {
        self.solve_views(b.as_operand().dense()?, Some(guess.as_operand().dense()?))
    }

    fn solve_views(
        &mut self,
        b: TensorView<'_, T>,
        guess: Option<TensorView<'_, T>>,
    ) -> Result<Solution<T>> {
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
        };
        if solution.x.is_empty() {
            return self.operators[0].check_matrix(b.shape()).map(|()| solution);
        }
        // After an error the state is unknown, so it is kept only on success.
        let mut prepared = match self.prepared.take().filter(|own| own.machine.suits(&b)) {
            Some(prepared) => prepared,
            None => self.prepare(&b)?,
        };
        let (machine, operators) = (&mut prepared.machine, &mut self.operators[..]);
        machine.load(B, b.clone())?;
        machine.load(X, guess.unwrap_or(solution.x.view()))?;
        machine.run(&mut prepared.measure, operators)?;
        let largest = machine.look()?[LARGEST].re;
        if !largest.is_finite() {
            (solution.outcome, solution.relative_residual) = (Outcome::NotFinite, f64::NAN);
        } else if largest > 0.0 {
            // A power of two changes no digit, and keeps squares from overflowing or vanishing.
            let reach = if T::DTYPE.is_double() { 1000.0 } else { 120.0 };
            let scale = largest.log2().floor().clamp(-reach, reach).exp2();
            machine.tell(SCALE, [scale.recip()])?;
            machine.run(&mut prepared.rescale, operators)?;
            self.iterate(&mut prepared, &mut solution)?;
            let [scale, zero] = [scale, 0.0].map(|factor| T::Scalar::from_complex(factor.into()));
            let x = [prepared.machine.view(X)];
            crate::Einsum::new("...")?.run_scaled_into(scale, x, zero, &mut solution.x)?;
            self.confirm(&mut prepared, b, &mut solution)?;
        }
        self.prepared = Some(prepared);
        Ok(solution)
    }

    /// Judges a solution anew if scaling it back may have overflowed or lost digits.
    fn confirm(
        &mut self,
        prepared: &mut Prepared<T>,
        b: TensorView<'_, T>,
        solution: &mut Solution<T>,
    ) -> Result<()> {
        let (machine, operators) = (&mut prepared.machine, &mut self.operators[..]);
        machine.load(B, solution.x.view())?;
        machine.run(&mut prepared.measure, operators)?;
        let smallest = if T::DTYPE.is_double() { 1e-200 } else { 1e-20 };
        if (smallest..f64::INFINITY).contains(&machine.look()?[LARGEST].re) {
            return Ok(());
        }
        machine.load(B, b)?;
        machine.load(X, solution.x.view())?;
        machine.run(&mut prepared.rescale, operators)?;
        let norm = machine.look()?[RR].re.sqrt();
        machine.run(&mut prepared.residual, operators)?;
        solution.relative_residual = machine.look()?[RR].re.sqrt() / norm;
        if !solution.relative_residual.is_finite() {
            solution.outcome = Outcome::NotFinite;
        } else if solution.outcome == Outcome::Converged && solution.relative_residual > self.rtol {
            solution.outcome = Outcome::Stagnated;
        }
        Ok(())
    }

    /// Starts the method again from the true residual, for as long as that helps.
    fn iterate(&mut self, prepared: &mut Prepared<T>, solution: &mut Solution<T>) -> Result<()> {
        let (machine, operators) = (&mut prepared.machine, &mut self.operators[..]);
        let norm = machine.look()?[RR].re.sqrt();
        let most = (self.max_iterations).unwrap_or(machine.len().saturating_mul(10));
        let (mut before, mut claim, mut target) =
            (f64::INFINITY, Outcome::IterationLimit, self.rtol * norm);
        loop {
            machine.run(&mut prepared.residual, operators)?;
            let residual = machine.look()?[RR].re.sqrt();
            solution.relative_residual = residual / norm;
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
                    let leg = Leg {
                        residual,
                        target,
                        most_iterations: most - done,
                        progress: &mut progress,
                    };
                    let iterations;
                    (iterations, claim) = match &mut prepared.iteration {
                        Iteration::Recurrence(own) => own.advance(machine, operators, leg)?,
                        Iteration::Gmres(own) => own.advance(machine, operators, leg)?,
                    };
                    (solution.iterations, before) = (done + iterations, residual);
                    continue;
                }
            };
            return Ok(());
        }
    }

    fn prepare(&self, b: &TensorView<'_, T>) -> Result<Prepared<T>> {
        let length = self.restart.min(b.layout.len());
        let state = match self.method {
            Method::Gmres => Gmres::state(length)?,
            Method::Cg | Method::BiCgStab => recurrence::state(self.method, self.preconditioner),
        };
        let mut machine = Machine::new(&self.operators, b, state)?;
        if self.preconditioner == Preconditioner::Jacobi {
            let inverse = inverse_diagonal(&self.operators)?;
            machine.load(INVERSE, inverse.view())?;
        }
        let [mut measure, mut rescale, mut residual] = [(); 3].map(|()| machine.script());
        measure.fuse("largest element", |k| {
            k.set_max(Slot::Scalar(LARGEST), k.get(B).map(UnaryOp::Abs));
        });
        rescale.fuse("scale the system", |k| {
            let scale = k.get(Slot::Scalar(SCALE));
            k.set(X, scale * k.get(X));
            k.set(B, scale * k.get(B));
            k.set(Slot::Scalar(RR), (scale * k.get(B)).squared());
        });
        residual.apply(0, X, R);
        residual.fuse("true residual", |k| {
            let r = k.get(B) - k.get(R);
            k.set(R, r);
            k.set(Slot::Scalar(RR), r.squared());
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
            measure: machine.compile(measure, None)?,
            rescale: machine.compile(rescale, None)?,
            residual: machine.compile(residual, None)?,
            iteration,
            machine,
        })
    }
}

fn inverse_diagonal<T: Element>(operators: &Operators<'_, T>) -> Result<Tensor<T>> {
    let Action::Matrix(matrix) = &operators[0].0 else {
        let text = "Jacobi needs a matrix; give any other operator a `preconditioner`";
        return Err(Error::Solver(text.to_owned()));
    };
    let mut diagonal = einsum("ii->i", [matrix])?;
    let mut values = diagonal.to_vec()?;
    for (row, value) in values.iter_mut().enumerate() {
        if *value == T::zeroed() {
            return Err(Error::ZeroDiagonal { row });
        }
        *value = T::from_complex(value.to_complex().finv());
    }
    diagonal.copy_from_slice(&values)?;
    Ok(diagonal)
}

impl<T: Element> fmt::Debug for Solver<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Solver({} on {:?})", self.method, self.operators[0])
    }
}

impl<T: Element> fmt::Debug for Solution<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outcome, iterations, residual) =
            (self.outcome, self.iterations, self.relative_residual);
        write!(
            f,
            "Solution({outcome} after {iterations} iterations, relative residual {residual:e})"
        )
    }
}
