//! Operations between one sparse and two dense operands, prepared once and run many times.

mod algorithm;
mod plan;
mod products;
mod routine;
mod solves;
mod unblocked;

pub use algorithm::Algorithm;
pub use products::{Sddmm, SpMm, SpMv};
pub use solves::{SpSm, SpSv, Triangle};

use super::library::{CUDA_13_0_1, first_use, require, require_aligned, unsupported};
use super::{DenseLayout, Handle, Matrix, Operation, Structure, Value};
use crate::error::require_length;
use crate::memory::Region;
use crate::{DType, Error, Result, View};

/// Choices for an operation with dense matrices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct MatrixOptions {
    first: Operation,
    second: Operation,
    staging: bool,
}

impl MatrixOptions {
    /// Sets what is done to the first input. The default is nothing.
    pub fn first(self, first: Operation) -> Self {
        Self { first, ..self }
    }

    /// Sets what is done to the second input. The default is nothing.
    ///
    /// Only SpMM on CSR, CSC and COO can conjugate a dense operand.
    pub fn second(self, second: Operation) -> Self {
        Self { second, ..self }
    }

    /// Keeps spare memory as large as the dense operands, so that any view is accepted.
    ///
    /// A view that is not aligned to 16 bytes, or is shorter than [`DenseLayout::padded_reach`], is
    /// then copied through it. By default, such a view is an error.
    pub fn staging(self, staging: bool) -> Self {
        Self { staging, ..self }
    }
}

/// Fails unless `m` by `k` times `k` by `n` gives `m` by `n`.
fn require_product(
    handle: &Handle,
    left: [usize; 2],
    right: [usize; 2],
    result: [usize; 2],
) -> Result<()> {
    if left[1] != right[0] || [left[0], right[1]] != result {
        return Err(Error::InvalidArgument(format!(
            "a product of shapes {left:?} and {right:?} does not have shape {result:?}"
        )));
    }
    if left.contains(&1) || right.contains(&1) {
        require(
            handle.library(),
            "a matrix operand with an extent of 1",
            CUDA_13_0_1,
        )?;
    }
    Ok(())
}

/// Fails if `operation` would conjugate a dense operand of a routine that cannot.
///
/// cuSPARSE does not always check this: SDDMM accepts it, and then faults on the device.
fn require_unconjugated(name: &str, operation: Operation, data_type: DType) -> Result<()> {
    if operation.on(data_type) == Operation::Adjoint {
        return unsupported(format!(
            "{name} with the adjoint of a {data_type} dense matrix; conjugate it first, and transpose"
        ));
    }
    Ok(())
}

/// Fails unless each input has one matrix, or one for each of the output's.
fn require_batches(inputs: [usize; 2], output: usize) -> Result<()> {
    if inputs.iter().any(|batches| ![1, output].contains(batches)) {
        return Err(Error::InvalidArgument(format!(
            "batches of {} and {} matrices do not give {output}",
            inputs[0], inputs[1]
        )));
    }
    Ok(())
}

/// The layout of zeros that stand in for an operand, when the sum over the inner extent is empty.
fn zeros_layout(shape: [usize; 2], like: DenseLayout) -> Result<DenseLayout> {
    let one = DenseLayout::packed(shape, like.order())?;
    one.batched(like.batches(), one.reach().next_multiple_of(8))
}

/// Fails unless an operand has the layout that was prepared.
#[inline]
fn require_layouts(prepared: &[DenseLayout; 2], given: [DenseLayout; 2]) -> Result<()> {
    match prepared
        .iter()
        .zip(given)
        .find(|(prepared, given)| *prepared != given)
    {
        Some((prepared, given)) => Err(Error::InvalidArgument(format!(
            "the operation was prepared for {prepared:?}, not {given:?}"
        ))),
        None => Ok(()),
    }
}

/// The sparse operand that an operation was prepared for.
#[derive(Debug)]
pub(super) struct Expected {
    structure: Structure,
    batches: usize,
}

impl Expected {
    pub(super) fn of<T: Value>(matrix: &Matrix<T>) -> Self {
        Self {
            structure: matrix.structure().clone(),
            batches: matrix.batches(),
        }
    }

    /// The values of `matrix`, if it is such an operand.
    #[inline]
    pub(super) fn values<'a, T: Value>(&self, matrix: &'a Matrix<T>) -> Result<Region<'a>> {
        if *matrix.structure() != self.structure {
            return Err(Error::InvalidArgument(
                "the matrix does not share the structure that the operation was prepared for"
                    .into(),
            ));
        }
        require_length(
            "the batch of sparse matrices",
            self.batches,
            matrix.batches(),
        )?;
        Ok(matrix.values().region())
    }

    /// `values`, if they could be those of such an operand.
    #[inline]
    fn loose<'a, T: Value>(&self, values: View<'a, T>) -> Result<Region<'a>> {
        let count = self.structure.value_count() * self.batches;
        require_length("the value array", count, values.len())?;
        require_aligned("the value array", values.alignment())?;
        Ok(values.region())
    }
}

/// Begins preparing, which no graph can record. The result is held until the operation is ready.
pub(super) fn begin(handle: &Handle) -> Result<impl Sized + use<>> {
    handle
        .stream()
        .refuse_capture("preparing a sparse operation")?;
    Ok(first_use(handle.library()))
}

/// Gives an operation its `lend` method, from the path to its plan.
macro_rules! lend {
    ($($field:ident).+) => {
        /// Adds the operation's own memory to the loans of a graph that has captured it.
        ///
        /// Its operands are lent as usual. A graph that has outlived the operation needs no such loan.
        pub fn lend<'a>(&'a mut self, loans: $crate::Loans<'a>) -> $crate::Loans<'a> {
            super::plan::lend(&mut self.$($field).+, loans)
        }
    };
}
use lend;
