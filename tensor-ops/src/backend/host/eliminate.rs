//! LU and Cholesky, and the solves and determinants that they give.

use std::ops::Range;

use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve as triangular;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut};

use super::dense::{Double, matrix, scratch, threads_for};
use super::spectral::normalize;
use super::{Attempt, Elements, row_major};
use crate::base::host_memory::host_zeros;
use crate::ir::fault::Fault;
use crate::{Complex64, Triangle};

fn larger_part<W: Double>(element: W) -> f64 {
    let z = element.to_complex();
    z.re.abs().max(z.im.abs())
}

/// `l` below the diagonal and `u`, of a matrix whose columns have been divided by `scales`.
struct Factored<W> {
    packed: Mat<W>,
    scales: Vec<f64>,
    /// The row that each step swapped with its own.
    pivots: Vec<usize>,
}

/// Eliminates some columns. It is not faer's LU, which gives NaN after a zero pivot.
fn eliminate<W: Double>(mut a: MatMut<'_, W>, columns: Range<usize>, pivots: &mut Vec<usize>) {
    let Range { start, end } = columns;
    if end - start == 1 {
        let size = |row: &usize| larger_part(a[(*row, start)]);
        let rows = (start..a.nrows()).rev();
        let pivot = rows
            .max_by(|x, y| size(x).total_cmp(&size(y)))
            .unwrap_or(start);
        pivots.push(pivot);
        faer::perm::swap_rows_idx(a.rb_mut(), start, pivot);
        // The reciprocal of a tiny pivot would overflow.
        let head = a[(start, start)];
        let scale = libm::scalbn(1.0, if larger_part(head) < 1e-290 { 200 } else { 0 });
        if head != W::zeroed() {
            let inverse = W::recip_impl(&W::mul_real_impl(&head, &scale));
            for element in a.col_mut(start).get_mut(start + 1..).iter_mut() {
                *element = W::mul_real_impl(element, &scale) * inverse;
            }
        }
        return;
    }
    let middle = start.midpoint(end);
    eliminate(a.rb_mut(), start..middle, pivots);
    update(a.rb_mut().get_mut(start.., start..end), middle - start);
    eliminate(a, middle..end, pivots);
}

/// Applies the first `done` columns, which are factors, to the others.
fn update<W: Double>(a: MatMut<'_, W>, done: usize) {
    let par = threads_for(a.nrows() * done * (a.ncols() - done));
    let (corner, mut top, left, rest) = a.split_at_mut(done, done);
    triangular::solve_unit_lower_triangular_in_place(corner.rb(), top.rb_mut(), par);
    matmul(rest, Accum::Add, left.rb(), top.rb(), -W::one_impl(), par);
}

fn column_scales<W: Double>(a: &mut Mat<W>) -> Vec<f64> {
    // A column near 1 is left as it is, since scaling it down could lose a tiny element.
    let scale = |column: faer::ColMut<'_, W>| match column.rb().norm_max() {
        1e-100..1e100 => 1.0,
        _ => normalize(column.as_mat_mut()),
    };
    a.col_iter_mut().map(scale).collect()
}

impl<W: Double> Factored<W> {
    fn new(mut packed: Mat<W>) -> Attempt<Self> {
        scratch(packed.rb(), faer::dyn_stack::StackReq::EMPTY)?;
        let (steps, mut pivots) = (packed.nrows().min(packed.ncols()), Vec::new());
        let scales = column_scales(&mut packed);
        eliminate(packed.as_mut(), 0..steps, &mut pivots);
        update(packed.as_mut(), steps);
        Ok(Self {
            packed,
            scales,
            pivots,
        })
    }

    /// The row of the matrix that each row of the factors stands for.
    fn rows(&self) -> Vec<usize> {
        let mut rows = Vec::from_iter(0..self.packed.nrows());
        (self.pivots.iter().enumerate()).for_each(|(step, &pivot)| rows.swap(step, pivot));
        rows
    }
}

pub(super) fn lu<W: Double>(a: Mat<W>) -> Attempt<Vec<Elements>> {
    let lu = Factored::new(a)?;
    let (steps, height) = (lu.pivots.len(), lu.packed.nrows());
    let mut permutation: Elements = host_zeros(height * height)?;
    for (column, row) in lu.rows().into_iter().enumerate() {
        permutation[row * height + column] = Complex64::ONE;
    }
    let lower = |z, row, column| {
        if row > column {
            z
        } else {
            f64::from(row == column).into()
        }
    };
    let upper = |z, row, column: usize| match row <= column {
        true => z * lu.scales[column],
        false => Complex64::ZERO,
    };
    Ok(vec![
        permutation,
        row_major(lu.packed.subcols(0, steps), lower)?,
        row_major(lu.packed.subrows(0, steps), upper)?,
    ])
}

pub(super) fn determinant<W: Double>(a: Mat<W>, logarithm: bool) -> Attempt<Vec<Elements>> {
    let (lu, mut product, mut exponent) = (Factored::new(a)?, Complex64::ONE, 0_i32);
    let shifted = |z: Complex64, by| Complex64::new(libm::scalbn(z.re, by), libm::scalbn(z.im, by));
    let mut normalized = |z: Complex64, scale: f64| {
        let own = libm::ilogb(larger_part(z).max(f64::MIN_POSITIVE));
        exponent = exponent.saturating_add(own + libm::ilogb(scale));
        shifted(z, -own)
    };
    for (k, &pivot) in lu.pivots.iter().enumerate() {
        let head = normalized(lu.packed[(k, k)].to_complex(), lu.scales[k]);
        product = normalized(product * if pivot == k { head } else { -head }, 1.0);
    }
    let size = product.norm();
    if !logarithm {
        return Ok(vec![vec![shifted(product, exponent)]]);
    }
    let sign = if size == 0.0 { product } else { product / size };
    let log = f64::from(exponent).mul_add(std::f64::consts::LN_2, size.ln());
    Ok(vec![vec![sign], vec![log.into()]])
}

pub(super) fn solve<W: Double>(
    mut a: Mat<W>,
    part: Option<Triangle>,
    mut x: Mat<W>,
) -> Attempt<Vec<Elements>> {
    let (order, par) = (a.nrows(), threads_for(a.nrows() * a.nrows() * x.ncols()));
    scratch(a.rb(), faer::dyn_stack::StackReq::EMPTY)?;
    let right = column_scales(&mut x);
    let left;
    if part.is_none() {
        let lu = Factored::new(a)?;
        let rows = lu.rows();
        x = matrix(x.shape(), |row, column| x[(rows[row], column)])?;
        (a, left) = (lu.packed, lu.scales);
        triangular::solve_unit_lower_triangular_in_place(a.rb(), x.rb_mut(), par);
    } else {
        left = column_scales(&mut a);
    }
    // A pivot counts as zero if it is no more than the rounding of the terms that gave it.
    for k in 0..order {
        let term = |j: usize| larger_part(a[(k, j)]) * larger_part(a[(j, k)]);
        let rounding = 4.0 * f64::EPSILON * (k as f64 + 1.0).sqrt() * (0..k).map(term).sum::<f64>();
        if larger_part(a[(k, k)]) <= rounding {
            return Err(Fault::Singular.into());
        }
    }
    match part.is_some_and(Triangle::is_lower) {
        true => triangular::solve_lower_triangular_in_place(a.rb(), x.rb_mut(), par),
        false => triangular::solve_upper_triangular_in_place(a.rb(), x.rb_mut(), par),
    }
    let unscaled = |z: Complex64, row: usize, column: usize| {
        let by = libm::ilogb(right[column]) - libm::ilogb(left[row]);
        Complex64::new(libm::scalbn(z.re, by), libm::scalbn(z.im, by))
    };
    Ok(vec![row_major(x.rb(), unscaled)?])
}

pub(super) fn cholesky<W: Double>(mut a: Mat<W>) -> Attempt<Vec<Elements>> {
    let (order, defaults) = (a.nrows(), Default::default());
    let par = threads_for(order * order * order / 8);
    let mut buffer = scratch(a.rb(), cholesky_in_place_scratch::<W>(order, par, defaults))?;
    let stack = MemStack::new(&mut buffer);
    cholesky_in_place(a.as_mut(), Default::default(), par, stack, defaults)
        .map_err(|_| Fault::Indefinite)?;
    let lower = |z: Complex64, row: usize, column| match row.cmp(&column) {
        std::cmp::Ordering::Less => Complex64::ZERO,
        std::cmp::Ordering::Equal => z.re.into(),
        std::cmp::Ordering::Greater => z,
    };
    Ok(vec![row_major(a.rb(), lower)?])
}
