//! The shipped kernel for compressed rows, run on the CPU and compared with the CPU back end.

use bytemuck::cast_slice;
use rayon::prelude::*;

use super::call::{emulated, values};
use crate::DType::{self, *};
use crate::backend::cpu;
use crate::backend::cuda::call::ShippedCall;
use crate::backend::cuda::generate::Card;
use crate::backend::reference::decode;
use crate::ir::rows::{Relaxation, RowTask, RowWork};

/// The offsets and the columns of a square pattern with an empty first row and a full second one.
fn pattern(order: usize, spacing: usize) -> [Vec<u8>; 2] {
    let (mut offsets, mut columns) = (vec![0_i64], Vec::new());
    for row in 0..order {
        columns.extend((0..order as i32).filter(|&column| {
            row == 1 || (row > 0 && (3 * row + column as usize).is_multiple_of(spacing))
        }));
        offsets.push(columns.len() as i64);
    }
    [cast_slice(&offsets).to_vec(), cast_slice(&columns).to_vec()]
}

fn check_all(dtype: DType, order: usize, spacing: usize) {
    let (root, indices) = (tempfile::tempdir().unwrap(), pattern(order, spacing));
    let (entries, random) = (indices[1].len() / 4, |dtype: DType, len: usize| {
        values(dtype.real(), len * dtype.size(), -9..9)
    });
    // Compares the last output, and gives it.
    let check = |task, entries, inputs: &[&Vec<u8>], outputs: &[(DType, usize)]| {
        let mut expected = Vec::from_iter(outputs.iter().map(|&(dtype, len)| random(dtype, len)));
        let operands = Vec::from_iter(inputs.iter().copied().chain(&expected).cloned());
        let work = RowWork {
            task,
            dtype,
            rows: order,
            entries,
            bytes: operands.iter().map(Vec::len).collect(),
        };
        let [found, _] = emulated(
            root.path(),
            &ShippedCall::of_rows(&work, &Card::example((9, 0), 1)),
            &operands,
        );
        let inputs = Vec::from_iter(inputs.iter().map(|own| own.as_slice()));
        cpu::rows::execute(
            &work,
            &inputs,
            &mut Vec::from_iter(expected.iter_mut().map(Vec::as_mut_slice)),
        )
        .unwrap();
        let last = outputs[outputs.len() - 1].0;
        assert!(
            decode(last, &found) == decode(last, &expected[outputs.len() - 1]),
            "{work:?}"
        );
        found
    };
    let ([offsets, columns], weights) = (&indices, random(dtype, entries));
    for (width, factors, weighted) in [
        (1, [2.0, -1.0, 3.0, 0.5], true),
        (5, [0.0, 0.0, 0.0, 1.0], false),
        (2, [0.0, 0.0, 2.0, 0.0], true),
    ] {
        let (x, d) = (random(dtype, order * width), random(dtype, order));
        let task = RowTask::Relax(Relaxation {
            width,
            factors: factors.map(Into::into),
            weighted,
            scaled: weighted,
        });
        check(
            task,
            entries,
            &[offsets, columns, &weights, &x, &x, &d],
            &[(dtype, order * width)],
        );
    }
    check(
        RowTask::Spread,
        entries,
        &[offsets, columns, &random(I64, order)],
        &[(I64, order)],
    );
    check(
        RowTask::Rank { step: 7 },
        order + 1,
        &[offsets],
        &[(I64, order)],
    );
    let counts = check(
        RowTask::Count { columns: order },
        entries,
        &[offsets, columns, offsets, columns],
        &[(I64, order)],
    );
    let mut ends = vec![0];
    decode(I64, &counts)
        .iter()
        .for_each(|count| ends.push(ends[ends.len() - 1] + count.re as i64));
    let (len, ends) = (ends[order] as usize, cast_slice(&ends).to_vec());
    let inputs = [
        offsets, columns, offsets, columns, &weights, &weights, &ends,
    ];
    check(
        RowTask::Multiply {
            columns: order,
            entries: len,
        },
        entries,
        &inputs,
        &[(I32, len), (dtype, len)],
    );
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_the_kernel_for_compressed_rows_matches_the_cpu() {
    let cases = [(F64, 300, 47), (F32, 41, 1), (C64, 2, 1), (C128, 70, 5)];
    cases
        .into_par_iter()
        .for_each(|(dtype, order, spacing)| check_all(dtype, order, spacing));
}
