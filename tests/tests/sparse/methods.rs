//! MINRES, flexible GMRES and LSQR, and solvers whose matrix changes.

use tensor_ops::linalg::lstsq;
use tensor_ops::{
    Complex32, Complex64, Element, Lsqr, Method, Operator, Outcome, Solver, Tensor, einsum,
};

use crate::models::*;
use crate::{Target, fails};

crate::on_targets!(gpu = Auto: [
    heavy_minres_solves_indefinite_systems,
    flexible_gmres_takes_an_inner_solve,
    lsqr_gives_the_shortest_of_the_best,
    lsqr_fits_short_columns_and_small_residuals,
    a_solver_follows_its_matrix,
]);

fn indefinite<T: Element>(target: &mut Target, scale: f64) {
    let plain = shifted(&poisson(&[9, 8]), -0.7);
    let a = matrix::<T>(
        target,
        &changed(
            &if T::DTYPE.is_complex() {
                twisted(&plain)
            } else {
                plain
            },
            |_, _, value| value * scale,
        ),
    );
    let b = target.dense::<T>(&[72, 2]);
    assert!(solved(&a, &b, Solver::new(Method::Minres, &a).solve(&b)) < 160);
    assert!(solved(&a, &b, Solver::new(Method::Minres, &a).jacobi().solve(&b)) < 160);
}

fn heavy_minres_solves_indefinite_systems(target: &mut Target) {
    indefinite::<f64>(target, 1e250);
    indefinite::<f32>(target, 1e-25);
    indefinite::<Complex64>(target, 1.0);
    indefinite::<Complex32>(target, 1.0);
    // CG would divide by zero at once.
    let (swap, b) = (
        target.matrix([3, 3], &[(0, 1, 2.0), (1, 0, 2.0)]),
        target.vector(&[1.0, 0.0, 0.0]),
    );
    assert_eq!(
        solved(&swap, &b, Solver::new(Method::Minres, &swap).solve(&b)),
        2
    );
    let outside = Solver::new(Method::Minres, &swap)
        .solve(target.vector(&[1.0, 0.0, 1.0]))
        .unwrap();
    assert!(
        outside.outcome != Outcome::Converged && outside.relative_residual > 0.7,
        "{outside:?}"
    );
    let (a, b) = (
        matrix::<f64>(target, &convected(&poisson(&[30]))),
        target.dense(&[30]),
    );
    assert_eq!(
        Solver::new(Method::Minres, &a).solve(&b).unwrap().outcome,
        Outcome::NotHermitian
    );
}

fn flexible_gmres_takes_an_inner_solve(target: &mut Target) {
    let (a, b) = (
        matrix::<f64>(target, &convected(&poisson(&[16, 16]))),
        target.dense(&[256]),
    );
    let mut inner = Solver::new(Method::BiCgStab, &a).rtol(0.1);
    let inverse = Operator::from_fn(|x, mut y| y.assign(inner.solve(x)?.x));
    assert!(
        solved(
            &a,
            &b,
            Solver::new(Method::FlexibleGmres, &a)
                .preconditioner(inverse)
                .solve(&b)
        ) <= 9
    );
    solved(
        &a,
        &b,
        Solver::new(Method::FlexibleGmres, &a)
            .jacobi()
            .restart(7)
            .solve(&b),
    );
}

fn least_squares<T: Element>(target: &mut Target, shape: [usize; 2], scale: f64, tolerance: f64) {
    // It has rank 9 at most.
    let factors = [
        target.dense::<T>(&[shape[0], 9]),
        target.dense(&[9, shape[1]]),
    ];
    let dense = (einsum("ik,kj->ij", &factors).unwrap() * scale)
        .eval()
        .unwrap();
    let (sparse, b) = (
        tensor_ops::SparseMatrix::from_dense(&dense).unwrap(),
        target.dense::<T>(&[shape[0], 2]),
    );
    let expected = host(&lstsq(&dense, [0], &b, Some(1e-5)).unwrap());
    for solution in [
        Lsqr::new(&sparse).unwrap().solve(&b).unwrap(),
        Lsqr::new(&dense).unwrap().solve(&b).unwrap(),
    ] {
        let gap = length(host(&solution.x).iter().zip(&expected).map(|(x, y)| x - y));
        assert!(
            solution.outcome == Outcome::Converged && gap <= tolerance * length(expected.clone()),
            "{gap:e}: {solution:?}"
        );
        assert_eq!(
            [
                solution.relative_residuals.len(),
                solution.normal_residuals.len()
            ],
            [2; 2]
        );
    }
}

fn lsqr_gives_the_shortest_of_the_best(target: &mut Target) {
    least_squares::<f64>(target, [40, 7], 1e-200, 1e-6);
    least_squares::<f64>(target, [6, 30], 1e200, 1e-6);
    least_squares::<Complex64>(target, [25, 20], 1.0, 1e-6);
    least_squares::<f32>(target, [40, 20], 1.0, 1e-3);
    let (nothing, b) = (
        target.matrix::<f64>([3, 2], &[]),
        target.vector(&[1.0, 2.0, 2.0]),
    );
    let solution = Lsqr::new(&nothing).unwrap().solve(&b).unwrap();
    assert_eq!(
        (solution.x.to_vec().unwrap(), solution.relative_residual),
        (vec![0.0; 2], 1.0)
    );
    fails(
        Lsqr::new(&nothing).unwrap().solve(target.dense(&[2])),
        "[3, 2], but b has [2]",
    );
    assert_eq!(
        Lsqr::new(&nothing)
            .unwrap()
            .solve(target.vector(&[f64::NAN; 3]))
            .unwrap()
            .outcome,
        Outcome::NotFinite
    );
    let (repeat, sum) = (
        Operator::from_fn(|x, mut y| y.assign(x)),
        Operator::from_fn(|x, mut y| y.assign(x.sum(..)?)),
    );
    let mean: f64 = Lsqr::with_adjoint(repeat, sum, [])
        .solve(&b)
        .unwrap()
        .x
        .item()
        .unwrap();
    assert!((mean - 5.0 / 3.0).abs() < 1e-12);
}

/// The fit of `1 + 2·s + noise·(1, −1, −1, 1, ..)` by a constant and `unit · s`, for `s` from 0 to 39. The noise is
/// orthogonal to both.
fn fit_line<T: Element>(target: &mut Target, unit: f64, noise: f64) -> (Outcome, f64) {
    let a = Tensor::from_fn(&target.device, [40, 2], |at| {
        T::from_complex([1.0, unit * at[0] as f64][at[1]].into())
    })
    .unwrap();
    let b = Tensor::from_fn(&target.device, [40], |at| {
        let sign = [1.0, -1.0, -1.0, 1.0][at[0] % 4];
        T::from_complex((1.0 + 2.0 * at[0] as f64 + noise * sign).into())
    })
    .unwrap();
    let solution = Lsqr::new(&a).unwrap().solve(&b).unwrap();
    let x = host(&solution.x);
    (solution.outcome, length([x[0] - 1.0, x[1] * unit - 2.0]))
}

fn lsqr_fits_short_columns_and_small_residuals(target: &mut Target) {
    for (outcome, gap) in [
        fit_line::<f64>(target, 1e9, 10.0),
        fit_line::<f64>(target, 1e-10, 10.0),
        fit_line::<Complex64>(target, 1e8, 10.0),
        fit_line::<f32>(target, 1.1, 0.01),
    ] {
        assert!(
            outcome == Outcome::Converged && gap < 1e-4,
            "{outcome} at {gap:e}"
        );
    }
    let (outcome, gap) = fit_line::<f32>(target, 1e12, 10.0);
    assert!(outcome != Outcome::Converged || gap < 1e-2, "{gap:e}");
}

fn a_solver_follows_its_matrix(target: &mut Target) {
    let (plain, b) = (poisson(&[7, 6]), target.dense::<f64>(&[42]));
    for jacobi in [false, true] {
        let solver = Solver::new(Method::Cg, matrix::<f64>(target, &plain));
        let mut solver = if jacobi { solver.jacobi() } else { solver };
        for triplets in [
            plain.clone(),
            shifted(&plain, 3.0),
            changed(&plain, |_, _, value| value * 1e-250),
            poisson(&[42]),
        ] {
            solver
                .update(|a| {
                    *a = matrix(target, &triplets);
                    Ok(())
                })
                .unwrap();
            solved(&matrix(target, &triplets), &b, solver.solve(&b));
        }
    }
    let borrowed = Tensor::<f64>::identity(&target.device, 2).unwrap();
    fails(
        Solver::new(Method::Cg, &borrowed).update(|_| Ok(())),
        "by value",
    );
}
