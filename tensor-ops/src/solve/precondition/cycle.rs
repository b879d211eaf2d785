//! Writes a preconditioner's products as the steps of a program.

use crate::ir::rows::{Relaxation, RowTask};
use crate::ir::{Buffer, Program};
use crate::ops::{Arguments, Call, View};
use crate::tensor::operand::Input;
use crate::tensor::sparse::rows::{RowMatrix, input};
use crate::{DType, Element, Result, Tensor};

pub(super) fn inputs<T: Element>(matrix: &RowMatrix<T>) -> Vec<Input<'_>> {
    [&matrix.rows.inputs()[..], &[input(&matrix.values)]].concat()
}

pub(super) struct CycleWriter<'a> {
    pub(super) program: Program,
    /// The tensors that the program is given, before its vector.
    inputs: Vec<Input<'a>>,
    width: usize,
    dtype: DType,
}

impl<'a> CycleWriter<'a> {
    /// Also gives the program's vector and its output.
    pub(super) fn new(
        inputs: Vec<Input<'a>>,
        shape: [usize; 2],
        dtype: DType,
    ) -> Result<(Self, [View; 2])> {
        let ends = [
            View::packed(Buffer::Input(inputs.len()), &shape, dtype)?,
            View::packed(Buffer::Output(0), &shape, dtype)?,
        ];
        Ok((
            Self {
                program: Program::default(),
                inputs,
                width: shape[1],
                dtype,
            },
            ends,
        ))
    }

    pub(super) fn vector(&mut self, rows: usize) -> Result<View> {
        View::temporary(&mut self.program, &[rows, self.width], self.dtype)
    }

    /// `out = own · x + old · out + d · (given · b + product · matrix · x)`, with the factors in that order.
    pub(super) fn relax<T: Element>(
        &mut self,
        matrix: &RowMatrix<T>,
        d: Option<&Tensor<T>>,
        factors: [f64; 4],
        [x, b, out]: [&View; 3],
    ) -> Result<()> {
        let ([rows, columns], len) = (matrix.rows.shape(), |view: &View| view.shape()[0]);
        assert!(len(x) == columns && len(out) == rows && matrix.values.len() == matrix.rows.len());
        assert!(
            (factors[0] == 0.0 || columns == rows)
                && (factors[2] == 0.0 || len(b) == rows)
                && d.is_none_or(|d| d.len() == rows)
        );
        let view = |own: &Input<'_>| {
            let index = self
                .inputs
                .iter()
                .position(|other| std::ptr::eq(other.layout, own.layout));
            own.describe(Buffer::Input(index.expect("each tensor is listed")))
        };
        let mut operands = Vec::from_iter(inputs(matrix).iter().map(view));
        operands.extend([
            x.clone(),
            b.clone(),
            d.map_or_else(|| x.clone(), |d| view(&input(d))),
        ]);
        let task = Relaxation {
            width: self.width,
            factors: factors.map(Into::into),
            weighted: true,
            scaled: d.is_some(),
        };
        let (op, arguments) = (
            matrix.rows.op(RowTask::Relax(task), self.dtype),
            Arguments::new(operands, vec![out.clone()], Vec::new()),
        );
        Call { op, arguments }.lower(&mut self.program)
    }

    /// `out = matrix · x + old · out`
    pub(super) fn product<T: Element>(
        &mut self,
        matrix: &RowMatrix<T>,
        x: &View,
        old: f64,
        out: &View,
    ) -> Result<()> {
        self.relax(matrix, None, [0.0, old, 0.0, 1.0], [x, x, out])
    }
}
