//! Linear operators.

use std::fmt;
use std::time::Duration;

use crate::ir::sectors::Structure;
use crate::ops::Op;
use crate::ops::contract::{PLAIN, Scaling};
use crate::symmetric::SymmetricTensor;
use crate::tensor::eager::Eager;
use crate::tensor::operand::Input;
use crate::{
    AsOperand, Einsum, Element, Error, Operand, Result, SparseMatrix, Tensor, TensorView,
    TensorViewMut, TriangularSolver,
};

pub(super) const IMAGE: &str = "the vector and its image";

/// It is also given the vectors' blocks, if they are symmetric.
pub(super) type Function<'a, T> =
    Box<dyn FnMut(TensorView<'_, T>, TensorViewMut<'_, T>, Option<&Structure>) -> Result<()> + 'a>;

/// A linear map from tensors of one shape to tensors of the same shape, for a solver to apply.
///
/// A [`SparseMatrix`] or a `Preconditioner` converts into one, and so does a reference to either or to a dense
/// matrix. A [`TriangularSolver`] does as the inverse of its triangle.
pub struct Operator<'a, T>(pub(super) Action<'a, T>);

pub(super) enum Action<'a, T> {
    Matrix(Operand<'a, T>),
    Owned(SparseMatrix<T>),
    Triangle(&'a mut TriangularSolver<T>),
    #[cfg(feature = "linalg")]
    Preconditioner(Holding<'a, super::Preconditioner<T>>),
    Einsum {
        einsum: Einsum,
        position: usize,
        others: Vec<Operand<'a, T>>,
        /// Those of the others, if the einsum is of symmetric tensors.
        structures: Option<Vec<Structure>>,
    },
    Function(Function<'a, T>),
}

#[cfg(feature = "linalg")]
pub(super) enum Holding<'a, P> {
    Borrowed(&'a P),
    Owned(Box<P>),
}

#[cfg(feature = "linalg")]
impl<P> std::ops::Deref for Holding<'_, P> {
    type Target = P;

    fn deref(&self) -> &P {
        match self {
            Self::Borrowed(own) => own,
            Self::Owned(own) => own,
        }
    }
}

fn mixed_kinds(is_symmetric: bool) -> Error {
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
    pub fn symmetric(
        einsum: &impl AsRef<Einsum>,
        position: usize,
        others: impl IntoIterator<Item = &'a SymmetricTensor<T>>,
    ) -> Self {
        let (einsum, others) = (einsum.as_ref().clone(), Vec::from_iter(others));
        if einsum.settings.memory_limit.is_some() && position <= others.len() {
            return Self::from_symmetric_fn(move |x| {
                einsum.run([&others[..position], &[x], &others[position..]].concat())
            });
        }
        Self(Action::Einsum {
            einsum,
            position,
            structures: Some(others.iter().map(|own| own.structure.clone()).collect()),
            others: others
                .into_iter()
                .map(|own| own.values.as_operand())
                .collect(),
        })
    }

    /// Any function that gives the image of a symmetric tensor, with the same legs and charge.
    pub fn from_symmetric_fn(
        mut apply: impl FnMut(&SymmetricTensor<T>) -> Result<SymmetricTensor<T>> + 'a,
    ) -> Self {
        Self(Action::Function(Box::new(move |x, mut y, structure| {
            let structure = structure.ok_or_else(|| mixed_kinds(false))?;
            let image = apply(&SymmetricTensor {
                structure: structure.clone(),
                values: x.to_tensor()?,
            })?;
            structure.check_same(&image.structure, IMAGE)?;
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
            _ => None,
        }
    }

    pub(super) fn matrix(&self) -> Option<Operand<'_, T>> {
        match &self.0 {
            Action::Matrix(matrix) => Some(matrix.clone()),
            Action::Owned(matrix) => Some(matrix.as_operand()),
            _ => None,
        }
    }

    /// Its shape, if it maps each column of a vector alone.
    pub(super) fn matrix_shape(&self) -> Option<Vec<usize>> {
        match &self.0 {
            #[cfg(feature = "linalg")]
            Action::Preconditioner(own) => Some(vec![own.order(); 2]),
            _ => self.matrix().map(|own| own.input.shape().to_vec()),
        }
    }

    /// The tensors that its steps read, apart from the vector.
    pub(super) fn inputs(&self) -> Vec<Input<'_>> {
        match &self.0 {
            Action::Einsum { others, .. } => others.iter().map(|own| own.input.clone()).collect(),
            #[cfg(feature = "linalg")]
            Action::Preconditioner(own) => own.inputs(),
            _ => Vec::from_iter(self.matrix().map(|own| own.input)),
        }
    }

    /// Fails if it is a matrix that does not map tensors of this shape to the same shape.
    pub(super) fn check_matrix(&self, shape: &[usize]) -> Result<()> {
        match self.matrix_shape() {
            Some(own) if shape.first().is_none_or(|&rows| own != [rows; 2]) => bail!(Shape:
                "a solver needs a square matrix with as many rows as the vector, but the shapes are {own:?} and {shape:?}"),
            _ => Ok(()),
        }
    }

    /// Its einsum, if it is one, and the position of the vector in that.
    pub(super) fn contraction(&self, structure: Option<&Structure>) -> Result<Option<(Op, usize)>> {
        let (einsum, position, count, structures) = match &self.0 {
            Action::Matrix(_) | Action::Owned(_) => (Einsum::new("ij,j...->i...")?, 1, 2, &None),
            Action::Einsum {
                einsum,
                position,
                others,
                structures,
            } => (einsum.clone(), *position, others.len() + 1, structures),
            _ => return Ok(None),
        };
        if position >= count {
            bail!(Solver: "the operator has no operand {position}: it has {count}, counted from 0");
        }
        let op = match (structures, structure) {
            (None, None) => Op::contract(einsum, Scaling::new(count, PLAIN)),
            (Some(others), Some(own)) => Op::contract_blocks(
                einsum,
                [
                    &others[..position],
                    std::slice::from_ref(own),
                    &others[position..],
                ]
                .concat(),
            ),
            _ => return Err(mixed_kinds(structure.is_some())),
        };
        Ok(Some((op, position)))
    }

    /// Applies it at once, to a packed vector with these blocks if it has any.
    pub(super) fn apply(
        &mut self,
        x: TensorView<'_, T>,
        mut y: TensorViewMut<'_, T>,
        structure: Option<&Structure>,
    ) -> Result<()> {
        if let Some((op, position)) = self.contraction(structure)? {
            let mut inputs = self.inputs();
            inputs.insert(position, x.as_operand().input);
            let eager = Eager::op(&op, &inputs, &PLAIN);
            if let Some(own) = structure {
                eager
                    .compile(y.device(), None)?
                    .structure
                    .iter()
                    .try_for_each(|image| own.check_same(image, IMAGE))?;
            }
            return eager.write(y.destination());
        }
        match &mut self.0 {
            Action::Function(apply) => apply(x, y, structure),
            Action::Triangle(solver) => solver.solve_into(x, y),
            #[cfg(feature = "linalg")]
            Action::Preconditioner(own) => own.apply_packed(x, y),
            _ => unreachable!("the others are einsums"),
        }
    }
}

impl<T: Element> From<SparseMatrix<T>> for Operator<'_, T> {
    fn from(matrix: SparseMatrix<T>) -> Self {
        Self(Action::Owned(matrix))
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
        Self(Action::Triangle(solver))
    }
}

impl<T> fmt::Debug for Operator<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Action::Matrix(matrix) => write!(f, "Operator(matrix {:?})", matrix.input.shape()),
            Action::Einsum { einsum, .. } => write!(f, "Operator({einsum})"),
            Action::Owned(matrix) => {
                write!(f, "Operator(matrix {:?})", matrix.sparsity.pattern.shape())
            }
            Action::Function(_) | Action::Triangle(_) => f.write_str("Operator(function)"),
            #[cfg(feature = "linalg")]
            Action::Preconditioner(_) => f.write_str("Operator(preconditioner)"),
        }
    }
}
