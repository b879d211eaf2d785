//! The runtime core of `cuda-safe`.

mod cache;
mod drivers;
mod failures;
mod graphs;
mod interop;
mod kernels;
mod memory;
mod ordering;
mod start;
mod threads;
mod views;

use cuda_safe::{Cubin, Device, Kernel, Module, Stream};

/// Streams of a newly opened first card.
fn streams<const N: usize>() -> [Stream; N] {
    let device = Device::new(0).unwrap();
    [(); N].map(|()| Stream::new(&device).unwrap())
}

/// Kernels in the double's notation.
fn image() -> Cubin {
    // SAFETY: the text ends in a NUL, and only the double reads it.
    unsafe { Cubin::from_bytes(b"look:r\nchange:w\nmixed:2r14w8\n\0".into()) }
}

fn kernel(device: &Device, name: &str) -> Kernel {
    Module::load(device, &image())
        .unwrap()
        .kernel(name)
        .unwrap()
}

/// Enqueues a read of the first byte, and nothing else.
fn look<'a>(
    kernel: &'a Kernel,
    stream: &'a Stream,
    view: impl Into<cuda_safe::View<'a, u8>>,
) -> cuda_safe::Result<()> {
    // SAFETY: no kernel runs on the double.
    unsafe {
        kernel
            .on(stream)?
            .read(view)?
            .launch(cuda_safe::Grid::linear(1, 1))
    }
}
