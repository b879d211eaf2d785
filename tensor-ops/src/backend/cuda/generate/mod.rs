//! Turns a problem into kernel sources and launch shapes. Nothing here touches a device.
//!
//! The kernels are the files in `../kernels`. Each includes `problem.h`, which is written here
//! from numbers and fixed names alone.

mod banks;
mod boxes;
mod card;
mod header;
mod map;
mod product;
mod warpgroups;

use cuda_safe::{Grid, TensorMap};
use serde::{Deserialize, Serialize};

pub(super) use card::{Card, blend};
pub(super) use header::type_name;
pub(super) use map::as_map_reduce;
pub(super) use product::{AnyShape, is_matrix_product};
pub(super) use warpgroups::candidates as warpgroup_candidates;

use crate::DType;
use crate::ir::problem::Problem;
pub(super) use crate::ir::problem::SCALARS;

macro_rules! kernel_file {
    ($name:literal $(in $folder:literal)?) => {
        ($name, include_str!(concat!("../kernels/", $($folder, "/",)? $name)))
    };
}

/// The name and text of every file that a kernel is made from.
pub(super) const FILES: [(&str, &str); 19] = [
    kernel_file!("compare.cu"),
    kernel_file!("contract.cu"),
    kernel_file!("factors.cuh"),
    kernel_file!("fma.cuh"),
    kernel_file!("functions.cuh"),
    kernel_file!("instructions.cuh"),
    kernel_file!("long_rows.cu"),
    kernel_file!("map_reduce.cu"),
    kernel_file!("numbers.cuh"),
    kernel_file!("realign.cuh"),
    kernel_file!("sddmm.cu"),
    kernel_file!("sparse.cuh"),
    kernel_file!("spgemm.cu"),
    kernel_file!("spmm.cu"),
    kernel_file!("spmv.cu"),
    kernel_file!("tensor_cores.cuh"),
    kernel_file!("tile.cuh"),
    kernel_file!("hopper.cuh" in "hopper"),
    kernel_file!("warpgroups.cu" in "hopper"),
];

/// One of [`FILES`] with its constants. Its entry point is `run`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct KernelSource {
    pub(super) file: &'static str,
    /// The text of `problem.h`.
    pub(super) header: String,
}

impl KernelSource {
    /// The kernel that compares two arrays of this type.
    pub(super) fn compare(dtype: DType) -> Self {
        Self {
            file: "compare.cu",
            header: format!("using Element = {};\n", header::type_name(dtype)),
        }
    }
}

/// Where a kernel's pointer argument points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Argument {
    Input(usize),
    /// An input, as the copy engine sees it.
    Mapped(usize, TensorMap),
    Output(usize),
    /// The next [`Recipe::partial_bytes`] of the workspace, to write.
    NewPartials,
    /// The next as many, to read.
    Partials,
}

/// One kernel launch. The host scalars follow the pointers.
#[derive(Clone, Debug)]
pub(super) struct KernelLaunch {
    pub(super) source: KernelSource,
    pub(super) grid: Grid,
    pub(super) arguments: Vec<Argument>,
    /// The type in which the kernel reads each host scalar.
    pub(super) scalars: Vec<DType>,
}

/// The launches that compute a problem: one, or two when blocks share a long sum.
#[derive(Clone, Debug)]
pub(super) struct Recipe {
    pub(super) launches: Vec<KernelLaunch>,
    /// The size of one output's partial sums, a multiple of 256.
    pub(super) partial_bytes: usize,
    /// A few words for the printed plan.
    pub(super) summary: String,
}

impl Recipe {
    pub(super) fn workspace_bytes(&self) -> usize {
        let arguments = self.launches.iter().flat_map(|launch| &launch.arguments);
        self.partial_bytes
            * arguments
                .filter(|argument| **argument == Argument::NewPartials)
                .count()
    }
}

/// Every decision behind a recipe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Tiling {
    Product(product::ProductTiling),
    Map(map::MapTiling),
    Warpgroups(warpgroups::WarpgroupTiling),
}

/// A tiling, and how long the cost model expects it to take.
#[derive(Clone, Debug)]
pub(super) struct RatedTiling {
    pub(super) tiling: Tiling,
    pub(super) seconds: f64,
}

/// How widely to look for tilings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Breadth {
    /// Only the first will be used.
    Best,
    /// Many will be timed.
    Many,
    /// As `Best`, among the products that give the bits of [`AnyShape`] without a split.
    SameBits,
}

/// Tilings of `problem`, the most promising first. There are none if it is too large to index.
pub(super) fn candidates(problem: &Problem, card: &Card, breadth: Breadth) -> Vec<RatedTiling> {
    let mut found = match breadth {
        Breadth::SameBits => Vec::new(),
        _ => map::candidates(&map::as_map_reduce(problem), card),
    };
    if let Problem::Contraction(contraction) = problem {
        // A formula's model takes it for granted that a large product finds its factors again in the cache.
        if is_matrix_product(contraction) && problem.bytes() > Card::CACHED_BYTES {
            found.iter_mut().for_each(|own| own.seconds *= 1.15);
        }
        found.extend(product::candidates(contraction, card, breadth));
        if breadth != Breadth::SameBits {
            found.extend(warpgroups::candidates(contraction, card));
        }
    }
    found.sort_by(|x, y| x.seconds.total_cmp(&y.seconds));
    found
}

impl Tiling {
    /// The kernels for `problem`, of which this is a candidate; `None` if they do not fit the card.
    pub(super) fn recipe(&self, problem: &Problem, card: &Card) -> Option<Recipe> {
        match (self, problem) {
            (Self::Product(tiling), Problem::Contraction(contraction)) => {
                product::recipe(contraction, tiling, card)
            }
            (Self::Warpgroups(tiling), Problem::Contraction(contraction)) => {
                warpgroups::recipe(contraction, tiling, card)
            }
            (Self::Product(_) | Self::Warpgroups(_), Problem::MapReduce(_)) => None,
            (Self::Map(tiling), _) => map::recipe(&map::as_map_reduce(problem), tiling, card),
        }
    }

    /// How unlike two tilings are. About 1 for each decision in which they differ.
    pub(super) fn distance(&self, other: &Self) -> f64 {
        match (self, other) {
            (Self::Product(x), Self::Product(y)) => x.distance(y),
            (Self::Map(x), Self::Map(y)) => x.distance(y),
            (Self::Warpgroups(x), Self::Warpgroups(y)) => x.distance(y),
            _ => f64::INFINITY,
        }
    }
}
