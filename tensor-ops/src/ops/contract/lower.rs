//! Turns a bound einsum into a program, along a path.

mod sparse;
mod steps;

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use super::bind::Bound;
use super::term::Term;
use crate::base::{distinct, filtered};
use crate::ir::{
    Buffer, Coefficient, Contraction, MapReduce, Node, PerMode, Phase, Problem, Program, Step,
    Workload,
};
use crate::ops::View;
use crate::ops::contract::Signature;
use crate::order::{Network, Path};
use crate::{Label, Precision, Result};

pub(super) use sparse::lower_sparse;

const ONE: Coefficient = Coefficient::ONE;
const BETA: Coefficient = Coefficient::parameter(1);

/// A label of one operand only is summed in a step of its own if that saves this many
/// multiplications, which take about as long as a step takes to start.
const WORTH_A_STEP: f64 = 16384.0;

/// A run of fewer elements is not worth padding.
const WORTH_PADDING: f64 = 24.0;

/// The labels along which each operand varies.
pub(super) fn network(bound: &Bound, signature: &Signature) -> Network {
    if bound.extents.contains(&0) {
        return bound.network(vec![Vec::new(); bound.inputs.len()]);
    }
    let terms = Lowering::new(bound, signature, Precision::Full).operands(&[]);
    bound.network(terms.iter().map(Term::labels))
}

/// Builds a program whose parameters are `[alpha, beta]`.
pub(super) struct Lowering<'a> {
    bound: Cow<'a, Bound>,
    signature: &'a Signature,
    precision: Precision,
    pub(super) program: Program,
}

/// Where a contraction goes, with its alpha, and its beta unless that is zero.
type Target<'a> = (&'a Term, Coefficient, Option<Coefficient>);

impl<'a> Lowering<'a> {
    pub(super) fn new(bound: &'a Bound, signature: &'a Signature, precision: Precision) -> Self {
        Self {
            bound: Cow::Borrowed(bound),
            signature,
            precision,
            program: Program::default(),
        }
    }

    /// No extent may be zero.
    pub(super) fn operands(&self, constants: &[usize]) -> Vec<Term> {
        let inputs = self.signature.inputs.iter().zip(&self.bound.inputs);
        let term = |(index, (view, labels)): (_, (_, &Vec<_>))| {
            Term::given(Buffer::Input(index), view, labels)
        };
        let mut terms: Vec<Term> = inputs.enumerate().map(term).collect();
        for &index in constants {
            terms[index].constant = true;
        }
        terms
    }

    /// `out = alpha · einsum + beta · out`. The output's type may be wider than the operands'.
    pub(super) fn einsum(&mut self, path: &Path, constants: &[usize]) -> Result<()> {
        let (output, scaling) = (&self.signature.output, self.signature.scaling);
        if self.bound.extents.contains(&0) {
            self.scale_output();
            return Ok(());
        }
        let inputs = self.operands(constants);
        let network = self.bound.network(inputs.iter().map(Term::labels));
        let out = Term::given(Buffer::Output(0), output, &network.output);

        // Summing over a label along which nothing varies multiplies by its extent.
        let varying = BTreeSet::from_iter(network.inputs.iter().flatten().chain(&network.output));
        let factor = network.size((0..network.extents.len()).filter(|l| !varying.contains(l)));
        let alpha = Coefficient::Parameter { index: 0, factor };

        let mut beta = scaling.accumulate.then_some(BETA);
        if out.is_diagonal_of(output) {
            self.scale_output();
            beta = beta.and(Some(ONE));
        }
        if let [only] = &inputs[..] {
            let alpha = (scaling.scale || factor != 1.0).then_some(alpha);
            self.reduce(only, &out, alpha, beta);
        } else if output.dtype == self.signature.dtype && !scaling.vanishes {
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
                let steps = [step, used_at[terms.len()]];
                let result = self.product_term(network, [&left, &right], &summed_at, steps)?;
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
        let alike = |label: &&usize| source(**label) == source(labels[0]);
        let run = labels.iter().take_while(alike).count();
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
        let needed = filtered(term.labels(), |label| kept(label) || other.has(label));
        let (before, after) = (network.size(term.labels()), network.size(needed.clone()));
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
        let (extents, dtype) = (&self.bound.extents, self.signature.dtype);
        let term = Term::packed(buffer, labels, padded, extents, dtype)?;
        self.program.temporaries.push(term.access.bytes.end);
        Ok(term)
    }

    pub(super) fn contract(&mut self, a: &Term, b: &Term, (out, alpha, beta): Target<'_>) {
        let (modes, extents) = self.modes(&[a, b, out]);
        let mut problem = Contraction {
            extents,
            a: a.operand(&modes),
            b: b.operand(&modes),
            out: out.operand(&modes),
            precision: self.precision,
            accumulate: beta.is_some(),
        };
        if problem.a.dtype.is_fp8() && problem.b.dtype.is_fp8() {
            // TF32 holds every FP8 number.
            problem.precision = Precision::Tf32;
        }
        // No product kernel takes integers.
        let problem = match self.signature.dtype.is_integral() {
            true => Problem::MapReduce(problem.as_formula(true)),
            false => Problem::Contraction(problem),
        }
        .normalized();
        let scalars = [alpha, beta.unwrap_or(Coefficient::ZERO)];
        let description = self.describe(&[a, b], out);
        self.push(Workload::Dense(problem), &[a, b], out, scalars, description);
    }

    fn push(
        &mut self,
        work: Workload,
        inputs: &[&Term],
        out: &Term,
        scalars: impl IntoIterator<Item = Coefficient>,
        description: String,
    ) {
        let inputs = inputs.iter().map(|term| term.access.clone());
        let mut step = Step::new(work, inputs, [out.access.clone()], scalars, description);
        step.phase = match out.access.buffer {
            Buffer::Output(_) => Phase::Direct,
            _ if out.constant => Phase::Once,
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
        let places = [alpha.and(Some(0)), beta.map(|_| alpha.iter().len())];
        let problem = MapReduce::copy(extents, input.operand(&modes), out.operand(&modes), places);
        let (scalars, text) = (alpha.into_iter().chain(beta), self.describe(&[input], out));
        self.push(Workload::Dense(problem), &[input], out, scalars, text);
    }

    /// `out = sums + beta · out`, where the sums are a second output of the program.
    pub(super) fn convert(&mut self, sums: &View) {
        let axes = Vec::from_iter(0..sums.shape().len());
        let from = Term::given(Buffer::Output(1), sums, &axes);
        let to = Term::given(Buffer::Output(0), &self.signature.output, &axes);
        let beta = self.signature.scaling.accumulate.then_some(BETA);
        let (extents, factors) = (sums.shape().into(), [None, beta.and(Some(0))]);
        let problem = MapReduce::copy(extents, from.operand(&axes), to.operand(&axes), factors);
        let description = "round the sums".to_owned();
        self.push(Workload::Dense(problem), &[&from], &to, beta, description);
    }

    /// Does to the whole output what an einsum with no terms would.
    pub(super) fn scale_output(&mut self) {
        let (output, scaling) = (&self.signature.output, self.signature.scaling);
        self.scale(Buffer::Output(0), output, scaling.accumulate);
    }

    /// `out = 0 + beta · out` over a whole output, or `out = 0` unless it is to `accumulate`.
    pub(super) fn scale(&mut self, buffer: Buffer, output: &View, accumulate: bool) {
        if output.layout.len() == 0 {
            return;
        }
        let axes = Vec::from_iter(0..output.shape().len());
        let out = Term::given(buffer, output, &axes);
        let beta = accumulate.then_some(BETA);
        let (extents, compute) = (output.shape().into(), output.dtype.compute());
        let target = (out.operand(&axes), beta.and(Some(1)));
        let problem = MapReduce::summing(extents, vec![], [Node::Scalar(0)], target, compute);
        let work = Workload::Dense(Problem::MapReduce(problem).normalized());
        let description = format!("{} the output", if accumulate { "scale" } else { "zero" });
        let scalars = [Coefficient::ZERO].into_iter().chain(beta);
        self.push(work, &[], &out, scalars, description);
    }

    /// The labels of any of the terms, and their extents.
    fn modes(&self, terms: &[&Term]) -> (Vec<usize>, PerMode<usize>) {
        let labels = distinct(terms.iter().flat_map(|term| term.strides.keys().copied()));
        let extents = labels.iter().map(|&l| self.bound.extents[l]).collect();
        (labels, extents)
    }

    /// A step as an expression, with each term's labels in row-major order.
    fn describe(&self, inputs: &[&Term], out: &Term) -> String {
        let name = |label: usize| match self.bound.names[label] {
            Label::Ellipsis => format!("[.{label}]"),
            name => name.to_string(),
        };
        let spell = |term: &Term| String::from_iter(term.slow_to_fast().into_iter().map(name));
        let inputs: Vec<String> = inputs.iter().map(|term| spell(term)).collect();
        format!("{}->{}", inputs.join(","), spell(out))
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
    labels.extend(filtered(pair[1].labels(), |label| !pair[0].has(label)));
    labels.retain(|&label| summed_at[label] > step);

    let (mut sources, mut sums) = (HashMap::new(), HashMap::new());
    let mut keyed = Vec::new();
    for (position, label) in labels.into_iter().enumerate() {
        let source = pair.map(|term| term.has(label));
        let by_source = *sources.entry(source).or_insert(position);
        let by_sum = *sums.entry((source, summed_at[label])).or_insert(position);
        keyed.push((by_source, by_sum, position, label));
    }
    keyed.sort_unstable();
    keyed.into_iter().map(|(.., label)| label).collect()
}
