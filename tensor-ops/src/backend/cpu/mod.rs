//! The CPU back end.
//!
//! A problem's modes are cut into tiles that fit the cache (`tiling`). Threads take tiles of the
//! output, and add up the tiles along the summed modes pairwise (`schedule`). A kernel (`map` or
//! `product`) computes one tile, copying operands to packed buffers where it must (`transfer`).

/// Evaluates `$body` with `$C` as the Rust type in which `$dtype` is computed.
macro_rules! with_compute {
    ($dtype:expr, $C:ident => $body:expr) => {
        crate::base::dtype::with_element!(@ $dtype, $C, $body, F8E4M3 | F8E5M2 | F16 | Bf16 | F32 => f32, F64 => f64,
            C64 => num_complex::Complex32, C128 => num_complex::Complex64, I64 | I32 | U8 | Bool => i64)
    };
}

/// The same, for work that inference refuses to integers.
macro_rules! with_floating {
    ($dtype:expr, $C:ident => $body:expr) => {
        crate::base::dtype::with_element!(@ $dtype, $C, $body, F8E4M3 | F8E5M2 | F16 | Bf16 | F32 => f32,
            F64 | I64 | I32 | U8 | Bool => f64, C64 => num_complex::Complex32, C128 => num_complex::Complex64)
    };
}

mod buffer;
mod complex;
mod evaluate;
mod functions;
#[expect(unsafe_code, reason = "gemm takes raw pointers")]
pub(super) mod grouped;
pub(super) mod indexed;
mod integer;
pub(super) mod lines;
#[expect(unsafe_code, reason = "threads write interleaved parts of one output")]
mod map;
#[expect(unsafe_code, reason = "gemm takes raw pointers")]
mod product;
mod reduce;
pub(super) mod rows;
mod schedule;
pub(super) mod series;
pub(super) mod sparse;
mod tiling;
#[expect(unsafe_code, reason = "threads write interleaved parts of one output")]
mod transfer;

use bytemuck::cast_slice_mut;
use smallvec::SmallVec;

use crate::base::Scalar;
use crate::ir::{PerMode, Problem, Strided};
use crate::{DType, Result};
use functions::{Compute, Held};
use map::MapKernel;
use product::ProductKernel;
use transfer::{Sink, Source};

pub(crate) use buffer::HostBuffer;

pub(super) fn description() -> String {
    let threads = rayon::current_num_threads();
    format!("{}, {threads} thread(s)", std::env::consts::ARCH)
}

pub(crate) struct CpuPlan {
    extents: PerMode<usize>,
    /// Inputs, then outputs.
    operands: Vec<Strided>,
    compute: DType,
    kernel: Kernel,
}

enum Kernel {
    Map(Box<MapKernel>),
    Product(Box<ProductKernel>),
}

/// The checked inputs and outputs of one execution, and its host scalars.
type Execution<'a> = (&'a [Source<'a>], &'a [Sink<'a>], &'a [Scalar]);

impl CpuPlan {
    pub(super) fn new(problem: &Problem) -> Result<Self> {
        let (extents, operands) = problem.modes();
        let points = extents.iter().copied().try_fold(1, usize::checked_mul);
        points.ok_or_else(|| err!(TooLarge: "a step over extents {extents:?}"))?;
        let kernel = match problem {
            Problem::Contraction(p) => match ProductKernel::new(p) {
                Some(product) => Kernel::Product(Box::new(product)),
                None => Kernel::Map(Box::new(MapKernel::for_contraction(p))),
            },
            Problem::MapReduce(p) => Kernel::Map(Box::new(MapKernel::new(p))),
        };
        Ok(Self {
            extents: extents.into(),
            operands: operands.into_iter().cloned().collect(),
            compute: problem.compute(),
            kernel,
        })
    }

    pub(super) fn workspace_bytes(&self) -> usize {
        let schedule = match &self.kernel {
            Kernel::Map(map) => &map.schedule,
            Kernel::Product(product) => &product.schedule,
        };
        schedule.workspace_len() * self.compute.size()
    }

    pub(super) fn route(&self) -> &'static str {
        match &self.kernel {
            Kernel::Map(_) => "cpu loops",
            Kernel::Product(product) => product.route(),
        }
    }

    /// Panics if the bytes are not those that the problem describes.
    pub(super) fn execute<'a>(
        &self,
        inputs: impl Iterator<Item = &'a [u8]>,
        outputs: impl Iterator<Item = &'a mut [u8]>,
        scalars: &[Scalar],
        workspace: &mut [u8],
    ) {
        let (extents, mut operands) = (&self.extents, self.operands.iter());
        let inputs = inputs.zip(&mut operands);
        let inputs: SmallVec<[_; 4]> = inputs
            .map(|(bytes, own)| Source::new(bytes, own, extents))
            .collect();
        let outputs = outputs.zip(operands);
        let outputs: SmallVec<[_; 4]> = outputs
            .map(|(bytes, own)| Sink::new(bytes, own, extents))
            .collect();
        let execution = (&inputs[..], &outputs[..], scalars);
        let workspace = &mut workspace[..self.workspace_bytes()];
        match &self.kernel {
            Kernel::Map(map) => {
                with_compute!(self.compute, C => map.run::<C>(&execution, cast_slice_mut(workspace)))
            }
            Kernel::Product(product) => {
                with_floating!(self.compute, C => product.run::<C>(&execution, cast_slice_mut(workspace)))
            }
        }
    }
}
