//! Many eigenpairs, and exponentials, beside the dense decompositions.

use tensor_ops::linalg::{eig, eigvalsh, expm, generalized_eigh};
use tensor_ops::{
    Complex32, Complex64, EigenMethod, Eigensolver, Element, Exponential, Multigrid, Operator,
    Outcome, Preconditioner, SparseMatrix, Tensor, einsum,
};

use crate::models::*;
use crate::{Target, fails};

crate::on_targets!(gpu = Auto: [
    heavy_both_ends_with_every_repeated_value,
    heavy_degenerate_spectra,
    heavy_generalised_pairs,
    heavy_multigrid_speeds_lobpcg_up,
    heavy_dominant_pairs_of_any_operator,
    heavy_low_rank_leaves_the_basis_orthogonal,
    heavy_exponentials_in_real_and_complex_time,
    an_exponential_knows_its_error,
    failures_are_told,
]);

const METHODS: [EigenMethod; 2] = [EigenMethod::Lanczos, EigenMethod::Lobpcg];

/// Compares values, residuals and orthogonality for both ends and both methods.
fn compare<T: Element>(
    a: &SparseMatrix<T>,
    b: Option<&SparseMatrix<T>>,
    count: usize,
    as_function: bool,
) {
    let (dense, like) = (
        a.to_dense().unwrap(),
        Tensor::<T>::zeros(a.device(), [a.shape()[0]]).unwrap(),
    );
    let exact = host(
        &b.map_or_else(
            || eigvalsh(&dense, [0]),
            |b| generalized_eigh(&dense, [0], b.to_dense()?).map(|own| own.values),
        )
        .unwrap(),
    );
    let (size, tolerance) = (
        exact[0].norm().max(exact[exact.len() - 1].norm()),
        if size_of::<T::Real>() == 4 {
            1e-4
        } else {
            1e-9
        },
    );
    for (method, highest) in METHODS
        .into_iter()
        .flat_map(|method| [(method, false), (method, true)])
    {
        let function =
            Operator::from_fn(|x, y| tensor_ops::Einsum::new("ij,j->i")?.run_into((a, x), y));
        let mut solver = Eigensolver::new(if as_function { function } else { a.into() })
            .method(method)
            .restart(3 * count + 12);
        if let Some(b) = b {
            solver = solver.metric(b);
        }
        let pairs = if highest {
            solver.highest(count, &like)
        } else {
            solver.lowest(count, &like)
        }
        .unwrap();
        assert!(
            pairs.outcome == Outcome::Converged && pairs.values.len() == count,
            "{method} in {}: {pairs:?}",
            T::DTYPE
        );
        for (at, vector) in pairs.vectors.iter().map(host).enumerate() {
            let (value, expected) = (
                pairs.values[at],
                exact[if highest { exact.len() - 1 - at } else { at }].re,
            );
            assert!(
                (value - expected).abs() <= tolerance * size,
                "{method}: not {expected} in {pairs:?}"
            );
            let weighed = b.map_or(vector.clone(), |b| times(b, &vector));
            let residual = length(
                times(a, &vector)
                    .iter()
                    .zip(&weighed)
                    .map(|(x, y)| x - y * value),
            );
            assert!(
                (residual - pairs.residuals[at]).abs()
                    <= tolerance / 100.0 * size * length(weighed.clone()),
                "{residual:e} in {pairs:?}"
            );
            for (other, earlier) in pairs.vectors[..=at].iter().map(host).enumerate() {
                let product: Complex64 = earlier
                    .iter()
                    .zip(&weighed)
                    .map(|(x, y)| x.conj() * y)
                    .sum();
                assert!(
                    (product - f64::from(other == at)).norm() < tolerance,
                    "{method}: {product} of {other} and {at}"
                );
            }
        }
    }
}

fn heavy_both_ends_with_every_repeated_value(target: &mut Target) {
    // A cube's values occur up to six times.
    let (cube, scaled) = (poisson(&[6; 3]), |triplets: &Triplets, scale: f64| {
        changed(triplets, |_, _, value| value * scale)
    });
    compare::<f64>(&matrix(target, &cube), None, 14, false);
    compare::<f64>(
        &matrix(target, &scaled(&shifted(&cube, -2.0), 1e-200)),
        None,
        4,
        true,
    );
    compare::<Complex64>(
        &matrix(target, &scaled(&twisted(&cube), 1e200)),
        None,
        5,
        false,
    );
    compare::<f32>(&matrix(target, &scaled(&cube, 1e25)), None, 7, false);
    compare::<Complex32>(&matrix(target, &twisted(&cube)), None, 1, false);
}

fn heavy_degenerate_spectra(target: &mut Target) {
    let diagonal = |len: usize, value: fn(usize) -> f64| {
        Triplets::from_iter((0..len).map(|row| (row, row, value(row).into())))
    };
    // Five rings have five null vectors.
    let rings = (0..100).flat_map(|row| {
        [
            (row, row, 2.0),
            (row, (row + 5) % 100, -1.0),
            ((row + 5) % 100, row, -1.0),
        ]
    });
    let rings = rings
        .map(|(row, column, value)| (row, column, value.into()))
        .collect();
    for (triplets, count) in [
        (diagonal(1, |_| 3.0), 1),
        (diagonal(90, |_| 0.0), 3),
        (diagonal(90, |_| 1.0), 4),
        (diagonal(90, |row| (row % 2) as f64), 5),
        (diagonal(90, |row| row as f64), 1),
        (diagonal(3, |row| [1.0, 2.0, 1e9][row]), 3),
        (poisson(&[12]), 11),
        (rings, 7),
    ] {
        compare::<f64>(&matrix(target, &triplets), None, count, false);
    }
    // Values that rounding swamps are not passed off as zeros.
    let swamped = matrix::<f64>(
        target,
        &diagonal(90, |row| if row < 3 { 1e22 } else { row as f64 }),
    );
    for method in METHODS {
        let pairs = Eigensolver::new(&swamped)
            .method(method)
            .max_iterations(500)
            .lowest(1, target.dense(&[90]))
            .unwrap();
        assert!(
            pairs.outcome != Outcome::Converged || (pairs.values[0] - 3.0).abs() < 1e-6,
            "{pairs:?}"
        );
    }
}

fn heavy_generalised_pairs(target: &mut Target) {
    // Neither a block of nearly all vectors, nor one that a steep metric squashes, has full rank at first.
    let (line, like) = (
        matrix::<f32>(target, &shifted(&poisson(&[100]), 1.0)),
        target.dense::<f32>(&[100]),
    );
    let steep = matrix::<f32>(
        target,
        &Triplets::from_iter(
            (0..100).map(|row| (row, row, if row == 0 { 1e10 } else { 1.0 }.into())),
        ),
    );
    let most = Eigensolver::new(&line)
        .method(EigenMethod::Lobpcg)
        .lowest(80, &like)
        .unwrap();
    assert_eq!(most.outcome, Outcome::Converged);
    let pairs = Eigensolver::new(&line)
        .metric(&steep)
        .highest(2, &like)
        .unwrap();
    assert!(
        (pairs.values[0] - 5.0).abs() <= 2e-3 + pairs.residuals[0],
        "{pairs:?}"
    );
    let square = poisson(&[8, 8]);
    let mass = changed(&shifted(&square, 4.0), |_, _, value| value.norm().into());
    compare::<f64>(
        &matrix(target, &square),
        Some(&matrix(
            target,
            &changed(&mass, |_, _, value| value * 1e-100),
        )),
        4,
        false,
    );
    compare::<Complex64>(
        &matrix(target, &twisted(&square)),
        Some(&matrix(target, &mass)),
        2,
        true,
    );
}

fn heavy_multigrid_speeds_lobpcg_up(target: &mut Target) {
    let (a, like) = (
        matrix::<f64>(target, &poisson(&[40, 40])),
        target.dense::<f64>(&[1600]),
    );
    let multigrid = Preconditioner::multigrid(&a, Multigrid::default()).unwrap();
    let pairs = Eigensolver::new(&a)
        .preconditioner(&multigrid)
        .lowest(3, &like)
        .unwrap();
    let line = |k: f64| 2.0 - 2.0 * (k * std::f64::consts::PI / 41.0).cos();
    let exact = [
        2.0 * line(1.0),
        line(1.0) + line(2.0),
        line(1.0) + line(2.0),
    ];
    assert!(
        pairs
            .values
            .iter()
            .zip(exact)
            .all(|(found, exact)| (found - exact).abs() < 1e-13),
        "{pairs:?}"
    );
    assert!(
        pairs.outcome == Outcome::Converged && pairs.iterations < 40,
        "{pairs:?}"
    );
}

fn dominant<T: Element>(a: &SparseMatrix<T>, count: usize, tolerance: f64) {
    let mut exact = Vec::from_iter(
        host(&eig(a.to_dense().unwrap(), [0]).unwrap().0)
            .iter()
            .map(|value| value.norm()),
    );
    exact.sort_by(|x, y| y.total_cmp(x));
    let pairs = Eigensolver::new(a)
        .restart(40)
        .dominant(count, Tensor::zeros(a.device(), [a.shape()[0]]).unwrap())
        .unwrap();
    assert_eq!(pairs.outcome, Outcome::Converged, "{pairs:?}");
    for ((value, vector), exact) in pairs
        .values
        .iter()
        .zip(pairs.vectors.iter().map(host))
        .zip(exact)
    {
        let residual = length(
            times(a, &vector)
                .iter()
                .zip(&vector)
                .map(|(x, y)| x - y * value),
        );
        assert!(
            (value.norm() - exact).abs().max(residual) < tolerance * exact,
            "not {exact} in {pairs:?}"
        );
        assert!((length(vector) - 1.0).abs() < tolerance);
    }
}

fn heavy_dominant_pairs_of_any_operator(target: &mut Target) {
    dominant(&target.sparse::<f64>([150; 2], 0.1), 5, 1e-7);
    dominant(&target.sparse::<Complex64>([150; 2], 0.1), 4, 1e-7);
    dominant(&target.sparse::<f32>([100; 2], 0.1), 2, 1e-4);
    dominant(&target.sparse::<f64>([5; 2], 1.0), 5, 1e-7);
    let once = Vec::from_iter(target.sparse::<f64>([60; 2], 0.2).triplets().unwrap());
    let twice = once
        .iter()
        .flat_map(|&(row, column, value)| [(row, column, value), (row + 60, column + 60, value)]);
    dominant(&target.matrix([120; 2], &Vec::from_iter(twice)), 4, 1e-7);
}

fn heavy_low_rank_leaves_the_basis_orthogonal(target: &mut Target) {
    for seed in 0..6 {
        let factors = Tensor::<f64>::random_normal(&target.device, [2, 200], seed).unwrap();
        let [u, v] = [0, 1].map(|row| factors.select(0, row).unwrap());
        let (a, exact) = (
            einsum("i,j->ij", [&u, &v]).unwrap(),
            tensor_ops::dot(&u, &v).unwrap().item().unwrap(),
        );
        let pairs = Eigensolver::new(&a)
            .dominant(6, &u.to_tensor().unwrap())
            .unwrap();
        assert!(
            pairs.outcome == Outcome::Converged
                && (pairs.values[0] - exact).norm() < 1e-9
                && pairs.values[1].norm() < 1e-9,
            "not {exact} in {pairs:?}"
        );
    }
}

fn an_exponential_knows_its_error(target: &mut Target) {
    let mut gap_of = |exponent: &dyn Fn(f64) -> Complex64| {
        let exponents = (0..60).map(|row| (row, row, exponent(row as f64 / 60.0)));
        let exponents = Triplets::from_iter(exponents);
        let (a, v) = (matrix::<Complex64>(target, &exponents), target.dense(&[60]));
        let found = Exponential::new(&a).apply(1.0, &v).unwrap();
        let exact = exponents
            .iter()
            .zip(host(&v))
            .map(|(own, x)| own.2.exp() * x);
        let x = host(&found.x);
        let gap = length(exact.zip(&x).map(|(x, y)| x - y)) / length(x);
        assert!(gap <= 4.0 * found.error, "{gap:e}: {found:?}");
        (found.outcome, gap)
    };
    // A constant added to the energies only turns the phase.
    for offset in [0.0, 1e3, 1e6] {
        let (outcome, gap) = gap_of(&|part| Complex64::I * (offset + part));
        assert!(
            outcome == Outcome::Converged && gap < 1e-8,
            "{gap:e} at {offset}"
        );
    }
    let stiff = |part: f64| Complex64::from(if part == 0.0 { -1e13 } else { -part });
    assert_eq!(gap_of(&stiff).0, Outcome::Stagnated);
}

fn evolve<T: Element>(target: &mut Target, triplets: &Triplets, t: Complex64, tolerance: f64) {
    let a = matrix::<T>(target, triplets);
    let (v, factor) = (
        target.dense::<T>(&[a.shape()[0]]),
        Tensor::full(&target.device, [], T::from_complex(t)).unwrap(),
    );
    let expected = host(
        &expm(
            einsum("ij,->ij", [a.to_dense().unwrap(), factor]).unwrap(),
            [0],
        )
        .unwrap()
        .matmul(&v)
        .unwrap(),
    );
    let found = Exponential::new(&a).apply(t, &v).unwrap();
    let gap = length(host(&found.x).iter().zip(&expected).map(|(x, y)| x - y));
    assert!(
        found.outcome == Outcome::Converged && gap <= tolerance * length(expected),
        "{gap:e} at {t}: {found:?}"
    );
}

fn heavy_exponentials_in_real_and_complex_time(target: &mut Target) {
    let square = poisson(&[12, 11]);
    for t in [0.0, 1e-9, -0.3, -200.0, 40.0] {
        evolve::<f64>(target, &square, t.into(), 1e-7);
    }
    evolve::<f64>(
        target,
        &changed(&convected(&square), |_, _, value| value * 1e200),
        (-9e-200).into(),
        1e-7,
    );
    evolve::<f64>(target, &poisson(&[2]), (-30.0).into(), 1e-7);
    evolve::<f32>(target, &square, (-5.0).into(), 1e-4);
    evolve::<Complex64>(target, &twisted(&square), Complex64::new(0.0, -60.0), 1e-7);
    evolve::<Complex64>(target, &convected(&square), Complex64::new(-1.0, 3.0), 1e-7);
}

fn failures_are_told(target: &mut Target) {
    let (a, like) = (
        matrix::<f64>(target, &poisson(&[300])),
        target.dense::<f64>(&[300]),
    );
    let (indefinite, broken) = (
        matrix(target, &shifted(&poisson(&[300]), -2.5)),
        matrix(target, &shifted(&poisson(&[300]), f64::NAN)),
    );
    for method in METHODS {
        let solver = |a| Eigensolver::new(a).method(method);
        assert_eq!(
            solver(&a)
                .max_iterations(3)
                .lowest(5, &like)
                .unwrap()
                .outcome,
            Outcome::IterationLimit
        );
        assert_eq!(
            solver(&broken).lowest(2, &like).unwrap().outcome,
            Outcome::NotFinite
        );
        fails(
            solver(&a).metric(&indefinite).lowest(2, &like),
            "positive definite",
        );
        fails(solver(&a).lowest(301, &like), "from 1 to 300 pairs");
        fails(
            solver(&a).lowest(1, target.dense(&[299])),
            "[300, 300] and [299]",
        );
    }
    fails(
        Eigensolver::new(&a).preconditioner(&a).dominant(1, &like),
        "only LOBPCG",
    );
    fails(
        Exponential::new(&a).apply(Complex64::I, &like),
        "complex time",
    );
    assert_eq!(
        Exponential::new(&a).apply(1e3, &like).unwrap().outcome,
        Outcome::NotFinite
    );
    assert_eq!(
        Exponential::new(&broken).apply(1.0, &like).unwrap().outcome,
        Outcome::NotFinite
    );
}
