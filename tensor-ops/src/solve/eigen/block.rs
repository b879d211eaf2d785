//! Operators on blocks of vectors, which are the columns of a matrix, and the true residuals of pairs.

use crate::BinaryOp::{Add, Multiply, Subtract};
use crate::solve::probe::ROUNDINGS;
use crate::solve::vector::Flat;
use crate::solve::{Operator, probe};
use crate::{Complex64, Device, Element, Result, Tensor, TensorView, UnaryOp, einsum};

/// An operator times the square of a gain, which brings it into the range where squares are safe.
pub(super) struct Gauged<'s, 'a, T> {
    pub(super) operator: &'s mut Operator<'a, T>,
    pub(super) like: &'s Flat<'s, T>,
    pub(super) gain: f64,
    /// Its norm with that gain, as far as it has shown.
    pub(super) size: f64,
}

impl<'s, 'a, T: Element> Gauged<'s, 'a, T> {
    pub(super) fn new(operator: &'s mut Operator<'a, T>, like: &'s Flat<'s, T>) -> Result<Self> {
        operator.check_matrix(like.values.shape())?;
        let mut this = Self {
            operator,
            like,
            gain: 1.0,
            size: 0.0,
        };
        let x = this.noise(1, 0)?;
        let largest = probe::largest(&this.apply(&x)?.view())?.min(f64::MAX);
        this.gain = probe::gain(T::DTYPE, largest);
        this.size = probe::length(&this.apply(&x)?.view())? / probe::length(&x.view())?;
        Ok(this)
    }

    pub(super) fn device(&self) -> &'s Device {
        self.like.values.device()
    }

    pub(super) fn len(&self) -> usize {
        self.like.values.layout.len()
    }

    pub(super) fn noise(&self, count: usize, seed: u64) -> Result<Tensor<T>> {
        probe::noise(self.device(), &[self.len(), count], seed)
    }

    /// `x` is one flat vector, or has one in each column.
    pub(super) fn apply(&mut self, x: &Tensor<T>) -> Result<Tensor<T>> {
        let (shape, structure, count) = (
            self.like.values.shape(),
            self.like.structure,
            x.len() / self.len(),
        );
        let scaled = (self.gain != 1.0)
            .then(|| (x * self.gain).eval())
            .transpose()?;
        let (x, mut y) = (
            scaled.as_ref().unwrap_or(x),
            Tensor::zeros(self.device(), x.shape())?,
        );
        if count == 1 {
            self.operator.apply(
                x.view().reshape(shape)?,
                y.view_mut().reshape(shape)?,
                structure,
            )?;
        } else if self.operator.matrix_shape().is_some() {
            let shape = [shape[0], x.len() / shape[0]];
            self.operator.apply(
                x.view().reshape(shape)?,
                y.view_mut().reshape(shape)?,
                structure,
            )?;
        } else {
            let mut image = Tensor::zeros(self.device(), shape)?;
            for column in 0..count {
                self.operator.apply(
                    x.select(1, column)?.to_tensor()?.reshape(shape)?.view(),
                    image.view_mut(),
                    structure,
                )?;
                y.view_mut()
                    .select(1, column)?
                    .assign(image.view().reshape([self.len()])?)?;
            }
        }
        if self.gain != 1.0 {
            y.update(|own| own * self.gain)?;
        }
        Ok(y)
    }

    /// The same for vectors that may be complex beside a real operator.
    fn apply_to<U: Element>(&mut self, x: &Tensor<U>) -> Result<Tensor<U>> {
        let image = self.apply(&x.cast().eval()?)?;
        if U::DTYPE == T::DTYPE {
            return image.cast().eval();
        }
        let imaginary = self.apply(&x.expr().unary(UnaryOp::Imaginary).cast().eval()?)?;
        let i = crate::Expr::scalar(U::from_complex(Complex64::I));
        imaginary
            .cast::<U>()
            .binary(Multiply, i)
            .binary(Add, image.cast())
            .eval()
    }
}

/// `A` and any `B` of `A·x = value·B·x`.
pub(super) struct Pencil<'s, 'a, T> {
    pub(super) operator: Gauged<'s, 'a, T>,
    pub(super) metric: Option<Gauged<'s, 'a, T>>,
}

/// How good a pair is.
#[derive(Clone, Copy)]
pub(super) struct PairCheck {
    pub(super) residual: f64,
    /// `|value| · ‖B·x‖`
    pub(super) magnitude: f64,
    /// What rounding leaves of this pair's own terms, and of terms as large as the operator.
    pub(super) roundings: [f64; 2],
    /// Whether `xᴴ·A·x` is of second order in the residual, as it is for a null vector but not for a value
    /// that rounding only swamps.
    pub(super) vanishes: bool,
}

impl PairCheck {
    /// A method that can go no further `is_done`, and may then have met rounding on the operator's scale.
    pub(super) fn holds(self, rtol: f64, is_done: bool) -> bool {
        let Self {
            residual,
            magnitude,
            roundings,
            vanishes,
        } = self;
        residual <= rtol * magnitude
            || (residual <= roundings[usize::from(is_done)] && residual <= rtol.sqrt() * magnitude)
            || residual.max(magnitude) <= roundings[usize::from(vanishes)] && !residual.is_nan()
    }
}

pub(super) fn lengths<T: Element>(x: &TensorView<'_, T>) -> Result<Vec<f64>> {
    probe::norms(x, &[0])
}

pub(super) fn vector<T: Element>(device: &Device, values: &[Complex64]) -> Result<Tensor<T>> {
    Tensor::from_slice(
        device,
        [values.len()],
        &Vec::from_iter(values.iter().map(|&value| T::from_complex(value))),
    )
}

impl<T: Element> Pencil<'_, '_, T> {
    /// Measures each pair afresh.
    pub(super) fn check<U: Element>(
        &mut self,
        values: &[Complex64],
        vectors: &Tensor<U>,
    ) -> Result<Vec<PairCheck>> {
        let factors = vector::<U>(vectors.device(), values)?;
        let weighed = self
            .metric
            .as_mut()
            .map(|metric| metric.apply_to(vectors))
            .transpose()?;
        let weighed = weighed.as_ref().unwrap_or(vectors);
        let images = self.operator.apply_to(vectors)?;
        let residuals = images
            .expr()
            .binary(Subtract, weighed.expr().binary(Multiply, &factors))
            .eval()?;
        let quotients = einsum("ni,ni->i", (vectors.conj(), &images))?.to_vec()?;
        // With random factors nothing cancels, so the image is as large as the terms.
        let mixed = vectors
            .expr()
            .binary(Multiply, self.operator.noise(1, 1)?.cast())
            .eval()?;
        let terms = self.operator.apply_to(&mixed)?;
        let [weights, terms, own] = [weighed, &terms, vectors].map(|block| lengths(&block.view()));
        let (weights, terms, own, unit) = (weights?, terms?, own?, ROUNDINGS * T::DTYPE.epsilon());
        // A value counts as zero beside the others, too.
        let largest = values
            .iter()
            .fold(0.0, |most, value| value.norm().max(most));
        (0..values.len())
            .map(|at| {
                let least = unit * terms[at].max(largest * weights[at]);
                let (residual, magnitude) = (
                    probe::length(&residuals.select(1, at)?)?,
                    values[at].norm() * weights[at],
                );
                Ok(PairCheck {
                    residual,
                    magnitude,
                    roundings: [least, least.max(unit * self.operator.size * own[at])],
                    vanishes: quotients[at].to_complex().norm()
                        * self.operator.size
                        * T::DTYPE.epsilon().cbrt()
                        <= residual * residual,
                })
            })
            .collect()
    }
}
