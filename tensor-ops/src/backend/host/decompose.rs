//! Brings a matrix to the host, decomposes it, and writes the parts back.

use super::factor::{Factors, convert, factor_complex, factor_real};
use crate::backend::{Backend, Bytes, BytesMut};
use crate::base::dtype::with_element;
use crate::base::host_memory::host_zeros;
use crate::ir::decomposition::{Decomposition, Part};
use crate::{Element, Error, Result};

impl Decomposition {
    pub(super) fn factor<T: Element>(&self, matrix: &[T]) -> Result<Factors> {
        if matrix.is_empty() {
            return Ok(Factors::default());
        }
        if !matrix
            .iter()
            .all(|element| element.to_complex().is_finite())
        {
            return Err(Error::Decomposition(
                "an element is infinite or NaN".to_owned(),
            ));
        }
        if T::DTYPE.is_complex() {
            factor_complex(&convert(matrix)?, self.size(), self.kind)
        } else {
            factor_real(&convert(matrix)?, self.size(), self.kind)
        }
    }

    /// The elements of a part, with zeros from the factors' own rank up to `rank`.
    pub(super) fn elements<T: Element>(
        &self,
        factors: &Factors,
        part: Part,
        rank: usize,
    ) -> Result<Vec<T>> {
        fn fill<T: Element, U: Element>(to: &mut [T], from: &[U]) {
            for (to, from) in to.iter_mut().zip(from) {
                *to = T::from_complex(from.to_complex());
            }
        }
        let mut elements = host_zeros(self.describe(part, rank).0.iter().product())?;
        match part {
            _ if factors.rank == 0 => {}
            Part::Left => (elements.chunks_mut(rank))
                .zip(factors.left.chunks(factors.rank))
                .for_each(|(to, from)| fill(to, from)),
            Part::Values => fill(&mut elements, &factors.values[..factors.rank]),
            Part::Right => fill(&mut elements, &factors.right),
            Part::Rank => fill(&mut elements, &[factors.rank as f64]),
            Part::DiscardedWeight => fill(&mut elements, &[factors.discarded_weight]),
        }
        Ok(elements)
    }

    /// Writes each of the [`parts`](Self::parts), at the largest rank.
    pub(crate) fn execute(
        &self,
        backend: &Backend,
        input: &Bytes<'_>,
        outputs: &mut [BytesMut<'_>],
    ) -> Result<()> {
        let (rank, [height, width]) = (self.largest_rank(), self.size());
        let factors = with_element!(self.dtype, T => {
            let mut matrix: Vec<T> = host_zeros(height * width)?;
            backend.download(input.clone(), bytemuck::cast_slice_mut(&mut matrix))?;
            self.factor(&matrix)?
        });
        for (&part, output) in self.parts().iter().zip(outputs) {
            with_element!(self.describe(part, rank).1, T => {
                let elements: Vec<T> = self.elements(&factors, part, rank)?;
                backend.upload(bytemuck::cast_slice(&elements), output.reborrow())?;
            });
        }
        Ok(())
    }
}
