//! Problems that are better computed as a few other problems. Nothing here touches a device.

use crate::backend::ALIGNMENT;
use crate::base::Scalar;
use crate::ir::problem::{Contraction, MapReduce, PerMode, Problem, Strided};
use crate::{DType, Error, Result};

/// Where an operand of a stage lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Input(usize),
    Output,
    /// One of the three temporaries.
    Temporary(usize),
}

#[derive(Clone, Debug)]
pub(super) struct RewriteStage {
    pub(super) problem: Problem,
    pub(super) inputs: Vec<Place>,
    pub(super) output: Place,
    /// Its own scalars, in place of the execution's.
    pub(super) scalars: Option<[Scalar; 2]>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rewrite {
    pub(super) stages: Vec<RewriteStage>,
    /// The bytes of each, a multiple of [`ALIGNMENT`].
    pub(super) temporaries: [usize; 3],
}

/// `to = from`, times scalar 0 if `scaled`, plus scalar 1 times `to` if `accumulate`.
fn copy(
    extents: &[usize],
    from: &Strided,
    to: &Strided,
    scaled: bool,
    accumulate: bool,
) -> Problem {
    let moved = |mode: usize| {
        if to.strides[mode] == 0 {
            1
        } else {
            extents[mode]
        }
    };
    let factors = [scaled.then_some(0), accumulate.then_some(1)];
    let extents = (0..extents.len()).map(moved).collect();
    // FP8 that only moves is spared its conversions.
    let as_stored = |own: &Strided| Strided {
        dtype: if to.dtype.is_fp8() {
            DType::U8
        } else {
            own.dtype
        },
        ..own.clone()
    };
    MapReduce::copy(extents, as_stored(from), as_stored(to), factors)
}

/// Packed memory with these modes, the fastest first, and its bytes. The mode at the place `aligned`
/// starts on a multiple of `bytes`.
fn packed(
    problem: &Contraction,
    dtype: DType,
    modes: &[usize],
    [aligned, bytes]: [usize; 2],
) -> Option<(Strided, usize)> {
    let mut elements = 1_usize;
    let mut strides = PerMode::from_elem(0, problem.extents.len());
    for (index, &mode) in modes.iter().enumerate() {
        elements = elements.next_multiple_of(if index == aligned {
            bytes / dtype.size()
        } else {
            1
        });
        strides[mode] = elements as isize;
        elements = elements
            .checked_mul(problem.extents[mode])
            .filter(|elements| *elements < 1 << 56)?;
    }
    let alignment = ALIGNMENT as u32;
    Some((
        Strided {
            dtype,
            strides,
            conjugate: false,
            alignment,
        },
        elements * dtype.size(),
    ))
}

/// A contraction after copies of the inputs that cuTENSOR cannot read: one that runs backwards or is FP8, and
/// the first if it lacks a mode that only the output has. `None` if it needs none.
pub(super) fn for_cutensor(problem: &Contraction) -> Result<Option<Rewrite>> {
    let mut layouts = [None, None, None];
    for (index, input) in [&problem.a, &problem.b].into_iter().enumerate() {
        let wanted = |&mode: &usize| {
            input.strides[mode] != 0 || (index == 0 && problem.b.strides[mode] == 0)
        };
        let mut modes = Vec::from_iter((0..problem.extents.len()).filter(wanted));
        modes.sort_by_key(|&mode| input.strides[mode].unsigned_abs());
        if input.dtype.is_fp8() || modes.iter().any(|&mode| input.strides[mode] <= 0) {
            let layout = packed(problem, problem.out.dtype, &modes, [usize::MAX, 0]);
            layouts[index] =
                Some(layout.ok_or_else(|| Error::TooLarge("a packed operand".to_owned()))?);
        }
    }
    Ok(staged(problem, layouts))
}

/// A contraction as a plain batched matrix product between permutations of the operands that are `chosen`.
/// Those get rows that start on multiples of `bytes`, and the inputs depth as their fast direction. `None` if
/// nothing would change, or it is no matrix product.
pub(super) fn through_matrices(
    problem: &Problem,
    chosen: [bool; 3],
    bytes: usize,
) -> Option<Rewrite> {
    let with_output = chosen[2];
    let Problem::Contraction(
        problem @ Contraction {
            extents, a, b, out, ..
        },
    ) = problem
    else {
        return None;
    };
    let group = |moves: [bool; 3], order: &Strided| {
        let mut modes: Vec<usize> = (0..extents.len())
            .filter(|&mode| [a, b, out].map(|operand| operand.strides[mode] != 0) == moves)
            .collect();
        modes.sort_by_key(|&mode| order.strides[mode].unsigned_abs());
        modes
    };
    let rows = group([true, false, true], if with_output { a } else { out });
    let columns = group([false, true, true], if with_output { b } else { out });
    let (depth, batch) = (
        group(
            [true, true, false],
            if (!chosen[0], a.span(extents)) >= (!chosen[1], b.span(extents)) {
                a
            } else {
                b
            },
        ),
        group([true; 3], out),
    );
    if rows.is_empty()
        || columns.is_empty()
        || depth.is_empty()
        || rows.len() + columns.len() + depth.len() + batch.len() < extents.len()
    {
        return None;
    }
    let matrix = |like: &Strided, fast: &[usize], slow: &[usize]| {
        packed(
            problem,
            like.dtype,
            &[fast, slow, &batch].concat(),
            [fast.len(), bytes],
        )
    };
    let rows_first = out.strides[rows[0]].unsigned_abs() < out.strides[columns[0]].unsigned_abs();
    let layouts = [
        matrix(a, &depth, &rows)?,
        matrix(b, &depth, &columns)?,
        if rows_first {
            matrix(out, &rows, &columns)?
        } else {
            matrix(out, &columns, &rows)?
        },
    ];
    let mut layouts = layouts.map(Some);
    for (index, (layout, operand)) in layouts.iter_mut().zip([a, b, out]).enumerate() {
        let suits = |layout: &mut (Strided, _)| {
            operand.strides == layout.0.strides && operand.alignment >= 16
        };
        layout.take_if(|layout| !chosen[index] || suits(layout));
    }
    staged(problem, layouts)
}

/// The contraction of temporaries with these layouts and bytes, in place of `a`, `b` or the output.
fn staged(problem: &Contraction, layouts: [Option<(Strided, usize)>; 3]) -> Option<Rewrite> {
    let (mut rewrite, mut inner, extents) = (Rewrite::default(), problem.clone(), &problem.extents);
    let mut places = [Place::Input(0), Place::Input(1), Place::Output];
    let operands = [&mut inner.a, &mut inner.b, &mut inner.out];
    for (index, (operand, layout)) in operands.into_iter().zip(layouts).enumerate() {
        let Some((layout, bytes)) = layout else {
            continue;
        };
        let (given, temporary) = (places[index], Place::Temporary(index));
        let (problem, from, to) = match given {
            Place::Output => (
                copy(extents, &layout, operand, true, problem.accumulate),
                temporary,
                given,
            ),
            _ => (
                copy(extents, operand, &layout, false, false),
                given,
                temporary,
            ),
        };
        rewrite.stages.push(RewriteStage {
            problem,
            inputs: vec![from],
            output: to,
            scalars: None,
        });
        (rewrite.temporaries[index], places[index], *operand) =
            (bytes.next_multiple_of(ALIGNMENT), temporary, layout);
    }
    // The last stage applies alpha and beta.
    let last = places[2] == Place::Output;
    inner.accumulate &= last;
    let product = RewriteStage {
        problem: Problem::Contraction(inner).normalized(),
        inputs: places[..2].to_vec(),
        output: places[2],
        scalars: (!last).then_some([Scalar::ONE, Scalar::ZERO]),
    };
    rewrite
        .stages
        .insert(rewrite.stages.len() - usize::from(!last), product);
    (rewrite.stages.len() > 1).then_some(rewrite)
}
