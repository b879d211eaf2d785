//! Products whose odd runs are written in aligned chunks.

use cuda_safe::Compiler;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rayon::prelude::*;

use super::{compile, emulate, problems, recipes};
use crate::DType::{self, *};
use crate::Precision;
use crate::backend::cuda::generate::{Breadth, Card, Recipe};

/// An expression, its extents and its type. Some tiles are cut short of a chunk.
const CASES: [(&str, &[usize], DType); 5] = [
    ("ac,bc->ab", &[67, 259, 5], Bf16),
    ("ca,cb->ba", &[1025, 35, 19], F16),
    ("dcab,ec->edab", &[45, 3, 7, 5, 9], Bf16),
    ("ac,cb->ab", &[130, 146, 2], Bf16),
    ("ac,cb->ab", &[99, 133, 7], F32),
];

#[test]
#[ignore = "needs cargo xtask sdk and a C++ compiler"]
fn sdk_realigned_tensors_compile_and_match_a_plain_loop() {
    let compiler = Compiler::load().unwrap();
    let realigned = |recipe: &Recipe| {
        let header = &recipe.launches[0].source.header;
        header.contains("REALIGNED = true")
    };
    CASES
        .into_par_iter()
        .for_each(|(expression, extents, dtype)| {
            let problem = problems::packed(expression, extents, dtype, Precision::Tf32);
            let recipe = recipes(&problem, &Card::example((9, 0), 2), Breadth::Many)
                .find(realigned)
                .unwrap_or_else(|| panic!("{expression} is not realigned"));
            let source = &recipe.launches[0].source;
            compile(compiler, source, (9, 0)).unwrap();
            emulate::check(&problem, &recipe, &mut StdRng::seed_from_u64(0), 0.0)
                .unwrap_or_else(|fault| panic!("{fault}\n{}", source.header));
        });
}
