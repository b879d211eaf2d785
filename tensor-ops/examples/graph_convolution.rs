//! Trains a two-layer graph convolution to find planted communities. Each epoch replays one graph.
//!
//! `cargo run --release --example graph_convolution [DEVICE]`

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tensor_ops::graph::{Adam, Graph, Lazy, Parameters};
use tensor_ops::{Device, Einsum, Result, SparseMatrix, Tensor};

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
    let labels = Tensor::from_fn(device, [NODES], |at| (at[0] % CLASSES) as i64)?;
    // A node's own features are mostly noise.
    let signal = Tensor::from_fn(device, [NODES, FEATURES], |at| {
        f32::from(at[0] % CLASSES == at[1])
    })?;
    let features = (Tensor::<f32>::random_normal(device, [NODES, FEATURES], 2)? + signal).eval()?;

    let (matrix, mut graph, mut parameters) = (adjacency(device)?, Graph::new(), Parameters::new());
    let a = graph.sparse_input("adjacency", &matrix)?;
    let x = graph.input("features", features.shape())?;
    let y = graph.input::<i64>("labels", [NODES])?;
    let layer = Einsum::new("ij,jf,fg->ig")?;
    let mut convolve = |nodes: Lazy<f32>, shape: [usize; 2], seed| -> Result<_> {
        let start = (Tensor::random_normal(device, shape, seed)? * 0.3).eval()?;
        Ok(a.einsum(&layer, [nodes, parameters.add(&mut graph, start)?.into()]))
    };
    let hidden = convolve(x.into(), [FEATURES, HIDDEN], 3)?.relu();
    let scores = convolve(hidden, [HIDDEN, CLASSES], 4)?;

    let loss = scores
        .slice(0, ..LABELLED, 1)
        .cross_entropy(y.slice(0, ..LABELLED, 1));
    parameters.minimize(&mut graph, loss, Adam::default().learning_rate(0.03))?;
    let right = scores.argmax(1).equal(y).slice(0, LABELLED.., 1);
    let share = graph.output("accuracy", right.cast::<f64>().mean(..))?;

    let (mut plan, mut accuracy) = (graph.plan(device)?, Tensor::zeros(device, [])?);
    for _ in 0..50 {
        let given = parameters.bind().input(a, &matrix).input(x, &features);
        plan.run(given.input(y, &labels).output(share, &mut accuracy))?;
    }
    let accuracy = accuracy.item()?;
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
