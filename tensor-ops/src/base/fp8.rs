//! The two floating-point formats of 8 bits. `Fp8` in numbers.cuh converts alike.
//!
//! The crate float8 does not serve: in 0.7, its `MAX`, `is_nan` and `is_infinite` disagree with the formats.

use std::cmp::Ordering;
use std::fmt;

macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident: $mantissa:literal, $largest:literal, $infinite:literal;)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The largest finite number.
            pub const MAX: Self = Self($largest);
            /// The exponent of the smallest normal number.
            const LEAST: i32 = 2 - (1 << (6 - $mantissa));

            /// The number with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// The nearest number, with ties to even. One past [`MAX`](Self::MAX) saturates, but for an
            /// infinity in the format that has one.
            #[inline]
            pub fn from_f64(value: f64) -> Self {
                let size = value.abs().min(Self::MAX.to_f32().into());
                let exponent = ((size.to_bits() >> 52) as i32 - 1023).max(Self::LEAST);
                let units = (size * power_of_two($mantissa - exponent)).round_ties_even() as u8;
                let code = match value {
                    _ if value.is_nan() => 0x7f,
                    _ if value.is_infinite() => $infinite,
                    _ => (((exponent - Self::LEAST) as u8) << $mantissa) + units,
                };
                Self(code | u8::from(value.is_sign_negative()) << 7)
            }

            /// As [`from_f64`](Self::from_f64).
            pub fn from_f32(value: f32) -> Self {
                Self::from_f64(value.into())
            }

            /// The same number, exactly.
            #[inline]
            pub fn to_f32(self) -> f32 {
                let code = self.0 & 0x7f;
                let steps = (code >> $mantissa).saturating_sub(1);
                let size = match code {
                    ..=$largest => (f64::from(code - (steps << $mantissa)) * power_of_two(Self::LEAST - $mantissa + i32::from(steps))) as f32,
                    _ if code == $infinite => f32::INFINITY,
                    _ => f32::NAN,
                };
                if self.0 == code { size } else { -size }
            }
        }

        impl From<$name> for f32 {
            #[inline]
            fn from(value: $name) -> Self {
                value.to_f32()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_f32().fmt(f)
            }
        }
    )+};
}

#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

formats! {
    /// FP8 with 4 bits of exponent and 3 of mantissa. It reaches 448, and has NaN but no infinity.
    F8E4M3: 3, 0x7e, 0x7e;
    /// FP8 with 5 bits of exponent and 2 of mantissa. It reaches 57,344.
    F8E5M2: 2, 0x7b, 0x7c;
}
