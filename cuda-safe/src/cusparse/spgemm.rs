//! The product of two sparse matrices.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cusparse_sys::cusparseSpGEMMAlg_t;

use super::densify::address;
use super::format::Header;
use super::library::{CUDA_13_0, first_use, pointer, require, sparse, unsupported};
use super::prepared::{Expected, begin};
use super::structure::download_indices;
use super::types::{Aligned, raw_type};
use super::{
    Descriptor, DescriptorKind, Format, Handle, IndexType, Matrix, Operation, Scalar, Structure,
    Value,
};
use crate::error::require_length;
use crate::memory::{Access, Region};
use crate::{Buffer, DType, Error, Loans, Result};

/// How a product of sparse matrices is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
#[doc(alias = "cusparseSpGEMMAlg_t")]
pub enum SpGemmAlgorithm {
    /// The fastest for a single product. Its memory grows with the number of scalar products.
    #[default]
    Default,
    /// `ALG2`, which needs less memory.
    LowMemory,
    /// `ALG3`, which works on this fraction of the scalar products at a time, above 0 and up to 1.
    Chunked(f32),
    /// Remembers where each scalar product goes, so a run only multiplies, without waiting, and can
    /// be captured. It needs the most memory, and `i32` indices.
    Reuse,
}

/// `C = alpha · A · B` for sorted CSR matrices of f32, f64 or complex numbers.
///
/// A run allocates no device memory. Unless the algorithm is [`SpGemmAlgorithm::Reuse`], it finds
/// the structure again, so it waits for the stream and cannot be captured.
#[derive(Debug)]
#[doc(alias = "cusparseSpGEMM")]
pub struct SpGemm<T> {
    expected: [Expected; 3],
    /// `None` if the product has no entries.
    state: Option<State>,
    _type: PhantomData<T>,
}

#[derive(Debug)]
struct State {
    algorithm: SpGemmAlgorithm,
    data_type: DType,
    factors: [Structure; 2],
    header: Header,
    /// The descriptors of A, B, C and the product, kept when they are reused.
    descriptors: Option<([Descriptor; 3], Arc<Descriptor>)>,
    /// cuSPARSE writes C's offsets and indices on every pass, so it never sees the frozen ones.
    /// The workspaces follow those two.
    buffers: Vec<Buffer<u8>>,
}

/// Fails if cuSPARSE's counts could overflow, and tells whether there is anything to multiply.
fn has_products(
    handle: &Handle,
    [a, b]: [&Structure; 2],
    algorithm: SpGemmAlgorithm,
) -> Result<bool> {
    let (stream, index_type) = (handle.stream(), a.index_type());
    let offsets = download_indices(stream, index_type, b.bytes()[0])?;
    let length = |row: i64| (offsets[row as usize + 1] - offsets[row as usize]) as u128;
    let products: u128 = download_indices(stream, index_type, a.bytes()[1])?
        .into_iter()
        .map(length)
        .sum();
    let entries = products.min(a.shape()[0] as u128 * b.shape()[1] as u128);
    let (what, count) = match algorithm {
        SpGemmAlgorithm::Default | SpGemmAlgorithm::Reuse if products > entries => {
            ("the number of scalar products", products)
        }
        _ => ("the number of entries that the product can have", entries),
    };
    index_type.require(what, count)?;
    Ok(products > 0)
}

impl<T: Value> SpGemm<T> {
    /// Prepares the product for every pair of matrices that share these structures, and gives `A · B`.
    pub fn new(
        handle: &Handle,
        a: &Matrix<T>,
        b: &Matrix<T>,
        algorithm: SpGemmAlgorithm,
    ) -> Result<(Self, Matrix<T>)> {
        let _preparing = begin(handle)?;
        let (stream, factors) = (handle.stream(), [a.structure(), b.structure()]);
        let ([left, right], index_type) = (factors.map(Structure::shape), factors[0].index_type());
        if left[1] != right[0] {
            return Err(Error::InvalidArgument(format!(
                "shapes {left:?} and {right:?} cannot be multiplied"
            )));
        }
        for matrix in [a, b] {
            let structure = matrix.structure();
            matrix.require_single("SpGEMM")?;
            if structure.format() != Format::Csr || T::DTYPE.size() == 2 {
                return unsupported(format!(
                    "SpGEMM on {} with {}",
                    structure.format(),
                    T::DTYPE
                ));
            } else if structure.index_type() != index_type {
                return unsupported("SpGEMM on two index types");
            }
            structure.require_sorted(handle, "SpGEMM")?;
        }
        match (algorithm, index_type) {
            (SpGemmAlgorithm::Chunked(fraction), _) if !(fraction > 0.0 && fraction <= 1.0) => {
                return Err(Error::InvalidArgument(format!(
                    "the chunk fraction {fraction} is not above 0 and up to 1"
                )));
            }
            (SpGemmAlgorithm::Reuse, IndexType::I64) => {
                return unsupported("reusing SpGEMM with i64 indices");
            }
            (_, IndexType::I64) => require(handle.library(), "SpGEMM with i64 indices", CUDA_13_0)?,
            _ => {}
        }

        let header = Header::new(Format::Csr, [left[0], right[1]], index_type, 0)?;
        let (mut state, mut values) = (None, Buffer::<T>::zeroed(stream, 0)?);
        let structure = if has_products(handle, factors, algorithm)? {
            let factors = factors.map(Structure::clone);
            let fresh = State {
                algorithm,
                data_type: T::DTYPE,
                factors,
                header,
                descriptors: None,
                buffers: Vec::new(),
            };
            let state = state.insert(fresh);
            let inputs = [a.values().region(), b.values().region()];
            state.multiply(handle, T::Scalar::ONE, inputs, |entries| {
                values = Buffer::zeroed(stream, entries)?;
                Ok(address(&values))
            })?;
            let [outer, inner] =
                [0, 1].map(|array| Buffer::from_view(stream, &state.buffers[array]));
            Structure::freeze(stream, state.header, [outer?, inner?])?.checked(handle)?
        } else {
            Structure::empty(handle, header)?
        };
        if algorithm != SpGemmAlgorithm::Reuse {
            // Each run's values belong to this structure only because the order is always the same.
            structure.require_sorted(handle, "repeating SpGEMM")?;
        }
        let c = Matrix::new(structure, values)?;
        Ok((
            Self {
                expected: [a, b, &c].map(Expected::of),
                state,
                _type: PhantomData,
            },
            c,
        ))
    }

    /// Computes the values of `c`, which shares the structure of the matrix that [`SpGemm::new`] gave.
    pub fn run(
        &mut self,
        handle: &Handle,
        alpha: T::Scalar,
        a: &Matrix<T>,
        b: &Matrix<T>,
        c: &mut Matrix<T>,
    ) -> Result<()> {
        let inputs = [self.expected[0].values(a)?, self.expected[1].values(b)?];
        let output = self.expected[2].values(c)?;
        let Some(state) = &mut self.state else {
            return Ok(());
        };
        if state.descriptors.is_some() {
            return state.reuse(handle, alpha, inputs, output);
        }
        handle
            .stream()
            .refuse_capture("SpGEMM with an algorithm other than Reuse")?;
        let _first = first_use(handle.library());
        let mut work = handle.enqueue()?;
        let values = work.touch(output, Access::Write)?;
        state.multiply(handle, alpha, inputs, |entries| {
            require_length(
                "the product's value array",
                entries,
                output.bytes / size_of::<T>(),
            )?;
            Ok(values)
        })
    }

    /// Adds the operation's own memory to the loans of a graph that has captured it.
    pub fn lend<'a>(&'a mut self, loans: Loans<'a>) -> Loans<'a> {
        self.state
            .iter_mut()
            .flat_map(|state| &mut state.buffers)
            .fold(loans, Loans::write)
    }
}

/// Hands out a state's buffers by number, which are allocated on the first pass and kept.
struct Supply<'a> {
    handle: &'a Handle,
    buffers: &'a mut Vec<Buffer<u8>>,
}

impl Supply<'_> {
    /// The address of buffer `number`, of at least `bytes`, ordered for writing on the handle's stream.
    fn get(&mut self, number: usize, bytes: usize) -> Result<u64> {
        let stream = self.handle.stream();
        while self.buffers.len() <= number {
            self.buffers.push(Buffer::for_overwrite(stream, 0)?);
        }
        if self.buffers[number].len() < bytes {
            self.buffers[number] = Buffer::for_overwrite(stream, bytes)?;
        }
        // Nothing else can use the buffer before the calls that follow, so the guard need not last.
        stream.enqueue()?.write(&mut self.buffers[number])
    }
}

impl State {
    /// Finds the product's structure and values. `output` is told the number of entries, and gives
    /// the address of that many values, ordered for writing. `S` is the type of the values.
    fn multiply<S: Scalar>(
        &mut self,
        handle: &Handle,
        alpha: S,
        inputs: [Region<'_>; 2],
        output: impl FnOnce(usize) -> Result<u64>,
    ) -> Result<()> {
        let (library, raw, index_size) = (
            handle.library(),
            handle.as_raw(),
            self.header.index_type.size(),
        );
        let mut work = handle.enqueue()?;
        let mut describe = |at: usize| {
            let structure = &self.factors[at];
            structure
                .bytes()
                .into_iter()
                .try_for_each(|array| work.read(array).map(drop))?;
            Descriptor::of_structure(
                handle,
                structure,
                work.touch(inputs[at], Access::Read)?,
                self.data_type,
            )
        };
        let (left, right) = (describe(0)?, describe(1)?);
        let mut supply = Supply {
            handle,
            buffers: &mut self.buffers,
        };
        let offsets = supply.get(0, self.header.outer * index_size)?;
        let mut result =
            Descriptor::sparse_matrix(handle, self.header, 0, [offsets, 0, 0], self.data_type)?;
        // SAFETY: the function stores a new descriptor of this kind.
        let product = unsafe {
            Descriptor::create(handle, DescriptorKind::SpGemm, |library, raw| {
                sparse!(library, cusparseSpGEMM_createDescr(raw))
            })
        }?;

        let (a, b, c, state) = (left.raw(), right.raw(), result.raw(), product.raw());
        let (op, compute, null) = (
            Operation::None.raw(),
            raw_type(self.data_type),
            ptr::null_mut(),
        );
        let scalars = [alpha, S::zeroed()].map(Aligned);
        let [alpha, beta] = scalars.each_ref().map(Aligned::pointer);
        let algorithm = match self.algorithm {
            SpGemmAlgorithm::Default | SpGemmAlgorithm::Reuse => {
                cusparseSpGEMMAlg_t::CUSPARSE_SPGEMM_DEFAULT
            }
            SpGemmAlgorithm::LowMemory => cusparseSpGEMMAlg_t::CUSPARSE_SPGEMM_ALG2,
            SpGemmAlgorithm::Chunked(_) => cusparseSpGEMMAlg_t::CUSPARSE_SPGEMM_ALG3,
        };
        // Each stage is called twice: to learn the size of its workspace, and then with it.
        macro_rules! stage {
            ($function:ident $(, $last:expr)*) => {
                sparse!(library, $function(raw, op, op, alpha, a, b, beta, c, compute, algorithm, state $(, $last)*))
            };
        }
        macro_rules! reuse_stage {
            ($function:ident $(, $last:expr)*) => {
                sparse!(library, $function(raw, op, op, a, b, c, algorithm, state $(, $last)*))
            };
        }
        let (reuse, [mut first, mut second, mut third, mut fourth]) =
            (self.algorithm == SpGemmAlgorithm::Reuse, [0; 4]);

        // SAFETY: both factors are valid and sorted, and their counts fit. Each workspace has the
        // size asked for, and is kept. C's arrays are private until its entries have been counted.
        unsafe {
            if reuse {
                reuse_stage!(cusparseSpGEMMreuse_workEstimation, &mut first, null)?;
                let one = pointer(supply.get(2, first)?);
                reuse_stage!(cusparseSpGEMMreuse_workEstimation, &mut first, one)?;
                reuse_stage!(
                    cusparseSpGEMMreuse_nnz,
                    &mut second,
                    null,
                    &mut third,
                    null,
                    &mut fourth,
                    null
                )?;
                let [two, three, four] = [
                    supply.get(3, second)?,
                    supply.get(4, third)?,
                    supply.get(5, fourth)?,
                ]
                .map(pointer);
                reuse_stage!(
                    cusparseSpGEMMreuse_nnz,
                    &mut second,
                    two,
                    &mut third,
                    three,
                    &mut fourth,
                    four
                )?;
            } else {
                stage!(cusparseSpGEMM_workEstimation, &mut first, null)?;
                let one = pointer(supply.get(2, first)?);
                stage!(cusparseSpGEMM_workEstimation, &mut first, one)?;
                if self.algorithm == SpGemmAlgorithm::Default {
                    stage!(cusparseSpGEMM_compute, &mut second, null)?;
                } else {
                    let fraction = if let SpGemmAlgorithm::Chunked(fraction) = self.algorithm {
                        fraction
                    } else {
                        1.0
                    };
                    stage!(
                        cusparseSpGEMM_estimateMemory,
                        fraction,
                        &mut third,
                        null,
                        ptr::null_mut()
                    )?;
                    let three = pointer(supply.get(4, third)?);
                    stage!(
                        cusparseSpGEMM_estimateMemory,
                        fraction,
                        &mut third,
                        three,
                        &mut second
                    )?;
                }
                let two = pointer(supply.get(3, second)?);
                stage!(cusparseSpGEMM_compute, &mut second, two)?;
            }
        }

        let header = Header::new(
            Format::Csr,
            self.header.shape,
            self.header.index_type,
            result.entry_count()?,
        )?;
        let values = output(header.inner)?;
        result.set_arrays(
            Format::Csr,
            [offsets, supply.get(1, header.inner * index_size)?, values],
        )?;
        self.header = header;
        // SAFETY: as above, and C now has room for every entry.
        unsafe {
            if !reuse {
                return stage!(cusparseSpGEMM_copy);
            }
            let mut fifth = 0;
            reuse_stage!(cusparseSpGEMMreuse_copy, &mut fifth, null)?;
            let five = pointer(supply.get(6, fifth)?);
            reuse_stage!(cusparseSpGEMMreuse_copy, &mut fifth, five)?;
            stage!(cusparseSpGEMMreuse_compute)?;
        }
        self.descriptors = Some(([left, right, result], Arc::new(product)));
        Ok(())
    }

    /// The operands are those prepared for, and the caller has the only borrow of `output`.
    fn reuse<S: Scalar>(
        &mut self,
        handle: &Handle,
        alpha: S,
        inputs: [Region<'_>; 2],
        output: Region<'_>,
    ) -> Result<()> {
        let Some(([a, b, c], product)) = &self.descriptors else {
            return Ok(());
        };
        let mut work = handle.enqueue()?;
        work.hold(product);
        for array in self.factors.iter().flat_map(Structure::bytes) {
            work.read(array)?;
        }
        for buffer in &mut self.buffers {
            work.write(buffer)?;
        }
        let values = work.touch(output, Access::Write)?;
        let scalars = [alpha, S::zeroed()].map(Aligned);
        let [alpha, beta] = scalars.each_ref().map(Aligned::pointer);
        let (op, algorithm) = (
            Operation::None.raw(),
            cusparseSpGEMMAlg_t::CUSPARSE_SPGEMM_DEFAULT,
        );
        // SAFETY: the descriptors are ours alone, and the guard orders all that they name. The old
        // values are cleared, since cuSPARSE would multiply a NaN by beta.
        unsafe {
            a.set_values(work.touch(inputs[0], Access::Read)?)?;
            b.set_values(work.touch(inputs[1], Access::Read)?)?;
            c.set_values(values)?;
            crate::driver::cuMemsetD8Async(values, 0, output.bytes, handle.stream().raw())?;
            let (a, b, c, compute) = (a.raw(), b.raw(), c.raw(), raw_type(self.data_type));
            sparse!(
                handle.library(),
                cusparseSpGEMMreuse_compute(
                    handle.as_raw(),
                    op,
                    op,
                    alpha,
                    a,
                    b,
                    beta,
                    c,
                    compute,
                    algorithm,
                    product.raw()
                )
            )
        }
    }
}
