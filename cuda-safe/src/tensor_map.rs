//! Describes a tensor to the copy engine that cards have from compute capability 9.0 on.

use crate::{Error, Result, driver};

/// What the copy engine takes an element for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MappedElement {
    /// One byte, copied as it is.
    Byte,
    /// Two bytes, copied as they are.
    Half,
    /// An f32, which is rounded to TF32 on its way.
    Tf32,
}

impl MappedElement {
    /// Its bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Byte => 1,
            Self::Half => 2,
            Self::Tf32 => 4,
        }
    }
}

/// A tensor of five axes, from which a kernel copies boxes; see [`Launch::tensor_map`](crate::Launch::tensor_map).
///
/// A box has 128 bytes of the first axis, and `lines` indices of the second. It arrives with the swizzle of
/// 128 bytes, and with zeros where it leaves the tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "CUtensorMap")]
pub struct TensorMap {
    /// The type of the elements.
    pub element: MappedElement,
    /// Each is from 1 to 2³². Neighbours along the first axis are neighbours in memory.
    pub extents: [u64; 5],
    /// Those of the other axes, in bytes: multiples of 16 below 2⁴⁰.
    pub strides: [u64; 4],
    /// From 1 to 256.
    pub lines: u32,
}

impl TensorMap {
    /// The driver checks all but that the tensor lies within the `available` bytes from `address`.
    pub(crate) fn encode(&self, address: u64, available: usize) -> Result<driver::EncodedMap> {
        let size = self.element.size() as u64;
        let steps = self
            .extents
            .iter()
            .zip([size].into_iter().chain(self.strides));
        let needed = steps.fold(size, |bytes, (extent, stride)| {
            bytes.saturating_add(extent.saturating_sub(1).saturating_mul(stride))
        });
        if needed > available as u64 {
            return Err(Error::OutOfBounds {
                what: "a tensor map's bytes",
                needed: needed.try_into().unwrap_or(usize::MAX),
                available,
            });
        }
        let kind = match self.element {
            MappedElement::Byte => 0,
            MappedElement::Half => 1,
            MappedElement::Tf32 => 11,
        };
        let (lengths, mut map) = (
            [128 / size as u32, self.lines, 1, 1, 1],
            driver::EncodedMap([0; 16]),
        );
        let [interleaved, swizzled_by_128, fetching_128, with_zeros] = [0, 3, 2, 0];
        // SAFETY: each array has the length that five axes need, and the call only writes `map`.
        unsafe {
            driver::cuTensorMapEncodeTiled(
                &mut map,
                kind,
                5,
                address,
                self.extents.as_ptr(),
                self.strides.as_ptr(),
                lengths.as_ptr(),
                [1; 5].as_ptr(),
                interleaved,
                swizzled_by_128,
                fetching_128,
                with_zeros,
            )
        }?;
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_past_its_view_is_refused() {
        let map = TensorMap {
            element: MappedElement::Half,
            extents: [7, 3, 1, 1, 1],
            strides: [16; 4],
            lines: 8,
        };
        assert!(matches!(
            map.encode(256, 45),
            Err(Error::OutOfBounds { needed: 46, .. })
        ));
        let huge = TensorMap {
            extents: [u64::MAX; 5],
            ..map
        };
        assert!(matches!(
            huge.encode(256, 1 << 30),
            Err(Error::OutOfBounds { .. })
        ));
    }
}
