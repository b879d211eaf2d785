//! Parallel branches within one capture.

use std::{ptr, slice};

use cudarc::driver::sys::CUgraphNode;
use smallvec::SmallVec;

use super::Recording;
use crate::driver;
use crate::{Error, Result, Stream};

/// A point in a [`Graph`](crate::Graph)'s capture: the operations that the next one would follow.
#[derive(Clone, Debug)]
pub struct Frontier {
    /// The driver's number for the capture, which it never uses again.
    capture: u64,
    nodes: SmallVec<[CUgraphNode; 2]>,
}

impl Stream {
    /// The point that this stream's capture has reached. Fails unless the stream is capturing.
    #[doc(alias = "cuStreamGetCaptureInfo")]
    pub fn frontier(&self) -> Result<Frontier> {
        let _recording = self.recording()?;
        let _current = self.context().enter()?;
        let mut status = driver::CAPTURE_STATUS_NONE;
        let (mut capture, mut nodes, mut edges, mut count) = (0, ptr::null(), ptr::null(), 0);
        // SAFETY: the stream is alive, and each out-pointer is valid or may be null.
        unsafe {
            driver::cuStreamGetCaptureInfo_v3(
                self.raw(),
                &mut status,
                &mut capture,
                ptr::null_mut(),
                &mut nodes,
                &mut edges,
                &mut count,
            )
        }?;
        if status != driver::CAPTURE_STATUS_ACTIVE {
            return Err(Error::NotCapturable(
                "a branch of a capture that has failed",
            ));
        }
        let nodes = match count {
            0 => SmallVec::new(),
            // SAFETY: the array is valid until the next call on the stream, which the recording keeps out.
            _ => unsafe { slice::from_raw_parts(nodes, count) }.into(),
        };
        Ok(Frontier { capture, nodes })
    }

    /// Makes the next captured operation follow these points, and nothing else. With none, it starts
    /// a new branch. Fails unless they all come from this stream's capture.
    ///
    /// # Safety
    ///
    /// If two operations of the capture touch the same byte and one of them writes it, one must
    /// still follow the other. That includes [scratch](Self::with_scratch).
    #[doc(alias = "cuStreamUpdateCaptureDependencies")]
    pub unsafe fn continue_after<'a>(
        &self,
        points: impl IntoIterator<Item = &'a Frontier>,
    ) -> Result<()> {
        let _recording = self.recording()?;
        let capture = self.frontier()?.capture;
        let mut nodes = SmallVec::<[CUgraphNode; 8]>::new();
        for point in points {
            if point.capture != capture {
                return Err(Error::InvalidArgument(
                    "the point belongs to another capture".into(),
                ));
            }
            nodes.extend_from_slice(&point.nodes);
        }
        nodes.sort_unstable();
        nodes.dedup();
        let first = if nodes.is_empty() {
            ptr::null_mut()
        } else {
            nodes.as_mut_ptr()
        };
        let replace = driver::SET_CAPTURE_DEPENDENCIES;
        let _current = self.context().enter()?;
        // SAFETY: the nodes belong to the capture, which the recording keeps this crate from ending.
        unsafe {
            driver::cuStreamUpdateCaptureDependencies_v2(
                self.raw(),
                first,
                ptr::null(),
                nodes.len(),
                replace,
            )
        }
    }

    fn recording(&self) -> Result<Recording<'_>> {
        let not_capturing =
            || Error::InvalidArgument("only a capture's stream has branches".into());
        self.recorder().ok_or_else(not_capturing)?.resume()
    }
}
