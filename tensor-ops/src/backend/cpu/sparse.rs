//! Sparse products and triangular solves on the CPU. Threads take whole rows, so results repeat.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use num_complex::ComplexFloat;

use super::{Compute, Held};
use crate::Element;
use crate::base::{Scalar, convert, with_element};
use crate::ir::pattern::{Index, with_csr};
use crate::ir::{Pattern, Sparse, SparseOp, Triangular};

/// The multiply-adds that are worth handing to another thread.
const WORTH_A_THREAD: usize = 1 << 16;

/// The columns of a product that are summed in registers together.
const TILE: usize = 16;

/// The most terms that are added one after another.
const LONGEST_RUN: usize = 256;

/// Adds up what `run` gives for short parts of `terms`, in pairs, so that errors grow slowly.
#[inline]
fn pairwise<C: ComplexFloat, const N: usize>(
    terms: Range<usize>,
    run: &impl Fn(Range<usize>) -> [C; N],
) -> [C; N] {
    #[inline(never)]
    fn halves<C: ComplexFloat, const N: usize>(
        Range { start, end }: Range<usize>,
        run: &impl Fn(Range<usize>) -> [C; N],
    ) -> [C; N] {
        let middle = start.midpoint(end);
        let (low, high) = (pairwise(start..middle, run), pairwise(middle..end, run));
        std::array::from_fn(|at| low[at] + high[at])
    }
    match terms.len() {
        ..=LONGEST_RUN => run(terms),
        _ => halves(terms, run),
    }
}

/// Panics if the bytes are not those that the problem describes.
pub(crate) fn execute(problem: &Sparse, inputs: &[&[u8]], out: &mut [u8], scalars: &[Scalar]) {
    with_element!(floating problem.dtype, T => {
        run::<T, <T as Element>::Scalar>(problem, inputs, out, scalars)
    });
}

/// Elements are `T`, and sums are `C`.
fn run<T: Element + bytemuck::Pod, C: Compute>(
    problem: &Sparse,
    inputs: &[&[u8]],
    out: &mut [u8],
    scalars: &[Scalar],
) {
    let (pattern, out): (_, &mut [T]) = (&problem.pattern, cast_slice_mut(out));
    let first: &[T] = cast_slice(inputs[0]);
    let second: &[T] = inputs.get(1).map_or(&[], |bytes| cast_slice(bytes));
    let entries_before = |row| pattern.offsets().at(row);
    match &problem.operation {
        &SparseOp::Product {
            width, accumulate, ..
        } => {
            let product = RowProducts {
                values: second,
                dense: first,
                width,
                alpha: scalars[0].to::<C>(),
                beta: accumulate.then(|| scalars[1].to()),
            };
            share(pattern, width, &|row| row * width, out, &|rows, out| {
                with_csr!(pattern, offsets, columns => {
                    product.rows(&offsets[rows.start..=rows.end], columns, out)
                });
            });
        }
        &SparseOp::Sample { depth } => {
            share(pattern, depth, &entries_before, out, &|rows, out| {
                let places = rows.flat_map(|row| pattern.row_columns(row).map(move |j| (row, j)));
                for ((row, column), out) in places.zip(out) {
                    let (x, y) = (&first[row * depth..], &second[column * depth..]);
                    let [sum] = pairwise(0..depth, &|part| {
                        let pairs = x[part.clone()].iter().zip(&y[part]);
                        let terms = pairs.map(|(&x, &y)| convert::<T, C>(x) * convert::<T, C>(y));
                        [terms.fold(C::zeroed(), |sum, term| sum + term)]
                    });
                    *out = convert(sum);
                }
            });
        }
        SparseOp::Multiply { factors: [a, b] } => {
            share(pattern, 8, &entries_before, out, &|rows, out| {
                out.fill(T::zeroed());
                let start = entries_before(rows.start);
                for (row, left) in rows.flat_map(|row| a.row(row).map(move |left| (row, left))) {
                    let mut rest = pattern.row(row);
                    for right in b.row(a.columns().at(left)) {
                        let found = pattern.columns().find(rest.clone(), b.columns().at(right));
                        rest.start = found.expect("the product's pattern has every term");
                        let term = convert::<T, C>(first[left]) * convert::<T, C>(second[right]);
                        let sum = &mut out[rest.start - start];
                        *sum = convert(convert::<T, C>(*sum) + term);
                    }
                }
            });
        }
    }
}

/// Calls `work` on ranges of rows with their parts of `out`, in parallel where that pays.
///
/// An entry costs `weight` multiply-adds, and a row's part of `out` begins at `start(row)`.
fn share<T: Send>(
    pattern: &Pattern,
    weight: usize,
    start: &(dyn Fn(usize) -> usize + Sync),
    out: &mut [T],
    work: &(dyn Fn(Range<usize>, &mut [T]) + Sync),
) {
    let cost = |rows: &Range<usize>| {
        let entries = pattern.offsets().at(rows.end) - pattern.offsets().at(rows.start);
        (entries + rows.len()).saturating_mul(weight)
    };
    let all = 0..pattern.shape()[0];
    if cost(&all) < 2 * WORTH_A_THREAD {
        return work(all, out);
    }
    let parts = rayon::iter::split((all, out), |(rows, out)| {
        if rows.len() < 2 || cost(&rows) < 2 * WORTH_A_THREAD {
            return ((rows, out), None);
        }
        let middle = rows.start.midpoint(rows.end);
        let (before, after) = out.split_at_mut(start(middle) - start(rows.start));
        let second = (middle..rows.end, after);
        ((rows.start..middle, before), Some(second))
    });
    rayon::iter::ParallelIterator::for_each(parts, |(rows, out)| work(rows, out));
}

struct RowProducts<'a, T, C> {
    /// Empty if they are all 1.
    values: &'a [T],
    dense: &'a [T],
    width: usize,
    alpha: C,
    beta: Option<C>,
}

impl<T: Element, C: Compute> RowProducts<'_, T, C> {
    fn rows<I: Index>(&self, offsets: &[I], columns: &[I], out: &mut [T]) {
        for (ends, out) in offsets.windows(2).zip(out.chunks_exact_mut(self.width)) {
            let (entries, mut done) = (ends[0].get()..ends[1].get(), 0);
            while self.width - done >= TILE {
                done += self.tile::<I, TILE>(entries.clone(), columns, done, out);
            }
            while self.width - done >= 4 {
                done += self.tile::<I, 4>(entries.clone(), columns, done, out);
            }
            while self.width > done {
                done += self.tile::<I, 1>(entries.clone(), columns, done, out);
            }
        }
    }

    /// Computes `N` columns of one row from `first` on, and returns `N`.
    #[inline]
    fn tile<I: Index, const N: usize>(
        &self,
        entries: Range<usize>,
        columns: &[I],
        first: usize,
        out: &mut [T],
    ) -> usize {
        let sums = pairwise(entries, &|part| self.sums::<I, N>(part, columns, first));
        for (out, sum) in out[first..].iter_mut().zip(sums) {
            *out = convert(match self.beta {
                Some(beta) => Held::scale(self.alpha, sum) + Held::scale(beta, convert(*out)),
                None => Held::scale(self.alpha, sum),
            });
        }
        N
    }

    #[inline]
    fn sums<I: Index, const N: usize>(
        &self,
        entries: Range<usize>,
        columns: &[I],
        first: usize,
    ) -> [C; N] {
        let mut sums = [C::zeroed(); N];
        let row = |column: &I| &self.dense[column.get() * self.width + first..][..N];
        if self.values.is_empty() {
            for column in &columns[entries] {
                for (sum, &x) in sums.iter_mut().zip(row(column)) {
                    *sum = *sum + convert(x);
                }
            }
        } else {
            for (column, &value) in columns[entries.clone()].iter().zip(&self.values[entries]) {
                let value: C = convert(value);
                for (sum, &x) in sums.iter_mut().zip(row(column)) {
                    *sum = *sum + value * convert::<T, C>(x);
                }
            }
        }
        sums
    }
}

/// Solves row by row. Panics if the bytes are not those that the problem describes.
pub(crate) fn substitute(problem: &Triangular, values: &[u8], b: &[u8], x: &mut [u8]) {
    x.copy_from_slice(b);
    with_floating!(problem.dtype, C => solve::<C>(problem, values, x));
}

fn solve<C: Compute>(problem: &Triangular, values: &[u8], x: &mut [u8]) {
    let (values, x): (&[C], &mut [C]) = (cast_slice(values), cast_slice_mut(x));
    let (pattern, width) = (&problem.pattern, problem.width);
    let rows = pattern.shape()[0];
    for step in 0..rows {
        let row = if problem.lower { step } else { rows - 1 - step };
        let mut diagonal = None;
        for (column, &value) in pattern.row_columns(row).zip(&values[pattern.row(row)]) {
            if column == row {
                diagonal = Some(value).filter(|_| !problem.unit);
            } else if (column < row) == problem.lower {
                for k in 0..width {
                    x[row * width + k] = x[row * width + k] - value * x[column * width + k];
                }
            }
        }
        if let Some(diagonal) = diagonal {
            for x in &mut x[row * width..][..width] {
                *x = match C::DTYPE.is_complex() {
                    true => C::from_complex(super::complex::divide(
                        x.to_complex(),
                        diagonal.to_complex(),
                    )),
                    false => *x / diagonal,
                };
            }
        }
    }
}
