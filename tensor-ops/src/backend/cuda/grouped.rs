//! Work on many blocks, as one launch of grouped_product.cu or grouped_stream.cu.

use std::cmp::Reverse;
use std::sync::Arc;

use super::call::Address::{Null, Operand, Table};
use super::call::ShippedCall;
use super::generate::Card;
use super::shipped::{Ptx, named, ptx};
use super::{CudaBackend, CudaPlan};
use crate::ir::grouped::{BlockJob, Grouped};
use crate::{DType, Result};

/// Those for f64 come first.
pub(super) static MODULES: [Ptx; 12] = [
    ptx!("grouped_stream_f64"),
    ptx!("grouped_f64_64"),
    ptx!("grouped_f64_128"),
    ptx!("grouped_stream_f32"),
    ptx!("grouped_stream_c64"),
    ptx!("grouped_stream_c128"),
    ptx!("grouped_f32_64"),
    ptx!("grouped_f32_128"),
    ptx!("grouped_f32_fma"),
    ptx!("grouped_c64_64"),
    ptx!("grouped_c64_fma"),
    ptx!("grouped_c128_64"),
];

// The kernels have the same constants.
const THREADS: usize = 128;
const TILE_COLUMNS: usize = 64;
const STAGES: usize = 3;

/// The blocks of threads whose inputs fit the second-level cache together.
const ROUND: usize = 512;

/// What one block of threads takes of a job: how many there are, and what they are told.
struct PieceList {
    count: usize,
    detail: usize,
}

/// A thread takes a few elements along one mode: neighbours if the input is transposed, so that it reads
/// whole sectors of memory, and else elements far apart, so that its warp does.
fn streamed(job: BlockJob<'_>, work: &Grouped) -> PieceList {
    let (own, extent) = (8.min(64 / work.dtype.size()), |mode: usize| {
        job.modes[mode][0]
    });
    let fastest = (0..job.modes.len())
        .rfind(|&mode| extent(mode) > 1)
        .unwrap_or(0);
    let larger = usize::from(work.lens.len() == 3 && work.lens[1] > work.lens[0]);
    let transposed = job.terms().next().and_then(|term| {
        (0..fastest).find(|&mode| term.strides[mode][larger] == 1 && extent(mode) >= 4)
    });
    let longest = (0..=fastest).max_by_key(|&mode| (extent(mode).min(4 * own), mode != fastest));
    let mode = transposed.or(longest).unwrap_or(0);
    PieceList {
        count: (job.len() / extent(mode) * extent(mode).div_ceil(own)).div_ceil(THREADS),
        detail: 2 * mode + usize::from(transposed.is_some()),
    }
}

fn tiled(job: BlockJob<'_>, rows: usize) -> PieceList {
    let across = job.modes[1][0].div_ceil(TILE_COLUMNS);
    PieceList {
        count: job.modes[0][0].div_ceil(rows) * across,
        detail: across,
    }
}

/// The rows of a tile. The tall one is faster, unless it overhangs more or leaves multiprocessors idle.
fn tile_rows(work: &Grouped, card: &Card) -> usize {
    let time = |rows: usize, rate: f64| {
        let (mut all, mut longest) = (0.0, 0.0_f64);
        for job in work.list.jobs() {
            let each = (rows * (job.depth() + 32)) as f64;
            (all, longest) = (
                all + tiled(job, rows).count as f64 * each,
                longest.max(each),
            );
        }
        (all / card.multiprocessors as f64 + longest) / rate
    };
    if !work.dtype.is_complex() && time(128, 1.15) < time(64, 1.0) {
        128
    } else {
        64
    }
}

impl ShippedCall {
    pub(super) fn of_grouped(work: &Grouped, card: &Card) -> Self {
        let (list, size) = (&work.list, work.dtype.size());
        let name = work.dtype.to_string().replace("complex", "c");
        let ([has_cores, are_fast], single) =
            (card.f64_cores(work.dtype), work.dtype.real() == DType::F32);
        let (module, rows) = match () {
            () if !list.matrices || !(has_cores || single) => (format!("grouped_stream_{name}"), 0),
            () if single && !(has_cores && are_fast) => (format!("grouped_{name}_fma"), 64),
            () => {
                let rows = tile_rows(work, card);
                (format!("grouped_{name}_{rows}"), rows)
            }
        };
        // The longest sums start first.
        let mut jobs = Vec::from_iter(list.jobs().enumerate());
        jobs.sort_by_cached_key(|(_, job)| Reverse(job.depth()));
        let pieces = Vec::from_iter(list.jobs().map(|job| {
            if rows == 0 {
                streamed(job, work)
            } else {
                tiled(job, rows)
            }
        }));
        let blocks: usize = pieces.iter().map(|own| own.count).sum();
        // Streamed jobs advance together, so that what several read is still in the cache.
        let rounds = if rows == 0 {
            (blocks / ROUND.max(jobs.len())).max(1)
        } else {
            1
        };
        let order =
            (0..rounds).flat_map(|round| jobs.iter().map(move |&(index, _)| (round, index)));
        let order = order.flat_map(|(round, index)| {
            let [first, end] = [round, round + 1].map(|at| at * pieces[index].count / rounds);
            (first..end).map(move |piece| index as u64 | (piece as u64) << 32)
        });
        // Whether each input is contiguous along the depth, by its largest block.
        let largest = jobs
            .iter()
            .flat_map(|(_, job)| job.terms().map(|term| (job.len() * term.depth.len(), term)));
        let deep = largest
            .max_by_key(|term| term.0)
            .and_then(|(_, term)| term.summed.first().copied());
        let deep =
            [1, 2].map(|side| usize::from(deep.is_some_and(|mode| mode[0] > 1 && mode[side] == 1)));

        let mut this = Self {
            needs: work.lens.iter().map(|len| (len * size, size)).collect(),
            ..Self::default()
        };
        this.table
            .extend(list.jobs.iter().chain(&list.terms).map(|&word| word as u64));
        let starts = [
            0,
            list.jobs.len(),
            this.table.len(),
            this.table.len() + pieces.len().div_ceil(2),
        ];
        let pair =
            |two: &[PieceList]| two[0].detail as u64 | (two[two.len() - 1].detail as u64) << 32;
        this.table.extend(pieces.chunks(2).map(pair).chain(order));
        let out = work.lens.len() - 1;
        let operands = [
            Operand(0),
            if out == 2 { Operand(1) } else { Null },
            Operand(out),
        ];
        let depth = if size == 16 { 8 } else { 16 };
        let shared = if rows == 0 {
            0
        } else {
            STAGES * (rows + TILE_COLUMNS) * (depth + 4) * size
        };
        this.push(
            named(&MODULES, &module),
            [blocks, THREADS, shared],
            &[&operands[..], &starts.map(Table)].concat(),
            &[],
            &[list.kept, list.summed, deep[0], deep[1]],
        );
        this
    }
}

impl CudaBackend {
    pub(crate) fn plan_grouped(&self, work: &Grouped) -> Result<Arc<CudaPlan>> {
        if let Some(known) = work
            .resident
            .get()
            .and_then(|plan| Arc::clone(plan).downcast().ok())
        {
            return Ok(known);
        }
        let plan = self.plan_call(ShippedCall::of_grouped(work, &self.shared.card))?;
        work.resident.get_or_init(|| plan.clone());
        Ok(plan)
    }
}
