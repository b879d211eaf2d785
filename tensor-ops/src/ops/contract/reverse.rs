//! The gradients of an einsum as other operations.

use super::bind::Bound;
use super::{Contract, PLAIN};
use crate::base::{Layout, distinct};
use crate::ir::{Coefficient, Pattern};
use crate::ops::builder::Builder;
use crate::ops::generate::Generate;
use crate::ops::gradient::view::placed;
use crate::ops::{Op, View, check_output};
use crate::{DType, Einsum, Error, Result};

impl Contract {
    /// The cotangents of the inputs that are `wanted`, from those of the outputs.
    pub(crate) fn pull_back(
        &self,
        builder: &mut dyn Builder,
        inputs: &[View],
        outputs: &[View],
        cotangents: &[Option<View>],
        wanted: &[bool],
    ) -> Result<Vec<Option<View>>> {
        let (einsum, mut sums) = (&self.einsum, vec![None; inputs.len()]);
        let operands = inputs.len() - usize::from(self.gradients.is_some());
        for (place, g) in cotangents
            .iter()
            .enumerate()
            .filter_map(|(place, g)| Some((place, g.as_ref()?)))
        {
            let (mut varied, mut of) = (
                inputs[..operands].to_vec(),
                Vec::from_iter((0..operands).filter(|&at| wanted[at])),
            );
            let mut weights = View {
                pattern: outputs[place].pattern.clone(),
                ..g.clone()
            };
            // The gradient in one operand, weighted by `g`, is the einsum with `g` in that operand's place.
            if let Some(own) = self.gradients.as_ref().map(|gradients| gradients[place]) {
                (varied[own], weights) = (g.clone(), inputs[operands].clone());
                of.retain(|&at| at != own);
                if wanted[operands] {
                    let term = builder.einsum(einsum.clone(), &Vec::from_iter(&varied))?;
                    builder.accumulate(&mut sums[operands], term)?;
                }
            }
            for (term, at) in einsum
                .write_gradients(builder, varied, weights, &of)?
                .into_iter()
                .zip(of)
            {
                builder.accumulate(&mut sums[at], term)?;
            }
        }
        Ok(sums)
    }
}

impl Einsum {
    /// The gradients of the operands at the positions `of`. That of a sparse one has a number for each entry.
    pub(crate) fn write_gradients(
        &self,
        builder: &mut dyn Builder,
        mut operands: Vec<View>,
        cotangent: View,
        of: &[usize],
    ) -> Result<Vec<View>> {
        if operands.iter().any(|view| view.pattern.is_some()) {
            return of
                .iter()
                .map(|&of| self.beside_sparse(builder, &operands, &cotangent, of))
                .collect();
        } else if cotangent.pattern.is_some() {
            return Err(Error::needs_dense());
        }
        operands.push(cotangent);
        for input in operands.iter_mut().filter(|input| input.repeats_elements()) {
            *input = builder.copy(input)?;
        }
        builder.call(
            Op::contract_gradient(self.clone(), of),
            operands,
            PLAIN.map(Coefficient::Constant).into(),
        )
    }

    /// An einsum of the other operands, conjugated, and the cotangent.
    fn beside_sparse(
        &self,
        builder: &mut dyn Builder,
        operands: &[View],
        cotangent: &View,
        of: usize,
    ) -> Result<View> {
        let Bound {
            inputs: mut terms,
            output,
            extents,
            ..
        } = Bound::new(
            &self.expression,
            &Vec::from_iter(operands.iter().map(View::shape)),
        )?;
        let Some(own) = operands.get(of) else {
            bail!(Expression: "{of} is not a position among {} operand(s)", operands.len());
        };
        check_output(
            &Vec::from_iter(output.iter().map(|&label| extents[label])),
            cotangent.shape(),
        )?;
        let (labels, mut others) = (
            terms[of].clone(),
            Vec::from_iter(operands.iter().map(View::conj)),
        );
        let is_full = |&axis: &usize| own.shape()[axis] == extents[labels[axis]];
        let axes = Vec::from_iter((0..labels.len()).filter(is_full));
        let mut kept = Vec::from_iter(axes.iter().map(|&axis| labels[axis]));
        if let Some(pattern) = &own.pattern {
            // Ones at its entries sample the product there.
            others[of] = ones(builder, pattern.clone(), own.dtype)?;
        } else {
            others.remove(of);
            terms.remove(of);
        }
        others.push(cotangent.clone());
        terms.push(output);
        let all = distinct(kept.iter().copied());
        if all.len() < kept.len() {
            kept = all;
        }
        let present = Vec::from_iter(
            kept.iter()
                .copied()
                .filter(|label| terms.iter().flatten().any(|other| other == label)),
        );
        let mut found =
            builder.einsum(self.relabelled(terms, &present)?, &Vec::from_iter(&others))?;

        if let Some(pattern) = &own.pattern {
            if found
                .pattern
                .as_ref()
                .is_some_and(|sampled| sampled == pattern)
            {
                return Ok(found.entries());
            }
            // Where each entry's number lies in the result, if it has one.
            let source = |place: [usize; 2]| match &found.pattern {
                _ if axes.len() > present.len() && place[0] != place[1] => None,
                Some(sampled) => sampled.find(place),
                None => Some(
                    (axes.iter().zip(found.shape()))
                        .fold(0, |flat, (&axis, extent)| flat * extent + place[axis]),
                ),
            };
            let (places, len) = (
                Vec::from_iter(pattern.places().map(source)),
                found.layout.len(),
            );
            let picks = Pattern::from_rows(
                [places.len(), len],
                places.iter().flatten().count(),
                |entry| places[entry],
            )?;
            let picks = ones(builder, picks, own.dtype)?;
            let flat = builder.reshape(&found.entries(), &[len])?;
            return builder.matmul(&picks, &flat);
        }
        if found.pattern.is_some() {
            let (identity, _) = Generate::identity(found.shape()[1], own.dtype);
            let [identity] = builder.results(identity, &[])?;
            found = builder.matmul(&found, &identity)?;
        }
        // It is the same along a label that only this operand has, and lies on the diagonal of a repeated one.
        let (whole, mut place) = (
            Layout::row_major(own.shape(), own.dtype)?,
            Layout::row_major(&[], own.dtype)?,
        );
        for (at, &label) in kept.iter().enumerate() {
            if !present.contains(&label) {
                found = found.with_unit_axis(at);
            }
            place.shape.push(extents[label]);
            place.strides.push(
                axes.iter()
                    .filter(|&&axis| labels[axis] == label)
                    .map(|&axis| whole.strides[axis])
                    .sum(),
            );
        }
        placed(
            builder,
            &found.broadcast(&place.shape)?,
            &place,
            own.shape(),
        )
    }
}

/// The sparse matrix with a one at each entry.
fn ones(builder: &mut dyn Builder, pattern: Pattern, dtype: DType) -> Result<View> {
    let one = builder.constant(1.0, dtype)?.broadcast(&[pattern.len()])?;
    let (values, pattern) = (builder.copy(&one)?, Some(pattern));
    Ok(View { pattern, ..values })
}
