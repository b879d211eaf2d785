//! Trains a classifier of three layers with Adam, for 200 steps. Each step replays one graph.
//!
//! `cargo run --release --example train [DEVICE] [BATCH] [INPUTS] [HIDDEN] [CLASSES]`

mod hashed;

use hashed::hashed;
use tensor_ops::graph::{Adam, Graph, Lazy, Parameters};
use tensor_ops::{Device, Result, Tensor};

/// Eight batches of noise around the centres of the classes, and their labels.
fn data(
    device: &Device,
    [batch, inputs, _, classes]: [usize; 4],
) -> Result<(Tensor<f32>, Tensor<i64>)> {
    let labels =
        (Tensor::<i64>::arange(device, 0.0, 8.0 * batch as f64, 1.0)? % classes as i64).eval()?;
    let centres = hashed(device, [classes, inputs], 20, 0.1)?.take(&labels, 0)?;
    let points = (hashed(device, [8 * batch, inputs], 1, 1.0)? + centres).eval()?;
    Ok((
        points.reshape([8, batch, inputs])?,
        labels.reshape([8, batch])?,
    ))
}

/// Gives the loss of the last step.
pub(crate) fn train(device: &Device, sizes: [usize; 4]) -> Result<f32> {
    let ([batch, inputs, hidden, classes], (points, labels)) = (sizes, data(device, sizes)?);
    let (mut graph, mut parameters) = (Graph::new(), Parameters::new());
    let x = graph.input("points", [batch, inputs])?;
    let y = graph.input("labels", [batch])?;
    let (mut h, widths) = (Lazy::from(x), [inputs, hidden, hidden, classes]);
    for layer in 0..3 {
        let shape = [widths[layer], widths[layer + 1]];
        let scale = (3.0 / shape[0] as f64).sqrt();
        let start = hashed(device, shape, 30 + 10 * layer, scale)?;
        let weight = parameters.add(&mut graph, start)?;
        let bias = parameters.add(&mut graph, Tensor::zeros(device, [shape[1]])?)?;
        h = if layer > 0 { h.relu() } else { h }.matmul(weight) + bias;
    }
    let adam = Adam::default().learning_rate(1e-4);
    let loss = parameters.minimize(&mut graph, h.cross_entropy(y), adam)?;
    let (loss, mut last) = (graph.output("loss", loss)?, Tensor::zeros(device, [])?);

    let mut plan = graph.plan(device)?;
    for step in 0..200 {
        let (points, labels) = (points.select(0, step % 8)?, labels.select(0, step % 8)?);
        let given = parameters.bind().input(x, &points).input(y, &labels);
        plan.run(given.output(loss, &mut last))?;
    }
    last.item()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default: &str| std::env::args().nth(place).unwrap_or(default.into());
    let size = |place, default| argument(place, default).parse();
    let sizes = [
        size(2, "64")?,
        size(3, "32")?,
        size(4, "64")?,
        size(5, "10")?,
    ];
    let (device, start) = (argument(1, "auto").parse()?, std::time::Instant::now());
    let (check, seconds) = (train(&device, sizes)?, start.elapsed().as_secs_f64());
    println!("train seconds={seconds:.3} check={check:.5e}");
    Ok(())
}
