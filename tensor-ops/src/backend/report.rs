//! What a device tells its user about itself.

use std::path::PathBuf;
use std::time::Duration;

/// What a [`Device`](crate::Device) runs on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceReport {
    /// The hardware, in one line.
    pub description: String,
    /// The shared libraries in use.
    pub libraries: Vec<LibraryReport>,
}

/// A shared library that a device has loaded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LibraryReport {
    /// The product's name.
    pub name: String,
    /// The file that was loaded.
    pub path: PathBuf,
    /// The version that it reports.
    pub version: String,
}

/// What has been compiled for a card in this process. The CPU compiles nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompileStatistics {
    /// Kernels that NVRTC compiled while a call waited: for plans, graphs and sparse products.
    pub compiles: u64,
    /// Shipped kernels that were loaded. The driver compiles each, unless its own cache has it.
    pub shipped: u64,
    /// Kernels that NVRTC compiled in the background.
    pub in_background: u64,
    /// The time of `compiles` and `shipped`, added up over threads.
    pub waited: Duration,
}
