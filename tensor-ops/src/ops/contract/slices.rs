//! Follows a path once for each combination of the ranges of some labels, and adds up the results.
//!
//! A slice works on windows into the operands and the output. The last range of a label may be
//! shorter than the others, so each combination of short and full ranges has a program of its own.

use std::ops::Range;

use smallvec::SmallVec;

use super::job::Job;
use super::lower::Lowering;
use crate::Result;
use crate::backend::{ALIGNMENT, Backend, BytesMut, Effort, PlanOptions, RunMemory, Sources};
use crate::base::Scalar;
use crate::ir::{Buffer, Program};
use crate::ops::contract::Signature;
use crate::ops::{View, alignment_class};
use crate::order::{Path, Slicing};
use crate::runtime::{Arrangement, Executable, Report};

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
    fn new(whole: &View, labels: &[usize], sliced: &[Ranges], extents: &[usize]) -> (Self, View) {
        let (mut view, mut moves, size) = (whole.clone(), SmallVec::new(), whole.dtype.size());
        let (layout, mut address_bits) = (&mut view.layout, whole.alignment);
        for (axis, label) in labels.iter().enumerate() {
            let cut = sliced.iter().position(|ranges| ranges.label == *label);
            if let Some(cut) = cut.filter(|_| layout.shape[axis] > 1) {
                let step = layout.strides[axis] * (sliced[cut].length * size) as isize;
                moves.push((cut, step));
                address_bits |= step.unsigned_abs();
                layout.shape[axis] = extents[*label];
            }
        }
        let elements = layout.trim();
        let (start, len) = (elements.start * size, elements.len() * size);
        view.alignment = alignment_class(address_bits | start, whole.dtype);
        (Self { start, len, moves }, view)
    }

    fn at(&self, ranges: &[u64]) -> Range<usize> {
        let moves = (self.moves.iter()).map(|&(cut, step)| step * ranges[cut] as isize);
        let start = self.start.wrapping_add_signed(moves.sum());
        start..start + self.len
    }
}

/// The slices in which the same labels are in their shorter last range.
struct SliceGroup {
    /// Into each operand, and last into the output.
    windows: Vec<Window>,
    slices: f64,
}

/// Slices with their programs, before or after planning.
pub(crate) struct Slices<P> {
    /// The uneven ones come last, and change the least often.
    labels: Vec<Ranges>,
    /// Each has its program. The index has a bit for each uneven label, which is set in its last range.
    parts: Vec<(P, SliceGroup)>,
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
    sum.ok_or_else(|| err!(TooLarge: "the memory for a slice"))
}

impl Draft {
    /// Shortens ranges until few labels are uneven.
    pub(super) fn evened(slicing: &Slicing, extents: &[usize]) -> Slicing {
        let mut slicing = slicing.clone();
        let divides = |label: usize, length| extents[label].is_multiple_of(length);
        let mut uneven = Vec::from_iter(&mut slicing.cuts);
        uneven.retain(|cut| !divides(cut.label, cut.length));
        uneven.sort_by_key(|cut| std::cmp::Reverse(cut.length));
        for cut in uneven.into_iter().skip(MOST_UNEVEN) {
            let even = (1..cut.length).rfind(|&length| divides(cut.label, length));
            cut.length = even.unwrap_or(1);
        }
        slicing
    }

    pub(super) fn new(job: &Job<'_>, path: &Path, slicing: &Slicing) -> Result<Self> {
        let (bound, signature, settings) = (&job.bound, &job.signature, &job.settings);
        let labels = slicing.cuts.iter().map(|cut| Ranges {
            label: cut.label,
            count: cut.count(&bound.extents),
            length: cut.length,
            last: (bound.extents[cut.label] - 1) % cut.length + 1,
        });
        let mut labels: Vec<Ranges> = labels.collect();
        labels.sort_by_key(Ranges::is_uneven);
        let mut counts = labels.iter().map(|ranges| ranges.count);
        let Some(count) = counts.try_fold(1, u64::checked_mul) else {
            bail!(TooLarge: "the number of slices");
        };

        let sums_across = labels.iter().any(|own| !bound.output.contains(&own.label));
        let (wide, precision) = (signature.dtype.compute(), settings.precision);
        let [mut prologue, mut epilogue] =
            [(); 2].map(|()| Lowering::new(bound, signature, precision));
        let (target, sums_bytes) = if sums_across && wide != signature.dtype {
            let sums = View::packed(Buffer::Output(0), &bound.output_shape(), wide)?;
            prologue.scale(Buffer::Output(0), &sums, false);
            epilogue.convert(&sums);
            (sums.clone(), sums.bytes().end)
        } else {
            prologue.scale_output();
            (signature.output.clone(), 0)
        };

        let uneven = &labels[labels.partition_point(|ranges| !ranges.is_uneven())..];
        let part = |pattern: usize| {
            let (mut part, mut slices) = (bound.clone(), count as f64);
            part.extents = slicing.narrow(&bound.extents);
            for (bit, ranges) in uneven.iter().enumerate() {
                let short = pattern >> bit & 1 == 1;
                part.extents[ranges.label] = if short { ranges.last } else { ranges.length };
                let alike = if short { 1 } else { ranges.count - 1 };
                slices = slices / ranges.count as f64 * alike as f64;
            }
            let window =
                |(whole, own): (_, &Vec<_>)| Window::new(whole, own, &labels, &part.extents);
            let operands = signature.inputs.iter().zip(&bound.inputs);
            let (mut windows, inputs): (Vec<_>, _) = operands.map(window).unzip();
            let mut constants = settings.constants.clone();
            constants.retain(|&operand| windows[operand].moves.is_empty());
            let (last, output) = window((&target, &bound.output));
            windows.push(last);
            let mut signature = Signature::new(signature.dtype, inputs, output, signature.scaling);
            (signature.scaling.scale, signature.scaling.accumulate) = (true, true);
            let mut lowering = Lowering::new(&part, &signature, precision);
            lowering.einsum(path, &constants)?;
            Ok((lowering.program, SliceGroup { windows, slices }))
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
        let parts =
            (self.parts.iter()).try_fold(0, |most, part| least(&part.0).map(|n| n.max(most)))?;
        let edges = least(&self.prologue)?.max(least(&self.epilogue)?);
        total([self.sums_bytes, edges, parts])
    }

    pub(super) fn compile(
        self,
        backend: &Backend,
        options: &PlanOptions<'_>,
        room: Option<usize>,
    ) -> Result<Sliced> {
        // The first part has most of the slices, so it has all the tuning.
        let mut untuned = PlanOptions::new(Effort::Reused);
        untuned.route = options.route;
        if options.effort == Effort::OneShot {
            untuned.effort = Effort::OneShot;
        }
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
        for (index, (program, group)) in self.parts.into_iter().enumerate() {
            let options = if index == 0 { options } else { &untuned };
            sliced.parts.push((compile(program, options, room)?, group));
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
        &self.parts[0].0
    }

    pub(super) fn flops(&self) -> f64 {
        let parts = self.parts.iter();
        parts.map(|(own, group)| group.slices * own.flops()).sum()
    }

    /// The scratch before that of the parts: the sums, then the prologue's and epilogue's workspace.
    fn shared_bytes(&self) -> usize {
        let [first, last] = [&self.prologue, &self.epilogue].map(Executable::scratch_bytes);
        total([self.sums_bytes, first.max(last), 0]).unwrap_or(usize::MAX)
    }

    pub(super) fn scratch_bytes(&self) -> usize {
        let parts = self.parts.iter().map(|part| part.0.scratch_bytes());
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
        let (inputs, parameters, outputs) =
            (memory.inputs, memory.parameters, &mut *memory.outputs);
        let (shared, mut scratch) = memory.scratch.reborrow().split_at_mut(self.shared_bytes());
        let sums_end = self.sums_bytes.next_multiple_of(ALIGNMENT);
        let (mut sums, mut edges) = shared.split_at_mut(sums_end);
        let mut target = match self.sums_bytes {
            0 => outputs[0].reborrow(),
            _ => sums.reborrow(),
        };
        let mut edge = |executable: &Executable, outputs: &mut [BytesMut<'_>]| {
            let inputs: Sources<'_> = &|index| inputs(index);
            let mut memory = RunMemory {
                inputs,
                outputs,
                parameters,
                scratch: edges.reborrow(),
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
            let (program, SliceGroup { windows, .. }) = &self.parts[pattern];
            let out = windows[windows.len() - 1].at(&ranges);
            let mut memory = RunMemory {
                inputs: &|index| inputs(index).slice(windows[index].at(&ranges)),
                outputs: &mut [target.reborrow().slice(out)],
                parameters: &[parameters[0], Scalar::ONE],
                scratch: scratch.reborrow(),
            };
            let (before, all) = (slice - slices.start, slices.end - slices.start);
            let overall =
                |done| report.map_or(Ok(()), |report| report((before as f64 + done) / all as f64));
            let is_primed = primed.take() == Some(pattern);
            program.run(backend, &mut memory, is_primed, report.and(Some(&overall)))?;
            *primed = Some(pattern);
        }
        edge(&self.epilogue, &mut [outputs[0].reborrow(), sums])
    }
}
