//! Finds the tilings that the cost model likes best.
//!
//! A beam search grows tiles from a single point, one mode at a time, and a local search then
//! trades length between modes. The best are laid out exactly and ranked again.

use std::collections::HashSet;

use super::cost::Demand;
use super::emit::Design;
use super::engine::Engine;
use super::occupancy::{Friction, Occupancy};
use super::realign::RunLayout;
use super::shape::{COLUMNS, DEPTH, OUT, Product, ProductShape, ROWS};
use super::summation::Summation;
use super::{BlockSchedule, BlockWork, ProductTiling};
use crate::backend::cuda::generate::card::{Card, Cores};
use crate::backend::cuda::generate::{self, Breadth, RatedTiling, boxes};
use crate::ir::problem::{Contraction, PerMode};

type Lengths = PerMode<usize>;

/// Steps deeper than this, or twice this in 16-bit types, only cost shared memory.
const MOST_DEPTH: usize = 128;

struct TilingSearch<'a> {
    products: [Product<'a>; 2],
    card: &'a Card,
    cores: Vec<Cores>,
    choices: Vec<Vec<usize>>,
    /// With a fixed order of summation, the only boxes of depth that are allowed, and their sizes.
    depths: Option<Vec<(usize, Lengths)>>,
    seen: HashSet<Lengths>,
    /// Every tile that fits, with the time of its best tiling.
    ranked: Vec<(f64, Lengths)>,
}

fn keep_best<T>(items: &mut Vec<(f64, T)>, count: usize) {
    items.sort_by(|x, y| x.0.total_cmp(&y.0));
    items.truncate(count);
}

pub(in crate::backend::cuda::generate) fn candidates(
    problem: &Contraction,
    card: &Card,
    breadth: Breadth,
) -> Vec<RatedTiling> {
    let fixed = Summation::of(problem, card).filter(|_| breadth == Breadth::SameBits);
    let products =
        [false, true].map(|swapped| Product::new(problem, swapped).keeping(fixed.clone()));
    if !super::is_matrix_product(problem)
        || problem.fp8_inputs() > 0
        || (breadth == Breadth::SameBits && fixed.is_none())
    {
        return Vec::new();
    }
    let (beam, tiles, each) = if breadth == Breadth::Many {
        (8, 40, 8)
    } else {
        (5, 10, 4)
    };
    let choices: Vec<_> = problem
        .extents
        .iter()
        .map(|&extent| boxes::length_choices(extent, 1024))
        .collect();
    let mut search = TilingSearch {
        products,
        card,
        cores: fixed
            .as_ref()
            .map_or_else(|| card.cores_for(problem), Summation::equal_cores),
        depths: fixed.map(|fixed| fixed.boxes(&problem.extents, &choices, MOST_DEPTH)),
        choices,
        seen: HashSet::new(),
        ranked: Vec::new(),
    };
    search.grow(beam);
    search.refine(beam);
    keep_best(&mut search.ranked, tiles);

    let mut found = Vec::new();
    for (_, lengths) in &search.ranked {
        let mut tilings = Vec::new();
        search.tilings(lengths, |seconds, tiling| tilings.push((seconds, tiling())));
        keep_best(&mut tilings, usize::MAX);
        // Near twins would crowd out the kinds of tiling that the model underrates.
        let mut varied: Vec<ProductTiling> = Vec::new();
        for (_, tiling) in tilings {
            if varied.len() < each && varied.iter().all(|kept| kept.distance(&tiling) > 0.45) {
                varied.push(tiling);
            }
        }
        for tiling in varied {
            let shape = ProductShape::new(&search.products[usize::from(tiling.swapped)], lengths);
            if let Some(design) = Design::new(&shape, &tiling, card) {
                let seconds = design.demand(&shape, tiling.schedule, card).seconds(card);
                found.push(RatedTiling {
                    seconds,
                    tiling: generate::Tiling::Product(tiling),
                });
            }
        }
    }
    found
}

impl TilingSearch<'_> {
    /// Ranks a tile that has not been seen, and gives it back if it fits the card.
    fn visit(&mut self, lengths: Lengths) -> Option<(f64, Lengths)> {
        let keeps_order = |depths: &Vec<(usize, Lengths)>| {
            (depths.iter()).any(|(_, depth)| self.with_depth(&lengths, depth) == lengths)
        };
        if !self.depths.as_ref().is_none_or(keeps_order) || !self.seen.insert(lengths.clone()) {
            return None;
        }
        let mut best = f64::INFINITY;
        self.tilings(&lengths, |seconds, _| best = best.min(seconds));
        let entry = best.is_finite().then_some((best, lengths))?;
        self.ranked.push(entry.clone());
        Some(entry)
    }

    /// The same tile, with the summed modes as long as in `depth`.
    fn with_depth(&self, lengths: &Lengths, depth: &Lengths) -> Lengths {
        let groups = self.products[0].groups.iter().enumerate();
        let length =
            |(mode, &group): (usize, &usize)| [lengths, depth][usize::from(group == DEPTH)][mode];
        groups.map(length).collect()
    }

    /// Tiles compete only with those of about their own volume.
    fn grow(&mut self, beam: usize) {
        let least = self.depths.iter().flatten().next();
        let point = least.map_or(Lengths::from_elem(1, self.choices.len()), |least| {
            least.1.clone()
        });
        let mut levels = vec![Vec::new(); 24];
        levels[0].push((0.0, point));
        for level in 0..levels.len() - 1 {
            let mut tiles = std::mem::take(&mut levels[level]);
            keep_best(&mut tiles, beam);
            for (_, lengths) in tiles {
                for (seconds, longer) in self
                    .longer(&lengths)
                    .into_iter()
                    .filter_map(|longer| self.visit(longer))
                {
                    let own = longer.iter().product::<usize>().ilog2() as usize;
                    let last = levels.len() - 1;
                    levels[own.clamp(level + 1, last)].push((seconds, longer));
                }
            }
        }
    }

    fn refine(&mut self, beam: usize) {
        for _ in 0..3 {
            let mut best = self.ranked.clone();
            keep_best(&mut best, beam / 2);
            for (_, lengths) in best {
                let shorter = (0..lengths.len()).flat_map(|mode| {
                    let options = self.choices[mode]
                        .iter()
                        .rev()
                        .filter(|&&length| length < lengths[mode]);
                    options
                        .take(2)
                        .map(|&length| with(&lengths, mode, length))
                        .collect::<Vec<_>>()
                });
                for start in shorter.chain([lengths.clone()]).collect::<Vec<_>>() {
                    for neighbour in self.longer(&start).into_iter().chain([start]) {
                        self.visit(neighbour);
                    }
                }
            }
        }
    }

    /// The tiles that are up to about twice as long in one mode: one already begun, or the next of
    /// its group in some tensor's order.
    fn longer(&self, lengths: &Lengths) -> Vec<Lengths> {
        let Product {
            problem,
            groups,
            orders,
            ..
        } = &self.products[0];
        let open = |mode: usize| lengths[mode] < problem.extents[mode];
        let is_next = |mode: usize| {
            orders.iter().any(|order| {
                order
                    .iter()
                    .find(|&&other| groups[other] == groups[mode] && open(other))
                    == Some(&mode)
            })
        };
        let summed = (0..lengths.len()).filter(|&mode| groups[mode] == DEPTH);
        let depth: usize = summed.map(|mode| lengths[mode]).product();
        let deeper = self
            .depths
            .iter()
            .flatten()
            .filter(|(size, _)| *size > depth);
        let mut found: Vec<_> = (deeper.enumerate())
            .take_while(|(index, (size, _))| *index == 0 || *size <= 2 * depth + 1)
            .map(|(_, (_, deeper))| self.with_depth(lengths, deeper))
            .collect();
        for mode in (0..lengths.len()).filter(|&mode| lengths[mode] > 1 || is_next(mode)) {
            let options = self.choices[mode]
                .iter()
                .filter(|&&length| length > lengths[mode])
                .enumerate();
            let near = options
                .take_while(|(index, length)| *index == 0 || **length <= 2 * lengths[mode] + 1);
            found.extend(near.map(|(_, &length)| with(lengths, mode, length)));
        }
        found
    }

    /// Reports each way to compute a tile with its estimated seconds.
    fn tilings(&self, lengths: &Lengths, mut report: impl FnMut(f64, &dyn Fn() -> ProductTiling)) {
        let card = self.card;
        for product in &self.products {
            let shape = ProductShape::new(product, lengths);
            if shape.sizes[DEPTH] > MOST_DEPTH * (4 / product.dtype().size()).max(1) {
                return;
            }
            for engine in self
                .cores
                .iter()
                .flat_map(|&cores| Engine::choices(&shape, cores, card))
            {
                for_each_schedule(&shape, &engine, card, |schedule| {
                    let friction = Friction::guess(&shape, &engine, schedule);
                    let Some(occupancy) =
                        Occupancy::new(&shape, &engine, schedule, &friction, card)
                    else {
                        return;
                    };
                    let seconds =
                        Demand::new(&shape, &engine, schedule, &friction, &occupancy, card)
                            .seconds(card);
                    let (cores, units) = (engine.cores, engine.units);
                    report(seconds, &|| ProductTiling {
                        lengths: lengths.clone(),
                        swapped: product.swapped,
                        cores,
                        units,
                        schedule,
                        in_order: product.summation.is_some(),
                    });
                });
            }
        }
    }
}

fn with(lengths: &Lengths, mode: usize, length: usize) -> Lengths {
    let mut changed = lengths.clone();
    changed[mode] = length;
    changed
}

fn for_each_schedule(
    shape: &ProductShape<'_>,
    engine: &Engine,
    card: &Card,
    mut visit: impl FnMut(BlockSchedule),
) {
    let (steps, tiles) = (shape.counts[DEPTH] as usize, shape.tiles());
    let capacity = (engine.blocks_by_registers().min(4) * card.multiprocessors) as f64;
    let split = |wanted: f64| {
        let splits =
            steps.div_ceil(steps.div_ceil(((wanted / tiles) as usize).clamp(1, steps.div_ceil(4))));
        (splits > 1 && shape.product.summation.is_none()).then_some(BlockWork::OneTile { splits })
    };
    // With many steps a tile's start and end hardly matter, so there is nothing to overlap.
    let persistent =
        |resident| (steps <= 32 && tiles > capacity).then_some(BlockWork::Persistent { resident });
    let kinds = [
        Some(BlockWork::OneTile { splits: 1 }),
        split(card.multiprocessors as f64),
        split(capacity),
        split(3.0 * capacity),
        persistent(None),
        persistent(Some(ROWS)),
        persistent(Some(COLUMNS)),
    ];
    for (output_first, staged) in [(false, true), (false, false), (true, true), (true, false)] {
        if (output_first && !shape.product.orders_clash())
            || (!staged && !shape.is_aligned_with(OUT, output_first))
        {
            continue;
        }
        for blocks in kinds.into_iter().flatten() {
            let most = if blocks.is_persistent() {
                4
            } else {
                steps.div_ceil(blocks.splits()).min(3) + 1
            };
            let plain = BlockSchedule {
                output_first,
                staged,
                realigned: false,
                stages: 2,
                blocks,
            };
            for realigned in [false, true] {
                for stages in (2..=most).filter(|_| !realigned || RunLayout::suits(shape, plain)) {
                    visit(BlockSchedule {
                        realigned,
                        stages,
                        ..plain
                    });
                }
            }
        }
    }
}
