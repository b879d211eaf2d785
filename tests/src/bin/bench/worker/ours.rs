//! tensor-ops, through its public interface.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tensor_ops::{Device, Einsum, EinsumPlan, Element, Precision, Route, Tensor, TensorView};

use super::{Contender, Loaded, Options, fetch, milliseconds_since, operands, time};
use crate::data::{Type, with_element};
use crate::everyday::{self, LanczosStep};
use crate::networks::{self, Network};
use crate::protocol::{Details, Form, Load, Measurement, Task};
use crate::record::Implementation;
use crate::sparse::{self, Job};

pub(super) struct TensorOps {
    implementation: Implementation,
    budget: Option<Duration>,
    device: Device,
    matrix: sparse::Kept<tensor_ops::SparseMatrix<f64>>,
}

impl TensorOps {
    pub(super) fn open(options: &Options) -> Result<Self> {
        Ok(Self {
            implementation: options.implementation,
            matrix: sparse::Kept::default(),
            budget: options.tune_ms.map(Duration::from_millis),
            device: if options.cpu {
                Device::cpu()
            } else {
                Device::cuda(0)?
            },
        })
    }

    fn tuning(&self) -> Option<Duration> {
        self.budget
            .filter(|_| self.implementation == Implementation::TensorOps)
    }

    /// As [`measure`](Self::measure), once the kernels that a one-shot call keeps needing are compiled.
    fn measure_steady(
        &self,
        batch_seconds: f64,
        mut call: impl FnMut() -> Result<()>,
    ) -> Result<Measurement> {
        self.measure(batch_seconds, &mut call)?;
        self.device.finish_compiles();
        self.measure(batch_seconds, call)
    }

    /// Times `call`, and counts what one more call allocates.
    fn measure(
        &self,
        batch_seconds: f64,
        mut call: impl FnMut() -> Result<()>,
    ) -> Result<Measurement> {
        let ms = time(batch_seconds, &mut call, || {
            Ok(self.device.synchronize()?)
        })?;
        let pool = || {
            self.device
                .cuda_stream()
                .map(|stream| stream.device().pool().statistics())
                .transpose()
        };
        let (before, mut outcome) = (pool()?, Ok(()));
        let host = allocation_counter::measure(|| outcome = call());
        let details = Details {
            host_allocations: Some(host.count_total as usize),
            device_allocations: pool()?
                .zip(before)
                .map(|(after, before)| after.allocations - before.allocations),
            ..Details::default()
        };
        outcome.map(|()| Measurement {
            ms,
            values: Vec::new(),
            details,
        })
    }
}

impl Contender for TensorOps {
    fn describe(&self) -> Result<Vec<String>> {
        let report = self.device.report();
        let libraries = report
            .libraries
            .iter()
            .map(|library| format!("{} {}", library.name, library.version));
        Ok(report
            .description
            .split(", ")
            .map(String::from)
            .chain(libraries)
            .collect())
    }

    fn contract(&self, network: &Network) -> Result<Measurement> {
        networks::measure(network, &self.device, self.tuning())
    }

    fn sparse(&self, job: &Job) -> Result<Measurement> {
        sparse::measure(job, &self.matrix, &self.device, self.tuning())
    }

    fn load(&self, load: Load) -> Result<Box<dyn Loaded + '_>> {
        with_element!(load.dtype, upload(self, load))
    }
}

struct Planned<T> {
    plan: EinsumPlan<T>,
    ms: f64,
}

struct Tensors<'a, T> {
    on: &'a TensorOps,
    load: Load,
    input: Tensor<T>,
    output: Tensor<T>,
    /// NaNs, as many as the output has.
    poison: Tensor<T>,
    ready: Vec<(Task, Planned<T>)>,
}

fn upload<T: Element + bytemuck::Pod>(on: &TensorOps, load: Load) -> Result<Box<dyn Loaded + '_>> {
    let nan = T::from_complex(f64::NAN.into());
    let mut tensors = Tensors {
        input: Tensor::from_slice(&on.device, [load.input_length], &operands::<T>(&load)?)?,
        output: Tensor::zeros(&on.device, [load.output_length])?,
        poison: Tensor::from_slice(
            &on.device,
            [load.output_length],
            &vec![nan; load.output_length],
        )?,
        ready: Vec::new(),
        on,
        load,
    };
    // Without tuning a plan only compiles, so many can be made at once. One that fails is tried
    // again in its turn, and reported then.
    if on.implementation == Implementation::TensorOpsUntuned {
        let plan = |task: &Task| Some((task.clone(), tensors.plan(task).ok()?));
        tensors.ready = std::thread::scope(|scope| {
            let threads: Vec<_> = tensors
                .load
                .ahead
                .iter()
                .map(|task| scope.spawn(|| plan(task)))
                .collect();
            threads
                .into_iter()
                .filter_map(|thread| thread.join().ok().flatten())
                .collect()
        });
    }
    Ok(Box::new(tensors))
}

fn views<'a, T: Element>(input: &'a Tensor<T>, task: &Task) -> Result<[TensorView<'a, T>; 2]> {
    let view = |operand: usize| {
        let (shape, start) = (&task.shapes[operand], task.offsets[operand]);
        input
            .view()
            .slice(0, start..start + shape.iter().product::<usize>(), 1)?
            .reshape(shape)
    };
    Ok([view(0)?, view(1)?])
}

impl<T: Element> Tensors<'_, T> {
    fn plan(&self, task: &Task) -> Result<Planned<T>> {
        let start = Instant::now();
        let mut einsum = Einsum::new(&task.expression)?;
        if self.load.dtype == Type::Tf32 {
            einsum = einsum.precision(Precision::Tf32);
        }
        einsum = match (self.on.implementation, self.on.budget) {
            (Implementation::TensorOpsUntuned, _) => einsum,
            (_, None) => einsum.tune(),
            (_, Some(budget)) => einsum.tune_for(budget),
        };
        if self.on.implementation == Implementation::TensorOpsCutensor {
            einsum = einsum.route(Route::Cutensor);
        }
        let plan = einsum.plan(views(&self.input, task)?)?;
        Ok(Planned {
            plan,
            ms: milliseconds_since(start),
        })
    }
}

impl<T: Element> Loaded for Tensors<'_, T> {
    fn measure(&mut self, task: &Task, samples: &[usize]) -> Result<Measurement> {
        let (on, batch) = (self.on, self.load.batch_seconds);
        let operands @ [left, right] = &views(&self.input, task)?;
        if task.form == Form::Lanczos {
            let options = tensor_ops::graph::Options::default()
                .tune_for(on.budget.unwrap_or(Duration::from_secs(3)));
            let mut step = LanczosStep::new(task)?.plan(operands, &options)?;
            let mut next = Tensor::zeros(&on.device, right.shape())?;
            let measurement = on.measure(batch, || step(&mut next))?;
            return Ok(Measurement {
                values: sample(&next, samples)?,
                ..measurement
            });
        }
        if task.form == Form::Formula {
            let formula = everyday::formula(task, operands.clone())?;
            let mut out = Tensor::full(
                &on.device,
                &task.shapes[2],
                T::from_complex(f64::NAN.into()),
            )?;
            let measurement = on.measure_steady(batch, || formula(out.view_mut()))?;
            let factor = if right.shape().is_empty() {
                right.item()?.to_complex()
            } else {
                1.0.into()
            };
            let values = fetch(samples, |index| {
                Ok(vec![
                    out.as_strided([], [], index)?.item()?.to_complex() * factor,
                ])
            })?;
            return Ok(Measurement {
                values,
                ..measurement
            });
        }
        if task.one_shot || on.implementation == Implementation::TensorOpsEager {
            ensure!(
                self.load.dtype != Type::Tf32,
                "a one-shot einsum has full precision"
            );
            let call = || Ok(tensor_ops::einsum(&task.expression, [left, right])?);
            let measurement = on.measure_steady(batch, || call().map(drop))?;
            return Ok(Measurement {
                values: sample(&call()?, samples)?,
                ..measurement
            });
        }
        let Planned { mut plan, ms } = match self.ready.iter().position(|(ready, _)| ready == task)
        {
            Some(index) => self.ready.swap_remove(index).1,
            None => self.plan(task)?,
        };
        Einsum::new("a->a")?.run_into([&self.poison], &mut self.output)?;
        let length: usize = task.shapes[2].iter().product();
        let mut output = self
            .output
            .view_mut()
            .slice(0, ..length, 1)?
            .reshape(&task.shapes[2])?;
        let mut measurement =
            on.measure(batch, || Ok(plan.run_into([left, right], &mut output)?))?;
        measurement.values = sample(&self.output, samples)?;
        measurement.details.route = Some(routes(&plan.to_string()));
        measurement.details.plan_ms = Some(ms);
        Ok(measurement)
    }
}

pub(crate) fn sample<T: Element>(
    tensor: &Tensor<T>,
    samples: &[usize],
) -> Result<Vec<Option<[f64; 2]>>> {
    fetch(samples, |index| {
        Ok(tensor.as_strided([1], [1], index)?.to_vec()?)
    })
}

/// The route column of a printed plan, whose columns are two spaces apart.
pub(crate) fn routes(plan: &str) -> String {
    let steps = plan.lines().filter_map(|line| {
        let mut columns = line
            .split("  ")
            .map(str::trim)
            .filter(|column| !column.is_empty());
        columns.next()?.parse::<usize>().ok().and(columns.nth(1))
    });
    steps.collect::<Vec<_>>().join(" + ")
}
