//! The steps of a decomposition that cuSOLVER does. Their matrices lie in the workspace, in the order in
//! which each routine names them.

use cuda_safe::cusolver::{Handle, SingularVectors, Value};
use cuda_safe::{Complex32, Complex64, Pod, ViewMut};

use super::script::DeviceMatrix;
use crate::backend::cuda::interpret::type_code;
use crate::ir::decomposition::Decomposition;
use crate::ir::fault::Fault;
use crate::{DType, Result};

pub(in crate::backend::cuda) enum SolverCall {
    Qr {
        a: DeviceMatrix,
        tau: DeviceMatrix,
    },
    FormQ {
        a: DeviceMatrix,
        tau: DeviceMatrix,
    },
    /// The matrix, the values, and the left and the right vectors.
    Svd {
        parts: [DeviceMatrix; 4],
        polar: bool,
    },
    Eigh {
        a: DeviceMatrix,
        values: DeviceMatrix,
        vectors: bool,
    },
    /// The matrix, the values and the vectors.
    Eig {
        parts: [DeviceMatrix; 3],
    },
    Cholesky {
        a: DeviceMatrix,
    },
    Lu {
        a: DeviceMatrix,
        rows: DeviceMatrix,
    },
    /// The rows of `sides` are in the order of the factors'.
    LuSolve {
        factors: DeviceMatrix,
        sides: DeviceMatrix,
    },
}

/// Hands out matrices of some items from the workspace, each after the one before.
struct Carver<'a> {
    rest: Option<ViewMut<'a, u8>>,
    position: usize,
    first: usize,
    count: usize,
}

impl<'a> Carver<'a> {
    fn take<T: Pod>(&mut self, matrix: DeviceMatrix) -> cuda_safe::Result<ViewMut<'a, T>> {
        let ([m, n], item) = (matrix.size(), matrix.strides[0] as usize);
        let start = matrix.offset() + self.first * item - self.position;
        let end = start + (self.count - 1) * item + m * n * size_of::<T>();
        let (own, rest) = self.rest.take().expect("no call failed").split_at(end)?;
        (self.rest, self.position) = (Some(rest), self.position + end);
        own.slice(start..)?.cast()
    }
}

impl SolverCall {
    fn matrix(&self) -> DeviceMatrix {
        match *self {
            Self::Qr { a, .. } | Self::FormQ { a, .. } | Self::Eigh { a, .. } => a,
            Self::Cholesky { a } | Self::Lu { a, .. } | Self::LuSolve { factors: a, .. } => a,
            Self::Svd { parts: [a, ..], .. } | Self::Eig { parts: [a, ..] } => a,
        }
    }

    /// Says whether the results are accurate.
    pub(super) fn run(
        &self,
        handle: &Handle,
        problem: &Decomposition,
        mut workspace: ViewMut<'_, u8>,
    ) -> Result<bool> {
        let ([m, n], dtype) = (self.matrix().size(), self.matrix().dtype);
        let together = match self {
            Self::Eigh { .. } => ((1 << 28) / (m * n)).max(1),
            _ => 1,
        };
        for first in (0..problem.batch).step_by(together) {
            let mut carver = Carver {
                rest: Some(workspace.view_mut()),
                position: 0,
                first,
                count: together.min(problem.batch - first),
            };
            let is = |other: DType| dtype == u32::from(type_code(other));
            let outcome = match () {
                () if is(DType::F32) => self.call::<f32>(handle, &mut carver),
                () if is(DType::F64) => self.call::<f64>(handle, &mut carver),
                () if is(DType::C64) => self.call::<Complex32>(handle, &mut carver),
                () => self.call::<Complex64>(handle, &mut carver),
            };
            match outcome {
                Ok(true) => {}
                Ok(false) => return Ok(false),
                Err(cuda_safe::Error::NotConverged { item, .. }) => {
                    return Err(Fault::NotConverged.error(problem.item(first + item)));
                }
                Err(cuda_safe::Error::NotPositiveDefinite { .. }) => {
                    return Err(Fault::Indefinite.error(problem.item(first)));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }

    fn call<T: Value>(&self, handle: &Handle, memory: &mut Carver<'_>) -> cuda_safe::Result<bool> {
        let (size @ [m, n], a) = (self.matrix().size(), memory.take::<T>(self.matrix())?);
        match *self {
            Self::Qr { tau, .. } => handle.qr(size, a, memory.take(tau)?)?,
            Self::FormQ { tau, .. } => handle.form_q(size, a, memory.take::<T>(tau)?.view())?,
            Self::Svd {
                parts: [_, s, u, v],
                polar,
            } => {
                let (values, left, right) = (memory.take(s)?, memory.take(u)?, memory.take(v)?);
                let vectors = SingularVectors { left, right };
                if !polar {
                    return handle.svd(size, a, values, Some(vectors)).map(|()| true);
                }
                // The largest element is near 1, so the largest value is no less.
                let single = size_of::<T::Real>() == 4;
                let rounding = 8.0
                    * if single {
                        f32::EPSILON.into()
                    } else {
                        f64::EPSILON
                    };
                return match handle.svd_polar(size, a, values, vectors) {
                    // It can also fail outright on a singular matrix.
                    Err(
                        cuda_safe::Error::NotConverged { .. } | cuda_safe::Error::Cusolver { .. },
                    ) => Ok(false),
                    outcome => outcome.map(|perturbation| perturbation <= rounding),
                };
            }
            Self::Eigh {
                values, vectors, ..
            } => handle.eigh(n, a, memory.take(values)?, vectors)?,
            Self::Eig {
                parts: [_, values, vectors],
            } => {
                handle.eig(n, a, memory.take(values)?, memory.take(vectors)?)?;
            }
            Self::Cholesky { .. } => handle.cholesky(n, a)?,
            Self::Lu { rows: list, .. } => {
                let mut rows = Vec::from_iter(0..m as i32);
                for (step, pivot) in handle.lu(size, a)?.into_iter().enumerate() {
                    rows.swap(step, pivot);
                }
                handle
                    .stream()
                    .upload(&rows, memory.take::<i32>(list)?.slice(..m)?)?;
            }
            Self::LuSolve { sides, .. } => {
                handle.lu_solve(a.view(), &Vec::from_iter(0..n), memory.take(sides)?)?;
            }
        }
        Ok(true)
    }
}
