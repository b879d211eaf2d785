//! Element types.

use std::fmt::Debug;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::fp8::{F8E4M3, F8E5M2};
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
        /// [`i64`].
        I64 = "i64",
        /// [`i32`].
        I32 = "i32",
        /// [`u8`].
        U8 = "u8",
        /// [`bool`].
        Bool = "bool",
        /// [`struct@F8E4M3`], which has no infinity and reaches 448.
        F8E4M3 = "f8e4m3",
        /// [`struct@F8E5M2`], which reaches 57,344.
        F8E5M2 = "f8e5m2",
    }
}

impl DType {
    /// The size of an element in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::Bool | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::C64 | Self::I64 => 8,
            Self::C128 => 16,
        }
    }

    /// Whether elements have an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Whether it is an integer type or `bool`.
    pub const fn is_integral(self) -> bool {
        matches!(self, Self::I64 | Self::I32 | Self::U8 | Self::Bool)
    }

    /// Whether it is a floating-point type of 8 bits.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2)
    }

    /// Fails, naming `what` needs it, if it is FP8.
    pub(crate) fn check_wide(self, what: impl std::fmt::Display) -> crate::Result<()> {
        if self.is_fp8() {
            bail!(Unsupported: "{what} does not take {self}; convert with `cast`, or contract with `Einsum::run_fp8`");
        }
        Ok(())
    }

    /// Fails, naming `what` needs it, unless it is a floating-point type of at least 16 bits.
    pub(crate) fn check_floating(self, what: impl std::fmt::Display) -> crate::Result<()> {
        if self.is_integral() {
            bail!(Unsupported: "{what} needs a floating-point type, not {self}; convert with `cast`");
        }
        self.check_wide(what)
    }

    /// Whether it has this number, to within the rounding of a floating-point type.
    pub(crate) fn holds(self, value: f64) -> bool {
        let exact = value.abs() <= 2_f64.powi(53) && Scalar::F64(value).cast(self).equals(value);
        exact || !self.is_integral()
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
            Self::F16 | Self::Bf16 | Self::F8E4M3 | Self::F8E5M2 => Self::F32,
            Self::I32 | Self::U8 | Self::Bool => Self::I64,
            wide => wide,
        }
    }

    /// The narrowest type to [compute](Self::compute) in that loses nothing of either.
    pub(crate) fn widest(self, other: Self) -> Self {
        if self.is_integral() && other.is_integral() {
            return Self::I64;
        }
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

        /// `None` for `bool`, whose bytes cannot be written freely.
        fn writable_bytes(values: &mut [Self]) -> Option<&mut [u8]>
        where
            Self: Sized;
    }
}

/// A type that a tensor can hold: [FP8](crate::Fp8), f16, bf16, f32, f64, [`Complex32`], [`Complex64`], i64, i32, u8 or bool.
pub trait Element:
    sealed::Convert + bytemuck::NoUninit + bytemuck::Zeroable + Debug + PartialEq + Send + Sync
{
    /// This type as a value.
    const DTYPE: DType;

    /// The type of scale factors and of arithmetic: f32 for FP8, f16 and bf16, otherwise `Self`.
    type Scalar: Element;

    /// The type of the real part: `Self`, unless that is complex.
    type Real: Element;

    /// The narrowest complex type that holds it.
    type Complex: Element;

    /// What its memory holds: `Self`, but `u8` for `bool`, where any byte but zero is true.
    type Bits: Element + bytemuck::Pod;

    /// The value in the widest element type, which is exact but for an i64 past 2⁵³.
    #[inline]
    fn to_complex(self) -> Complex64 {
        convert(self)
    }

    /// The rounded value. A real type drops the imaginary part, and an integer type converts as `as` does.
    #[inline]
    fn from_complex(value: Complex64) -> Self {
        convert(value)
    }
}

macro_rules! elements {
    ($($type:ty as $bits:ty: $dtype:ident, $scalar:ty, $real:ty, $complex:ty, $held:ident, |$x:ident| $convert:expr;)+) => {$(
        impl sealed::Convert for $type {
            #[inline]
            fn into_host_scalar(value: Self) -> Scalar {
                Scalar::$held(value.into())
            }

            #[inline]
            fn from_host_scalar($x: Scalar) -> Self {
                $convert
            }

            #[inline]
            fn writable_bytes(values: &mut [Self]) -> Option<&mut [u8]> {
                elements!(@bytes $dtype values)
            }
        }

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            type Scalar = $scalar;
            type Real = $real;
            type Complex = $complex;
            type Bits = $bits;
        }
    )+};
    (@bytes Bool $values:ident) => { $values.first().and(None) };
    (@bytes $other:ident $values:ident) => { Some(bytemuck::cast_slice_mut($values)) };
}

/// An integer wraps, and any other number saturates.
macro_rules! integer {
    ($x:ident) => {
        match $x {
            Scalar::I64(whole) => whole as Self,
            _ => $x.doubles()[0] as Self,
        }
    };
}

elements! {
    f16 as Self: F16, f32, Self, Complex32, F32, |x| Self::from_f32(x.rounded_to_odd());
    bf16 as Self: Bf16, f32, Self, Complex32, F32, |x| Self::from_f32(x.rounded_to_odd());
    F8E4M3 as Self: F8E4M3, f32, Self, Complex32, F32, |x| Self::from_f64(x.doubles()[0]);
    F8E5M2 as Self: F8E5M2, f32, Self, Complex32, F32, |x| Self::from_f64(x.doubles()[0]);
    f32 as Self: F32, f32, Self, Complex32, F32, |x| x.singles()[0];
    f64 as Self: F64, f64, Self, Complex64, F64, |x| x.doubles()[0];
    Complex32 as Self: C64, Self, f32, Self, C64, |x| bytemuck::cast(x.singles());
    Complex64 as Self: C128, Self, f64, Self, C128, |x| bytemuck::cast(x.doubles());
    i64 as Self: I64, Self, Self, Complex64, I64, |x| integer!(x);
    i32 as Self: I32, Self, Self, Complex64, I64, |x| integer!(x);
    u8 as Self: U8, Self, Self, Complex32, I64, |x| integer!(x);
    bool as u8: Bool, Self, Self, Complex32, I64, |x| !x.equals(0.0);
}

/// Fills `values` with the bytes that `write` gives, which for `bool` may be any.
pub(crate) fn overwrite<T: Element>(
    values: &mut [T],
    write: impl FnOnce(&mut [u8]) -> crate::Result<()>,
) -> crate::Result<()> {
    if let Some(bytes) = T::writable_bytes(values) {
        return write(bytes);
    }
    let mut bytes = super::host_zeros::<u8>(values.len())?;
    write(&mut bytes)?;
    (values.iter_mut().zip(bytes)).for_each(|(value, byte)| *value = convert(byte));
    Ok(())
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
    // For work that inference refuses to integers and FP8.
    (floating $dtype:expr, $T:ident => $body:expr) => {
        with_element!(@ $dtype, $T, $body, F16 => half::f16, Bf16 => half::bf16, F32 => f32,
            F64 | I64 | I32 | U8 | Bool | F8E4M3 | F8E5M2 => f64, C64 => num_complex::Complex32, C128 => num_complex::Complex64)
    };
    ($dtype:expr, $T:ident => $body:expr) => {
        with_element!(@ $dtype, $T, $body, F16 => half::f16, Bf16 => half::bf16, F32 => f32, F64 => f64,
            C64 => num_complex::Complex32, C128 => num_complex::Complex64, I64 => i64, I32 => i32, U8 => u8,
            Bool => bool, F8E4M3 => $crate::F8E4M3, F8E5M2 => $crate::F8E5M2)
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

/// The index of the element at a row-major position, for a message about its value.
pub(crate) fn unravel(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = shape.to_vec();
    for axis in index.iter_mut().rev() {
        (*axis, position) = (position % *axis, position / *axis);
    }
    index
}

/// Rounds a file's value to `T`, or says that it would become infinite, or another integer.
#[cfg(any(feature = "npy", feature = "safetensors"))]
#[inline]
pub(crate) fn narrow<T: Element>(exact: Scalar) -> Result<T, String> {
    let (rounded, dtype): (T, _) = (exact.to(), T::DTYPE);
    let (value, kept) = (exact.to::<Complex64>(), rounded.to_complex());
    match exact {
        Scalar::I64(whole) if dtype.is_integral() && Scalar::of(rounded) != exact => {
            return Err(format!("it holds {whole}, which {dtype} does not"));
        }
        Scalar::I64(whole) if !dtype.is_integral() && value.re as i128 != whole.into() => {
            return Err(inexact(whole.into()));
        }
        Scalar::I64(_) => {}
        _ if dtype.is_integral() && (kept != value || value.re >= 2_f64.powi(63)) => {
            return Err(format!("it holds {:?}, which {dtype} does not", value.re));
        }
        _ => {}
    }
    let part = match [(value.re, kept.re), (value.im, kept.im)] {
        [(part, kept), _] | [_, (part, kept)] if part.is_finite() && !kept.is_finite() => part,
        // FP8 saturates. These are halfway from its largest numbers to the next.
        [(part, _), _] if dtype == DType::F8E4M3 && part.abs() > 464.0 => part,
        [(part, _), _] if dtype == DType::F8E5M2 && part.is_finite() && part.abs() >= 61_440.0 => {
            part
        }
        _ => return Ok(rounded),
    };
    Err(format!("it holds {part:?}, which is too large for {dtype}"))
}

#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(crate) fn inexact(whole: i128) -> String {
    format!(
        "the integer {whole} has no exact f64 value; save the array as floating point to accept rounding"
    )
}
