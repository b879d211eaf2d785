//! Sparse products as nodes of operation graphs.

use tensor_ops::graph::{Bindings, Graph, OperationKind, Options};
use tensor_ops::{AsOperand, Complex64, Einsum, UnaryOp, einsum};

use crate::{Target, fails};

crate::on_targets!(gpu_generated = Generated, gpu_auto = Auto: [
    a_replay_sees_new_inputs,
    computed_values_and_gradients,
    a_memory_limit_is_kept_without_slicing,
]);

fn a_replay_sees_new_inputs(on: &mut Target) {
    let (matrix, mut graph) = (on.matrix([1, 1], &[(0, 0, 2.0)]), Graph::new());
    let (a, x) = (
        graph.sparse_input("a", &matrix).unwrap(),
        graph.input("x", [1]).unwrap(),
    );
    let product = graph.matmul(a, x).unwrap();
    let positive = graph.unary(UnaryOp::Abs, product).unwrap();
    let y = graph.output("y", positive).unwrap();
    assert_eq!(graph.operations()[0].kind, OperationKind::SparseProduct);
    fails(graph.unary(UnaryOp::Abs, a), "`a` is sparse");

    let mut plan = graph
        .plan_with(&on.device, &Options::default().route(on.route))
        .unwrap();
    let (mut vector, mut out) = (on.vector(&[0.0]), on.vector(&[0.0]));
    for value in [3.0, 4.0] {
        vector.copy_from_slice(&[value]).unwrap();
        plan.run(
            Bindings::new()
                .input(a, &matrix)
                .input(x, &vector)
                .output(y, &mut out),
        )
        .unwrap();
        assert_eq!(out.to_vec().unwrap(), [2.0 * value]);
    }
    fails(
        plan.run(
            Bindings::new()
                .input(a, &vector)
                .input(x, &vector)
                .output(y, &mut out),
        ),
        "bound to a sparse matrix",
    );
}

fn computed_values_and_gradients(on: &mut Target) {
    let matrix = on.sparse::<Complex64>([6, 6], 0.4);
    let (features, weights) = (
        on.dense::<Complex64>(&[6, 3]),
        on.dense::<Complex64>(&[6, 3]),
    );
    let mut graph = Graph::new();
    let a = graph.sparse_input("a", &matrix).unwrap();
    let x = graph.input("x", [6, 3]).unwrap();
    let scores = graph
        .einsum(&Einsum::new("ij,ik,jk->ij").unwrap(), [a, x, x])
        .unwrap();
    let values = graph.values(scores).unwrap();
    let negated = graph.unary(UnaryOp::Negate, values).unwrap();
    let attention = graph.with_values(scores, negated).unwrap();
    let mixed = graph.matmul(attention, x).unwrap();
    let (y, mut out) = (
        graph.output("y", mixed).unwrap(),
        on.dense::<Complex64>(&[6, 3]),
    );
    let bindings = Bindings::new()
        .input(a, &matrix)
        .input(x, &features)
        .output(y, &mut out);
    graph.plan(&on.device).unwrap().run(bindings).unwrap();
    let dense = matrix.to_dense().unwrap();
    let expected = einsum("ij,ik,jk,jl->il", [&dense, &features, &features, &features]).unwrap();
    assert!(
        out.to_vec()
            .unwrap()
            .into_iter()
            .map(|z| -z)
            .eq(expected.to_vec().unwrap())
    );

    let gradient = |a, of| {
        Einsum::new("ij,jk->ik")
            .unwrap()
            .gradient([a, features.as_operand()], &weights, [of])
    };
    let [found, expected] = [matrix.as_operand(), dense.as_operand()]
        .map(|a| gradient(a, 1).unwrap()[0].to_vec().unwrap());
    assert_eq!(found, expected);
    let [entries, all] = [matrix.as_operand(), dense.as_operand()]
        .map(|a| gradient(a, 0).unwrap()[0].to_vec().unwrap());
    let sampled = matrix.triplets().unwrap().map(|(i, j, _)| all[i * 6 + j]);
    assert_eq!(entries, Vec::from_iter(sampled));

    let (row, square) = (on.dense::<Complex64>(&[1, 3]), on.dense(&[6, 6]));
    let vector = on.dense::<Complex64>(&[6]);
    for (expression, operand, cotangent) in [
        ("ij,jk->ik", &row, &weights),
        ("ij,jj->i", &square, &vector),
        ("ij,jk->i", &features, &vector),
    ] {
        let [found, expected] = [matrix.as_operand(), dense.as_operand()].map(|a| {
            let gradients =
                on.einsum(expression)
                    .gradient([a, operand.as_operand()], cotangent, [1]);
            gradients.unwrap()[0].to_vec().unwrap()
        });
        assert_eq!(found, expected, "{expression}");
    }
}

fn a_memory_limit_is_kept_without_slicing(on: &mut Target) {
    let (a, x) = (on.sparse::<f64>([64, 64], 0.2), on.dense(&[64, 64]));
    let plan = |limit| {
        let einsum = on.einsum("ij,jk,kl->il").memory_limit(limit);
        einsum.plan([a.as_operand(), x.as_operand(), x.as_operand()])
    };
    let peak = plan(usize::MAX).unwrap().peak_bytes();
    assert_eq!(plan(peak).unwrap().slices(), 1);
    fails(plan(peak / 2), "cannot be kept");

    let column = on.sparse::<f64>([30_000, 1], 1.0);
    let outer = on.einsum("ij,kj->ik").memory_limit(8 << 20);
    fails(
        outer.plan([&column; 2]),
        "at least 900000000 entries, but the memory limit holds only 1048576",
    );
}
