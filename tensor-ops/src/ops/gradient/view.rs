//! Gradients of views.

use crate::Result;
use crate::base::Layout;
use crate::ir::Program;
use crate::ops::builder::Builder;
use crate::ops::fused::{copy, fill};
use crate::ops::{Arguments, Op, Rules, View};

/// A tensor of zeros, with the one input at a place in it.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Embed {
    /// It names no element twice.
    pub(super) place: Layout,
    shape: Vec<usize>,
}

impl Rules for Embed {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        View::result(&self.shape, arguments.inputs[0].dtype)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (out, layout) = (&arguments.outputs[0], self.place.clone());
        fill(program, out, 0.0)?;
        copy(
            program,
            &arguments.inputs[0],
            &View {
                layout,
                ..out.clone()
            },
        )
    }
}

/// The view of `whole` that `place` is of a packed tensor of its shape.
pub(crate) fn taken(builder: &mut dyn Builder, whole: &View, place: &Layout) -> Result<View> {
    let (whole, mut layout) = (builder.packed(whole, whole.dtype)?, place.clone());
    layout.offset += whole.layout.offset;
    Ok(View { layout, ..whole })
}

/// The cotangent of a packed tensor of this `shape`, from that of its view `place`.
pub(crate) fn placed(
    builder: &mut dyn Builder,
    cotangent: &View,
    place: &Layout,
    shape: &[usize],
) -> Result<View> {
    let (mut place, mut part) = (place.clone(), cotangent.clone());
    if std::mem::take(&mut place.conjugate) {
        part = part.conj();
    }
    for (extent, &stride) in place.shape.iter_mut().zip(&place.strides) {
        *extent = if stride == 0 {
            (*extent).min(1)
        } else {
            *extent
        };
    }
    part = builder.summed_to(&part, &place.shape)?;
    if place.len() != shape.iter().product::<usize>() || place.len() == 0 {
        let shape = shape.to_vec();
        return builder
            .results(Op::Embed(Embed { place, shape }), &[&part])
            .map(|[whole]| whole);
    }
    // It has every element, so it only changed their order.
    let mut axes = Vec::from_iter(0..place.shape.len());
    for &axis in axes.iter().filter(|&&axis| place.strides[axis] < 0) {
        part.layout.reverse(axis)?;
    }
    axes.sort_by_key(|&axis| std::cmp::Reverse(place.strides[axis].unsigned_abs()));
    part.layout.permute(&axes)?;
    builder.reshape(&part, shape)
}
