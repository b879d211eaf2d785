//! Gradients of decompositions and solves. Their operands have the axes batch, rows and columns.

use super::{Pullback, SUM, no_rule};
use crate::ir::Coefficient;
use crate::ir::decomposition::Kind;
use crate::ir::truncation::Truncation;
use crate::ops::builder::Builder;
use crate::ops::fused::{Pass, Symbol};
use crate::ops::linalg::{Decompose, Linalg, Matrices, MatrixFunction};
use crate::ops::reduce::Fold;
use crate::ops::{Arguments, Op, View};
use crate::{BinaryOp, DType, Reduction, Result, Triangle, UnaryOp};

/// Values that differ by at most this many roundings of the largest count as equal.
const DEGENERATE: f64 = 64.0;

pub(super) fn of_function(
    builder: &mut dyn Builder,
    op: &Linalg,
    arguments: &Arguments,
    cotangents: &[Option<View>],
) -> Result<Pullback> {
    let (function, inputs) = (op.function, &arguments.inputs);
    // The steps of these three have no gradient, or a wrong one at degenerate values.
    let has_rule = matches!(
        function,
        MatrixFunction::Exponential | MatrixFunction::Pseudoinverse(_) | MatrixFunction::Polar
    );
    if !has_rule
        || inputs.len() > 1
        || inputs[0].shape().len() != 3
        || op.matrices != Matrices::LAST_TWO
    {
        let compute = |builder: &mut dyn Builder, operands: &[View]| {
            if !has_rule {
                return function.compute(&mut AllVectors(builder), operands);
            }
            let results = builder.call(
                Op::linalg(function, Matrices::LAST_TWO),
                operands[..1].to_vec(),
                Vec::new(),
            )?;
            operands.get(1).map_or(Ok(results.clone()), |b| {
                Ok(vec![builder.matmul(&results[0], b)?])
            })
        };
        return op.write(builder, inputs, compute).map(Pullback::Rewritten);
    }
    let (a, y, g) = (
        &inputs[0],
        &arguments.outputs[0],
        filled(builder, &arguments.outputs, cotangents)?,
    );
    Ok(Pullback::Cotangents(vec![Some(match function {
        // The corner of the exponential of `[[aᴴ, g], [0, aᴴ]]`.
        MatrixFunction::Exponential => {
            let (n, zeros) = (a.shape()[1], builder.zeros(a)?);
            let rows = vec![
                builder.join(vec![a.adjoint(), g[0].clone()], 2)?,
                builder.join(vec![zeros, a.adjoint()], 2)?,
            ];
            let block = builder.join(rows, 1)?;
            let [whole] = builder.results(Op::linalg(function, Matrices::LAST_TWO), &[&block])?;
            whole.changed(|layout| {
                layout
                    .slice(1, ..n, 1)
                    .and_then(|()| layout.slice(2, n.., 1))
            })?
        }
        MatrixFunction::Polar => of_polar(builder, a, y, &g)?,
        _ => {
            let (gh, yh) = (g[0].adjoint(), y.adjoint());
            let (left, right) = (
                builder.product(&[&gh, y, &yh])?,
                builder.product(&[&yh, y, &gh])?,
            );
            let parts = [
                builder.product(&[a, y, &left])?,
                builder.product(&[&right, y, a])?,
                builder.product(&[&yh, &g[0], &yh])?,
            ];
            builder.map(|pass| {
                parts
                    .iter()
                    .fold(pass.read(&left) + pass.read(&right), |sum, part| {
                        sum - pass.read(part)
                    })
            })?
        }
    })]))
}

/// Has a decomposition find all its vectors, which the gradient of any of them needs.
struct AllVectors<'a>(&'a mut dyn Builder);

impl Builder for AllVectors<'_> {
    fn call(
        &mut self,
        mut op: Op,
        inputs: Vec<View>,
        scalars: Vec<Coefficient>,
    ) -> Result<Vec<View>> {
        let Op::Decompose(Decompose(Kind::Svd { rank } | Kind::Eigh { rank, .. })) = &mut op else {
            return self.0.call(op, inputs, scalars);
        };
        let kept = std::mem::replace(rank, inputs[0].shape()[1].min(inputs[0].shape()[2]));
        let mut results = self.0.call(op, inputs, scalars)?;
        for (vectors, axis) in results[1..].iter_mut().zip([2, 1]) {
            vectors.layout.slice(axis, ..kept, 1)?;
        }
        Ok(results)
    }
}

fn filled(
    builder: &mut dyn Builder,
    outputs: &[View],
    cotangents: &[Option<View>],
) -> Result<Vec<View>> {
    (outputs.iter().zip(cotangents))
        .map(|(output, g)| g.clone().map_or_else(|| builder.zeros(output), Ok))
        .collect()
}

pub(super) fn of_decomposition(
    builder: &mut dyn Builder,
    kind: Kind,
    arguments: &Arguments,
    cotangents: &[Option<View>],
) -> Result<Pullback> {
    let (a, y) = (&arguments.inputs[0], &arguments.outputs[..]);
    if a.layout.len() == 0 {
        return Ok(Pullback::Cotangents(Vec::new()));
    }
    let g = filled(builder, y, cotangents)?;
    Ok(Pullback::Cotangents(vec![Some(match kind {
        Kind::Qr => of_qr(builder, a, y, &g)?,
        Kind::Svd { .. } => of_svd(builder, y, &g, true)?,
        Kind::Eigh { .. } => {
            let (overlap, floor, one) = (
                builder.matmul(&y[1].adjoint(), &g[1])?,
                floor(builder, &y[0])?,
                builder.identity(a)?,
            );
            let core = builder.map(|pass| {
                let gap = pass.read(&y[0].transposed()) - pass.read(&y[0]);
                skew(pass, &overlap) * inverse(gap, pass.read(&floor))
                    + pass.read(&one) * pass.read(&g[0])
            })?;
            let hermitian = builder.product(&[&y[1], &core, &y[1].adjoint()])?;
            builder.folded(&hermitian)?
        }
        Kind::Cholesky => {
            let (upper, part) = (y[0].adjoint(), Some(Triangle::Upper));
            let overlap = builder.matmul(&upper, &g[0])?;
            let core = builder.mirrored(&overlap, 0.5)?;
            let half = builder.solve(&upper, part, &core)?;
            let hermitian = builder.solve(&upper, part, &half.adjoint())?;
            builder.folded(&hermitian)?
        }
        Kind::Solve { part, .. } => {
            let sides = builder.solve(&a.adjoint(), part.map(Triangle::flipped), &g[0])?;
            let outer = builder.matmul(&sides, &y[0].adjoint())?;
            let whole = builder.map(|pass| pass.read(&outer).map(UnaryOp::Negate))?;
            let keep = part.map(|part| match part {
                Triangle::Lower => BinaryOp::GreaterEqual,
                Triangle::Upper => BinaryOp::LessEqual,
                Triangle::UnitLower => BinaryOp::Greater,
                Triangle::UnitUpper => BinaryOp::Less,
            });
            let matrix = keep.map_or(Ok(whole.clone()), |keep| builder.band(&whole, keep, 0))?;
            return Ok(Pullback::Cotangents(vec![Some(matrix), Some(sides)]));
        }
        Kind::Determinant { logarithm } => {
            let one = builder.identity(a)?;
            let inverse = builder.solve(&a.adjoint(), None, &one)?;
            builder.map(|pass| {
                let turn = pass.read(&y[0]).dot(pass.read(&g[0]));
                pass.read(&inverse)
                    * if logarithm {
                        turn - turn.map(UnaryOp::Real) + pass.read(&g[1])
                    } else {
                        turn
                    }
            })?
        }
        Kind::Truncate { limits, squares } => {
            return truncated(builder, a, &y[1], limits, squares).map(Pullback::Rewritten);
        }
        Kind::Eig | Kind::Lu | Kind::Square { .. } => return Err(no_rule()),
    })]))
}

fn of_qr(builder: &mut dyn Builder, a: &View, y: &[View], g: &[View]) -> Result<View> {
    let (q, k) = (&y[0], y[0].shape()[2]);
    let split = |x: &View| {
        Ok::<_, crate::Error>([
            x.changed(|own| own.slice(2, ..k, 1))?,
            x.changed(|own| own.slice(2, k.., 1))?,
        ])
    };
    let ([r, _], [of_r, of_rest], [_, rest]) = (split(&y[1])?, split(&g[1])?, split(a)?);
    let mut of_q = g[0].clone();
    if rest.layout.len() > 0 {
        let more = builder.matmul(&rest, &of_rest.adjoint())?;
        of_q = builder.map(|pass| pass.read(&of_q) + pass.read(&more))?;
    }
    let (first, second) = (
        builder.matmul(&r, &of_r.adjoint())?,
        builder.matmul(&of_q.adjoint(), q)?,
    );
    let difference = builder.map(|pass| pass.read(&first) - pass.read(&second))?;
    let core = builder.mirrored(&difference, 1.0)?;
    let within = builder.matmul(q, &core)?;
    let sum = builder.map(|pass| pass.read(&of_q) + pass.read(&within))?;
    // A column that depends on the earlier ones gets any direction, which has no slope. A pivot of 1 keeps it finite.
    let one = builder.identity(&r)?;
    let pivots = builder.map(|pass| pass.read(&one).select(pass.read(&r), pass.read(&one)))?;
    let pivots = builder.fold(SUM, &[2], |pass| pass.read(&pivots).cast(r.dtype.real()))?;
    let sizes = builder.fold(Fold::Norm, &[1], |pass| pass.read(&r))?;
    let regular = builder.map(|pass| {
        let least = pass.read(&sizes) * pass.constant(r.dtype.epsilon(), sizes.dtype);
        let vanishes = pass.read(&pivots).with(BinaryOp::LessEqual, least) * pass.read(&one);
        vanishes.select(pass.read(&one), pass.read(&r))
    })?;
    let square = builder
        .solve(&regular, Some(Triangle::Upper), &sum.adjoint())?
        .adjoint();
    if rest.layout.len() == 0 {
        return Ok(square);
    }
    let rest = builder.matmul(q, &of_rest)?;
    builder.join(vec![square, rest], 2)
}

/// Unless the two sides turn `together`, their terms in the gaps between the values cancel, and are left out.
fn of_svd(builder: &mut dyn Builder, y: &[View], g: &[View], together: bool) -> Result<View> {
    let (s, u, vh, floor) = (&y[0], &y[1], &y[2], floor(builder, &y[0])?);
    let (left, right) = (
        builder.matmul(&u.adjoint(), &g[1])?,
        builder.matmul(vh, &g[2].adjoint())?,
    );
    let one = builder.identity(&left)?;
    let core = builder.map(|pass| {
        let (row, column, floor) = (pass.read(s), pass.read(&s.transposed()), pass.read(&floor));
        let (left, right) = (skew(pass, &left), skew(pass, &right));
        let apart =
            (left - right) * inverse(column + row, floor) + pass.read(&one) * pass.read(&g[0]);
        if together {
            apart + (left + right) * inverse(column - row, floor)
        } else {
            apart
        }
    })?;
    let mut total = Some(builder.product(&[u, &core, vh])?);
    // What leaves the span of the vectors on the longer side.
    for (vectors, g, overlap, other, flips) in [
        (u.clone(), g[1].clone(), &left, vh.clone(), false),
        (vh.adjoint(), g[2].adjoint(), &right, u.adjoint(), true),
    ] {
        if vectors.shape()[1] > vectors.shape()[2] {
            let within = builder.matmul(&vectors, overlap)?;
            let outside = builder.map(|pass| {
                (pass.read(&g) - pass.read(&within))
                    * inverse(pass.read(&s.transposed()), pass.read(&floor))
            })?;
            let term = builder.matmul(&outside, &other)?;
            builder.accumulate(&mut total, if flips { term.adjoint() } else { term })?;
        }
    }
    Ok(total.expect("it has a first term"))
}

/// With `w = u · vh`, and `p` the Hermitian part of `wᴴ · a`.
fn of_polar(builder: &mut dyn Builder, a: &View, w: &View, g: &[View]) -> Result<View> {
    let of_p = builder.map(|pass| pass.read(&g[1]) - skew(pass, &g[1]))?;
    let (through, direct) = (builder.matmul(a, &of_p)?, builder.matmul(w, &of_p)?);
    if a.layout.len() == 0 {
        return Ok(direct);
    }
    let of_w = builder.map(|pass| pass.read(&g[0]) + pass.read(&through))?;
    let y = builder.decompose::<3>(
        Kind::Svd {
            rank: a.shape()[1].min(a.shape()[2]),
        },
        &[a],
    )?;
    let g = [
        builder.zeros(&y[0])?,
        builder.matmul(&of_w, &y[2].adjoint())?,
        builder.matmul(&y[1].adjoint(), &of_w)?,
    ];
    let turned = of_svd(builder, &y, &g, false)?;
    builder.map(|pass| pass.read(&turned) + pass.read(&direct))
}

/// The results of a truncation as formulas of the values, once `ones` marks those that stay.
fn truncated(
    builder: &mut dyn Builder,
    values: &View,
    ones: &View,
    limits: Truncation,
    squares: bool,
) -> Result<Vec<View>> {
    let (most, real) = (ones.shape()[1], values.dtype);
    let dropped = values.changed(|layout| layout.slice(1, most.., 1))?;
    let zeros = builder.zeros(&dropped)?;
    let stays = builder.join(vec![ones.clone(), zeros], 1)?;
    let largest = values.changed(|layout| layout.slice(1, ..1, 1))?;
    let scaled = builder.map(|pass| {
        pass.read(values)
            .over(pass.read(&largest).map(UnaryOp::Abs))
    })?;
    let weights = builder.map(|pass| {
        pass.read(&scaled).map(if squares {
            UnaryOp::AbsSquared
        } else {
            UnaryOp::Abs
        })
    })?;
    let kept = builder.fold(SUM, &[1], |pass| pass.read(&weights) * pass.read(&stays))?;
    let lost = builder.fold(SUM, &[1], |pass| {
        pass.read(&weights) * pass.read(&stays).is_zero()
    })?;
    let first = if limits.renormalize { &scaled } else { values }
        .changed(|layout| layout.slice(1, ..most, 1))?;
    let s = builder.map(|pass| {
        let (value, kept) = (pass.read(&first), pass.read(&kept));
        let norm = if squares {
            kept.map(UnaryOp::Sqrt)
        } else {
            kept
        };
        pass.read(ones).select(
            if limits.renormalize {
                value.over(norm)
            } else {
                value
            },
            pass.constant(0.0, real),
        )
    })?;
    let discarded = builder.map(|pass| {
        pass.read(&lost)
            .over(pass.read(&lost) + pass.read(&kept))
            .cast(DType::F64)
    })?;
    let rank = builder.zeros(&discarded)?;
    Ok(vec![
        s,
        ones.clone(),
        builder.join(vec![discarded, rank], 1)?,
    ])
}

/// The difference below which two of `values` count as equal.
fn floor(builder: &mut dyn Builder, values: &View) -> Result<View> {
    let unit = DEGENERATE * values.dtype.epsilon();
    builder.fold(Fold::Plain(Reduction::Max), &[1], |pass| {
        pass.read(values).map(UnaryOp::Abs) * pass.constant(unit, values.dtype)
    })
}

/// `1 / x`, or zero if `x` is within `floor` of it.
fn inverse<'p>(x: Symbol<'p>, floor: Symbol<'p>) -> Symbol<'p> {
    x.map(UnaryOp::Abs)
        .with(BinaryOp::Greater, floor)
        .select(x.map(UnaryOp::Reciprocal), x.like(0.0))
}

/// `(x − xᴴ) / 2`
fn skew<'p>(pass: &'p Pass, x: &View) -> Symbol<'p> {
    (pass.read(x) - pass.read(&x.adjoint())) * pass.constant(0.5, x.dtype)
}

impl dyn Builder + '_ {
    fn product(&mut self, factors: &[&View; 3]) -> Result<View> {
        self.einsum(crate::Einsum::new("zij,zjk,zkl->zil")?, factors)
    }

    /// The cotangent of the lower triangle that a Hermitian matrix is read from.
    fn folded(&mut self, g: &View) -> Result<View> {
        let (lower, strictly) = (
            self.band(g, BinaryOp::GreaterEqual, 0)?,
            self.band(g, BinaryOp::Greater, 0)?,
        );
        self.map(|pass| pass.read(&lower) + pass.read(&strictly))
    }

    /// `factor` times the Hermitian matrix with the lower triangle of `x`.
    fn mirrored(&mut self, x: &View, factor: f64) -> Result<View> {
        let twice = self.folded(x)?;
        self.map(|pass| {
            (pass.read(&twice) + pass.read(&twice.adjoint())) * pass.constant(factor / 2.0, x.dtype)
        })
    }
}
