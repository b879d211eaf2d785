//! FP8: casts against the formats' definitions, and contractions against a plain einsum in f64.

use tensor_ops::graph::Graph;
use tensor_ops::{
    Device, Einsum, F8E4M3, F8E5M2, Fp8, Fp8Sum, Result, SparseMatrix, Tensor, bf16, concatenate,
    einsum, norm,
};

use crate::{assert_refused, tensor};

crate::on_every_device!(
    casts_round_to_even_and_saturate,
    formulas_keep_their_digits,
    contractions_take_scales,
    other_work_is_refused
);

/// The format has `mantissa` bits after the point, and `finite` codes without a sign that are finite.
fn casts<T: Fp8 + bytemuck::Pod>(device: &Device, mantissa: u8, finite: u8) -> Result<()> {
    let value = |code: u8| {
        let (exponent, fraction) = (
            i32::from(code >> mantissa),
            f64::from(code % (1 << mantissa)) / f64::from(1 << mantissa),
        );
        (f64::from(exponent > 0) + fraction)
            * 2_f64.powi(exponent.max(1) + 1 - (1 << (6 - mantissa)))
    };
    let mut cases = vec![(1e-300, 0), (1e30, finite - 1), (1e300, finite - 1)];
    for code in 0..finite - 1 {
        let middle = (value(code) + value(code + 1)) / 2.0;
        cases.extend([
            (value(code + 1), code + 1),
            (middle, code + code % 2),
            (middle.next_down(), code),
            (middle.next_up(), code + 1),
        ]);
    }
    let (given, codes): (Vec<_>, Vec<_>) = cases
        .into_iter()
        .flat_map(|(x, code)| [(x, code), (-x, code | 0x80)])
        .unzip();
    let small = tensor(device, &[given.len()], &given).cast::<T>().eval()?;
    assert_eq!(bytemuck::cast_slice::<T, u8>(&small.to_vec()?), codes);
    let exact = Vec::from_iter(
        codes
            .iter()
            .zip(&given)
            .map(|(code, &sign)| value(code & 0x7f).copysign(sign) as f32),
    );
    assert_eq!(small.cast::<f32>().eval()?.to_vec()?, exact);
    let again = tensor(device, &[exact.len()], &exact).cast::<T>().eval()?;
    assert_eq!(bytemuck::cast_slice::<T, u8>(&again.to_vec()?), codes);
    let lost = tensor(device, &[1], &[f32::NAN]).cast::<T>().eval()?;
    assert!(lost.cast::<f32>().eval()?.item()?.is_nan());
    let whole = tensor(device, &[2], &[-3, 7]).cast::<T>().eval()?;
    assert_eq!(whole.cast::<i32>().eval()?.to_vec()?, [-3, 7]);
    Ok(())
}

fn casts_round_to_even_and_saturate(device: &Device) -> Result<()> {
    let ends = tensor(
        device,
        &[2, 2],
        &[f32::INFINITY, 1.0, -1e9, f32::NEG_INFINITY],
    );
    let (short, long) = (ends.cast::<F8E4M3>().eval()?, ends.cast::<F8E5M2>().eval()?);
    assert_eq!(
        short.cast::<f32>().eval()?.to_vec()?,
        [448.0, 1.0, -448.0, -448.0]
    );
    let moved = long.permute([1, 0])?.to_tensor()?.cast::<f32>().eval()?;
    assert_eq!(
        moved.to_vec()?,
        [f32::INFINITY, -57_344.0, 1.0, f32::NEG_INFINITY]
    );
    casts::<F8E4M3>(device, 3, 0x7f)?;
    casts::<F8E5M2>(device, 2, 0x7c)
}

fn formulas_keep_their_digits(device: &Device) -> Result<()> {
    let x = tensor(device, &[2, 2], &[1.0, 2.0, 3.0, 64.0])
        .cast::<F8E4M3>()
        .eval()?;
    let wide = |x: Tensor<F8E4M3>| x.cast::<f32>().eval()?.to_vec();
    assert_eq!(
        wide((&x * 1000.0 / 4000.0).eval()?)?,
        [0.25, 0.5, 0.75, 16.0]
    );
    assert_eq!(wide(x.max(0)?)?, [3.0, 64.0]);
    let both = concatenate((x.permute([1, 0])?, &x), 0)?;
    assert_eq!(wide(both)?, [1.0, 3.0, 2.0, 64.0, 1.0, 2.0, 3.0, 64.0]);
    Ok(())
}

/// Gives the printed plan.
fn contraction<A: Fp8, B: Fp8, T: Fp8Sum>(
    device: &Device,
    expression: &str,
    shapes: [&[usize]; 2],
    tolerance: f64,
) -> Result<String> {
    let random = |place: usize| Tensor::<f32>::random_normal(device, shapes[place], place as u64);
    let (a, b, own) = (
        random(0)?.cast::<A>().eval()?,
        random(1)?.cast::<B>().eval()?,
        Einsum::new(expression)?,
    );
    let exact = (own.run([a.cast::<f64>().eval()?, b.cast().eval()?])? * 0.75).eval()?;
    let (mut plan, mut planned) = (
        own.plan_fp8(&a, &b)?,
        Tensor::full(device, exact.shape(), T::from_complex(f64::NAN.into()))?,
    );
    plan.run_into((&a, 0.25), (&b, 3.0), &mut planned)?;
    for found in [own.run_fp8::<T>((&a, 1.5e20), (&b, 0.5e-20))?, planned] {
        let error = norm(found.cast::<f64>() - &exact)?.item()?;
        assert!(
            error <= tolerance * norm(&exact)?.item()?,
            "{error:e} in {plan}"
        );
    }
    Ok(plan.to_string())
}

fn contractions_take_scales(device: &Device) -> Result<()> {
    let cases: [(&str, [&[usize]; 2]); 5] = [
        ("ik,jk->ij", [&[3, 1], &[2, 1]]),
        ("ik,kj->ij", [&[3, 0], &[0, 2]]),
        ("kzi,jkz->zji", [&[67, 3, 35], &[41, 67, 3]]),
        ("iik,jl->kj", [&[4, 4, 30], &[40, 900]]),
        ("i,i->", [&[50_000], &[50_000]]),
    ];
    for (expression, shapes) in cases {
        contraction::<F8E4M3, F8E5M2, f32>(device, expression, shapes, 4e-4)?;
        contraction::<F8E5M2, F8E4M3, bf16>(device, expression, shapes, 6e-3)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_long_sums_on_hopper_keep_their_bits() -> Result<()> {
    let device = Device::cuda(0)?.new_stream()?;
    let is_hopper = device
        .cuda_stream()
        .unwrap()
        .device()
        .properties()
        .compute_capability
        == (9, 0);
    let plans = [
        contraction::<F8E4M3, F8E4M3, f32>(
            &device,
            "ik,jk->ij",
            [&[2100, 16_400], &[1500, 16_400]],
            3e-4,
        )?,
        contraction::<F8E5M2, F8E4M3, bf16>(
            &device,
            "kai,jk->ija",
            [&[1001, 37, 53], &[997, 1001]],
            3e-3,
        )?,
    ];
    assert!(
        plans
            .iter()
            .all(|plan| plan.contains("warpgroups") == is_hopper),
        "{plans:?}"
    );
    Ok(())
}

fn other_work_is_refused(device: &Device) -> Result<()> {
    let x = tensor(device, &[2], &[F8E4M3::from_f32(1.0); 2]);
    assert_refused(einsum("i,i", [&x, &x]), "run_fp8");
    assert_refused(x.sum(..), "does not take f8e4m3");
    assert_refused(
        Einsum::new("i,i")?.run_fp8::<f32>((&x, 1e-23), (&x, 1e-23)),
        "scales",
    );
    assert_refused(x.cumsum(0), "does not take f8e4m3");
    assert_refused(
        Tensor::<F8E5M2>::random_normal(device, [2], 0),
        "does not take f8e5m2",
    );
    assert_refused(
        SparseMatrix::from_triplets(device, [1, 1], [(0, 0, F8E4M3::from_f32(1.0))]),
        "does not take f8e4m3",
    );
    let mut graph = Graph::new();
    let given = graph.input::<f32>("x", [2])?;
    let loss = given.cast::<F8E4M3>().cast::<f32>().sum(..);
    assert_refused(graph.gradient(loss, [given]), "a gradient does not take");
    Ok(())
}
