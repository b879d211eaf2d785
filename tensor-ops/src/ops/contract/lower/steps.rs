//! Adds the steps of a sparse einsum to its program, with the copies that sparse kernels need.

use super::{Lowering, ONE, Target};
use crate::base::{Scalar, filtered};
use crate::ir::{
    Buffer, Coefficient, Pattern, Phase, Program, Sparse, SparseOp, Step, Values, Workload,
};
use crate::ops::View;
use crate::ops::contract::Signature;
use crate::ops::contract::bind::Bound;
use crate::ops::contract::einsum::Settings;
use crate::ops::contract::term::Term;
use crate::{Label, Result};

/// Where the values of a sparse item lie.
#[derive(Clone)]
pub(super) struct Entries {
    pub(super) pattern: Pattern,
    /// The labels of its rows and columns.
    pub(super) axes: [usize; 2],
    /// The label that counts its entries.
    pub(super) label: usize,
}

/// An operand or an intermediate result. A sparse one's term has no stride along its axes.
pub(super) struct Item {
    pub(super) term: Term,
    pub(super) sparse: Option<Entries>,
}

impl Item {
    pub(super) fn dense(term: Term) -> Self {
        Self { term, sparse: None }
    }

    /// The einsum's labels along which it varies.
    pub(super) fn labels(&self) -> Vec<usize> {
        let mut labels = self.term.labels();
        if let Some(own) = &self.sparse {
            labels.retain(|&label| label != own.label);
            labels.extend(own.axes);
            labels.dedup();
        }
        labels
    }

    /// Whether a sparse item has one number at each entry.
    pub(super) fn is_matrix(&self) -> bool {
        self.labels().len() == 2
    }
}

pub(super) struct SparseLowering<'a> {
    /// It has the einsum's labels, and then those of entries. An extent of 0 is taken as 1.
    pub(super) dense: Lowering<'a>,
    settings: &'a Settings,
    /// Whether something is empty. The result is then zero, and the steps only find its pattern.
    empty: bool,
}

impl<'a> SparseLowering<'a> {
    pub(super) fn new(bound: &'a Bound, signature: &'a Signature, settings: &'a Settings) -> Self {
        let mut dense = Lowering::new(bound, signature, settings.precision);
        dense.bound.to_mut().extents = bound.extents.iter().map(|&n| n.max(1)).collect();
        Self {
            dense,
            settings,
            empty: bound.extents.contains(&0),
        }
    }

    /// Gives the entries of a pattern a new label.
    pub(super) fn entries(&mut self, pattern: &Pattern, axes: [usize; 2]) -> Entries {
        let bound = self.dense.bound.to_mut();
        self.empty |= pattern.len() == 0;
        bound.extents.push(pattern.len().max(1));
        bound.names.push(Label::from('#'));
        Entries {
            pattern: pattern.clone(),
            axes,
            label: bound.extents.len() - 1,
        }
    }

    /// The labels that have more than one index, from the fastest to the slowest.
    fn moving(&self, labels: &[usize]) -> Vec<usize> {
        let extents = &self.dense.bound.extents;
        filtered(labels.iter().rev().copied(), |label| extents[label] > 1)
    }

    fn size(&self, labels: &[usize]) -> usize {
        let extents = &self.dense.bound.extents;
        labels.iter().map(|&label| extents[label]).product()
    }

    /// A row-major temporary.
    pub(super) fn temporary(&mut self, labels: &[usize]) -> Result<Term> {
        self.dense.temporary(&self.moving(labels), None)
    }

    /// A row-major array that fills `buffer`.
    fn row_major(&self, buffer: Buffer, labels: &[usize]) -> Result<Term> {
        let (extents, dtype) = (&self.dense.bound.extents, self.dense.signature.dtype);
        Term::packed(buffer, &self.moving(labels), None, extents, dtype)
    }

    /// `term` as a row-major array with these labels, summed over any others.
    fn packed(&mut self, term: &Term, labels: &[usize]) -> Result<Term> {
        if term.strides == self.row_major(term.access.buffer, labels)?.strides && !term.conjugate {
            return Ok(term.clone());
        }
        let copy = self.temporary(labels)?;
        self.dense.reduce(term, &copy, None, None);
        Ok(copy)
    }

    /// A dense product, as a row-major array with these labels.
    pub(super) fn contract(&mut self, a: &Term, b: &Term, labels: &[usize]) -> Result<Term> {
        let out = self.temporary(labels)?;
        self.dense.contract(a, b, (&out, ONE, None));
        Ok(out)
    }

    fn push(
        &mut self,
        operation: SparseOp,
        pattern: &Pattern,
        inputs: &[Term],
        labels: &[usize],
    ) -> Result<Term> {
        let (out, inputs) = (self.temporary(labels)?, Vec::from_iter(inputs));
        let verb = match operation {
            SparseOp::Product { .. } if inputs.len() == 1 => "picking",
            SparseOp::Product { .. } => "times",
            SparseOp::Sample { .. } => "sampled at",
            SparseOp::Multiply { .. } => "giving",
        };
        let text = format!("{}, {verb} {pattern:?}", self.dense.describe(&inputs, &out));
        let work = Workload::Sparse(Sparse {
            operation,
            pattern: pattern.clone(),
            dtype: self.dense.signature.dtype,
            aligned: inputs.iter().all(|term| term.alignment >= 16),
            deterministic: self.settings.deterministic,
        });
        let plain = [ONE, Coefficient::ZERO];
        self.dense.push(work, &inputs, &out, plain, text);
        Ok(out)
    }

    /// A sparse matrix times a dense term. The matrix holds ones, unless it has `values` with the label
    /// that counts them.
    ///
    /// Its columns are the labels `inner` of the term. The result has `outer` and then `others`.
    pub(super) fn product(
        &mut self,
        pattern: &Pattern,
        values: Option<(&Term, usize)>,
        dense: &Term,
        inner: &[usize],
        outer: usize,
        others: &[usize],
    ) -> Result<Term> {
        // A diagonal may have no entries even though its matrix has some.
        self.empty |= pattern.len() == 0;
        let mut inputs = vec![self.packed(dense, &[inner, others].concat())?];
        if let Some((term, label)) = values {
            inputs.push(self.packed(term, &[label])?);
        }
        let values = match inputs.get(1).map(|values| values.access.buffer) {
            None => Values::Ones,
            Some(Buffer::Input(_)) => Values::Stored,
            Some(_) => Values::Computed,
        };
        let operation = SparseOp::product(self.size(others), values, false);
        self.push(operation, pattern, &inputs, &[&[outer], others].concat())
    }

    /// The product of two dense terms at the entries. The first has their rows, and the second their columns.
    pub(super) fn sample(&mut self, entries: &Entries, [x, y]: [&Term; 2]) -> Result<Term> {
        let inner = filtered(x.slow_to_fast(), |label| y.has(label));
        let x = self.packed(x, &[&entries.axes[..1], &inner].concat())?;
        let y = self.packed(y, &[&entries.axes[1..], &inner].concat())?;
        let depth = self.size(&inner);
        let operation = SparseOp::Sample { depth };
        self.push(operation, &entries.pattern, &[x, y], &[entries.label])
    }

    /// The product of two sparse matrices. The columns of the first are the rows of the second.
    pub(super) fn sparse_product(
        &mut self,
        [(x, a), (y, b)]: [(Term, Entries); 2],
    ) -> Result<Item> {
        let dtype = self.dense.signature.dtype;
        if dtype.size() == 2 {
            bail!(Sparse: "a product of two sparse matrices in {dtype} is not supported");
        }
        let room = self.settings.memory_limit.map(|bytes| bytes / dtype.size());
        let pattern = a.pattern.product(&b.pattern, room)?;
        let entries = self.entries(&pattern, [a.axes[0], b.axes[1]]);
        let inputs = [self.packed(&x, &[a.label])?, self.packed(&y, &[b.label])?];
        let factors = [a.pattern, b.pattern];
        let operation = SparseOp::Multiply { factors };
        Ok(Item {
            term: self.push(operation, &pattern, &inputs, &[entries.label])?,
            sparse: Some(entries),
        })
    }

    /// The last step, made to write `out` instead, if it writes `result` and the two lie alike.
    fn redirect(&mut self, result: &Term, out: &Term) -> Option<&mut Step> {
        let step = self.dense.program.steps.last_mut()?;
        if step.outputs[0].buffer != result.access.buffer || result.strides != out.strides {
            return None;
        }
        // It is the newest temporary, and no other step has used it.
        self.dense.program.temporaries.pop();
        (step.outputs[0], step.phase) = (out.access.clone(), Phase::Direct);
        Some(step)
    }

    pub(super) fn write_dense(&mut self, result: &Term, (out, alpha, beta): Target<'_>) {
        let is_product = |own: &Sparse| matches!(own.operation, SparseOp::Product { .. });
        let last = self.dense.program.steps.last().map(|step| &step.problem);
        if matches!(last, Some(Workload::Sparse(own)) if is_product(own))
            && !self.dense.signature.scaling.vanishes
            && let Some(step) = self.redirect(result, out)
            && let Workload::Sparse(problem) = &mut step.problem
            && let SparseOp::Product { accumulate, .. } = &mut problem.operation
        {
            step.scalars = [alpha, beta.unwrap_or(Coefficient::ZERO)].into();
            *accumulate = beta.is_some();
            problem.aligned &= out.alignment >= 16;
        } else {
            self.dense.reduce(result, out, Some(alpha), beta);
        }
    }

    /// The program of a dense result, whose steps have all been added.
    pub(super) fn finish(mut self) -> Program {
        if self.empty {
            self.dense.program = Program::default();
            self.dense.scale_output();
        }
        self.dense.program
    }

    /// The program whose output is `factor` times the values of a sparse result.
    pub(super) fn write_sparse(
        mut self,
        values: &Term,
        entries: &Entries,
        factor: f64,
    ) -> Result<Program> {
        let (buffer, dtype) = (Buffer::Output(0), self.dense.signature.dtype);
        let out = self.row_major(buffer, &[entries.label])?;
        if self.empty {
            self.dense.program = Program::default();
            let all = View::packed(buffer, &[entries.pattern.len()], dtype)?;
            self.dense.scale(buffer, &all, false);
        } else if factor != 1.0 || self.redirect(values, &out).is_none() {
            let alpha = (factor != 1.0).then_some(Coefficient::Constant(Scalar::F64(factor)));
            self.dense.reduce(values, &out, alpha, None);
        }
        Ok(self.dense.program)
    }
}
