//! Orders a network with sparse matrices. Its costs count their entries, and it avoids the pairs
//! that have no sparse product.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ordered_float::OrderedFloat;

use super::{Costs, Network, Objective, Order, Path, Progress, union};
use crate::base::limits::SPARSE_OPERANDS;
use crate::{Error, Result};

/// Every order is weighed for up to this many operands.
const FEW: usize = 10;

/// The cost of a pair that has no sparse product. Lowering says why, if it cannot be avoided.
const IMPOSSIBLE: f64 = 1e200;

/// The labels of a sparse matrix's rows and columns, and its number of entries.
pub(crate) type Entries = ([usize; 2], f64);

/// An operand or an intermediate result.
#[derive(Clone)]
struct Shape {
    /// Sorted, with the axes of a sparse one. Along its other labels, each entry is dense.
    labels: Vec<usize>,
    sparse: Option<Entries>,
    /// For a matrix product that may be wanted only at the entries of a sparse matrix: its inner
    /// extent, and the cost of forming all of it, which has not been paid yet.
    deferred: Option<(f64, f64)>,
}

struct Model<'a> {
    network: &'a Network,
    sparse: &'a [Option<Entries>],
    traffic: f64,
}

impl Model<'_> {
    fn size(&self, labels: &[usize], sparse: Option<Entries>) -> f64 {
        let is_dense = |label: &usize| sparse.is_none_or(|(axes, _)| !axes.contains(label));
        let dense = self.network.size(labels.iter().copied().filter(is_dense));
        dense * sparse.map_or(1.0, |(_, entries)| entries)
    }

    /// The product of two tensors that keeps the sorted labels `kept`, and its cost.
    fn step(&self, a: &Shape, b: &Shape, kept: Vec<usize>) -> (Shape, f64) {
        let (a, b) = if a.sparse.is_some() { (a, b) } else { (b, a) };
        let all: Vec<usize> = union(&a.labels, &b.labels).collect();
        let stays = |(axes, _): &Entries| axes.iter().all(|axis| kept.contains(axis));
        let spans = |(axes, _): &Entries, labels: &[usize]| {
            labels.len() == 2 && axes.iter().all(|axis| labels.contains(axis))
        };
        let mut owed: f64 = [a, b]
            .iter()
            .flat_map(|side| side.deferred)
            .map(|d| d.1)
            .sum();
        let mut read = self.size(&a.labels, a.sparse) + self.size(&b.labels, b.sparse);
        let (products, sparse) = match (a.sparse, b.sparse, b.deferred) {
            (None, ..) => (self.size(&all, None), None),
            (Some(own), None, Some((depth, _))) if spans(&own, &b.labels) => {
                (owed, read) = (0.0, self.size(&a.labels, a.sparse) + own.1);
                (own.1 * depth + self.size(&all, a.sparse), a.sparse)
            }
            (Some(_), None, _) => (self.size(&all, a.sparse), a.sparse),
            (Some(own), Some(other), _) if spans(&own, &other.0) => {
                let both = Some((own.0, own.1.min(other.1)));
                (self.size(&all, both), both)
            }
            (Some(own), Some(other), _) => match (&all[..], &kept[..]) {
                ([_, _, _], &[i, k])
                    if own.0.contains(&i) != own.0.contains(&k)
                        && other.0.contains(&i) != other.0.contains(&k) =>
                {
                    let ends = self.network.size([i, k]);
                    let products = own.1 * other.1 * ends / self.size(&all, None).max(1.0);
                    (products, Some(([i, k], products.min(ends))))
                }
                _ => (IMPOSSIBLE, None),
            },
        };
        let sparse = sparse.filter(stays);
        let cost = 2.0 * products + self.traffic * (read + self.size(&kept, sparse));
        let one_each = |side: &Shape| kept.iter().filter(|l| side.labels.contains(l)).count() == 1;
        let sampled = a.sparse.is_none()
            && one_each(a)
            && one_each(b)
            && self.sparse.iter().flatten().any(|own| spans(own, &kept));
        let deferred = sampled.then(|| (products / self.size(&kept, None), cost));
        let shape = Shape {
            labels: kept,
            sparse,
            deferred,
        };
        (
            shape,
            owed + if sampled { self.traffic * read } else { cost },
        )
    }

    fn operands(&self, progress: &Progress) -> Vec<Shape> {
        let shape = |(labels, &sparse): (&Vec<usize>, _)| Shape {
            labels: labels.clone(),
            sparse,
            deferred: None,
        };
        progress.labels.iter().zip(self.sparse).map(shape).collect()
    }

    /// Takes the cheapest pair, again and again.
    fn greedy(&self) -> Result<Path> {
        if self.sparse.len() > SPARSE_OPERANDS {
            return Err(Error::Order(format!(
                "with a sparse operand, one can be found for up to {SPARSE_OPERANDS} operands, but there are {}; give a path",
                self.sparse.len()
            )));
        }
        let mut progress = Progress::new(self.network);
        let mut shapes = self.operands(&progress);
        let (mut live, mut heap, mut path) = (Vec::new(), BinaryHeap::new(), Path::default());
        let step = |progress: &Progress, shapes: &[Shape], pair @ [a, b]: [usize; 2]| {
            let mut kept: Vec<usize> = progress.kept(pair).collect();
            kept.sort_unstable();
            self.step(&shapes[a], &shapes[b], kept)
        };
        let mut next = 0;
        loop {
            for fresh in next..shapes.len() {
                for &other in &live {
                    let cost = step(&progress, &shapes, [other, fresh]).1;
                    heap.push(Reverse((OrderedFloat(cost), [other, fresh])));
                }
                live.push(fresh);
            }
            next = shapes.len();
            let mut pairs = std::iter::from_fn(|| heap.pop()).map(|Reverse((_, pair))| pair);
            let is_live = |tensor: &usize| live.binary_search(tensor).is_ok();
            let Some(pair) = pairs.find(|pair| pair.iter().all(is_live)) else {
                return Ok(path);
            };
            shapes.push(step(&progress, &shapes, pair).0);
            progress.checked_contract(pair)?;
            live.retain(|tensor| !pair.contains(tensor));
            path.pairs.push(pair);
        }
    }

    /// Finds the best way to form each set of operands, from the small sets to the large.
    fn best(&self) -> Path {
        let (inputs, count) = (&self.network.inputs, self.network.inputs.len());
        let mut ways: Vec<Option<Way>> = vec![None; 2 << count];
        for (index, shape) in self
            .operands(&Progress::new(self.network))
            .into_iter()
            .enumerate()
        {
            ways[2 << index] = Some((shape, 0.0, [0; 2]));
        }
        for set in (1_usize..1 << count).filter(|set| !set.is_power_of_two()) {
            let labels = |inside| {
                let members = (0..count).filter(move |index| (set >> index & 1 == 1) == inside);
                members.flat_map(|index| &inputs[index])
            };
            let needed = |label: &&usize| {
                labels(false)
                    .chain(&self.network.output)
                    .any(|l| l == *label)
            };
            let mut kept: Vec<usize> = labels(true).filter(needed).copied().collect();
            kept.sort_unstable();
            kept.dedup();
            let parts = (1..set).filter(|&part| part & set == part && part < set ^ part);
            let pairs = parts.flat_map(|part| {
                [0, 1, 2, 3].map(|kinds| [2 * part + kinds / 2, 2 * (set ^ part) + kinds % 2])
            });
            for pair in pairs {
                let [Some(a), Some(b)] = pair.map(|way| &ways[way]) else {
                    continue;
                };
                let (shape, cost) = self.step(&a.0, &b.0, kept.clone());
                let (cost, way) = (
                    cost + a.1 + b.1,
                    2 * set + usize::from(shape.deferred.is_some()),
                );
                if ways[way].as_ref().is_none_or(|known| cost < known.1) {
                    ways[way] = Some((shape, cost, pair));
                }
            }
        }
        let mut path = Path::default();
        let all = 2 * ((1 << count) - 1);
        unfold(
            &ways,
            all + usize::from(ways[all].is_none()),
            count,
            &mut path,
        );
        path
    }
}

/// A result, its cost, and the two ways that it comes from. The way numbered `2 · set` forms a set
/// of operands, and the next one defers its last product.
type Way = (Shape, f64, [usize; 2]);

/// Adds the steps of a way to `path`, and returns the number of its result.
fn unfold(ways: &[Option<Way>], way: usize, operands: usize, path: &mut Path) -> usize {
    match &ways[way] {
        Some((.., parts)) if *parts != [0; 2] => {
            let pair = parts.map(|part| unfold(ways, part, operands, path));
            path.pairs.push(pair);
            operands + path.pairs.len() - 1
        }
        _ => (way / 2).trailing_zeros() as usize,
    }
}

/// The path that `order` asks for. `sparse` has an item for each operand.
pub(crate) fn find_sparse_path(
    network: &Network,
    sparse: &[Option<Entries>],
    order: &Order,
    objective: Objective,
) -> Result<Path> {
    let model = Model {
        network,
        sparse,
        traffic: Costs::new(network, objective).traffic,
    };
    Ok(match order {
        Order::Path(steps) => Path::from_positions(network, steps, objective)?,
        Order::Greedy => model.greedy()?,
        Order::Optimal if sparse.len() > FEW => {
            return Err(Error::Order(format!(
                "beside a sparse operand, an optimal order can be found for up to {FEW} operands, but there are {}",
                sparse.len()
            )));
        }
        _ if sparse.len() > FEW => model.greedy()?,
        _ => model.best(),
    })
}
