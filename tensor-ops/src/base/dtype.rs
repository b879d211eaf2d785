//! Element types.

use std::fmt::Debug;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::{Scalar, convert, named_enum};

named_enum! {
    /// An element type as a value. Complex types are named as in NumPy, by their total bits.
    DType, "element type" {
        /// [`struct@f16`].
        F16 = "f16",
        /// [`bf16`].
        Bf16 = "bf16",
        /// [`f32`].
        F32 = "f32",
        /// [`f64`].
        F64 = "f64",
        /// complex64, a pair of f32: [`Complex32`].
        C64 = "complex64",
        /// complex128, a pair of f64: [`Complex64`].
        C128 = "complex128",
    }
}

impl DType {
    /// The size of an element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// Whether elements have an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether it is f64, or a pair of them.
    pub(crate) const fn is_double(self) -> bool {
        matches!(self, Self::F64 | Self::C128)
    }

    /// The type of its real part.
    pub(crate) const fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }

    /// The spacing near 1 of the numbers in which it is computed.
    pub(crate) fn epsilon(self) -> f64 {
        match self.is_double() {
            true => f64::EPSILON,
            false => f32::EPSILON.into(),
        }
    }

    /// The type in which elements are multiplied and summed.
    pub(crate) const fn compute(self) -> Self {
        match self {
            Self::F16 | Self::Bf16 => Self::F32,
            wide => wide,
        }
    }

    /// The narrowest type to [compute](Self::compute) in that loses nothing of either.
    pub(crate) fn widest(self, other: Self) -> Self {
        let double = self.is_double() || other.is_double();
        match (self.is_complex() || other.is_complex(), double) {
            (false, false) => Self::F32,
            (false, true) => Self::F64,
            (true, false) => Self::C64,
            (true, true) => Self::C128,
        }
    }
}

mod sealed {
    use super::Scalar;

    pub trait Convert {
        fn into_host_scalar(value: Self) -> Scalar;

        fn from_host_scalar(scalar: Scalar) -> Self;
    }
}

/// A type that a tensor can hold: f16, bf16, f32, f64, [`Complex32`] or [`Complex64`].
pub trait Element: sealed::Convert + bytemuck::Pod + Debug + PartialEq + Send + Sync {
    /// This type as a value.
    const DTYPE: DType;

    /// The type of scale factors and of arithmetic: f32 for f16 and bf16, otherwise `Self`.
    type Scalar: Element;

    /// The type of the real part: `Self`, unless that is complex.
    type Real: Element;

    /// The narrowest complex type that holds it.
    type Complex: Element;

    /// The exact value, in the widest element type.
    #[inline]
    fn to_complex(self) -> Complex64 {
        convert(self)
    }

    /// The rounded value. A real type drops the imaginary part.
    #[inline]
    fn from_complex(value: Complex64) -> Self {
        convert(value)
    }
}

macro_rules! elements {
    ($($type:ty: $dtype:ident, $scalar:ty, $real:ty, $complex:ty, $held:ident, |$x:ident| $convert:expr;)+) => {$(
        impl sealed::Convert for $type {
            #[inline]
            fn into_host_scalar(value: Self) -> Scalar {
                Scalar::$held(value.into())
            }

            #[inline]
            fn from_host_scalar($x: Scalar) -> Self {
                $convert
            }
        }

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Scalar = $scalar;
            type Real = $real;
            type Complex = $complex;
        }
    )+};
}

elements! {
    f16: F16, f32, Self, Complex32, F32, |x| Self::from_f32(x.rounded_to_odd());
    bf16: Bf16, f32, Self, Complex32, F32, |x| Self::from_f32(x.rounded_to_odd());
    f32: F32, f32, Self, Complex32, F32, |x| x.singles()[0];
    f64: F64, f64, Self, Complex64, F64, |x| x.doubles()[0];
    Complex32: C64, Self, f32, Self, C64, |x| bytemuck::cast(x.singles());
    Complex64: C128, Self, f64, Self, C128, |x| bytemuck::cast(x.doubles());
}

/// Element types that element-wise arithmetic combines without a cast: a type with itself, and a
/// complex type with that of its real part, in either order.
#[diagnostic::on_unimplemented(
    message = "`{Self}` and `{U}` do not combine; convert one of them with `cast`"
)]
pub trait Promote<U: Element>: Element {
    /// The type of the result: the complex one, if they differ.
    type Output: Element;
}

impl<T: Element> Promote<T> for T {
    type Output = T;
}

macro_rules! promote {
    ($($real:ty, $complex:ty);+) => {$(
        impl Promote<$real> for $complex {
            type Output = Self;
        }

        impl Promote<$complex> for $real {
            type Output = $complex;
        }
    )+};
}

promote!(f32, Complex32; f64, Complex64);

/// Evaluates `$body` with `$T` as the Rust type of `$dtype`.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(@ $dtype, $T, $body, F16 => half::f16, Bf16 => half::bf16, F32 => f32, F64 => f64,
            C64 => num_complex::Complex32, C128 => num_complex::Complex64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($($variant:ident)|+ => $rust:ty),*) => {
        match $dtype {
            $($($crate::DType::$variant)|+ => {
                type $T = $rust;
                $body
            })*
        }
    };
}
pub(crate) use with_element;

/// The index of the element at a row-major position, for a message about a file's value.
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(crate) fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = shape.to_vec();
    for axis in index.iter_mut().rev() {
        (*axis, position) = (position % *axis, position / *axis);
    }
    index
}

/// Rounds a file's value to `T`, or says that it would become infinite.
#[cfg(any(feature = "npy", feature = "safetensors"))]
#[inline]
pub(crate) fn narrow<T: Element>(value: Complex64) -> Result<T, String> {
    let (rounded, dtype) = (T::from_complex(value), T::DTYPE);
    let kept = rounded.to_complex();
    let part = match [(value.re, kept.re), (value.im, kept.im)] {
        [(part, kept), _] | [_, (part, kept)] if part.is_finite() && !kept.is_finite() => part,
        _ => return Ok(rounded),
    };
    Err(format!("it holds {part:?}, which is too large for {dtype}"))
}
