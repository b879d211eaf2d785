//! Reusable plans, and the cache behind one-shot calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tensor_ops::{
    Complex64, Device, Einsum, EinsumPlan, Error, Tensor, TensorView, TensorViewMut, einsum,
};

use crate::Target;

crate::on_every_target!(
    a_plan_follows_its_operands,
    a_plan_follows_its_scale_factors,
    conjugation_is_part_of_the_key,
    a_plan_describes_itself,
    tuning_reports_progress_and_leaves_the_output_alone,
);

fn a_plan_follows_its_operands(target: &Target) {
    let buffer = target.tensor(&[5], &[1.0_f32, 2.0, 3.0, 4.0, 5.0]);
    let view = |strides, offset| buffer.as_strided([2, 2], strides, offset).unwrap();
    let mut plan = target
        .einsum("ij,jk->ik")
        .plan([view([2, 1], 0), view([2, 1], 0)])
        .unwrap();
    let layouts = [
        ([2, 1], 0, [7.0, 10.0, 15.0, 22.0]),
        ([2, 1], 1, [16.0, 21.0, 28.0, 37.0]),
        ([1, 2], 0, [7.0, 15.0, 10.0, 22.0]),
    ];
    for (strides, offset, expected) in layouts.iter().cycle().take(6) {
        let a = view(*strides, *offset);
        assert_eq!(plan.run([&a, &a]).unwrap().to_vec().unwrap(), expected);
    }

    let longer = target.filled(&[2, 3], 0.0);
    let error = plan.run([view([2, 1], 0), longer.view()]).unwrap_err();
    assert_eq!(
        error.to_string(),
        "operand 1 has shape [2, 3], but the plan is for [2, 2]"
    );
    assert!(matches!(
        plan.run([view([2, 1], 0)]),
        Err(Error::OperandCount {
            expected: 2,
            found: 1,
            ..
        })
    ));
}

fn a_plan_follows_its_scale_factors(target: &Target) {
    let x = target.tensor(&[2], &[1.0, 2.0]);
    let mut out = target.filled(&[2], f64::NAN);
    let mut plan = target.einsum("i->i").plan([&x]).unwrap();
    let runs = [
        (1.0, 0.0, [1.0, 2.0]),
        (2.0, 1.0, [3.0, 6.0]),
        (3.0, -2.0, [-3.0, -6.0]),
        (5.0, 0.0, [5.0, 10.0]),
        (1.0, 0.0, [1.0, 2.0]),
    ];
    for (alpha, beta, expected) in runs {
        plan.run_scaled_into(alpha, [&x], beta, &mut out).unwrap();
        assert_eq!(out.to_vec().unwrap(), expected);
    }
}

fn conjugation_is_part_of_the_key(target: &Target) {
    let x = target.filled(&[2], Complex64::I);
    let mut plan = target.einsum("i,i").plan([&x, &x]).unwrap();
    for (left, expected) in [(x.view(), -2.0), (x.view().conj(), 2.0)] {
        let operands = [left, x.view()];
        assert_eq!(
            plan.run(&operands).unwrap().to_vec().unwrap(),
            [expected.into()]
        );
        assert_eq!(target.values("i,i", &operands), [expected.into()]);
    }
}

fn a_plan_describes_itself(target: &Target) {
    let (a, x) = (target.filled(&[50, 50], 1.0), target.filled(&[50], 1.0));
    let plan = target.einsum("ab,bc,c->a").plan([&a, &a, &x]).unwrap();
    assert_eq!(plan.path(), [[1, 2], [0, 1]]);
    assert_eq!(plan.flops(), 10_000.0);
    assert_eq!(plan.output_shape(), [50]);
    assert!(plan.scratch_bytes() >= 400);
    let text = plan.to_string();
    assert!(
        ["bc,c->b", "ab,b->a", "5.00e3", "route"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

fn tuning_reports_progress_and_leaves_the_output_alone(target: &Target) {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&reports);
    let einsum = target
        .einsum("ij,jk->ik")
        .tune_for(Duration::from_millis(100));
    let einsum = einsum.on_planning(move |fraction| seen.lock().unwrap().push(fraction));
    let (a, mut out) = (target.filled(&[48, 48], 1.0), target.filled(&[48, 48], 1.0));
    einsum
        .run_scaled_into(1.0, [&a, &a], 1.0, &mut out)
        .unwrap();
    assert_eq!(out.to_vec().unwrap(), [49.0; 48 * 48]);
    let reports = reports.lock().unwrap();
    assert!(
        reports.is_sorted() && reports.last() == Some(&1.0),
        "{reports:?}"
    );
}

#[test]
fn dead_intermediates_give_up_their_memory() {
    let target = Target::cpu();
    let (a, x) = (target.filled(&[64, 64], 0.0), target.filled(&[64], 0.0));
    let scratch = |matrices: usize| {
        let labels = (0..matrices)
            .map(|i| vec![i, i + 1])
            .chain([vec![matrices]]);
        let operands = [vec![&a; matrices], vec![&x]].concat();
        Einsum::from_labels(labels, None)
            .unwrap()
            .plan(operands)
            .unwrap()
            .scratch_bytes()
    };
    assert_eq!(scratch(40), scratch(4));
}

#[test]
fn a_large_lone_sum_is_taken_first() {
    let target = Target::cpu();
    let operands = [
        target.filled(&[20, 20, 100], 0.0),
        target.filled(&[20, 20], 0.0),
    ];
    assert_eq!(
        target.einsum("ijx,jk->ik").plan(operands).unwrap().flops(),
        40_000.0 + 16_000.0
    );
}

#[test]
fn the_cache_counts_bytes_and_keeps_many_small_plans() {
    let device = Device::cpu().new_stream().unwrap();
    for n in 0..1100 {
        einsum("ij->i", [Tensor::<f32>::zeros(&device, [0, n]).unwrap()]).unwrap();
    }
    let stats = device.cache_statistics();
    assert_eq!(
        (stats.misses, stats.entries, stats.evictions),
        (1100, 1100, 0)
    );
    assert!((1100 * 100..1100 * 10_000).contains(&stats.bytes));
}

#[test]
fn public_types_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Error, Einsum, EinsumPlan<f32>)>();
    shareable::<(Tensor<f32>, TensorView<'_, f32>, TensorViewMut<'_, f32>)>();
}
