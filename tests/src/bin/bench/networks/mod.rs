//! The `networks` and `graphs` suites.
//!
//! Peers get ready side by side, JAX with one process for each network since it compiles for long.
//! Only then is anything tuned or timed, one implementation at a time. After the timing a worker
//! doubles the first operand in place and runs again, so a stale result fails the check.

mod case;
mod ours;

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tensor_ops::{Device, graph};

pub(crate) use case::Network;
pub(crate) use ours::measure;

use crate::peer::Peer;
use crate::protocol::{Measurement, Request};
use crate::record::Implementation::{self, *};
use crate::record::name;
use crate::report;
use crate::results::Results;
use crate::run::{Options, together};

const PEERS: &str = include_str!("../../../../../xtask/peers/networks.py");

/// The tuning budget of each network, unless `--tune-ms` gives another.
const TUNING_MS: u64 = 4000;

/// The largest relative error. Every term is positive, so rounding stays far below it.
const TOLERANCE: f64 = 1e-10;

/// Starts a worker: this program, or the Python `script` of a suite.
pub(crate) fn start(
    options: &Options,
    implementation: Implementation,
    script: &str,
    tuning_ms: u64,
) -> Result<Peer> {
    let mut command;
    if implementation.is_ours() || matches!(implementation, Cusparse | Floor) {
        command = Command::new(env::current_exe()?);
        let budget = options.tune_ms.unwrap_or(tuning_ms);
        command.args([
            "worker",
            &name(implementation),
            &format!("--tune-ms={budget}"),
        ]);
        command
            .env("TENSOR_OPS_CACHE", "off")
            .env("CUDA_CACHE_DISABLE", "1");
    } else {
        command = Command::new(&options.python);
        command.args(["-c", script, &name(implementation)]);
        command.env("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    }
    command.args(options.cpu.then_some("--cpu"));
    Peer::start(
        implementation,
        command,
        Duration::from_secs(options.timeout),
    )
}

/// A measurement and its largest error, in units of rounding.
fn check(measurement: Measurement, expected: &[f64]) -> Result<(Measurement, Option<f64>)> {
    ensure!(
        measurement.values.len() == expected.len(),
        "some samples are missing"
    );
    let error = |(found, expected): (&Option<[f64; 2]>, &f64)| {
        found.map_or(f64::INFINITY, |[found, _]| (found / expected - 1.0).abs())
    };
    let worst = measurement
        .values
        .iter()
        .zip(expected)
        .map(error)
        .max_by(f64::total_cmp)
        .unwrap_or(0.0);
    ensure!(
        worst <= TOLERANCE,
        "wrong result in {:.4} ms: off by {worst:.3e}",
        measurement.ms
    );
    Ok((measurement, Some(worst / f64::EPSILON)))
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let (started, folder, mut cases) = (Instant::now(), tempfile::tempdir()?, case::all()?);
    let patterns = options
        .case
        .iter()
        .map(|text| glob::Pattern::new(text))
        .collect::<Result<Vec<_>, _>>()?;
    cases.retain(|(name, _)| {
        patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name))
    });
    ensure!(!cases.is_empty(), "nothing was selected");
    for (name, network) in &mut cases {
        network.populate(folder.path().join(&*name))?;
    }
    let wanted: &[Implementation] = match &options.implementation[..] {
        [] if options.cpu => &[TensorOps, Torch],
        [] => &[
            TensorOps,
            TensorOpsUntuned,
            Cutensornet,
            Jax,
            Torch,
            TorchGraph,
        ],
        chosen => chosen,
    };

    // JAX has not been seen to finish compiling gm_queen5_5_3, so it gets that only by name.
    let for_jax = (0..cases.len())
        .filter(|&case| !cases[case].0.starts_with("gm_queen") || !patterns.is_empty());
    let mut jobs: Vec<(Implementation, Vec<usize>)> = Vec::new();
    for &implementation in wanted {
        match implementation {
            Jax => jobs.extend(for_jax.clone().map(|case| (Jax, vec![case]))),
            _ => jobs.push((implementation, (0..cases.len()).collect())),
        }
    }
    let prepare = |(implementation, own): &(Implementation, Vec<usize>)| {
        let mut peer = start(options, *implementation, PEERS, TUNING_MS)?;
        if *implementation == Jax {
            peer.ask::<()>(&Request::Compile(cases[own[0]].1.clone()))?;
        }
        Ok::<_, anyhow::Error>(peer)
    };
    let (mut peers, references) = std::thread::scope(|scope| {
        let peers = scope.spawn(|| together(&jobs, prepare));
        let references: Result<Vec<_>> = cases
            .iter()
            .map(|(_, network)| network.reference())
            .collect();
        (peers.join().expect("no thread panics"), references)
    });
    let references = references.context("the CPU's reference failed")?;
    let machine = report::distinct(
        peers
            .iter()
            .flatten()
            .flat_map(|peer| peer.description.clone()),
    )
    .join("; ");
    eprintln!("{machine}\nready in {:.1?}", started.elapsed());

    let mut results = Results::new(options, "networks", machine);
    for (index, ((case, network), expected)) in cases.iter().zip(&references).enumerate() {
        for ((implementation, _), peer) in jobs
            .iter()
            .zip(&mut peers)
            .filter(|((_, own), _)| own.contains(&index))
        {
            let peer = peer.as_mut().map_err(|error| anyhow::anyhow!("{error:#}"));
            let measurement = peer.and_then(|peer| peer.ask(&Request::Network(network.clone())));
            results.note(
                case,
                *implementation,
                measurement.and_then(|measurement| check(measurement, expected)),
            )?;
        }
    }
    eprintln!("done in {:.1?}", started.elapsed());
    results.finish()
}

pub(crate) fn run_graphs(options: &Options) -> Result<()> {
    let device = if options.cpu {
        Device::cpu()
    } else {
        Device::cuda(0)?
    };
    let mut results = Results::new(options, "graphs", device.report().description);
    let mut note = |case: &str, implementation, ms: Result<f64>| {
        results.note(
            case,
            implementation,
            ms.map(|ms| {
                (
                    Measurement {
                        ms,
                        ..Measurement::default()
                    },
                    None,
                )
            }),
        )
    };
    let usual = graph::Options::default();
    note(
        "64-small-products",
        TensorOps,
        ours::small_products(&device, &usual),
    )?;
    note(
        "64-small-products",
        TensorOpsOneStream,
        ours::small_products(&device, &usual.streams(1)),
    )?;
    for operations in [10_000, 100_000] {
        note(
            &format!("schedule-{operations}"),
            TensorOps,
            ours::scheduling(&device, operations),
        )?;
    }
    results.finish()
}
