//! Adds the steps of a sparse einsum to its program, with the copies that sparse kernels need.

use std::mem;

use super::sparse::slow_to_fast;
use super::{Lowering, ONE, Target};
use crate::ir::Buffer;
use crate::ir::Coefficient;
use crate::ir::Phase;
use crate::ir::Program;
use crate::ir::Step;
use crate::ir::Workload;
use crate::ir::pattern::Pattern;
use crate::ir::sparse::{self, Operation, Sparse};
use crate::ops::View;
use crate::ops::contract::Signature;
use crate::ops::contract::bind::Bound;
use crate::ops::contract::einsum::Settings;
use crate::ops::contract::term::Term;
use crate::{Error, Label, Result};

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

/// A term, and the label that counts its entries.
pub(super) struct Values<'a>(pub(super) &'a Term, pub(super) usize);

pub(super) struct Builder<'a> {
    /// The einsum's labels, and then those of entries. An extent of 0 is taken as 1.
    bound: Bound,
    signature: &'a Signature,
    settings: &'a Settings,
    program: Program,
    /// Whether something is empty. The result is then zero, and the steps only find its pattern.
    empty: bool,
}

impl<'a> Builder<'a> {
    pub(super) fn new(bound: &Bound, signature: &'a Signature, settings: &'a Settings) -> Self {
        Self {
            bound: Bound {
                inputs: Vec::new(),
                output: bound.output.clone(),
                extents: bound.extents.iter().map(|&extent| extent.max(1)).collect(),
                names: bound.names.clone(),
            },
            signature,
            settings,
            program: Program::default(),
            empty: bound.extents.contains(&0),
        }
    }

    /// Gives the entries of a pattern a new label.
    pub(super) fn entries(&mut self, pattern: &Pattern, axes: [usize; 2]) -> Entries {
        self.empty |= pattern.len() == 0;
        self.bound.extents.push(pattern.len().max(1));
        self.bound.names.push(Label::from('#'));
        Entries {
            pattern: pattern.clone(),
            axes,
            label: self.bound.extents.len() - 1,
        }
    }

    /// Adds dense steps.
    pub(super) fn dense<R>(&mut self, add: impl FnOnce(&mut Lowering<'_>) -> R) -> R {
        let mut lowering = Lowering::new(&self.bound, self.signature, self.settings.precision);
        lowering.program = mem::take(&mut self.program);
        let result = add(&mut lowering);
        self.program = lowering.program;
        result
    }

    /// The labels that have more than one index, from the fastest to the slowest.
    fn moving(&self, labels: &[usize]) -> Vec<usize> {
        let moves = |label: &usize| self.bound.extents[*label] > 1;
        labels.iter().rev().copied().filter(moves).collect()
    }

    fn size(&self, labels: &[usize]) -> usize {
        labels
            .iter()
            .map(|&label| self.bound.extents[label])
            .product()
    }

    /// A row-major temporary.
    pub(super) fn temporary(&mut self, labels: &[usize]) -> Result<Term> {
        let labels = self.moving(labels);
        self.dense(|dense| dense.temporary(&labels, None))
    }

    /// `term` as a row-major array with these labels, summed over any others.
    fn packed(&mut self, term: &Term, labels: &[usize]) -> Result<Term> {
        let (moving, dtype) = (self.moving(labels), self.signature.dtype);
        let wanted = Term::packed(
            term.access.buffer,
            &moving,
            None,
            &self.bound.extents,
            dtype,
        )?;
        if term.strides == wanted.strides && !term.operand(&[]).conjugate {
            return Ok(term.clone());
        }
        let copy = self.temporary(labels)?;
        self.dense(|dense| dense.reduce(term, &copy, None, None));
        Ok(copy)
    }

    /// A dense product, as a row-major array with these labels.
    pub(super) fn contract(&mut self, a: &Term, b: &Term, labels: &[usize]) -> Result<Term> {
        let out = self.temporary(labels)?;
        self.dense(|dense| dense.contract(a, b, (&out, ONE, None)));
        Ok(out)
    }

    fn push(
        &mut self,
        operation: Operation,
        pattern: &Pattern,
        inputs: &[Term],
        labels: &[usize],
        verb: &str,
    ) -> Result<Term> {
        let out = self.temporary(labels)?;
        let problem = Sparse {
            operation,
            pattern: pattern.clone(),
            dtype: self.signature.dtype,
            aligned: inputs.iter().all(is_aligned),
            deterministic: self.settings.deterministic,
        };
        let spelled = self.dense(|dense| {
            let inputs: Vec<String> = inputs.iter().map(|term| dense.spell(term)).collect();
            format!("{}->{}", inputs.join(","), dense.spell(&out))
        });
        self.program.steps.push(Step::new(
            Workload::Sparse(problem),
            inputs.iter().map(|term| term.access.clone()),
            [out.access.clone()],
            [ONE, Coefficient::ZERO],
            format!("{spelled}, {verb} {pattern:?}"),
        ));
        Ok(out)
    }

    /// A sparse matrix, of ones unless it has `values`, times a dense term.
    ///
    /// Its columns are the labels `inner` of the term. The result has `outer` and then `others`.
    pub(super) fn product(
        &mut self,
        pattern: &Pattern,
        values: Option<Values<'_>>,
        dense: &Term,
        inner: &[usize],
        outer: usize,
        others: &[usize],
    ) -> Result<Term> {
        // A diagonal may have no entries even though its matrix has some.
        self.empty |= pattern.len() == 0;
        let mut inputs = vec![self.packed(dense, &[inner, others].concat())?];
        if let Some(Values(term, label)) = values {
            inputs.push(self.packed(term, &[label])?);
        }
        let values = match inputs.get(1).map(|values| values.access.buffer) {
            None => sparse::Values::Ones,
            Some(Buffer::Input(_)) => sparse::Values::Stored,
            Some(_) => sparse::Values::Computed,
        };
        let operation = Operation::Product {
            width: self.size(others),
            values,
            accumulate: false,
        };
        let verb = if inputs.len() == 1 {
            "picking"
        } else {
            "times"
        };
        self.push(
            operation,
            pattern,
            &inputs,
            &[&[outer], others].concat(),
            verb,
        )
    }

    /// The product of two dense terms at the entries. The first has their rows, and the second their columns.
    pub(super) fn sample(&mut self, entries: &Entries, [x, y]: [&Term; 2]) -> Result<Term> {
        let mut inner = slow_to_fast(x);
        inner.retain(|&label| y.has(label));
        let inputs = [
            self.packed(x, &[&entries.axes[..1], &inner].concat())?,
            self.packed(y, &[&entries.axes[1..], &inner].concat())?,
        ];
        let depth = self.size(&inner);
        let operation = Operation::Sample { depth };
        self.push(
            operation,
            &entries.pattern,
            &inputs,
            &[entries.label],
            "sampled at",
        )
    }

    /// The product of two sparse matrices. The columns of the first are the rows of the second.
    pub(super) fn sparse_product(&mut self, [a, b]: [(Term, Entries); 2]) -> Result<Item> {
        let dtype = self.signature.dtype;
        if dtype.size() == 2 {
            let text = format!("a product of two sparse matrices in {dtype} is not supported");
            return Err(Error::Sparse(text));
        }
        let room = self.settings.memory_limit.map(|bytes| bytes / dtype.size());
        let pattern = a.1.pattern.product(&b.1.pattern, room)?;
        let entries = self.entries(&pattern, [a.1.axes[0], b.1.axes[1]]);
        let inputs = [
            self.packed(&a.0, &[a.1.label])?,
            self.packed(&b.0, &[b.1.label])?,
        ];
        let factors = [a.1.pattern, b.1.pattern];
        let operation = Operation::Multiply { factors };
        Ok(Item {
            term: self.push(operation, &pattern, &inputs, &[entries.label], "giving")?,
            sparse: Some(entries),
        })
    }

    /// The last step, made to write `out` instead, if it writes `result` and the two lie alike.
    fn redirect(
        &mut self,
        result: &Term,
        out: &Term,
        suits: fn(&Step) -> bool,
    ) -> Option<&mut Step> {
        let step = self.program.steps.last_mut().filter(|step| suits(step))?;
        if step.outputs[0].buffer != result.access.buffer || result.strides != out.strides {
            return None;
        }
        // It is the newest temporary, and no other step has used it.
        self.program.temporaries.pop();
        (step.outputs[0], step.phase) = (out.access.clone(), Phase::Direct);
        Some(step)
    }

    pub(super) fn write_dense(&mut self, result: &Term, (out, alpha, beta): Target<'_>) {
        let is_product = |step: &Step| matches!(&step.problem, Workload::Sparse(own) if matches!(own.operation, Operation::Product { .. }));
        let direct = !self.signature.scaling.vanishes;
        let Some(step) = direct
            .then(|| self.redirect(result, out, is_product))
            .flatten()
        else {
            return self.dense(|dense| dense.reduce(result, out, Some(alpha), beta));
        };
        step.scalars = [alpha, beta.unwrap_or(Coefficient::ZERO)].into();
        if let Workload::Sparse(problem) = &mut step.problem
            && let Operation::Product { accumulate, .. } = &mut problem.operation
        {
            *accumulate = beta.is_some();
            problem.aligned &= is_aligned(out);
        }
    }

    /// The program of a dense result, whose steps have all been added.
    pub(super) fn finish(mut self) -> Program {
        if self.empty {
            self.program = Program::default();
            let Signature {
                output,
                dtype,
                scaling,
                ..
            } = self.signature;
            self.dense(|dense| dense.scale(output, *dtype, scaling.accumulate));
        }
        self.program
    }

    /// The program whose output is `factor` times the values of a sparse result.
    pub(super) fn write_sparse(
        mut self,
        values: &Term,
        entries: &Entries,
        factor: f64,
    ) -> Result<Program> {
        let (labels, dtype) = (self.moving(&[entries.label]), self.signature.dtype);
        let out = Term::packed(Buffer::Output(0), &labels, None, &self.bound.extents, dtype)?;
        if self.empty {
            self.program = Program::default();
            let all = View::packed(Buffer::Output(0), &[entries.pattern.len()], dtype)?;
            self.dense(|dense| dense.scale(&all, dtype, false));
        } else if factor != 1.0 || self.redirect(values, &out, |_| true).is_none() {
            let alpha =
                (factor != 1.0).then_some(Coefficient::Constant(crate::base::Scalar::F64(factor)));
            self.dense(|dense| dense.reduce(values, &out, alpha, None));
        }
        Ok(self.program)
    }
}

fn is_aligned(term: &Term) -> bool {
    term.operand(&[]).alignment >= 16
}
