//! Output files.

use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use tensor_ops::{Element, mtx, npy};

use crate::array::{Array, has_extension};

/// An output file, which will appear whole or not at all.
pub(crate) struct Destination {
    path: PathBuf,
}

impl Destination {
    /// Refuses a hopeless path before any time is spent on the result.
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let (existing, target) = (fs::metadata(path), resolve(path));
        let problem = match existing {
            Ok(file) if file.is_dir() => "it is a folder",
            Ok(file) if !file.is_file() && has_extension(path, "npz") => {
                "a .npz needs a file, not a pipe or a device"
            }
            // Renaming over it would succeed.
            Ok(file) if file.permissions().readonly() => "it is read-only",
            Err(_) if target.to_string_lossy().ends_with(std::path::is_separator) => {
                "it names a folder"
            }
            Err(_) if !folder(&target).is_dir() => "its folder does not exist",
            Err(error) if error.kind() != ErrorKind::NotFound => &error.to_string(),
            _ => {
                return Ok(Self {
                    path: path.to_owned(),
                });
            }
        };
        bail!("cannot write {}: {problem}", path.display())
    }

    /// The name chooses the format. Other names get .npy for a dense array, and Matrix Market for a sparse one.
    pub(crate) fn write<T: Element>(&self, array: Array<T>) -> Result<()> {
        let named = |extension| has_extension(&self.path, extension);
        match array {
            Array::Sparse(matrix) if named("npz") => {
                self.write_with(&|file| Ok(mtx::write_npz(BufWriter::new(file), &matrix)?))
            }
            array if named("mtx") || named("gz") || (array.is_sparse() && !named("npy")) => {
                let writer = mtx::Writer::new().gzip(named("gz"));
                self.write_with(&|file| Ok(writer.write(file, array.as_operand())?))
            }
            array => {
                let tensor = array.into_dense()?;
                self.write_with(&|file| Ok(npy::write(BufWriter::new(file), &tensor)?))
            }
        }
    }

    pub(crate) fn write_with(&self, write: &dyn Fn(&File) -> Result<()>) -> Result<()> {
        let names = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
        self.replace(write)
            .map_err(|error| match names.map(Path::new).contains(&&*self.path) {
                // `main` looks for a broken pipe in the cause, and forgives it.
                true => error.context("cannot write to standard output"),
                false => anyhow!("cannot write {}: {error:#}", self.path.display()),
            })
    }

    fn replace(&self, write: &dyn Fn(&File) -> Result<()>) -> Result<()> {
        let existing = fs::metadata(&self.path).ok();
        let path = match &existing {
            // A pipe, a device or a file that the shell has opened is written to, never replaced.
            Some(existing) if !existing.is_file() || is_descriptor(&self.path) => {
                return write(&File::options().append(true).open(&self.path)?);
            }
            // A symbolic link keeps pointing at the result.
            _ => resolve(&self.path),
        };
        // Opened as any new file is, so that it gets the usual permissions.
        let temporary = tempfile::Builder::new()
            .prefix(".tensor-ops-")
            .make_in(folder(&path), |path| File::create_new(path))?;
        if let Some(existing) = existing {
            temporary
                .as_file()
                .set_permissions(existing.permissions())?;
        }
        write(temporary.as_file())?;
        temporary.as_file().sync_all()?;
        temporary.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    }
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
    let names = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    names.iter().any(|name| path.starts_with(name))
}

fn folder(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}
