//! The crate's error type.

use crate::DType;
use crate::cusparse::IndexType;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The NVIDIA driver is missing or too old.
    #[error("{0}")]
    DriverUnavailable(String),
    /// A call into the driver failed.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Driver {
        /// The C function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The driver's name for that code.
        name: String,
    },
    /// No card has this number.
    #[error("there is no CUDA device {ordinal}: this machine has {count}")]
    #[non_exhaustive]
    NoSuchDevice {
        /// The number asked for.
        ordinal: usize,
        /// How many cards the driver sees.
        count: usize,
    },
    /// The card has too little free memory. The device stays usable.
    #[error("out of device memory: {requested} bytes requested, {free} of {total} free")]
    #[non_exhaustive]
    OutOfMemory {
        /// Bytes asked for.
        requested: usize,
        /// Bytes that the driver reports free.
        free: usize,
        /// Bytes on the card.
        total: usize,
    },
    /// An allocation would take a pool past its limit.
    #[error("{requested} bytes requested from a pool limited to {limit}, with {in_use} in use")]
    #[non_exhaustive]
    PoolLimit {
        /// Bytes asked for.
        requested: usize,
        /// Bytes in the pool's live buffers.
        in_use: usize,
        /// The pool's limit in bytes.
        limit: usize,
    },
    /// Host memory could not be had.
    #[error("out of host memory: {requested} bytes requested")]
    #[non_exhaustive]
    OutOfHostMemory {
        /// Bytes asked for.
        requested: usize,
    },
    /// A size does not fit the integer type that must hold it.
    #[error("{0} overflows")]
    Overflow(&'static str),
    /// Something reaches past the end of its memory.
    #[error("{what} needs {needed} elements, but its memory holds {available}")]
    OutOfBounds {
        /// The operand or range.
        what: &'static str,
        /// Elements that it reaches.
        needed: usize,
        /// Elements that are there.
        available: usize,
    },
    /// Two lengths that must be equal are not.
    #[error("{what} has length {actual}, where {expected} is required")]
    LengthMismatch {
        /// The operand.
        what: &'static str,
        /// The required length.
        expected: usize,
        /// Its length.
        actual: usize,
    },
    /// An address is less aligned than required.
    #[error("{what} must be aligned to {required} bytes, but is aligned to {actual}")]
    Misaligned {
        /// The operand.
        what: &'static str,
        /// The required alignment in bytes.
        required: usize,
        /// Its alignment in bytes.
        actual: usize,
    },
    /// An operand has another element type than was planned.
    #[error("{what} holds {actual}, where {expected} is required")]
    #[non_exhaustive]
    TypeMismatch {
        /// The operand.
        what: &'static str,
        /// The required type.
        expected: DType,
        /// Its type.
        actual: DType,
    },
    /// Memory that is written shares bytes with another operand.
    #[error("{0} overlaps {1}")]
    Overlap(&'static str, &'static str),
    /// Two objects belong to different CUDA contexts.
    #[error(
        "{what} belongs to another context (on device {actual}) than the one in use (on device {expected})"
    )]
    #[non_exhaustive]
    WrongDevice {
        /// The stranger.
        what: &'static str,
        /// The card in use.
        expected: usize,
        /// The stranger's card.
        actual: usize,
    },
    /// The named action is impossible while a graph is being captured.
    #[error("{0} cannot be captured into a graph")]
    NotCapturable(&'static str),
    /// A graph was launched without memory that it touches and does not own.
    #[error("the graph {access} {bytes} bytes at {address:#x}, which were not lent to this launch")]
    #[non_exhaustive]
    NotLent {
        /// `"reads"` or `"writes"`.
        access: &'static str,
        /// The first byte.
        address: u64,
        /// How many bytes.
        bytes: usize,
    },
    /// cuTENSOR could not be loaded, lacks a symbol, or does not support the card.
    #[error("{0}")]
    CutensorUnavailable(String),
    /// A call into cuTENSOR failed, with any status but `NOT_SUPPORTED`.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Cutensor {
        /// The C function.
        call: &'static str,
        /// Its `cutensorStatus_t`.
        code: u32,
        /// cuTENSOR's name for that code.
        name: String,
    },
    /// The request is valid, but cuTENSOR has no kernel for it, or this release gets it wrong.
    #[error("cuTENSOR does not support {0}")]
    CutensorNotSupported(String),
    /// A feature came with a later cuTENSOR than the one loaded.
    #[error("{feature} needs cuTENSOR {needed} or later, but {found} is loaded")]
    #[non_exhaustive]
    CutensorTooOld {
        /// What was asked for.
        feature: &'static str,
        /// The first release known to have it.
        needed: cutensor_sys::Version,
        /// The loaded release.
        found: cutensor_sys::Version,
    },
    /// Two tensors disagree about the extent of a mode.
    #[error("mode {mode} has extent {} in {} but {} in {}", extents[0], operands[0], extents[1], operands[1])]
    #[non_exhaustive]
    ExtentMismatch {
        /// The mode's number.
        mode: i32,
        /// The two tensors.
        operands: [&'static str; 2],
        /// Its extent in each.
        extents: [usize; 2],
    },
    /// cuSPARSE could not be loaded, or lacks a symbol.
    #[error("{0}")]
    CusparseUnavailable(String),
    /// A call into cuSPARSE failed, with any status but `NOT_SUPPORTED`.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Cusparse {
        /// The C function.
        call: &'static str,
        /// Its `cusparseStatus_t`.
        code: u32,
        /// cuSPARSE's name for that code.
        name: String,
    },
    /// The request is valid, but cuSPARSE has no way to do it.
    #[error("cuSPARSE does not support {0}")]
    CusparseNotSupported(String),
    /// A feature came, or was repaired, with a later cuSPARSE than the one loaded.
    #[error("{feature} needs cuSPARSE {needed} or later, but {found} is loaded")]
    #[non_exhaustive]
    CusparseTooOld {
        /// What was asked for.
        feature: &'static str,
        /// The first release known to have it.
        needed: cusparse_sys::Version,
        /// The loaded release.
        found: cusparse_sys::Version,
    },
    /// An offset or index of a sparse structure breaks a rule.
    #[error("element {position} of {array} is {value}, which {problem}")]
    #[non_exhaustive]
    InvalidStructure {
        /// The array.
        array: &'static str,
        /// The element's position in it.
        position: usize,
        /// The element.
        value: i64,
        /// What is wrong with it.
        problem: String,
    },
    /// A sparse structure, or a dense operand beside it, is too large for its index type.
    #[error("{what} is {count}, past the limit of {} for {index_type:?} indices", index_type.limit())]
    #[non_exhaustive]
    IndexTooNarrow {
        /// What was counted.
        what: &'static str,
        /// How many there are.
        count: u128,
        /// The type that cannot count them.
        index_type: IndexType,
    },
    /// cuSOLVER could not be loaded.
    #[error("{0}")]
    CusolverUnavailable(String),
    /// A call into cuSOLVER failed.
    #[error("{call} failed with {name} ({code})")]
    #[non_exhaustive]
    Cusolver {
        /// The C function.
        call: &'static str,
        /// Its `cusolverStatus_t`.
        code: u32,
        /// cuSOLVER's name for that code.
        name: String,
    },
    /// The iteration of a decomposition did not converge.
    #[error("{call} did not converge on matrix {item}")]
    #[non_exhaustive]
    NotConverged {
        /// The C function.
        call: &'static str,
        /// The matrix's place in its batch.
        item: usize,
    },
    /// A matrix has no Cholesky factor.
    #[error("the matrix's leading block of order {order} is not positive definite")]
    #[non_exhaustive]
    NotPositiveDefinite {
        /// The rows of the first such block.
        order: usize,
    },
    /// NVRTC could not be loaded.
    #[error("{0}")]
    NvrtcUnavailable(String),
    /// NVRTC refused a program.
    #[error("{call} failed with {name} ({code})\n{log}")]
    #[non_exhaustive]
    Nvrtc {
        /// The C function.
        call: &'static str,
        /// Its `nvrtcResult`.
        code: i32,
        /// NVRTC's name for that code.
        name: String,
        /// The compiler's messages.
        log: String,
    },
    /// An argument is wrong in a way that the text explains.
    #[error("{0}")]
    InvalidArgument(String),
}

#[inline]
pub(crate) fn require_length(what: &'static str, expected: usize, actual: usize) -> Result<()> {
    if expected != actual {
        return Err(Error::LengthMismatch {
            what,
            expected,
            actual,
        });
    }
    Ok(())
}
