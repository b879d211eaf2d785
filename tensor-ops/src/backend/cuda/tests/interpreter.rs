//! The shipped kernels for formulas and for series, run on the CPU.

use std::fs;
use std::path::Path;

use cuda_safe::Grid;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::{TYPES, emulate, problems};
use crate::backend::cuda::generate::{Card, as_map_reduce};
use crate::backend::cuda::interpret::{InterpreterCall, type_code};
use crate::backend::cuda::launch::scalar_slots;
use crate::backend::reference::{self, Case, decode};
use crate::base::Scalar;
use crate::ir::problem::{MapReduce, Problem};
use crate::ir::{Rule, Series};
use crate::{DType, Precision};

/// Adds the addresses of the other files to the program, as the first file says.
const RELOCATE: &str = "#undef run
namespace host { extern char* memory[32]; }
void run(size_t* places, char* program) {
    for (; *places; *places = 0, places += 2) *(size_t*)(program + places[0]) += size_t(host::memory[2 + places[1]]);
    interpret(program);
}";

/// Runs a problem and compares it with the reference. Each build is made once under `root`.
fn check(root: &Path, problem: &MapReduce, card: &Card, tolerance: f64) -> String {
    let script = InterpreterCall::new(problem, card, usize::MAX).unwrap();
    let case = Case::new(problem, &mut StdRng::seed_from_u64(1));
    let mut memory = case.bytes();
    memory.push(vec![0xff; script.workspace_bytes]);
    let alignments = problem
        .operands()
        .map(|operand| operand.alignment)
        .chain([256]);
    let mut files = vec![("places".to_owned(), 256), ("program".to_owned(), 256)];
    files.extend((0..).map(|index: usize| index.to_string()).zip(alignments));
    for launch in &script.launches {
        let (name, text) = (
            launch.build.ptx.name,
            include_str!("../kernels/shipped/formula.cu"),
        );
        let source = emulate::shipped(name, &format!("#define run unused\n{text}\n{RELOCATE}"));
        let places = launch
            .addresses
            .iter()
            .flat_map(|&(at, memory)| [at, memory]);
        let places = Vec::from_iter(places.chain([0]));
        let program = launch.parameter(&vec![0; memory.len()], &case.host_scalars());
        let contents = [bytemuck::cast_slice(&places), &program[..]].into_iter();
        let folder = root.join(name);
        fs::create_dir_all(&folder).unwrap();
        for (file, bytes) in files
            .iter()
            .zip(contents.chain(memory.iter().map(Vec::as_slice)))
        {
            fs::write(folder.join(&file.0), bytes).unwrap();
        }
        emulate::run(&folder, &source, launch.grid, &files)
            .unwrap_or_else(|fault| panic!("{fault}\n{problem:?}"));
        memory = files[2..]
            .iter()
            .map(|file| fs::read(folder.join(&file.0)).unwrap())
            .collect();
    }
    (case.check(memory.into_iter(), tolerance))
        .unwrap_or_else(|fault| panic!("{fault}\n{problem:?}"));
    script.summary
}

/// A contraction without its second operand.
fn sum_of_first(problem: &Problem) -> MapReduce {
    let (extents, operands) = problem.modes();
    let (from, to) = (operands[0].clone(), operands[2].clone());
    as_map_reduce(&MapReduce::copy(extents.into(), from, to, [None, Some(0)])).into_owned()
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_the_interpreter_matches_a_plain_loop() {
    let count = std::env::var("EMULATED_PROBLEMS").map_or(12, |count| count.parse().unwrap());
    let families = [
        &[DType::F32, DType::F16, DType::Bf16][..],
        &[DType::F64, DType::C64, DType::C128],
    ];
    families.into_par_iter().for_each(|types| {
        let (root, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(0));
        let card = Card::example((9, 0), 8);
        for (problem, tolerance) in reference::expressions() {
            if types.contains(&problem.compute) {
                check(root.path(), &problem, &card, tolerance);
            }
        }
        for &dtype in types {
            for (expression, extents) in [
                ("ab,ba->", [301, 260]),
                ("ab,b->a", [3, 40_000]),
                ("ab,a->b", [9_000, 12]),
            ] {
                let problem = problems::packed(expression, &extents, dtype, Precision::Full);
                let summary = check(root.path(), &as_map_reduce(&problem), &card, 0.0);
                assert!(
                    summary.contains("split"),
                    "{expression} in {dtype}: {summary}"
                );
            }
            for (expression, extents) in [
                ("ab,->", &[301, 260][..]),
                ("ab,->", &[33, 777]),
                ("ab,->a", &[5, 8191]),
                ("ab,->a", &[300, 6]),
                ("ab,->b", &[3001, 12]),
                ("ab,->b", &[70, 515]),
                ("abc,->ac", &[9, 70, 64]),
                ("abc,->ac", &[9, 70, 7]),
            ] {
                let problem = problems::packed(expression, extents, dtype, Precision::Full);
                check(root.path(), &sum_of_first(&problem), &card, 0.0);
            }
            for _ in 0..count {
                let points = 1 << random.random_range(4..15);
                let problem = problems::random(&mut random, dtype, Precision::Full, points);
                let card = Card::example((9, 0), random.random_range(1..20));
                check(root.path(), &as_map_reduce(&problem), &card, 0.0);
                check(root.path(), &sum_of_first(&problem), &card, 0.0);
                // A copy from the first input to the first output, with a cast.
                let (extents, operands) = problem.modes();
                let (from, mut to) = (operands[0].clone(), operands[2].clone());
                (to.dtype, to.alignment) = (types[random.random_range(0..3)], to.alignment.max(16));
                let moves = |mode: usize| {
                    if to.strides[mode] == 0 {
                        1
                    } else {
                        extents[mode]
                    }
                };
                let extents = (0..extents.len()).map(moves).collect();
                let copy = MapReduce::copy(extents, from, to, [None; 2]);
                check(root.path(), &as_map_reduce(&copy), &card, 0.0);
            }
        }
    });
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_fp8_is_read_and_written_at_any_alignment() {
    let (root, card) = (tempfile::tempdir().unwrap(), Card::example((9, 0), 2));
    for seed in 0..12 {
        let dtype = [DType::F8E4M3, DType::F8E5M2][seed % 2];
        let problem = problems::random(
            &mut StdRng::seed_from_u64(seed as u64),
            dtype,
            Precision::Full,
            3000,
        );
        check(root.path(), &as_map_reduce(&problem), &card, 0.0);
    }
}

#[test]
fn every_problem_has_a_script_that_fits_a_small_card() {
    let mut card = Card::example((7, 5), 40);
    card.shared_bytes = 64 << 10;
    let random = (0..200).map(|seed| {
        let (random, dtype) = (
            &mut StdRng::seed_from_u64(seed as u64),
            TYPES[seed % TYPES.len()].0,
        );
        problems::random(random, dtype, Precision::Full, 1 << (4 + seed % 30))
    });
    let written = reference::expressions()
        .into_iter()
        .map(|(problem, _)| Problem::MapReduce(problem));
    for problem in random.chain(written) {
        for room in [0, 4096, usize::MAX] {
            let script = InterpreterCall::new(&as_map_reduce(&problem), &card, room).unwrap();
            assert!(script.workspace_bytes <= room);
            assert!(
                script
                    .launches
                    .iter()
                    .all(|launch| launch.grid.shared_bytes <= 64 << 10)
            );
        }
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_the_series_kernel_matches_the_cpu() {
    let (folder, text) = (
        tempfile::tempdir().unwrap(),
        include_str!("../kernels/shipped/series.cu"),
    );
    let (folder, source) = (folder.path(), emulate::shipped("series", text));
    let (runs, scalars) = (3_f64.to_ne_bytes(), [7.0, 9.0, -1.0, 2.0].map(Scalar::F64));
    for rule in [Rule::Uniform, Rule::Normal, Rule::Range] {
        for (dtype, _) in TYPES {
            let (len, alignment) = (
                1001,
                [256, dtype.size() as u32][usize::from(rule == Rule::Range)],
            );
            let mut expected = vec![0_u128; len];
            let expected = &mut bytemuck::cast_slice_mut(&mut expected)[..len * dtype.size()];
            let series = [len as u64, rule as u64, type_code(dtype).into()];
            let slots = scalar_slots(&scalars, &[DType::F64; 4]);
            let contents = [
                &*expected,
                &runs,
                bytemuck::cast_slice(&series),
                bytemuck::cast_slice(&slots),
            ];
            let files = [alignment, 256, 256, 256]
                .into_iter()
                .zip(contents)
                .zip(0..)
                .map(|((alignment, bytes), name)| {
                    fs::write(folder.join(format!("{name}")), bytes).unwrap();
                    (format!("{name}"), alignment)
                });
            emulate::run(folder, &source, Grid::linear(2, 64), &Vec::from_iter(files)).unwrap();
            crate::backend::cpu::series::execute(
                Series { rule, dtype, len },
                Some(&runs),
                expected,
                &scalars,
            );
            let found = decode(dtype, &fs::read(folder.join("0")).unwrap());
            let tolerance = if rule == Rule::Normal && dtype.is_double() {
                5e-15
            } else {
                0.0
            };
            for (found, expected) in found.into_iter().zip(decode(dtype, expected)) {
                assert!(
                    (found - expected).norm() <= tolerance,
                    "{rule:?} in {dtype}: {found} and {expected}"
                );
            }
        }
    }
}
