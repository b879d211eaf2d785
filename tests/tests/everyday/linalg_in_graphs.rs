//! Decompositions as operations of a graph, against those that run at once.

use tensor_ops::graph::{self, Bindings, Graph, Value};
use tensor_ops::linalg::{Truncation, eigh, qr, svd};
use tensor_ops::{BinaryOp, Complex64, Device, Einsum, Element, Result, Tensor, einsum};

use crate::{assert_refused, distance, tensor};

crate::on_every_device!(
    factors_match_on_every_run,
    a_truncated_svd_is_padded_with_zeros,
    a_run_names_a_nan_and_the_plan_survives
);

/// An output, and a tensor for it that holds no zeros.
fn output<T: Element>(
    graph: &mut Graph,
    device: &Device,
    value: Value<T>,
) -> Result<(Value<T>, Tensor<T>)> {
    let stale = Tensor::random_uniform(device, graph.shape(value)?, 0)?;
    Ok((graph.output("result", value)?, stale))
}

fn factors_match_on_every_run(device: &Device) -> Result<()> {
    let (mut graph, gram) = (Graph::new(), Einsum::new("akc,bkd->abcd")?);
    let a = graph.input::<Complex64>("a", [3, 7, 2])?;
    let conjugate = graph.conj(a)?;
    let graph::Qr { q, r, .. } = graph.qr(conjugate, [2, 0])?;
    let graph::Svd { u, s, vh, .. } = graph.svd(a, [0, 1], Truncation::NONE)?;
    let scaled = graph.binary(BinaryOp::Multiply, u, s)?;
    let again = graph.matmul(scaled, vh)?;
    let hermitian = graph.einsum(&gram, [a, conjugate])?;
    let graph::Eigh {
        values, vectors, ..
    } = graph.eigh(hermitian, [0, 2])?;
    let (scaled, adjoint) = (
        graph.binary(BinaryOp::Multiply, values, vectors)?,
        graph.conj(vectors)?,
    );
    let rebuilt = graph.einsum(&Einsum::new("ack,bdk->abcd")?, [scaled, adjoint])?;

    let complex = [q, r, again, rebuilt].map(|value| output(&mut graph, device, value));
    let mut complex = complex.into_iter().collect::<Result<Vec<_>>>()?;
    let (values, mut found) = output(&mut graph, device, values)?;
    let (mut plan, mut input) = (graph.plan(device)?, Tensor::zeros(device, [3, 7, 2])?);
    for seed in 0..3 {
        input.assign(&Tensor::random_normal(device, [3, 7, 2], seed)?)?;
        let given = Bindings::new().input(a, &input).output(values, &mut found);
        plan.run(
            (complex.iter_mut()).fold(given, |given, (value, out)| given.output(*value, out)),
        )?;

        let factors = qr(input.view().conj(), [2, 0])?;
        let hermitian = gram.run([input.view(), input.view().conj()])?;
        for ((_, found), expected) in complex
            .iter()
            .zip([&factors.q, &factors.r, &input, &hermitian])
        {
            assert!(distance(found, expected)? < 1e-12);
        }
        assert!(distance(&found, &eigh(&hermitian, [0, 2])?.values)? < 1e-12);
    }
    Ok(())
}

fn a_truncated_svd_is_padded_with_zeros(device: &Device) -> Result<()> {
    let (mut graph, truncation) = (Graph::new(), Truncation::NONE.max_rank(3).cutoff(0.1));
    let a = graph.input::<f32>("a", [4, 4])?;
    let graph::Svd {
        u,
        s,
        vh,
        discarded_weight: weight,
        ..
    } = graph.svd(a, [0], truncation)?;
    assert_eq!(
        [graph.shape(u)?, graph.shape(s)?, graph.shape(vh)?],
        [&[4, 3][..], &[3], &[3, 4]]
    );
    let [u, s, vh] = [u, s, vh].map(|value| output(&mut graph, device, value));
    let (mut parts, mut weight) = ([u?, s?, vh?], output(&mut graph, device, weight)?);
    let mut plan = graph.plan(device)?;
    for (diagonal, rank) in [([4.0, 3.0, 2.5, 2.0], 3), ([1.0, 3.0, 0.0, -2.0], 2)] {
        let input = einsum("i->ii", [tensor(device, &[4], &diagonal)])?;
        let given = Bindings::new()
            .input(a, &input)
            .output(weight.0, &mut weight.1);
        plan.run((parts.iter_mut()).fold(given, |given, (value, out)| given.output(*value, out)))?;

        let expected = svd(&input, [0], truncation)?;
        assert_eq!(weight.1.item()?, expected.discarded_weight);
        for ((_, found), (expected, axis)) in
            parts
                .iter()
                .zip([(expected.u, 1), (expected.s, 0), (expected.vh, 0)])
        {
            assert_eq!(
                found.view().slice(axis, ..rank, 1)?.to_vec()?,
                expected.to_vec()?
            );
            let padding = found.view().slice(axis, rank.., 1)?.to_vec()?;
            assert!(padding.iter().all(|&element| element == 0.0));
        }
    }
    Ok(())
}

fn a_run_names_a_nan_and_the_plan_survives(device: &Device) -> Result<()> {
    let mut graph = Graph::new();
    let a = graph.input::<f64>("a", [1, 1])?;
    let values = graph.eigh(a, [0])?.values;
    let (values, mut found) = output(&mut graph, device, values)?;
    let mut plan = graph.plan(device)?;
    let mut run = |element| {
        let input = tensor(device, &[1, 1], &[element]);
        plan.run(Bindings::new().input(a, &input).output(values, &mut found))?;
        found.item()
    };
    assert_refused(run(f64::NAN), "NaN");
    assert_eq!(run(5.0)?, 5.0);
    assert_refused(run(f64::INFINITY), "NaN");
    Ok(())
}

#[test]
fn odd_shapes_are_handled_or_named() -> Result<()> {
    let (mut graph, device) = (Graph::new(), Device::cpu());
    let a = graph.full([2, 3], 1.0)?;
    assert_refused(graph.qr(a, [0, 0]), "operation 1 (QR) cannot take");
    assert_refused(graph.eigh(a, [0]), "square");
    assert_refused(
        graph.svd(a, [0], Truncation::NONE.cutoff(f64::NAN)),
        "at least 0",
    );
    let none = graph.slice(a, 0, ..0, 1)?;
    let graph::Svd {
        u,
        discarded_weight: weight,
        ..
    } = graph.svd(none, [1], Truncation::NONE)?;
    assert_eq!(graph.shape(u)?, [3, 0]);
    let (weight, mut found) = output(&mut graph, &device, weight)?;
    graph
        .plan(&device)?
        .run(Bindings::new().output(weight, &mut found))?;
    assert_eq!(found.item()?, 0.0);
    Ok(())
}
