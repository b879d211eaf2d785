//! The `sparse` suite. Each matrix is made once, and every worker reads it from files.

mod case;
mod workers;

use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};

pub(crate) use case::Job;
use case::{Csr, MATRICES};
pub(crate) use workers::{Direct, Kept, measure};

use crate::networks::start;
use crate::protocol::{Details, Measurement, Request};
use crate::record::Implementation::{self, *};
use crate::report;
use crate::results::Results;
use crate::run::{Options, together};

const PEERS: &str = include_str!("../../../../../xtask/peers/sparse.py");

/// The tuning budget of each case, unless `--tune-ms` gives another.
const TUNING_MS: u64 = 1500;

/// The cases of one matrix that are wanted, each with its width and its iterations.
fn cases(matrix: &str, patterns: &[glob::Pattern]) -> Vec<(String, usize, usize)> {
    // Enough to converge, so that the solution can be checked.
    let iterations = if matrix == "poisson200" { 768 } else { 256 };
    let all = [("spmv", 1, 0), ("spmm32", 32, 0), ("cg", 1, iterations)];
    let all = all.map(|(kind, width, iterations)| (format!("{kind}/{matrix}"), width, iterations));
    let wanted = |(name, ..): &(String, _, _)| {
        name != "cg/rmat21" && (patterns.is_empty() || patterns.iter().any(|one| one.matches(name)))
    };
    all.into_iter().filter(wanted).collect()
}

fn check(measurement: Measurement, matrix: &Csr, job: &Job) -> Result<(Measurement, Option<f64>)> {
    ensure!(
        measurement.values.len() == job.samples.len(),
        "some samples are missing"
    );
    let error = |(found, &index): (&Option<[f64; 2]>, _)| {
        found.map_or(f64::INFINITY, |[found, _]| {
            (found - matrix.expected(job, index)).abs()
        })
    };
    let worst = measurement
        .values
        .iter()
        .zip(&job.samples)
        .map(error)
        .fold(0.0, f64::max);
    let allowed = if job.iterations > 0 { 1e-7 } else { 0.0 };
    ensure!(
        worst <= allowed,
        "wrong result in {:.4} ms: off by {worst:.3e}",
        measurement.ms
    );
    Ok((measurement, Some(worst / f64::EPSILON)))
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let (started, folder) = (Instant::now(), tempfile::tempdir()?);
    let patterns = options.case.iter().map(|text| glob::Pattern::new(text));
    let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
    let names = MATRICES
        .into_iter()
        .filter(|name| !cases(name, &patterns).is_empty());
    let names: Vec<&str> = names.collect();
    ensure!(!names.is_empty(), "nothing was selected");
    let wanted: &[Implementation] = match &options.implementation[..] {
        [] if options.cpu => &[TensorOps, Torch],
        [] => &[TensorOps, TensorOpsUntuned, Cusparse, Torch, Cupy, Floor],
        chosen => chosen,
    };

    let make = |name: &&str| {
        let matrix = Csr::named(name)?;
        matrix.write(&folder.path().join(name)).map(|()| matrix)
    };
    let (mut peers, matrices) = std::thread::scope(|scope| {
        let matrices = scope.spawn(|| together(&names, make));
        let peers = together(wanted, |&one| start(options, one, PEERS, TUNING_MS));
        (peers, matrices.join().expect("no thread panics"))
    });
    let described = peers
        .iter()
        .flatten()
        .flat_map(|peer| peer.description.clone());
    let machine = report::distinct(described).join("; ");
    eprintln!("{machine}\nready in {:.1?}", started.elapsed());

    let mut results = Results::new(options, "sparse", machine);
    let mut copy_ms = None;
    for (name, matrix) in names.into_iter().zip(matrices) {
        let matrix = matrix.with_context(|| format!("cannot make {name}"))?;
        for (case, width, iterations) in cases(name, &patterns) {
            let len = matrix.rows() * width;
            let job = Job {
                folder: folder.path().join(name),
                width,
                iterations,
                samples: (0..30)
                    .map(|n| n * 2_654_435_761 % len)
                    .chain([len - 1])
                    .collect(),
            };
            for (&implementation, peer) in wanted.iter().zip(&mut peers) {
                let peer = peer.as_mut().map_err(|error| anyhow!("{error:#}"));
                let outcome = match implementation {
                    // Neither has CG.
                    Cusparse | Torch if iterations > 0 => continue,
                    Floor => peer.and_then(|peer| {
                        let bytes = 1 << 30;
                        let ms: f64 =
                            copy_ms.map_or_else(|| peer.ask(&Request::Copy { bytes }), Ok)?;
                        let rate = 2.0 * bytes as f64 / *copy_ms.insert(ms);
                        let route = Some(format!("{:.2} TB/s", rate / 1e9));
                        let details = Details {
                            route,
                            ..Details::default()
                        };
                        let ms = matrix.least_bytes(&job) as f64 / rate;
                        Ok((
                            Measurement {
                                ms,
                                values: Vec::new(),
                                details,
                            },
                            None,
                        ))
                    }),
                    _ => peer
                        .and_then(|peer| peer.ask(&Request::Sparse(job.clone())))
                        .and_then(|measurement| check(measurement, &matrix, &job)),
                };
                results.note(&case, implementation, outcome)?;
            }
        }
    }
    eprintln!("done in {:.1?}", started.elapsed());
    results.finish()
}
