//! Where a solver's state lies, and fused passes over it.

use crate::base::layout::Layout;
use crate::ir::{ALIGNMENT, Buffer};
use crate::ops::View;
use crate::ops::fused::{Pass, Symbol};
use crate::{DType, Reduction};

/// Segment of a solver's state. A step runs over the elements of a vector, and perhaps over a basis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Variable {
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

    /// A variable as a matrix, with a row for each vector of a basis and a column for each element.
    pub(super) fn view(self, variable: Variable) -> View {
        let (first, count) = match variable {
            Variable::Scalar(first) | Variable::Vector(first) => (first, 1),
            Variable::Scalars(first, count) | Variable::Basis(first, count) => (first, count),
        };
        let (dtype, size) = (self.dtype, self.dtype.size());
        // Scalars claim no more alignment than any has, so that passes over them share kernels.
        let (buffer, len, pitch, alignment) = match variable {
            Variable::Vector(_) | Variable::Basis(..) => {
                (0, self.len, self.pitch() / size, ALIGNMENT)
            }
            Variable::Scalar(_) | Variable::Scalars(..) => (1, 1, 1, size),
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

/// A [`Pass`] whose views are variables. Every read sees the state from before the pass.
pub(super) struct StatePass(pub(super) Pass, pub(super) Geometry);

impl StatePass {
    pub(super) fn get(&self, variable: Variable) -> Symbol<'_> {
        self.0.read(&self.1.view(variable))
    }

    pub(super) fn constant(&self, value: f64) -> Symbol<'_> {
        self.0.constant(value, self.1.dtype)
    }

    /// Stores a value, summed over whatever the variable does not run along.
    pub(super) fn set(&self, variable: Variable, value: Symbol<'_>) {
        self.0.store(&self.1.view(variable), value);
    }

    /// As [`set`](Self::set), but adds to what the variable holds.
    pub(super) fn add_to(&self, variable: Variable, value: Symbol<'_>) {
        self.0
            .reduce(&self.1.view(variable), value, Reduction::Sum, true);
    }
}
