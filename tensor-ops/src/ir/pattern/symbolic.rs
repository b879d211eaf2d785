//! Works out, on the host, the patterns of transposes, sums and products.

use rayon::prelude::*;

use super::{Indices, Pattern, Rearranged};
use crate::{Error, Result};

/// The most entries that a product of sparse matrices may have.
const LARGEST_PRODUCT: usize = i32::MAX as usize;

/// Up to this many entries, a product is formed under any memory limit, to find the least that would do.
const SMALL_PRODUCT: usize = 1 << 20;

/// Rows of a product that one thread takes at a time.
const BATCH: usize = 256;

impl Pattern {
    pub(super) fn transpose(&self) -> Result<Rearranged> {
        let ([rows, columns], len) = (self.shape(), self.len());
        let largest = rows.max(columns).max(len);
        let mut ends = Indices::zeros(largest, columns + 1)?;
        for column in self.columns().iter() {
            ends.set(column + 1, ends.at(column + 1) + 1);
        }
        // Each count becomes its row's start, and moves on to the row's end as that is filled.
        let mut start = 0;
        for row in 1..=columns {
            let count = ends.at(row);
            ends.set(row, start);
            start += count;
        }
        let (mut indices, mut sources) = (Indices::zeros(largest, len)?, Indices::zeros(len, len)?);
        for (entry, [row, column]) in self.places().enumerate() {
            let position = ends.at(column + 1);
            ends.set(column + 1, position + 1);
            indices.set(position, row);
            sources.set(position, entry);
        }
        Ok(Rearranged {
            pattern: Self::new([columns, rows], ends, indices)?,
            values: Self::new([len; 2], Indices::collect(len, len + 1, 0..=len)?, sources)?,
        })
    }

    /// The places where either of two patterns of one shape has an entry.
    pub(crate) fn union(&self, other: &Self) -> Result<Self> {
        Self::from_rows(self.shape(), self.len() + other.len(), |row| {
            let mut sides = [self, other].map(|side| side.row_columns(row).peekable());
            std::iter::from_fn(move || {
                let next = *sides.iter_mut().filter_map(|side| side.peek()).min()?;
                for side in &mut sides {
                    side.next_if_eq(&next);
                }
                Some(next)
            })
        })
    }

    /// The places where both of two patterns of one shape have an entry.
    pub(crate) fn intersection(&self, other: &Self) -> Result<Self> {
        Self::from_rows(self.shape(), self.len().min(other.len()), |row| {
            self.row_columns(row)
                .filter(move |&column| other.find([row, column]).is_some())
        })
    }

    /// The [selection](Self::selection) that gives, for each of `count` places, its entry's value.
    pub(crate) fn values_at(
        &self,
        count: usize,
        mut places: impl Iterator<Item = [usize; 2]>,
    ) -> Result<Self> {
        Self::selection([count, self.len()], |_| self.find(places.next()?))
    }

    /// How many scalar products the matrix product with `right` takes.
    pub(crate) fn products(&self, right: &Self) -> f64 {
        let lengths = self.columns().iter().map(|row| right.row(row).len());
        lengths.map(|length| length as f64).sum()
    }

    /// The pattern of the matrix product with `right`. A memory limit has `room` for so many values.
    pub(crate) fn product(&self, right: &Self, room: Option<usize>) -> Result<Self> {
        let shape @ [rows, _] = [self.shape()[0], right.shape()[1]];
        let refuse = |bound: &str, entries: usize| {
            let problem = match room {
                _ if entries > LARGEST_PRODUCT => {
                    format!("at most {LARGEST_PRODUCT} are supported")
                }
                Some(room) if entries > room.max(SMALL_PRODUCT) => {
                    format!("the memory limit holds only {room} values")
                }
                _ => return Ok(entries),
            };
            Err(Error::Sparse(format!(
                "the product has {bound}{entries} entries, but {problem}"
            )))
        };
        let longest = |row| self.row_columns(row).map(|k| right.row(k).len()).max();
        refuse("at least ", (0..rows).filter_map(longest).sum())?;

        let merge = |row: usize, found: &mut Vec<usize>| {
            found.clear();
            let mut merged = 0;
            for inner in self.row_columns(row) {
                found.extend(right.row_columns(inner));
                // Dropping repeats now and then keeps the list near the length of the row.
                if found.len() > 2 * merged + 4096 {
                    found.sort();
                    found.dedup();
                    merged = found.len();
                }
            }
            found.sort();
            found.dedup();
        };
        // Counting first means that a product which is too large takes no memory.
        let count = |found: &mut Vec<usize>, row| {
            merge(row, found);
            found.len()
        };
        let each_row = (0..rows).into_par_iter().with_min_len(BATCH);
        let entries = refuse("", each_row.map_init(Vec::new, count).sum())?;

        let mut ready = Vec::new().into_iter();
        Self::from_rows(shape, entries, |row| {
            if ready.len() == 0 {
                let batch = row..rows.min(row + BATCH * rayon::current_num_threads());
                let columns = |found: &mut Vec<usize>, row| {
                    merge(row, found);
                    found.clone()
                };
                let batch = batch.into_par_iter().map_init(Vec::new, columns);
                ready = batch.collect::<Vec<_>>().into_iter();
            }
            ready.next().unwrap_or_default()
        })
    }
}
