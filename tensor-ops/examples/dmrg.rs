//! Two-site DMRG for the open spin-½ Heisenberg chain.
//!
//! `cargo run --release --features linalg --example dmrg [DEVICE] [SITES] [BOND] [SWEEPS]`

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tensor_ops::linalg::{Truncation, qr, svd};
use tensor_ops::{AsOperand, Device, Einsum, Lanczos, Operator, Result, Tensor, einsum};

/// The ground-state energy of ten sites.
pub(crate) const TEN_SITES: f64 = -4.258035207283;

/// One site of the Hamiltonian as a matrix product operator: `[left, right, bra, ket]`.
fn hamiltonian(device: &Device) -> Result<Tensor<f64>> {
    Tensor::from_fn(device, [5, 5, 2, 2], |at| match *at {
        [0, 0, bra, ket] | [4, 4, bra, ket] if bra == ket => 1.0,
        [3, 0, bra, ket] | [4, 3, bra, ket] if bra == ket => 0.5 - ket as f64,
        [1, 0, 0, 1] | [2, 0, 1, 0] => 1.0,
        [4, 1, 1, 0] | [4, 2, 0, 1] => 0.5,
        _ => 0.0,
    })
}

/// Gives the energy after the last sweep, and prints where the time went.
pub(crate) fn ground_energy(
    device: &Device,
    sites: usize,
    bond: usize,
    sweeps: usize,
) -> Result<f64> {
    let (mut times, mut since) = (BTreeMap::<_, Duration>::new(), Instant::now());
    let mut lap = |part: &'static str| {
        device.synchronize().map(|()| {
            *times.entry(part).or_default() +=
                std::mem::replace(&mut since, Instant::now()).elapsed()
        })
    };

    // Sites are `[left, spin, right]`, and the blocks beside them `[bra, operator, ket]`.
    let w = hamiltonian(device)?;
    let grow_left = |block: &Tensor<f64>, site: &Tensor<f64>| {
        einsum("awb,apc,wxps,bsd->cxd", [block, site, &w, site])
    };
    let grow_right = |block: &Tensor<f64>, site: &Tensor<f64>| {
        einsum("cxd,apc,wxps,bsd->awb", [block, site, &w, site])
    };
    let edge = |row: usize| Tensor::from_fn(device, [1, 5, 1], |at| f64::from(at[1] == row));
    let (mut lefts, mut rights) = (vec![edge(4)?], vec![edge(0)?]);

    // A random state whose sites are right-orthonormal.
    let width = |cut: usize| bond.min(1 << cut.min(sites - cut).min(30));
    let mut state = Vec::new();
    for site in 0..sites {
        let random =
            Tensor::<f64>::random_normal(device, [width(site), 2, width(site + 1)], site as u64)?;
        state.push(qr(&random, [1, 2])?.q.permute([2, 0, 1])?.to_tensor()?);
    }
    for site in state[2..].iter().rev() {
        rights.push(grow_right(&rights[rights.len() - 1], site)?);
    }
    lap("setup")?;

    let effective = Einsum::new("bstd,awb,wxps,xyqt,cyd->apqc")?;
    let improve = |left: &Tensor<f64>, pair: &Tensor<f64>, right: &Tensor<f64>| {
        let operator =
            Operator::einsum(&effective, 0, [left, &w, &w, right].map(Tensor::as_operand));
        Lanczos::new(operator).max_iterations(6).lowest(pair)
    };

    let mut energy = f64::NAN;
    for sweep in 1..=sweeps {
        let mut discarded = 0.0_f64;
        let rightwards = (0..sites - 2).map(|site| (site, true));
        for (site, rightwards) in rightwards.chain((1..sites - 1).rev().map(|site| (site, false))) {
            let (left, right) = (&lefts[lefts.len() - 1], &rights[rights.len() - 1]);
            let pair = einsum("asb,btc->astc", [&state[site], &state[site + 1]])?;
            let lowest = improve(left, &pair, right)?;
            energy = lowest.value;
            lap("lanczos")?;

            let split = svd(&lowest.vector, [0, 1], Truncation::NONE.max_rank(bond))?;
            discarded = discarded.max(split.discarded_weight);
            lap("svd")?;

            if rightwards {
                lefts.push(grow_left(left, &split.u)?);
                rights.pop();
                state[site + 1] = einsum("k,ktc->ktc", [&split.s, &split.vh])?;
                state[site] = split.u;
            } else {
                rights.push(grow_right(right, &split.vh)?);
                lefts.pop();
                state[site] = (&split.u * &split.s).eval()?;
                state[site + 1] = split.vh;
            }
            lap("blocks")?;
        }
        println!("sweep {sweep}: energy {energy:.12}, discarded weight up to {discarded:.1e}");
    }
    for (part, time) in times {
        eprint!("{part}={:.3} ", time.as_secs_f64());
    }
    eprintln!(
        "compiling={:.3}",
        device.compile_statistics().waited.as_secs_f64()
    );
    Ok(energy)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default: &str| std::env::args().nth(place).unwrap_or(default.into());
    let device: Device = argument(1, "auto").parse()?;
    let (sites, bond) = (argument(2, "10").parse()?, argument(3, "32").parse()?);
    if sites < 3 || bond < 1 {
        return Err("it needs at least 3 sites and a bond dimension of at least 1".into());
    }
    println!("{sites} sites at bond dimension {bond} on {device}");
    let start = Instant::now();
    let energy = ground_energy(&device, sites, bond, argument(4, "3").parse()?)?;
    if sites == 10 {
        println!("that is {:.1e} above the exact energy", energy - TEN_SITES);
    }
    println!(
        "dmrg seconds={:.3} check={energy:.6}",
        start.elapsed().as_secs_f64()
    );
    Ok(())
}
