//! `tensor-ops eigs`.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tensor_ops::{
    Complex32, Complex64, DType, Device, Eigenpairs, Eigensolver, Element, Outcome, Preconditioner,
    SparseMatrix, Tensor, stack,
};

use crate::array::{AnyArray, InputFile};
use crate::destination::OutputFile;
use crate::output::note;
use crate::progress;
use crate::survey::{Diagonal, PreconditionerName, Survey, name, tolerance};

/// LOBPCG that needs more iterations than this gives way to the next preconditioner.
const PATIENCE: usize = 5000;

#[derive(clap::Args)]
pub(crate) struct EigsArgs {
    /// A Hermitian matrix: Matrix Market, perhaps with gzip, SciPy's .npz, or .npy
    #[arg(value_name = "A.mtx")]
    matrix: PathBuf,

    /// How many pairs to find [default: 6, or all of a smaller matrix]
    #[arg(long, value_name = "K")]
    count: Option<NonZeroUsize>,

    #[arg(long, value_enum, default_value = "lowest")]
    which: Which,

    /// With none the method is Lanczos, and else LOBPCG
    #[arg(long, value_enum, default_value = "auto")]
    preconditioner: PreconditionerName,

    /// Stop when each ‖Ax − λx‖ is at most this times |λ| [default: 1e-8, or 1e-5 in single precision]
    #[arg(long, value_name = "R", value_parser = tolerance)]
    rtol: Option<f64>,

    /// Give a method up after this many iterations
    #[arg(long, value_name = "N")]
    max_iterations: Option<usize>,

    /// Write the vectors to this file, as the columns of a matrix; - is standard output
    #[arg(short, long, value_name = "VECTORS.npy")]
    output: Option<PathBuf>,

    /// Print the outcome as JSON, in place of the values
    #[arg(long)]
    json: bool,

    /// auto, cpu, cuda or cuda:N; only auto falls back to the CPU
    #[arg(long, default_value = "auto")]
    device: String,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Which {
    Lowest,
    Highest,
}

pub(crate) fn run(arguments: &EigsArgs) -> Result<()> {
    let (device, paths) = (
        arguments.device.parse()?,
        std::slice::from_ref(&arguments.matrix),
    );
    let destination = arguments
        .output
        .as_deref()
        .map(|path| OutputFile::for_array(path, paths, arguments.json))
        .transpose()?;
    let file = InputFile::read(&arguments.matrix)?;
    let run = match InputFile::common_type(std::slice::from_ref(&file)) {
        DType::F64 => run_as::<f64>,
        DType::C64 => run_as::<Complex32>,
        DType::C128 => run_as::<Complex64>,
        _ => run_as::<f32>,
    };
    run(arguments, &device, file, destination)
}

/// Multigrid is definite only if the matrix is, which only a dominant diagonal shows in advance.
fn preconditioners(arguments: &EigsArgs, survey: &Survey) -> Vec<PreconditionerName> {
    use PreconditionerName::{Amg, Auto, Dense, Ilu, None};
    match arguments.preconditioner {
        Auto if arguments.which == Which::Highest || survey.diagonal != Diagonal::Positive => {
            vec![None]
        }
        Auto => [
            (Amg, survey.is_dominant),
            (Ilu, true),
            (Dense, survey.is_small),
            (None, true),
        ]
        .into_iter()
        .filter_map(|(name, suits)| suits.then_some(name))
        .collect(),
        chosen => vec![chosen],
    }
}

fn run_as<T: Element>(
    arguments: &EigsArgs,
    device: &Device,
    file: InputFile,
    destination: Option<OutputFile>,
) -> Result<()> {
    let a = file.into_array::<T>(device)?.into_sparse()?;
    let (survey, [rows, columns]) = (Survey::new(&a)?, a.shape());
    ensure!(
        a.triplets()?.all(|entry| entry.2.to_complex().is_finite()),
        "the matrix has a NaN or an infinity"
    );
    ensure!(
        survey.is_hermitian,
        "eigs needs a Hermitian matrix, but this one of {rows} by {columns} is {survey}"
    );
    let count = arguments.count.map_or(rows.min(6), usize::from);
    ensure!(
        (1..=rows).contains(&count),
        "a matrix of {rows} rows does not have {count} eigenpair(s) to find"
    );

    let (start, names, mut last) = (Instant::now(), preconditioners(arguments, &survey), None);
    for (index, &preconditioner) in names.iter().enumerate() {
        let (began, has_next) = (Instant::now(), index + 1 < names.len());
        let (method, with) = (
            if preconditioner == PreconditionerName::None {
                "lanczos"
            } else {
                "lobpcg"
            },
            name(preconditioner),
        );
        match find(arguments, &a, &survey, count, preconditioner, has_next) {
            Err(error) if has_next => {
                note(format_args!("{method} with {with} cannot run: {error:#}"))
            }
            pairs => {
                let pairs = &last.insert((pairs?, method, with.clone())).0;
                note(format_args!(
                    "{method} with {with} on {device}, {rows} unknowns in {}: {} after {} iterations in {:.2?}",
                    T::DTYPE,
                    pairs.outcome,
                    pairs.iterations,
                    began.elapsed()
                ));
                if pairs.outcome == Outcome::Converged {
                    break;
                }
            }
        }
    }
    let (pairs, method, preconditioner) = last.context("no method could run")?;
    let converged = pairs.outcome == Outcome::Converged;
    let mut text = match arguments.json {
        true => {
            serde_json::json!({
                "converged": converged,
                "outcome": pairs.outcome.to_string(),
                "values": pairs.values,
                "residuals": pairs.residuals,
                "iterations": pairs.iterations,
                "method": method,
                "preconditioner": preconditioner,
                "device": device.to_string(),
                "seconds": start.elapsed().as_secs_f64(),
            })
            .to_string()
                + "\n"
        }
        false => pairs
            .values
            .iter()
            .filter(|_| converged)
            .map(|value| format!("{value:?}\n"))
            .collect(),
    };
    if let Some(destination) = destination.filter(|_| converged) {
        destination.write(AnyArray::Dense(stack(&pairs.vectors, 1)?))?;
        if arguments
            .output
            .as_ref()
            .is_some_and(|path| path.as_os_str() == "-")
        {
            note(std::mem::take(&mut text).trim_end());
        }
    }
    let printed = io::stdout().write_all(text.as_bytes());
    ensure!(
        converged,
        "{method} did not converge ({}); try another --preconditioner, or a larger --rtol or --max-iterations",
        pairs.outcome
    );
    Ok(printed?)
}

fn find<T: Element>(
    arguments: &EigsArgs,
    a: &SparseMatrix<T>,
    survey: &Survey,
    count: usize,
    name: PreconditionerName,
    has_next: bool,
) -> Result<Eigenpairs<f64, Tensor<T>>> {
    let (order, [low, high]) = (a.shape()[0], survey.bounds);
    let mut solver = Eigensolver::new(a).on_progress(progress::of_iterations()?);
    if name != PreconditionerName::None {
        // The preconditioner is that of a matrix which is definite, and least at the wanted end.
        let (shift, sign) = match arguments.which {
            Which::Lowest if survey.diagonal == Diagonal::Positive => (0.0, 1.0),
            Which::Lowest => (1e-6 * (high - low) - low, 1.0),
            Which::Highest => (1e-6 * (high - low) + high, -1.0),
        };
        let identity = SparseMatrix::from_triplets(
            a.device(),
            a.shape(),
            (0..order).map(|row| (row, row, T::from_complex(shift.into()))),
        )?;
        let shifted = identity.add_scaled(T::Scalar::from_complex(sign.into()), a)?;
        solver = solver.preconditioner(match name.build(&shifted, true)? {
            Some(built) => built,
            None => Preconditioner::chebyshev(&shifted, 1)?.into(),
        });
    }
    if let Some(rtol) = arguments.rtol {
        solver = solver.rtol(rtol);
    }
    if let Some(iterations) = arguments.max_iterations.or(has_next.then_some(PATIENCE)) {
        solver = solver.max_iterations(iterations);
    }
    let like = Tensor::zeros(a.device(), [order])?;
    Ok(match arguments.which {
        Which::Lowest => solver.lowest(count, like),
        Which::Highest => solver.highest(count, like),
    }?)
}
