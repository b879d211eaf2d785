//! Writes the header and the launches of one tiling.

use cuda_safe::Grid;

use super::cost::Demand;
use super::engine::Engine;
use super::layout::{SharedLayout, flat_offset, result_type};
use super::occupancy::Occupancy;
use super::realign::RunLayout;
use super::shape::{BATCH, COLUMNS, DEPTH, Product, ProductShape, ROWS};
use super::summation::Summation;
use super::{BlockSchedule, ProductTiling};
use crate::DType;
use crate::backend::cuda::generate::boxes::{self, Boxes};
use crate::backend::cuda::generate::card::{Card, Cores};
use crate::backend::cuda::generate::header::Header;
use crate::backend::cuda::generate::{Argument, KernelLaunch, KernelSource, Recipe, map};
use crate::ir::problem::{Contraction, PerMode, Strided};

/// The terms that a long sum adds one after another.
const BLOCK_TERMS: usize = 640;

/// A tiling worked out in full.
pub(super) struct Design {
    engine: Engine,
    /// What the kernel writes: the output, or one split's partial sums.
    out: Strided,
    /// Elements from one split's partial sums to the next.
    split_stride: usize,
    layout: SharedLayout,
    occupancy: Occupancy,
}

impl Design {
    /// `None` if the tiling does not fit the card.
    pub(super) fn new(
        shape: &ProductShape<'_>,
        tiling: &ProductTiling,
        card: &Card,
    ) -> Option<Self> {
        let (problem, engine) = (
            shape.product.problem,
            Engine::new(shape, tiling.cores, tiling.units)?,
        );
        if tiling.schedule.realigned && !RunLayout::suits(shape, tiling.schedule) {
            return None;
        }
        let (out, split_stride) = match tiling.schedule.blocks.splits() {
            1 => (problem.out.clone(), 0),
            _ => map::partials_like(&problem.out, &problem.extents, problem.out.dtype.compute()),
        };
        let layout = SharedLayout::new(shape, &engine, tiling.schedule, &out);
        let occupancy = Occupancy::new(shape, &engine, tiling.schedule, &layout.friction, card)?;
        Some(Self {
            engine,
            out,
            split_stride,
            layout,
            occupancy,
        })
    }

    pub(super) fn demand(
        &self,
        shape: &ProductShape<'_>,
        schedule: BlockSchedule,
        card: &Card,
    ) -> Demand {
        Demand::new(
            shape,
            &self.engine,
            schedule,
            &self.layout.friction,
            &self.occupancy,
            card,
        )
    }

    /// Whether every thread's sums along a side lie at the same distances from its first.
    fn is_separable(&self, shape: &ProductShape<'_>, side: usize, strides: &[usize]) -> bool {
        let offset = |index| flat_offset(&self.layout.groups[side], shape.lengths, strides, index);
        (0..self.engine.threads)
            .map(|thread| self.engine.position(thread)[side])
            .all(|first| {
                let shifts =
                    (0..self.engine.each[side]).map(|index| self.engine.shift(side, index));
                shifts
                    .filter(|shift| first + shift < shape.sizes[side])
                    .all(|shift| offset(first + shift) == offset(first) + offset(shift))
            })
    }

    /// How many units of depth to unroll: up to about 800 instructions' worth.
    fn unroll(&self) -> usize {
        let Engine {
            cores,
            each,
            depth_unit,
            padded_depth,
            sum,
            ..
        } = self.engine;
        let sums = each[ROWS] * each[COLUMNS] * if sum.is_complex() { 4 } else { 1 };
        let (units, per_unit) = (
            padded_depth / depth_unit,
            if cores == Cores::Fma {
                sums * depth_unit
            } else {
                sums
            },
        );
        (2..=units)
            .rev()
            .find(|unroll| units % unroll == 0 && unroll * per_unit <= 800)
            .unwrap_or(if per_unit <= 200 { 4 } else { 1 })
    }

    fn header(
        &self,
        shape: &ProductShape<'_>,
        schedule: BlockSchedule,
        boxes: &Boxes,
        card: &Card,
    ) -> String {
        let Self {
            engine,
            out,
            layout,
            occupancy,
            ..
        } = self;
        let (product, blocks) = (shape.product, schedule.blocks);
        let spans = product
            .tensors
            .iter()
            .map(|tensor| tensor.span(&boxes.extents));
        let mut header = Header::new(
            boxes,
            spans.fold(self.split_stride * blocks.splits(), usize::max),
        );
        header.line(&format!(
            "#define TENSOR_CORES {}",
            u8::from(engine.cores != Cores::Fma)
        ));
        header
            .alias("Sum", engine.sum)
            .alias("Result", result_type(shape, blocks));
        header.alias(
            "SumPart",
            if matches!(engine.sum, DType::F64 | DType::C128) {
                DType::F64
            } else {
                DType::F32
            },
        );
        header.number("THREADS", engine.threads).number(
            "BLOCKS_PER_MULTIPROCESSOR",
            occupancy.blocks_per_multiprocessor,
        );
        header
            .number("ROWS", engine.each[ROWS])
            .number("COLUMNS", engine.each[COLUMNS]);
        header
            .number("DEPTH", shape.sizes[DEPTH])
            .number("PADDED_DEPTH", engine.padded_depth);
        header
            .number("DEPTH_UNIT", engine.depth_unit)
            .number("DEPTH_UNROLL", self.unroll());
        header
            .number("STAGES", schedule.stages)
            .flag("PERSISTENT", blocks.is_persistent())
            .flag("STAGE_OUTPUT", schedule.staged);
        header
            .number("SPLITS", blocks.splits())
            .number("STEPS_PER_SPLIT", occupancy.steps_per_split)
            .offset("SPLIT_STRIDE", self.split_stride);
        header.flag(
            "ACCUMULATE",
            product.problem.accumulate && blocks.splits() == 1,
        );

        let fixed = product.summation.as_ref();
        // Sums that are wider than their factors round too little to matter.
        let rounds = engine.sum == product.dtype() && engine.cores != Cores::Tf32;
        let block_steps = BLOCK_TERMS
            .div_ceil(shape.sizes[DEPTH])
            .max(occupancy.steps_per_split.isqrt());
        let in_blocks = rounds && fixed.is_none() && occupancy.steps_per_split > 2 * block_steps;
        header
            .flag("IN_BLOCKS", in_blocks)
            .number("BLOCK_STEPS", block_steps);
        header.flag("IN_ORDER", fixed.is_some()).flag(
            "CROSSED",
            fixed.is_some_and(|fixed| fixed.swapped != product.swapped),
        );

        let is_cached = occupancy.suits_first_cache(shape, blocks, card);
        let mut shared_start = 0;
        for (side, name) in [(ROWS, "A"), (COLUMNS, "B")] {
            let (input, [batch, free, depth]) = (&layout.inputs[side], layout.inputs[side].pitches);
            header.structure(name, |header| {
                header
                    .operand(product.tensors[side])
                    .flag("ASYNC", input.asynchronous)
                    .flag("CACHED", is_cached)
                    // A neighbouring tile will soon want the rest of a line.
                    .flag(
                        "WHOLE_LINE",
                        shape.runs[side].pieces_per_byte(128) > 1.0 / 128.0,
                    )
                    .flag("RESIDENT", blocks.keeps(side));
                header
                    .number("SHARED_START", shared_start)
                    .number("SLOTS", occupancy.slots[side])
                    .number("SLOT_PITCH", input.elements);
                header
                    .flag("DEPTH_MAJOR", product.depth_major(side))
                    .number("FREE", engine.padded[side]);
                header
                    .number("BATCH_PITCH", batch)
                    .number("FREE_PITCH", free)
                    .number("DEPTH_PITCH", depth);
                header.number("BATCH", layout.friction.batch[side]).walk(
                    &input.walk,
                    product.tensors[side],
                    &input.strides,
                );
            });
            shared_start += occupancy.slots[side] * layout.friction.slot_bytes[side];
        }

        let direct: PerMode<usize> = out
            .strides
            .iter()
            .map(|stride| stride.unsigned_abs())
            .collect();
        let strides = layout
            .staging
            .as_ref()
            .map_or(&direct, |staging| &staging.padded.strides);
        let nowhere = PerMode::from_elem(0, strides.len());
        let shared = if schedule.staged { strides } else { &nowhere };
        header.structure("Out", |header| {
            header.operand(out);
            if let Some(staging) = &layout.staging {
                header.number(
                    "SHARED_START",
                    if blocks.is_persistent() {
                        shared_start
                    } else {
                        0
                    },
                );
                header.flag("REALIGNED", staging.realigned.is_some());
                if let Some(own) = &staging.realigned {
                    own.describe(header, out);
                } else {
                    header
                        .flag("PACKED", staging.packed)
                        .walk(&staging.walk, out, shared);
                }
            }
        });
        for (group, name) in [(ROWS, "Rows"), (COLUMNS, "Columns"), (BATCH, "Batches")] {
            header.structure(name, |header| {
                header
                    .number("SIZE", shape.sizes[group])
                    .flat(&layout.groups[group], out, shared);
                if group == BATCH {
                    let last = engine.position(engine.threads - 1)[BATCH];
                    header
                        .flag("PADDED", last >= shape.sizes[BATCH])
                        .flag("SEPARABLE", false);
                } else {
                    header
                        .flag("PADDED", engine.padded[group] > shape.sizes[group])
                        .flag("SEPARABLE", self.is_separable(shape, group, strides));
                    header
                        .number("UNITS", engine.units[group])
                        .number("RUN", engine.run[group])
                        .number("PACK", layout.packs[group]);
                }
            });
        }
        header.finish()
    }
}

pub(in crate::backend::cuda::generate) fn recipe(
    problem: &Contraction,
    tiling: &ProductTiling,
    card: &Card,
) -> Option<Recipe> {
    let summation = Summation::of(problem, card).filter(|_| tiling.in_order);
    let (product, blocks) = (
        Product::new(problem, tiling.swapped).keeping(summation),
        tiling.schedule.blocks,
    );
    let (extents, lengths) = (&problem.extents, &tiling.lengths);
    let moves_resident = |mode: usize| {
        [ROWS, COLUMNS]
            .iter()
            .any(|&side| blocks.keeps(side) && product.orders[side].contains(&mode))
    };
    let rank = |mode| {
        let fixed = product.summation.as_ref();
        (
            fixed.and_then(|fixed| fixed.depth.iter().position(|&summed| summed == mode)),
            !moves_resident(mode),
            boxes::nearness(&product.tensors, extents, lengths, mode),
        )
    };
    let boxes = Boxes::new(
        extents,
        lengths,
        product.groups.iter().map(|group| *group == DEPTH).collect(),
        rank,
    )?;
    let shape = ProductShape::new(&product, lengths);
    let design = Design::new(&shape, tiling, card)?;
    tracing::trace!(?tiling, demand = ?design.demand(&shape, tiling.schedule, card));

    let grid = Grid::linear(design.occupancy.blocks as u32, design.engine.threads as u32)
        .with_shared_bytes(design.occupancy.shared_bytes as u32);
    let (first, splits) = (usize::from(tiling.swapped), blocks.splits());
    let arguments = vec![Argument::Input(first), Argument::Input(1 - first)];
    let source = KernelSource {
        file: "contract.cu",
        header: design.header(&shape, tiling.schedule, &boxes, card),
    };
    let launch = KernelLaunch {
        source,
        grid,
        arguments,
        scalars: vec![design.engine.sum, result_type(&shape, blocks)],
    };
    let [rows, columns, batch, depth] = shape.sizes;
    let summary = match tiling.cores {
        Cores::Fma if batch > 1 => {
            format!("batched products, {batch} of {rows}x{columns}x{depth} a tile")
        }
        Cores::Fma => format!("tiles of {rows}x{columns}x{depth}"),
        _ => format!("tiles of {rows}x{columns}x{depth} on tensor cores"),
    };
    map::product_recipe(
        problem,
        launch,
        summary,
        [splits, design.split_stride],
        card,
    )
}
