//! CG, BiCGStab and MINRES. The device decides when to stop, and from then on an iteration changes nothing.

mod minres;

use std::time::Duration;

use super::kernel::Variable::{Scalar, Vector};
use super::kernel::{StatePass, Variable};
use super::machine::{Machine, Operators, Routine, Script};
use super::prepared::{self, Cycle, Preconditioning, R, SCALARS, VECTORS, X};
use super::{Method, Outcome};
use crate::ops::fused::Symbol;
use crate::{BinaryOp, Element, Result};

/// The search direction, and the operator's image of it.
const P: Variable = Vector(VECTORS);
const Q: Variable = Vector(VECTORS + 1);

/// The host sets these four before each cycle. A status of 0 means running.
const STATUS: usize = SCALARS;
const COUNT: usize = SCALARS + 1;
const LIMIT: Variable = Scalar(SCALARS + 2);
const TARGET: Variable = Scalar(SCALARS + 3);
const RR: Variable = Scalar(prepared::RR);
/// The step along `P` is `RHO / SIGMA`.
const RHO: Variable = Scalar(SCALARS + 4);
const SIGMA: Variable = Scalar(SCALARS + 5);
const NEXT_RHO: Variable = Scalar(SCALARS + 6);
/// BiCGStab's second step is `TS / TT`.
const TS: Variable = Scalar(SCALARS + 7);
const TT: Variable = Scalar(SCALARS + 8);

/// The outcome that each status from 1 on stands for.
const OUTCOMES: [Outcome; 4] = [
    Outcome::Converged,
    Outcome::IterationLimit,
    Outcome::Breakdown,
    Outcome::NotFinite,
];

/// How many vectors and scalars a method needs.
pub(super) fn state(method: Method, preconditioner: Preconditioning) -> [usize; 2] {
    let vectors = match (method, preconditioner) {
        (Method::Cg, _) => 2,
        (Method::Minres, _) => return [VECTORS + 6, SCALARS + minres::SCALARS],
        (_, Preconditioning::None) => 4,
        _ => 6,
    };
    [VECTORS + vectors, SCALARS + 9]
}

/// Whether this iteration may change the state, and its step along `P`.
fn step(k: &StatePass) -> (Symbol<'_>, Symbol<'_>) {
    let (alpha, running) = (k.get(RHO) / k.get(SIGMA), k.get(Scalar(STATUS)).is_zero());
    let usable = k.get(SIGMA).is_finite() * alpha.is_finite();
    (running * usable, alpha)
}

/// Counts the iteration, and stops if it is the last. The next would divide by `divisors`.
fn check_convergence(script: &mut Script, divisors: &[Variable]) {
    script.fuse("convergence check", |k| {
        let [converged, limit, breakdown, not_finite] = [1.0, 2.0, 3.0, 4.0].map(|s| k.constant(s));
        let ((go, _), status) = (step(k), k.get(Scalar(STATUS)));
        let count = k.get(Scalar(COUNT)) + go;
        let mut next = count.with(BinaryOp::GreaterEqual, k.get(LIMIT)) * limit;
        for &divisor in divisors {
            next = k.get(divisor).select(next, breakdown);
        }
        next = (k.get(RR).with(BinaryOp::LessEqual, k.get(TARGET))).select(converged, next);
        next = go.select(next, breakdown);
        for &variable in [RR, RHO, SIGMA].iter().chain(divisors) {
            next = k.get(variable).is_finite().select(next, not_finite);
        }
        k.set(Scalar(STATUS), status.select(status, next));
        k.set(Scalar(COUNT), count);
        k.set(RHO, k.get(NEXT_RHO));
    });
}

fn start_cg(script: &mut Script, preconditioner: Preconditioning) {
    let z = preconditioner.apply(script, R, Q);
    script.fuse("first direction", |k| {
        k.set(P, k.get(z));
        k.set(RHO, k.get(R).dot(k.get(z)));
    });
}

fn cg(script: &mut Script, preconditioner: Preconditioning) {
    script.apply(0, P, Q);
    script.fuse("p·Ap", |k| k.set(SIGMA, k.get(P).dot(k.get(Q))));
    script.fuse("update r", |k| {
        let (go, alpha) = step(k);
        let r = go.select(k.get(R) - alpha * k.get(Q), k.get(R));
        k.set(R, r);
        k.set(RR, r.squared());
        if let Some(z) = preconditioner.inline(k, r) {
            k.set(NEXT_RHO, r.dot(z));
        }
    });
    if preconditioner == Preconditioning::Operator {
        preconditioner.apply(script, R, Q);
        script.fuse("r·z", |k| k.set(NEXT_RHO, k.get(R).dot(k.get(Q))));
    }
    // Updating x here, where p is read anyway, saves a pass over p.
    script.fuse("update x and p", |k| {
        let ((go, alpha), x, p) = (step(k), k.get(X), k.get(P));
        let z = (preconditioner.inline(k, k.get(R))).unwrap_or_else(|| k.get(Q));
        k.set(X, go.select(x + alpha * p, x));
        k.set(P, go.select(z + k.get(NEXT_RHO) / k.get(RHO) * p, p));
    });
    check_convergence(script, &[NEXT_RHO]);
}

const SHADOW: Variable = Vector(VECTORS + 2);

fn start_bicgstab(script: &mut Script, _: Preconditioning) {
    script.fuse("first direction", |k| {
        k.set(P, k.get(R));
        k.set(SHADOW, k.get(R));
        k.set(RHO, k.get(R).squared());
    });
}

fn bicgstab(script: &mut Script, preconditioner: Preconditioning) {
    let t = Vector(VECTORS + 3);
    let y = preconditioner.apply(script, P, Vector(VECTORS + 4));
    script.apply(0, y, Q);
    script.fuse("shadow·Ap", |k| k.set(SIGMA, k.get(SHADOW).dot(k.get(Q))));
    script.fuse("half step", |k| {
        let (go, alpha) = step(k);
        k.set(R, go.select(k.get(R) - alpha * k.get(Q), k.get(R)));
    });
    let z = preconditioner.apply(script, R, Vector(VECTORS + 5));
    script.apply(0, z, t);
    script.fuse("t·s and t·t", |k| {
        k.set(TS, k.get(t).dot(k.get(R)));
        k.set(TT, k.get(t).squared());
    });
    script.fuse("update x and r", |k| {
        let ((go, alpha), omega) = (step(k), k.get(TS).over(k.get(TT)));
        let (go, x, s) = (go * omega.is_finite(), k.get(X), k.get(R));
        let r = go.select(s - omega * k.get(t), s);
        k.set(X, go.select(x + alpha * k.get(y) + omega * k.get(z), x));
        k.set(R, r);
        k.set(RR, r.squared());
        k.set(NEXT_RHO, k.get(SHADOW).dot(r));
    });
    script.fuse("update p", |k| {
        let ((go, _), omega, p) = (step(k), k.get(TS).over(k.get(TT)), k.get(P));
        let beta = (k.get(NEXT_RHO) / k.get(SIGMA)).over(omega);
        k.set(P, go.select(k.get(R) + beta * (p - omega * k.get(Q)), p));
    });
    check_convergence(script, &[NEXT_RHO, TS, TT]);
}

pub(super) struct Recurrence {
    start: Routine,
    /// As many iterations as run between two reads by the host.
    batch: Routine,
}

impl Recurrence {
    pub(super) fn new<T: Element>(
        machine: &mut Machine<T>,
        method: Method,
        preconditioner: Preconditioning,
        tuning: Option<Duration>,
    ) -> Result<Self> {
        let [first, iteration] = match method {
            Method::Cg => [start_cg, cg],
            Method::Minres => [minres::start, minres::iterate],
            _ => [start_bicgstab, bicgstab],
        };
        let (mut start, mut batch) = (machine.script(), machine.script());
        first(&mut start, preconditioner);
        iteration(&mut batch, preconditioner);
        for _ in 1..machine.runs_per_check(&batch) {
            iteration(&mut batch, preconditioner);
        }
        Ok(Self {
            batch: machine.compile(batch, tuning)?,
            start: machine.compile(start, None)?,
        })
    }

    /// Iterates until the device stops, and gives the iterations and its reason.
    pub(super) fn advance<T: Element>(
        &mut self,
        machine: &mut Machine<T>,
        operators: &mut Operators<'_, T>,
        cycle: Cycle<'_>,
    ) -> Result<(usize, Outcome)> {
        // The device counts in its own type, and f32 counts exactly only so far.
        let limit = cycle.most_iterations.min(1 << 24);
        machine.write_scalars(
            STATUS,
            [0.0, 0.0, limit as f64, cycle.target * cycle.target],
        )?;
        machine.run(&mut self.start, operators)?;
        loop {
            machine.run(&mut self.batch, operators)?;
            let scalars = machine.read_scalars()?;
            let iterations = scalars[COUNT].re as usize;
            (cycle.progress)(iterations, scalars[prepared::RR].re.sqrt());
            if let Some(status) = (scalars[STATUS].re as usize).checked_sub(1) {
                return Ok((iterations, OUTCOMES[status]));
            }
        }
    }
}
