//! Loads the kernels that come with the crate as PTX, and so need no NVRTC.

#![allow(unsafe_code, reason = "loads PTX")]

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, mpsc};
use std::{iter, thread};

use cuda_safe::{Cubin, Device, Kernel, Module};
use parking_lot::Mutex;

use super::compile::Counters;
use super::{grouped, interpret, lines, product, rows, series};
use crate::Result;

/// The version of NVRTC with which `cargo xtask ptx` makes them.
pub(super) const NVRTC: (u32, u32) = (13, 0);

/// A parameter of exactly this many bytes can be given another size when its module is loaded.
pub(super) const RESIZABLE: usize = 1024;

/// A file in the folder `ptx`, which `cargo xtask ptx` makes from one in `kernels/shipped`. Its entry
/// point is `run`.
#[derive(Clone, Copy)]
pub(super) struct Ptx {
    pub(super) name: &'static str,
    pub(super) text: &'static str,
}

/// The [`Ptx`] with this name.
macro_rules! ptx {
    ($name:literal) => {
        $crate::backend::cuda::shipped::Ptx {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/ptx/", $name, ".ptx")),
        }
    };
}
pub(super) use ptx;

pub(super) fn named(modules: &[Ptx], name: &str) -> Ptx {
    let found = modules.iter().find(|ptx| ptx.name == name);
    *found.expect("each type has its module")
}

impl Ptx {
    /// The text for a card, with the lines that `instructions.cuh` marks for it enabled.
    pub(super) fn text_for(self, (major, minor): (u32, u32), parameter_bytes: usize) -> String {
        let (target, marks) = match major {
            9.. => (90, ["//+80 ", "//+90 "]),
            8 => (80, ["//+80 ", "//-90 "]),
            _ => (10 * major + minor, ["//-80 ", "//-90 "]),
        };
        let parameter = |bytes: usize| format!("_param_0[{bytes}]");
        let text = (self
            .text
            .replacen(".target sm_75", &format!(".target sm_{target}"), 1))
        .replacen(&parameter(RESIZABLE), &parameter(parameter_bytes), 1);
        marks.iter().fold(text, |text, mark| text.replace(mark, ""))
    }
}

/// What has been made of a module so far. Threads that need it meanwhile wait for the lock.
#[derive(Default)]
enum Progress {
    #[default]
    Nothing,
    Compiled(Cubin),
    Loaded(Kernel),
}

/// The modules of one context. The driver compiles each when it is first needed, or while the device opens.
pub(super) struct Shipped {
    device: Device,
    counters: Arc<Counters>,
    kernels: Mutex<HashMap<ModuleKey, Arc<Mutex<Progress>>>>,
}

/// A module's name, and the bytes of its kernel's first parameter.
type ModuleKey = (&'static str, usize);

/// The modules that most programs need, the commonest first.
fn common() -> Vec<Ptx> {
    // The build that computes everything takes twice as long as any other, and is seldom needed.
    let [small @ .., _] = &interpret::BUILDS;
    let formulas = small.iter().map(|build| build.ptx);
    let products = product::MODULES
        .into_iter()
        .filter(|ptx| ptx.name.contains("_f64_"));
    let (usual, rare): (Vec<_>, _) =
        (formulas.chain(products)).partition(|ptx| !ptx.name.contains("c64"));
    let others = [series::MODULE]
        .into_iter()
        .chain(lines::MODULES[..10].iter().copied());
    #[cfg(feature = "linalg")]
    let others = others.chain(super::linalg::modules());
    let others = others
        .chain(grouped::MODULES[..3].iter().copied())
        .chain([rows::MODULES[0]]);
    usual.into_iter().chain(others).chain(rare).collect()
}

impl Shipped {
    pub(super) fn new(device: &Device, counters: &Arc<Counters>) -> Self {
        Self {
            device: device.clone(),
            counters: Arc::clone(counters),
            kernels: Mutex::default(),
        }
    }

    fn progress(&self, ptx: Ptx, parameter_bytes: usize) -> Arc<Mutex<Progress>> {
        let key = (ptx.name, parameter_bytes);
        Arc::clone(self.kernels.lock().entry(key).or_default())
    }

    fn text(&self, ptx: Ptx, parameter_bytes: usize) -> CString {
        let text = ptx.text_for(self.device.properties().compute_capability, parameter_bytes);
        CString::new(text).expect("PTX is text")
    }

    /// Has the other cores compile common modules for as long as `work` takes on this one, or their first
    /// modules do, which are the slowest. Each finishes what it has begun, so no thread outlives the call.
    pub(super) fn compile_during<R>(&self, work: impl FnOnce() -> R) -> R {
        let queue = Mutex::new(common().into_iter());
        let next = || queue.lock().next();
        let compile = |mut in_first_round: Option<mpsc::Sender<()>>| {
            while let Some(ptx) = next() {
                // The first use of the module meets the same failure, and reports it.
                let Ok(cubin) = Cubin::from_ptx(&self.device, &self.text(ptx, RESIZABLE)) else {
                    break;
                };
                *self.progress(ptx, RESIZABLE).lock() = Progress::Compiled(cubin);
                in_first_round.take();
            }
        };
        thread::scope(|scope| {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            let (token, first_round) = mpsc::channel();
            for token in iter::repeat_n(token, cores.min(16) - 1) {
                let _ = thread::Builder::new().spawn_scoped(scope, move || compile(Some(token)));
            }
            let result = work();
            // Nothing is sent, so this returns once every token has been dropped.
            let _ = first_round.recv();
            *queue.lock() = Vec::new().into_iter();
            result
        })
    }

    /// If the kernel's first parameter is [`RESIZABLE`], that has `parameter_bytes`.
    pub(super) fn kernel(&self, ptx: Ptx, parameter_bytes: usize) -> Result<Kernel> {
        let progress = self.progress(ptx, parameter_bytes);
        let mut progress = progress.lock();
        let load = |cubin: &Cubin| Module::load(&self.device, cubin)?.kernel("run");
        let kernel = match &*progress {
            Progress::Loaded(kernel) => return Ok(kernel.clone()),
            Progress::Compiled(cubin) => self
                .counters
                .wait(|counts| &mut counts.shipped, || load(cubin)),
            Progress::Nothing => {
                let text = self.text(ptx, parameter_bytes).into_bytes_with_nul();
                // SAFETY: this is whole PTX text, with a NUL at its end.
                let text = unsafe { Cubin::from_bytes(text) };
                self.counters
                    .wait(|counts| &mut counts.shipped, || load(&text))
            }
        }?;
        *progress = Progress::Loaded(kernel.clone());
        Ok(kernel)
    }
}
