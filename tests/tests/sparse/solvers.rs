//! The iterative solvers.

use tensor_ops::{
    AsOperand, Complex32, Complex64, Device, Element, Method, Operator, Outcome, Solver,
    SparseMatrix, Tensor, Triangle, TriangularSolver, einsum, mtx,
};

use crate::{Target, collection, fails};

crate::on_targets!(gpu = Auto: [
    cg_converges_and_stops_where_it_should,
    heavy_every_method_and_preconditioner,
    heavy_any_operator,
    heavy_failures_are_named,
    heavy_a_solution_out_of_range_has_not_converged,
    heavy_columns_and_matrices_of_any_scale,
    heavy_cg_names_a_matrix_that_is_not_hermitian,
]);

const METHODS: [Method; 3] = [Method::Cg, Method::BiCgStab, Method::Gmres];
pub(crate) const N: usize = 60;

/// A tridiagonal matrix with `diagonal(row)`, and `sides` below and above it.
pub(crate) fn band<T: Element>(
    on: &Target,
    diagonal: fn(usize) -> f64,
    sides: [Complex64; 2],
) -> SparseMatrix<T> {
    let main = (0..N).map(|row| (row, row, diagonal(row).into()));
    let others = (1..N).flat_map(|row| [(row, row - 1, sides[0]), (row - 1, row, sides[1])]);
    let triplets = main
        .chain(others)
        .map(|(i, j, value)| (i, j, T::from_complex(value)));
    SparseMatrix::from_triplets(&on.device, [N, N], triplets).unwrap()
}

fn laplacian(on: &Target) -> SparseMatrix<f64> {
    band(on, |_| 2.0, [-Complex64::ONE; 2])
}

/// The relative residual, worked out on the host.
fn residual<T: Element>(a: &SparseMatrix<T>, x: &Tensor<T>, b: &Tensor<T>) -> f64 {
    let [x, b] =
        [x, b].map(|own| Vec::from_iter(own.to_vec().unwrap().into_iter().map(T::to_complex)));
    let mut r = b.clone();
    a.triplets()
        .unwrap()
        .for_each(|(i, j, value)| r[i] -= value.to_complex() * x[j]);
    let [r, b] = [r, b].map(|own| own.iter().fold(0.0, |norm: f64, z| norm.hypot(z.norm())));
    r / b
}

fn cg_converges_and_stops_where_it_should(on: &mut Target) {
    let (a, b) = (laplacian(on), on.vector(&[1.0; N]));
    let mut reports = Vec::new();
    let mut solver =
        Solver::new(Method::Cg, &a).on_progress(|iterations, _| reports.push(iterations));
    // The residual vanishes part of the way through a batch of iterations.
    let solution = solver.solve(&b).unwrap();
    assert_eq!(
        (solution.outcome, solution.iterations),
        (Outcome::Converged, N / 2)
    );
    assert!(residual(&a, &solution.x, &b) < 1e-12);
    assert_eq!(solver.solve_from(&b, &solution.x).unwrap().iterations, 0);
    for scale in [1e200, 1e-200] {
        let scaled = on.vector(&[scale; N]);
        assert!(residual(&a, &solver.solve(&scaled).unwrap().x, &scaled) < 1e-12);
    }
    let zero = solver.solve_from(on.vector(&[0.0; N]), &b).unwrap();
    assert_eq!(
        (
            zero.outcome,
            zero.relative_residual,
            zero.x.to_vec().unwrap()
        ),
        (Outcome::Converged, 0.0, vec![0.0; N])
    );

    let short = solver.max_iterations(7).solve(&b).unwrap();
    assert_eq!(
        (short.outcome, short.iterations),
        (Outcome::IterationLimit, 7)
    );
    assert!((short.relative_residual / residual(&a, &short.x, &b) - 1.0).abs() < 1e-9);
    assert!(reports.contains(&(N / 2)) && reports.len() < N / 2);
}

fn solves<T: Element>(on: &mut Target, method: Method, tolerance: f64) {
    let below = Complex64::new(-1.0, 0.5);
    let above = if method == Method::Cg {
        below.conj()
    } else {
        Complex64::new(-0.3, 0.2)
    };
    let (a, b) = (
        band::<T>(on, |row| 2.5 + (row % 7 * 9) as f64, [below, above]),
        on.dense::<T>(&[N]),
    );
    let mut lower = TriangularSolver::new(&a, Triangle::Lower, [N]).unwrap();
    let diagonal: Vec<_> = a.triplets().unwrap().filter(|(i, j, _)| i == j).collect();
    let inverse: Vec<_> = diagonal
        .iter()
        .map(|&(i, j, d)| (i, j, T::from_complex(d.to_complex().inv())))
        .collect();
    let inverse = on.matrix([N, N], &inverse);
    let solver = || Solver::new(method, &a).restart(8);
    let user = if method == Method::Cg {
        Operator::from(&inverse)
    } else {
        Operator::from(&mut lower)
    };
    let counts = [solver(), solver().jacobi(), solver().preconditioner(user)].map(|mut solver| {
        let solution = solver.solve(&b).unwrap();
        let found = residual(&a, &solution.x, &b);
        assert!(
            solution.outcome == Outcome::Converged && found < 1.2 * tolerance,
            "{method} {}: {solution:?}, {found:e}",
            T::DTYPE
        );
        solution.iterations
    });
    assert!(
        counts[1] < counts[0] && counts[2] <= counts[1],
        "{method}: {counts:?}"
    );
}

fn heavy_every_method_and_preconditioner(on: &mut Target) {
    for method in METHODS {
        solves::<f64>(on, method, 1e-8);
        solves::<Complex32>(on, method, 1e-5);
    }
}

fn heavy_any_operator(on: &mut Target) {
    let (a, b) = (
        band::<f64>(on, |_| 4.0, [Complex64::ONE; 2]),
        on.dense::<f64>(&[N, 2]),
    );
    let (dense, mix) = (
        a.to_dense().unwrap(),
        Tensor::from_slice(&on.device, [2, 2], &[2.0, 1.0, 1.0, 2.0]).unwrap(),
    );
    let plan = on
        .einsum("ij,jk,kl->il")
        .plan([a.as_operand(), b.as_operand(), mix.as_operand()])
        .unwrap();
    let by_hand = on.einsum("ij,jk,kl->il");
    let limited = |bytes| {
        let einsum = by_hand.clone().memory_limit(bytes);
        Operator::einsum(&einsum, 1, [dense.as_operand(), mix.as_operand()])
    };
    let refusal = Solver::new(Method::Cg, limited(64)).solve(&b);
    assert!(matches!(
        refusal,
        Err(tensor_ops::Error::MemoryLimit { .. })
    ));
    let operators = [
        limited(1 << 20),
        Operator::einsum(&plan, 1, [a.as_operand(), mix.as_operand()]),
        Operator::from_fn(|x, y| by_hand.run_into([dense.view(), x, mix.view()], y)),
    ];
    for operator in operators {
        let x = Solver::new(Method::Cg, operator)
            .rtol(1e-12)
            .solve(&b)
            .unwrap()
            .x;
        let image = einsum("ij,jk,kl->il", [&dense, &x, &mix])
            .unwrap()
            .to_vec()
            .unwrap();
        assert!(
            image
                .iter()
                .zip(b.to_vec().unwrap())
                .all(|(found, b)| (found - b).abs() < 1e-9)
        );
    }
    assert_eq!(
        Solver::new(Method::Cg, &dense)
            .jacobi()
            .solve(&b)
            .unwrap()
            .outcome,
        Outcome::Converged
    );
    let operator = || Operator::einsum(&plan, 1, [a.as_operand(), mix.as_operand()]);
    fails(
        Solver::new(Method::Cg, operator()).jacobi().solve(&b),
        "Jacobi needs a matrix",
    );
    fails(
        Solver::new(Method::Cg, &a).solve(&mix),
        "square matrix with as many rows",
    );
    fails(
        Solver::new(Method::Cg, &a).rtol(f64::NAN).solve(&b),
        "tolerance",
    );
}

fn heavy_failures_are_named(on: &mut Target) {
    let outcome = |method, a: &SparseMatrix<f64>, b: &[f64]| {
        Solver::new(method, a).solve(on.vector(b)).unwrap().outcome
    };
    let (swap, singular) = (
        on.matrix([2, 2], &[(0, 1, 1.0), (1, 0, 1.0)]),
        on.matrix([2, 2], &[(0, 0, 1.0)]),
    );
    let (nan, identity) = (
        on.matrix([2, 2], &[(0, 0, f64::NAN)]),
        on.matrix([2, 2], &[(0, 0, 1.0), (1, 1, 1.0)]),
    );
    for method in METHODS {
        let on_swap = if method == Method::Gmres {
            Outcome::Converged
        } else {
            Outcome::Breakdown
        };
        assert_eq!(outcome(method, &swap, &[1.0, 0.0]), on_swap, "{method}");
        assert_eq!(
            outcome(method, &singular, &[0.0, 1.0]),
            Outcome::Breakdown,
            "{method}"
        );
        assert_eq!(
            outcome(method, &nan, &[1.0, 1.0]),
            Outcome::NotFinite,
            "{method}"
        );
        assert_eq!(
            outcome(method, &identity, &[1.0, f64::NAN]),
            Outcome::NotFinite,
            "{method}"
        );
        assert_eq!(
            outcome(method, &identity, &[1.0, 2.0]),
            Outcome::Converged,
            "{method}"
        );
        fails(
            Solver::new(method, &swap)
                .jacobi()
                .solve(on.vector(&[1.0, 0.0])),
            "zero in row 0",
        );
    }
    let stuck = Solver::new(Method::Gmres, &swap)
        .restart(1)
        .solve(on.vector(&[1.0, 0.0]))
        .unwrap();
    assert_eq!(
        (stuck.outcome, stuck.relative_residual),
        (Outcome::Stagnated, 1.0)
    );

    let (a, b) = (
        laplacian(on),
        on.vector(&[0; N].map({
            let mut x = 0.0_f64;
            move |_| {
                x += 1.0;
                x.sin()
            }
        })),
    );
    for rtol in [1e-18, 0.0] {
        let exact = Solver::new(Method::Cg, &a)
            .rtol(rtol)
            .max_iterations(5000)
            .solve(&b)
            .unwrap();
        assert!(
            exact.outcome != Outcome::Converged && residual(&a, &exact.x, &b) < 1e-13,
            "{exact:?}"
        );
    }
}

fn heavy_a_solution_out_of_range_has_not_converged(on: &mut Target) {
    fn solve<T: Element>(on: &Target, a: T, b: T) -> (Outcome, f64) {
        let a = on.matrix([2, 2], &[(0, 0, a), (1, 1, a)]);
        let solution = Solver::new(Method::Cg, &a)
            .solve(on.vector(&[b; 2]))
            .unwrap();
        (solution.outcome, solution.relative_residual)
    }
    assert_eq!(solve(on, 1e-30, 1e300).0, Outcome::NotFinite);
    assert_eq!(solve(on, 1e-10_f32, 1e30).0, Outcome::NotFinite);
    assert_eq!(solve(on, 1e30, 1e-300), (Outcome::Stagnated, 1.0));
    assert_eq!(solve(on, 1e10_f32, 1e-37), (Outcome::Stagnated, 1.0));
    assert_eq!(solve(on, 3.0, 1e-300).0, Outcome::Converged);
}

/// Each column is solved to its own tolerance, whatever the scales of the columns and the matrix.
fn solves_columns<T: Element>(on: &Target, method: Method, scale: f64, sizes: [f64; 3]) {
    let convert = |value: f64| T::from_complex(value.into());
    let unit = band::<T>(on, |row| 2.5 + (row % 7) as f64, [-Complex64::ONE; 2]);
    let scaled = |(i, j, value): (_, _, T)| (i, j, T::from_complex(value.to_complex() * scale));
    let a = on.matrix(
        [N, N],
        &Vec::from_iter(unit.triplets().unwrap().map(scaled)),
    );
    let inverse = Vec::from_iter((0..N).map(|row| (row, row, convert(0.2 / scale))));
    let inverse = on.matrix([N, N], &inverse);
    let element = |at: &[usize]| convert(sizes[at[1]] * ((at[0] * at[0] * at[1]) as f64).cos());
    let b = Tensor::from_fn(&on.device, [N, 3], element).unwrap();
    let tolerance = if size_of::<T::Real>() == 4 {
        1.1e-5
    } else {
        1e-8
    };
    let solver = || Solver::new(method, &a);
    for mut solver in [
        solver(),
        solver().jacobi(),
        solver().preconditioner(&inverse),
    ] {
        let solution = solver.solve(&b).unwrap();
        let case = format!("{method} {} {scale:e} {sizes:?}: {solution:?}", T::DTYPE);
        assert_eq!(solution.outcome, Outcome::Converged, "{case}");
        for (column, size) in sizes.into_iter().enumerate() {
            let [x, b] = [&solution.x, &b].map(|whole| {
                let values = whole.to_vec().unwrap().into_iter();
                on.vector(&Vec::from_iter(values.skip(column).step_by(3)))
            });
            match size {
                0.0 => assert_eq!(x.to_vec().unwrap(), [convert(0.0); N], "{case}"),
                _ => assert!(residual(&a, &x, &b) <= tolerance, "{case}"),
            }
        }
        assert_eq!(
            solver.solve_from(&b, &solution.x).unwrap().iterations,
            0,
            "{case}"
        );
    }
}

fn heavy_columns_and_matrices_of_any_scale(on: &mut Target) {
    for method in METHODS {
        solves_columns::<f64>(on, method, 1.0, [1e200, 1e-200, 0.0]);
        solves_columns::<f64>(on, method, 1e-300, [0.0, 1e-9, 1e-300]);
        solves_columns::<Complex64>(on, method, 1e300, [1.0, 1e300, 1e9]);
        solves_columns::<f32>(on, method, 1e30, [1e30, 0.0, 1.0]);
        solves_columns::<Complex32>(on, method, 1e-30, [1.0, 1e-9, 1e-30]);
        solves_columns::<Complex32>(on, method, 1e10, [1.0, 1e-9, 1e30]);
    }
    let graded = on.matrix([2, 2], &[(0, 0, 1e200), (1, 1, 1e-200)]);
    let solution = Solver::new(Method::Cg, &graded)
        .jacobi()
        .solve(on.vector(&[1.0; 2]));
    assert_eq!(solution.unwrap().outcome, Outcome::Converged);
}

fn heavy_cg_names_a_matrix_that_is_not_hermitian(on: &mut Target) {
    fn outcome<T: Element>(on: &mut Target, sides: [Complex64; 2]) -> Outcome {
        let (a, b) = (band::<T>(on, |_| 2.0, sides), on.dense::<T>(&[N]));
        let mut solver = Solver::new(Method::Cg, &a).max_iterations(20);
        solver.solve(&b).unwrap().outcome
    }
    let (one, i) = (Complex64::ONE, Complex64::I);
    assert_eq!(outcome::<f64>(on, [one, -one]), Outcome::NotHermitian);
    assert_eq!(outcome::<Complex32>(on, [i, i]), Outcome::NotHermitian);
    assert_eq!(outcome::<Complex32>(on, [i, -i]), Outcome::IterationLimit);
    assert_eq!(
        outcome::<f64>(on, [0.1 * one, 0.101 * one]),
        Outcome::Converged
    );
}

#[test]
#[ignore = "needs the data in TENSOR_OPS_DATA"]
fn public_data_iteration_counts_match_scipy() {
    let mut matrices = collection();
    matrices.retain(|(_, columns)| columns[7] == "yes");
    assert!(!matrices.is_empty(), "the data are missing");
    for (path, columns) in matrices {
        let a = mtx::open(&path)
            .unwrap()
            .into_sparse::<f64>(&Device::cpu())
            .unwrap();
        let b = einsum("ij->i", [&a]).unwrap();
        let solution = Solver::new(Method::Cg, &a).jacobi().solve(&b).unwrap();
        let ratio = solution.iterations as f64 / columns[9].parse::<f64>().unwrap();
        println!("{}: {solution:?}, against {}", columns[0], columns[9]);
        assert!((0.85..=1.15).contains(&ratio) && residual(&a, &solution.x, &b) < 1.01e-8);
    }
}
