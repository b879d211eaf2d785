//! Work on compressed rows that are operands, as one launch of rows.cu.

use std::sync::Arc;

use super::call::Address::{self, Null, Operand};
use super::call::ShippedCall;
use super::generate::Card;
use super::shipped::{Ptx, named, ptx};
use super::{CudaBackend, CudaPlan};
use crate::Result;
use crate::ir::rows::{RowTask, RowWork};

pub(super) static MODULES: [Ptx; 4] = [
    ptx!("rows_f64"),
    ptx!("rows_f32"),
    ptx!("rows_c64"),
    ptx!("rows_c128"),
];

const THREADS: usize = 256;

impl ShippedCall {
    pub(super) fn of_rows(work: &RowWork, card: &Card) -> Self {
        let (mut this, mean) = (Self::default(), work.entries.div_ceil(work.rows));
        // A lane takes a few entries at once, unless the card would then have too few threads.
        let lanes = |teams: usize, each: usize| {
            let filling = (512 * card.multiprocessors / teams).min(mean);
            mean.div_ceil(each)
                .max(filling)
                .clamp(1, 32)
                .next_power_of_two()
        };
        let (mut addresses, mut width, mut factors) = ([Null; 10], 1, [0.0; 4]);
        let place = |addresses: &mut [Address], fields: &[usize]| {
            (0..)
                .zip(fields)
                .for_each(|(at, &field)| addresses[field] = Operand(at))
        };
        // The numbers are those of the fields of `Task`, and of its modes.
        let (mode, lanes) = match work.task {
            RowTask::Relax(own) => {
                place(&mut addresses, &[0, 1, 2, 3, 4, 5, 6]);
                addresses[2] = if own.weighted { Operand(2) } else { Null };
                addresses[5] = if own.scaled { Operand(5) } else { Null };
                (width, factors) = (own.width, own.factors.map(f64::from));
                let each = if width < 4 { 4 } else { 64 };
                (
                    0,
                    if factors[3] == 0.0 {
                        1
                    } else {
                        lanes(work.rows * width, each)
                    },
                )
            }
            RowTask::Spread => {
                place(&mut addresses, &[0, 1, 7, 8]);
                (1, lanes(work.rows, 4))
            }
            RowTask::Rank { step } => {
                place(&mut addresses, &[7, 8]);
                width = step as usize;
                (2, 1)
            }
            RowTask::Count { .. } | RowTask::Multiply { .. } => {
                let counts = matches!(work.task, RowTask::Count { .. });
                place(
                    &mut addresses,
                    if counts {
                        &[0, 1, 7, 9, 8]
                    } else {
                        &[0, 1, 7, 9, 2, 3, 4, 8, 6]
                    },
                );
                addresses[5] = this.reserve(8 * work.entries.max(1));
                (4 - usize::from(counts), lanes(work.rows, 4))
            }
        };
        let teams = work.rows * if mode == 0 { width } else { 1 };
        let wide = [work.rows, work.entries, width]
            .into_iter()
            .chain(factors.map(|factor| factor.to_bits() as usize));
        let module = named(
            &MODULES,
            &format!("rows_{}", work.dtype).replace("complex", "c"),
        );
        this.push(
            module,
            [(teams * lanes).div_ceil(THREADS), THREADS, 0],
            &addresses,
            &Vec::from_iter(wide),
            &[mode, lanes.ilog2() as usize],
        );
        // Each operand is a packed view, and so aligned to its elements.
        this.needs = work.bytes.iter().map(|&bytes| (bytes, 1)).collect();
        this
    }
}

impl CudaBackend {
    pub(crate) fn plan_rows(&self, work: &RowWork) -> Result<Arc<CudaPlan>> {
        self.plan_call(ShippedCall::of_rows(work, &self.shared.card))
    }
}
