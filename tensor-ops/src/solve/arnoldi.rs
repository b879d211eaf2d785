//! Builds an orthonormal basis of a Krylov space on the device, for GMRES and Lanczos.
//!
//! Each new vector is orthogonalised twice against all the others at once. The coefficients stay on
//! the device until the host reads them, and it may then use fewer vectors than have been made.

use std::time::Duration;

use num_complex::Complex64;

use super::kernel::Variable::{self, Basis, Scalar, Scalars, Vector};
use super::machine::{Machine, Operators, Routine, Script};
use super::prepared::Preconditioning;
use crate::{Element, Error, Result, UnaryOp};

/// Where the process keeps its state, from a first vector and a first scalar on.
#[derive(Clone, Copy)]
pub(super) struct Space {
    pub(super) first: [usize; 2],
    /// The most steps before a restart.
    pub(super) length: usize,
    /// Whether the preconditioned vectors are kept, after the basis, and combined in its place.
    pub(super) flexible: bool,
}

impl Space {
    /// The vector that is being made, and after [`combine`](Self::combine) the combination.
    pub(super) fn work(self) -> Variable {
        Vector(self.first[0])
    }

    pub(super) fn spare(self) -> Variable {
        Vector(self.first[0] + 1)
    }

    pub(super) fn vector(self, index: usize) -> Variable {
        Vector(self.first[0] + 2 + index)
    }

    fn kept(self) -> usize {
        self.length << u8::from(self.flexible)
    }

    fn basis(self, count: usize) -> Variable {
        Basis(self.first[0] + 2, count)
    }

    /// The first of a step's scalars: the coefficients of two passes, and a squared norm. Before
    /// those of step 0 come the weights of a combination.
    fn column(self, step: usize) -> usize {
        self.first[1] + self.length + step * (2 * self.length + 1)
    }

    /// How many vectors and scalars the state has in all.
    pub(super) fn state(self) -> Result<[usize; 2]> {
        if self.length > 1 << 14 {
            let text = format!("a basis of {} vectors is more than 16384", self.length);
            return Err(Error::Solver(text));
        }
        Ok([self.first[0] + 2 + self.kept(), self.column(self.length)])
    }

    /// Starts the basis with `from`, whose squared norm is in `squared`.
    pub(super) fn start(self, script: &mut Script, from: Variable, squared: Variable) {
        script.fuse("clear the basis", |k| {
            k.set(self.basis(self.kept()), k.constant(0.0))
        });
        normalize(script, from, squared, self.vector(0));
    }

    fn step(self, script: &mut Script, step: usize, preconditioner: Preconditioning) {
        let image = if self.flexible {
            self.vector(self.length + step)
        } else {
            self.spare()
        };
        let from = preconditioner.apply(script, self.vector(step), image);
        script.apply(0, from, self.work());
        let w = self.work();
        // Later vectors are still zero, so taking some along lets steps share their kernels.
        let count = (step + 1).next_multiple_of(if step < 4 { 4 } else { 8 });
        let count = count.min(self.length);
        for pass in 0..2 {
            let (basis, h) = (
                self.basis(count),
                Scalars(self.column(step) + pass * self.length, count),
            );
            script.fuse("project", |k| k.set(h, k.get(basis).dot(k.get(w))));
            script.fuse("orthogonalise", |k| {
                k.add_to(w, k.get(h).map(UnaryOp::Negate) * k.get(basis));
            });
        }
        let squared = Scalar(self.column(step) + 2 * self.length);
        script.fuse("norm", |k| k.set(squared, k.get(w).squared()));
        if step + 1 < self.length {
            normalize(script, w, squared, self.vector(step + 1));
        }
    }

    /// Sums the basis with the weights that [`Arnoldi::weigh`] has set.
    pub(super) fn combine(self, script: &mut Script) {
        script.fuse("combine", |k| {
            let weights = k.get(Scalars(self.first[1], self.length));
            k.set(
                self.work(),
                weights
                    * k.get(Basis(
                        self.first[0] + 2 + self.kept() - self.length,
                        self.length,
                    )),
            );
        });
    }
}

/// Divides a vector by the root of `squared`. A zero vector stays zero.
pub(super) fn normalize(script: &mut Script, from: Variable, squared: Variable, to: Variable) {
    script.fuse("normalise", |k| {
        let scale = k.constant(1.0).over(k.get(squared).map(UnaryOp::Sqrt));
        k.set(to, scale * k.get(from));
    });
}

pub(super) struct Arnoldi {
    pub(super) space: Space,
    preconditioner: Preconditioning,
    tuning: Option<Duration>,
    /// The steps in a batch, which is what runs between two reads by the host.
    stride: usize,
    /// Each is planned when it is first needed.
    batches: Vec<Routine>,
    /// The scalars as last read.
    scalars: Vec<Complex64>,
}

impl Arnoldi {
    pub(super) fn new<T: Element>(
        machine: &Machine<T>,
        space: Space,
        preconditioner: Preconditioning,
        tuning: Option<Duration>,
    ) -> Self {
        let mut typical = machine.script();
        space.step(&mut typical, space.length / 2, preconditioner);
        Self {
            space,
            preconditioner,
            tuning,
            stride: machine.runs_per_check(&typical).min(8),
            batches: Vec::new(),
            scalars: Vec::new(),
        }
    }

    /// Whether the next call of [`column`](Self::column) will wait for the device.
    pub(super) fn ends_batch(&self, step: usize) -> bool {
        (step + 1).is_multiple_of(self.stride)
    }

    /// The `step + 2` elements of a column of the Hessenberg matrix. Steps are asked for in order.
    pub(super) fn column<T: Element>(
        &mut self,
        machine: &mut Machine<T>,
        operators: &mut Operators<'_, T>,
        step: usize,
    ) -> Result<Vec<Complex64>> {
        let (space, batch) = (self.space, step / self.stride);
        if batch == self.batches.len() {
            let mut script = machine.script();
            for step in step..space.length.min(step + self.stride) {
                space.step(&mut script, step, self.preconditioner);
            }
            // Later batches find the operator's winners in the cache.
            self.batches
                .push(machine.compile(script, self.tuning.take())?);
        }
        if step.is_multiple_of(self.stride) {
            machine.run(&mut self.batches[batch], operators)?;
            self.scalars = machine.read_scalars()?;
        }
        let own = &self.scalars[space.column(step)..];
        let sums = (0..=step).map(|row| own[row] + own[space.length + row]);
        Ok(sums
            .chain([own[2 * space.length].re.sqrt().into()])
            .collect())
    }

    /// Sets the weights of the first vectors, and gives the rest none.
    pub(super) fn weigh<T: Element>(
        &self,
        machine: &mut Machine<T>,
        mut weights: Vec<Complex64>,
    ) -> Result<()> {
        weights.resize(self.space.length, Complex64::ZERO);
        machine.write_scalars(self.space.first[1], weights)
    }
}
