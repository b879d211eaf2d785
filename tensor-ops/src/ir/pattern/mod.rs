//! Where a sparse matrix has entries.

pub(crate) mod assemble;
mod indices;
mod shared;
mod symbolic;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::Result;

pub(crate) use indices::{Index, Indices, NARROW};

/// CSR indices whose rows are sorted and free of repeats. They never change, and clones share them.
///
/// Patterns with the same entries share their arrays too, so comparing two is comparing addresses.
#[derive(Clone)]
pub(crate) struct Pattern(Arc<Csr>, Arc<OnceLock<Rearranged>>);

struct Csr {
    /// Unlike an address, it is never used again, so a cache key can outlive the pattern.
    identity: u64,
    shape: [usize; 2],
    /// Both arrays have the same width.
    offsets: Indices,
    columns: Indices,
    #[cfg(feature = "cuda")]
    resident: OnceLock<Box<dyn std::any::Any + Send + Sync>>,
}

/// A pattern whose entries are some of another's.
#[derive(Clone)]
pub(crate) struct Rearranged {
    pub(crate) pattern: Pattern,
    /// The [selection](Pattern::selection) that gives its values from the other's.
    pub(crate) values: Pattern,
}

/// Evaluates `$body` with the arrays of a pattern, or any two of one width, as slices of one type.
macro_rules! with_csr {
    ($pattern:expr, $offsets:ident, $columns:ident => $body:expr) => {
        with_csr!($pattern.offsets(), $pattern.columns(); $offsets, $columns => $body)
    };
    ($first:expr, $second:expr; $offsets:ident, $columns:ident => $body:expr) => {{
        use $crate::ir::pattern::Indices::{Narrow, Wide};
        match ($first, $second) {
            (Narrow($offsets), Narrow($columns)) => $body,
            (Wide($offsets), Wide($columns)) => $body,
            _ => unreachable!("both arrays were made for one largest value"),
        }
    }};
}
pub(crate) use with_csr;

/// Fails unless a matrix of this shape can be indexed.
pub(crate) fn check_shape(shape: [usize; 2]) -> Result<()> {
    match shape.iter().all(|&extent| extent as u64 <= 1 << 56) {
        true => Ok(()),
        false => bail!(TooLarge: "a matrix of shape {shape:?}"),
    }
}

impl Pattern {
    /// The caller has made sure that the arrays keep the rules: kernels rely on them.
    pub(crate) fn new(shape: [usize; 2], offsets: Indices, columns: Indices) -> Result<Self> {
        static PATTERNS: AtomicU64 = AtomicU64::new(0);
        check_shape(shape)?;
        let largest = shape[0].max(shape[1]).max(columns.len());
        let csr = Csr {
            identity: PATTERNS.fetch_add(1, Ordering::Relaxed),
            shape,
            offsets: offsets.fitted(largest)?,
            columns: columns.fitted(largest)?,
            #[cfg(feature = "cuda")]
            resident: OnceLock::new(),
        };
        // The transpose is kept outside the shared part, which could else come to hold itself.
        Ok(Self(shared::intern(csr), Arc::default()))
    }

    /// Takes each row's columns in rising order. There are at most `entries` in all.
    pub(crate) fn from_rows<R: IntoIterator<Item = usize>>(
        shape: [usize; 2],
        entries: usize,
        mut row: impl FnMut(usize) -> R,
    ) -> Result<Self> {
        let largest = shape[0].max(shape[1]).max(entries);
        let mut offsets = Indices::zeros(largest, shape[0] + 1)?;
        let mut columns = Indices::up_to(largest);
        columns.reserve(entries)?;
        for index in 0..shape[0] {
            for column in row(index) {
                columns.push(column);
            }
            offsets.set(index + 1, columns.len());
        }
        Self::new(shape, offsets, columns)
    }

    /// At most one entry in each row. With ones as its values, a product with it picks rows.
    pub(crate) fn selection(
        shape: [usize; 2],
        pick: impl FnMut(usize) -> Option<usize>,
    ) -> Result<Self> {
        Self::from_rows(shape, shape[0], pick)
    }

    #[inline]
    pub(crate) fn shape(&self) -> [usize; 2] {
        self.0.shape
    }

    /// The shape, as a tensor gives it.
    #[inline]
    pub(crate) fn axes(&self) -> &[usize] {
        &self.0.shape
    }

    /// The number of entries.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.0.columns.len()
    }

    #[inline]
    pub(crate) fn offsets(&self) -> &Indices {
        &self.0.offsets
    }

    #[inline]
    pub(crate) fn columns(&self) -> &Indices {
        &self.0.columns
    }

    /// The bytes of one index.
    pub(crate) fn index_size(&self) -> usize {
        self.columns().width()
    }

    /// The positions of a row's entries.
    #[inline]
    pub(crate) fn row(&self, row: usize) -> Range<usize> {
        self.offsets().at(row)..self.offsets().at(row + 1)
    }

    /// The columns of a row's entries.
    pub(crate) fn row_columns(&self, row: usize) -> impl Iterator<Item = usize> + Clone {
        self.row(row).map(|entry| self.columns().at(entry))
    }

    /// The row and column of each entry.
    pub(crate) fn places(&self) -> impl Iterator<Item = [usize; 2]> + Clone {
        let row = |row| self.row_columns(row).map(move |column| [row, column]);
        (0..self.shape()[0]).flat_map(row)
    }

    /// The position of the entry at a place.
    pub(crate) fn find(&self, [row, column]: [usize; 2]) -> Option<usize> {
        self.columns().find(self.row(row), column)
    }

    /// What a back end keeps for as long as the pattern lives, such as its copies of the arrays.
    #[cfg(feature = "cuda")]
    pub(crate) fn resident<R: Default + Send + Sync + 'static>(&self) -> &R {
        let kept = self.0.resident.get_or_init(|| Box::new(R::default()));
        kept.downcast_ref().expect("one back end keeps one type")
    }

    /// The transpose, which is worked out once and kept.
    pub(crate) fn transposed(&self) -> Result<&Rearranged> {
        if let Some(known) = self.1.get() {
            return Ok(known);
        }
        let transposed = self.transpose()?;
        Ok(self.1.get_or_init(|| transposed))
    }
}

impl PartialEq for Pattern {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0.identity == other.0.identity
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.identity.hash(state);
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} with {} entries", self.shape(), self.len())
    }
}
