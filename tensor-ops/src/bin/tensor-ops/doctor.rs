//! `tensor-ops doctor`.

use std::fmt::Write as _;
use std::io::{self, Write as _};

use anyhow::{Result, ensure};
use tensor_ops::{Device, Tensor, einsum};

#[derive(clap::Args)]
pub(crate) struct DoctorArgs {
    /// Examine only this device, and fail if it is missing: auto, cpu, cuda or cuda:N
    #[arg(long)]
    device: Option<String>,
}

pub(crate) fn run(arguments: &DoctorArgs) -> Result<()> {
    let mut report = format!("tensor-ops {}\n", env!("CARGO_PKG_VERSION"));
    let devices = match &arguments.device {
        Some(name) => vec![Ok(name.parse()?)],
        None => vec![Ok(Device::cpu()), Device::cuda(0)],
    };
    let mut healthy = true;
    for device in devices {
        match device {
            Ok(device) => healthy &= examine(&device, &mut report)?,
            Err(reason) => writeln!(report, "\n{reason}")?,
        }
    }
    if arguments.device.is_none() {
        writeln!(report, "\ndefault device: {}", Device::best())?;
    }
    let printed = io::stdout().write_all(report.as_bytes());
    ensure!(healthy, "the test contraction failed");
    Ok(printed?)
}

/// Describes a device, and returns whether it works.
fn examine(device: &Device, report: &mut String) -> Result<bool> {
    let found = device.report();
    writeln!(report, "\n{device}: {}", found.description)?;
    for library in found.libraries {
        let (name, version, path) = (library.name, library.version, library.path.display());
        writeln!(report, "  {name} {version}: {path}")?;
    }
    let outcome = contract(device);
    match &outcome {
        Ok(()) => writeln!(report, "  test contraction: ok")?,
        Err(error) => writeln!(report, "  test contraction: failed: {error:#}")?,
    }
    Ok(outcome.is_ok())
}

/// Multiplies `a[i, j] = i + j` by its transpose, which has a closed form in exact integers.
fn contract(device: &Device) -> Result<()> {
    const N: usize = 48;
    let a = Tensor::from_fn(device, [N, N], |at| (at[0] + at[1]) as f64)?;
    let entry = |i, k| N * i * k + (i + k) * N * (N - 1) / 2 + (N - 1) * N * (2 * N - 1) / 6;
    let expected = (0..N * N).map(|at| entry(at / N, at % N) as f64);
    let found = einsum("ij,kj->ik", [&a, &a])?.to_vec()?;
    ensure!(expected.eq(found), "the result is wrong");
    Ok(())
}
