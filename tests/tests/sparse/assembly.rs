//! Matrices from tensors of triplets, and equal patterns.

use rand::RngExt;
use tensor_ops::{Assembly, Complex32, Element, Error, SparseMatrix, Tensor, bf16};

use crate::{Target, fails};

crate::on_targets!(gpu = Auto: [assembly_on_the_device_matches_the_host, bad_triplets_are_named, equal_patterns_share_plans]);

fn compare<T: Element>(target: &mut Target, shape: [usize; 2], count: usize) {
    let [rows, columns] = shape.map(|extent| {
        Vec::from_iter((0..count).map(|_| target.random.random_range(0..extent as i32)))
    });
    let assembly = Assembly::new(shape, target.vector(&rows), target.vector(&columns)).unwrap();
    let mut a = assembly.matrix(target.dense::<T>(&[count])).unwrap();
    let values = Vec::from_iter((0..count).map(|_| target.number::<T>()));
    assembly.refill_from_slice(&mut a, &values).unwrap();
    let triplets =
        Vec::from_iter((0..count).map(|at| (rows[at] as usize, columns[at] as usize, values[at])));
    assert!(
        a.triplets()
            .unwrap()
            .eq(target.matrix(shape, &triplets).triplets().unwrap()),
        "{assembly:?}"
    );
}

fn assembly_on_the_device_matches_the_host(target: &mut Target) {
    compare::<f64>(target, [0, 0], 0);
    compare::<f64>(target, [3, 0], 0);
    compare::<f64>(target, [1, 1], 5000);
    compare::<f32>(target, [300, 70], 30_000);
    compare::<Complex32>(target, [5000, 2_000_000_000], 900);
    compare::<bf16>(target, [9, 9], 100);
}

fn bad_triplets_are_named(target: &mut Target) {
    let (rows, values) = (
        target.vector(&[0_i64, 1, 1]),
        target.vector(&[1.0, 1e308, 1e308]),
    );
    for bad in [-1, 2, i64::MAX] {
        let outcome = SparseMatrix::from_coo([2, 2], &rows, target.vector(&[0, bad, bad]), &values);
        assert!(matches!(
            outcome,
            Err(Error::EntryOutOfRange { entry: 1, .. })
        ));
        fails(outcome, &format!("row 1 and column {bad}"));
    }
    let assembly = Assembly::new([2, 2], &rows, &rows).unwrap();
    assert!(matches!(
        assembly.matrix(&values),
        Err(Error::SumOverflow {
            row: 1,
            column: 1,
            ..
        })
    ));
    assert!(
        assembly
            .matrix(target.vector(&[1.0, f64::NAN, 1.0]))
            .unwrap()
            .values()
            .to_vec()
            .unwrap()[1]
            .is_nan()
    );
    fails(
        assembly.matrix(target.vector(&[1.0])),
        "there are 3 triplets",
    );
    fails(
        assembly.refill(&mut target.matrix([2, 2], &[(0, 1, 1.0)]), &values),
        "at other places",
    );
    fails(Assembly::new([2, 2], &values, &values), "integers");
    fails(Assembly::new([2, usize::MAX], &rows, &rows), "limit");
}

fn equal_patterns_share_plans(target: &mut Target) {
    // The last differs in one place, which the sample of a fingerprint does not read.
    let [a, b, other] = [(1.0, 1), (2.0, 1), (1.0, 0)].map(|(value, column)| {
        target.matrix(
            [999; 2],
            &Vec::from_iter((0..999).map(|row| (row, if row == 1 { column } else { row }, value))),
        )
    });
    let x = Tensor::full(&target.device, [999], 1.0).unwrap();
    let mut plan = target.einsum("ij,j->").plan((&a, &x)).unwrap();
    assert_eq!(plan.run((&b, &x)).unwrap().item().unwrap(), 1998.0);
    assert_eq!(
        plan.run((b.transpose().unwrap(), &x))
            .unwrap()
            .item()
            .unwrap(),
        1998.0
    );
    fails(plan.run((&other, &x)), "at other places");
}
