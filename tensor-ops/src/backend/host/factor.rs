//! Factors a row-major matrix with faer.

use faer::traits::ComplexField;
use faer::{Mat, MatRef, Side};

use crate::base::host_memory::{check_room, host_zeros};
use crate::ir::decomposition::Kind;
use crate::{Complex64, Element, Error, Result};

/// Row-major matrices, and what lies between them.
#[derive(Default)]
pub(super) struct Factors {
    pub(super) rank: usize,
    pub(super) left: Vec<Complex64>,
    pub(super) values: Vec<f64>,
    pub(super) right: Vec<Complex64>,
    pub(super) discarded_weight: f64,
}

pub(super) fn convert<T: Element, U: Element>(values: &[T]) -> Result<Vec<U>> {
    let mut converted = host_zeros(values.len())?;
    for (slot, value) in converted.iter_mut().zip(values) {
        *slot = U::from_complex(value.to_complex());
    }
    Ok(converted)
}

// These two are not generic, so faer is compiled here once and not in each crate that calls it.
pub(super) fn factor_real(elements: &[f64], size: [usize; 2], kind: Kind) -> Result<Factors> {
    factor(elements, size, kind)
}

pub(super) fn factor_complex(
    elements: &[Complex64],
    size: [usize; 2],
    kind: Kind,
) -> Result<Factors> {
    factor(elements, size, kind)
}

fn row_major<W: Element>(matrix: MatRef<'_, W>) -> Vec<Complex64> {
    matrix
        .row_iter()
        .flat_map(|row| row.iter().map(|element| element.to_complex()))
        .collect()
}

fn factor<W: Element + ComplexField>(
    elements: &[W],
    [height, width]: [usize; 2],
    kind: Kind,
) -> Result<Factors> {
    // faer cannot report a lack of memory. The copy, the factors and their copies take at least this.
    check_room(size_of_val(elements).saturating_mul(3))?;
    let matrix = Mat::from_fn(height, width, |row, column| elements[row * width + column]);
    let stalled = || Error::Decomposition("its iteration did not converge".to_owned());
    let real = |values: faer::diag::DiagRef<'_, W>| -> Vec<f64> {
        values
            .column_vector()
            .iter()
            .map(|value| value.to_complex().re)
            .collect()
    };
    let whole = Factors {
        rank: height.min(width),
        ..Factors::default()
    };
    Ok(match kind {
        Kind::Qr => {
            let qr = matrix.qr();
            Factors {
                left: row_major(qr.compute_thin_Q().as_ref()),
                right: row_major(qr.thin_R()),
                ..whole
            }
        }
        Kind::Svd(truncation) => {
            let svd = matrix.thin_svd().map_err(|_| stalled())?;
            let values = real(svd.S());
            let (rank, discarded_weight) = truncation.apply(&values);
            let mut right = row_major(svd.V().subcols(0, rank).transpose());
            right
                .iter_mut()
                .for_each(|element| *element = element.conj());
            Factors {
                rank,
                left: row_major(svd.U().subcols(0, rank)),
                values,
                right,
                discarded_weight,
            }
        }
        Kind::Eigh => {
            let eigen = matrix
                .self_adjoint_eigen(Side::Lower)
                .map_err(|_| stalled())?;
            Factors {
                left: row_major(eigen.U()),
                values: real(eigen.S()),
                ..whole
            }
        }
    })
}
