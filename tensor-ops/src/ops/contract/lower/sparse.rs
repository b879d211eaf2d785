//! Lowers an einsum with sparse operands.
//!
//! The values of a sparse matrix are a dense term with a label of their own, which counts its
//! entries. A product that has no kernel moves the other factor onto the entries, multiplies
//! densely, and sums the entries of each row or column. Nothing ever spans both axes densely.

use super::BETA;
use super::steps::{Entries, Item, SparseLowering};
use crate::Result;
use crate::base::filtered;
use crate::ir::{Buffer, Coefficient, Pattern, Program};
use crate::ops::contract::Signature;
use crate::ops::contract::bind::Bound;
use crate::ops::contract::einsum::Settings;
use crate::ops::contract::term::Term;
use crate::order::{Path, find_sparse_path};

/// A factor of a later step.
enum Factor {
    Ready(Item),
    /// A matrix product, of which a sparse matrix may want only some elements. Each of the two
    /// terms has one of the two labels that it keeps.
    Deferred([(Term, usize); 2]),
}

type Kept<'a> = &'a dyn Fn(usize) -> bool;

fn refuse<T>(reason: &str) -> Result<T> {
    bail!(Sparse:
        "this einsum cannot be done sparsely: {reason}; use `to_dense` if a dense copy is intended")
}

/// The steps, their order, and the pattern of the result if that is sparse.
pub(in crate::ops::contract) fn lower_sparse(
    bound: &Bound,
    signature: &Signature,
    settings: &Settings,
) -> Result<(Program, Path, Option<Pattern>)> {
    let output = &bound.output;
    if (1..output.len()).any(|at| output[..at].contains(&output[at])) {
        return refuse("a repeated output label gives a dense diagonal matrix");
    }
    let mut builder = SparseLowering::new(bound, signature, settings);
    let mut given = Vec::new();
    for (index, (view, labels)) in signature.inputs.iter().zip(&bound.inputs).enumerate() {
        let sparse = match &view.pattern {
            Some(pattern) if pattern.shape() != [0, 1].map(|axis| bound.extents[labels[axis]]) => {
                return refuse(&format!("operand {index} is sparse and would be broadcast"));
            }
            Some(pattern) => Some(builder.entries(pattern, [labels[0], labels[1]])),
            None => None,
        };
        let entries = sparse.as_ref().map(|own| vec![own.label]);
        let labels = entries.as_ref().unwrap_or(labels);
        let term = Term::given(Buffer::Input(index), view, labels);
        given.push(Item { term, sparse });
    }

    let mut uses = vec![0; bound.extents.len()];
    for label in given.iter().flat_map(Item::labels).chain(output.clone()) {
        uses[label] += 1;
    }
    // Summing over a label along which nothing varies multiplies by its extent.
    let constant = (0..uses.len()).filter(|&label| uses[label] == 0);
    let factor = constant.map(|label| bound.extents[label] as f64).product();
    let settle = |item| builder.settle(item, &|label| uses[label] > 1);
    let items = given.into_iter().map(settle).collect::<Result<Vec<_>>>()?;

    let network = bound.network(items.iter().map(Item::labels));
    let entries = items.iter().map(|item| item.sparse.as_ref());
    let entries = Vec::from_iter(entries.map(|own| Some((own?.axes, own?.pattern.len() as f64))));
    let path = find_sparse_path(&network, &entries, &settings.order, settings.objective)?;

    let out = Term::given(Buffer::Output(0), &signature.output, output);
    let alpha = Coefficient::Parameter { index: 0, factor };
    let target = (&out, alpha, signature.scaling.accumulate.then_some(BETA));
    let summed_at = path.summing_steps(&network);
    let mut factors: Vec<_> = items.into_iter().map(Factor::Ready).map(Some).collect();
    for (step, pair) in path.pairs.iter().enumerate() {
        let pair = pair.map(|index| factors[index].take().expect("a path uses each tensor once"));
        let kept = |label: usize| summed_at[label] > step;
        let writes_output = step + 1 == path.pairs.len() && !signature.scaling.vanishes;
        let product = match builder.pair(pair)? {
            [Factor::Ready(a), Factor::Ready(b)] if a.sparse.is_none() && writes_output => {
                builder.dense.contract(&a.term, &b.term, target);
                return Ok((builder.finish(), path, None));
            }
            pair => builder.multiply(pair, &kept)?,
        };
        factors.push(Some(product));
    }

    let last = factors.pop().flatten().expect("a path leaves one tensor");
    let result = builder.form(last)?;
    if result.sparse.is_none() {
        builder.write_dense(&result.term, target);
        return Ok((builder.finish(), path, None));
    }
    if output.len() > 2 {
        return refuse("the result would be a sparse tensor with more than two axes");
    }
    let (values, entries) = builder.with_rows(result, output[0])?;
    let program = builder.write_sparse(&values, &entries, factor)?;
    Ok((program, path, Some(entries.pattern)))
}

impl SparseLowering<'_> {
    /// Puts a sparse factor first, and forms any deferred product that it does not sample.
    fn pair(&mut self, mut pair: [Factor; 2]) -> Result<[Factor; 2]> {
        let axes = |factor: &Factor| match factor {
            Factor::Ready(item) => item.sparse.as_ref().map(|own| own.axes),
            Factor::Deferred(_) => None,
        };
        if axes(&pair[0]).is_none() {
            pair.reverse();
        }
        let [first, second] = pair;
        let fits =
            |axes: [usize; 2], terms: &[(Term, usize)]| terms.iter().all(|t| axes.contains(&t.1));
        let second = match (axes(&first), second) {
            (Some(axes), Factor::Deferred(terms)) if fits(axes, &terms) => Factor::Deferred(terms),
            (_, second) => Factor::Ready(self.form(second)?),
        };
        Ok([Factor::Ready(self.form(first)?), second])
    }

    fn form(&mut self, factor: Factor) -> Result<Item> {
        match factor {
            Factor::Ready(item) => Ok(item),
            Factor::Deferred([(a, i), (b, j)]) => self.contract(&a, &b, &[i, j]).map(Item::dense),
        }
    }

    /// The product of a [pair](Self::pair).
    fn multiply(&mut self, [first, second]: [Factor; 2], kept: Kept<'_>) -> Result<Factor> {
        let a = self.form(first)?;
        let Some(own) = a.sparse.clone() else {
            let b = self.form(second)?.term;
            let [mut labels, more] = [&a.term, &b].map(|term| filtered(term.slow_to_fast(), kept));
            if let (&[i], &[j]) = (&labels[..], &more[..])
                && i != j
            {
                return Ok(Factor::Deferred([(a.term, i), (b, j)]));
            }
            labels.extend(more.into_iter().filter(|&label| !a.term.has(label)));
            let product = self.contract(&a.term, &b, &labels)?;
            return Ok(Factor::Ready(Item::dense(product)));
        };
        let product = match second {
            Factor::Deferred(mut terms) => {
                if terms[0].1 != own.axes[0] {
                    terms.reverse();
                }
                let sampled = self.sample(&own, terms.each_ref().map(|(term, _)| term))?;
                self.on_entries(&a.term, &sampled, own, kept)
            }
            Factor::Ready(Item { term, sparse: None }) => self.sparse_by_dense(a, own, &term, kept),
            Factor::Ready(b) => self.sparse_by_sparse(a, own, b, kept),
        };
        product.map(Factor::Ready)
    }

    fn sparse_by_dense(&mut self, a: Item, own: Entries, b: &Term, kept: Kept<'_>) -> Result<Item> {
        let (shared, mut others): (Vec<_>, Vec<_>) =
            (b.slow_to_fast().into_iter()).partition(|label| own.axes.contains(label));
        others.retain(|&label| kept(label) || a.term.has(label));
        if let [inner] = shared[..]
            && !kept(inner)
            && a.is_matrix()
        {
            let outer = own.axes[usize::from(own.axes[0] == inner)];
            let (values, own) = self.with_rows(a, outer)?;
            let values = (&values, own.label);
            let product = self.product(&own.pattern, Some(values), b, &[inner], outer, &others);
            return product.map(Item::dense);
        }
        if shared.is_empty() {
            return self.on_entries(&a.term, b, own, kept);
        }
        let axes = shared.iter().map(|&l| usize::from(l == own.axes[1]));
        let (shape, mut places) = (own.pattern.shape(), own.pattern.places());
        let rows = axes.clone().map(|axis| shape[axis]).product();
        let row = |at: [usize; 2]| axes.clone().fold(0, |row, i| row * shape[i] + at[i]);
        let selection = Pattern::selection([own.pattern.len(), rows], |_| places.next().map(row))?;
        drop(places);
        let moved = self.product(&selection, None, b, &shared, own.label, &others)?;
        self.on_entries(&a.term, &moved, own, kept)
    }

    fn sparse_by_sparse(&mut self, a: Item, own: Entries, b: Item, kept: Kept<'_>) -> Result<Item> {
        let other = b.sparse.as_ref().map_or(own.axes, |other| other.axes);
        match own.axes.map(|axis| other.contains(&axis)) {
            [true, true] => {
                let (values, other) = self.with_rows(b, own.axes[0])?;
                if own.pattern == other.pattern {
                    let values = relabel(values, other.label, own.label);
                    return self.on_entries(&a.term, &values, own, kept);
                }
                let both = self.entries(&own.pattern.intersection(&other.pattern)?, own.axes);
                let mut narrow = |term: &Term, from: &Entries| {
                    let pick =
                        (from.pattern).values_at(both.pattern.len(), both.pattern.places())?;
                    self.rearrange(&pick, term, from.label, both.label)
                };
                let narrowed = [narrow(&a.term, &own)?, narrow(&values, &other)?];
                self.on_entries(&narrowed[0], &narrowed[1], both, kept)
            }
            [false, false] => refuse("two sparse matrices that share no label would be multiplied"),
            [_, second] => {
                let [inner, outer] = [second, !second].map(|axis| own.axes[usize::from(axis)]);
                if kept(inner) || !a.is_matrix() || !b.is_matrix() {
                    return refuse("a product of sparse matrices would keep more than two labels");
                }
                let factors = [self.with_rows(a, outer)?, self.with_rows(b, inner)?];
                let product = self.sparse_product(factors)?;
                self.settle(product, kept)
            }
        }
    }

    /// Multiplies two terms that run over the same entries.
    fn on_entries(&mut self, a: &Term, b: &Term, own: Entries, kept: Kept<'_>) -> Result<Item> {
        let mut labels = a.slow_to_fast();
        labels.extend(filtered(b.slow_to_fast(), |label| !a.has(label)));
        labels.retain(|&label| label != own.label && kept(label));
        if !own.axes.iter().any(|&axis| kept(axis)) {
            return self.contract(a, b, &labels).map(Item::dense);
        }
        labels.insert(0, own.label);
        let term = self.contract(a, b, &labels)?;
        let sparse = Some(own);
        self.settle(Item { term, sparse }, kept)
    }

    /// Sums a sparse item over the axes that are not kept, or takes its diagonal. Either makes it dense.
    fn settle(&mut self, item: Item, kept: Kept<'_>) -> Result<Item> {
        let Some(own @ Entries { axes, label, .. }) = &item.sparse else {
            return Ok(item);
        };
        let (pattern, [rows, columns], len) =
            (&own.pattern, own.pattern.shape(), own.pattern.len());
        let (lines, axis) = match axes.map(kept) {
            _ if axes[0] == axes[1] => (pattern.values_at(rows, (0..).map(|at| [at; 2])), 0),
            [true, true] => return Ok(item),
            [true, false] => (Pattern::from_rows([rows, len], len, |r| pattern.row(r)), 0),
            [false, true] => {
                let transposed = pattern.transposed()?;
                let offsets = transposed.pattern.offsets().clone();
                let sources = transposed.values.columns().clone();
                (Pattern::new([columns, len], offsets, sources), 1)
            }
            [false, false] => {
                let total = self.temporary(&[])?;
                self.dense.reduce(&item.term, &total, None, None);
                return Ok(Item::dense(total));
            }
        };
        let sums = self.rearrange(&lines?, &item.term, *label, axes[axis])?;
        Ok(Item::dense(sums))
    }

    /// The values and entries of a sparse item, transposed unless `rows` is the label of its rows.
    fn with_rows(&mut self, item: Item, rows: usize) -> Result<(Term, Entries)> {
        let own = item.sparse.expect("the item is sparse");
        if own.axes[0] == rows {
            return Ok((item.term, own));
        }
        let transposed = own.pattern.transposed()?;
        let entries = self.entries(&transposed.pattern, [own.axes[1], own.axes[0]]);
        let values = self.rearrange(&transposed.values, &item.term, own.label, entries.label)?;
        Ok((values, entries))
    }

    /// Multiplies the label `from` of a term by a matrix of ones, whose rows have the label `to`.
    fn rearrange(&mut self, ones: &Pattern, term: &Term, from: usize, to: usize) -> Result<Term> {
        let others = filtered(term.slow_to_fast(), |label| label != from);
        self.product(ones, None, term, &[from], to, &others)
    }
}

fn relabel(mut term: Term, from: usize, to: usize) -> Term {
    if let Some(stride) = term.strides.remove(&from) {
        term.strides.insert(to, stride);
    }
    term
}
