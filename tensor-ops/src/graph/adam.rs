//! The settings and the state of Adam.

use super::{Graph, OperationId, OperationKind, Value};
use crate::base::Scalar;
use crate::ops::Op;
use crate::ops::adam::AdamUpdate;
use crate::{Element, Result};

/// The settings of [`Graph::adam`]. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Adam {
    learning_rate: f64,
    schedule: Option<Value<f64>>,
    betas: [f64; 2],
    epsilon: f64,
    weight_decay: f64,
}

impl Default for Adam {
    fn default() -> Self {
        Self {
            learning_rate: 1e-3,
            schedule: None,
            betas: [0.9, 0.999],
            epsilon: 1e-8,
            weight_decay: 0.0,
        }
    }
}

/// What Adam keeps for one parameter. Bind each to a tensor that starts as zeros.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AdamState<T: Element> {
    /// The running means of the gradient and of its square, in the parameter's shape.
    pub moments: [Value<T>; 2],
    /// The number of updates so far, of shape `[]`. It is counted on the device.
    pub steps: Value<f64>,
}

impl<T: Element> AdamState<T> {
    /// Takes the [variables](Graph::variable) that hold the state.
    pub fn new(moments: [Value<T>; 2], steps: Value<f64>) -> Self {
        Self { moments, steps }
    }
}

impl Adam {
    /// AdamW, whose [weight decay](Self::weight_decay) is 0.01 by default.
    pub fn adamw() -> Self {
        Self::default().weight_decay(0.01)
    }

    /// Sets the size of a step. The default is 1e-3.
    pub fn learning_rate(mut self, learning_rate: f64) -> Self {
        self.learning_rate = learning_rate;
        self
    }

    /// Multiplies the learning rate by a value of shape `[]`, which can change between runs.
    pub fn schedule(mut self, schedule: Value<f64>) -> Self {
        self.schedule = Some(schedule);
        self
    }

    /// Sets how slowly the two moments forget, from 0 to below 1. The defaults are 0.9 and 0.999.
    pub fn betas(mut self, betas: [f64; 2]) -> Self {
        self.betas = betas;
        self
    }

    /// Sets what is added to the denominator. The default is 1e-8.
    pub fn epsilon(mut self, epsilon: f64) -> Self {
        self.epsilon = epsilon;
        self
    }

    /// Sets a decay that is decoupled from the gradient, as in AdamW. The default is 0.
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.weight_decay = weight_decay;
        self
    }
}

impl Graph {
    /// Updates a real parameter and its state in place, in one pass over their memory:
    ///
    /// ```text
    /// t += 1;  m = β₁m + (1 − β₁)g;  v = β₂v + (1 − β₂)g²
    /// p = (1 − rate · decay) p − rate · (m / (1 − β₁ᵗ)) / (√(v / (1 − β₂ᵗ)) + ε)
    /// ```
    ///
    /// The moments may have a wider type than the parameter, as an f16 parameter needs.
    pub fn adam<T: Element, M: Element>(
        &mut self,
        adam: &Adam,
        parameter: Value<T>,
        gradient: Value<T>,
        state: AdamState<M>,
    ) -> Result<OperationId> {
        let name = "Adam";
        let outputs = vec![
            self.writable(name, parameter)?,
            self.writable(name, state.moments[0])?,
            self.writable(name, state.moments[1])?,
            self.writable(name, state.steps)?,
        ];
        let mut inputs = self.views(&[gradient])?;
        inputs.extend(self.views(adam.schedule.as_slice())?);
        let [beta1, beta2] = adam.betas;
        if !adam.betas.iter().all(|beta| (0.0..1.0).contains(beta)) {
            return Err(self.refuse(name, &inputs, "each beta must be at least 0 and below 1"));
        }
        let (rate, decay, epsilon) = (adam.learning_rate, adam.weight_decay, adam.epsilon);
        let scalars = [rate, decay, epsilon, beta1, beta2, 1.0 - beta1, 1.0 - beta2];
        let (title, op) = ((OperationKind::Adam, name), Op::Adam(AdamUpdate));
        self.update(title, op, inputs, outputs, &scalars.map(Scalar::F64))
    }
}
