//! Sorts a problem's modes into the interpreter's two groups, and chooses the tile of a block.
//! The order of every sum follows from these choices, which read only the problem and the card.

use super::code::{Area, Code};
use crate::backend::cuda::generate::{Card, blend};
use crate::ir::problem::{MapReduce, PerMode, Strided};

/// Each of the two groups grows until a tile can have runs of this many elements along it.
const RUN: usize = 32;
/// The kernel's registers let this many of its largest blocks share a multiprocessor.
const RESIDENT: usize = 4;

/// Modes that count up one index, the fastest first.
#[derive(Clone, Debug, Default)]
pub(super) struct ModeGroup {
    pub(super) modes: PerMode<usize>,
    pub(super) extent: usize,
    pub(super) summed: bool,
}

/// The groups X and Y. Neighbouring threads stand along X.
#[derive(Debug)]
pub(super) struct ModeGroups(pub(super) [ModeGroup; 2]);

fn elements(operand: &Strided, extents: &[usize]) -> f64 {
    let moving = extents
        .iter()
        .zip(&operand.strides)
        .filter(|(_, stride)| **stride != 0);
    moving.map(|(&extent, _)| extent as f64).product()
}

fn order(operand: &Strided) -> PerMode<usize> {
    let mut modes: PerMode<usize> = (0..operand.strides.len()).collect();
    modes.sort_by_key(|&mode| operand.strides[mode].unsigned_abs().wrapping_sub(1));
    modes
}

impl ModeGroups {
    /// X starts with the fastest mode of the largest operand. A reduction that keeps some modes
    /// has those in one group. Otherwise Y starts with the fastest mode of another large operand.
    pub(super) fn new(problem: &MapReduce) -> Self {
        let extents = &problem.extents;
        let size = |operand: &&Strided| elements(operand, extents) as u64;
        let summed = |mode: usize| {
            problem
                .outputs
                .iter()
                .any(|out| out.operand.strides[mode] == 0)
        };
        let lead = problem
            .operands()
            .max_by_key(size)
            .expect("there is an output");
        let mut rest = order(lead);
        let x_summed = rest.first().is_some_and(|&mode| summed(mode));
        let mut modes = [PerMode::new(), PerMode::new()];
        let mixed = rest.iter().any(|&mode| summed(mode) != x_summed);
        let extent = |modes: &[usize]| {
            modes
                .iter()
                .fold(1, |all, &mode| extents[mode].saturating_mul(all))
        };
        if mixed {
            modes[0] = rest
                .iter()
                .copied()
                .filter(|&mode| summed(mode) == x_summed)
                .collect();
            rest.retain(|mode| summed(*mode) != x_summed);
        } else {
            let large = problem
                .operands()
                .filter(|operand| 8.0 * elements(operand, extents) > elements(lead, extents));
            let crossing = large.map(order).find(|order| order.first() != rest.first());
            let wishes = [rest.clone(), crossing.unwrap_or_default()];
            for turn in 0..2 * extents.len() {
                let (group, wish) = (&mut modes[turn % 2], wishes[turn % 2].get(turn / 2));
                let place = wish.and_then(|wish| rest.iter().position(|mode| mode == wish));
                if let Some(place) = place.filter(|_| extent(group) < RUN) {
                    group.push(rest.remove(place));
                }
            }
        }
        modes[1].extend(rest);
        let [x, y] = modes;
        let group = |modes: PerMode<usize>, summed| ModeGroup {
            extent: extent(&modes),
            modes,
            summed,
        };
        Self([group(x, x_summed), group(y, x_summed != mixed)])
    }

    pub(super) fn varies(&self, operand: &Strided) -> [bool; 2] {
        [0, 1].map(|group| {
            self.0[group]
                .modes
                .iter()
                .any(|&mode| operand.strides[mode] != 0)
        })
    }

    /// The group along which neighbouring threads move an operand.
    pub(super) fn inner(&self, operand: &Strided) -> usize {
        let step = |group: usize| {
            let stride = self.0[group]
                .modes
                .first()
                .map_or(0, |&mode| operand.strides[mode]);
            stride.unsigned_abs().wrapping_sub(1)
        };
        usize::from(self.varies(operand)[0] && step(1) < step(0))
    }
}

/// How a block's threads cover its tile, and how blocks cover the groups.
#[derive(Clone, Copy, Debug)]
pub(super) struct InterpreterTile {
    pub(super) threads: usize,
    /// The threads along X.
    pub(super) team: usize,
    /// The cells of a thread, and the group along which they lie.
    pub(super) cells: usize,
    pub(super) along: usize,
    /// Its elements along each group.
    pub(super) lengths: [usize; 2],
    /// The cells from one row of a slot to the next.
    pub(super) pitch: usize,
    pub(super) blocks: [usize; 2],
    /// How many blocks share each sum.
    pub(super) splits: usize,
    lanes: usize,
}

impl InterpreterTile {
    pub(super) fn slot_bytes(&self, Area { dtype, varies }: Area) -> usize {
        let cells =
            [1, self.pitch][usize::from(varies[0])] * [1, self.lengths[1]][usize::from(varies[1])];
        (cells * self.lanes * dtype.size()).next_multiple_of(16)
    }

    /// The tile that should be fastest, and its seconds. Sums are split at most `most_splits` ways.
    pub(super) fn choose(
        problem: &MapReduce,
        groups: &ModeGroups,
        code: &Code,
        card: &Card,
        most_splits: usize,
    ) -> Option<(f64, Self)> {
        let moved = code
            .loads
            .iter()
            .chain(&code.stores)
            .filter_map(|moved| problem.operands().nth(moved.0));
        // The bytes of each operand that moves, its inner group, and whether that has a table.
        let moves: Vec<_> = moved
            .map(|operand| {
                let inner = groups.inner(operand);
                let size = operand.dtype.size() as f64;
                (
                    size * elements(operand, &problem.extents),
                    size,
                    inner,
                    groups.0[inner].modes.len() > 1,
                )
            })
            .collect();
        let crossed = moves.iter().any(|&(_, _, inner, _)| inner == 1);
        let (summed, lanes) = (
            groups.0.each_ref().map(|group| group.summed),
            code.build.lanes(),
        );
        let (work, multiprocessors) = (
            (moves.len() + code.statements.len()) as f64,
            card.multiprocessors,
        );

        let rate = |threads: usize, team: usize, cells: usize, along: usize, split: bool| {
            let mut lengths = [team * lanes, threads / team];
            lengths[along] *= cells;
            let pitch = (lengths[0] / lanes) | usize::from(crossed);
            let mut tile = Self {
                threads,
                team,
                cells,
                along,
                lengths,
                pitch,
                blocks: [1; 2],
                splits: 1,
                lanes,
            };
            let tables: usize = moves
                .iter()
                .filter(|moved| moved.3)
                .map(|moved| lengths[moved.2])
                .sum();
            let slots: usize = code.slots.iter().map(|&slot| tile.slot_bytes(slot)).sum();
            let bytes = slots
                + 8 * tables
                + 16 * (code.constants.len() + moves.len() + threads * code.totals.len());
            let taken = bytes + Card::RESERVED_SHARED_BYTES;
            let resident = (card.shared_bytes / taken).min(RESIDENT) * multiprocessors;

            let tiles = [0, 1].map(|group| groups.0[group].extent.div_ceil(lengths[group]));
            for group in (0..2).filter(|&group| !summed[group]) {
                tile.blocks[group] = tiles[group];
            }
            let kept = tile.blocks[0]
                .checked_mul(tile.blocks[1])
                .filter(|kept| *kept < 1 << 31)?;
            let wanted = if split {
                (resident / kept).min(most_splits)
            } else {
                1
            };
            for group in (0..2).filter(|&group| summed[group]) {
                let most = (wanted / tile.splits).max(1);
                tile.blocks[group] = tiles[group].div_ceil(tiles[group].div_ceil(most));
                tile.splits *= tile.blocks[group];
            }
            if resident == 0 || (split && tile.splits == 1) {
                return None;
            }

            // These are cycles: of instructions, of waiting for one tile after another, and of memory.
            let steps = [0, 1].map(|group| tiles[group].div_ceil(tile.blocks[group]) as f64);
            let (steps, blocks, cells) = (steps[0] * steps[1], kept * tile.splits, cells as f64);
            let ends = 300.0 + 400.0 * code.totals.len() as f64;
            let step = 100.0 + work * (100.0 + 40.0 * cells) + tables as f64 / 2.0;
            let issue = blocks.div_ceil(multiprocessors) as f64 * (ends + steps * step);
            let waits = blocks.div_ceil(resident) as f64 * (ends + steps * (900.0 + step));
            let traffic = moves
                .iter()
                .map(|&(bytes, size, inner, _)| match tiles[inner] {
                    1 => bytes,
                    _ => bytes * (1.0 + 48.0 / (size * lengths[inner] as f64)),
                });
            let memory = traffic.sum::<f64>() / card.bandwidth * card.clock;
            let launches = if split { 2.5 } else { 1.0 };
            Some((
                launches * Card::LAUNCH + blend([issue, waits, memory]) / card.clock,
                tile,
            ))
        };

        // A thread's cells lie along the sum, so that they are terms of one result.
        let directions = (0..2).filter(|&along| summed[along] || summed == [false; 2]);
        [256_usize, 64, 32].into_iter().find_map(|threads| {
            let teams = (0..=threads.ilog2()).map(|bits| 1 << bits);
            let teams =
                teams.take_while(|team| team / 2 * lanes < groups.0[0].extent || *team == 1);
            let mut options = Vec::new();
            for (team, along) in
                teams.flat_map(|team| directions.clone().map(move |along| (team, along)))
            {
                for cells in [1, 2, 4, 8] {
                    let splits = [false, true]
                        .into_iter()
                        .take(1 + usize::from(summed[along]));
                    options.extend(
                        splits.filter_map(|split| rate(threads, team, cells, along, split)),
                    );
                }
            }
            options.into_iter().min_by(|x, y| x.0.total_cmp(&y.0))
        })
    }
}
