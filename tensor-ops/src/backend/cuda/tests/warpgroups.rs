//! The product on warpgroups, in each of its forms.

use std::collections::BTreeSet;

use cuda_safe::Compiler;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rayon::prelude::*;

use super::{compile, emulate, features, problems};
use crate::DType::{self, *};
use crate::Precision;
use crate::backend::cuda::choose::predicted;
use crate::backend::cuda::generate::{Card, Recipe, warpgroup_candidates};
use crate::backend::cuda::rewrite::through_matrices;
use crate::ir::problem::Problem;

fn recipes(problem: &Problem, multiprocessors: usize) -> Vec<Recipe> {
    let (Problem::Contraction(product), card) = (problem, Card::example((9, 0), multiprocessors))
    else {
        return Vec::new();
    };
    let candidates = warpgroup_candidates(product, &card).into_iter();
    Vec::from_iter(candidates.map(|own| own.tiling.recipe(problem, &card).unwrap()))
}

/// An expression, its extents, the type of its factors, and words of the recipe's summary.
const FORMS: [(&str, &[usize], DType, &str); 12] = [
    ("ac,bc->ab", &[130, 32, 400], F8E4M3, "in pairs"),
    ("ac,bc->ba", &[70, 20, 144], F8E5M2, "warpgroups"),
    ("ac,bc->ab", &[300, 24, 328], Bf16, "in pairs"),
    ("ca,cb->ba", &[136, 72, 40], F16, "in pairs"),
    ("dac,bc->bda", &[67, 21, 72, 9], Bf16, "resident"),
    ("cda,dbc->ab", &[40, 24, 72, 12], F16, "split"),
    ("eadc,ebc->dbea", &[33, 10, 8, 2, 3], Bf16, "warpgroups"),
    ("ac,bc->ba", &[132, 40, 100], F32, "warpgroups"),
    ("ac,bc->ab", &[9, 12, 612], F32, "split"),
    ("dca,bc->dba", &[76, 20, 44, 3], F32, "resident"),
    ("ca,bc->ab", &[140, 48, 72], F32, "in pairs"),
    ("ac,bc->ab", &[64, 264, 16], Bf16, "warpgroups"),
];

#[test]
#[ignore = "needs cargo xtask sdk and a C++ compiler"]
fn sdk_each_form_compiles_and_matches_a_plain_loop() {
    let (compiler, seen) = (
        Compiler::load().unwrap(),
        parking_lot::Mutex::new(BTreeSet::new()),
    );
    FORMS
        .into_par_iter()
        .enumerate()
        .for_each(|(index, (expression, extents, dtype, words))| {
            let mut problem = problems::packed(expression, extents, dtype, Precision::Tf32);
            if let Problem::Contraction(product) = &mut problem {
                product.accumulate = index % 3 == 0;
                if dtype.is_fp8() {
                    (product.b.dtype, product.out.dtype) = (F8E4M3, [F32, Bf16][index]);
                }
            }
            let found = recipes(&problem, if words == "split" { 6 } else { 2 })
                .into_iter()
                .find(|own| own.summary.contains(words));
            let recipe =
                found.unwrap_or_else(|| panic!("{expression} has no recipe with {words:?}"));
            let source = &recipe.launches[0].source;
            compile(compiler, source, (9, 0))
                .unwrap_or_else(|error| panic!("{error}\n{}", source.header));
            emulate::check(&problem, &recipe, &mut StdRng::seed_from_u64(0), 0.0)
                .unwrap_or_else(|fault| panic!("{fault}\n{}", source.header));
            seen.lock().extend(features(&recipe));
        });
    for flag in [
        "PAIRED",
        "RESIDENT",
        "ALONG_ROWS",
        "ACCUMULATE",
        "DEPTH_MAJOR",
        "SHORT_SUMS",
        "GATHERED",
    ] {
        assert_eq!(
            seen.lock().iter().filter(|own| own.contains(flag)).count(),
            2,
            "{flag}"
        );
    }
}

#[test]
fn packing_makes_any_matrix_product_suit_the_copy_engine() {
    let odd = problems::packed("adbe,cde->ceab", &[33, 7, 35, 67, 3], Bf16, Precision::Full);
    assert!(recipes(&odd, 132).is_empty());
    let stages = through_matrices(&odd, [true, true, false], 32)
        .unwrap()
        .stages;
    assert!(!recipes(&stages[2].problem, 132).is_empty());
    // Full precision never gets TF32.
    assert!(
        recipes(
            &problems::packed("ac,bc->ab", &[512; 3], F32, Precision::Full),
            132
        )
        .is_empty()
    );
}

#[test]
fn an_untuned_plan_compiles_all_but_a_large_plain_product() {
    let cases: [(&str, &[usize], bool); 4] = [
        ("dca,cbd->ba", &[312, 296, 200, 152], true),
        ("dac,dbc->bda", &[700, 650, 520, 9], true),
        ("dca,bce->eadb", &[9, 21, 40_001, 6, 3], true),
        ("ac,bc->ab", &[5120; 3], false),
    ];
    for (expression, extents, compiles) in cases {
        let problem = problems::packed(expression, extents, F16, Precision::Full);
        let choice = predicted(&Card::example((9, 0), 132), &problem);
        assert_eq!(choice.is_some(), compiles, "{expression}: {choice:?}");
    }
}
