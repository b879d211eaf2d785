//! Problems that are better computed as a few other problems. Nothing here touches a device.

use crate::DType;
use crate::backend::ALIGNMENT;
use crate::base::Scalar;
use crate::ir::problem::{Contraction, MapReduce, Node, Operand, Output, PerMode, Problem};

/// Where an operand of a stage lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Input(usize),
    Output,
    /// One of the three temporaries.
    Temporary(usize),
}

#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub(super) problem: Problem,
    pub(super) inputs: Vec<Place>,
    pub(super) output: Place,
    /// Bytes to skip at the start of each operand.
    pub(super) skip: usize,
    /// Its own scalars, in place of the execution's.
    pub(super) scalars: Option<[Scalar; 2]>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Rewrite {
    pub(super) stages: Vec<Stage>,
    /// The bytes of each, a multiple of [`ALIGNMENT`].
    pub(super) temporaries: [usize; 3],
}

/// `to = from`, times scalar 0 if `scaled`, plus scalar 1 times `to` if `accumulate`.
fn copy(
    extents: &[usize],
    from: &Operand,
    to: &Operand,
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
    MapReduce::copy(extents, from.clone(), to.clone(), factors)
}

/// A plain copy of complex numbers, as copies of their parts. cuTENSOR would multiply each by
/// 1 + 0i, which turns an infinity into NaN and loses the sign of a zero.
pub(super) fn copy_by_parts(problem: &Problem) -> Option<Rewrite> {
    let Problem::MapReduce(MapReduce {
        extents,
        inputs,
        nodes,
        outputs,
        ..
    }) = problem
    else {
        return None;
    };
    let (
        [from],
        [
            Output {
                operand: to,
                value,
                beta: None,
                ..
            },
        ],
    ) = (&inputs[..], &outputs[..])
    else {
        return None;
    };
    let dtype = match (from.dtype, to.dtype) {
        (DType::C64, DType::C64) => DType::F32,
        (DType::C128, DType::C128) => DType::F64,
        _ => return None,
    };
    if nodes[*value].0 != Node::Input(0) || to.strides.contains(&0) {
        return None;
    }
    // Both parts, or the imaginary one negated.
    let stage = |imaginary: bool| {
        let part = |whole: &Operand| Operand {
            dtype,
            strides: whole
                .strides
                .iter()
                .map(|stride| 2 * stride)
                .chain([1])
                .collect(),
            conjugate: false,
            alignment: if imaginary {
                dtype.size() as u32
            } else {
                whole.alignment
            },
        };
        let extents: PerMode<usize> = extents
            .iter()
            .copied()
            .chain([if imaginary { 1 } else { 2 }])
            .collect();
        Stage {
            problem: copy(&extents, &part(from), &part(to), imaginary, false),
            inputs: vec![Place::Input(0)],
            output: Place::Output,
            skip: if imaginary { dtype.size() } else { 0 },
            scalars: Some([Scalar::F32(-1.0), Scalar::ZERO]),
        }
    };
    Some(Rewrite {
        stages: [stage(false)]
            .into_iter()
            .chain(from.conjugate.then(|| stage(true)))
            .collect(),
        ..Rewrite::default()
    })
}

/// A contraction as a plain batched matrix product between permutations, for which cuTENSOR has
/// its best kernels. The inputs get depth as their fast direction and aligned rows; the output is
/// permuted too if `with_output`. `None` if nothing would change, or it is no matrix product.
pub(super) fn through_matrices(problem: &Problem, with_output: bool) -> Option<Rewrite> {
    let Problem::Contraction(
        problem @ Contraction {
            extents, a, b, out, ..
        },
    ) = problem
    else {
        return None;
    };
    let group = |moves: [bool; 3], order: &Operand| {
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
            if a.span(extents) >= b.span(extents) {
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
    let size = out.dtype.size();
    let matrix = |fast: &[usize], slow: &[usize]| {
        let (mut strides, mut elements) = (PerMode::from_elem(0, extents.len()), 1usize);
        for (index, &mode) in fast.iter().chain(slow).chain(&batch).enumerate() {
            elements = elements.next_multiple_of(if index == fast.len() { 16 / size } else { 1 });
            strides[mode] = elements as isize;
            elements = elements
                .checked_mul(extents[mode])
                .filter(|elements| *elements < 1 << 56)?;
        }
        Some((
            Operand {
                dtype: out.dtype,
                strides,
                conjugate: false,
                alignment: ALIGNMENT as u32,
            },
            elements * size,
        ))
    };
    let (mut rewrite, mut inner) = (Rewrite::default(), problem.clone());
    let mut places = [Place::Input(0), Place::Input(1), Place::Output];
    let rows_first = out.strides[rows[0]].unsigned_abs() < out.strides[columns[0]].unsigned_abs();
    let layouts = [
        matrix(&depth, &rows)?,
        matrix(&depth, &columns)?,
        if rows_first {
            matrix(&rows, &columns)?
        } else {
            matrix(&columns, &rows)?
        },
    ];
    for (index, (operand, (layout, bytes))) in [&mut inner.a, &mut inner.b, &mut inner.out]
        .into_iter()
        .zip(layouts)
        .enumerate()
    {
        if (index == 2 && !with_output)
            || (operand.strides == layout.strides && operand.alignment >= 16)
        {
            continue;
        }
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
        rewrite.stages.push(Stage {
            problem,
            inputs: vec![from],
            output: to,
            skip: 0,
            scalars: None,
        });
        (rewrite.temporaries[index], places[index], *operand) =
            (bytes.next_multiple_of(ALIGNMENT), temporary, layout);
    }
    // The last stage applies alpha and beta.
    let last = places[2] == Place::Output;
    inner.accumulate &= last;
    let product = Stage {
        problem: Problem::Contraction(inner).normalized(),
        inputs: places[..2].to_vec(),
        output: places[2],
        skip: 0,
        scalars: (!last).then_some([Scalar::ONE, Scalar::ZERO]),
    };
    rewrite
        .stages
        .insert(rewrite.stages.len() - usize::from(!last), product);
    (rewrite.stages.len() > 1).then_some(rewrite)
}
