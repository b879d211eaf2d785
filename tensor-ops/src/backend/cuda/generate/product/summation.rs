//! The arithmetic and the order of summation of product.cu, which the problem and the card fix.
//! A tiling that keeps to them gives the same bits.

use super::shape::{COLUMNS, DEPTH, OUT, Product, ROWS};
use crate::DType;
use crate::backend::cuda::generate::card::{Card, Cores};
use crate::ir::problem::{Contraction, PerMode};

#[derive(Clone, Debug)]
pub(super) struct Summation {
    pub(super) cores: Cores,
    /// Whether the rows are `b`'s modes, as the output's fastest is.
    pub(super) swapped: bool,
    /// The summed modes, in the order in which they count up the depth.
    pub(super) depth: PerMode<usize>,
    /// How many terms one instruction adds in an order of its own. Real f64 adds them one by one.
    unit: usize,
}

impl Summation {
    /// `None` if it is no matrix product, or no kernel is shipped for its type on this card.
    pub(super) fn of(problem: &Contraction, card: &Card) -> Option<Self> {
        let (product, dtype) = (Product::new(problem, false), problem.out.dtype);
        let cores = match (card.cores_for(problem)[0], dtype) {
            (Cores::Fma, DType::F64 | DType::C128) => Cores::F64,
            (Cores::Fma, DType::C64) => return None,
            (cores, _) => cores,
        };
        if !super::is_matrix_product(problem) || card.capability.0 < 8 || problem.fp8_inputs() > 0 {
            return None;
        }
        let leader = [ROWS, COLUMNS]
            .into_iter()
            .max_by_key(|&side| (product.depth_major(side), product.bytes[side] as u64))?;
        let mut groups = product.orders[OUT].iter().map(|&mode| product.groups[mode]);
        Some(Self {
            cores,
            swapped: groups.find(|group| *group <= COLUMNS) == Some(COLUMNS),
            depth: product.modes_of(DEPTH, leader),
            unit: match cores {
                Cores::Half => 16,
                _ if cores == Cores::Tf32 || dtype.is_complex() => 8,
                _ => 1,
            },
        })
    }

    /// The cores that can do the same arithmetic.
    pub(super) fn equal_cores(&self) -> Vec<Cores> {
        let plain = self.cores == Cores::F64 && self.unit == 1;
        let fma = plain.then_some(Cores::Fma);
        [self.cores].into_iter().chain(fma).collect()
    }

    /// The lengths of the summed modes, up to `most` in all and in rising order, at which a box is
    /// a stretch of the depth and starts on a whole unit. The other modes have length 1.
    pub(super) fn boxes(
        &self,
        extents: &[usize],
        choices: &[Vec<usize>],
        most: usize,
    ) -> Vec<(usize, PerMode<usize>)> {
        let (mut lengths, mut whole) = (PerMode::from_elem(1, extents.len()), 1);
        let mut found = Vec::new();
        for (index, &mode) in self.depth.iter().enumerate() {
            let (extent, last) = (extents[mode], index + 1 == self.depth.len());
            let fills = |length: usize| (whole * (length % self.unit)).is_multiple_of(self.unit);
            for length in (1 + index.min(1)..=extent).take_while(|length| whole * length <= most) {
                let aligned = fills(length) && (last || fills(extent));
                let wanted = choices[mode].contains(&length) || (self.unit > 1 && found.is_empty());
                lengths[mode] = length;
                if wanted && (aligned || (last && length == extent)) {
                    found.push((whole * length, lengths.clone()));
                }
            }
            whole = whole.saturating_mul(extent);
        }
        found
    }
}
