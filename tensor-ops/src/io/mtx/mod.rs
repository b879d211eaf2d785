//! Matrix Market files, and SciPy's sparse .npz files.
//!
//! ```
//! use tensor_ops::{Device, mtx};
//!
//! let text = "%%MatrixMarket matrix coordinate real symmetric\n2 2 2\n1 1 4\n2 1 -1\n";
//! let a = mtx::read(text.as_bytes())?.into_sparse::<f64>(&Device::cpu())?;
//! assert_eq!(a.to_dense()?.to_vec()?, [4.0, -1.0, -1.0, 0.0]);
//!
//! let mut file = Vec::new();
//! mtx::Writer::new().symmetry(mtx::Symmetry::Symmetric).write(&mut file, &a)?;
//! assert_eq!(file, text.as_bytes());
//! # Ok::<(), tensor_ops::Error>(())
//! ```

mod body;
mod header;
mod npz;
mod words;
mod write;

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use num_complex::Complex64;

use crate::base::dtype::{narrow, unravel};
use crate::base::{element_count, host_zeros};
use crate::ir::pattern::assemble::Places;
use crate::{DType, Device, Element, Error, Result, SparseMatrix, Tensor};
use header::MtxHeader;

pub use header::{Field, Symmetry};
pub use npz::{read_npz, write_npz};
pub use write::Writer;

/// A file may declare this many more rows than it has entries. Each takes an offset in memory.
const SPARE_ROWS: usize = 1 << 26;

/// The contents of a matrix file, before an element type and a device are chosen for them.
pub struct Matrix {
    shape: [usize; 2],
    tensor_shape: Vec<usize>,
    /// What the format counts from, for messages.
    first_index: usize,
    dtype: DType,
    field: Field,
    symmetry: Symmetry,
    /// `None` in the array format, which lists its stored triangle column by column.
    places: Option<Places>,
    /// [`Field::parts`] numbers for each entry.
    parts: Vec<f64>,
}

/// Reads a Matrix Market file or a SciPy .npz file, whichever its contents are.
pub fn open(path: impl AsRef<Path>) -> Result<Matrix> {
    let mut file = BufReader::new(File::open(path)?);
    match file.fill_buf()?.starts_with(b"PK") {
        true => read_npz(file),
        false => read(file),
    }
}

/// Reads Matrix Market text, which may be compressed with gzip.
///
/// Memory grows with the entries that arrive, not with what the header claims. A coordinate file
/// may declare up to 2²⁶ more rows than it has entries.
///
/// # Errors
///
/// If it is not such a file, has more or fewer entries than it declares, or has an index out of
/// range or a number that is too large for f64. The error gives the line.
pub fn read(mut reader: impl Read) -> Result<Matrix> {
    let mut start = Vec::new();
    reader.by_ref().take(2).read_to_end(&mut start)?;
    let mut bytes = start.chain(reader);
    match start[..] {
        [0x1f, 0x8b] => read_text(&mut MultiGzDecoder::new(bytes)),
        _ => read_text(&mut bytes),
    }
}

fn read_text(bytes: &mut dyn Read) -> Result<Matrix> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let mut blocks = words::Blocks::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes));
    let header = MtxHeader::read(&mut blocks)?;
    body::read(&header, &mut blocks)
}

fn at_line(line: usize, problem: impl fmt::Display) -> Error {
    err!(MatrixFile: "line {line}: {problem}")
}

/// Says what is wrong if the offsets of the rows, or of the transpose's, would take far more memory
/// than the file.
fn check_spare([rows, columns]: [usize; 2], entries: usize) -> Result<(), String> {
    let count = rows.max(columns);
    let lines = if rows >= columns { "rows" } else { "columns" };
    if count.saturating_sub(entries) <= SPARE_ROWS {
        return Ok(());
    }
    Err(format!(
        "it declares {count} {lines} for {entries} entries, but a file may have at most {SPARE_ROWS} more {lines} than entries"
    ))
}

/// An error about the element at a place, which is in a single row unless `shape` has two axes.
fn at_element(shape: &[usize], place: [usize; 2], problem: impl fmt::Display) -> Error {
    let index = match shape {
        [_, _] => place.into(),
        _ => unravel(place[1], shape),
    };
    err!(MatrixFile: "element {index:?}: {problem}")
}

impl Matrix {
    /// `[rows, columns]`. An array of SciPy's that does not have two axes counts as one row.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The shape that [`into_tensor`](Self::into_tensor) gives. SciPy's arrays have any number of axes.
    pub fn tensor_shape(&self) -> &[usize] {
        &self.tensor_shape
    }

    /// The element type that suits the file. For Matrix Market it is f64 or complex128.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Whether the file lists every element, in Matrix Market's array format.
    pub fn is_dense(&self) -> bool {
        self.places.is_none()
    }

    /// Converts the values to `T`, sums those at one place, and moves them to a device.
    ///
    /// A pattern's entries are ones. The zeros of an array are left out, and other zeros are kept.
    ///
    /// # Errors
    ///
    /// If the file has more than two axes, if it is complex and `T` is real, or if a finite number or
    /// the sum at a place is too large for `T`. The error names the element.
    pub fn into_sparse<T: Element>(self, device: &Device) -> Result<SparseMatrix<T>> {
        if let axes @ 3.. = self.tensor_shape.len() {
            bail!(MatrixFile: "it has {axes} axes, so it can be read only as a dense tensor");
        }
        self.assemble(device)
    }

    fn assemble<T: Element>(self, device: &Device) -> Result<SparseMatrix<T>> {
        let Some(places) = &self.places else {
            check_spare(self.shape, self.parts.len()).map_err(Error::MatrixFile)?;
            return SparseMatrix::from_dense(self.into_tensor(&Device::cpu())?)?.to_device(device);
        };
        self.check_type::<T>()?;
        let matrix = match places.assemble(|entry| self.value(entry), self.symmetry.mirror()) {
            Err(Error::SumOverflow { row, column, dtype }) => {
                let problem = format!("its entries have a sum that is too large for {dtype}");
                return Err(self.unfit([row, column], problem));
            }
            matrix => matrix?,
        };
        drop(self);
        SparseMatrix::upload(device, matrix)
    }

    /// As [`into_sparse`](Self::into_sparse), but gives every element, and takes any number of axes.
    pub fn into_tensor<T: Element>(self, device: &Device) -> Result<Tensor<T>> {
        if !self.is_dense() {
            let shape = self.tensor_shape.clone();
            return self.assemble(device)?.to_dense()?.reshape(shape);
        }
        self.check_type::<T>()?;
        let (shape, mirror) = (self.shape, self.symmetry.mirror());
        let mut dense: Vec<T> = host_zeros(element_count(&shape, T::DTYPE)?)?;
        for (entry, [row, column]) in self.symmetry.array_places(shape).enumerate() {
            let value = self.value(entry);
            if let Some(mirror) = mirror {
                dense[column * shape[1] + row] = mirror(value);
            }
            dense[row * shape[1] + column] = value;
        }
        drop(self);
        Tensor::from_slice(device, shape, &dense)
    }

    #[inline]
    fn value<T: Element>(&self, entry: usize) -> T {
        T::from_complex(match self.field {
            Field::Pattern => Complex64::ONE,
            Field::Real | Field::Integer => self.parts[entry].into(),
            Field::Complex => Complex64::new(self.parts[2 * entry], self.parts[2 * entry + 1]),
        })
    }

    fn check_type<T: Element>(&self) -> Result<()> {
        let dtype = T::DTYPE;
        if self.field == Field::Complex && !dtype.is_complex() {
            bail!(MatrixFile: "its complex values cannot be converted to {dtype}");
        } else if dtype.is_double() {
            return Ok(());
        }
        for (position, &part) in self.parts.iter().enumerate() {
            narrow::<T>(crate::base::Scalar::F64(part)).map_err(|problem| {
                let entry = position / self.field.parts();
                let place = match &self.places {
                    Some(places) => Some([places.rows.at(entry), places.columns.at(entry)]),
                    None => self.symmetry.array_places(self.shape).nth(entry),
                };
                self.unfit(place.unwrap_or_default(), problem)
            })?;
        }
        Ok(())
    }

    fn unfit(&self, place: [usize; 2], problem: String) -> Error {
        let place = place.map(|index| index + self.first_index);
        at_element(&self.tensor_shape, place, problem)
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Matrix({} {:?})", self.dtype, self.tensor_shape)
    }
}
