//! The driver's functions that this crate calls.
//!
//! cudarc's declarations cannot serve. Which of them exist depends on the `nvcc` that it finds, and
//! they return a Rust enum, for which a newer driver's status would be undefined behaviour. From it
//! come only types that all its versions have. Whatever the driver writes is a plain integer here.

#![allow(non_snake_case, reason = "the names are the driver's")]
#![allow(clippy::too_many_arguments, reason = "so are the signatures")]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUevent, CUfunction, CUfunction_attribute, CUgraph,
    CUgraphExec, CUgraphNode, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool, CUmodule,
    CUstream,
};

use super::{failure, relaxed, symbol};
use crate::Result;

pub(crate) const INVALID_VALUE: u32 = 1;
pub(crate) const OUT_OF_MEMORY: u32 = 2;
pub(crate) const NOT_FOUND: u32 = 500;
pub(crate) const NOT_READY: u32 = 600;

pub(crate) const CAPTURE_MODE_RELAXED: c_uint = 2;
pub(crate) const CAPTURE_STATUS_NONE: c_uint = 0;
pub(crate) const CAPTURE_STATUS_ACTIVE: c_uint = 1;
pub(crate) const SET_CAPTURE_DEPENDENCIES: c_uint = 1;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const RESOURCE_TYPE_SM: c_uint = 1;
pub(crate) const GREEN_CTX_DEFAULT_STREAM: c_uint = 1;
pub(crate) const JIT_INPUT_PTX: c_uint = 1;
pub(crate) const PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6;

pub(crate) type CUgreenCtx = *mut c_void;
/// Room for a `CUdevResource`, which only the driver reads.
pub(crate) type DeviceResource = [u64; 18];
/// Room for a `CUgraphExecUpdateResultInfo`, which nothing reads.
pub(crate) type UpdateResult = [u64; 3];

/// A `CUtensorMap`.
#[repr(C, align(128))]
pub(crate) struct EncodedMap(pub(crate) [u64; 16]);

/// A `CUlaunchAttribute` whose value is an integer, in the first element.
#[repr(C, align(8))]
pub(crate) struct LaunchAttribute {
    pub(crate) id: c_uint,
    pub(crate) padding: c_uint,
    pub(crate) value: [c_int; 16],
}

/// A `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub(crate) blocks: [c_uint; 3],
    pub(crate) threads: [c_uint; 3],
    pub(crate) shared_bytes: c_uint,
    pub(crate) stream: CUstream,
    pub(crate) attributes: *mut LaunchAttribute,
    pub(crate) attribute_count: c_uint,
}

/// Declares functions that are looked up on first use, are called through `$through`, and name
/// themselves in their errors. Each has the safety requirements of the C function.
macro_rules! functions {
    ($through:ident: $(fn $name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        #[inline]
        pub(crate) unsafe fn $name($($argument: $kind),*) -> Result<()> {
            type Function = unsafe extern "C" fn($($kind),*) -> c_uint;
            static FOUND: OnceLock<Result<Function>> = OnceLock::new();
            // SAFETY: the declaration repeats the C signature.
            let found = FOUND.get_or_init(|| unsafe { symbol(stringify!($name)) });
            let function = found.as_ref().map_err(Clone::clone)?;
            // SAFETY: the caller vouches for the arguments.
            match $through(|| unsafe { function($($argument),*) }) {
                0 => Ok(()),
                code => Err(failure(stringify!($name), code)),
            }
        }
    )*};
}

#[inline]
fn directly(call: impl FnOnce() -> c_uint) -> c_uint {
    call()
}

// No capture mode forbids these.
functions! { directly:
    fn cuInit(flags: c_uint);
    fn cuDriverGetVersion(version: *mut c_int);
    fn cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    fn cuDeviceGet(card: *mut CUdevice, ordinal: c_int);
    fn cuDeviceGetCount(count: *mut c_int);
    fn cuDeviceGetName(name: *mut c_char, room: c_int, card: CUdevice);
    fn cuDeviceGetAttribute(value: *mut c_int, which: CUdevice_attribute, card: CUdevice);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, card: CUdevice);
    fn cuCtxGetCurrent(context: *mut CUcontext);
    fn cuCtxSetCurrent(context: CUcontext);
    fn cuCtxPushCurrent_v2(context: CUcontext);
    fn cuCtxPopCurrent_v2(context: *mut CUcontext);
    fn cuCtxGetDevice(card: *mut CUdevice);
    fn cuEventRecord(event: CUevent, stream: CUstream);
    fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    fn cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
    fn cuStreamBeginCapture_v2(stream: CUstream, mode: c_uint);
    fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    fn cuStreamGetCaptureInfo_v3(
        stream: CUstream, status: *mut c_uint, id: *mut u64, graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode, edges: *mut *const c_void, count: *mut usize
    );
    fn cuStreamUpdateCaptureDependencies_v2(
        stream: CUstream, nodes: *mut CUgraphNode, edges: *const c_void, count: usize, flags: c_uint
    );
    fn cuMemsetD8Async(to: u64, byte: u8, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: CUstream);
    fn cuTensorMapEncodeTiled(
        map: *mut EncodedMap, kind: c_uint, rank: c_uint, address: u64, extents: *const u64,
        strides: *const u64, lengths: *const u32, steps: *const u32, interleave: c_uint,
        swizzle: c_uint, promotion: c_uint, fill: c_uint
    );
    fn cuLaunchKernelEx(
        config: *const LaunchConfig, function: CUfunction, arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    );
}

// These may allocate, free, wait or poll.
functions! { relaxed:
    fn cuDevicePrimaryCtxGetState(card: CUdevice, flags: *mut c_uint, active: *mut c_int);
    fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, card: CUdevice);
    fn cuDevicePrimaryCtxRelease_v2(card: CUdevice);
    fn cuCtxSynchronize();
    fn cuDeviceGetDevResource(card: CUdevice, resource: *mut DeviceResource, kind: c_uint);
    fn cuDevResourceGenerateDesc(
        description: *mut *mut c_void, resources: *mut DeviceResource, count: c_uint
    );
    fn cuGreenCtxCreate(
        green: *mut CUgreenCtx, description: *mut c_void, card: CUdevice, flags: c_uint
    );
    fn cuGreenCtxDestroy(green: CUgreenCtx);
    fn cuGreenCtxStreamCreate(
        stream: *mut CUstream, green: CUgreenCtx, flags: c_uint, priority: c_int
    );
    fn cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    fn cuStreamDestroy_v2(stream: CUstream);
    fn cuStreamSynchronize(stream: CUstream);
    fn cuEventCreate(event: *mut CUevent, flags: c_uint);
    fn cuEventDestroy_v2(event: CUevent);
    fn cuEventQuery(event: CUevent);
    fn cuEventSynchronize(event: CUevent);
    fn cuEventElapsedTime_v2(milliseconds: *mut f32, start: CUevent, end: CUevent);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemAllocFromPoolAsync(
        address: *mut u64, bytes: usize, pool: CUmemoryPool, stream: CUstream
    );
    fn cuMemFreeAsync(address: u64, stream: CUstream);
    fn cuMemHostAlloc(memory: *mut *mut c_void, bytes: usize, flags: c_uint);
    fn cuMemFreeHost(memory: *mut c_void);
    fn cuMemPoolCreate(pool: *mut CUmemoryPool, properties: *const CUmemPoolProps);
    fn cuMemPoolDestroy(pool: CUmemoryPool);
    fn cuMemPoolGetAttribute(pool: CUmemoryPool, which: CUmemPool_attribute, value: *mut c_void);
    fn cuMemPoolSetAttribute(pool: CUmemoryPool, which: CUmemPool_attribute, value: *mut c_void);
    fn cuMemPoolTrimTo(pool: CUmemoryPool, keep: usize);
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: CUstream);
    fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: CUstream);
    fn cuLinkCreate_v2(
        count: c_uint, options: *mut c_uint, values: *mut *mut c_void, linker: *mut *mut c_void
    );
    fn cuLinkAddData_v2(
        linker: *mut c_void, kind: c_uint, data: *const c_void, bytes: usize, name: *const c_char,
        count: c_uint, options: *mut c_uint, values: *mut *mut c_void
    );
    fn cuLinkComplete(linker: *mut c_void, image: *mut *mut c_void, bytes: *mut usize);
    fn cuLinkDestroy(linker: *mut c_void);
    fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    fn cuModuleUnload(module: CUmodule);
    fn cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    fn cuFuncGetAttribute(value: *mut c_int, which: CUfunction_attribute, function: CUfunction);
    fn cuFuncSetAttribute(function: CUfunction, which: CUfunction_attribute, value: c_int);
    fn cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: *mut c_int, function: CUfunction, threads: c_int, shared_bytes: usize
    );
    fn cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize);
    fn cuGraphDestroy(graph: CUgraph);
    fn cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    fn cuGraphExecUpdate_v2(executable: CUgraphExec, graph: CUgraph, result: *mut UpdateResult);
    fn cuGraphExecDestroy(executable: CUgraphExec);
    fn cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
}
