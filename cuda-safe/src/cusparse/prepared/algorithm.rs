//! Chooses the form in which a product reaches cuSPARSE, steering round its known defects.

use cusparse_sys::{cusparseSpMMAlg_t, cusparseSpMVAlg_t};

use crate::cusparse::library::{
    CUDA_13_0_1, CUDA_13_1, CUDA_13_1_1, CUDA_13_3_1, require, unsupported,
};
use crate::cusparse::{Format, Handle, IndexType, Operation, Structure};
use crate::{DType, Result};

/// The most columns that CSR SpMM is trusted with before its fix: the limit of a grid's second axis.
const WIDEST: usize = 65_535;

/// How SpMV or SpMM is computed. BSR and the ELL formats have no numbered algorithms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "cusparseSpMVAlg_t", alias = "cusparseSpMMAlg_t")]
pub enum Algorithm {
    /// cuSPARSE's choice.
    #[default]
    Default,
    /// One that gives the same bits in every run. Each row of the product must be a stored row:
    /// the matrix is untransposed, or transposed CSC. Blocked-ELL has none.
    Deterministic,
    /// For CSR and CSC. SpMM prefers column-major operands.
    Csr1,
    /// For CSR and CSC. SpMM prefers row-major operands.
    Csr2,
    /// For untransposed, unbatched CSR, in SpMM only.
    Csr3,
    /// For COO.
    Coo1,
    /// For COO.
    Coo2,
    /// For COO, in SpMM only.
    Coo3,
    /// For COO, in SpMM only. It prefers row-major operands.
    Coo4,
    /// For Blocked-ELL: tensor cores for f32 too, which they round to TF32. The default keeps all of
    /// f32's precision, by running on a copy in COO.
    Tf32,
}

/// A sparse operand, and what is done to it.
pub(super) struct Route {
    pub(super) structure: Structure,
    pub(super) operation: Operation,
}

impl Route {
    /// Reads CSC as the CSR of its transpose, for which cuSPARSE has more, unless it is conjugated.
    pub(super) fn new(structure: &Structure, operation: Operation, data_type: DType) -> Self {
        let operation = operation.on(data_type);
        match (structure.format(), operation, structure.transpose()) {
            (Format::Csc, Operation::None, Some(structure)) => Self {
                structure,
                operation: Operation::Transpose,
            },
            (Format::Csc, Operation::Transpose, Some(structure)) => Self {
                structure,
                operation: Operation::None,
            },
            _ => Self {
                structure: structure.clone(),
                operation,
            },
        }
    }

    /// A matrix whose only entry is its first element, to stand in for one that has none.
    /// Its indices can count the `dense` elements of the largest dense operand.
    pub(super) fn stand_in(handle: &Handle, shape: [usize; 2], dense: usize) -> Result<Self> {
        let (stream, format) = (handle.stream(), Format::Coo);
        let structure = match shape[0].max(dense) as u64 > IndexType::I32.limit() {
            true => Structure::from_host(stream, format, shape, &[0i64], &[0])?,
            false => Structure::from_host(stream, format, shape, &[0i32], &[0])?,
        };
        Ok(Self {
            structure,
            operation: Operation::None,
        })
    }

    /// Fails unless `algorithm` suits the format, and settles [`Algorithm::Deterministic`], for
    /// which CSR has `repeatable`.
    fn settle(&self, name: &str, algorithm: Algorithm, repeatable: Algorithm) -> Result<Algorithm> {
        use Algorithm::*;
        let (format, plain) = (self.structure.format(), self.operation == Operation::None);
        match (format, algorithm) {
            (Format::Bsr { .. } | Format::BlockedEll { .. }, _) if !plain => {
                unsupported(format!("{name} with transposed {format}"))
            }
            (_, Deterministic) if !plain => unsupported(format!(
                "deterministic {name} across the stored rows of a matrix; convert it first"
            )),
            (Format::Csr, Deterministic) => Ok(repeatable),
            (Format::Coo, Deterministic) => Ok(Coo2),
            (Format::Bsr { .. } | Format::SlicedEll { .. }, Deterministic) => Ok(Default),
            (Format::BlockedEll { .. }, Tf32) => Ok(Default),
            (_, Default)
            | (Format::Csr | Format::Csc, Csr1 | Csr2 | Csr3)
            | (Format::Coo, Coo1 | Coo2 | Coo3 | Coo4) => Ok(algorithm),
            _ => unsupported(format!(
                "{name} on {format} with the algorithm {algorithm:?}"
            )),
        }
    }

    fn has_spmv_defect(&self, handle: &Handle) -> bool {
        self.structure.format() == Format::Csr
            && self.operation != Operation::None
            && handle.library().version() < CUDA_13_3_1
    }

    /// `mixed` says whether any operand's type is not the compute type.
    pub(super) fn for_spmv(
        &mut self,
        handle: &Handle,
        algorithm: Algorithm,
        mixed: bool,
    ) -> Result<cusparseSpMVAlg_t> {
        let (library, format) = (handle.library(), self.structure.format());
        match format {
            Format::BlockedEll { .. } => return unsupported("SpMV on Blocked-ELL"),
            Format::Bsr { .. } => require(library, "SpMV on BSR", CUDA_13_0_1)?,
            _ if mixed && format.is_plain() => {
                require(library, "correct mixed-precision SpMV", CUDA_13_0_1)?
            }
            _ => {}
        }
        let raw = match self.settle("SpMV", algorithm, Algorithm::Csr2)? {
            Algorithm::Default => cusparseSpMVAlg_t::CUSPARSE_SPMV_ALG_DEFAULT,
            Algorithm::Csr1 => cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG1,
            Algorithm::Csr2 => cusparseSpMVAlg_t::CUSPARSE_SPMV_CSR_ALG2,
            Algorithm::Coo1 => cusparseSpMVAlg_t::CUSPARSE_SPMV_COO_ALG1,
            Algorithm::Coo2 => cusparseSpMVAlg_t::CUSPARSE_SPMV_COO_ALG2,
            other => return unsupported(format!("SpMV with the algorithm {other:?}")),
        };
        if self.has_spmv_defect(handle) {
            self.structure = self.structure.expanded(handle)?;
            return Ok(cusparseSpMVAlg_t::CUSPARSE_SPMV_COO_ALG1);
        }
        Ok(raw)
    }

    /// The output has `columns` columns of `output`, in `batches` matrices.
    pub(super) fn for_spmm(
        &mut self,
        handle: &Handle,
        asked: Algorithm,
        output: DType,
        columns: usize,
        batches: usize,
    ) -> Result<cusparseSpMMAlg_t> {
        let (library, format) = (handle.library(), self.structure.format());
        match format {
            Format::SlicedEll { .. } => return unsupported("SpMM on Sliced-ELL"),
            Format::BlockedEll { .. } if self.structure.index_type() != IndexType::I32 => {
                return unsupported("SpMM on Blocked-ELL with i64 indices");
            }
            _ => {}
        }
        let mut algorithm = self.settle("SpMM", asked, Algorithm::Csr3)?;
        // Older versions sum in the output's 16 bits, except in the two repeatable algorithms.
        let inexact = output.size() == 2 && format.is_plain() && library.version() < CUDA_13_1_1;
        if inexact {
            if self.operation != Operation::None
                || !matches!(
                    algorithm,
                    Algorithm::Default | Algorithm::Csr3 | Algorithm::Coo2
                )
            {
                require(
                    library,
                    "accurate SpMM into 16 bits, transposed or with this algorithm",
                    CUDA_13_1_1,
                )?;
            }
            algorithm = self.settle("SpMM", Algorithm::Deterministic, Algorithm::Csr3)?;
        }
        if algorithm == Algorithm::Csr3 {
            let unrepeatable = asked == Algorithm::Deterministic && library.version() < CUDA_13_1;
            if asked != Algorithm::Csr3 && (unrepeatable || batches > 1) {
                self.structure = self.structure.expanded(handle)?;
                algorithm = Algorithm::Coo2;
            } else if batches > 1 || (format, self.operation) != (Format::Csr, Operation::None) {
                return unsupported(
                    "SpMM with the algorithm Csr3 on a batch, or across the stored rows",
                );
            }
        }
        // cuSPARSE may hand a single column to SpMV.
        if columns == 1 && self.has_spmv_defect(handle) {
            self.structure = self.structure.expanded(handle)?;
            algorithm = Algorithm::Default;
        }
        if columns > WIDEST && matches!(self.structure.format(), Format::Csr | Format::Csc) {
            require(
                library,
                "CSR SpMM with more than 65,535 columns",
                CUDA_13_1_1,
            )?;
        }
        Ok(match algorithm {
            Algorithm::Default | Algorithm::Deterministic | Algorithm::Tf32 => {
                cusparseSpMMAlg_t::CUSPARSE_SPMM_ALG_DEFAULT
            }
            Algorithm::Csr1 => cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG1,
            Algorithm::Csr2 => cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG2,
            Algorithm::Csr3 => cusparseSpMMAlg_t::CUSPARSE_SPMM_CSR_ALG3,
            Algorithm::Coo1 => cusparseSpMMAlg_t::CUSPARSE_SPMM_COO_ALG1,
            Algorithm::Coo2 => cusparseSpMMAlg_t::CUSPARSE_SPMM_COO_ALG2,
            Algorithm::Coo3 => cusparseSpMMAlg_t::CUSPARSE_SPMM_COO_ALG3,
            Algorithm::Coo4 => cusparseSpMMAlg_t::CUSPARSE_SPMM_COO_ALG4,
        })
    }
}
