//! Turns kernel sources into loaded kernels, through the caches in memory and on disk.

#![allow(unsafe_code, reason = "loads stored machine code")]

use std::fs::File;
use std::io::Read;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use cuda_safe::{Compiler, Cubin, Device, Kernel, Module};
use parking_lot::Mutex;

use super::background::EXITING;
use super::generate::{FILES, KernelSource};
use super::store::{Key, Store};
use crate::base::Cache;
use crate::{CompileStatistics, Error, Result};

/// The machine code of the kernels that stay loaded although no plan uses them.
const CACHE_BYTES: usize = 64 << 20;
const OPTIONS: [&str; 2] = ["--std=c++20", "--device-as-default-execution-space"];

/// Stands for the text of every kernel file and the compiler's options.
pub(super) static KERNEL_TEXT: LazyLock<Key> =
    LazyLock::new(|| Key::of(FILES.iter().map(|(_, text)| *text).chain(OPTIONS)));

/// Stands for NVRTC's patch level, which no function reports: the library's first page holds its build ID.
static COMPILER_BUILD: LazyLock<Key> = LazyLock::new(|| {
    let mut page = Vec::new();
    if let Ok(compiler) = Compiler::load() {
        let _ = File::open(compiler.path()).and_then(|file| file.take(4096).read_to_end(&mut page));
    }
    Key::of([page])
});

/// Compiles `source` for cards of one compute capability.
pub(super) fn compile(
    compiler: &Compiler,
    source: &KernelSource,
    capability: (u32, u32),
) -> cuda_safe::Result<Cubin> {
    let own = [("problem.h", source.header.as_str())];
    let headers = Vec::from_iter(FILES.into_iter().chain(own));
    // A formula's products are rounded before they are added, as on the CPU.
    let particular = match source.file {
        "map_reduce.cu" => Some("--fmad=false"),
        "warpgroups.cu" => Some("--gpu-architecture=sm_90a"),
        _ => None,
    };
    let options = Vec::from_iter(OPTIONS.into_iter().chain(particular));
    let text = format!("#include \"{}\"\n", source.file);
    compiler.compile_cancellable(&text, &headers, &options, capability, &EXITING)
}

#[derive(Default)]
pub(super) struct Counters(pub(super) Mutex<CompileStatistics>);

impl Counters {
    /// Does `work` for a caller who waits, and adds it to one of the counts.
    pub(super) fn wait<R>(
        &self,
        count: fn(&mut CompileStatistics) -> &mut u64,
        work: impl FnOnce() -> R,
    ) -> R {
        let (start, result) = (Instant::now(), work());
        let counts = &mut *self.0.lock();
        *count(counts) += 1;
        counts.waited += start.elapsed();
        result
    }
}

/// Makes machine code for one card. It never calls the driver, so it can run in the background.
pub(super) struct KernelBuilder {
    capability: (u32, u32),
    pub(super) store: Store,
    pub(super) counters: Arc<Counters>,
}

impl KernelBuilder {
    /// NVRTC, or why there are no generated kernels on this card.
    pub(super) fn compiler(&self) -> Result<&'static Compiler> {
        let found = match self.capability {
            (major @ ..8, minor) => Err(format!(
                "it needs compute capability 8.0, and the card has {major}.{minor}"
            )),
            capability => Compiler::load_for(capability).map_err(|error| error.to_string()),
        };
        let device = "the generated route".to_owned();
        found.map_err(|reason| Error::DeviceUnavailable { device, reason })
    }

    fn key(&self, source: &KernelSource) -> Result<Key> {
        let (version, build) = (self.compiler()?.version(), *COMPILER_BUILD);
        let compiler = format!("{version:?} {build} {:?}", self.capability);
        Ok(Key::of([
            "kernel",
            &KERNEL_TEXT.to_string(),
            &compiler,
            source.file,
            &source.header,
        ]))
    }

    /// Runs the compiler for a caller who waits, and keeps nothing.
    pub(super) fn compile(&self, source: &KernelSource) -> Result<Cubin> {
        let compiler = self.compiler()?;
        let work = || compile(compiler, source, self.capability);
        Ok(self.counters.wait(|counts| &mut counts.compiles, work)?)
    }

    /// Stores what `source` compiled to, for later processes.
    pub(super) fn keep(&self, source: &KernelSource, cubin: &Cubin) -> Result<()> {
        self.store.write(&self.key(source)?, cubin.as_bytes());
        Ok(())
    }

    fn stored(&self, source: &KernelSource) -> Result<Option<Cubin>> {
        let bytes = self.store.read(&self.key(source)?);
        // SAFETY: the entry is the user's own and its checksum holds, so these are the bytes that
        // `keep` took from the compiler for this very source.
        Ok(bytes.map(|bytes| unsafe { Cubin::from_bytes(bytes) }))
    }

    /// The stored or newly compiled code, for which nobody waits.
    pub(super) fn in_background(&self, source: &KernelSource) -> Result<Cubin> {
        if let Some(cubin) = self.stored(source)? {
            return Ok(cubin);
        }
        let cubin = compile(self.compiler()?, source, self.capability)?;
        self.counters.0.lock().in_background += 1;
        self.keep(source, &cubin).map(|()| cubin)
    }
}

pub(super) fn load(device: &Device, cubin: &Cubin) -> Result<Kernel> {
    Ok(Module::load(device, cubin)?.kernel("run")?)
}

pub(super) struct Kernels {
    pub(super) device: Device,
    pub(super) builder: Arc<KernelBuilder>,
    loaded: Cache<KernelSource, Kernel>,
}

impl Kernels {
    pub(super) fn new(device: &Device) -> Self {
        let builder = Arc::new(KernelBuilder {
            capability: device.properties().compute_capability,
            store: Store::from_environment(),
            counters: Arc::default(),
        });
        Self {
            device: device.clone(),
            builder,
            loaded: Cache::new(CACHE_BYTES),
        }
    }

    pub(super) fn compiler(&self) -> Result<&'static Compiler> {
        self.builder.compiler()
    }

    /// The kernel of `source`, which is compiled only if no cache has it.
    pub(super) fn get(&self, source: &KernelSource) -> Result<Kernel> {
        let sized = |cubin: Cubin| Ok((load(&self.device, &cubin)?, cubin.as_bytes().len()));
        let make = || {
            match self.builder.stored(source)?.map(sized) {
                Some(Ok(kernel)) => return Ok(kernel),
                Some(Err(error)) => tracing::warn!(%error, "a stored kernel did not load"),
                None => {}
            }
            let cubin = self.builder.compile(source)?;
            self.builder.keep(source, &cubin)?;
            sized(cubin)
        };
        Ok(Kernel::clone(&*self.loaded.get_or_insert(source, make)?))
    }
}
