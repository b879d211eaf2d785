//! The eigenvalues and eigenvectors of any square matrix.

use faer::diag::Diag;
use faer::dyn_stack::MemStack;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::reborrow::Reborrow;
use faer::{Mat, get_global_parallelism as parallelism};

use super::dense::{Double, matrix, product, scratch};
use super::spectral::normalize;
use super::{Attempt, Elements, row_major, unchanged};
use crate::Complex64;
use crate::ir::fault::Fault;

type Pairs = (Vec<Complex64>, Mat<Complex64>);

/// A real matrix gets exactly real values, and exactly conjugate pairs.
fn of_real(a: &Mat<Complex64>) -> Attempt<Option<Pairs>> {
    let (order, par, defaults) = (a.nrows(), parallelism(), Default::default());
    let a = matrix(a.shape(), |row, column| a[(row, column)].re)?;
    let (mut re, mut im) = (Diag::zeros(order), Diag::zeros(order));
    let mut packed = matrix(a.shape(), |_, _| 0.0)?;
    let (left, right) = (ComputeEigenvectors::No, ComputeEigenvectors::Yes);
    let mut buffer = scratch(
        a.rb(),
        evd::evd_scratch::<f64>(order, left, right, par, defaults),
    )?;
    let (stack, right) = (MemStack::new(&mut buffer), Some(packed.as_mut()));
    if evd::evd_real(
        a.rb(),
        re.as_mut(),
        im.as_mut(),
        None,
        right,
        par,
        stack,
        defaults,
    )
    .is_err()
    {
        return Ok(None);
    }
    // A pair's columns are the real and the imaginary part of its first vector.
    let mut is_second = vec![false; order];
    for k in 1..order {
        is_second[k] = im[k - 1] != 0.0 && !is_second[k - 1];
    }
    let vectors = matrix(a.shape(), |row, k| match is_second[k] {
        true => Complex64::new(packed[(row, k - 1)], -packed[(row, k)]),
        false if is_second.get(k + 1) == Some(&true) => {
            Complex64::new(packed[(row, k)], packed[(row, k + 1)])
        }
        false => packed[(row, k)].into(),
    })?;
    let values = (0..order).map(|k| Complex64::new(re[k], im[k]));
    Ok(Some((values.collect(), vectors)))
}

fn of_complex(a: &Mat<Complex64>) -> Attempt<Option<Pairs>> {
    let (order, par, defaults) = (a.nrows(), parallelism(), Default::default());
    let (mut values, mut vectors) = (
        Diag::zeros(order),
        matrix(a.shape(), |_, _| Complex64::ZERO)?,
    );
    let (left, right) = (ComputeEigenvectors::No, ComputeEigenvectors::Yes);
    let request = evd::evd_scratch::<Complex64>(order, left, right, par, defaults);
    let mut buffer = scratch(a.rb(), request)?;
    let (stack, right) = (MemStack::new(&mut buffer), Some(vectors.as_mut()));
    let done = evd::evd_cplx(a.rb(), values.as_mut(), None, right, par, stack, defaults);
    Ok((done.is_ok()).then(|| (values.column_vector().iter().copied().collect(), vectors)))
}

/// Makes each row about as large as its column, by a similarity with powers of two, which it returns.
/// Otherwise the rounding of a badly scaled matrix's large elements would swamp its values.
fn balance(a: &mut Mat<Complex64>) -> Vec<f64> {
    let (mut scales, mut changed) = (vec![1.0; a.nrows()], true);
    while std::mem::take(&mut changed) {
        for (k, scale) in scales.iter_mut().enumerate() {
            let (column, row) = (a.col(k).norm_l2(), a.row(k).norm_l2());
            let factor = (0.5 * (row / column).log2()).round().exp2();
            if (1e-140..1e140).contains(&(*scale * factor))
                && column * factor + row / factor < 0.95 * (column + row)
            {
                a.col_mut(k).iter_mut().for_each(|z| *z *= factor);
                a.row_mut(k).iter_mut().for_each(|z| *z /= factor);
                (*scale, changed) = (*scale * factor, true);
            }
        }
    }
    scales
}

pub(super) fn eig<W: Double>(given: Mat<W>) -> Attempt<Vec<Elements>> {
    let mut a = matrix(given.shape(), |row, column| {
        given[(row, column)].to_complex()
    })?;
    let (outer, rows) = (normalize(a.as_mut()), balance(&mut a));
    let (inner, order) = (normalize(a.as_mut()), a.nrows());
    let tolerance = 256.0 * f64::EPSILON * order as f64 * a.norm_l2();
    // The library's answer is checked. For a real matrix, the complex iteration is a second chance.
    for method in [of_real, of_complex]
        .into_iter()
        .skip(W::DTYPE.is_complex().into())
    {
        let Some((values, mut vectors)) = method(&a)? else {
            continue;
        };
        let unit = |vectors: &mut Mat<Complex64>| {
            for mut column in vectors.col_iter_mut() {
                normalize(column.as_mut().as_mat_mut());
                let length = column.as_ref().norm_l2();
                column.iter_mut().for_each(|z| *z /= length);
            }
        };
        unit(&mut vectors);
        let images = product(a.rb(), vectors.rb())?;
        let holds = |k: usize| {
            (images.col(k) - vectors.col(k) * faer::Scale(values[k])).norm_l2() <= tolerance
        };
        if vectors.is_all_finite() && (0..order).all(holds) {
            for (row, scale) in vectors.row_iter_mut().zip(rows) {
                row.iter_mut().for_each(|z| *z *= scale);
            }
            unit(&mut vectors);
            let values = values.into_iter().map(|value| value * inner * outer);
            return Ok(vec![values.collect(), row_major(vectors.rb(), unchanged)?]);
        }
    }
    Err(Fault::NotConverged.into())
}
