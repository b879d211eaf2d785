//! The shipped kernels for many blocks, run on the CPU and compared with the CPU back end.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::call::{emulated, values};
use crate::DType::{self, *};
use crate::backend::cpu;
use crate::backend::cuda::call::ShippedCall;
use crate::backend::cuda::generate::Card;
use crate::backend::reference::decode;
use crate::ir::grouped::{Grouped, JobList};
use crate::ir::{Program, Workload};

/// Gives the module that ran.
fn check(root: &std::path::Path, work: &Grouped, card: &Card) -> &'static str {
    let sizes = work.lens.iter().map(|len| len * work.dtype.size());
    let mut operands = Vec::from_iter(sizes.map(|bytes| values(work.dtype.real(), bytes, -9..9)));
    let call = ShippedCall::of_grouped(work, card);
    let ([found, _], mut expected) = (emulated(root, &call, &operands), operands.pop().unwrap());
    cpu::grouped::execute(
        work,
        &Vec::from_iter(operands.iter().map(Vec::as_slice)),
        &mut expected,
    );
    let name = call.launches[0].ptx.name;
    assert!(
        decode(work.dtype, &found) == decode(work.dtype, &expected),
        "{name}: {work:?}"
    );
    name
}

/// Two products into blocks that overhang their tiles, with every input contiguous one way or the other.
fn products(dtype: DType, [m, n]: [usize; 2], deep: [bool; 2]) -> Grouped {
    let mut list = JobList::new(2, 1);
    list.matrices = true;
    list.job(0, [[m, n], [n, 1]]);
    for (offset, k) in [(0, 37), (5, 1), (3, 16)] {
        let [a, b] = [(m, deep[0]), (n, deep[1])]
            .map(|(lines, deep)| if deep { [k, 1] } else { [1, lines] });
        list.term([offset; 2], [[a[0], 0], [0, b[0]]], &[[k, a[1], b[1]]]);
    }
    list.job(m * n, [[2, 1], [3, 2]]);
    Grouped::new(list, dtype, &[37 * m, 37 * n], m * n + 6)
}

/// Runs the steps of a program on Hopper.
pub(crate) fn check_steps(root: &std::path::Path, program: &Program) {
    for step in &program.steps {
        if let Workload::Grouped(work) = &step.problem {
            check(root, work, &Card::example((9, 0), 1));
        }
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_the_kernels_for_many_blocks_match_the_cpu() {
    let ran = [F32, F64, C64, C128]
        .into_par_iter()
        .flat_map_iter(|dtype| {
            let (root, hopper, mut ran) = (
                tempfile::tempdir().unwrap(),
                Card::example((9, 0), 1),
                Vec::new(),
            );
            for (size, deep) in [
                ([250, 70], [true, false]),
                ([130, 3], [false, true]),
                ([255, 65], [false, true]),
                ([5, 66], [true, false]),
            ] {
                ran.push(check(root.path(), &products(dtype, size, deep), &hopper));
            }
            ran.push(check(
                root.path(),
                &products(dtype, [70, 66], [true, true]),
                &Card::example((7, 5), 1),
            ));
            ran
        });
    // Without tensor cores, products in double precision are streamed, and those in single have tiles of their own.
    let all = crate::backend::cuda::grouped::MODULES
        .iter()
        .map(|module| module.name)
        .filter(|name| !["grouped_stream_f32", "grouped_stream_c64"].contains(name));
    assert_eq!(BTreeSet::from_par_iter(ran), all.collect());
}
