//! The steps of einsums, on the card's kernels as the CPU runs them.

use std::collections::BTreeSet;

use rayon::prelude::*;

use crate::DType::{self, *};
use crate::Einsum;
use crate::backend::check_steps;
use crate::ir::sectors::{Direction, Leg, Structure, Symmetry};
use crate::ir::{Buffer, Program};
use crate::ops::{Arguments, Call, Op, View};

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
fn sdk_the_steps_for_many_blocks_match_the_cpu() {
    [F32, F64, C64, C128].into_par_iter().for_each(|dtype| {
        let root = tempfile::tempdir().unwrap();
        for expression in [
            "asb->bsa",
            "abac->cb",
            "awsb,wxps->apxb",
            "abcd,dcbe->ea",
            "ab,sp->bpas",
        ] {
            let program = steps(expression, dtype);
            assert!(!program.steps.is_empty());
            check_steps(root.path(), &program);
        }
    });
}
