//! What `solve` and `eigs` learn of a matrix before they choose a method, and the options that they share.

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use tensor_ops::{DType, Element, Multigrid, Operator, Preconditioner, SparseMatrix};

use crate::inverse::{self, dense_inverse};
use crate::output::note;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum PreconditionerName {
    Auto,
    None,
    Jacobi,
    /// ILU(0), or IC(0) where it must be Hermitian
    Ilu,
    /// Algebraic multigrid
    Amg,
    /// The dense inverse, for up to 4096 rows
    Dense,
}

/// A value's name on the command line.
pub(crate) fn name(value: impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|own| own.get_name().to_owned())
        .unwrap_or_default()
}

impl PreconditionerName {
    /// Sets up one that needs it, and says what it made.
    pub(crate) fn build<T: Element>(
        self,
        a: &SparseMatrix<T>,
        hermitian: bool,
    ) -> Result<Option<Operator<'static, T>>> {
        let built = match self {
            Self::Amg => Preconditioner::multigrid(a, Multigrid::default()),
            Self::Ilu if hermitian => Preconditioner::ic(a),
            Self::Ilu => Preconditioner::ilu(a),
            Self::Dense => return dense_inverse(a, hermitian).map(Some),
            _ => return Ok(None),
        }?;
        note(&built);
        Ok(Some(built.into()))
    }
}

pub(crate) fn tolerance(text: &str) -> Result<f64, &'static str> {
    let value = text
        .parse()
        .ok()
        .filter(|value| (0.0..f64::INFINITY).contains(value));
    value.ok_or("write a number that is 0 or more, such as 1e-10")
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Diagonal {
    Positive,
    Negative,
    /// It has both signs or complex numbers, but no zero.
    Mixed,
    WithZero,
}

pub(crate) struct Survey {
    pub(crate) is_square: bool,
    /// Whether its dense inverse is within the limit.
    pub(crate) is_small: bool,
    /// To within rounding.
    pub(crate) is_hermitian: bool,
    pub(crate) diagonal: Diagonal,
    /// Gershgorin's bounds on the eigenvalues of a Hermitian matrix.
    pub(crate) bounds: [f64; 2],
    /// Whether each diagonal element is about as large as the rest of its row, or larger.
    pub(crate) is_dominant: bool,
}

impl Survey {
    pub(crate) fn new<T: Element>(a: &SparseMatrix<T>) -> Result<Self> {
        let ([rows, columns], mut radii) = (a.shape(), vec![0.0; a.shape()[0]]);
        a.triplets()?
            .filter(|entry| entry.0 != entry.1)
            .for_each(|(row, _, value)| radii[row] += value.to_complex().norm());
        let diagonal = Vec::from_iter(a.diagonal()?.to_vec()?.into_iter().map(T::to_complex));
        let rounding = 64.0
            * if matches!(T::DTYPE, DType::F64 | DType::C128) {
                f64::EPSILON
            } else {
                f32::EPSILON.into()
            };
        let size = |row: usize| (diagonal[row].norm() + radii[row]).sqrt();
        let is_hermitian = rows == columns && {
            let skew = a.add_scaled(T::Scalar::from_complex((-1.0).into()), &a.adjoint()?)?;
            skew.triplets()?.all(|(row, column, value)| {
                value.to_complex().norm() <= rounding * size(row) * size(column)
            })
        };
        let has_sign = |sign: f64| diagonal.iter().all(|own| sign * own.re > own.im.abs());
        let discs = || diagonal.iter().zip(&radii);
        Ok(Self {
            is_square: rows == columns,
            is_small: rows <= inverse::MOST_ROWS,
            is_hermitian,
            diagonal: match () {
                () if diagonal.iter().any(|own| own.norm() == 0.0) => Diagonal::WithZero,
                () if has_sign(1.0) => Diagonal::Positive,
                () if has_sign(-1.0) => Diagonal::Negative,
                () => Diagonal::Mixed,
            },
            bounds: discs().fold([f64::MAX, f64::MIN], |[low, high], (own, radius)| {
                [low.min(own.re - radius), high.max(own.re + radius)]
            }),
            is_dominant: discs().all(|(own, &radius)| radius <= own.norm() * (1.0 + 1e-5)),
        })
    }

    /// Whether nothing so far shows that it is not definite.
    pub(crate) fn may_be_definite(&self) -> bool {
        self.is_hermitian && matches!(self.diagonal, Diagonal::Positive | Diagonal::Negative)
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match () {
            () if !self.is_square => "rectangular",
            () if !self.is_hermitian => "not Hermitian",
            () if self.may_be_definite() => "Hermitian, with a diagonal of one sign",
            () => "Hermitian, and not definite",
        })
    }
}
