//! The CUDA routes at sizes that reach their large kernels. Data are small integers, so every
//! route and the CPU must agree exactly.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::{
    Complex32, Complex64, Device, Einsum, Element, Precision, Route, Tensor, bf16, f16,
};

use crate::Target;

/// Runs `out = 2 · einsum - out` beside the CPU, and gives the printed plan.
fn check<T: Element>(
    target: &Target,
    einsum: Einsum,
    expression: &str,
    shapes: [&[usize]; 2],
) -> String {
    let (cpu, mut random) = (Device::cpu(), StdRng::seed_from_u64(7));
    let mut tensor = |shape: &[usize]| {
        let mut sign = || f64::from(random.random_range(-1..=1));
        let period: Vec<T> = (0..10_007)
            .map(|_| T::from_complex(Complex64::new(sign(), sign())))
            .collect();
        let values: Vec<T> = period
            .into_iter()
            .cycle()
            .take(shape.iter().product())
            .collect();
        Tensor::from_slice(&cpu, shape, &values).unwrap()
    };
    let (inputs, reference) = (shapes.map(&mut tensor), Einsum::new(expression).unwrap());
    let mut expected = tensor(reference.run(&inputs).unwrap().shape());
    let [a, b, mut out] =
        [&inputs[0], &inputs[1], &expected].map(|tensor| tensor.to_device(&target.device).unwrap());
    let [alpha, beta] = [2.0, -1.0].map(|value| T::Scalar::from_complex(value.into()));
    let mut plan = einsum.plan([&a, &b]).unwrap();
    let plain = plan.run([&a, &b]).unwrap().to_vec().unwrap();
    assert!(
        plain == reference.run(&inputs).unwrap().to_vec().unwrap(),
        "{expression} in {}:\n{plan}",
        T::DTYPE
    );
    let text = plan.to_string();
    plan.run_scaled_into(alpha, [&a, &b], beta, &mut out)
        .unwrap();
    reference
        .run_scaled_into(alpha, &inputs, beta, &mut expected)
        .unwrap();
    assert!(
        out.to_vec().unwrap() == expected.to_vec().unwrap(),
        "scaled {expression} in {}:\n{plan}",
        T::DTYPE
    );
    text
}

/// Many tiles with a short sum, a long sum over few tiles, and odd extents with a batch.
fn large_kernels<T: Element>(precision: Precision) {
    let target = Target::gpu(Route::Generated);
    let cases: [(&str, [&[usize]; 2]); 3] = [
        ("aged,cbfg->fedcba", [&[24, 24, 8, 12], &[8, 16, 8, 24]]),
        ("dca,cbd->ba", [&[72, 200, 40], &[200, 48, 72]]),
        ("zikj,kzl->jzli", [&[5, 67, 37, 13], &[37, 5, 53]]),
    ];
    for (expression, shapes) in cases {
        let plan = check::<T>(
            &target,
            target.einsum(expression).precision(precision),
            expression,
            shapes,
        );
        assert!(plan.contains("generated"), "{plan}");
    }
}

macro_rules! for_each_type {
    ($($name:ident: $type:ty, $precision:ident;)+) => {
        mod gpu_large_kernels {
            use super::*;
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $name() {
                large_kernels::<$type>(Precision::$precision);
            })+
        }
    };
}

for_each_type! {
    in_f16: f16, Full;
    in_bf16: bf16, Full;
    in_f32: f32, Full;
    in_tf32: f32, Tf32;
    in_f64: f64, Full;
    in_complex64: Complex32, Full;
    in_complex_tf32: Complex32, Tf32;
    in_complex128: Complex64, Full;
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_a_tuned_plan_is_right_and_beats_cutensor_where_memory_limits() {
    let (target, expression) = (Target::gpu(Route::Auto), "zab,zbc->zac");
    let einsum = target
        .einsum(expression)
        .tune_for(Duration::from_millis(500));
    let plan = check::<f64>(&target, einsum, expression, [&[1 << 19, 4, 4]; 2]);
    assert!(plan.contains("generated"), "{plan}");
}

/// cuTENSOR 2.9 rounds this sum coarsely, so no right candidate matches its result.
#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_tuning_does_not_take_cutensors_word() {
    let (target, expression) = (Target::gpu(Route::Auto), "eacbgd,fg->efcdab");
    let einsum = target.einsum(expression).tune();
    let shapes: [&[usize]; 2] = [&[2, 2, 2, 2, 161_405, 2], &[62, 161_405]];
    let plan = check::<bf16>(&target, einsum, expression, shapes);
    assert!(plan.contains("generated"), "{plan}");
}

/// Large outputs whose rows start anywhere, one of them within a tile of several modes.
#[test]
#[ignore = "needs a GPU"]
fn gpu_outputs_with_odd_rows() {
    let target = Target::gpu(Route::Generated);
    let cases: [(&str, [&[usize]; 2]); 2] = [
        ("ik,jk->ij", [&[1409, 16], &[4099, 16]]),
        ("akb,ck->bca", [&[49, 12, 331], &[245, 12]]),
    ];
    for (expression, shapes) in cases {
        check::<bf16>(&target, target.einsum(expression), expression, shapes);
        let lowered = target.einsum(expression).precision(Precision::Tf32);
        check::<f32>(&target, lowered, expression, shapes);
    }
}

/// Each way that an input may lie, a short sum, a long one, a batch, and extents that need packing.
fn on_warpgroups<T: Element>() {
    let target = Target::gpu(Route::Generated);
    let cases: [(&str, [&[usize]; 2]); 6] = [
        ("ik,jk->ij", [&[2100, 1000], &[1900, 1000]]),
        ("ki,kj->ji", [&[1000, 2104], &[1000, 1904]]),
        ("cda,db->cba", [&[100, 168, 312], &[168, 296]]),
        ("dca,cbd->ba", [&[152, 200, 312], &[200, 296, 152]]),
        ("zik,zjk->jzi", [&[9, 700, 520], &[9, 650, 520]]),
        ("aked,ekc->dca", [&[45, 31, 37, 43], &[37, 31, 1301]]),
    ];
    let plans = cases.map(|(expression, shapes)| {
        // Only `Auto` packs, and it leaves plain products to cuTENSOR.
        let route = if expression == cases[5].0 {
            Route::Auto
        } else {
            Route::Generated
        };
        let einsum = target.einsum(expression).route(route);
        check::<T>(
            &target,
            einsum.precision(Precision::Tf32),
            expression,
            shapes,
        )
    });
    let card = target.device.cuda_stream().unwrap().device().properties();
    let count = plans
        .iter()
        .filter(|plan| plan.contains("warpgroups"))
        .count();
    assert!(
        count >= 4 || card.compute_capability != (9, 0),
        "{plans:#?}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_products_on_warpgroups() {
    on_warpgroups::<f16>();
    on_warpgroups::<bf16>();
    on_warpgroups::<f32>();
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_a_large_scrambled_product_goes_through_matrices() {
    let (target, expression) = (Target::gpu(Route::Auto), "fbea,cedf->dcba");
    let einsum = target.einsum(expression).precision(Precision::Tf32);
    let plan = check::<f32>(
        &target,
        einsum,
        expression,
        [&[55, 57, 53, 56], &[58, 53, 59, 55]],
    );
    let card = target.device.cuda_stream().unwrap().device().properties();
    assert!(
        plan.contains("permutation(s)") || card.compute_capability.0 != 9,
        "{plan}"
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_more_than_two_to_the_31_elements() {
    const ROWS: usize = (1 << 26) + 3;
    let target = Target::gpu(Route::Generated);
    let numbers = |count: usize, period: usize| {
        (0..count)
            .map(|index| f16::from_f32((index % period) as f32))
            .collect::<Vec<_>>()
    };
    let (x, y) = (
        target.tensor(&[ROWS], &numbers(ROWS, 7)),
        target.tensor(&[40], &numbers(40, 3)),
    );
    let run =
        |expression, operands: &[&Tensor<f16>]| target.einsum(expression).run(operands).unwrap();
    let outer = run("i,k->ik", &[&x, &y]);
    // The last column of `y` is 0 and the one before it 2; they sum to 39.
    let results = [
        (run("ik->ki", &[&outer]), 1, 38, 2.0),
        (
            run("ik,kj->ij", &[&outer, &target.filled(&[40, 40], f16::ONE)]),
            0,
            39,
            39.0,
        ),
        (
            run("ik->i", &[&outer]).reshape([ROWS, 1]).unwrap(),
            0,
            0,
            39.0,
        ),
    ];
    for (result, axis, other, factor) in results {
        for start in [0, ROWS / 2, ROWS - 100] {
            let found = result
                .view()
                .slice(axis, start..start + 100, 1)
                .unwrap()
                .select(1 - axis, other)
                .unwrap();
            let expected: Vec<_> = (start..start + 100)
                .map(|row| f16::from_f32((row % 7) as f32 * factor))
                .collect();
            assert_eq!(
                found.to_vec().unwrap(),
                expected,
                "from row {start} of {:?}",
                result.shape()
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_cutensor_computes_what_its_default_plan_refuses() {
    let (target, expression) = (Target::gpu(Route::Cutensor), "aebd,ce->dcba");
    check::<bf16>(
        &target,
        target.einsum(expression),
        expression,
        [&[72; 4], &[24, 72]],
    );
}
