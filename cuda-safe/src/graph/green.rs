//! Keeps captures out of reach of waits for the whole card.
//!
//! `cuCtxSynchronize` fails every capture of its context's streams, and crashes the driver if one is
//! ending just then. It passes over the streams of a green context. One that spans the card shares
//! the primary context's memory and code, and its graphs run as fast.

use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::sys::{
    CUdevResource, CUdevResourceType, CUgreenCtx, CUgreenCtxCreate_flags, CUstream, CUstream_flags,
};

use crate::Result;
use crate::context::Context;
use crate::driver::call;

/// A green context over all multiprocessors. Graphs refer to it, so it lasts as long as its [`Context`].
pub(crate) struct Green(CUgreenCtx);

impl Green {
    fn new(context: &Context) -> Result<Self> {
        let (mut description, mut raw) = (ptr::null_mut(), ptr::null_mut());
        let kind = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM as u32;
        // SAFETY: zero is a valid, empty resource, and the out-pointers are valid.
        unsafe {
            let mut all: CUdevResource = mem::zeroed();
            call!(cuDeviceGetDevResource(context.card, &mut all, kind))?;
            call!(cuDevResourceGenerateDesc(&mut description, &mut all, 1))?;
            call!(cuGreenCtxCreate(&mut raw, description, context.card, flags))?;
        }
        Ok(Self(raw))
    }

    /// # Safety
    ///
    /// Its streams are destroyed, and the graphs captured on them have run for the last time.
    pub(crate) unsafe fn destroy(self) -> Result<()> {
        // SAFETY: nothing uses it any more.
        unsafe { call!(cuGreenCtxDestroy(self.0)) }
    }
}

/// One capture's sole use of a green context, which the driver does not guard against two threads.
pub(crate) struct Lease {
    raw: CUgreenCtx,
    context: Arc<Context>,
}

impl Lease {
    /// `context` is a primary one.
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let idle = context.idle_greens.lock().pop();
        Ok(Self {
            raw: idle.map_or_else(|| Green::new(context), Ok)?.0,
            context: Arc::clone(context),
        })
    }

    /// The caller destroys the stream before dropping this.
    pub(crate) fn new_stream(&self) -> Result<CUstream> {
        let (mut stream, flags) = (
            ptr::null_mut(),
            CUstream_flags::CU_STREAM_NON_BLOCKING as u32,
        );
        // SAFETY: the green context is alive and ours alone, and the out-pointer is valid.
        unsafe { call!(cuGreenCtxStreamCreate(&mut stream, self.raw, flags, 0)) }?;
        Ok(stream)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.context.idle_greens.lock().push(Green(self.raw));
    }
}
