//! The cases of each suite.

use std::collections::BTreeMap;

use clap::ValueEnum;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::case::Contraction;
use crate::data::Type;
use crate::protocol::Form;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Suite {
    /// The 48 contractions of the TCCG benchmark
    Tccg,
    /// Four shapes that are far from a matrix product
    Awkward,
    /// Seeded random contractions of 50 to 500 MB
    Random,
    /// The cost of one small call, planned and one-shot
    Latency,
    /// The TCCG contractions with tensors of a sixteenth the size, on the CPU
    Cpu,
    /// Element-wise operations, permutations, sums and work along rows over 256 MiB, and a Lanczos step of DMRG
    Everyday,
    /// Five tensor networks along their published paths
    Networks,
    /// Many small products on one stream and on several, and the time to schedule large graphs
    Graphs,
    /// SpMV, SpMM and a CG iteration, on three Laplacians and a graph
    Sparse,
    /// Plain calls on new shapes and on a known one, and random numbers
    Eager,
    /// SVD, QR, eigh and solve of one matrix, and of a batch
    Linalg,
    /// The effective Hamiltonian and the SVD of DMRG, on block-sparse tensors
    Symmetric,
    /// Multigrid, and the lowest eigenpairs of a sparse matrix
    Solvers,
    /// A plain product and the ccsd contractions of TCCG, from FP8 into bf16
    Fp8,
    /// Six of the examples beside their twins in Python
    Programs,
}

#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) group: String,
    pub(crate) contraction: Contraction,
    /// The one type that it runs in, if it has one.
    pub(crate) only: Option<Type>,
    /// Whether each call includes planning, or a look-up of the plan.
    pub(crate) one_shot: bool,
    pub(crate) form: Form,
}

impl Case {
    pub(crate) fn new(name: &str, group: &str, contraction: Contraction) -> Self {
        Self {
            name: name.into(),
            group: group.into(),
            contraction,
            only: None,
            one_shot: false,
            form: Form::Einsum,
        }
    }
}

impl Suite {
    pub(crate) fn cases(self, seed: u64, count: usize) -> Vec<Case> {
        match self {
            Self::Tccg => include_str!("tccg.txt")
                .lines()
                .filter(|line| !line.starts_with('#'))
                .map(tccg)
                .collect(),
            Self::Awkward => awkward(),
            Self::Cpu => Self::Tccg
                .cases(seed, count)
                .into_iter()
                .map(reduced)
                .collect(),
            Self::Everyday => everyday(),
            Self::Networks
            | Self::Graphs
            | Self::Sparse
            | Self::Eager
            | Self::Linalg
            | Self::Solvers
            | Self::Fp8
            | Self::Symmetric
            | Self::Programs => Vec::new(),
            Self::Random => {
                let mut random = StdRng::seed_from_u64(seed);
                let case = |(index, (group, intensity))| {
                    Case::new(
                        &format!("seed{seed}-{index}"),
                        group,
                        draw(&mut random, intensity),
                    )
                };
                (0..count)
                    .zip(BANDS.into_iter().cycle())
                    .map(case)
                    .collect()
            }
            Self::Latency => {
                let case = |(name, one_shot)| Case {
                    one_shot,
                    ..Case::new(name, "", uniform(["abc", "db", "dca"], 16))
                };
                [("planned", false), ("one-shot", true)].map(case).into()
            }
        }
    }

    pub(crate) fn default_types(self) -> &'static [Type] {
        match self {
            Self::Tccg => &[
                Type::F64,
                Type::F32,
                Type::Tf32,
                Type::Bf16,
                Type::Complex64,
            ],
            Self::Awkward => &[Type::F64, Type::Complex64],
            _ => &[Type::F64],
        }
    }
}

/// A contraction whose labels all have one extent.
pub(crate) fn uniform(terms: [&str; 3], extent: usize) -> Contraction {
    let extents = terms
        .concat()
        .chars()
        .map(|label| (label, extent))
        .collect();
    Contraction {
        terms: terms.map(String::from),
        extents,
    }
}

fn reversed(term: &str) -> String {
    term.chars().rev().collect()
}

fn tccg(line: &str) -> Case {
    let words: Vec<_> = line.split(' ').collect();
    let terms: Vec<_> = words[1].split('-').collect();
    let extents = words[2..]
        .iter()
        .map(|word| word.parse().expect("the table holds numbers"));
    let contraction = Contraction {
        terms: [terms[1], terms[2], terms[0]].map(reversed),
        extents: ('a'..).zip(extents).collect(),
    };
    Case::new(words[1], words[0], contraction)
}

/// Shrinks all extents alike, until the tensor of the highest rank has about a sixteenth of its elements.
fn reduced(mut case: Case) -> Case {
    let rank = case
        .contraction
        .terms
        .iter()
        .map(String::len)
        .fold(1, usize::max);
    for extent in case.contraction.extents.values_mut() {
        *extent = (*extent as f64 / 16_f64.powf(1.0 / rank as f64)).round() as usize;
    }
    case
}

fn everyday() -> Vec<Case> {
    let cases = [
        ("multiply", "element-wise", "ab,ab->ab:a=4096,b=8192"),
        ("multiply-row", "element-wise", "ab,b->ab:a=4099,b=8191"),
        (
            "multiply-transposed",
            "element-wise",
            "ab,ba->ab:a=4096,b=8192",
        ),
        ("transpose", "permutation", "ab,->ba:a=4099,b=8191"),
        (
            "reverse-axes",
            "permutation",
            "abcd,->dcba:a=72,b=80,c=72,d=81",
        ),
        (
            "shuffle-axes",
            "permutation",
            "abcde,->cebad:a=32,b=32,c=32,d=32,e=32",
        ),
        ("sum-all", "reduction", "ab,->:a=4096,b=8192"),
        ("sum-rows", "reduction", "ab,->a:a=4099,b=8191"),
        ("sum-columns", "reduction", "ab,->b:a=4096,b=8192"),
        ("sum-middle", "reduction", "abc,->ac:a=512,b=256,c=256"),
        (
            "lanczos-step",
            "",
            "awb,bstd->awstd:a=512,b=512,d=512,s=2,t=2,w=5",
        ),
    ];
    let case = |(name, group, text): (&str, &str, &str)| Case {
        form: if group.is_empty() {
            Form::Lanczos
        } else {
            Form::Formula
        },
        ..Case::new(name, group, text.parse().expect("the table is well formed"))
    };
    cases.map(case).into()
}

fn awkward() -> Vec<Case> {
    let mut batched = uniform(["zab", "zbc", "zac"], 4);
    batched.extents.insert('z', 1 << 20);
    let modes: String = ('a'..='z').collect();
    let state = format!("{modes}A");
    let gated = state.replace('f', "X").replace('z', "Y");
    let cases = [
        ("hadamard", Type::F64, uniform(["ab"; 3], 8192)),
        ("small-batched", Type::F64, batched),
        (
            "many-mode-dot",
            Type::F64,
            uniform([&modes, &reversed(&modes), ""], 2),
        ),
        (
            "gate",
            Type::Complex64,
            uniform(["XYfz", &state, &gated], 2),
        ),
    ];
    let case = |(name, only, contraction)| Case {
        only: Some(only),
        ..Case::new(name, "", contraction)
    };
    cases.map(case).into()
}

/// Ranges of flops a byte, in f64, which the cases take in turn. Left to chance, most cases would
/// be memory-bound. A current card changes from one limit to the other at about 16.
const BANDS: [(&str, [f64; 2]); 3] = [
    ("memory-bound", [0.0, 4.0]),
    ("balanced", [4.0, 32.0]),
    ("compute-bound", [32.0, f64::MAX]),
];

/// Draws until the three tensors have ranks 2 to 8, 50 to 500 MB in f64, and the wanted intensity.
fn draw(random: &mut StdRng, [least, most]: [f64; 2]) -> Contraction {
    let batch_modes = [0, 0, 0, 1, 1, 2][random.random_range(..6usize)];
    let megabytes = 50.0 * 10f64.powf(random.random_range(0.0..0.9));
    loop {
        let (mut terms, mut extents) = ([const { Vec::new() }; 3], BTreeMap::new());
        // The tensors that each kind of mode is in: rows, columns, summed modes and batch modes.
        for tensors in [&[0, 2][..], &[1, 2], &[0, 1], &[0, 1, 2]] {
            let count = if tensors.len() == 3 {
                batch_modes
            } else {
                random.random_range(1..=5)
            };
            let weights: Vec<f64> = (0..count).map(|_| random.random_range(1.0..3.0)).collect();
            let bits = random.random_range(1.0..20.0) / weights.iter().sum::<f64>();
            for weight in weights {
                let label = char::from(b'a' + extents.len() as u8);
                extents.insert(label, ((bits * weight).exp2().round() as usize).max(2));
                tensors.iter().for_each(|&tensor| terms[tensor].push(label));
            }
        }
        terms.iter_mut().for_each(|term| term.shuffle(random));
        let contraction = Contraction {
            terms: terms.map(String::from_iter),
            extents,
        };
        let bytes = 8.0 * contraction.elements();
        if contraction.terms.iter().all(|term| term.len() <= 8)
            && (megabytes..1.25 * megabytes).contains(&(bytes / 1e6))
            && (least..most).contains(&(2.0 * contraction.multiplications() / bytes))
        {
            return contraction;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_case_is_well_formed() {
        for (suite, count) in [
            (Suite::Tccg, 48),
            (Suite::Awkward, 4),
            (Suite::Random, 6),
            (Suite::Latency, 2),
            (Suite::Cpu, 48),
            (Suite::Everyday, 11),
        ] {
            let cases = suite.cases(0, 6);
            assert_eq!(cases.len(), count);
            for Case { contraction, .. } in cases {
                assert_eq!(
                    contraction.to_string().parse::<Contraction>().unwrap(),
                    contraction
                );
            }
        }
        let first = &Suite::Tccg.cases(0, 0)[0];
        assert_eq!(
            first.contraction.to_string(),
            "adb,cd->cba:a=312,b=312,c=24,d=312"
        );
    }

    #[test]
    fn random_cases_are_repeatable_and_spread() {
        let draw = |seed, count| {
            Vec::from_iter(
                Suite::Random
                    .cases(seed, count)
                    .into_iter()
                    .map(|case| case.contraction),
            )
        };
        let cases = draw(1, 24);
        assert_eq!(cases[..3], draw(1, 3));
        assert_ne!(cases[..3], draw(2, 3));
        assert!(
            cases
                .iter()
                .all(|case| (50e6..500e6).contains(&(8.0 * case.elements())))
        );
        let ranks: BTreeSet<_> = cases
            .iter()
            .flat_map(|case| &case.terms)
            .map(String::len)
            .collect();
        assert_eq!(ranks, (2..=8).collect());
        let odd = cases
            .iter()
            .filter(|case| case.extents.values().any(|extent| extent % 2 == 1));
        let batched = cases.iter().filter(|case| {
            case.extents
                .keys()
                .any(|&label| !case.strides(label).contains(&0))
        });
        assert!(odd.count() > 12 && (4..20).contains(&batched.count()));
    }
}
