//! The CPU back end.
//!
//! A problem's modes are cut into tiles that fit the cache (`tiling`). Threads take tiles of the
//! output, and add up the tiles along the summed modes pairwise (`schedule`). A kernel (`map` or
//! `product`) computes one tile, copying operands to packed buffers where it must (`transfer`).

/// Evaluates `$body` with `$C` as the Rust type in which `$dtype` is computed.
macro_rules! with_compute {
    ($dtype:expr, $C:ident => $body:expr) => {
        crate::base::dtype::with_element!(@ $dtype, $C, $body, F16 | Bf16 | F32 => f32, F64 => f64,
            C64 => num_complex::Complex32, C128 => num_complex::Complex64)
    };
}

mod buffer;
mod complex;
mod evaluate;
mod functions;
#[expect(unsafe_code, reason = "threads write interleaved parts of one output")]
mod map;
#[expect(unsafe_code, reason = "gemm takes raw pointers")]
mod product;
mod reduce;
mod schedule;
pub(super) mod series;
pub(super) mod sparse;
mod tiling;
#[expect(unsafe_code, reason = "threads write interleaved parts of one output")]
mod transfer;

use smallvec::SmallVec;

pub(crate) use buffer::HostBuffer;
use functions::Compute;
use map::Map;
use product::Product;
use transfer::{Sink, Source};

use crate::base::Scalar;
use crate::ir::problem::{Operand, PerMode, Problem};
use crate::{DType, Error, Result};

pub(super) fn description() -> String {
    format!(
        "{}, {} thread(s)",
        std::env::consts::ARCH,
        rayon::current_num_threads()
    )
}

pub(crate) struct Plan {
    extents: PerMode<usize>,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
    compute: DType,
    kernel: Kernel,
}

enum Kernel {
    Map(Box<Map>),
    Product(Box<Product>),
}

/// The checked operands of one execution.
struct Execution<'a> {
    inputs: &'a [Source<'a>],
    outputs: &'a [Sink<'a>],
    scalars: &'a [Scalar],
}

impl Plan {
    pub(super) fn new(problem: &Problem) -> Result<Self> {
        let (extents, inputs, outputs, compute) = match problem {
            Problem::Contraction(p) => (
                &p.extents,
                vec![p.a.clone(), p.b.clone()],
                vec![p.out.clone()],
                p.out.dtype.compute(),
            ),
            Problem::MapReduce(p) => {
                let outputs = p.outputs.iter().map(|output| output.operand.clone());
                (&p.extents, p.inputs.clone(), outputs.collect(), p.compute)
            }
        };
        if extents
            .iter()
            .try_fold(1_usize, |points, &extent| points.checked_mul(extent))
            .is_none()
        {
            return Err(Error::TooLarge(format!("a step over extents {extents:?}")));
        }
        let kernel = match problem {
            Problem::Contraction(problem) => match Product::new(problem) {
                Some(product) => Kernel::Product(Box::new(product)),
                None => Kernel::Map(Box::new(Map::for_contraction(problem))),
            },
            Problem::MapReduce(problem) => Kernel::Map(Box::new(Map::new(problem))),
        };
        Ok(Self {
            extents: extents.clone(),
            inputs,
            outputs,
            compute,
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
        let inputs = inputs
            .zip(&self.inputs)
            .map(|(bytes, operand)| Source::new(bytes, operand, &self.extents));
        let outputs = outputs
            .zip(&self.outputs)
            .map(|(bytes, operand)| Sink::new(bytes, operand, &self.extents));
        let inputs: SmallVec<[_; 4]> = inputs.collect();
        let outputs: SmallVec<[_; 4]> = outputs.collect();
        let execution = Execution {
            inputs: &inputs,
            outputs: &outputs,
            scalars,
        };
        let workspace = &mut workspace[..self.workspace_bytes()];
        with_compute!(self.compute, C => self.run::<C>(&execution, workspace))
    }

    fn run<C: Compute>(&self, execution: &Execution<'_>, workspace: &mut [u8]) {
        let workspace: &mut [C] = bytemuck::cast_slice_mut(workspace);
        match &self.kernel {
            Kernel::Map(map) => map.run(execution, workspace),
            Kernel::Product(product) => product.run(execution, workspace),
        }
    }
}
