//! `tensor-ops solve`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tensor_ops::{
    AsOperand, Complex32, Complex64, DType, Device, Element, Method, Outcome, Solution, Solver,
    SparseMatrix, Tensor, einsum,
};

use crate::array::{Array, Source};
use crate::destination::Destination;
use crate::output::{self, note};

/// Without a terminal, progress is a line after each such wait.
const BETWEEN_LINES: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A square matrix: Matrix Market, perhaps with gzip, SciPy's .npz, or .npy
    #[arg(value_name = "A.mtx")]
    matrix: PathBuf,

    /// The right-hand side, as .npy or .mtx [default: A times a vector of ones]
    #[arg(long, value_name = "B.npy")]
    rhs: Option<PathBuf>,

    /// cg, bicgstab or gmres [default: cg if the matrix is Hermitian, otherwise gmres]
    #[arg(long)]
    method: Option<Method>,

    #[arg(long, value_enum, default_value = "none")]
    preconditioner: Preconditioner,

    /// Stop when ‖b − Ax‖ is at most this times ‖b‖ [default: 1e-8, or 1e-5 in single precision]
    #[arg(long, value_name = "R", value_parser = tolerance)]
    rtol: Option<f64>,

    /// Give up after this many iterations [default: 10 for each unknown]
    #[arg(long, value_name = "N")]
    max_iterations: Option<usize>,

    /// Restart GMRES after this many iterations
    #[arg(long, value_name = "N", default_value = "30")]
    restart: std::num::NonZeroUsize,

    /// Write the solution to this file instead of printing it; - is standard output
    #[arg(short, long, value_name = "X.npy")]
    output: Option<PathBuf>,

    /// Print the outcome as JSON, in place of the solution
    #[arg(long)]
    json: bool,

    /// auto, cpu, cuda or cuda:N; only auto falls back to the CPU
    #[arg(long, default_value = "auto")]
    device: String,

    /// Time candidate kernels first, for about 2 s
    #[arg(long)]
    tune: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Preconditioner {
    None,
    Jacobi,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let value = text
        .parse()
        .ok()
        .filter(|value| (0.0..f64::INFINITY).contains(value));
    value.ok_or("write a number that is 0 or more, such as 1e-10")
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let device: Device = arguments.device.parse()?;
    let paths = Vec::from_iter(
        [&arguments.matrix]
            .into_iter()
            .chain(&arguments.rhs)
            .cloned(),
    );
    let destination = (arguments.output.as_deref())
        .map(|path| Destination::for_array(path, &paths, arguments.json))
        .transpose()?;
    let files: Vec<Source> = paths
        .iter()
        .map(|path| Source::read(path))
        .collect::<Result<_>>()?;
    if let (Some(destination), Some(rhs)) = (&destination, files.get(1)) {
        destination.check_shape(rhs.shape())?;
    }
    let run = match Source::common_type(&files) {
        DType::F64 => run_as::<f64>,
        DType::C64 => run_as::<Complex32>,
        DType::C128 => run_as::<Complex64>,
        _ => run_as::<f32>,
    };
    run(arguments, &device, files, destination)
}

fn run_as<T: Element>(
    arguments: &Arguments,
    device: &Device,
    files: Vec<Source>,
    destination: Option<Destination>,
) -> Result<()> {
    let mut arrays = files.into_iter().map(|file| file.into_array::<T>(device));
    let a = match arrays.next().context("there is no matrix")?? {
        Array::Sparse(matrix) => matrix,
        Array::Dense(tensor) => SparseMatrix::from_dense(tensor)?,
    };
    let [rows, columns] = a.shape();
    ensure!(
        rows == columns,
        "the matrix must be square, but it is {rows} by {columns}"
    );
    let b = match arrays.next() {
        Some(given) => given?.into_dense()?,
        None => einsum("ij->i", [a.as_operand()])?,
    };
    let method = match arguments.method {
        Some(method) => method,
        None if a.triplets()?.eq(a.adjoint()?.triplets()?) => Method::Cg,
        None => Method::Gmres,
    };

    let start = Instant::now();
    let Solution {
        x,
        outcome,
        iterations,
        relative_residual,
        ..
    } = solve(arguments, method, &a, &b)?;
    let (elapsed, converged) = (start.elapsed(), outcome == Outcome::Converged);
    note(format_args!(
        "{method} on {device}, {rows} unknowns in {}: {iterations} iterations in {elapsed:.2?}, relative residual {relative_residual:.3e}",
        T::DTYPE
    ));
    match destination {
        Some(destination) if converged => destination.write(Array::Dense(x))?,
        None if converged && !arguments.json => output::print(&x)?,
        _ => {}
    }
    let report = serde_json::json!({
        "converged": converged,
        "outcome": outcome.to_string(),
        "iterations": iterations,
        "relative_residual": relative_residual,
        "method": method.to_string(),
        "device": device.to_string(),
        "seconds": elapsed.as_secs_f64(),
    });
    let printed = arguments.json.then(|| writeln!(io::stdout(), "{report}"));
    match outcome {
        Outcome::Converged => Ok(printed.unwrap_or(Ok(()))?),
        Outcome::Breakdown => {
            bail!("{method} broke down: the matrix is singular, or does not suit the method")
        }
        Outcome::NotFinite => {
            bail!("{method} met a NaN or an infinity, in the input or by overflow")
        }
        Outcome::Stagnated if method == Method::Gmres => {
            bail!(
                "{method} did not converge: the residual has stagnated; try a larger --restart or --rtol"
            )
        }
        Outcome::Stagnated => {
            bail!("{method} did not converge: the residual has stagnated; try a larger --rtol")
        }
        _ => bail!(
            "{method} did not converge in {iterations} iterations; try --preconditioner or --max-iterations"
        ),
    }
}

fn solve<T: Element>(
    arguments: &Arguments,
    method: Method,
    a: &SparseMatrix<T>,
    b: &Tensor<T>,
) -> Result<Solution<T>> {
    let style = ProgressStyle::with_template("{spinner} {msg}")?;
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let mut last_line = Instant::now();
    let mut solver = Solver::new(method, a)
        .restart(arguments.restart.get())
        .on_progress(|iterations, residual| {
            let line = || format!("iteration {iterations}, relative residual {residual:.3e}");
            if !spinner.is_hidden() {
                spinner.set_message(line());
            } else if last_line.elapsed() >= BETWEEN_LINES {
                note(line());
                last_line = Instant::now();
            }
        });
    if arguments.preconditioner == Preconditioner::Jacobi {
        solver = solver.jacobi();
    }
    if let Some(rtol) = arguments.rtol {
        solver = solver.rtol(rtol);
    }
    if let Some(iterations) = arguments.max_iterations {
        solver = solver.max_iterations(iterations);
    }
    if arguments.tune {
        solver = solver.tune_for(Duration::from_secs(2));
    }
    Ok(solver.solve(b)?)
}
