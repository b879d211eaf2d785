//! The functions of elements, as `functions.cuh` has them for CUDA.

use std::f64::consts::FRAC_1_SQRT_2;

use num_complex::{Complex, Complex64, ComplexFloat, c64};
use num_traits::{Float, One, Zero};

use super::complex::{self, hyperbolic, swap};
use crate::base::convert;
use crate::base::function::GELU;
use crate::{BinaryOp, Element, UnaryOp};

/// A type in which a formula's values are held: a [`Compute`] type, or i64.
pub(super) trait Held: Element + bytemuck::Pod + Default {
    fn unary(op: UnaryOp, x: Self) -> Self;

    fn binary(op: BinaryOp, x: Self, y: Self) -> Self;

    /// A real factor scales each part on its own, so an infinite part does not make the other NaN.
    fn scale(factor: Self, x: Self) -> Self;
}

impl<C: Compute> Held for C {
    #[inline(always)]
    fn unary(op: UnaryOp, x: Self) -> Self {
        unary(op, x)
    }

    #[inline(always)]
    fn binary(op: BinaryOp, x: Self, y: Self) -> Self {
        binary(op, x, y)
    }

    #[inline]
    fn scale(factor: Self, x: Self) -> Self {
        match factor.im().is_zero() {
            true => C::from_parts(factor.re() * x.re(), factor.re() * x.im()),
            false => factor * x,
        }
    }
}

/// A floating-point type in which the CPU computes.
pub(super) trait Compute: Element + bytemuck::Pod + Default + ComplexFloat {
    /// A real type drops `im`.
    fn from_parts(re: <Self as ComplexFloat>::Real, im: <Self as ComplexFloat>::Real) -> Self;
}

macro_rules! compute {
    ($real:ty) => {
        impl Compute for $real {
            #[inline]
            fn from_parts(re: Self, _: Self) -> Self {
                re
            }
        }

        impl Compute for Complex<$real> {
            #[inline]
            fn from_parts(re: $real, im: $real) -> Self {
                Self::new(re, im)
            }
        }
    };
}

compute!(f32);
compute!(f64);

#[inline(always)]
fn real<C: Compute>(re: <C as ComplexFloat>::Real) -> C {
    C::from_parts(re, Zero::zero())
}

/// Applies the function for the kind of `x`. Both complex types compute in double precision.
#[inline(always)]
fn either<C: Compute>(
    x: C,
    of_real: impl Fn(C) -> C,
    of_complex: impl Fn(Complex64) -> Complex64,
) -> C {
    if C::DTYPE.is_complex() {
        C::from_complex(of_complex(x.to_complex()))
    } else {
        of_real(x)
    }
}

fn in_double<C: Compute>(x: C, function: impl Fn(f64) -> f64) -> C {
    convert(function(convert(x)))
}

/// Takes the exponential of `−|x|`, which cannot overflow.
fn sigmoid<R: Float>(x: R) -> R {
    let e = (-x.abs()).exp();
    (if x < R::zero() { e } else { R::one() }) / (R::one() + e)
}

#[inline(always)]
fn unary<C: Compute>(op: UnaryOp, x: C) -> C {
    match op {
        UnaryOp::Negate => -x,
        UnaryOp::Conjugate => x.conj(),
        UnaryOp::Real => real(x.re()),
        UnaryOp::Imaginary => real(x.im()),
        UnaryOp::Abs => real(x.abs()),
        UnaryOp::AbsSquared if Float::is_infinite(x.re()) | Float::is_infinite(x.im()) => {
            real(Float::infinity())
        }
        UnaryOp::AbsSquared => real((x * x.conj()).re()),
        UnaryOp::Sign if x.is_zero() => C::zero(),
        UnaryOp::Sign => either(x, |x| real(x.re().signum()), complex::sign),
        UnaryOp::Reciprocal => binary(BinaryOp::Divide, C::one(), x),
        UnaryOp::Sqrt => either(x, C::sqrt, complex::sqrt),
        UnaryOp::Exp => either(x, C::exp, complex::exp),
        UnaryOp::Ln => either(x, C::ln, complex::ln),
        UnaryOp::Sin => either(x, C::sin, |z| swap(hyperbolic(swap(z), true))),
        UnaryOp::Cos => either(x, C::cos, |z| hyperbolic(c64(-z.im, z.re), false)),
        UnaryOp::Tan => either(x, C::tan, |z| swap(complex::tanh(swap(z)))),
        UnaryOp::Sinh => either(x, C::sinh, |z| hyperbolic(z, true)),
        UnaryOp::Cosh => either(x, C::cosh, |z| hyperbolic(z, false)),
        UnaryOp::Tanh => either(x, C::tanh, complex::tanh),
        UnaryOp::Sigmoid => either(x, |x| real(sigmoid(x.re())), complex::sigmoid),
        UnaryOp::Asin => real(Float::asin(x.re())),
        UnaryOp::Acos => real(Float::acos(x.re())),
        UnaryOp::Atan => real(Float::atan(x.re())),
        UnaryOp::Relu => binary(BinaryOp::Max, x, C::zero()),
        UnaryOp::Floor => real(x.re().floor()),
        UnaryOp::Ceil => real(x.re().ceil()),
        UnaryOp::Expm1 => real(x.re().exp_m1()),
        UnaryOp::Log1p => real(x.re().ln_1p()),
        UnaryOp::Erf => in_double(x, libm::erf),
        UnaryOp::Gelu => in_double(x, |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2)),
        UnaryOp::GeluTanh => in_double(x, |x| x * sigmoid(GELU[0] * x * (1.0 + GELU[1] * x * x))),
    }
}

#[inline(always)]
fn binary<C: Compute>(op: BinaryOp, x: C, y: C) -> C {
    let truth = |holds: bool| real(if holds { One::one() } else { Zero::zero() });
    let first_if = |holds: bool| if holds | Float::is_nan(x.re()) { x } else { y };
    match op {
        BinaryOp::Add => x + y,
        BinaryOp::Subtract => x - y,
        BinaryOp::Multiply => x * y,
        BinaryOp::Divide => either(x, |x| x / y, |z| complex::divide(z, y.to_complex())),
        BinaryOp::Power => either(x, |x| x.powf(y.re()), |z| complex::power(z, y.to_complex())),
        BinaryOp::Max => first_if(x.re() > y.re()),
        BinaryOp::Min => first_if(x.re() < y.re()),
        BinaryOp::Equal => truth(x == y),
        BinaryOp::NotEqual => truth(x != y),
        BinaryOp::Less => truth(x.re() < y.re()),
        BinaryOp::LessEqual => truth(x.re() <= y.re()),
        BinaryOp::Greater => truth(x.re() > y.re()),
        BinaryOp::GreaterEqual => truth(x.re() >= y.re()),
        BinaryOp::Remainder => real(match (x.re() % y.re(), y.re()) {
            (rest, y) if rest.is_zero() => rest.copysign(y),
            (rest, y) if rest.is_sign_negative() != y.is_sign_negative() => rest + y,
            (rest, _) => rest,
        }),
        // Inference refuses the others.
        _ => x,
    }
}

/// Evaluates `$body` with `$known` as `$op`: a constant for the listed variants, so that loops over
/// them are vectorised.
macro_rules! specialized {
    ($op:expr, $type:ident [$($variant:ident),+], $known:ident => $body:expr) => {
        match $op {
            $($type::$variant => {
                #[allow(non_upper_case_globals, reason = "stands for a variable")]
                const $known: $type = $type::$variant;
                $body
            })+
            $known => $body,
        }
    };
}
pub(super) use specialized;
