//! The time evolution of a Néel state in the Heisenberg chain, as a matrix product state whose bonds grow.
//!
//! `cargo run --release --features linalg --example tebd [DEVICE] [SITES] [BOND] [STEPS]`

use std::time::Instant;

use tensor_ops::linalg::{Truncation, expm, svd};
use tensor_ops::{Complex64, Device, Result, Tensor, einsum, norm};

/// The staggered magnetisation after `steps` steps of 0.1.
pub(crate) fn magnetisation(
    device: &Device,
    sites: usize,
    bond: usize,
    steps: usize,
) -> Result<f64> {
    let h = Tensor::from_fn(device, [2; 4], |at| match *at {
        [p, q, s, t] if (p, q) == (s, t) => {
            if p == q {
                0.25
            } else {
                -0.25
            }
        }
        [p, q, s, t] if (p, q) == (t, s) => 0.5,
        _ => 0.0,
    })?;
    let gate = |time: f64| expm((&h * Complex64::new(0.0, -time)).eval()?, [0, 1]);
    let (half, full) = (gate(0.05)?, gate(0.1)?);

    // Sites are right-orthonormal, and `values[i]` are the Schmidt values on the left of site `i`.
    let (mut state, mut values) = (Vec::new(), Vec::new());
    for site in 0..sites {
        let spin = |at: &[usize]| Complex64::from(f64::from(at[1] == site % 2));
        state.push(Tensor::from_fn(device, [1, 2, 1], spin)?);
        values.push(Tensor::full(device, [1], 1.0)?);
    }
    let keep = Truncation::NONE.max_rank(bond).cutoff(1e-14);
    for _ in 0..steps {
        for (first, gate) in [(0, &half), (1, &full), (0, &half)] {
            for site in (first..sites - 1).step_by(2) {
                let pair = einsum("asb,btc,pqst->apqc", [&state[site], &state[site + 1], gate])?;
                let left = values[site].view().reshape([values[site].len(), 1, 1, 1])?;
                let split = svd((&pair * left).eval()?, [0, 1], keep)?;
                let length = norm(&split.s)?;
                state[site] =
                    (einsum("apqc,kqc->apk", (&pair, split.vh.conj()))? / &length).eval()?;
                values[site + 1] = (&split.s / &length).eval()?;
                state[site + 1] = split.vh;
            }
        }
    }

    let mut sum = 0.0;
    for (site, (tensor, values)) in state.iter().zip(&values).enumerate() {
        let amplitudes = (tensor * values.view().reshape([values.len(), 1, 1])?).abs();
        let chances = (amplitudes.clone() * amplitudes).sum([0, 2])?.to_vec()?;
        sum += 0.5 * (chances[site % 2] - chances[1 - site % 2]);
    }
    Ok(sum / sites as f64)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default: &str| std::env::args().nth(place).unwrap_or(default.into());
    let device: Device = argument(1, "auto").parse()?;
    let (sites, bond) = (argument(2, "8").parse()?, argument(3, "16").parse()?);
    if sites < 2 {
        return Err("it needs at least 2 sites".into());
    }
    let start = Instant::now();
    let check = magnetisation(&device, sites, bond, argument(4, "10").parse()?)?;
    println!(
        "tebd seconds={:.3} check={check:.10}",
        start.elapsed().as_secs_f64()
    );
    eprintln!(
        "compiling={:.3}",
        device.compile_statistics().waited.as_secs_f64()
    );
    Ok(())
}
