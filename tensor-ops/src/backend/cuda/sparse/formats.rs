//! A pattern on the card, in each storage format.

use std::sync::Weak;

use cuda_safe::cusparse::{Format, Structure};
use cuda_safe::{Buffer, Stream, View, ViewMut};
use parking_lot::Mutex;
use smallvec::smallvec;

use super::vendor::{CusparseMethod, CusparsePlan};
use crate::Result;
use crate::backend::cuda::{self, CudaBackend, Memory};
use crate::backend::{Effort, PlanOptions, Version};
use crate::base::Scalar;
use crate::ir::pattern::{Indices, with_csr};
use crate::ir::{Pattern, Sparse, SparseOp, Values};

/// Rows in a slice of Sliced-ELL.
const SLICE: usize = 32;

/// Sliced-ELL is not tried if it would store more than this many slots for each entry.
const MOST_PADDING: f64 = 1.25;

/// What cards hold of one pattern.
#[derive(Default)]
pub(super) struct Resident {
    /// Its CSR arrays.
    structures: Mutex<Vec<(cuda_safe::Device, Structure)>>,
    /// The plans that are in use. They own device memory, so no cache keeps them alive.
    pub(super) plans: Mutex<Vec<(super::Purpose, u8, Weak<cuda::CudaPlan>)>>,
}

/// The pattern as CSR, which is uploaded once for each card.
pub(super) fn structure(stream: &Stream, pattern: &Pattern) -> Result<Structure> {
    let mut resident = pattern.resident::<Resident>().structures.lock();
    if let Some((_, found)) = resident.iter().find(|(card, _)| card == stream.device()) {
        return Ok(found.clone());
    }
    let structure = with_csr!(pattern, offsets, columns => {
        Structure::from_host(stream, Format::Csr, pattern.shape(), offsets, columns)
    })?;
    resident.push((stream.device().clone(), structure.clone()));
    Ok(structure)
}

impl CudaBackend {
    pub(crate) fn copy_indices(&self, pattern: &Pattern, to: [ViewMut<'_, u8>; 2]) -> Result<()> {
        let structure = structure(&self.stream, pattern)?;
        let mut pairs = structure.arrays::<i32>()?.into_iter().zip(to);
        Ok(pairs.try_for_each(|(from, to)| self.stream.copy(from.cast::<u8>()?, to))?)
    }

    #[expect(
        unsafe_code,
        reason = "indices that are known to be valid are not checked again"
    )]
    pub(crate) fn keep_indices(&self, pattern: &Pattern, from: [View<'_, u8>; 2]) -> Result<()> {
        let (stream, mut resident) = (
            &self.stream,
            pattern.resident::<Resident>().structures.lock(),
        );
        if resident.iter().all(|(card, _)| card != stream.device()) {
            let [offsets, columns] = from.map(|own| Buffer::from_view(stream, own.cast::<i32>()?));
            // SAFETY: they equal the pattern's arrays, which keep the rules of CSR.
            let structure = unsafe {
                Structure::from_device_unchecked(
                    stream,
                    Format::Csr,
                    pattern.shape(),
                    offsets?,
                    columns?,
                )
            }?;
            resident.push((stream.device().clone(), structure));
        }
        Ok(())
    }
}

/// The pattern as COO, whose values are in the same order.
pub(super) fn coordinates(stream: &Stream, pattern: &Pattern) -> Result<Structure> {
    let (shape, len) = (pattern.shape(), pattern.len());
    let rows = pattern.places().map(|[row, _]| row);
    let rows = Indices::collect(shape[0].max(shape[1]).max(len), len, rows)?;
    with_csr!(&rows, pattern.columns(); rows, columns => {
        Ok(Structure::from_host(stream, Format::Coo, shape, rows, columns)?)
    })
}

/// SpMV on a copy of the values in Sliced-ELL order, which is renewed when they have been written.
pub(in crate::backend::cuda) struct SlicedEll {
    rearrange: super::SparsePlan,
    product: CusparsePlan,
    /// The copy, and the version of the values that it was made from.
    values: Mutex<(Buffer<u8>, Option<Version>)>,
    /// For graphs, whose replays cannot tell whether the values have changed.
    pub(super) captured: super::SparsePlan,
}

/// Where each slice starts, and where the last ends, if the format suits the problem.
pub(super) fn slices(problem: &Sparse) -> Option<Vec<i32>> {
    let (pattern, rows) = (&problem.pattern, problem.pattern.shape()[0]);
    let stored = Values::Stored;
    if !matches!(problem.operation, SparseOp::Product { width: 1, values, .. } if values == stored)
        || pattern.index_size() != 4
    {
        return None;
    }
    let mut offsets = vec![0];
    let mut slots = 0;
    for first in (0..rows).step_by(SLICE) {
        let lengths = (first..rows.min(first + SLICE)).map(|row| pattern.row(row).len());
        slots += SLICE * lengths.max()?;
        offsets.push(i32::try_from(slots).ok()?);
    }
    (slots as f64 <= MOST_PADDING * pattern.len() as f64).then_some(offsets)
}

impl SlicedEll {
    pub(super) fn new(
        backend: &CudaBackend,
        problem: &Sparse,
        captured: super::SparsePlan,
    ) -> Result<Self> {
        let unsuited = || err!(Sparse: "Sliced-ELL does not suit this matrix");
        let offsets = slices(problem).ok_or_else(unsuited)?;
        let (stream, pattern) = (backend.stream(), &problem.pattern);
        let (slots, mut slice) = (offsets[offsets.len() - 1] as usize, 0);
        let mut columns = Vec::new();
        crate::base::reserve(&mut columns, slots)?;
        let sources = Pattern::selection([slots, pattern.len()], |slot| {
            while offsets[slice + 1] as usize <= slot {
                slice += 1;
            }
            let row = slice * SLICE + slot % SLICE;
            let depth = (slot - offsets[slice] as usize) / SLICE;
            let row = (row < pattern.shape()[0]).then_some(row);
            let entry = row.and_then(|row| pattern.row(row).nth(depth));
            columns.push(entry.map_or(-1, |entry| pattern.columns().at(entry) as i32));
            entry
        })?;
        let format = Format::SlicedEll { slice: SLICE };
        let structure = Structure::from_host(stream, format, pattern.shape(), &offsets, &columns)?;
        let rearrangement = Sparse {
            operation: SparseOp::product(1, Values::Ones, false),
            pattern: sources,
            aligned: true,
            ..*problem
        };
        let options = PlanOptions::new(Effort::Reused);
        Ok(Self {
            rearrange: super::plan(backend, &rearrangement, &options)?,
            product: CusparsePlan::over(backend, problem, CusparseMethod::SlicedEll, structure)?,
            values: Mutex::new((Buffer::zeroed(stream, slots * problem.dtype.size())?, None)),
            captured,
        })
    }

    pub(super) fn execute(
        &self,
        stream: &Stream,
        mut memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        if stream.is_capturing() {
            return self.captured.execute(stream, memory, scalars);
        }
        let (copy, copied) = &mut *self.values.lock();
        // A version stands for the whole buffer, which may hold several sets of values.
        let values = memory.inputs[1];
        let version = values.id().map(|id| Version::Cuda(id, values.version()));
        if version.is_none() || *copied != version {
            *copied = None;
            let rearranging = Memory {
                inputs: smallvec![values],
                outputs: smallvec![copy.view_mut()],
                workspace: memory.workspace.view_mut(),
            };
            let plain = [Scalar::ONE, Scalar::ZERO];
            self.rearrange.execute(stream, rearranging, &plain)?;
            *copied = version;
        }
        let multiplying = Memory {
            inputs: smallvec![memory.inputs[0], copy.view()],
            outputs: smallvec![memory.outputs[0].view_mut()],
            workspace: memory.workspace.view_mut(),
        };
        self.product.execute(stream, multiplying, scalars)
    }
}

#[cfg(test)]
mod tests {
    use super::super::SparseChoice;
    use super::*;
    use crate::DType;

    /// Tuning seldom picks this format, so no test through the public interface can count on it.
    #[test]
    #[ignore = "needs a GPU"]
    fn gpu_the_sliced_copy_follows_the_values() -> Result<()> {
        const ROWS: usize = 64;
        let problem = Sparse {
            operation: SparseOp::product(1, Values::Stored, false),
            pattern: Pattern::selection([ROWS; 2], Some)?,
            dtype: DType::F64,
            aligned: true,
            deterministic: false,
        };
        let backend = CudaBackend::open(0)?;
        let captured = Box::new(SparseChoice::Cusparse(CusparseMethod::Default));
        let plan = SparseChoice::Sliced(captured).build(&backend, &problem)?;
        let (stream, bytes) = (backend.stream(), ROWS * size_of::<f64>());
        let sets = |sets: &[f64]| -> Vec<u8> {
            let set = |value: &f64| value.to_ne_bytes().repeat(ROWS);
            sets.iter().flat_map(set).collect()
        };
        let x = Buffer::from_slice(stream, &sets(&[1.0]))?;
        let times = |values: &Buffer<u8>, set: usize| -> Result<Vec<u8>> {
            let mut y = Buffer::zeroed(stream, bytes)?;
            let mut workspace = Buffer::zeroed(stream, plan.workspace_bytes())?;
            let values = values.view().slice(set * bytes..(set + 1) * bytes)?;
            let memory = Memory {
                inputs: smallvec![x.view(), values],
                outputs: smallvec![y.view_mut()],
                workspace: workspace.view_mut(),
            };
            plan.execute(stream, memory, &[Scalar::ONE, Scalar::ZERO])?;
            Ok(y.to_vec(stream)?)
        };
        let mut values = Buffer::from_slice(stream, &sets(&[2.0, 3.0]))?;
        assert_eq!(times(&values, 0)?, sets(&[2.0]));
        assert_eq!(times(&values, 1)?, sets(&[3.0]));
        stream.upload(&sets(&[4.0, 5.0]), &mut values)?;
        assert_eq!(times(&values, 1)?, sets(&[5.0]));
        Ok(())
    }
}
