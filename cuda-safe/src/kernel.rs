//! Loading compiled kernels, and launching them with typed arguments.

use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::{fmt, mem, ptr};

use bytemuck::Pod;
use cudarc::driver::sys::{CUfunction, CUfunction_attribute, CUmodule};
use smallvec::SmallVec;

use crate::driver;
use crate::timeline::{InFlight, Resource};
use crate::{Cubin, Device, Enqueue, Error, Mailbox, Result, Stream, TensorMap, View, ViewMut};

/// Compiled code, loaded on a device. Clones and its kernels share it.
///
/// Dropping the last of them waits for the streams that launched it.
#[derive(Clone)]
#[doc(alias = "CUmodule")]
pub struct Module(Arc<Loaded>);

struct Loaded {
    /// Null once given away.
    raw: CUmodule,
    device: Device,
    in_flight: InFlight,
}

// SAFETY: the driver's module functions are thread-safe, and the handle is fixed until drop.
unsafe impl Send for Loaded {}
// SAFETY: as for `Send`.
unsafe impl Sync for Loaded {}

impl Resource for Loaded {
    fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.device.context().clean_up(|| {
            self.in_flight.wait()?;
            if self.raw.is_null() {
                return Ok(());
            }
            // SAFETY: the module is ours, and no queued work or graph refers to it.
            unsafe { driver::cuModuleUnload(self.raw) }
        });
    }
}

impl Module {
    /// Loads `cubin`, which must have been compiled for this card.
    pub fn load(device: &Device, cubin: &Cubin) -> Result<Self> {
        let _current = device.context().enter()?;
        let mut raw = ptr::null_mut();
        // SAFETY: a `Cubin` is a whole image as the compiler wrote it, and loading runs none of its code.
        unsafe { driver::cuModuleLoadData(&mut raw, cubin.as_bytes().as_ptr().cast()) }?;
        // SAFETY: the module is new, and known to nothing else.
        Ok(unsafe { Self::from_raw(device, raw.cast()) })
    }

    /// Takes over a caller's `CUmodule`.
    ///
    /// # Safety
    ///
    /// `raw` is a live module of `device`'s context. Nothing else uses or unloads it, and work that
    /// used it before has run.
    pub unsafe fn from_raw(device: &Device, raw: *mut c_void) -> Self {
        Self(Arc::new(Loaded {
            raw: raw.cast(),
            device: device.clone(),
            in_flight: InFlight::default(),
        }))
    }

    /// Waits for its work to run and gives up the `CUmodule`. The caller unloads it, and keeps its
    /// context alive until then.
    ///
    /// Gives the module back while a clone, kernel or graph shares it.
    pub fn into_raw(mut self) -> Result<*mut c_void, Self> {
        Arc::get_mut(&mut self.0)
            .map(|loaded| mem::take(&mut loaded.raw).cast())
            .ok_or(self)
    }

    /// The `extern "C" __global__` function called `name`. It may use all the card's shared memory.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let unknown = || Error::InvalidArgument(format!("the module has no kernel named {name:?}"));
        let symbol = CString::new(name).map_err(|_| unknown())?;
        let _current = self.0.device.context().enter()?;
        let (mut raw, mut fixed) = (ptr::null_mut(), 0);
        // SAFETY: the module is alive and the pointers are valid.
        match unsafe { driver::cuModuleGetFunction(&mut raw, self.0.raw, symbol.as_ptr()) } {
            Err(error) if driver::status(&error) == Some(driver::NOT_FOUND) => {
                return Err(unknown());
            }
            outcome => outcome?,
        }
        let most = self.0.device.properties().shared_memory_per_block as i32;
        // SAFETY: the function is alive, and every caller sets the same limit.
        let parameter_sizes = unsafe {
            use CUfunction_attribute::*;
            driver::cuFuncGetAttribute(&mut fixed, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, raw)?;
            driver::cuFuncSetAttribute(
                raw,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                most - fixed,
            )?;
            parameter_sizes(raw)?
        };
        Ok(Kernel {
            raw,
            module: self.clone(),
            parameter_sizes,
        })
    }

    /// The `CUmodule`, which stays this object's.
    pub fn as_raw(&self) -> *mut c_void {
        self.0.raw.cast()
    }
}

/// # Safety
///
/// `function` is alive, and its context is current.
unsafe fn parameter_sizes(function: CUfunction) -> Result<Arc<[usize]>> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the caller vouches for the function, and an index past the last is reported.
        match unsafe { driver::cuFuncGetParamInfo(function, sizes.len(), &mut offset, &mut size) } {
            Err(error) if driver::status(&error) == Some(driver::INVALID_VALUE) => {
                return Ok(sizes.into());
            }
            outcome => outcome?,
        }
        sizes.push(size);
    }
}

/// A function of a [`Module`].
#[derive(Clone)]
#[doc(alias = "CUfunction")]
pub struct Kernel {
    raw: CUfunction,
    module: Module,
    parameter_sizes: Arc<[usize]>,
}

// SAFETY: launching is thread-safe, the function's attributes never change after `Module::kernel`,
// and `module` keeps it loaded.
unsafe impl Send for Kernel {}
// SAFETY: as for `Send`.
unsafe impl Sync for Kernel {}

/// How many threads run a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grid {
    /// Blocks along x, y and z.
    pub blocks: [u32; 3],
    /// Threads of a block along x, y and z.
    pub threads: [u32; 3],
    /// Bytes of dynamic shared memory for each block.
    pub shared_bytes: u32,
}

impl Grid {
    /// A grid without dynamic shared memory.
    pub fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self {
            blocks,
            threads,
            shared_bytes: 0,
        }
    }

    /// A one-dimensional grid without dynamic shared memory.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self::new([blocks, 1, 1], [threads, 1, 1])
    }

    /// Gives each block this much dynamic shared memory.
    #[must_use]
    pub fn with_shared_bytes(self, shared_bytes: u32) -> Self {
        Self {
            shared_bytes,
            ..self
        }
    }
}

impl Kernel {
    /// Starts a launch on `stream`, to which the arguments are then added in order.
    #[inline]
    pub fn on<'a>(&'a self, stream: &'a Stream) -> Result<Launch<'a>> {
        stream
            .context()
            .require_same(self.module.0.device.context(), "the kernel")?;
        let mut work = stream.enqueue()?;
        work.hold(&self.module.0);
        Ok(Launch {
            kernel: self,
            stream,
            work,
            bytes: SmallVec::new(),
            count: 0,
        })
    }

    /// How many blocks of this size fit on one multiprocessor at once.
    pub fn resident_blocks(&self, threads: u32, shared_bytes: u32) -> Result<u32> {
        let threads =
            i32::try_from(threads).map_err(|_| Error::Overflow("the number of threads"))?;
        let _current = self.module.0.device.context().enter()?;
        let mut blocks = 0;
        // SAFETY: the function is alive and the out-pointer is valid.
        unsafe {
            driver::cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.raw,
                threads,
                shared_bytes as usize,
            )
        }?;
        Ok(blocks.unsigned_abs())
    }

    /// The `CUfunction`, which belongs to its module.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.cast()
    }
}

/// The arguments of one kernel launch. Their number and sizes are checked against the kernel's.
#[must_use = "nothing runs until `launch` is called"]
pub struct Launch<'a> {
    kernel: &'a Kernel,
    stream: &'a Stream,
    work: Enqueue<'a>,
    /// The arguments so far, each padded to a multiple of eight bytes.
    bytes: SmallVec<[u64; 176]>,
    count: usize,
}

impl<'a> Launch<'a> {
    /// Adds a `const T*` argument.
    #[inline]
    pub fn read<T: Pod>(&mut self, view: impl Into<View<'a, T>>) -> Result<&mut Self> {
        let address = self.work.read(view)?;
        self.value(address)
    }

    /// Adds a `T*` argument.
    #[inline]
    pub fn write<T: Pod>(&mut self, view: impl Into<ViewMut<'a, T>>) -> Result<&mut Self> {
        let address = self.work.write(view)?;
        self.value(address)
    }

    /// Adds a `__grid_constant__ const CUtensorMap` argument, for a tensor that starts where `view` does.
    ///
    /// # Errors
    ///
    /// If the tensor does not lie within the view, the view is not aligned to 16 bytes, or the card has no copy engine.
    pub fn tensor_map(&mut self, view: View<'a, u8>, map: &TensorMap) -> Result<&mut Self> {
        let (address, _current) = (self.work.read(view)?, self.stream.context().enter()?);
        self.value(map.encode(address, view.len())?.0)
    }

    /// Adds an argument that is passed by value.
    #[inline]
    pub fn value<T: Pod>(&mut self, value: T) -> Result<&mut Self> {
        self.bytes(bytemuck::bytes_of(&value))
    }

    /// The address of memory that the kernel reads, for a pointer inside an argument.
    #[inline]
    pub fn readable<T: Pod>(&mut self, view: impl Into<View<'a, T>>) -> Result<u64> {
        self.work.read(view)
    }

    /// The address of memory that the kernel writes, for a pointer inside an argument.
    #[inline]
    pub fn writable<T: Pod>(&mut self, view: impl Into<ViewMut<'a, T>>) -> Result<u64> {
        self.work.write(view)
    }

    /// The address of a [`Mailbox`], for a pointer inside an argument.
    pub fn mailbox(&mut self, mailbox: &Mailbox) -> Result<u64> {
        self.work.mailbox(mailbox)
    }

    /// Adds an argument that is passed by value, and has these bytes.
    #[inline]
    pub fn bytes(&mut self, value: &[u8]) -> Result<&mut Self> {
        let (sizes, size) = (&self.kernel.parameter_sizes, value.len());
        match sizes.get(self.count) {
            Some(expected) if *expected == size => {}
            Some(expected) => {
                let text = format!(
                    "kernel argument {} has {size} bytes, but the parameter has {expected}",
                    self.count
                );
                return Err(Error::InvalidArgument(text));
            }
            None => return Err(self.miscount(self.count + 1)),
        }
        let start = self.bytes.len();
        self.bytes.resize(start + size.div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut self.bytes[start..])[..size].copy_from_slice(value);
        self.count += 1;
        Ok(self)
    }

    fn miscount(&self, actual: usize) -> Error {
        Error::LengthMismatch {
            what: "the kernel's argument list",
            expected: self.kernel.parameter_sizes.len(),
            actual,
        }
    }

    /// Enqueues the kernel.
    ///
    /// # Safety
    ///
    /// - Each argument has the type of its parameter.
    /// - On this grid the kernel reads only within the views that it was given, writes only within
    ///   the writable ones, and has no data race.
    /// - This `Launch` is dropped, not leaked: dropping it tells the buffers about the work.
    #[inline]
    pub unsafe fn launch(&mut self, grid: Grid) -> Result<()> {
        // SAFETY: the caller's duties are the same.
        unsafe { self.start(grid, false) }
    }

    /// As [`launch`](Self::launch), but from compute capability 9.0 on the kernel may start while
    /// the kernel before it still runs, which hides the time of starting.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch). On such a card, every thread also executes
    /// `griddepcontrol.wait` before it touches global memory or ends. The compiler may move a read-only
    /// load above that wait, so the kernel has no `__restrict__` pointer, `__ldg` or `ld.global.nc`.
    #[inline]
    #[doc(alias = "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION")]
    pub unsafe fn launch_early(&mut self, grid: Grid) -> Result<()> {
        let card = self.kernel.module.0.device.properties();
        // SAFETY: the caller's duties are the same.
        unsafe { self.start(grid, card.compute_capability.0 >= 9) }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch), or if `early` for [`launch_early`](Self::launch_early).
    #[inline]
    unsafe fn start(&mut self, grid: Grid, early: bool) -> Result<()> {
        self.work.require_open()?;
        if self.count != self.kernel.parameter_sizes.len() {
            return Err(self.miscount(self.count));
        }
        let mut next = self.bytes.as_mut_ptr();
        let mut arguments: SmallVec<[*mut c_void; 16]> = SmallVec::new();
        for size in self.kernel.parameter_sizes.iter() {
            arguments.push(next.cast());
            next = next.wrapping_add(size.div_ceil(8));
        }
        // The caller's code has run since the guard was made, and may have changed the context.
        let _current = self.stream.context().enter()?;
        let mut overlap = driver::LaunchAttribute {
            id: driver::PROGRAMMATIC_STREAM_SERIALIZATION,
            padding: 0,
            value: [0; 16],
        };
        overlap.value[0] = 1;
        let configuration = driver::LaunchConfig {
            blocks: grid.blocks,
            threads: grid.threads,
            shared_bytes: grid.shared_bytes,
            stream: self.stream.raw(),
            attributes: &mut overlap,
            attribute_count: early.into(),
        };
        // SAFETY: there is one pointer for each parameter, to as many bytes as it has. The guard
        // orders the memory and holds the module. The caller vouches for what the kernel does.
        unsafe {
            driver::cuLaunchKernelEx(
                &configuration,
                self.kernel.raw,
                arguments.as_mut_ptr(),
                ptr::null_mut(),
            )
        }
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.0.raw).finish()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kernel")
            .field("raw", &self.raw)
            .field("parameter_sizes", &self.parameter_sizes)
            .finish()
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch")
            .field("kernel", self.kernel)
            .field("arguments", &self.count)
            .finish_non_exhaustive()
    }
}
