//! Functions of elements at poles, on branch cuts, at infinities and at the ends of the range.
//!
//! The tables come from NumPy in extended precision, and for the sigmoid from mpmath.
#![allow(
    clippy::approx_constant,
    clippy::excessive_precision,
    reason = "the tables hold computed values"
)]

use std::f64::consts::PI;

use itertools::{iproduct, izip};
use num_complex::c64;
use tensor_ops::BinaryOp::{Divide, Max, Min, Power};
use tensor_ops::UnaryOp::*;
use tensor_ops::{BinaryOp, Complex32, Complex64, DType, Device, Element, Result, Tensor, UnaryOp};

crate::on_every_device!(
    complex_functions_match_the_tables,
    real_functions_keep_special_values
);

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

type Parts = [f64; 2];

#[rustfmt::skip]
const COMPLEX128: &[(UnaryOp, Parts, Parts)] = &[
    (Abs, [3e300, 4e300], [5e300, 0.0]),
    (Abs, [NAN, -INF], [INF, 0.0]),
    (AbsSquared, [INF, 0.0], [INF, 0.0]),
    (Sign, [1.2e308, -1.6e308], [0.6, -0.8]),
    (Sign, [1.5e-323, 2e-323], [0.6, 0.8]),
    (Sign, [-INF, 2.0], [-1.0, 0.0]),
    (Sign, [-0.0, 0.0], [0.0, 0.0]),
    (Reciprocal, [1e308, 1e308], [5e-309, -5e-309]),
    (Reciprocal, [0.0, 0.0], [INF, NAN]),
    (Reciprocal, [2.0, INF], [0.0, -0.0]),
    (Sqrt, [-1e20, -2000.0], [1e-07, -10000000000.0]),
    (Sqrt, [-4.0, 0.0], [0.0, 2.0]),
    (Sqrt, [-4.0, -0.0], [0.0, -2.0]),
    (Sqrt, [1.7e308, 1.7e308], [1.4325088230154573e154, 5.933645827121221e153]),
    (Sqrt, [5e-324, 5e-324], [2.4421097261308304e-162, 1.0115549693666347e-162]),
    (Sqrt, [NAN, INF], [INF, INF]),
    (Sqrt, [-INF, 1.0], [0.0, INF]),
    (Exp, [710.0, 0.0], [INF, 0.0]),
    (Exp, [710.0, 1.5], [1.5802653829857376e307, INF]),
    (Exp, [1400.0, 1e-310], [INF, 1.0286666608519861e298]),
    (Exp, [-INF, INF], [0.0, 0.0]),
    (Exp, [INF, NAN], [INF, NAN]),
    (Exp, [NAN, -0.0], [NAN, -0.0]),
    (Ln, [0.6, 0.8], [2.2204460492503132e-17, 0.9272952180016123]),
    (Ln, [1.0, 1e-10], [5.0000000000000005e-21, 1e-10]),
    (Ln, [-1.0, -0.0], [0.0, -PI]),
    (Ln, [-0.0, 0.0], [-INF, PI]),
    (Ln, [1.7e308, 1e308], [709.8754132209813, 0.5317240672588056]),
    (Ln, [5e-324, 5e-324], [-744.0934983311013, 0.7853981633974483]),
    (Sin, [1e-300, 1000.0], [9.850355570085236e133, INF]),
    (Sin, [0.0, INF], [0.0, INF]),
    (Sin, [1e22, 1.0], [-1.315014628248844, 0.6148826403284527]),
    (Cos, [1.5, 711.0], [2.1478033373565022e307, -INF]),
    (Cos, [0.0, 800.0], [INF, -0.0]),
    (Cos, [INF, 0.0], [NAN, 0.0]),
    (Tan, [1.57079632, 0.0], [147169271.76124874, 0.0]),
    (Tan, [1.57079632, 1e-09], [144049336.77095675, 21199635.99027258]),
    (Tan, [1.0, 300.0], [4.819997531428952e-261, 1.0]),
    (Tan, [2.0, -INF], [-0.0, -1.0]),
    (Sinh, [-710.5, 1.0], [-9.950300979231658e307, 1.5496675607696623e308]),
    (Sinh, [1e-200, 2.0], [-4.161468365471424e-201, 0.9092974268256817]),
    (Sinh, [0.0, INF], [0.0, NAN]),
    (Cosh, [710.5, -1.0], [9.950300979231658e307, -1.5496675607696623e308]),
    (Cosh, [-INF, 0.0], [INF, -0.0]),
    (Tanh, [1e-12, 1.57079633], [97345.49394851035, -312002378.9530541]),
    (Tanh, [-25.0, 2.0], [-1.0, -2.9193653955277604e-22]),
    (Tanh, [1e300, 1.0], [1.0, 0.0]),
    (Tanh, [INF, INF], [1.0, 0.0]),
    (Tanh, [0.0, NAN], [0.0, NAN]),
    (Sigmoid, [-720.0, 0.0], [2.0322308024e-313, 0.0]),
    (Sigmoid, [-800.0, 1.0], [0.0, 0.0]),
    (Sigmoid, [800.0, 1.0], [1.0, 0.0]),
    (Sigmoid, [0.0, PI], [0.5, 8165619676597685.0]),
    (Sigmoid, [1e-10, -9.42477796], [166128146.09740943, -1278156052.762909]),
    (Sigmoid, [-1e-17, PI], [-662357026252811.8, 8111534120932658.0]),
];

#[rustfmt::skip]
const COMPLEX64: &[(UnaryOp, Parts, Parts)] = &[
    (Sigmoid, [-100.0, 0.0], [3.8e-44, 0.0]),
    (Sigmoid, [-1e-06, 3.141592], [-717270.0, 450326.03]),
    (Sqrt, [-1e20, -2000.0], [1e-07, -1e10]),
    (Exp, [89.0, 0.0], [INF, 0.0]),
    (Exp, [89.0, 1.5], [3.1758265e37, INF]),
    (Ln, [0.6, 0.8], [2.3841858e-08, 0.9272952]),
    (Tan, [1.570796, 0.0], [3.1855608e06, 0.0]),
    (Cosh, [89.5, 1.0], [1.9996912e38, 3.1143346e38]),
    (Sign, [3e38, -3e38], [0.70710677, -0.70710677]),
    (Reciprocal, [3e38, 3e38], [1.666667e-39, -1.666667e-39]),
];

#[rustfmt::skip]
const BINARY: &[(BinaryOp, Parts, Parts, Parts)] = &[
    (Divide, [1e308, 1e308], [1e308, 1e308], [1.0, 0.0]),
    (Divide, [5e-324, 1e-323], [1.5e-323, 2e-323], [0.44, 0.08]),
    (Divide, [1e-20, 1.0], [1e-308, 3e-308], [3e307, 9.999999999999997e306]),
    (Divide, [1.0, -1.0], [-0.0, 0.0], [INF, -INF]),
    (Divide, [0.0, 0.0], [0.0, 0.0], [NAN, NAN]),
    (Divide, [1.0, 1.0], [INF, 1.0], [0.0, 0.0]),
    (Divide, [INF, 1.0], [1.0, 1.0], [INF, -INF]),
    (Power, [0.0, 0.0], [0.0, 0.0], [1.0, 0.0]),
    (Power, [NAN, NAN], [0.0, 0.0], [1.0, 0.0]),
    (Power, [0.0, 0.0], [2.0, 1.0], [0.0, 0.0]),
    (Power, [0.0, 0.0], [-1.0, 0.0], [NAN, NAN]),
    (Power, [1.0, 1.0], [2.0, 0.0], [0.0, 2.0]),
    (Power, [1.0, 1.0], [-6.0, 0.0], [-0.0, 0.125]),
    (Power, [0.0, 1.0], [99.0, 0.0], [-0.0, -1.0]),
    (Power, [-4.0, -0.0], [0.25, 1.0], [26.993264254226414, 18.502621326477826]),
    (Power, [1e308, 1e308], [0.001, 0.0], [2.033060867225602, 0.0015967625995153745]),
    (Power, [2.0, 0.0], [2000.0, 0.0], [INF, 0.0]),
    (Power, [INF, 0.0], [0.5, 0.0], [INF, NAN]),
];

fn complex([re, im]: Parts) -> Complex64 {
    c64(re, im)
}

fn vector<T: Element>(device: &Device, values: &[Complex64]) -> Result<Tensor<T>> {
    let values: Vec<T> = values.iter().map(|&z| T::from_complex(z)).collect();
    Tensor::from_slice(device, [values.len()], &values)
}

fn unary<T: Element>(device: &Device, op: UnaryOp, x: &[Complex64]) -> Result<Vec<Complex64>> {
    let result = vector::<T>(device, x)?.expr().unary(op).eval()?;
    Ok(result.to_vec()?.into_iter().map(T::to_complex).collect())
}

fn binary<T: Element>(
    device: &Device,
    op: BinaryOp,
    x: &[Complex64],
    y: &[Complex64],
) -> Result<Vec<Complex64>> {
    let (x, y) = (vector::<T>(device, x)?, vector::<T>(device, y)?);
    let result = x.expr().binary(op, &y).eval()?;
    Ok(result.to_vec()?.into_iter().map(T::to_complex).collect())
}

/// Whether each part is within `units` of rounding in `T`, relative to itself or to `floor` if that
/// is larger. NaN, infinities and the signs of zeros must be the same.
fn agree<T: Element>(found: Complex64, right: Complex64, units: f64, floor: f64) -> bool {
    let (epsilon, least_normal) = match T::DTYPE {
        DType::F32 | DType::C64 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    let part = |found: f64, right: f64| {
        if !right.is_finite() || (found == 0.0 && right == 0.0) {
            return found.to_bits() == right.to_bits() || (found.is_nan() && right.is_nan());
        }
        (found - right).abs() <= units * epsilon * right.abs().max(floor).max(least_normal)
    };
    part(found.re, right.re) && part(found.im, right.im)
}

/// The larger finite part.
fn size(z: Complex64) -> f64 {
    let finite = [z.re, z.im].into_iter().filter(|part| part.is_finite());
    finite.map(f64::abs).fold(0.0, f64::max)
}

fn check_table<T: Element>(device: &Device, table: &[(UnaryOp, Parts, Parts)]) -> Result<()> {
    for &(op, x, right) in table {
        let found = unary::<T>(device, op, &[complex(x)])?[0];
        assert!(
            agree::<T>(found, complex(right), 6.0, 0.0),
            "{op} of {x:?} in {}: {found:?}",
            T::DTYPE
        );
    }
    Ok(())
}

fn complex_functions_match_the_tables(device: &Device) -> Result<()> {
    check_table::<Complex64>(device, COMPLEX128)?;
    check_table::<Complex32>(device, COMPLEX64)?;
    for &(op, x, y, right) in BINARY {
        let found = binary::<Complex64>(device, op, &[complex(x)], &[complex(y)])?[0];
        // Whole powers of these bases are exact.
        let units = if op == Power && y[0].fract() == 0.0 {
            0.0
        } else {
            8.0
        };
        assert!(
            agree::<Complex64>(found, complex(right), units, 0.0),
            "{op} of {x:?} and {y:?}: {found:?}"
        );
    }
    Ok(())
}

fn real_functions_keep_special_values(device: &Device) -> Result<()> {
    fn check<T: Element>(device: &Device, far: f64, tiny: f64) -> Result<()> {
        let x = [NAN, -0.0, 0.0, -INF, INF, far].map(Complex64::from);
        let zeros = [Complex64::ZERO; 6];
        let of = |op| unary::<T>(device, op, &x);
        for (found, right) in [
            (of(Sigmoid)?, [NAN, 0.5, 0.5, 0.0, 1.0, tiny]),
            (of(Sign)?, [NAN, 0.0, 0.0, -1.0, 1.0, -1.0]),
            (of(Tanh)?, [NAN, -0.0, 0.0, -1.0, 1.0, -1.0]),
            (of(Relu)?, [NAN, 0.0, 0.0, 0.0, INF, 0.0]),
            (
                binary::<T>(device, Max, &zeros, &x)?,
                [NAN, -0.0, 0.0, 0.0, INF, 0.0],
            ),
            (
                binary::<T>(device, Min, &zeros, &x)?,
                [NAN, -0.0, 0.0, -INF, 0.0, far],
            ),
        ] {
            let same = izip!(&found, right).all(|(&a, b)| agree::<T>(a, b.into(), 4.0, 0.0));
            assert!(same, "{found:?} is not {right:?} in {}", T::DTYPE);
        }
        Ok(())
    }
    check::<f32>(device, -100.0, 3.8e-44)?;
    check::<f64>(device, -720.0, 2.0322308024e-313)
}

/// Every pair of these parts, with either sign.
fn pairs(parts: &[f64]) -> Vec<Complex64> {
    let signed = || parts.iter().flat_map(|&part| [part, -part]);
    iproduct!(signed(), signed())
        .map(|(re, im)| c64(re, im))
        .collect()
}

fn grid() -> Vec<Complex64> {
    let small = [
        0.0,
        5e-324,
        1e-300,
        1e-150,
        1e-42,
        1e-9,
        0.6,
        0.8,
        1.0,
        PI / 2.0,
        PI,
    ];
    let large = [21.0, 89.0, 710.0, 1400.0, 3e38, 1e150, 1.7e308, INF, NAN];
    pairs(&[&small[..], &large].concat())
}

#[test]
fn identities_hold_over_the_whole_range() -> Result<()> {
    let cpu = &Device::cpu();
    let of = |op, x: &[_]| unary::<Complex64>(cpu, op, x);
    let close = agree::<Complex64>;
    let z: Vec<_> = grid()
        .into_iter()
        .filter(|z| z.is_finite() && size(*z) > 0.0)
        .collect();

    // A finite argument never gives NaN, and conjugation commutes, on branch cuts too.
    let mirrored = of(Conjugate, &z)?;
    for op in [
        Sign, Sqrt, Exp, Ln, Sin, Cos, Tan, Sinh, Cosh, Tanh, Sigmoid,
    ] {
        for (z, a, b) in izip!(&z, of(op, &z)?, of(op, &mirrored)?) {
            assert!(
                !a.is_nan() && close(a.conj(), b, 0.0, 0.0),
                "{op} of {z:?}: {a:?}, {b:?}"
            );
        }
    }

    let (roots, signs) = (of(Sqrt, &z)?, of(Sign, &z)?);
    let quotients = binary::<Complex64>(cpu, Divide, &z, &roots)?;
    let restored = of(Exp, &of(Ln, &roots)?)?;
    for (z, root, quotient, restored, sign) in izip!(&z, roots, quotients, restored, signs) {
        let near =
            |a: Complex64, units: f64| (a - root).norm() <= units * f64::EPSILON * root.norm();
        assert!(near(quotient, 4.0), "z / √z at {z:?}");
        assert!(
            near(restored, 4.0 + root.norm().ln().abs()),
            "exp ln at {z:?}"
        );
        assert!(
            close(sign.norm().into(), Complex64::ONE, 2.0, 0.0),
            "|sign| at {z:?}"
        );
    }

    let opposite = of(Sigmoid, &of(Negate, &z)?)?;
    for (z, a, b) in izip!(&z, of(Sigmoid, &z)?, opposite) {
        let error = (a + b - 1.0).norm() / size(a).max(1.0);
        assert!(error <= 4.0 * f64::EPSILON, "σ(z) + σ(−z) at {z:?}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpu_agrees_with_the_cpu() -> Result<()> {
    fn check<T: Element>(gpu: &Device, faults: &mut Vec<String>) -> Result<()> {
        let (cpu, z, dtype) = (&Device::cpu(), grid(), T::DTYPE);
        for &op in UnaryOp::ALL.iter().filter(|op| op.takes_complex()) {
            for (z, a, b) in izip!(&z, unary::<T>(gpu, op, &z)?, unary::<T>(cpu, op, &z)?) {
                // The real part of the sigmoid cancels where it changes sign.
                let floor = if op == Sigmoid { size(b) } else { 0.0 };
                if !agree::<T>(a, b, 16.0, floor) {
                    faults.push(format!("{op} of {z:?} in {dtype}: {a:?}, not {b:?}"));
                }
            }
        }
        // A power magnifies the rounding of the logarithm, so its operands are moderate.
        for (op, units, parts) in [
            (
                Divide,
                2.0,
                &[0.0, 5e-324, 1e-42, 0.6, 3e38, 1.7e308, INF, NAN][..],
            ),
            (Power, 128.0, &[0.0, 0.7, 2.0, 5.0, INF, NAN]),
        ] {
            let (x, y): (Vec<_>, Vec<_>) = iproduct!(pairs(parts), pairs(parts)).unzip();
            let on = |device| binary::<T>(device, op, &x, &y);
            for (x, y, a, b) in izip!(&x, &y, on(gpu)?, on(cpu)?) {
                if !agree::<T>(a, b, units, size(b)) {
                    faults.push(format!(
                        "{op} of {x:?} and {y:?} in {dtype}: {a:?}, not {b:?}"
                    ));
                }
            }
        }
        Ok(())
    }
    let (gpu, mut faults) = (Device::cuda(0)?.new_stream()?, Vec::new());
    check::<Complex64>(&gpu, &mut faults)?;
    check::<Complex32>(&gpu, &mut faults)?;
    let some: Vec<_> = faults.iter().step_by(faults.len() / 40 + 1).collect();
    assert!(
        faults.is_empty(),
        "{} differ, among them {some:#?}",
        faults.len()
    );
    Ok(())
}
