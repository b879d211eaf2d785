//! NumPy's .npy files, and with the feature `npz` its archives of them.
//!
//! ```
//! use tensor_ops::{Device, Tensor, npy};
//!
//! let device = Device::cpu();
//! let mut file = Vec::new();
//! npy::write(&mut file, Tensor::from_slice(&device, [2], &[1.5_f32, 2.5])?)?;
//! let tensor = npy::read(&file[..])?.into_tensor::<f64>(&device)?;
//! assert_eq!(tensor.to_vec()?, [1.5, 2.5]);
//! # Ok::<(), tensor_ops::Error>(())
//! ```

#[cfg(feature = "npz")]
mod archive;
mod header;
mod number;
#[cfg(feature = "npz")]
mod symmetric;

use std::fmt;
use std::io::{Read, Write};

use npyz::WriterBuilder;

use crate::base::dtype::{narrow, overwrite, unravel};
use crate::base::{check_room, convert};
use crate::tensor::blocks::blocks;
use crate::{AsOperand, DType, Device, Element, Result, Tensor, TensorView};
use header::{ArrayHeader, LONGEST_HEADER, MAGIC};

#[cfg(feature = "npz")]
pub use archive::{NpzReader, NpzWriter};

/// The contents of a .npy file, before an element type and a device are chosen for them.
pub struct Array {
    header: ArrayHeader,
    /// In little-endian order.
    data: Vec<u8>,
}

/// Reads an array of booleans, integers, or real or complex floating-point numbers, in either
/// memory order, either byte order and any format version.
///
/// Memory grows with the data that arrive, not with what the header claims. Of several arrays
/// that were saved to one file, this gives the first.
///
/// # Errors
///
/// If it is not such a file, if it has more or less data than its header says, or if the host has
/// no room for the data.
pub fn read(mut reader: impl Read) -> Result<Array> {
    let header = ArrayHeader::read(&mut reader)?;
    let (shape, part_size) = (&header.shape, header.number.part_size);
    let expected = shape.iter().product::<usize>() * header.number.size();
    let mut data = read_up_to(&mut reader, expected)?;
    if data.len() < expected {
        bail!(Npy: "it is cut short: shape {shape:?} needs {expected} bytes of data, but there \
            are {}", data.len());
    }
    let rest = read_up_to(&mut reader, MAGIC.len())?;
    if !rest.is_empty() && rest != MAGIC {
        bail!(Npy: "it has more than the {expected} bytes of data that shape {shape:?} needs");
    }
    if header.big_endian {
        data.chunks_exact_mut(part_size).for_each(<[u8]>::reverse);
    }
    Ok(Array { header, data })
}

fn read_up_to(reader: &mut dyn Read, len: usize) -> Result<Vec<u8>> {
    // A short file whose header claims too much is reported as short, not as too large.
    const FIRST: usize = 1 << 20;
    let mut bytes = Vec::new();
    if reader.take(len.min(FIRST) as u64).read_to_end(&mut bytes)? == FIRST {
        check_room(len)?;
        reader.take((len - FIRST) as u64).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

impl Array {
    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    /// The element type whose bits the file holds, if there is one.
    pub fn stored_dtype(&self) -> Option<DType> {
        self.header.number.stored_dtype()
    }

    /// The floating-point type that suits the file. For booleans, integers and long doubles it is f64.
    pub fn dtype(&self) -> DType {
        self.header.number.dtype()
    }

    /// Whether the file holds long doubles, which no element type holds without rounding.
    pub fn is_extended(&self) -> bool {
        self.header.number.part_size > 8
    }

    /// The value at a row-major position, if complex128 holds it exactly.
    #[cfg(feature = "mtx")]
    pub(crate) fn exact(&self, mut position: usize) -> Result<crate::Complex64, String> {
        let (shape, number) = (self.shape(), self.header.number);
        if self.header.column_major {
            let axes = unravel(position, shape).into_iter().zip(shape).rev();
            position = axes.fold(0, |position, (index, extent)| position * extent + index);
        }
        let bytes = &self.data[position * number.size()..][..number.size()];
        number.scalar(bytes, false).and_then(narrow)
    }

    /// Converts the values to `T`, rounding them if it is narrower, and moves them to a device.
    ///
    /// # Errors
    ///
    /// If the file is complex and `T` is real, or if it holds a finite number that is too large for
    /// `T`. Also if it holds an integer that f64 does not, or if `T` is an integer type, any number that `T` does not.
    /// The error names the element.
    pub fn into_tensor<T: Element>(self, device: &Device) -> Result<Tensor<T>> {
        let Self { header, mut data } = self;
        let (mut shape, number, column_major) = (header.shape, header.number, header.column_major);
        if number.dtype().is_complex() && !T::DTYPE.is_complex() {
            bail!(Npy: "its complex values cannot be converted to {}", T::DTYPE);
        }
        if column_major {
            shape.reverse();
        }
        let unfit = |position, problem: String| {
            let mut index = unravel(position, &shape);
            if column_major {
                index.reverse();
            }
            err!(Npy: "element {index:?}: {problem}")
        };
        // Going backwards lets the file's bytes shrink as the tensor fills.
        let backwards = |len| blocks(len).rev();
        let stored = Tensor::from_blocks(device, &shape, backwards, |block, values| {
            let start = block.start * number.size();
            if number.stored_dtype() == Some(T::DTYPE) && cfg!(target_endian = "little") {
                overwrite(values, |to| {
                    to.copy_from_slice(&data[start..]);
                    Ok(())
                })?;
            } else {
                let elements = block.zip(data[start..].chunks_exact(number.size()));
                for (value, (position, bytes)) in values.iter_mut().zip(elements) {
                    let converted = number.scalar(bytes, true).and_then(narrow);
                    *value = converted.map_err(|problem| unfit(position, problem))?;
                }
            }
            data.truncate(start);
            data.shrink_to_fit();
            Ok(())
        })?;
        if !column_major {
            return Ok(stored);
        }
        let reversed = Vec::from_iter((0..shape.len()).rev());
        stored.permute(reversed)?.to_tensor()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({} {:?})", self.dtype(), self.shape())
    }
}

/// Writes a tensor or a view in row-major order. NumPy has no bf16, so that is written as f32.
pub fn write<O: AsOperand>(mut writer: impl Write, operand: O) -> Result<()> {
    let view = operand.as_operand().dense()?;
    if !view.layout.is_row_major() {
        return write_packed(&mut writer, view.to_tensor()?.view());
    }
    write_packed(&mut writer, view)
}

fn write_packed<T: Element>(writer: &mut dyn Write, view: TensorView<'_, T>) -> Result<()> {
    let widen = T::DTYPE == DType::Bf16 || T::DTYPE.is_fp8();
    let dtype = if widen { DType::F32 } else { T::DTYPE };

    write_header(writer, &kind(dtype), view.shape())?;
    let len = view.layout.len();
    for block in blocks(len) {
        let values = view.clone().reshape([len])?.slice(0, block, 1)?.to_vec()?;
        if !widen {
            writer.write_all(bytemuck::cast_slice(&values))?;
            continue;
        }
        for chunk in values.chunks(1 << 14) {
            let wide: Vec<f32> = chunk.iter().copied().map(convert).collect();
            writer.write_all(bytemuck::cast_slice(&wide))?;
        }
    }
    Ok(writer.flush()?)
}

/// NumPy's name for a type, without the byte order.
pub(crate) fn kind(dtype: DType) -> String {
    let letter = match dtype {
        DType::C64 | DType::C128 => 'c',
        DType::I64 | DType::I32 => 'i',
        DType::U8 => 'u',
        DType::Bool => 'b',
        _ => 'f',
    };
    format!("{letter}{}", dtype.size())
}

/// Starts a file of row-major data in the machine's byte order.
pub(crate) fn write_header(writer: &mut dyn Write, kind: &str, shape: &[usize]) -> Result<()> {
    let description = format!("{}{kind}", npyz::Endianness::of_machine()).parse();
    let dtype = npyz::DType::Plain(description.map_err(std::io::Error::other)?);
    let shape: Vec<u64> = shape.iter().map(|&extent| extent as u64).collect();
    let (options, mut header) = (npyz::WriteOptions::new_header_only(), Vec::new());
    let options = options.dtype(dtype).shape(&shape);
    options.writer(&mut header).write_header_only()?;
    let (axes, bytes) = (shape.len(), header.len());
    if bytes > LONGEST_HEADER {
        bail!(Npy: "{axes} axes need a header of {bytes} bytes, and the limit is {LONGEST_HEADER}");
    }
    Ok(writer.write_all(&header)?)
}
