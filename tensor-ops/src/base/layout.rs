//! Shapes and strides, and the arithmetic behind every view.

use std::ops::{Bound, Range};

use smallvec::{SmallVec, smallvec};

use crate::{DType, Error, Result};

/// One value for each axis.
type PerAxis<T> = SmallVec<[T; 6]>;

/// Where each element of a tensor lies in a buffer.
///
/// The element count and every reachable position fit in an `isize`. A view keeps its layout
/// [trimmed](Self::trim), so that equal layouts can share a plan wherever their buffers begin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) shape: PerAxis<usize>,
    /// Counted in elements.
    pub(crate) strides: PerAxis<isize>,
    /// The position of the element whose indices are all zero.
    pub(crate) offset: usize,
    pub(crate) conjugate: bool,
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
    let bytes = shape
        .iter()
        .try_fold(dtype.size(), |bytes, &n| bytes.checked_mul(n.max(1)));
    match bytes.map(isize::try_from) {
        Some(Ok(_)) => Ok(shape.iter().product()),
        _ => Err(Error::TooLarge(format!(
            "a {dtype} tensor of shape {shape:?}"
        ))),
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

    /// Any layout that stays inside a buffer of `len` elements.
    pub(crate) fn strided(
        shape: &[usize],
        strides: &[isize],
        offset: usize,
        len: usize,
        dtype: DType,
    ) -> Result<Self> {
        if shape.len() != strides.len() {
            return Err(Error::Shape(format!(
                "shape {shape:?} and strides {strides:?} differ in length"
            )));
        }
        if element_count(shape, dtype)? == 0 {
            return Self::row_major(shape, dtype);
        }
        // The extents' product fits in 63 bits, so these sums fit in 127.
        let distances = shape
            .iter()
            .zip(strides)
            .map(|(&n, &s)| (n - 1) as i128 * s as i128);
        let lowest = offset as i128 + distances.clone().filter(|d| *d < 0).sum::<i128>();
        let highest = offset as i128 + distances.filter(|d| *d > 0).sum::<i128>();
        if lowest < 0 || highest >= len as i128 {
            return Err(Error::Shape(format!(
                "shape {shape:?} with strides {strides:?} at offset {offset} reaches elements \
                 {lowest} to {highest}, but the tensor has {len}"
            )));
        }
        // No step is taken along a unit axis, so its stride was not checked.
        let strides = shape
            .iter()
            .zip(strides)
            .map(|(&n, &s)| if n == 1 { 0 } else { s })
            .collect();
        Ok(Self {
            shape: shape.into(),
            strides,
            offset,
            conjugate: false,
        })
    }

    /// The layout with these strides whose lowest element starts its buffer.
    #[cfg(any(feature = "dlpack", feature = "ndarray"))]
    pub(crate) fn spanning(shape: &[usize], strides: &[isize], dtype: DType) -> Result<Self> {
        let backwards = shape.iter().zip(strides).filter(|(_, stride)| **stride < 0);
        let offset = backwards.fold(0_usize, |offset, (extent, stride)| {
            offset.saturating_add(
                extent
                    .saturating_sub(1)
                    .saturating_mul(stride.unsigned_abs()),
            )
        });
        Self::strided(
            shape,
            strides,
            offset,
            isize::MAX as usize / dtype.size(),
            dtype,
        )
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
                return Err(Error::Shape(format!(
                    "shape {:?} with strides {:?} may overlap itself, so it cannot be written",
                    self.shape, self.strides
                )));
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
            Error::Shape(format!("there is no axis {axis} in shape {:?}", self.shape))
        })
    }

    /// Makes `index`, which is less than the axis's extent, its first.
    fn advance(&mut self, axis: usize, index: usize) {
        self.offset = self
            .offset
            .wrapping_add_signed(self.strides[axis] * index as isize);
    }

    fn remove(&mut self, axis: usize) -> isize {
        self.shape.remove(axis);
        self.strides.remove(axis)
    }

    pub(crate) fn permute(&mut self, axes: &[usize]) -> Result<()> {
        let mut sorted = PerAxis::from(axes);
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..self.shape.len()) {
            return Err(Error::Shape(format!(
                "{axes:?} is not a permutation of the axes of shape {:?}",
                self.shape
            )));
        }
        self.shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        self.strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        Ok(())
    }

    pub(crate) fn slice(
        &mut self,
        axis: usize,
        bounds: (Bound<&usize>, Bound<&usize>),
        step: usize,
    ) -> Result<()> {
        let extent = self.extent(axis)?;
        let start = match bounds.0 {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match bounds.1 {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => extent,
        };
        if start > end || end > extent || step == 0 {
            return Err(Error::Shape(format!(
                "cannot take {start}..{end} in steps of {step} from axis {axis}, of extent {extent}"
            )));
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
            return Err(Error::Shape(format!(
                "there is no index {index} in axis {axis}, of extent {extent}"
            )));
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
            return Err(Error::Shape(format!(
                "a diagonal needs two axes, but both are {first}"
            )));
        }
        let strides = [
            self.remove(first.max(second)),
            self.remove(first.min(second)),
        ];
        self.shape.push(extent);
        self.strides.push(if extent > 1 {
            strides[0] + strides[1]
        } else {
            0
        });
        Ok(())
    }

    pub(crate) fn broadcast(&mut self, shape: &[usize], dtype: DType) -> Result<()> {
        element_count(shape, dtype)?;
        let refuse = || {
            Error::Shape(format!(
                "cannot broadcast shape {:?} to {shape:?}",
                self.shape
            ))
        };
        let added = shape
            .len()
            .checked_sub(self.shape.len())
            .ok_or_else(refuse)?;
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
            return Err(Error::Shape(format!(
                "cannot reshape {:?} to {shape:?}: the element counts differ",
                self.shape
            )));
        }
        self.strides = match self.len() {
            0 => Self::row_major(shape, dtype)?.strides,
            _ => self.strides_for(shape).ok_or_else(|| {
                Error::Shape(format!(
                    "cannot reshape {:?} with strides {:?} to {shape:?} without a copy; \
                     call `to_tensor` first",
                    self.shape, self.strides
                ))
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
