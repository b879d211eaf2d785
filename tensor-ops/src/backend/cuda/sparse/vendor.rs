//! The cuSPARSE route.
//!
//! A prepared operation has memory of its own, which a graph may not share with anything else. So a
//! capture prepares the operation again, and leaves that copy to the graph.

use cuda_safe::cusparse::{
    Algorithm, Dense, DenseLayout, Format, Handle, Matrix, MatrixOptions, Operation as Transform,
    Order, Scalar as _, Sddmm, SharedHandle, SpGemm, SpGemmAlgorithm, SpMm, SpMv, Structure, Value,
};
use cuda_safe::{Buffer, Stream, View, ViewMut};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::formats;
use crate::backend::cuda::{CudaBackend, Memory};
use crate::base::{Scalar, with_element};
use crate::ir::{Sparse, SparseOp, Values};
use crate::{Element, Result};

/// A storage format, with one of cuSPARSE's algorithms for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::backend::cuda) enum CusparseMethod {
    Default,
    Deterministic,
    Csr1,
    Csr2,
    Csr3,
    Coo1,

    Coo4,
    SlicedEll,
}

impl CusparseMethod {
    /// The variants that are worth timing, the usual one first.
    pub(super) fn all(problem: &Sparse) -> Vec<Self> {
        match problem.operation {
            SparseOp::Product { .. } if problem.deterministic => vec![Self::Deterministic],
            SparseOp::Product { width: 1, .. } => vec![Self::Csr1, Self::Csr2, Self::Coo1],
            SparseOp::Product { .. } if problem.dtype.size() == 2 => vec![Self::Default],
            SparseOp::Product { .. } => vec![Self::Csr2, Self::Csr3, Self::Csr1, Self::Coo4],
            SparseOp::Sample { .. } | SparseOp::Multiply { .. } => vec![Self::Default],
        }
    }

    fn algorithm(self) -> Algorithm {
        match self {
            Self::Default | Self::SlicedEll => Algorithm::Default,
            Self::Deterministic => Algorithm::Deterministic,
            Self::Csr1 => Algorithm::Csr1,
            Self::Csr2 => Algorithm::Csr2,
            Self::Csr3 => Algorithm::Csr3,
            Self::Coo1 => Algorithm::Coo1,

            Self::Coo4 => Algorithm::Coo4,
        }
    }
}

type Run = Box<dyn FnMut(&Handle, Memory<'_>, &[Scalar]) -> cuda_safe::Result<()> + Send>;

pub(in crate::backend::cuda) struct CusparsePlan {
    pub(super) problem: Sparse,
    pub(super) variant: CusparseMethod,
    structure: Structure,
    handle: SharedHandle,
    run: Mutex<Run>,
}

impl CusparsePlan {
    /// `structure` is the problem's pattern in the variant's format.
    pub(super) fn over(
        backend: &CudaBackend,
        problem: &Sparse,
        variant: CusparseMethod,
        structure: Structure,
    ) -> Result<Self> {
        let handle = backend.cusparse()?;
        let run = handle.lock().with_stream(backend.stream(), |handle| {
            prepare(handle, problem, variant, &structure)
        })?;
        Ok(Self {
            problem: problem.clone(),
            variant,
            structure,
            handle,
            run: Mutex::new(run),
        })
    }

    pub(super) fn new(
        backend: &CudaBackend,
        problem: &Sparse,
        variant: CusparseMethod,
    ) -> Result<Self> {
        let (stream, pattern) = (backend.stream(), &problem.pattern);
        let structure = match variant {
            CusparseMethod::Coo1 | CusparseMethod::Coo4 => formats::coordinates(stream, pattern),
            _ => super::structure(stream, pattern),
        };
        Self::over(backend, problem, variant, structure?)
    }

    #[inline]
    pub(super) fn execute(
        &self,
        stream: &Stream,
        memory: Memory<'_>,
        scalars: &[Scalar],
    ) -> Result<()> {
        let mut handle = self.handle.lock();
        let (mut own, mut shared);
        let run = if stream.is_capturing() {
            own = prepare(&handle, &self.problem, self.variant, &self.structure)?;
            &mut own
        } else {
            shared = self.run.lock();
            &mut *shared
        };
        if handle.stream() == stream {
            return Ok(run(&handle, memory, scalars)?);
        }
        Ok(handle.with_stream(stream, |handle| run(handle, memory, scalars))?)
    }
}

fn prepare(
    handle: &Handle,
    problem: &Sparse,
    variant: CusparseMethod,
    a: &Structure,
) -> Result<Run> {
    with_element!(floating problem.dtype, T => match problem.operation {
        SparseOp::Product { width, values, accumulate } => {
            product::<T>(handle, problem, (width, values, accumulate), variant, a)
        }
        SparseOp::Sample { depth } => sample::<T>(handle, problem, depth, a),
        SparseOp::Multiply { ref factors } => {
            let [left, right] = factors.each_ref().map(|factor| super::structure(handle.stream(), factor));
            multiply::<T>(handle, [left?, right?], a)
        }
    })
}

pub(super) fn blank<T: Value>(handle: &Handle, structure: &Structure) -> Result<Matrix<T>> {
    let values = Buffer::zeroed(handle.stream(), structure.value_count())?;
    Ok(Matrix::new(structure.clone(), values)?)
}

pub(super) fn row_major(shape: [usize; 2]) -> Result<DenseLayout> {
    Ok(DenseLayout::packed(shape, Order::RowMajor)?)
}

/// The first input, the last input and the output.
fn operands<'a, T: Value>(
    memory: &'a mut Memory<'_>,
) -> cuda_safe::Result<(View<'a, T>, View<'a, T>, ViewMut<'a, T>)> {
    let last = memory.inputs[memory.inputs.len() - 1];
    let output = memory.outputs[0].view_mut();
    Ok((memory.inputs[0].cast()?, last.cast()?, output.cast()?))
}

fn product<T: Value<Scalar: Element> + Element>(
    handle: &Handle,
    problem: &Sparse,
    (width, values, accumulate): (usize, Values, bool),
    variant: CusparseMethod,
    structure: &Structure,
) -> Result<Run> {
    let factors = move |scalars: &[Scalar]| {
        let beta = if accumulate { scalars[1] } else { Scalar::ZERO };
        [scalars[0], beta].map(Scalar::to::<<T as Value>::Scalar>)
    };
    let (a, [rows, columns]) = (blank::<T>(handle, structure)?, structure.shape());
    let one = T::from_complex(1.0.into());
    let ones = (values == Values::Ones)
        .then(|| Buffer::from_slice(handle.stream(), &vec![one; structure.value_count()]))
        .transpose()?;
    if width == 1 {
        let mut spmv = SpMv::<T>::new(handle, &a, Transform::None, variant.algorithm())?;
        return Ok(Box::new(move |handle, mut memory, scalars| {
            let ((x, values, y), [alpha, beta]) = (operands(&mut memory)?, factors(scalars));
            let values = ones.as_ref().map_or(values, Buffer::view);
            spmv.run_on_values(handle, alpha, values, x, beta, y)
        }));
    }
    let (from, to) = (row_major([columns, width])?, row_major([rows, width])?);
    let options = MatrixOptions::default().staging(!problem.aligned);
    let mut spmm = SpMm::<T>::new(handle, &a, from, to, variant.algorithm(), options)?;
    Ok(Box::new(move |handle, mut memory, scalars| {
        let ((b, values, c), [alpha, beta]) = (operands(&mut memory)?, factors(scalars));
        let values = ones.as_ref().map_or(values, Buffer::view);
        let (b, c) = (Dense::reading(from, b)?, Dense::writing(to, c)?);
        spmm.run_on_values(handle, alpha, values, b, beta, c)
    }))
}

fn sample<T: Value>(
    handle: &Handle,
    problem: &Sparse,
    depth: usize,
    structure: &Structure,
) -> Result<Run> {
    let [rows, columns] = structure.shape();
    let left = row_major([rows, depth])?;
    let right = row_major([columns, depth])?.transpose();
    let options = MatrixOptions::default().staging(!problem.aligned);
    let mut sddmm = Sddmm::<T>::new(handle, left, right, &blank(handle, structure)?, options)?;
    Ok(Box::new(move |handle, mut memory, _| {
        let (x, y, out) = operands(&mut memory)?;
        let (x, y) = (Dense::reading(left, x)?, Dense::reading(right, y)?);
        let zero = bytemuck::Zeroable::zeroed();
        sddmm.run_on_values(handle, <T as Value>::Scalar::ONE, x, y, zero, out)
    }))
}

fn multiply<T: Value>(
    handle: &Handle,
    factors: [Structure; 2],
    product: &Structure,
) -> Result<Run> {
    let mut a = blank::<T>(handle, &factors[0])?;
    let mut b = blank(handle, &factors[1])?;
    let (mut spgemm, mut c) = SpGemm::new(handle, &a, &b, SpGemmAlgorithm::Reuse)?;
    let columns = |of: &Structure| of.arrays::<i32>()?[1].to_vec(handle.stream());
    if c.structure().format() != Format::Csr || columns(c.structure())? != columns(product)? {
        bail!(Sparse: "cuSPARSE leaves the rows of this product unsorted; use the generated route");
    }
    Ok(Box::new(move |handle, mut memory, _| {
        let ((left, right, out), stream) = (operands(&mut memory)?, handle.stream());
        stream.copy(left, a.values_mut())?;
        stream.copy(right, b.values_mut())?;
        spgemm.run(handle, <T as Value>::Scalar::ONE, &a, &b, &mut c)?;
        stream.copy(c.values(), out)
    }))
}
