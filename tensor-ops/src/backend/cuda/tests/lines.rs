//! The shipped kernels that work along an axis, run on the CPU and compared with the CPU back end.

use std::path::Path;

use rayon::prelude::*;

use super::call::{emulated, values};
use crate::DType::{self, *};
use crate::backend::cpu;
use crate::backend::cuda::call::ShippedCall;
use crate::backend::cuda::generate::Card;
use crate::backend::reference::decode;
use crate::ir::lines::{Along, Indexed, Lines, Movement};

fn check_lines(root: &Path, along: Along, dtype: DType, [count, len]: [usize; 2]) {
    let lines = Lines {
        along,
        dtype,
        count,
        len,
    };
    let input = values(
        dtype,
        lines.bytes()[0],
        if along == Along::CumProd { 1..3 } else { -9..9 },
    );
    let mut expected = vec![0xff; lines.bytes()[1]];
    let script = ShippedCall::of_lines(&lines, &Card::example((9, 0), 2));
    let [found, _] = emulated(root, &script, &[input.clone(), expected.clone()]);
    cpu::lines::execute(&lines, &input, &mut expected);
    let tolerance = if !along.normalizes() {
        0.0
    } else if dtype.size() == 2 {
        1e-2
    } else {
        8.0 * dtype.epsilon()
    };
    let [found, expected] = [found, expected].map(|bytes| decode(along.result(dtype), &bytes));
    // The order of a sum changes its last bit, which is an absolute error in a logarithm or a difference.
    let least = if along == Along::Softmax { 0.1 } else { 1.0 };
    for (at, (x, y)) in found.into_iter().zip(expected).enumerate() {
        assert!(
            (x - y).norm() <= tolerance * (y.norm() + least),
            "{x}, not {y}, at {at}: {lines:?}"
        );
    }
}

fn check_indexed(root: &Path) {
    let scatter = |adds| Movement::Scatter {
        adds,
        ordered: true,
    };
    for (movement, dtype, list, varies) in [
        (Movement::Gather, F32, [2, 70, 12], [false, false]),
        (Movement::Gather, U8, [3, 400, 3], [true, true]),
        (scatter(true), C128, [2, 90, 3], [true, false]),
        (scatter(false), I64, [1, 1100, 1], [false, false]),
    ] {
        let (wraps, aligned) = (movement == Movement::Gather, true);
        let problem = Indexed {
            movement,
            dtype,
            list,
            extent: 7,
            varies,
            wraps,
            aligned,
            axis: 1,
        };
        let [indices, list, table] = problem.bytes();
        let [from, to] = if wraps { [table, list] } else { [list, table] }
            .map(|bytes| values(dtype, bytes, 0..50));
        let mut operands = vec![values(I64, indices, if wraps { -7..7 } else { 0..7 }), from];
        if !wraps {
            let (along, len) = (
                Along::Sort {
                    descending: false,
                    indices: true,
                },
                problem.list[1],
            );
            let mut order = vec![0; indices];
            cpu::lines::execute(
                &Lines {
                    along,
                    dtype: I64,
                    count: indices / 8 / len,
                    len,
                },
                &operands[0],
                &mut order,
            );
            operands.push(order);
        }
        let (script, mut expected) = (ShippedCall::of_indexed(&problem), to.clone());
        operands.push(to);
        cpu::indexed::execute(&problem, &operands[0], &operands[1], &mut expected).unwrap();
        assert!(
            emulated(root, &script, &operands) == [expected, vec![0; 32]],
            "{problem:?}"
        );
        operands[0][..8].copy_from_slice(&i64::MIN.to_ne_bytes());
        let [_, mailbox] = emulated(root, &script, &operands);
        assert_eq!(mailbox, bytemuck::bytes_of(&[6, i64::MIN, 7, 1]));
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_the_kernels_along_an_axis_match_the_cpu() {
    [[F32, F16, C64], [F64, F64, I64]]
        .into_par_iter()
        .for_each(|[real, narrow, other]| {
            let root = tempfile::tempdir().unwrap();
            let check = |along, dtype, shape| check_lines(root.path(), along, dtype, shape);
            for shape in [[1, 1], [37, 5], [3, 200], [2, 2051], [2, 17_000]] {
                for along in [
                    Along::Softmax,
                    Along::LogSoftmax,
                    Along::LogSumExp,
                    Along::LayerNorm(0.1.into()),
                    Along::Norm,
                ] {
                    check(along, if shape[1] == 200 { narrow } else { real }, shape);
                }
                check(Along::ArgMax, real, shape);
                check(Along::ArgMin, if other == I64 { I64 } else { real }, shape);
                check(Along::CumSum, real, shape);
                check(Along::CumSum, other, shape);
            }
            check(Along::ArgMax, real, [130, 1100]);
            check(Along::CumProd, other, [9, 100]);
            for (shape, descending) in [([70, 3], true), ([3, 700], false), ([2, 4500], true)] {
                check(
                    Along::Sort {
                        descending,
                        indices: real == F32,
                    },
                    real,
                    shape,
                );
                check(
                    Along::Sort {
                        descending: !descending,
                        indices: real == F64,
                    },
                    I64,
                    shape,
                );
            }
            if real == F32 {
                check_indexed(root.path());
            }
        });
}
