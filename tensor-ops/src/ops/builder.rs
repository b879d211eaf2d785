//! Writes an operation in terms of others, into a program or into a graph.

use super::contract::{PLAIN, Scaling};
use super::fused::{Pass, Symbol};
use super::generate::Generate;
use super::reduce::Fold;
use super::{Arguments, Call, Op, View};
use crate::ir::{Buffer, Coefficient, Program};
use crate::{DType, Einsum, Result};

/// What takes operations whose results are new tensors.
pub(crate) trait Builder {
    fn call(&mut self, op: Op, inputs: Vec<View>, scalars: Vec<Coefficient>) -> Result<Vec<View>>;
}

impl Builder for Program {
    fn call(&mut self, op: Op, inputs: Vec<View>, scalars: Vec<Coefficient>) -> Result<Vec<View>> {
        let arguments = Arguments::new(inputs, Vec::new(), scalars);
        let mut call = Call { op, arguments };
        for result in call.infer()? {
            let buffer = View::temporary(self, &result.layout.shape, result.dtype)?.buffer;
            call.arguments.outputs.push(View { buffer, ..result });
        }
        call.lower(self).map(|()| call.arguments.outputs)
    }
}

impl dyn Builder + '_ {
    /// The results of an operation without scalars.
    pub(crate) fn results<const N: usize>(
        &mut self,
        op: Op,
        inputs: &[&View],
    ) -> Result<[View; N]> {
        let mut results = self.call(
            op,
            Vec::from_iter(inputs.iter().copied().cloned()),
            Vec::new(),
        )?;
        results.truncate(N);
        Ok(results
            .try_into()
            .expect("the operation has this many results"))
    }

    /// The formula that `write` gives, at each point.
    pub(crate) fn map(&mut self, write: impl FnOnce(&Pass) -> Symbol<'_>) -> Result<View> {
        let (
            formula,
            Arguments {
                inputs, scalars, ..
            },
        ) = Pass::formula(write);
        Ok(self
            .call(Op::Map(super::map::Map { formula }), inputs, scalars)?
            .remove(0))
    }

    /// The same, reduced over axes that it keeps with extent 1.
    pub(crate) fn fold(
        &mut self,
        fold: Fold,
        axes: &[usize],
        write: impl FnOnce(&Pass) -> Symbol<'_>,
    ) -> Result<View> {
        let (
            formula,
            Arguments {
                inputs, scalars, ..
            },
        ) = Pass::formula(write);
        Ok(self
            .call(Op::reduce(formula, fold, Some(axes), true), inputs, scalars)?
            .remove(0))
    }

    /// A packed copy.
    pub(crate) fn copy(&mut self, x: &View) -> Result<View> {
        self.results(Op::cast(x.dtype, x.dtype), &[x])
            .map(|[copy]| copy)
    }

    /// `x` row-major in this type, which is a copy unless it is so already.
    pub(super) fn packed(&mut self, x: &View, dtype: DType) -> Result<View> {
        if x.dtype == dtype && x.layout.is_row_major() {
            return Ok(x.clone());
        }
        self.results(Op::cast(x.dtype, dtype), &[x])
            .map(|[copy]| copy)
    }

    /// A tensor of shape `[]`.
    pub(crate) fn constant(&mut self, value: f64, dtype: DType) -> Result<View> {
        self.map(|pass| pass.constant(value, dtype))
    }

    /// One zero, broadcast to the shape of `like`.
    pub(crate) fn zeros(&mut self, like: &View) -> Result<View> {
        self.constant(0.0, like.dtype)?.broadcast(like.shape())
    }

    /// `0..len`, in i64.
    pub(crate) fn positions(&mut self, len: usize) -> Result<View> {
        let (op, scalars) = Generate::arange(0.0, len as f64, 1.0, DType::I64)?;
        Ok(self
            .call(
                op,
                Vec::new(),
                scalars.into_iter().map(Coefficient::Constant).collect(),
            )?
            .remove(0))
    }

    /// A view under another shape, of a copy if no strides can express that.
    pub(crate) fn reshape(&mut self, x: &View, shape: &[usize]) -> Result<View> {
        let reshaped = |x: &View| x.changed(|layout| layout.reshape(shape, x.dtype));
        reshaped(x).or_else(|_| reshaped(&self.copy(x)?))
    }

    pub(crate) fn einsum(&mut self, einsum: Einsum, inputs: &[&View]) -> Result<View> {
        let op = Op::contract(einsum, Scaling::new(inputs.len(), PLAIN));
        let (inputs, scalars) = (
            inputs.iter().copied().cloned(),
            PLAIN.map(Coefficient::Constant),
        );
        Ok(self.call(op, inputs.collect(), scalars.into())?.remove(0))
    }

    pub(crate) fn matmul(&mut self, a: &View, b: &View) -> Result<View> {
        self.einsum(Einsum::matmul(a.shape(), b.shape())?, &[a, b])
    }
}

/// The steps of an operation that is written in terms of others. They are found by inference, as an
/// einsum's are, from buffers that start with each view's lowest element.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expansion(std::sync::Arc<Program>);

impl std::hash::Hash for Expansion {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl Expansion {
    /// Gives the results too.
    pub(super) fn new(
        inputs: &[View],
        write: impl FnOnce(&mut dyn Builder, &[View]) -> Result<Vec<View>>,
    ) -> Result<(Self, Vec<View>)> {
        let own = |(index, view): (usize, &View)| View {
            buffer: Buffer::Input(index),
            ..view.trimmed()
        };
        let (inputs, mut program) = (
            Vec::from_iter(inputs.iter().enumerate().map(own)),
            Program::default(),
        );
        let mut results = write(&mut program, &inputs)?;
        // A whole temporary that is one result is computed in its place. Anything else is copied.
        for index in 0..results.len() {
            let result = &results[index];
            let whole = matches!(result.buffer, Buffer::Temporary(own) if result.bytes() == (0..program.temporaries[own]));
            let shared = results[index + 1..]
                .iter()
                .any(|other| other.buffer == result.buffer);
            if !whole || shared || !result.layout.is_row_major() {
                results[index] = <dyn Builder>::copy(&mut program, result)?;
            }
        }
        for (index, result) in results.iter_mut().enumerate() {
            let accesses = (program.steps.iter_mut())
                .flat_map(|step| step.inputs.iter_mut().chain(&mut step.outputs));
            for access in accesses.filter(|access| access.buffer == result.buffer) {
                access.buffer = Buffer::Output(index);
            }
            *result = View::packed(Buffer::Output(index), result.shape(), result.dtype)?;
        }
        Ok((Self::of(program), results))
    }

    pub(super) fn of(mut program: Program) -> Self {
        program.steps.shrink_to_fit();
        Self(program.into())
    }

    pub(super) fn lower(&self, program: &mut Program, arguments: &Arguments) {
        program.append(&self.0, &arguments.scalars, |buffer| {
            let view = match buffer {
                Buffer::Input(index) => &arguments.inputs[index],
                Buffer::Output(index) | Buffer::Temporary(index) => &arguments.outputs[index],
            };
            (view.buffer, view.bytes().start)
        });
    }
}
