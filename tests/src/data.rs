//! Finds the public test data, which is not part of the repository.

use std::path::{Path, PathBuf};

/// A file or folder of the data: under `TENSOR_OPS_DATA`, or else `../shared/data` beside the
/// checkout. If it is missing, this says so on standard error.
pub fn find(name: &str) -> Option<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data");
    let path = std::env::var_os("TENSOR_OPS_DATA")
        .map_or_else(beside, PathBuf::from)
        .join(name);
    if !path.exists() {
        eprintln!("{} is missing; set TENSOR_OPS_DATA", path.display());
        return None;
    }
    Some(path)
}

/// As [`find`], for a test with `#[ignore = "needs the data in TENSOR_OPS_DATA"]`.
///
/// # Panics
///
/// If it is missing, so that the test cannot pass without it.
pub fn require(name: &str) -> PathBuf {
    find(name).expect("this test needs the data in TENSOR_OPS_DATA")
}
