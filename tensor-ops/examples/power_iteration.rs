//! Finds the largest eigenvalue of the map `X ↦ A·X·Aᵀ` with one reusable plan.
//!
//! Run it with `cargo run --example power_iteration`.

use tensor_ops::{Device, Einsum, Result, Tensor, norm};

const N: usize = 8;

fn main() -> Result<()> {
    let device = Device::best();
    let a = Tensor::from_fn(&device, [N, N], |at| f64::from(at[0].abs_diff(at[1]) <= 1))?;
    let mut x = Tensor::full(&device, [N, N], 1.0)?;
    let mut y = Tensor::zeros(&device, [N, N])?;

    let mut plan = Einsum::new("ij,jk,lk->il")?.plan([&a, &x, &a])?;
    println!("{plan}\n");

    let mut length = 1.0;
    for _ in 0..100 {
        plan.run_scaled_into(1.0 / length, [&a, &x, &a], 0.0, &mut y)?;
        std::mem::swap(&mut x, &mut y);
        length = norm(&x)?.item()?;
    }

    let exact = (1.0 + 2.0 * (std::f64::consts::PI / (N + 1) as f64).cos()).powi(2);
    println!("largest eigenvalue {length:.12}, exactly {exact:.12}");
    assert!((length - exact).abs() < 1e-9);
    Ok(())
}
