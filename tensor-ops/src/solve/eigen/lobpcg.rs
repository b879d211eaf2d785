//! LOBPCG with an orthonormal basis, which stays stable down to rounding.
//!
//! The basis is the current vectors, their last steps, and their preconditioned residuals. A pair that has
//! converged adds no residual and no step, but stays in the basis.

use super::block::{Gauged, PairCheck, Pencil, lengths, vector};
use super::{End, Found, Quest};
use crate::BinaryOp::{Add, Multiply, Subtract};
use crate::linalg::{Eigh, eigh, generalized_eigh, qr};
use crate::solve::{Outcome, probe};
use crate::{Complex64, Device, Einsum, Element, Result, Tensor, concatenate, einsum};

/// The iterations after which the images are computed afresh, and not combined from the old ones.
const FRESH: usize = 24;

/// Vectors as columns, and their images under the metric if there is one.
struct Span<T> {
    vectors: Tensor<T>,
    weighed: Option<Tensor<T>>,
}

impl<T: Element> Span<T> {
    fn new(vectors: Tensor<T>, pencil: &mut Pencil<'_, '_, T>) -> Result<Self> {
        Ok(Self {
            weighed: pencil
                .metric
                .as_mut()
                .map(|metric| {
                    if vectors.is_empty() {
                        vectors.view().to_tensor()
                    } else {
                        metric.apply(&vectors)
                    }
                })
                .transpose()?,
            vectors,
        })
    }

    fn weighed(&self) -> &Tensor<T> {
        self.weighed.as_ref().unwrap_or(&self.vectors)
    }

    fn joined(self, more: Self) -> Result<Self> {
        let weighed = self.weighed.zip(more.weighed);
        Ok(Self {
            vectors: concatenate([self.vectors, more.vectors], 1)?,
            weighed: weighed.map(|pair| concatenate(pair, 1)).transpose()?,
        })
    }

    fn times(&self, weights: &Tensor<T>) -> Result<Self> {
        Ok(Self {
            vectors: self.vectors.matmul(weights)?,
            weighed: self
                .weighed
                .as_ref()
                .map(|own| own.matmul(weights))
                .transpose()?,
        })
    }
}

/// The Hermitian part of `xᴴ · y` on the host, unless it is not finite.
fn gram<T: Element>(x: &Tensor<T>, y: &Tensor<T>) -> Result<Option<Tensor<T>>> {
    let small = einsum("ni,nj->ij", (x.conj(), y))?.to_device(Device::host())?;
    let is_finite = probe::largest(&small.view())?.is_finite();
    is_finite
        .then(|| (small.expr().binary(Add, small.permute([1, 0])?.conj()) * 0.5).eval())
        .transpose()
}

fn columns<T: Element>(x: &Tensor<T>, chosen: &[usize]) -> Result<Tensor<T>> {
    let chosen = Vec::from_iter(chosen.iter().map(|&column| column as i64));
    x.take(Tensor::from_slice(x.device(), [chosen.len()], &chosen)?, 1)
}

/// An orthonormal basis of what `new` adds to `old`, which may be nothing. `None` if it is not finite.
fn orthonormalized<T: Element>(
    mut new: Tensor<T>,
    old: &Span<T>,
    pencil: &mut Pencil<'_, '_, T>,
) -> Result<Option<Span<T>>> {
    let ([minus, one], epsilon) = (
        [-1.0, 1.0].map(|factor: f64| T::Scalar::from_complex(factor.into())),
        T::DTYPE.epsilon(),
    );
    for pass in 0.. {
        if !old.vectors.is_empty() {
            let parts = einsum("ni,nj->ij", (old.weighed().conj(), &new))?;
            Einsum::new("ni,ij->nj")?.run_scaled_into(
                minus,
                [&old.vectors, &parts],
                one,
                &mut new,
            )?;
        }
        let span = Span::new(new, pencil)?;
        let Some(small) = gram(&span.vectors, span.weighed())? else {
            break;
        };
        // After the first pass, a column that has lost nearly all its length was only rounding.
        let squares = probe::to_host(small.diagonal(0, 1)?.to_tensor()?)?;
        let least = if pass == 0 {
            probe::resolution(T::DTYPE).powi(2)
        } else {
            epsilon
        };
        let scale = |square: &f64| {
            Complex64::from(if square.abs() > least {
                square.abs().sqrt().recip()
            } else {
                0.0
            })
        };
        let scales = vector::<T>(Device::host(), &Vec::from_iter(squares.iter().map(scale)))?;
        let Eigh {
            values, vectors, ..
        } = eigh(einsum("i,ij,j->ij", [&scales, &small, &scales])?, [0])?;
        let values = probe::to_host(values)?;
        if values[0] < -epsilon.sqrt() && pencil.metric.is_some() {
            bail!(Solver: "the metric is not positive definite");
        }
        let first = values.partition_point(|&value| value <= 16.0 * epsilon * values.len() as f64);
        let roots = Vec::from_iter(
            values[first..]
                .iter()
                .map(|value| Complex64::from(value.sqrt().recip())),
        );
        let weights = einsum(
            "i,ij,j->ij",
            (
                &scales,
                vectors.slice(1, first.., 1)?,
                vector(Device::host(), &roots)?,
            ),
        )?;
        let weights = weights.to_device(span.vectors.device())?;
        let is_settled = pass > 0
            && values
                .get(first)
                .into_iter()
                .chain(&squares)
                .all(|&value| value > 0.25);
        if is_settled || roots.is_empty() || pass == 4 {
            return span.times(&weights).map(Some);
        }
        new = span.vectors.matmul(&weights)?;
    }
    Ok(None)
}

/// `None` if it met a number that is not finite.
pub(super) fn find<T: Element, U: Element>(
    pencil: &mut Pencil<'_, '_, T>,
    mut preconditioner: Option<Gauged<'_, '_, T>>,
    Quest {
        end,
        count,
        rtol,
        most_iterations,
        progress,
    }: Quest<'_>,
) -> Result<Option<Found<U>>> {
    // A few more vectors than are wanted keep a cluster at the edge from slowing the last ones.
    let (device, len) = (pencil.operator.device(), pencil.operator.len());
    let width = (count + (count / 4).max(2)).next_multiple_of(2).min(len);
    let (mut basis, mut seed) = (Span::new(Tensor::zeros(device, [len, 0])?, pencil)?, 2);
    while let missing @ 1.. = width - basis.vectors.shape()[1] {
        let Some(new) = orthonormalized(pencil.operator.noise(missing, seed)?, &basis, pencil)?
        else {
            return Ok(None);
        };
        if new.vectors.is_empty() {
            bail!(Solver: "the metric is not positive definite");
        }
        (basis, seed) = (basis.joined(new)?, seed + 1);
    }
    let (mut images, mut active) = (pencil.operator.apply(&basis.vectors)?, Vec::new());
    let (mut roundings, mut best, mut improved, mut is_stuck) =
        (vec![[0.0; 2]; width], [f64::INFINITY; 2], 0, false);
    let sign = if end == End::Highest { -1.0 } else { 1.0 };
    for iterations in 1.. {
        let Some(small) = gram(&basis.vectors, &images)? else {
            break;
        };
        let metric = if iterations % FRESH == 0 {
            gram(&basis.vectors, basis.weighed())?
        } else {
            None
        };
        let small = (small * sign).eval()?;
        let Eigh {
            values,
            vectors: all,
            ..
        } = match &metric {
            Some(metric) => generalized_eigh(&small, [0], metric),
            None => eigh(&small, [0]),
        }?;
        let values = Vec::from_iter(
            probe::to_host(values)?[..width]
                .iter()
                .map(|value| Complex64::from(sign * value)),
        );
        // The steps are what the new vectors have outside the old ones, made orthogonal to the new.
        let (mut weights, others) = (
            all.slice(1, ..width, 1)?.to_tensor()?,
            all.slice(1, width.., 1)?,
        );
        if others.shape()[1] > 0 && !active.is_empty() {
            let mut steps = columns(&weights, &active)?;
            steps.view_mut().slice(0, ..width, 1)?.assign(0.0)?;
            let steps = metric.map_or(steps.view().to_tensor(), |metric| metric.matmul(&steps))?;
            let steps =
                others.matmul(qr(einsum("ki,kj->ij", (others.clone().conj(), steps))?, [0])?.q)?;
            weights = concatenate([weights, steps], 1)?;
        }
        let weights = weights.to_device(device)?;
        (basis, images) = (basis.times(&weights)?, images.matmul(&weights)?);

        let (weighed, factors) = (
            basis.weighed().slice(1, ..width, 1)?,
            vector::<T>(device, &values)?,
        );
        let residuals = images
            .slice(1, ..width, 1)?
            .expr()
            .binary(Subtract, weighed.expr().binary(Multiply, &factors))
            .eval()?;
        let sizes = if basis.weighed.is_some() {
            lengths(&weighed)?
        } else {
            vec![1.0; width]
        };
        let found = lengths(&residuals.view())?;
        let check = |at: usize| PairCheck {
            residual: found[at],
            magnitude: values[at].norm() * sizes[at],
            roundings: roundings[at],
            vanishes: false,
        };
        active = (0..width)
            .filter(|&at| !check(at).holds(rtol / 2.0, false))
            .collect();
        let worst = (0..count)
            .map(|at| found[at] / check(at).magnitude.max(found[at]).max(f64::MIN_POSITIVE))
            .fold(0.0, f64::max);
        progress(iterations, worst);
        let sums = [
            sign * values[..count].iter().sum::<Complex64>().re,
            found[..count].iter().sum(),
        ];
        if sums[0] < best[0] - 1e3 * T::DTYPE.epsilon() * sums[0].abs() || sums[1] < best[1] / 2.0 {
            (best, improved) = ([best[0].min(sums[0]), best[1].min(sums[1])], iterations);
        }
        is_stuck |= iterations - improved > 2 * FRESH + iterations / 4;
        let is_last = is_stuck || iterations >= most_iterations;
        if is_last || active.first().is_none_or(|&first| first >= count) || iterations % FRESH == 0
        {
            let vectors = basis.vectors.slice(1, ..count, 1)?.cast().eval()?;
            let checks = pencil.check(&values[..count], &vectors)?;
            let holds = checks.iter().all(|own| own.holds(rtol, false));
            if holds || is_last {
                let outcome = if holds || is_stuck {
                    Outcome::Converged
                } else {
                    Outcome::IterationLimit
                };
                return Ok(Some(Found {
                    values: values[..count].to_vec(),
                    vectors,
                    outcome,
                    iterations,
                }));
            }
            roundings
                .iter_mut()
                .zip(checks)
                .for_each(|(own, check)| *own = check.roundings.map(|level| level / 2.0));
            images = pencil.operator.apply(&basis.vectors)?;
            basis = Span::new(basis.vectors, pencil)?;
        }
        if active.is_empty() {
            continue;
        }
        // A block of one width throughout lets the preconditioner keep its plan.
        let mut new = preconditioner
            .as_mut()
            .map(|own| own.apply(&residuals))
            .transpose()?
            .unwrap_or(residuals);
        if active.len() < width {
            new = columns(&new, &active)?;
        }
        let Some(new) = orthonormalized(new, &basis, pencil)? else {
            break;
        };
        if new.vectors.is_empty() {
            is_stuck = true;
            continue;
        }
        images = concatenate([images, pencil.operator.apply(&new.vectors)?], 1)?;
        basis = basis.joined(new)?;
    }
    Ok(None)
}
