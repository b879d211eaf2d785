//! Shapes and numbers of bytes, as options spell them.

use std::str::FromStr;

/// Shapes written like `64x32,32x16`. A scalar's is empty.
#[derive(Clone)]
pub(crate) struct Shapes(pub(crate) Vec<Vec<usize>>);

impl FromStr for Shapes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = |text| format!("{text:?} is not an extent; write shapes like 64x32,32x16");
        let extent = |text: &str| text.trim().parse().map_err(|_| refuse(text.to_owned()));
        let shape = |text: &str| match text.trim() {
            "" => Ok(Vec::new()),
            text => text.split(['x', 'X', '×']).map(extent).collect(),
        };
        Ok(Self(text.split(',').map(shape).collect::<Result<_, _>>()?))
    }
}

/// A number of bytes, written like `256MiB` or `1.5GB`.
pub(crate) fn size(text: &str) -> Result<usize, String> {
    // parse-size can overflow as it rounds away a 21st digit.
    if text.bytes().filter(u8::is_ascii_digit).count() > 20 {
        return Err("a size has at most 20 digits".to_owned());
    }
    let bytes = parse_size::parse_size(text).ok();
    let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or_else(|| "write a size like 256MiB, 1.5GB or 4096".to_owned())
}
