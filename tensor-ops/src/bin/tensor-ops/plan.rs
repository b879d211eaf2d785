//! `tensor-ops plan`.

use std::f64::consts::LOG10_2;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::error::ErrorKind;
use indicatif::{HumanBytes, ProgressBar};
use serde_json::{Value, json};
use tensor_ops::{
    Budget, DType, Device, Einsum, MemoryPlan, Objective, Order, PathInfo, PathStep, TensorNetwork,
};

use crate::destination::Destination;
use crate::operands::cannot_read;
use crate::sizes::Shapes;

/// The bytes of a network file.
const LARGEST_FILE: usize = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An expression such as 'ij,jk,kl->il' with --shapes, or else a network file
    #[arg(value_name = "EXPR | NETWORK.json", allow_hyphen_values = true)]
    network: PathBuf,

    /// The shapes of the expression's operands, such as 64x32,32x16,16x8
    #[arg(long)]
    shapes: Option<Shapes>,

    /// Search for this long; for the fewest flops, unless there is a memory limit
    #[arg(long, value_name = "SECONDS", value_parser = seconds, group = "strategy", allow_negative_numbers = true)]
    search_time: Option<Duration>,

    /// Search for this many iterations, which gives the same path every time
    #[arg(long, value_name = "N", group = "strategy")]
    search_iterations: Option<u64>,

    /// Order without a search [default: the file's path, or auto]
    #[arg(long, group = "strategy")]
    order: Option<Strategy>,

    /// The seed of the search
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Slice labels until the peak is at most this, such as 256MiB or 1.5GB
    #[arg(long, value_name = "SIZE", value_parser = crate::sizes::size)]
    memory_limit: Option<usize>,

    /// f16, bf16, f32, f64, complex64 or complex128
    #[arg(long, default_value = "f64")]
    dtype: DType,

    /// The device whose workspace is counted: auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,

    /// Print one JSON object instead of the table
    #[arg(long)]
    json: bool,

    /// Draw the tree of contractions with their costs; - is standard output, in place of the table
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Strategy {
    Auto,
    Greedy,
    Optimal,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Arguments {
    fn network(&self) -> Result<TensorNetwork> {
        let usage = |message: String| clap::Error::raw(ErrorKind::InvalidValue, message + "\n");
        let text = self.network.to_string_lossy();
        let is_expression = text.contains("->") || text.contains(',') || text.starts_with('-');
        match &self.shapes {
            Some(_) if text.ends_with(".json") => Err(usage(
                "a network file has its own shapes; leave out --shapes".to_owned(),
            )
            .into()),
            Some(shapes) => {
                let einsum = Einsum::new(&text).map_err(|error| usage(error.to_string()))?;
                Ok(TensorNetwork::new(einsum, &shapes.0)?)
            }
            None if is_expression && !self.network.exists() => Err(usage(format!(
                "'{text}' is neither an option nor a file; an expression needs --shapes"
            ))
            .into()),
            None => read(&self.network).with_context(|| cannot_read(&self.network)),
        }
    }

    fn configure(&self, mut einsum: Einsum) -> Einsum {
        if let Some(bytes) = self.memory_limit {
            einsum = einsum.memory_limit(bytes);
        }
        let budget = self.search_time.map(Budget::Time);
        match (
            budget.or(self.search_iterations.map(Budget::Iterations)),
            self.order,
        ) {
            (Some(budget), _) => {
                let objective = match self.memory_limit {
                    None => Objective::Flops,
                    Some(_) => Objective::FlopsAndTraffic,
                };
                let seed = self.seed;
                einsum
                    .order(Order::search(seed, budget))
                    .objective(objective)
            }
            (None, Some(Strategy::Auto)) => einsum.order(Order::Auto),
            (None, Some(Strategy::Greedy)) => einsum.order(Order::Greedy),
            (None, Some(Strategy::Optimal)) => einsum.order(Order::Optimal),
            (None, None) => einsum,
        }
    }
}

fn read(path: &Path) -> Result<TensorNetwork> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(LARGEST_FILE as u64 + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= LARGEST_FILE,
        "it has more than {LARGEST_FILE} bytes, which is the limit"
    );
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !malformed && !text.contains('\0'),
        "it is not {} text; save it as UTF-8",
        encoding.name()
    );
    Ok(TensorNetwork::from_json(&text)?)
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let network = arguments
        .network()?
        .with(|einsum| arguments.configure(einsum));
    let device: Device = arguments.device.parse()?;
    let file = arguments
        .shapes
        .is_none()
        .then(|| arguments.network.clone());
    let drawing = (arguments.svg.as_deref())
        .map(|path| Destination::for_svg(path, file.as_slice(), arguments.json))
        .transpose()?;

    let spinner = ProgressBar::new_spinner().with_message("planning");
    spinner.enable_steady_tick(Duration::from_millis(250));
    let plan = network.plan_memory(&device, arguments.dtype);
    spinner.finish_and_clear();
    let plan = plan?;

    let summary = summary(&network, &plan, arguments.dtype, &device);
    if let Some(drawing) = drawing {
        let replaces_table = drawing.takes_stdout();
        drawing.write_with(&|out| Ok(crate::svg::draw(out, &summary, &plan.info)?))?;
        if replaces_table {
            return Ok(());
        }
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if arguments.json {
        writeln!(out, "{}", to_json(&plan, arguments.dtype, &device))?;
    } else {
        writeln!(out, "{}\n", summary.join("\n"))?;
        write_table(&mut out, &plan.info)?;
    }
    Ok(out.flush()?)
}

fn summary(
    network: &TensorNetwork,
    plan: &MemoryPlan,
    dtype: DType,
    device: &Device,
) -> Vec<String> {
    let peak = match plan.peak_bytes {
        Some(bytes) => format!(
            "{} ({bytes} bytes) for {dtype} on {device}",
            HumanBytes(bytes as u64)
        ),
        None => format!(
            "over {} bytes for {dtype}, too large to run without slicing",
            scientific(plan.log2_peak_bytes * LOG10_2)
        ),
    };
    let mut slices = plan.slices.to_string();
    for (label, length) in &plan.sliced {
        slices += &format!(", {label} by {length}");
    }
    let size = plan.info.log2_size();
    let rows = [
        ("Operands", network.shapes().len().to_string()),
        ("Flops", scientific(plan.info.log10_flops())),
        (
            "Largest result",
            format!("{} elements", scientific(size * LOG10_2)),
        ),
        ("Peak memory", peak),
        ("Slices", slices),
    ];
    rows.map(|(name, value)| format!("{name:>14}: {value}"))
        .into()
}

fn write_table(out: &mut impl Write, info: &PathInfo) -> io::Result<()> {
    let row = |[step, positions, scaling, flops, share, size, contraction]: [&str; 7]| {
        format!(
            "{step:>4}  {positions:>12}  {scaling:>7}  {flops:>9}  {share:>6}  {size:>9}  {contraction}"
        )
    };
    writeln!(
        out,
        "{}",
        row([
            "step",
            "positions",
            "scaling",
            "flops",
            "share",
            "size",
            "contraction"
        ])
    )?;
    let total = info.log10_flops();
    for (step, number) in info.steps().iter().zip(1..) {
        let cells = [
            format!("{number}"),
            format!("{:?}", step.positions),
            step.scaling.to_string(),
            scientific(step.log10_flops),
            format!("{:.1}%", 100.0 * share(step, total)),
            scientific(step.log2_size * LOG10_2),
            expression(step),
        ];
        writeln!(out, "{}", row(cells.each_ref().map(String::as_str)))?;
    }
    Ok(())
}

fn to_json(plan: &MemoryPlan, dtype: DType, device: &Device) -> Value {
    let steps = plan.info.steps().iter().map(|step| {
        json!({
            "contraction": expression(step),
            "log10_flops": step.log10_flops,
            "log2_size": step.log2_size,
        })
    });
    let sliced = plan
        .sliced
        .iter()
        .map(|(label, length)| json!({"label": label, "length": length}));
    json!({
        "path": plan.info.path(),
        "log10_flops": plan.info.log10_flops(),
        "log2_size": plan.info.log2_size(),
        "peak_bytes": plan.peak_bytes.map_or(json!(plan.log2_peak_bytes.exp2()), Value::from),
        "addressable": plan.peak_bytes.is_some(),
        "slices": plan.slices,
        "sliced": Value::from_iter(sliced),
        "dtype": dtype.to_string(),
        "device": device.to_string(),
        "steps": Value::from_iter(steps),
    })
}

pub(crate) fn expression(step: &PathStep) -> String {
    format!("{}->{}", step.terms.join(","), step.result)
}

/// The step's part of all flops, from 0 to 1.
pub(crate) fn share(step: &PathStep, log10_total: f64) -> f64 {
    // With no flops at all the difference is NaN, which `max` drops.
    10_f64.powf(step.log10_flops - log10_total).max(0.0)
}

/// A number that may be beyond the range of `f64`, from its base-10 logarithm.
pub(crate) fn scientific(log10: f64) -> String {
    if log10 == f64::NEG_INFINITY {
        return "0".to_owned();
    }
    // From 9.995 upwards, the digits round to the next power of ten.
    let exponent = (log10 - 0.9995_f64.log10()).floor();
    format!("{:.2}e{exponent}", 10_f64.powf(log10 - exponent))
}
