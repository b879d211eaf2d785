//! Runs a suite.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::case::Contraction;
use crate::data::{self, Block, Reference, Type};
use crate::networks;
use crate::peer::Peer;
use crate::protocol::{Details, Form, Load, Measurement, Request, Task};
use crate::record::Implementation::{self, *};
use crate::record::{Record, name};
use crate::report;
use crate::suite::{self, Case, Suite};

const NUMPY: &str = include_str!("../../../../xtask/peers/numpy_einsum.py");
const TORCH: &str = include_str!("../../../../xtask/peers/torch_einsum.py");

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(required = true)]
    suite: Option<Suite>,
    /// A case or group by name, with * for any text, or a row-major contraction such as
    /// 'ab,bc->ac:a=2,b=3,c=4'. May be repeated
    #[arg(long, value_name = "CASE")]
    pub(crate) case: Vec<String>,
    /// Keep only every Nth case
    #[arg(long, value_name = "N", default_value = "1")]
    every: std::num::NonZeroUsize,
    /// Element types [default: the suite's]
    #[arg(long, value_delimiter = ',')]
    dtype: Vec<Type>,
    /// What to measure [default: all but tensor-ops-eager and tensor-ops-cutensor]
    #[arg(long, visible_alias = "impl", value_delimiter = ',')]
    pub(crate) implementation: Vec<Implementation>,
    /// Append one JSON object a line to this file
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
    /// The seed of the random suite
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many cases the random suite has
    #[arg(long, default_value_t = 24)]
    count: usize,
    /// Run on the CPU, where there is no cuTENSOR and no floor
    #[arg(long)]
    pub(crate) cpu: bool,
    /// The tuning budget of each case, in place of the library's default
    #[arg(long, value_name = "MILLISECONDS")]
    pub(crate) tune_ms: Option<u64>,
    /// How long a worker may be silent before it is started afresh
    #[arg(long, value_name = "SECONDS", default_value_t = 180)]
    pub(crate) timeout: u64,
    /// The extent of the matrix product that the floor is measured on
    #[arg(long, value_name = "N", default_value_t = 6144, value_parser = clap::value_parser!(u16).range(1..))]
    floor_extent: u16,
    /// The interpreter that has PyTorch or NumPy
    #[arg(long, value_name = "PROGRAM", default_value = "python3")]
    pub(crate) python: PathBuf,
}

impl Options {
    pub(crate) fn device(&self) -> &'static str {
        if self.cpu { "cpu" } else { "cuda" }
    }

    /// Whether `--case` leaves this case in.
    pub(crate) fn selects(&self, case: &str) -> Result<bool> {
        let patterns = self.case.iter().map(|text| glob::Pattern::new(text));
        let patterns = patterns.collect::<Result<Vec<_>, _>>()?;
        Ok(patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(case)))
    }

    pub(crate) fn wants(&self, implementation: Implementation) -> bool {
        self.implementation.is_empty() || self.implementation.contains(&implementation)
    }

    #[cfg(feature = "optional")]
    pub(crate) fn dtypes_or<'a>(&'a self, usual: &'a [Type]) -> &'a [Type] {
        if self.dtype.is_empty() {
            usual
        } else {
            &self.dtype
        }
    }

    fn cases(&self, suite: Suite) -> Result<Vec<Case>> {
        let all = suite.cases(self.seed, self.count);
        let mut chosen = if self.case.is_empty() {
            all.clone()
        } else {
            Vec::new()
        };
        for text in &self.case {
            if text.contains("->") {
                chosen.push(Case::new(text, "", text.parse()?));
                continue;
            }
            let (pattern, before) = (glob::Pattern::new(text)?, chosen.len());
            chosen.extend(
                all.iter()
                    .filter(|case| pattern.matches(&case.name) || pattern.matches(&case.group))
                    .cloned(),
            );
            ensure!(
                chosen.len() > before,
                "{} has no case or group {text}",
                name(suite)
            );
        }
        Ok(chosen.into_iter().step_by(self.every.get()).collect())
    }

    fn implementations(&self, suite: Suite) -> &[Implementation] {
        match suite {
            _ if !self.implementation.is_empty() => &self.implementation,
            Suite::Cpu => &[TensorOps, Numpy],
            _ if self.cpu => &[TensorOps, Torch],
            Suite::Everyday => &[TensorOps, Torch, Floor],
            Suite::Latency => &[TensorOps, Cutensor, Torch],
            _ => &[TensorOps, TensorOpsUntuned, Cutensor, Torch, Floor],
        }
    }

    fn start(&self, implementation: Implementation) -> Result<Peer> {
        let mut command;
        if matches!(implementation, Torch | Numpy) {
            command = Command::new(&self.python);
            command.args([
                "-c",
                if implementation == Torch {
                    TORCH
                } else {
                    NUMPY
                },
            ]);
        } else {
            command = Command::new(env::current_exe()?);
            command.args(["worker", &name(implementation)]);
            command.args(self.tune_ms.map(|budget| format!("--tune-ms={budget}")));
            // NVRTC keeps compiled code in the driver's cache.
            command
                .env("TENSOR_OPS_CACHE", "off")
                .env("CUDA_CACHE_DISABLE", "1");
        }
        if self.cpu || self.suite == Some(Suite::Cpu) {
            let threads = env::var("RAYON_NUM_THREADS")
                .unwrap_or(thread::available_parallelism()?.to_string());
            let variables = [
                "RAYON_NUM_THREADS",
                "OMP_NUM_THREADS",
                "OPENBLAS_NUM_THREADS",
                "MKL_NUM_THREADS",
            ];
            command
                .arg("--cpu")
                .envs(variables.map(|name| (name, &threads)));
        }
        let peer = Peer::start(implementation, command, Duration::from_secs(self.timeout));
        peer.with_context(|| format!("{} cannot run", name(implementation)))
    }
}

/// Gives each item a thread.
pub(crate) fn together<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(|| work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no thread panics"))
            .collect()
    })
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let suite = options.suite.expect("clap requires it");
    match suite {
        Suite::Networks => return networks::run(options),
        Suite::Graphs => return networks::run_graphs(options),
        Suite::Sparse => return crate::sparse::run(options),
        #[cfg(feature = "optional")]
        Suite::Linalg => return crate::linalg::run(options),
        #[cfg(feature = "optional")]
        Suite::Symmetric => return crate::symmetric::run(options),
        Suite::Fp8 => return crate::fp8::run(options),
        Suite::Solvers => return crate::solvers::run(options),
        Suite::Eager => return crate::eager::run(options),
        Suite::Programs => return crate::programs::run(options),
        Suite::Everyday
            if crate::rows::CASES
                .iter()
                .any(|case| options.selects(case).unwrap_or(false)) =>
        {
            crate::rows::run(options)?;
            if !options.case.is_empty() && options.case.iter().all(|case| case.starts_with("rows"))
            {
                return Ok(());
            }
        }
        _ => {}
    }
    let (cases, wanted) = (options.cases(suite)?, options.implementations(suite));
    let open = |path: &PathBuf| {
        let file = File::options().append(true).create(true).open(path);
        file.with_context(|| format!("cannot write {}", path.display()))
    };
    let mut session = Session {
        options,
        suite,
        wanted,
        file: options.json.as_ref().map(open).transpose()?,
        machine: String::new(),
        records: Vec::new(),
    };
    let (mut peers, absent) = session.start_peers()?;

    let types = if options.dtype.is_empty() {
        suite.default_types()
    } else {
        &options.dtype
    };
    for &dtype in types {
        let cases: Vec<_> = cases
            .iter()
            .filter(|case| case.only.is_none_or(|only| only == dtype))
            .collect();
        if !cases.is_empty() {
            session.run_type(&mut peers, dtype, &cases)?;
        }
    }
    drop(peers);

    print!("{}", report::tables(&session.records));
    ensure!(!session.records.is_empty(), "nothing was selected");
    ensure!(absent.is_empty(), "{}", absent.join("; "));
    let failed = |record: &&Record| record.implementation.is_ours() && record.failure.is_some();
    let failures = session.records.iter().filter(failed).count();
    ensure!(
        failures == 0,
        "{failures} measurements of tensor-ops failed"
    );
    Ok(())
}

struct Session<'a> {
    options: &'a Options,
    suite: Suite,
    wanted: &'a [Implementation],
    file: Option<File>,
    machine: String,
    records: Vec<Record>,
}

/// The card's measured limits.
struct Rates {
    bytes_a_ms: f64,
    flops_a_ms: f64,
}

impl Session<'_> {
    /// The workers that started, and why the others did not.
    fn start_peers(&mut self) -> Result<(Vec<Peer>, Vec<String>)> {
        // cuTENSOR's worker also measures the floor.
        let needed = [
            TensorOps,
            TensorOpsUntuned,
            TensorOpsEager,
            TensorOpsCutensor,
            Cutensor,
            Torch,
            Numpy,
        ]
        .into_iter()
        .filter(|one| {
            self.wanted.contains(one) || (*one == Cutensor && self.wanted.contains(&Floor))
        });
        let (mut peers, mut absent) = (Vec::new(), Vec::new());
        for peer in together(needed, |implementation| self.options.start(implementation)) {
            match peer {
                Ok(peer) => peers.push(peer),
                Err(error) => absent.push(format!("{error:#}")),
            }
        }
        ensure!(!peers.is_empty(), "{}", absent.join("; "));
        let mut parts = Vec::new();
        for part in peers.iter().flat_map(|peer| &peer.description) {
            if !parts.contains(part) {
                parts.push(part.clone());
            }
        }
        self.machine = parts.join("; ");
        eprintln!("{}", self.machine);
        absent
            .iter()
            .for_each(|reason| eprintln!("warning: {reason}"));
        Ok((peers, absent))
    }

    fn task(&self, case: &Case) -> Task {
        let &Case {
            ref contraction,
            one_shot,
            form,
            ..
        } = case;
        Task {
            expression: contraction.expression(),
            shapes: contraction.shapes(),
            offsets: data::offsets(contraction),
            one_shot,
            form,
            any_order: self.suite == Suite::Latency,
        }
    }

    fn run_type(&mut self, peers: &mut [Peer], dtype: Type, cases: &[&Case]) -> Result<()> {
        let started = Instant::now();
        let (block, file) = (Block::new(dtype), tempfile::NamedTempFile::new()?);
        fs::write(&file, &block.bytes)?;
        let product = suite::uniform(["ab", "bc", "ac"], self.options.floor_extent.into());
        let product = self.wanted.contains(&Floor).then_some(&product);
        let all = || cases.iter().map(|case| &case.contraction).chain(product);
        let load = Load {
            dtype,
            block: file.path().into(),
            input_length: all()
                .map(|one| data::offsets(one)[1] + one.lengths()[1])
                .fold(0, usize::max),
            output_length: all().map(|one| one.lengths()[2]).fold(0, usize::max),
            batch_seconds: if self.suite == Suite::Latency {
                0.02
            } else {
                0.004
            },
            ahead: cases.iter().map(|case| self.task(case)).collect(),
        };
        let references = together(cases, |case| match case.form {
            Form::Lanczos => block.lanczos_reference(&self.task(case)),
            _ => Ok(block.reference(&case.contraction)),
        });
        let references = references.into_iter().collect::<Result<Vec<_>>>()?;
        together(peers.iter_mut(), |peer| {
            if let Err(error) = peer.load(&load) {
                eprintln!(
                    "warning: {} failed to set up: {error:#}",
                    name(peer.implementation)
                );
            }
        });
        let rates = product.map(|product| self.measure_rates(peers, dtype, product));
        eprintln!("{}: set up in {:.1?}", name(dtype), started.elapsed());

        for (case, reference) in cases.iter().zip(references) {
            for peer in peers
                .iter_mut()
                .filter(|peer| self.wanted.contains(&peer.implementation))
            {
                let outcome = measure(peer, self.task(case), &reference);
                self.note(case, dtype, peer.implementation, outcome)?;
            }
            if let Some(rates) = rates.as_ref().filter(|_| case.form != Form::Lanczos) {
                let outcome = rates
                    .as_ref()
                    .map(|rates| rates.floor(dtype, &case.contraction));
                self.note(
                    case,
                    dtype,
                    Floor,
                    outcome.map_err(|error| anyhow::anyhow!("{error:#}")),
                )?;
            }
            // No implementation always meets a card that the same other one has warmed.
            peers.rotate_left(1);
        }
        eprintln!("{}: done in {:.1?}", name(dtype), started.elapsed());
        Ok(())
    }

    /// The rate of a copy, and that of the fastest peer's matrix product.
    fn measure_rates(
        &self,
        peers: &mut [Peer],
        dtype: Type,
        product: &Contraction,
    ) -> Result<Rates> {
        // At the default extent this is 1.2 GB, far more than any cache.
        let bytes = 32 * product.lengths()[0];
        let copier = peers
            .iter_mut()
            .find(|peer| peer.implementation == Cutensor);
        let copy_ms: f64 = copier
            .context("it needs cuTENSOR")?
            .ask(&Request::Copy { bytes })?;
        let request = Request::Measure {
            task: self.task(&Case::new("", "", product.clone())),
            samples: Vec::new(),
        };
        let mut product_ms = f64::INFINITY;
        for peer in peers
            .iter_mut()
            .filter(|peer| !peer.implementation.is_ours())
        {
            product_ms = product_ms.min(peer.ask::<Measurement>(&request)?.ms);
        }
        Ok(Rates {
            bytes_a_ms: 2.0 * bytes as f64 / copy_ms,
            flops_a_ms: dtype.flops(product) / product_ms,
        })
    }

    fn note(
        &mut self,
        case: &Case,
        dtype: Type,
        implementation: Implementation,
        outcome: Result<Checked>,
    ) -> Result<()> {
        let Checked {
            ms,
            error,
            failure,
            details,
        } = outcome.unwrap_or_else(|error| Checked {
            failure: Some(format!("{error:#}")),
            ..Checked::default()
        });
        let result = ms.map_or_else(|| "FAILED".into(), |ms| format!("{ms:9.4} ms"));
        let remarks = Vec::from_iter(
            [failure.as_deref(), details.route.as_deref()]
                .into_iter()
                .flatten(),
        );
        eprintln!(
            "{:10} {:17} {:19} {result}  {}",
            name(dtype),
            case.name,
            name(implementation),
            remarks.join("; ")
        );
        let record = Record {
            suite: name(self.suite),
            case: case.name.clone(),
            dtype: name(dtype),
            implementation,
            ms,
            error,
            failure,
            details,
            group: case.group.clone(),
            contraction: case.contraction.to_string(),
            machine: self.machine.clone(),
        };
        if let Some(file) = &mut self.file {
            file.write_all((serde_json::to_string(&record)? + "\n").as_bytes())?;
        }
        self.records.push(record);
        Ok(())
    }
}

/// A measurement whose time counts only if its values are right.
#[derive(Default)]
struct Checked {
    ms: Option<f64>,
    error: Option<f64>,
    failure: Option<String>,
    details: Details,
}

fn measure(peer: &mut Peer, task: Task, reference: &Reference) -> Result<Checked> {
    let Measurement {
        ms,
        values,
        details,
    } = peer.ask(&Request::Measure {
        task,
        samples: reference.indices.clone(),
    })?;
    let (error, tolerance) = (reference.error(&values), reference.tolerance);
    let right = error <= tolerance;
    Ok(Checked {
        ms: right.then_some(ms),
        error: right.then_some(error),
        failure: (!right).then(|| format!("wrong result in {ms:.4} ms: off by {error:.3e} units, where {tolerance:.0} are allowed")),
        details,
    })
}

impl Rates {
    fn floor(&self, dtype: Type, contraction: &Contraction) -> Checked {
        let moving = contraction.elements() * dtype.element().size() as f64 / self.bytes_a_ms;
        let computing = dtype.flops(contraction) / self.flops_a_ms;
        let rates = format!(
            "{:.2} TB/s and {:.1} TFLOP/s",
            self.bytes_a_ms / 1e9,
            self.flops_a_ms / 1e9
        );
        Checked {
            ms: Some(moving.max(computing)),
            details: Details {
                route: Some(rates),
                ..Details::default()
            },
            ..Checked::default()
        }
    }
}
