//! Loads the kernels that come with the crate as PTX, and so need no NVRTC.

#![allow(unsafe_code, reason = "loads PTX")]

use cuda_safe::{Cubin, Device, Kernel, Module, PlanCache, Result};

/// A file in the folder `ptx`, which `cargo xtask ptx` makes from one in `kernels/shipped`.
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

/// A parameter of exactly this many bytes can be given another size when its module is loaded.
pub(super) const RESIZABLE: usize = 1024;

/// The modules of one context. The driver compiles each when it is first needed.
pub(super) struct Shipped {
    device: Device,
    modules: PlanCache<(&'static str, usize), Module>,
    kernels: PlanCache<(&'static str, usize, &'static str), Kernel>,
}

impl Ptx {
    /// The text for a card, with the lines that `instructions.cuh` marks for it enabled.
    pub(super) fn text_for(self, (major, minor): (u32, u32), parameter_bytes: usize) -> String {
        let (target, marks): (_, &[_]) = match major {
            9.. => (90, &["//+80 ", "//+90 "]),
            8 => (80, &["//+80 "]),
            _ => (10 * major + minor, &["//-80 "]),
        };
        let mut text = (self.text)
            .replacen(".target sm_75", &format!(".target sm_{target}"), 1)
            .replace(
                &format!("_param_0[{RESIZABLE}]"),
                &format!("_param_0[{parameter_bytes}]"),
            );
        if major >= 9 {
            text = text.replacen(".target sm_80", ".target sm_90", 1);
        }
        marks.iter().fold(text, |text, mark| text.replace(mark, "")) + "\0"
    }
}

impl Shipped {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            modules: PlanCache::new(usize::MAX),
            kernels: PlanCache::new(usize::MAX),
        }
    }

    /// The kernel `entry`. If its first parameter is [`RESIZABLE`], that has `parameter_bytes`.
    pub(super) fn kernel(
        &self,
        ptx: Ptx,
        entry: &'static str,
        parameter_bytes: usize,
    ) -> Result<Kernel> {
        let load = || {
            let text = ptx.text_for(self.device.properties().compute_capability, parameter_bytes);
            // SAFETY: this is whole PTX text, with a NUL at its end.
            Module::load(&self.device, &unsafe { Cubin::from_bytes(text.into()) })
        };
        let find = || {
            (self.modules)
                .get_or_try_insert_with(&(ptx.name, parameter_bytes), load)?
                .kernel(entry)
        };
        (self.kernels)
            .get_or_try_insert_with(&(ptx.name, parameter_bytes, entry), find)
            .map(|kernel| Kernel::clone(&kernel))
    }
}
