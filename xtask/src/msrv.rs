//! `cargo xtask msrv`: checks the published crates with the oldest Rust and CUDA that they support.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace;

const VERSION: &str = env!("CARGO_PKG_RUST_VERSION");
const VARIABLE: &str = "MSRV_SYSROOT";

pub(crate) fn run() -> Result<()> {
    let bin = sysroot()?.join("bin");
    let found = workspace::output(Command::new(bin.join("rustc")).arg("--version"))?;
    ensure!(
        found.starts_with(&format!("rustc {VERSION}.")),
        "{} holds {}, not Rust {VERSION}",
        bin.display(),
        found.trim()
    );
    let target = workspace::target_dir()?.join("msrv");
    let check = |arguments: &[String]| {
        let mut cargo = Command::new(bin.join("cargo"));
        workspace::run(
            workspace::build_lean(&mut cargo, &target)
                .current_dir(workspace::root())
                .env("RUSTC", bin.join("rustc"))
                // cudarc then declares what it does beside the oldest `nvcc` that it knows.
                .env("CUDARC_CUDA_VERSION", "11040")
                .args(["check", "--locked", workspace::UNIFY])
                .args(arguments),
        )
    };

    let mut everything = vec!["--all-features".to_owned()];
    for package in workspace::published()? {
        let scope = format!("--package={}", package.name);
        for feature in package.features.keys().filter(|name| *name != "default") {
            check(&[
                scope.clone(),
                "--no-default-features".to_owned(),
                format!("--features={feature}"),
            ])?;
        }
        everything.push(scope);
    }
    check(&everything)
}

/// The toolchain's folder: the one that the environment names, or else rustup's.
fn sysroot() -> Result<PathBuf> {
    if let Some(folder) = env::var_os(VARIABLE) {
        return Ok(std::path::absolute(folder)?);
    }
    let folder = workspace::output(Command::new("rustup").args([
        "run",
        VERSION,
        "rustc",
        "--print=sysroot",
    ]))
    .with_context(|| {
        format!(
            "Rust {VERSION} is needed: run `rustup toolchain install {VERSION}`, \
             or set {VARIABLE} to the folder that holds its bin/rustc"
        )
    })?;
    Ok(folder.trim_end().into())
}
