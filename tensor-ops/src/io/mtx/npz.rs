//! The files of SciPy's `save_npz`: a zip archive of .npy arrays.

use std::io::{Read, Seek, Write};

use num_complex::Complex64;

use super::{Field, Matrix, Symmetry, check_spare};
use crate::ir::pattern::assemble::Places;
use crate::ir::pattern::{Indices, reserve};
use crate::{Device, Element, Error, Result, SparseMatrix, npy};

fn damaged(problem: impl ToString) -> Error {
    Error::MatrixFile(problem.to_string())
}

struct Archive<R>(npy::NpzReader<R>);

impl<R: Read + Seek> Archive<R> {
    fn array(&mut self, name: &str) -> Result<npy::Array> {
        self.0.array(name)
    }

    fn integers<I: TryFrom<i64>>(&mut self, name: &str) -> Result<Vec<I>> {
        let values: Vec<f64> = self.array(name)?.into_tensor(&Device::cpu())?.to_vec()?;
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

/// Reads a matrix that SciPy's `save_npz` wrote: CSR, CSC, COO, BSR or DIA, of any numeric type.
///
/// The limits on memory are those of [`read`](super::read).
pub fn read_npz(reader: impl Read + Seek) -> Result<Matrix> {
    let mut archive = Archive(npy::NpzReader::new(reader)?);
    let format = archive.format()?;
    let shape: Vec<usize> = archive.integers("shape")?;
    let shape @ [rows, columns] = shape.try_into().map_err(|shape: Vec<_>| {
        damaged(format!("it has {} axes, not a matrix's two", shape.len()))
    })?;
    let data = archive.array("data")?;
    let (dtype, extents) = (data.dtype(), data.shape().to_vec());
    let field = match dtype.is_complex() {
        true => Field::Complex,
        false => Field::Real,
    };
    let values: Vec<Complex64> = data.into_tensor(&Device::cpu())?.to_vec()?;
    check_spare([rows, columns], values.len()).map_err(damaged)?;

    let (mut places, mut parts) = (Places::new(shape)?, Vec::new());
    places.reserve(values.len(), &mut parts, field.parts())?;
    let mut put = |(place, value): ([usize; 2], &Complex64)| {
        parts.extend_from_slice(&[value.re, value.im][..field.parts()]);
        places.push(place).map_err(damaged)
    };
    match (format.as_str(), &extents[..]) {
        ("csr", &[len]) => archive
            .compressed(rows, len)?
            .zip(&values)
            .try_for_each(put)?,
        ("csc", &[len]) => {
            let places = archive.compressed(columns, len)?.map(|[j, i]| [i, j]);
            places.zip(&values).try_for_each(put)?;
        }
        ("coo", &[len]) => {
            let (first, second): (Vec<usize>, Vec<usize>);
            let (rows, columns) = if archive.0.names().iter().any(|name| name == "coords") {
                first = archive.integers("coords")?;
                first.split_at(first.len() / 2)
            } else {
                (first, second) = (archive.integers("row")?, archive.integers("col")?);
                (&first[..], &second[..])
            };
            if rows.len() != len || columns.len() != len {
                return Err(damaged("its coordinates do not fit its data"));
            }
            let places = (0..len).map(|entry| [rows[entry], columns[entry]]);
            places.zip(&values).try_for_each(put)?;
        }
        ("bsr", &[len, height, width]) if height > 0 && width > 0 => {
            let places = archive.compressed(rows / height, len)?.flat_map(|[i, j]| {
                let left = j.saturating_mul(width);
                (0..height * width)
                    .map(move |at| [i * height + at / width, left.saturating_add(at % width)])
            });
            places.zip(&values).try_for_each(put)?;
        }
        ("dia", &[count, len]) => {
            let offsets: Vec<isize> = archive.integers("offsets")?;
            if offsets.len() != count {
                return Err(damaged("its offsets do not fit its data"));
            }
            for (position, value) in values.iter().enumerate() {
                let (offset, column) = (offsets[position / len], position % len);
                let row = usize::try_from(column as i128 - offset as i128);
                match row.ok().filter(|&row| row < rows && column < columns) {
                    Some(row) if *value != Complex64::ZERO => put(([row, column], value))?,
                    _ => {}
                }
            }
        }
        _ => {
            let text = format!("the format {format:?} with data of shape {extents:?} is unknown");
            return Err(damaged(text));
        }
    }
    Ok(Matrix {
        shape,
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
