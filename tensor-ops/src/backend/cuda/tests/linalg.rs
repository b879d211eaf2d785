//! The shipped kernels of dense linear algebra, run on the CPU and compared with the host's results.

use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::emulate;
use crate::backend::cuda::generate::Card;
use crate::backend::cuda::linalg::{LinalgScript, LinalgStage};
use crate::backend::reference::decode;
use crate::backend::{Backend, Bytes, BytesMut};
use crate::base::dtype::with_element;
use crate::ir::decomposition::{Decomposition, Kind};
use crate::ir::truncation::Truncation;
use crate::{Complex64, DType, Element, Triangle};

const SOURCES: [&str; 4] = [
    include_str!("../kernels/shipped/chores.cu"),
    include_str!("../kernels/shipped/factor.cu"),
    include_str!("../kernels/shipped/jacobi.cu"),
    include_str!("../kernels/shipped/multiply.cu"),
];

/// Each address has the number of its file in its top byte.
const RELOCATE: &str = "#undef run
namespace host { extern char* memory[32]; }
void run(Task task) {
    const auto place = [](u64& at) { if (at) at = u64(host::memory[at >> 56]) + at % (1ull << 56); };
    for (Matrix* m = &task.a; m <= &task.d; m++) place(m->address), place(m->row_order), place(m->column_order), place(m->exponents);
    place(task.counters), place(task.mailbox);
    unplaced(task);
}";

fn encode(dtype: DType, values: impl Iterator<Item = Complex64>) -> Vec<u8> {
    with_element!(dtype, T => bytemuck::cast_slice(&Vec::from_iter(values.map(T::from_complex))).to_vec())
}

/// Gives the results, and the number of the fault that was reported.
fn emulated(root: &Path, problem: &Decomposition, inputs: &[Vec<u8>]) -> (Vec<Vec<u8>>, u8) {
    let script = LinalgScript::of(problem, &Card::example((9, 0), 2));
    let mut memory = vec![vec![0; script.bytes[0]], vec![0xff; script.bytes[1]]];
    memory.extend_from_slice(inputs);
    let results = problem.results().into_iter();
    memory.extend(results.map(|([m, n], dtype)| vec![0xff; problem.batch * m * n * dtype.size()]));
    memory.push(vec![0; 32]);
    let files = Vec::from_iter((0..=memory.len()).map(|index| (index.to_string(), 256)));
    let starts = Vec::from_iter((1..=memory.len() as u64).map(|file| file << 56));
    for stage in &script.stages {
        let LinalgStage::Launch(ptx, grid, task) = stage else {
            assert!(
                matches!(stage, LinalgStage::Checked),
                "{problem:?} needs cuSOLVER"
            );
            continue;
        };
        let text = SOURCES
            .iter()
            .find(|text| text.contains(&format!("module {}:", ptx.name)));
        let source = format!("#define run unplaced\n{}\n{RELOCATE}", text.unwrap());
        let (folder, task) = (
            root.join(ptx.name),
            task.placed(&starts, starts[starts.len() - 1]),
        );
        fs::create_dir_all(&folder).unwrap();
        let contents = [bytemuck::bytes_of(&task)]
            .into_iter()
            .chain(memory.iter().map(Vec::as_slice));
        for (file, bytes) in files.iter().zip(contents) {
            fs::write(folder.join(&file.0), bytes).unwrap();
        }
        emulate::run(&folder, &emulate::shipped(ptx.name, &source), *grid, &files)
            .unwrap_or_else(|fault| panic!("{}: {fault}\n{problem:?}", ptx.name));
        memory = Vec::from_iter(
            files[1..]
                .iter()
                .map(|file| fs::read(folder.join(&file.0)).unwrap()),
        );
    }
    let fault = memory.pop().unwrap()[0];
    (memory.split_off(2 + inputs.len()), fault)
}

/// Random values, or for a kind that needs it, ones with a heavy diagonal or of falling size.
fn operands(problem: &Decomposition) -> Vec<Vec<u8>> {
    let mut random = StdRng::seed_from_u64(7);
    let operand = |(place, ([m, n], dtype)): (usize, ([usize; 2], DType))| {
        let values = (0..problem.batch * m * n).map(|at| {
            let (row, column) = (at / n % m, at % n);
            let z = Complex64::new(
                random.random_range(-1.0..1.0),
                random.random_range(-1.0..1.0),
            );
            match problem.kind {
                Kind::Square { .. } if place == 1 => Complex64::from(3.0 * at as f64),
                Kind::Square { .. } => z / 6.0,
                Kind::Truncate { .. } => Complex64::from((-0.5_f64).powi(row as i32 / 3)),
                Kind::Cholesky | Kind::Solve { part: Some(_), .. } if row == column => z + 3.0,
                Kind::Cholesky | Kind::Solve { part: Some(_), .. } => z / m as f64,
                _ => z,
            }
        });
        encode(dtype, values)
    };
    problem
        .inputs()
        .into_iter()
        .enumerate()
        .map(operand)
        .collect()
}

fn check(root: &Path, problem: &Decomposition) {
    let inputs = operands(problem);
    let (found, fault) = emulated(root, problem, &inputs);
    assert_eq!(fault, 0, "{problem:?}");
    let mut expected = found.clone();
    let given = Vec::from_iter(inputs.iter().map(|bytes| Bytes::Cpu(bytes, None)));
    let mut outputs = Vec::from_iter(expected.iter_mut().map(|bytes| BytesMut::Cpu(bytes)));
    problem
        .execute(&Backend::Cpu, &given, &mut outputs)
        .unwrap();
    // The phases of singular vectors and eigenvectors are free.
    let free = matches!(problem.kind, Kind::Svd { .. } | Kind::Eigh { .. });
    // So is the order of the rows that LU never chooses.
    let unordered = if problem.kind == Kind::Lu && problem.size[0] > problem.size[1] {
        2
    } else {
        0
    };
    for (place, (_, dtype)) in problem.results().into_iter().enumerate().skip(unordered) {
        for (x, y) in decode(dtype, &found[place])
            .into_iter()
            .zip(decode(dtype, &expected[place]))
        {
            let gap = if free && place > 0 {
                (x.norm() - y.norm()).abs()
            } else {
                (x - y).norm()
            };
            let allowed = (2e-12 + dtype.epsilon()) * (1.0 + y.norm());
            assert!(
                gap <= allowed,
                "result {place} has {x}, not {y}: {problem:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_the_kernels_of_linear_algebra_match_the_host() {
    [[DType::F64, DType::F32], [DType::C128, DType::C64]]
        .into_par_iter()
        .for_each(|[dtype, single]| {
            let root = tempfile::tempdir().unwrap();
            let problem = |kind, batch, size| Decomposition {
                kind,
                dtype,
                batch,
                size,
            };
            let solve = |part| Kind::Solve { columns: 35, part };
            // These have several panels, teams of several warps, and teams of one thread.
            let (square, tall) = ([67, 67], [530, 11]);
            for (kind, batch, size) in [
                (Kind::Qr, 1, tall),
                (Kind::Qr, 2, [37, 70]),
                (Kind::Svd { rank: 40 }, 1, [66, 70]),
                (Kind::Svd { rank: 3 }, 3, [5, 3]),
                (Kind::Svd { rank: 0 }, 1, [1, 1]),
                (
                    Kind::Eigh {
                        rank: 21,
                        by_magnitude: false,
                    },
                    2,
                    [21, 21],
                ),
                (
                    Kind::Eigh {
                        rank: 2,
                        by_magnitude: true,
                    },
                    1,
                    [4, 4],
                ),
                (Kind::Cholesky, 3, square),
                (Kind::Lu, 3, [290, 19]),
                (Kind::Lu, 2, [5, 40]),
                (Kind::Determinant { logarithm: false }, 3, [6, 6]),
                (Kind::Determinant { logarithm: true }, 3, square),
                (solve(None), 3, square),
                (solve(Some(Triangle::Lower)), 1, [20, 20]),
                (solve(Some(Triangle::UnitUpper)), 2, [3, 3]),
                (Kind::Square { to: dtype }, 2, square),
            ] {
                check(root.path(), &problem(kind, batch, size));
            }
            check(
                root.path(),
                &Decomposition {
                    dtype: single,
                    ..problem(Kind::Qr, 2, [9, 4])
                },
            );
            let all = Truncation::NONE;
            for limits in [
                all.max_rank(4),
                all.cutoff(1e-3).renormalize(),
                all.absolute(0.25),
                all.relative(0.1).max_rank(11).keep_multiplets(1e-9),
                all.cutoff(1e-3).keep_multiplets(0.0),
            ] {
                let kind = Kind::Truncate {
                    limits,
                    squares: dtype.is_complex(),
                };
                check(
                    root.path(),
                    &Decomposition {
                        dtype: DType::F64,
                        ..problem(kind, 2, [40, 1])
                    },
                );
            }
            for (kind, value, fault) in [
                (Kind::Svd { rank: 5 }, f64::NAN, 1),
                (Kind::Lu, f64::INFINITY, 1),
                (
                    Kind::Solve {
                        columns: 1,
                        part: None,
                    },
                    0.1,
                    2,
                ),
                (Kind::Cholesky, -1.0, 3),
                (Kind::Qr, 1e308, 5),
                (Kind::Svd { rank: 5 }, 0.0, 0),
            ] {
                let problem = problem(kind, 1, [5, 5]);
                let constant = |([m, n], dtype): ([usize; 2], DType)| {
                    encode(dtype, std::iter::repeat_n(value.into(), m * n))
                };
                let inputs = Vec::from_iter(problem.inputs().into_iter().map(constant));
                assert_eq!(
                    emulated(root.path(), &problem, &inputs).1,
                    fault,
                    "{kind:?}"
                );
            }
        });
}
