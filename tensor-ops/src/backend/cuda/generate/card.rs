//! What the cost model knows of a card.

use cuda_safe::DeviceProperties;

use crate::ir::problem::{Contraction, Problem};
use crate::{DType, Precision};

/// The units that multiply a tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(in crate::backend::cuda) enum Cores {
    /// Plain multiply-adds in the compute type.
    Fma,
    /// Tensor cores on f16 or bf16, summing in f32.
    Half,
    /// Tensor cores on TF32, summing in f32.
    Tf32,
    /// Tensor cores on f64. They serve f32 too: on an H100 they match its multiply-adds' rate
    /// with far fewer instructions.
    F64,
}

impl Cores {
    /// The type in which they sum elements of `dtype`.
    pub(super) fn sum(self, dtype: DType) -> DType {
        match self {
            Self::F64 if dtype.is_complex() => DType::C128,
            Self::F64 => DType::F64,
            _ => dtype.compute(),
        }
    }
}

#[derive(Clone, Debug)]
pub(in crate::backend::cuda) struct Card {
    pub(super) capability: (u32, u32),
    pub(in crate::backend::cuda) multiprocessors: usize,
    /// Bytes of shared memory that one block may have.
    pub(in crate::backend::cuda) shared_bytes: usize,
    /// Cycles a second under load.
    pub(in crate::backend::cuda) clock: f64,
    /// Bytes a second that a copy reaches.
    pub(in crate::backend::cuda) bandwidth: f64,
}

impl Card {
    /// What any kernel takes, in seconds, when launches follow each other.
    pub(in crate::backend::cuda) const LAUNCH: f64 = 2.5e-6;
    /// Operands smaller than this are read from memory once, however often blocks read them.
    pub(in crate::backend::cuda) const CACHED_BYTES: f64 = 24e6;
    /// The shared memory that the system takes for each block, beyond what the block asks for.
    pub(in crate::backend::cuda) const RESERVED_SHARED_BYTES: usize = 1024;

    pub(in crate::backend::cuda) fn new(properties: &DeviceProperties) -> Self {
        Self {
            capability: properties.compute_capability,
            multiprocessors: properties.multiprocessors.max(1),
            shared_bytes: properties.shared_memory_per_block,
            clock: (0.9 * properties.clock_rate as f64).max(1e9),
            bandwidth: (0.88 * properties.memory_bandwidth as f64).max(1e11),
        }
    }

    /// An H200 with this compute capability and this many of its multiprocessors.
    #[cfg(test)]
    pub(in crate::backend::cuda) fn example(
        capability: (u32, u32),
        multiprocessors: usize,
    ) -> Self {
        Self {
            capability,
            multiprocessors,
            shared_bytes: 227 << 10,
            clock: 1.78e9,
            bandwidth: 32e9 * multiprocessors as f64,
        }
    }

    /// Whether it has tensor cores at all, and whether those for f64 match its multiply-adds in `dtype`.
    pub(in crate::backend::cuda) fn f64_cores(&self, dtype: DType) -> [bool; 2] {
        [
            self.capability.0 >= 8,
            self.rate(Cores::F64, dtype) >= self.rate(Cores::Fma, dtype),
        ]
    }

    /// The cores that may compute `problem` without lowering its precision.
    pub(super) fn cores_for(&self, problem: &Contraction) -> Vec<Cores> {
        let single = matches!(problem.out.dtype, DType::F32 | DType::C64);
        let tensor = if problem.out.dtype.size() == 2 {
            Some(Cores::Half)
        } else if single && problem.precision != Precision::Full {
            Some(Cores::Tf32)
        } else {
            self.f64_cores(problem.out.dtype)[1].then_some(Cores::F64)
        };
        tensor.into_iter().chain([Cores::Fma]).collect()
    }

    /// Whether `wgmma` may compute `problem`.
    pub(in crate::backend::cuda) fn has_warpgroups(&self, problem: &Contraction) -> bool {
        self.capability == (9, 0)
            && problem.fp8_inputs() != 1
            && !problem.out.dtype.is_complex()
            && matches!(self.cores_for(problem)[0], Cores::Half | Cores::Tf32)
    }

    /// Real multiply-adds that one multiprocessor does in a cycle.
    pub(super) fn rate(&self, cores: Cores, dtype: DType) -> f64 {
        // f32, f64, and tensor cores on f64 and on halves. Those of Hopper are what `mma` reaches.
        let [single, double, tensor_double, tensor_half] = match self.capability {
            (8, 0) => [64.0, 32.0, 64.0, 1024.0],
            (9, _) => [128.0, 64.0, 128.0, 1300.0],
            (10, 0) => [128.0, 64.0, 64.0, 1024.0],
            _ => [128.0, 2.0, 1.0, 256.0],
        };
        match cores {
            Cores::Fma if matches!(dtype, DType::F64 | DType::C128) => double,
            Cores::Fma => single,
            Cores::F64 => tensor_double,
            Cores::Tf32 => tensor_half / 2.0,
            Cores::Half => tensor_half,
        }
    }

    /// The seconds to move a problem's operands once, and to do its arithmetic.
    pub(in crate::backend::cuda) fn floors(&self, problem: &Problem) -> [f64; 2] {
        let (extents, operands) = problem.modes();
        let bytes: f64 = operands
            .iter()
            .map(|operand| super::boxes::bytes(operand, extents))
            .sum();
        let rate = match problem {
            Problem::Contraction(problem) => {
                self.rate(self.cores_for(problem)[0], problem.out.dtype)
            }
            Problem::MapReduce(problem) => self.rate(Cores::Fma, problem.compute),
        };
        [
            bytes / self.bandwidth,
            problem.flops() / (2.0 * rate * self.multiprocessors as f64 * self.clock),
        ]
    }

    /// The seconds of a kernel that only moves this many bytes.
    pub(in crate::backend::cuda) fn streaming_seconds(&self, bytes: f64) -> f64 {
        Self::LAUNCH + bytes / self.bandwidth
    }

    /// What no kernel can beat. Warpgroups do better than [`floor_seconds`](Self::floor_seconds).
    pub(in crate::backend::cuda) fn least_seconds(&self, problem: &Problem) -> f64 {
        let [memory, math] = self.floors(problem);
        let pace = match problem {
            Problem::Contraction(own) if self.has_warpgroups(own) => {
                0.74 * own.a.dtype.size() as f64 / own.out.dtype.size() as f64
            }
            _ => 1.0,
        };
        Self::LAUNCH + memory.max(pace * math)
    }

    /// What no kernel on `mma` or multiply-adds can beat.
    pub(in crate::backend::cuda) fn floor_seconds(&self, problem: &Problem) -> f64 {
        let [memory, math] = self.floors(problem);
        Self::LAUNCH + memory.max(math)
    }

    /// A guess at one stage of a product through matrices: a generated permutation, or cuTENSOR's product.
    pub(in crate::backend::cuda) fn stage_seconds(&self, problem: &Problem) -> f64 {
        let [memory, math] = self.floors(problem);
        match problem {
            Problem::MapReduce(_) => Self::LAUNCH + 1.25 * memory,
            Problem::Contraction(product)
                if self.cores_for(product)[0] == Cores::Tf32
                    && product.extents.len() == 3
                    && self.capability.0 >= 9 =>
            {
                // Its faster instructions for TF32 need plain matrices with depth as their fast direction.
                self.cutensor_seconds(problem)
                    .min(Self::LAUNCH + 1.5 * memory + 0.75 * math)
            }
            Problem::Contraction(_) => self.cutensor_seconds(problem) - 0.7 * memory,
        }
    }

    /// A rough guess at what needs no compile: cuTENSOR, or for a formula the interpreter.
    pub(in crate::backend::cuda) fn uncompiled_seconds(&self, problem: &Problem) -> f64 {
        let Problem::MapReduce(formula) = problem else {
            return self.cutensor_seconds(problem);
        };
        let instructions = formula.nodes.len() + 3 * formula.operands().count();
        // Joining the threads' results, and often those of the blocks in a second launch.
        let reduces = formula.outputs.iter().any(|output| output.reduces());
        let joining = if reduces { 2.0 * Self::LAUNCH } else { 0.0 };
        self.cutensor_seconds(problem) + 0.2e-6 * instructions as f64 + joining
    }

    /// A rough guess at cuTENSOR's default plan.
    pub(in crate::backend::cuda) fn cutensor_seconds(&self, problem: &Problem) -> f64 {
        let [memory, math] = self.floors(problem);
        let Problem::Contraction(problem) = problem else {
            return Self::LAUNCH + 1.5 * memory;
        };
        // Its tiles are matrices of some size, however small the problem's are.
        let size = |moves: [bool; 3]| {
            let modes = 0..problem.extents.len();
            let own = modes.filter(|&mode| {
                [&problem.a, &problem.b, &problem.out].map(|operand| operand.strides[mode] != 0)
                    == moves
            });
            own.map(|mode| problem.extents[mode] as f64)
                .product::<f64>()
        };
        let groups = [
            ([true, false, true], 32.0),
            ([false, true, true], 32.0),
            ([true, true, false], 8.0),
        ];
        let excess: f64 = groups
            .into_iter()
            .map(|(moves, least)| (least / size(moves)).max(1.0))
            .product();
        // Its time for a large product, over this model's. On Hopper it has faster instructions for halves.
        let pace = match (self.cores_for(problem)[0], problem.out.dtype) {
            (Cores::Half, _) if self.capability.0 >= 9 => 0.75,
            (Cores::F64, DType::F64 | DType::C128) => 0.98,
            (Cores::F64 | Cores::Tf32, _) => 1.25,
            _ => 1.05,
        };
        let widening = problem.fp8_inputs() as f64 * (2.0 * Self::LAUNCH + 3.0 * memory);
        Self::LAUNCH + 2.2 * memory + pace * math * excess + widening
    }
}

/// A little more than the largest: parts overlap well, but not perfectly.
pub(in crate::backend::cuda) fn blend<const N: usize>(parts: [f64; N]) -> f64 {
    parts
        .iter()
        .map(|part| part.powi(4))
        .sum::<f64>()
        .sqrt()
        .sqrt()
}
