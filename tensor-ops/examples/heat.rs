//! Ten implicit steps of the heat equation in a cube whose conductivity jumps by 10⁴, as a chessboard.
//!
//! `cargo run --release --example heat [DEVICE] [N]`

use std::f64::consts::PI;
use std::time::Instant;

use tensor_ops::{Device, Method, Outcome, Result, Solver, SparseMatrix, Tensor, einsum, norm};

/// Gives the norm of the last temperatures on `n`³ cells, and the seconds that assembly took.
pub(crate) fn cool(device: &Device, n: usize) -> Result<(f64, f64)> {
    let (start, cells, c) = (Instant::now(), n * n * n, 1e-4 * (n * n) as f64);
    let at = |p: usize| [p / (n * n), p / n % n, p % n];
    let conductivity = |p| [1.0, 1e4][at(p).iter().map(|i| 4 * i / n).sum::<usize>() % 2];
    let k: Vec<f64> = (0..cells).map(conductivity).collect();
    let mut triplets = Vec::new();
    for p in 0..cells {
        let mut diagonal = 1.0;
        for (i, stride) in at(p).into_iter().zip([n * n, n, 1]) {
            for neighbour in [(i > 0).then(|| p - stride), (i + 1 < n).then(|| p + stride)] {
                // A wall is half a cell away, and at temperature zero.
                let w = 2.0 * c * neighbour.map_or(k[p], |q| k[p] * k[q] / (k[p] + k[q]));
                triplets.extend(neighbour.map(|q| (p, q, -w)));
                diagonal += w;
            }
        }
        triplets.push((p, p, diagonal));
    }
    let a = SparseMatrix::from_triplets(device, [cells, cells], triplets)?;
    let s = (Tensor::<f64>::arange(device, 0.5, n as f64, 1.0)? * (PI / n as f64))
        .sin()
        .eval()?;
    let mut u = einsum("i,j,k->ijk", [&s, &s, &s])?.reshape([cells])?;
    device.synchronize()?;
    let setup = start.elapsed().as_secs_f64();

    let mut solver = Solver::new(Method::Cg, &a).jacobi().rtol(1e-8);
    for _ in 0..10 {
        let solution = solver.solve_from(&u, &u)?;
        assert_eq!(solution.outcome, Outcome::Converged);
        u = solution.x;
    }
    Ok((norm(&u)?.item()?, setup))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default: &str| std::env::args().nth(place).unwrap_or(default.into());
    let device: Device = argument(1, "auto").parse()?;
    let start = Instant::now();
    let (check, setup) = cool(&device, argument(2, "32").parse()?)?;
    println!(
        "heat seconds={:.3} check={check:.6e}",
        start.elapsed().as_secs_f64()
    );
    eprintln!(
        "setup={setup:.3} compiling={:.3}",
        device.compile_statistics().waited.as_secs_f64()
    );
    Ok(())
}
