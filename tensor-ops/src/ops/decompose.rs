//! QR, singular value and eigenvalue decompositions of a tensor that is seen as a matrix.

use super::fused::{copy, fill};
use super::{Arguments, Rules, View};
use crate::Result;
use crate::ir::decomposition::{Decomposition, Kind};
use crate::ir::{Buffer, Program, Step, Workload};

/// The results are the [parts](Decomposition::parts), at the largest rank.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Decompose {
    pub(crate) kind: Kind,
    /// The axes that make up the matrix's rows.
    pub(crate) rows: Vec<usize>,
}

impl Decompose {
    /// The problem, and the input with its axes in the matrix's order.
    fn problem(&self, arguments: &Arguments) -> Result<(Decomposition, View)> {
        let mut matrix = arguments.inputs[0].clone();
        let problem = Decomposition::new(self.kind, matrix.dtype, &mut matrix.layout, &self.rows)?;
        Ok((problem, matrix))
    }
}

impl Rules for Decompose {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let (problem, _) = self.problem(arguments)?;
        let results = problem.parts().iter().enumerate().map(|(index, &part)| {
            let (shape, dtype) = problem.describe(part, problem.largest_rank());
            View::packed(Buffer::Output(index), &shape, dtype)
        });
        results.collect()
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (problem, mut matrix) = self.problem(arguments)?;
        if matrix.layout.len() == 0 {
            return (arguments.outputs.iter()).try_for_each(|part| fill(program, part, 0.0));
        }
        if !matrix.layout.is_row_major() {
            let packed = View::temporary(program, matrix.shape(), matrix.dtype)?;
            copy(program, &matrix, &packed)?;
            matrix = packed;
        }
        let work = Workload::Decomposition(problem);
        let parts = arguments.outputs.iter().map(View::access);
        let step = Step::new(work, [matrix.access()], parts, [], "decompose".into());
        program.steps.push(step);
        Ok(())
    }
}
