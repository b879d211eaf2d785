//! Storage formats, and the checks on a structure's sizes.

use std::fmt;

use super::{IndexType, Order};
use crate::error::require_length;
use crate::{Error, Result};

/// How a sparse matrix is stored, as an outer array, an inner array and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "cusparseFormat_t")]
pub enum Format {
    /// Outer: `rows + 1` offsets. Inner: each entry's column.
    Csr,
    /// Outer: `columns + 1` offsets. Inner: each entry's row.
    Csc,
    /// Outer: each entry's row, never decreasing. Inner: its column.
    Coo,
    /// CSR whose entries are square blocks. Offsets and indices count blocks.
    Bsr {
        /// A block's side, which divides both extents.
        block: usize,
        /// The order within a block. SpMM needs row-major.
        order: Order,
    },
    /// Slices of rows, each padded to its longest row and stored column by column.
    ///
    /// Outer: an offset for each slice, and the end. Inner: each slot's column, or −1 for padding,
    /// which comes after a row's entries. The last slice is padded to full height.
    SlicedEll {
        /// Rows in a slice.
        slice: usize,
    },
    /// The same number of square blocks in every row of blocks.
    ///
    /// Outer: empty. Inner: each block's column, counted in blocks, or −1 for padding. The values
    /// are a row-major matrix of `rows` by `width · block`. Products run on tensor cores, in f32
    /// only with [`Algorithm::Tf32`](super::Algorithm::Tf32).
    BlockedEll {
        /// A block's side, which divides both extents.
        block: usize,
        /// Blocks in a row of blocks.
        width: usize,
    },
}

impl Format {
    /// The side of one entry.
    pub(super) fn block(self) -> usize {
        match self {
            Self::Bsr { block, .. } | Self::BlockedEll { block, .. } => block,
            _ => 1,
        }
    }

    /// Whether it is CSR, CSC or COO.
    pub(super) fn is_plain(self) -> bool {
        matches!(self, Self::Csr | Self::Csc | Self::Coo)
    }

    /// What errors call the outer and the inner array.
    pub(super) fn array_names(self) -> [&'static str; 2] {
        match self {
            Self::Csc => ["the column offset array", "the row index array"],
            Self::Coo => ["the row index array", "the column index array"],
            Self::SlicedEll { .. } => ["the slice offset array", "the column index array"],
            _ => ["the row offset array", "the column index array"],
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Csr => "CSR",
            Self::Csc => "CSC",
            Self::Coo => "COO",
            Self::Bsr { .. } => "BSR",
            Self::SlicedEll { .. } => "Sliced-ELL",
            Self::BlockedEll { .. } => "Blocked-ELL",
        })
    }
}

/// A structure's sizes. They agree with each other, and each is within its index type's limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub(super) format: Format,
    pub(super) shape: [usize; 2],
    pub(super) index_type: IndexType,
    pub(super) outer: usize,
    pub(super) inner: usize,
    pub(super) values: usize,
}

impl Header {
    /// The sizes that go with `inner` indices.
    pub(super) fn new(
        format: Format,
        shape: [usize; 2],
        index_type: IndexType,
        inner: usize,
    ) -> Result<Self> {
        let bounded = |what: &'static str, count: Option<usize>| {
            let count = count.ok_or(Error::Overflow(what))?;
            index_type.require(what, count as u128).map(|()| count)
        };
        let [rows, columns] = shape;
        bounded("the number of rows", Some(rows))?;
        bounded("the number of columns", Some(columns))?;
        let block = bounded("the block size", Some(format.block()))?;
        if block == 0 || rows % block != 0 || columns % block != 0 {
            return Err(Error::InvalidArgument(format!(
                "blocks of side {block} do not tile {rows} by {columns}"
            )));
        }
        let values = inner
            .checked_mul(block)
            .and_then(|count| count.checked_mul(block));
        let values = bounded("the number of stored values", values)?;
        let outer = match format {
            Format::Csr | Format::Bsr { .. } => rows / block + 1,
            Format::Csc => columns + 1,
            Format::Coo => inner,
            Format::SlicedEll { slice: 0 } => {
                return Err(Error::InvalidArgument(
                    "a slice needs at least one row".into(),
                ));
            }
            Format::SlicedEll { slice } => {
                bounded("the number of rows plus one slice", rows.checked_add(slice))?;
                rows.div_ceil(slice) + 1
            }
            Format::BlockedEll { width, .. } => {
                if width > columns / block {
                    return Err(Error::InvalidArgument(format!(
                        "{width} blocks of side {block} do not fit in {columns} columns"
                    )));
                }
                let blocks = bounded("the number of blocks", (rows / block).checked_mul(width))?;
                require_length(format.array_names()[1], blocks, inner)?;
                0
            }
        };
        Ok(Self {
            format,
            shape,
            index_type,
            outer,
            inner,
            values,
        })
    }

    /// The sizes of a structure whose arrays have these lengths.
    pub(super) fn of_arrays(
        format: Format,
        shape: [usize; 2],
        index_type: IndexType,
        [outer, inner]: [usize; 2],
    ) -> Result<Self> {
        let header = Self::new(format, shape, index_type, inner)?;
        require_length(format.array_names()[0], header.outer, outer)?;
        Ok(header)
    }

    /// How many lines there are, and how many places an inner index can name. A line is a row, a
    /// row of blocks, or a column of CSC.
    pub(super) fn lines_and_places(&self) -> [usize; 2] {
        let [rows, columns] = self.shape.map(|extent| extent / self.format.block());
        if self.format == Format::Csc {
            [columns, rows]
        } else {
            [rows, columns]
        }
    }
}
