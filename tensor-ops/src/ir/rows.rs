//! Work on compressed rows whose index arrays are operands, and so need not exist on the host.
//!
//! Offsets are i64 and columns i32. Back ends follow them unchecked: only `tensor::sparse::Rows` holds such
//! arrays, and it keeps them valid, with each row's columns rising.

use ordered_float::OrderedFloat;

use crate::DType;

/// `out = own · x + old · out + d · (given · b + product · A · x)`, with a column of `x` for each of `width`.
/// A term whose factor is zero is left out, and its operand is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Relaxation {
    pub(crate) width: usize,
    /// `[own, old, given, product]`
    pub(crate) factors: [OrderedFloat<f64>; 4],
    /// Without these, `A` has ones for values, and `d`, which has a number for each row, is one too.
    pub(crate) weighted: bool,
    pub(crate) scaled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    not(feature = "linalg"),
    expect(dead_code, reason = "only preconditioners need some")
)]
pub(crate) enum RowTask {
    /// The inputs are the offsets, the columns, the values, `x`, `b` and `d`.
    Relax(Relaxation),
    /// From the offsets, the columns and an i64 for each column: the greatest in each row, and at least 0.
    Spread,
    /// From `entries` rising i64s: for each row, how many are below `row · step`.
    Rank { step: i64 },
    /// From the offsets and the columns of two matrices, the second with so many columns: the entries in each
    /// row of their product, as i64. A card gives 2³¹ for a row that would take it too long.
    Count { columns: usize },
    /// From the same, then their values and the product's offsets: its `entries` columns, and its values.
    Multiply { columns: usize, entries: usize },
}

/// As a step's work, it has at least one row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowWork {
    pub(crate) task: RowTask,
    /// That of the values: f32, f64 or a complex type.
    pub(crate) dtype: DType,
    /// Those of the first matrix.
    pub(crate) rows: usize,
    pub(crate) entries: usize,
    /// Those of each input, and then of each output. Lowering fills them in.
    pub(crate) bytes: Vec<usize>,
}

impl RowWork {
    pub(crate) fn flops(&self) -> f64 {
        match self.task {
            RowTask::Relax(own) => 2.0 * self.entries as f64 * own.width as f64,
            _ => 0.0,
        }
    }
}
