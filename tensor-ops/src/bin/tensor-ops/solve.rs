//! `tensor-ops solve`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tensor_ops::{
    AsOperand, Complex32, Complex64, DType, Device, Einsum, Element, Lsqr, Method, Outcome,
    Solution, Solver, SparseMatrix, Tensor, einsum,
};

use crate::array::{AnyArray, InputFile};
use crate::attempts::{Approach, MethodName, attempts};
use crate::destination::OutputFile;
use crate::output::{self, note};
use crate::progress;
use crate::survey::{PreconditionerName, Survey, name, tolerance};

/// With a strong preconditioner, a method that needs more iterations than this gives way to the next.
const PATIENCE: usize = 3000;

#[derive(clap::Args)]
pub(crate) struct SolveArgs {
    /// Matrix Market, perhaps with gzip, SciPy's .npz, or .npy
    #[arg(value_name = "A.mtx")]
    matrix: PathBuf,

    /// The right-hand side, as .npy or .mtx [default: A times a vector of ones]
    #[arg(long, value_name = "B.npy")]
    rhs: Option<PathBuf>,

    /// [default: chosen from the matrix, with others tried if it fails]
    #[arg(long, value_enum, ignore_case = true)]
    method: Option<MethodName>,

    #[arg(long, value_enum, default_value = "auto")]
    preconditioner: PreconditionerName,

    /// Stop when ‖b − Ax‖ is at most this times ‖b‖ [default: 1e-8, or 1e-5 in single precision]
    #[arg(long, value_name = "R", value_parser = tolerance)]
    rtol: Option<f64>,

    /// Give a method up after this many iterations [default: 10 for each unknown]
    #[arg(long, value_name = "N")]
    max_iterations: Option<usize>,

    /// Restart GMRES after this many iterations [default: 30, and 300 if that fails]
    #[arg(long, value_name = "N")]
    restart: Option<std::num::NonZeroUsize>,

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

pub(crate) fn run(arguments: &SolveArgs) -> Result<()> {
    let device: Device = arguments.device.parse()?;
    let paths = Vec::from_iter(
        [&arguments.matrix]
            .into_iter()
            .chain(&arguments.rhs)
            .cloned(),
    );
    let destination = (arguments.output.as_deref())
        .map(|path| OutputFile::for_array(path, &paths, arguments.json))
        .transpose()?;
    let files: Vec<InputFile> = paths
        .iter()
        .map(|path| InputFile::read(path))
        .collect::<Result<_>>()?;
    // The solution has as many axes as the right-hand side.
    if let (Some(destination), Some(rhs)) = (&destination, files.get(1)) {
        destination.check_shape(rhs.shape())?;
    }
    let run = match InputFile::common_type(&files) {
        DType::F64 => run_as::<f64>,
        DType::C64 => run_as::<Complex32>,
        DType::C128 => run_as::<Complex64>,
        _ => run_as::<f32>,
    };
    run(arguments, &device, files, destination)
}

fn run_as<T: Element>(
    arguments: &SolveArgs,
    device: &Device,
    files: Vec<InputFile>,
    destination: Option<OutputFile>,
) -> Result<()> {
    let mut arrays = files.into_iter().map(|file| file.into_array::<T>(device));
    let a = arrays
        .next()
        .context("there is no matrix")??
        .into_sparse()?;
    let b = match arrays.next() {
        Some(given) => given?.into_dense()?,
        None => einsum("ij->i", [a.as_operand()])?,
    };
    let (survey, [rows, columns]) = (Survey::new(&a)?, a.shape());
    ensure!(
        b.shape().first() == Some(&rows),
        "the matrix is {rows} by {columns}, but the right-hand side has shape {:?}",
        b.shape()
    );
    ensure!(
        survey.is_square || arguments.method.is_none_or(|own| own == MethodName::Lsqr),
        "the matrix must be square for this method, but it is {rows} by {columns}; try --method lsqr"
    );
    let attempts = attempts(&survey, arguments.method, arguments.preconditioner);
    if arguments.method.is_none() {
        note(format_args!(
            "the matrix is {survey}: trying {}",
            attempts[0]
        ));
    }

    let (start, mut setup, mut best) = (
        Instant::now(),
        Duration::ZERO,
        None::<(Approach, Solution<T>)>,
    );
    for (index, &attempt) in attempts.iter().enumerate() {
        let (began, next) = (Instant::now(), attempts.get(index + 1));
        let failure = match solve(arguments, attempt, next.is_some(), &a, &b, &mut setup) {
            Err(error) if next.is_some() || best.is_some() => {
                format!("{attempt} cannot run: {error:#}")
            }
            solution => {
                let solution = solution?;
                note(format_args!(
                    "{attempt} on {device}, {columns} unknowns in {}: {} iterations in {:.2?}, relative residual {:.3e}",
                    T::DTYPE,
                    solution.iterations,
                    began.elapsed(),
                    solution.relative_residual
                ));
                let (failure, converged) = (
                    failure(attempt.method, &solution),
                    solution.outcome == Outcome::Converged,
                );
                if converged
                    || best.as_ref().is_none_or(|best| {
                        solution.relative_residual < best.1.relative_residual
                            || best.1.relative_residual.is_nan()
                    })
                {
                    best = Some((attempt, solution));
                }
                if converged {
                    break;
                }
                failure
            }
        };
        if let Some(next) = next {
            note(format_args!(
                "{}: trying {next}",
                failure.split(';').next().unwrap_or_default()
            ));
        }
    }

    let (attempt, solution) = best.context("no method could run")?;
    let (converged, failure) = (
        solution.outcome == Outcome::Converged,
        failure(attempt.method, &solution),
    );
    let report = serde_json::json!({
        "converged": converged,
        "outcome": solution.outcome.to_string(),
        "iterations": solution.iterations,
        "relative_residual": solution.relative_residual,
        "method": name(attempt.method),
        "preconditioner": name(attempt.preconditioner),
        "device": device.to_string(),
        "seconds": start.elapsed().as_secs_f64(),
        "setup_seconds": setup.as_secs_f64(),
    });
    match destination {
        Some(destination) if converged => destination.write(AnyArray::Dense(solution.x))?,
        None if converged && !arguments.json => output::print(&solution.x)?,
        _ => {}
    }
    let printed = arguments.json.then(|| writeln!(io::stdout(), "{report}"));
    ensure!(converged, failure);
    Ok(printed.unwrap_or(Ok(()))?)
}

/// Why it failed, if it did, and after a semicolon what may help.
fn failure<T>(method: MethodName, solution: &Solution<T>) -> String {
    let iterations = solution.iterations;
    let cause = match solution.outcome {
        Outcome::Breakdown if method == MethodName::Lsqr => {
            "found no solution, only the least squares; --method lsqr gives those"
        }
        Outcome::Breakdown => "broke down: the matrix is singular, or does not suit the method",
        Outcome::NotHermitian => {
            "did not converge: the matrix is not Hermitian; try --method gmres"
        }
        Outcome::NotFinite => "met a NaN or an infinity, in the input or by overflow",
        Outcome::Stagnated if method == MethodName::Gmres => {
            "did not converge: the residual has stagnated; try a larger --restart or --rtol"
        }
        Outcome::Stagnated => "did not converge: the residual has stagnated; try a larger --rtol",
        _ => &format!(
            "did not converge in {iterations} iterations; try --preconditioner or --max-iterations"
        ),
    };
    format!("{} {cause}", name(method))
}

/// Adds the time of a preconditioner's set-up to `setup`.
fn solve<T: Element>(
    arguments: &SolveArgs,
    attempt: Approach,
    has_next: bool,
    a: &SparseMatrix<T>,
    b: &Tensor<T>,
    setup: &mut Duration,
) -> Result<Solution<T>> {
    let method = match attempt.method {
        MethodName::Cg => Method::Cg,
        MethodName::Minres => Method::Minres,
        MethodName::Bicgstab => Method::BiCgStab,
        MethodName::Gmres => Method::Gmres,
        MethodName::Lsqr => return least_squares(arguments, attempt.preconditioner, a, b),
    };
    let start = Instant::now();
    let preconditioner = attempt
        .preconditioner
        .build(a, matches!(method, Method::Cg | Method::Minres))?;
    a.device().synchronize()?;
    *setup += start.elapsed();
    let restart = arguments
        .restart
        .map_or(if attempt.is_patient { 300 } else { 30 }, usize::from);
    let mut solver = Solver::new(method, a)
        .restart(restart)
        .on_progress(progress::of_iterations()?);
    let patience =
        (has_next && preconditioner.is_some() && 10 * b.len() > PATIENCE).then_some(PATIENCE);
    if let Some(preconditioner) = preconditioner {
        solver = solver.preconditioner(preconditioner);
    } else if attempt.preconditioner == PreconditionerName::Jacobi {
        solver = solver.jacobi();
    }
    if let Some(rtol) = arguments.rtol {
        solver = solver.rtol(rtol);
    }
    if let Some(iterations) = arguments.max_iterations.or(patience) {
        solver = solver.max_iterations(iterations);
    }
    if arguments.tune {
        solver = solver.tune_for(Duration::from_secs(2));
    }
    Ok(solver.solve(b)?)
}

/// Here Jacobi scales each column to length 1.
fn least_squares<T: Element>(
    arguments: &SolveArgs,
    preconditioner: PreconditionerName,
    a: &SparseMatrix<T>,
    b: &Tensor<T>,
) -> Result<Solution<T>> {
    let scales = match preconditioner {
        PreconditionerName::None => None,
        PreconditionerName::Jacobi => {
            let mut lengths = vec![0.0_f64; a.shape()[1]];
            a.triplets()?.for_each(|(_, column, value)| {
                lengths[column] = lengths[column].hypot(value.to_complex().norm())
            });
            Some(Tensor::from_fn(a.device(), [lengths.len()], |at| {
                T::from_complex(
                    if lengths[at[0]] > 0.0 {
                        lengths[at[0]].recip()
                    } else {
                        1.0
                    }
                    .into(),
                )
            })?)
        }
        _ => bail!("lsqr takes the preconditioner none or jacobi"),
    };
    let scaled = scales
        .as_ref()
        .map(|scales| Einsum::new("ij,j->ij")?.run_sparse((a, scales)))
        .transpose()?;
    let mut solver =
        Lsqr::new(scaled.as_ref().unwrap_or(a))?.on_progress(progress::of_iterations()?);
    let single = matches!(T::DTYPE, DType::F32 | DType::C64);
    let rtol = arguments.rtol.unwrap_or(if single { 1e-5 } else { 1e-8 });
    if let Some(iterations) = arguments.max_iterations {
        solver = solver.max_iterations(iterations);
    }
    let mut solution = solver.rtol(rtol).solve(b)?;
    if let Some(scales) = scales {
        solution.x = einsum("j,j...->j...", [&scales, &solution.x])?;
    }
    // Nobody asked for the least squares of a square system.
    let wants_exact = arguments.method.is_none() && a.shape()[0] == a.shape()[1];
    if wants_exact && solution.outcome == Outcome::Converged && solution.relative_residual > rtol {
        solution.outcome = Outcome::Breakdown;
    }
    Ok(solution)
}
