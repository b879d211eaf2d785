//! The dense inverse of a small matrix as a preconditioner, for when no cheaper one helps.

use anyhow::{Result, ensure};
use tensor_ops::linalg::{cholesky, inverse};
use tensor_ops::{Einsum, Element, Operator, SparseMatrix, Tensor, einsum};

/// One dense matrix of this order takes 128 MiB in f64.
pub(crate) const MOST_ROWS: usize = 4096;

/// Each sweep about halves the exponents of the rows' and the columns' largest entries.
const SWEEPS: usize = 12;

/// Factors for the rows and for the columns that bring the largest entry of each near 1, so that pivoting
/// does not depend on their units. Those of a Hermitian matrix are equal.
fn scales<T: Element>(entries: &[(usize, usize, T)], order: usize) -> [Vec<f64>; 2] {
    let mut scales = [vec![1.0; order], vec![1.0; order]];
    for _ in 0..SWEEPS {
        let mut largest = [vec![0.0_f64; order], vec![0.0; order]];
        for &(row, column, value) in entries {
            let size = value.to_complex().norm() * scales[0][row] * scales[1][column];
            largest[0][row] = largest[0][row].max(size);
            largest[1][column] = largest[1][column].max(size);
        }
        for (scale, largest) in scales.iter_mut().flatten().zip(largest.concat()) {
            if largest.is_normal() {
                // A power of two rounds nothing.
                *scale *= (-largest.log2() / 2.0).round().exp2();
            }
        }
    }
    scales
}

/// For `definite`, it is that of `a` or `−a`, whichever is positive definite, and fails if neither is.
pub(crate) fn dense_inverse<T: Element>(
    a: &SparseMatrix<T>,
    definite: bool,
) -> Result<Operator<'static, T>> {
    let [order, _] = a.shape();
    ensure!(
        order <= MOST_ROWS,
        "the dense inverse is for at most {MOST_ROWS} rows, but the matrix has {order}"
    );
    let entries = Vec::from_iter(a.triplets()?);
    let [rows, columns] = scales(&entries, order);
    // Rounding may leave the triangles of a Hermitian matrix unequal, and so its scales.
    let columns = if definite { &rows } else { &columns };
    let vector =
        |own: &[f64]| Tensor::from_fn(a.device(), [order], |at| T::from_complex(own[at[0]].into()));
    let (rows, columns) = (vector(&rows)?, vector(columns)?);
    let scaled = |left: &Tensor<T>, matrix: Tensor<T>, right: &Tensor<T>| {
        einsum("ij,j->ij", [&einsum("i,ij->ij", [left, &matrix])?, right])
    };

    let balanced = scaled(&rows, a.to_dense()?, &columns)?;
    let inverted = if definite {
        let first = entries.iter().find(|entry| entry.0 == entry.1);
        let sign = first.map_or(1.0, |entry| entry.2.to_complex().re.signum());
        let half = inverse(cholesky((balanced * sign).eval()?, [0])?, [0])?;
        einsum("ki,kj->ij", (half.conj(), &half))?
    } else {
        inverse(balanced, [0])?
    };
    let (inverted, product) = (
        scaled(&columns, inverted, &rows)?,
        Einsum::new("ij,j...->i...")?,
    );
    Ok(Operator::from_fn(move |b, x| {
        product.run_into((&inverted, b), x)
    }))
}
