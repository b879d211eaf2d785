//! `cargo xtask sdk`: NVIDIA's pinned wheels, unpacked by pip into `<target>/sdk`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace;

/// cuTENSOR, and the parts of CUDA 13.0 that it, cuSPARSE, cuSOLVER and the generated kernels need.
const WHEELS: [(&str, &str); 9] = [
    ("cutensor-cu13", "2.9.0"),
    ("nvidia-cublas", "13.1.0.3"),
    ("nvidia-cuda-cccl", "13.0.85"),
    ("nvidia-cuda-crt", "13.0.88"),
    ("nvidia-cuda-nvrtc", "13.0.88"),
    ("nvidia-cuda-runtime", "13.0.96"),
    ("nvidia-cusolver", "12.0.4.66"),
    ("nvidia-cusparse", "12.6.3.3"),
    ("nvidia-nvjitlink", "13.0.88"),
];

/// The SDK folder, fetched first unless it already holds the pinned versions.
pub(crate) fn fetch() -> Result<PathBuf> {
    let target = workspace::target_dir()?;
    let sdk = target.join("sdk");
    if is_complete(&sdk) {
        return Ok(sdk);
    }
    // The wheels share folders, which pip merges only within one run. Installing beside the
    // SDK and renaming also means that an interrupted run leaves no half of one.
    fs::create_dir_all(&target)?;
    let scratch = tempfile::tempdir_in(&target)?;
    let fresh = scratch.path().join("sdk");
    workspace::run(
        Command::new("python3")
            .args([
                "-m",
                "pip",
                "install",
                "--no-deps",
                "--no-compile",
                "--only-binary=:all:",
            ])
            .arg("--target")
            .arg(&fresh)
            .args(WHEELS.map(|(name, version)| format!("{name}=={version}"))),
    )
    .context("cannot fetch the SDK, which needs Linux and python3 with pip")?;
    if sdk.symlink_metadata().is_ok() {
        fs::remove_dir_all(&sdk)?;
    }
    fs::rename(fresh, &sdk)?;
    Ok(sdk)
}

fn is_complete(sdk: &Path) -> bool {
    WHEELS.iter().all(|(name, version)| {
        sdk.join(format!("{}-{version}.dist-info", name.replace('-', "_")))
            .is_dir()
    })
}
