//! Where a solver's state lies, and fused passes over it.

use crate::base::layout::Layout;
use crate::ir::{ALIGNMENT, Buffer};
use crate::ops::View;
use crate::ops::fused::{Pass, Symbol};
use crate::{DType, Reduction};

/// Part of a solver's state. A step runs over the elements of a vector, and perhaps over a basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    Scalar(usize),
    Vector(usize),
    /// This many scalars from the first, one for each vector of a basis.
    Scalars(usize, usize),
    /// This many vectors from the first.
    Basis(usize, usize),
}

/// How the state lies in its two buffers: vectors in output 0, and scalars in output 1.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) dtype: DType,
    /// The elements of a vector. There is at least one.
    pub(super) len: usize,
}

impl Geometry {
    /// The bytes from one vector to the next.
    pub(super) fn pitch(self) -> usize {
        (self.len * self.dtype.size()).next_multiple_of(ALIGNMENT)
    }

    /// A slot as a matrix, with a row for each vector of a basis and a column for each element.
    pub(super) fn view(self, slot: Slot) -> View {
        let (first, count) = match slot {
            Slot::Scalar(first) | Slot::Vector(first) => (first, 1),
            Slot::Scalars(first, count) | Slot::Basis(first, count) => (first, count),
        };
        let (dtype, size) = (self.dtype, self.dtype.size());
        // Scalars claim no more alignment than any has, so that passes over them share kernels.
        let (buffer, len, pitch, alignment) = match slot {
            Slot::Vector(_) | Slot::Basis(..) => (0, self.len, self.pitch() / size, ALIGNMENT),
            Slot::Scalar(_) | Slot::Scalars(..) => (1, 1, 1, size),
        };
        let (shape, strides) = ([count, len][..].into(), [pitch as isize, 1][..].into());
        let layout = Layout {
            shape,
            strides,
            offset: first * pitch,
            conjugate: false,
        };
        View {
            buffer: Buffer::Output(buffer),
            dtype,
            layout,
            alignment,
            pattern: None,
        }
    }
}

/// A [`Pass`] whose views are slots. Every read sees the state from before the pass.
pub(super) struct StatePass(pub(super) Pass, pub(super) Geometry);

impl StatePass {
    pub(super) fn get(&self, slot: Slot) -> Symbol<'_> {
        self.0.read(&self.1.view(slot))
    }

    pub(super) fn constant(&self, value: f64) -> Symbol<'_> {
        self.0.constant(value, self.1.dtype)
    }

    /// Stores a value, summed over whatever the slot does not run along.
    pub(super) fn set(&self, slot: Slot, value: Symbol<'_>) {
        self.0.store(&self.1.view(slot), value);
    }

    /// As [`set`](Self::set), but adds to what the slot holds.
    pub(super) fn add_to(&self, slot: Slot, value: Symbol<'_>) {
        self.0
            .reduce(&self.1.view(slot), value, Reduction::Sum, true);
    }

    /// As [`set`](Self::set), but with the greatest value in place of the sum.
    pub(super) fn set_max(&self, slot: Slot, value: Symbol<'_>) {
        self.0
            .reduce(&self.1.view(slot), value, Reduction::Max, false);
    }
}
