//! `--check`: compares a result with the CPU's in double precision.

use anyhow::{Result, ensure};
use tensor_ops::{Complex64, DType, Device, Einsum, Element, Precision, Tensor, bf16, f16};

use crate::array::Array;
use crate::output::note;

pub(crate) fn against_cpu<T: Element>(
    einsum: &Einsum,
    operands: &[Array<T>],
    result: &Array<T>,
    precision: Precision,
) -> Result<()> {
    if T::DTYPE.is_complex() {
        compare::<T, Complex64>(einsum, operands, result, precision)
    } else {
        compare::<T, f64>(einsum, operands, result, precision)
    }
}

fn compare<T: Element, Wide: Element>(
    einsum: &Einsum,
    operands: &[Array<T>],
    result: &Array<T>,
    precision: Precision,
) -> Result<()> {
    let expected: Vec<Wide> = on_cpu(einsum, operands, |value| value)?;
    let (len, mut finite) = (expected.len(), 0);
    let (mut error, mut scale) = (0.0_f64, 0.0_f64);
    for (found, exact) in result.values().to_vec()?.into_iter().zip(expected) {
        let (found, exact) = (found.to_complex(), exact.to_complex());
        let expected = T::from_complex(exact).to_complex();
        // Where the reference is not finite, the order of a sum decides between NaN and an infinity.
        let agree = |found: f64, expected: f64| {
            expected.is_finite() || found == expected || !exact.is_finite() && found != -expected
        };
        if found.is_finite() && expected.is_finite() {
            error = error.max((found - expected).norm());
            scale = scale.max(expected.norm().min(f64::MAX));
            finite += 1;
        } else if found.is_finite()
            || expected.is_finite()
            || !(agree(found.re, expected.re) && agree(found.im, expected.im))
        {
            error = f64::INFINITY;
        }
    }
    ensure!(
        finite > 0 || len == 0,
        "check failed: it compared nothing finite, since each element is infinite or NaN in {} or on the CPU",
        T::DTYPE
    );

    let tolerance = tolerance(T::DTYPE, precision) * operands.len() as f64;
    if error > tolerance * scale {
        // Where terms cancel, rounding errors go with the size of the terms, not of their sum.
        let squares: Vec<f64> = on_cpu(einsum, operands, |value| value.norm_sqr().into())?;
        scale = squares
            .into_iter()
            .map(f64::sqrt)
            .filter(|size| size.is_finite())
            .fold(scale, f64::max);
    }
    let relative = if error == 0.0 { 0.0 } else { error / scale };
    let mut summary =
        format!("relative difference from the CPU {relative:.1e}, allowed {tolerance:.1e}");
    if finite < len {
        summary += &format!(", over the {finite} of {len} elements that are finite");
    }
    ensure!(relative <= tolerance, "check failed: {summary}");
    note(format_args!("check passed: {summary}"));
    Ok(())
}

/// The einsum of the operands, after `change` is applied to every element.
fn on_cpu<T: Element, Wide: Element>(
    einsum: &Einsum,
    operands: &[Array<T>],
    change: fn(Complex64) -> Complex64,
) -> Result<Vec<Wide>> {
    let mut copies = Vec::new();
    for operand in operands {
        let mut given = operand.values().to_vec()?.into_iter();
        let values = Tensor::from_fn(&Device::cpu(), operand.values().shape(), |_| {
            Wide::from_complex(change(given.next().map_or(Complex64::ZERO, T::to_complex)))
        })?;
        copies.push(operand.with_values(values)?);
    }
    let result = Array::computed(&mut einsum.plan(Array::operands(&copies))?, &copies)?;
    Ok(result.values().to_vec()?)
}

/// The relative error allowed for each operand.
fn tolerance(dtype: DType, precision: Precision) -> f64 {
    let rounding = match (dtype, precision) {
        (DType::Bf16, _) | (_, Precision::Bf16) => bf16::EPSILON.to_f64(),
        (DType::F16, _) | (_, Precision::Tf32 | Precision::F16) => f16::EPSILON.to_f64(),
        _ => 0.0,
    };
    let summing = match dtype {
        DType::F64 | DType::C128 => f64::EPSILON,
        _ => f32::EPSILON.into(),
    };
    2.0 * rounding + 256.0 * summing
}
