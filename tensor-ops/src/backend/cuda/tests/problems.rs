//! Problems for the generator's tests.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::ir::problem::{Contraction, MapReduce, Node, Operand, Output, PerMode, Problem};
use crate::{BinaryOp, DType, Precision, Reduction};

/// A contraction of packed row-major tensors. The extents are those of `a`, `b`, and so on.
pub(super) fn packed(
    expression: &str,
    extents: &[usize],
    dtype: DType,
    precision: Precision,
) -> Problem {
    let operand = |term: &str| {
        let (mut strides, mut stride) = (PerMode::from_elem(0, extents.len()), 1);
        for mode in term.bytes().rev().map(|label| usize::from(label - b'a')) {
            strides[mode] = stride;
            stride *= extents[mode] as isize;
        }
        Operand {
            dtype,
            strides,
            conjugate: false,
            alignment: 256,
        }
    };
    let terms: Vec<_> = expression
        .split("->")
        .flat_map(|side| side.split(','))
        .map(operand)
        .collect();
    let [a, b, out] = terms.try_into().unwrap();
    Problem::Contraction(Contraction {
        extents: extents.into(),
        a,
        b,
        out,
        precision,
        accumulate: false,
    })
    .normalized()
}

/// A problem of at most `points` points. Half are tidy enough for vectors; the rest have odd
/// extents, gaps, reversals and poor alignment.
pub(super) fn random(
    random: &mut StdRng,
    dtype: DType,
    precision: Precision,
    points: usize,
) -> Problem {
    let (tidy, product) = (random.random_bool(0.5), random.random_bool(0.7));
    // Which of `a`, `b` and the output move along each mode, as bits.
    let mut roles: Vec<u8> = if product {
        vec![0b101, 0b110, 0b011]
    } else {
        Vec::new()
    };
    let extra = [
        0b101, 0b110, 0b011, 0b101, 0b110, 0b011, 0b111, 0b111, 0b001, 0b100,
    ];
    roles.extend((0..random.random_range(0..5)).map(|_| extra.choose(random).unwrap()));
    let lengths: &[usize] = if tidy {
        &[2, 4, 8, 16, 24, 40, 64, 72, 200]
    } else {
        &[2, 3, 5, 7, 12, 17, 31, 33, 67, 131]
    };
    let mut extents: PerMode<usize> = roles
        .iter()
        .map(|_| *lengths.choose(random).unwrap())
        .collect();
    while extents.iter().product::<usize>() > points.max(1 << roles.len()) {
        let extent = random.random_range(0..extents.len());
        extents[extent] = *lengths
            .iter()
            .rev()
            .find(|length| **length < extents[extent])
            .unwrap_or(&2);
    }
    let mut operand = |mask: u8, input: bool| {
        let mut modes: Vec<_> = (0..roles.len())
            .filter(|&mode| roles[mode] & mask != 0)
            .collect();
        modes.shuffle(random);
        let (mut strides, mut stride) = (PerMode::from_elem(0, roles.len()), 1);
        for mode in modes {
            stride += isize::from(!tidy && random.random_bool(0.15));
            strides[mode] = if !tidy && random.random_bool(0.15) {
                -stride
            } else {
                stride
            };
            stride *= extents[mode] as isize;
        }
        let alignment = if tidy {
            256
        } else {
            (dtype.size() as u32) << random.random_range(0..3)
        };
        Operand {
            dtype,
            strides,
            conjugate: input && dtype.is_complex() && random.random(),
            alignment,
        }
    };
    let (a, b, out, everywhere) = (
        operand(1, true),
        operand(2, true),
        operand(4, false),
        operand(7, false),
    );
    let accumulate = random.random_bool(0.4);
    if product || random.random() {
        return Problem::Contraction(Contraction {
            extents,
            a,
            b,
            out,
            precision,
            accumulate,
        })
        .normalized();
    }
    let nodes = [
        Node::Input(0),
        Node::Input(1),
        Node::Scalar(0),
        Node::Binary(BinaryOp::Multiply, 2, 0),
        Node::Binary(BinaryOp::Multiply, 0, 1),
    ];
    let outputs = vec![
        Output {
            operand: everywhere,
            value: 3,
            beta: accumulate.then_some(1),
            reduction: Reduction::Sum,
        },
        Output {
            operand: out,
            value: 4,
            beta: (!accumulate).then_some(1),
            reduction: Reduction::Sum,
        },
    ];
    Problem::MapReduce(MapReduce {
        extents,
        inputs: vec![a, b],
        nodes: nodes.map(|node| (node, dtype.compute())).into(),
        outputs,
        compute: dtype.compute(),
    })
    .normalized()
}
