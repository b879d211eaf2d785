//! Makes inputs that cuTENSOR cannot take as they are: reversed views, broadcasts and constants.

#![allow(unsafe_code, reason = "launches the kernels of pack.ptx")]

use std::sync::OnceLock;

use cuda_safe::{Cubin, Device, Error, Grid, Kernel, Module, Result, Stream, View, ViewMut};
use num_complex::Complex64;

use super::with_element;
use crate::ir::problem::{Operand, PerMode};
use crate::{DType, Element};

/// Loads the two kernels when they are first needed. A load that fails is tried again.
pub(super) struct Packer {
    device: Device,
    kernels: OnceLock<[Kernel; 2]>,
}

/// A copy of a view into packed memory.
pub(super) struct Pack {
    kernel: Kernel,
    /// Extents and strides in bytes. Each extent but the first is at least 2, so 64 are enough.
    modes: Box<[[i64; 2]; 64]>,
    origin: u64,
    source_bytes: usize,
    pub(super) bytes: usize,
}

/// A store of one host scalar.
pub(super) struct Put(Kernel);

impl Packer {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            kernels: OnceLock::new(),
        }
    }

    fn kernels(&self) -> Result<[Kernel; 2]> {
        if let Some(kernels) = self.kernels.get() {
            return Ok(kernels.clone());
        }
        // SAFETY: this is whole PTX text, with a NUL at its end.
        let code =
            unsafe { Cubin::from_bytes(concat!(include_str!("kernels/pack.ptx"), "\0").into()) };
        let module = Module::load(&self.device, &code)?;
        let kernels = [module.kernel("pack")?, module.kernel("put")?];
        Ok(self.kernels.get_or_init(|| kernels).clone())
    }

    /// A copy of `input` that has exactly the modes in `wanted`, and its layout.
    pub(super) fn pack(
        &self,
        input: &Operand,
        extents: &[usize],
        wanted: impl Fn(usize) -> bool,
    ) -> Result<(Pack, Operand)> {
        let size = input.dtype.size();
        let mut order: Vec<usize> = (0..extents.len()).filter(|&mode| wanted(mode)).collect();
        order.sort_by_key(|&mode| input.strides[mode].unsigned_abs());
        let (mut modes, mut strides, mut bytes) = (
            Box::new([[size as i64 / 2, 2]; 64]),
            PerMode::from_elem(0, extents.len()),
            size,
        );
        for (index, mode) in order.into_iter().enumerate() {
            strides[mode] = (bytes / size) as isize;
            bytes = (bytes
                .checked_mul(extents[mode])
                .filter(|bytes| *bytes < 1 << 62))
            .ok_or(Error::Overflow("the size of a packed operand"))?;
            modes[index + 1] = [
                extents[mode] as i64,
                input.strides[mode] as i64 * size as i64,
            ];
        }
        let [kernel, _] = self.kernels()?;
        let pack = Pack {
            kernel,
            modes,
            origin: (input.origin(extents) * size) as u64,
            source_bytes: input.span(extents) * size,
            bytes,
        };
        Ok((
            pack,
            Operand {
                strides,
                alignment: 256,
                ..input.clone()
            },
        ))
    }

    pub(super) fn put(&self) -> Result<Put> {
        self.kernels().map(|[_, kernel]| Put(kernel))
    }
}

impl Pack {
    pub(super) fn run(
        &self,
        stream: &Stream,
        source: View<'_, u8>,
        destination: ViewMut<'_, u8>,
    ) -> Result<()> {
        let (source, destination) = (
            source.slice(..self.source_bytes)?.cast::<u16>()?,
            destination.slice(..self.bytes)?.cast::<u16>()?,
        );
        let words = destination.len();
        let mut launch = self.kernel.on(stream)?;
        launch
            .read(source)?
            .write(destination)?
            .value(self.origin)?
            .value(words as u64)?
            .value(*self.modes)?;
        // SAFETY: each thread writes its own words of the destination. The extents multiply to
        // their number, and with the strides and origin they stay within the source's span.
        unsafe { launch.launch(Grid::linear(words.div_ceil(256).min(1 << 14) as u32, 256)) }
    }
}

impl Put {
    /// Writes `value`, as an element of `dtype`, at the start of 16 bytes.
    pub(super) fn run(
        &self,
        stream: &Stream,
        value: Complex64,
        dtype: DType,
        destination: ViewMut<'_, u8>,
    ) -> Result<()> {
        let mut bits = [0u64; 2];
        let element = &mut bytemuck::bytes_of_mut(&mut bits)[..dtype.size()];
        with_element!(dtype, T => element.copy_from_slice(bytemuck::bytes_of(&T::from_complex(value))));
        let mut launch = self.0.on(stream)?;
        launch
            .write(destination.slice(..16)?.cast::<[u64; 2]>()?)?
            .value(bits[0])?
            .value(bits[1])?;
        // SAFETY: one thread writes the 16 aligned bytes that it is given.
        unsafe { launch.launch(Grid::linear(1, 1)) }
    }
}
