//! The header of a .npy file. npyz parses it, but trusts its sizes, so those are checked first.

use std::io::Read;

use npyz::{Endianness, NpyHeader, Order};

use super::number::{Number, little_endian};
use super::read_up_to;
use crate::Result;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own reader has the same limit.
pub(super) const LONGEST_HEADER: usize = 10_000;

pub(super) struct ArrayHeader {
    /// Its data's size in bytes fits in a `usize`.
    pub(super) shape: Vec<usize>,
    pub(super) number: Number,
    pub(super) big_endian: bool,
    pub(super) column_major: bool,
}

impl ArrayHeader {
    pub(super) fn read(reader: &mut dyn Read) -> Result<Self> {
        let mut bytes = read_up_to(reader, MAGIC.len() + 2)?;
        let width = match bytes.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => bail!(Npy: "format version {major}.{minor} is unknown"),
            _ if bytes.is_empty() => bail!(Npy: "it is empty"),
            _ if bytes.starts_with(b"PK") => {
                bail!(Npy: "it is a zip archive, such as .npz; unzip it first")
            }
            _ => bail!(Npy: "it does not start with NumPy's signature"),
        };
        let mut read_part = |len| match read_up_to(reader, len)? {
            part if part.len() == len => Ok(part),
            _ => bail!(Npy: "it is cut short inside the header"),
        };
        let length_field = read_part(width)?;
        let len = little_endian(&length_field) as usize;
        if len > LONGEST_HEADER {
            bail!(Npy: "its header claims {len} bytes, and the limit is {LONGEST_HEADER}");
        }
        let mut text = read_part(len)?;
        check_shape(&mut text)?;
        bytes.extend(length_field.into_iter().chain(text));

        let header = NpyHeader::from_reader(&bytes[..]).map_err(|error| {
            // A syntax error goes on to draw the header over several lines.
            let error = error.to_string();
            err!(Npy: "its header is damaged: {}", error.lines().next().unwrap_or_default())
        })?;
        let npyz::DType::Plain(description) = header.dtype() else {
            bail!(Npy: "it holds records, not numbers");
        };
        let Some(number) = Number::new(&description) else {
            bail!(Npy: "its type, {description}, is not a number");
        };
        Ok(Self {
            shape: header.shape().iter().map(|&n| n as usize).collect(),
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
        bail!(Npy: "it holds records, not numbers");
    }
    let find = |wanted| text.iter().position(|&byte| byte == wanted);
    let ends = find(b'(').zip(find(b')'));
    let Some(tuple) = ends.and_then(|(open, close)| text.get_mut(open + 1..close)) else {
        bail!(Npy: "its header has no shape");
    };
    // Python 2 wrote long integers with a suffix.
    for suffix in tuple.iter_mut().filter(|byte| **byte == b'L') {
        *suffix = b' ';
    }

    let tuple = String::from_utf8_lossy(tuple);
    let mut extents = tuple.split(',').map(str::trim).filter(|n| !n.is_empty());
    let times = |bytes: usize, n: &str| bytes.checked_mul(n.parse::<usize>().ok()?.max(1));
    if extents.try_fold(LARGEST_ELEMENT, times).is_none() {
        bail!(Npy: "its shape, ({}), is invalid or too large", tuple.escape_debug());
    }
    Ok(())
}
