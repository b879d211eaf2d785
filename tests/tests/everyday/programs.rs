//! The example programs, each of which checks its own result.

#![allow(dead_code, reason = "each has a `main`")]
#![allow(clippy::duplicate_mod, reason = "two share their data")]

#[path = "../../../tensor-ops/examples/circuit.rs"]
mod circuit;
#[path = "../../../tensor-ops/examples/coupled_cluster.rs"]
mod coupled_cluster;
#[path = "../../../tensor-ops/examples/decode.rs"]
mod decode;
#[cfg(feature = "optional")]
#[path = "../../../tensor-ops/examples/dmrg.rs"]
mod dmrg;
#[cfg(feature = "optional")]
#[path = "../../../tensor-ops/examples/dmrg_symmetric.rs"]
mod dmrg_symmetric;
#[path = "../../../tensor-ops/examples/graph_convolution.rs"]
mod graph_convolution;
#[path = "../../../tensor-ops/examples/heat.rs"]
mod heat;
#[cfg(feature = "optional")]
#[path = "../../../tensor-ops/examples/tebd.rs"]
mod tebd;
#[path = "../../../tensor-ops/examples/train.rs"]
mod train;
#[cfg(feature = "optional")]
#[path = "../../../tensor-ops/examples/variational_mps.rs"]
mod variational_mps;

use circuit::run as heavy_circuit_amplitude;
use coupled_cluster::run as coupled_cluster_energy;
use graph_convolution::run as graph_convolution_accuracy;

crate::on_every_device!(
    heavy_circuit_amplitude,
    coupled_cluster_energy,
    graph_convolution_accuracy,
    heavy_decoded_tokens,
    heavy_trained_loss,
    heavy_heat_agrees_with_scipy
);

/// The checksum is that of the twin in PyTorch.
fn heavy_decoded_tokens(device: &tensor_ops::Device) -> tensor_ops::Result<()> {
    assert_eq!(decode::decode(device, 2, 128, 1000)?.0, 983_121);
    Ok(())
}

/// The loss is that of the twin in PyTorch.
fn heavy_trained_loss(device: &tensor_ops::Device) -> tensor_ops::Result<()> {
    let loss = train::train(device, [64, 32, 64, 10])?;
    assert!((loss - 2.2156).abs() < 2e-4, "{loss}");
    Ok(())
}

fn heavy_heat_agrees_with_scipy(device: &tensor_ops::Device) -> tensor_ops::Result<()> {
    let (found, _) = heat::cool(device, 8)?;
    assert!((found - 6.062988).abs() < 1e-6, "{found}");
    Ok(())
}

#[cfg(feature = "optional")]
mod heisenberg {
    use super::dmrg::{TEN_SITES, ground_energy};

    use super::variational_mps::run as heavy_descent_of_ten_sites;

    crate::on_every_device!(
        heavy_descent_of_ten_sites,
        heavy_dmrg_of_ten_sites,
        heavy_dmrg_with_charges,
        heavy_tebd_of_eight_sites
    );

    /// The figure is that of the twin in PyTorch.
    fn heavy_tebd_of_eight_sites(device: &tensor_ops::Device) -> tensor_ops::Result<()> {
        let found = super::tebd::magnetisation(device, 8, 16, 10)?;
        assert!((found - 0.171_963_605_8).abs() < 1e-10, "{found}");
        Ok(())
    }

    /// The other energies are from exact diagonalization with NumPy.
    fn heavy_dmrg_with_charges(device: &tensor_ops::Device) -> tensor_ops::Result<()> {
        use super::dmrg_symmetric::{chains::Chain, ground_energy};
        for (model, sites, exact) in [
            ("heisenberg", 10, TEN_SITES),
            ("spin1", 4, -4.6457513111),
            ("hubbard", 4, -1.9531453087),
        ] {
            let energy = ground_energy(device, &Chain::named(model).unwrap(), sites, 32, 6)?;
            assert!((energy - exact).abs() < 1e-8, "{model}: {energy}");
        }
        Ok(())
    }

    fn heavy_dmrg_of_ten_sites(device: &tensor_ops::Device) -> tensor_ops::Result<()> {
        let energy = ground_energy(device, 10, 32, 2)?;
        assert!((energy - TEN_SITES).abs() < 1e-9, "{energy}");
        Ok(())
    }
}
