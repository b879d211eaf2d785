//! Turns kernel sources into loaded kernels, through the caches in memory and on disk.

#![allow(unsafe_code, reason = "loads stored machine code")]

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;

use cuda_safe::{Compiler, Cubin, Device, Kernel, Module, PlanCache};

use super::generate::{FILES, Source};
use super::store::{Key, Store};
use crate::{Error, Result};

const CACHED_KERNELS: usize = 1024;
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
    source: &Source,
    capability: (u32, u32),
) -> cuda_safe::Result<Cubin> {
    let headers: Vec<_> = FILES
        .into_iter()
        .chain([("problem.h", source.header.as_str())])
        .collect();
    // A formula's products are rounded before they are added, as on the CPU.
    let unfused = (source.file == "map_reduce.cu").then_some("--fmad=false");
    let options: Vec<_> = OPTIONS.into_iter().chain(unfused).collect();
    compiler.compile(
        &format!("#include \"{}\"\n", source.file),
        &headers,
        &options,
        capability,
    )
}

pub(super) struct Kernels {
    device: Device,
    pub(super) store: Store,
    loaded: PlanCache<Source, Kernel>,
}

impl Kernels {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            store: Store::from_environment(),
            loaded: PlanCache::new(CACHED_KERNELS),
        }
    }

    /// NVRTC, or why there are no generated kernels on this card.
    pub(super) fn compiler(&self) -> Result<&'static Compiler> {
        let unavailable = |reason| Error::DeviceUnavailable {
            device: "the generated route".to_owned(),
            reason,
        };
        match self.device.properties().compute_capability {
            (major @ ..8, minor) => Err(unavailable(format!(
                "it needs compute capability 8.0, and the card has {major}.{minor}"
            ))),
            capability => {
                Compiler::load_for(capability).map_err(|error| unavailable(error.to_string()))
            }
        }
    }

    fn key(&self, source: &Source) -> Result<Key> {
        let capability = self.device.properties().compute_capability;
        let (version, build) = (self.compiler()?.version(), *COMPILER_BUILD);
        Ok(Key::of([
            "kernel",
            &KERNEL_TEXT.to_string(),
            &format!("{version:?} {build} {capability:?}"),
            source.file,
            &source.header,
        ]))
    }

    /// Runs the compiler, and keeps nothing.
    pub(super) fn compile(&self, source: &Source) -> Result<Cubin> {
        Ok(compile(
            self.compiler()?,
            source,
            self.device.properties().compute_capability,
        )?)
    }

    pub(super) fn load(&self, cubin: &Cubin) -> Result<Kernel> {
        Ok(Module::load(&self.device, cubin)?.kernel("run")?)
    }

    /// Stores what `source` compiled to, for later processes.
    pub(super) fn keep(&self, source: &Source, cubin: &Cubin) -> Result<()> {
        self.store.write(&self.key(source)?, cubin.as_bytes());
        Ok(())
    }

    /// The kernel of `source`, which is compiled only if no cache has it.
    pub(super) fn get(&self, source: &Source) -> Result<Kernel> {
        let make = || {
            if let Some(bytes) = self.store.read(&self.key(source)?) {
                // SAFETY: the entry is the user's own and its checksum holds, so these are the
                // bytes that `keep` took from the compiler for this very source.
                match self.load(&unsafe { Cubin::from_bytes(bytes) }) {
                    Ok(kernel) => return Ok(kernel),
                    Err(error) => tracing::warn!(%error, "a stored kernel did not load"),
                }
            }
            let cubin = self.compile(source)?;
            self.keep(source, &cubin)?;
            self.load(&cubin)
        };
        self.loaded
            .get_or_try_insert_with(source, make)
            .map(|kernel| Kernel::clone(&kernel))
    }
}
