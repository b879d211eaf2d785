//! Work along an axis, by the shipped kernels normalize.cu, search.cu, scan.cu, sort.cu and indexed.cu.

#![allow(unsafe_code, reason = "launches shipped kernels")]

use std::sync::Arc;

use cuda_safe::{Grid, Kernel};
use smallvec::SmallVec;

use super::generate::Card;
use super::shipped::{Ptx, RESIZABLE, ptx};
use super::{CudaBackend, CudaPlan, Memory, Routed, launch};
use crate::Result;
use crate::backend::ALIGNMENT;
use crate::ir::lines::{Along, Indexed, Lines, Movement};

/// Those for f32 and f64 come first.
pub(super) static MODULES: [Ptx; 14] = [
    ptx!("normalize_f32"),
    ptx!("normalize_f64"),
    ptx!("search_f32"),
    ptx!("search_f64"),
    ptx!("indexed"),
    ptx!("scan_f32"),
    ptx!("scan_f64"),
    ptx!("search_i64"),
    ptx!("sort"),
    ptx!("scan_i64"),
    ptx!("scan_c128"),
    ptx!("scan_c64"),
    ptx!("normalize_bf16"),
    ptx!("normalize_f16"),
];

const SORT_TILE: usize = 2048;

/// The address that a field of a parameter holds.
#[derive(Clone, Copy)]
pub(super) enum Address {
    Null,
    /// Operands are numbered with the inputs first.
    Operand(usize),
    Workspace(usize),
    Mailbox,
}

use Address::{Mailbox, Null, Operand, Workspace};

/// A launch whose parameter is addresses, then 64-bit numbers, then 32-bit ones.
pub(super) struct LineLaunch {
    pub(super) ptx: Ptx,
    pub(super) grid: Grid,
    pub(super) addresses: Vec<Address>,
    pub(super) numbers: Vec<u64>,
}

#[derive(Default)]
pub(super) struct LineLaunches {
    pub(super) launches: Vec<LineLaunch>,
    /// The workspace's bytes, and how many at its start must be zero.
    pub(super) bytes: [usize; 2],
    needs: Vec<(usize, usize)>,
}

impl LineLaunches {
    fn push(
        &mut self,
        module: &str,
        [blocks, threads, shared]: [usize; 3],
        addresses: &[Address],
        wide: &[usize],
        narrow: &[usize],
    ) {
        let pairs = narrow
            .chunks(2)
            .map(|pair| pair[0] as u64 | (*pair.get(1).unwrap_or(&0) as u64) << 32);
        // A grid that is too large is refused at its launch.
        let grid = Grid::linear(blocks.try_into().unwrap_or(u32::MAX), threads as u32);
        self.launches.push(LineLaunch {
            ptx: *MODULES
                .iter()
                .find(|ptx| ptx.name == module)
                .expect("each type has its module"),
            grid: grid.with_shared_bytes(shared as u32),
            addresses: addresses.to_vec(),
            numbers: wide
                .iter()
                .map(|&number| number as u64)
                .chain(pairs)
                .collect(),
        });
    }

    fn reserve(&mut self, bytes: usize) -> Address {
        let start = self.bytes[0];
        self.bytes[0] += bytes.next_multiple_of(ALIGNMENT);
        Workspace(start)
    }

    pub(super) fn of_lines(lines: &Lines, card: &Card) -> Self {
        let (
            &Lines {
                along,
                dtype,
                count,
                len,
            },
            mut this,
        ) = (lines, Self::default());
        this.needs = lines
            .bytes()
            .into_iter()
            .zip([dtype.size(), along.result(dtype).size()])
            .collect();
        let (family, mode, number) = match along {
            Along::Softmax => ("normalize", 0, 0.0),
            Along::LogSoftmax => ("normalize", 1, 0.0),
            Along::LogSumExp => ("normalize", 2, 0.0),
            Along::LayerNorm(epsilon) => ("normalize", 3, epsilon.0),
            Along::Norm => ("normalize", 4, 0.0),
            Along::ArgMax => ("search", 0, 0.0),
            Along::ArgMin => ("search", 1, 0.0),
            Along::CumSum => ("scan", 0, 0.0),
            Along::CumProd => ("scan", 1, 0.0),
            Along::Sort {
                descending,
                indices,
            } => return this.sorting(lines, descending, indices),
        };
        let module = format!("{family}_{dtype}").replace("complex", "c");
        let (values, few) = (128 / dtype.compute().size(), count < card.multiprocessors);
        // Eight lanes read whole sectors of memory. A few long lines get all the threads that they can use.
        let lanes = |len: usize| {
            let most = match family {
                // With lines enough to fill the card, one warp takes a line and needs no barrier.
                "search" if count >= 64 * card.multiprocessors => 32,
                "search" | "scan" => 256,
                _ if few => 1024,
                _ => 512,
            };
            len.div_ceil(values)
                .max((len * dtype.size() / 16).min(8))
                .next_power_of_two()
                .min(most)
        };
        let launch = |this: &mut Self, len: usize, tiles: usize, addresses: [Address; 4]| {
            let threads = lanes(len).max(if few { 32 } else { 128 });
            let grid = [count.div_ceil(threads / lanes(len)) * tiles, threads, 528];
            let wide = [count, len, tiles, number.to_bits() as usize];
            this.push(
                &module,
                grid,
                &addresses,
                &wide,
                &[mode, lanes(len).ilog2() as usize],
            );
        };
        let tiles = len.div_ceil(lanes(len) * values);
        let shares = tiles
            .min(8 * card.multiprocessors / count)
            .min(256 * values);
        if matches!(along, Along::CumSum | Along::CumProd) && tiles > 1 {
            let flags = this.reserve(4 + 8 * count * tiles);
            this.bytes[1] = this.bytes[0];
            let totals = this.reserve(2 * count * tiles * dtype.size());
            launch(
                &mut this,
                len,
                tiles,
                [Operand(0), Operand(1), totals, flags],
            );
        } else if !along.normalizes() && shares > 1 && tiles > 2 {
            let [found, indices] =
                [dtype.size(), 8].map(|size| this.reserve(count * shares * size));
            launch(&mut this, len, shares, [Operand(0), indices, found, Null]);
            launch(&mut this, shares, 1, [found, Operand(1), Null, indices]);
        } else {
            launch(&mut this, len, 1, [Operand(0), Operand(1), Null, Null]);
        }
        this
    }

    fn sorting(
        mut self,
        &Lines {
            dtype, count, len, ..
        }: &Lines,
        descending: bool,
        indices: bool,
    ) -> Self {
        let (tiles, span) = (
            len.div_ceil(SORT_TILE),
            len.next_power_of_two().clamp(8, SORT_TILE),
        );
        let merges = tiles.next_power_of_two().ilog2() as usize;
        let buffer = |_| {
            [8, 4 * usize::from(indices)].map(|size| {
                if size > 0 {
                    self.reserve(count * len * size)
                } else {
                    Null
                }
            })
        };
        let buffers = Vec::from_iter((0..merges.min(2)).map(buffer));
        let grid = [
            count.div_ceil(SORT_TILE / span) * tiles,
            256,
            16 + 12 * (SORT_TILE + 16) * 9 / 8,
        ];
        let mut from = [Operand(0), Null];
        for pass in 0..=merges {
            let last = [Operand(1), if indices { Operand(1) } else { Null }];
            let to = if pass == merges {
                last
            } else {
                buffers[pass % 2]
            };
            let run = if pass == 0 {
                0
            } else {
                SORT_TILE << (pass - 1)
            };
            let narrow = [
                tiles,
                span,
                dtype as usize,
                descending.into(),
                (pass == merges).into(),
            ];
            self.push(
                "sort",
                grid,
                &[from, to].concat(),
                &[count, len, run],
                &narrow,
            );
            from = to;
        }
        self
    }

    pub(super) fn of_indexed(problem: &Indexed) -> Self {
        let (
            &Indexed {
                dtype,
                list: [outer, count, mut inner],
                extent,
                ..
            },
            mut this,
        ) = (problem, Self::default());
        let [indices, list, table] = problem.bytes();
        let (mode, kind, operands) = match problem.movement {
            Movement::Gather => {
                // Neighbours with one index move together.
                let run = if problem.aligned && !problem.varies[1] {
                    inner
                } else {
                    1
                } * dtype.size();
                let unit = 1 << (run | 16).trailing_zeros();
                inner = inner * dtype.size() / unit;
                this.needs = vec![(indices, 8), (table, unit), (list, unit)];
                (0, unit, [Null, Operand(2)])
            }
            Movement::Scatter { adds, ordered } => {
                this.needs = vec![(indices, 8), (list, dtype.size())];
                this.needs.extend(
                    ordered
                        .then_some((indices, 8))
                        .into_iter()
                        .chain([(table, dtype.size())]),
                );
                (
                    1 + usize::from(adds),
                    dtype as usize,
                    if ordered {
                        [Operand(2), Operand(3)]
                    } else {
                        [Null, Operand(2)]
                    },
                )
            }
        };
        let (len, addresses) = (
            outer * count * inner,
            [Operand(0), Operand(1), operands[0], operands[1], Mailbox],
        );
        let wide = [&[len, count, inner, extent][..], &problem.strides()].concat();
        this.push(
            "indexed",
            [len.div_ceil(1024), 256, 0],
            &addresses,
            &wide,
            &[mode, kind, problem.wraps.into(), problem.axis],
        );
        this
    }
}

pub(super) struct LinesPlan {
    pub(super) script: LineLaunches,
    kernels: Vec<Kernel>,
}

impl CudaBackend {
    pub(crate) fn plan_lines(&self, lines: &Lines) -> Result<Arc<CudaPlan>> {
        self.plan_launches(LineLaunches::of_lines(lines, &self.shared.card))
    }

    pub(crate) fn plan_indexed(&self, problem: &Indexed) -> Result<Arc<CudaPlan>> {
        self.plan_launches(LineLaunches::of_indexed(problem))
    }

    fn plan_launches(&self, script: LineLaunches) -> Result<Arc<CudaPlan>> {
        let kernels = (script.launches.iter())
            .map(|launch| self.shared.shipped.kernel(launch.ptx, RESIZABLE));
        let kernels = kernels.collect::<Result<_>>()?;
        Ok(Arc::new(CudaPlan(Routed::Lines(LinesPlan {
            script,
            kernels,
        }))))
    }
}

impl LinesPlan {
    pub(super) fn execute(
        &self,
        backend: &CudaBackend,
        mut memory: Memory<'_>,
    ) -> cuda_safe::Result<()> {
        launch::check(&self.script.needs, &memory)?;
        let ([bytes, zeroed], stream) = (self.script.bytes, &backend.stream);
        let mut workspace = memory.workspace.slice(..bytes)?;
        if zeroed > 0 {
            stream.fill_bytes(workspace.view_mut().slice(..zeroed)?, 0)?;
        }
        for (step, kernel) in self.script.launches.iter().zip(&self.kernels) {
            let (mut launch, mut operands) = (kernel.on(stream)?, SmallVec::<[u64; 4]>::new());
            for &input in &memory.inputs {
                operands.push(launch.readable(input)?);
            }
            operands.push(launch.writable(memory.outputs[0].view_mut())?);
            let mut start = 0;
            if bytes > 0 {
                launch::check_alignment("the workspace", workspace.view(), 16)?;
                start = launch.writable(workspace.view_mut())?;
            }
            let mut words = SmallVec::<[u64; 16]>::new();
            for &address in &step.addresses {
                words.push(match address {
                    Null => 0,
                    Operand(index) => operands[index],
                    Workspace(offset) => start + offset as u64,
                    Mailbox => launch.mailbox(backend.own.faults.mailbox()?)?,
                });
            }
            words.extend_from_slice(&step.numbers);
            launch.bytes(bytemuck::cast_slice(&words))?;
            // SAFETY: the parameter and the grid were made for this problem, whose operands `check` found
            // room for. The kernels check each of the user's indices, and an order is a permutation that a
            // sort wrote. Equal indices are ordered, so one thread writes each element. Blocks that share a
            // line wait by flags, which start at zero. Every thread waits for the kernel before it.
            unsafe { launch.launch_early(step.grid) }?;
        }
        Ok(())
    }
}
