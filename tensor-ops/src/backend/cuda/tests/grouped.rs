//! The shipped kernels for many blocks, run on the CPU and compared with the CPU back end.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::call::{emulated, values};
use crate::DType::{self, *};
use crate::Einsum;
use crate::backend::cpu;
use crate::backend::cuda::call::ShippedCall;
use crate::backend::cuda::generate::Card;
use crate::backend::reference::decode;
use crate::ir::grouped::{Grouped, JobList};
use crate::ir::sectors::{Direction, Leg, Structure, Symmetry};
use crate::ir::{Buffer, Program, Workload};
use crate::ops::{Arguments, Call, Op, View};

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

fn steps(expression: &str, dtype: DType) -> Program {
    let leg = |label: char, is_dual: bool| {
        let extents = if label < 'm' { [9, 14, 1] } else { [1, 2, 0] };
        let leg = Leg::new(Symmetry::U1, Direction::Out, (-1..).zip(extents)).unwrap();
        if is_dual { leg.dual() } else { leg }
    };
    let (mut seen, terms) = (
        BTreeSet::new(),
        expression.split("->").next().unwrap().split(','),
    );
    let legs = terms.map(|term| {
        term.chars()
            .map(|label| leg(label, !seen.insert(label)))
            .collect()
    });
    let operands =
        Vec::from_iter(legs.map(|legs| Structure::new(Symmetry::U1, legs, (-1).into()).unwrap()));
    let inputs = operands
        .iter()
        .zip(0..)
        .map(|(own, at)| View::packed(Buffer::Input(at), &[own.len()], dtype).unwrap());
    let arguments = Arguments::new(inputs.collect(), Vec::new(), Vec::new());
    let (mut call, mut program) = (
        Call {
            op: Op::contract_blocks(Einsum::new(expression).unwrap(), operands),
            arguments,
        },
        Program::default(),
    );
    call.arguments.outputs = call.infer().unwrap();
    call.lower(&mut program).unwrap();
    program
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
            for expression in [
                "asb->bsa",
                "abac->cb",
                "awsb,wxps->apxb",
                "abcd,dcbe->ea",
                "ab,sp->bpas",
            ] {
                for step in steps(expression, dtype).steps {
                    if let Workload::Grouped(work) = &step.problem {
                        ran.push(check(root.path(), work, &hopper));
                    }
                }
            }
            ran
        });
    let all = crate::backend::cuda::grouped::MODULES
        .iter()
        .map(|module| module.name);
    assert_eq!(BTreeSet::from_par_iter(ran), all.collect());
}
