//! Chebyshev's iteration of the fourth kind, which needs only a bound on the largest eigenvalue.

use super::cycle::{self, CycleWriter};
use crate::BinaryOp::{Divide, Multiply};
use crate::ops::View;
use crate::solve::probe;
use crate::tensor::operand::Input;
use crate::tensor::sparse::rows::{RowMatrix, input};
use crate::{Element, Error, Result, Tensor, norm};

/// Power iterations find most of the largest eigenvalue, and this margin covers the rest.
const POWERS: usize = 10;
const MARGIN: f64 = 1.15;

pub(super) struct Smoother<T> {
    pub(super) matrix: RowMatrix<T>,
    /// Which entries lie on the diagonal.
    pub(super) on_diagonal: Tensor<bool>,
    /// The inverse of the diagonal, scaled so that its product with the matrix has no eigenvalue above 1.
    pub(super) inverse: Tensor<T>,
}

/// The sum of each row's `values`.
fn row_sums<T: Element, U: Element>(matrix: &RowMatrix<T>, values: Tensor<U>) -> Result<Tensor<U>> {
    let ones = Tensor::full(
        values.device(),
        [matrix.rows.shape()[1]],
        U::from_complex(1.0.into()),
    )?;
    matrix.rows.times(Some(&values), &ones)
}

pub(super) fn diagonal<T: Element>(
    matrix: &RowMatrix<T>,
    on_diagonal: &Tensor<bool>,
) -> Result<Tensor<T>> {
    row_sums(matrix, matrix.values.where_(on_diagonal, 0.0).eval()?)
}

/// A zero on the diagonal of a coarse level is an unknown that is not in use. On the `first` it is an error.
fn scaled_inverse<T: Element>(
    matrix: &RowMatrix<T>,
    on_diagonal: &Tensor<bool>,
    first: bool,
) -> Result<Tensor<T>> {
    let diagonal = diagonal(matrix, on_diagonal)?;
    if first && !diagonal.all(..)?.item()? {
        return Err(Error::ZeroDiagonal {
            row: diagonal.abs().eval()?.argmin(0)?.item()? as usize,
        });
    }
    let inverse = (1.0 / &diagonal)
        .where_(diagonal.cast::<bool>(), 0.0)
        .eval()?;
    let sums = row_sums(matrix, matrix.values.abs().eval()?)?;
    let bound = probe::to_host(sums.expr().binary(Multiply, inverse.abs()).max(..)?)?[0];
    // In this scaling the matrix is Hermitian if it was, so no iterate overshoots.
    let roots = inverse.abs().sqrt().cast::<T>().eval()?;
    let mut x = probe::noise::<T>(diagonal.device(), diagonal.shape(), 0)?;
    let mut peak = 1.0;
    for power in 1..=POWERS {
        if power == POWERS {
            peak = probe::largest(&x.view())? / probe::length(&x.view())?;
        }
        let scaled = x
            .expr()
            .binary(Multiply, &roots)
            .binary(Divide, norm(&x)?.cast())
            .eval()?;
        x = matrix
            .times(&scaled)?
            .expr()
            .binary(Multiply, &roots)
            .eval()?;
    }
    // The largest element shows an eigenvector on a few rows, which the norm of a long vector hides.
    let growth = probe::length(&x.view())?.max(probe::largest(&x.view())? / peak / MARGIN);
    let bound = bound.min(MARGIN * growth);
    (inverse / if bound > 0.0 { bound } else { 1.0 }).eval()
}

impl<T: Element> Smoother<T> {
    /// `places` are those of the matrix, if they are at hand.
    pub(super) fn new(
        matrix: RowMatrix<T>,
        places: Option<&[Tensor<i64>; 2]>,
        first: bool,
    ) -> Result<Self> {
        let on_diagonal = match places {
            Some([rows, columns]) => rows.equal(columns).eval()?,
            None => matrix
                .rows
                .places()
                .and_then(|[rows, columns]| rows.equal(&columns).eval())?,
        };
        Ok(Self {
            inverse: scaled_inverse(&matrix, &on_diagonal, first)?,
            on_diagonal,
            matrix,
        })
    }

    pub(super) fn refresh(&mut self, values: Tensor<T>, first: bool) -> Result<()> {
        let matrix = RowMatrix {
            rows: self.matrix.rows.clone(),
            values,
        };
        self.inverse
            .assign(scaled_inverse(&matrix, &self.on_diagonal, first)?)?;
        self.matrix.values.assign(matrix.values)
    }

    pub(super) fn inputs(&self) -> Vec<Input<'_>> {
        [cycle::inputs(&self.matrix), vec![input(&self.inverse)]].concat()
    }

    /// Leaves in `out` what `degree` steps make of zero, or of a `guess`. That is `out` itself, and the degree even.
    pub(super) fn smooth(
        &self,
        writer: &mut CycleWriter<'_>,
        degree: usize,
        b: &View,
        guess: Option<&View>,
        out: &View,
    ) -> Result<()> {
        let spare = writer.vector(self.inverse.len())?;
        let mut x = guess.unwrap_or(b);
        for step in 0..degree {
            let (to, k) = (
                if (degree - step) % 2 == 1 {
                    out
                } else {
                    &spare
                },
                step as f64,
            );
            let (weight, momentum) = (
                (8.0 * k + 4.0) / (2.0 * k + 3.0),
                ((2.0 * k - 1.0) / (2.0 * k + 3.0)).max(0.0),
            );
            // `to` still holds the iterate before `x`.
            let factors = match (step, guess) {
                (0, None) => [0.0, 0.0, weight, 0.0],
                (1, None) => [1.0 + momentum, 0.0, weight, -weight],
                _ => [1.0 + momentum, -momentum, weight, -weight],
            };
            writer.relax(&self.matrix, Some(&self.inverse), factors, [x, b, to])?;
            x = to;
        }
        Ok(())
    }
}
