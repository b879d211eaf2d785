//! Multigrid, incomplete factors, block Jacobi and Chebyshev.

use tensor_ops::{
    Complex32, Complex64, Element, Error, Method, Multigrid, Preconditioner, Result, Solver,
    SparseMatrix, Tensor, Triangle, TriangularSolver, dot,
};

use crate::models::*;
use crate::{Target, fails};

crate::on_targets!(gpu = Auto: [
    heavy_multigrid_keeps_its_iterations_few,
    multigrid_takes_degenerate_matrices,
    heavy_rigid_motions_help_elasticity,
    heavy_each_is_hermitian_and_helps_at_any_scale,
    heavy_an_outlier_leaves_chebyshev_definite,
    refreshing_follows_new_values,
    exact_cases_take_one_iteration,
    factors_shift_when_they_break_down,
    what_cannot_work_is_refused,
]);

type Make<T> = fn(&SparseMatrix<T>) -> Result<Preconditioner<T>>;

fn all<T: Element>() -> [Make<T>; 5] {
    [
        |a| Preconditioner::multigrid(a, Multigrid::default()),
        Preconditioner::ic,
        Preconditioner::ilu,
        |a| Preconditioner::chebyshev(a, 5),
        |a| Preconditioner::block_jacobi(a, 23),
    ]
}

fn iterations<T: Element>(
    target: &mut Target,
    method: Method,
    a: &SparseMatrix<T>,
    inverse: &Preconditioner<T>,
) -> usize {
    let b = target.dense(&[a.shape()[0]]);
    solved(
        a,
        &b,
        Solver::new(method, a).preconditioner(inverse).solve(&b),
    )
}

fn heavy_multigrid_keeps_its_iterations_few(target: &mut Target) {
    let n = if target.device.is_cpu() { 20 } else { 48 };
    let chessboard = |point: usize, _| {
        [1.0, 1e4][[point / n / n, point / n % n, point % n]
            .iter()
            .map(|at| 4 * at / n)
            .sum::<usize>()
            % 2]
    };
    for (triplets, most, complexity) in [
        (poisson(&[n; 3]), 14, 1.7),
        (poisson(&[5 * n; 2]), 18, 1.5),
        (poisson(&[300 * n]), 25, 1.7),
        (diffusion(&[n; 3], chessboard), 22, 2.2),
        (diffusion(&[4 * n; 2], |_, axis| [1.0, 1e-3][axis]), 25, 2.2),
    ] {
        let a = matrix::<f64>(target, &triplets);
        let multigrid = all()[0](&a).unwrap();
        assert!(
            multigrid.levels().len() > 2 && multigrid.complexity() < complexity,
            "{multigrid}"
        );
        assert!(multigrid.to_string().contains(&format!(
            "\n    0 {:>11} {:>12}\n",
            a.shape()[0],
            a.nnz()
        )));
        let found = iterations(target, Method::Cg, &a, &multigrid);
        assert!(found <= most, "{found} iterations with {multigrid}");
    }
    let a = matrix::<f64>(target, &convected(&poisson(&[40; 2])));
    for method in [Method::Gmres, Method::BiCgStab, Method::FlexibleGmres] {
        assert!(iterations(target, method, &a, &all()[0](&a).unwrap()) < 25);
    }
}

fn multigrid_takes_degenerate_matrices(target: &mut Target) {
    let diagonal = Triplets::from_iter((0..500).map(|row| (row, row, (1.0 + row as f64).into())));
    let star =
        (1..900).flat_map(|row| [(0, 0, 1.0), (row, row, 1.5), (0, row, -1.0), (row, 0, -1.0)]);
    let star = star
        .map(|(row, column, value)| (row, column, value.into()))
        .collect();
    let partly_isolated = [
        poisson(&[400]),
        changed(&diagonal, |_, _, value| value * 1e-3),
    ]
    .concat();
    let negative = changed(&poisson(&[20, 20]), |_, _, value| -value);
    for triplets in [
        poisson(&[1]),
        poisson(&[9, 9]),
        diagonal,
        star,
        partly_isolated,
        negative,
    ] {
        let a = matrix::<f64>(target, &triplets);
        assert!(iterations(target, Method::Cg, &a, &all()[0](&a).unwrap()) < 20);
    }
    // A ring is singular, and this right-hand side is in its range.
    let ring = (0..999).flat_map(|row| {
        [
            (row, row, 2.0),
            (row, (row + 1) % 999, -1.0),
            ((row + 1) % 999, row, -1.0),
        ]
    });
    let a = target.matrix([999; 2], &Vec::from_iter(ring));
    let b = tensor_ops::einsum("ij,j->i", (&a, target.dense(&[999]))).unwrap();
    assert!(
        solved(
            &a,
            &b,
            Solver::new(Method::Cg, &a)
                .preconditioner(all()[0](&a).unwrap())
                .solve(&b)
        ) < 25
    );
}

/// A plane truss of squares with both diagonals, held at one end.
fn heavy_rigid_motions_help_elasticity(target: &mut Target) {
    let ([long, short], mut triplets) = ([120, 8], Triplets::new());
    for (node, [dx, dy]) in (0..long * short)
        .flat_map(|node| [[1, 0], [0, 1], [1, 1], [1, -1_isize]].map(|way| (node, way)))
    {
        let (x, y) = ((node / short) as isize + dx, (node % short) as isize + dy);
        if x < long as isize && (0..short as isize).contains(&y) {
            let other = x as usize * short + y as usize;
            let parts = [
                (2 * node, dx),
                (2 * node + 1, dy),
                (2 * other, -dx),
                (2 * other + 1, -dy),
            ];
            triplets.extend(
                parts
                    .iter()
                    .flat_map(|a| parts.map(|b| (a.0, b.0, ((a.1 * b.1) as f64).into()))),
            );
        }
    }
    triplets.extend((0..2 * short).map(|row| (row, row, 1.0.into())));
    let a = matrix::<f64>(target, &triplets);
    let motions = Tensor::from_fn(&target.device, [a.shape()[0], 3], |at| match *at {
        [row, 2] => [-((row / 2 % short) as f64), (row / 2 / short) as f64][row % 2],
        _ => f64::from(at[0] % 2 == at[1]),
    });
    let options = [
        Multigrid::default(),
        Multigrid::default().block_size(2),
        Multigrid::default()
            .block_size(2)
            .near_null(motions.unwrap()),
    ];
    let found = options.map(|own| {
        iterations(
            target,
            Method::Cg,
            &a,
            &Preconditioner::multigrid(&a, own).unwrap(),
        )
    });
    assert!(
        found[2] < 30 && found[2] < found[1] && found[1] < found[0],
        "{found:?}"
    );
}

fn helps<T: Element>(target: &mut Target, scale: f64) {
    let plain = poisson(&[24, 23]);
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
    let (b, [u, v]) = (
        target.dense::<T>(&[552, 3]),
        [(); 2].map(|()| target.dense::<T>(&[552])),
    );
    let without = solved(&a, &b, Solver::new(Method::Cg, &a).solve(&b));
    for make in all::<T>() {
        let inverse = make(&a).unwrap();
        let form = |x, y| {
            dot(x, inverse.apply(y).unwrap())
                .unwrap()
                .item()
                .unwrap()
                .to_complex()
                * scale
        };
        assert!(
            (form(&u, &v) - form(&v, &u).conj()).norm() < 1e-5 * form(&u, &u).re,
            "{inverse}"
        );
        for method in [Method::Cg, Method::Minres] {
            let with = solved(
                &a,
                &b,
                Solver::new(method, &a).preconditioner(&inverse).solve(&b),
            );
            assert!(
                10 * with < 9 * without,
                "{inverse}: {with} beside {without}"
            );
        }
    }
}

fn heavy_each_is_hermitian_and_helps_at_any_scale(target: &mut Target) {
    helps::<f64>(target, 1e-200);
    helps::<Complex64>(target, 1e200);
    helps::<f32>(target, 1e20);
    helps::<Complex32>(target, 1.0);
}

fn heavy_an_outlier_leaves_chebyshev_definite(target: &mut Target) {
    let len = 100_000;
    let entries = (0..len)
        .map(|row| (row, row, 1.0))
        .chain([(0, 1, 0.7), (1, 0, 0.7)]);
    let a = target.matrix([len; 2], &Vec::from_iter(entries));
    let x = target.vector(&Vec::from_iter((0..len).map(|row| f64::from(row < 2))));
    let image = Preconditioner::chebyshev(&a, 2).unwrap().apply(&x).unwrap();
    assert!(dot(&x, image).unwrap().item().unwrap() > 0.0);
}

fn refreshing_follows_new_values(target: &mut Target) {
    let old = matrix::<f64>(target, &poisson(&[24, 23]));
    let new = matrix::<f64>(
        target,
        &diffusion(&[24, 23], |point, _| 5.0 + point as f64 / 50.0),
    );
    let x = target.dense::<f64>(&[552]);
    for make in all() {
        let mut kept = make(&old).unwrap();
        kept.apply(&x).and_then(|_| kept.refresh(&new)).unwrap();
        let [found, expected] =
            [&kept, &make(&new).unwrap()].map(|own| host(&own.apply(&x).unwrap()));
        assert!(
            length(found.iter().zip(&expected).map(|(x, y)| x - y)) < 0.1 * length(expected),
            "{kept}"
        );
        fails(
            kept.refresh(&matrix(target, &poisson(&[23, 24]))),
            "at other places",
        );

        let mut solver = Solver::new(Method::Cg, old.to_device(&target.device).unwrap())
            .preconditioner(make(&old).unwrap());
        solved(&old, &x, solver.solve(&x));
        solver
            .update(|a| a.values_mut().assign(new.values()))
            .unwrap();
        assert_eq!(
            solved(&new, &x, solver.solve(&x)),
            solved(
                &new,
                &x,
                Solver::new(Method::Cg, &new)
                    .preconditioner(&kept)
                    .solve(&x)
            )
        );
    }
}

fn exact_cases_take_one_iteration(target: &mut Target) {
    let chain = poisson(&[300]);
    let (a, flowing) = (
        matrix::<Complex64>(target, &twisted(&chain)),
        matrix::<f64>(target, &convected(&chain)),
    );
    assert_eq!(
        iterations(target, Method::Cg, &a, &Preconditioner::ic(&a).unwrap()),
        1
    );
    assert_eq!(
        iterations(
            target,
            Method::Gmres,
            &flowing,
            &Preconditioner::ilu(&flowing).unwrap()
        ),
        1
    );
    let lower = matrix(
        target,
        &changed(&twisted(&chain), |row, column, value| {
            if column > row { 7.0.into() } else { value }
        }),
    );
    assert_eq!(
        iterations(target, Method::Cg, &a, &Preconditioner::ic(&lower).unwrap()),
        1
    );
    let blocks = matrix::<f64>(
        target,
        &convected(&chain)
            .into_iter()
            .filter(|entry| entry.0 / 7 == entry.1 / 7)
            .collect(),
    );
    for size in [7, 14, usize::MAX] {
        assert_eq!(
            iterations(
                target,
                Method::Gmres,
                &blocks,
                &Preconditioner::block_jacobi(&blocks, size).unwrap()
            ),
            1
        );
    }
}

fn factors_shift_when_they_break_down(target: &mut Target) {
    // Kershaw's matrix is definite, but its last pivot without fill is negative.
    let kershaw = [
        3.0, -2.0, 0.0, 2.0, -2.0, 3.0, -2.0, 0.0, 0.0, -2.0, 3.0, -2.0, 2.0, 0.0, -2.0, 3.0,
    ];
    let a = SparseMatrix::from_dense(target.vector(&kershaw).reshape([4, 4]).unwrap()).unwrap();
    let factors = Preconditioner::ic(&a).unwrap();
    assert!(
        factors.shift() > 0.0 && iterations(target, Method::Cg, &a, &factors) <= 4,
        "{factors}"
    );
    let hollow = target.matrix([3, 3], &[(0, 1, 1.0), (1, 2, 2.0), (2, 0, 3.0)]);
    let factors = Preconditioner::ilu(&hollow).unwrap();
    assert!(
        factors.shift() > 0.0 && iterations(target, Method::Gmres, &hollow, &factors) <= 6,
        "{factors}"
    );
}

fn what_cannot_work_is_refused(target: &mut Target) {
    let (a, b) = (
        matrix::<f64>(target, &poisson(&[9, 9])),
        target.dense::<f64>(&[81]),
    );
    let jacobi = Preconditioner::block_jacobi(&a, 1).unwrap();
    fails(
        tensor_ops::Lsqr::with_adjoint(&jacobi, &jacobi, [82]).solve(&b),
        "does not map the shape",
    );
    let mut triangle = TriangularSolver::new(&a, Triangle::Lower, [81]).unwrap();
    fails(
        Solver::new(Method::Cg, &a)
            .preconditioner(&mut triangle)
            .solve(&b),
        "the inverse of one triangle never is",
    );
    let lopsided = Preconditioner::ilu(&matrix(target, &convected(&poisson(&[9, 9])))).unwrap();
    fails(
        Solver::new(Method::Minres, &a)
            .preconditioner(&lopsided)
            .solve(&b),
        "needs a Hermitian preconditioner",
    );
    fails(lopsided.apply(target.dense(&[80])), "[81, 81] and [80]");
    for make in all::<f64>() {
        fails(make(&target.matrix([2, 3], &[])), "square");
        fails(make(&target.matrix([1, 1], &[(0, 0, f64::NAN)])), "NaN");
    }
    let hole = target.matrix([2, 2], &[(0, 0, 1.0)]);
    for kind in [0, 1, 3] {
        assert!(matches!(
            all()[kind](&hole),
            Err(Error::ZeroDiagonal { row: 1, .. })
        ));
    }
    fails(Preconditioner::block_jacobi(&hole, 1), "has no inverse");
    fails(
        Preconditioner::ic(&target.matrix([2, 2], &[(0, 0, 1.0), (1, 1, -1.0)])),
        "opposite signs",
    );
    fails(Preconditioner::chebyshev(&a, 0), "degree");
    fails(
        Preconditioner::multigrid(&a, Multigrid::default().block_size(2)),
        "divide the 81 rows",
    );
    fails(
        Preconditioner::multigrid(&a, Multigrid::default().near_null(target.dense(&[80]))),
        "[81]",
    );
}
