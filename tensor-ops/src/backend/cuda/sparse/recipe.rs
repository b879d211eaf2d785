//! Turns a sparse problem into kernel sources and launch shapes. Nothing here touches a device.

use std::fmt::Write;

use cuda_safe::Grid;
use serde::{Deserialize, Serialize};

use super::motifs::Motifs;
use super::popular;
use super::schedule::{Task, TaskList, encode};
use crate::backend::cuda::generate::{Card, KernelSource, type_name};
use crate::ir::{Pattern, Sparse, SparseOp, Values};
use crate::{Error, Result};

/// Warps in a block that takes one task each.
const WARPS: usize = 4;

/// What blocks with popular columns leave of their multiprocessor's memory to the first-level cache.
const LEFT_TO_CACHE: usize = 64 << 10;

/// Operands up to this size stay in the cache from one run to the next.
const CACHED_BYTES: f64 = 32e6;

/// Every decision behind a recipe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::backend::cuda) struct SparseTiling {
    /// The entries that a lane holds at once.
    pub(super) items: usize,
    /// The lanes that share a dense row: a power of two up to 32.
    pub(super) lanes: usize,
    /// The dense rows that a team reads at once.
    pub(super) batch: usize,
    /// Whether the matrix, and a wide output, bypass the cache.
    pub(super) stream: bool,
    pub(super) popular: Option<Popular>,
    /// For SpMV without popular columns: whether to look for [`Motifs`].
    pub(super) motifs: bool,
    /// For SpMM: whether to [sweep](TaskList::sweep) the columns.
    pub(super) sweep: bool,
    /// Whether the kernels take the length of a dense row as an argument, and so serve many lengths.
    #[serde(skip)]
    pub(super) any_width: bool,
}

/// For SpMV: blocks that stay for many tasks, and keep part of the vector in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::backend::cuda) struct Popular {
    /// A multiple of 32.
    pub(super) columns: usize,
    pub(super) warps: usize,
    pub(super) blocks: usize,
}

/// The shared memory in which a warp of SpMV adds up its rows.
fn product_bytes(problem: &Sparse, items: usize) -> usize {
    34 * items * problem.dtype.compute().size()
}

impl Popular {
    fn new(problem: &Sparse, card: &Card, items: usize, warps: usize) -> Option<Self> {
        let taken = LEFT_TO_CACHE + warps * product_bytes(problem, items);
        let room = card.shared_bytes.checked_sub(taken)?;
        let columns = (room / problem.dtype.size() / 32 * 32)
            .min(problem.pattern.shape()[1].next_multiple_of(32));
        (columns > 0).then_some(Self {
            columns,
            warps,
            blocks: card.multiprocessors,
        })
    }
}

/// The length of a dense row, and how many of its elements one instruction moves.
fn dense_row(problem: &Sparse) -> (usize, usize) {
    let width = match problem.operation {
        SparseOp::Product { width, .. } | SparseOp::Sample { depth: width } => width,
        SparseOp::Multiply { .. } => 1,
    };
    let most = match problem.aligned {
        true => 16 / problem.dtype.size(),
        false => 1,
    };
    (width, 1 << (width | most).trailing_zeros())
}

/// The tilings that are worth timing, the most promising first. Those for a plan that is `reused`
/// may take a pass over the indices to prepare.
pub(super) fn tilings(problem: &Sparse, card: &Card, reused: bool) -> Vec<SparseTiling> {
    let (width, vector) = dense_row(problem);
    let lanes = (width / vector).min(32).next_power_of_two();
    let stream = problem.bytes() > CACHED_BYTES;
    let tiling = |items, lanes: usize, batch, stream| SparseTiling {
        items,
        lanes: lanes.max(1),
        batch,
        stream,
        popular: None,
        motifs: false,
        sweep: false,
        any_width: !reused && width > 1,
    };
    // Small matrices need small tasks to fill the card.
    let small = problem.pattern.len() < 1 << 18;
    let mut tilings = match problem.operation {
        SparseOp::Product { width: 1, .. } => {
            let few = small || problem.dtype.size() == 16;
            let items = if few { [4, 8, 2] } else { [8, 4, 16] };
            let choices = [stream, !stream].map(|s| items.map(|items| tiling(items, 1, 1, s)));
            let mut choices = choices.concat();
            for choice in &mut choices {
                choice.motifs = reused && stream && choice.stream;
            }
            if popular::is_crowded(&problem.pattern) {
                let shapes = [(items[0], 24), (4, 32)];
                let popular = shapes.into_iter().filter_map(|(items, warps)| {
                    let mut tiling = tiling(items, 1, 1, stream);
                    tiling.popular = Some(Popular::new(problem, card, items, warps)?);
                    Some(tiling)
                });
                // They cost a copy of the columns, so only tuning chooses them.
                choices.splice(1..1, popular);
            }
            choices
        }
        SparseOp::Product { .. } => {
            let items = if small { 1 } else { 4 };
            let sweeps = reused && stream && popular::is_crowded(&problem.pattern);
            let sweeping = [4, 2]
                .into_iter()
                .filter(|_| sweeps)
                .map(|items| SparseTiling {
                    sweep: true,
                    ..tiling(items, lanes, 4, stream)
                });
            let plain = [
                tiling(items, lanes, 8, stream),
                tiling(items, lanes, 4, stream),
                tiling(items, lanes / 2, 8, stream),
                tiling(2, lanes, 8, stream),
                tiling(2, lanes, 4, stream),
                tiling(items, lanes / 2, 4, stream),
                tiling(items, lanes, 8, !stream),
                tiling(8, lanes / 4, 8, stream),
            ];
            sweeping.chain(plain).collect()
        }
        SparseOp::Sample { .. } => [lanes / 2, lanes, lanes / 4]
            .map(|lanes| tiling(2, lanes, 1, false))
            .to_vec(),
        SparseOp::Multiply { .. } => vec![tiling(2, 1, 1, false)],
    };
    tilings.dedup();
    tilings
}

/// What a kernel's parameter is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parameter {
    /// The launch's tasks, and then their number: two parameters.
    Tasks,
    /// The offsets and the columns of one of [`SparseRecipe::patterns`]: two parameters.
    Pattern(usize),
    Input(usize),
    Output,
    /// The workspace.
    Partials,
    Scalars,
    /// The length of a dense row.
    Width(usize),
}

pub(super) struct SparseLaunch {
    pub(super) source: KernelSource,
    pub(super) grid: Grid,
    pub(super) arguments: Vec<Parameter>,
    pub(super) tasks: Vec<u8>,
    pub(super) count: u32,
}

/// The launches that compute a problem: one, or two when a product has long rows.
pub(super) struct SparseRecipe {
    pub(super) launches: Vec<SparseLaunch>,
    pub(super) patterns: Vec<Pattern>,
    pub(super) workspace_bytes: usize,
    /// A few words for the printed plan.
    pub(super) summary: String,
}

impl SparseTiling {
    fn warps(&self) -> usize {
        self.popular.map_or(WARPS, |popular| popular.warps)
    }

    fn header(&self, problem: &Sparse, patterns: &[Pattern], motifs: bool) -> String {
        let (width, vector) = dense_row(problem);
        let (weighted, accumulate) = match problem.operation {
            SparseOp::Product {
                values, accumulate, ..
            } => (values != Values::Ones, accumulate),
            _ => (false, false),
        };
        // Registers for the loads in flight, and for everything else, decide how many warps fit.
        let size = problem.dtype.compute().size();
        let held = match width {
            1 => self.items * (2 * size + patterns[0].index_size()),
            _ => self.batch * vector * problem.dtype.size() + vector * size + 32,
        };
        let fitting = (65536 / (32 * WARPS) / (held / 4 + 18).next_multiple_of(8)).clamp(1, 12);
        let (items, lanes, batch, stream) = (self.items, self.lanes, self.batch, self.stream);
        let (blocks, popular) = self.popular.map_or((fitting, 0), |own| (1, own.columns));
        let (warps, brief) = (self.warps(), problem.bytes() <= CACHED_BYTES);
        let width = if self.any_width { 0 } else { width };
        let mut text = format!(
            "using Element = {};\nusing Compute = {};\n\
             constexpr long long WIDTH = {width};\n\
             constexpr int VECTOR = {vector}, ITEMS = {items}, LANES = {lanes}, BATCH = {batch};\n\
             constexpr int WARPS = {warps}, BLOCKS_PER_MULTIPROCESSOR = {blocks}, POPULAR = {popular};\n\
             constexpr bool STREAM = {stream}, WEIGHTED = {weighted}, ACCUMULATE = {accumulate};\n\
             constexpr bool BRIEF = {brief}, MOTIFS = {motifs};\n",
            type_name(problem.dtype),
            type_name(problem.dtype.compute()),
        );
        for (name, pattern) in ["Index", "LeftIndex", "RightIndex"].iter().zip(patterns) {
            let narrow = pattern.index_size() == 4;
            let index = if narrow { "int" } else { "long long" };
            // Writing to a string cannot fail.
            let _ = writeln!(text, "using {name} = {index};");
        }
        text
    }

    /// The kernels for `problem`, of whose [`tilings`] this is one.
    pub(super) fn recipe(&self, problem: &Sparse) -> Result<SparseRecipe> {
        use Parameter::{Input, Output, Partials, Scalars, Tasks, Width};
        let (width, vector) = dense_row(problem);
        let (capacity, index_size) = (32 * self.items, problem.pattern.index_size());
        let mut schedule = TaskList::new(&problem.pattern, capacity);
        if self.sweep {
            schedule.sweep(&problem.pattern);
        }
        let mut patterns = vec![problem.pattern.clone()];
        if let SparseOp::Multiply { factors } = &problem.operation {
            patterns.extend_from_slice(factors);
        }
        let motifs = (self.motifs).then(|| Motifs::find(&problem.pattern, &schedule.tasks));
        let motifs = motifs.flatten();
        let header = self.header(problem, &patterns, motifs.is_some());
        let too_large = || err!(TooLarge: "a sparse product with {width} columns");
        let warps = self.warps();
        let launch = |file, tasks: &[Task], passes: usize, shared: usize, arguments| {
            let mut blocks = tasks.len().div_ceil(warps).saturating_mul(passes);
            let mut shared = warps * shared;
            let (fields, count) = (tasks.as_flattened().iter().copied(), 4 * tasks.len());
            let bytes = match (file, self.popular, &motifs) {
                ("spmv.cu", _, Some(Motifs { table, .. })) => {
                    let numbers = fields.chain(table.iter().copied());
                    encode(numbers, count + table.len(), index_size)?
                }
                ("spmv.cu", Some(popular), _) => {
                    blocks = blocks.min(popular.blocks);
                    shared += popular.columns * problem.dtype.size();
                    let table = popular::table(&problem.pattern, popular.columns)?;
                    let count = count + popular.columns + problem.pattern.len();
                    encode(fields.chain(table), count, index_size)?
                }
                _ => encode(fields, count, index_size)?,
            };
            let blocks = i32::try_from(blocks).map_err(|_| too_large())?;
            let grid = Grid::linear(blocks as u32, 32 * warps as u32);
            let header = header.clone();
            Ok::<_, Error>(SparseLaunch {
                source: KernelSource { file, header },
                grid: grid.with_shared_bytes(shared as u32),
                arguments,
                tasks: bytes,
                count: u32::try_from(tasks.len()).map_err(|_| too_large())?,
            })
        };

        let mut arguments = vec![Tasks];
        arguments.extend((0..patterns.len()).map(Parameter::Pattern));
        // Without values, the kernel is given the dense operand twice and ignores the second.
        arguments.extend([Input(0), Input(problem.lengths().0.len() - 1), Output]);
        let sum_size = problem.dtype.compute().size();
        let (file, passes, shared) = match problem.operation {
            SparseOp::Product { width: 1, .. } => {
                ("spmv.cu", 1, product_bytes(problem, self.items))
            }
            SparseOp::Product { .. } => {
                let shared = capacity * (problem.dtype.size() + index_size);
                ("spmm.cu", width.div_ceil(self.lanes * vector), shared)
            }
            SparseOp::Sample { .. } => ("sddmm.cu", 1, 0),
            SparseOp::Multiply { .. } => ("spgemm.cu", 1, 0),
        };
        let sums_rows = matches!(problem.operation, SparseOp::Product { .. });
        if sums_rows {
            arguments.extend([Partials, Scalars]);
        }
        if matches!(file, "spmm.cu" | "sddmm.cu") {
            arguments.push(Width(width));
        }
        let mut launches = vec![launch(file, &schedule.tasks, passes, shared, arguments)?];
        let mut workspace_bytes = 0;
        if sums_rows && schedule.pieces > 0 {
            let arguments = vec![Tasks, Output, Partials, Scalars, Width(width)];
            launches.push(launch(
                "long_rows.cu",
                &schedule.long_rows,
                1,
                0,
                arguments,
            )?);
            let bytes = schedule.pieces.checked_mul(width * sum_size);
            workspace_bytes = bytes.ok_or_else(too_large)?;
        }
        let mut summary = format!("{}, {capacity} entries a warp", super::name(problem));
        if width > 1 {
            summary += &format!(", {} lanes a row", self.lanes);
        }
        if self.sweep {
            summary += ", sweeping the columns";
        }
        if let Some(Popular { columns, .. }) = self.popular {
            summary += &format!(", {columns} popular columns");
        }
        if let Some(Motifs { count, .. }) = motifs {
            summary += &format!(", {count} motifs");
        }
        Ok(SparseRecipe {
            launches,
            patterns,
            workspace_bytes,
            summary,
        })
    }
}
