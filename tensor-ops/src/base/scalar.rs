//! Host numbers that keep their type.

use num_complex::{Complex32, Complex64};

use super::dtype::with_element;
use crate::{DType, Element};

/// A number on the host, in a type that is computed in. An f16 or a bf16 is held as an f32, and any integer as an i64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    F32(f32),
    F64(f64),
    C64(Complex32),
    C128(Complex64),
    I64(i64),
}

impl std::hash::Hash for Scalar {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (std::mem::discriminant(self), self.bits()).hash(state);
    }
}

impl Scalar {
    pub(crate) const ZERO: Self = Self::F32(0.0);
    pub(crate) const ONE: Self = Self::F32(1.0);

    #[inline]
    pub(crate) fn of<T: Element>(value: T) -> Self {
        T::into_host_scalar(value)
    }

    /// The nearest `T`. A real type drops the imaginary part.
    #[inline]
    pub(crate) fn to<T: Element>(self) -> T {
        T::from_host_scalar(self)
    }

    /// The nearest element of type `dtype`.
    #[inline]
    pub(crate) fn cast(self, dtype: DType) -> Self {
        with_element!(dtype, T => Self::of(self.to::<T>()))
    }

    /// Its bytes, followed by zeros.
    #[inline]
    pub(crate) fn bits(self) -> [u64; 2] {
        match self {
            Self::F32(x) => [x.to_bits().into(), 0],
            Self::F64(x) => [x.to_bits(), 0],
            Self::C64(z) => [bytemuck::cast(z), 0],
            Self::C128(z) => bytemuck::cast(z),
            Self::I64(x) => [x as u64, 0],
        }
    }

    #[inline]
    pub(crate) fn equals(self, real: f64) -> bool {
        self.doubles() == [real, 0.0]
    }

    /// The product with a count, which may be more than an f32 holds.
    #[inline]
    pub(crate) fn times(self, factor: f64) -> Self {
        match self {
            _ if factor == 1.0 => self,
            Self::I64(x) => Self::I64(x.wrapping_mul(factor as i64)),
            _ => Self::C128(self.to::<Complex64>() * factor),
        }
    }

    #[inline]
    pub(super) fn singles(self) -> [f32; 2] {
        match self {
            Self::F32(x) => [x, 0.0],
            Self::C64(z) => [z.re, z.im],
            _ => self.doubles().map(|part| part as f32),
        }
    }

    #[inline]
    pub(super) fn doubles(self) -> [f64; 2] {
        match self {
            Self::F32(x) => [x.into(), 0.0],
            Self::F64(x) => [x, 0.0],
            Self::C64(z) => [z.re.into(), z.im.into()],
            Self::C128(z) => [z.re, z.im],
            Self::I64(x) => [x as f64, 0.0],
        }
    }

    /// The real part as an f32 whose last bit is set if it is inexact. Rounding that to
    /// f16 or bf16 gives what rounding the number itself would.
    #[inline]
    pub(super) fn rounded_to_odd(self) -> f32 {
        let ([near, _], [exact, _]) = (self.singles(), self.doubles());
        match f64::from(near) {
            _ if near.to_bits() & 1 == 1 => near,
            back if back < exact => near.next_up(),
            back if back > exact => near.next_down(),
            _ => near,
        }
    }
}

/// Converts between element types, as [`Scalar::to`] does.
#[inline]
pub(crate) fn convert<From: Element, To: Element>(value: From) -> To {
    Scalar::of(value).to()
}
