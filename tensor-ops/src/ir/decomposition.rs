//! A decomposition without its operand: what it checks, and the shapes and elements of its results.

use ordered_float::OrderedFloat;

use crate::base::layout::Layout;
use crate::{DType, Error, Result};

/// How many singular values an [`svd`](crate::linalg::svd) keeps. It keeps at least one, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Truncation {
    max_rank: usize,
    cutoff: Option<OrderedFloat<f64>>,
}

impl Truncation {
    /// Keeps them all.
    pub const NONE: Self = Self {
        max_rank: usize::MAX,
        cutoff: None,
    };

    /// Keeps at most this many.
    pub fn max_rank(self, max_rank: usize) -> Self {
        Self { max_rank, ..self }
    }

    /// Drops the smallest for as long as the [discarded weight](crate::linalg::Svd::discarded_weight) is at most this.
    pub fn cutoff(self, cutoff: f64) -> Self {
        Self {
            cutoff: Some(cutoff.into()),
            ..self
        }
    }

    fn check(self) -> Result<()> {
        let cutoff = self.cutoff.map_or(0.0, f64::from);
        if self.max_rank > 0 && cutoff >= 0.0 {
            return Ok(());
        }
        Err(Error::Decomposition(format!(
            "{self:?} needs a rank of at least 1 and a cut-off of at least 0"
        )))
    }

    /// The rank and the discarded weight, for values in falling order.
    pub(crate) fn apply(self, values: &[f64]) -> (usize, f64) {
        let Some(&largest) = values.first() else {
            return (0, 0.0);
        };
        let square = |value: f64| (value / largest.max(f64::MIN_POSITIVE)).powi(2);
        let total = values
            .iter()
            .map(|&value| square(value))
            .sum::<f64>()
            .max(f64::MIN_POSITIVE);
        let (mut rank, mut weight) = (values.len(), 0.0);
        while rank > 1 {
            let more = weight + square(values[rank - 1]) / total;
            if rank <= self.max_rank && !self.cutoff.is_some_and(|cutoff| more <= cutoff.0) {
                break;
            }
            (rank, weight) = (rank - 1, more);
        }
        (rank, weight)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Qr,
    Svd(Truncation),
    Eigh,
}

/// One result of a decomposition.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Left,
    Values,
    Right,
    DiscardedWeight,
    /// How many values the truncation kept.
    Rank,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Decomposition {
    pub(crate) kind: Kind,
    pub(crate) dtype: DType,
    /// The extents that make up the matrix's rows, and its columns.
    sides: [Vec<usize>; 2],
}

impl Decomposition {
    /// Moves the axes `rows` to the front of `layout`, which is then that of the matrix.
    pub(crate) fn new(
        kind: Kind,
        dtype: DType,
        layout: &mut Layout,
        rows: &[usize],
    ) -> Result<Self> {
        let shape = layout.shape.clone();
        let others = (0..shape.len()).filter(|axis| !rows.contains(axis));
        let axes: Vec<usize> = rows.iter().copied().chain(others).collect();
        layout.permute(&axes).map_err(|_| {
            Error::Shape(format!(
                "rows {rows:?} have an axis that is repeated, or that shape {shape:?} lacks"
            ))
        })?;
        let (rows, columns) = layout.shape.split_at(rows.len());
        let problem = Self {
            kind,
            dtype,
            sides: [rows.into(), columns.into()],
        };
        match (kind, problem.size()) {
            (Kind::Svd(truncation), _) => truncation.check().map(|()| problem),
            (Kind::Eigh, [height, width]) if height != width => Err(Error::Shape(format!(
                "rows {rows:?} and columns {columns:?} do not make a square matrix"
            ))),
            _ => Ok(problem),
        }
    }

    pub(crate) fn size(&self) -> [usize; 2] {
        (self.sides.each_ref()).map(|extents| extents.iter().product())
    }

    pub(crate) fn largest_rank(&self) -> usize {
        let [height, width] = self.size();
        match self.kind {
            Kind::Svd(truncation) => height.min(width).min(truncation.max_rank),
            Kind::Qr | Kind::Eigh => height.min(width),
        }
    }

    pub(crate) fn parts(&self) -> &'static [Part] {
        match self.kind {
            Kind::Qr => &[Part::Left, Part::Right],
            Kind::Svd(_) => &[
                Part::Left,
                Part::Values,
                Part::Right,
                Part::DiscardedWeight,
                Part::Rank,
            ],
            Kind::Eigh => &[Part::Values, Part::Left],
        }
    }

    /// The shape and the type of a part, when the new axis has the extent `rank`.
    pub(crate) fn describe(&self, part: Part, rank: usize) -> (Vec<usize>, DType) {
        let [rows, columns] = &self.sides;
        match part {
            Part::Left => ([rows, &[rank][..]].concat(), self.dtype),
            Part::Values => (vec![rank], self.dtype.real()),
            Part::Right => ([&[rank][..], columns].concat(), self.dtype),
            Part::DiscardedWeight | Part::Rank => (Vec::new(), DType::F64),
        }
    }

    /// A rough count, since the iterations depend on the values.
    pub(crate) fn flops(&self) -> f64 {
        let [height, width] = self.size().map(|extent| extent as f64);
        let passes = match self.kind {
            Kind::Qr => 4.0,
            Kind::Eigh => 9.0,
            Kind::Svd(_) => 20.0,
        };
        let each = if self.dtype.is_complex() { 4.0 } else { 1.0 };
        each * passes * height * width * height.min(width)
    }

    /// Those of the matrix and its parts.
    pub(crate) fn bytes(&self) -> f64 {
        let bytes = |shape: &[usize], dtype: DType| {
            (shape.iter()).fold(dtype.size() as f64, |bytes, &extent| bytes * extent as f64)
        };
        let parts = self.parts().iter().map(|&part| {
            let (shape, dtype) = self.describe(part, self.largest_rank());
            bytes(&shape, dtype)
        });
        bytes(&self.size(), self.dtype) + parts.sum::<f64>()
    }
}
