//! Follows a path once for each combination of the ranges of some labels, and adds up the results.
//!
//! A slice works on windows into the operands and the output. The last range of a label may be
//! shorter than the others, so each combination of short and full ranges has a program of its own.

use std::ops::Range;

use smallvec::SmallVec;

use super::bind::Bound;
use super::job::Job;
use super::lower::Lowering;
use crate::backend::{ALIGNMENT, Backend, BytesMut, Effort, PlanOptions, RunMemory, Sources};
use crate::base::Scalar;
use crate::ir::Buffer;
use crate::ir::Program;
use crate::ops::View;
use crate::ops::alignment_class;
use crate::ops::contract::Scaling;
use crate::ops::contract::Signature;
use crate::order::{Path, Slicing};
use crate::runtime::Arrangement;
use crate::runtime::Executable;
use crate::runtime::Report;
use crate::{DType, Error, Result};

/// At most this many labels have a shorter last range.
const MOST_UNEVEN: usize = 3;

/// A sliced label.
#[derive(Clone, Copy)]
struct Ranges {
    label: usize,
    count: u64,
    length: usize,
    last: usize,
}

/// The bytes of one tensor that a slice reaches.
struct Window {
    /// Where it would start if every sliced label were in its first range.
    start: usize,
    len: usize,
    /// How far it moves with each range of some labels, which are indices into the list of them.
    moves: SmallVec<[(usize, isize); 2]>,
}

impl Window {
    /// Also gives the view of the tensor's part within the window.
    fn new(
        whole: &View,
        labels: &[usize],
        dtype: DType,
        sliced: &[Ranges],
        extents: &[usize],
    ) -> (Self, View) {
        let (mut layout, mut moves) = (whole.layout.clone(), SmallVec::new());
        for (axis, label) in labels.iter().enumerate() {
            let cut = sliced.iter().position(|ranges| ranges.label == *label);
            if let Some(cut) = cut.filter(|_| layout.shape[axis] > 1) {
                moves.push((
                    cut,
                    layout.strides[axis] * (sliced[cut].length * dtype.size()) as isize,
                ));
                layout.shape[axis] = extents[*label];
            }
        }
        let elements = layout.trim();
        let window = Self {
            start: elements.start * dtype.size(),
            len: elements.len() * dtype.size(),
            moves,
        };
        let bits = window
            .moves
            .iter()
            .fold(whole.alignment | window.start, |bits, (_, step)| {
                bits | step.unsigned_abs()
            });
        let alignment = alignment_class(1 << bits.trailing_zeros(), dtype);
        (
            window,
            View {
                layout,
                alignment,
                ..whole.clone()
            },
        )
    }

    fn at(&self, ranges: &[u64]) -> Range<usize> {
        let moves = self
            .moves
            .iter()
            .map(|&(cut, step)| step * ranges[cut] as isize);
        let start = self.start.wrapping_add_signed(moves.sum());
        start..start + self.len
    }
}

/// The slices in which the same labels are in their shorter last range.
struct Part<P> {
    program: P,
    /// Into each operand, and last into the output.
    windows: Vec<Window>,
    slices: f64,
}

/// Slices with their programs, before or after planning.
pub(crate) struct Slices<P> {
    /// The uneven ones come last, and change the least often.
    labels: Vec<Ranges>,
    /// The index has a bit for each uneven label, which is set in its last range.
    parts: Vec<Part<P>>,
    /// Scales the output by beta, or clears the sums.
    prologue: P,
    /// Half-precision results are added up in f32: this moves those sums to the output.
    epilogue: P,
    sums_bytes: usize,
}

pub(super) type Draft = Slices<Program>;
pub(super) type Sliced = Slices<Executable>;

fn total(parts: [usize; 3]) -> Result<usize> {
    let sum = parts.into_iter().try_fold(0_usize, |sum, part| {
        sum.checked_next_multiple_of(ALIGNMENT)?.checked_add(part)
    });
    sum.ok_or_else(|| Error::TooLarge("the memory for a slice".to_owned()))
}

impl Draft {
    /// Shortens ranges until few labels are uneven.
    pub(super) fn evened(slicing: &Slicing, extents: &[usize]) -> Slicing {
        let mut slicing = slicing.clone();
        let mut uneven: Vec<_> = slicing
            .cuts
            .iter_mut()
            .filter(|cut| !extents[cut.label].is_multiple_of(cut.length))
            .collect();
        uneven.sort_by_key(|cut| std::cmp::Reverse(cut.length));
        for cut in uneven.into_iter().skip(MOST_UNEVEN) {
            cut.length = (1..cut.length)
                .rfind(|length| extents[cut.label].is_multiple_of(*length))
                .unwrap_or(1);
        }
        slicing
    }

    pub(super) fn new(job: &Job<'_>, path: &Path, slicing: &Slicing) -> Result<Self> {
        let Job {
            bound,
            signature,
            settings,
            ..
        } = job;
        let labels = slicing.cuts.iter().map(|cut| {
            let extent = bound.extents[cut.label];
            Ranges {
                label: cut.label,
                count: extent.div_ceil(cut.length) as u64,
                length: cut.length,
                last: (extent - 1) % cut.length + 1,
            }
        });
        let mut labels: Vec<Ranges> = labels.collect();
        labels.sort_by_key(Ranges::is_uneven);
        if labels
            .iter()
            .try_fold(1_u64, |count, ranges| count.checked_mul(ranges.count))
            .is_none()
        {
            return Err(Error::TooLarge("the number of slices".to_owned()));
        }

        let sums_across = labels
            .iter()
            .any(|ranges| !bound.output.contains(&ranges.label));
        let sums_type = if sums_across {
            signature.dtype.compute()
        } else {
            signature.dtype
        };
        let [mut prologue, mut epilogue] =
            [(); 2].map(|()| Lowering::new(bound, signature, settings.precision));
        let (target, sums_bytes) = if sums_type == signature.dtype {
            prologue.scale(&signature.output, sums_type, signature.scaling.accumulate);
            (signature.output.clone(), 0)
        } else {
            let sums = View::packed(Buffer::Output(0), &bound.output_shape(), sums_type)?;
            prologue.scale(&sums, sums_type, false);
            epilogue.convert(&sums, sums_type);
            let bytes = sums.layout.len() * sums_type.size();
            (sums, bytes)
        };

        let uneven = &labels[labels.partition_point(|ranges| !ranges.is_uneven())..];
        let part = |pattern: usize| {
            let mut part = Bound {
                extents: slicing.narrow(&bound.extents),
                ..bound.clone()
            };
            let mut slices: f64 = labels.iter().map(|ranges| ranges.count as f64).product();
            for (bit, ranges) in uneven.iter().enumerate() {
                let short = pattern >> bit & 1 == 1;
                part.extents[ranges.label] = if short { ranges.last } else { ranges.length };
                slices = slices / ranges.count as f64
                    * if short {
                        1.0
                    } else {
                        (ranges.count - 1) as f64
                    };
            }
            let window = |whole, own: &Vec<usize>, dtype| {
                Window::new(whole, own, dtype, &labels, &part.extents)
            };
            let operands = signature.inputs.iter().zip(&bound.inputs);
            let (mut windows, inputs): (Vec<_>, _) = operands
                .map(|(whole, own)| window(whole, own, signature.dtype))
                .unzip();
            let mut constants = settings.constants.clone();
            constants.retain(|&operand| windows[operand].moves.is_empty());
            let (last, output) = window(&target, &bound.output, sums_type);
            windows.push(last);
            let scaling = Scaling {
                scale: true,
                accumulate: true,
                ..signature.scaling
            };
            let signature = Signature {
                dtype: signature.dtype,
                inputs,
                output,
                scaling,
            };
            let mut lowering = Lowering::new(&part, &signature, settings.precision);
            lowering.einsum(path, &constants, sums_type)?;
            Ok(Part {
                program: lowering.program,
                windows,
                slices,
            })
        };
        let parts = (0..1 << uneven.len()).map(part).collect::<Result<_>>()?;
        Ok(Self {
            labels,
            parts,
            prologue: prologue.program,
            epilogue: epilogue.program,
            sums_bytes,
        })
    }

    pub(super) fn least_scratch(&self, backend: &Backend) -> Result<usize> {
        let least = |program| Executable::least_scratch(program, backend, Arrangement::InOrder);
        let parts = self.parts.iter().try_fold(0, |most, part| {
            least(&part.program).map(|bytes| bytes.max(most))
        })?;
        total([
            self.sums_bytes,
            least(&self.prologue)?.max(least(&self.epilogue)?),
            parts,
        ])
    }

    pub(super) fn compile(
        self,
        backend: &Backend,
        options: &PlanOptions<'_>,
        room: Option<usize>,
    ) -> Result<Sliced> {
        // The first part has most of the slices, so it has all the tuning.
        let untuned = PlanOptions {
            effort: if options.effort == Effort::OneShot {
                Effort::OneShot
            } else {
                Effort::Reused
            },
            progress: None,
            ..*options
        };
        let compile = |program, options, room| {
            Executable::new(program, backend, options, Arrangement::InOrder, room)
        };
        let [prologue, epilogue] = [self.prologue, self.epilogue].map(|program| {
            let least = Executable::least_scratch(&program, backend, Arrangement::InOrder)?;
            compile(program, &untuned, Some(least))
        });
        let mut sliced = Slices {
            labels: self.labels,
            parts: Vec::new(),
            prologue: prologue?,
            epilogue: epilogue?,
            sums_bytes: self.sums_bytes,
        };
        let room = room.map(|room| room.saturating_sub(sliced.shared_bytes()));
        for Part {
            program,
            windows,
            slices,
        } in self.parts
        {
            let options = if sliced.parts.is_empty() {
                options
            } else {
                &untuned
            };
            sliced.parts.push(Part {
                program: compile(program, options, room)?,
                windows,
                slices,
            });
        }
        Ok(sliced)
    }
}

impl Ranges {
    fn is_uneven(&self) -> bool {
        self.last != self.length
    }
}

impl Sliced {
    pub(super) fn count(&self) -> u64 {
        self.labels.iter().map(|ranges| ranges.count).product()
    }

    pub(super) fn first(&self) -> &Executable {
        &self.parts[0].program
    }

    pub(super) fn flops(&self) -> f64 {
        self.parts
            .iter()
            .map(|part| part.slices * part.program.flops())
            .sum()
    }

    /// The scratch before that of the parts: the sums, then the prologue's and epilogue's workspace.
    fn shared_bytes(&self) -> usize {
        let edges = self
            .prologue
            .scratch_bytes()
            .max(self.epilogue.scratch_bytes());
        total([self.sums_bytes, edges, 0]).unwrap_or(usize::MAX)
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        let parts = self.parts.iter().map(|part| part.program.scratch_bytes());
        self.shared_bytes().saturating_add(parts.max().unwrap_or(0))
    }

    pub(super) fn run(
        &self,
        backend: &Backend,
        memory: &mut RunMemory<'_, '_>,
        slices: Range<u64>,
        primed: &mut Option<usize>,
        report: Option<Report<'_>>,
    ) -> Result<()> {
        let RunMemory {
            inputs,
            outputs,
            parameters,
            scratch,
        } = memory;
        let (shared, mut scratch) = scratch.reborrow().split_at_mut(self.shared_bytes());
        let (mut sums, mut edges) =
            shared.split_at_mut(self.sums_bytes.next_multiple_of(ALIGNMENT));
        let mut target = if self.sums_bytes > 0 {
            sums.reborrow()
        } else {
            outputs[0].reborrow()
        };
        let mut edge = |executable: &Executable, outputs: &mut [BytesMut<'_>]| {
            let (inputs, scratch): (Sources<'_>, _) = (&|index| inputs(index), edges.reborrow());
            let mut memory = RunMemory {
                inputs,
                outputs,
                parameters,
                scratch,
            };
            executable.run(backend, &mut memory, false, None)
        };
        edge(&self.prologue, &mut [target.reborrow()])?;

        for slice in slices.clone() {
            let (mut rest, mut pattern, mut bit) = (slice, 0, 1);
            let ranges = self.labels.iter().map(|ranges| {
                let index = rest % ranges.count;
                rest /= ranges.count;
                if ranges.is_uneven() {
                    pattern |= bit * usize::from(index + 1 == ranges.count);
                    bit *= 2;
                }
                index
            });
            let ranges: SmallVec<[u64; 64]> = ranges.collect();
            let Part {
                program, windows, ..
            } = &self.parts[pattern];
            let mut memory = RunMemory {
                inputs: &|index| inputs(index).slice(windows[index].at(&ranges)),
                outputs: &mut [target
                    .reborrow()
                    .slice(windows[windows.len() - 1].at(&ranges))],
                parameters: &[parameters[0], Scalar::ONE],
                scratch: scratch.reborrow(),
            };
            let overall = |fraction: f64| {
                let done =
                    ((slice - slices.start) as f64 + fraction) / (slices.end - slices.start) as f64;
                report.map_or(Ok(()), |report| report(done))
            };
            program.run(
                backend,
                &mut memory,
                primed.take() == Some(pattern),
                report.and(Some(&overall)),
            )?;
            *primed = Some(pattern);
        }
        edge(&self.epilogue, &mut [outputs[0].reborrow(), sums])
    }
}
