//! One cycle of GMRES, preconditioned on the right so that it minimises the true residual.

use std::time::Duration;

use num_complex::Complex64;

use super::Outcome;
use super::arnoldi::{Arnoldi, Space};
use super::kernel::Variable;
use super::machine::{Machine, Operators, Routine};
use super::prepared::{Cycle, Preconditioning, R, RR, SCALARS, VECTORS, X};
use crate::{Element, Result};

pub(super) struct Gmres {
    arnoldi: Arnoldi,
    start: Routine,
    update: Routine,
}

impl Gmres {
    pub(super) fn space(length: usize, flexible: bool) -> Space {
        Space {
            first: [VECTORS, SCALARS],
            length,
            flexible,
        }
    }

    pub(super) fn new<T: Element>(
        machine: &mut Machine<T>,
        space: Space,
        preconditioner: Preconditioning,
        tuning: Option<Duration>,
    ) -> Result<Self> {
        let (mut start, mut update) = (machine.script(), machine.script());
        space.start(&mut start, R, Variable::Scalar(RR));
        space.combine(&mut update);
        let change = match space.flexible {
            true => space.work(),
            false => preconditioner.apply(&mut update, space.work(), space.spare()),
        };
        update.fuse("update x", |k| k.set(X, k.get(X) + k.get(change)));
        Ok(Self {
            arnoldi: Arnoldi::new(machine, space, preconditioner, tuning),
            start: machine.compile(start, None)?,
            update: machine.compile(update, None)?,
        })
    }

    /// Runs one cycle, and gives its iterations and why it ended.
    pub(super) fn advance<T: Element>(
        &mut self,
        machine: &mut Machine<T>,
        operators: &mut Operators<'_, T>,
        cycle: Cycle<'_>,
    ) -> Result<(usize, Outcome)> {
        machine.run(&mut self.start, operators)?;
        let mut problem = LeastSquares {
            columns: Vec::new(),
            rotations: Vec::new(),
            right: vec![cycle.residual.into()],
        };
        let mut outcome = Outcome::IterationLimit;
        for step in 0..cycle.most_iterations.min(self.arnoldi.space.length) {
            let column = self.arnoldi.column(machine, operators, step)?;
            if !column.iter().all(|element| element.is_finite()) {
                return Ok((0, Outcome::NotFinite));
            }
            let Some(residual) = problem.push(column, T::DTYPE.epsilon()) else {
                outcome = Outcome::Breakdown;
                break;
            };
            if residual <= cycle.target {
                outcome = Outcome::Converged;
                break;
            }
            if self.arnoldi.ends_batch(step) {
                (cycle.progress)(step + 1, residual);
            }
        }
        let iterations = problem.columns.len();
        (cycle.progress)(iterations, problem.right[iterations].norm());
        self.arnoldi.weigh(machine, problem.solve())?;
        machine.run(&mut self.update, operators)?;
        Ok((iterations, outcome))
    }
}

/// The small problem over the Hessenberg matrix, kept triangular by Givens rotations.
struct LeastSquares {
    columns: Vec<Vec<Complex64>>,
    rotations: Vec<[Complex64; 2]>,
    /// It has one element more than there are columns, which is the residual.
    right: Vec<Complex64>,
}

fn rotate([c, s]: [Complex64; 2], pair: &mut [Complex64]) {
    let (x, y) = (pair[0], pair[1]);
    (pair[0], pair[1]) = (c.conj() * x + s.conj() * y, c * y - s * x);
}

impl LeastSquares {
    /// Adds a column and gives the new residual, unless the column depends on the others.
    fn push(&mut self, mut column: Vec<Complex64>, epsilon: f64) -> Option<f64> {
        let last = self.columns.len();
        let size = super::probe::hypot(&column);
        for (row, &rotation) in self.rotations.iter().enumerate() {
            rotate(rotation, &mut column[row..]);
        }
        let length = column[last].norm().hypot(column[last + 1].norm());
        if length <= 4.0 * epsilon * size {
            return None;
        }
        let rotation = [column[last] / length, column[last + 1] / length];
        self.right.push(Complex64::ZERO);
        rotate(rotation, &mut column[last..]);
        rotate(rotation, &mut self.right[last..]);
        self.rotations.push(rotation);
        self.columns.push(column);
        Some(self.right[last + 1].norm())
    }

    fn solve(mut self) -> Vec<Complex64> {
        self.right.pop();
        for (index, column) in self.columns.iter().enumerate().rev() {
            let weight = self.right[index] / column[index].re;
            self.right[index] = weight;
            for (right, element) in self.right[..index].iter_mut().zip(column) {
                *right -= weight * element;
            }
        }
        self.right
    }
}
