//! NumPy's numeric types, and their conversion to ours.

use half::f16;
use npyz::{TypeChar, TypeStr};
use num_complex::Complex64;

use crate::DType;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bool,
    Signed,
    Unsigned,
    Real,
    Complex,
}

#[derive(Clone, Copy)]
pub(super) struct Number {
    kind: Kind,
    /// The bytes of a number, or of each half of a complex one: 1, 2, 4, 8 or 16.
    pub(super) part_size: usize,
}

impl Number {
    pub(super) fn new(description: &TypeStr) -> Option<Self> {
        let kind = match description.type_char() {
            TypeChar::Bool => Kind::Bool,
            TypeChar::Int => Kind::Signed,
            TypeChar::Uint => Kind::Unsigned,
            TypeChar::Float => Kind::Real,
            TypeChar::Complex => Kind::Complex,
            _ => return None,
        };
        Some(Self {
            kind,
            part_size: description.num_bytes()? >> u8::from(kind == Kind::Complex),
        })
    }

    pub(super) fn size(self) -> usize {
        self.part_size << u8::from(self.kind == Kind::Complex)
    }

    pub(super) fn dtype(self) -> DType {
        match (self.kind, self.part_size) {
            (Kind::Real, 2) => DType::F16,
            (Kind::Real, 4) => DType::F32,
            (Kind::Complex, 4) => DType::C64,
            (Kind::Complex, _) => DType::C128,
            _ => DType::F64,
        }
    }

    /// Whether a `dtype` has the same bits.
    pub(super) fn is_exactly(self, dtype: DType) -> bool {
        matches!(self.kind, Kind::Real | Kind::Complex)
            && self.dtype() == dtype
            && self.size() == dtype.size()
    }

    /// The value of [`Self::size`] little-endian bytes. A long double is rounded only if `may_round`.
    pub(super) fn decode(self, bytes: &[u8], may_round: bool) -> Result<Complex64, String> {
        let real = |bytes| real(bytes, may_round);
        let (first, second) = bytes.split_at(self.part_size);
        let unused = 128 - 8 * self.part_size;
        let integer = match self.kind {
            Kind::Real => return Ok(real(first)?.into()),
            Kind::Complex => return Ok(Complex64::new(real(first)?, real(second)?)),
            Kind::Bool => i128::from(bits(first) != 0),
            Kind::Signed => (bits(first) as i128) << unused >> unused,
            Kind::Unsigned => bits(first) as i128,
        };
        if integer as f64 as i128 != integer {
            return Err(format!(
                "the integer {integer} has no exact f64 value; save the array as floating point to accept rounding"
            ));
        }
        Ok((integer as f64).into())
    }
}

fn bits(bytes: &[u8]) -> u128 {
    bytes
        .iter()
        .rev()
        .fold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

fn real(bytes: &[u8], may_round: bool) -> Result<f64, String> {
    let bits = bits(bytes);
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
    Ok(if top >> 15 == 1 {
        -magnitude
    } else {
        magnitude
    })
}
