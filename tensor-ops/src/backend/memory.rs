//! Untyped memory of any back end: owned, borrowed and mutably borrowed.
//!
//! Ranges are checked as a slice's are, by a panic: they come from validated layouts.

use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::cpu::HostBuffer;
use super::{ALIGNMENT, Backend};
use crate::Result;
use crate::ir::pattern::{Pattern, with_csr};

#[cfg(feature = "cuda")]
use cuda_safe::{Buffer, View, ViewMut};

#[cfg(feature = "cuda")]
const IN_RANGE: &str = "the range comes from a validated layout";
#[cfg(feature = "cuda")]
const SAME_DEVICE: &str = "operands are checked to be on the operation's device";

/// What new storage must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Contents {
    Zeros,
    /// Anything: every byte will be written before it is read.
    ForOverwrite,
}

/// An allocation.
pub(crate) enum Storage {
    /// With the number of its [`Version`], if that has been asked for since the last write.
    Cpu(HostBuffer, OnceLock<u64>),
    #[cfg(feature = "cuda")]
    Cuda(Buffer<u8>),
}

/// Part of an allocation, to read.
#[derive(Clone)]
pub(crate) enum Bytes<'a> {
    /// A caller's memory has no version.
    Cpu(&'a [u8], Option<&'a OnceLock<u64>>),
    #[cfg(feature = "cuda")]
    Cuda(View<'a, u8>),
}

/// Part of an allocation, to read and write.
pub(crate) enum BytesMut<'a> {
    Cpu(&'a mut [u8]),
    #[cfg(feature = "cuda")]
    Cuda(ViewMut<'a, u8>),
}

/// Identifies the contents of some memory. It differs for other memory, and after any write.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Version {
    /// The address, and the number that stands for the contents.
    Cpu(usize, u64),
    #[cfg(feature = "cuda")]
    Cuda(cuda_safe::ViewId, u64),
}

impl Backend {
    /// `None` where writes cannot be seen: in a caller's memory, or between the launches of a graph.
    pub(crate) fn version(&self, bytes: &Bytes<'_>) -> Option<Version> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        match *bytes {
            Bytes::Cpu(bytes, number) => {
                let number = number?.get_or_init(|| NEXT.fetch_add(1, Relaxed));
                Some(Version::Cpu(bytes.as_ptr().addr(), *number))
            }
            #[cfg(feature = "cuda")]
            Bytes::Cuda(_) if self.cuda_stream()?.is_capturing() => None,
            #[cfg(feature = "cuda")]
            Bytes::Cuda(view) => Some(Version::Cuda(view.id()?, view.version())),
        }
    }

    pub(crate) fn allocate(&self, bytes: usize, contents: Contents) -> Result<Storage> {
        match (self, contents) {
            (Self::Cpu, _) => Ok(Storage::Cpu(HostBuffer::zeroed(bytes)?, OnceLock::new())),
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Contents::Zeros) => {
                Ok(Storage::Cuda(Buffer::zeroed(cuda.stream(), bytes)?))
            }
            #[cfg(feature = "cuda")]
            (Self::Cuda(cuda), Contents::ForOverwrite) => {
                Ok(Storage::Cuda(Buffer::for_overwrite(cuda.stream(), bytes)?))
            }
        }
    }

    /// Copies from the host. The lengths are equal.
    pub(crate) fn upload(&self, from: &[u8], to: BytesMut<'_>) -> Result<()> {
        match self {
            Self::Cpu => to.host().copy_from_slice(from),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda.stream().upload(from, to.device())?,
        }
        Ok(())
    }

    /// Copies the offsets and the columns of a pattern whose indices are narrow.
    pub(crate) fn copy_indices(&self, pattern: &Pattern, to: [BytesMut<'_>; 2]) -> Result<()> {
        #[cfg(feature = "cuda")]
        if let Self::Cuda(cuda) = self {
            return cuda.copy_indices(pattern, to.map(BytesMut::device));
        }
        let from: [&[u8]; 2] = with_csr!(pattern, offsets, columns => [offsets, columns].map(|own| bytemuck::cast_slice(own)));
        from.into_iter()
            .zip(to)
            .try_for_each(|(from, to)| self.upload(from, to))
    }

    /// Spares a card the upload of a pattern, whose narrow offsets and columns these bytes are equal to.
    #[cfg_attr(
        not(feature = "cuda"),
        expect(unused_variables, reason = "the CPU reads the pattern itself")
    )]
    pub(crate) fn keep_indices(&self, pattern: &Pattern, from: [Bytes<'_>; 2]) -> Result<()> {
        match self {
            Self::Cpu => Ok(()),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => cuda.keep_indices(pattern, from.map(|own| own.device())),
        }
    }

    /// Copies to the host, and waits for the copy. The lengths are equal.
    pub(crate) fn download(&self, from: Bytes<'_>, to: &mut [u8]) -> Result<()> {
        match self {
            Self::Cpu => to.copy_from_slice(from.host()),
            #[cfg(feature = "cuda")]
            Self::Cuda(cuda) => {
                // The driver would fault fresh pages in one by one, which takes longer than the copy.
                if to.len() >= 16 << 20 {
                    use rayon::prelude::*;
                    to.par_chunks_mut(4096)
                        .with_min_len(512)
                        .for_each(|page| page[0] = 0);
                }
                cuda.after_waiting(cuda.stream().download(from.device(), to))?
            }
        }
        Ok(())
    }
}

/// Lends the calling thread's scratch, which is kept for the next call unless it is large.
pub(super) fn with_host_scratch<R>(
    bytes: usize,
    work: impl FnOnce(BytesMut<'_>) -> Result<R>,
) -> Result<R> {
    const LARGEST_KEPT: usize = 32 << 20;
    thread_local!(static SCRATCH: Cell<Option<HostBuffer>> = const { Cell::new(None) });

    // It is taken, not borrowed: a rayon thread may start another operation while this one waits.
    let mut buffer = match SCRATCH.try_with(Cell::take) {
        Ok(Some(buffer)) if buffer.len() >= bytes => buffer,
        _ => HostBuffer::zeroed(bytes)?,
    };
    let result = work(BytesMut::Cpu(&mut buffer));
    if buffer.len() <= LARGEST_KEPT {
        // This fails only while the thread exits, when the buffer is no longer wanted.
        let _ = SCRATCH.try_with(|scratch| scratch.set(Some(buffer)));
    }
    result
}

impl Storage {
    #[inline]
    pub(crate) fn bytes(&self) -> Bytes<'_> {
        match self {
            Self::Cpu(buffer, version) => Bytes::Cpu(buffer, Some(version)),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => Bytes::Cuda(buffer.view()),
        }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> BytesMut<'_> {
        match self {
            Self::Cpu(buffer, version) => {
                version.take();
                BytesMut::Cpu(buffer)
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => BytesMut::Cuda(buffer.view_mut()),
        }
    }
}

impl<'a> Bytes<'a> {
    #[inline]
    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        match self {
            Self::Cpu(bytes, version) => Self::Cpu(&bytes[range], *version),
            #[cfg(feature = "cuda")]
            Self::Cuda(view) => Self::Cuda(view.slice(range).expect(IN_RANGE)),
        }
    }

    /// The largest power of two, up to [`ALIGNMENT`], that divides the address.
    #[inline]
    pub(crate) fn alignment(&self) -> usize {
        let address = match self {
            Self::Cpu(bytes, _) => bytes.as_ptr().addr(),
            #[cfg(feature = "cuda")]
            Self::Cuda(view) => view.alignment(),
        };
        1 << (address | ALIGNMENT).trailing_zeros()
    }

    /// The bytes of an operand that is known to be on the CPU.
    pub(super) fn host(&self) -> &'a [u8] {
        match self {
            Self::Cpu(bytes, _) => bytes,
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => unreachable!("{SAME_DEVICE}"),
        }
    }

    /// The bytes of an operand that is known to be on a card.
    #[cfg(feature = "cuda")]
    #[inline]
    pub(super) fn device(&self) -> View<'a, u8> {
        match self {
            Self::Cpu(..) => unreachable!("{SAME_DEVICE}"),
            Self::Cuda(view) => *view,
        }
    }
}

impl<'a> BytesMut<'a> {
    #[inline]
    pub(crate) fn as_bytes(&self) -> Bytes<'_> {
        match self {
            Self::Cpu(bytes) => Bytes::Cpu(bytes, None),
            #[cfg(feature = "cuda")]
            Self::Cuda(view) => Bytes::Cuda(view.view()),
        }
    }

    #[inline]
    pub(crate) fn reborrow(&mut self) -> BytesMut<'_> {
        match self {
            Self::Cpu(bytes) => BytesMut::Cpu(bytes),
            #[cfg(feature = "cuda")]
            Self::Cuda(view) => BytesMut::Cuda(view.view_mut()),
        }
    }

    #[inline]
    pub(crate) fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::Cpu(bytes) => Self::Cpu(&mut bytes[range]),
            #[cfg(feature = "cuda")]
            Self::Cuda(view) => Self::Cuda(view.slice(range).expect(IN_RANGE)),
        }
    }

    #[inline]
    pub(crate) fn split_at_mut(self, middle: usize) -> (Self, Self) {
        match self {
            Self::Cpu(bytes) => {
                let (before, after) = bytes.split_at_mut(middle);
                (Self::Cpu(before), Self::Cpu(after))
            }
            #[cfg(feature = "cuda")]
            Self::Cuda(view) => {
                let (before, after) = view.split_at(middle).expect(IN_RANGE);
                (Self::Cuda(before), Self::Cuda(after))
            }
        }
    }

    /// See [`Bytes::alignment`].
    #[inline]
    pub(crate) fn alignment(&self) -> usize {
        self.as_bytes().alignment()
    }

    /// The bytes of an operand that is known to be on the CPU.
    pub(super) fn host(self) -> &'a mut [u8] {
        match self {
            Self::Cpu(bytes) => bytes,
            #[cfg(feature = "cuda")]
            Self::Cuda(_) => unreachable!("{SAME_DEVICE}"),
        }
    }

    /// The bytes of an operand that is known to be on a card.
    #[cfg(feature = "cuda")]
    #[inline]
    pub(super) fn device(self) -> ViewMut<'a, u8> {
        match self {
            Self::Cpu(_) => unreachable!("{SAME_DEVICE}"),
            Self::Cuda(view) => view,
        }
    }
}
