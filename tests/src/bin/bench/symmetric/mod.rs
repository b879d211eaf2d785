//! The `symmetric` suite: the two costly steps of DMRG with a conserved spin. `symmetric.py` does the same.
//!
//! `apply` is the two-site effective Hamiltonian, and `svd` splits its vector. The values are random, and
//! each result is checked against the CPU's: by its norm, or by the sum of its singular values.

mod vendor;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use tensor_ops::linalg::{self, Truncation};
use tensor_ops::symmetric::{Direction, Leg, SymmetricTensor, Symmetry, svd};
use tensor_ops::{Device, Einsum, Tensor, norm, npy};

use crate::child;
use crate::record::Implementation::*;
use crate::results::Results;
use crate::run::Options;
use crate::worker::time;

const PEER: &str = include_str!("../../../../../xtask/peers/symmetric.py");
const APPLY: &str = "bstd,awb,wxps,xyqt,cyd->apqc";

/// The extents of the middle bond after `dmrg_symmetric cuda heisenberg 100 1024`, from the lowest spin.
const CONVERGED: [usize; 9] = [1, 23, 106, 232, 299, 233, 106, 23, 1];

type Blocks = SymmetricTensor<f64>;

/// The vector, the left block, a site's operator and the right block.
fn operands(device: &Device, bond: usize) -> Result<[Blocks; 4]> {
    let leg =
        |sectors: &[(i32, usize)]| Leg::new(Symmetry::U1, Direction::Out, sectors.iter().copied());
    let mut extents = CONVERGED.map(|extent| (extent * bond + 512) / 1024);
    let middle = extents.len() / 2;
    extents[middle] = extents[middle] + bond - extents.iter().sum::<usize>();
    let sectors = (-2 * middle as i32..)
        .step_by(2)
        .zip(extents)
        .filter(|sector| sector.1 > 0);
    let (b, s, w) = (
        leg(&Vec::from_iter(sectors))?,
        leg(&[(-1, 1), (1, 1)])?,
        leg(&[(-2, 1), (0, 3), (2, 1)])?,
    );
    let random = |legs: &[&Leg], seed| {
        Blocks::random_normal(device, legs.iter().map(|&leg| leg.clone()), 0, seed)
    };
    Ok([
        random(&[&b, &s, &s, &b.dual()], 1)?,
        random(&[&b, &w.dual(), &b.dual()], 2)?,
        random(&[&w, &w.dual(), &s, &s.dual()], 3)?,
        random(&[&b.dual(), &w, &b], 4)?,
    ])
}

/// The milliseconds, the check and a remark.
type Figure = (f64, f64, Option<String>);

fn sum(values: &Tensor<f64>) -> Result<f64> {
    Ok(values.to_vec()?.iter().sum())
}

fn ours(kind: &str, [pair, left, w, right]: &[Blocks; 4]) -> Result<Figure> {
    let wait = || Ok(pair.device().synchronize()?);
    if kind == "svd" {
        let split = || svd(pair, [0, 1], Truncation::NONE);
        return Ok((
            time(0.02, || Ok(split().map(drop)?), wait)?,
            sum(&split()?.s)?,
            None,
        ));
    }
    let operands = [pair, left, w, w, right];
    let mut plan = Einsum::new(APPLY)?.plan(operands)?;
    let mut out = plan.run(operands)?;
    let ms = time(0.02, || Ok(plan.run_into(operands, &mut out)?), wait)?;
    let remark = format!(
        "{} launches, {:.1} TFLOP/s",
        plan.launches(),
        plan.flops() / ms / 1e9
    );
    Ok((ms, out.norm()?.item()?, Some(remark)))
}

fn dense(kind: &str, [pair, left, w, right]: &[Blocks; 4]) -> Result<Figure> {
    let (pair, w) = (pair.to_dense()?, w.to_dense()?);
    let wait = || Ok(pair.device().synchronize()?);
    if kind == "svd" {
        let split = || linalg::svd(&pair, [0, 1], Truncation::NONE);
        return Ok((
            time(0.02, || Ok(split().map(drop)?), wait)?,
            sum(&split()?.s)?,
            None,
        ));
    }
    let operands = [&pair, &left.to_dense()?, &w, &w, &right.to_dense()?];
    let mut plan = Einsum::new(APPLY)?.plan(operands)?;
    let mut out = plan.run(operands)?;
    let ms = time(0.02, || Ok(plan.run_into(operands, &mut out)?), wait)?;
    Ok((
        ms,
        norm(&out)?.item()?,
        Some(format!("{:.1} TFLOP/s", plan.flops() / ms / 1e9)),
    ))
}

fn symmray(options: &Options, kinds: &[&str], operands: &[Blocks; 4]) -> Result<child::Figures> {
    let file = tempfile::NamedTempFile::new()?;
    let mut writer = npy::NpzWriter::new(BufWriter::new(File::create(&file)?));
    for (name, tensor) in ["pair", "left", "w", "right"].into_iter().zip(operands) {
        writer.add_symmetric(name, tensor)?;
    }
    writer.finish()?.flush()?;
    let mut command = Command::new(&options.python);
    child::run(
        command
            .args(["-c", PEER, options.device()])
            .arg(file.path())
            .args(kinds),
        options.timeout,
    )
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut results = Results::new(options, "symmetric", child::machine(options.device())?);
    let device: Device = options.device().parse()?;
    for &bond in &[256, 1024, 4096][..if options.cpu { 1 } else { 3 }] {
        let mut kinds = Vec::new();
        for kind in ["apply", "svd"] {
            kinds.extend(options.selects(&format!("{kind}/{bond}"))?.then_some(kind));
        }
        if kinds.is_empty() {
            continue;
        }
        let (own, [pair, left, w, right]) =
            (operands(&device, bond)?, operands(&Device::cpu(), bond)?);
        let peer = options
            .wants(Symmray)
            .then(|| symmray(options, &kinds, &own));
        for kind in kinds {
            let expected = match kind {
                "svd" => {
                    let values = |(_, block)| sum(&linalg::svdvals(block, [0])?);
                    pair.fuse([[0, 1], [2, 3]])?
                        .blocks()
                        .map(values)
                        .sum::<Result<f64>>()?
                }
                _ => tensor_ops::einsum(APPLY, [&pair, &left, &w, &w, &right])?
                    .norm()?
                    .item()?,
            };
            for one in [TensorOps, Dense, Cutensor, Symmray]
                .into_iter()
                .filter(|&one| options.wants(one))
            {
                let figure = match (one, &peer) {
                    (TensorOps, _) => ours(kind, &own),
                    (Dense, _) if kind == "apply" || bond <= 1024 => dense(kind, &own),
                    (Cutensor, _) if kind == "apply" && !options.cpu => vendor::apply(&own),
                    (Symmray, Some(Ok(found))) => found
                        .get(kind)
                        .and_then(|ms| Ok((ms, found.get(&format!("{kind}:check"))?, None))),
                    (Symmray, Some(Err(error))) => Err(anyhow!("{error:#}")),
                    _ => continue,
                };
                let outcome = figure.and_then(|(ms, check, route)| {
                    ensure!(
                        (check - expected).abs() <= 1e-11 * expected,
                        "wrong result: {check}, not {expected}"
                    );
                    Ok((ms, route.unwrap_or_default()))
                });
                results.note_remarked(&format!("{kind}/{bond}"), one, outcome)?;
            }
        }
    }
    results.finish()
}
