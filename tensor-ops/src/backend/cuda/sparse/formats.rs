//! A pattern on the card, in each storage format.

use std::sync::Weak;

use cuda_safe::cusparse::{Format, Structure};
use cuda_safe::{Buffer, Stream};
use parking_lot::Mutex;
use smallvec::smallvec;

use super::vendor::{self, Variant};
use crate::backend::cuda::{self, Backend, Memory};
use crate::backend::{Effort, PlanOptions};
use crate::base::Scalar;
use crate::ir::pattern::{Indices, Pattern, with_csr};
use crate::ir::sparse::{Operation, Sparse, Values};
use crate::{Error, Result, Route};

/// Which memory held some values, and how often its buffer had been written.
type Version = (cuda_safe::ViewId, u64);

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
    pub(super) plans: Mutex<Vec<(super::Purpose, u8, Weak<cuda::Plan>)>>,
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

/// The pattern as COO, whose values are in the same order.
pub(super) fn coordinates(stream: &Stream, pattern: &Pattern) -> Result<Structure> {
    let (shape, len) = (pattern.shape(), pattern.len());
    let rows = pattern.places().map(|[row, _]| row);
    let rows = Indices::collect(shape[0].max(shape[1]).max(len), len, rows)?;
    Ok(match (&rows, pattern.columns()) {
        (Indices::Narrow(rows), Indices::Narrow(columns)) => {
            Structure::from_host(stream, Format::Coo, shape, rows, columns)?
        }
        (Indices::Wide(rows), Indices::Wide(columns)) => {
            Structure::from_host(stream, Format::Coo, shape, rows, columns)?
        }
        _ => unreachable!("both were made for one largest value"),
    })
}

/// SpMV on a copy of the values in Sliced-ELL order, which is renewed when they have been written.
pub(in crate::backend::cuda) struct Sliced {
    rearrange: super::Plan,
    product: vendor::Plan,
    /// The copy, and the version of the values that it was made from.
    values: Mutex<(Buffer<u8>, Option<Version>)>,
    /// For graphs, whose replays cannot tell whether the values have changed.
    pub(super) captured: super::Plan,
}

/// Where each slice starts, and where the last ends, if the format suits the problem.
pub(super) fn slices(problem: &Sparse) -> Option<Vec<i32>> {
    let (pattern, rows) = (&problem.pattern, problem.pattern.shape()[0]);
    let stored = Values::Stored;
    if !matches!(problem.operation, Operation::Product { width: 1, values, .. } if values == stored)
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

impl Sliced {
    pub(super) fn new(backend: &Backend, problem: &Sparse, captured: super::Plan) -> Result<Self> {
        let unsuited = || Error::Sparse("Sliced-ELL does not suit this matrix".to_owned());
        let offsets = slices(problem).ok_or_else(unsuited)?;
        let (stream, pattern) = (backend.stream(), &problem.pattern);
        let (slots, mut slice) = (offsets[offsets.len() - 1] as usize, 0);
        let mut columns = Vec::new();
        crate::ir::pattern::reserve(&mut columns, slots)?;
        let sources = Pattern::selection([slots, pattern.len()], |slot| {
            while offsets[slice + 1] as usize <= slot {
                slice += 1;
            }
            let (row, depth) = (
                slice * SLICE + slot % SLICE,
                (slot - offsets[slice] as usize) / SLICE,
            );
            let entry = (row < pattern.shape()[0])
                .then(|| pattern.row(row).nth(depth))
                .flatten();
            columns.push(entry.map_or(-1, |entry| pattern.columns().at(entry) as i32));
            entry
        })?;
        let format = Format::SlicedEll { slice: SLICE };
        let structure = Structure::from_host(stream, format, pattern.shape(), &offsets, &columns)?;
        let rearrangement = Sparse {
            operation: Operation::Product {
                width: 1,
                values: Values::Ones,
                accumulate: false,
            },
            pattern: sources,
            aligned: true,
            ..*problem
        };
        let options = PlanOptions {
            effort: Effort::Reused,
            route: Route::Auto,
            progress: None,
        };
        Ok(Self {
            rearrange: super::plan(backend, &rearrangement, &options)?,
            product: vendor::Plan::over(backend, problem, Variant::SlicedEll, structure)?,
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
        let version = memory.inputs[1]
            .id()
            .map(|id| (id, memory.inputs[1].version()));
        if version.is_none() || *copied != version {
            *copied = None;
            let rearranging = Memory {
                inputs: smallvec![memory.inputs[1]],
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
    use super::super::Choice;
    use super::*;
    use crate::{DType, Device, SparseMatrix};

    /// Tuning seldom picks this format, so no test through the public interface can count on it.
    #[test]
    #[ignore = "needs a GPU"]
    fn gpu_the_sliced_copy_follows_the_values() -> Result<()> {
        const ROWS: usize = 64;
        let diagonal = (0..ROWS).map(|row| (row, row, 1.0));
        let matrix = SparseMatrix::<f64>::from_triplets(&Device::cpu(), [ROWS; 2], diagonal)?;
        let problem = Sparse {
            operation: Operation::Product {
                width: 1,
                values: Values::Stored,
                accumulate: false,
            },
            pattern: matrix.pattern().clone(),
            dtype: DType::F64,
            aligned: true,
            deterministic: false,
        };
        let backend = Backend::open(0)?;
        let captured = Box::new(Choice::Cusparse(Variant::Default));
        let plan = Choice::Sliced(captured).build(&backend, &problem)?;
        let (stream, bytes) = (backend.stream(), ROWS * size_of::<f64>());
        let sets = |sets: &[f64]| -> Vec<u8> {
            let set = |value: &f64| value.to_ne_bytes().repeat(ROWS);
            sets.iter().flat_map(set).collect()
        };
        let x = Buffer::from_slice(stream, &sets(&[1.0]))?;
        let times = |values: &Buffer<u8>, set: usize| -> Result<Vec<u8>> {
            let mut y = Buffer::zeroed(stream, bytes)?;
            let mut workspace = Buffer::zeroed(stream, plan.workspace_bytes())?;
            let memory = Memory {
                inputs: smallvec![
                    x.view(),
                    values.view().slice(set * bytes..(set + 1) * bytes)?
                ],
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
