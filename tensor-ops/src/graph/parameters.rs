//! The tensors that a graph trains, with the state of their optimiser.

use super::{Adam, AdamState, Bindings, Graph, Lazy, Sgd, Value};
use crate::{Element, Result, Tensor};

/// How [`Parameters::minimize`] takes a step. Each of the settings converts to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Optimizer {
    /// As [`Graph::adam`].
    Adam(Adam),
    /// As [`Graph::sgd`].
    Sgd(Sgd),
}

impl From<Adam> for Optimizer {
    fn from(adam: Adam) -> Self {
        Self::Adam(adam)
    }
}

impl From<Sgd> for Optimizer {
    fn from(sgd: Sgd) -> Self {
        Self::Sgd(sgd)
    }
}

type Variables<T> = Vec<(Value<T>, Tensor<T>)>;

/// Variables of one graph, with the tensors that hold them between runs.
///
/// ```
/// # use tensor_ops::graph::{Graph, Parameters, Sgd};
/// # use tensor_ops::{Device, Tensor};
/// let (device, mut graph, mut parameters) = (Device::best(), Graph::new(), Parameters::new());
/// let x = parameters.add(&mut graph, Tensor::<f64>::zeros(&device, [])?)?;
/// parameters.minimize(&mut graph, (x - 3.0).pow(2.0), Sgd::new(0.25).momentum(0.1))?;
/// let mut plan = graph.plan(&device)?;
/// for _ in 0..50 {
///     plan.run(parameters.bind())?;
/// }
/// assert!((parameters.get(x)?.item()? - 3.0).abs() < 1e-12);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Debug)]
pub struct Parameters<T: Element> {
    trained: Variables<T>,
    velocities: Variables<T>,
    /// Those of 16-bit parameters are f32.
    moments: Variables<T::Scalar>,
    steps: Variables<f64>,
}

impl<T: Element> Default for Parameters<T> {
    fn default() -> Self {
        Self::new()
    }
}

fn hold<T: Element>(
    held: &mut Variables<T>,
    graph: &mut Graph,
    kind: &str,
    tensor: Tensor<T>,
) -> Result<Value<T>> {
    let value = graph.variable(&format!("{kind} {}", held.len()), tensor.shape())?;
    held.push((value, tensor));
    Ok(value)
}

fn bound<'a, T: Element>(bindings: Bindings<'a>, held: &'a mut Variables<T>) -> Bindings<'a> {
    held.iter_mut().fold(bindings, |bindings, (value, tensor)| {
        bindings.output(*value, tensor)
    })
}

impl<T: Element> Parameters<T> {
    /// It holds none yet.
    pub fn new() -> Self {
        Self {
            trained: Vec::new(),
            velocities: Vec::new(),
            moments: Vec::new(),
            steps: Vec::new(),
        }
    }

    /// Adds a variable to `graph`, which starts as `tensor`.
    pub fn add(&mut self, graph: &mut Graph, tensor: Tensor<T>) -> Result<Value<T>> {
        hold(&mut self.trained, graph, "parameter", tensor)
    }

    /// Adds the [gradients](Graph::gradient) of `loss` to `graph`, and one step of each parameter. It gives the
    /// loss from before the step.
    pub fn minimize<S: Element>(
        &mut self,
        graph: &mut Graph,
        loss: impl Into<Lazy<S>>,
        optimizer: impl Into<Optimizer>,
    ) -> Result<Value<S>> {
        let (loss, optimizer) = (graph.eval(loss)?, optimizer.into());
        let gradients =
            graph.gradient(loss, Vec::from_iter(self.trained.iter().map(|own| own.0)))?;
        for ((value, tensor), gradient) in self.trained.iter().zip(gradients) {
            let (device, shape) = (tensor.device(), tensor.shape());
            match optimizer {
                Optimizer::Adam(adam) => {
                    let mut moment = || {
                        hold(
                            &mut self.moments,
                            graph,
                            "moment",
                            Tensor::zeros(device, shape)?,
                        )
                    };
                    let moments = [moment()?, moment()?];
                    let steps = hold(&mut self.steps, graph, "steps", Tensor::zeros(device, [])?)?;
                    graph.adam(&adam, *value, gradient, AdamState::new(moments, steps))?
                }
                Optimizer::Sgd(sgd) => {
                    let velocity = hold(
                        &mut self.velocities,
                        graph,
                        "velocity",
                        Tensor::zeros(device, shape)?,
                    )?;
                    graph.sgd(&sgd, *value, gradient, velocity)?
                }
            };
        }
        Ok(loss)
    }

    /// Bindings of all that it holds, to which a run adds its others.
    pub fn bind(&mut self) -> Bindings<'_> {
        let bindings = bound(
            bound(Bindings::new(), &mut self.trained),
            &mut self.velocities,
        );
        bound(bound(bindings, &mut self.moments), &mut self.steps)
    }

    /// The tensor of a value that [`add`](Self::add) gave.
    pub fn get(&self, value: Value<T>) -> Result<&Tensor<T>> {
        let found = self
            .trained
            .iter()
            .find(|(own, _)| (own.graph, own.view) == (value.graph, value.view));
        found
            .map(|own| &own.1)
            .ok_or_else(|| err!(Graph: "value {} is not among the parameters", value.view))
    }
}
