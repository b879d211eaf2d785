//! One amplitude of a random 20-qubit circuit: as a sliced tensor network, and from the state vector.
//!
//! `cargo run --release --example circuit [DEVICE]`

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tensor_ops::{Complex64, Device, Einsum, Result, Tensor, einsum};

const QUBITS: usize = 20;
const LAYERS: usize = 5;
/// About a third of what the network needs in one piece.
const MEMORY_LIMIT: usize = 128 << 10;

/// A random rotation of one qubit: `[after, before]`.
fn rotation(device: &Device, random: &mut StdRng) -> Result<Tensor<Complex64>> {
    let [tilt, first, second] = [(); 3].map(|()| random.random_range(0.0..std::f64::consts::TAU));
    let (a, b) = (
        Complex64::from_polar(tilt.cos(), first),
        Complex64::from_polar(tilt.sin(), second),
    );
    Tensor::from_slice(device, [2, 2], &[a, b, -b.conj(), a.conj()])
}

/// Each layer pairs the qubits at random, and gives each pair two rotations and an iSWAP.
fn circuit(device: &Device, seed: u64) -> Result<Vec<([usize; 2], Tensor<Complex64>)>> {
    let iswap = Tensor::from_fn(device, [2; 4], |at| match *at {
        [0, 0, 0, 0] | [1, 1, 1, 1] => Complex64::ONE,
        [0, 1, 1, 0] | [1, 0, 0, 1] => Complex64::I,
        _ => Complex64::ZERO,
    })?;
    let (mut random, mut gates) = (StdRng::seed_from_u64(seed), Vec::new());
    let mut qubits: Vec<usize> = (0..QUBITS).collect();
    for _ in 0..LAYERS {
        qubits.shuffle(&mut random);
        for &pair in qubits.as_chunks().0 {
            let (u, v) = (
                rotation(device, &mut random)?,
                rotation(device, &mut random)?,
            );
            gates.push((pair, einsum("abcd,ce,df->abef", [&iswap, &u, &v])?));
        }
    }
    Ok(gates)
}

/// Checks that both ways give the same `⟨0…0| circuit |0…0⟩`.
pub(crate) fn run(device: &Device) -> Result<()> {
    let gates = circuit(device, 1)?;
    let zero = Tensor::from_slice(device, [2], &[Complex64::ONE, Complex64::ZERO])?;

    // Every stretch of a qubit's wire has a label of its own.
    let mut wires: Vec<usize> = (0..QUBITS).collect();
    let mut network: Vec<_> = wires.iter().map(|&wire| (vec![wire], &zero)).collect();
    for (&([p, q], ref gate), next) in gates.iter().zip((QUBITS..).step_by(2)) {
        network.push((vec![next, next + 1, wires[p], wires[q]], gate));
        (wires[p], wires[q]) = (next, next + 1);
    }
    network.extend(wires.iter().map(|&wire| (vec![wire], &zero)));
    let (labels, operands): (Vec<_>, Vec<_>) = network.into_iter().unzip();
    let contraction = Einsum::from_labels(labels, None)?.memory_limit(MEMORY_LIMIT);
    let mut plan = contraction.plan(&operands)?;
    assert!(plan.slices() > 1);
    let amplitude = plan.run(&operands)?.item()?;
    println!(
        "network:      {amplitude:.6e}, in {} slices of {} bytes",
        plan.slices(),
        plan.peak_bytes()
    );

    // A qubit gets its axis when the first gate reaches it.
    let (mut state, mut axes) = (Tensor::full(device, [], Complex64::ONE)?, Vec::new());
    for &([p, q], ref gate) in &gates {
        for qubit in [p, q] {
            if !axes.contains(&qubit) {
                state = einsum("q,...->q...", [&zero, &state])?;
                axes.insert(0, qubit);
            }
        }
        let before = axes.iter().map(|&axis| {
            if axis == p || axis == q {
                QUBITS + axis
            } else {
                axis
            }
        });
        let labels = [vec![p, q, QUBITS + p, QUBITS + q], before.collect()];
        state = Einsum::from_labels(labels, Some(&axes))?.run([gate, &state])?;
    }
    let expected = state.reshape([1 << QUBITS])?.select(0, 0)?.item()?;
    println!("state vector: {expected:.6e}");
    assert!((amplitude - expected).norm() < 1e-10 * expected.norm());
    Ok(())
}

fn main() -> Result<()> {
    run(&std::env::args()
        .nth(1)
        .as_deref()
        .unwrap_or("auto")
        .parse()?)
}
