//! Dense linear algebra on a batch of matrices. Operands are packed and row-major, with the batch first.

use super::truncation::Truncation;
use crate::{DType, Triangle};

/// What is computed from each matrix `a`, and the results in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    /// The thin `q`, and `r`, whose diagonal is real and not negative.
    Qr,
    /// All singular values, from the largest; then, unless `rank` is zero, that many of `u` and of `vh`.
    Svd { rank: usize },
    /// From the lower triangle: the values, from the lowest or by falling magnitude, and the first `rank`
    /// of their vectors unless that is zero.
    Eigh { rank: usize, by_magnitude: bool },
    /// The complex values and unit vectors of any square matrix.
    Eig,
    /// From the lower triangle, the lower `l` with `a = l · lᴴ`.
    Cholesky,
    /// A permutation matrix, `l` with a unit diagonal, and `u`, whose product is `a`.
    Lu,
    /// The determinant, or else its sign and the logarithm of its magnitude.
    Determinant { logarithm: bool },
    /// `x` with `a · x = b`, for a second input of so many columns. It reads all of `a`, or a `part`.
    Solve {
        columns: usize,
        part: Option<Triangle>,
    },
    /// `a` squared as often as a second input says, which has an f64 for each item, and rounded `to` a type.
    Square { to: DType },
    /// For one column of values by falling magnitude: those that stay and ones in their places, both
    /// padded with zeros, and the discarded weight beside the rank.
    Truncate { limits: Truncation, squares: bool },
}

/// The rows, columns and type of each item of an operand.
pub(crate) type ItemShape = ([usize; 2], DType);

/// As a step's work, no operand is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Decomposition {
    pub(crate) kind: Kind,
    pub(crate) dtype: DType,
    pub(crate) batch: usize,
    /// The rows and the columns of each matrix.
    pub(crate) size: [usize; 2],
}

impl Decomposition {
    pub(crate) fn inputs(&self) -> Vec<ItemShape> {
        let second = match self.kind {
            Kind::Solve { columns, .. } => Some(([self.size[0], columns], self.dtype)),
            Kind::Square { .. } => Some(([1, 1], DType::F64)),
            _ => None,
        };
        [(self.size, self.dtype)]
            .into_iter()
            .chain(second)
            .collect()
    }

    pub(crate) fn results(&self) -> Vec<ItemShape> {
        let ([m, n], own, real) = (self.size, self.dtype, self.dtype.real());
        let (k, complex) = (m.min(n), own.widest(DType::C64));
        let vectors = |rank: usize, more: &[ItemShape]| {
            let more = more.iter().copied().filter(|_| rank > 0 || k == 0);
            [([k, 1], real)].into_iter().chain(more).collect()
        };
        match self.kind {
            Kind::Qr => vec![([m, k], own), ([k, n], own)],
            Kind::Svd { rank } => vectors(rank, &[([m, rank], own), ([rank, n], own)]),
            Kind::Eigh { rank, .. } => vectors(rank, &[([m, rank], own)]),
            Kind::Eig => vec![([n, 1], complex), ([n, n], complex)],
            Kind::Cholesky => vec![(self.size, own)],
            Kind::Square { to } => vec![(self.size, to)],
            Kind::Lu => vec![([m, m], own), ([m, k], own), ([k, n], own)],
            Kind::Determinant { logarithm: false } => vec![([1, 1], own)],
            Kind::Determinant { logarithm: true } => vec![([1, 1], own), ([1, 1], real)],
            Kind::Solve { columns, .. } => vec![([n, columns], own)],
            Kind::Truncate { limits, .. } => {
                let kept = ([m.min(limits.max_rank), 1], own);
                vec![kept, kept, ([2, 1], DType::F64)]
            }
        }
    }

    /// The position that an error names.
    pub(crate) fn item(&self, index: usize) -> Option<usize> {
        (self.batch > 1).then_some(index)
    }

    /// A rough count, since the iterations depend on the values.
    pub(crate) fn flops(&self) -> f64 {
        let [height, width] = self.size.map(|extent| extent as f64);
        let passes = match self.kind {
            Kind::Cholesky | Kind::Lu | Kind::Determinant { .. } | Kind::Truncate { .. } => 1.0,
            Kind::Solve { columns, .. } => 1.0 + 2.0 * columns as f64 / width,
            Kind::Qr | Kind::Square { .. } => 4.0,
            Kind::Eigh { .. } => 9.0,
            Kind::Svd { .. } | Kind::Eig => 20.0,
        };
        let each = if self.dtype.is_complex() { 4.0 } else { 1.0 };
        self.batch as f64 * each * passes * height * width * height.min(width)
    }

    /// Those of the inputs and the results.
    pub(crate) fn bytes(&self) -> f64 {
        let items = self.inputs().into_iter().chain(self.results());
        let bytes = |([m, n], dtype): ItemShape| m as f64 * n as f64 * dtype.size() as f64;
        self.batch as f64 * items.map(bytes).sum::<f64>()
    }
}
