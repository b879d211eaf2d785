//! The functions of integers, as `functions.cuh` has them for CUDA.

use super::Held;
use crate::{BinaryOp, UnaryOp};

fn power(mut base: i64, mut exponent: i64) -> i64 {
    if exponent < 0 {
        return if base.unsigned_abs() == 1 {
            power(base, exponent & 1)
        } else {
            0
        };
    }
    let mut result = 1_i64;
    while exponent > 0 {
        result = result.wrapping_mul(if exponent & 1 == 1 { base } else { 1 });
        (base, exponent) = (base.wrapping_mul(base), exponent >> 1);
    }
    result
}

/// The quotient that is rounded down, and its remainder.
fn divide(x: i64, y: i64) -> [i64; 2] {
    if y == 0 {
        return [0; 2];
    }
    match [x.wrapping_div(y), x.wrapping_rem(y)] {
        [quotient, rest] if rest != 0 && (rest < 0) != (y < 0) => [quotient - 1, rest + y],
        exact => exact,
    }
}

impl Held for i64 {
    #[inline(always)]
    fn unary(op: UnaryOp, x: Self) -> Self {
        match op {
            UnaryOp::Negate => x.wrapping_neg(),
            UnaryOp::Imaginary => 0,
            UnaryOp::Abs => x.wrapping_abs(),
            UnaryOp::AbsSquared => x.wrapping_mul(x),
            UnaryOp::Sign => x.signum(),
            UnaryOp::Relu => x.max(0),
            // Inference refuses those that would change it.
            _ => x,
        }
    }

    #[inline(always)]
    fn binary(op: BinaryOp, x: Self, y: Self) -> Self {
        match op {
            BinaryOp::Add => x.wrapping_add(y),
            BinaryOp::Subtract => x.wrapping_sub(y),
            BinaryOp::Multiply => x.wrapping_mul(y),
            BinaryOp::Divide => divide(x, y)[0],
            BinaryOp::Power => power(x, y),
            BinaryOp::Max => x.max(y),
            BinaryOp::Min => x.min(y),
            BinaryOp::Equal => (x == y).into(),
            BinaryOp::NotEqual => (x != y).into(),
            BinaryOp::Less => (x < y).into(),
            BinaryOp::LessEqual => (x <= y).into(),
            BinaryOp::Greater => (x > y).into(),
            BinaryOp::GreaterEqual => (x >= y).into(),
            BinaryOp::Remainder => divide(x, y)[1],
            BinaryOp::BitAnd => x & y,
            BinaryOp::BitOr => x | y,
            BinaryOp::BitXor => x ^ y,
            BinaryOp::ShiftLeft if (0..64).contains(&y) => x << y,
            BinaryOp::ShiftLeft => 0,
            BinaryOp::ShiftRight => x >> (y as u64).min(63),
        }
    }

    #[inline]
    fn scale(factor: Self, x: Self) -> Self {
        factor.wrapping_mul(x)
    }
}
