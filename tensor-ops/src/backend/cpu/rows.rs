//! Work on compressed rows that are operands. Threads take whole rows, so results repeat.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::Num;
use rayon::prelude::*;

use crate::base::{convert, host_zeros};
use crate::ir::rows::{Relaxation, RowTask, RowWork};
use crate::{Element, Result};

/// The entries that are worth a thread.
const GRAIN: usize = 1 << 15;

#[derive(Clone, Copy)]
struct Arrays<'a> {
    offsets: &'a [i64],
    columns: &'a [i32],
}

impl<'a> Arrays<'a> {
    fn new(bytes: &[&'a [u8]]) -> Self {
        Self {
            offsets: typed(bytes[0]),
            columns: typed(bytes[1]),
        }
    }

    fn row(self, row: usize) -> std::ops::Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }
}

/// An empty operand has any address.
fn typed<T: Pod>(bytes: &[u8]) -> &[T] {
    if bytes.is_empty() {
        &[]
    } else {
        cast_slice(bytes)
    }
}

/// Calls `work` with a first row and the elements of some rows, which have `width` each.
fn in_shares<T: Send>(
    out: &mut [T],
    width: usize,
    rows: usize,
    work: impl Fn(usize, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    if out.len() <= rows * width {
        return work(0, out);
    }
    out.par_chunks_mut(rows * width)
        .enumerate()
        .try_for_each(|(share, out)| work(share * rows, out))
}

pub(crate) fn execute(work: &RowWork, inputs: &[&[u8]], outputs: &mut [&mut [u8]]) -> Result<()> {
    let grain = (GRAIN * work.rows / (work.entries + work.rows)).max(1);
    // Each share of a product needs a list as long as its rows can be.
    let large = grain.max(work.rows.div_ceil(2 * rayon::current_num_threads()));
    match work.task {
        RowTask::Relax(own) => with_floating!(work.dtype, T => {
            in_shares(cast_slice_mut::<_, T>(outputs[0]), own.width, grain.div_ceil(own.width), |first, out| {
                relax(own, inputs, first, out);
                Ok(())
            })
        }),
        RowTask::Spread => in_shares(
            cast_slice_mut(outputs[0]),
            1,
            grain,
            |first, out: &mut [i64]| {
                let (a, keys) = (Arrays::new(inputs), typed::<i64>(inputs[2]));
                for (row, out) in (first..).zip(out) {
                    *out = a.columns[a.row(row)]
                        .iter()
                        .fold(0, |most, &column| keys[column as usize].max(most));
                }
                Ok(())
            },
        ),
        RowTask::Rank { step } => in_shares(
            cast_slice_mut(outputs[0]),
            1,
            grain,
            |first, out: &mut [i64]| {
                let sorted = typed::<i64>(inputs[0]);
                let mut below = sorted.partition_point(|&key| key < first as i64 * step);
                for (row, out) in (first as i64..).zip(out) {
                    below += sorted[below..]
                        .iter()
                        .take_while(|&&key| key < row * step)
                        .count();
                    *out = below as i64;
                }
                Ok(())
            },
        ),
        RowTask::Count { columns } => in_shares(
            cast_slice_mut(outputs[0]),
            1,
            large,
            |first, out: &mut [i64]| {
                let (a, b, mut seen) = (
                    Arrays::new(inputs),
                    Arrays::new(&inputs[2..]),
                    host_zeros::<u32>(columns)?,
                );
                for (row, out) in (first..).zip(out) {
                    let met = a.columns[a.row(row)]
                        .iter()
                        .flat_map(|&inner| &b.columns[b.row(inner as usize)]);
                    *out = met
                        .map(|&column| {
                            i64::from(
                                std::mem::replace(&mut seen[column as usize], row as u32 + 1)
                                    != row as u32 + 1,
                            )
                        })
                        .sum();
                }
                Ok(())
            },
        ),
        RowTask::Multiply { columns, .. } => {
            with_floating!(work.dtype, T => multiply::<T>(inputs, outputs, columns, large))
        }
    }
}

fn relax<T: Element + Num + Pod>(task: Relaxation, inputs: &[&[u8]], first: usize, out: &mut [T]) {
    let (a, [values, x, b, d], width) = (
        Arrays::new(inputs),
        [2, 3, 4, 5].map(|at| typed::<T>(inputs[at])),
        task.width,
    );
    let [own, old, given, product] = task
        .factors
        .map(|factor| (factor.0 != 0.0).then(|| convert::<f64, T>(factor.0)));
    let times = |factor: T, value: T| {
        if factor.is_one() {
            value
        } else {
            factor * value
        }
    };
    let mut sums = vec![T::zero(); width];
    for (row, out) in (first..).zip(out.chunks_exact_mut(width)) {
        let entries = if product.is_some() { a.row(row) } else { 0..0 };
        let columns = &a.columns[entries.clone()];
        if width == 1 && task.weighted {
            sums[0] = columns
                .iter()
                .zip(&values[entries])
                .fold(T::zero(), |sum, (&column, &value)| {
                    sum + value * x[column as usize]
                });
        } else {
            sums.fill(T::zero());
            for (entry, &column) in entries.zip(columns) {
                let (terms, value) = (
                    sums.iter_mut().zip(&x[column as usize * width..][..width]),
                    task.weighted.then(|| values[entry]),
                );
                terms.for_each(|(sum, &x)| *sum = *sum + value.map_or(x, |value| value * x));
            }
        }
        for ((out, &sum), at) in out.iter_mut().zip(&sums).zip(row * width..) {
            let add = |sum: T, factor: Option<T>, value: &dyn Fn() -> T| {
                factor.map_or(sum, |factor| sum + times(factor, value()))
            };
            let sum = add(
                product.map_or(sum, |factor| times(factor, sum)),
                given,
                &|| b[at],
            );
            let sum = if task.scaled { d[row] * sum } else { sum };
            *out = add(add(sum, own, &|| x[at]), old, &|| *out);
        }
    }
}

fn multiply<T: Num + Pod + Send + Sync>(
    inputs: &[&[u8]],
    outputs: &mut [&mut [u8]],
    columns: usize,
    rows: usize,
) -> Result<()> {
    let (a, b, [left, right]) = (
        Arrays::new(inputs),
        Arrays::new(&inputs[2..]),
        [4, 5].map(|at| typed::<T>(inputs[at])),
    );
    let (offsets, [places, values]) = (typed::<i64>(inputs[6]), outputs) else {
        unreachable!("a product has two outputs")
    };
    let (mut places, mut values, mut shares) = (
        cast_slice_mut::<_, i32>(places),
        cast_slice_mut::<_, T>(values),
        Vec::new(),
    );
    for first in (0..offsets.len() - 1).step_by(rows) {
        let end = (first + rows).min(offsets.len() - 1);
        let len = (offsets[end] - offsets[first]) as usize;
        shares.extend(
            places
                .split_off_mut(..len)
                .zip(values.split_off_mut(..len))
                .map(|own| (first..end, own)),
        );
    }
    shares
        .into_par_iter()
        .try_for_each(|(rows, (places, values))| {
            let (mut seen, mut sums, mut end) =
                (host_zeros::<u32>(columns)?, host_zeros::<T>(columns)?, 0);
            for row in rows {
                let start = end;
                for (entry, &inner) in a.row(row).zip(&a.columns[a.row(row)]) {
                    let others = b.row(inner as usize);
                    for (&column, &value) in b.columns[others.clone()].iter().zip(&right[others]) {
                        if std::mem::replace(&mut seen[column as usize], row as u32 + 1)
                            != row as u32 + 1
                        {
                            (places[end], end) = (column, end + 1);
                        }
                        sums[column as usize] = sums[column as usize] + left[entry] * value;
                    }
                }
                places[start..end].sort_unstable();
                (start..end).for_each(|at| {
                    values[at] = std::mem::replace(&mut sums[places[at] as usize], T::zero())
                });
            }
            Ok(())
        })
}
