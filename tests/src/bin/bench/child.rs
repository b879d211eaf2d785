//! Runs a whole program once, and reads the figures that it prints.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Every word `NAME=NUMBER` of a program's output, and as `process` the seconds from its start to its exit.
pub(crate) struct Figures(BTreeMap<String, f64>);

impl Figures {
    pub(crate) fn get(&self, name: &str) -> Result<f64> {
        (self.0.get(name).copied()).with_context(|| format!("it printed no {name}"))
    }
}

/// Gives a command these folders for the cache of tensor-ops and for the driver's.
pub(crate) fn with_caches(mut command: Command, own: &Path, drivers: &Path) -> Command {
    command
        .env("TENSOR_OPS_CACHE", own)
        .env("CUDA_CACHE_PATH", drivers);
    command
}

pub(crate) fn run(command: &mut Command, timeout: u64) -> Result<Figures> {
    let (mut log, start, mut text) = (tempfile::tempfile()?, Instant::now(), String::new());
    let child = command
        .stdout(log.try_clone()?)
        .stderr(log.try_clone()?)
        .spawn();
    let mut child =
        child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break Some(status);
        } else if start.elapsed().as_secs() >= timeout {
            child.kill().and_then(|()| child.wait())?;
            break None;
        }
        std::thread::sleep(Duration::from_millis(10));
    };
    let process = (
        "process".to_owned(),
        start.elapsed().as_millis() as f64 / 1e3,
    );
    log.rewind().and_then(|()| log.read_to_string(&mut text))?;
    let last = text.lines().last().unwrap_or("no output");
    let status = status.with_context(|| format!("it ran for over {timeout} s: {last}"))?;
    ensure!(status.success(), "{status}: {last}");
    let pairs = text
        .split_whitespace()
        .filter_map(|word| word.split_once('='));
    let figures = pairs.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?)));
    Ok(Figures(figures.chain([process]).collect()))
}

/// The hardware and the libraries.
pub(crate) fn machine(device: &str) -> Result<String> {
    let report = device.parse::<tensor_ops::Device>()?.report();
    let libraries = report
        .libraries
        .iter()
        .map(|library| format!("; {} {}", library.name, library.version));
    Ok(report.description.clone() + &libraries.collect::<String>())
}
