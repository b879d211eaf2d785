//! Joins tensors along an axis.

use std::ops::Bound::{Excluded, Included};

use super::fused::copy;
use super::{Arguments, Rules, View};
use crate::ir::Program;
use crate::{Error, Result};

#[derive(Clone, Debug, Hash)]
pub(crate) struct Concatenate {
    /// The only one in which the inputs' shapes may differ.
    pub(crate) axis: usize,
}

impl Rules for Concatenate {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        let (axis, parts) = (self.axis, &arguments.inputs);
        let refuse = || {
            let shapes: Vec<_> = parts.iter().map(View::shape).collect();
            Error::Shape(format!(
                "joining needs shapes that differ only in axis {axis}, not {shapes:?}"
            ))
        };
        let mut joined = parts.first().ok_or_else(refuse)?.shape().to_vec();
        *joined.get_mut(axis).ok_or_else(refuse)? = 0;
        for shape in parts.iter().map(View::shape) {
            let differs = |other| other != axis && shape[other] != joined[other];
            if shape.len() != joined.len() || (0..shape.len()).any(differs) {
                return Err(refuse());
            }
            joined[axis] = joined[axis].saturating_add(shape[axis]);
        }
        View::result(&joined, parts[0].dtype)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let mut start = 0;
        for part in &arguments.inputs {
            let (mut place, end) = (
                arguments.outputs[0].clone(),
                start + part.shape()[self.axis],
            );
            (place.layout).slice(self.axis, (Included(&start), Excluded(&end)), 1)?;
            copy(program, part, &place)?;
            start = end;
        }
        Ok(())
    }
}
