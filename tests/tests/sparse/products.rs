//! Einsums with sparse operands, against the same einsums on dense copies on the CPU.

use std::time::Duration;

use tensor_ops::{
    AsOperand, Complex32, Complex64, Device, Element, Operand, Order, Route, SparseMatrix, Tensor,
    einsum, f16,
};

use tensor_ops_tests::log;

use crate::{Target, fails};

crate::on_targets!(gpu_generated = Generated, gpu_cusparse = Cutensor: [
    kernels_in_every_type,
    heavy_expressions,
    heavy_empty_and_unit_extents,
    any_view_with_scaling,
    plans_see_new_values_and_allocate_nothing,
    heavy_tuned_plans_are_right,
    heavy_deterministic_products_repeat,
    what_is_not_sparse_is_refused,
    the_order_counts_entries,
]);

/// An expression in which a capital marks the first label of a sparse operand.
const EXPRESSIONS: [&str; 33] = [
    "Ij,j->i",
    "Ij,i->j",
    "Ij,kj->ki",
    "ki,Ij->kj",
    "Ij,jkl->lik",
    "Ij,jk,kl->il",
    "Ij,jk,Kl->il",
    "Ij,jk->",
    "Ij,i,j->",
    "Ij->ji",
    "Ij->i",
    "Ij->j",
    "Ij->",
    "Ii->i",
    "Ii->",
    "Ij,i->ij",
    "Ij,j->ji",
    "Ij,->ij",
    "Ij,ji->ij",
    "Ij,ij->i",
    "Ij,ij->",
    "Ij,ijk->ik",
    "Ij,Ij->ij",
    "Ij,Ji->i",
    "Ij,Jk->ki",
    "Ij,Jk->i",
    "Ij,Kj,k->i",
    "Ij,j,Jk->ik",
    "Ij,Jk,Kl->il",
    "ik,jk,Ij->ji",
    "Ij,ikl,ljk->ij",
    "Ij,ik,jk->",
    "Ij,ik,jk,jl->il",
];

/// Gives the extent of each label.
type Extents = fn(char) -> usize;

/// Says how the result differs, if it does.
fn check<T: Element>(
    on: &mut Target,
    marked: &str,
    extent: Extents,
    density: f64,
    order: Order,
) -> Option<String> {
    let (mut sparse, mut dense) = (Vec::new(), Vec::new());
    for term in marked.split("->").next().unwrap().split(',') {
        let shape: Vec<usize> = term.to_lowercase().chars().map(extent).collect();
        let matrix = term
            .starts_with(char::is_uppercase)
            .then(|| on.sparse::<T>([shape[0], shape[1]], density));
        dense.push(
            matrix
                .as_ref()
                .map_or_else(|| on.dense(&shape), |own| own.to_dense().unwrap()),
        );
        sparse.push(matrix);
    }
    let pairs = sparse.iter().zip(&dense);
    let operands: Vec<Operand<'_, T>> = pairs
        .map(|(own, dense)| {
            own.as_ref()
                .map_or(dense.as_operand(), |own| own.as_operand())
        })
        .collect();
    let expression = marked.to_lowercase();
    let found = on
        .einsum(&expression)
        .order(order)
        .plan(&operands)
        .and_then(|mut plan| match plan.has_sparse_result() {
            true => plan.run_sparse(&operands)?.to_dense()?.to_vec(),
            false => plan.run(&operands)?.to_vec(),
        });
    let copies: Vec<_> = dense
        .iter()
        .map(|tensor| tensor.to_device(&Device::cpu()).unwrap())
        .collect();
    match found {
        Ok(found) if found == einsum(&expression, copies).unwrap().to_vec().unwrap() => None,
        Ok(_) => Some(format!(
            "{marked} in {} at density {density} is wrong",
            T::DTYPE
        )),
        Err(error) => Some(format!(
            "{marked} in {} at density {density}: {error}",
            T::DTYPE
        )),
    }
}

#[track_caller]
fn assert_none(failures: impl IntoIterator<Item = Option<String>>) {
    let failures: Vec<String> = failures.into_iter().flatten().collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn kernels_in_every_type(on: &mut Target) {
    // Row 1 is long enough to be cut into pieces.
    let extent = |label| match label {
        'i' => 70,
        'j' => 600,
        _ => 6,
    };
    let mut failures = Vec::new();
    for marked in ["Ij,j->i", "Ij,jk->ik", "Ij,ik,jk->ij", "Ij,Jk->ik"] {
        failures.push(check::<f64>(on, marked, extent, 0.02, Order::Auto));
        failures.push(check::<Complex32>(on, marked, extent, 0.02, Order::Auto));
    }
    failures.push(check::<f16>(on, "Ij,jk->ik", extent, 0.02, Order::Auto));
    failures.push(check::<f32>(on, "Ij,j->i", extent, 0.02, Order::Auto));
    assert_none(failures);
}

fn heavy_expressions(on: &mut Target) {
    let extent = |label| label as usize - 'i' as usize + 5;
    let mut failures = EXPRESSIONS
        .map(|marked| check::<Complex64>(on, marked, extent, 0.3, Order::Auto))
        .to_vec();
    if on.device.is_cpu() {
        failures
            .extend(EXPRESSIONS.map(|marked| check::<f32>(on, marked, extent, 0.3, Order::Greedy)));
        failures.push(check::<f64>(
            on,
            "Ij,jk->ik",
            |label| if label == 'k' { 37 } else { 400 },
            0.1,
            Order::Auto,
        ));
    }
    assert_none(failures);
}

fn heavy_empty_and_unit_extents(on: &mut Target) {
    let extents: [(Extents, f64); 7] = [
        (|_| 3, 0.0),
        (|label| usize::from(label != 'j') * 3, 0.5),
        (|label| usize::from(label != 'k') * 3, 0.5),
        (|_| 1, 1.0),
        (|label| if label == 'i' { 1 } else { 3 }, 0.7),
        (|label| if label == 'j' { 1 } else { 3 }, 0.7),
        (|label| if label == 'k' { 1 } else { 3 }, 0.7),
    ];
    let some = if on.device.is_cpu() {
        &EXPRESSIONS[..]
    } else {
        &["Ij,j->i", "Ij,jk->ik", "Ij,ik,jk->ij", "Ij,Jk->ik"]
    };
    let cases = extents
        .into_iter()
        .flat_map(|case| some.iter().map(move |marked| (marked, case)));
    assert_none(
        cases.map(|(marked, (extent, density))| {
            check::<f64>(on, marked, extent, density, Order::Auto)
        }),
    );
}

fn any_view_with_scaling(on: &mut Target) {
    let identity = on.matrix([3, 3], &[(0, 0, 1.0), (1, 1, 1.0), (2, 2, 1.0)]);
    let (x, mut y) = (on.vector(&[0.0, 1.0, 2.0, 3.0]), on.vector(&[f64::NAN; 4]));
    let x = x.view().slice(0, 1.., 1).unwrap();
    let (operands, out) = (
        [identity.as_operand(), x.as_operand()],
        y.view_mut().slice(0, 1.., 1).unwrap(),
    );
    on.einsum("ij,j->i").run_into(operands, out).unwrap();
    assert_eq!(y.to_vec().unwrap()[1..], [1.0, 2.0, 3.0]);

    let (a, b) = (
        on.sparse::<Complex64>([5, 4], 0.5),
        on.dense::<Complex64>(&[8, 4]),
    );
    let (dense, start) = (a.to_dense().unwrap(), on.dense::<Complex64>(&[5, 4]));
    let views = [
        b.view().slice(0, 4.., 1).unwrap(),
        b.view().slice(0, .., 2).unwrap().reverse(1).unwrap().conj(),
        b.as_strided([4, 4], [0, 1], 0).unwrap(),
        b.as_strided([4, 4], [1, 0], 0).unwrap(),
    ];
    for (index, view) in views.iter().enumerate() {
        let [sparse, dense] = [a.as_operand(), dense.as_operand()].map(|a| {
            let mut result = start.to_device(&on.device).unwrap();
            let out = if index == 1 {
                result.view_mut().reverse(0).unwrap()
            } else {
                result.view_mut()
            };
            on.einsum("ij,jk->ik")
                .run_scaled_into(Complex64::I, [a, view.as_operand()], 2.0.into(), out)
                .unwrap();
            result.to_vec().unwrap()
        });
        assert_eq!(sparse, dense, "{view:?}");
    }
}

fn plans_see_new_values_and_allocate_nothing(on: &mut Target) {
    let mut a = on.matrix([2, 2], &[(1, 0, 3.0), (0, 1, 1.0), (1, 1, 2.0)]);
    let (x, mut y) = (on.vector(&[1.0, 1.0]), on.vector(&[0.0; 2]));
    let mut plan = on
        .einsum("ij,jk,kl,l->i")
        .plan([
            a.as_operand(),
            a.as_operand(),
            a.as_operand(),
            x.as_operand(),
        ])
        .unwrap();
    let mut squaring = on.einsum("ij,jk->ik").plan([&a, &a]).unwrap();
    let mut square = squaring.run_sparse([&a, &a]).unwrap();
    for scale in [1.0, 2.0, 3.0] {
        a.set_values(&[scale, 3.0 * scale, 2.0 * scale]).unwrap();
        let operands = [
            a.as_operand(),
            a.as_operand(),
            a.as_operand(),
            x.as_operand(),
        ];
        let allocations = allocation_counter::measure(|| {
            plan.run_into(&operands, &mut y).unwrap();
            squaring.run_sparse_into([&a, &a], &mut square).unwrap();
        });
        assert!(allocations.count_total == 0 || scale == 1.0);
        assert_eq!(
            y.to_vec().unwrap(),
            [13.0, 41.0].map(|y| y * scale * scale * scale)
        );
        assert_eq!(
            square.values().to_vec().unwrap(),
            [3.0, 2.0, 6.0, 7.0].map(|v| v * scale * scale)
        );
    }
    let other = on.matrix([2, 2], &[(0, 0, 1.0), (0, 1, 1.0), (1, 1, 1.0)]);
    fails(
        squaring.run_sparse([&a, &other]),
        "entries at other places than the plan",
    );
    fails(
        squaring.run_sparse_into([&a, &a], &mut a.transpose().unwrap()),
        "where the result does",
    );
}

fn heavy_tuned_plans_are_right(on: &mut Target) {
    let band: Vec<_> = (0..60_000)
        .map(|n| (n / 3, (n / 3 + n % 3) % 20_000, (n % 7) as f64))
        .collect();
    let mut a = on.matrix([20_000; 2], &band);
    for width in [1, 8] {
        let (x, einsum) = (on.dense::<f64>(&[20_000, width]), on.einsum("ij,jk->ik"));
        let mut plan = einsum
            .clone()
            .tune_for(Duration::from_secs(5))
            .plan([a.as_operand(), x.as_operand()])
            .unwrap();
        for _ in 0..2 {
            a.scale(2.0).unwrap();
            let operands = [a.as_operand(), x.as_operand()];
            let (cpu, found) = (Device::cpu(), plan.run(&operands).unwrap());
            let copies = (a.to_device(&cpu).unwrap(), x.to_device(&cpu).unwrap());
            let expected = einsum
                .run([copies.0.as_operand(), copies.1.as_operand()])
                .unwrap();
            assert!(
                found.to_vec().unwrap() == expected.to_vec().unwrap(),
                "{plan}"
            );
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tuning_tries_popular_columns() {
    let on = &mut Target::new(Device::cuda(0).unwrap(), Route::Generated);
    // Every other entry lies in one of 4,000 columns.
    let column = |n: usize| match n % 2 {
        0 => n / 2 % 4000,
        _ => 4000 + n * 7919 % 900_000,
    };
    let entries = (0..1_100_000).map(|n| (n / 50, column(n), (n % 7) as f64));
    let entries: Vec<_> = entries.collect();
    let (a, x) = (
        on.matrix([22_000, 904_000], &entries),
        on.dense::<f64>(&[904_000]),
    );
    let (values, mut expected) = (x.to_vec().unwrap(), vec![0.0; 22_000]);
    for (row, column, value) in entries {
        expected[row] += value * values[column];
    }
    let (einsum, mut plan) = (on.einsum("ij,j->i"), None);
    let operands = [a.as_operand(), x.as_operand()];
    let events = log::collect("tensor_ops::backend::cuda::sparse::tune", || {
        plan = Some(einsum.tune_for(Duration::ZERO).plan(&operands).unwrap());
    });
    assert!(plan.unwrap().run(&operands).unwrap().to_vec().unwrap() == expected);
    // A candidate is timed only if it agrees with the first.
    let timed = |(_, text): &&(_, String)| text.contains("timed") && text.contains("Popular");
    assert_eq!(events.iter().filter(timed).count(), 2, "{events:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_plans_sweep_the_columns_of_a_crowded_matrix() {
    let on = &mut Target::new(Device::cuda(0).unwrap(), Route::Generated);
    // Half the entries lie in 300 long rows, and in 4,000 columns.
    let place = |n: usize| match n % 2 {
        0 => (n / 2 % 300, n / 600 * 2 + n % 4 / 2),
        _ => (300 + n / 50, n * 7919 % 400_000),
    };
    let entry = |n| (place(n).0, place(n).1, (n % 7) as f64);
    let entries = Vec::from_iter((0..1_100_000).map(entry));
    let a = on.matrix([22_300, 400_000], &entries);
    let x = on.dense::<f64>(&[400_000, 12]);
    let (values, mut expected) = (x.to_vec().unwrap(), vec![0.0; 22_300 * 12]);
    for (row, column, value) in entries {
        for k in 0..12 {
            expected[12 * row + k] += value * values[12 * column + k];
        }
    }
    let operands = [a.as_operand(), x.as_operand()];
    let mut plan = on.einsum("ij,jk->ik").plan(&operands).unwrap();
    assert!(plan.to_string().contains("sweeping"), "{plan}");
    assert!(plan.run(&operands).unwrap().to_vec().unwrap() == expected);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_plans_for_a_grid_share_its_motifs() {
    let on = &mut Target::new(Device::cuda(0).unwrap(), Route::Generated);
    // Nine points on a grid, with coefficients that vary.
    let [height, width] = [701_usize, 613];
    let near = |at: usize, extent: usize| at.saturating_sub(1)..extent.min(at + 2);
    let mut entries = Vec::new();
    for row in 0..height * width {
        for y in near(row / width, height) {
            let columns = near(row % width, width).map(|x| y * width + x);
            entries.extend(columns.map(|column| (row, column, ((row + 3 * column) % 11) as f64)));
        }
    }
    let len = height * width;
    let (a, x) = (on.matrix([len, len], &entries), on.dense::<f64>(&[len]));
    let (values, mut expected) = (x.to_vec().unwrap(), vec![0.0; len]);
    for (row, column, value) in entries {
        expected[row] += value * values[column];
    }
    let operands = [a.as_operand(), x.as_operand()];
    // The plan that this call leaves in the cache has none.
    assert!(
        on.einsum("ij,j->i")
            .run(&operands)
            .unwrap()
            .to_vec()
            .unwrap()
            == expected
    );
    let mut plan = on.einsum("ij,j->i").plan(&operands).unwrap();
    assert!(plan.to_string().contains("motifs"), "{plan}");
    assert!(plan.run(&operands).unwrap().to_vec().unwrap() == expected);
}

fn heavy_deterministic_products_repeat(on: &mut Target) {
    let mut a = on.sparse::<f64>([1000, 1000], 0.25);
    a.set_values(&(0..a.nnz()).map(|n| (n as f64).sin()).collect::<Vec<_>>())
        .unwrap();
    for (expression, shape) in [("ij,jk->ik", &[1000, 2][..]), ("ji,j->i", &[1000])] {
        let (x, einsum) = (
            on.dense::<f64>(shape),
            on.einsum(expression).deterministic(true),
        );
        let run = || {
            einsum
                .run([a.as_operand(), x.as_operand()])
                .unwrap()
                .to_vec()
                .unwrap()
        };
        let first = run();
        assert!((1..50).all(|_| run() == first));
    }
}

fn what_is_not_sparse_is_refused(on: &mut Target) {
    let (a, x) = (on.sparse::<f64>([3, 3], 0.5), on.dense::<f64>(&[3, 3]));
    let (mixed, thin) = (
        [a.as_operand(), x.as_operand()],
        on.sparse::<f64>([3, 1], 1.0),
    );
    fails(on.einsum("ij,jk->ijk").run(&mixed), "more than two axes");
    fails(
        on.einsum("ij,jk->ijk").run([&a, &a]),
        "more than two labels",
    );
    fails(on.einsum("ij,kl->ijkl").run([&a, &a]), "share no label");
    fails(on.einsum("ij->ii").run([&a]), "repeated output label");
    fails(
        on.einsum("ij,jk->ik")
            .run([thin.as_operand(), x.as_operand()]),
        "would be broadcast",
    );
    fails(on.einsum("ij,ij->ij").run(&mixed), "use `run_sparse`");
    fails(
        on.einsum("ij,ij->ij")
            .run_into(&mixed, &mut on.dense::<f64>(&[3, 3])),
        "use `run_sparse`",
    );
    fails(on.einsum("ij,jk->ik").run_sparse(&mixed), "is dense");
    fails(
        on.einsum("ij,jk->ik")
            .run_into(&mixed, &mut on.dense::<f64>(&[3])),
        "has shape [3]",
    );

    let column = SparseMatrix::from_triplets(
        &on.device,
        [46_341, 1],
        (0..46_341).map(|row| (row, 0, 1.0)),
    )
    .unwrap();
    fails(
        on.einsum("ij,kj->ik").run_sparse([&column, &column]),
        "2147488281 entries",
    );
}

fn the_order_counts_entries(on: &mut Target) {
    let n = 1000;
    let identity = on.matrix([n, n], &(0..n).map(|at| (at, at, 1.0)).collect::<Vec<_>>());
    let zeros = |shape: [usize; 2]| Tensor::<f64>::zeros(&on.device, shape).unwrap();
    let (tall, wide) = (zeros([n, 4]), zeros([4, 100]));
    let path = |expression, last: &Tensor<f64>| {
        let plan = on
            .einsum(expression)
            .plan([identity.as_operand(), tall.as_operand(), last.as_operand()])
            .unwrap();
        (plan.path()[0].clone(), plan.scratch_bytes() < 16 * n * 8)
    };
    assert_eq!(path("ij,jk,kl->il", &wide), (vec![0, 1], true));
    assert_eq!(path("ij,ik,jk->ij", &tall), (vec![1, 2], true));

    // A dense matrix of this shape is applied last, to the narrower product of the others.
    let (tall, narrow) = (zeros([n, 9]), zeros([9, 8]));
    let short = on.matrix(
        [900, n],
        &(0..900).map(|at| (at, at, 1.0)).collect::<Vec<_>>(),
    );
    let first = |a: Operand<'_, f64>| {
        let einsum = on
            .einsum("ij,jk,kl->il")
            .objective(tensor_ops::Objective::Flops);
        einsum
            .plan([a, tall.as_operand(), narrow.as_operand()])
            .unwrap()
            .path()[0]
            .clone()
    };
    assert_eq!(
        [
            first(short.as_operand()),
            first(zeros([900, n]).as_operand())
        ],
        [[0, 1], [1, 2]]
    );
}

#[test]
fn long_sums_on_the_cpu_keep_their_digits() {
    const LEN: usize = 100_000;
    let on = Target::new(Device::cpu(), Route::Auto);
    let row = on.matrix([1, LEN], &Vec::from_iter((0..LEN).map(|j| (0, j, 0.1_f32))));
    let (one, x) = (
        on.matrix([1, 1], &[(0, 0, 0.1)]),
        Tensor::full(&on.device, [1, LEN], 1.0).unwrap(),
    );
    let tenths = row.to_dense().unwrap();
    let sampled = on.einsum("ij,ik,jk->ij").run_sparse([
        one.as_operand(),
        tenths.as_operand(),
        x.as_operand(),
    ]);
    let sums = [
        einsum("ij->i", [&row]).unwrap().to_vec().unwrap()[0],
        einsum("ij,kj->ik", [row.as_operand(), x.as_operand()])
            .unwrap()
            .to_vec()
            .unwrap()[0],
        10.0 * sampled.unwrap().values().to_vec().unwrap()[0],
    ];
    assert!(
        sums.iter().all(|sum| (sum / 1e4 - 1.0).abs() < 1e-5),
        "{sums:?}"
    );
}
