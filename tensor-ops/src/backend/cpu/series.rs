//! Random numbers and ranges on the CPU. series.cu makes the same on a card.
//!
//! Users rely on the values of a seed, so the generator is named: rand's default may change.

use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use crate::base::Scalar;
use crate::base::dtype::with_element;
use crate::ir::{Rule, Series};
use crate::{Complex64, Element};

/// Spreads the seeds of a plan's runs, so that they miss those of a neighbouring seed.
const SEED_STRIDE: u64 = 0x9e37_79b9_7f4a_7c15;
/// The elements that one thread makes at a time.
const CHUNK: usize = 1 << 14;

pub(in crate::backend) fn execute(
    series: Series,
    runs: Option<&[u8]>,
    out: &mut [u8],
    scalars: &[Scalar],
) {
    let runs = runs.map_or(0.0, bytemuck::pod_read_unaligned::<f64>) as u64;
    with_element!(series.dtype, T => {
        let chunks = bytemuck::cast_slice_mut::<u8, <T as Element>::Bits>(out).par_chunks_mut(CHUNK).enumerate();
        chunks.for_each(|(chunk, values)| fill(series, runs, scalars, chunk * CHUNK, values));
    });
}

/// Makes the elements from `first` on.
fn fill<T: Element>(series: Series, runs: u64, scalars: &[Scalar], first: usize, values: &mut [T]) {
    let scalar = |index: usize| scalars[index].to::<f64>();
    if series.rule == Rule::Range {
        let [start, step, last, factor] = [0, 1, 2, 3].map(scalar);
        for (value, index) in values.iter_mut().zip(first..) {
            let exact = if index + 1 == series.len {
                last
            } else {
                (index as f64 * step + start) * factor
            };
            *value = Scalar::F64(exact).to();
        }
        return;
    }
    let seed = scalar(0) as u64 | (scalar(1) as u64) << 32;
    let mut random = ChaCha12Rng::seed_from_u64(seed.wrapping_add(SEED_STRIDE.wrapping_mul(runs)));
    // Each element takes two f64, which are four words.
    random.set_word_pos(4 * first as u128);
    let power = if T::DTYPE.is_complex() { 1.0 } else { 2.0 };
    values.fill_with(|| {
        let [x, y]: [f64; 2] = random.random();
        T::from_complex(match series.rule {
            Rule::Normal => {
                Complex64::from_polar((-power * (1.0 - x).ln()).sqrt(), std::f64::consts::TAU * y)
            }
            _ => Complex64::new(x, y),
        })
    });
}
