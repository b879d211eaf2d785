//! The matrix exponential, by scaling, a Padé approximant of degree 13, and squaring.

use crate::ir::decomposition::Kind;
use crate::ops::View;
use crate::ops::builder::Builder;
use crate::ops::fused::{Pass, Symbol};
use crate::ops::reduce::Fold;
use crate::{BinaryOp, DType, Reduction, Result, UnaryOp};

/// The size up to which the approximant is right to the rounding of f64 (Al-Mohy and Higham, 2009).
const REACH: f64 = 4.25;

/// The coefficient of this power in the approximant's numerator.
fn coefficient(power: usize) -> f64 {
    (0..power).fold(1.0, |before, k| {
        before * (13 - k) as f64 / ((26 - k) * (k + 1)) as f64
    })
}

/// The largest sum of magnitudes in a column of each matrix.
fn norm(builder: &mut dyn Builder, a: &View) -> Result<View> {
    let sums = builder.fold(Fold::Plain(Reduction::Sum), &[1], |pass| {
        pass.read(a).map(UnaryOp::Abs).cast(DType::F64)
    })?;
    builder.fold(Fold::Plain(Reduction::Max), &[2], |pass| pass.read(&sums))
}

fn log2(x: Symbol<'_>) -> Symbol<'_> {
    x.map(UnaryOp::Ln) * x.like(std::f64::consts::LOG2_E)
}

/// `x · 2^exponent`, with an exponent for each matrix. The powers have a pass of their own, so that they are
/// taken once and as real numbers.
fn scaled(
    builder: &mut dyn Builder,
    x: &View,
    exponent: impl for<'p> Fn(&'p Pass) -> Symbol<'p>,
) -> Result<View> {
    let factor = builder.map(|pass| {
        let exponent = exponent(pass);
        exponent.like(2.0).with(BinaryOp::Power, exponent)
    })?;
    builder.map(|pass| pass.read(x) * pass.read(&factor))
}

/// It computes in double precision, since the squarings multiply every error.
pub(super) fn exponential(builder: &mut dyn Builder, given: &View) -> Result<View> {
    if given.layout.len() == 0 {
        return Ok(given.clone());
    }
    let a = builder.map(|pass| pass.read(given).cast(given.dtype.widest(DType::F64)))?;
    let size = norm(builder, &a)?;
    let most = builder.map(|pass| count(log2(pass.read(&size))))?;
    let small = scaled(builder, &a, |pass| pass.read(&most).map(UnaryOp::Negate))?;
    let square = builder.matmul(&small, &small)?;
    let fourth = builder.matmul(&square, &square)?;
    let sixth = builder.matmul(&fourth, &square)?;

    // The powers of a matrix that is far from normal grow more slowly than its norm, so fewer halvings do,
    // and each needless one costs accuracy. At most 100 are spared, where a power cannot have underflowed.
    let (of_fourth, of_sixth) = (norm(builder, &fourth)?, norm(builder, &sixth)?);
    let halvings = builder.map(|pass| {
        let most = pass.read(&most);
        let root = |size: &View, power: f64| log2(pass.read(size)) / most.like(power);
        let growth = root(&of_fourth, 4.0).with(BinaryOp::Max, root(&of_sixth, 6.0));
        count(most + growth.with(BinaryOp::Max, most.like(-100.0)))
    })?;
    let mut powers = vec![builder.identity(&a)?];
    for (x, power) in [(&square, 2.0), (&fourth, 4.0), (&sixth, 6.0)] {
        powers.push(scaled(builder, x, |pass| {
            let spared = pass.read(&most) - pass.read(&halvings);
            spared * spared.like(power)
        })?);
    }
    let a = scaled(builder, &a, |pass| {
        pass.read(&halvings).map(UnaryOp::Negate)
    })?;

    // The terms of the numerator with even and with odd powers, the latter without one factor `a`.
    let mut parts = Vec::new();
    for parity in 0..2 {
        fn terms<'p>(pass: &'p Pass, powers: &[View], first: usize) -> Symbol<'p> {
            let term = |(index, x)| {
                pass.read(x) * pass.constant(coefficient(first + 2 * index), DType::F64)
            };
            powers
                .iter()
                .enumerate()
                .map(term)
                .reduce(|sum, term| sum + term)
                .expect("there are terms")
        }
        let high = builder.map(|pass| terms(pass, &powers[1..], 8 + parity))?;
        let high = builder.matmul(&powers[3], &high)?;
        parts.push(builder.map(|pass| pass.read(&high) + terms(pass, &powers, parity))?);
    }
    let (even, odd) = (&parts[0], builder.matmul(&a, &parts[1])?);
    let numerator = builder.map(|pass| pass.read(even) + pass.read(&odd))?;
    let denominator = builder.map(|pass| pass.read(even) - pass.read(&odd))?;
    let root = builder.solve(&denominator, None, &numerator)?;
    let [result] = builder.decompose(Kind::Square { to: given.dtype }, &[&root, &halvings])?;
    Ok(result)
}

/// How often a matrix of the size `2^exponent` is halved to come within reach.
fn count(exponent: Symbol<'_>) -> Symbol<'_> {
    let excess = exponent - exponent.like(REACH.log2());
    excess.map(UnaryOp::Ceil).map(UnaryOp::Relu)
}
