//! Tests of the kernel generator that need no GPU.

mod any_shape;
mod call;
pub(super) mod emulate;
mod exit;
pub(super) mod grouped;
mod interpreter;
#[cfg(feature = "linalg")]
mod linalg;
mod lines;
mod problems;
mod realign;
mod rows;
mod warpgroups;

use std::collections::BTreeSet;

use cuda_safe::Compiler;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;

use super::choose::{Choice, predicted};
use super::compile::compile;
use super::generate::{self, Breadth, Card, KernelSource, Recipe};
use crate::backend::reference;
use crate::ir::problem::Problem;
use crate::{DType, Precision};

const TYPES: [(DType, Precision); 8] = [
    (DType::F16, Precision::Full),
    (DType::Bf16, Precision::Full),
    (DType::F32, Precision::Full),
    (DType::F32, Precision::Tf32),
    (DType::F64, Precision::Full),
    (DType::C64, Precision::Full),
    (DType::C64, Precision::Tf32),
    (DType::C128, Precision::Full),
];

fn recipes(problem: &Problem, card: &Card, breadth: Breadth) -> impl Iterator<Item = Recipe> {
    let candidates = generate::candidates(problem, card, breadth).into_iter();
    candidates.filter_map(|candidate| candidate.tiling.recipe(problem, card))
}

/// The flags of a recipe that select code within the kernels.
fn features(recipe: &Recipe) -> BTreeSet<String> {
    let KernelSource { file, header } = &recipe.launches[0].source;
    let flags = header
        .lines()
        .map(str::trim)
        .filter(|line| line.contains(" bool ") || line.contains("TENSOR_CORES"));
    flags
        .map(|flag| format!("{file}: {flag}"))
        .chain([format!("{file}: {} launches", recipe.launches.len())])
        .collect()
}

#[test]
#[ignore = "needs cargo xtask sdk"]
fn sdk_every_family_compiles_for_every_type() {
    let compiler = Compiler::load().unwrap();
    for (index, (dtype, precision)) in TYPES.into_iter().enumerate() {
        // Ampere has other instructions for f64 and TF32.
        for capability in [(8, 0), (9, 0)]
            .into_iter()
            .filter(|capability| dtype.size() > 2 || *capability == [(8, 0), (9, 0)][index])
        {
            let card = Card::example(capability, 132);
            let family = |expression: &str, extents: &[usize], wanted: &dyn Fn(&str) -> bool| {
                let problem = problems::packed(expression, extents, dtype, precision);
                let recipe =
                    recipes(&problem, &card, Breadth::Many).find(|recipe| wanted(&recipe.summary));
                recipe.map(|recipe| recipe.launches[0].source.clone())
            };
            let mut sources = vec![family("ac,cb->ab", &[509, 256, 128], &|summary| {
                summary.contains("tensor cores")
            })];
            if capability == (9, 0) || dtype.size() == 2 {
                sources.extend([
                    family("cab,cbd->cad", &[4, 4, 99_991, 4], &|summary| {
                        summary.contains("batched")
                    }),
                    family("ab,ba->ab", &[1001, 512], &|summary| {
                        summary.contains("element-wise")
                    }),
                    family("ab,ba->", &[1001, 4096], &|summary| {
                        summary.contains("reduction split")
                    }),
                    Some(KernelSource::compare(dtype)),
                ]);
            }
            for (family, source) in sources.into_iter().enumerate() {
                let source = source.unwrap_or_else(|| {
                    panic!("family {family} is not offered for {dtype} on {capability:?}")
                });
                let cubin = compile(compiler, &source, capability)
                    .unwrap_or_else(|error| panic!("{error}\n{}", source.header));
                assert!(cubin.as_bytes().starts_with(b"\x7fELF"));
            }
        }
    }
}

/// Each problem runs the recipe that shows the most flags not yet seen with its type.
/// `EMULATED_PROBLEMS` sets how many there are.
#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_emulated_kernels_match_a_plain_loop() {
    let count = std::env::var("EMULATED_PROBLEMS").map_or(48, |count| count.parse().unwrap());
    let seen = parking_lot::Mutex::new(TYPES.map(|_| BTreeSet::new()));
    let check = |seed: usize| {
        let mut random = StdRng::seed_from_u64(seed as u64);
        let (dtype, precision) = TYPES[seed % TYPES.len()];
        let problem = problems::random(&mut random, dtype, precision, 400_000);
        let card = Card::example((9, 0), random.random_range(1..4));
        let recipe = {
            let seen = &mut seen.lock()[seed % TYPES.len()];
            let novelty = |recipe: &Recipe| {
                (
                    features(recipe).difference(seen).count(),
                    random.random::<u8>(),
                )
            };
            let recipe = recipes(&problem, &card, Breadth::Best)
                .max_by_key(novelty)
                .unwrap();
            seen.extend(features(&recipe));
            recipe
        };
        emulate::check(&problem, &recipe, &mut random, 0.0).map_err(|fault| {
            format!(
                "seed {seed}: {fault}\n{problem:?}\n{}",
                recipe.launches[0].source.header
            )
        })
    };
    let faults: Vec<_> = (0..count)
        .into_par_iter()
        .filter_map(|seed| check(seed).err())
        .collect();
    assert!(
        faults.is_empty(),
        "{} failed, first {}",
        faults.len(),
        faults[0]
    );
}

#[test]
#[ignore = "needs cargo xtask sdk and a C++ compiler"]
fn sdk_every_function_and_reduction_compiles_and_matches_the_reference() {
    let (compiler, card) = (Compiler::load().unwrap(), Card::example((9, 0), 1));
    reference::expressions()
        .into_par_iter()
        .for_each(|(problem, tolerance)| {
            let problem = Problem::MapReduce(problem);
            let recipe = recipes(&problem, &card, Breadth::Best)
                .max_by_key(|recipe| recipe.launches.len())
                .unwrap();
            for launch in &recipe.launches {
                compile(compiler, &launch.source, (9, 0)).unwrap_or_else(|error| panic!("{error}"));
            }
            emulate::check(&problem, &recipe, &mut StdRng::seed_from_u64(0), tolerance)
                .unwrap_or_else(|fault| panic!("{fault}\n{problem:?}"));
        });
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_a_long_sum_is_added_in_blocks() {
    for dtype in [DType::F32, DType::C128] {
        let problem = problems::packed("ac,bc->ab", &[16, 9, 11_000], dtype, Precision::Full);
        let card = Card::example(if dtype == DType::F32 { (8, 6) } else { (9, 0) }, 1);
        let in_blocks = |recipe: &Recipe| {
            recipe.launches[0]
                .source
                .header
                .contains("IN_BLOCKS = true")
        };
        let recipe = recipes(&problem, &card, Breadth::Many)
            .find(in_blocks)
            .unwrap();
        emulate::check(&problem, &recipe, &mut StdRng::seed_from_u64(0), 0.0).unwrap();
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sdk_a_reduction_of_many_steps_matches_a_plain_loop() {
    for expression in ["ab,ba->", "ab,b->a"] {
        let problem = problems::packed(expression, &[9, 40_003], DType::F32, Precision::Full);
        let recipe = recipes(&problem, &Card::example((9, 0), 1), Breadth::Many)
            .find(|recipe| recipe.summary == "reduction")
            .unwrap();
        emulate::check(&problem, &recipe, &mut StdRng::seed_from_u64(0), 0.0).unwrap();
    }
}

#[test]
fn only_memory_bound_tiles_pass_through_the_first_cache() {
    let is_cached = |expression, extents: &[usize]| {
        let problem = problems::packed(expression, extents, DType::C64, Precision::Full);
        let recipe = recipes(&problem, &Card::example((9, 0), 132), Breadth::Best)
            .find(|recipe| recipe.summary.starts_with("tiles"))
            .unwrap();
        recipe.launches[0].source.header.contains("CACHED = true")
    };
    assert!(is_cached(
        "fgbd,abcde->afcge",
        &[32, 2, 1 << 19, 2, 2, 2, 2]
    ));
    assert!(!is_cached("ac,cb->ab", &[4096; 3]));
}

#[test]
fn every_problem_has_a_recipe_that_fits_the_card() {
    for seed in 0..64 {
        let (dtype, precision) = TYPES[seed % TYPES.len()];
        let problem = problems::random(
            &mut StdRng::seed_from_u64(seed as u64),
            dtype,
            precision,
            1 << (4 + seed % 16),
        );
        let recipes: Vec<_> = recipes(
            &problem,
            &Card::example([(8, 6), (9, 0)][seed / 8 % 2], 132),
            Breadth::Best,
        )
        .collect();
        assert!(!recipes.is_empty(), "{problem:?}");
        for grid in recipes
            .iter()
            .flat_map(|recipe| &recipe.launches)
            .map(|launch| launch.grid)
        {
            assert!(
                grid.blocks[0] > 0
                    && grid.threads[0] % 32 == 0
                    && grid.threads[0] <= 512
                    && grid.shared_bytes <= 227 << 10
            );
        }
    }
}

#[test]
fn offsets_widen_before_they_could_overflow() {
    for (rows, offset) in [(1 << 16, "int"), (1 << 26, "long long")] {
        let problem = problems::packed("ac,cb->ab", &[rows, 24, 40], DType::F16, Precision::Full);
        for recipe in recipes(&problem, &Card::example((9, 0), 132), Breadth::Best) {
            assert!(
                recipe.launches[0]
                    .source
                    .header
                    .contains(&format!("using Offset = {offset};"))
            );
        }
    }
}

#[test]
fn full_precision_never_gets_tf32() {
    let problem = problems::packed("ac,cb->ab", &[512, 512, 512], DType::F32, Precision::Full);
    let on_tensor_cores: Vec<_> = recipes(&problem, &Card::example((9, 0), 132), Breadth::Many)
        .filter(|recipe| recipe.summary.contains("tensor"))
        .collect();
    assert!(!on_tensor_cores.is_empty());
    assert!(on_tensor_cores.iter().all(|recipe| {
        recipe.launches[0]
            .source
            .header
            .contains("using Sum = double;")
    }));
}

#[test]
fn a_large_aligned_product_in_a_wide_type_is_not_packed_untuned() {
    for dtype in [DType::F32, DType::F64, DType::C64] {
        let problem = problems::packed("fbea,ecfd->dcba", &[72; 6], dtype, Precision::Full);
        let choice = predicted(&Card::example((9, 0), 132), &problem);
        assert!(
            matches!(choice, None | Some(Choice::Generated(_))),
            "{dtype}: {choice:?}"
        );
    }
}
