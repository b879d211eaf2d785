//! How a contraction looks to the copy engine: which modes make the runs, and which the other axes.

use cuda_safe::{MappedElement, TensorMap};

use super::WarpgroupTiling;
use crate::backend::cuda::generate::boxes::contiguous;
use crate::ir::problem::{Contraction, PerMode, Strided};

/// Some modes that are counted as one index, of which the first few make a run.
pub(super) struct ModeList {
    pub(super) modes: PerMode<usize>,
    in_run: usize,
    pub(super) run: usize,
    /// How many runs there are.
    pub(super) runs: usize,
}

/// One of a tensor map's three slower axes: a digit of the number of a side's run, of the depth's, or of the batch.
pub(super) struct OuterAxis {
    pub(super) of: &'static str,
    pub(super) divisor: usize,
    pub(super) extent: usize,
    stride: isize,
}

/// The rows or the columns, with their input.
pub(super) struct MappedSide<'a> {
    pub(super) input: &'a Strided,
    pub(super) list: ModeList,
    pub(super) depth_major: bool,
    pub(super) outer: Vec<OuterAxis>,
}

pub(super) struct ProductGeometry<'a> {
    pub(super) problem: &'a Contraction,
    pub(super) sides: [MappedSide<'a>; 2],
    pub(super) depth: ModeList,
    pub(super) batch: ModeList,
}

impl ModeList {
    fn new(modes: PerMode<usize>, in_run: usize, extents: &[usize]) -> Option<Self> {
        let size = |modes: &[usize]| {
            modes
                .iter()
                .try_fold(1_usize, |size, &mode| size.checked_mul(extents[mode]))
        };
        size(&modes).filter(|&size| size < 1 << 30)?;
        Some(Self {
            run: size(&modes[..in_run])?,
            runs: size(&modes[in_run..])?,
            modes,
            in_run,
        })
    }

    /// The axes that the modes outside the run make in a tensor.
    fn outer(&self, of: &'static str, extents: &[usize], tensor: &Strided) -> Vec<OuterAxis> {
        let (mut rest, mut divisor, mut axes) = (&self.modes[self.in_run..], 1, Vec::new());
        while let Some(&first) = rest.first() {
            let merged;
            (merged, rest) = rest.split_at(contiguous(rest, extents, tensor));
            let extent = merged.iter().map(|&mode| extents[mode]).product();
            axes.push(OuterAxis {
                of,
                divisor,
                extent,
                stride: tensor.strides[first],
            });
            divisor *= extent;
        }
        axes
    }

    /// The modes from the first on that are neighbours in a tensor's memory.
    pub(super) fn packed_in(&self, tensor: &Strided, extents: &[usize]) -> &[usize] {
        match tensor.strides[self.modes[0]] {
            1 => &self.modes[..contiguous(&self.modes, extents, tensor)],
            _ => &[],
        }
    }
}

impl<'a> ProductGeometry<'a> {
    /// `None` unless it is a batched matrix product whose inputs the copy engine can read.
    pub(super) fn new(problem: &'a Contraction, tiling: &WarpgroupTiling) -> Option<Self> {
        let Contraction { extents, out, .. } = problem;
        let inputs = if tiling.swapped {
            [&problem.b, &problem.a]
        } else {
            [&problem.a, &problem.b]
        };
        let (size, tensors) = (inputs[0].dtype.size(), [inputs[0], inputs[1], out]);
        let group = |moves: [bool; 3], order: &Strided| -> PerMode<usize> {
            let belongs = |&mode: &usize| tensors.map(|tensor| tensor.strides[mode] != 0) == moves;
            order.fastest_first().into_iter().filter(belongs).collect()
        };
        let is_readable = |input: &Strided| {
            let strides = Vec::from_iter(
                input
                    .fastest_first()
                    .iter()
                    .map(|&mode| input.strides[mode]),
            );
            let suits = |&stride: &isize| {
                (1..1 << 38).contains(&stride) && (stride as usize * size).is_multiple_of(16)
            };
            input.alignment >= 16 && strides.first() == Some(&1) && strides[1..].iter().all(suits)
        };
        if !inputs.into_iter().all(is_readable) || out.strides.iter().any(|&stride| stride < 0) {
            return None;
        }
        let fastest = inputs.map(|input| input.fastest_first()[0]);
        let depth_major = fastest.map(|mode| out.strides[mode] == 0);
        let depth = group([true, true, false], inputs[usize::from(!depth_major[0])]);
        let in_run = inputs
            .map(|input| contiguous(&depth, extents, input))
            .into_iter()
            .min()
            .filter(|&count| count > 0)?;
        let (depth, batch) = (
            ModeList::new(depth, in_run, extents)?,
            ModeList::new(group([true; 3], out), 0, extents)?,
        );
        let side = |side: usize| {
            let (input, moves) = (inputs[side], [side == 0, side == 1, true]);
            let mut modes = group(moves, input);
            if depth_major[side] && tiling.output_first {
                let first = *group(moves, out).first()?;
                let place = modes.iter().position(|&mode| mode == first)?;
                modes.rotate_left(place);
            }
            // Only 16-bit factors, and rows of TF32, may lie across the depth.
            let leader = if depth_major[side] {
                depth.modes.first()
            } else {
                modes
                    .first()
                    .filter(|_| size == 2 || (size, side) == (4, 0))
            };
            let in_run = contiguous(&modes, extents, input);
            if leader != Some(&fastest[side]) || in_run == 0 {
                return None;
            }
            let list = ModeList::new(modes, in_run, extents)?;
            let lists = [(&list, "run"), (&depth, "depth_run"), (&batch, "batch")];
            let outer = Vec::from_iter(
                lists
                    .into_iter()
                    .flat_map(|(list, of)| list.outer(of, extents, input)),
            );
            (outer.len() <= 3).then_some(MappedSide {
                input,
                list,
                depth_major: depth_major[side],
                outer,
            })
        };
        let sides = [side(0)?, side(1)?];
        let lists = [&sides[0].list, &sides[1].list, &depth, &batch];
        (lists.iter().map(|list| list.modes.len()).sum::<usize>() == extents.len()).then_some(
            Self {
                problem,
                sides,
                depth,
                batch,
            },
        )
    }

    /// The bytes of a factor.
    pub(super) fn size(&self) -> usize {
        self.problem.a.dtype.size()
    }

    /// Whether the rows pass through registers.
    pub(super) fn gathers(&self) -> bool {
        self.size() == 4 && !self.sides[0].depth_major
    }

    /// For boxes of so many lines.
    pub(super) fn map(&self, side: usize, lines: usize) -> TensorMap {
        let own = &self.sides[side];
        let [fast, slow] = if own.depth_major {
            [&self.depth, &own.list]
        } else {
            [&own.list, &self.depth]
        };
        let bytes = |stride: isize| stride as u64 * self.size() as u64;
        let mut map = TensorMap {
            element: [
                MappedElement::Byte,
                MappedElement::Half,
                MappedElement::Tf32,
            ][self.size() / 2],
            extents: [fast.run as u64, slow.run as u64, 1, 1, 1],
            strides: [bytes(own.input.strides[slow.modes[0]]); 4],
            lines: lines as u32,
        };
        for (index, axis) in own.outer.iter().enumerate() {
            (map.extents[index + 2], map.strides[index + 1]) =
                (axis.extent as u64, bytes(axis.stride));
        }
        map
    }
}
