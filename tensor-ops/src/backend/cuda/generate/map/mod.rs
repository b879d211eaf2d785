//! Tiles a problem for map_reduce.cu.

mod cost;
mod emit;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use self::emit::kernel;
use super::boxes::{self, Boxes, Runs, Walk};
use super::{Argument, Card, KernelLaunch, RatedTiling, Recipe};
use crate::DType;
use crate::ir::problem::{Contraction, MapReduce, Node, Output, PerMode, Problem, Strided};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::backend::cuda) struct MapTiling {
    lengths: Vec<usize>,
    threads: usize,
    /// How many blocks share each sum.
    splits: usize,
}

impl MapTiling {
    pub(super) fn distance(&self, other: &Self) -> f64 {
        let shape = boxes::octaves_apart(&self.lengths, &other.lengths);
        0.5 * (shape
            + boxes::octaves_apart(&[self.threads, self.splits], &[other.threads, other.splits]))
    }
}

/// Any problem as an expression. A contraction keeps its scalars, alpha and beta.
pub(in crate::backend::cuda) fn as_map_reduce(problem: &Problem) -> Cow<'_, MapReduce> {
    match problem {
        Problem::MapReduce(problem) => Cow::Borrowed(problem),
        Problem::Contraction(problem) => Cow::Owned(problem.as_formula(true)),
    }
}

/// A problem, with the order in which threads walk its tiles.
struct Ordered<'a> {
    problem: &'a MapReduce,
    /// Outputs, then inputs.
    operands: Vec<&'a Strided>,
    summed: PerMode<bool>,
    order: PerMode<usize>,
}

impl<'a> Ordered<'a> {
    /// The largest operand leads, and among equals an output, since only inputs can be staged.
    fn new(problem: &'a MapReduce) -> Self {
        let modes = 0..problem.extents.len();
        let operands: Vec<_> = problem
            .outputs
            .iter()
            .map(|output| &output.operand)
            .chain(&problem.inputs)
            .collect();
        let summed = modes
            .clone()
            .map(|mode| {
                problem
                    .outputs
                    .iter()
                    .any(|output| output.operand.strides[mode] == 0)
            })
            .collect();
        let elements = |operand: &Strided| {
            boxes::bytes(operand, &problem.extents) / operand.dtype.size() as f64
        };
        let mut by_size = operands.clone();
        by_size.sort_by(|x, y| elements(y).total_cmp(&elements(x)));
        let order = by_size
            .iter()
            .rev()
            .fold(modes.collect(), |order: PerMode<usize>, operand| {
                boxes::by_stride(operand, order)
            });
        Self {
            problem,
            operands,
            summed,
            order,
        }
    }

    /// How many elements a thread takes at a time.
    fn vector(&self, lengths: &[usize]) -> usize {
        let Some(&first) = self.order.first() else {
            return 1;
        };
        let widths = self
            .operands
            .iter()
            .map(|operand| boxes::widest_vector(operand, &self.problem.extents, lengths, first));
        widths.max().unwrap_or(1)
    }

    /// Grows a box of up to `volume` points and `most_kept` results: first where an operand's short
    /// runs cost most, then along the sum, then in the leading order.
    fn grow(&self, volume: usize, most_kept: usize) -> Vec<usize> {
        let extents = &self.problem.extents;
        let choices: Vec<_> = extents
            .iter()
            .map(|&extent| boxes::length_choices(extent, volume))
            .collect();
        let orders: Vec<_> = self
            .operands
            .iter()
            .map(|operand| boxes::own_order(operand))
            .collect();
        let total: f64 = self
            .operands
            .iter()
            .map(|operand| boxes::bytes(operand, extents))
            .sum();
        let mut lengths = vec![1; extents.len()];
        loop {
            let longer = |mode: usize| {
                let kept = (0..lengths.len()).filter(|&other| !self.summed[other] && other != mode);
                let mut longest = volume / (lengths.iter().product::<usize>() / lengths[mode]);
                if !self.summed[mode] {
                    longest = longest
                        .min(most_kept / kept.map(|other| lengths[other]).product::<usize>());
                }
                let fitting = choices[mode]
                    .iter()
                    .filter(|&&length| length > lengths[mode] && length <= longest);
                let (first, doubled) = (
                    fitting.clone().next(),
                    fitting
                        .take_while(|&&length| length <= 2 * lengths[mode])
                        .last(),
                );
                doubled.or(first).map(|&length| (mode, length))
            };
            let needs = self
                .operands
                .iter()
                .zip(&orders)
                .filter_map(|(operand, order)| {
                    let run = Runs::of(operand, extents, &lengths, order).bytes;
                    let need = boxes::bytes(operand, extents) / total / run as f64;
                    let next = order.iter().find(|&&mode| lengths[mode] < extents[mode])?;
                    (need > 1.0 / 1024.0).then_some((need, longer(*next)?))
                });
            let neediest = needs
                .max_by(|x, y| x.0.total_cmp(&y.0))
                .map(|(_, step)| step);
            let mut rest = self
                .order
                .iter()
                .filter(|&&mode| self.summed[mode])
                .chain(&self.order);
            match neediest.or_else(|| rest.find_map(|&mode| longer(mode))) {
                Some((mode, length)) => lengths[mode] = length,
                None => return lengths,
            }
        }
    }

    fn boxes(&self, lengths: &[usize]) -> Option<Boxes> {
        let extents = &self.problem.extents;
        Boxes::new(extents, lengths, self.summed.clone(), |mode| {
            boxes::nearness(&self.operands, extents, lengths, mode)
        })
    }

    /// How a tiling's threads share out a box.
    fn lead(&self, tiling: &MapTiling) -> Option<Walk> {
        let MapTiling {
            lengths, threads, ..
        } = tiling;
        let (order, vector) = (self.order.clone(), self.vector(lengths));
        Some(Walk::new(order, lengths, vector, self.widest()?, *threads))
    }

    /// The size of the largest element.
    fn widest(&self) -> Option<usize> {
        self.operands
            .iter()
            .map(|operand| operand.dtype.size())
            .max()
    }

    /// A tiling whose threads each hold about `bytes` of every operand, in `waves` rounds of blocks
    /// if it splits the sum.
    fn tiling(&self, card: &Card, threads: usize, bytes: usize, waves: usize) -> Option<MapTiling> {
        let extents = &self.problem.extents;
        // Boxes of single bytes would otherwise take too many registers.
        let most = (16 * self.vector(extents)).min(64).min((1 << 14) / threads);
        let each = (bytes / self.widest()?).clamp(1, most);
        // A small problem gets smaller boxes, to reach every multiprocessor.
        let share = extents.iter().map(|&extent| extent as f64).product::<f64>()
            / card.multiprocessors as f64;
        let lengths = self.grow(
            (threads * each).min((share as usize).max(threads)),
            usize::MAX,
        );
        let Boxes { tiles, steps, .. } = self.boxes(&lengths)?;
        let splits = if steps < 4 {
            1
        } else {
            (4 * waves * card.multiprocessors / tiles).clamp(1, steps)
        };
        Some(MapTiling {
            lengths,
            threads,
            splits,
        })
    }

    /// A tiling in which each of about `blocks` blocks does whole sums, so that one launch is enough.
    fn unsplit(&self, threads: usize, blocks: usize) -> MapTiling {
        let modes = self.problem.extents.iter().zip(&self.summed);
        let kept: f64 = modes
            .filter(|(_, summed)| !**summed)
            .map(|(&extent, _)| extent as f64)
            .product();
        let most_kept = (kept / blocks as f64).ceil() as usize;
        MapTiling {
            lengths: self.grow(16 * threads, most_kept),
            threads,
            splits: 1,
        }
    }

    /// The tilings worth timing, each with its predicted seconds.
    fn tilings(&self, card: &Card) -> Vec<(f64, MapTiling)> {
        let variants = [
            (256, 64, 2),
            (512, 64, 1),
            (256, 128, 1),
            (256, 32, 4),
            (128, 64, 4),
            (128, 128, 2),
            (256, 16, 2),
        ];
        let mut all: Vec<_> = variants
            .into_iter()
            .filter_map(|(threads, bytes, waves)| self.tiling(card, threads, bytes, waves))
            .collect();
        if self.summed.contains(&true) {
            for threads in [128, 256, 512] {
                all.extend([1, 2, 4].map(|halves| {
                    self.unsplit(threads, (halves * card.multiprocessors).div_ceil(2))
                }));
            }
        }
        // The model does not tell large sums' tilings apart well, so the first is preferred. It is
        // right about the run lengths of a permutation.
        let doubt = if self.summed.contains(&true) {
            1.1
        } else {
            1.03
        };
        let mut found: Vec<(f64, MapTiling)> = Vec::new();
        for tiling in all {
            let doubt = if found.is_empty() { 1.0 } else { doubt };
            if found.iter().all(|(_, known)| *known != tiling) {
                found.extend(cost::seconds(self, &tiling, card, doubt).zip(Some(tiling)));
            }
        }
        found
    }
}

pub(super) fn candidates(problem: &MapReduce, card: &Card) -> Vec<RatedTiling> {
    let tilings = Ordered::new(problem).tilings(card).into_iter();
    let candidate = |(seconds, tiling)| RatedTiling {
        tiling: super::Tiling::Map(tiling),
        seconds,
    };
    tilings.map(candidate).collect()
}

/// Packed memory for the partial sums of `output`: `splits` copies of its kept modes.
pub(super) fn partials_like(output: &Strided, extents: &[usize], dtype: DType) -> (Strided, usize) {
    let (mut strides, mut elements) = (PerMode::from_elem(0, extents.len()), 1);
    for mode in boxes::own_order(output) {
        strides[mode] = elements as isize;
        elements *= extents[mode];
    }
    let elements = elements.next_multiple_of(16 / dtype.size());
    (
        Strided {
            dtype,
            strides,
            conjugate: false,
            alignment: 16,
        },
        elements,
    )
}

/// Completes the launch of a product, whose last pointer is still missing. With several `splits` it writes
/// partial sums that lie `stride` apart, and a second launch adds them up.
pub(super) fn product_recipe(
    problem: &Contraction,
    mut launch: KernelLaunch,
    mut summary: String,
    [splits, stride]: [usize; 2],
    card: &Card,
) -> Option<Recipe> {
    launch.arguments.push(if splits > 1 {
        Argument::NewPartials
    } else {
        Argument::Output(0)
    });
    let (mut launches, compute) = (vec![launch], problem.out.dtype.compute());
    if splits > 1 {
        let output = Output {
            operand: problem.out.clone(),
            value: 0,
            beta: problem.accumulate.then_some(1),
            reduction: crate::Reduction::Sum,
        };
        launches.push(sum_partials(
            &problem.extents,
            &[(0, output)],
            compute,
            splits,
            true,
            card,
        )?);
        summary += &format!(", split {splits} ways");
    }
    Some(Recipe {
        launches,
        partial_bytes: (stride * splits * compute.size()).next_multiple_of(256),
        summary,
    })
}

/// The launch that adds up partial sums into the `outputs` with these indices, times scalar 0 if `scale`.
fn sum_partials(
    extents: &[usize],
    outputs: &[(usize, Output)],
    compute: DType,
    splits: usize,
    scale: bool,
    card: &Card,
) -> Option<KernelLaunch> {
    let kept = boxes::own_order(&outputs.first()?.1.operand);
    let over = |operand: &Strided, last: usize| Strided {
        strides: kept
            .iter()
            .map(|&mode| operand.strides[mode])
            .chain([last as isize])
            .collect(),
        ..operand.clone()
    };
    let extents_now = kept
        .iter()
        .map(|&mode| extents[mode])
        .chain([splits])
        .collect();
    let mut problem = MapReduce {
        extents: extents_now,
        inputs: Vec::new(),
        nodes: vec![(Node::Scalar(0), compute)],
        outputs: Vec::new(),
        compute,
    };
    for (index, (_, output)) in outputs.iter().enumerate() {
        let (partials, stride) = partials_like(&output.operand, extents, compute);
        problem.inputs.push(over(&partials, stride));
        problem.nodes.push((Node::Input(index), compute));
        if scale {
            problem
                .nodes
                .push((Node::Scale(0, problem.nodes.len() - 1), compute));
        }
        problem.outputs.push(Output {
            operand: over(&output.operand, 0),
            value: problem.nodes.len() - 1,
            beta: output.beta,
            reduction: output.reduction,
        });
    }
    let Problem::MapReduce(problem) = Problem::MapReduce(problem).normalized() else {
        return None;
    };
    let ordered = Ordered::new(&problem);
    let mut tilings = ordered.tilings(card);
    tilings.retain(|(_, tiling)| tiling.splits == 1);
    tilings.sort_by(|x, y| x.0.total_cmp(&y.0));
    let (source, grid) = tilings
        .iter()
        .find_map(|(_, tiling)| kernel(&ordered, tiling, 0, card))?;
    let arguments = outputs
        .iter()
        .map(|_| Argument::Partials)
        .chain(outputs.iter().map(|(index, _)| Argument::Output(*index)));
    Some(KernelLaunch {
        source,
        grid,
        arguments: arguments.collect(),
        scalars: problem.scalar_types().into(),
    })
}

pub(super) fn recipe(problem: &MapReduce, tiling: &MapTiling, card: &Card) -> Option<Recipe> {
    let summing: Vec<_> = problem
        .outputs
        .iter()
        .cloned()
        .enumerate()
        .filter(|(_, output)| output.reduces())
        .collect();
    let mut arguments: Vec<_> = (0..problem.inputs.len())
        .map(Argument::Input)
        .chain((0..problem.outputs.len()).map(Argument::Output))
        .collect();
    let (mut first, mut split_stride, mut second) = (problem.clone(), 0, None);
    if tiling.splits > 1 {
        for (index, output) in &summing {
            let operand;
            (operand, split_stride) =
                partials_like(&output.operand, &problem.extents, problem.compute);
            first.outputs[*index] = Output {
                operand,
                value: output.value,
                beta: None,
                reduction: output.reduction,
            };
            arguments[problem.inputs.len() + index] = Argument::NewPartials;
        }
        second = Some(sum_partials(
            &problem.extents,
            &summing,
            problem.compute,
            tiling.splits,
            false,
            card,
        )?);
    }
    let (source, grid) = kernel(&Ordered::new(&first), tiling, split_stride, card)?;
    Some(Recipe {
        launches: [KernelLaunch {
            source,
            grid,
            arguments,
            scalars: problem.scalar_types().into(),
        }]
        .into_iter()
        .chain(second)
        .collect(),
        partial_bytes: (split_stride * tiling.splits * problem.compute.size())
            .next_multiple_of(256),
        summary: match tiling.splits {
            _ if summing.is_empty() => "element-wise".to_owned(),
            1 => "reduction".to_owned(),
            splits => format!("reduction split {splits} ways"),
        },
    })
}
