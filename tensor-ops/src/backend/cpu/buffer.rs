//! Aligned host memory.

use std::ops::{Deref, DerefMut, Range};

use memmap2::MmapMut;

use crate::Result;
use crate::backend::ALIGNMENT;
use crate::base::host_memory::{Claim, host_exhausted, host_zeros};

/// From this size on, faulting in small pages takes longer than most work on the buffer.
const SMALLEST_MAPPING: usize = 4 << 20;

/// Bytes that start at a multiple of [`ALIGNMENT`].
pub(crate) enum HostBuffer {
    /// Part of a plain allocation, because the allocator zeroes an over-aligned one by writing to
    /// every page.
    Heap {
        allocation: Vec<u8>,
        aligned: Range<usize>,
    },
    Mapped {
        mapping: MmapMut,
        _claim: Claim,
    },
}

impl HostBuffer {
    pub(crate) fn zeroed(bytes: usize) -> Result<Self> {
        if bytes >= SMALLEST_MAPPING {
            let _claim = Claim::new(bytes)?;
            let mapping = MmapMut::map_anon(bytes).map_err(|_| host_exhausted(bytes))?;
            // A kernel without huge pages refuses the advice, which costs only speed.
            #[cfg(target_os = "linux")]
            let _ = mapping.advise(memmap2::Advice::HugePage);
            return Ok(Self::Mapped { mapping, _claim });
        }
        let allocation: Vec<u8> = host_zeros(bytes + ALIGNMENT - 1)?;
        let start = allocation.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self::Heap {
            allocation,
            aligned: start..start + bytes,
        })
    }
}

impl Deref for HostBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap {
                allocation,
                aligned,
            } => &allocation[aligned.clone()],
            Self::Mapped { mapping, .. } => mapping,
        }
    }
}

impl DerefMut for HostBuffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap {
                allocation,
                aligned,
            } => &mut allocation[aligned.clone()],
            Self::Mapped { mapping, .. } => mapping,
        }
    }
}
