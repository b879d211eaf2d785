//! Tiles a contraction for contract.cu.
//!
//! `search` proposes tilings, `cost` ranks them, `layout` places one in shared memory, and `emit`
//! writes its header. An index `side` is 0 for the rows and their input, and 1 for the columns.

mod any_shape;
mod cost;
mod emit;
mod engine;
mod layout;
mod occupancy;
mod realign;
mod search;
mod shape;
mod summation;

use serde::{Deserialize, Serialize};

pub(in crate::backend::cuda) use any_shape::AnyShape;
pub(super) use emit::recipe;
pub(super) use search::candidates;
pub(in crate::backend::cuda) use shape::is_matrix_product;

use super::boxes::octaves_apart;
use super::card::Cores;
use crate::ir::problem::PerMode;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::backend::cuda) struct ProductTiling {
    /// The tile's length along each mode.
    lengths: PerMode<usize>,
    /// Whether the rows are `b`'s modes and the columns `a`'s.
    swapped: bool,
    cores: Cores,
    /// Threads, or warps on tensor cores, along the rows and the columns.
    units: [usize; 2],
    schedule: BlockSchedule,
    /// Whether it keeps to the problem's [`Summation`](summation::Summation).
    #[serde(skip)]
    in_order: bool,
}

/// How data moves around the product of a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct BlockSchedule {
    /// Whether the output's fastest mode comes first in its group, even where the input's differs.
    output_first: bool,
    /// Whether sums pass through shared memory on their way out.
    staged: bool,
    /// Whether they are then written in aligned chunks; see realign.cuh.
    realigned: bool,
    /// Slots in the ring of input boxes.
    stages: usize,
    blocks: BlockWork,
}

/// What one block does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum BlockWork {
    /// One tile, or its share of the sum if this many blocks split it.
    OneTile { splits: usize },
    /// Many tiles. The input of the `resident` side is the same for all, and is fetched once.
    Persistent { resident: Option<usize> },
}

impl BlockWork {
    fn splits(self) -> usize {
        match self {
            Self::OneTile { splits } => splits,
            Self::Persistent { .. } => 1,
        }
    }

    fn is_persistent(self) -> bool {
        matches!(self, Self::Persistent { .. })
    }

    fn keeps(self, side: usize) -> bool {
        self == Self::Persistent {
            resident: Some(side),
        }
    }
}

impl ProductTiling {
    pub(super) fn distance(&self, other: &Self) -> f64 {
        let (x, y) = (self.schedule, other.schedule);
        let differences = [
            (self.cores != other.cores, 2.0),
            (self.swapped != other.swapped, 0.4),
            (
                self.units.iter().product::<usize>() != other.units.iter().product::<usize>(),
                0.6,
            ),
            (x.output_first != y.output_first, 0.5),
            (x.staged != y.staged, 1.0),
            (x.realigned != y.realigned, 1.0),
            (x.stages != y.stages, 0.3),
            (x.blocks != y.blocks, 0.5),
            (x.blocks.is_persistent() != y.blocks.is_persistent(), 0.6),
        ];
        let decisions: f64 = differences
            .iter()
            .filter(|(differs, _)| *differs)
            .map(|(_, weight)| weight)
            .sum();
        decisions + 0.4 * octaves_apart(&self.lengths, &other.lengths)
    }
}
