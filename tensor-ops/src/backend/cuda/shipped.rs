//! Loads the kernels that come with the crate as PTX, and so need no NVRTC.

#![allow(unsafe_code, reason = "loads PTX")]

use std::collections::HashMap;
use std::sync::Arc;

use cuda_safe::{Cubin, Device, Kernel, Module};
use parking_lot::Mutex;

use super::compile::Counters;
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
        marks.iter().fold(text, |text, mark| text.replace(mark, "")) + "\0"
    }
}

/// Empty until its module has loaded. Threads that need the module meanwhile wait for the lock.
type Loading = Arc<Mutex<Option<Kernel>>>;

/// The modules of one context. The driver compiles each when it is first needed.
pub(super) struct Shipped {
    device: Device,
    counters: Arc<Counters>,
    kernels: Mutex<HashMap<(&'static str, usize), Loading>>,
}

impl Shipped {
    pub(super) fn new(device: &Device, counters: &Arc<Counters>) -> Self {
        Self {
            device: device.clone(),
            counters: Arc::clone(counters),
            kernels: Mutex::default(),
        }
    }

    /// If the kernel's first parameter is [`RESIZABLE`], that has `parameter_bytes`.
    pub(super) fn kernel(&self, ptx: Ptx, parameter_bytes: usize) -> Result<Kernel> {
        let loading = Arc::clone(
            self.kernels
                .lock()
                .entry((ptx.name, parameter_bytes))
                .or_default(),
        );
        let mut loaded = loading.lock();
        if let Some(kernel) = &*loaded {
            return Ok(kernel.clone());
        }
        let kernel = self.counters.wait(
            |counts| &mut counts.shipped,
            || {
                let text =
                    ptx.text_for(self.device.properties().compute_capability, parameter_bytes);
                // SAFETY: this is whole PTX text, with a NUL at its end.
                Module::load(&self.device, &unsafe { Cubin::from_bytes(text.into()) })?
                    .kernel("run")
            },
        )?;
        Ok(loaded.insert(kernel).clone())
    }
}
