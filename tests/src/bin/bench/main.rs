//! The program behind `cargo xtask bench`.
//!
//! Each implementation runs in a worker process of its own, so none sees another's caches and a
//! crash costs one measurement. This process gives them one case at a time and checks each result.

mod case;
mod child;
mod data;
mod eager;
mod everyday;
mod fp8;
#[cfg(feature = "optional")]
mod linalg;
mod networks;
mod peer;
mod programs;
mod protocol;
mod record;
mod report;
mod results;
mod rows;
mod run;
mod solvers;
mod sparse;
mod suite;
#[cfg(feature = "optional")]
mod symmetric;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Measures tensor-ops beside its peers, and checks every result
#[derive(Parser)]
#[command(
    bin_name = "cargo xtask bench",
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true
)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Print the tables of a results file, as Markdown
    Table { results: PathBuf },
    /// Plot time over floor for each case of a results file
    Plot { results: PathBuf, svg: PathBuf },
    #[command(hide = true)]
    Worker(worker::Options),
    #[cfg(feature = "optional")]
    #[command(hide = true)]
    LinalgWorker(linalg::Job),
    #[command(hide = true)]
    EagerWorker {
        workload: eager::Workload,
        device: tensor_ops::Device,
    },
}

fn main() -> ExitCode {
    if let Err(error) = dispatch(Arguments::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn dispatch(arguments: Arguments) -> Result<()> {
    match arguments.command {
        None => run::run(&arguments.run)?,
        Some(Command::Table { results }) => print!("{}", report::tables(&record::read(&results)?)),
        Some(Command::Plot { results, svg }) => {
            std::fs::write(svg, report::plot(&record::read(&results)?)?)?
        }
        Some(Command::Worker(options)) => worker::serve(&options)?,
        #[cfg(feature = "optional")]
        Some(Command::LinalgWorker(job)) => job.serve()?,
        Some(Command::EagerWorker { workload, device }) => workload.serve(&device)?,
    }
    Ok(())
}
