//! Opens the shared library, resolves its symbols and explains failures.
//!
//! `cargo xtask bindgen` copies this file from `cutensor-sys` to the other `-sys` crates, so that
//! none depends on another. What differs between them comes from the crate root.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use crate::{FILE_NAMES, INSTALL_HINT, Library, MINIMUM_VERSION, NAME, PATH_VARIABLE};

/// A release number. Later releases compare greater.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The first number.
    pub major: u32,
    /// The second number.
    pub minor: u32,
    /// The third number.
    pub patch: u32,
}

impl Version {
    /// The version `major.minor.patch`.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self {
            major,
            minor,
            patch,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// Why the library could not be loaded. The message names the file and ends with a line on
/// how to install the library; the alternate form (`{:#}`) leaves that line out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// There is no such file.
    #[non_exhaustive]
    MissingLibrary {
        /// The path, or the bare file name given to the system loader.
        path: PathBuf,
    },
    /// The library needs another one that the system loader cannot find.
    #[non_exhaustive]
    MissingDependency {
        /// The library.
        path: PathBuf,
        /// The file name of the one it needs.
        dependency: String,
    },
    /// The system loader refused the file, for example because it is not a shared library.
    #[non_exhaustive]
    Unloadable {
        /// The file.
        path: PathBuf,
        /// The system loader's message.
        reason: String,
    },
    /// The library lacks a symbol that every accepted version has.
    #[non_exhaustive]
    MissingSymbol {
        /// The library.
        path: PathBuf,
        /// The symbol's name.
        symbol: &'static str,
    },
    /// The library, or the CUDA release it was built for, is older than these bindings accept.
    #[non_exhaustive]
    TooOld {
        /// The library.
        path: PathBuf,
        /// What is too old: the library's name, or `"CUDA"`.
        component: &'static str,
        /// The version that the library reports.
        found: Version,
        /// The oldest version accepted.
        minimum: Version,
    },
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::MissingLibrary { path }
        | Self::MissingDependency { path, .. }
        | Self::Unloadable { path, .. }
        | Self::MissingSymbol { path, .. }
        | Self::TooOld { path, .. }) = self;
        write!(f, "cannot load {NAME} from {}: ", path.display())?;
        match self {
            Self::MissingLibrary { .. } => write!(f, "not found"),
            Self::MissingDependency { dependency, .. } => {
                write!(f, "it needs {dependency}, which was not found")
            }
            Self::Unloadable { reason, .. } => write!(f, "{reason}"),
            Self::MissingSymbol { symbol, .. } => write!(f, "it does not export {symbol}"),
            Self::TooOld {
                component,
                found,
                minimum,
                ..
            } => {
                write!(
                    f,
                    "it is a {component} {found} build, and {minimum} or later is needed"
                )
            }
        }?;
        if !f.alternate() {
            write!(f, "\n{INSTALL_HINT}")?;
        }
        Ok(())
    }
}

impl std::error::Error for LoadError {}

impl Library {
    /// Loads the file that the environment variable [`PATH_VARIABLE`] names, and no other. If
    /// that is unset or empty, asks the system loader for the versioned file name.
    ///
    /// Needs neither a GPU nor a driver. The library is never unloaded.
    pub fn load() -> Result<Self, LoadError> {
        // SAFETY: whoever starts the process vouches for the libraries its environment selects,
        // as with `LD_LIBRARY_PATH` and a library linked at build time.
        let load = |path: &Path| unsafe { Self::load_from(path) };
        if let Some(chosen) = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()) {
            return load(chosen.as_ref());
        }
        let is_there = |found: &_| !matches!(found, Err(LoadError::MissingLibrary { .. }));
        let mut outcomes = FILE_NAMES.iter().map(|name| load(name.as_ref()));
        let path = FILE_NAMES[0].into();
        (outcomes.find(is_there)).unwrap_or(Err(LoadError::MissingLibrary { path }))
    }

    /// Loads the library at `path`. A bare file name is looked up by the system loader.
    ///
    /// The library is never unloaded, even if it is then refused.
    ///
    /// # Safety
    ///
    /// Loading runs the file's initialisers, which must be sound to run. Each symbol of these
    /// bindings that the file exports must have the type that the vendor's header gives it.
    pub unsafe fn load_from(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        // The system loader would take an empty name to mean the running program.
        if path.as_os_str().is_empty() {
            return Err(LoadError::MissingLibrary { path: path.into() });
        }
        // SAFETY: the caller vouches for the initialisers, and finalisers run only at exit.
        let library = unsafe { libloading::Library::new(path) }
            .map_err(|error| explain_open_failure(path, &error))?;
        let mut symbols = Symbols {
            library: ManuallyDrop::new(library),
            path: path.into(),
        };
        symbols.learn_full_path();
        // SAFETY: the caller vouches for the symbols' types.
        let release = unsafe { crate::Release::query(&symbols) }?;
        symbols.check_version(NAME, release.version, MINIMUM_VERSION)?;
        // SAFETY: as above.
        unsafe { Self::resolve(symbols, release) }
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The version that the loaded library reports.
    pub fn version(&self) -> Version {
        self.release.version
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library")
            .field("path", &self.path)
            .field("release", &self.release)
            .finish_non_exhaustive()
    }
}

/// glibc names the file it could not find, which tells a library from its dependency.
fn explain_open_failure(path: &Path, error: &libloading::Error) -> LoadError {
    let reason = std::error::Error::source(error)
        .unwrap_or(error)
        .to_string();
    let path = path.to_owned();
    match reason.strip_suffix(": cannot open shared object file: No such file or directory") {
        Some(missing) if missing == path.to_string_lossy() => LoadError::MissingLibrary { path },
        Some(missing) => LoadError::MissingDependency {
            path,
            dependency: missing.into(),
        },
        None => LoadError::Unloadable { path, reason },
    }
}

/// An open library that is never closed, so its symbols stay valid for the whole process.
pub(crate) struct Symbols {
    library: ManuallyDrop<libloading::Library>,
    pub(crate) path: PathBuf,
}

impl Symbols {
    /// The address of a symbol that every accepted version exports.
    ///
    /// # Safety
    ///
    /// `T` is the function's pointer type, or a pointer to the variable's type.
    pub(crate) unsafe fn required<T: Copy>(&self, symbol: &'static str) -> Result<T, LoadError> {
        // SAFETY: the caller gives the type, and the library is never closed.
        match unsafe { self.library.get::<T>(symbol) } {
            Ok(address) => Ok(*address),
            Err(_) => Err(LoadError::MissingSymbol {
                path: self.path.clone(),
                symbol,
            }),
        }
    }

    /// The address of a newer symbol, if this release has `declared` it. Earlier releases may
    /// export the same name with another meaning.
    ///
    /// # Safety
    ///
    /// As for [`Self::required`].
    pub(crate) unsafe fn optional<T: Copy>(
        &self,
        symbol: &'static str,
        declared: bool,
    ) -> Option<T> {
        // SAFETY: the caller gives the type.
        declared.then(|| unsafe { self.required(symbol) }.ok())?
    }

    /// Refuses a `component` older than `minimum`.
    pub(crate) fn check_version(
        &self,
        component: &'static str,
        found: Version,
        minimum: Version,
    ) -> Result<(), LoadError> {
        if found < minimum {
            return Err(LoadError::TooOld {
                path: self.path.clone(),
                component,
                found,
                minimum,
            });
        }
        Ok(())
    }

    /// Replaces a bare file name by the file that the system loader chose.
    fn learn_full_path(&mut self) {
        // SAFETY: any symbol's address is a `*const c_void`; it is not dereferenced.
        let address = unsafe { self.required::<*const c_void>(crate::Release::SYMBOL) };
        if let Some(path) = address.ok().and_then(file_holding) {
            self.path = path;
        }
    }
}

#[cfg(unix)]
fn file_holding(address: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: `Dl_info` is four pointers, for which null is valid. `dladdr` accepts any address,
    // and the name it stores is a C string that lives as long as the library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(not(unix))]
fn file_holding(_address: *const c_void) -> Option<PathBuf> {
    None
}
