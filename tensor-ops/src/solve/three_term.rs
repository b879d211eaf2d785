//! The Lanczos recurrence without a stored basis, for searches that outlast one.
//!
//! A restart loses the convergence that a long recurrence gains, which an ill-conditioned operator
//! needs. So a first pass finds the tridiagonal matrix, and a second makes the same vectors again
//! and sums them with the weights of its eigenvector.

use super::kernel::Variable::{self, Scalar};
use super::machine::{MOST_PER_CHECK, Machine, Operators, Routine, Script};
use crate::{Element, Result, UnaryOp};

/// Each step of a batch has a weight, a diagonal element and the square of the element below it.
pub(super) const SCALARS: usize = 3 * MOST_PER_CHECK;

pub(super) struct ThreeTerm {
    start: Routine,
    batch: Routine,
    steps: usize,
    first_scalar: usize,
}

impl ThreeTerm {
    /// It starts from `x`, leaves the weighted sum in `sum`, and overwrites the other three.
    pub(super) fn new<T: Element>(
        machine: &mut Machine<T>,
        [x, sum, v, previous, w]: [Variable; 5],
        first_scalar: usize,
    ) -> Result<Self> {
        let step = |script: &mut Script, index: usize| {
            let [weight, diagonal, squared] =
                [0, 1, 2].map(|own| Scalar(first_scalar + 3 * index + own));
            script.apply(0, v, w);
            script.fuse("diagonal element", |k| {
                let rest = k.get(w) - k.get(previous);
                k.set(w, rest);
                k.set(diagonal, k.get(v).dot(rest));
            });
            script.fuse("orthogonalise", |k| {
                let rest = k.get(w) - k.get(diagonal).map(UnaryOp::Real) * k.get(v);
                k.set(w, rest);
                k.set(squared, rest.squared());
            });
            script.fuse("next vector", |k| {
                let below = k.get(squared).map(UnaryOp::Sqrt);
                k.set(sum, k.get(sum) + k.get(weight) * k.get(v));
                k.set(previous, below * k.get(v));
                k.set(v, k.constant(1.0).over(below) * k.get(w));
            });
        };
        let (mut start, mut batch) = (machine.script(), machine.script());
        start.fuse("first vector", |k| {
            k.set(v, k.get(x));
            k.set(previous, k.constant(0.0));
            k.set(sum, k.constant(0.0));
        });
        step(&mut batch, 0);
        let steps = machine.runs_per_check(&batch);
        (1..steps).for_each(|index| step(&mut batch, index));
        let (start, batch) = (machine.compile(start, None)?, machine.compile(batch, None)?);
        Ok(Self {
            start,
            batch,
            steps,
            first_scalar,
        })
    }

    /// Gives `proceed` each row of the tridiagonal matrix, until it returns false. Vectors past the
    /// end of `weights` get none.
    pub(super) fn pass<T: Element>(
        &mut self,
        machine: &mut Machine<T>,
        operators: &mut Operators<'_, T>,
        weights: &[f64],
        mut proceed: impl FnMut([f64; 2]) -> bool,
    ) -> Result<()> {
        machine.run(&mut self.start, operators)?;
        let mut weights = weights.iter().copied();
        loop {
            let own = (0..self.steps).flat_map(|_| [weights.next().unwrap_or(0.0), 0.0, 0.0]);
            machine.write_scalars(self.first_scalar, own)?;
            machine.run(&mut self.batch, operators)?;
            let scalars = machine.read_scalars()?;
            let mut rows = scalars[self.first_scalar..].chunks(3).take(self.steps);
            if !rows.all(|row| proceed([row[1].re, row[2].re.sqrt()])) {
                return Ok(());
            }
        }
    }
}
