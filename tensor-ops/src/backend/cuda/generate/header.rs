//! Writes `problem.h`. It takes only numbers, flags, element types and names fixed in this crate.

use std::fmt::Display;

use super::boxes::{Boxes, Walk};
use crate::DType;
use crate::ir::{PerMode, Strided};

pub(in crate::backend::cuda) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 => "F16",
        DType::Bf16 => "Bf16",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::C64 => "Complex<float>",
        DType::C128 => "Complex<double>",
        DType::I64 => "I64",
        DType::I32 => "int",
        DType::U8 => "U8",
        DType::Bool => "Bool",
        DType::F8E4M3 => "E4M3",
        DType::F8E5M2 => "E5M2",
    }
}

pub(super) struct Header<'a> {
    text: String,
    boxes: &'a Boxes,
    depth: usize,
}

impl<'a> Header<'a> {
    /// Starts a header for a kernel whose furthest element is `reach` from its operand's start.
    pub(super) fn new(boxes: &'a Boxes, reach: usize) -> Self {
        let mut header = Self {
            text: String::new(),
            boxes,
            depth: 0,
        };
        // A box overhangs its tensor by less than the tensor's own span, hence the spare bit.
        let narrow = boxes.extents.iter().all(|extent| *extent < 1 << 30) && reach < 1 << 30;
        let offset = if narrow { "int" } else { "long long" };
        header.line(&format!("using Offset = {offset};"));
        // At most a few microseconds of memory traffic and of arithmetic.
        let points: f64 = boxes.extents.iter().map(|&extent| extent as f64).product();
        header
            .flag("BRIEF", reach <= 1 << 20 && points <= 1e8)
            .number("TILES", boxes.tiles)
            .number("STEPS", boxes.steps);
        header
    }

    pub(super) fn line(&mut self, line: &str) -> &mut Self {
        let indent = "    ".repeat(self.depth);
        self.text.extend([&indent, line, "\n"]);
        self
    }

    fn constant(&mut self, kind: &str, name: &'static str, value: impl Display) -> &mut Self {
        self.line(&format!("static constexpr {kind} {name} = {value};"))
    }

    pub(super) fn number(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.constant("int", name, value)
    }

    /// An index, or -1.
    pub(super) fn optional(&mut self, name: &'static str, value: Option<usize>) -> &mut Self {
        self.constant("int", name, value.map_or(-1, |value| value as isize))
    }

    pub(super) fn offset(&mut self, name: &'static str, value: usize) -> &mut Self {
        self.constant("Offset", name, value)
    }

    pub(super) fn flag(&mut self, name: &'static str, value: bool) -> &mut Self {
        self.constant("bool", name, value)
    }

    pub(super) fn alias(&mut self, name: &'static str, dtype: DType) -> &mut Self {
        self.line(&format!("using {name} = {};", type_name(dtype)))
    }

    pub(super) fn structure(&mut self, name: &str, members: impl FnOnce(&mut Self)) -> &mut Self {
        self.line(&format!("struct {name} {{")).depth += 1;
        members(self);
        self.depth -= 1;
        self.line("};")
    }

    /// An operand's type and origin.
    pub(super) fn operand(&mut self, operand: &Strided) -> &mut Self {
        let origin = operand.origin(&self.boxes.extents);
        self.alias("Element", operand.dtype)
            .flag("CONJUGATE", operand.conjugate)
            .offset("ORIGIN", origin)
    }

    /// The axes and passes of a walk over an operand, whose box has `shared` strides in shared memory.
    pub(super) fn walk(&mut self, walk: &Walk, operand: &Strided, shared: &[usize]) -> &mut Self {
        let (extents, lengths) = (&self.boxes.extents, &self.boxes.lengths);
        let modes = || walk.modes.iter().copied().enumerate();
        let overhangs = |&(axis, mode): &(usize, usize)| {
            !extents[mode].is_multiple_of(lengths[mode])
                || !lengths[mode].is_multiple_of(walk.reach(axis))
        };
        let guarded: Vec<usize> = modes().filter(overhangs).map(|(axis, _)| axis).collect();
        let shifts = Vec::from_iter((0..walk.passes).map(|pass| walk.shifts(lengths, pass)));
        let summed = &self.boxes.summed;
        let pass = |shift: &PerMode<usize>| {
            let global = modes().map(|(axis, mode)| shift[axis] as isize * operand.strides[mode]);
            let shared: usize = modes().map(|(axis, mode)| shift[axis] * shared[mode]).sum();
            let home = shifts.iter().position(|other| {
                modes().all(|(axis, mode)| summed[mode] || other[axis] == shift[axis])
            });
            let (global, home) = (global.sum::<isize>(), home.unwrap_or(0));
            format!("{{{global}, {shared}, {home}}}")
        };
        let guards = (shifts.iter()).flat_map(|shift| guarded.iter().map(|&axis| shift[axis]));
        let axes = walk.modes.iter().copied().zip(walk.threads.iter().copied());
        self.number("VECTOR", walk.vector)
            .number("PASSES", walk.passes)
            .number("GUARDS", guarded.len())
            .table("Pass", "pass", shifts.iter().map(pass))
            .table("int", "guarded", guarded.iter())
            .table("int", "shift", guards)
            .axes(axes, operand, shared)
    }

    /// The axes of some modes of an operand that are counted as one index.
    pub(super) fn flat(
        &mut self,
        modes: &[usize],
        operand: &Strided,
        shared: &[usize],
    ) -> &mut Self {
        self.axes(modes.iter().map(|&mode| (mode, 1)), operand, shared)
    }

    fn axes(
        &mut self,
        axes: impl ExactSizeIterator<Item = (usize, usize)>,
        operand: &Strided,
        shared: &[usize],
    ) -> &mut Self {
        let boxes = self.boxes;
        let axis = |(mode, threads): (usize, usize)| {
            let (extent, length) = (boxes.extents[mode], boxes.lengths[mode]);
            let (divisor, count) = (boxes.divisors[mode], extent.div_ceil(length));
            let (stride, shared, summed) =
                (operand.strides[mode], shared[mode], boxes.summed[mode]);
            format!(
                "{{{extent}, {stride}, {divisor}, {count}, {length}, {threads}, {shared}, {summed}}}"
            )
        };
        self.number("RANK", axes.len())
            .table("Axis", "axis", axes.map(axis))
    }

    fn table(
        &mut self,
        kind: &'static str,
        name: &'static str,
        entries: impl Iterator<Item = impl ToString>,
    ) -> &mut Self {
        let entries: Vec<_> = entries.map(|entry| entry.to_string()).collect();
        let (count, entries) = (entries.len(), entries.join(", "));
        self.line(&format!("TABLE({kind}, {name}, {count}, {entries})"))
    }

    pub(super) fn finish(self) -> String {
        self.text
    }
}
