//! Decompositions by sector.

use rand::RngExt;
use tensor_ops::linalg::{self, Absorb, Truncation};
use tensor_ops::symmetric::{SymmetricTensor, eigh, qr, svd, truncated_eigh};
use tensor_ops::{Device, Element, Result, Tensor, einsum};

use super::{Draw, SMALL, assert_same, each_type, leg};

crate::on_every_device!(
    heavy_factors_match_dense_ones,
    one_truncation_spans_the_sectors
);

/// The dense matrix with the first `rows` legs as its rows.
fn matrix<T: Element>(a: &SymmetricTensor<T>, rows: usize) -> Result<Tensor<T>> {
    let shape = a.shape();
    a.to_dense()?
        .reshape([&shape[..rows], &shape[rows..]].map(|extents| extents.iter().product()))
}

fn assert_isometry<T: Element>(u: &Tensor<T>, context: &SymmetricTensor<T>) -> Result<()> {
    assert_same(
        &einsum("ki,kj->ij", (u.conj(), u))?,
        &Tensor::identity(u.device(), u.shape()[1])?,
        context.legs(),
    );
    Ok(())
}

fn sorted<T: Element>(values: &Tensor<T>, len: usize, descending: bool) -> Result<Tensor<T>> {
    values
        .pad([[0, len - values.len()]], T::from_complex(0.0.into()))?
        .sort(0, descending)
}

fn factors<T: Element>(draw: &mut Draw<'_>, extents: &[usize]) -> Result<()> {
    let legs = [draw.leg(extents), draw.leg(&[1, 1, 2]), draw.leg(extents)];
    let mut a = draw.tensor::<T>(&legs)?;
    if draw.random.random() {
        // Most of its rank is lost, so many vectors belong to no value.
        let kept = Tensor::from_fn(draw.device, [legs[2].extent()], |at| {
            f32::from(at[0] % 3 == 0)
        })?;
        a = a.scale_leg(2, &kept)?;
    }
    let rows = [&[1, 0][..], &[2], &[], &[2, 0, 1], &[0, 1], &[0]][draw
        .random
        .random_range(0..if extents == SMALL { 6 } else { 2 })];
    let order = [
        rows,
        &Vec::from_iter((0..3).filter(|axis| !rows.contains(axis))),
    ]
    .concat();
    let (whole, count) = (matrix(&a.permute(order)?, rows.len())?, rows.len());

    let split = qr(&a, rows)?;
    assert_same(
        &matrix(&split.q, count)?.matmul(matrix(&split.r, 1)?)?,
        &whole,
        a.legs(),
    );
    assert_isometry(&matrix(&split.q, count)?, &a)?;
    assert_eq!(split.q.legs()[count].dual(), split.r.legs()[0]);

    let split = svd(&a, rows, Truncation::NONE)?;
    let (u, vh, values) = (
        matrix(&split.u, count)?,
        matrix(&split.vh, 1)?,
        linalg::svdvals(&whole, [0])?,
    );
    assert_same(
        &u.matmul(matrix(&split.vh.scale_leg(0, &split.s)?, 1)?)?,
        &whole,
        a.legs(),
    );
    assert_same(&sorted(&split.s, values.len(), true)?, &values, a.legs());
    assert_isometry(&u, &a)?;
    assert_isometry(&vh.permute([1, 0])?.to_tensor()?, &a)?;

    let other = draw.tensor::<T>(&legs)?;
    let gram = |own: &SymmetricTensor<T>| einsum("asc,btc->asbt", [own, &own.conj()?]);
    let hermitian = gram(&a)?.subtract(&gram(&other)?)?;
    let (whole, pairs) = (matrix(&hermitian, 2)?, eigh(&hermitian, [0, 1])?);
    let (vectors, images) = (
        matrix(&pairs.vectors, 2)?,
        matrix(&pairs.vectors.scale_leg(2, &pairs.values)?, 2)?,
    );
    assert_same(&whole.matmul(&vectors)?, &images, a.legs());
    assert_same(
        &pairs.values.sort(0, false)?,
        &linalg::eigvalsh(&whole, [0])?,
        a.legs(),
    );
    assert_isometry(&vectors, &a)?;
    let split = truncated_eigh(&hermitian, [0, 1], Truncation::NONE.absorb(Absorb::Both))?;
    assert_same(
        &matrix(&einsum("ask,kbt->asbt", [&split.u, &split.vh])?, 2)?,
        &whole,
        a.legs(),
    );
    Ok(())
}

fn heavy_factors_match_dense_ones(device: &Device) -> Result<()> {
    each_type!(factors, device, 112, SMALL)?;
    each_type!(
        factors,
        device,
        if device.is_cpu() { 7 } else { 28 },
        &[1, 9, 30, 50, 70]
    )
}

fn one_truncation_spans_the_sectors(device: &Device) -> Result<()> {
    let own = leg(&[(0, 2), (1, 2), (2, 1)]);
    for scale in [1.0, 1e-200, 1e200] {
        let diagonal = [[1.0, 5.0], [4.0, 3.0], [0.5, 0.0]];
        let a = SymmetricTensor::from_fn(device, [own.clone(), own.dual()], 0, |charges, at| {
            scale * f64::from(at[0] == at[1]) * diagonal[charges[0].values()[0] as usize][at[0]]
        })?;
        let keep = Truncation::NONE.max_rank(3).renormalize();
        let (split, dense) = (
            svd(&a, [0], keep.absorb(Absorb::Left))?,
            linalg::svd(a.to_dense()?, [0], keep)?,
        );
        assert_eq!(split.vh.legs()[0], leg(&[(0, 1), (1, 2)]));
        assert_same(&split.s, &dense.s, scale);
        assert!((split.discarded_weight - 1.25 / 51.25).abs() < 1e-15);
        let product = einsum("ik,k,kj->ij", [&dense.u, &dense.s, &dense.vh])?;
        assert_same(
            &einsum("ik,kj->ij", [split.u, split.vh])?.to_dense()?,
            &product,
            scale,
        );
        crate::assert_refused(
            svd(&a.scale(f64::NAN)?, [0], keep),
            "in the sectors [0, 1, 2]",
        );
    }
    Ok(())
}
