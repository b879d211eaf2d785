//! Model problems for the solvers, and checks of a solution that do not trust them.

use tensor_ops::{Complex64, Element, Outcome, Solution, SparseMatrix, Tensor};

use crate::Target;

pub(crate) type Triplets = Vec<(usize, usize, Complex64)>;

/// Diffusion on a grid with walls at zero. `weight` takes a point and an axis, and gives the next link's.
pub(crate) fn diffusion(extents: &[usize], weight: impl Fn(usize, usize) -> f64) -> Triplets {
    let (len, mut triplets) = (extents.iter().product(), Vec::new());
    for (point, axis) in
        (0..len).flat_map(|point| (0..extents.len()).map(move |axis| (point, axis)))
    {
        let stride: usize = extents[axis + 1..].iter().product();
        let (at, next, w) = (
            point / stride % extents[axis],
            point + stride,
            Complex64::from(weight(point, axis)),
        );
        triplets.push((point, point, if at == 0 { 2.0 * w } else { w }));
        if at + 1 < extents[axis] {
            triplets.extend([(next, next, w), (point, next, -w), (next, point, -w)]);
        }
    }
    triplets
}

pub(crate) fn poisson(extents: &[usize]) -> Triplets {
    diffusion(extents, |_, _| 1.0)
}

/// Changes each value, given its row and its column.
pub(crate) fn changed(
    triplets: &Triplets,
    change: impl Fn(usize, usize, Complex64) -> Complex64,
) -> Triplets {
    triplets
        .iter()
        .map(|&(row, column, value)| (row, column, change(row, column, value)))
        .collect()
}

/// The same spectrum, with complex entries.
pub(crate) fn twisted(triplets: &Triplets) -> Triplets {
    changed(triplets, |row, column, value| {
        value * Complex64::cis(0.01 * (row as f64 - column as f64))
    })
}

/// With a flow towards higher indices.
pub(crate) fn convected(triplets: &Triplets) -> Triplets {
    changed(triplets, |row, column, value| {
        value * [1.0, 1.4, 0.6][usize::from(row > column) + 2 * usize::from(row < column)]
    })
}

pub(crate) fn shifted(triplets: &Triplets, shift: f64) -> Triplets {
    let len = triplets.iter().map(|entry| entry.0 + 1).max().unwrap();
    triplets
        .iter()
        .copied()
        .chain((0..len).map(|row| (row, row, shift.into())))
        .collect()
}

pub(crate) fn matrix<T: Element>(target: &Target, triplets: &Triplets) -> SparseMatrix<T> {
    let shape = triplets.iter().fold([0; 2], |[rows, columns], entry| {
        [rows.max(entry.0 + 1), columns.max(entry.1 + 1)]
    });
    target.matrix(
        shape,
        &Vec::from_iter(
            triplets
                .iter()
                .map(|&(row, column, value)| (row, column, T::from_complex(value))),
        ),
    )
}

pub(crate) fn host<T: Element>(tensor: &Tensor<T>) -> Vec<Complex64> {
    tensor
        .to_vec()
        .unwrap()
        .into_iter()
        .map(T::to_complex)
        .collect()
}

pub(crate) fn length(values: impl IntoIterator<Item = Complex64>) -> f64 {
    values
        .into_iter()
        .fold(0.0, |sum: f64, value| sum.hypot(value.norm()))
}

/// The product with a row-major matrix, by a plain loop.
pub(crate) fn times<T: Element>(a: &SparseMatrix<T>, x: &[Complex64]) -> Vec<Complex64> {
    let width = x.len() / a.shape()[1];
    let mut y = vec![Complex64::ZERO; a.shape()[0] * width];
    for (row, column, value) in a.triplets().unwrap() {
        (0..width)
            .for_each(|at| y[row * width + at] += value.to_complex() * x[column * width + at]);
    }
    y
}

/// Checks each column's residual against the one reported, and gives the iterations.
#[track_caller]
pub(crate) fn solved<T: Element>(
    a: &SparseMatrix<T>,
    b: &Tensor<T>,
    solution: tensor_ops::Result<Solution<T>>,
) -> usize {
    let (solution, b, rtol) = (
        solution.unwrap(),
        host(b),
        if size_of::<T::Real>() == 4 {
            1e-5
        } else {
            1e-8
        },
    );
    let (image, width) = (times(a, &host(&solution.x)), b.len() / a.shape()[0]);
    assert!(
        solution.outcome == Outcome::Converged && solution.relative_residuals.len() == width,
        "{solution:?}"
    );
    for (column, reported) in solution.relative_residuals.iter().enumerate() {
        let rows = || (column..b.len()).step_by(width);
        let found = length(rows().map(|at| b[at] - image[at])) / length(rows().map(|at| b[at]));
        assert!(
            *reported <= rtol && (found - reported).abs() <= rtol / 2.0,
            "{found:e}: {solution:?}"
        );
    }
    solution.iterations
}
