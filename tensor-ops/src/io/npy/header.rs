//! The header of a .npy file. npyz parses it, but trusts its sizes, so those are checked first.

use std::io::Read;

use npyz::{Endianness, NpyHeader, Order};

use super::number::Number;
use super::read_up_to;
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own reader has the same limit.
pub(super) const LONGEST_HEADER: usize = 10_000;

pub(super) struct Header {
    /// Its data's size in bytes fits in a `usize`.
    pub(super) shape: Vec<usize>,
    pub(super) number: Number,
    pub(super) big_endian: bool,
    pub(super) column_major: bool,
}

fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Npy(reason.into()))
}

impl Header {
    pub(super) fn read(reader: &mut dyn Read) -> Result<Self> {
        let mut bytes = read_up_to(reader, MAGIC.len() + 2)?;
        let width = match bytes.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => {
                return refuse(format!("format version {major}.{minor} is unknown"));
            }
            _ if bytes.is_empty() => return refuse("it is empty"),
            _ if bytes.starts_with(b"PK") => {
                return refuse("it is a zip archive, such as .npz; unzip it first");
            }
            _ => return refuse("it does not start with NumPy's signature"),
        };
        let mut read_part = |len| match read_up_to(reader, len)? {
            part if part.len() == len => Ok(part),
            _ => refuse("it is cut short inside the header"),
        };
        let length_field = read_part(width)?;
        let len = length_field
            .iter()
            .rev()
            .fold(0, |len, &byte| len << 8 | usize::from(byte));
        if len > LONGEST_HEADER {
            return refuse(format!(
                "its header claims {len} bytes, and the limit is {LONGEST_HEADER}"
            ));
        }
        let mut text = read_part(len)?;
        check_shape(&mut text)?;
        bytes.extend(length_field.into_iter().chain(text));

        let header = NpyHeader::from_reader(&bytes[..]).or_else(|error| {
            // A syntax error goes on to draw the header over several lines.
            let error = error.to_string();
            refuse(format!(
                "its header is damaged: {}",
                error.lines().next().unwrap_or_default()
            ))
        })?;
        let npyz::DType::Plain(description) = header.dtype() else {
            return refuse("it holds records, not numbers");
        };
        let Some(number) = Number::new(&description) else {
            return refuse(format!("its type, {description}, is not a number"));
        };
        Ok(Self {
            shape: header
                .shape()
                .iter()
                .map(|&extent| extent as usize)
                .collect(),
            number,
            big_endian: description.endianness() == Endianness::Big,
            column_major: header.order() == Order::Fortran,
        })
    }
}

/// Requires the header's only nested value to be a tuple of extents whose product cannot overflow.
fn check_shape(text: &mut [u8]) -> Result<()> {
    const LARGEST_ELEMENT: usize = 32;

    if text.iter().filter(|byte| b"{[(".contains(byte)).count() > 2 {
        return refuse("it holds records, not numbers");
    }
    let find = |wanted| text.iter().position(|&byte| byte == wanted);
    let tuple = find(b'(')
        .zip(find(b')'))
        .and_then(|(open, close)| text.get_mut(open + 1..close));
    let Some(tuple) = tuple else {
        return refuse("its header has no shape");
    };
    // Python 2 wrote long integers with a suffix.
    tuple
        .iter_mut()
        .filter(|byte| **byte == b'L')
        .for_each(|byte| *byte = b' ');

    let tuple = String::from_utf8_lossy(tuple);
    let mut extents = tuple
        .split(',')
        .map(str::trim)
        .filter(|extent| !extent.is_empty());
    let bytes = extents.try_fold(LARGEST_ELEMENT, |bytes, extent| {
        bytes.checked_mul(extent.parse::<usize>().ok()?.max(1))
    });
    match bytes {
        Some(_) => Ok(()),
        None => refuse(format!(
            "its shape, ({}), is invalid or too large",
            tuple.escape_debug()
        )),
    }
}
