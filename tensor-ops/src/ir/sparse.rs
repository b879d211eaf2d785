//! What a back end is asked to compute with sparse matrices.
//!
//! A sparse operand comes as its values, one for each entry of its pattern. Dense operands are
//! packed, row-major and not conjugated. Nothing is empty, and no output overlaps an input.

use super::pattern::Pattern;
use crate::DType;

/// One unit of sparse work. All operands have one element type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sparse {
    pub(crate) operation: Operation,
    pub(crate) pattern: Pattern,
    pub(crate) dtype: DType,
    /// Whether every operand starts at a multiple of 16 bytes.
    pub(crate) aligned: bool,
    /// Whether every run, in every process, must give the same bits.
    pub(crate) deterministic: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    /// `out = alpha · A · B + beta · out`, with `[alpha, beta]` as the scalars. The inputs are `B`,
    /// which has `width` columns, and then the values of `A`.
    Product {
        width: usize,
        values: Values,
        /// False when beta is zero, in which case the output is never read.
        accumulate: bool,
    },
    /// `out[entry] = Σₖ X[row, k] · Y[column, k]` at each entry. The inputs are `X` and `Y`.
    Sample { depth: usize },
    /// The values of the product of two sparse matrices, whose values are the inputs. The problem's
    /// pattern is [that of the product](Pattern::product).
    Multiply { factors: [Pattern; 2] },
}

/// Where the values of a sparse factor come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Values {
    /// They are all 1, and there is no input for them.
    Ones,
    /// A caller's matrix, which seldom changes between runs.
    Stored,
    /// An earlier step.
    Computed,
}

impl Sparse {
    /// The number of elements in each input, and in the output.
    pub(crate) fn lengths(&self) -> (Vec<usize>, usize) {
        let ([rows, columns], entries) = (self.pattern.shape(), self.pattern.len());
        match &self.operation {
            Operation::Product { width, values, .. } => {
                let values = (*values != Values::Ones).then_some(entries);
                let inputs = [columns * width].into_iter().chain(values);
                (inputs.collect(), rows * width)
            }
            Operation::Sample { depth } => (vec![rows * depth, columns * depth], entries),
            Operation::Multiply { factors } => {
                (factors.iter().map(Pattern::len).collect(), entries)
            }
        }
    }

    /// Real floating-point operations, with a multiply-add as 2, or 8 when it is complex.
    pub(crate) fn flops(&self) -> f64 {
        let products = match &self.operation {
            Operation::Product { width: each, .. } | Operation::Sample { depth: each } => {
                self.pattern.len() as f64 * *each as f64
            }
            Operation::Multiply { factors: [a, b] } => a.products(b),
        };
        products * if self.dtype.is_complex() { 8.0 } else { 2.0 }
    }

    /// The bytes of the operands and the indices.
    pub(crate) fn bytes(&self) -> f64 {
        let (inputs, output) = self.lengths();
        let indices = self.pattern.len() + self.pattern.shape()[0];
        (inputs.iter().sum::<usize>() + output) as f64 * self.dtype.size() as f64
            + (indices * self.pattern.index_size()) as f64
    }
}

/// `A · X = B` for a triangle of a square `A`, whose diagonal is unit or free of zeros.
#[derive(Clone, Debug)]
pub(crate) struct Triangular {
    pub(crate) pattern: Pattern,
    /// It has at least 32 bits.
    pub(crate) dtype: DType,
    pub(crate) lower: bool,
    pub(crate) unit: bool,
    /// The columns of `B` and `X`, which start at multiples of 16 bytes and may be empty.
    pub(crate) width: usize,
}
