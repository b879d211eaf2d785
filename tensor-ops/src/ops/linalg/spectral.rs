//! What is made from singular values or eigenvalues.

use crate::base::Scalar;
use crate::ir::Coefficient;
use crate::ir::decomposition::Kind;
use crate::ir::truncation::{Absorb, Truncation};
use crate::ops::View;
use crate::ops::builder::Builder;
use crate::{BinaryOp, Result, Triangle, UnaryOp};

/// `u`, `s`, `vh`, and the discarded weight beside the rank. A `hermitian` matrix has eigenvalues for `s`.
pub(super) fn truncated(
    builder: &mut dyn Builder,
    a: &View,
    limits: Truncation,
    hermitian: bool,
) -> Result<Vec<View>> {
    limits.check()?;
    let all = a.shape()[1].min(a.shape()[2]);
    let rank = all.min(limits.max_rank);
    let [values, mut u, mut vh] = match hermitian {
        true => {
            let [values, vectors] = builder.decompose(
                Kind::Eigh {
                    rank,
                    by_magnitude: true,
                },
                &[a],
            )?;
            [values, vectors.clone(), vectors.adjoint()]
        }
        false => builder.decompose(Kind::Svd { rank }, &[a])?,
    };
    let [s, ones, summary] = builder.decompose(
        Kind::Truncate {
            limits,
            squares: !hermitian,
        },
        &[&values],
    )?;
    for (factor, side) in [(&mut u, Absorb::Left), (&mut vh, Absorb::Right)] {
        let absorbs = limits
            .absorb
            .filter(|&into| into == side || into == Absorb::Both);
        if absorbs.is_none() && !limits.has_limits() {
            continue;
        }
        let by = if absorbs.is_some() { &s } else { &ones };
        let by = if side == Absorb::Left {
            by.transposed()
        } else {
            by.clone()
        };
        *factor = builder.map(|pass| {
            let mut by = pass.read(&by);
            if absorbs == Some(Absorb::Both) {
                let root = by.map(UnaryOp::Abs).map(UnaryOp::Sqrt);
                by = if side == Absorb::Left {
                    root
                } else {
                    root * by.map(UnaryOp::Sign)
                };
            }
            pass.read(factor) * by
        })?;
    }
    Ok(vec![u, s, vh, summary])
}

/// The values and vectors of `a · x = λ · metric · x`, through the Cholesky factor of `metric`.
pub(super) fn generalized(builder: &mut dyn Builder, a: &View, metric: &View) -> Result<Vec<View>> {
    let [l] = builder.decompose(Kind::Cholesky, &[metric])?;
    let (lower, strictly) = (
        builder.band(a, BinaryOp::GreaterEqual, 0)?,
        builder.band(a, BinaryOp::Greater, 0)?,
    );
    let whole = builder.map(|pass| pass.read(&lower) + pass.read(&strictly.adjoint()))?;
    let half = builder.solve(&l, Some(Triangle::Lower), &whole)?;
    let standard = builder.solve(&l, Some(Triangle::Lower), &half.adjoint())?;
    let kind = Kind::Eigh {
        rank: a.shape()[1],
        by_magnitude: false,
    };
    let [values, vectors] = builder.decompose(kind, &[&standard])?;
    Ok(vec![
        values,
        builder.solve(&l.adjoint(), Some(Triangle::Upper), &vectors)?,
    ])
}

fn thin_svd(builder: &mut dyn Builder, a: &View) -> Result<[View; 3]> {
    builder.decompose(
        Kind::Svd {
            rank: a.shape()[1].min(a.shape()[2]),
        },
        &[a],
    )
}

/// The pseudoinverse, or its product with `b`. Values of at most `cutoff` times the largest count as zero.
pub(super) fn pseudoinverse(
    builder: &mut dyn Builder,
    a: &View,
    cutoff: Option<f64>,
    b: Option<&View>,
) -> Result<View> {
    let cutoff = cutoff.unwrap_or(a.dtype.epsilon() * a.shape()[1].max(a.shape()[2]) as f64);
    if cutoff.is_nan() || cutoff < 0.0 {
        bail!(Decomposition: "the cut-off must be at least 0, not {cutoff}");
    }
    let [s, u, vh] = thin_svd(builder, a)?;
    let largest = s.changed(|layout| layout.slice(1, ..s.shape()[1].min(1), 1))?;
    let rest = match b {
        Some(b) => builder.matmul(&u.adjoint(), b)?,
        None => u.adjoint(),
    };
    let divided = builder.map(|pass| {
        let (s, rest) = (pass.read(&s), pass.read(&rest));
        let least = pass.read(&largest)
            * pass.scalar(Coefficient::Constant(Scalar::F64(cutoff)), s.dtype());
        s.with(BinaryOp::Greater, least)
            .select(rest / s, rest.like(0.0))
    })?;
    builder.matmul(&vh.adjoint(), &divided)
}

/// `u` and `p`.
pub(super) fn polar(builder: &mut dyn Builder, a: &View) -> Result<Vec<View>> {
    let [s, u, vh] = thin_svd(builder, a)?;
    let scaled = builder.map(|pass| pass.read(&s) * pass.read(&vh))?;
    let p = builder.matmul(&vh.adjoint(), &scaled)?;
    let hermitian = builder.map(|pass| {
        let half = pass.constant(0.5, p.dtype.real());
        pass.read(&p) * half + pass.read(&p.adjoint()) * half
    })?;
    Ok(vec![builder.matmul(&u, &vh)?, hermitian])
}
