//! The `solvers` suite: CG with multigrid and with Jacobi, and ten eigenpairs. `solvers.py` does the same.
//!
//! `poissonN` is the 7-point Laplacian on N³ points, and `jumpsN` the matrix of the example `heat`. The
//! right-hand side is ones, and the tolerance 1e-8. The eigenpairs' time includes multigrid's set-up.

#[expect(dead_code, reason = "only its matrix is needed")]
#[path = "../../../../tensor-ops/examples/heat.rs"]
mod heat;

use std::f64::consts::PI;
use std::process::Command;

use anyhow::{Result, anyhow, ensure};
use itertools::iproduct;
use tensor_ops::{
    Device, Eigensolver, Method, Multigrid, Outcome, Preconditioner, Solver, SparseMatrix, Tensor,
    einsum, mtx, norm,
};

use crate::child;
use crate::record::Implementation::*;
use crate::record::name;
use crate::results::Results;
use crate::run::Options;
use crate::worker::time;

const PEER: &str = include_str!("../../../../xtask/peers/solvers.py");
const KINDS: [&str; 5] = [
    "amg-setup",
    "amg-refresh",
    "amg-solve",
    "jacobi-solve",
    "eigs",
];

fn matrix(device: &Device, family: &str, n: usize) -> Result<SparseMatrix<f64>> {
    let a = heat::matrix(device, n)?;
    Ok(match family {
        "jumps" => a,
        _ => a.with_values((a.values().greater(0.0).cast::<f64>() * 7.0 - 1.0).eval()?)?,
    })
}

/// Those of the Laplacian, from the lowest.
fn eigenvalues(n: usize) -> Vec<f64> {
    let line = (1..5).map(|k| 2.0 - 2.0 * (f64::from(k) * PI / (n + 1) as f64).cos());
    let mut all =
        Vec::from_iter(iproduct!(line.clone(), line.clone(), line).map(|(x, y, z)| x + y + z));
    all.sort_by(f64::total_cmp);
    all
}

/// The milliseconds and a remark.
fn ours(kind: &str, a: &SparseMatrix<f64>, n: usize) -> Result<(f64, String)> {
    let (b, setup) = (Tensor::full(a.device(), [a.shape()[0]], 1.0)?, || {
        Preconditioner::multigrid(a, Multigrid::default())
    });
    let wait = || Ok(a.device().synchronize()?);
    let mut solver = match kind {
        "amg-solve" => Solver::new(Method::Cg, a).preconditioner(setup()?),
        "jacobi-solve" => Solver::new(Method::Cg, a).jacobi(),
        "eigs" => {
            let find = || Eigensolver::new(a).preconditioner(setup()?).lowest(10, &b);
            let pairs = find()?;
            let is_right = pairs
                .values
                .iter()
                .zip(eigenvalues(n))
                .all(|(found, exact)| (found - exact).abs() < 1e-10 * exact);
            ensure!(
                is_right && pairs.outcome == Outcome::Converged,
                "wrong result: {pairs:?}"
            );
            return Ok((
                time(0.02, || Ok(find().map(drop)?), wait)?,
                format!("{} iterations", pairs.iterations),
            ));
        }
        _ => {
            let mut kept = setup()?;
            let ms = time(
                0.02,
                || {
                    Ok(if kind == "amg-setup" {
                        setup().map(drop)
                    } else {
                        kept.refresh(a)
                    }?)
                },
                wait,
            )?;
            return Ok((
                ms,
                format!(
                    "{} levels, complexity {:.2}",
                    kept.levels().len(),
                    kept.complexity()
                ),
            ));
        }
    };
    let solution = solver.solve(&b)?;
    let residual = norm(einsum("ij,j->i", (a, &solution.x))? - &b)?.item()? / norm(&b)?.item()?;
    ensure!(residual < 1.01e-8, "wrong result: {solution:?}");
    Ok((
        time(0.02, || Ok(solver.solve(&b).map(drop)?), wait)?,
        format!("{} iterations", solution.iterations),
    ))
}

fn peer(
    options: &Options,
    implementation: &str,
    a: &SparseMatrix<f64>,
    kinds: &[&str],
) -> Result<child::Figures> {
    let file = tempfile::Builder::new().suffix(".npz").tempfile()?;
    mtx::write_npz(std::io::BufWriter::new(file.as_file()), a)?;
    child::run(
        Command::new(&options.python)
            .args(["-c", PEER, implementation])
            .arg(file.path())
            .args(kinds),
        options.timeout,
    )
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut results = Results::new(options, "solvers", child::machine(options.device())?);
    let (device, most) = (
        options.device().parse()?,
        if options.cpu { 64 } else { 200 },
    );
    let sizes = [
        ("poisson", [32, 64, 100, 200]),
        ("jumps", [32, 64, 100, 160]),
    ];
    for (family, n) in sizes
        .into_iter()
        .flat_map(|(family, sizes)| sizes.map(|n| (family, n)))
        .filter(|own| own.1 <= most)
    {
        let (case, mut kinds) = (|kind: &str| format!("{kind}/{family}{n}"), Vec::new());
        for kind in KINDS
            .into_iter()
            .filter(|&kind| kind != "eigs" || (family, n) == ("poisson", 64))
        {
            kinds.extend(options.selects(&case(kind))?.then_some(kind));
        }
        if kinds.is_empty() {
            continue;
        }
        let a = matrix(&device, family, n)?;
        for one in [TensorOps, Cupy, Pyamg]
            .into_iter()
            .filter(|&one| options.wants(one))
        {
            // Unless they are asked for, the peers leave out what would take minutes, and the sizes in between.
            let is_asked = !options.implementation.is_empty();
            let has = |kind: &&str| match one {
                Cupy => {
                    !options.cpu
                        && (*kind == "eigs" || (*kind == "jacobi-solve" && (n > 100 || is_asked)))
                }
                Pyamg => ["amg-setup", "amg-solve"].contains(kind) && (n == 64 || is_asked),
                _ => true,
            };
            let kinds = Vec::from_iter(kinds.iter().copied().filter(has));
            let figures = (!one.is_ours() && !kinds.is_empty())
                .then(|| peer(options, &name(one), &a, &kinds));
            for kind in kinds {
                let outcome = match &figures {
                    None => ours(kind, &a, n),
                    Some(Err(error)) => Err(anyhow!("{error:#}")),
                    Some(Ok(figures)) => figures.get(&format!("{kind}:check")).and_then(|check| {
                        let error = if kind == "eigs" {
                            check / eigenvalues(n)[0] - 1.0
                        } else {
                            check
                        };
                        ensure!(error.abs() < 1e-7, "wrong result: it is off by {error:e}");
                        Ok((figures.get(kind)?, String::new()))
                    }),
                };
                results.note_remarked(&case(kind), one, outcome)?;
            }
        }
    }
    results.finish()
}
