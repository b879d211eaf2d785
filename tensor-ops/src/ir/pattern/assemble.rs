//! Sorts entries into rows, and sums those at one place.

use rayon::prelude::*;

use super::indices::{Index, reserve, with_indices};
use super::{Indices, Pattern, check_shape};
use crate::base::host_memory::{check_room, host_zeros};
use crate::{Complex64, Element, Error, Result};

/// The places from which a thread picks its own at a time.
const BATCH: usize = 512;

/// Fewer entries than this are not worth another thread.
const WORTH_A_THREAD: usize = 1 << 16;

/// Places of entries, in any order.
pub(crate) struct Places {
    pub(crate) shape: [usize; 2],
    /// Both are within the shape.
    pub(crate) rows: Indices,
    pub(crate) columns: Indices,
}

/// A pattern, and a value on the host for each of its entries.
pub(crate) type Assembled<T> = (Pattern, Vec<T>);

impl Places {
    pub(crate) fn new(shape: [usize; 2]) -> Result<Self> {
        check_shape(shape)?;
        let indices = Indices::up_to(shape[0].max(shape[1]));
        Ok(Self {
            shape,
            rows: indices.clone(),
            columns: indices,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// Makes room for more places, and for `each` items of `values` with every one.
    pub(crate) fn reserve<T>(
        &mut self,
        more: usize,
        values: &mut Vec<T>,
        each: usize,
    ) -> Result<()> {
        check_room(more.saturating_mul(2 * self.rows.width() + each * size_of::<T>()))?;
        self.rows.reserve(more)?;
        self.columns.reserve(more)?;
        reserve(values, more * each)
    }

    #[inline]
    pub(crate) fn push(&mut self, [row, column]: [usize; 2]) -> Result<()> {
        if row >= self.shape[0] || column >= self.shape[1] {
            return Err(outside(self.len(), [row, column], self.shape));
        }
        self.rows.push(row);
        self.columns.push(column);
        Ok(())
    }

    /// A place above the diagonal whose transposed place is also listed.
    #[cfg(feature = "mtx")]
    pub(crate) fn mirrored(&self) -> Result<Option<[usize; 2]>> {
        let places = self.rows.iter().zip(self.columns.iter());
        let above = places.clone().filter(|(row, column)| row < column);
        let count = above.clone().count();
        let mut below = places.filter(|(row, column)| row > column).peekable();
        if count == 0 || below.peek().is_none() {
            return Ok(None);
        }
        let mut sorted = Vec::new();
        reserve(&mut sorted, count)?;
        sorted.extend(above.map(<[usize; 2]>::from));
        sorted.par_sort_unstable();
        let mut transposed = below.map(|(row, column)| [column, row]);
        Ok(transposed.find(|place| sorted.binary_search(place).is_ok()))
    }

    /// The matrix that has `value(n)` at the `n`th place.
    ///
    /// With `mirror`, each entry off the diagonal also gives one at the transposed place.
    pub(crate) fn assemble<T: Element>(
        &self,
        value: impl Fn(usize) -> T + Sync,
        mirror: Option<fn(T) -> T>,
    ) -> Result<Assembled<T>> {
        let most = self.len() << u8::from(mirror.is_some());
        let largest = self.shape[0].max(self.shape[1]).max(most);
        let mut ends = Indices::zeros(largest, self.shape[0] + 1)?;
        let mut len = 0;
        with_indices!(&mut ends, ends => {
            let mut count = |row: usize| ends[row + 1] += 1;
            for (row, column) in self.rows.iter().zip(self.columns.iter()) {
                count(row);
                if mirror.is_some() && row != column {
                    count(column);
                }
            }
            // Each count becomes its row's start, and moves on to the row's end as that is filled.
            for end in ends {
                len += std::mem::replace(end, Index::new(len)).get();
            }
        });
        check_room(len.saturating_mul(ends.width() + size_of::<T>()))?;
        let (mut columns, mut values) = (Indices::zeros(largest, len)?, host_zeros(len)?);
        let entry = |position| (self.columns.at(position), value(position));
        match (&mut ends, &mut columns) {
            (Indices::Narrow(ends), Indices::Narrow(columns)) => {
                self.scatter(&mut ends[1..], columns, &mut values, &entry, mirror);
            }
            (Indices::Wide(ends), Indices::Wide(columns)) => {
                self.scatter(&mut ends[1..], columns, &mut values, &entry, mirror);
            }
            _ => unreachable!("both were made for one largest value"),
        }
        sum_repeats(self.shape, ends, columns, values)
    }

    /// Each thread reads every place, and takes those in its own rows, in the order given.
    fn scatter<I: Index, T: Element>(
        &self,
        mut starts: &mut [I],
        mut columns: &mut [I],
        mut values: &mut [T],
        entry: &(impl Fn(usize) -> (usize, T) + Sync),
        mirror: Option<fn(T) -> T>,
    ) {
        let len = columns.len();
        let threads = (len / WORTH_A_THREAD).clamp(1, rayon::current_num_threads());
        let mut shares = Vec::new();
        for thread in (0..threads).rev() {
            let first_row = starts.partition_point(|start| start.get() < len / threads * thread);
            let first = starts.get(first_row).map_or(columns.len(), |at| at.get());
            let own = (
                starts.split_off_mut(first_row..),
                columns.split_off_mut(first..),
                values.split_off_mut(first..),
            );
            if let (Some(starts), Some(columns), Some(values)) = own {
                shares.push((first_row, first, starts, columns, values));
            }
        }
        shares
            .into_par_iter()
            .for_each(|(first_row, first, starts, columns, values)| {
                let own = first_row..first_row + starts.len();
                let mut put = |row: usize, column, value| {
                    let next = &mut starts[row - first_row];
                    columns[next.get() - first] = I::new(column);
                    values[next.get() - first] = value;
                    *next = I::new(next.get() + 1);
                };
                let owns = |index: usize| index.wrapping_sub(own.start) < own.len();
                let mut taken = [0; BATCH];
                for start in (0..self.len()).step_by(BATCH) {
                    // A branch here would be mispredicted, and so keep the stores from overlapping.
                    let mut count = 0;
                    for position in start..self.len().min(start + BATCH) {
                        let mirrored = mirror.is_some() && owns(self.columns.at(position));
                        taken[count] = position;
                        count += usize::from(owns(self.rows.at(position)) | mirrored);
                    }
                    for &position in &taken[..count] {
                        let (row, (column, value)) = (self.rows.at(position), entry(position));
                        if owns(row) {
                            put(row, column, value);
                        }
                        if let Some(mirror) = mirror.filter(|_| owns(column) && row != column) {
                            put(column, row, mirror(value));
                        }
                    }
                }
            });
    }
}

#[cold]
fn outside(entry: usize, [row, column]: [usize; 2], shape: [usize; 2]) -> Error {
    Error::Sparse(format!(
        "entry {entry} is at row {row} and column {column}, outside the shape {shape:?}"
    ))
}

/// `None` if finite real parts, or finite imaginary parts, have a sum that is not finite in `T`.
fn checked_sum<T: Element>(terms: impl Iterator<Item = Complex64> + Clone) -> Option<T> {
    let sum = T::from_complex(terms.clone().sum());
    let overflows = |part: fn(Complex64) -> f64| {
        !part(sum.to_complex()).is_finite() && terms.clone().map(part).all(f64::is_finite)
    };
    (!overflows(|z| z.re) && !overflows(|z| z.im)).then_some(sum)
}

/// Sorts each row of valid CSR arrays, and sums entries at one place in the order given.
fn sum_repeats<T: Element>(
    shape: [usize; 2],
    mut offsets: Indices,
    mut columns: Indices,
    mut values: Vec<T>,
) -> Result<Assembled<T>> {
    let (mut start, mut kept) = (0, 0);
    with_indices!(&mut columns, columns => {
        let mut unsorted = Vec::new();
        for row in 1..=shape[0] {
            let entries = start..offsets.at(row);
            start = entries.end;
            if columns[entries.clone()].is_sorted_by(|x, y| x < y) {
                if kept < entries.start {
                    columns.copy_within(entries.clone(), kept);
                    values.copy_within(entries.clone(), kept);
                }
                kept += entries.len();
            } else {
                unsorted.clear();
                unsorted.extend(entries.map(|entry| (columns[entry], values[entry])));
                unsorted.sort_by_key(|&(column, _)| column);
                for repeats in unsorted.chunk_by(|x, y| x.0 == y.0) {
                    (columns[kept], values[kept]) = repeats[0];
                    if repeats.len() > 1 {
                        let terms = repeats.iter().map(|(_, value)| value.to_complex());
                        values[kept] = checked_sum(terms).ok_or_else(|| Error::SumOverflow {
                            row: row - 1,
                            column: columns[kept].get(),
                            dtype: T::DTYPE,
                        })?;
                    }
                    kept += 1;
                }
            }
            offsets.set(row, kept);
        }
        columns.truncate(kept);
        columns.shrink_to_fit();
    });
    values.truncate(kept);
    Ok((Pattern::new(shape, offsets, columns)?, values))
}

/// Checks the CSR arrays of a matrix, whose lines `names` calls rows and columns or the reverse.
pub(crate) fn compressed<T: Element, I: Copy + TryInto<usize> + std::fmt::Display>(
    shape: [usize; 2],
    [line, place]: [&str; 2],
    offsets: &[I],
    indices: &[I],
    values: &[T],
) -> Result<Assembled<T>> {
    check_shape(shape)?;
    let (len, fail) = (values.len(), |text| Err(Error::Sparse(text)));
    if offsets.len() != shape[0] + 1 {
        let (lines, given) = (shape[0], offsets.len());
        return fail(format!(
            "{lines} {line}s need {} offsets, not {given}",
            lines + 1
        ));
    }
    if indices.len() != len {
        let given = indices.len();
        return fail(format!(
            "there are {given} {place} indices but {len} values"
        ));
    }
    let largest = shape[0].max(shape[1]).max(len);
    let mut checked = [Indices::up_to(largest), Indices::up_to(largest)];
    checked[0].reserve(offsets.len())?;
    checked[1].reserve(len)?;
    let mut allowed = 0..=0;
    for (position, &offset) in offsets.iter().enumerate() {
        let last = position == shape[0];
        match offset.try_into() {
            Ok(offset) if allowed.contains(&offset) && (!last || offset == len) => {
                checked[0].push(offset);
                allowed = offset..=len;
            }
            _ => {
                return fail(format!(
                    "offset {position} is {offset}, but offsets start at 0, never decrease and end at the {len} values"
                ));
            }
        }
    }
    for (position, &index) in indices.iter().enumerate() {
        match index.try_into() {
            Ok(index) if index < shape[1] => checked[1].push(index),
            _ => {
                return fail(format!(
                    "entry {position} is in {place} {index}, but there are {} {place}s, counted from 0",
                    shape[1]
                ));
            }
        }
    }
    let ([offsets, indices], mut copy) = (checked, Vec::new());
    reserve(&mut copy, len)?;
    copy.extend_from_slice(values);
    sum_repeats(shape, offsets, indices, copy)
}

/// The transpose of a matrix on the host.
pub(crate) fn transposed<T: Element>((pattern, values): Assembled<T>) -> Result<Assembled<T>> {
    let transposed = pattern.transpose()?;
    let mut moved = Vec::new();
    reserve(&mut moved, values.len())?;
    let sources = transposed.values.columns().iter();
    moved.extend(sources.map(|source| values[source]));
    Ok((transposed.pattern, moved))
}
