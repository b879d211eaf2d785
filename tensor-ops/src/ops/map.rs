//! Element-wise operations: formulas, copies, casts and fills.

use smallvec::{SmallVec, smallvec};

use super::fused::{Pass, copy};
use super::split::split;
pub(crate) use super::split::{MOST_INPUTS, MOST_NODES};
use super::{Arguments, Op, Rules, View};
use crate::ir::{Formula, Node, Program};
use crate::{BinaryOp, DType, Error, Result};

/// The last value of a formula at each point of the inputs, which broadcast as in NumPy. If there is
/// an output, they broadcast to its shape.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Map {
    pub(crate) formula: Formula,
}

impl Rules for Map {
    fn infer(&mut self, arguments: &Arguments) -> Result<Vec<View>> {
        check_functions(&self.formula)?;
        let dtype = self.formula.dtype(self.formula.last());
        let Some(target) = arguments.outputs.first() else {
            return View::result(&broadcast(arguments.inputs.iter().map(View::shape))?, dtype);
        };
        for input in &arguments.inputs {
            input
                .layout
                .clone()
                .broadcast(target.shape(), input.dtype)?;
        }
        View::result(target.shape(), dtype)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let (formula, arguments) = split(program, &self.formula, arguments)?;
        Pass::lower(program, "formula", |pass| {
            pass.store(&arguments.outputs[0], pass.include(&formula, &arguments));
        })
    }
}

impl Op {
    /// What `write` adds to a formula whose first nodes are inputs of these types.
    pub(crate) fn map(inputs: &[DType], write: impl FnOnce(&mut Formula) -> usize) -> Self {
        let mut formula = Formula::over(inputs.iter().copied());
        write(&mut formula);
        Self::Map(Map { formula })
    }

    /// The one input, converted. Between equal types it is a copy.
    pub(crate) fn cast(from: DType, to: DType) -> Self {
        Self::map(&[from], |formula| formula.cast(0, to))
    }

    /// The one host scalar everywhere.
    pub(crate) fn fill(dtype: DType) -> Self {
        Self::map(&[], |formula| formula.push(Node::Scalar(0), dtype))
    }
}

impl Formula {
    /// `y + alpha · x`
    pub(crate) fn axpy(&mut self, [y, alpha, x]: [usize; 3]) -> usize {
        let product = self.binary(BinaryOp::Multiply, alpha, x);
        self.binary(BinaryOp::Add, y, product)
    }
}

pub(super) fn real_only(function: impl std::fmt::Display) -> Error {
    let text = format!("{function} is not defined for complex numbers, only for real types");
    Error::Unsupported(text)
}

/// Fails if a function of real numbers is given complex ones.
pub(super) fn check_functions(formula: &Formula) -> Result<()> {
    let mut complex = formula.nodes.iter().filter(|node| node.1.is_complex());
    complex.try_for_each(|node| match node.0 {
        Node::Unary(op, _) if !op.takes_complex() => Err(real_only(op)),
        Node::Binary(op, ..) if !op.takes_complex() => Err(real_only(op)),
        _ => Ok(()),
    })
}

/// The shape to which all of `shapes` broadcast, by NumPy's rule.
pub(super) fn broadcast<'a>(
    shapes: impl Iterator<Item = &'a [usize]> + Clone,
) -> Result<SmallVec<[usize; 6]>> {
    let rank = shapes.clone().map(<[usize]>::len).max().unwrap_or(0);
    let mut joint: SmallVec<[usize; 6]> = smallvec![1; rank];
    for shape in shapes.clone() {
        for (joint, &extent) in joint.iter_mut().rev().zip(shape.iter().rev()) {
            if *joint == 1 {
                *joint = extent;
            } else if extent != 1 && extent != *joint {
                let shapes: Vec<_> = shapes.collect();
                return Err(Error::Shape(format!(
                    "cannot broadcast shapes {shapes:?} together"
                )));
            }
        }
    }
    Ok(joint)
}

/// Copies all the memory that a view spans to a temporary, and gives the view with the same strides there.
pub(super) fn copied_alike(program: &mut Program, view: &View) -> Result<View> {
    let (bytes, size) = (view.bytes(), view.dtype.size());
    let to = View::temporary(program, &[bytes.len() / size], view.dtype)?;
    let mut from = View {
        buffer: view.buffer,
        alignment: view.alignment,
        ..to.clone()
    };
    from.layout.offset = bytes.start / size;
    copy(program, &from, &to)?;
    Ok(View {
        buffer: to.buffer,
        ..view.trimmed()
    })
}
