//! An operand or a result, which may be sparse, and the files that hold them.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;
use tensor_ops::{
    AsOperand, DType, Device, EinsumPlan, Element, Operand, SparseMatrix, Tensor, TensorView, mtx,
    npy,
};

use crate::format::Format;
use crate::operands::cannot_read;
use crate::output::note;

pub(crate) enum AnyArray<T> {
    Dense(Tensor<T>),
    Sparse(SparseMatrix<T>),
}

impl<T: Element> AnyArray<T> {
    /// The result of a plan, of whichever kind it is.
    pub(crate) fn computed(plan: &mut EinsumPlan<T>, operands: &[Self]) -> Result<Self> {
        Ok(match plan.has_sparse_result() {
            true => Self::Sparse(plan.run_sparse(Self::operands(operands))?),
            false => Self::Dense(plan.run(Self::operands(operands))?),
        })
    }

    pub(crate) fn is_sparse(&self) -> bool {
        matches!(self, Self::Sparse(_))
    }

    /// The elements, or a sparse matrix's entries.
    pub(crate) fn values(&self) -> TensorView<'_, T> {
        match self {
            Self::Dense(tensor) => tensor.view(),
            Self::Sparse(matrix) => matrix.values(),
        }
    }

    /// The same kind of array with other [`values`](Self::values).
    pub(crate) fn with_values<U: Element>(&self, values: Tensor<U>) -> Result<AnyArray<U>> {
        Ok(match self {
            Self::Dense(_) => AnyArray::Dense(values),
            Self::Sparse(matrix) => AnyArray::Sparse(matrix.with_values(values)?),
        })
    }

    pub(crate) fn into_sparse(self) -> Result<SparseMatrix<T>> {
        match self {
            Self::Sparse(matrix) => Ok(matrix),
            Self::Dense(tensor) => Ok(SparseMatrix::from_dense(tensor)?),
        }
    }

    pub(crate) fn into_dense(self) -> Result<Tensor<T>> {
        match self {
            Self::Dense(tensor) => Ok(tensor),
            Self::Sparse(matrix) => Ok(matrix.to_dense()?),
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Dense(tensor) => format!("{} {:?}", T::DTYPE, tensor.shape()),
            Self::Sparse(own) => {
                let (shape, entries) = (own.shape(), own.nnz());
                format!("sparse {} {shape:?} with {entries} entries", T::DTYPE)
            }
        }
    }

    pub(crate) fn operands(arrays: &[Self]) -> Vec<Operand<'_, T>> {
        arrays.iter().map(Self::as_operand).collect()
    }

    pub(crate) fn as_operand(&self) -> Operand<'_, T> {
        match self {
            Self::Dense(tensor) => tensor.as_operand(),
            Self::Sparse(matrix) => matrix.as_operand(),
        }
    }
}

/// A file that has been read, before an element type and a device are chosen for it.
pub(crate) struct InputFile {
    path: PathBuf,
    contents: Parsed,
}

enum Parsed {
    Npy(npy::Array),
    Matrix(mtx::Matrix),
}

impl Parsed {
    fn read(path: &Path) -> Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        match file.fill_buf()? {
            [b'P', b'K', ..] => Self::from_archive(file),
            [0x1f, 0x8b, ..] => {
                Self::from_stream(path, &mut BufReader::new(MultiGzDecoder::new(file)))
            }
            _ => Self::from_stream(path, &mut file),
        }
    }

    /// A file is .npy if its first byte or its name says so, and otherwise Matrix Market.
    fn from_stream(path: &Path, bytes: &mut dyn BufRead) -> Result<Self> {
        let is_npy = match bytes.fill_buf()? {
            [0x93, ..] => true,
            [b'%', ..] => false,
            _ => Format::of(path).0 == Some(Format::Npy),
        };
        Ok(match is_npy {
            true => Self::Npy(npy::read(bytes)?),
            false => Self::Matrix(mtx::read(bytes)?),
        })
    }

    fn from_archive(mut file: BufReader<File>) -> Result<Self> {
        (file.stream_position()).context("a .npz needs a file, not a pipe")?;
        let mut archive = npy::NpzReader::new(&mut file)?;
        Ok(match &archive.names()[..] {
            [only] => Self::Npy(archive.array(only)?),
            names if names.contains(&"format".to_owned()) => Self::Matrix(mtx::read_npz(file)?),
            names => bail!(
                "it has the arrays {names:?}, but an operand is one array or a sparse array of SciPy's"
            ),
        })
    }
}

impl InputFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let contents = Parsed::read(path).with_context(|| cannot_read(path))?;
        if let Parsed::Npy(array) = &contents
            && array.is_extended()
        {
            let (name, dtype) = (path.display(), array.dtype());
            note(format_args!(
                "{name} holds long doubles, which are rounded to {dtype}"
            ));
        }
        let path = path.to_owned();
        Ok(Self { path, contents })
    }

    pub(crate) fn shape(&self) -> &[usize] {
        match &self.contents {
            Parsed::Npy(array) => array.shape(),
            Parsed::Matrix(matrix) => matrix.tensor_shape(),
        }
    }

    /// The narrowest type that holds the values of every file.
    pub(crate) fn common_type(files: &[Self]) -> DType {
        let dtype = |file: &Self| match &file.contents {
            Parsed::Npy(array) => array.dtype(),
            Parsed::Matrix(matrix) => matrix.dtype(),
        };
        let any = |types: &[DType]| files.iter().any(|file| types.contains(&dtype(file)));
        let complex = any(&[DType::C64, DType::C128]);
        match (complex, any(&[DType::F64, DType::C128])) {
            (true, true) => DType::C128,
            (true, false) => DType::C64,
            (false, true) => DType::F64,
            (false, false) if any(&[DType::F32]) => DType::F32,
            (false, false) => DType::F16,
        }
    }

    pub(crate) fn into_array<T: Element>(self, device: &Device) -> Result<AnyArray<T>> {
        let array = match self.contents {
            Parsed::Npy(array) => array.into_tensor(device).map(AnyArray::Dense),
            Parsed::Matrix(own) if own.is_dense() || own.tensor_shape().len() != 2 => {
                own.into_tensor(device).map(AnyArray::Dense)
            }
            Parsed::Matrix(own) => own.into_sparse(device).map(AnyArray::Sparse),
        };
        array.with_context(|| cannot_read(&self.path))
    }
}
