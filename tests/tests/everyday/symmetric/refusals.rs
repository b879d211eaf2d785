//! What does not fit a symmetry gets an error that names it.

use tensor_ops::symmetric::{Direction, Leg, SymmetricTensor, Symmetry, eigh};
use tensor_ops::{Device, Einsum, Error, Result, Tensor, einsum};

use super::leg;
use crate::assert_refused;

crate::on_every_device!(
    legs_that_do_not_match,
    elements_and_blocks_that_are_forbidden
);

fn legs_that_do_not_match(device: &Device) -> Result<()> {
    let own = leg(&[(0, 2), (1, 3)]);
    let square = |leg: &Leg| SymmetricTensor::<f64>::zeros(device, [leg.clone(), leg.dual()], 0);
    let a = square(&own)?;
    for (other, cause) in [
        (
            own.dual(),
            "label j cannot join leg 1 of operand 0 to leg 0 of operand 1: both point In",
        ),
        (leg(&[(0, 2)]), "the second lacks charge 1"),
        (leg(&[(0, 2), (7, 1), (1, 3)]), "the first lacks charge 7"),
        (
            leg(&[(0, 2), (1, 4)]),
            "charge 1 has extent 3 in the first but 4 in the second",
        ),
        (
            leg(&[(1, 3), (0, 2)]),
            "charge 0 is sector 0 of the first but 1 of the second",
        ),
        (
            Leg::new(Symmetry::cyclic(2)?, Direction::Out, [(0, 2), (1, 3)])?,
            "operand 1 has Z2",
        ),
    ] {
        let b = square(&other)?;
        assert_refused(einsum("ij,jk->ik", [&a, &b]), cause);
        assert_refused(a.add(&b), "differ in leg 0");
        assert_refused(
            Einsum::new("ij->ji")?.plan([&a])?.run([&b]),
            "operand 0 and that of the plan differ in leg 0",
        );
        assert_refused(
            Einsum::new("ij->ij")?.run_into([&a], &mut square(&other)?),
            "the output and the result differ",
        );
        assert_refused(a.split(0, &[other]), "leg 0 ");
    }
    for expression in ["ij,jk->i", "ij,jk->ijk", "ij,jj->i", "ij,jk->iik"] {
        assert_refused(einsum(expression, [&a, &a]), "breaks the symmetry");
    }
    assert_refused(
        Einsum::new("ij,jk")?.memory_limit(8).run([&a, &a]),
        "memory limit of 8 bytes",
    );
    assert_refused(a.fuse([[0, 0]]), "[0, 0]");
    assert_refused(a.trace(0, 2), "no axis 2");
    assert_refused(
        a.scale_leg(0, Tensor::<f64>::zeros(device, [4])?),
        "shape [5]",
    );
    assert_refused(
        eigh(
            &SymmetricTensor::<f64>::zeros(device, [own.clone(), own], 0)?,
            [0],
        ),
        "leg 1 is the dual of leg 0",
    );
    Ok(())
}

fn elements_and_blocks_that_are_forbidden(device: &Device) -> Result<()> {
    let own = leg(&[(0, 2), (5, 0), (1, 3)]);
    let legs = [own.clone(), own.dual()];
    for bad in [1e-300, f64::NAN] {
        let dense = Tensor::from_fn(device, [5, 5], |at| {
            if at == [2, 1] {
                bad
            } else {
                f64::from(at[0] == at[1])
            }
        })?;
        let error = SymmetricTensor::from_dense(&dense, legs.clone(), 0).unwrap_err();
        assert!(matches!(&error, Error::ForbiddenElement { index, .. } if *index == [2, 1]));
        assert!(error.to_string().contains("its charges [1, 0]"), "{error}");
        assert_eq!(
            SymmetricTensor::project(&dense, legs.clone(), 0)?
                .trace(0, 1)?
                .item()?,
            5.0
        );
        assert_refused(
            SymmetricTensor::from_dense(&dense, legs.clone(), 40),
            "element [0, 0]",
        );
        assert_refused(
            SymmetricTensor::from_dense(&dense, [own.clone()], 0),
            "extents [5]",
        );
    }
    let a = SymmetricTensor::<f64>::zeros(device, legs.clone(), 0)?;
    assert_eq!(a.block([5, 5])?.shape(), [0, 0]);
    assert_refused(a.block([0, 1]), "forbidden");
    assert_refused(a.block([0, 2]), "leg 1 lacks charge 2");
    assert_refused(a.block([0]), "each of the 2 legs");
    assert_refused(
        SymmetricTensor::<i64>::zeros(device, legs.clone(), 0),
        "not i64",
    );
    assert_refused(
        SymmetricTensor::<f64>::zeros(device, legs, [0, 0]),
        "1 integer",
    );
    Ok(())
}

#[test]
fn limits_are_refused_quickly() -> Result<()> {
    let zeros = |legs: Vec<Leg>| SymmetricTensor::<f32>::zeros(&Device::cpu(), legs, 0);
    assert_refused(
        zeros(vec![leg(&[(1, 1), (-1, 1)]); 60]),
        "blocks, which is the limit",
    );
    assert_refused(zeros(vec![leg(&[(0, 1)]); 65]), "65 legs");
    assert_refused(
        zeros(vec![leg(&[(0, 1 << 40)]); 3]),
        "elements, which is the limit",
    );
    assert_refused(
        Leg::new(Symmetry::U1, Direction::In, [(i32::MIN, 1)]),
        "past the limit",
    );
    assert_refused(
        Leg::new(Symmetry::U1, Direction::In, [(0, usize::MAX), (1, 1)]),
        "too large",
    );
    assert_refused(
        Leg::new(Symmetry::cyclic(3)?, Direction::In, [(2, 1), (-1, 1)]),
        "charge 2 twice",
    );
    assert_refused(Symmetry::new(&[0; 9]), "from 1 to 8 factors");
    assert_refused(Symmetry::cyclic(-2), "modulus");
    Ok(())
}
