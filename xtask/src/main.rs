//! Development tasks: SDK, bindings, CI, install checks, GPU tests and benchmarks.

mod bench;
mod bindgen;
mod bundle;
mod ci;
mod gpu_test;
mod install;
mod msrv;
mod ptx;
mod sdk;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Development tasks for tensor-ops
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Fetch NVIDIA's pinned wheels into the target folder, and print where they are
    Sdk,
    /// Regenerate the -sys crates, list what changed, and verify them against the real libraries
    Bindgen(bindgen::Args),
    /// Regenerate the PTX of the shipped kernels
    Ptx(ptx::Args),
    /// Run every check that CI runs
    Ci,
    /// Package the crates, then install the command and depend on each layer outside the checkout
    InstallCheck(install::Args),
    /// Check the published crates, and each feature alone, with the oldest supported Rust
    Msrv,
    /// Run the tests that need a GPU, or bundle them for a host that has one
    GpuTest(gpu_test::Args),
    /// Measure tensor-ops beside its peers, or bundle that for a GPU host with `--bundle DIR`
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Sdk => sdk::fetch().map(|sdk| println!("{}", sdk.display())),
        Task::Bindgen(args) => bindgen::run(&args),
        Task::Ptx(args) => ptx::run(&args),
        Task::Ci => ci::run(),
        Task::InstallCheck(args) => install::run(&args),
        Task::Msrv => msrv::run(),
        Task::GpuTest(args) => gpu_test::run(&args),
        Task::Bench(args) => bench::run(&args),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
