//! Work on many blocks, which threads share by where in the output they lie.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use gemm::{Parallelism, gemm};
use num_traits::Num;
use rayon::prelude::*;
use smallvec::SmallVec;

use crate::ir::grouped::{BlockJob, Grouped};

/// The fewest multiplications that are worth a thread.
const GRAIN: usize = 1 << 18;

pub(crate) fn execute(work: &Grouped, inputs: &[&[u8]], output: &mut [u8]) {
    with_floating!(work.dtype, T => {
        let inputs = Vec::from_iter(inputs.iter().zip(&work.lens).map(|(bytes, &len)| &cast_slice::<_, T>(bytes)[..len]));
        run(work, &inputs, cast_slice_mut(output));
    });
}

fn run<T: Num + Pod + Send + Sync>(work: &Grouped, inputs: &[&[T]], mut output: &mut [T]) {
    let mut jobs = Vec::from_iter(work.list.jobs());
    jobs.sort_unstable_by_key(|job| job.offset);
    // Jobs whose elements interleave stay with one thread.
    let (mut shares, mut jobs, mut start) = (Vec::new(), &jobs[..], 0);
    while !jobs.is_empty() {
        let (mut end, mut products) = (start, 0_usize);
        let joins = |job: &&BlockJob<'_>| {
            let joins = job.offset < end || products < GRAIN;
            if joins {
                (end, products) = (
                    job.reach().end.max(end),
                    products.saturating_add(job.len() * job.depth()),
                );
            }
            joins
        };
        let (own, elements);
        (own, jobs) = jobs.split_at(jobs.iter().take_while(joins).count());
        (elements, output) = output.split_at_mut(end - start);
        shares.push((own, std::mem::replace(&mut start, end), elements));
    }
    let share = |(jobs, start, elements): (&[BlockJob<'_>], usize, &mut [T])| {
        for &job in jobs {
            let out = &mut elements[job.offset - start..job.reach().end - start];
            match work.list.matrices && job.terms().next().is_some() {
                true => multiply(job, inputs, out),
                false => stream(job, inputs, out),
            }
        }
    };
    match shares.len() {
        1 => shares.into_iter().for_each(share),
        _ => shares.into_par_iter().for_each(share),
    }
}

fn multiply<T: Num + Pod>(job: BlockJob<'_>, inputs: &[&[T]], out: &mut [T]) {
    let ([m, down], [n, across]) = (job.modes[0], job.modes[1]);
    for (index, term) in job.terms().enumerate() {
        let (k, [_, deep @ ..]) = (term.depth.len(), term.summed[0]);
        let [a, b] = [0, 1].map(|side| {
            inputs[side][term.offsets[side] + term.depth.start * deep[side]..].as_ptr()
        });
        let threads = if m * n * k > 64 * GRAIN {
            Parallelism::Rayon(0)
        } else {
            Parallelism::None
        };
        // SAFETY: `Grouped::new` found each term inside its inputs, and `out` is all that the job reaches.
        // `T` is one of gemm's four types.
        unsafe {
            gemm(
                m,
                n,
                k,
                out.as_mut_ptr(),
                across as isize,
                down as isize,
                index > 0,
                a,
                deep[0] as isize,
                term.strides[0][0] as isize,
                b,
                term.strides[1][1] as isize,
                deep[1] as isize,
                T::one(),
                T::one(),
                false,
                false,
                false,
                threads,
            );
        }
    }
}

/// Works along the longest mode, one line of the job after another.
fn stream<T: Num + Copy>(job: BlockJob<'_>, inputs: &[&[T]], out: &mut [T]) {
    let modes = job.modes;
    let along = (0..modes.len())
        .max_by_key(|&mode| modes[mode][0].min(32))
        .unwrap_or(0);
    let [len, step] = modes[along];
    let mut digits = SmallVec::<[usize; 8]>::from_elem(0, modes.len());
    for _ in 0..job.len() / len {
        let start: usize = digits
            .iter()
            .zip(modes)
            .map(|(digit, mode)| digit * mode[1])
            .sum();
        let (line, mut is_first) = (&mut out[start..], true);
        for term in job.terms() {
            let base = |side: usize| {
                digits
                    .iter()
                    .zip(term.strides)
                    .map(|(digit, own)| digit * own[side])
                    .sum::<usize>()
            };
            let (base, [a_step, b_step]) = (
                [0, 1].map(|side| term.offsets[side] + base(side)),
                term.strides[along],
            );
            for mut index in term.depth.clone() {
                let [mut a, mut b] = base;
                for &[extent, in_a, in_b] in term.summed.iter().rev() {
                    (a, b, index) = (
                        a + index % extent * in_a,
                        b + index % extent * in_b,
                        index / extent,
                    );
                }
                for at in 0..len {
                    let x = inputs[0][a + at * a_step];
                    let value = inputs
                        .get(1)
                        .map_or(x, |second| x * second[b + at * b_step]);
                    line[at * step] = if is_first {
                        value
                    } else {
                        line[at * step] + value
                    };
                }
                is_first = false;
            }
        }
        if is_first {
            (0..len).for_each(|at| line[at * step] = T::zero());
        }
        for mode in (0..modes.len()).rev().filter(|&mode| mode != along) {
            digits[mode] = (digits[mode] + 1) % modes[mode][0];
            if digits[mode] > 0 {
                break;
            }
        }
    }
}
