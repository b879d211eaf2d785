//! Shapes and strides, and the arithmetic behind every view.

use std::borrow::Cow;
use std::ops::{Bound, Range, RangeBounds};

use smallvec::{SmallVec, smallvec};

use crate::{DType, Error, Result};

/// One value for each axis.
type PerAxis<T> = SmallVec<[T; 6]>;

/// Where each element of a tensor lies in a buffer.
///
/// The element count and every reachable position fit in an `isize`. A view keeps its layout
/// [trimmed](Self::trim), so that equal layouts can share a plan wherever their buffers begin.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub(crate) shape: PerAxis<usize>,
    /// Counted in elements.
    pub(crate) strides: PerAxis<isize>,
    /// The position of the element whose indices are all zero.
    pub(crate) offset: usize,
    pub(crate) conjugate: bool,
}

impl<'a> From<&'a Layout> for Cow<'a, Layout> {
    #[inline]
    fn from(layout: &'a Layout) -> Self {
        Self::Borrowed(layout)
    }
}

/// The number of elements in a shape, if a tensor can have it.
pub(crate) fn element_count(shape: &[usize], dtype: DType) -> Result<usize> {
    crate::base::limits::check_axes(shape.len())?;
    addressable_count(shape, dtype)
}

/// The number of elements in a shape, if their bytes can be addressed.
///
/// An empty shape must pass with its zeros taken as ones, so that its strides cannot overflow.
pub(crate) fn addressable_count(shape: &[usize], dtype: DType) -> Result<usize> {
    let times = |bytes: usize, &extent: &usize| bytes.checked_mul(extent.max(1));
    match shape.iter().try_fold(dtype.size(), times) {
        Some(bytes) if isize::try_from(bytes).is_ok() => Ok(shape.iter().product()),
        _ => bail!(TooLarge: "a {dtype} tensor of shape {shape:?}"),
    }
}

/// The positions from the lowest element to the highest, for `(extent, stride)` pairs that have
/// no zero extent and stay inside their buffer.
pub(crate) fn reach(offset: usize, axes: impl Iterator<Item = (usize, isize)>) -> Range<usize> {
    axes.fold(offset..offset + 1, |range, (extent, stride)| {
        let distance = stride.unsigned_abs() * (extent - 1);
        if stride < 0 {
            range.start - distance..range.end
        } else {
            range.start..range.end + distance
        }
    })
}

impl Layout {
    /// The packed layout whose last axis is the fastest.
    pub(crate) fn row_major(shape: &[usize], dtype: DType) -> Result<Self> {
        element_count(shape, dtype)?;
        let mut strides: PerAxis<isize> = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Ok(Self {
            shape: shape.into(),
            strides,
            offset: 0,
            conjugate: false,
        })
    }

    /// The [row-major](Self::row_major) layout, if it has exactly `count` elements.
    pub(crate) fn holding(shape: &[usize], count: usize, dtype: DType) -> Result<Self> {
        let layout = Self::row_major(shape, dtype)?;
        layout.check_count(count).map(|()| layout)
    }

    pub(crate) fn check_count(&self, count: usize) -> Result<()> {
        match self.len() {
            len if len == count => Ok(()),
            len => bail!(Shape: "shape {:?} holds {len} values, not {count}", self.shape),
        }
    }

    /// Any layout that stays inside a buffer of `len` elements.
    pub(crate) fn strided(
        shape: &[usize],
        strides: &[isize],
        offset: usize,
        len: usize,
        dtype: DType,
    ) -> Result<Self> {
        if shape.len() != strides.len() {
            bail!(Shape: "shape {shape:?} and strides {strides:?} differ in length");
        }
        if element_count(shape, dtype)? == 0 {
            return Self::row_major(shape, dtype);
        }
        let mut layout = Self::row_major(shape, dtype)?;
        let (mut lowest, mut highest) = (offset as i128, offset as i128);
        for (axis, (&extent, &stride)) in shape.iter().zip(strides).enumerate() {
            // The extents' product fits in 63 bits, so these sums fit in 127.
            let distance = (extent - 1) as i128 * stride as i128;
            (lowest, highest) = (lowest + distance.min(0), highest + distance.max(0));
            // No step is taken along a unit axis, so its stride is not checked.
            layout.strides[axis] = if extent == 1 { 0 } else { stride };
        }
        if lowest < 0 || highest >= len as i128 {
            bail!(Shape: "shape {shape:?} with strides {strides:?} at offset {offset} reaches \
                elements {lowest} to {highest}, but the tensor has {len}");
        }
        Ok(Self { offset, ..layout })
    }

    /// The layout with these strides whose lowest element starts its buffer.
    #[cfg(any(feature = "dlpack", feature = "ndarray"))]
    pub(crate) fn spanning(shape: &[usize], strides: &[isize], dtype: DType) -> Result<Self> {
        let backwards = shape.iter().zip(strides).filter(|(_, stride)| **stride < 0);
        let back = |(n, s): (&usize, &isize)| n.saturating_sub(1).saturating_mul(s.unsigned_abs());
        let offset = backwards.map(back).fold(0, usize::saturating_add);
        let longest = isize::MAX as usize / dtype.size();
        Self::strided(shape, strides, offset, longest, dtype)
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// `(extent, stride)` for each axis.
    pub(crate) fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the buffer holds exactly the values, in row-major order.
    pub(crate) fn is_row_major(&self) -> bool {
        let mut moving = self.axes().rev().filter(|&(extent, _)| extent != 1);
        let packed = moving.try_fold(1, |next, (n, stride)| {
            (stride == next).then(|| next * n as isize)
        });
        self.len() == 0 || (packed.is_some() && !self.conjugate)
    }

    /// Requires each axis to step over everything that the faster ones reach.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.len() == 0 {
            return Ok(());
        }
        let mut axes: PerAxis<_> = self.axes().filter(|&(extent, _)| extent > 1).collect();
        axes.sort_unstable_by_key(|(_, stride)| stride.unsigned_abs());
        let mut covered = 0;
        for (extent, stride) in axes {
            if stride.unsigned_abs() <= covered {
                bail!(Shape: "shape {:?} with strides {:?} may overlap itself, so it cannot be \
                    written", self.shape, self.strides);
            }
            covered += stride.unsigned_abs() * (extent - 1);
        }
        Ok(())
    }

    /// Returns the part of the buffer that the layout reaches, and counts from its start.
    pub(crate) fn trim(&mut self) -> Range<usize> {
        if self.len() == 0 {
            self.offset = 0;
            self.strides.fill(0);
            return 0..0;
        }
        let range = reach(self.offset, self.axes());
        self.offset -= range.start;
        range
    }

    fn extent(&self, axis: usize) -> Result<usize> {
        self.shape.get(axis).copied().ok_or_else(|| {
            let shape = self.shape.to_vec();
            Error::AxisOutOfRange { axis, shape }
        })
    }

    /// Makes `index`, which is less than the axis's extent, its first.
    fn advance(&mut self, axis: usize, index: usize) {
        let distance = self.strides[axis] * index as isize;
        self.offset = self.offset.wrapping_add_signed(distance);
    }

    fn remove(&mut self, axis: usize) -> isize {
        self.shape.remove(axis);
        self.strides.remove(axis)
    }

    pub(crate) fn permute(&mut self, axes: &[usize]) -> Result<()> {
        let mut sorted = PerAxis::from(axes);
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..self.shape.len()) {
            bail!(Shape: "{axes:?} is not a permutation of the axes of shape {:?}", self.shape);
        }
        self.shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        self.strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        Ok(())
    }

    pub(crate) fn slice(
        &mut self,
        axis: usize,
        range: impl RangeBounds<usize>,
        step: usize,
    ) -> Result<()> {
        let extent = self.extent(axis)?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => extent,
        };
        if start > end || end > extent || step == 0 {
            bail!(Shape: "cannot take {start}..{end} in steps of {step} from axis {axis}, of \
                extent {extent}");
        }
        let count = (end - start).div_ceil(step);
        self.shape[axis] = count;
        if count > 0 {
            self.advance(axis, start);
        }
        if count > 1 {
            self.strides[axis] *= step as isize;
        }
        Ok(())
    }

    pub(crate) fn select(&mut self, axis: usize, index: usize) -> Result<()> {
        let extent = self.extent(axis)?;
        if index >= extent {
            return Err(Error::IndexOutOfRange {
                axis,
                index,
                extent,
            });
        }
        self.advance(axis, index);
        self.remove(axis);
        Ok(())
    }

    pub(crate) fn reverse(&mut self, axis: usize) -> Result<()> {
        let extent = self.extent(axis)?;
        if extent > 1 {
            self.advance(axis, extent - 1);
            self.strides[axis] = -self.strides[axis];
        }
        Ok(())
    }

    pub(crate) fn diagonal(&mut self, first: usize, second: usize) -> Result<()> {
        let extent = self.extent(first)?.min(self.extent(second)?);
        if first == second {
            bail!(Shape: "a diagonal needs two axes, but both are {first}");
        }
        let strides = [first.max(second), first.min(second)].map(|axis| self.remove(axis));
        let stride = if extent > 1 { strides.iter().sum() } else { 0 };
        self.shape.push(extent);
        self.strides.push(stride);
        Ok(())
    }

    pub(crate) fn broadcast(&mut self, shape: &[usize], dtype: DType) -> Result<()> {
        element_count(shape, dtype)?;
        let refuse = || err!(Shape: "cannot broadcast shape {:?} to {shape:?}", self.shape);
        let rank = self.shape.len();
        let added = shape.len().checked_sub(rank).ok_or_else(refuse)?;
        let mut strides = smallvec![0; added];
        for ((extent, stride), &wanted) in self.axes().zip(&shape[added..]) {
            strides.push(match extent {
                _ if extent == wanted => stride,
                1 => 0,
                _ => return Err(refuse()),
            });
        }
        (self.shape, self.strides) = (shape.into(), strides);
        Ok(())
    }

    pub(crate) fn reshape(&mut self, shape: &[usize], dtype: DType) -> Result<()> {
        if element_count(shape, dtype)? != self.len() {
            bail!(Shape: "cannot reshape {:?} to {shape:?}: the element counts differ", self.shape);
        }
        self.strides = match self.len() {
            0 => Self::row_major(shape, dtype)?.strides,
            _ => self.strides_for(shape).ok_or_else(|| {
                err!(Shape: "cannot reshape {:?} with strides {:?} to {shape:?} without a copy; \
                    call `to_tensor` first", self.shape, self.strides)
            })?,
        };
        self.shape = shape.into();
        Ok(())
    }

    /// Cuts each new axis, fastest first, from a run of evenly spaced elements.
    fn strides_for(&self, shape: &[usize]) -> Option<PerAxis<isize>> {
        let mut old = self.axes().rev().filter(|&(extent, _)| extent > 1);
        let mut strides: PerAxis<isize> = smallvec![0; shape.len()];
        let (mut run, mut step) = (1, 1);
        for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
            while run % extent != 0 {
                let (next_extent, next_stride) = old.next()?;
                if run == 1 {
                    step = next_stride;
                } else if next_stride != step * run as isize {
                    return None;
                }
                run *= next_extent;
            }
            *stride = step;
            run /= extent;
            step *= extent as isize;
        }
        Some(strides)
    }
}
