//! Dense linear algebra on the host, in double precision. It serves the CPU, and a card without cuSOLVER.

mod batch;
mod dense;
mod eig;
mod eliminate;
mod spectral;

use faer::MatRef;

use crate::base::host_memory::host_zeros;
use crate::ir::fault::Fault;
use crate::{Complex64, Error};
use dense::Double;

/// Why one matrix of a batch has no result.
enum Failure {
    Matrix(Fault),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Matrix(fault)
    }
}

type Attempt<T> = Result<T, Failure>;

/// The elements of one result of one matrix, in row-major order.
type Elements = Vec<Complex64>;

/// `change` takes each element, its row and its column.
fn row_major<W: Double>(
    matrix: MatRef<'_, W>,
    change: impl Fn(Complex64, usize, usize) -> Complex64,
) -> Attempt<Elements> {
    let mut elements = host_zeros(matrix.nrows() * matrix.ncols())?;
    for (row, slots) in elements.chunks_mut(matrix.ncols().max(1)).enumerate() {
        for (column, slot) in slots.iter_mut().enumerate() {
            *slot = change(matrix[(row, column)].to_complex(), row, column);
        }
    }
    Ok(elements)
}

fn unchanged(element: Complex64, _: usize, _: usize) -> Complex64 {
    element
}
