//! Complex functions with the special values of C99 Annex G and NumPy.
//!
//! `functions.cuh` takes the same steps, so that CUDA gives the same special values. No result
//! depends on the sign of a NaN, which differs between processors.

use std::f64::consts::LN_2;

use num_complex::{Complex64, c64};

fn larger_part(z: Complex64) -> f64 {
    z.re.abs().max(z.im.abs())
}

fn wholly_nan(z: Complex64) -> bool {
    z.re.is_nan() && z.im.is_nan()
}

/// `size` with the sign of `of`, where NaN counts as positive.
fn signed(size: f64, of: f64) -> f64 {
    if of.is_nan() { size } else { size.copysign(of) }
}

/// `|z| · scale` and `scale`, an even power of two that keeps the squares in range.
fn modulus(z: Complex64) -> (f64, f64) {
    let scale = match larger_part(z) {
        f64::INFINITY => return (f64::INFINITY, 1.0),
        1e140.. => f64::from_bits((1023 - 600) << 52),
        ..1e-140 => f64::from_bits((1023 + 600) << 52),
        _ => 1.0,
    };
    ((z * scale).norm_sqr().sqrt(), scale)
}

/// `rest` and `factor` with `eˣ = factor² · eʳᵉˢᵗ`, both finite. A part of a result may be in range
/// where `eˣ` is not.
fn split_exponent(x: f64) -> (f64, f64) {
    let step: f64 = match x {
        1360.0.. => 600.0,
        700.0.. => 330.0,
        _ => return (x, 1.0),
    };
    ((x - 2.0 * step).min(700.0), step.exp())
}

/// The sine and cosine of the imaginary part. Beside an infinity, one that is not finite counts as 0.
fn direction(z: Complex64) -> (f64, f64) {
    if z.re.is_infinite() && !z.im.is_finite() {
        return (signed(0.0, z.im), 1.0);
    }
    z.im.sin_cos()
}

/// `re + im·i`, on the real axis if `z` is, even where `im` is NaN.
fn keeping_real(z: Complex64, re: f64, im: f64) -> Complex64 {
    c64(re, if z.im == 0.0 && im.is_nan() { z.im } else { im })
}

/// Exchanges the parts, which turns `sinh` into `sin` and `tanh` into `tan`.
pub(super) fn swap(z: Complex64) -> Complex64 {
    c64(z.im, z.re)
}

/// Smith's method, on operands that are scaled away from the ends of the range.
#[inline]
pub(super) fn divide(x: Complex64, y: Complex64) -> Complex64 {
    if y == Complex64::ZERO {
        return x / 0.0;
    }
    let [x_scale, y_scale] = [x, y].map(|z| match larger_part(z) {
        8e307.. => 0.5,
        ..1e-290 => f64::from_bits((1023 + 110) << 52),
        _ => 1.0,
    });
    let (x, y) = (x * x_scale, y * y_scale);
    let wide = y.re.abs() >= y.im.abs();
    let ratio = if wide { y.im / y.re } else { y.re / y.im };
    let (a, b) = if wide { (1.0, ratio) } else { (ratio, 1.0) };
    x * c64(a, -b) / (y.re * a + y.im * b) * (y_scale / x_scale)
}

pub(super) fn sign(z: Complex64) -> Complex64 {
    let (size, scale) = modulus(z);
    match (z.re.is_infinite(), z.im.is_infinite()) {
        (true, true) => c64(f64::NAN, f64::NAN),
        (true, false) => c64(z.re.signum(), 0.0),
        (false, true) => c64(0.0, z.im.signum()),
        _ if size == 0.0 => Complex64::ZERO,
        _ => z * scale.max(1.0) / size * scale.min(1.0),
    }
}

pub(super) fn sqrt(z: Complex64) -> Complex64 {
    let (size, scale) = modulus(z);
    if size == 0.0 || z.im.is_infinite() {
        return c64(size, z.im);
    }
    let large = ((size + z.re.abs() * scale) / 2.0).sqrt() / scale.sqrt();
    let small = z.im.abs() / (2.0 * large);
    let (re, im) = if z.re < 0.0 {
        (small, large)
    } else {
        (large, small)
    };
    c64(re, signed(im, z.im))
}

pub(super) fn ln(z: Complex64) -> Complex64 {
    let (size, scale) = modulus(z);
    let re = if scale == 1.0 && size > 0.5 && size < 2.0 {
        // |z|² − 1 cancels. These sums are exact where it does, and the squares' errors are added.
        let (x, y) = (larger_part(z), z.re.abs().min(z.im.abs()));
        let (p, q) = (x * x, y * y);
        let sum = if p < 0.5 {
            (p - 0.5) + (q - 0.5)
        } else {
            (p - 1.0) + q
        };
        (sum + x.mul_add(x, -p) + y.mul_add(y, -q)).ln_1p() / 2.0
    } else {
        size.ln() - ((scale.to_bits() >> 52) as f64 - 1023.0) * LN_2
    };
    c64(re, z.arg())
}

pub(super) fn exp(z: Complex64) -> Complex64 {
    if z.re == f64::INFINITY && !z.im.is_finite() {
        return c64(z.re, f64::NAN);
    }
    let (sin, cos) = direction(z);
    let (rest, factor) = split_exponent(z.re);
    let w = c64(cos, sin) * rest.exp() * factor * factor;
    keeping_real(z, w.re, w.im)
}

/// `sinh z` if `odd`, and `cosh z` if not.
pub(super) fn hyperbolic(z: Complex64, odd: bool) -> Complex64 {
    if !z.im.is_finite() && z.re.is_infinite() {
        return c64(f64::INFINITY, f64::NAN);
    } else if !z.im.is_finite() && z.re == 0.0 {
        return if odd {
            c64(z.re, f64::NAN)
        } else {
            c64(f64::NAN, 0.0)
        };
    }
    let (sin, cos) = z.im.sin_cos();
    let (rest, factor) = split_exponent(z.re.abs());
    let (sinh, cosh) = (rest.sinh().copysign(z.re), rest.cosh());
    let (a, b) = if odd { (sinh, cosh) } else { (cosh, sinh) };
    let w = c64(a * cos, b * sin) * factor * factor;
    keeping_real(z, w.re, w.im)
}

pub(super) fn tanh(z: Complex64) -> Complex64 {
    let (sin, cos) = direction(z);
    if z.re.abs() > 20.0 && !sin.is_nan() {
        return c64(z.re.signum(), 4.0 * sin * cos * (-2.0 * z.re.abs()).exp());
    }
    // A sum of squares does not cancel near the poles.
    let sinh = z.re.sinh();
    let w = c64(sinh * z.re.cosh(), sin * cos) / (sinh * sinh + cos * cos);
    keeping_real(z, if z.re == 0.0 { z.re } else { w.re }, w.im)
}

/// Written in `1 − e` and `1 + cos`, which both vanish at the poles, where `e = exp(−|re z|)`.
pub(super) fn sigmoid(z: Complex64) -> Complex64 {
    let (sin, cos) = direction(z);
    let (e, gap) = ((-z.re.abs()).exp(), -(-z.re.abs()).exp_m1());
    let rise = if cos < 0.0 {
        sin * sin / (1.0 - cos)
    } else {
        1.0 + cos
    };
    let re = match z.re {
        0.0.. => gap + e * rise,
        ..-0.7 => e * (cos + e),
        _ => e * (rise - gap),
    };
    let divisor = gap * gap + 2.0 * e * rise;
    keeping_real(z, re / divisor, e * sin / divisor)
}

pub(super) fn power(x: Complex64, y: Complex64) -> Complex64 {
    if y == Complex64::ZERO {
        return Complex64::ONE;
    } else if x == Complex64::ZERO {
        return c64(1.0, 1.0) * if y.re > 0.0 { 0.0 } else { f64::NAN };
    }
    // Small whole powers are products, in NumPy's order, unless overflow leaves only NaN.
    let n = y.re as i32;
    if y == f64::from(n).into() && n.unsigned_abs() < 100 {
        let (mut product, mut bits) = match n {
            1..=3 => (x, n - 1),
            _ => (Complex64::ONE, n.abs()),
        };
        let mut square = x;
        while bits != 0 {
            if bits & 1 == 1 {
                product *= square;
            }
            (square, bits) = (square * square, bits >> 1);
        }
        if n < 0 {
            product = divide(Complex64::ONE, product);
        }
        if !wholly_nan(product) || !x.is_finite() {
            return product;
        }
    }
    exp(multiply(y, ln(x)))
}

/// The product of Annex G, in which a factor with an infinite part is infinite even beside a NaN.
fn multiply(x: Complex64, y: Complex64) -> Complex64 {
    let product = x * y;
    if !wholly_nan(product) || larger_part(x).max(larger_part(y)).is_finite() {
        return product;
    }
    let [x, y] = [x, y].map(|z| {
        let part = |part: f64| match part.abs() {
            f64::INFINITY => part.signum(),
            _ if part.is_nan() || larger_part(z).is_infinite() => 0.0,
            _ => part,
        };
        c64(part(z.re), part(z.im))
    });
    x * y * f64::INFINITY
}
