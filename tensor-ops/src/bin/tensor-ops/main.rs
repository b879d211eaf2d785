//! The `tensor-ops` command.

mod array;
mod attempts;
mod check;
mod destination;
mod doctor;
mod eigs;
mod einsum;
mod format;
mod inverse;
mod operands;
mod output;
mod plan;
mod progress;
mod sizes;
mod solve;
mod survey;
mod svg;
mod temporary;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use tensor_ops::Error;

/// Tensor algebra on NVIDIA GPUs and the CPU.
#[derive(Parser)]
#[command(name = "tensor-ops", version)]
enum Command {
    /// Contract .npy and .mtx files, or random operands, in NumPy's einsum notation
    Einsum(Box<einsum::EinsumArgs>),
    /// Order a contraction without running it, and show its steps, flops and memory
    Plan(Box<plan::PlanArgs>),
    /// Solve a sparse linear system by iteration
    Solve(Box<solve::SolveArgs>),
    /// Find the lowest or highest eigenpairs of a sparse Hermitian matrix
    Eigs(Box<eigs::EigsArgs>),
    /// Show the devices and libraries in use, and try a contraction on each device
    Doctor(doctor::DoctorArgs),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Einsum(arguments) => einsum::run(&arguments),
        Command::Plan(arguments) => plan::run(&arguments),
        Command::Solve(arguments) => solve::run(&arguments),
        Command::Eigs(arguments) => eigs::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    // Whoever reads the result has seen all that they want.
    let cause = match error.downcast_ref() {
        Some(Error::Io(cause)) => Some(cause),
        _ => error.downcast_ref::<io::Error>(),
    };
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    output::note(format_args!("error: {error:#}"));
    match error.downcast_ref() {
        Some(Error::UnknownName { .. }) => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}
