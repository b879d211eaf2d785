//! Work on compressed rows that lie in tensors. Its callers give it packed operands of the right lengths.

use super::{Arguments, Op, Rules, View};
use crate::ir::rows::{RowTask, RowWork};
use crate::ir::{Buffer, Program, Step, Workload};
use crate::{DType, Result};

impl Op {
    pub(crate) fn rows(task: RowTask, dtype: DType, [rows, entries]: [usize; 2]) -> Self {
        Self::Rows(RowWork {
            task,
            dtype,
            rows,
            entries,
            bytes: Vec::new(),
        })
    }
}

impl Rules for RowWork {
    fn infer(&mut self, _: &Arguments) -> Result<Vec<View>> {
        match self.task {
            RowTask::Relax(own) => View::result(&[self.rows, own.width], self.dtype),
            RowTask::Multiply { entries, .. } => Ok(vec![
                View::packed(Buffer::Output(0), &[entries], DType::I32)?,
                View::packed(Buffer::Output(1), &[entries], self.dtype)?,
            ]),
            _ => View::result(&[self.rows], DType::I64),
        }
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (inputs, outputs, _) = arguments.parts();
        if outputs[0].layout.len() > 0 {
            let bytes = inputs
                .iter()
                .chain(outputs)
                .map(|view| view.bytes().len())
                .collect();
            let (work, [inputs, outputs]) = (
                Self { bytes, ..*self },
                [inputs, outputs].map(|own| own.iter().map(View::access)),
            );
            program.steps.push(Step::new(
                Workload::Rows(work),
                inputs,
                outputs,
                [],
                "compressed rows".into(),
            ));
        }
        Ok(())
    }
}
