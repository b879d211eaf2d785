//! Tensors that are made from nothing.

use super::OperationKind::{self, ElementWise, Random};
use super::{Graph, Value};
use crate::ir::{Coefficient, Rule};
use crate::ops::Arguments;
use crate::ops::generate::{Generate, Generator};
use crate::{Element, Result};

impl Graph {
    /// The identity matrix with `n` rows.
    pub fn identity<T: Element>(&mut self, n: usize) -> Result<Value<T>> {
        self.generate((ElementWise, "identity"), Generate::identity(n, T::DTYPE))
    }

    /// The values of [`Tensor::arange`](crate::Tensor::arange).
    pub fn arange<T: Element>(&mut self, start: f64, stop: f64, step: f64) -> Result<Value<T>> {
        self.generate(
            (ElementWise, "arange"),
            Generate::arange(start, stop, step, T::DTYPE)?,
        )
    }

    /// The values of [`Tensor::linspace`](crate::Tensor::linspace).
    pub fn linspace<T: Element>(&mut self, start: f64, stop: f64, len: usize) -> Result<Value<T>> {
        self.generate(
            (ElementWise, "linspace"),
            Generate::linspace(start, stop, len, T::DTYPE)?,
        )
    }

    /// New uniform values in each run. A plan's first run gets those of
    /// [`Tensor::random_uniform`](crate::Tensor::random_uniform), and the seed fixes all later ones.
    pub fn random_uniform<T: Element>(
        &mut self,
        shape: impl AsRef<[usize]>,
        seed: u64,
    ) -> Result<Value<T>> {
        self.generate(
            (Random, "random uniform"),
            Generate::random(Rule::Uniform, shape.as_ref(), T::DTYPE, seed),
        )
    }

    /// As [`random_uniform`](Self::random_uniform), with the values of
    /// [`Tensor::random_normal`](crate::Tensor::random_normal).
    pub fn random_normal<T: Element>(
        &mut self,
        shape: impl AsRef<[usize]>,
        seed: u64,
    ) -> Result<Value<T>> {
        self.generate(
            (Random, "random normal"),
            Generate::random(Rule::Normal, shape.as_ref(), T::DTYPE, seed),
        )
    }

    fn generate<T: Element>(
        &mut self,
        title: (OperationKind, &str),
        (op, scalars): Generator,
    ) -> Result<Value<T>> {
        // The one parameter of a graph's program is the number of earlier runs.
        let runs = (title.0 == Random).then_some(Coefficient::parameter(0));
        let scalars = scalars
            .into_iter()
            .map(Coefficient::Constant)
            .chain(runs)
            .collect();
        let id = self.record(
            title,
            op,
            Arguments {
                scalars,
                ..Arguments::default()
            },
        )?;
        Ok(self.whole(&self.operations[id.index].call.arguments.outputs[0]))
    }
}
