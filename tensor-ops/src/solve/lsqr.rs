//! Least squares by LSQR, one right-hand side at a time.

use std::fmt;

use super::probe::ROUNDINGS;
use super::{Operator, Outcome, ProgressCallback, Solution, probe};
use crate::BinaryOp::{Divide, Max};
use crate::{AsOperand, Device, Einsum, Element, Operand, Result, SparseMatrix, Tensor};

/// The largest cosine between a vector and a column, given `image = Aᴴ · vector / ‖vector‖` as a direction and a length.
fn cosine_with<T: Element>(
    columns: &Tensor<T::Real>,
    direction: &Tensor<T>,
    length: f64,
) -> Result<f64> {
    if length == 0.0 {
        return Ok(0.0);
    }
    let ratios = direction.expr().abs().binary(Divide, columns);
    Ok(length * probe::to_host(columns.expr().choose(ratios, 0.0).max(..)?)?[0])
}

/// Finds the shortest `x` that minimises `‖b − A·x‖`, for an operator of any shape and rank.
///
/// ```
/// # use tensor_ops::{Device, Lsqr, SparseMatrix, Tensor};
/// let device = Device::best();
/// let a = SparseMatrix::from_triplets(&device, [2, 1], [(0, 0, 1.0), (1, 0, 1.0)])?;
/// let mean: f64 = Lsqr::new(&a)?.solve(Tensor::from_slice(&device, [2], &[1.0, 3.0])?)?.x.item()?;
/// assert!((mean - 2.0).abs() < 1e-12);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[must_use]
pub struct Lsqr<'a, T> {
    /// The operator, and its adjoint.
    operators: [Operator<'a, T>; 2],
    /// That of `x` for one right-hand side.
    shape: Vec<usize>,
    rtol: f64,
    max_iterations: Option<usize>,
    progress: Option<ProgressCallback<'a>>,
}

impl<'a, T: Element> Lsqr<'a, T> {
    /// For a sparse matrix, of whose adjoint it keeps a copy, or a dense one.
    pub fn new(matrix: &'a impl AsOperand<Element = T>) -> Result<Self> {
        let matrix: Operand<'a, T> = matrix.as_operand();
        let &[_, columns] = matrix.input.shape() else {
            bail!(Shape: "a matrix has two axes, but the shape is {:?}", matrix.input.shape());
        };
        let adjoint = match matrix.input.pattern() {
            Some(pattern) => SparseMatrix::new(pattern.clone(), matrix.clone().view().to_tensor()?)
                .adjoint()?
                .into(),
            None => {
                let (einsum, conjugate) = (Einsum::new("ji,j->i")?, matrix.clone().view().conj());
                Operator::from_fn(move |x, y| einsum.run_into((&conjugate, x), y))
            }
        };
        Ok(Self::with_adjoint(
            Operator(super::operator::Action::Matrix(matrix)),
            adjoint,
            [columns],
        ))
    }

    /// For any operator from tensors of `shape` to those of the shape of `b`, and its adjoint.
    pub fn with_adjoint(
        operator: impl Into<Operator<'a, T>>,
        adjoint: impl Into<Operator<'a, T>>,
        shape: impl AsRef<[usize]>,
    ) -> Self {
        Self {
            operators: [operator.into(), adjoint.into()],
            shape: shape.as_ref().to_vec(),
            rtol: super::default_tolerance(T::DTYPE),
            max_iterations: None,
            progress: None,
        }
    }

    /// Stops when the residual `r` has `‖r‖ ≤ rtol · ‖b‖`, or when it has `‖Aᴴ·r‖ ≤ rtol · ‖A‖ · ‖r‖` and that holds for
    /// each column of `A` too. The default is 1e-8, or 1e-5 in single precision.
    pub fn rtol(mut self, rtol: f64) -> Self {
        self.rtol = rtol;
        self
    }

    /// Stops after this many iterations for one right-hand side. The default is 10 for each row and each column.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.max_iterations = Some(iterations);
        self
    }

    /// Calls `callback` after each iteration, with their number and an estimate of the relative residual.
    pub fn on_progress(mut self, callback: impl FnMut(usize, f64) + 'a) -> Self {
        self.progress = Some(Box::new(callback));
        self
    }

    /// A matrix takes `[rows]`, or `[rows, ..]` as many right-hand sides. The iterations are the most of any.
    ///
    /// # Errors
    ///
    /// If shapes or devices do not fit. Failing to converge is not an error but an [`Outcome`].
    pub fn solve(&mut self, b: impl AsOperand<Element = T>) -> Result<Solution<T>> {
        super::check_tolerance(self.rtol).and_then(|()| super::check_type(T::DTYPE))?;
        let (b, matrix) = (
            b.as_operand().dense()?.to_tensor()?,
            self.operators[0].matrix_shape(),
        );
        if let Some(own) = matrix
            .as_ref()
            .filter(|own| own.first() != b.shape().first())
        {
            bail!(Shape: "the matrix has shape {own:?}, but b has {:?}", b.shape());
        }
        let (one, many) = b
            .shape()
            .split_at(if matrix.is_some() { 1 } else { b.shape().len() });
        let mut solution =
            Solution::zero(Tensor::zeros(b.device(), [&self.shape, many].concat())?, 0);
        if b.is_empty() {
            solution.set_residuals(Vec::new());
            return Ok(solution);
        }
        let (count, mut residuals) = (many.iter().product(), Vec::new());
        let lengths = self.column_lengths(b.device(), one)?;
        for column in 0..count {
            let own = b
                .view()
                .reshape([one, &[count]].concat())?
                .select(one.len(), column)?
                .to_tensor()?;
            let (x, outcome, iterations, [relative, normal]) = self.solve_one(&own, &lengths)?;
            solution
                .x
                .view_mut()
                .reshape([&self.shape[..], &[count]].concat())?
                .select(self.shape.len(), column)?
                .assign(x)?;
            solution.iterations = solution.iterations.max(iterations);
            solution.normal_residuals.push(normal);
            residuals.push(relative);
            if outcome != Outcome::Converged {
                solution.outcome = outcome;
            }
        }
        solution.set_residuals(residuals);
        Ok(solution)
    }

    /// Estimates them from the adjoint's images of random vectors of shape `rows`.
    fn column_lengths(&mut self, device: &Device, rows: &[usize]) -> Result<Tensor<T::Real>> {
        let mut image = Tensor::zeros(device, &self.shape)?;
        let mut lengths = Tensor::<T::Real>::zeros(device, &self.shape)?;
        for seed in 0..8 {
            let noise = probe::noise(device, rows, seed)?;
            self.operators[1].apply(noise.view(), image.view_mut(), None)?;
            lengths.update(|own| own.binary(Max, image.expr().abs()))?;
        }
        if self.operators[0].matrix_shape().is_none() && !lengths.is_empty() {
            // A function may leave rounding errors where its column is zero.
            let least = ROUNDINGS * T::DTYPE.epsilon() * probe::largest(&lengths.view())?;
            lengths.update(|own| (own.clone() - least).relu().choose(own, 0.0))?;
        }
        Ok(lengths)
    }

    /// The image of `x` under one operator, less `factor · other`, as a unit vector and its length.
    fn next(
        &mut self,
        operator: usize,
        x: &Tensor<T>,
        factor: f64,
        other: &Tensor<T>,
    ) -> Result<(Tensor<T>, f64)> {
        let mut image = Tensor::zeros(x.device(), other.shape())?;
        self.operators[operator].apply(x.view(), image.view_mut(), None)?;
        image.axpy(-factor, other)?;
        let length = probe::length(&image.view())?;
        if length > 0.0 {
            image.update(|own| own / length)?;
        }
        Ok((image, length))
    }

    /// Starts again from the true residual for as long as that helps.
    fn solve_one(
        &mut self,
        b: &Tensor<T>,
        columns: &Tensor<T::Real>,
    ) -> Result<(Tensor<T>, Outcome, usize, [f64; 2])> {
        let (mut x, norm) = (
            Tensor::zeros(b.device(), &self.shape)?,
            probe::length(&b.view())?,
        );
        let most = self
            .max_iterations
            .unwrap_or((x.len() + b.len()).saturating_mul(10));
        let (mut iterations, mut before, mut goes_on) = (0, [f64::INFINITY; 3], false);
        // Estimates of the largest and the smallest singular value.
        let (mut size, mut least) = (0.0_f64, f64::INFINITY);
        let rounding = ROUNDINGS * T::DTYPE.epsilon();
        loop {
            // `u` is the residual's opposite, so each step is subtracted.
            let (mut u, mut rest) = self.next(0, &x, 1.0, b)?;
            let (mut v, mut alpha) = self.next(1, &u, 0.0, &x)?;
            size = size.max(alpha);
            let [relative, normal] = [(rest, norm), (alpha, size)]
                .map(|(part, whole)| if part == 0.0 { 0.0 } else { part / whole });
            // Beside `‖A‖`, the part of the residual along a short column would go unseen.
            let found = [relative, normal, cosine_with(columns, &v, alpha)?];
            // A small residual is mostly the rounding of `b`, which may lie along any column.
            let is_orthogonal = normal.max(found[2]) <= self.rtol.max(rounding / 16.0 / relative);
            let outcome = match () {
                () if !(rest + alpha).is_finite() => Some(Outcome::NotFinite),
                () if relative <= self.rtol || (is_orthogonal && !goes_on) => {
                    Some(Outcome::Converged)
                }
                () if iterations >= most => Some(Outcome::IterationLimit),
                () => (found
                    .iter()
                    .zip(before)
                    .all(|(&now, then)| now >= 0.9 * then))
                .then_some(Outcome::Stagnated),
            };
            if let Some(outcome) = outcome {
                return Ok((x, outcome, iterations, [relative, normal]));
            }
            let (mut direction, mut pivot, goal) = (
                v.view().to_tensor()?,
                alpha,
                (self.rtol / 2.0).max(T::DTYPE.epsilon()),
            );
            let mut direction_length = 1.0_f64;
            (before, goes_on) = (found, true);
            while goes_on && iterations < most {
                let beta;
                (u, beta) = self.next(0, &v, alpha, &u)?;
                size = size.max(alpha.hypot(beta));
                (v, alpha) = self.next(1, &u, beta, &v)?;
                let length = pivot.hypot(beta);
                let (cosine, sine) = (pivot / length, beta / length);
                x.axpy(-cosine * rest / length, &direction)?;
                direction.update(|own| own * (-sine * alpha / length))?;
                direction.axpy(1.0, &v)?;
                least = least.min(length / direction_length);
                direction_length = (direction_length * sine * (alpha / length)).hypot(1.0);
                (pivot, rest, iterations) = (-cosine * alpha, sine * rest, iterations + 1);
                if let Some(progress) = &mut self.progress {
                    progress(iterations, rest / norm);
                }
                // The error of `A·x` is up to `‖Aᴴ·r‖` over the smallest singular value.
                let bound = (goal * least).max(goal.min(rounding) * size);
                goes_on = rest > goal * norm
                    && (pivot.abs() > bound || cosine_with(columns, &v, pivot.abs())? > goal);
            }
        }
    }
}

impl<T: Element> fmt::Debug for Lsqr<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Lsqr({:?})", self.operators[0])
    }
}
