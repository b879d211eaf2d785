//! Gradient descent with momentum.

use super::{Graph, Lazy, OperationId, Value};
use crate::{Element, Result};

/// The settings of [`Graph::sgd`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sgd {
    learning_rate: f64,
    momentum: f64,
    weight_decay: f64,
}

impl Sgd {
    /// Plain descent with steps of this size.
    pub fn new(learning_rate: f64) -> Self {
        Self {
            learning_rate,
            momentum: 0.0,
            weight_decay: 0.0,
        }
    }

    /// Sets the share of the velocity that a step keeps. The default is 0.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Sets the multiple of the parameter that is added to its gradient. The default is 0.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self {
            weight_decay,
            ..self
        }
    }
}

impl Graph {
    /// Updates a real or complex parameter and its velocity, which starts as zeros, in place:
    ///
    /// ```text
    /// v = momentum · v + g + decay · p;  p −= rate · v
    /// ```
    pub fn sgd<T: Element>(
        &mut self,
        sgd: &Sgd,
        parameter: Value<T>,
        gradient: Value<T>,
        velocity: Value<T>,
    ) -> Result<OperationId> {
        let views = [
            self.writable("SGD", parameter)?,
            self.writable("SGD", velocity)?,
            self.view(gradient)?.clone(),
        ];
        if views.iter().any(|view| view.shape() != views[0].shape())
            || views[0].may_overlap(&views[1])
        {
            return Err(self.refuse(
                "SGD",
                &views,
                "they need one shape, and the velocity a tensor of its own",
            ));
        }
        let terms = [(velocity, sgd.momentum), (parameter, sgd.weight_decay)]
            .into_iter()
            .filter(|term| term.1 != 0.0);
        self.assign(
            velocity,
            terms.fold(Lazy::from(gradient), |sum, (value, factor)| {
                sum + value * factor
            }),
        )?;
        self.assign(parameter, parameter - velocity * sgd.learning_rate)
    }
}
