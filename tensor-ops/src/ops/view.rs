//! What an operation knows of a tensor.

use std::ops::Range;

use crate::base::{Layout, reach};
use crate::ir::{ALIGNMENT, Access, Buffer, Pattern, Program, Strided};
use crate::{DType, Error, Result};

/// Elements of one type in a buffer of a program.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct View {
    pub(crate) buffer: Buffer,
    pub(crate) dtype: DType,
    /// Its offset counts from the start of the buffer. For a sparse matrix, that of its values.
    pub(crate) layout: Layout,
    /// The [`alignment_class`] of the buffer.
    pub(crate) alignment: usize,
    pub(crate) pattern: Option<Pattern>,
}

/// The alignment of an address, rounded down to the few values that kernels tell apart, so that plans
/// are shared. The bitwise or of several addresses gives what they have in common.
pub(crate) fn alignment_class(address: usize, dtype: DType) -> usize {
    match 1 << (address | ALIGNMENT).trailing_zeros() {
        ALIGNMENT.. => ALIGNMENT,
        16.. => 16,
        _ => dtype.size(),
    }
}

impl View {
    /// All of a buffer that is an allocation of its own.
    pub(crate) fn packed(buffer: Buffer, shape: &[usize], dtype: DType) -> Result<Self> {
        let (layout, alignment) = (Layout::row_major(shape, dtype)?, ALIGNMENT);
        Ok(Self {
            buffer,
            dtype,
            layout,
            alignment,
            pattern: None,
        })
    }

    /// The one result of an operation.
    pub(super) fn result(shape: &[usize], dtype: DType) -> Result<Vec<Self>> {
        Ok(vec![Self::packed(Buffer::Output(0), shape, dtype)?])
    }

    /// A new temporary of `program`.
    pub(crate) fn temporary(program: &mut Program, shape: &[usize], dtype: DType) -> Result<Self> {
        let view = Self::packed(Buffer::Temporary(program.temporaries.len()), shape, dtype)?;
        program.temporaries.push(view.bytes().end);
        Ok(view)
    }

    pub(crate) fn shape(&self) -> &[usize] {
        (self.pattern.as_ref()).map_or(&self.layout.shape, Pattern::axes)
    }

    /// From the lowest element to the highest.
    pub(crate) fn bytes(&self) -> Range<usize> {
        if self.layout.len() == 0 {
            return 0..0;
        }
        let elements = reach(self.layout.offset, self.layout.axes());
        elements.start * self.dtype.size()..elements.end * self.dtype.size()
    }

    pub(super) fn access(&self) -> Access {
        let (buffer, bytes) = (self.buffer, self.bytes());
        Access { buffer, bytes }
    }

    /// The alignment class of the lowest element.
    fn own_alignment(&self) -> usize {
        alignment_class(self.bytes().start | self.alignment, self.dtype)
    }

    /// The same elements in a buffer that starts with the lowest.
    pub(super) fn trimmed(&self) -> Self {
        let mut view = self.clone();
        view.alignment = self.own_alignment();
        view.layout.trim();
        view
    }

    /// The view as an operand of a problem that has a mode for each axis.
    pub(super) fn operand(&self) -> Strided {
        Strided {
            dtype: self.dtype,
            strides: self.layout.strides[..].into(),
            conjugate: self.layout.conjugate,
            alignment: self.own_alignment() as u32,
        }
    }

    pub(crate) fn changed(&self, change: impl FnOnce(&mut Layout) -> Result<()>) -> Result<Self> {
        let mut view = self.clone();
        change(&mut view.layout).map(|()| view)
    }

    pub(crate) fn extent(&self, axis: usize) -> Result<usize> {
        let missing = || Error::AxisOutOfRange {
            axis,
            shape: self.shape().to_vec(),
        };
        self.shape().get(axis).copied().ok_or_else(missing)
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        self.changed(|layout| layout.broadcast(shape, self.dtype))
    }

    /// With a new axis of extent 1 at this place.
    pub(crate) fn with_unit_axis(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.layout.shape.insert(axis, 1);
        view.layout.strides.insert(axis, 0);
        view
    }

    /// Complex numbers as real ones, with a last axis for their two parts.
    pub(super) fn parts(&self) -> Self {
        let mut view = self.clone();
        view.layout
            .strides
            .iter_mut()
            .for_each(|stride| *stride *= 2);
        view.layout.shape.push(2);
        view.layout.strides.push(1);
        (view.dtype, view.layout.offset) = (self.dtype.real(), 2 * self.layout.offset);
        view
    }

    /// With this axis moved to the end.
    pub(super) fn with_last(&self, axis: usize) -> Self {
        let mut view = self.clone();
        view.layout.shape[axis..].rotate_left(1);
        view.layout.strides[axis..].rotate_left(1);
        view
    }

    /// A sparse matrix's entries, or the same dense view.
    pub(crate) fn entries(&self) -> Self {
        Self {
            pattern: None,
            ..self.clone()
        }
    }

    pub(super) fn conj(&self) -> Self {
        let mut view = self.clone();
        view.layout.conjugate ^= self.dtype.is_complex();
        view
    }

    /// With its last two axes swapped.
    #[cfg(feature = "linalg")]
    pub(super) fn transposed(&self) -> Self {
        let (mut view, last) = (self.clone(), self.layout.shape.len() - 1);
        view.layout.shape.swap(last - 1, last);
        view.layout.strides.swap(last - 1, last);
        view
    }

    #[cfg(feature = "linalg")]
    pub(super) fn adjoint(&self) -> Self {
        self.transposed().conj()
    }

    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        self.buffer == other.buffer && {
            let (own, theirs) = (self.bytes(), other.bytes());
            own.start < theirs.end && theirs.start < own.end
        }
    }

    pub(crate) fn repeats_elements(&self) -> bool {
        (self.layout.axes()).any(|(extent, stride)| extent > 1 && stride == 0)
    }
}
