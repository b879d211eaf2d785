//! The memory of a network, known without its tensors.

use tensor_ops::{DType, Device, Einsum, Error, MemoryPlan, Order, Result, TensorNetwork};

use crate::{network, operands, random_network};

fn plan(network: &TensorNetwork, limit: Option<usize>) -> Result<MemoryPlan> {
    let limited = |einsum| limit.into_iter().fold(einsum, Einsum::memory_limit);
    (network.clone().with(limited)).plan_memory(&Device::cpu(), DType::F64)
}

#[test]
fn the_peak_is_that_of_a_real_plan() {
    for seed in 0..12 {
        let network = random_network(seed, 1 + seed as usize, 12);
        let real = network.einsum().plan(operands(&network)).unwrap();
        let shapes = network
            .shapes()
            .iter()
            .map(Vec::as_slice)
            .chain([real.output_shape()]);
        let elements: usize = shapes.map(|shape| shape.iter().product::<usize>()).sum();
        let planned = plan(&network, None).unwrap();
        assert_eq!(planned.info.path(), real.path());
        assert_eq!(
            planned.peak_bytes,
            Some(8 * elements + real.scratch_bytes())
        );
    }
}

#[test]
fn a_limit_is_kept_or_the_least_is_given() {
    let shapes = [&[100_000, 100][..], &[20, 100, 100], &[100_000, 100]];
    let network = TensorNetwork::new(Einsum::new("ab,cbe,ae->ac").unwrap(), shapes).unwrap();
    let whole = plan(&network, None).unwrap();
    assert!(whole.peak_bytes > Some(1_600_000_000) && whole.slices == 1);

    let sliced = plan(&network, Some(256 << 20)).unwrap();
    assert!(sliced.peak_bytes.unwrap() <= 256 << 20);
    assert!((18..=20).contains(&sliced.slices), "{}", sliced.slices);
    assert_eq!(sliced.info.log10_flops(), whole.info.log10_flops());

    let Err(Error::MemoryLimit { least, .. }) = plan(&network, Some(1 << 20)) else {
        panic!("the operands alone take more");
    };
    // A wider slice may take another kernel, whose workspace is a little smaller.
    let peak = plan(&network, Some(least)).unwrap().peak_bytes.unwrap();
    assert!((least - 1024..=least).contains(&peak), "{peak} of {least}");
    assert!(plan(&network, Some(least - 1)).is_err());
}

#[test]
fn slicing_brings_an_unaddressable_network_into_range() {
    // Along this path the two intermediates have 2⁶⁴ elements each.
    let inputs = [vec![0, 1], vec![2, 3], vec![0, 2], vec![1, 3]];
    let path = Order::Path(vec![vec![0, 1]; 3]);
    let ring = network(&inputs, &[], |_| 1 << 16).with(|einsum| einsum.order(path));
    let whole = plan(&ring, None).unwrap();
    assert_eq!(whole.peak_bytes, None);
    assert!((whole.log2_peak_bytes - 68.0).abs() < 1e-6);
    let sliced = plan(&ring, Some(1 << 40)).unwrap();
    assert!(sliced.peak_bytes.unwrap() <= 1 << 40 && sliced.slices >= 1 << 28);
}

#[test]
fn an_empty_axis_is_planned_like_any_other() {
    let inputs = [vec![0, 1], vec![1, 2], vec![2, 3]];
    let empty = network(&inputs, &[0, 3], |label| if label == 1 { 0 } else { 4 });
    let whole = plan(&empty, None).unwrap();
    assert_eq!(whole.info.steps().len(), 2);
    let Err(Error::MemoryLimit { least, .. }) = plan(&empty, Some(1)) else {
        panic!("one operand and the result are not empty");
    };
    assert!(least >= 256 && Some(least) <= whole.peak_bytes);
}

#[test]
fn the_least_limit_of_a_search_does_when_it_is_given() {
    let shapes = [&[30][..], &[2, 64, 2], &[64, 64], &[2, 30], &[30, 64]];
    let known = TensorNetwork::new(Einsum::new("b,dah,ag,df,cg->").unwrap(), shapes).unwrap();
    for network in (0..40)
        .map(|seed| random_network(seed, 5, 30))
        .chain([known])
    {
        let network = network.with(|einsum| einsum.order(crate::search(0, 100)));
        let Err(Error::MemoryLimit { least, .. }) = plan(&network, Some(1)) else {
            panic!("the operands alone take more");
        };
        assert!(plan(&network, Some(least)).unwrap().peak_bytes <= Some(least));
    }
}
