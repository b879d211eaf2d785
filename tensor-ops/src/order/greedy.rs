//! Always contracts the pair of neighbours that frees the most memory, and among equals the one
//! with the smallest result.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use libm::exp2;
use ordered_float::OrderedFloat;
use rand::RngExt;

use super::anneal::Random;
use super::cost::LINEAR_RANGE;
use super::{Costs, Network, PartialPath, Path};
use crate::Result;
use crate::base::distinct;

/// How many of the tensors that share one label are tried as partners. Without a limit, a batch
/// label on every operand would make the search quadratic.
const PARTNERS: usize = 16;

/// How many of a tensor's shared labels are searched for partners. One with more is far too large to
/// form, and would otherwise score all its neighbours again for each that it takes in.
const LABELS: usize = 128;

/// Once scoring has looked up this many labels, which takes seconds, only one label is searched.
const LOOKUPS: usize = 1 << 27;

/// The growth in memory, and then the size of the result.
type Score = [OrderedFloat<f64>; 2];

/// Makes the choices vary from one run to the next.
pub(super) struct Noise<'a> {
    pub(super) random: &'a mut Random,
    /// How much the memory that a step frees counts against the memory that it takes.
    pub(super) reward: f64,
    /// Scores are scaled by up to 2 to this power.
    pub(super) spread: f64,
}

struct GreedySearch<'a> {
    costs: &'a Costs,
    noise: Option<Noise<'a>>,
    progress: PartialPath,
    lookups: usize,
    tensors: Vec<Member>,
    /// The tensors that remain, smallest first.
    remaining: BTreeSet<(OrderedFloat<f64>, usize)>,
    /// For each label, the remaining tensors that have it, sorted.
    holders: Vec<Vec<usize>>,
    /// Each tensor and its best partner. The score holds for as long as both remain.
    candidates: BinaryHeap<Reverse<(Score, [usize; 2])>>,
}

struct Member {
    size: f64,
    elements: f64,
    /// The size without the labels that nothing else has.
    shared_size: f64,
    remains: bool,
}

/// Without `noise`, a path that depends on nothing but the network.
pub(super) fn greedy<'a>(
    network: &Network,
    costs: &'a Costs,
    noise: Option<Noise<'a>>,
) -> Result<Path> {
    let mut search = GreedySearch {
        costs,
        noise,
        progress: PartialPath::new(network),
        lookups: 0,
        tensors: Vec::new(),
        remaining: BTreeSet::new(),
        holders: vec![Vec::new(); network.extents.len()],
        candidates: BinaryHeap::new(),
    };
    (0..network.inputs.len()).for_each(|tensor| search.add(tensor));

    let mut path = Path::default();
    while let Some(mut pair) = search.best_pair() {
        pair.sort_unstable();
        pair.into_iter().for_each(|tensor| search.remove(tensor));
        let result = search.progress.checked_contract(pair)?;
        for tensor in pair {
            search.progress.labels[tensor] = Vec::new();
        }
        search.add(result);
        path.pairs.push(pair);
    }
    Ok(path)
}

fn elements(size: f64) -> f64 {
    exp2(size.min(LINEAR_RANGE))
}

impl GreedySearch<'_> {
    fn add(&mut self, tensor: usize) {
        let labels = &self.progress.labels[tensor];
        let size = self.costs.size(labels);
        let shared = labels.iter().filter(|&&l| self.progress.uses[l] > 1);
        self.tensors.push(Member {
            size,
            elements: elements(size),
            shared_size: shared.map(|&label| self.costs.weights[label]).sum(),
            remains: true,
        });
        self.remaining.insert((size.into(), tensor));
        for &label in labels {
            self.holders[label].push(tensor);
        }
        self.propose(tensor);
    }

    fn remove(&mut self, tensor: usize) {
        self.tensors[tensor].remains = false;
        let size = self.tensors[tensor].size;
        self.remaining.remove(&(size.into(), tensor));
        for &label in &self.progress.labels[tensor] {
            let holders = &mut self.holders[label];
            if holders.pop_if(|last| *last == tensor).is_none() {
                holders.remove(holders.partition_point(|&other| other < tensor));
            }
        }
    }

    /// The holders of `label` that came before `tensor`.
    fn older(&self, label: usize, tensor: usize) -> &[usize] {
        let holders = &self.holders[label];
        &holders[..holders.partition_point(|&other| other < tensor)]
    }

    /// Queues the best of the partners that are older than `tensor`. Newer ones propose themselves.
    fn propose(&mut self, tensor: usize) {
        let labels = self.progress.labels[tensor].iter();
        let partners = labels
            .map(|&label| self.older(label, tensor))
            .filter(|older| !older.is_empty())
            .take(if self.lookups < LOOKUPS { LABELS } else { 1 })
            .flat_map(|older| older.iter().rev().take(PARTNERS));
        let partners = distinct(partners.copied());
        let pairs = partners.into_iter().map(|partner| [partner, tensor]);
        let best = pairs.map(|pair| (self.score(pair), pair)).min();
        self.candidates.extend(best.map(Reverse));
    }

    fn score(&mut self, mut pair: [usize; 2]) -> Score {
        let PartialPath { labels, uses, .. } = &self.progress;
        pair.sort_unstable_by_key(|&tensor| labels[tensor].len());
        self.lookups += labels[pair[0]].len();
        let common = (labels[pair[0]].iter()).filter(|&&label| self.progress.has(pair[1], label));
        let loss = |&l: &usize| self.costs.weights[l] * if uses[l] == 2 { 2.0 } else { 1.0 };
        let lost: f64 = common.map(loss).sum();
        let [a, b] = pair.map(|tensor| &self.tensors[tensor]);
        let size = a.shared_size + b.shared_size - lost;
        let (taken, freed) = (elements(size), a.elements + b.elements);
        let growth = match &mut self.noise {
            None => taken - freed,
            Some(noise) => {
                (taken - noise.reward * freed) * exp2(noise.spread * noise.random.random::<f64>())
            }
        };
        [growth.into(), size.into()]
    }

    fn best_pair(&mut self) -> Option<[usize; 2]> {
        while let Some(Reverse((_, pair))) = self.candidates.pop() {
            match pair.map(|tensor| self.tensors[tensor].remains) {
                [true, true] => return Some(pair),
                [false, true] => self.propose(pair[1]),
                [_, false] => {}
            }
        }
        // Only outer products are left.
        let mut smallest = self.remaining.iter().map(|&(_, tensor)| tensor);
        Some([smallest.next()?, smallest.next()?])
    }
}
