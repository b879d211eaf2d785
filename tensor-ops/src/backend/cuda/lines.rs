//! Work along an axis, by the shipped kernels normalize.cu, search.cu, scan.cu, sort.cu and indexed.cu.

use std::sync::Arc;

use super::call::Address::{self, Mailbox, Null, Operand};
use super::call::ShippedCall;
use super::generate::Card;
use super::shipped::{Ptx, named, ptx};
use super::{CudaBackend, CudaPlan};
use crate::Result;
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

impl ShippedCall {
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
                named(&MODULES, &module),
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
                named(&MODULES, "sort"),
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
            named(&MODULES, "indexed"),
            [len.div_ceil(1024), 256, 0],
            &addresses,
            &wide,
            &[mode, kind, problem.wraps.into(), problem.axis],
        );
        this
    }
}

impl CudaBackend {
    pub(crate) fn plan_lines(&self, lines: &Lines) -> Result<Arc<CudaPlan>> {
        self.plan_call(ShippedCall::of_lines(lines, &self.shared.card))
    }

    pub(crate) fn plan_indexed(&self, problem: &Indexed) -> Result<Arc<CudaPlan>> {
        self.plan_call(ShippedCall::of_indexed(problem))
    }
}
