//! Lanczos and Arnoldi with thick restarts, which keep the best vectors of a full basis.
//!
//! One start vector has only one direction in each eigenspace. So once the wanted pairs have converged, the
//! search goes on from a new random vector beside them, until that finds nothing better.

use super::block::Pencil;
use super::krylov::KrylovBasis;
use super::{End, Found, Quest};
use crate::linalg::{Truncation, eig, eigh, svd};
use crate::solve::Outcome;
use crate::{Complex64, Device, Element, Result, Tensor, UnaryOp, concatenate};

impl End {
    /// Lower for a value that is more wanted.
    fn rank(self, value: Complex64) -> f64 {
        match self {
            Self::Lowest => value.re,
            Self::Highest => -value.re,
            Self::Dominant => -value.norm(),
        }
    }
}

/// The eigenpairs of a square matrix on the host, with the wanted ones first.
fn ritz<T: Element, U: Element>(
    small: &Tensor<T>,
    end: End,
) -> Result<(Vec<Complex64>, Tensor<U>)> {
    let (values, vectors): (Tensor<Complex64>, Tensor<U>) = match end {
        End::Dominant => eig(small, [0])
            .and_then(|(values, vectors)| Ok((values.cast().eval()?, vectors.cast().eval()?)))?,
        _ => eigh(small, [0])
            .and_then(|own| Ok((own.values.cast().eval()?, own.vectors.cast().eval()?)))?,
    };
    let mut order = Vec::from_iter(values.to_vec()?.into_iter().zip(0_i64..));
    order.sort_by(|x, y| {
        end.rank(x.0)
            .total_cmp(&end.rank(y.0))
            .then(y.0.im.total_cmp(&x.0.im))
    });
    let (values, order): (Vec<_>, Vec<_>) = order.into_iter().unzip();
    Ok((
        values,
        vectors.take(
            Tensor::from_slice(Device::host(), [order.len()], &order)?,
            1,
        )?,
    ))
}

/// Orthonormal columns of the basis's type whose span holds these vectors. A real one takes both of a conjugate pair.
fn spanning<T: Element, U: Element>(vectors: Tensor<U>, end: End) -> Result<Tensor<T>> {
    let mut columns = vectors.cast::<T>().eval()?;
    if end != End::Dominant {
        return Ok(columns);
    } else if U::DTYPE != T::DTYPE {
        columns = concatenate(
            [
                columns,
                vectors.expr().unary(UnaryOp::Imaginary).cast().eval()?,
            ],
            1,
        )?;
    }
    let limits = Truncation::NONE
        .relative(T::DTYPE.epsilon().powf(0.75))
        .max_rank(vectors.shape()[1] + 3);
    Ok(svd(columns, [0], limits)?.u)
}

/// `None` if it met a number that is not finite. The basis has at most `size` vectors.
pub(super) fn find<T: Element, U: Element>(
    pencil: &mut Pencil<'_, '_, T>,
    size: usize,
    Quest {
        end,
        count,
        rtol,
        most_iterations,
        progress,
    }: Quest<'_>,
) -> Result<Option<Found<U>>> {
    let (len, epsilon) = (pencil.operator.len(), T::DTYPE.epsilon());
    let (size, mut iterations) = (size.min(len), 0);
    let mut basis = KrylovBasis::new(pencil, size)?;
    // The ranks of the wanted values when the last search began.
    let mut known: Option<Vec<f64>> = None;
    loop {
        while basis.len() < size && (iterations < most_iterations || basis.len() < count) {
            while basis.is_closed {
                if !basis.reopen(pencil, None)?.is_finite() {
                    return Ok(None);
                } else if basis.is_closed && pencil.metric.is_some() {
                    bail!(Solver: "the metric is not positive definite");
                }
            }
            if !basis.extend(pencil)? {
                return Ok(None);
            }
            iterations += 1;
        }
        let (mut small, built) = (basis.projected::<T>()?, basis.len());
        if end != End::Dominant {
            // The columns were measured against all earlier vectors, so they decide.
            let upper = small.slice(0, ..built, 1)?.triu(0)?;
            let lower = upper.permute([1, 0])?.conj().tril(-1)?;
            small
                .view_mut()
                .slice(0, ..built, 1)?
                .assign(upper.expr().binary(crate::BinaryOp::Add, &lower))?;
        }
        let (values, vectors) = ritz::<T, U>(&small.slice(0, ..built, 1)?.to_tensor()?, end)?;
        let estimates = small
            .select(0, built)?
            .cast::<U>()
            .eval()?
            .matmul(&vectors)?
            .to_vec()?;
        let (estimate, largest) = (
            |at: usize| estimates[at].to_complex().norm(),
            values.iter().fold(0.0, |most, own| own.norm().max(most)),
        );
        pencil.operator.size = pencil
            .operator
            .size
            .max(largest * pencil.metric.as_ref().map_or(1.0, |metric| metric.size));
        let slack = |at: usize| (rtol / 8.0 * values[at].norm()).max(epsilon / 8.0 * largest);
        progress(
            iterations,
            (0..count)
                .map(|at| estimate(at) / values[at].norm().max(estimate(at)).max(f64::MIN_POSITIVE))
                .fold(0.0, f64::max),
        );

        let ranks = Vec::from_iter(values.iter().map(|&value| end.rank(value)));
        // The best value of the new search need only be known to lie beyond the wanted ones.
        let is_beyond =
            |at: usize| estimate(at) <= slack(at).max(0.01 * (ranks[at] - ranks[count - 1]));
        let is_settled = (0..count).all(|at| estimate(at) <= slack(at))
            && (known.is_none() || (count..built.min(count + 3)).all(is_beyond));
        let is_same = |known: &Vec<f64>| {
            (0..count)
                .all(|at| ranks[at] >= known[at] - 8.0 * slack(at).max(8.0 * epsilon * largest))
        };
        let is_done = built == len || (is_settled && known.as_ref().is_some_and(is_same));
        if is_done || iterations >= most_iterations {
            return Ok(Some(Found {
                vectors: basis.combined(&vectors.slice(1, ..count, 1)?.to_tensor()?)?,
                values: values[..count].to_vec(),
                outcome: if is_done {
                    Outcome::Converged
                } else {
                    Outcome::IterationLimit
                },
                iterations,
            }));
        }
        let kept = if is_settled {
            count
        } else {
            (count + (size - count) * 2 / 5).min(size - 4).max(count)
        };
        basis.cut(
            &small,
            &spanning::<T, U>(vectors.slice(1, ..kept, 1)?.to_tensor()?, end)?,
        )?;
        if is_settled {
            known = Some(ranks);
            basis.is_closed = true;
        }
    }
}
