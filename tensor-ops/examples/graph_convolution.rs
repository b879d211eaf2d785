//! Trains a two-layer graph convolution to find planted communities. Each epoch replays one graph.
//!
//! `cargo run --release --example graph_convolution [DEVICE]`

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::BinaryOp::{Divide, Multiply, Subtract};
use tensor_ops::graph::{Adam, AdamState, Bindings, Graph};
use tensor_ops::{Device, Einsum, Reduction, Result, SparseMatrix, Tensor, UnaryOp};

/// Node `n` is in community `n % CLASSES`. Only the first `LABELLED` are trained on.
const NODES: usize = 400;
const LABELLED: usize = 100;
const CLASSES: usize = 4;
const FEATURES: usize = 8;
const HIDDEN: usize = 16;

/// `D^-½ (A + I) D^-½`, for a random graph with most of its edges inside the communities.
fn adjacency(device: &Device) -> Result<SparseMatrix<f32>> {
    let mut random = StdRng::seed_from_u64(1);
    let (mut edges, mut degrees) = (
        Vec::from_iter((0..NODES).map(|node| (node, node))),
        [1.0_f32; NODES],
    );
    for (i, j) in (0..NODES).flat_map(|i| (0..i).map(move |j| (i, j))) {
        if random.random_bool(if i % CLASSES == j % CLASSES {
            0.1
        } else {
            0.008
        }) {
            edges.extend([(i, j), (j, i)]);
            degrees[i] += 1.0;
            degrees[j] += 1.0;
        }
    }
    let weighted = edges
        .into_iter()
        .map(|(i, j)| (i, j, (degrees[i] * degrees[j]).sqrt().recip()));
    SparseMatrix::from_triplets(device, [NODES; 2], weighted)
}

/// Checks that the network classifies over 90% of the other nodes.
pub(crate) fn run(device: &Device) -> Result<()> {
    let one_hot = |shape: [usize; 2]| {
        Tensor::from_fn(device, shape, |at| f32::from(at[0] % CLASSES == at[1]))
    };
    let (matrix, labels) = (adjacency(device)?, one_hot([LABELLED, CLASSES])?);
    // A node's own features are mostly noise.
    let mut features = Tensor::random_normal(device, [NODES, FEATURES], 2)?;
    features.axpy(1.0, one_hot([NODES, FEATURES])?)?;

    let mut graph = Graph::new();
    let (a, x) = (
        graph.sparse_input("adjacency", &matrix)?,
        graph.input("features", features.shape())?,
    );
    let y = graph.input("labels", labels.shape())?;
    // Each variable, with the tensor that holds it between runs.
    let (mut variables, mut counters) = (Vec::new(), Vec::new());
    for (shape, seed) in [([FEATURES, HIDDEN], 3), ([HIDDEN, CLASSES], 4)] {
        let start = (Tensor::random_normal(device, shape, seed)? * 0.3).eval()?;
        variables.push((graph.variable("weights", shape)?, start));
    }
    let weights = [variables[0].0, variables[1].0];

    let layer = Einsum::new("ij,jf,fg->ig")?;
    let first = graph.einsum(&layer, [a, x, weights[0]])?;
    let hidden = graph.unary(UnaryOp::Relu, first)?;
    let scores = graph.einsum(&layer, [a, hidden, weights[1]])?;

    // The gradient of the cross-entropy is the softmax less the labels.
    let known = graph.slice(scores, 0, ..LABELLED, 1)?;
    let greatest = graph.reduce_keep(Reduction::Max, known, 1)?;
    let shifted = graph.binary(Subtract, known, greatest)?;
    let odds = graph.unary(UnaryOp::Exp, shifted)?;
    let total = graph.reduce_keep(Reduction::Sum, odds, 1)?;
    let softmax = graph.binary(Divide, odds, total)?;
    let (errors, unknown) = (
        graph.binary(Subtract, softmax, y)?,
        graph.full([NODES - LABELLED, CLASSES], 0.0)?,
    );
    let errors = graph.concatenate([errors, unknown], 0)?;

    let late = graph.einsum_gradient(&layer, [a, hidden, weights[1]], errors, [1, 2])?;
    let active = graph.unary(UnaryOp::Sign, hidden)?;
    let errors = graph.binary(Multiply, late[0], active)?;
    let early = graph.einsum_gradient(&layer, [a, x, weights[0]], errors, [2])?;

    let adam = Adam::default().learning_rate(0.03);
    for (weight, gradient) in weights.into_iter().zip([early[0], late[1]]) {
        let shape = graph.shape(weight)?.to_vec();
        let moments = [
            graph.variable("mean", &shape)?,
            graph.variable("mean square", &shape)?,
        ];
        let steps = graph.variable("steps", [])?;
        graph.adam(&adam, weight, gradient, AdamState::new(moments, steps))?;
        counters.push((steps, Tensor::zeros(device, [])?));
        for moment in moments {
            variables.push((moment, Tensor::zeros(device, &shape)?));
        }
    }
    variables.push((
        graph.output("scores", scores)?,
        Tensor::zeros(device, [NODES, CLASSES])?,
    ));

    let mut plan = graph.plan(device)?;
    for _ in 0..50 {
        let given = Bindings::new()
            .input(a, &matrix)
            .input(x, &features)
            .input(y, &labels);
        let given = variables
            .iter_mut()
            .fold(given, |given, (value, tensor)| given.output(*value, tensor));
        plan.run(
            counters
                .iter_mut()
                .fold(given, |given, (value, tensor)| given.output(*value, tensor)),
        )?;
    }

    let scores = variables[variables.len() - 1].1.to_vec()?;
    let right = |&(node, row): &(usize, &[f32])| {
        (0..CLASSES).all(|class| class == node % CLASSES || row[class] < row[node % CLASSES])
    };
    let held_out = scores.chunks(CLASSES).enumerate().skip(LABELLED);
    let accuracy = held_out.filter(right).count() as f64 / (NODES - LABELLED) as f64;
    println!(
        "{:.1}% of the held-out nodes are right, with {} launches an epoch on {device}",
        100.0 * accuracy,
        plan.launches().len()
    );
    assert!(accuracy > 0.9);
    Ok(())
}

fn main() -> Result<()> {
    run(&std::env::args()
        .nth(1)
        .as_deref()
        .unwrap_or("auto")
        .parse()?)
}
