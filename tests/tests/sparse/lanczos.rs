//! The lowest eigenpair.

use std::f64::consts::PI;

use tensor_ops::{
    AsOperand, Complex32, Complex64, Device, Eigenpair, Element, Lanczos, Operator, Outcome,
    Tensor, TensorView, einsum, mtx,
};

use crate::solvers::{N, band};
use crate::{Target, fails};

crate::on_targets!(gpu = Auto: [
    heavy_lanczos_finds_the_lowest_pair,
    heavy_a_large_value_does_not_hide_the_lowest,
    heavy_any_scale_of_start_and_operator,
    heavy_a_start_in_an_invariant_subspace_is_left,
    heavy_a_lowest_value_of_zero_converges,
]);

/// The lowest pair of a symmetric tridiagonal matrix whose other elements are all `side`.
fn lowest<T: Element>(on: &Target, diagonal: &[f64], side: f64, start: &[f64]) -> Eigenpair<T> {
    let convert = |&value: &f64| T::from_complex(value.into());
    let main = (diagonal.iter().enumerate()).map(|(row, value)| (row, row, convert(value)));
    let sides = (1..diagonal.len()).flat_map(|row| [(row, row - 1), (row - 1, row)]);
    let triplets = Vec::from_iter(main.chain(sides.map(|(i, j)| (i, j, convert(&side)))));
    let a = on.matrix([diagonal.len(); 2], &triplets);
    let start = on.vector(&Vec::from_iter(start.iter().map(convert)));
    Lanczos::new(&a).lowest(&start).unwrap()
}

#[track_caller]
fn assert_found<T: Element>(pair: Eigenpair<T>, value: f64, error: f64) {
    let is_right = (pair.value - value).abs() <= error;
    assert!(
        pair.outcome == Outcome::Converged && is_right,
        "{pair:?}, not {value:e}"
    );
}

/// The lowest value of tridiagonal (−1, 2, −1).
fn chain(order: usize) -> f64 {
    2.0 - 2.0 * (PI / (order + 1) as f64).cos()
}

fn heavy_lanczos_finds_the_lowest_pair(on: &mut Target) {
    let lowest = chain(N);
    let hermitian = band::<Complex64>(on, |_| 2.0, [Complex64::I, -Complex64::I]);
    let start = on.dense::<Complex64>(&[N]);
    let pair = Lanczos::new(&hermitian)
        .restart(16)
        .rtol(1e-10)
        .lowest(&start)
        .unwrap();
    assert!(
        pair.outcome == Outcome::Converged && (pair.value - lowest).abs() < 1e-13,
        "{pair:?}"
    );
    let image = einsum(
        "ij,j->i",
        [hermitian.as_operand(), pair.vector.as_operand()],
    )
    .unwrap();
    let mut pairs = image
        .to_vec()
        .unwrap()
        .into_iter()
        .zip(pair.vector.to_vec().unwrap());
    assert!(pairs.all(|(image, x)| (image - lowest * x).norm() < 1e-9));

    let short = Lanczos::new(&hermitian)
        .max_iterations(4)
        .lowest(&start)
        .unwrap();
    assert!(
        (short.outcome, short.iterations) == (Outcome::IterationLimit, 4) && short.value > lowest
    );
    let again = Lanczos::new(&hermitian)
        .max_iterations(4)
        .lowest(&pair.vector)
        .unwrap();
    assert!(again.outcome == Outcome::Converged && again.iterations <= 2);
    fails(
        Lanczos::new(&hermitian)
            .max_iterations(4)
            .lowest(on.vector(&[Complex64::ZERO; N])),
        "is zero",
    );
}

fn heavy_a_large_value_does_not_hide_the_lowest(on: &mut Target) {
    assert_found(
        lowest::<f64>(on, &[1.0, 2.0, 1e9], 0.0, &[1.0; 3]),
        1.0,
        1e-12,
    );
    let mut diagonal = [2.0; 100];
    diagonal[0] += 1e10;
    assert_found(
        lowest::<f64>(on, &diagonal, -1.0, &[1.0; 100]),
        chain(99),
        1e-11,
    );
    for large in [1e20, 1e40, 1e300] {
        let pair = lowest::<f64>(on, &[1.0, 2.0, large], 0.0, &[1.0; 3]);
        assert!(
            pair.outcome != Outcome::Converged || (pair.value - 1.0).abs() < 1e-8,
            "{pair:?}"
        );
    }
    for large in [1e5, 1e9, 1e15, 1e30] {
        let pair = lowest::<f32>(on, &[1.0, 2.0, large], 0.0, &[1.0; 3]);
        let gap = (pair.value - 1.0).abs().min((pair.value - 2.0).abs());
        assert!(gap <= pair.residual + 1e-6, "{pair:?}");
        assert!(
            pair.outcome != Outcome::Converged || (pair.value - 1.0).abs() < 1e-5,
            "{pair:?}"
        );
    }
    // Rounding leaves this value one digit.
    let pair = lowest::<f32>(on, &[2.0 - chain(20) + 2e-6; 20], -1.0, &[1.0; 20]);
    assert_eq!(pair.outcome, Outcome::Stagnated, "{pair:?}");
}

fn heavy_any_scale_of_start_and_operator(on: &mut Target) {
    fn check<T: Element>(on: &Target, far: f64, error: f64) {
        for (scale, start) in [(1.0, far), (far, 1.0), (1.0 / far, 1.0 / far)] {
            let pair = lowest::<T>(on, &[2.0 * scale; 8], -scale, &[start; 8]);
            assert_found(pair, chain(8) * scale, error * scale);
        }
    }
    check::<f64>(on, 1e200, 1e-13);
    check::<Complex64>(on, 1e-300, 1e-13);
    check::<f32>(on, 1e-30, 1e-6);
    check::<Complex32>(on, 1e30, 1e-6);
    let pair = lowest::<f64>(on, &[1.0, 2.0], 0.0, &[1.0, f64::NAN]);
    assert_eq!(pair.outcome, Outcome::NotFinite);
}

/// The diagonal of the Laplacian of a path, times `sign`.
fn path(sign: f64) -> [f64; 40] {
    std::array::from_fn(|row| sign * if row % 39 == 0 { 1.0 } else { 2.0 })
}

fn heavy_a_start_in_an_invariant_subspace_is_left(on: &mut Target) {
    assert_found(
        lowest::<f64>(on, &path(-1.0), 1.0, &[1.0; 40]),
        chain(39) - 4.0,
        1e-12,
    );
    assert_found(
        lowest::<Complex32>(on, &[1.0, 2.0, 3.0], 0.0, &[0.0, 1.0, 1.0]),
        1.0,
        1e-6,
    );
    assert_found(
        lowest::<f32>(on, &[0.0, -1.0, 1e9], 0.0, &[1.0, 0.0, 1.0]),
        -1.0,
        1e-5,
    );
    // The subspace of symmetric vectors is larger than the basis, which therefore never closes.
    assert_found(
        lowest::<f64>(on, &[2.0; 80], 1.0, &[1.0; 80]),
        chain(80),
        1e-12,
    );
}

fn heavy_a_lowest_value_of_zero_converges(on: &mut Target) {
    let ramp: [f64; 40] = std::array::from_fn(|row| row as f64);
    assert_found(lowest::<f64>(on, &path(1.0), -1.0, &ramp), 0.0, 1e-15);
    assert_found(lowest::<f32>(on, &path(0.3), -0.3, &[1.0; 40]), 0.0, 1e-7);
    assert_found(lowest::<f64>(on, &ramp, 0.0, &[1.0; 40]), 0.0, 1e-15);
    assert_found(lowest::<f32>(on, &ramp, 0.0, &[1.0; 40]), 0.0, 1e-7);
    assert_found(lowest::<f64>(on, &[0.0; 3], 0.0, &[1.0; 3]), 0.0, 0.0);
}

/// Two passes of a long recurrence part ways if the operator's rounding varies.
#[test]
fn an_operator_need_not_repeat_its_rounding() {
    let (device, mut calls) = (Device::cpu(), 0);
    let element = |row: usize| {
        if row == 59 {
            1e3
        } else {
            1.0 + (row * row) as f64 / 100.0
        }
    };
    let operator = Operator::from_fn(|x: TensorView<'_, f64>, mut y| {
        calls += 1;
        let noisy = |at: &[usize]| element(at[0]) * (1.0 + 1e-15 * ((calls * at[0]) as f64).sin());
        y.assign(&Tensor::from_fn(&device, [60], noisy)? * &x)
    });
    let start = Tensor::full(&device, [60], 1.0).unwrap();
    assert_found(Lanczos::new(operator).lowest(&start).unwrap(), 1.0, 1e-12);
}

fn lowest_of<T: Element>(name: &str) -> Eigenpair<T> {
    let file = mtx::open(tensor_ops_tests::data::require("mtx").join(name)).unwrap();
    let a = file.into_sparse::<T>(&Device::cpu()).unwrap();
    let start = Tensor::random_normal(a.device(), [a.shape()[0]], 0).unwrap();
    let pair = Lanczos::new(&a).lowest(&start).unwrap();
    println!("{name} in {}: {pair:?}", T::DTYPE);
    pair
}

#[test]
#[ignore = "needs the data in TENSOR_OPS_DATA"]
fn public_data_1138_bus_converges_only_in_double_precision() {
    assert_found(lowest_of::<f64>("1138_bus.mtx"), 0.00351686, 1e-10);
    assert_eq!(lowest_of::<f32>("1138_bus.mtx").outcome, Outcome::Stagnated);
}

#[test]
#[ignore = "needs the data in TENSOR_OPS_DATA"]
fn public_data_bcsstk21_converges() {
    assert_found(lowest_of::<f64>("bcsstk21.mtx"), 7.21415, 5e-6);
}
