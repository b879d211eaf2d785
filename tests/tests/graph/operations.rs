//! Each kind of operation, against values worked out on the host.

use tensor_ops::graph::{Adam, AdamState, Bindings, Graph, Value};
use tensor_ops::{BinaryOp, Complex64, Device, Element, Reduction, Result, Tensor, UnaryOp};

use crate::{assert_close, random};

crate::on_both!(
    everyday_operations,
    an_output_of_a_view_is_a_copy,
    adam_counts_its_steps_under_replay,
    views_inside_tensors_can_be_bound,
);

/// What `build` makes of the matrix [[1, 2, 3], [4, 5, 6]].
fn evaluate<T: Element>(
    device: &Device,
    build: impl FnOnce(&mut Graph, Value<f64>) -> Result<Value<T>>,
) -> Vec<T> {
    let mut graph = Graph::new();
    let a = graph.input("a", [2, 3]).unwrap();
    let result = build(&mut graph, a)
        .and_then(|result| graph.output("result", result))
        .unwrap();
    let matrix = Tensor::from_slice(device, [2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    let mut out = random(device, graph.shape(result).unwrap(), 0);
    let bindings = Bindings::new().input(a, &matrix).output(result, &mut out);
    graph.plan(device).unwrap().run(bindings).unwrap();
    out.to_vec().unwrap()
}

fn an_output_of_a_view_is_a_copy(device: &Device) {
    let mut graph = Graph::new();
    let later = graph.full([2], 1.0).unwrap();
    let view = graph.permute(later, [0]).unwrap();
    let copy = graph.output("copy", view).unwrap();
    graph.assign(later, later * 2.0).unwrap();
    let mut out = random::<f64>(device, &[2], 0);
    let bindings = Bindings::new().output(copy, &mut out);
    graph.plan(device).unwrap().run(bindings).unwrap();
    assert_eq!(out.to_vec().unwrap(), [1.0; 2]);
}

fn everyday_operations(device: &Device) {
    let joined = evaluate(device, |graph, a| {
        let (corners, eye) = (graph.slice(a, 1, .., 2)?, graph.identity(2)?);
        let (corners, nothing) = (graph.reverse(corners, 0)?, graph.slice(a, 1, 1..1, 1)?);
        graph.concatenate([corners, nothing, eye], 1)
    });
    assert_eq!(joined, [4.0, 6.0, 1.0, 0.0, 1.0, 3.0, 0.0, 1.0]);
    let dot = evaluate(device, |graph, a| {
        let (z, i) = (graph.cast(a)?, graph.full([], Complex64::I)?);
        let turned = graph.binary(BinaryOp::Multiply, a, i)?;
        graph.dot(turned, z)
    });
    assert_eq!(dot, [Complex64::new(0.0, -91.0)]);
    let updated = evaluate(device, |graph, a| {
        let row = graph.select(a, 0, 1)?;
        let legs = graph
            .reshape(a, [6])
            .and_then(|flat| graph.slice(flat, 0, 2..4, 1))?;
        let (five, y) = (graph.norm(legs)?, graph.to_tensor(a)?);
        graph.axpy(y, five, row)?;
        graph.matmul(y, row)
    });
    assert_eq!(updated, [417.0, 462.0]);
    let repeated = evaluate(device, |graph, a| {
        let stacked = graph.broadcast(a, [3, 2, 3])?;
        let negated = graph.unary(UnaryOp::Negate, stacked)?;
        graph.reduce(Reduction::Product, negated, [0, 2])
    });
    assert_eq!(repeated, [-216.0, -1_728_000.0]);
    let empty = evaluate(device, |graph, a| {
        graph
            .slice(a, 0, 0..0, 1)
            .and_then(|none| graph.reduce(Reduction::Sum, none, [0]))
    });
    assert_eq!(empty, [0.0; 3]);
}

fn adam_counts_its_steps_under_replay(device: &Device) {
    let mut graph = Graph::new();
    let [p, m, v] = ["p", "m", "v"].map(|name| graph.variable::<f64>(name, [7]).unwrap());
    let (steps, schedule) = (
        graph.variable("t", []).unwrap(),
        graph.input("rate", []).unwrap(),
    );
    let gradient = graph.unary(UnaryOp::Sin, p).unwrap();
    let adam = Adam::default()
        .learning_rate(0.1)
        .weight_decay(0.2)
        .schedule(schedule);
    graph
        .adam(&adam, p, gradient, AdamState::new([m, v], steps))
        .unwrap();
    assert!(
        graph
            .adam(&adam, p, gradient, AdamState::new([m, m], steps))
            .is_err()
    );
    let mut plan = graph.plan(device).unwrap();
    assert_eq!(plan.launches().len(), 3);

    let mut parameter = random::<f64>(device, &[7], 1);
    let [mut first, mut second, mut count, mut rate] =
        [&[7][..], &[7], &[], &[]].map(|shape| Tensor::zeros(device, shape).unwrap());
    let mut expected: Vec<[f64; 3]> = parameter
        .to_vec()
        .unwrap()
        .into_iter()
        .map(|p| [p, 0.0, 0.0])
        .collect();
    for t in 1..=6 {
        rate.copy_from_slice(&[1.0 / f64::from(t)]).unwrap();
        let state = Bindings::new()
            .output(m, &mut first)
            .output(v, &mut second)
            .output(steps, &mut count);
        plan.run(state.output(p, &mut parameter).input(schedule, &rate))
            .unwrap();
        for [p, m, v] in &mut expected {
            let (g, rate) = (p.sin(), 0.1 / f64::from(t));
            (*m, *v) = (0.9 * *m + 0.1 * g, 0.999 * *v + 0.001 * g * g);
            let direction =
                *m / (1.0 - 0.9_f64.powi(t)) / ((*v / (1.0 - 0.999_f64.powi(t))).sqrt() + 1e-8);
            *p -= rate * (0.2 * *p + direction);
        }
    }
    assert_close(
        &parameter.to_vec().unwrap(),
        &expected.iter().map(|state| state[0]).collect::<Vec<_>>(),
        "Adam",
    );
    assert_eq!(count.to_vec().unwrap(), [6.0]);
}

fn views_inside_tensors_can_be_bound(device: &Device) {
    let mut graph = Graph::new();
    let x = graph.input::<f32>("x", [64]).unwrap();
    let length = graph.matmul(x, x).unwrap();
    let scaled = graph
        .binary(BinaryOp::Multiply, length, x)
        .and_then(|y| graph.output("y", y))
        .unwrap();
    let mut plan = graph.plan(device).unwrap();
    let ones = Tensor::from_slice(device, [70], &[1.0; 70]).unwrap();
    for offset in [0, 1, 4, 1] {
        let mut out = Tensor::zeros(device, [70]).unwrap();
        let (from, to) = (
            ones.as_strided([64], [1], offset).unwrap(),
            out.as_strided_mut([64], [1], offset).unwrap(),
        );
        plan.run(Bindings::new().input(x, &from).output(scaled, to))
            .unwrap();
        assert_eq!(
            out.to_vec().unwrap(),
            [vec![0.0; offset], vec![64.0; 64], vec![0.0; 6 - offset]].concat()
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_one_step_with_many_inputs_allocates_nothing() -> Result<()> {
    let (device, mut graph) = (Device::cuda(0)?.new_stream()?, Graph::new());
    let terms: Vec<_> = (0..8)
        .map(|_| graph.input::<f64>("term", [4]))
        .collect::<Result<_>>()?;
    let add = |sum, &term| graph.binary(BinaryOp::Add, sum, term);
    let sum = terms[1..].iter().try_fold(terms[0], add)?;
    let (sum, mut out) = (graph.output("sum", sum)?, Tensor::zeros(&device, [4])?);
    let (mut plan, ones) = (
        graph.plan(&device)?,
        Tensor::from_slice(&device, [4], &[1.0; 4])?,
    );
    assert_eq!(plan.launches().len(), 1);
    let mut run = || {
        let given = (terms.iter()).fold(Bindings::new(), |given, &term| given.input(term, &ones));
        plan.run(given.output(sum, &mut out)).unwrap();
    };
    run();
    assert_eq!(allocation_counter::measure(run).count_total, 0);
    assert_eq!(out.to_vec()?, [8.0; 4]);
    Ok(())
}
