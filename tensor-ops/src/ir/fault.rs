//! What can be wrong with the values that a step is given, which only running it shows.

use crate::{DType, Error};

/// The order is that in faults.cuh.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    NotFinite,
    Singular,
    Indefinite,
    NotConverged,
    TooLarge(DType),
}

impl Fault {
    /// `item` is the matrix's row-major position in a batch of several.
    pub(crate) fn error(self, item: Option<usize>) -> Error {
        let matrix = item.map_or("the matrix".into(), |item| {
            format!("matrix {item} of the batch")
        });
        Error::Decomposition(match self {
            Self::NotFinite => format!("an element is infinite or NaN in {matrix}"),
            Self::Singular => format!("{matrix} is singular, to within rounding"),
            Self::Indefinite => format!("{matrix} is not positive definite"),
            Self::NotConverged => format!("the iteration did not converge on {matrix}"),
            Self::TooLarge(dtype) => format!("a result is too large for {dtype} with {matrix}"),
        })
    }
}
