//! The ways to truncate, on matrices whose values are known.

use tensor_ops::linalg::{Absorb, Matrices, Truncation, svd, truncated_eigh};
use tensor_ops::{Device, Result, Tensor, einsum};

use crate::{assert_refused, distance, tensor};

crate::on_every_device!(
    each_limit_gives_its_rank,
    values_are_renormalized_and_absorbed,
    a_batch_is_padded_to_its_largest_rank
);

const ALL: Truncation = Truncation::NONE;

fn diagonal(device: &Device, values: &[f64]) -> Result<Tensor<f64>> {
    einsum("i->ii", [tensor(device, &[values.len()], values)])
}

fn each_limit_gives_its_rank(device: &Device) -> Result<()> {
    let a = diagonal(device, &[1.0, -4.0, 2.0, 2.0 + 1e-9, -2.0, 0.5, 0.0])?;
    for (truncation, rank) in [
        (ALL.absolute(1.0), 4),
        (ALL.absolute(9.0), 1),
        (ALL.relative(0.2), 5),
        (ALL.relative(0.0), 6),
        (ALL.max_rank(3).keep_multiplets(1e-6), 1),
        (ALL.max_rank(3).keep_multiplets(1e-12), 2),
        (ALL.max_rank(4).keep_multiplets(1e-6), 4),
        (ALL.absolute(2.0).keep_multiplets(1e-6), 4),
        (ALL.max_rank(2).keep_multiplets(1.0), 2),
    ] {
        assert_eq!(svd(&a, [0], truncation)?.s.len(), rank, "{truncation:?}");
        assert_eq!(
            truncated_eigh(&a, [0], truncation)?.s.len(),
            rank,
            "{truncation:?}"
        );
    }
    let found = truncated_eigh(diagonal(device, &[1.0, -6.0, 3.0])?, [0], ALL.cutoff(0.1))?;
    assert_eq!(found.s.to_vec()?, [-6.0, 3.0]);
    assert!((found.discarded_weight - 0.1).abs() < 1e-16);
    assert_refused(svd(&a, [0], ALL.relative(-1.0)), "at least 0");
    Ok(())
}

fn values_are_renormalized_and_absorbed(device: &Device) -> Result<()> {
    let (a, two) = (diagonal(device, &[3.0, 0.1, -4.0])?, ALL.max_rank(2));
    let near = |found: &Tensor<f64>, values: [f64; 2]| {
        distance(found, &tensor(device, &[2], &values)).map(|gap| assert!(gap < 1e-14, "{gap}"))
    };
    near(&svd(&a, [0], two.renormalize())?.s, [0.8, 0.6])?;
    near(
        &truncated_eigh(&a, [0], two.renormalize())?.s,
        [-4.0 / 7.0, 3.0 / 7.0],
    )?;
    for (into, squares) in [
        (Absorb::Left, [16.0, 9.0]),
        (Absorb::Right, [1.0; 2]),
        (Absorb::Both, [4.0, 3.0]),
    ] {
        for found in [
            svd(&a, [0], two.absorb(into))?,
            truncated_eigh(&a, [0], two.absorb(into))?,
        ] {
            let product = einsum("ik,kj->ij", [&found.u, &found.vh])?;
            assert!(distance(product, diagonal(device, &[3.0, 0.0, -4.0])?)? < 1e-14);
            near(&(&found.u * &found.u).sum(0)?, squares)?;
        }
    }
    Ok(())
}

fn a_batch_is_padded_to_its_largest_rank(device: &Device) -> Result<()> {
    let a = einsum(
        "ib->iib",
        [tensor(device, &[3, 2], &[1.0, 4.0, 2.0, 0.0, 0.0, 0.5])],
    )?;
    let found = svd(&a, Matrices::new([2], [0]), ALL.absolute(0.6))?;
    assert_eq!(
        (found.u.shape(), found.vh.shape()),
        (&[2, 3, 2][..], &[2, 2, 3][..])
    );
    assert_eq!(found.s.to_vec()?, [2.0, 1.0, 4.0, 0.0]);
    assert_eq!(found.vh.select(0, 1)?.select(0, 1)?.to_vec()?, [0.0; 3]);
    assert_eq!(found.discarded_weights, [0.0, found.discarded_weight]);
    assert!((found.discarded_weight - 1.0 / 65.0).abs() < 1e-16);
    Ok(())
}
