//! Arrays of indices, 32 bits wide unless a value needs more.

use std::ops::Range;

use crate::Result;
use crate::base::{host_zeros, reserve};

/// The largest 32-bit index. It leaves room for kernels that count past the end of an array.
pub(crate) const NARROW: usize = (1 << 31) - (1 << 24);

/// An offset or an index as it is stored. It is never negative.
pub(crate) trait Index: bytemuck::Pod + Ord + Send + Sync {
    fn new(value: usize) -> Self;

    fn get(self) -> usize;
}

macro_rules! index {
    ($($type:ty),*) => {$(
        impl Index for $type {
            #[inline]
            fn new(value: usize) -> Self {
                value as Self
            }

            #[inline]
            fn get(self) -> usize {
                self as usize
            }
        }
    )*};
}
index!(i32, i64);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Indices {
    Narrow(Vec<i32>),
    Wide(Vec<i64>),
}

/// Evaluates `$body` with `$array` as the vector inside an [`Indices`].
macro_rules! with_indices {
    ($indices:expr, $array:ident => $body:expr) => {
        match $indices {
            $crate::ir::pattern::Indices::Narrow($array) => $body,
            $crate::ir::pattern::Indices::Wide($array) => $body,
        }
    };
}
pub(crate) use with_indices;

impl Indices {
    /// No indices yet, with the width for values up to `largest`.
    pub(crate) fn up_to(largest: usize) -> Self {
        match largest {
            ..=NARROW => Self::Narrow(Vec::new()),
            _ => Self::Wide(Vec::new()),
        }
    }

    /// `len` zeros, with the width for values up to `largest`.
    pub(crate) fn zeros(largest: usize, len: usize) -> Result<Self> {
        let mut zeros = Self::up_to(largest);
        with_indices!(&mut zeros, array => *array = host_zeros(len)?);
        Ok(zeros)
    }

    /// Takes `len` values, none above `largest`.
    pub(crate) fn collect(
        largest: usize,
        len: usize,
        values: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let mut indices = Self::up_to(largest);
        indices.reserve(len)?;
        values.for_each(|value| indices.push(value));
        Ok(indices)
    }

    pub(crate) fn reserve(&mut self, more: usize) -> Result<()> {
        with_indices!(self, array => reserve(array, more))
    }

    #[inline]
    pub(crate) fn push(&mut self, value: usize) {
        with_indices!(self, array => array.push(Index::new(value)));
    }

    #[inline]
    pub(crate) fn at(&self, position: usize) -> usize {
        with_indices!(self, array => array[position].get())
    }

    #[inline]
    pub(crate) fn set(&mut self, position: usize, value: usize) {
        with_indices!(self, array => array[position] = Index::new(value));
    }

    pub(crate) fn len(&self) -> usize {
        with_indices!(self, array => array.len())
    }

    /// The bytes of one index.
    pub(crate) fn width(&self) -> usize {
        match self {
            Self::Narrow(_) => 4,
            Self::Wide(_) => 8,
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.len()).map(|position| self.at(position))
    }

    /// The position of `value` within a sorted range.
    pub(crate) fn find(&self, range: Range<usize>, value: usize) -> Option<usize> {
        let start = range.start;
        let found = with_indices!(self, array => array[range].binary_search_by_key(&value, |index| index.get()));
        found.ok().map(|within| start + within)
    }

    /// The same values, with the width for values up to `largest`.
    pub(crate) fn fitted(self, largest: usize) -> Result<Self> {
        match (&self, largest) {
            (Self::Narrow(_), ..=NARROW) => Ok(self),
            (Self::Wide(_), largest) if largest > NARROW => Ok(self),
            _ => Self::collect(largest, self.len(), self.iter()),
        }
    }
}
