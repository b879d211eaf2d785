//! The files of SciPy's `save_npz`: a zip archive of .npy arrays.

use std::io::{Read, Seek, Write};

use num_complex::Complex64;

use super::{Field, Matrix, SPARE_ROWS, Symmetry, at_element, check_spare};
use crate::base::limits::check_axes;
use crate::ir::pattern::assemble::Places;
use crate::ir::pattern::{Indices, reserve};
use crate::{Device, Element, Error, Result, SparseMatrix, npy};

fn damaged(problem: impl ToString) -> Error {
    Error::MatrixFile(problem.to_string())
}

struct Archive<R>(npy::NpzReader<R>);

impl<R: Read + Seek> Archive<R> {
    fn integers<I: TryFrom<i64>>(&mut self, name: &str) -> Result<Vec<I>> {
        let values: Vec<f64> = self.0.array(name)?.into_tensor(&Device::cpu())?.to_vec()?;
        let integer = |value: f64| {
            let exact = (value as i64 as f64 == value).then(|| I::try_from(value as i64).ok());
            let unfit = || damaged(format!("its {name} cannot hold {value}"));
            exact.flatten().ok_or_else(unfit)
        };
        let mut integers = Vec::new();
        reserve(&mut integers, values.len())?;
        for value in values {
            integers.push(integer(value)?);
        }
        Ok(integers)
    }

    /// One of csr, csc, coo, bsr and dia. Its header is skipped, since it may be bytes or Unicode.
    fn format(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        self.0
            .member("format")
            .map_err(|_| damaged("it is not a sparse matrix of SciPy's"))?
            .take(4096)
            .read_to_end(&mut bytes)?;
        let name = bytes.rsplit(|&byte| byte == b'\n').next();
        Ok(String::from_utf8_lossy(name.unwrap_or_default()).replace('\0', ""))
    }

    /// The line and the index of each of `len` compressed entries.
    fn compressed(&mut self, lines: usize, len: usize) -> Result<impl Iterator<Item = [usize; 2]>> {
        let offsets: Vec<usize> = self.integers("indptr")?;
        let indices: Vec<usize> = self.integers("indices")?;
        let valid = offsets.len() == lines + 1 && offsets[0] == 0 && offsets.is_sorted();
        if !valid || offsets[lines] > len || indices.len() != len {
            return Err(damaged(
                "its indptr does not fit its shape, indices and data",
            ));
        }
        let mut line = 0;
        let entries = indices.into_iter().take(offsets[lines]).enumerate();
        Ok(entries.map(move |(entry, index)| {
            while offsets[line + 1] <= entry {
                line += 1;
            }
            [line, index]
        }))
    }
}

/// The extents of the matrix that holds an array: its own if it has two, and otherwise one row.
fn matrix_shape(shape: &[usize], entries: usize) -> Result<[usize; 2]> {
    check_axes(shape.len())?;
    if let &[rows, columns] = shape {
        check_spare([rows, columns], entries).map_err(damaged)?;
        return Ok([rows, columns]);
    }
    let len = (shape.iter()).fold(1_usize, |len, &extent| len.saturating_mul(extent));
    if len.saturating_sub(entries) > SPARE_ROWS {
        return Err(damaged(format!(
            "its shape is {shape:?} for {entries} entries, but an array that is not a matrix may have at most {SPARE_ROWS} more elements than entries"
        )));
    }
    Ok([1, len])
}

/// Reads an array that SciPy's `save_npz` wrote: CSR, CSC, COO, BSR or DIA, of any numeric type.
///
/// The limits on memory are those of [`read`](super::read). An array that does not have two axes may
/// have up to 2²⁶ more elements than entries.
///
/// # Errors
///
/// If it is not such a file, or has an integer or a long double that f64 does not hold exactly.
pub fn read_npz(reader: impl Read + Seek) -> Result<Matrix> {
    let mut archive = Archive(npy::NpzReader::new(reader)?);
    let format = archive.format()?;
    let tensor_shape: Vec<usize> = archive.integers("shape")?;
    let data = archive.0.array("data")?;
    let (dtype, entries) = (data.dtype(), data.shape().iter().product());
    let shape @ [rows, columns] = matrix_shape(&tensor_shape, entries)?;
    let field = match dtype.is_complex() {
        true => Field::Complex,
        false => Field::Real,
    };

    let (mut places, mut parts) = (Places::new(shape)?, Vec::new());
    places.reserve(entries, &mut parts, field.parts())?;
    let mut put = |(position, place): (usize, [usize; 2])| {
        places.push(place).map_err(damaged)?;
        let value = (data.exact(position)).map_err(|why| at_element(&tensor_shape, place, why))?;
        parts.extend_from_slice(&[value.re, value.im][..field.parts()]);
        Ok::<(), Error>(())
    };
    match (format.as_str(), data.shape()) {
        ("csr", &[len]) => (archive.compressed(rows, len)?.enumerate()).try_for_each(put)?,
        ("csc", &[len]) => {
            let places = archive.compressed(columns, len)?.map(|[j, i]| [i, j]);
            places.enumerate().try_for_each(put)?;
        }
        ("coo", &[len]) => {
            let arrays: Vec<Vec<usize>> = match archive.0.names().contains(&"coords".to_owned()) {
                true => vec![archive.integers("coords")?],
                false => vec![archive.integers("row")?, archive.integers("col")?],
            };
            let axes: Vec<_> = (arrays.iter().flat_map(|array| array.chunks(len.max(1))))
                .take(tensor_shape.len() + 1)
                .collect();
            if axes.iter().any(|axis| axis.len() != len)
                || (len > 0 && axes.len() != tensor_shape.len())
            {
                return Err(damaged("its coordinates do not fit its data"));
            }
            for entry in 0..len {
                let index = axes.iter().map(|axis| axis[entry]);
                let place = match axes[..] {
                    [rows, columns] => Some([rows[entry], columns[entry]]),
                    _ => index.zip(&tensor_shape).try_fold(
                        [0, 0_usize],
                        |[_, at], (index, &extent)| {
                            (index < extent)
                                .then_some([0, at.saturating_mul(extent).saturating_add(index)])
                        },
                    ),
                };
                let outside = || {
                    damaged(format!(
                        "entry {entry} is outside the shape {tensor_shape:?}"
                    ))
                };
                put((entry, place.ok_or_else(outside)?))?;
            }
        }
        ("bsr", &[len, height, width]) if height > 0 && width > 0 => {
            let places = archive.compressed(rows / height, len)?.flat_map(|[i, j]| {
                let left = j.saturating_mul(width);
                (0..height * width)
                    .map(move |at| [i * height + at / width, left.saturating_add(at % width)])
            });
            places.enumerate().try_for_each(put)?;
        }
        ("dia", &[count, len]) => {
            let offsets: Vec<isize> = archive.integers("offsets")?;
            if offsets.len() != count {
                return Err(damaged("its offsets do not fit its data"));
            }
            for position in 0..entries {
                let (offset, column) = (offsets[position / len], position % len);
                let row = usize::try_from(column as i128 - offset as i128);
                match row.ok().filter(|&row| row < rows && column < columns) {
                    Some(row) if data.exact(position) != Ok(Complex64::ZERO) => {
                        put((position, [row, column]))?
                    }
                    _ => {}
                }
            }
        }
        (_, extents) => {
            let text = format!("the format {format:?} with data of shape {extents:?} is unknown");
            return Err(damaged(text));
        }
    }
    Ok(Matrix {
        shape,
        tensor_shape,
        first_index: 0,
        dtype,
        field,
        symmetry: Symmetry::General,
        places: Some(places),
        parts,
    })
}

/// Writes a CSR file for SciPy's `load_npz`. SciPy computes with no 16-bit type, so those
/// are written as f32.
pub fn write_npz<T: Element>(writer: impl Write + Seek, matrix: &SparseMatrix<T>) -> Result<()> {
    let mut archive = npy::NpzWriter::new(writer);
    let mut add = |name: &str, kind: &str, shape: &[usize], data: &[u8]| -> Result<()> {
        let mut member = archive.member(name)?;
        npy::write_header(&mut member, kind, shape)?;
        Ok(member.write_all(data)?)
    };
    add("format", "S3", &[], b"csr")?;
    let shape = matrix.shape().map(|extent| extent as i64);
    add("shape", "i8", &[2], bytemuck::cast_slice(&shape))?;
    let pattern = matrix.pattern();
    for (name, array) in [
        ("indptr", pattern.offsets()),
        ("indices", pattern.columns()),
    ] {
        match array {
            Indices::Narrow(array) => add(name, "i4", &[array.len()], bytemuck::cast_slice(array)),
            Indices::Wide(array) => add(name, "i8", &[array.len()], bytemuck::cast_slice(array)),
        }?;
    }
    let widen = |value: T| T::Scalar::from_complex(value.to_complex());
    let mut values = Vec::new();
    reserve(&mut values, matrix.nnz())?;
    values.extend(matrix.values().to_vec()?.into_iter().map(widen));
    let kind = npy::kind(T::Scalar::DTYPE);
    add(
        "data",
        &kind,
        &[values.len()],
        bytemuck::cast_slice(&values),
    )?;
    Ok(archive.finish()?.flush()?)
}
