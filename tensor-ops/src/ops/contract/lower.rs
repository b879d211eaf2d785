//! Turns a bound einsum into a program, along a path.

mod sparse;
mod steps;

use std::collections::{BTreeSet, HashMap};

pub(super) use sparse::lower_sparse;

use super::bind::Bound;
use super::term::Term;
use crate::ir::Buffer;
use crate::ir::Coefficient;
use crate::ir::Phase;
use crate::ir::Program;
use crate::ir::Step;
use crate::ir::Workload;
use crate::ir::problem::{Contraction, MapReduce, Node, PerMode, Problem};
use crate::ops::View;
use crate::ops::contract::Signature;
use crate::order::{Network, Path};
use crate::{DType, Label, Precision, Result};

const ONE: Coefficient = Coefficient::ONE;
const BETA: Coefficient = Coefficient::parameter(1);

/// A label of one operand only is summed in a step of its own if that saves this many
/// multiplications, which take about as long as a step takes to start.
const WORTH_A_STEP: f64 = 16384.0;

/// A run of fewer elements is not worth padding.
const WORTH_PADDING: f64 = 24.0;

/// The labels along which each operand varies.
pub(super) fn network(bound: &Bound, signature: &Signature) -> Network {
    let inputs = match bound.extents.contains(&0) {
        true => vec![Vec::new(); bound.inputs.len()],
        false => Lowering::new(bound, signature, Precision::Full)
            .operands(&[])
            .iter()
            .map(Term::labels)
            .collect(),
    };
    Network {
        inputs,
        output: bound.output.clone(),
        extents: bound.extents.clone(),
    }
}

/// Builds a program whose parameters are `[alpha, beta]`.
pub(super) struct Lowering<'a> {
    bound: &'a Bound,
    signature: &'a Signature,
    precision: Precision,
    pub(super) program: Program,
}

/// Where a contraction goes, with its alpha, and its beta unless that is zero.
type Target<'a> = (&'a Term, Coefficient, Option<Coefficient>);

impl<'a> Lowering<'a> {
    pub(super) fn new(bound: &'a Bound, signature: &'a Signature, precision: Precision) -> Self {
        Self {
            bound,
            signature,
            precision,
            program: Program::default(),
        }
    }

    /// No extent may be zero.
    pub(super) fn operands(&self, constants: &[usize]) -> Vec<Term> {
        let inputs = self
            .signature
            .inputs
            .iter()
            .zip(&self.bound.inputs)
            .enumerate();
        let terms = inputs.map(|(index, (view, labels))| {
            Term::given(Buffer::Input(index), view, labels, self.signature.dtype)
        });
        let mut terms: Vec<Term> = terms.collect();
        constants
            .iter()
            .for_each(|&index| terms[index].constant = true);
        terms
    }

    /// `out = alpha · einsum + beta · out`, where the output's elements are of type `out_type`.
    pub(super) fn einsum(
        &mut self,
        path: &Path,
        constants: &[usize],
        out_type: DType,
    ) -> Result<()> {
        let (
            bound,
            Signature {
                output, scaling, ..
            },
        ) = (self.bound, self.signature);
        if bound.extents.contains(&0) {
            self.scale(output, out_type, scaling.accumulate);
            return Ok(());
        }
        let (network, inputs) = (network(bound, self.signature), self.operands(constants));
        let out = Term::given(Buffer::Output(0), output, &bound.output, out_type);

        // Summing over a label along which nothing varies multiplies by its extent.
        let varying: BTreeSet<&usize> = network
            .inputs
            .iter()
            .flatten()
            .chain(&network.output)
            .collect();
        let factor =
            network.size((0..bound.extents.len()).filter(|label| !varying.contains(label)));
        let alpha = Coefficient::Parameter { index: 0, factor };

        let mut beta = scaling.accumulate.then_some(BETA);
        if out.is_diagonal_of(output) {
            self.scale(output, out_type, scaling.accumulate);
            beta = beta.and(Some(ONE));
        }
        if let [only] = &inputs[..] {
            self.reduce(
                only,
                &out,
                (scaling.scale || factor != 1.0).then_some(alpha),
                beta,
            );
        } else if out_type == self.signature.dtype && !scaling.vanishes {
            self.follow(&network, path, inputs, (&out, alpha, beta))?;
        } else {
            let result = self.temporary(&out.labels(), None)?;
            self.follow(&network, path, inputs, (&result, ONE, None))?;
            self.reduce(&result, &out, Some(alpha), beta);
        }
        Ok(())
    }

    /// Adds the contractions of a path, of which the last goes to `last`.
    fn follow(
        &mut self,
        network: &Network,
        path: &Path,
        mut terms: Vec<Term>,
        last: Target<'_>,
    ) -> Result<()> {
        let summed_at = path.summing_steps(network);
        let mut used_at = vec![0; terms.len() + path.pairs.len()];
        for (step, pair) in path.pairs.iter().enumerate() {
            pair.iter().for_each(|&tensor| used_at[tensor] = step);
        }
        for (step, &[a, b]) in path.pairs.iter().enumerate() {
            let kept = |label: usize| summed_at[label] > step;
            let left = self.sum_alone(network, &terms[a], &terms[b], kept)?;
            let right = self.sum_alone(network, &terms[b], &left, kept)?;
            if step + 1 == path.pairs.len() {
                self.contract(&left, &right, last);
            } else {
                let result = self.product_term(
                    network,
                    [&left, &right],
                    &summed_at,
                    [step, used_at[terms.len()]],
                )?;
                self.contract(&left, &right, (&result, ONE, None));
                terms.push(result);
            }
        }
        Ok(())
    }

    /// A temporary for the product that `step` makes and `next` uses.
    pub(super) fn product_term(
        &mut self,
        network: &Network,
        pair: [&Term; 2],
        summed_at: &[usize],
        [step, next]: [usize; 2],
    ) -> Result<Term> {
        let labels = arrange(network, pair, summed_at, step);
        // Padding costs nothing between labels that neither step could merge into one mode.
        let source = |label: usize| pair.map(|term| term.has(label));
        let run = labels
            .iter()
            .take_while(|&&label| source(label) == source(labels[0]))
            .count();
        let apart = labels.get(run).is_some_and(|&after| {
            (summed_at[after] == next) != (summed_at[labels[run - 1]] == next)
        });
        let long = network.size(labels[..run].iter().copied()) >= WORTH_PADDING;
        let mut term = self.temporary(&labels, (apart && long).then_some(run))?;
        term.constant = pair.iter().all(|term| term.constant);
        Ok(term)
    }

    /// `term`, summed over the labels that only it has if that saves much work.
    fn sum_alone(
        &mut self,
        network: &Network,
        term: &Term,
        other: &Term,
        kept: impl Fn(usize) -> bool,
    ) -> Result<Term> {
        let mut needed = term.labels();
        needed.retain(|&label| kept(label) || other.has(label));
        let (before, after) = (
            network.size(term.labels()),
            network.size(needed.iter().copied()),
        );
        let repeats = network.size(other.labels().into_iter().filter(|&label| !term.has(label)));
        if (before - after) * repeats < before + WORTH_A_STEP {
            return Ok(term.clone());
        }
        let mut sum = self.temporary(&needed, None)?;
        sum.constant = term.constant;
        self.reduce(term, &sum, None, None);
        Ok(sum)
    }

    pub(super) fn temporary(&mut self, labels: &[usize], padded: Option<usize>) -> Result<Term> {
        let buffer = Buffer::Temporary(self.program.temporaries.len());
        let term = Term::packed(
            buffer,
            labels,
            padded,
            &self.bound.extents,
            self.signature.dtype,
        )?;
        self.program.temporaries.push(term.access.bytes.end);
        Ok(term)
    }

    pub(super) fn contract(&mut self, a: &Term, b: &Term, (out, alpha, beta): Target<'_>) {
        let (modes, extents) = self.modes(&[a, b, out]);
        let problem = Contraction {
            extents,
            a: a.operand(&modes),
            b: b.operand(&modes),
            out: out.operand(&modes),
            precision: self.precision,
            accumulate: beta.is_some(),
        };
        self.push(
            out.constant,
            Step::new(
                Workload::Dense(Problem::Contraction(problem).normalized()),
                [a.access.clone(), b.access.clone()],
                [out.access.clone()],
                [alpha, beta.unwrap_or(Coefficient::ZERO)],
                format!("{},{}->{}", self.spell(a), self.spell(b), self.spell(out)),
            ),
        );
    }

    fn push(&mut self, constant: bool, mut step: Step) {
        step.phase = match step.outputs[0].buffer {
            Buffer::Output(_) => Phase::Direct,
            _ if constant => Phase::Once,
            _ => Phase::Replayed,
        };
        self.program.steps.push(step);
    }

    /// `out = alpha · Σ input + beta · out`. Without an alpha, values pass through unchanged.
    pub(super) fn reduce(
        &mut self,
        input: &Term,
        out: &Term,
        alpha: Option<Coefficient>,
        beta: Option<Coefficient>,
    ) {
        let (modes, extents) = self.modes(&[input, out]);
        let factors = [
            alpha.and(Some(0)),
            beta.map(|_| usize::from(alpha.is_some())),
        ];
        let problem = MapReduce::copy(extents, input.operand(&modes), out.operand(&modes), factors);
        let step = Step::new(
            Workload::Dense(problem),
            [input.access.clone()],
            [out.access.clone()],
            alpha.into_iter().chain(beta),
            format!("{}->{}", self.spell(input), self.spell(out)),
        );
        self.push(out.constant, step);
    }

    /// `out = sums + beta · out`, where the sums are a second output of the program.
    pub(super) fn convert(&mut self, sums: &View, sums_type: DType) {
        let Signature {
            output,
            dtype,
            scaling,
            ..
        } = self.signature;
        let axes: Vec<usize> = (0..output.layout.shape.len()).collect();
        let from = Term::given(Buffer::Output(1), sums, &axes, sums_type);
        let to = Term::given(Buffer::Output(0), output, &axes, *dtype);
        let beta = scaling.accumulate.then_some(BETA);
        let (extents, factors) = (sums.shape().into(), [None, beta.and(Some(0))]);
        let problem = MapReduce::copy(extents, from.operand(&axes), to.operand(&axes), factors);
        let (work, description) = (Workload::Dense(problem), "round the sums".to_owned());
        self.push(
            false,
            Step::new(work, [from.access], [to.access], beta, description),
        );
    }

    pub(super) fn scale(&mut self, output: &View, dtype: DType, accumulate: bool) {
        self.scale_buffer(Buffer::Output(0), output, dtype, accumulate);
    }

    /// `out = 0 + beta · out` over a whole output, or `out = 0` unless it is to `accumulate`.
    pub(super) fn scale_buffer(
        &mut self,
        buffer: Buffer,
        output: &View,
        dtype: DType,
        accumulate: bool,
    ) {
        if output.layout.len() == 0 {
            return;
        }
        let axes: Vec<usize> = (0..output.layout.shape.len()).collect();
        let out = Term::given(buffer, output, &axes, dtype);
        let beta = accumulate.then_some(BETA);
        let (extents, target) = (
            output.layout.shape[..].into(),
            (out.operand(&axes), beta.and(Some(1))),
        );
        let problem =
            MapReduce::summing(extents, vec![], [Node::Scalar(0)], target, dtype.compute());
        let work = Workload::Dense(Problem::MapReduce(problem).normalized());
        let description = format!("{} the output", if accumulate { "scale" } else { "zero" });
        let scalars = [Coefficient::ZERO].into_iter().chain(beta);
        self.push(
            false,
            Step::new(work, [], [out.access], scalars, description),
        );
    }

    /// The labels of any of the terms, and their extents.
    fn modes(&self, terms: &[&Term]) -> (Vec<usize>, PerMode<usize>) {
        let labels: BTreeSet<usize> = terms
            .iter()
            .flat_map(|term| term.strides.keys())
            .copied()
            .collect();
        labels
            .into_iter()
            .map(|label| (label, self.bound.extents[label]))
            .unzip()
    }

    /// A term's labels in row-major order.
    fn spell(&self, term: &Term) -> String {
        let names = term
            .labels()
            .into_iter()
            .rev()
            .map(|label| match self.bound.names[label] {
                Label::Ellipsis => format!("[.{label}]"),
                name => name.to_string(),
            });
        names.collect()
    }
}

/// Orders the labels of a product from the fastest to the slowest.
///
/// Those from one operand stay together, and among them those that one later step sums, so that
/// modes merge both where the product is written and where it is read. Otherwise the order follows
/// the larger operand, which can then be streamed.
fn arrange(
    network: &Network,
    mut pair: [&Term; 2],
    summed_at: &[usize],
    step: usize,
) -> Vec<usize> {
    if network.size(pair[0].labels()) < network.size(pair[1].labels()) {
        pair.reverse();
    }
    let mut labels = pair[0].labels();
    labels.extend(
        pair[1]
            .labels()
            .into_iter()
            .filter(|&label| !pair[0].has(label)),
    );
    labels.retain(|&label| summed_at[label] > step);

    let (mut sources, mut fates) = (HashMap::new(), HashMap::new());
    let mut keyed = Vec::new();
    for (position, label) in labels.into_iter().enumerate() {
        let source = pair.map(|term| term.has(label));
        let by_source = *sources.entry(source).or_insert(position);
        let by_fate = *fates.entry((source, summed_at[label])).or_insert(position);
        keyed.push((by_source, by_fate, position, label));
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(.., label)| label).collect()
}
