//! NumPy's numeric types, and their conversion to ours.

use half::f16;
use npyz::TypeChar::{Bool, Complex, Float, Int, Uint};
use npyz::{TypeChar, TypeStr};
use num_complex::Complex64;

use crate::DType;
use crate::base::Scalar;
use crate::base::dtype::inexact;

#[derive(Clone, Copy)]
pub(super) struct Number {
    kind: TypeChar,
    /// The bytes of a number, or of each half of a complex one: 1, 2, 4, 8 or 16.
    pub(super) part_size: usize,
}

impl Number {
    pub(super) fn new(description: &TypeStr) -> Option<Self> {
        let kind = description.type_char();
        let part_size = description.num_bytes()? >> u8::from(kind == Complex);
        matches!(kind, Bool | Int | Uint | Float | Complex).then_some(Self { kind, part_size })
    }

    pub(super) fn size(self) -> usize {
        self.part_size << u8::from(self.kind == Complex)
    }

    pub(super) fn dtype(self) -> DType {
        match (self.kind, self.part_size) {
            (Float, 2) => DType::F16,
            (Float, 4) => DType::F32,
            (Complex, 4) => DType::C64,
            (Complex, _) => DType::C128,
            _ => DType::F64,
        }
    }

    /// The type that has the same bits.
    pub(super) fn stored_dtype(self) -> Option<DType> {
        match (self.kind, self.part_size) {
            (Float | Complex, _) => Some(self.dtype()).filter(|dtype| dtype.size() == self.size()),
            (Int, 8) => Some(DType::I64),
            (Int, 4) => Some(DType::I32),
            (Uint, 1) => Some(DType::U8),
            (Bool, 1) => Some(DType::Bool),
            _ => None,
        }
    }

    /// The value of [`Self::size`] little-endian bytes. A long double is rounded only if `may_round`.
    pub(super) fn scalar(self, bytes: &[u8], may_round: bool) -> Result<Scalar, String> {
        let real = |bytes| real(bytes, may_round);
        let (first, second) = bytes.split_at(self.part_size);
        let unused = 128 - 8 * self.part_size;
        let integer = match self.kind {
            Float => return real(first).map(Scalar::F64),
            Complex => return Ok(Scalar::C128(Complex64::new(real(first)?, real(second)?))),
            Bool => i128::from(little_endian(first) != 0),
            Int => (little_endian(first) as i128) << unused >> unused,
            _ => little_endian(first) as i128,
        };
        match i64::try_from(integer) {
            Ok(whole) => Ok(Scalar::I64(whole)),
            Err(_) if integer as f64 as i128 == integer => Ok(Scalar::F64(integer as f64)),
            Err(_) => Err(inexact(integer)),
        }
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u128 {
    let append = |bits: u128, &byte| bits << 8 | u128::from(byte);
    bytes.iter().rev().fold(0, append)
}

fn real(bytes: &[u8], may_round: bool) -> Result<f64, String> {
    let bits = little_endian(bytes);
    Ok(match bytes.len() {
        2 => f16::from_bits(bits as u16).into(),
        4 => f32::from_bits(bits as u32).into(),
        8 => f64::from_bits(bits as u64),
        _ => long_double(bits, may_round)?,
    })
}

/// A file does not say which format its long doubles have, so like NumPy this takes the host's:
/// 80 bits on x86, and IEEE's 128 elsewhere.
fn long_double(bits: u128, may_round: bool) -> Result<f64, String> {
    let (top, fraction) = if cfg!(target_arch = "x86_64") {
        ((bits >> 64) as u16, (bits & ((1 << 63) - 1)) << 49)
    } else {
        ((bits >> 112) as u16, bits & ((1 << 112) - 1))
    };
    let magnitude = match i32::from(top & 0x7fff) - 16383 {
        16384 if fraction != 0 => f64::NAN,
        16384 => f64::INFINITY,
        -16383 if fraction == 0 => 0.0,
        exponent => {
            let significand = fraction | 1 << 112;
            // In two steps, since a subnormal result needs a power of two that f64 lacks.
            let rounded = significand as f64 / (1_u128 << 112) as f64
                * 2_f64.powi(exponent / 2)
                * 2_f64.powi(exponent - exponent / 2);
            if rounded.is_infinite() {
                return Err("it holds a long double that is too large for f64".to_owned());
            }
            let lowest_bit = exponent - 112 + significand.trailing_zeros() as i32;
            if !may_round && lowest_bit < (exponent - 52).max(-1074) {
                return Err("its long double has no exact f64 value; save the array as float64 or complex128 to accept rounding".to_owned());
            }
            rounded
        }
    };
    let negative = top >> 15 == 1;
    Ok(if negative { -magnitude } else { magnitude })
}
