//! Linear operators.

use std::fmt;
use std::time::Duration;

use crate::ir::sectors::Structure;
use crate::symmetric::SymmetricTensor;
use crate::{
    AsOperand, Einsum, Element, Error, Operand, Result, SparseMatrix, Tensor, TensorView,
    TensorViewMut, TriangularSolver,
};

/// It is also given the vectors' blocks, if they are symmetric.
pub(super) type Function<'a, T> =
    Box<dyn FnMut(TensorView<'_, T>, TensorViewMut<'_, T>, Option<&Structure>) -> Result<()> + 'a>;

/// A linear map from tensors of one shape to tensors of the same shape, for a solver to apply.
///
/// A reference to a [`SparseMatrix`] or to a dense matrix converts into one, and so does a
/// [`TriangularSolver`], as the inverse of its triangle.
pub struct Operator<'a, T>(pub(super) Action<'a, T>);

pub(super) enum Action<'a, T> {
    Matrix(Operand<'a, T>),
    Einsum {
        einsum: Einsum,
        position: usize,
        others: Vec<Operand<'a, T>>,
        /// Those of the others, if the einsum is of symmetric tensors.
        structures: Option<Vec<Structure>>,
    },
    Function(Function<'a, T>),
}

pub(super) fn mixed_kinds(is_symmetric: bool) -> Error {
    let kinds = [("dense", "symmetric"), ("symmetric", "dense")];
    let (vector, operator) = kinds[usize::from(is_symmetric)];
    err!(Solver: "the vector is {vector}, but the operator takes {operator} ones")
}

impl<'a, T: Element> Operator<'a, T> {
    /// An [`Einsum`] or an [`EinsumPlan`](crate::EinsumPlan), as a map of its operand at `position`.
    /// `others` are the rest, in order. Its steps become part of the solver's own graph. One with a
    /// memory limit is called from the host instead, as [`from_fn`](Self::from_fn) is, and keeps its limit.
    ///
    /// ```
    /// # use tensor_ops::{AsOperand, Device, Einsum, Method, Operator, Solver, Tensor};
    /// let device = Device::best();
    /// let a = Tensor::from_slice(&device, [2, 2], &[2.0, 0.0, 0.0, 1.0])?;
    /// let b = Tensor::from_slice(&device, [2, 2], &[4.0, 2.0, 2.0, 1.0])?;
    /// let sandwich = Einsum::new("ij,jk,kl->il")?;
    /// let operator = Operator::einsum(&sandwich, 1, [a.as_operand(), a.as_operand()]);
    /// let x = Solver::new(Method::Cg, operator).solve(&b)?.x.to_vec()?;
    /// assert!(x.iter().all(|x: &f64| (x - 1.0).abs() < 1e-8));
    /// # Ok::<(), tensor_ops::Error>(())
    /// ```
    pub fn einsum(
        einsum: &impl AsRef<Einsum>,
        position: usize,
        others: impl IntoIterator<Item = Operand<'a, T>>,
    ) -> Self {
        let (einsum, others) = (einsum.as_ref().clone(), Vec::from_iter(others));
        // The solver reports a position that does not exist.
        if einsum.settings.memory_limit.is_some() && position <= others.len() {
            return Self::from_fn(move |x, y| {
                let (before, after) = others.split_at(position);
                einsum.run_into([before, &[x.as_operand()], after].concat(), y)
            });
        }
        Self(Action::Einsum {
            einsum,
            position,
            others,
            structures: None,
        })
    }

    /// As [`einsum`](Self::einsum), for vectors that are [symmetric tensors](crate::symmetric). Its result
    /// has the legs and the charge of the vector.
    pub fn symmetric(einsum: &impl AsRef<Einsum>, position: usize, others: impl IntoIterator<Item = &'a SymmetricTensor<T>>) -> Self {
        let (einsum, others) = (einsum.as_ref().clone(), Vec::from_iter(others));
        if einsum.settings.memory_limit.is_some() && position <= others.len() {
            return Self::from_symmetric_fn(move |x| einsum.run([&others[..position], &[x], &others[position..]].concat()));
        }
        Self(Action::Einsum {
            einsum,
            position,
            structures: Some(others.iter().map(|own| own.structure.clone()).collect()),
            others: others.into_iter().map(|own| own.values.as_operand()).collect(),
        })
    }

    /// Any function that gives the image of a symmetric tensor, with the same legs and charge.
    pub fn from_symmetric_fn(mut apply: impl FnMut(&SymmetricTensor<T>) -> Result<SymmetricTensor<T>> + 'a) -> Self {
        Self(Action::Function(Box::new(move |x, mut y, structure| {
            let structure = structure.ok_or_else(|| mixed_kinds(false))?;
            let image = apply(&SymmetricTensor { structure: structure.clone(), values: x.to_tensor()? })?;
            structure.check_same(&image.structure, "the vector and its image")?;
            y.assign(&image.values)
        })))
    }

    /// Any function that overwrites its second argument with the image of its first.
    ///
    /// The host calls it for each application, so only the steps in between are replayed. Of a symmetric
    /// vector it is given the [values](SymmetricTensor::values).
    pub fn from_fn(
        mut apply: impl FnMut(TensorView<'_, T>, TensorViewMut<'_, T>) -> Result<()> + 'a,
    ) -> Self {
        Self(Action::Function(Box::new(move |x, y, _| apply(x, y))))
    }

    /// The time for which its einsum asks to be tuned.
    pub(super) fn tuning(&self) -> Option<Duration> {
        match &self.0 {
            Action::Einsum { einsum, .. } => einsum.settings.tuning,
            Action::Matrix(_) | Action::Function(_) => None,
        }
    }

    /// Fails if it is a matrix that does not map tensors of this shape to the same shape.
    pub(super) fn check_matrix(&self, shape: &[usize]) -> Result<()> {
        match &self.0 {
            Action::Matrix(own)
                if shape
                    .first()
                    .is_none_or(|&rows| own.input.shape() != [rows; 2]) =>
            {
                Err(Error::Shape(format!(
                    "a solver needs a square matrix with as many rows as the vector, but the shapes are {:?} and {shape:?}",
                    own.input.shape()
                )))
            }
            _ => Ok(()),
        }
    }
}

impl<'a, T: Element> From<&'a SparseMatrix<T>> for Operator<'a, T> {
    fn from(matrix: &'a SparseMatrix<T>) -> Self {
        Self(Action::Matrix(matrix.as_operand()))
    }
}

impl<'a, T: Element> From<&'a Tensor<T>> for Operator<'a, T> {
    fn from(matrix: &'a Tensor<T>) -> Self {
        Self(Action::Matrix(matrix.as_operand()))
    }
}

impl<'a, T: Element> From<&'a mut TriangularSolver<T>> for Operator<'a, T> {
    fn from(solver: &'a mut TriangularSolver<T>) -> Self {
        Self::from_fn(|b, x| solver.solve_into(b, x))
    }
}

impl<T> fmt::Debug for Operator<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Action::Matrix(matrix) => write!(f, "Operator(matrix {:?})", matrix.input.shape()),
            Action::Einsum { einsum, .. } => write!(f, "Operator({einsum})"),
            Action::Function(_) => f.write_str("Operator(function)"),
        }
    }
}
