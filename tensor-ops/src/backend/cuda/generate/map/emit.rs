//! Writes the header of one map-reduce launch.

use cuda_safe::Grid;

use super::{MapTiling, Ordered};
use crate::backend::cuda::generate::banks::{self, Padded};
use crate::backend::cuda::generate::boxes::{self, Boxes, Runs, Walk};
use crate::backend::cuda::generate::header::{Header, type_name};
use crate::backend::cuda::generate::{Card, KernelSource, SCALARS};
use crate::ir::problem::{MapReduce, Node, Output, PerMode, Strided};

/// Whether the leading order would read an input in scraps, where its own order would not.
pub(super) fn is_staged(input: &Strided, boxes: &Boxes, lead: &Walk) -> bool {
    let (lengths, order) = (&boxes.lengths, boxes::own_order(input));
    let [led, own] =
        [&lead.modes, &order].map(|order| Runs::of(input, &boxes.extents, lengths, order).bytes);
    led < 64 && own > led && order.iter().map(|&mode| lengths[mode]).product::<usize>() >= 64
}

/// How a block adds up its threads' sums. They lie in rows, one for each kept element, in the order
/// of the first output that sums.
pub(super) struct Finish {
    kept_modes: PerMode<usize>,
    strides: Vec<usize>,
    pub(super) kept: usize,
    /// The sums in a row, and the distance between rows.
    partials: usize,
    pitch: usize,
    /// The lanes that share a row.
    pub(super) team: usize,
}

impl Finish {
    pub(super) fn new(ordered: &Ordered<'_>, tiling: &MapTiling, lead: &Walk) -> Self {
        let summing = ordered
            .problem
            .outputs
            .iter()
            .find(|output| output.reduces());
        let kept_modes = summing
            .map(|output| boxes::own_order(&output.operand))
            .unwrap_or_default();
        let (mut strides, mut partials) = (vec![0; tiling.lengths.len()], 1);
        for (level, &mode) in lead.modes.iter().enumerate() {
            if ordered.summed[mode] {
                strides[mode] = partials;
                partials *= lead.reach(level);
            }
        }
        let (pitch, mut kept) = (partials | 1, 1);
        for &mode in &kept_modes {
            strides[mode] = kept * pitch;
            kept *= tiling.lengths[mode];
        }
        let team = 1 << (tiling.threads / kept).clamp(1, partials.min(32)).ilog2();
        Self {
            kept_modes,
            strides,
            kept,
            partials,
            pitch,
            team,
        }
    }
}

/// The walk and shared layout of an input that [is staged](is_staged).
fn staging(input: &Strided, boxes: &Boxes, lead: &Walk, threads: usize) -> Option<(Walk, Padded)> {
    if !is_staged(input, boxes, lead) {
        return None;
    }
    let (extents, lengths) = (&boxes.extents, &boxes.lengths);
    let (order, size) = (boxes::own_order(input), input.dtype.size());
    let walk = Walk::new(
        order.clone(),
        lengths,
        boxes::widest_vector(input, extents, lengths, order[0]),
        size,
        threads,
    );
    let cost = |strides: &[usize]| {
        [&walk, lead]
            .iter()
            .map(|walk| banks::cycles(&walk.lane_offsets(strides), 1, size))
            .sum()
    };
    let layouts = [
        order.clone(),
        lead.modes
            .iter()
            .copied()
            .filter(|mode| order.contains(mode))
            .collect(),
    ];
    let padded = layouts
        .iter()
        .map(|order| banks::pad(order, lengths, 1, size, cost))
        .min_by(|x, y| x.cost.total_cmp(&y.cost))?;
    Some((walk, padded))
}

fn expression(problem: &MapReduce) -> Option<String> {
    let mut text = "#define EXPRESSION".to_owned();
    for (index, &(node, dtype)) in problem.nodes.iter().enumerate() {
        let held = type_name(dtype.compute());
        let value = match node {
            Node::Input(n) => format!("value_of<{held}, In{n}>(reader{n}.held[pass].at[lane])"),
            Node::Scalar(scalar) if scalar < SCALARS => format!("scalars.get<{held}>({scalar})"),
            Node::Scalar(_) => return None,
            Node::Constant(bits) => format!("constant<{held}>({bits:#x}ull)"),
            Node::Previous(n) => format!("convert<{held}>(output{n}.held[pass].at[lane])"),
            Node::Cast(x) => format!("convert<{held}>(convert<{}>(node{x}))", type_name(dtype)),
            Node::Unary(op, x) => format!("op::{op}(node{x})"),
            Node::Binary(op, x, y) => format!("op::{op}(node{x}, node{y})"),
            Node::Scale(factor, x) => format!("scale(node{factor}, node{x})"),
            Node::Select(condition, x, y) => {
                format!("op::select(node{condition}, node{x}, node{y})")
            }
        };
        text += &format!(" \\\n    const {held} node{index} = {value};");
    }
    for (index, output) in problem.outputs.iter().enumerate() {
        text += &format!(
            " \\\n    const Compute value{index} = node{};",
            output.value
        );
    }
    problem
        .outputs
        .iter()
        .all(|output| output.beta < Some(SCALARS))
        .then_some(text)
}

pub(super) fn kernel(
    ordered: &Ordered<'_>,
    tiling: &MapTiling,
    split_stride: usize,
    card: &Card,
) -> Option<(KernelSource, Grid)> {
    let (
        problem,
        &MapTiling {
            ref lengths,
            threads,
            splits,
        },
    ) = (ordered.problem, tiling);
    let (extents, boxes) = (&problem.extents, ordered.boxes(lengths)?);
    let lead = ordered.lead(tiling)?;
    let packed = |operand: &Strided| {
        lead.modes.first().is_some_and(|&first| {
            boxes::widest_vector(operand, extents, lengths, first) >= lead.vector
        })
    };
    let nowhere = vec![0; extents.len()];

    let summing = problem.outputs.iter().find(|output| output.reduces());
    let Finish {
        kept_modes,
        strides: partial_strides,
        kept,
        partials,
        pitch,
        team,
    } = Finish::new(ordered, tiling, &lead);

    let reach = ordered
        .operands
        .iter()
        .map(|operand| operand.span(extents))
        .max()?
        .max(split_stride * splits);
    let mut header = Header::new(&boxes, reach);
    header
        .alias("Compute", problem.compute)
        .number("THREADS", threads)
        .number("BLOCKS_PER_MULTIPROCESSOR", (512 / threads).max(1));
    header
        .number("SPLITS", splits)
        .offset("SPLIT_STRIDE", split_stride);
    header
        .number("KEPT", kept)
        .number("PARTIALS", partials)
        .number("PARTIALS_PITCH", pitch)
        .number("TEAM", team);
    header.structure("Lead", |header| {
        header
            .offset("ORIGIN", 0)
            .walk(&lead, ordered.operands[0], &partial_strides);
    });
    let mut staged_bytes = 0;
    for (index, input) in problem.inputs.iter().enumerate() {
        let staged = staging(input, &boxes, &lead, threads);
        header.structure(&format!("In{index}"), |header| {
            header
                .operand(input)
                .flag("PACKED", packed(input))
                .flag("STAGED", staged.is_some())
                .number("SHARED_START", staged_bytes);
            header.walk(
                &lead,
                input,
                staged
                    .as_ref()
                    .map_or(&nowhere[..], |(_, padded)| &padded.strides),
            );
            if let Some((walk, padded)) = &staged {
                header.structure("OwnOrder", |header| {
                    header
                        .operand(input)
                        .flag("ASYNC", false)
                        .number("BATCH", walk.passes)
                        .walk(walk, input, &padded.strides);
                });
                staged_bytes += (padded.elements * input.dtype.size()).next_multiple_of(16);
            }
        });
    }
    for (index, output @ Output { operand, beta, .. }) in problem.outputs.iter().enumerate() {
        header.structure(&format!("Out{index}"), |header| {
            header
                .operand(operand)
                .flag("SUMMED", output.reduces())
                .optional("BETA", *beta);
            if output.reduces() {
                let (join, identity) = (
                    output.reduction.operator(),
                    output.reduction.identity().to_bits(),
                );
                header.line(&format!("REDUCTION({join}, {identity:#x}ull)"));
                header.structure("Kept", |header| {
                    header.flat(&kept_modes, operand, &nowhere);
                });
            } else {
                header
                    .flag("PACKED", packed(operand))
                    .flag("STAGED", false)
                    .flag(
                        "READ",
                        beta.is_some()
                            || (problem.nodes.iter()).any(|node| node.0 == Node::Previous(index)),
                    )
                    .walk(&lead, operand, &nowhere);
            }
        });
    }
    let list = |name: &str, count: usize| {
        (0..count).fold(format!("#define {name}(X)"), |text, index| {
            format!("{text} X({index})")
        })
    };
    header
        .flag("STAGING", staged_bytes > 0)
        .line(&list("INPUTS", problem.inputs.len()))
        .line(&list("OUTPUTS", problem.outputs.len()));
    header.line(&expression(problem)?);

    let shared_bytes =
        staged_bytes.max(summing.map_or(0, |_| kept * pitch * problem.compute.size()));
    let blocks = i32::try_from(boxes.tiles.checked_mul(splits)?).ok()?;
    let grid = Grid::linear(blocks as u32, threads as u32).with_shared_bytes(shared_bytes as u32);
    (shared_bytes <= card.shared_bytes).then(|| {
        (
            KernelSource {
                file: "map_reduce.cu",
                header: header.finish(),
            },
            grid,
        )
    })
}
