//! Work along an axis, which no formula can express. Operands are packed, row-major and not empty.

use ordered_float::OrderedFloat;

use crate::DType;

/// What is made of each line. NaN counts as the greatest number, and as the least for `ArgMin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Along {
    Softmax,
    LogSoftmax,
    LogSumExp,
    /// With what is added to the variance.
    LayerNorm(OrderedFloat<f64>),
    Norm,
    ArgMax,
    ArgMin,
    CumSum,
    CumProd,
    /// It is stable, and gives the values or their `indices`.
    Sort {
        descending: bool,
        indices: bool,
    },
}

impl Along {
    /// Whether a line gives one value, and not a line.
    pub(crate) fn reduces(self) -> bool {
        matches!(
            self,
            Self::LogSumExp | Self::Norm | Self::ArgMax | Self::ArgMin
        )
    }

    /// Whether it is among those that take every real floating-point type. The others take only the types
    /// that are computed in.
    pub(crate) fn normalizes(self) -> bool {
        matches!(
            self,
            Self::Softmax | Self::LogSoftmax | Self::LogSumExp | Self::LayerNorm(_) | Self::Norm
        )
    }

    pub(crate) fn result(self, dtype: DType) -> DType {
        match self {
            Self::ArgMax | Self::ArgMin | Self::Sort { indices: true, .. } => DType::I64,
            _ => dtype,
        }
    }
}

/// `count` lines of `len` neighbouring elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lines {
    pub(crate) along: Along,
    pub(crate) dtype: DType,
    pub(crate) count: usize,
    pub(crate) len: usize,
}

impl Lines {
    /// Those of the input, and of the output.
    pub(crate) fn bytes(&self) -> [usize; 2] {
        let results = if self.along.reduces() { 1 } else { self.len };
        [
            self.len * self.dtype.size(),
            results * self.along.result(self.dtype).size(),
        ]
        .map(|line| self.count * line)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Movement {
    /// The inputs are the indices and the table, and the output is the list.
    Gather,
    /// The inputs are the indices and the list, and the output is the table, in a type that is computed in.
    /// If indices can repeat, they are `ordered` by a third input that sorts them, and none is negative but
    /// a bad one. Items of the list land in turn.
    Scatter { adds: bool, ordered: bool },
}

/// Moves elements between a table `[outer, extent, inner]` and a list `[outer, count, inner]`, whose i64
/// indices say where along the table's middle axis each belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Indexed {
    pub(crate) movement: Movement,
    pub(crate) dtype: DType,
    pub(crate) list: [usize; 3],
    pub(crate) extent: usize,
    /// Whether the indices have the outer axis, and the inner one. They are constant along one that they lack.
    pub(crate) varies: [bool; 2],
    /// Whether an index may be negative, and then counts from the end.
    pub(crate) wraps: bool,
    /// Whether the table and the list start at multiples of 16 bytes.
    pub(crate) aligned: bool,
    /// The one that an error names.
    pub(crate) axis: usize,
}

impl Indexed {
    /// Those of the indices, along the list's axes.
    pub(crate) fn strides(&self) -> [usize; 3] {
        let inner = if self.varies[1] { self.list[2] } else { 1 };
        [
            usize::from(self.varies[0]) * self.list[1] * inner,
            inner,
            self.varies[1].into(),
        ]
    }

    /// Those of the indices, the list and the table.
    pub(crate) fn bytes(&self) -> [usize; 3] {
        let ([outer, count, inner], size) = (self.list, self.dtype.size());
        let indices = count * self.strides()[1] * if self.varies[0] { outer } else { 1 };
        [
            8 * indices,
            outer * count * inner * size,
            outer * self.extent * inner * size,
        ]
    }
}
