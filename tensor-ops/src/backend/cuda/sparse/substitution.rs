//! Triangular solves, which are cuSPARSE's.

use cuda_safe::cusparse::{
    Dense, DenseLayout, Handle, Matrix, MatrixOptions, Operation, Scalar, SharedHandle, SpSm, SpSv,
    Structure, Triangle, Value,
};
use cuda_safe::{Buffer, Stream, View, ViewMut};

use super::vendor::row_major;
use crate::Result;
use crate::backend::cuda::CudaBackend;
use crate::base::with_element;
use crate::ir::Triangular;

pub(crate) struct CusparseSolve {
    handle: SharedHandle,
    analysis: Box<dyn Analysis>,
}

/// An analysed triangle of any element type.
trait Analysis: Send {
    fn update(&mut self, handle: &Handle, values: View<'_, u8>) -> Result<()>;

    fn solve(&mut self, handle: &Handle, b: View<'_, u8>, x: ViewMut<'_, u8>) -> Result<()>;
}

enum Typed<T> {
    Vector(Structure, SpSv<T>),
    Matrix(Structure, SpSm<T>, DenseLayout),
}

fn matrix<T: Value>(handle: &Handle, of: &Structure, values: View<'_, u8>) -> Result<Matrix<T>> {
    let values = Buffer::from_view(handle.stream(), values.cast::<T>()?)?;
    Ok(Matrix::new(of.clone(), values)?)
}

fn analyse<T: Value>(
    handle: &Handle,
    problem: &Triangular,
    values: View<'_, u8>,
) -> Result<Box<dyn Analysis>> {
    let triangle = match (problem.lower, problem.unit) {
        (true, false) => Triangle::Lower,
        (false, false) => Triangle::Upper,
        (true, true) => Triangle::UnitLower,
        (false, true) => Triangle::UnitUpper,
    };
    let structure = super::structure(handle.stream(), &problem.pattern)?;
    let a = matrix::<T>(handle, &structure, values)?;
    Ok(Box::new(if problem.width == 1 {
        Typed::Vector(structure, SpSv::new(handle, &a, triangle, Operation::None)?)
    } else {
        let layout = row_major([structure.shape()[0], problem.width])?;
        let options = MatrixOptions::default();
        let solve = SpSm::new(handle, &a, triangle, layout, layout, options)?;
        Typed::Matrix(structure, solve, layout)
    }))
}

impl<T: Value> Analysis for Typed<T> {
    fn update(&mut self, handle: &Handle, values: View<'_, u8>) -> Result<()> {
        Ok(match self {
            Self::Vector(of, solve) => solve.update(handle, &matrix(handle, of, values)?),
            Self::Matrix(of, solve, _) => solve.update(handle, &matrix(handle, of, values)?),
        }?)
    }

    fn solve(&mut self, handle: &Handle, b: View<'_, u8>, x: ViewMut<'_, u8>) -> Result<()> {
        let (b, x) = (b.cast::<T>()?, x.cast::<T>()?);
        Ok(match self {
            Self::Vector(_, solve) => solve.run(handle, Scalar::ONE, b, x),
            Self::Matrix(_, solve, layout) => {
                let (b, x) = (Dense::reading(*layout, b)?, Dense::writing(*layout, x)?);
                solve.run(handle, Scalar::ONE, b, x)
            }
        }?)
    }
}

impl CusparseSolve {
    pub(crate) fn new(
        backend: &CudaBackend,
        problem: &Triangular,
        values: View<'_, u8>,
    ) -> Result<Self> {
        let handle = backend.cusparse()?;
        let analysis = handle.lock().with_stream(
            backend.stream(),
            |handle| with_element!(floating problem.dtype, T => analyse::<T>(handle, problem, values)),
        )?;
        Ok(Self { handle, analysis })
    }

    pub(crate) fn update(&mut self, stream: &Stream, values: View<'_, u8>) -> Result<()> {
        let update = |handle: &Handle| self.analysis.update(handle, values);
        self.handle.lock().with_stream(stream, update)
    }

    pub(crate) fn solve(
        &mut self,
        stream: &Stream,
        b: View<'_, u8>,
        x: ViewMut<'_, u8>,
    ) -> Result<()> {
        let solve = |handle: &Handle| self.analysis.solve(handle, b, x);
        self.handle.lock().with_stream(stream, solve)
    }
}
