//! MINRES: the Lanczos recurrence, with plane rotations that keep its tridiagonal matrix triangular.
//!
//! `P` is the current Lanczos vector, preconditioned and of unit length. The step along the new direction
//! is `RHO / SIGMA`, and `NEXT_RHO` is the squared length of the next vector.

use super::{NEXT_RHO, P, Q, RHO, RR, SIGMA, check_convergence, step};
use crate::ops::fused::Symbol;
use crate::solve::kernel::Variable::{self, Scalar, Vector};
use crate::solve::machine::Script;
use crate::solve::prepared::{self, Preconditioning, R, VECTORS, X};
use crate::{BinaryOp, UnaryOp};

/// The last two Lanczos vectors before preconditioning, and the last two directions; the newer ones first.
const LANCZOS: [Variable; 2] = [Vector(VECTORS + 2), Vector(VECTORS + 3)];
const DIRECTIONS: [Variable; 2] = [Vector(VECTORS + 4), Vector(VECTORS + 5)];

const fn scalar(index: usize) -> Variable {
    Scalar(prepared::SCALARS + 7 + index)
}

const DIAGONAL: Variable = scalar(0);
/// The length of the newer Lanczos vector, and its ratio to that of the older.
const LENGTH: Variable = scalar(1);
const RATIO: Variable = scalar(2);
const COSINE: Variable = scalar(3);
const SINE: Variable = scalar(4);
/// The rotated right-hand side's last element.
const REST: Variable = scalar(5);
/// The two elements above the diagonal in this column of the triangle, and so far in the next.
const ABOVE: [Variable; 2] = [scalar(6), scalar(7)];
const NEXT_ABOVE: [Variable; 2] = [scalar(8), scalar(9)];
pub(super) const SCALARS: usize = 17;

/// The root of a squared length, and zero where an indefinite preconditioner made that negative.
fn root(square: Symbol<'_>) -> Symbol<'_> {
    let (square, zero) = (square.map(UnaryOp::Real), square.like(0.0));
    square
        .with(BinaryOp::Less, zero)
        .select(zero, square)
        .map(UnaryOp::Sqrt)
}

pub(super) fn start(script: &mut Script, preconditioner: Preconditioning) {
    let z = preconditioner.apply(script, R, Q);
    script.fuse("r·z", |k| k.set(NEXT_RHO, k.get(R).dot(k.get(z))));
    script.fuse("first vector", |k| {
        k.set(P, k.get(z).over(root(k.get(NEXT_RHO))));
        k.set(LANCZOS[0], k.get(R));
        [LANCZOS[1], DIRECTIONS[0], DIRECTIONS[1]]
            .into_iter()
            .for_each(|vector| k.set(vector, k.constant(0.0)));
    });
    script.fuse("first rotation", |k| {
        [LENGTH, REST]
            .into_iter()
            .for_each(|own| k.set(own, root(k.get(NEXT_RHO))));
        [RATIO, SINE, NEXT_ABOVE[0], NEXT_ABOVE[1]]
            .into_iter()
            .for_each(|own| k.set(own, k.constant(0.0)));
        k.set(COSINE, k.constant(-1.0));
    });
}

pub(super) fn iterate(script: &mut Script, preconditioner: Preconditioning) {
    script.apply(0, P, Q);
    script.fuse("diagonal element", |k| {
        let rest = k.get(Q) - k.get(RATIO) * k.get(LANCZOS[1]);
        k.set(Q, rest);
        k.set(DIAGONAL, k.get(P).dot(rest));
    });
    script.fuse("next vector", |k| {
        let rest =
            k.get(Q) - k.get(DIAGONAL).map(UnaryOp::Real).over(k.get(LENGTH)) * k.get(LANCZOS[0]);
        k.set(LANCZOS[1], k.get(LANCZOS[0]));
        k.set(LANCZOS[0], rest);
        if let Some(z) = preconditioner.inline(k, rest) {
            k.set(NEXT_RHO, rest.dot(z));
        }
    });
    if preconditioner == Preconditioning::Operator {
        preconditioner.apply(script, LANCZOS[0], Q);
        script.fuse("r·z", |k| k.set(NEXT_RHO, k.get(LANCZOS[0]).dot(k.get(Q))));
    }
    script.fuse("rotation", |k| {
        let [cosine, sine, carried, rest] =
            [COSINE, SINE, NEXT_ABOVE[0], REST].map(|own| k.get(own));
        let (diagonal, below) = (k.get(DIAGONAL).map(UnaryOp::Real), root(k.get(NEXT_RHO)));
        let pivot = sine * carried - cosine * diagonal;
        let size = root(pivot * pivot + below * below);
        k.set(ABOVE[0], cosine * carried + sine * diagonal);
        k.set(ABOVE[1], k.get(NEXT_ABOVE[1]));
        k.set(NEXT_ABOVE[0], (cosine * below).map(UnaryOp::Negate));
        k.set(NEXT_ABOVE[1], sine * below);
        k.set(COSINE, pivot.over(size));
        k.set(SINE, below.over(size));
        k.set(RHO, pivot.over(size) * rest);
        k.set(REST, below.over(size) * rest);
        k.set(SIGMA, size);
        k.set(RATIO, below.over(k.get(LENGTH)));
        k.set(LENGTH, below);
    });
    script.fuse("update x and r", |k| {
        let ((go, alpha), [x, r, sine, newer]) =
            (step(k), [X, R, SINE, LANCZOS[0]].map(|own| k.get(own)));
        let direction = k.get(P)
            - k.get(ABOVE[0]) * k.get(DIRECTIONS[0])
            - k.get(ABOVE[1]) * k.get(DIRECTIONS[1]);
        let r = go.select(sine * sine * r - alpha * newer, r);
        k.set(X, go.select(x + alpha * direction, x));
        k.set(R, r);
        k.set(RR, r.squared());
        k.set(DIRECTIONS[1], k.get(DIRECTIONS[0]));
        k.set(
            DIRECTIONS[0],
            k.constant(1.0).over(k.get(SIGMA)) * direction,
        );
        let z = preconditioner.inline(k, newer).unwrap_or_else(|| k.get(Q));
        k.set(P, k.constant(1.0).over(k.get(LENGTH)) * z);
    });
    check_convergence(script, &[LENGTH]);
}
