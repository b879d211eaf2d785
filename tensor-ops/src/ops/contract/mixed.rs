//! Einsums whose operands and result are not all of one type.

use super::bind::Bound;
use crate::ops::View;
use crate::ops::builder::Builder;
use crate::{DType, Einsum, Precision, Result};

impl Einsum {
    /// Another expression with the same settings.
    pub(super) fn relabelled(&self, inputs: Vec<Vec<usize>>, output: &[usize]) -> Result<Self> {
        let expression = Self::from_labels(inputs, Some(output))?.expression;
        Ok(Self {
            expression,
            ..self.clone()
        })
    }

    /// The einsum in a type that holds each operand's.
    pub(crate) fn write_in(
        &self,
        dtype: DType,
        builder: &mut dyn Builder,
        inputs: &[View],
    ) -> Result<View> {
        let mut bound = Bound::new(
            &self.expression,
            &Vec::from_iter(inputs.iter().map(View::shape)),
        )?;
        let (mut operands, mut einsum) = (inputs.to_vec(), self.clone());
        if dtype.is_complex()
            && (inputs.iter().enumerate())
                .all(|(place, input)| (input.dtype == dtype) == (place == 0))
        {
            // The two parts of the one complex operand are a label of a real einsum.
            let (parts, first) = (bound.extents.len(), &inputs[0]);
            operands[0] = if first.layout.conjugate {
                builder.copy(first)?
            } else {
                first.clone()
            }
            .parts();
            bound.inputs[0].push(parts);
            bound.output.push(parts);
            let result = builder.einsum(
                self.relabelled(bound.inputs, &bound.output)?,
                &Vec::from_iter(&operands),
            )?;
            return View::packed(
                result.buffer,
                &result.shape()[..bound.output.len() - 1],
                dtype,
            );
        }
        // TF32 holds every 16-bit number, so it rounds nothing in one product of two operands as they are.
        if let [a, b] = &bound.inputs[..] {
            let shared =
                |label| bound.output.contains(label) || a.contains(label) && b.contains(label);
            let whole = |(input, labels): (&View, &Vec<usize>)| {
                (input.shape().iter().zip(labels))
                    .all(|(&extent, &label)| extent == bound.extents[label])
            };
            let plain =
                a.iter().chain(b).all(shared) && inputs.iter().zip(&bound.inputs).all(whole);
            if plain && inputs.iter().all(|input| input.dtype.size() == 2) {
                einsum = einsum.precision(Precision::Tf32);
            }
        }
        for operand in operands.iter_mut().filter(|operand| operand.dtype != dtype) {
            *operand = builder.packed(operand, dtype)?;
        }
        builder.einsum(einsum, &Vec::from_iter(&operands))
    }
}
