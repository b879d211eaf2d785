//! QR, SVD and the Hermitian eigenproblem at any scale, by way of a matrix whose largest element is near 1.

use faer::reborrow::ReborrowMut;
use faer::{Mat, MatMut};

use super::dense::{self, Double, matrix};
use super::{Attempt, Elements, row_major, unchanged};
use crate::Complex64;

/// Divides by a power of two near the largest element, which changes no digit, and returns it.
pub(super) fn normalize<W: Double>(mut a: MatMut<'_, W>) -> f64 {
    let largest = a.rb_mut().norm_max().max(f64::MIN_POSITIVE);
    let scale = libm::scalbn(1.0, libm::ilogb(largest));
    for element in a.col_iter_mut().flat_map(|column| column.iter_mut()) {
        *element = W::mul_real_impl(element, &scale.recip());
    }
    scale
}

pub(super) fn qr<W: Double>(mut a: Mat<W>) -> Attempt<Vec<Elements>> {
    // Each column can have its own scale.
    let scales = Vec::from_iter(
        a.col_iter_mut()
            .map(|column| normalize(column.as_mat_mut())),
    );
    let [q, r] = dense::qr(a)?;
    let phase = |k: usize| match r[(k, k)].to_complex() {
        z if z.norm() < 1e-290 => Complex64::ONE,
        z => z / z.norm(),
    };
    let phases = Vec::from_iter((0..q.ncols()).map(phase));
    let upper = |z: Complex64, row: usize, column: usize| match row == column {
        true => Complex64::from(z.norm() * scales[column]),
        false => z * phases[row].conj() * scales[column],
    };
    let q = row_major(q.as_ref(), |z, _, column| z * phases[column])?;
    Ok(vec![q, row_major(r.as_ref(), upper)?])
}

pub(super) fn svd<W: Double>(mut a: Mat<W>, rank: usize) -> Attempt<Vec<Elements>> {
    let (scale, wide) = (normalize(a.as_mut()), a.nrows() < a.ncols());
    if wide {
        a = matrix((a.ncols(), a.nrows()), |row, column| {
            W::conj_impl(&a[(column, row)])
        })?;
    }
    let (u, values, v) = dense::svd(a)?;
    let [u, v] = if wide { [v, u] } else { [u, v] };
    Ok(vec![
        values.iter().map(|value| (value * scale).into()).collect(),
        row_major(u.subcols(0, rank), unchanged)?,
        row_major(v.subcols(0, rank).transpose(), |z, _, _| z.conj())?,
    ])
}

pub(super) fn eigh<W: Double>(
    mut a: Mat<W>,
    rank: usize,
    by_magnitude: bool,
) -> Attempt<Vec<Elements>> {
    let scale = normalize(a.as_mut());
    let (vectors, values, _) = dense::eigh(a)?;
    let mut order = Vec::from_iter(0..values.len());
    if by_magnitude {
        order.sort_by(|&x, &y| values[y].abs().total_cmp(&values[x].abs()));
    }
    let sorted = |_, row, column: usize| vectors[(row, order[column])].to_complex();
    Ok(vec![
        order
            .iter()
            .map(|&at| (values[at] * scale).into())
            .collect(),
        row_major(vectors.subcols(0, rank), sorted)?,
    ])
}
