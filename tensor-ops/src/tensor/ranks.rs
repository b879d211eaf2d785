//! Shares a plan's slices among MPI ranks.

use std::hash::{DefaultHasher, Hash, Hasher};

use mpi::collective::SystemOperation;
use mpi::traits::CommunicatorCollectives;
use num_complex::Complex64;

use crate::{EinsumPlan, Element, Error, OperandKind, Operands, Result, Tensor};

/// The values that are summed in one message, which keeps counts within MPI's 32 bits.
const CHUNK: usize = 1 << 20;

impl<T: Element> EinsumPlan<T> {
    /// Runs this rank's share of the slices, and gives every rank the sum over all ranks.
    ///
    /// Every rank of `ranks` calls it with the same operands and a plan for its own device. The sum
    /// passes through host memory, in double precision.
    ///
    /// # Errors
    ///
    /// If one rank fails, all do. So do ranks whose plans differ in their path or slices, as they may
    /// after a search with a time budget, or on unlike devices.
    pub fn run_on_ranks<O: OperandKind<Element = T>>(
        &mut self,
        ranks: &impl CommunicatorCollectives,
        operands: impl Operands<O>,
    ) -> Result<Tensor<T>> {
        let mut hasher = DefaultHasher::new();
        (self.path(), self.slicing(), self.output_shape(), T::DTYPE).hash(&mut hasher);
        let own = [hasher.finish(), !hasher.finish()];
        let mut common = [0; 2];
        ranks.all_reduce_into(&own[..], &mut common[..], SystemOperation::bitwise_and());
        if common != own {
            return Err(Error::Ranks(
                "the ranks have planned different paths, slices or results".to_owned(),
            ));
        }

        let (rank, size) = (ranks.rank().unsigned_abs(), ranks.size().unsigned_abs());
        let boundary =
            |rank: u32| (u128::from(self.slices()) * u128::from(rank) / u128::from(size)) as u64;
        let share = boundary(rank)..boundary(rank + 1);
        let outcome = Tensor::zeros(self.device(), self.output_shape()).and_then(|mut result| {
            self.run_slices_into(share, operands, &mut result)?;
            Ok((result.to_vec()?, result))
        });
        let mut failed = 0;
        ranks.all_reduce_into(
            &if outcome.is_ok() { -1 } else { ranks.rank() },
            &mut failed,
            SystemOperation::max(),
        );
        let (mut values, mut result) = outcome?;
        if failed >= 0 {
            return Err(Error::Ranks(format!(
                "rank {failed} could not run its slices"
            )));
        }

        let width = 1 + usize::from(T::DTYPE.is_complex());
        for chunk in values.chunks_mut(CHUNK) {
            let parts = chunk
                .iter()
                .map(|value| value.to_complex())
                .flat_map(|z| [z.re, z.im].into_iter().take(width));
            let parts: Vec<f64> = parts.collect();
            let mut sums = vec![0.0; parts.len()];
            ranks.all_reduce_into(&parts[..], &mut sums[..], SystemOperation::sum());
            for (value, sum) in chunk.iter_mut().zip(sums.chunks(width)) {
                *value =
                    T::from_complex(Complex64::new(sum[0], sum.get(1).copied().unwrap_or(0.0)));
            }
        }
        result.copy_from_slice(&values)?;
        Ok(result)
    }
}
