//! Gradients of formulas and of their reductions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::SUM;
use crate::base::Scalar;
use crate::base::function::GELU;
use crate::ir::{Coefficient, Formula, Node};
use crate::ops::builder::Builder;
use crate::ops::fused::{Pass, Symbol};
use crate::ops::map::Map;
use crate::ops::reduce::{Fold, Reduce};
use crate::ops::{Arguments, Op, View};
use crate::{BinaryOp, Complex64, Reduction, Result, UnaryOp};
use BinaryOp::*;
use UnaryOp::*;

/// `g` is the cotangent of the formula's last value. That value is read from the output, if there is one.
pub(super) fn of_map(
    builder: &mut dyn Builder,
    formula: &Formula,
    arguments: &Arguments,
    g: &View,
    wanted: &[bool],
) -> Result<Vec<Option<View>>> {
    let cotangent = |(index, input): (usize, &View)| {
        if !wanted[index] {
            return Ok(None);
        }
        let (mut is_zero, mut is_same) = (false, false);
        let (own, operands) = Pass::formula(|pass| {
            let seed = pass.read(g);
            let found = backwards(pass, formula, arguments, seed, index);
            (is_zero, is_same) = (found.is_none(), found.is_some_and(|found| found.is(seed)));
            found.unwrap_or(seed)
        });
        let each = match (is_zero, is_same) {
            (true, _) => return Ok(None),
            (_, true) => g.clone(),
            _ => builder
                .call(
                    Op::Map(Map { formula: own }),
                    operands.inputs,
                    operands.scalars,
                )?
                .remove(0),
        };
        builder.summed_to(&each, input.shape()).map(Some)
    };
    arguments.inputs.iter().enumerate().map(cotangent).collect()
}

/// The cotangent of one input at each point.
fn backwards<'p>(
    pass: &'p Pass,
    formula: &Formula,
    arguments: &Arguments,
    seed: Symbol<'p>,
    input: usize,
) -> Option<Symbol<'p>> {
    let last = formula.last();
    let value = |node: usize| match arguments.outputs.first() {
        Some(output) if node == last => pass.read(output),
        _ => pass.include(&formula.pruned(node), arguments),
    };
    let (mut cotangents, mut total) = (vec![None; last + 1], None);
    let add = |sum: &mut Option<Symbol<'p>>, term: Symbol<'p>| {
        *sum = Some(sum.map_or(term, |sum| sum + term))
    };
    cotangents[last] = Some(seed);
    for (index, &(node, dtype)) in formula.nodes.iter().enumerate().rev() {
        let Some(g) = cotangents[index].filter(|_| !dtype.is_integral()) else {
            continue;
        };
        let zero = g.like(0.0);
        let parts = match node {
            Node::Input(own) if own == input => {
                add(&mut total, g);
                continue;
            }
            Node::Input(_) | Node::Scalar(_) | Node::Constant(_) | Node::Previous(_) => continue,
            Node::Cast(x) => vec![Some(g.widen(formula.dtype(x)))],
            Node::Unary(op, x) => vec![unary(pass, op, g, value(x), value(index))],
            Node::Binary(op, x, y) => binary(op, g, [x, y, index].map(value)).into(),
            Node::Scale(x, y) => binary(Multiply, g, [x, y, index].map(value)).into(),
            Node::Select(condition, ..) => vec![
                None,
                Some(value(condition).select(g, zero)),
                Some(value(condition).select(zero, g)),
            ],
        };
        for (argument, part) in node.arguments().into_iter().zip(parts) {
            part.into_iter()
                .for_each(|part| add(&mut cotangents[argument], part));
        }
    }
    total
}

/// `g` through a holomorphic function. Where `g` is zero, as in the branch that a choice did not take, an infinite
/// slope does not make it NaN. The test is on the slope, so that this can be differentiated in `g`.
fn chain<'p>(g: Symbol<'p>, slope: Symbol<'p>) -> Symbol<'p> {
    g * slope.is_finite().select(slope, g.select(slope, g)).conj()
}

/// `y = op(x)`
fn unary<'p>(
    pass: &'p Pass,
    op: UnaryOp,
    g: Symbol<'p>,
    x: Symbol<'p>,
    y: Symbol<'p>,
) -> Option<Symbol<'p>> {
    let (one, half, complex) = (x.like(1.0), x.like(0.5), x.dtype().is_complex());
    Some(match op {
        Floor | Ceil => return None,
        Imaginary | Sign if !complex => return None,
        Negate => g.map(Negate),
        Conjugate | Real => g.map(op),
        Imaginary => {
            g.map(Real) * pass.scalar(Coefficient::Constant(Scalar::of(Complex64::I)), x.dtype())
        }
        Abs => g.map(Real) * x.map(Sign),
        AbsSquared => g.map(Real) * (x + x),
        Sign => (g - y * y.dot(g).map(Real)).over(x.map(Abs)),
        Relu => y.select(g, x.like(0.0)),
        Reciprocal => chain(g, (y * y).map(Negate)),
        Sqrt => chain(g, half / y),
        Exp => chain(g, y),
        Expm1 => chain(g, x.map(Exp)),
        Ln => chain(g, one / x),
        Log1p => chain(g, one / (one + x)),
        Sin => g * x.map(Cos).conj(),
        Cos => g * x.map(Sin).map(Negate).conj(),
        Tan => g * (one + y * y).conj(),
        Sinh => chain(g, x.map(Cosh)),
        Cosh => chain(g, x.map(Sinh)),
        Tanh => g * (one - y * y).conj(),
        Sigmoid => g * (y * (one - y)).conj(),
        Asin => chain(g, one / ((one - x) * (one + x)).map(Sqrt)),
        Acos => chain(g, x.like(-1.0) / ((one - x) * (one + x)).map(Sqrt)),
        Atan => g / (one + x * x),
        Erf => g * x.like(FRAC_2_SQRT_PI) * (x * x).map(Negate).map(Exp),
        Gelu => {
            let density =
                x.like(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2) * (x * x * x.like(-0.5)).map(Exp);
            g * (half + half * (x * x.like(FRAC_1_SQRT_2)).map(Erf) + x * density)
        }
        GeluTanh => {
            let (linear, cubic) = (x.like(GELU[0]) * x, x.like(GELU[1]) * x * x);
            let gate = (linear * (one + cubic)).map(Sigmoid);
            g * (gate + chain(gate * (one - gate), linear * (one + x.like(3.0) * cubic)))
        }
    })
}

/// `z = op(x, y)`
fn binary<'p>(op: BinaryOp, g: Symbol<'p>, [x, y, z]: [Symbol<'p>; 3]) -> [Option<Symbol<'p>>; 2] {
    let (zero, one) = (g.like(0.0), g.like(1.0));
    match op {
        Add => [g, g],
        Subtract => [g, g.map(Negate)],
        Multiply => [g * y.conj(), g * x.conj()],
        Divide => [chain(g, one / y), chain(g, (z / y).map(Negate))],
        Power => [
            y.select(chain(g, y * x.with(Power, y - one)), zero),
            x.select(chain(g, z * x.map(Ln)), zero),
        ],
        Remainder => [g, (g * (x / y).map(Floor)).map(Negate)],
        // Equal arguments share it.
        Max | Min => {
            let wins = if op == Max { Greater } else { Less };
            [(x, y), (y, x)].map(|(own, other)| {
                g * (own.with(wins, other) + own.with(Equal, other) * g.like(0.5))
            })
        }
        Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual => return [None; 2],
        BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => return [None; 2],
    }
    .map(Some)
}

pub(super) fn of_reduction(
    builder: &mut dyn Builder,
    reduce: &Reduce,
    arguments: &Arguments,
    g: &View,
    wanted: &[bool],
) -> Result<Vec<Option<View>>> {
    let [g, out] = [g, &arguments.outputs[0]].map(|view| reduce.with_unit_axes(view));
    let terms = Arguments::new(
        arguments.inputs.clone(),
        Vec::new(),
        arguments.scalars.clone(),
    );
    let axes = Vec::from_iter((0..reduce.domain.len()).filter(|&axis| reduce.reduces(axis)));
    let (formula, wide) = (&reduce.formula, g.dtype.compute());
    let seed = match reduce.fold {
        Fold::Plain(Reduction::Sum) | Fold::Dot => g,
        Fold::Mean => {
            let count = reduce.extents(true).map(|extent| extent as f64).product();
            builder
                .map(|pass| (pass.read(&g).widen(wide) / pass.number(count, wide)).cast(g.dtype))?
        }
        Fold::Norm => builder
            .map(|pass| pass.include(formula, &terms).over(pass.read(&out)) * pass.read(&g))?,
        // Equal extremes share it.
        Fold::Plain(Reduction::Max | Reduction::Min) => {
            let hits =
                builder.map(|pass| pass.include(formula, &terms).with(Equal, pass.read(&out)))?;
            let count = builder.fold(SUM, &axes, |pass| pass.read(&hits).widen(wide))?;
            builder
                .map(|pass| (pass.read(&hits) * pass.read(&g) / pass.read(&count)).cast(g.dtype))?
        }
        // The product of the others, which a zero keeps from being a quotient.
        Fold::Plain(Reduction::Product) => {
            let zeros = builder.fold(SUM, &axes, |pass| pass.include(formula, &terms).is_zero())?;
            let rest = builder.fold(reduce.fold, &axes, |pass| {
                let term = pass.include(formula, &terms);
                term.select(term, term.like(1.0))
            })?;
            builder.map(|pass| {
                let (term, rest) = (pass.include(formula, &terms), pass.read(&rest));
                let others = (pass.read(&zeros) - term.is_zero())
                    .select(rest.like(0.0), term.select(rest / term, rest));
                pass.read(&g) * others.conj()
            })?
        }
    };
    of_map(
        builder,
        formula,
        &terms,
        &seed.broadcast(&reduce.domain)?,
        wanted,
    )
}
