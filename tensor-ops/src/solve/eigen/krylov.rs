//! An orthonormal basis `V` with `A·V = V·H + v·h`, which grows a vector at a time and can be cut back.

use super::block::{Pencil, vector};
use crate::solve::operator::Operator;
use crate::solve::{Method, Outcome, Solver, probe};
use crate::{Complex64, Device, Einsum, Element, Result, Tensor, dot, einsum};

pub(super) struct KrylovBasis<T> {
    /// Its rows are the vectors of `V`, and then `v`. The second has their images under the metric, if there is one.
    rows: Vec<Tensor<T>>,
    /// For each vector of `V`: its column of `H`, and then its element of `h`.
    columns: Vec<Vec<Complex64>>,
    /// Whether there is no `v`, because the operator maps the basis into itself.
    pub(super) is_closed: bool,
    seeds: u64,
}

impl<T: Element> KrylovBasis<T> {
    /// With room for `size` vectors in `V`.
    pub(super) fn new(pencil: &Pencil<'_, '_, T>, size: usize) -> Result<Self> {
        let rows = (0..=usize::from(pencil.metric.is_some()))
            .map(|_| Tensor::zeros(pencil.operator.device(), [size + 1, pencil.operator.len()]));
        Ok(Self {
            rows: rows.collect::<Result<_>>()?,
            columns: Vec::new(),
            is_closed: true,
            seeds: 1,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.columns.len()
    }

    /// Makes `w`, less its parts along the first `count` rows, the next row. Gives those parts and its length,
    /// which is zero if only rounding was left.
    fn append(
        &mut self,
        pencil: &mut Pencil<'_, '_, T>,
        mut w: Tensor<T>,
        count: usize,
    ) -> Result<Vec<Complex64>> {
        let (basis, weighed) = (
            self.rows[0].slice(0, ..count, 1)?,
            self.rows[self.rows.len() - 1].slice(0, ..count, 1)?.conj(),
        );
        let ([minus, one], mut passes) = (
            [-1.0, 1.0].map(|factor: f64| T::Scalar::from_complex(factor.into())),
            Vec::new(),
        );
        for _ in 0..2 {
            let parts = einsum("kn,n->k", (&weighed, &w))?;
            Einsum::new("k,kn->n")?.run_scaled_into(minus, (&parts, &basis), one, &mut w)?;
            passes.push(parts);
        }
        let image = pencil
            .metric
            .as_mut()
            .map(|metric| metric.apply(&w))
            .transpose()?;
        let square = dot(&w, image.as_ref().unwrap_or(&w))?.reshape([1])?;
        let numbers = crate::concatenate([&passes[0], &passes[1], &square], 0)?.to_vec()?;
        let mut column = Vec::from_iter(
            (0..count).map(|at| numbers[at].to_complex() + numbers[count + at].to_complex()),
        );
        let (square, whole) = (numbers[2 * count].to_complex().re, probe::hypot(&column));
        let least = (4.0 * T::DTYPE.epsilon() * whole).max(probe::resolution(T::DTYPE));
        if square < -least * least {
            bail!(Solver: "the metric is not positive definite");
        }
        // A rest that is shorter than what the second pass took away is less orthogonal than the basis.
        let second = Vec::from_iter(numbers[count..2 * count].iter().map(|own| own.to_complex()));
        self.is_closed = square <= least.max(probe::hypot(&second)).powi(2) || count == w.len();
        let length = if self.is_closed { 0.0 } else { square.sqrt() };
        for (rows, own) in self
            .rows
            .iter_mut()
            .zip([Some(w), image].into_iter().flatten())
            .filter(|_| length > 0.0)
        {
            rows.view_mut().select(0, count)?.assign(own / length)?;
        }
        column.push(length.into());
        Ok(column)
    }

    /// Goes on from `start`, or else from a random vector, as if the basis had closed. Gives the length of
    /// what that has outside the basis.
    pub(super) fn reopen(
        &mut self,
        pencil: &mut Pencil<'_, '_, T>,
        start: Option<Tensor<T>>,
    ) -> Result<f64> {
        let (count, len) = (self.len(), pencil.operator.len());
        self.columns
            .iter_mut()
            .for_each(|column| column[count] = Complex64::ZERO);
        self.seeds += 1;
        let start = start
            .map_or_else(|| pencil.operator.noise(1, self.seeds), Ok)?
            .reshape([len])?;
        Ok(self.append(pencil, start, count)?[count].re)
    }

    /// Takes `v` into the basis, which is open. Says whether all is still finite.
    pub(super) fn extend(&mut self, pencil: &mut Pencil<'_, '_, T>) -> Result<bool> {
        let mut w = pencil
            .operator
            .apply(&self.rows[0].select(0, self.len())?.to_tensor()?)?;
        if let Some(metric) = &mut pencil.metric {
            let inverse = Operator::from_fn(|x, mut y| y.assign(metric.apply(&x.to_tensor()?)?));
            let solution = Solver::new(Method::Cg, inverse)
                .rtol(16.0 * T::DTYPE.epsilon())
                .solve(&w)?;
            if solution.outcome != Outcome::NotFinite
                && solution.relative_residual > T::DTYPE.epsilon().sqrt()
            {
                bail!(Solver: "CG does not converge on the metric, which may not be positive definite; try LOBPCG");
            }
            w = if solution.outcome == Outcome::NotFinite {
                (w * f64::NAN).eval()?
            } else {
                solution.x
            };
        }
        let column = self.append(pencil, w, self.len() + 1)?;
        let is_finite = column.iter().all(|element| element.is_finite());
        self.columns
            .iter_mut()
            .for_each(|column| column.push(Complex64::ZERO));
        self.columns.push(column);
        Ok(is_finite)
    }

    /// `H` with `h` as one more row, on the host.
    pub(super) fn projected<U: Element>(&self) -> Result<Tensor<U>> {
        vector::<U>(Device::host(), &self.columns.concat())?
            .reshape([self.len(), self.len() + 1])?
            .permute([1, 0])?
            .to_tensor()
    }

    /// `V · weights`, whose weights are on the host.
    pub(super) fn combined<U: Element>(&self, weights: &Tensor<U>) -> Result<Tensor<U>> {
        let basis = self.rows[0]
            .slice(0, ..weights.shape()[0], 1)?
            .cast::<U>()
            .eval()?;
        einsum(
            "kn,k...->n...",
            [&basis, &weights.to_device(basis.device())?],
        )
    }

    /// Keeps `V · kept`, whose orthonormal columns span a space that `H` maps into itself. `small` is what
    /// [`projected`](Self::projected) gave.
    pub(super) fn cut(&mut self, small: &Tensor<T>, kept: &Tensor<T>) -> Result<()> {
        let (old, new, weights) = (
            self.len(),
            kept.shape()[1],
            kept.to_device(self.rows[0].device())?,
        );
        for rows in &mut self.rows {
            let (combined, next) = (
                einsum("kj,kn->jn", (&weights, rows.slice(0, ..old, 1)?))?,
                rows.select(0, old)?.to_tensor()?,
            );
            rows.view_mut().slice(0, ..new, 1)?.assign(combined)?;
            rows.view_mut().select(0, new)?.assign(next)?;
        }
        let images = small.matmul(kept)?;
        let within = einsum("ki,kj->ij", (kept.conj(), images.slice(0, ..old, 1)?))?;
        let all = crate::concatenate((within, images.slice(0, old.., 1)?), 0)?
            .permute([1, 0])?
            .to_vec()?;
        self.columns = all
            .chunks(new + 1)
            .map(|column| column.iter().map(|own| own.to_complex()).collect())
            .collect();
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        self.columns.clear();
    }
}
