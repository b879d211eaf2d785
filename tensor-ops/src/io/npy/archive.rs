//! NumPy's .npz files: zip archives of .npy files.

use std::io::{Read, Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::Array;
use crate::{AsOperand, Error, Result};

fn unusable(problem: impl std::fmt::Display) -> Error {
    Error::Interop(format!(".npz: {problem}"))
}

/// Reads the files of `numpy.savez` and `numpy.savez_compressed`, one array at a time.
#[derive(Debug)]
pub struct NpzReader<R>(ZipArchive<R>);

impl<R: Read + Seek> NpzReader<R> {
    /// Reads the list of arrays.
    pub fn new(reader: R) -> Result<Self> {
        ZipArchive::new(reader).map(Self).map_err(unusable)
    }

    /// The names of the arrays, in the file's order.
    pub fn names(&self) -> Vec<String> {
        let members = self.0.file_names().flatten();
        members
            .filter_map(|member| Some(member.strip_suffix(".npy")?.to_owned()))
            .collect()
    }

    /// Reads one array, as [`read`](super::read) does.
    pub fn array(&mut self, name: &str) -> Result<Array> {
        super::read(self.member(name)?)
    }

    /// The bytes of one .npy file.
    pub(crate) fn member(&mut self, name: &str) -> Result<impl Read> {
        let member = self.0.by_name(&format!("{name}.npy"));
        member.map_err(|error| unusable(format!("cannot read {name:?}: {error}")))
    }
}

/// Writes a file as `numpy.savez` does.
///
/// ```
/// # use tensor_ops::{Device, Tensor, npy};
/// let mut writer = npy::NpzWriter::new(std::io::Cursor::new(Vec::new()));
/// writer.add("x", Tensor::<f32>::identity(&Device::cpu(), 2)?)?;
/// let mut reader = npy::NpzReader::new(writer.finish()?)?;
/// assert_eq!(reader.array("x")?.shape(), [2, 2]);
/// # Ok::<(), tensor_ops::Error>(())
/// ```
#[derive(Debug)]
pub struct NpzWriter<W: Write + Seek>(ZipWriter<W>);

impl<W: Write + Seek> NpzWriter<W> {
    /// Starts an empty archive.
    pub fn new(writer: W) -> Self {
        Self(ZipWriter::new(writer))
    }

    /// Adds a tensor or a view under a new name, as [`write`](super::write) does.
    pub fn add(&mut self, name: &str, operand: impl AsOperand) -> Result<&mut Self> {
        super::write(self.member(name)?, operand)?;
        Ok(self)
    }

    /// Starts a .npy file.
    pub(crate) fn member(&mut self, name: &str) -> Result<impl Write> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(true);
        self.0
            .start_file(format!("{name}.npy"), options)
            .map_err(|error| unusable(format!("cannot add {name:?}: {error}")))?;
        Ok(&mut self.0)
    }

    /// Writes the list of arrays, and gives the writer back.
    pub fn finish(self) -> Result<W> {
        self.0.finish().map_err(unusable)
    }
}
