//! The crate's error type.

use crate::Label;

/// An [`Error`] whose message is written as for `format!`, after the variant and any other fields.
macro_rules! err {
    ($variant:ident: $($message:tt)+) => { $crate::Error::$variant(format!($($message)+)) };
    ($variant:ident { $($field:ident: $value:expr),+ }: $($message:tt)+) => {
        $crate::Error::$variant { $($field: $value.into(),)+ message: format!($($message)+) }
    };
}

/// Returns the error that `err!` makes.
macro_rules! bail {
    ($($error:tt)+) => { return Err(err!($($error)+)) };
}

/// The result of a fallible operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Operands and axes are counted from 0.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An einsum expression is malformed.
    #[error("invalid einsum expression: {0}")]
    Expression(String),

    /// The expression describes more or fewer operands than were given.
    #[error("the expression has {expected} operand(s), but {found} were given")]
    #[non_exhaustive]
    OperandCount {
        /// How many the expression describes.
        expected: usize,
        /// How many were given.
        found: usize,
    },

    /// One label stands for axes of different extents.
    #[error(
        "label {label} has extent {} in operand {} but {} in operand {}",
        extents[0], operands[0], extents[1], operands[1]
    )]
    #[non_exhaustive]
    ExtentMismatch {
        /// The label.
        label: Label,
        /// The two operands, which are the same one for a diagonal.
        operands: [usize; 2],
        /// The label's extent in each.
        extents: [usize; 2],
    },

    /// An axis was named that the tensor does not have.
    #[error("there is no axis {axis} in shape {shape:?}")]
    #[non_exhaustive]
    AxisOutOfRange {
        /// The axis that was named.
        axis: usize,
        /// The tensor's shape.
        shape: Vec<usize>,
    },

    /// An index lies beyond the end of its axis.
    #[error("there is no index {index} in axis {axis}, of extent {extent}")]
    #[non_exhaustive]
    IndexOutOfRange {
        /// The axis.
        axis: usize,
        /// The index that was given.
        index: usize,
        /// The extent of the axis.
        extent: usize,
    },

    /// An element of a tensor of indices lies outside its axis.
    #[error("there is no index {index} in axis {axis}, of extent {extent}")]
    #[non_exhaustive]
    InvalidIndex {
        /// The axis.
        axis: usize,
        /// The index that was given.
        index: i64,
        /// The extent of the axis.
        extent: usize,
    },

    /// An operand or an output does not have the one shape that would do.
    #[error("{message}")]
    #[non_exhaustive]
    ShapeMismatch {
        /// The shape that it needs.
        expected: Vec<usize>,
        /// The shape that it has.
        found: Vec<usize>,
        /// Says which tensor it is.
        message: String,
    },

    /// A tensor, an expression, a path or a network is larger than the crate supports.
    #[error("{message}")]
    #[non_exhaustive]
    LimitExceeded {
        /// The most that is supported.
        limit: usize,
        /// Says what the limit counts.
        message: String,
    },

    /// Charges or legs do not fit each other, or their symmetry.
    #[error("{0}")]
    Symmetry(String),

    /// A dense tensor is not zero where its symmetry forbids a value.
    #[error("{message}")]
    #[non_exhaustive]
    ForbiddenElement {
        /// The indices of the first such element.
        index: Vec<usize>,
        /// Gives its value and its charges too.
        message: String,
    },

    /// An entry lies outside the sparse matrix that is built from it.
    #[error("{message}")]
    #[non_exhaustive]
    EntryOutOfRange {
        /// Its position in the list or the arrays that were given.
        entry: usize,
        /// Says where it lies.
        message: String,
    },

    /// A shape, a range or a set of strides does not suit the operation in some other way.
    #[error("{0}")]
    Shape(String),

    /// A path does not fit the operands, or the order that was asked for cannot be found.
    #[error("invalid contraction order: {0}")]
    Order(String),

    /// The description of a network is malformed.
    #[error("invalid network: {0}")]
    Network(String),

    /// No slicing keeps a memory limit.
    #[error(
        "a memory limit of {limit} bytes cannot be kept; the least that would do is {least} bytes"
    )]
    #[non_exhaustive]
    MemoryLimit {
        /// The limit that was given.
        limit: usize,
        /// The smallest limit that can be kept along the path, which for a search is `Auto`'s.
        least: usize,
    },

    /// An operation does not fit into its graph, or a run's tensors do not fit the plan.
    #[error("invalid graph: {0}")]
    Graph(String),

    /// A watcher stopped the run.
    #[error("the run was cancelled")]
    Cancelled,

    /// Another MPI rank failed, or planned differently.
    #[error("{0}")]
    Ranks(String),

    /// A size does not fit in the address space.
    #[error("{0} is too large to address")]
    TooLarge(String),

    /// The device could not provide the memory. It remains usable.
    #[error("out of memory: cannot allocate {bytes} bytes on {device}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The device, as it is displayed.
        device: String,
        /// The size of the request.
        bytes: usize,
    },

    /// A tensor is not on the device where the operation runs.
    #[error(
        "a tensor is on {found} but the operation runs on {expected}; move it with `to_device`"
    )]
    #[non_exhaustive]
    WrongDevice {
        /// Where the operation runs.
        expected: String,
        /// Where the tensor is.
        found: String,
    },

    /// A device cannot be used.
    #[error("{device} is not available: {reason}")]
    #[non_exhaustive]
    DeviceUnavailable {
        /// The device that was asked for.
        device: String,
        /// What is missing.
        reason: String,
    },

    /// A .npy file is damaged, or does not hold what was asked of it.
    #[error("unusable .npy file: {0}")]
    Npy(String),

    /// Another library's file or memory cannot be used, or cannot hold a tensor.
    #[error("{0}")]
    Interop(String),

    /// An operation is not defined for these operands.
    #[error("{0}")]
    Unsupported(String),

    /// A matrix cannot be decomposed.
    #[error("the decomposition failed: {0}")]
    Decomposition(String),

    /// Finite entries at one place of a sparse matrix have a sum that its type cannot hold.
    #[error(
        "the entries at row {row} and column {column} have a sum that is too large for {dtype}"
    )]
    #[non_exhaustive]
    SumOverflow {
        /// Counted from 0.
        row: usize,
        /// Counted from 0.
        column: usize,
        /// The matrix's element type.
        dtype: crate::DType,
    },

    /// A Matrix Market file or a SciPy .npz file is damaged, or does not hold what was asked of it.
    #[error("unusable matrix file: {0}")]
    MatrixFile(String),

    /// Indices do not describe a sparse matrix, or an operation cannot be done sparsely.
    #[error("{0}")]
    Sparse(String),

    /// Jacobi preconditioning or a triangular solve would divide by an element of the diagonal.
    #[error("the diagonal has a zero in row {row}, counted from 0")]
    #[non_exhaustive]
    ZeroDiagonal {
        /// The first row with a zero.
        row: usize,
    },

    /// A solver cannot work with its settings or its operator.
    #[error("{0}")]
    Solver(String),

    /// Reading or writing failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),

    /// A call into CUDA or one of its libraries failed. The error inside is a `cuda_safe::Error`.
    #[error(transparent)]
    Cuda(Box<dyn std::error::Error + Send + Sync>),

    /// Text does not name a device, or a variant of the enum that it is parsed as.
    #[error("unknown {kind} {name:?}; expected one of: {expected}")]
    #[non_exhaustive]
    UnknownName {
        /// What the text should have named.
        kind: &'static str,
        /// The text.
        name: String,
        /// The accepted names.
        expected: String,
    },
}

impl Error {
    pub(crate) fn needs_sparse_result() -> Self {
        Self::Sparse("the result of this einsum is dense; use `run` or `run_into`".into())
    }

    pub(crate) fn needs_dense() -> Self {
        Self::Sparse(
            "this operation takes no sparse matrix; use its `values`, or `to_dense`".into(),
        )
    }
}
