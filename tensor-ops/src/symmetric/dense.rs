//! Conversions between symmetric and dense tensors.

use super::tensor::structure_of;
use super::{Charge, Leg, SymmetricTensor, moves};
use crate::base::dtype::unravel;
use crate::ir::grouped::JobList;
use crate::ir::sectors::{Structure, packed_strides};
use crate::{AsOperand, Element, Result, Tensor};

/// Copies each block to its place in a packed dense tensor, or the other way.
fn copies(structure: &Structure, to_dense: bool) -> JobList {
    let legs = structure.legs();
    let starts = Vec::from_iter(legs.iter().map(Leg::starts));
    let strides = packed_strides(&Vec::from_iter(legs.iter().map(Leg::extent)));
    let mut list = JobList::new(legs.len().max(1), 0);
    for block in 0..structure.count() {
        let (shape, sectors) = (structure.shape(block), structure.sectors(block));
        let corner =
            (0..legs.len()).map(|axis| starts[axis][sectors[axis] as usize] * strides[axis]);
        let own = packed_strides(&shape);
        let places = [
            (structure.offset(block), &own[..]),
            (corner.sum(), &strides[..]),
        ];
        list.copy(
            &shape,
            places[usize::from(!to_dense)],
            places[usize::from(to_dense)],
        );
    }
    list
}

impl<T: Element> SymmetricTensor<T> {
    /// Takes the blocks of a dense tensor, on its device. It waits for the check of the other elements.
    ///
    /// # Errors
    ///
    /// If its shape is not that of the legs. [`Error::ForbiddenElement`](crate::Error::ForbiddenElement) names
    /// the first element outside the blocks that is not exactly zero.
    pub fn from_dense(
        dense: impl AsOperand<Element = T>,
        legs: impl IntoIterator<Item = Leg>,
        charge: impl Into<Charge>,
    ) -> Result<Self> {
        let this = Self::project(&dense, legs, charge)?;
        let (mut rest, mut list) = (
            dense.as_operand().dense()?.to_tensor()?,
            JobList::new(this.legs().len(), 0),
        );
        if rest.is_empty() {
            return Ok(this);
        }
        copies(&this.structure, true)
            .jobs()
            .for_each(|job| list.job(job.offset, job.modes.iter().copied()));
        moves::run(list, &[this.values.view()], &mut rest)?;
        if !rest.cast::<bool>().max(..)?.item()? {
            return Ok(this);
        }
        let rest = rest.to_vec()?;
        let at = rest
            .iter()
            .position(|value| *value != T::zeroed())
            .unwrap_or(0);
        let index = unravel(at, &this.shape());
        let charge = |(leg, &index): (&Leg, &usize)| {
            leg.sectors()[leg.starts().partition_point(|&start| start <= index) - 1].0
        };
        let charges = Vec::from_iter(this.legs().iter().zip(&index).map(charge));
        bail!(ForbiddenElement { index: index.clone() }: "element {index:?} is {:?}, but its charges {charges:?} do not \
            make the total {}; `project` drops such elements", rest[at], this.charge())
    }

    /// As [`from_dense`](Self::from_dense), but drops whatever lies outside the blocks, such as rounding errors.
    pub fn project(
        dense: impl AsOperand<Element = T>,
        legs: impl IntoIterator<Item = Leg>,
        charge: impl Into<Charge>,
    ) -> Result<Self> {
        let (structure, dense) = (structure_of::<T>(legs, charge)?, dense.as_operand());
        let (dense, shape) = (
            dense.dense()?,
            Vec::from_iter(structure.legs().iter().map(Leg::extent)),
        );
        if dense.shape() != shape {
            bail!(ShapeMismatch { expected: shape.clone(), found: dense.shape() }:
                "the legs have the extents {shape:?}, but the tensor has shape {:?}", dense.shape());
        }
        let mut this = Self::allocate(dense.device(), structure)?;
        if !this.values.is_empty() {
            let packed = (!dense.layout.is_row_major())
                .then(|| dense.to_tensor())
                .transpose()?;
            moves::run(
                copies(&this.structure, false),
                &[packed.as_ref().map_or(dense, Tensor::view)],
                &mut this.values,
            )?;
        }
        Ok(this)
    }

    /// The dense tensor, with zeros outside the blocks.
    pub fn to_dense(&self) -> Result<Tensor<T>> {
        let mut dense = Tensor::zeros(self.device(), self.shape())?;
        if !self.values.is_empty() {
            moves::run(
                copies(&self.structure, true),
                &[self.values.view()],
                &mut dense,
            )?;
        }
        Ok(dense)
    }
}
