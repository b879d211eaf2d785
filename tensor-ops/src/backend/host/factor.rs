//! Factorization a row-major matrix of any scale, by way of one whose largest element is near 1.

use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef};

use super::dense::{self, Double, matrix};
use crate::base::host_memory::{check_room, host_zeros};
use crate::ir::decomposition::Kind;
use crate::{Complex64, Element, Result};

/// Row-major matrices, and what lies between them.
#[derive(Default)]
pub(super) struct Factorization {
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
pub(super) fn factor_real(a: Vec<f64>, size: [usize; 2], kind: Kind) -> Result<Factorization> {
    factor(a, size, kind)
}

pub(super) fn factor_complex(
    a: Vec<Complex64>,
    size: [usize; 2],
    kind: Kind,
) -> Result<Factorization> {
    factor(a, size, kind)
}

/// `change` takes each element and its column.
fn row_major<W: Double>(
    matrix: MatRef<'_, W>,
    change: impl Fn(Complex64, usize) -> Complex64,
) -> Result<Vec<Complex64>> {
    let mut elements = host_zeros(matrix.nrows() * matrix.ncols())?;
    for (slots, row) in elements.chunks_mut(matrix.ncols()).zip(matrix.row_iter()) {
        for (column, (slot, element)) in slots.iter_mut().zip(row.iter()).enumerate() {
            *slot = change(element.to_complex(), column);
        }
    }
    Ok(elements)
}

/// Divides by a power of two near the largest element, which changes no digit, and returns it.
fn normalize<W: Double>(mut a: MatMut<'_, W>) -> f64 {
    let largest = a.rb_mut().norm_max().max(f64::MIN_POSITIVE);
    let scale = libm::scalbn(1.0, libm::ilogb(largest));
    for element in a.col_iter_mut().flat_map(|column| column.iter_mut()) {
        *element = W::mul_real_impl(element, &scale.recip());
    }
    scale
}

fn factor<W: Double>(
    elements: Vec<W>,
    [height, width]: [usize; 2],
    kind: Kind,
) -> Result<Factorization> {
    // The system may grant each allocation, yet not have them all. They take at least this.
    check_room(size_of_val(&elements[..]).saturating_mul(4))?;
    let transposed = kind != Kind::Qr && height < width;
    let shape = if transposed {
        (width, height)
    } else {
        (height, width)
    };
    let mut a = matrix(shape, |row, column| match kind {
        Kind::Eigh if row < column => W::conj_impl(&elements[column * width + row]),
        Kind::Eigh if row == column => {
            W::from_f64_impl(W::real_part_impl(&elements[row * width + row]))
        }
        _ if transposed => elements[column * width + row],
        _ => elements[row * width + column],
    })?;
    drop(elements);
    // In a QR decomposition each column can have its own scale.
    let mut scales: Vec<f64> = host_zeros(if kind == Kind::Qr { width } else { 1 })?;
    let each = a.ncols() / scales.len();
    for (first, scale) in scales.iter_mut().enumerate() {
        *scale = normalize(a.subcols_mut(first, each));
    }
    let mut factors = Factorization {
        rank: height.min(width),
        ..Factorization::default()
    };
    match kind {
        Kind::Qr => {
            let [q, r] = dense::qr(a)?;
            factors.left = row_major(q.as_ref(), |z, _| z)?;
            factors.right = row_major(r.as_ref(), |z, column| z * scales[column])?;
        }
        Kind::Svd(truncation) => {
            let (u, values, v) = dense::svd(a)?;
            (factors.rank, factors.discarded_weight) = truncation.apply(&values);
            let [u, v] = [&u, &v].map(|side| side.subcols(0, factors.rank));
            (factors.left, factors.right) = match transposed {
                true => (
                    row_major(v, |z, _| z.conj())?,
                    row_major(u.transpose(), |z, _| z)?,
                ),
                false => (
                    row_major(u, |z, _| z)?,
                    row_major(v.transpose(), |z, _| z.conj())?,
                ),
            };
            factors.values = values;
        }
        Kind::Eigh => {
            let (vectors, values, _) = dense::eigh(a)?;
            (factors.left, factors.values) = (row_major(vectors.as_ref(), |z, _| z)?, values);
        }
    }
    (factors.values.iter_mut()).for_each(|value| *value *= scales[0]);
    Ok(factors)
}
