//! Reductions of a formula: sums, products, extremes, means, norms and inner products.

use smallvec::SmallVec;

use super::fused::{Pass, Symbol};
use super::lines::LONG_LINE;
use super::map::{broadcast, check_functions, real_only};
use super::split::split;
use super::{Arguments, Op, Rules, View};
use crate::base::Scalar;
use crate::ir::lines::{Along, Lines};
use crate::ir::{Coefficient, Formula, Program, Step, Workload};
use crate::{BinaryOp, DType, Error, Reduction, Result, UnaryOp};

/// How the values along some axes become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fold {
    Plain(Reduction),
    Mean,
    /// `√Σ |x|²`, which is real. It overflows or underflows only if the result does.
    Norm,
    /// A sum, over inputs that must have one shape.
    Dot,
}

#[derive(Clone, Debug, Hash)]
pub(crate) struct Reduce {
    pub(crate) formula: Formula,
    pub(super) fold: Fold,
    /// `None` stands for all.
    axes: Option<SmallVec<[usize; 4]>>,
    /// Whether the result has the reduced axes, with extent 1.
    keep: bool,
    /// The shape that is reduced, which inference finds.
    pub(crate) domain: SmallVec<[usize; 6]>,
}

impl Op {
    pub(crate) fn reduce(formula: Formula, fold: Fold, axes: Option<&[usize]>, keep: bool) -> Self {
        let (axes, domain) = (axes.map(Into::into), SmallVec::new());
        Self::Reduce(Reduce {
            formula,
            fold,
            axes,
            keep,
            domain,
        })
    }

    /// `Σ conj(a) · b` over all elements of two inputs.
    pub(crate) fn dot(dtype: DType) -> Self {
        let mut formula = Formula::over([dtype; 2]);
        let left = match dtype.is_complex() {
            true => formula.unary(UnaryOp::Conjugate, 0),
            false => 0,
        };
        formula.binary(BinaryOp::Multiply, left, 1);
        Self::reduce(formula, Fold::Dot, None, false)
    }
}

impl Reduce {
    pub(super) fn reduces(&self, axis: usize) -> bool {
        self.axes.as_ref().is_none_or(|axes| axes.contains(&axis))
    }

    /// The extents of the axes that are reduced, or else of those that are not.
    pub(super) fn extents(&self, reduced: bool) -> impl Iterator<Item = usize> {
        let axes = (0..self.domain.len()).filter(move |&axis| self.reduces(axis) == reduced);
        axes.map(|axis| self.domain[axis])
    }

    /// A result as a view that has the reduced axes, with extent 1.
    pub(super) fn with_unit_axes(&self, result: &View) -> View {
        let missing = (0..self.domain.len()).filter(|&axis| !self.keep && self.reduces(axis));
        missing.fold(result.clone(), |view, axis| view.with_unit_axis(axis))
    }

    /// The step that takes the norm of a whole packed tensor in one launch, if one block can.
    fn short_norm(&self, arguments: &Arguments) -> Option<Step> {
        let ([x], [_]) = (&arguments.inputs[..], &self.formula.nodes[..]) else {
            return None;
        };
        let (out, dtype) = (&arguments.outputs[0], x.dtype.real());
        let (along, len) = (Along::Norm, x.bytes().len() / dtype.size());
        let is_whole = self.fold == Fold::Norm && self.axes.is_none() && x.layout.is_row_major();
        let work = Workload::Lines(Lines {
            along,
            dtype,
            count: 1,
            len,
        });
        (is_whole && out.dtype == dtype && (1..=LONG_LINE).contains(&len))
            .then(|| Step::new(work, [x.access()], [out.access()], [], "norm".into()))
    }
}

impl Rules for Reduce {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        check_functions(&self.formula)?;
        if let (Fold::Dot, [a, b]) = (self.fold, &arguments.inputs[..])
            && a.shape() != b.shape()
        {
            let (a, b) = (a.shape(), b.shape());
            bail!(ShapeMismatch { expected: a, found: b }:
                "a dot product needs equal shapes, not {a:?} and {b:?}");
        }
        self.domain = broadcast(arguments.inputs.iter().map(View::shape))?;
        let (shape, dtype) = (&self.domain, self.formula.dtype(self.formula.last()));
        let axes = self.axes.as_deref().unwrap_or_default();
        if let Some(&axis) = axes.iter().find(|&&axis| axis >= shape.len()) {
            let shape = shape.to_vec();
            return Err(Error::AxisOutOfRange { axis, shape });
        } else if axes.len() > self.extents(true).count() {
            bail!(Shape: "{axes:?} are not distinct axes of shape {shape:?}");
        }
        if matches!(self.fold, Fold::Mean | Fold::Norm) {
            dtype.check_floating("a mean or a norm")?;
        }
        if let Fold::Plain(extreme @ (Reduction::Max | Reduction::Min)) = self.fold {
            if dtype.is_complex() {
                return Err(real_only(extreme));
            } else if self.extents(true).any(|extent| extent == 0) {
                bail!(Shape:
                    "there are no elements to compare along the reduced axes of shape {shape:?}");
            }
        } else {
            dtype.check_wide("a sum or a product")?;
        }
        let kept = |axis| match self.reduces(axis) {
            true => self.keep.then_some(1),
            false => Some(shape[axis]),
        };
        let kept: SmallVec<[usize; 6]> = (0..shape.len()).filter_map(kept).collect();
        match self.fold {
            Fold::Norm => View::result(&kept, dtype.real()),
            _ => View::result(&kept, dtype),
        }
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        if let Some(step) = self.short_norm(arguments) {
            program.steps.push(step);
            return Ok(());
        }
        let (formula, arguments) = split(program, &self.formula, arguments)?;
        let out = self.with_unit_axes(&arguments.outputs[0]);
        let terms = |program: &mut Program, store: &dyn Fn(&Pass, Symbol<'_>)| {
            Pass::lower(program, "reduce", |pass| {
                pass.cover(&self.domain);
                store(pass, pass.include(&formula, &arguments));
            })
        };
        match self.fold {
            Fold::Plain(how) => terms(program, &|pass, x| pass.reduce(&out, x, how, false)),
            Fold::Dot => terms(program, &|pass, x| pass.store(&out, x)),
            Fold::Mean => {
                let sum = View::temporary(program, out.shape(), out.dtype.compute())?;
                terms(program, &|pass, x| pass.store(&sum, x))?;
                let count = self.extents(true).map(|extent| extent as f64).product();
                let count = Coefficient::Constant(Scalar::F64(count));
                Pass::lower(program, "divide", |pass| {
                    pass.store(&out, pass.read(&sum) / pass.scalar(count, sum.dtype));
                })
            }
            Fold::Norm => {
                let scales = &SCALES[..if out.dtype.is_double() { 3 } else { 1 }];
                let sum = |_| View::temporary(program, out.shape(), DType::F64);
                let sums = scales.iter().map(sum).collect::<Result<Vec<_>>>()?;
                terms(program, &|pass, x| {
                    for (sum, &scale) in sums.iter().zip(scales) {
                        pass.store(sum, scaled_square(x, scale));
                    }
                })?;
                Pass::lower(program, "root", |pass| pass.store(&out, root(pass, &sums)))
            }
        }
    }
}

/// Squares are summed in f64, which holds that of any f32. Those of f64 are summed at three scales,
/// 1, 2⁶⁰⁰ and 2⁻⁶⁰⁰, at one of which the sum loses nothing (Blue's method).
const SCALES: [f64; 3] = [1.0, f64::from_bits(1623 << 52), f64::from_bits(423 << 52)];

/// Below 2⁻⁹⁰⁰, the plain sum may have lost terms to underflow.
const SMALLEST_SUM: f64 = f64::from_bits(123 << 52);

fn scaled_square(x: Symbol<'_>, scale: f64) -> Symbol<'_> {
    let square = |part| {
        let mut part = Symbol::widen(part, DType::F64);
        if scale != 1.0 {
            part = part * part.like(scale);
        }
        part * part
    };
    match x.dtype().is_complex() {
        true => square(x) + square(x.map(UnaryOp::Imaginary)),
        false => square(x),
    }
}

fn root<'p>(pass: &'p Pass, sums: &[View]) -> Symbol<'p> {
    let plain = pass.read(&sums[0]);
    let [_, enlarged, shrunk] = sums else {
        return plain.map(UnaryOp::Sqrt);
    };
    let unscaled = |sum, factor| pass.read(sum).map(UnaryOp::Sqrt) * plain.like(factor);
    let is_small = plain.with(BinaryOp::Less, plain.like(SMALLEST_SUM));
    let finite = is_small.select(unscaled(enlarged, SCALES[2]), plain.map(UnaryOp::Sqrt));
    let large = unscaled(shrunk, SCALES[1]);
    plain.is_finite().select(finite, large)
}
