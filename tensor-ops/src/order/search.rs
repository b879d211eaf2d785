//! A tournament of annealed trees: many starts, of which the better go on to longer runs.

use std::ops::Range;
use std::time::Instant;

use libm::{exp2, log2};
use ordered_float::OrderedFloat;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::anneal::{Annealer, Random};
use super::cuts::{Cutter, Pieces, cut_labels};
use super::greedy::{Noise, greedy};
use super::{Budget, Costs, Network, Path, Tree, automatic, best};
use crate::Result;

/// For up to this many operands, the optimal order is found sooner than a search would end.
const EXHAUSTIVE: usize = 12;

/// The rotations that one core tries in a second, roughly. It only sets the number of starts.
const ROTATIONS_PER_SECOND: f64 = 1e7;

/// The budget, in sweeps over the tree, that pays for one more start.
const SWEEPS_PER_START: f64 = 16_000.0;
const MOST_STARTS: usize = 256;

const ROUNDS: usize = 4;

/// Where every run's annealing ends.
const COLDEST: f64 = 30.0;

/// The part of a run that anneals. The rest makes subtrees optimal.
const ANNEALING: f64 = 0.85;

/// The sizes of those subtrees, and how many rotations take as long as one of them.
const SUBTREES: [(usize, u64); 2] = [(7, 100), (10, 1000)];

/// Under a memory limit, a run revises its cuts once in this many sweeps.
const SWEEPS_PER_RECUT: u64 = 16;

/// The part of the annealing during which intermediates are narrowed to the limit. Narrowing by
/// degrees lets the tree adapt to each cut.
const NARROWING: Range<f64> = 0.2..0.7;

pub(super) struct Search<'a> {
    network: &'a Network,
    costs: &'a Costs,
    /// The size to which intermediates will be sliced.
    widest: Option<f64>,
    start: Instant,
}

#[derive(Clone)]
struct Candidate {
    /// How far the tree is from being sliceable at all, and then its cost. Lower is better.
    score: (f64, f64),
    path: Path,
}

/// What one run may spend.
struct Allowance {
    start: Instant,
    /// In seconds if `timed`, else in rotations.
    total: f64,
    timed: bool,
    rotations: u64,
}

impl Allowance {
    /// The fraction that is spent.
    fn spent(&self) -> f64 {
        let spent = match self.timed {
            true => self.start.elapsed().as_secs_f64(),
            false => self.rotations as f64,
        };
        (spent / self.total).min(1.0)
    }
}

impl<'a> Search<'a> {
    /// `room` is the number of elements that all intermediates together may take.
    pub(super) fn new(network: &'a Network, costs: &'a Costs, room: Option<f64>) -> Self {
        Self {
            network,
            costs,
            // A large step holds an operand and a result of about the same size.
            widest: room.map(|room| log2((room / 2.0).max(1.0)).floor()),
            start: Instant::now(),
        }
    }

    pub(super) fn find(&self, seed: u64, budget: Budget) -> Result<Path> {
        if self.network.inputs.len() > EXHAUSTIVE {
            return Ok(self.improve(automatic(self.network, self.costs)?, seed, budget));
        }
        let path = best(self.network, self.costs);
        let needed = Cutter::new(self.network, &self.tree(&path)).widest();
        if self.widest.is_some_and(|widest| needed > widest) {
            return Ok(self.improve(path, seed, budget));
        }
        Ok(path)
    }

    /// A path that is no worse than `first`.
    pub(super) fn improve(&self, first: Path, seed: u64, budget: Budget) -> Path {
        let threads = rayon::current_num_threads();
        let rate = ROTATIONS_PER_SECOND * threads as f64;
        let (rotations, lanes) = match budget {
            Budget::Time(time) => (time.as_secs_f64() * rate, threads),
            Budget::Iterations(count) => (count as f64, 2),
        };
        let starts = (rotations / self.network.inputs.len() as f64 / SWEEPS_PER_START) as usize;
        let mut random = Random::seed_from_u64(seed);
        let mut ranked = vec![self.judge(first)];
        for round in 0..ROUNDS {
            let runs = (starts.min(MOST_STARTS) >> round).max(1);
            let runs = runs.next_multiple_of(lanes);
            let seeds: Vec<u64> = (0..runs).map(|_| random.random()).collect();
            let now = self.start.elapsed().as_secs_f64();
            let results = seeds.into_par_iter().enumerate().filter_map(|(run, seed)| {
                let total = match budget {
                    Budget::Time(time) => {
                        let round = (time.as_secs_f64() - now) / (ROUNDS - round) as f64;
                        let left = time.saturating_sub(self.start.elapsed()).as_secs_f64();
                        left.min(round * lanes as f64 / runs as f64)
                    }
                    Budget::Iterations(_) => rotations / (ROUNDS * runs) as f64,
                };
                let allowance = Allowance {
                    start: Instant::now(),
                    total,
                    timed: matches!(budget, Budget::Time(_)),
                    rotations: 0,
                };
                // After the first round, the better half of the trees gets two runs each.
                let parent = (round > 0 || run == 0).then(|| &ranked[run / 2 % ranked.len()].path);
                let random = &mut Random::seed_from_u64(seed);
                (total > 0.0).then(|| self.run(parent, allowance, random))?
            });
            let results: Vec<Candidate> = results.collect();
            ranked.extend(results);
            ranked.sort_by_key(|own| (OrderedFloat(own.score.0), OrderedFloat(own.score.1)));
            ranked.dedup_by_key(|candidate| candidate.score);
        }
        ranked.swap_remove(0).path
    }

    fn tree(&self, path: &Path) -> Tree {
        Tree::new(self.network, path, self.costs.clone())
    }

    fn judge(&self, path: Path) -> Candidate {
        let tree = self.tree(&path);
        let score = self.widest.map_or((0.0, tree.cost()), |widest| {
            let cutter = Cutter::new(self.network, &tree);
            match cutter.fit(widest) {
                Some(pieces) => (0.0, cutter.cost(&pieces)),
                None => (cutter.widest() - widest, tree.cost()),
            }
        });
        Candidate { score, path }
    }

    /// Anneals `parent`, or a new start, from a random temperature. A start may have too many labels.
    fn run(
        &self,
        parent: Option<&Path>,
        mut allowance: Allowance,
        random: &mut Random,
    ) -> Option<Candidate> {
        let mut tree = match parent {
            Some(path) => self.tree(path),
            None => {
                let noise = Noise {
                    reward: exp2(random.random_range(-3.0..2.0)),
                    spread: exp2(random.random_range(-4.0..2.0)),
                    random,
                };
                self.tree(&greedy(self.network, self.costs, Some(noise)).ok()?)
            }
        };

        let hottest = exp2(random.random_range(if parent.is_some() { 1.0..4.0 } else { 0.0..3.0 }));
        let mut annealer = Annealer::new(&tree, None);
        let mut pieces = vec![1; self.network.extents.len()];
        // An old tree keeps most of its cuts, and a new one starts with none.
        let slack = parent.map_or(1.0, |_| random.random::<f64>() / 2.0);
        let mut sweeps = 0;
        while let progress @ ..1.0 = allowance.spent() / ANNEALING {
            if let Some(widest) = self.widest.filter(|_| sweeps % SWEEPS_PER_RECUT == 0) {
                let left = (NARROWING.end - progress) / (NARROWING.end - NARROWING.start);
                let slack = slack * left.clamp(0.0, 1.0);
                let widest = self.recut(&mut tree, &mut pieces, (widest, slack), random);
                annealer = Annealer::new(&tree, widest);
            }
            sweeps += 1;
            let coldness = hottest * exp2(progress * log2(COLDEST / hottest));
            annealer.sweep(&mut tree, coldness, random);
            allowance.rotations += tree.steps().len() as u64;
        }

        let annealed = self.judge(tree.path());
        for (leaves, rotations) in SUBTREES {
            let mut proceed = || {
                allowance.rotations += rotations;
                allowance.spent() < 1.0
            };
            while tree.improve(leaves, &mut proceed) {}
        }
        // Optimal subtrees know nothing of the memory limit, so they can be worse under it.
        let improved = self.judge(tree.path());
        let better = improved.score <= annealed.score;
        Some(if better { improved } else { annealed })
    }

    /// Chooses one cut anew, adds those that are needed, and gives the tree the sizes of one slice.
    ///
    /// Returns the size that they keep to: `widest`, plus the fraction `slack` of the excess.
    fn recut(
        &self,
        tree: &mut Tree,
        pieces: &mut Pieces,
        (widest, slack): (f64, f64),
        random: &mut Random,
    ) -> Option<f64> {
        tree.costs.clone_from(self.costs);
        tree.measure();
        let cutter = Cutter::new(self.network, tree);
        let widest = widest + (slack * (cutter.widest() - widest).max(0.0)).ceil();
        let mut fewer = pieces.clone();
        if let Some(label) = cut_labels(pieces).choose(random) {
            fewer[label] = 1;
        }
        let revised = cutter.complete(fewer, widest, None);
        let kept = revised.map(|revised| *pieces = revised).is_some();
        cutter.narrow(&mut tree.costs, pieces);
        tree.measure();
        kept.then_some(widest)
    }
}
