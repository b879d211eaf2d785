//! Many threads on one handle and one small plan cache.

use std::sync::PoisonError;
use std::time::Instant;
use std::{fs, thread};

use cuda_safe::cutensor::{
    ComputeDescriptor, Handle, OperationDescriptor, Plan, PlanPreference, TensorDescriptor, kind,
};
use cuda_safe::{Buffer, Device, PlanCache, Stream};

use crate::rig::{Outcome, PROCESS, same};

const THREADS: usize = 8;
/// They follow as many that warm up, in which the host's resident memory grows by about 2 MB.
const ROUNDS: usize = 10;
const STEPS: usize = 1250;
/// The first four sizes are common. The rest take turns at every 40th step, and evict each other.
const SIZES: usize = 12;
const WORKSPACE: usize = 1 << 20;

type Cache = PlanCache<usize, Plan<kind::Contraction>>;

fn square_product(handle: &Handle, size: usize) -> cuda_safe::Result<Plan<kind::Contraction>> {
    let square = TensorDescriptor::create_for::<f64>(handle, &[size, size], 256)?;
    let (a, b, d) = (
        square.modes(&[0, 2]),
        square.modes(&[2, 1]),
        square.modes(&[0, 1]),
    );
    Plan::new(
        &OperationDescriptor::contraction(a, b, d, ComputeDescriptor::F64)?,
        PlanPreference::new(),
        WORKSPACE,
    )
}

/// Adds up products of matrices that are filled with ones and with a number of this thread's own.
/// The sums are exact, so one lost or misdirected execution shows.
fn work(
    stream: &Stream,
    handle: &Handle,
    cache: &Cache,
    ones: &Buffer<f64>,
    thread: usize,
) -> Outcome {
    let own = Buffer::from_slice(stream, &vec![thread as f64 + 1.0; ones.len()])?;
    let sums = (0..SIZES).map(|index| Ok((Buffer::<f64>::zeroed(stream, (index + 2).pow(2))?, 0)));
    let mut sums = sums.collect::<Outcome<Vec<_>>>()?;
    let mut workspace = Buffer::for_overwrite(stream, WORKSPACE)?;
    for step in 1..=STEPS {
        let index = if step % 40 == 0 {
            4 + (thread + step / 40) % (SIZES - 4)
        } else {
            step % 4
        };
        let (size, (sum, expected)) = (index + 2, &mut sums[index]);
        let plan = cache.get_or_try_insert_with(&size, || square_product(handle, size))?;
        plan.run(
            stream,
            (step as f64, ones, &own),
            (1.0, sum),
            &mut workspace,
        )?;
        *expected += step * size * (thread + 1);
    }
    sums.iter().try_for_each(|(sum, expected)| {
        same(sum.to_vec(stream)?, vec![*expected as f64; sum.len()])
    })
}

fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap();
    1024 * line.trim_end_matches("kB").trim().parse::<usize>().unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_eight_threads_share_a_small_cache_for_100_000_operations() {
    let _alone = PROCESS.write().unwrap_or_else(PoisonError::into_inner);
    let device = Device::new(0).unwrap();
    let (handle, cache) = (Handle::new(&device).unwrap(), Cache::new(6));
    let streams = [(); THREADS].map(|()| Stream::new(&device).unwrap());
    let ones = Buffer::from_slice(&streams[0], &[1.0; (SIZES + 1).pow(2)]).unwrap();
    let (start, mut failures, mut memory) = (Instant::now(), Vec::new(), Vec::new());
    let mut evicted_in_warm_up = 0;
    for round in 0..2 * ROUNDS {
        if round == ROUNDS {
            evicted_in_warm_up = cache.statistics().evictions;
        }
        let run = |thread: usize| work(&streams[thread], &handle, &cache, &ones, thread).err();
        thread::scope(|scope| {
            let workers: Vec<_> = (0..THREADS)
                .map(|thread| scope.spawn(move || run(thread)))
                .collect();
            failures.extend(
                workers
                    .into_iter()
                    .filter_map(|worker| worker.join().unwrap()),
            );
        });
        let on_card = device.properties().total_memory - device.free_memory().unwrap();
        memory.push([
            device.pool().statistics().unwrap().in_use,
            on_card,
            resident_bytes(),
        ]);
    }
    let counts = cache.statistics();
    println!(
        "{:?}, {counts:?}\nbytes in the pool, on the card and on the host after each round: {memory:?}",
        start.elapsed()
    );
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(counts.hits + counts.misses, 2 * 100_000);
    assert!(counts.evictions - evicted_in_warm_up > 100 && counts.entries == 6);
    // A leak grows in every round, while caches and other processes grow in a few.
    for (place, slack) in [0, 0, 128 << 10].into_iter().enumerate() {
        let growing = memory[ROUNDS..]
            .windows(2)
            .filter(|pair| pair[1][place] > pair[0][place] + slack);
        assert!(growing.count() < ROUNDS / 2, "figure {place} keeps growing");
    }
}
