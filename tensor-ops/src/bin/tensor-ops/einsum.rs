//! `tensor-ops einsum`.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tensor_ops::{
    Complex32, Complex64, DType, Device, Einsum, Element, Precision, Route, TensorNetwork, bf16,
    f16,
};

use crate::array::Array;
use crate::destination::Destination;
use crate::operands::Operands;
use crate::output::{self, note};
use crate::sizes::Shapes;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Such as 'ij,jk->ik'; quote it, or the shell takes > for a redirection
    #[arg(value_name = "EXPR", value_parser = expression, allow_hyphen_values = true)]
    einsum: Einsum,

    /// One file for each operand: .npy or Matrix Market, perhaps with gzip, or .npz
    #[arg(value_name = "FILE", required_unless_present = "shapes", conflicts_with_all = ["shapes", "seed"])]
    files: Vec<PathBuf>,

    /// Use random operands of these shapes, such as 64x32,32x16
    #[arg(long)]
    shapes: Option<Shapes>,

    /// The seed of the random operands
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// f16, bf16, f32, f64, complex64 or complex128 [default: that of the files, or f64]
    #[arg(long)]
    dtype: Option<DType>,

    /// Write the result instead of printing it, as .npy, .npy.gz, .npz, .mtx or .mtx.gz; - is standard output
    #[arg(short, long, value_name = "OUT.npy")]
    output: Option<PathBuf>,

    /// auto, cpu, cuda or cuda:N; only auto falls back to the CPU
    #[arg(long, default_value = "auto")]
    device: String,

    /// Slice labels until the operands, the result and all else fit in this, such as 256MiB or 1.5GB
    #[arg(long, value_name = "SIZE", value_parser = crate::sizes::size)]
    memory_limit: Option<usize>,

    /// How far a GPU may round the factors of a product: full, tf32, f16 or bf16
    #[arg(long, default_value_t)]
    precision: Precision,

    /// The kernels that a GPU uses: auto, cutensor or generated
    #[arg(long, default_value_t)]
    route: Route,

    /// Time candidate kernels first, for about 2 s
    #[arg(long)]
    tune: bool,

    /// Compare the result with the CPU's in double precision
    #[arg(long)]
    check: bool,

    /// Show the plan: each step with its route and flops
    #[arg(short, long)]
    verbose: bool,
}

/// An expression may start with `->`, so a mistyped option arrives here too.
fn expression(text: &str) -> Result<Einsum> {
    anyhow::ensure!(
        !text.starts_with("--"),
        "there is no such option; see --help"
    );
    Ok(Einsum::new(text)?)
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let device: Device = arguments.device.parse()?;
    let destination = arguments
        .output
        .as_deref()
        .map(|path| Destination::for_array(path, &arguments.files, false))
        .transpose()?;
    let operands = match &arguments.shapes {
        Some(shapes) => Operands::Random {
            shapes: shapes.clone(),
            seed: arguments.seed,
        },
        None => Operands::read(&arguments.files)?,
    };
    let dtype = arguments.dtype.unwrap_or_else(|| operands.dtype());
    let network = TensorNetwork::new(arguments.einsum.clone(), operands.shapes())?;
    if let Some(destination) = &destination {
        destination.check_shape(&network.output_shape()?)?;
    }
    let len = |shape: &Vec<usize>| shape.iter().map(|&n| n as f64).product::<f64>();
    if let (Some(shapes), Some(limit)) = (&arguments.shapes, arguments.memory_limit)
        && shapes.0.iter().map(len).sum::<f64>() * dtype.size() as f64 > limit as f64
    {
        // This fails with the least limit that would do, before the operands are filled.
        (network.with(|einsum| einsum.memory_limit(limit))).plan_memory(&device, dtype)?;
    }
    let run = match dtype {
        DType::F16 => run_as::<f16>,
        DType::Bf16 => run_as::<bf16>,
        DType::F32 => run_as::<f32>,
        DType::F64 => run_as::<f64>,
        DType::C64 => run_as::<Complex32>,
        DType::C128 => run_as::<Complex64>,
        other => anyhow::bail!("the command does not support {other}"),
    };
    run(arguments, &device, operands, destination)
}

fn run_as<T: Element>(
    arguments: &Arguments,
    device: &Device,
    operands: Operands,
    destination: Option<Destination>,
) -> Result<()> {
    let operands = operands.into_arrays::<T>(device)?;
    let result = compute(arguments, device, &operands)?;
    if arguments.check {
        crate::check::against_cpu(&arguments.einsum, &operands, &result, arguments.precision)?;
    }
    drop(operands);
    match destination {
        Some(destination) => destination.write(result),
        None => match result {
            Array::Dense(tensor) => output::print(&tensor),
            Array::Sparse(matrix) => output::print_sparse(&matrix),
        },
    }
}

fn progress_bar(activity: &'static str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}%")?;
    let bar = ProgressBar::new(100)
        .with_style(style)
        .with_prefix(activity);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}

fn compute<T: Element>(
    arguments: &Arguments,
    device: &Device,
    operands: &[Array<T>],
) -> Result<Array<T>> {
    let einsum = arguments
        .einsum
        .clone()
        .precision(arguments.precision)
        .route(arguments.route);
    let running = progress_bar("computing")?;
    let einsum = match arguments.memory_limit {
        None => einsum,
        Some(bytes) if running.is_hidden() => einsum.memory_limit(bytes),
        Some(bytes) => {
            let shown = running.clone();
            einsum.memory_limit(bytes).watch(move |done| {
                shown.set_position((done * 100.0) as u64);
                ControlFlow::Continue(())
            })
        }
    };
    let mut plan = match (
        arguments.tune,
        arguments.verbose || operands.iter().any(Array::is_sparse),
    ) {
        (true, _) => {
            let bar = progress_bar("tuning")?;
            let shown = bar.clone();
            let plan = einsum
                .clone()
                .tune()
                .on_planning(move |done| shown.set_position((done * 100.0) as u64))
                .plan(Array::operands(operands));
            bar.finish_and_clear();
            Some(plan?)
        }
        (false, true) => Some(einsum.plan(Array::operands(operands))?),
        (false, false) => None,
    };
    if let Some(plan) = plan.as_ref().filter(|_| arguments.verbose) {
        note(plan);
    }

    let start = Instant::now();
    let result = match &mut plan {
        Some(plan) => Array::computed(plan, operands)?,
        None => Array::Dense(einsum.run(Array::operands(operands))?),
    };
    device.synchronize()?;
    let elapsed = start.elapsed();
    running.finish_and_clear();
    note(format_args!(
        "computed {} on {device} in {elapsed:.2?}",
        result.describe()
    ));
    if device.is_cpu() && arguments.device.eq_ignore_ascii_case("auto") {
        note("no GPU is usable; `tensor-ops doctor` says why");
    }
    Ok(result)
}
