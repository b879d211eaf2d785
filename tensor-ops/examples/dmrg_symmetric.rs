//! Two-site DMRG with conserved charges, on an open chain. The bond grows from a product state.
//!
//! `cargo run --release --features linalg --example dmrg_symmetric [DEVICE] [MODEL] [SITES] [BOND] [SWEEPS]`
//!
//! MODEL is `heisenberg` (spin ½), `spin1`, or `hubbard` (U = 4, half filled).

pub(crate) mod chains;

use std::time::Instant;

use chains::Chain;
use tensor_ops::linalg::Truncation;
use tensor_ops::symmetric::{Leg, SymmetricTensor, svd};
use tensor_ops::{Device, Einsum, Lanczos, Operator, Result, einsum};

type Blocks = SymmetricTensor<f64>;

/// Gives the energy after the last sweep.
pub(crate) fn ground_energy(
    device: &Device,
    chain: &Chain,
    sites: usize,
    bond: usize,
    sweeps: usize,
) -> Result<f64> {
    // Sites are `[left, physical, right]`, and the blocks beside them `[bra, operator, ket]`.
    let (w, mut state) = (
        chain.hamiltonian(device)?,
        chain.product_state(device, sites)?,
    );
    let grow_left = |block: &Blocks, site: &Blocks| {
        einsum("awb,apc,wxps,bsd->cxd", [block, &site.conj()?, &w, site])
    };
    let grow_right = |block: &Blocks, site: &Blocks| {
        einsum("cxd,apc,wxps,bsd->awb", [block, &site.conj()?, &w, site])
    };
    // In the operator's neutral sector, the first index has not begun a term and the second has ended one.
    let edge = |bond: &Leg, operator: &Leg, index: usize| {
        let legs = [bond.clone(), operator.dual(), bond.dual()];
        Blocks::from_fn(device, legs, w.charge(), |_, at| f64::from(at[1] == index))
    };
    let mut lefts = vec![edge(&state[0].legs()[0], &w.legs()[0], 0)?];
    let mut rights = vec![edge(&state[sites - 1].legs()[2], &w.legs()[1], 1)?];
    for site in state[2..].iter().rev() {
        rights.push(grow_right(&rights[rights.len() - 1], site)?);
    }

    let effective = Einsum::new("bstd,awb,wxps,xyqt,cyd->apqc")?;
    let (keep, mut energy) = (Truncation::NONE.max_rank(bond).absolute(1e-14), f64::NAN);
    for sweep in 1..=sweeps {
        let (start, mut discarded) = (Instant::now(), 0.0_f64);
        let rightwards = (0..sites - 2).map(|site| (site, true));
        for (site, rightwards) in rightwards.chain((1..sites - 1).rev().map(|site| (site, false))) {
            let (left, right) = (&lefts[lefts.len() - 1], &rights[rights.len() - 1]);
            let pair = einsum("asb,btc->astc", [&state[site], &state[site + 1]])?;
            let operator = Operator::symmetric(&effective, 0, [left, &w, &w, right]);
            let lowest = Lanczos::new(operator)
                .max_iterations(6)
                .rtol(0.0)
                .lowest(&pair)?;
            let split = svd(&lowest.vector, [0, 1], keep)?;
            (energy, discarded) = (lowest.value, discarded.max(split.discarded_weight));
            if rightwards {
                lefts.push(grow_left(left, &split.u)?);
                rights.pop();
                (state[site + 1], state[site]) = (split.vh.scale_leg(0, &split.s)?, split.u);
            } else {
                rights.push(grow_right(right, &split.vh)?);
                lefts.pop();
                (state[site], state[site + 1]) = (split.u.scale_leg(2, &split.s)?, split.vh);
            }
        }
        let (middle, seconds) = (&state[sites / 2].legs()[0], start.elapsed().as_secs_f64());
        println!(
            "sweep {sweep}: energy {energy:.12}, bond {}, discarded weight up to {discarded:.1e}, {seconds:.2} s",
            middle.extent()
        );
    }
    println!(
        "the middle bond has the sectors {}",
        state[sites / 2].legs()[0]
    );
    Ok(energy)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default: &str| std::env::args().nth(place).unwrap_or(default.into());
    let (device, chain): (Device, _) = (
        argument(1, "auto").parse()?,
        Chain::named(&argument(2, "heisenberg"))?,
    );
    let (sites, bond) = (argument(3, "10").parse()?, argument(4, "32").parse()?);
    if sites < 3 || bond < 1 {
        return Err("it needs at least 3 sites and a bond dimension of at least 1".into());
    }
    let start = Instant::now();
    let energy = ground_energy(&device, &chain, sites, bond, argument(5, "4").parse()?)?;
    println!(
        "dmrg_symmetric seconds={:.3} check={energy:.9}",
        start.elapsed().as_secs_f64()
    );
    Ok(())
}
