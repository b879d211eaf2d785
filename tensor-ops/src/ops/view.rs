//! What an operation knows of a tensor.

use std::ops::Range;

use crate::base::layout::{Layout, reach};
use crate::ir::pattern::Pattern;
use crate::ir::problem::Operand;
use crate::ir::{ALIGNMENT, Access, Buffer, Program};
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

/// Rounds an alignment down to the few values that kernels tell apart, so that plans are shared.
pub(crate) fn alignment_class(alignment: usize, dtype: DType) -> usize {
    match alignment {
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

    pub(crate) fn check_dense(&self) -> Result<()> {
        self.pattern
            .as_ref()
            .map_or(Ok(()), |_| Err(Error::needs_dense()))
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
        Access {
            buffer: self.buffer,
            bytes: self.bytes(),
        }
    }

    /// The alignment class of the lowest element.
    fn own_alignment(&self) -> usize {
        alignment_class(
            1 << (self.bytes().start | self.alignment).trailing_zeros(),
            self.dtype,
        )
    }

    /// The same elements in a buffer that starts with the lowest.
    pub(super) fn trimmed(&self) -> Self {
        let mut view = Self {
            alignment: self.own_alignment(),
            ..self.clone()
        };
        view.layout.trim();
        view
    }

    /// The view as an operand of a problem that has a mode for each axis.
    pub(super) fn operand(&self) -> Operand {
        Operand {
            dtype: self.dtype,
            strides: self.layout.strides[..].into(),
            conjugate: self.layout.conjugate,
            alignment: self.own_alignment() as u32,
        }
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
