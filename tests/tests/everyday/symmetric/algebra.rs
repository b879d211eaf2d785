//! Blocks, conversions, legs and einsums.

use rand::RngExt;
use rand::seq::SliceRandom;
use tensor_ops::symmetric::{Direction, Leg, SymmetricTensor};
use tensor_ops::{Device, Einsum, Element, Objective, Order, Result, Tensor, dot, einsum};

use super::{Draw, SMALL, assert_same, each_type, leg};

crate::on_every_device!(
    blocks_are_those_that_the_charges_allow,
    legs_and_vectors_match_dense_ones,
    networks_match_dense_ones,
    heavy_large_blocks_match_dense_ones,
    plans_replay_and_their_launches_do_not_grow,
    the_order_follows_the_blocks,
    copies_keep_every_value,
);

fn blocks<T: Element>(draw: &mut Draw<'_>) -> Result<()> {
    let count = draw.random.random_range(1..5);
    let (legs, total) = (draw.legs(count, SMALL), draw.charge());
    let value = |charges: &[i32], at: &[usize]| {
        let number = charges
            .iter()
            .copied()
            .chain(at.iter().map(|&at| at as i32))
            .fold(1, |hash, part| (7 * hash + part) % 1009);
        T::from_complex(f64::from(number).into())
    };
    let mut a = SymmetricTensor::from_fn(draw.device, legs.clone(), total, |charges, at| {
        value(
            &Vec::from_iter(charges.iter().flat_map(|charge| charge.values().to_vec())),
            at,
        )
    })?;
    let places = Vec::from_iter(legs.iter().map(|leg| {
        Vec::from_iter(
            leg.sectors()
                .iter()
                .flat_map(|&(charge, extent)| (0..extent).map(move |at| (charge, at))),
        )
    }));
    let dense = Tensor::from_fn(draw.device, a.shape(), |at| {
        let own = || places.iter().zip(at).map(|(places, &at)| places[at]);
        let is_allowed = draw
            .symmetry
            .moduli()
            .iter()
            .enumerate()
            .all(|(factor, &modulus)| {
                let signed = own().zip(&legs).map(|(place, leg)| {
                    place.0.values()[factor]
                        * if leg.direction() == Direction::Out {
                            1
                        } else {
                            -1
                        }
                });
                let rest = signed.sum::<i32>() - total.values()[factor];
                rest.checked_rem(modulus).unwrap_or(rest) == 0
            });
        let charges = Vec::from_iter(own().flat_map(|place| place.0.values().to_vec()));
        if is_allowed {
            value(&charges, &Vec::from_iter(own().map(|place| place.1)))
        } else {
            T::from_complex(0.0.into())
        }
    })?;
    assert_eq!(a.to_dense()?.to_vec()?, dense.to_vec()?, "{a}");
    let backwards = dense.reverse(0)?.to_tensor()?;
    let again = SymmetricTensor::from_dense(backwards.reverse(0)?, legs, total)?;
    assert_eq!(again.values().to_vec()?, a.values().to_vec()?);
    for (charges, block) in again.blocks() {
        assert_eq!(a.block(charges.clone())?.to_vec()?, block.to_vec()?);
        a.block_mut(charges)?.update(|own| own - &block)?;
    }
    assert_eq!(a.norm()?.item()?.to_complex().re, 0.0);
    Ok(())
}

fn blocks_are_those_that_the_charges_allow(device: &Device) -> Result<()> {
    each_type!(blocks, device, 84)
}

fn legs_and_vectors<T: Element>(draw: &mut Draw<'_>) -> Result<()> {
    let mut legs = draw.legs(3, SMALL);
    legs.insert(2, legs[0].dual());
    let a = draw.tensor::<T>(&legs)?;
    let b = SymmetricTensor::<T>::random_uniform(draw.device, legs.clone(), a.charge(), 5)?;
    let (x, y, mut axes) = (a.to_dense()?, b.to_dense()?, [0, 1, 2, 3]);
    axes.shuffle(&mut draw.random);
    assert_same(
        &a.permute(axes)?.to_dense()?,
        &x.permute(axes)?.to_tensor()?,
        &a,
    );
    assert_same(&a.conj()?.to_dense()?, &x.conj().to_tensor()?, &a);
    assert_same(&a.trace(2, 0)?.to_dense()?, &einsum("abac->bc", [&x])?, &a);
    assert_same(
        &a.add(&b)?.subtract(&a.scale(3.0)?)?.to_dense()?,
        &(&y - &x * 2.0).eval()?,
        &a,
    );
    assert_same(&a.dot(&b)?, &dot(&x, &y)?, &a);
    assert_same(
        &einsum("abcd,abcd->", (a.conj()?, &b))?.to_dense()?,
        &dot(&x, &y)?,
        &a,
    );
    assert_same(&a.norm()?, &tensor_ops::norm(&x)?, &a);
    let factors = Tensor::<T::Real>::random_normal(draw.device, [legs[1].extent()], 1)?;
    assert_same(
        &a.scale_leg(1, &factors)?.to_dense()?,
        &einsum("abcd,b->abcd", [&x, &factors.cast().eval()?])?,
        &a,
    );
    let mut sum = b.to_device(draw.device)?;
    sum.axpy(0.5, &a)?;
    assert_same(&sum.to_dense()?, &(&y + &x * 0.5).eval()?, &a);

    // Fusing keeps every product, and splitting undoes it.
    let cut = draw.random.random_range(0..5);
    let (fused, permuted) = (a.fuse([&axes[..cut], &axes[cut..]])?, a.permute(axes)?);
    let (rows, columns) = permuted.legs().split_at(cut);
    assert_eq!(
        fused.split(1, columns)?.split(0, rows)?.values().to_vec()?,
        permuted.values().to_vec()?
    );
    let gram = einsum(
        "xab,yab->xy",
        [
            a.fuse([&[1][..], &[0, 3], &[2]])?.conj()?,
            b.fuse([&[1][..], &[0, 3], &[2]])?,
        ],
    )?;
    assert_same(
        &gram.to_dense()?,
        &einsum("axbc,aybc->xy", (x.conj(), &y))?,
        &a,
    );
    assert_eq!(
        Leg::fused(&[legs[1].dual(), legs[3].dual()])?,
        a.fuse([[1, 3], [0, 2]])?.legs()[0].dual()
    );
    Ok(())
}

fn legs_and_vectors_match_dense_ones(device: &Device) -> Result<()> {
    each_type!(legs_and_vectors, device, 84)
}

fn compare<T: Element>(draw: &mut Draw<'_>, einsum: &Einsum, legs: &[Vec<Leg>]) -> Result<()> {
    let operands = legs
        .iter()
        .map(|legs| draw.tensor::<T>(legs))
        .collect::<Result<Vec<_>>>()?;
    let dense = operands
        .iter()
        .map(SymmetricTensor::to_dense)
        .collect::<Result<Vec<_>>>()?;
    assert_same(
        &einsum.run(&operands)?.to_dense()?,
        &einsum.run(&dense)?,
        (einsum, legs),
    );
    Ok(())
}

/// Labels join any two legs, of one operand too, so there are traces and outer products.
fn network<T: Element>(draw: &mut Draw<'_>) -> Result<()> {
    let count = if draw.random.random_ratio(1, 8) {
        10
    } else {
        draw.random.random_range(1..5)
    };
    let (mut terms, mut output) = (vec![Vec::new(); count], Vec::new());
    for label in 0..count + draw.random.random_range(0..4) {
        let (leg, other) = (
            draw.leg(if count > 4 { &[1, 1, 2] } else { SMALL }),
            draw.random.random_range(0..count),
        );
        terms[label % count].push((label, leg.clone()));
        match output.len() < 4 && draw.random.random_ratio(1, 3) {
            true => output.push(label),
            false => terms[other].push((label, leg.dual())),
        }
    }
    output.shuffle(&mut draw.random);
    terms
        .iter_mut()
        .for_each(|term| term.shuffle(&mut draw.random));
    let (labels, legs): (Vec<Vec<_>>, Vec<Vec<_>>) = terms
        .into_iter()
        .map(|term| term.into_iter().unzip())
        .unzip();
    compare::<T>(draw, &Einsum::from_labels(labels, Some(&output))?, &legs)
}

fn networks_match_dense_ones(device: &Device) -> Result<()> {
    each_type!(network, device, 400)
}

/// These take the tiled product in each of its layouts, permutations around it, and sums in parts.
fn large<T: Element>(draw: &mut Draw<'_>) -> Result<()> {
    for expression in [
        "ab,bc->ac",
        "ba,cb->ca",
        "awb,bsc->sawc",
        "awb,cwb->ac",
        "wab,bcw->ca",
        "ab,ba->",
        "asb,atb->st",
        "awaw->",
        "asb,wst,tbc->cwa",
    ] {
        let mut known = std::collections::BTreeMap::<char, Leg>::new();
        let mut leg = |label: char| {
            let new = draw.leg(if label < 'm' {
                &[1, 20, 33, 70, 131]
            } else {
                &[1, 2, 3]
            });
            known
                .entry(label)
                .and_modify(|own| *own = own.dual())
                .or_insert(new)
                .clone()
        };
        let terms = expression.split("->").next().unwrap().split(',');
        let legs = Vec::from_iter(terms.map(|term| term.chars().map(&mut leg).collect()));
        compare::<T>(draw, &Einsum::new(expression)?, &legs)?;
    }
    Ok(())
}

fn heavy_large_blocks_match_dense_ones(device: &Device) -> Result<()> {
    each_type!(large, device, if device.is_cpu() { 8 } else { 56 })
}

fn plans_replay_and_their_launches_do_not_grow(device: &Device) -> Result<()> {
    let (mut launches, einsum) = (Vec::new(), Einsum::new("asb,bc,st->cta")?);
    for sectors in [3, 60] {
        let (bond, spin) = (
            leg(&Vec::from_iter((0..sectors).map(|charge| (charge, 40)))),
            leg(&[(0, 2), (1, 1)]),
        );
        let random = |legs: &[Leg], seed| {
            SymmetricTensor::<f64>::random_normal(device, legs.to_vec(), 0, seed)
        };
        let (mut a, b) = (
            random(&[bond.clone(), spin.clone(), bond.dual()], 1)?,
            random(&[bond.clone(), bond.dual()], 2)?,
        );
        let c = random(&[spin.dual(), spin], 3)?;
        let mut plan = einsum.plan([&a, &b, &c])?;
        let mut out = plan.run([&a, &b, &c])?;
        for _ in 0..3 {
            a.values_mut().update(|own| own * 2.0)?;
            plan.run_into((&a, &b, &c), &mut out)?;
            assert_eq!(
                out.values().to_vec()?,
                einsum.run([&a, &b, &c])?.values().to_vec()?
            );
        }
        let (once, before) = (out.to_device(device)?, device.cache_statistics().hits);
        einsum.run_into([&a, &b, &c], &mut out)?;
        assert!(device.cache_statistics().hits > before);
        einsum.run_scaled_into(2.0, [&a, &b, &c], 1.0, &mut out)?;
        plan.run_scaled_into(1.0, [&a, &b, &c], -1.0, &mut out)?;
        assert_same(out.values(), &(once.values() * -2.0).eval()?, &plan);
        launches.push(plan.launches());
    }
    assert!(
        launches[0] <= 4 && launches[0] == launches[1],
        "{launches:?}"
    );
    Ok(())
}

fn the_order_follows_the_blocks(device: &Device) -> Result<()> {
    // The first leg is the longer one, but only its small sector meets the others.
    let legs = [
        leg(&[(0, 2), (9, 900)]),
        leg(&[(0, 30)]),
        leg(&[(0, 30)]),
        leg(&[(0, 40)]),
    ];
    let chain = legs
        .windows(2)
        .map(|pair| SymmetricTensor::<f32>::zeros(device, [pair[0].clone(), pair[1].dual()], 0));
    let (chain, einsum) = (
        chain.collect::<Result<Vec<_>>>()?,
        Einsum::new("ab,bc,cd->ad")?.objective(Objective::Flops),
    );
    let dense = chain
        .iter()
        .map(SymmetricTensor::to_dense)
        .collect::<Result<Vec<_>>>()?;
    let (plan, by_extents) = (einsum.plan(&chain)?, einsum.plan(&dense)?.path());
    assert_eq!(
        (plan.path(), plan.flops()),
        (vec![vec![0, 1], vec![0, 1]], 2.0 * 2.0 * 30.0 * 70.0)
    );
    assert_eq!(
        einsum.order(Order::Path(by_extents)).plan(&chain)?.flops(),
        2.0 * 32.0 * 30.0 * 40.0
    );
    Ok(())
}

fn copies_keep_every_value(device: &Device) -> Result<()> {
    let (own, values) = (
        leg(&[(1, 1), (0, 2)]),
        [f64::NAN, -0.0, f64::INFINITY, 5e-324, -1e308],
    );
    let a = SymmetricTensor::<f64>::zeros(device, [own.clone(), own.dual()], 0)?
        .with_values(Tensor::from_slice(device, [5], &values)?)?;
    let back = SymmetricTensor::from_dense(
        a.permute([1, 0])?.to_dense()?.permute([1, 0])?,
        a.legs().to_vec(),
        0,
    )?;
    assert_eq!(
        format!("{:?}", back.values().to_vec()?),
        format!("{values:?}")
    );
    assert!(
        a.to_string().ends_with(
            "leg 1: In {1: 1, 0: 2}\nblock [1, 1]: shape [1, 1]\nblock [0, 0]: shape [2, 2]"
        ),
        "{a}"
    );
    Ok(())
}
