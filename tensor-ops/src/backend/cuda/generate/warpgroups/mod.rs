//! Tiles a contraction for hopper/warpgroups.cu: proposes tilings, and works each out.

mod cost;
mod emit;
mod geometry;

use serde::{Deserialize, Serialize};

use super::boxes::octaves_apart;
use super::card::Card;
use super::{RatedTiling, Tiling, map};
use crate::DType;
use crate::ir::problem::{Contraction, Strided};
pub(super) use emit::recipe;
use geometry::ProductGeometry;

/// The bytes of depth in a step.
const LINE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::backend::cuda) struct WarpgroupTiling {
    /// Whether the rows are `b`'s modes and the columns `a`'s.
    swapped: bool,
    /// Whether a side's run starts at the output's fastest mode, if its input leaves the choice.
    output_first: bool,
    columns: usize,
    supply: ColumnSupply,
    splits: usize,
}

/// How a block gets the input of its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum ColumnSupply {
    Alone,
    /// Two blocks fetch half each, for both.
    Paired,
    /// Once, for all its tiles.
    Resident,
}

impl WarpgroupTiling {
    pub(super) fn distance(&self, other: &Self) -> f64 {
        let differences = [
            self.swapped != other.swapped,
            self.output_first != other.output_first,
            self.supply != other.supply,
        ];
        differences.map(f64::from).iter().sum::<f64>()
            + octaves_apart(&[self.columns, self.splits], &[other.columns, other.splits])
    }
}

/// A tiling worked out in full.
struct Blueprint<'a> {
    geometry: &'a ProductGeometry<'a>,
    tiling: WarpgroupTiling,
    /// What the kernel writes: the output, or one split's partial sums, and the elements from one split's to the next.
    out: Strided,
    split_stride: usize,
    /// The type in which sums pass through shared memory.
    result: DType,
    /// The pieces of one run of the rows, the columns and the depth.
    pieces: [usize; 3],
    row_tiles: usize,
    tiles: usize,
    steps: usize,
    stages: usize,
    blocks: usize,
}

impl<'a> Blueprint<'a> {
    /// `None` if the tiling does not suit the problem or the card.
    fn new(
        geometry: &'a ProductGeometry<'a>,
        tiling: WarpgroupTiling,
        card: &Card,
    ) -> Option<Self> {
        let (
            ProductGeometry {
                problem,
                sides,
                depth,
                batch,
            },
            WarpgroupTiling {
                columns,
                supply,
                splits,
                ..
            },
        ) = (geometry, tiling);
        let unit =
            if sides[1].depth_major { 8 } else { 64 } << u8::from(supply == ColumnSupply::Paired);
        // FP8 needs a second set of registers for each step's sums.
        let most = if geometry.size() == 1 { 192 } else { 256 };
        if !(1..=most).contains(&columns) || !columns.is_multiple_of(unit) {
            return None;
        }
        let pieces = [
            sides[0].list.run.div_ceil(64),
            sides[1].list.run.div_ceil(columns),
            depth.run.div_ceil(LINE / geometry.size()),
        ];
        let (column_tiles, steps) = (pieces[1] * sides[1].list.runs, pieces[2] * depth.runs);
        let together = match supply {
            ColumnSupply::Alone => 1,
            ColumnSupply::Paired => 2,
            ColumnSupply::Resident if batch.runs * splits == 1 => column_tiles,
            ColumnSupply::Resident => return None,
        };
        let row_tiles = (pieces[0] * sides[0].list.runs)
            .div_ceil(2)
            .next_multiple_of(1 + usize::from(supply == ColumnSupply::Paired));
        let tiles = [column_tiles, batch.runs, splits]
            .into_iter()
            .try_fold(row_tiles, usize::checked_mul)
            .filter(|&tiles| tiles < 1 << 26)?;
        let (out, split_stride) = match splits {
            1 => (problem.out.clone(), 0),
            _ => map::partials_like(&problem.out, &problem.extents, DType::F32),
        };
        // The alignment of the slots, two outlets with their places, and the gates.
        let fixed = 1024 + 2 * (64 * (LINE + 16) + 8 * (64 + 256)) + 256;
        let [kept, slot] = match supply {
            ColumnSupply::Resident => [steps * columns * LINE, 128 * LINE],
            _ => [0, (128 + columns) * LINE],
        };
        let (stages, blocks) = (
            (card.shared_bytes.checked_sub(fixed + kept)? / slot).min(8),
            tiles.min(card.multiprocessors / together * together),
        );
        let every_split_works = splits > 0 && steps.div_ceil(splits) * (splits - 1) < steps;
        (stages >= 3 && blocks > 0 && every_split_works).then_some(Self {
            result: if problem.accumulate {
                DType::F32
            } else {
                out.dtype
            },
            geometry,
            tiling,
            out,
            split_stride,
            pieces,
            row_tiles,
            tiles,
            steps,
            stages,
            blocks,
        })
    }

    /// The side along which threads write, how many elements lie together there, and how many a thread writes at once.
    fn writing(&self) -> [usize; 3] {
        let (ProductGeometry { problem, sides, .. }, out) = (self.geometry, &self.out);
        let side =
            usize::from(out.strides[sides[1].list.modes[0]] < out.strides[sides[0].list.modes[0]]);
        let packed = sides[side].list.packed_in(out, &problem.extents);
        let together: usize = packed.iter().map(|&mode| problem.extents[mode]).product();
        let others = (0..problem.extents.len())
            .filter(|mode| !packed.contains(mode))
            .map(|mode| out.strides[mode] as usize);
        let multiples = others.fold(
            together | sides[side].list.run | (out.alignment.min(16) as usize / out.dtype.size()),
            |all, stride| all | stride,
        );
        [side, together, 1 << multiples.trailing_zeros()]
    }
}

/// The few most promising tilings, and none unless the card and the problem's type have warpgroup products.
pub(in crate::backend::cuda) fn candidates(problem: &Contraction, card: &Card) -> Vec<RatedTiling> {
    let mut found = Vec::new();
    let mut orders = Vec::new();
    for [swapped, output_first] in [[false, false], [false, true], [true, false], [true, true]] {
        let first = WarpgroupTiling {
            swapped,
            output_first,
            columns: 0,
            supply: ColumnSupply::Alone,
            splits: 1,
        };
        let Some(geometry) =
            ProductGeometry::new(problem, &first).filter(|_| card.has_warpgroups(problem))
        else {
            continue;
        };
        let order = (
            swapped,
            geometry
                .sides
                .each_ref()
                .map(|side| side.list.modes.clone()),
        );
        if orders.contains(&order) {
            continue;
        }
        orders.push(order);
        for supply in [
            ColumnSupply::Alone,
            ColumnSupply::Paired,
            ColumnSupply::Resident,
        ] {
            let whole = (8..=256).step_by(8).filter_map(|columns| {
                Blueprint::new(
                    &geometry,
                    WarpgroupTiling {
                        columns,
                        supply,
                        ..first
                    },
                    card,
                )
            });
            let splittings = |whole: Blueprint<'_>| {
                let filling = (1..4)
                    .map(move |waves| waves * card.multiprocessors / whole.tiles)
                    .filter(|&splits| splits > 1);
                let even =
                    filling.map(move |splits| whole.steps.div_ceil(whole.steps.div_ceil(splits)));
                [1].into_iter()
                    .chain(even)
                    .map(move |splits| WarpgroupTiling {
                        splits,
                        ..whole.tiling
                    })
            };
            let rated = |tiling| {
                Some(RatedTiling {
                    seconds: Blueprint::new(&geometry, tiling, card)?.seconds(card),
                    tiling: Tiling::Warpgroups(tiling),
                })
            };
            let mut own = Vec::from_iter(whole.flat_map(splittings).filter_map(rated));
            own.sort_by(|x, y| x.seconds.total_cmp(&y.seconds));
            own.dedup_by(|x, y| x.tiling == y.tiling);
            found.extend(own.into_iter().take(3));
        }
    }
    found
}
