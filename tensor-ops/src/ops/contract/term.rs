//! A tensor as lowering sees it: a stride for each label along which it varies.

use std::collections::BTreeMap;

use crate::DType;
use crate::backend::ALIGNMENT;
use crate::base::layout::{addressable_count, reach};
use crate::ir::Access;
use crate::ir::Buffer;
use crate::ir::problem::Operand;
use crate::ops::View;
use crate::ops::alignment_class;

/// The bytes of the widest load and store.
const VECTOR: usize = 16;

#[derive(Clone)]
pub(super) struct Term {
    pub(super) access: Access,
    /// No stride is zero, and no label has extent 1.
    pub(super) strides: BTreeMap<usize, isize>,
    dtype: DType,
    /// Whether it has the same values in every run.
    pub(super) constant: bool,
    conjugate: bool,
    alignment: usize,
}

impl Term {
    /// A tensor of the caller's that is not empty, with one label for each axis.
    ///
    /// A repeated label takes a diagonal, and a label along which nothing varies is left out.
    pub(super) fn given(buffer: Buffer, view: &View, labels: &[usize], dtype: DType) -> Self {
        let layout = &view.layout;
        let mut axes = BTreeMap::new();
        for (&label, (extent, stride)) in labels.iter().zip(layout.axes()) {
            if extent > 1 {
                axes.entry(label).or_insert((extent, 0)).1 += stride;
            }
        }
        axes.retain(|_, &mut (_, stride)| stride != 0);

        let elements = reach(layout.offset, axes.values().copied());
        let bytes = elements.start * dtype.size()..elements.end * dtype.size();
        let alignment = 1 << (bytes.start | view.alignment).trailing_zeros();
        Self {
            access: Access { buffer, bytes },
            strides: axes
                .into_iter()
                .map(|(label, (_, stride))| (label, stride))
                .collect(),
            dtype,
            constant: false,
            conjugate: layout.conjugate,
            alignment: alignment_class(alignment, dtype),
        }
    }

    /// A temporary with `labels` from the fastest to the slowest. It is packed, except that the
    /// label at the place `padded` steps by whole vectors.
    pub(super) fn packed(
        buffer: Buffer,
        labels: &[usize],
        padded: Option<usize>,
        extents: &[usize],
        dtype: DType,
    ) -> crate::Result<Self> {
        let shape: Vec<usize> = labels.iter().map(|&label| extents[label]).collect();
        addressable_count(&shape, dtype)?;
        let (mut strides, mut next) = (BTreeMap::new(), 1_usize);
        for (place, (&label, extent)) in labels.iter().zip(shape).enumerate() {
            if padded == Some(place) {
                next = next.next_multiple_of(VECTOR / dtype.size());
            }
            strides.insert(label, next as isize);
            next = addressable_count(&[next, extent], dtype)?;
        }
        let axes = strides
            .iter()
            .map(|(&label, &stride)| (extents[label], stride));
        Ok(Self {
            access: Access {
                buffer,
                bytes: 0..reach(0, axes).end * dtype.size(),
            },
            strides,
            dtype,
            constant: false,
            conjugate: false,
            alignment: ALIGNMENT,
        })
    }

    pub(super) fn conjugated(&self) -> Self {
        Self {
            conjugate: self.conjugate ^ self.dtype.is_complex(),
            ..self.clone()
        }
    }

    /// Whether a repeated label leaves out some elements of the tensor that it was made from.
    pub(super) fn is_diagonal_of(&self, view: &View) -> bool {
        self.strides.len()
            < view
                .layout
                .shape
                .iter()
                .filter(|&&extent| extent > 1)
                .count()
    }

    pub(super) fn has(&self, label: usize) -> bool {
        self.strides.contains_key(&label)
    }

    /// The labels from the fastest to the slowest.
    pub(super) fn labels(&self) -> Vec<usize> {
        let mut labels: Vec<usize> = self.strides.keys().copied().collect();
        labels.sort_by_key(|label| self.strides[label].unsigned_abs());
        labels
    }

    /// The term as an operand of a problem with one mode for each of `modes`.
    pub(super) fn operand(&self, modes: &[usize]) -> Operand {
        Operand {
            dtype: self.dtype,
            strides: modes
                .iter()
                .map(|label| self.strides.get(label).copied().unwrap_or(0))
                .collect(),
            conjugate: self.conjugate,
            alignment: self.alignment as u32,
        }
    }
}
