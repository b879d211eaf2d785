//! Element-wise operations: formulas, copies, casts and fills.

use smallvec::{SmallVec, smallvec};

use super::fused::{Pass, copy};
use super::split::split;
use super::{Arguments, Op, Rules, View};
use crate::ir::{Formula, Node, Program};
use crate::{BinaryOp, DType, Error, Result};

pub(crate) use super::split::{MOST_INPUTS, MOST_NODES};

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
            input.broadcast(target.shape())?;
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

/// Fails if a function is given a type that it does not take, or an integer type a number that it lacks.
pub(super) fn check_functions(formula: &Formula) -> Result<()> {
    formula.nodes.iter().try_for_each(|&(node, dtype)| match node {
        Node::Unary(op, _) if dtype.is_complex() && !op.takes_complex() => Err(real_only(op)),
        Node::Unary(op, _) if !op.takes_integers() => dtype.check_floating(op),
        Node::Binary(op, ..) if !op.takes_floats() && !dtype.is_integral() => {
            bail!(Unsupported: "{op} needs an integer type or bool, not {dtype}")
        }
        Node::Binary(op, ..) if dtype.is_complex() && !op.takes_complex() => Err(real_only(op)),
        Node::Constant(bits) if !dtype.holds(f64::from_bits(bits)) => {
            bail!(Unsupported: "{:?} is not exactly a number of type {dtype}; convert with `cast`", f64::from_bits(bits))
        }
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
                bail!(Shape: "cannot broadcast shapes {shapes:?} together");
            }
        }
    }
    Ok(joint)
}

/// Copies all the memory that a view spans to a temporary, and gives the view with the same strides there.
pub(super) fn copied_alike(program: &mut Program, view: &View) -> Result<View> {
    let (bytes, size) = (view.bytes(), view.dtype.size());
    let to = View::temporary(program, &[bytes.len() / size], view.dtype)?;
    let (mut from, mut moved) = (to.clone(), view.trimmed());
    (from.buffer, from.alignment) = (view.buffer, view.alignment);
    from.layout.offset = bytes.start / size;
    copy(program, &from, &to)?;
    moved.buffer = to.buffer;
    Ok(moved)
}
