//! Ten implicit steps of the heat equation in a cube whose conductivity jumps by 10⁴, as a chessboard.
//!
//! `cargo run --release --example heat [DEVICE] [N]`

use std::f64::consts::PI;
use std::time::Instant;

use tensor_ops::{
    Device, Method, Multigrid, Outcome, Preconditioner, Result, Solver, SparseMatrix, Tensor,
    concatenate, einsum, norm,
};

/// The matrix of one step on `n`³ cells, assembled on the device.
pub(crate) fn matrix(device: &Device, n: usize) -> Result<SparseMatrix<f64>> {
    let (cells, c) = (n * n * n, 1e-4 * (n * n) as f64);
    let p = Tensor::<i32>::arange(device, 0.0, cells as f64, 1.0)?.reshape([n; 3])?;
    let square = |stride: usize| &p / stride as i32 % n as i32 * 4 / n as i32;
    let k = (((square(n * n) + square(n) + square(1)) % 2).cast::<f64>() * 9999.0 + 1.0).eval()?;
    let mut diagonal = Tensor::full(device, [n; 3], 1.0)?;
    let (mut rows, mut columns, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for axis in 0..3 {
        let (k0, k1) = (k.slice(axis, ..n - 1, 1)?, k.slice(axis, 1.., 1)?);
        let w = (&k0 * &k1 / (&k0 + &k1) * (2.0 * c)).eval()?;
        for (own, other, wall) in [(0..n - 1, 1..n, 0), (1..n, 0..n - 1, n - 1)] {
            // A wall is half a cell away, and at temperature zero.
            diagonal
                .view_mut()
                .select(axis, wall)?
                .axpy(2.0 * c, k.select(axis, wall)?)?;
            diagonal
                .view_mut()
                .slice(axis, own.clone(), 1)?
                .axpy(1.0, &w)?;
            rows.push(p.slice(axis, own, 1)?.to_tensor()?.reshape([w.len()])?);
            columns.push(p.slice(axis, other, 1)?.to_tensor()?.reshape([w.len()])?);
            values.push((-&w).eval()?.reshape([w.len()])?);
        }
    }
    rows.push(p.to_device(device)?.reshape([cells])?);
    columns.push(p.reshape([cells])?);
    values.push(diagonal.reshape([cells])?);
    SparseMatrix::from_coo(
        [cells; 2],
        concatenate(rows, 0)?,
        concatenate(columns, 0)?,
        concatenate(values, 0)?,
    )
}

/// Gives the norm of the last temperatures, and the seconds that the matrix and its preconditioner took.
pub(crate) fn cool(device: &Device, n: usize) -> Result<(f64, f64)> {
    let (start, cells, a) = (Instant::now(), n * n * n, matrix(device, n)?);
    let multigrid = Preconditioner::multigrid(&a, Multigrid::default())?;
    let s = (Tensor::<f64>::arange(device, 0.5, n as f64, 1.0)? * (PI / n as f64))
        .sin()
        .eval()?;
    let mut u = einsum("i,j,k->ijk", [&s, &s, &s])?.reshape([cells])?;
    device.synchronize()?;
    let setup = start.elapsed().as_secs_f64();

    let mut solver = Solver::new(Method::Cg, &a)
        .preconditioner(multigrid)
        .rtol(1e-8);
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
    let (n, start): (std::num::NonZeroUsize, _) = (argument(2, "32").parse()?, Instant::now());
    let (check, setup) = cool(&device, n.get())?;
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
