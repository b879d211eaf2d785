//! Normalises, searches, scans and sorts lines, as normalize.cu, scan.cu and sort.cu do on a card.

use std::cmp::Ordering;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::Held;
use crate::base::convert;
use crate::base::dtype::with_element;
use crate::ir::lines::{Along, Lines};
use crate::{BinaryOp, Element};

/// The fewest elements that are worth a thread.
const GRAIN: usize = 1 << 14;

pub(in crate::backend) fn execute(lines: &Lines, input: &[u8], output: &mut [u8]) {
    let ([from, to], along, dtype) = (
        lines.bytes().map(|all| all / lines.count),
        lines.along,
        lines.dtype,
    );
    let line = |(input, output): (&[u8], &mut [u8])| match along {
        _ if along.normalizes() => {
            with_element!(floating dtype, T => normalize::<T>(along, cast_slice(input), cast_slice_mut(output)))
        }
        Along::CumSum => {
            with_compute!(dtype, C => scan::<C>(BinaryOp::Add, cast_slice(input), cast_slice_mut(output)))
        }
        Along::CumProd => {
            with_compute!(dtype, C => scan::<C>(BinaryOp::Multiply, cast_slice(input), cast_slice_mut(output)))
        }
        _ => with_element!(@ dtype, C, order::<C>(along, cast_slice(input), output),
            F8E4M3 | F8E5M2 | F16 | Bf16 | F32 => f32, F64 | C64 | C128 => f64, I64 | I32 | U8 | Bool => i64),
    };
    if lines.count * lines.len < 2 * GRAIN {
        return input.chunks(from).zip(output.chunks_mut(to)).for_each(line);
    }
    let pairs = input.par_chunks(from).zip(output.par_chunks_mut(to));
    pairs.with_min_len(GRAIN.div_ceil(lines.len)).for_each(line);
}

/// Pairwise, in f64.
fn sum<T: Element>(line: &[T], term: impl Fn(f64) -> f64 + Copy) -> f64 {
    match line.split_at(line.len() / 2) {
        (left, right) if line.len() > 32 => sum(left, term) + sum(right, term),
        _ => line.iter().map(|&x| term(convert(x))).sum(),
    }
}

fn normalize<T: Element>(along: Along, line: &[T], output: &mut [T]) {
    let mut give = |value: &dyn Fn(f64) -> f64| {
        (output.iter_mut().zip(line)).for_each(|(to, &x)| *to = convert(value(convert(x))));
    };
    let greatest = |of: fn(f64) -> f64| {
        line.iter()
            .map(|&x| of(convert(x)))
            .fold(f64::NEG_INFINITY, f64::max)
    };
    match along {
        Along::Norm => {
            let plain = sum(line, |x| x * x);
            let scale = libm::scalbn(1.0, if plain < 1e-250 { 600 } else { -600 });
            let length = match plain {
                1e-250..f64::INFINITY => plain.sqrt(),
                _ => sum(line, |x| (x * scale).powi(2)).sqrt() / scale,
            };
            give(&|_| length);
        }
        Along::LayerNorm(epsilon) => {
            let mean = sum(line, |x| x) / line.len() as f64;
            let variance = sum(line, |x| (x - mean).powi(2)) / line.len() as f64;
            let deviation = (variance + epsilon.0).sqrt();
            give(&|x| (x - mean) / deviation);
        }
        _ => {
            let top = greatest(|x| x);
            let shift = if top.is_finite() || along != Along::LogSumExp {
                top
            } else {
                0.0
            };
            let total = sum(line, |x| (x - shift).exp());
            let logarithm = total.ln();
            match along {
                Along::Softmax => give(&|x| (x - shift).exp() / total),
                Along::LogSoftmax => give(&|x| x - shift - logarithm),
                _ => give(&|_| shift + logarithm),
            }
        }
    }
}

/// In blocks within blocks, so that a long sum does not stall at its own rounding.
fn scan<C: Held>(op: BinaryOp, line: &[C], output: &mut [C]) {
    if line.len() <= 64 {
        output[0] = line[0];
        return (1..line.len()).for_each(|at| output[at] = C::binary(op, output[at - 1], line[at]));
    }
    let (block, mut before) = (line.len().div_ceil(64).max(64), None);
    for (line, output) in line.chunks(block).zip(output.chunks_mut(block)) {
        scan(op, line, output);
        if let Some(before) = before {
            output
                .iter_mut()
                .for_each(|x| *x = C::binary(op, before, *x));
        }
        before = output.last().copied();
    }
}

fn order<C: Pod + PartialOrd + Send + Sync>(along: Along, line: &[C], output: &mut [u8]) {
    let is_nan = |x: &C| x.partial_cmp(x).is_none();
    let rising = |x: &C, y: &C| {
        x.partial_cmp(y)
            .unwrap_or_else(|| is_nan(x).cmp(&is_nan(y)))
    };
    let Along::Sort {
        descending,
        indices,
    } = along
    else {
        let wanted = if along == Along::ArgMax {
            Ordering::Greater
        } else {
            Ordering::Less
        };
        let beats =
            |x: &C, best: &C| !is_nan(best) && x.partial_cmp(best).is_none_or(|own| own == wanted);
        let best = (0..line.len()).fold(0, |best, at| {
            if beats(&line[at], &line[best]) {
                at
            } else {
                best
            }
        });
        return output.copy_from_slice(&(best as i64).to_ne_bytes());
    };
    let compare = |x: &C, y: &C| {
        if descending {
            rising(y, x)
        } else {
            rising(x, y)
        }
    };
    if indices {
        let places = cast_slice_mut::<u8, i64>(output);
        places
            .iter_mut()
            .zip(0..)
            .for_each(|(place, at)| *place = at);
        places.par_sort_unstable_by(|&x, &y| {
            compare(&line[x as usize], &line[y as usize]).then(x.cmp(&y))
        });
    } else {
        let values = cast_slice_mut::<u8, C>(output);
        values.copy_from_slice(line);
        values.par_sort_unstable_by(compare);
    }
}
