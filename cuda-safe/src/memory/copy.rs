//! Copies and fills.

use bytemuck::Pod;

use crate::driver;
use crate::error::require_length;
use crate::{Result, Stream, View, ViewMut};

const DESTINATION: &str = "the destination of the copy";

impl Stream {
    /// Copies between two ranges of equal length on the device.
    pub fn copy<'a, T: Pod>(
        &'a self,
        source: impl Into<View<'a, T>>,
        destination: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let (source, destination) = (source.into(), destination.into());
        require_length(DESTINATION, source.len(), destination.len())?;
        let mut work = self.enqueue()?;
        let (from, to) = (work.read(source)?, work.write(destination)?);
        match source.region().bytes {
            0 => Ok(()),
            // SAFETY: both ranges are this long, and a `ViewMut` overlaps no other view.
            bytes => unsafe { driver::cuMemcpyDtoDAsync_v2(to, from, bytes, self.raw()) },
        }
    }

    /// Sets every byte of `destination` to `byte`.
    pub fn fill_bytes<'a, T: Pod>(
        &'a self,
        destination: impl Into<ViewMut<'a, T>>,
        byte: u8,
    ) -> Result<()> {
        let destination = destination.into();
        let bytes = destination.view().region().bytes;
        let mut work = self.enqueue()?;
        let to = work.write(destination)?;
        match bytes {
            0 => Ok(()),
            // SAFETY: the range is this long.
            bytes => unsafe { driver::cuMemsetD8Async(to, byte, bytes, self.raw()) },
        }
    }

    /// Copies from the host, and waits for that. [`Stream::upload_async`] does not wait.
    pub fn upload<'a, T: Pod>(
        &'a self,
        source: &[T],
        destination: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        // SAFETY: `source` stays borrowed until the stream has drained.
        unsafe { self.start_upload(source.as_ptr(), source.len(), destination.into()) }?;
        self.synchronize()
    }

    /// Copies to the host, and waits for that. [`Stream::download_async`] does not wait.
    pub fn download<'a, T: Pod>(
        &'a self,
        source: impl Into<View<'a, T>>,
        destination: &mut [T],
    ) -> Result<()> {
        // SAFETY: `destination` stays borrowed until the stream has drained.
        unsafe { self.start_download(source.into(), destination.as_mut_ptr(), destination.len()) }?;
        self.synchronize()
    }

    /// # Safety
    ///
    /// `source` holds `len` elements that stay valid and unchanged until the copy has run.
    pub(super) unsafe fn start_upload<T: Pod>(
        &self,
        source: *const T,
        len: usize,
        destination: ViewMut<'_, T>,
    ) -> Result<()> {
        self.refuse_capture("a copy from the host")?;
        require_length(DESTINATION, len, destination.len())?;
        let mut work = self.enqueue()?;
        let to = work.write(destination)?;
        match len * size_of::<T>() {
            0 => Ok(()),
            // SAFETY: both ranges are this long, and the caller vouches for the host's.
            bytes => unsafe { driver::cuMemcpyHtoDAsync_v2(to, source.cast(), bytes, self.raw()) },
        }
    }

    /// # Safety
    ///
    /// `destination` holds `len` elements that stay valid and untouched until the copy has run.
    pub(super) unsafe fn start_download<T: Pod>(
        &self,
        source: View<'_, T>,
        destination: *mut T,
        len: usize,
    ) -> Result<()> {
        self.refuse_capture("a copy to the host")?;
        require_length(DESTINATION, source.len(), len)?;
        let mut work = self.enqueue()?;
        let from = work.read(source)?;
        match len * size_of::<T>() {
            0 => Ok(()),
            // SAFETY: both ranges are this long, and the caller vouches for the host's.
            bytes => unsafe {
                driver::cuMemcpyDtoHAsync_v2(destination.cast(), from, bytes, self.raw())
            },
        }
    }
}
