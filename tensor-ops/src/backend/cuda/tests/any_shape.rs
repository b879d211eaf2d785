//! The shipped contraction kernel, and the exact-shape kernels that may replace it.

use std::fs;
use std::path::Path;

use num_complex::Complex64;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::{TYPES, emulate, problems};
use crate::backend::cuda::generate::{self, AnyShape, Breadth, Card};
use crate::backend::cuda::{eager, product};
use crate::backend::reference::{Case, decode, encode};
use crate::ir::problem::{Contraction, Problem};
use crate::{DType, Precision};

const KERNEL: &str = include_str!("../kernels/shipped/product.cu");

fn contraction(problem: &Problem) -> &Contraction {
    match problem {
        Problem::Contraction(problem) => problem,
        Problem::MapReduce(_) => unreachable!(),
    }
}

/// Writes the operands and the scalars, the latter in these types, and names the former.
fn prepare(
    folder: &Path,
    problem: &Problem,
    data: &[Vec<u8>],
    scalars: &[Complex64],
    types: &[DType],
) -> Vec<(String, u32)> {
    let mut slots = [0; 128];
    for (index, &dtype) in types.iter().enumerate() {
        slots[16 * index..][..dtype.size()]
            .copy_from_slice(&encode(dtype, &scalars[index..=index]));
    }
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("scalars"), slots).unwrap();
    let operands = problem.modes().1.into_iter().zip(data).enumerate();
    let files = operands.map(|(index, (operand, bytes))| {
        fs::write(folder.join(index.to_string()), bytes).unwrap();
        (index.to_string(), operand.alignment)
    });
    files.collect()
}

/// The output of the shipped kernel. Each module is built once under `root`.
fn run_shipped(
    root: &Path,
    problem: &Problem,
    shape: &AnyShape,
    data: &[Vec<u8>],
    scalars: &[Complex64],
) -> Vec<u8> {
    let (folder, compute) = (
        root.join(shape.module()),
        contraction(problem).out.dtype.compute(),
    );
    let mut files = prepare(&folder, problem, data, scalars, &[compute; 2]);
    files.swap(0, usize::from(shape.swapped));
    files.extend(["partials", "shape", "scalars"].map(|name| (name.to_owned(), 256)));
    let source = emulate::shipped(&shape.module(), KERNEL);
    fs::write(folder.join("partials"), vec![0xff; shape.workspace_bytes()]).unwrap();
    for (grid, argument) in shape.launches() {
        fs::write(folder.join("shape"), bytemuck::bytes_of(&argument)).unwrap();
        emulate::run(&folder, &source, grid, &files)
            .unwrap_or_else(|fault| panic!("{fault}\n{problem:?}"));
    }
    fs::read(folder.join("2")).unwrap()
}

/// Every type on Hopper, and f32 on a card whose f64 is slow.
fn kinds() -> Vec<(DType, Precision, (u32, u32))> {
    let hopper = TYPES.map(|(dtype, precision)| (dtype, precision, (9, 0)));
    [&hopper[..], &[(DType::F32, Precision::Full, (8, 6))]].concat()
}

/// Problems of each kind. `EMULATED_PROBLEMS` sets how many there are.
fn count(usual: usize) -> usize {
    std::env::var("EMULATED_PROBLEMS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_the_shipped_product_matches_a_plain_loop() {
    kinds()
        .into_par_iter()
        .enumerate()
        .for_each(|(seed, (dtype, precision, capability))| {
            let (root, mut random) = (
                tempfile::tempdir().unwrap(),
                StdRng::seed_from_u64(seed as u64),
            );
            let packed = |expression, extents: &[usize]| {
                problems::packed(expression, extents, dtype, precision)
            };
            let mut cases = vec![
                (packed("adc,cbd->ab", &[5, 3, 37, 23]), 40),
                (packed("dab,cd->cba", &[19, 5, 3, 7]), 1),
                (packed("ac,cb->ab", &[3, 2, 300]), 1),
            ];
            cases.extend(
                (0..count(3)).map(|_| (problems::random(&mut random, dtype, precision, 30_000), 4)),
            );
            if dtype == DType::F64 || count(0) > 0 {
                cases.push((packed("ac,cb->ab", &[125, 120, 19]), 1));
            }
            let mut seen = String::new();
            for (problem, multiprocessors) in cases {
                let (Problem::Contraction(inner), card) =
                    (&problem, Card::example(capability, multiprocessors))
                else {
                    continue;
                };
                let Some(shape) = AnyShape::new(inner, &card, usize::MAX) else {
                    continue;
                };
                seen += &shape.summary();
                let formula = generate::as_map_reduce(&problem);
                let case = Case::new(&formula, &mut random);
                let mut data = case.bytes();
                data[2] = run_shipped(root.path(), &problem, &shape, &data, &case.scalars);
                case.check(data.into_iter(), 0.0)
                    .unwrap_or_else(|fault| panic!("{fault}\n{problem:?}\n{shape:?}"));
            }
            assert!(
                seen.contains("split") && (dtype != DType::F64 || seen.contains("64x64")),
                "{seen}"
            );
        });
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_a_replacement_gives_the_shipped_product_s_bits() {
    kinds()
        .into_par_iter()
        .enumerate()
        .for_each(|(seed, (dtype, precision, capability))| {
            let (root, mut random) = (
                tempfile::tempdir().unwrap(),
                StdRng::seed_from_u64(seed as u64),
            );
            let (card, mut compared) = (Card::example(capability, 1), 0);
            while compared < count(1) {
                let problem = problems::random(&mut random, dtype, precision, 30_000);
                let Problem::Contraction(inner) = &problem else {
                    continue;
                };
                let summed = inner
                    .out
                    .strides
                    .iter()
                    .filter(|stride| **stride == 0)
                    .count();
                let Some(shape) =
                    AnyShape::new(inner, &card, 0).filter(|_| summed > 1 || compared % 2 == 1)
                else {
                    continue;
                };
                let candidates = generate::candidates(&problem, &card, Breadth::SameBits);
                let Some(candidate) =
                    candidates.get(random.random_range(0..candidates.len().max(1)))
                else {
                    continue;
                };
                // Every third problem's products underflow.
                let tiny = compared % 3 == 2
                    && dtype.compute().size() / (1 + usize::from(dtype.is_complex())) == 8;
                let mut number = |scale: f64| {
                    Complex64::new(
                        random.random_range(-1.0..1.0),
                        random.random_range(-1.0..1.0),
                    ) * scale
                };
                let scalars = [number(1.0), number(1.0)]
                    .map(|z| decode(dtype.compute(), &encode(dtype.compute(), &[z]))[0]);
                let data = [&inner.a, &inner.b, &inner.out].map(|operand| {
                    let values = (0..operand.span(&inner.extents))
                        .map(|_| number(if tiny { 1e-170 } else { 1.0 }));
                    encode(dtype, &values.collect::<Vec<_>>())
                });
                let (folder, recipe) = (
                    root.path().join("exact"),
                    candidate.tiling.recipe(&problem, &card).unwrap(),
                );
                let [launch] = &recipe.launches[..] else {
                    panic!("a replacement is split");
                };
                let mut files = prepare(&folder, &problem, &data, &scalars, &launch.scalars);
                files.swap(
                    0,
                    usize::from(launch.arguments[0] == generate::Argument::Input(1)),
                );
                files.push(("scalars".to_owned(), 256));
                emulate::run(&folder, &launch.source, launch.grid, &files).unwrap();
                assert!(
                    fs::read(folder.join("2")).unwrap()
                        == run_shipped(root.path(), &problem, &shape, &data, &scalars),
                    "{problem:?}\n{}",
                    launch.source.header
                );
                compared += 1;
            }
        });
}

#[test]
fn every_layout_has_a_module_and_fits_a_small_card() {
    for (dtype, precision, capability) in kinds() {
        for extents in [[2, 2, 2], [19, 19, 2400], [4000, 4000, 500]] {
            let problem = problems::packed("ac,cb->ab", &extents, dtype, precision);
            let shape = AnyShape::new(
                contraction(&problem),
                &Card::example(capability, 132),
                usize::MAX,
            )
            .unwrap();
            assert!(
                product::MODULES
                    .iter()
                    .any(|module| module.name == shape.module())
            );
            assert!(
                shape
                    .launches()
                    .all(|(grid, _)| grid.shared_bytes <= 99 << 10)
            );
        }
    }
}

#[test]
fn only_long_products_that_are_bound_by_arithmetic_go_to_cutensor() {
    let card = Card::example((9, 0), 132);
    for (expression, extents, expected) in [
        ("ac,cb->ab", &[256, 1024, 1280][..], false),
        ("ac,cb->ab", &[5000, 5000, 5000], true),
        ("adb,cd->cba", &[312, 312, 24, 312], false),
    ] {
        let problem = problems::packed(expression, extents, DType::F64, Precision::Full);
        let shape = AnyShape::new(contraction(&problem), &card, usize::MAX).unwrap();
        assert_eq!(
            eager::suits_cutensor(&problem, &shape, &card),
            expected,
            "{extents:?}"
        );
    }
}
