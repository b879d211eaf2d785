//! The `eager` suite: plain calls on shapes that the process has never seen, and on one that it has.
//!
//! Each workload has a process of its own. It uploads its operands, runs every shape once and then the
//! last one many times, and prints both times with some elements of the result. `eager.py` does the same.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use tensor_ops::{Device, Element, Tensor, TensorView, einsum, norm};

use crate::child::{self, Figures};
use crate::protocol::Measurement;
use crate::record::Implementation::*;
use crate::record::name;
use crate::results::Results;
use crate::run::Options;
use crate::worker::{milliseconds_since, time};

const PEER: &str = include_str!("../../../../xtask/peers/eager.py");
const SHAPES: usize = 20;
const SAMPLES: usize = 8;
const RANDOM_LEN: usize = 1 << 26;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    SmallEinsum,
    LargeEinsum,
    Softmax,
    Normalise,
    Random,
}

/// The element at this place of every operand.
fn element(index: usize) -> f64 {
    (index * 7919 % 1021) as f64 / 512.0 - 1.0
}

fn place(sample: usize, len: usize) -> usize {
    sample * 2_654_435_761 % len
}

impl Workload {
    /// The operands' shapes in one of the calls. An einsum is `abc,db->dca`.
    fn shapes(self, call: usize) -> Vec<Vec<usize>> {
        match self {
            Self::SmallEinsum => vec![vec![16 + call, 16, 16], vec![16, 16]],
            Self::LargeEinsum => vec![vec![237 + call, 256, 256], vec![24, 256]],
            Self::Softmax => vec![vec![256, 1005 + call]],
            Self::Normalise => vec![vec![100_000 + 1000 * call]],
            Self::Random => Vec::new(),
        }
    }

    fn is_double(self) -> bool {
        matches!(self, Self::SmallEinsum | Self::LargeEinsum)
    }

    /// One sample of the last call's result, by a plain loop. For `Random`, a moment of its values.
    fn expected(self, sample: usize) -> f64 {
        let shapes = self.shapes(SHAPES - 1);
        match (self, shapes.concat().as_slice()) {
            (Self::Softmax, &[rows, n]) => {
                let at = place(sample, rows * n);
                element(at).exp() / (0..n).map(|j| element(at / n * n + j).exp()).sum::<f64>()
            }
            (Self::Normalise, &[n]) => {
                element(place(sample, n)) / (0..n).map(|j| element(j).powi(2)).sum::<f64>().sqrt()
            }
            (_, &[a, b, c, d, _]) => {
                let at = place(sample, d * c * a);
                (0..b)
                    .map(|j| {
                        element((at % a * b + j) * c + at / a % c) * element(at / (a * c) * b + j)
                    })
                    .sum()
            }
            _ => [0.0, 1.0][sample % 2],
        }
    }

    fn call<T: Element>(
        self,
        device: &Device,
        operands: &[TensorView<'_, T>],
    ) -> tensor_ops::Result<Tensor<T>> {
        match (self, operands) {
            (Self::Softmax, [x]) => {
                let e = (x - x.max_keep(1)?).exp();
                (e.clone() / e.sum_keep(1)?).eval()
            }
            (Self::Normalise, [x]) => (x / norm(x)?.cast::<T>()).eval(),
            (Self::Random, _) => Tensor::random_normal(device, [RANDOM_LEN], 1),
            _ => einsum("abc,db->dca", operands),
        }
    }

    fn measure<T: Element>(self, device: &Device) -> Result<()> {
        let len = self
            .shapes(SHAPES - 1)
            .first()
            .map_or(0, |shape| shape.iter().product());
        let values = Vec::from_iter((0..len).map(|index| T::from_complex(element(index).into())));
        let all = Tensor::from_slice(device, [len], &values)?;
        let view = |shape: Vec<usize>| {
            all.slice(0, ..shape.iter().product::<usize>(), 1)?
                .reshape(shape)
        };
        let operands = |call| {
            self.shapes(call)
                .into_iter()
                .map(view)
                .collect::<Result<Vec<_>, _>>()
        };
        let (calls, wait) = (
            (0..SHAPES).map(operands).collect::<Result<Vec<_>, _>>()?,
            || Ok(device.synchronize()?),
        );
        let start = wait().map(|()| Instant::now())?;
        for operands in &calls {
            self.call(device, operands).map(drop)?;
            wait()?;
        }
        println!("new={}", milliseconds_since(start) / SHAPES as f64);
        let call = || self.call(device, &calls[SHAPES - 1]);
        time(0.02, || Ok(call().map(drop)?), wait)?;
        device.finish_compiles();
        println!("seen={}", time(0.02, || Ok(call().map(drop)?), wait)?);

        let result = call()?;
        for sample in 0..SAMPLES {
            let value = match self {
                Self::Random => [result.expr(), &result * &result][sample % 2]
                    .mean(..)?
                    .item()?,
                _ => result
                    .as_strided([], [], place(sample, result.len()))?
                    .item()?,
            };
            println!("sample{sample}={}", value.to_complex().re);
        }
        if self == Self::Random {
            let mut out = result;
            println!("floor={}", time(0.02, || Ok(out.assign(0.5)?), wait)?);
        }
        Ok(())
    }

    /// The process of tensor-ops.
    pub(crate) fn serve(self, device: &Device) -> Result<()> {
        if self.is_double() {
            self.measure::<f64>(device)
        } else {
            self.measure::<f32>(device)
        }
    }

    fn checked(self, figures: &Result<Figures>, time: &str) -> Result<(Measurement, Option<f64>)> {
        let figures = figures
            .as_ref()
            .map_err(|error| anyhow::anyhow!("{error:#}"))?;
        for sample in 0..SAMPLES {
            let (found, expected) = (
                figures.get(&format!("sample{sample}"))?,
                self.expected(sample),
            );
            let allowed = if self == Self::Random {
                1e-3
            } else {
                1e-5 * expected.abs()
            };
            ensure!(
                (found - expected).abs() <= allowed,
                "wrong result: {found}, not {expected}"
            );
        }
        Ok((
            Measurement {
                ms: figures.get(time)?,
                ..Measurement::default()
            },
            None,
        ))
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut results = Results::new(options, "eager", child::machine(options.device())?);
    for &workload in Workload::value_variants() {
        let title = name(workload);
        let mut cases = Vec::new();
        for time in ["new", "seen"]
            .into_iter()
            .skip(usize::from(workload == Workload::Random))
        {
            let case = if workload == Workload::Random {
                title.clone()
            } else {
                format!("{time}/{title}")
            };
            cases.extend(options.selects(&case)?.then_some((case, time)));
        }
        results.dtype = if workload.is_double() { "f64" } else { "f32" };
        // The cold run goes first, and leaves the shipped kernels in the driver's cache.
        let drivers = tempfile::tempdir()?;
        let fused = matches!(workload, Workload::Softmax).then_some(TorchFused);
        for one in [TensorOpsCold, TensorOps, Torch].into_iter().chain(fused) {
            if cases.is_empty()
                || !(options.wants(one) || (one == TensorOpsCold && options.wants(TensorOps)))
            {
                continue;
            }
            let (own, mut command) = (tempfile::tempdir()?, Command::new(env::current_exe()?));
            if one.is_ours() {
                command.arg("eager-worker");
            } else {
                command = Command::new(&options.python);
                command.args(["-c", PEER, &name(one)]);
            }
            command.args([&title, options.device()]);
            let figures = child::run(
                &mut child::with_caches(command, own.path(), drivers.path()),
                options.timeout,
            );
            for (case, time) in cases.iter().filter(|_| options.wants(one)) {
                results.note(case, one, workload.checked(&figures, time))?;
                if workload == Workload::Random && one == TensorOps {
                    results.note(case, Floor, workload.checked(&figures, "floor"))?;
                }
            }
        }
    }
    results.finish()
}
