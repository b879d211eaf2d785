//! The runtime core of `cuda-safe` on a real card.
//!
//! Kernels idle before they touch memory, so a missing ordering gives a wrong value.

mod gpu_cusolver;
mod gpu_graphs;
mod gpu_interop;
mod gpu_memory;
mod gpu_ordering;

use std::sync::{LazyLock, LockResult, Mutex, MutexGuard};
use std::time::Duration;

use cuda_safe::{Buffer, Compiler, Device, Grid, Kernel, Module, Result, Stream, View, ViewMut};

const SOURCE: &str = include_str!("kernels.cu");
/// Far longer than the host needs to enqueue what follows.
const SLOW: Duration = Duration::from_millis(40);
const AT_ONCE: Duration = Duration::ZERO;
const LEN: usize = 64;

static MODULE: LazyLock<Module> = LazyLock::new(|| {
    let device = Device::new(0).unwrap();
    let capability = device.properties().compute_capability;
    let cubin = Compiler::load()
        .unwrap()
        .compile(SOURCE, &[], &[], capability);
    Module::load(&device, &cubin.unwrap()).unwrap()
});
static ADD: LazyLock<Kernel> = LazyLock::new(|| MODULE.kernel("add").unwrap());

/// Streams that share a pool of their own.
///
/// From here to the end of its thread the test has the card to itself. Another test's wait for the
/// whole context would hide a race, and break a capture.
fn streams<const N: usize>() -> [Stream; N] {
    static CARD: Mutex<()> = Mutex::new(());
    thread_local!(static TURN: LockResult<MutexGuard<'static, ()>> = CARD.lock());
    TURN.with(|_| ());
    LazyLock::force(&ADD);
    let device = Device::new(0).unwrap();
    [(); N].map(|()| Stream::new(&device).unwrap())
}

fn filled(stream: &Stream, value: u32) -> Buffer<u32> {
    Buffer::from_slice(stream, &[value; LEN]).unwrap()
}

/// `target = source + term`, after `delay`.
fn add<'a>(
    stream: &'a Stream,
    delay: Duration,
    source: impl Into<View<'a, u32>>,
    term: u32,
    target: impl Into<ViewMut<'a, u32>>,
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    let threads = source.len().min(target.len()) as u32;
    let mut launch = ADD.on(stream)?;
    launch
        .value(delay.as_nanos() as u64)?
        .read(source)?
        .value(term)?
        .write(target)?;
    // SAFETY: the types match, and each thread touches one element that both views have.
    unsafe { launch.launch(Grid::linear(1, threads)) }
}

#[test]
#[ignore = "needs cargo xtask sdk"]
fn sdk_compiles_the_kernels_and_the_double_reads_their_parameters() {
    tensor_ops_tests::doubles::Doubles::new()
        .allow_leaks()
        .run(|| {
            let [stream] = streams();
            add(
                &stream,
                SLOW,
                &filled(&stream, 1),
                5,
                &mut filled(&stream, 0),
            )
            .unwrap();
            assert_eq!(tensor_ops_tests::doubles::kernel_argument(2), 5);
        });
}
