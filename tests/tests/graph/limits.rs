//! Memory limits, slices, constants, progress and cancellation.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use tensor_ops::{Device, Einsum, Element, Error, Order, Tensor, TensorView, f16};

use crate::{assert_close, random};

crate::on_both!(
    heavy_every_limit_gives_the_same_result,
    ranges_of_slices_add_up,
    constants_are_contracted_once,
    a_changed_constant_is_contracted_again,
    a_run_reports_progress_and_can_be_cancelled,
    half_precision_slices_are_summed_in_f32,
    padded_intermediates_give_the_same_result,
    heavy_the_peak_is_known_and_kept,
);

/// Along this path the first product is much larger than any operand.
fn wasteful(expression: &str) -> Einsum {
    Einsum::new(expression)
        .unwrap()
        .order(Order::Path(vec![vec![0, 1], vec![0, 2], vec![0, 1]]))
}

fn least_limit<T: Element>(einsum: &Einsum, operands: &[TensorView<'_, T>]) -> usize {
    match einsum.clone().memory_limit(0).plan(operands) {
        Err(Error::MemoryLimit {
            limit: 0, least, ..
        }) => least,
        other => panic!("{other:?}"),
    }
}

fn ring(device: &Device) -> [Tensor<f64>; 4] {
    [&[37, 3][..], &[3, 41], &[41, 2], &[2, 37, 5]]
        .map(|shape| random(device, shape, shape[0] as u64))
}

fn heavy_every_limit_gives_the_same_result(device: &Device) {
    let [a, b, c, d] = ring(device);
    let square = random(device, &[37, 37, 3], 9);
    let flipped = [
        a.view().reverse(0),
        b.view().reverse(1),
        c.view().slice(0, ..1, 1),
    ]
    .map(Result::unwrap);
    let cases = [
        ("ab,bc,cd,dae->e", [a.view(), b.view(), c.view(), d.view()]),
        (
            "ab,bc,cd,dae->cea",
            [
                flipped[0].clone(),
                flipped[1].clone(),
                flipped[2].clone(),
                d.view(),
            ],
        ),
        (
            "aab,bc,cd,dae->aea",
            [square.view(), b.view(), c.view(), d.view()],
        ),
    ];
    for (expression, operands) in cases {
        let einsum = wasteful(expression);
        let mut whole = einsum.plan(&operands).unwrap();
        let mut expected = random(device, whole.output_shape(), 0);
        whole
            .run_scaled_into(2.0, &operands, -3.0, &mut expected)
            .unwrap();
        let least = least_limit(&einsum, &operands);
        assert!(
            least < whole.peak_bytes()
                && einsum
                    .clone()
                    .memory_limit(least - 1)
                    .plan(&operands)
                    .is_err()
        );
        for eighths in [0, 1, 3, 7, 80] {
            let limit = least + (whole.peak_bytes() - least) * eighths / 8;
            let limited = einsum.clone().memory_limit(limit);
            let mut plan = limited.plan(&operands).unwrap();
            let [mut planned, mut one_shot] =
                [(); 2].map(|()| random(device, whole.output_shape(), 0));
            plan.run_scaled_into(2.0, &operands, -3.0, &mut planned)
                .unwrap();
            limited
                .run_scaled_into(2.0, &operands, -3.0, &mut one_shot)
                .unwrap();
            assert!(
                plan.peak_bytes() <= limit && (eighths > 0 || plan.slices() > 1),
                "{plan}"
            );
            for out in [planned, one_shot] {
                assert_close(
                    &out.to_vec().unwrap(),
                    &expected.to_vec().unwrap(),
                    &plan.to_string(),
                );
            }
        }
    }
}

fn sliced_ring(operands: &[Tensor<f64>; 4]) -> Einsum {
    let einsum = wasteful("ab,bc,cd,dae->e");
    let least = least_limit(&einsum, &operands.each_ref().map(Tensor::view));
    einsum.memory_limit(least + 2000)
}

fn ranges_of_slices_add_up(device: &Device) {
    let operands = ring(device);
    let mut plan = sliced_ring(&operands).plan(&operands).unwrap();
    let (count, mut sum, mut out) = (plan.slices(), [0.0; 5], random(device, &[5], 0));
    for range in [2..count, 1..1, 0..2] {
        plan.run_slices_into(range, &operands, &mut out).unwrap();
        sum.iter_mut()
            .zip(out.to_vec().unwrap())
            .for_each(|(sum, part)| *sum += part);
    }
    assert_close(
        &sum,
        &wasteful("ab,bc,cd,dae->e")
            .run(&operands)
            .unwrap()
            .to_vec()
            .unwrap(),
        "the ranges",
    );
    assert!(
        plan.run_slices_into(0..count + 1, &operands, &mut out)
            .is_err()
    );
}

fn constants_are_contracted_once(device: &Device) {
    let (einsum, mut operands) = (wasteful("ab,bc,cd,dae->e"), ring(device));
    let mut plan = einsum.clone().constants([0, 1]).plan(&operands).unwrap();
    assert_eq!(
        einsum.plan(&operands).unwrap().flops() - plan.flops(),
        2.0 * 37.0 * 3.0 * 41.0
    );
    plan.run(&operands).unwrap();
    for seed in 0..3 {
        operands[2] = random(device, &[41, 2], seed);
        let expected = einsum.run(&operands).unwrap().to_vec().unwrap();
        assert_close(
            &plan.run(&operands).unwrap().to_vec().unwrap(),
            &expected,
            "constants",
        );
    }
    assert!(einsum.constants([4]).plan(&operands).is_err());
}

fn a_changed_constant_is_contracted_again(device: &Device) {
    let (einsum, mut operands) = (wasteful("ab,bc,cd,dae->e"), ring(device));
    let marked = einsum.clone().constants([0, 1]);
    let peak = marked.plan(&operands).unwrap().peak_bytes();
    let stack = random::<f64>(device, &[64, 37, 3], 9);
    for marked in [marked.clone(), marked.memory_limit(peak - 1)] {
        let mut plan = marked.plan(&operands).unwrap();
        let mut check = |operands: &[Tensor<f64>], first: Option<TensorView<'_, f64>>, what| {
            let mut views = Vec::from_iter(operands.iter().map(Tensor::view));
            views.splice(..first.iter().len(), first);
            let expected = einsum.run(&views).unwrap().to_vec().unwrap();
            for _ in 0..3 {
                assert_close(
                    &plan.run(&views).unwrap().to_vec().unwrap(),
                    &expected,
                    what,
                );
            }
        };
        check(&operands, None, "the first run");
        operands[0] = random(device, &[37, 3], 7);
        check(&operands, None, "another tensor");
        operands[1].update(|x| x * 2.0).unwrap();
        check(&operands, None, "a formula in place");
        operands[0].copy_from_slice(&[0.5; 111]).unwrap();
        check(&operands, None, "a copy from the host");
        for start in [0, 32] {
            let part = stack.view().slice(0, start..start + 1, 1).unwrap();
            check(
                &operands,
                Some(part.reshape([37, 3]).unwrap()),
                "another part of one tensor",
            );
        }
        if device.is_cpu() {
            let mut own = [0.0; 111];
            for value in [1.0, 2.0] {
                own.fill(value);
                let view = TensorView::from_slice([37, 3], &own).unwrap();
                check(&operands, Some(view), "a caller's memory");
            }
        }
    }
}

#[test]
fn an_unchanged_constant_is_not_contracted_again() {
    // The first step is long enough for a report of progress to follow it.
    let shapes: [&[usize]; 3] = [&[2400, 2400], &[2400], &[2400]];
    let mut operands = shapes.map(|shape| Tensor::<f64>::zeros(&Device::cpu(), shape).unwrap());
    let (sender, reports) = std::sync::mpsc::channel();
    let einsum = Einsum::new("ab,b,a->")
        .unwrap()
        .order(Order::Path(vec![vec![0, 1]; 2]));
    let einsum = einsum.constants([0, 1]).watch(move |done| {
        sender.send(done).unwrap();
        ControlFlow::Continue(())
    });
    let mut plan = einsum.plan(&operands).unwrap();
    for (written, steps) in [(2, 2), (2, 1), (1, 2), (2, 1)] {
        operands[written].copy_from_slice(&[1.0; 2400]).unwrap();
        plan.run(&operands).unwrap();
        assert_eq!(reports.try_iter().count(), steps);
    }
}

fn a_run_reports_progress_and_can_be_cancelled(device: &Device) {
    let operands = ring(device);
    for stop_at in [2.0, 0.5] {
        let reports = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&reports);
        let einsum = sliced_ring(&operands).watch(move |done| {
            seen.lock().unwrap().push(done);
            if done < stop_at {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        let outcome = einsum.run(&operands);
        let reports = reports.lock().unwrap();
        assert!(reports.is_sorted() && reports.len() > 1, "{reports:?}");
        assert_eq!(matches!(outcome, Err(Error::Cancelled)), stop_at < 1.0);
        assert_eq!(reports.last() == Some(&1.0), stop_at > 1.0);
    }
}

fn half_precision_slices_are_summed_in_f32(device: &Device) {
    let filled =
        |n, value| Tensor::from_slice(device, [n], &vec![f16::from_f32(value); n]).unwrap();
    let tensors = [
        filled(1536, 1.0),
        filled(512, 1.0 / 512.0),
        filled(512, 1.0),
        filled(1536, 1.0),
    ];
    let (einsum, operands) = (wasteful("a,b,b,a->"), tensors.each_ref().map(Tensor::view));
    let limit = least_limit(&einsum, &operands) + 2000;
    let mut plan = einsum.memory_limit(limit).plan(&operands).unwrap();
    assert!(plan.slices() > 100, "{plan}");
    let sum = plan.run(&operands).unwrap().to_vec().unwrap()[0].to_f32();
    assert!((sum - 1536.0).abs() <= 1.0, "{sum}\n{plan}");
}

fn padded_intermediates_give_the_same_result(device: &Device) {
    let [a, b, c] = [[33, 27], [27, 35], [35, 29]].map(|shape| random::<f64>(device, &shape, 1));
    let product = tensor_ops::einsum("ij,jk", [&a, &b]).unwrap();
    let expected = tensor_ops::einsum("ik,kl", [&product, &c])
        .unwrap()
        .to_vec()
        .unwrap();
    let chain = Einsum::new("ij,jk,kl")
        .unwrap()
        .order(Order::Path(vec![vec![0, 1]; 2]));
    assert_close(
        &chain.run([&a, &b, &c]).unwrap().to_vec().unwrap(),
        &expected,
        "the chain",
    );
}

fn heavy_the_peak_is_known_and_kept(device: &Device) {
    let ones = |shape: &[usize]| {
        Tensor::from_slice(device, shape, &vec![1.0; shape.iter().product()]).unwrap()
    };
    let operands = [
        ones(&[100_000, 100]),
        ones(&[20, 100, 100]),
        ones(&[100_000, 100]),
    ];
    let mut plan = Einsum::new("ab,cbe,ae->ac")
        .unwrap()
        .memory_limit(256 << 20)
        .plan(&operands)
        .unwrap();
    assert!(
        plan.peak_bytes() <= 256 << 20 && plan.slices() > 1,
        "{plan}"
    );
    // In a debug build, the CPU would take minutes over all the slices.
    let slices = if device.is_cpu() {
        plan.slices() - 1
    } else {
        0
    }..plan.slices();
    let mut out = ones(&[100_000, 20]);
    plan.run_slices_into(slices, &operands, &mut out).unwrap();
    let values = out.to_vec().unwrap();
    let computed = &values[if device.is_cpu() {
        values.len() - 20
    } else {
        0
    }..];
    assert!(computed.iter().all(|&value| value == 10_000.0), "{plan}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_a_tuned_network_gives_the_same_result() {
    let chain = Einsum::from_labels((0..6).map(|i| [i, i + 1]), None).unwrap();
    let operands = |device: &Device| {
        Vec::from_iter((0..6).map(|i| random::<f64>(device, &[20 + i, 21 + i], 1)))
    };
    let (expected, on_gpu) = (
        chain.run(operands(&Device::cpu())).unwrap(),
        operands(&Device::cuda(0).unwrap()),
    );
    let mut plan = chain
        .tune_for(std::time::Duration::from_millis(100))
        .plan(&on_gpu)
        .unwrap();
    assert_close(
        &plan.run(&on_gpu).unwrap().to_vec().unwrap(),
        &expected.to_vec().unwrap(),
        &plan.to_string(),
    );
}
