//! A tensor as lowering sees it: a stride for each label along which it varies.

use std::collections::BTreeMap;

use crate::DType;
use crate::backend::ALIGNMENT;
use crate::base::{addressable_count, reach};
use crate::ir::{Access, Buffer, Strided};
use crate::ops::{View, alignment_class};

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
    pub(super) conjugate: bool,
    pub(super) alignment: usize,
}

impl Term {
    /// A tensor of the caller's that is not empty, with one label for each axis.
    ///
    /// A repeated label takes a diagonal, and a label along which nothing varies is left out.
    pub(super) fn given(buffer: Buffer, view: &View, labels: &[usize]) -> Self {
        let (layout, dtype, mut axes) = (&view.layout, view.dtype, BTreeMap::new());
        for (&label, (extent, stride)) in labels.iter().zip(layout.axes()) {
            if extent > 1 {
                axes.entry(label).or_insert((extent, 0)).1 += stride;
            }
        }
        axes.retain(|_, &mut (_, stride)| stride != 0);

        let elements = reach(layout.offset, axes.values().copied());
        let bytes = elements.start * dtype.size()..elements.end * dtype.size();
        Self {
            alignment: alignment_class(bytes.start | view.alignment, dtype),
            access: Access { buffer, bytes },
            strides: axes.iter().map(|(&label, axis)| (label, axis.1)).collect(),
            dtype,
            constant: false,
            conjugate: layout.conjugate,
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
        let axes = strides.iter().map(|(&l, &stride)| (extents[l], stride));
        let bytes = 0..reach(0, axes).end * dtype.size();
        Ok(Self {
            access: Access { buffer, bytes },
            strides,
            dtype,
            constant: false,
            conjugate: false,
            alignment: ALIGNMENT,
        })
    }

    pub(super) fn conjugated(&self) -> Self {
        let mut term = self.clone();
        term.conjugate ^= self.dtype.is_complex();
        term
    }

    /// Whether a repeated label leaves out some elements of the tensor that it was made from.
    pub(super) fn is_diagonal_of(&self, view: &View) -> bool {
        self.strides.len() < view.layout.axes().filter(|axis| axis.0 > 1).count()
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

    pub(super) fn slow_to_fast(&self) -> Vec<usize> {
        self.labels().into_iter().rev().collect()
    }

    /// The term as an operand of a problem with one mode for each of `modes`.
    pub(super) fn operand(&self, modes: &[usize]) -> Strided {
        let stride = |label| self.strides.get(label).copied().unwrap_or(0);
        Strided {
            dtype: self.dtype,
            strides: modes.iter().map(stride).collect(),
            conjugate: self.conjugate,
            alignment: self.alignment as u32,
        }
    }
}
