//! The process in which one of the Rust implementations runs.

mod cutensor;
mod ours;

use std::io::{self, Write};
use std::time::Instant;
use std::{fs, iter};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tensor_ops::Element;

use crate::networks::Network;
use crate::protocol::{Load, Measurement, Request, Task};
use crate::record::Implementation;
use crate::sparse::{Direct, Job};
pub(crate) use ours::{routes, sample};

#[derive(clap::Args)]
pub(crate) struct Options {
    implementation: Implementation,
    #[arg(long)]
    cpu: bool,
    #[arg(long)]
    tune_ms: Option<u64>,
}

/// An implementation on its device.
trait Contender {
    fn describe(&self) -> Result<Vec<String>>;
    fn load(&self, load: Load) -> Result<Box<dyn Loaded + '_>>;

    fn sparse(&self, _job: &Job) -> Result<Measurement> {
        bail!("it has no sparse products")
    }

    fn time_copy(&self, _bytes: usize) -> Result<f64> {
        bail!("nothing is loaded")
    }

    fn contract(&self, _network: &Network) -> Result<Measurement> {
        bail!("it does not contract networks")
    }
}

impl Contender for Direct {
    fn describe(&self) -> Result<Vec<String>> {
        Self::describe()
    }

    fn load(&self, _: Load) -> Result<Box<dyn Loaded + '_>> {
        bail!("it has only sparse products")
    }

    fn sparse(&self, job: &Job) -> Result<Measurement> {
        self.measure(job)
    }

    fn time_copy(&self, bytes: usize) -> Result<f64> {
        self.copy_ms(bytes)
    }
}

/// The same, with the operands of one element type.
trait Loaded {
    fn measure(&mut self, task: &Task, samples: &[usize]) -> Result<Measurement>;

    fn time_copy(&self, _bytes: usize) -> Result<f64> {
        bail!("only cuTENSOR's worker times copies")
    }
}

pub(crate) fn serve(options: &Options) -> Result<()> {
    answer_requests(options).or_else(|error| send(Err::<(), _>(format!("{error:#}"))))
}

fn answer_requests(options: &Options) -> Result<()> {
    let contender: Box<dyn Contender> = match options.implementation {
        Implementation::Cutensor if options.cpu => bail!("it needs a GPU"),
        Implementation::Cutensor => Box::new(cutensor::Direct::open()?),
        Implementation::Cusparse | Implementation::Floor => Box::new(Direct::open()?),
        _ => Box::new(ours::TensorOps::open(options)?),
    };
    send(Ok(contender.describe()?))?;
    let mut loaded = None;
    for line in io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Request::Load(load) => {
                drop(loaded.take());
                loaded = Some(contender.load(load)?);
                send(Ok(()))?;
            }
            Request::Measure { task, samples } => {
                send(Ok(loaded
                    .as_mut()
                    .context("nothing is loaded")?
                    .measure(&task, &samples)?))?;
            }
            Request::Compile(_) => send(Ok(()))?,
            Request::Network(network) => send(Ok(contender.contract(&network)?))?,
            Request::Sparse(job) => send(Ok(contender.sparse(&job)?))?,
            Request::Copy { bytes } => send(Ok(match &loaded {
                Some(loaded) => loaded.time_copy(bytes)?,
                None => contender.time_copy(bytes)?,
            }))?,
        }
    }
    Ok(())
}

fn send(answer: Result<impl Serialize, String>) -> Result<()> {
    Ok(writeln!(
        io::stdout(),
        "{}",
        serde_json::to_string(&answer)?
    )?)
}

/// The array that the operands are parts of.
fn operands<T: Element + bytemuck::Pod>(load: &Load) -> Result<Vec<T>> {
    let block: Vec<T> = bytemuck::pod_collect_to_vec(&fs::read(&load.block)?);
    let mut values = block.repeat(load.input_length.div_ceil(block.len()));
    values.truncate(load.input_length);
    Ok(values)
}

/// Fetches the outputs at `samples`, each as a list of one value.
pub(crate) fn fetch<T: Element>(
    samples: &[usize],
    at: impl Fn(usize) -> Result<Vec<T>>,
) -> Result<Vec<Option<[f64; 2]>>> {
    let value = |&index| {
        let value = at(index)?[0].to_complex();
        Ok(value.is_finite().then_some([value.re, value.im]))
    };
    samples.iter().map(value).collect()
}

/// The milliseconds of one call: the median of three batches, after those that find the batch's
/// length and warm up. The Python peers do the same.
pub(crate) fn time(
    batch_seconds: f64,
    mut call: impl FnMut() -> Result<()>,
    wait: impl Fn() -> Result<()>,
) -> Result<f64> {
    let mut batch = |calls: u32| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        wait().map(|()| start.elapsed().as_secs_f64())
    };
    batch(1)?;
    let mut calls = 1;
    while batch(calls)? < batch_seconds {
        calls *= 2;
    }
    let mut seconds = iter::repeat_with(|| batch(calls))
        .take(3)
        .collect::<Result<Vec<_>>>()?;
    seconds.sort_by(f64::total_cmp);
    Ok(1e3 * seconds[1] / f64::from(calls))
}

pub(crate) fn milliseconds_since(start: Instant) -> f64 {
    1e3 * start.elapsed().as_secs_f64()
}
