//! The functions of elements, as `functions.cuh` has them for CUDA.

use num_complex::{Complex, Complex64, ComplexFloat, c64};
use num_traits::{Float, One, Zero};

use super::complex::{self, hyperbolic, swap};
use crate::{BinaryOp, Element, UnaryOp};

/// A type in which the CPU computes.
pub(super) trait Compute: Element + Default + ComplexFloat {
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

/// Takes the exponential of `−|x|`, which cannot overflow.
fn sigmoid<R: Float>(x: R) -> R {
    let e = (-x.abs()).exp();
    (if x < R::zero() { e } else { R::one() }) / (R::one() + e)
}

#[inline(always)]
pub(super) fn unary<C: Compute>(op: UnaryOp, x: C) -> C {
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
    }
}

#[inline(always)]
pub(super) fn binary<C: Compute>(op: BinaryOp, x: C, y: C) -> C {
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
