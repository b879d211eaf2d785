//! The `linalg` suite: decompositions and solves of matrices whose spectrum falls from 1 to 10⁻¹².
//!
//! Every implementation reads the same matrices from files, in a process of its own for each type. For each
//! case it prints the time, and the larger of the errors of the product and of orthogonality. `linalg.py`
//! does the same.

use std::env;
use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cuda_safe::Buffer;
use cuda_safe::cusolver::{Handle, SingularVectors, Value};
use tensor_ops::linalg::{Matrices, Truncation, eigh, qr, solve, svd};
use tensor_ops::{Complex64, Device, Element, Tensor, einsum, norm, npy};

use crate::child;
use crate::data::Type;
use crate::protocol::{Details, Measurement};
use crate::record::Implementation::{self, *};
use crate::record::name;
use crate::results::Results;
use crate::run::Options;
use crate::worker::time;

const PEER: &str = include_str!("../../../../xtask/peers/linalg.py");
const BATCH: usize = 64;

#[derive(clap::Args)]
pub(crate) struct Job {
    implementation: Implementation,
    device: Device,
    dtype: Type,
    folder: PathBuf,
    cases: Vec<String>,
}

fn cases(cpu: bool) -> Vec<String> {
    let sizes = &[16, 64, 256, 1024, 2048][..if cpu { 2 } else { 5 }];
    let single = ["svd", "qr", "eigh", "solve"].map(|kind| (kind, sizes));
    let batched = ["batch-svd", "batch-qr", "batch-eigh"].map(|kind| (kind, &sizes[..2]));
    let all = single.into_iter().chain(batched);
    (all.flat_map(|(kind, sizes)| sizes.iter().map(move |size| format!("{kind}/{size}")))).collect()
}

fn file(folder: &Path, case: &str) -> PathBuf {
    folder.join(case.replace('/', "-") + ".npy")
}

/// `u · diag(values) · vᴴ` with random unitary factors, which for `eigh` are the same.
fn write_matrix<T: Element>(device: &Device, folder: &Path, case: &str) -> Result<()> {
    let n: usize = case
        .split('/')
        .nth(1)
        .context("a case has a size")?
        .parse()?;
    let shape = [&[BATCH][..usize::from(case.starts_with("batch"))], &[n, n]].concat();
    let unitary = |seed| {
        qr(
            Tensor::<T>::random_normal(device, &shape, seed)?,
            Matrices::LAST_TWO,
        )
    };
    let (u, v) = (
        unitary(1)?.q,
        unitary(if case.contains("eigh") { 1 } else { 2 })?.q,
    );
    let value =
        |at: &[usize]| T::from_complex(1e-12_f64.powf(at[0] as f64 / (n - 1) as f64).into());
    let a = einsum(
        "...ik,k,...jk->...ij",
        (&u, Tensor::from_fn(device, [n], value)?, v.conj()),
    )?;
    Ok(npy::write(
        BufWriter::new(File::create(file(folder, case))?),
        &a,
    )?)
}

/// The Frobenius norm of the difference, over that of `exact`.
fn error<T: Element<Real = f64>>(found: &Tensor<T>, exact: &Tensor<T>) -> Result<f64> {
    Ok(norm(found - exact)?.item()? / norm(exact)?.item()?)
}

fn skew<T: Element<Real = f64>>(q: &Tensor<T>) -> Result<f64> {
    let gram = einsum("...ki,...kj->...ij", (q.conj(), q))?;
    let identity = Tensor::identity(q.device(), q.shape()[q.shape().len() - 1])?;
    error(&gram, &identity.broadcast(gram.shape())?.to_tensor()?)
}

/// The milliseconds and the error.
fn ours<T: Element<Real = f64>>(case: &str, a: &Tensor<T>) -> Result<(f64, f64)> {
    fn timed<R>(device: &Device, call: impl Fn() -> tensor_ops::Result<R>) -> Result<(f64, R)> {
        let ms = time(0.02, || Ok(call().map(drop)?), || Ok(device.synchronize()?))?;
        Ok((ms, call()?))
    }
    let (device, all) = (a.device(), || Matrices::LAST_TWO);
    let spectral = |u: &Tensor<T>, s: &Tensor<f64>, v: &Tensor<T>| {
        let product = einsum("...ik,...k,...jk->...ij", (u, s.cast().eval()?, v.conj()))?;
        anyhow::Ok(error(&product, a)?.max(skew(u)?).max(skew(v)?))
    };
    if case.contains("svd") {
        let (ms, found) = timed(device, || svd(a, all(), Truncation::NONE))?;
        let v = einsum("...kj->...jk", [found.vh.conj()])?;
        Ok((ms, spectral(&found.u, &found.s, &v)?))
    } else if case.contains("eigh") {
        let (ms, found) = timed(device, || eigh(a, all()))?;
        Ok((ms, spectral(&found.vectors, &found.values, &found.vectors)?))
    } else if case.contains("qr") {
        let (ms, found) = timed(device, || qr(a, all()))?;
        let product = einsum("...ik,...kj->...ij", [&found.q, &found.r])?;
        Ok((ms, error(&product, a)?.max(skew(&found.q)?)))
    } else {
        let b = a.sum(1)?;
        let (ms, x) = timed(device, || solve(a, [0], &b))?;
        Ok((ms, error(&einsum("ij,j->i", [a, &x])?, &b)?))
    }
}

/// cuSOLVER's polar method alone, on the transpose. Its error is the perturbation that it reports.
fn polar<T: Element + Value>(a: &Tensor<T>) -> Result<(f64, f64)> {
    let (stream, n) = (
        a.device().cuda_stream().context("it needs a card")?,
        a.shape()[0],
    );
    let (handle, given) = (
        Handle::new(stream)?,
        Buffer::from_slice(stream, &a.to_vec()?)?,
    );
    let matrix = || Buffer::<T>::zeroed(stream, n * n);
    let (mut work, mut u, mut v) = (matrix()?, matrix()?, matrix()?);
    let (mut s, mut perturbation) = (Buffer::zeroed(stream, n)?, 0.0);
    let call = || {
        stream.copy(&given, &mut work)?;
        let (left, right) = (u.view_mut(), v.view_mut());
        perturbation =
            handle.svd_polar([n, n], &mut work, &mut s, SingularVectors { left, right })?;
        Ok(())
    };
    Ok((
        time(0.02, call, || Ok(stream.synchronize()?))?,
        perturbation,
    ))
}

impl Job {
    fn measure<T: Element<Real = f64> + Value>(&self) -> Result<()> {
        for case in &self.cases {
            let a: Tensor<T> = npy::read(BufReader::new(File::open(file(&self.folder, case))?))?
                .into_tensor(&self.device)?;
            let (ms, error) = match self.implementation {
                Cusolver => polar(&a),
                _ => ours(case, &a),
            }?;
            println!("{case}={ms} {case}:error={error:e}");
        }
        Ok(())
    }

    pub(crate) fn serve(&self) -> Result<()> {
        match self.dtype {
            Type::F64 => self.measure::<f64>(),
            _ => self.measure::<Complex64>(),
        }
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let device: Device = options.device().parse()?;
    let mut results = Results::new(options, "linalg", child::machine(options.device())?);
    let mut chosen = cases(options.cpu);
    chosen.retain(|case| options.selects(case).unwrap_or(false));
    for &dtype in options.dtypes_or(&[Type::F64, Type::Complex128]) {
        let folder = tempfile::tempdir()?;
        let write = match dtype {
            Type::F64 => write_matrix::<f64>,
            Type::Complex128 => write_matrix::<Complex64>,
            _ => bail!("the suite has f64 and complex128"),
        };
        results.dtype = if dtype == Type::F64 {
            "f64"
        } else {
            "complex128"
        };
        chosen
            .iter()
            .try_for_each(|case| write(&device, folder.path(), case))?;
        for one in [TensorOps, Cusolver, Torch, Cupy, Numpy] {
            let has = |case: &&String| match one {
                Cusolver => !options.cpu && case.starts_with("svd"),
                Cupy => !options.cpu,
                // LAPACK is there for its errors.
                Numpy => !case.ends_with("2048"),
                _ => true,
            };
            let cases = Vec::from_iter(chosen.iter().filter(has));
            if cases.is_empty() || !options.wants(one) {
                continue;
            }
            let in_rust = matches!(one, TensorOps | Cusolver);
            let mut command = Command::new(if in_rust {
                env::current_exe()?
            } else {
                options.python.clone()
            });
            command.args(if in_rust {
                &["linalg-worker"][..]
            } else {
                &["-c", PEER]
            });
            command.args([&name(one), options.device(), &name(dtype)]);
            let figures = child::run(command.arg(folder.path()).args(&cases), options.timeout);
            for case in cases {
                let outcome = || {
                    let figures = figures
                        .as_ref()
                        .map_err(|error| anyhow::anyhow!("{error:#}"))?;
                    let error = figures.get(&format!("{case}:error"))?;
                    ensure!(
                        error < if one.is_ours() { 5e-14 } else { 1e-9 },
                        "wrong result: its error is {error:e}"
                    );
                    let (ms, route) = (figures.get(case)?, Some(format!("error {error:.1e}")));
                    let details = Details {
                        route,
                        ..Details::default()
                    };
                    Ok((
                        Measurement {
                            ms,
                            details,
                            values: Vec::new(),
                        },
                        Some(error / f64::EPSILON),
                    ))
                };
                results.note(case, one, outcome())?;
            }
        }
    }
    results.finish()
}
