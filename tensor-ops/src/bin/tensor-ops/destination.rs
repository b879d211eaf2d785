//! Output files.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use flate2::{Compression, write::GzEncoder};
use tensor_ops::{Element, mtx, npy};

use crate::array::Array;
use crate::format::Format;
use crate::temporary;

const STDOUT: [&str; 3] = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];

/// An output file, which will appear whole or not at all, or standard output.
pub(crate) struct Destination {
    path: PathBuf,
    /// `None` if the name leaves it open.
    format: Option<Format>,
    gzip: bool,
}

impl Destination {
    /// For the result of a run that reads `inputs`, and prints JSON if `json`.
    pub(crate) fn for_array(path: &Path, inputs: &[PathBuf], json: bool) -> Result<Self> {
        let mut own = Self::new(path, inputs, json)?;
        own.format = own.format.or(own.gzip.then_some(Format::MatrixMarket));
        if let Some(Format::Svg | Format::Foreign) = own.format {
            return Err(own.failure("a result can be .npy, .npy.gz, .npz, .mtx or .mtx.gz"));
        }
        Ok(own)
    }

    /// As [`for_array`](Self::for_array), for a drawing.
    pub(crate) fn for_svg(path: &Path, inputs: &[PathBuf], json: bool) -> Result<Self> {
        let own = Self::new(path, inputs, json)?;
        match own.format {
            None | Some(Format::Svg) => Ok(own),
            _ => Err(own.failure("a drawing can be .svg, .svgz or .svg.gz")),
        }
    }

    /// Refuses a hopeless or harmful path before any time is spent on the result.
    fn new(path: &Path, inputs: &[PathBuf], json: bool) -> Result<Self> {
        let (format, gzip) = Format::of(path);
        let path = if path == Path::new("-") {
            Path::new(STDOUT[0])
        } else {
            path
        };
        let own = Self {
            path: path.to_owned(),
            format,
            gzip,
        };
        if let Some(input) = inputs.iter().find(|input| is_same_file(input, path)) {
            return Err(own.failure(&format!("it is also the input {}", input.display())));
        }
        let target = resolve(path);
        let problem = match fs::metadata(path) {
            _ if json && own.takes_stdout() => "--json is printed there too",
            _ if own.names_stdout() => return Ok(own),
            Ok(file) if file.is_dir() => "it is a folder",
            Ok(file) if !file.is_file() && format == Some(Format::Npz) => {
                "a .npz needs a file, not a pipe or a device"
            }
            // Renaming over it would succeed.
            Ok(file) if file.permissions().readonly() => "it is read-only",
            Err(_) if target.to_string_lossy().ends_with(std::path::is_separator) => {
                "it names a folder"
            }
            Err(_) if !folder(&target).is_dir() => "its folder does not exist",
            Err(error) if error.kind() != ErrorKind::NotFound => &error.to_string(),
            _ => return Ok(own),
        };
        Err(own.failure(problem))
    }

    fn failure(&self, problem: &str) -> anyhow::Error {
        match self.names_stdout() {
            true => anyhow!("cannot write to standard output: {problem}"),
            false => anyhow!("cannot write {}: {problem}", self.path.display()),
        }
    }

    fn names_stdout(&self) -> bool {
        STDOUT.map(Path::new).contains(&&*self.path)
    }

    /// Whether anything that is printed would be mixed with this output, or lost under it.
    pub(crate) fn takes_stdout(&self) -> bool {
        self.names_stdout() || is_same_file(&self.path, Path::new(STDOUT[0]))
    }

    /// Refuses a result that the format cannot hold, before it is computed.
    pub(crate) fn check_shape(&self, shape: &[usize]) -> Result<()> {
        if self.format != Some(Format::MatrixMarket) || matches!(shape.len(), 1 | 2) {
            return Ok(());
        }
        Err(self.failure(&format!(
            "Matrix Market holds one or two axes, but the result has shape {shape:?}; name a .npy file"
        )))
    }

    /// Where the name leaves the format open, it is .npy for a dense array and Matrix Market for a sparse one.
    pub(crate) fn write<T: Element>(&self, array: Array<T>) -> Result<()> {
        match (self.format, array) {
            (Some(Format::Npz), array) => self.replace(&|file| match &array {
                Array::Sparse(matrix) => Ok(mtx::write_npz(BufWriter::new(file), matrix)?),
                Array::Dense(tensor) => {
                    let mut archive = npy::NpzWriter::new(BufWriter::new(file));
                    archive.add("arr_0", tensor)?;
                    Ok(archive.finish()?.flush()?)
                }
            }),
            (Some(Format::MatrixMarket), array) | (None, array @ Array::Sparse(_)) => {
                self.write_with(&|out| Ok(mtx::Writer::new().write(out, array.as_operand())?))
            }
            (_, array) => {
                let tensor = array.into_dense()?;
                self.write_with(&|out| Ok(npy::write(out, &tensor)?))
            }
        }
    }

    pub(crate) fn write_with(&self, write: &dyn Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
        let encode = |out: &mut dyn Write| -> Result<()> {
            let mut out = BufWriter::new(out);
            if self.gzip {
                let mut compressed = GzEncoder::new(&mut out, Compression::default());
                write(&mut compressed)?;
                compressed.finish()?;
            } else {
                write(&mut out)?;
            }
            Ok(out.flush()?)
        };
        match self.names_stdout() {
            // `main` looks for a broken pipe in the cause, and forgives it.
            true => encode(&mut io::stdout().lock()).context("cannot write to standard output"),
            false => self.replace(&|mut file| encode(&mut file)),
        }
    }

    fn replace(&self, write: &dyn Fn(&File) -> Result<()>) -> Result<()> {
        let replace = || {
            let existing = fs::metadata(&self.path).ok();
            // A pipe, a device or a file that the shell has opened is written to, never replaced.
            if (existing.as_ref()).is_some_and(|file| !file.is_file() || is_descriptor(&self.path))
            {
                return write(&File::options().append(true).open(&self.path)?);
            }
            // A symbolic link keeps pointing at the result.
            let path = resolve(&self.path);
            let file = temporary::create_in(folder(&path))?;
            if let Some(existing) = existing {
                file.as_file().set_permissions(existing.permissions())?;
            }
            write(file.as_file())?;
            file.as_file().sync_all()?;
            Ok(temporary::rename(file, &path)?)
        };
        replace().map_err(|error| self.failure(&format!("{error:#}")))
    }
}

/// Whether two paths lead to one regular file. Neither is opened, since that would wait on a pipe.
fn is_same_file(first: &Path, second: &Path) -> bool {
    #[cfg(unix)]
    let identity = |path| {
        use std::os::unix::fs::MetadataExt;
        fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
    };
    #[cfg(not(unix))]
    let identity = |path| fs::canonicalize(path).ok();
    first.is_file() && identity(first) == identity(second)
}

/// Where a path leads, also through a link whose target does not exist yet.
fn resolve(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|error| match fs::read_link(path) {
        // A loop of links gives another error.
        Ok(next) if error.kind() == ErrorKind::NotFound => resolve(&folder(path).join(next)),
        _ => path.to_owned(),
    })
}

fn is_descriptor(path: &Path) -> bool {
    let names = ["/dev/stderr", "/dev/fd", "/proc/self/fd"];
    names.iter().any(|name| path.starts_with(name))
}

fn folder(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
