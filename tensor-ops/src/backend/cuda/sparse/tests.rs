//! The sparse kernels, run on the CPU against the CPU back end, and compiled by NVRTC.

use std::fs;

use cuda_safe::Compiler;
use num_complex::Complex64;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::recipe::{Parameter, Popular, SparseRecipe, SparseTiling, tilings};
use crate::DType;
use crate::backend::cpu;
use crate::backend::cuda::compile::compile;
use crate::backend::cuda::generate::Card;
use crate::backend::cuda::launch::scalar_slots;
use crate::backend::cuda::tests::emulate::run;
use crate::backend::reference::{decode, encode};
use crate::ir::pattern::with_csr;
use crate::ir::{Pattern, Sparse, SparseOp, Values};

/// Rows that are empty, short, longer than a warp, longer than a task, and cut into pieces.
fn uneven([rows, columns]: [usize; 2], random: &mut StdRng) -> Pattern {
    Pattern::from_rows([rows, columns], rows * columns, |row| {
        let len = match row {
            3 => columns,
            5 => columns * 2 / 3,
            7 => 100,
            9 | 10 => 40,
            20..90 => random.random_range(0..8) / 6,
            _ => random.random_range(0..9),
        };
        let mut chosen = rand::seq::index::sample(random, columns, len.min(columns)).into_vec();
        chosen.sort_unstable();
        chosen
    })
    .unwrap()
}

/// Bands that repeat, broken now and then by empty rows, a long row, and one that is cut into pieces.
fn banded(rows: usize) -> Pattern {
    Pattern::from_rows([rows, rows + 1500], 30 * rows, |row| match row % 200 {
        100..140 => vec![],
        150 => (row..row + 150).collect(),
        151 => (row..row + 1100).step_by(2).collect(),
        // Its columns start before those of the row above.
        odd if odd % 2 == 1 => vec![row - 1, row + 40],
        _ => vec![row + 5, row + 6, row + 9],
    })
    .unwrap()
}

/// A problem for each kernel and each of its paths.
fn problems(random: &mut StdRng) -> Vec<Sparse> {
    let (pattern, square) = (uneven([150, 600], random), uneven([600, 400], random));
    let (product, factors) = (SparseOp::product, [pattern.clone(), square.clone()]);
    let cases = [
        (product(1, Values::Stored, true), DType::F64, true),
        (product(1, Values::Ones, false), DType::C64, false),
        (product(1, Values::Stored, true), DType::F32, true),
        (product(1, Values::Ones, false), DType::F16, true),
        (product(32, Values::Stored, false), DType::F64, true),
        (product(3, Values::Stored, true), DType::C128, true),
        (product(35, Values::Ones, true), DType::F32, false),
        (product(8, Values::Stored, true), DType::F16, true),
        (SparseOp::Sample { depth: 12 }, DType::F32, true),
        (SparseOp::Sample { depth: 1 }, DType::C128, true),
        (SparseOp::Multiply { factors }, DType::C64, true),
    ];
    let problem = |(operation, dtype, aligned)| Sparse {
        pattern: match operation {
            SparseOp::Multiply { .. } => pattern.product(&square, None).unwrap(),
            _ => pattern.clone(),
        },
        operation,
        dtype,
        aligned,
        deterministic: false,
    };
    let mut problems = Vec::from(cases.map(problem));
    let pattern = banded(2400);
    problems.extend([0, 1].map(|like| Sparse {
        pattern: pattern.clone(),
        ..problems[like].clone()
    }));
    problems
}

/// The first tiling, with streaming or a sweep for some, and popular columns or motifs for the SpMVs.
fn recipe(problem: &Sparse) -> SparseRecipe {
    let first = tilings(problem, &Card::example((9, 0), 132), true)[0];
    let columns = match (&problem.operation, problem.dtype) {
        (SparseOp::Product { width: 1, .. }, DType::F32) => Some(96),
        (SparseOp::Product { width: 1, .. }, DType::F16) => Some(608),
        _ => None,
    };
    let popular = columns.map(|columns| Popular {
        columns,
        warps: 3,
        blocks: 2,
    });
    let stream = problem.dtype.size() != 4;
    let is_spmv = matches!(problem.operation, SparseOp::Product { width: 1, .. });
    let tiling = SparseTiling {
        stream,
        popular,
        motifs: is_spmv && popular.is_none(),
        sweep: !is_spmv && problem.dtype.size() >= 8,
        any_width: !is_spmv && problem.dtype.size() < 8,
        ..first
    };
    let recipe = tiling.recipe(problem).unwrap();
    let is_banded = problem.pattern.shape()[0] == 2400;
    assert_eq!(recipe.summary.contains("motifs"), is_banded, "{problem:?}");
    recipe
}

/// The data are small integers, so every sum is exact.
fn emulate(problem: &Sparse, random: &mut StdRng) -> Result<(), String> {
    let (folder, dtype, recipe) = (tempfile::tempdir().unwrap(), problem.dtype, recipe(problem));
    let mut number = || {
        let [re, im] =
            [1, i32::from(dtype.is_complex())].map(|most| random.random_range(-most..=most));
        Complex64::new(re.into(), im.into())
    };
    let scalars = [number() + 2.0, number() + 2.0].map(crate::base::Scalar::of);
    let slots = scalar_slots(&scalars, &[problem.dtype.compute(); 2]);
    let mut array = |len| encode(dtype, &(0..len).map(|_| number()).collect::<Vec<_>>());
    let (inputs, output) = problem.lengths();
    let inputs: Vec<Vec<u8>> = inputs.into_iter().map(&mut array).collect();
    let mut expected = array(output);

    let alignment = if problem.aligned { 256 } else { dtype.size() } as u32;
    let file = |name: &str, bytes: &[u8], alignment| {
        fs::write(folder.path().join(name), bytes).unwrap();
        (name.to_owned(), alignment)
    };
    let out = file("out", &expected, alignment);
    let partials = file("partials", &vec![0xff; recipe.workspace_bytes], 256);
    for launch in &recipe.launches {
        let files = |argument: &Parameter| match *argument {
            Parameter::Tasks => vec![
                file("tasks", &launch.tasks, 256),
                file("count", &launch.count.to_le_bytes(), 256),
            ],
            Parameter::Pattern(index) => {
                with_csr!(recipe.patterns[index], offsets, columns => vec![
                    file(&format!("offsets{index}"), bytemuck::cast_slice(offsets), 256),
                    file(&format!("columns{index}"), bytemuck::cast_slice(columns), 256),
                ])
            }
            Parameter::Input(at) => vec![file(&format!("input{at}"), &inputs[at], alignment)],
            Parameter::Output => vec![out.clone()],
            Parameter::Partials => vec![partials.clone()],
            Parameter::Width(width) => vec![file("width", &width.to_le_bytes(), 256)],
            Parameter::Scalars => vec![file("scalars", bytemuck::cast_slice(&slots), 256)],
        };
        let files: Vec<_> = launch.arguments.iter().flat_map(files).collect();
        run(folder.path(), &launch.source, launch.grid, &files)?;
    }
    let inputs: Vec<&[u8]> = inputs.iter().map(Vec::as_slice).collect();
    cpu::sparse::execute(problem, &inputs, &mut expected, &scalars);
    let actual = decode(dtype, &fs::read(folder.path().join("out")).unwrap());
    let expected = decode(dtype, &expected);
    for (at, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        if actual != expected {
            return Err(format!("element {at} is {actual}, not {expected}"));
        }
    }
    Ok(())
}

#[test]
fn emulated_kernels_agree_with_the_cpu() {
    let problems = problems(&mut StdRng::seed_from_u64(1));
    let check = |problem| {
        let outcome = emulate(problem, &mut StdRng::seed_from_u64(2));
        outcome.err().map(|error| format!("{problem:?}: {error}"))
    };
    let failures: Vec<String> = problems.par_iter().filter_map(check).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs cargo xtask sdk"]
fn sdk_sparse_kernels_compile_for_both_index_widths() {
    let compiler = Compiler::load().unwrap();
    for (index, problem) in problems(&mut StdRng::seed_from_u64(1)).iter().enumerate() {
        for mut launch in recipe(problem).launches {
            if index % 2 == 1 {
                launch.source.header = launch.source.header.replace("= int;", "= long long;");
            }
            if let Err(error) = compile(compiler, &launch.source, (9, 0)) {
                panic!("{problem:?}: {error}");
            }
        }
    }
}
