//! What a linear solver keeps between solves: its state on the device, its scaling and its programs.

use std::time::Duration;

use super::gmres::Gmres;
use super::kernel::{StatePass, Variable};
use super::machine::{Machine, Operators, Routine, Script};
use super::operator::Action;
use super::recurrence::{self, Recurrence};
use super::vector::Flat;
use super::{Method, probe};
use crate::ops::fused::Symbol;
use crate::{Element, Error, Result, einsum};

/// A preconditioner is refused if its skew part is more than about this fraction of it.
const LOPSIDED: f64 = 0.02;

/// The options that shape a plan.
#[derive(Clone, Copy)]
pub(super) struct SolverSettings {
    pub(super) method: Method,
    pub(super) preconditioner: Preconditioning,
    pub(super) restart: usize,
    pub(super) tuning: Option<Duration>,
}

/// The vectors and scalars that every method has. The system is scaled so that each right-hand side
/// in `B` is near 1.
pub(super) const X: Variable = Variable::Vector(0);
pub(super) const R: Variable = Variable::Vector(1);
pub(super) const B: Variable = Variable::Vector(2);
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

pub(super) enum Iteration {
    Recurrence(Recurrence),
    Gmres(Box<Gmres>),
}

pub(super) struct Prepared<T> {
    pub(super) machine: Machine<T>,
    residual: Routine,
    pub(super) iteration: Iteration,
    /// Whether the operators are Hermitian, once CG has failed on them.
    pub(super) hermitian: Option<bool>,
}

/// The right-hand sides in `B`.
pub(super) struct Columns {
    /// The axes that each runs along.
    pub(super) axes: Vec<usize>,
    pub(super) norms: Vec<f64>,
}

impl<T: Element> Prepared<T> {
    pub(super) fn new(
        operators: &mut Operators<'_, T>,
        b: &Flat<'_, T>,
        settings: SolverSettings,
    ) -> Result<Self> {
        let SolverSettings {
            method,
            preconditioner,
            restart,
            tuning,
        } = settings;
        let space = matches!(method, Method::Gmres | Method::FlexibleGmres).then(|| {
            Gmres::space(
                restart.min(b.values.layout.len()),
                method == Method::FlexibleGmres && preconditioner == Preconditioning::Operator,
            )
        });
        let state = space.map_or(Ok(recurrence::state(method, preconditioner)), |space| {
            space.state()
        })?;
        let mut machine = Machine::new(operators, b, state)?;
        #[cfg(feature = "linalg")]
        if let [_, super::Operator(Action::Preconditioner(_))] = operators {
            // Its steps take most of the time, so kernels of their own for the rest would not repay their compiling.
            machine.untuned = crate::backend::Effort::OneShot;
        }
        scale(&mut machine, operators, settings)?;
        let mut residual = machine.script();
        residual.apply(0, X, R);
        residual.fuse("true residual", |k| {
            let r = k.get(B) - k.get(R);
            k.set(R, r);
            k.set(Variable::Scalar(RR), r.squared());
        });
        let iteration = match space {
            Some(space) => Iteration::Gmres(Box::new(Gmres::new(
                &mut machine,
                space,
                preconditioner,
                tuning,
            )?)),
            None => Iteration::Recurrence(Recurrence::new(
                &mut machine,
                method,
                preconditioner,
                tuning,
            )?),
        };
        Ok(Self {
            hermitian: None,
            residual: machine.compile(residual, None)?,
            iteration,
            machine,
        })
    }

    /// Takes in the operators' new values, and says whether the programs still suit their scale.
    pub(super) fn follow(
        &mut self,
        operators: &mut Operators<'_, T>,
        settings: SolverSettings,
    ) -> Result<bool> {
        let gains = std::mem::replace(&mut self.machine.gains, [1.0; 2]);
        scale(&mut self.machine, operators, settings)?;
        self.hermitian = None;
        Ok(gains == self.machine.gains)
    }

    /// Puts the true residual in `R`, and gives its norm and the relative one of each column.
    pub(super) fn measure(
        &mut self,
        operators: &mut Operators<'_, T>,
        columns: &Columns,
    ) -> Result<(f64, Vec<f64>)> {
        self.machine.run(&mut self.residual, operators)?;
        let whole = self.machine.read_scalars()?[RR].re.sqrt();
        let each = match columns.norms.len() == 1 || !whole.is_finite() {
            true => vec![whole; columns.norms.len()],
            false => probe::norms(&self.machine.view(R), &columns.axes)?,
        };
        let pairs = each.iter().zip(&columns.norms);
        Ok((
            whole,
            pairs
                .map(|(r, &b)| if b > 0.0 { r / b } else { 0.0 })
                .collect(),
        ))
    }
}

/// Sets the gains and any inverse diagonal, and refuses a preconditioner that the method cannot use.
fn scale<T: Element>(
    machine: &mut Machine<T>,
    operators: &mut Operators<'_, T>,
    settings: SolverSettings,
) -> Result<()> {
    let method = settings.method;
    if settings.preconditioner == Preconditioning::Jacobi {
        return load_inverse_diagonal(machine, operators, method);
    }
    probe::balance(machine, operators)?;
    let cause = match operators
        .get(1)
        .filter(|_| method.needs_hermitian())
        .map(|own| &own.0)
    {
        // A function may be an inner solve, which is Hermitian only roughly and may do all the same.
        None | Some(Action::Function(_)) => return Ok(()),
        Some(Action::Triangle(solver)) => solver
            .is_lopsided()
            .then_some("the inverse of one triangle never is"),
        _ => {
            let skew =
                probe::skew(machine, operators, 1, 0)?.max(probe::skew(machine, operators, 1, 1)?);
            (skew > LOPSIDED).then_some("this one differs from its adjoint on random vectors")
        }
    };
    cause.map_or(Ok(()), |cause| bail!(Solver: "{method} needs a Hermitian preconditioner, and {cause}; gmres and bicgstab take any"))
}

/// Also sets the operator's gain, so that its diagonal is centred on 1.
fn load_inverse_diagonal<T: Element>(
    machine: &mut Machine<T>,
    operators: &Operators<'_, T>,
    method: Method,
) -> Result<()> {
    let Some(matrix) = operators[0].matrix() else {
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
        // MINRES needs a positive preconditioner.
        let own = if method == Method::Minres {
            value.to_complex().norm().into()
        } else {
            value.to_complex()
        };
        *value = T::from_complex((own * gain * gain).finv());
    }
    diagonal.copy_from_slice(&values)?;
    machine.load(INVERSE, diagonal.view())
}
