//! What the back ends compute directly, on operands with the axes batch, rows and columns.

use crate::Result;
use crate::ir::decomposition::{Decomposition, ItemShape, Kind};
use crate::ir::{Buffer, Program, Step, Workload};
use crate::ops::builder::Builder;
use crate::ops::fused::fill;
use crate::ops::{Arguments, Op, Rules, View};

#[derive(Clone, Debug, Hash)]
pub(crate) struct Decompose(pub(crate) Kind);

impl Decompose {
    fn problem(&self, arguments: &Arguments) -> Decomposition {
        let (shape, dtype) = (arguments.inputs[0].shape(), arguments.inputs[0].dtype);
        Decomposition {
            kind: self.0,
            dtype,
            batch: shape[0],
            size: [shape[1], shape[2]],
        }
    }
}

impl Rules for Decompose {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let problem = self.problem(arguments);
        let results = problem.results().into_iter().enumerate();
        let view = |(index, ([m, n], dtype)): (usize, ItemShape)| {
            View::packed(Buffer::Output(index), &[problem.batch, m, n], dtype)
        };
        results.map(view).collect()
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (inputs, outputs, _) = arguments.parts();
        if inputs.iter().any(|input| input.layout.len() == 0) {
            outputs
                .iter()
                .try_for_each(|part| fill(program, part, 0.0))?;
            // A product of nothing is one, and no row is swapped.
            return match self.0 {
                Kind::Determinant { .. } => fill(program, &outputs[0], 1.0),
                Kind::Lu => fill(
                    program,
                    &outputs[0].changed(|layout| layout.diagonal(1, 2))?,
                    1.0,
                ),
                _ => Ok(()),
            };
        }
        let mut packed = Vec::new();
        for input in inputs {
            packed.push(<dyn Builder>::packed(program, input, input.dtype)?.access());
        }
        let (work, parts) = (
            Workload::Decomposition(self.problem(arguments)),
            outputs.iter().map(View::access),
        );
        program
            .steps
            .push(Step::new(work, packed, parts, [], "decompose".into()));
        Ok(())
    }
}

impl dyn Builder + '_ {
    pub(crate) fn decompose<const N: usize>(
        &mut self,
        kind: Kind,
        inputs: &[&View],
    ) -> Result<[View; N]> {
        self.results(Op::Decompose(Decompose(kind)), inputs)
    }
}
