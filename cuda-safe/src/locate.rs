//! Finds and loads cuTENSOR, cuSPARSE, cuSOLVER and NVRTC.
//!
//! A library's environment variable, if set, names the only file tried. Otherwise the system
//! loader is asked, then each folder of [`places`]. The first usable copy wins.
//!
//! Each function takes the CUDA major version of the driver, and passes over builds for a later
//! one; with no driver, `u32::MAX` accepts any. The first outcome holds for the whole process.

mod nvrtc;
mod places;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fmt, mem};

pub(crate) use nvrtc::Nvrtc;

/// No usable copy of a vendor library was found. The message lists what was tried, why each
/// copy was refused, and how to install one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LoadError {
    library: &'static Wanted,
    /// Where the search looked.
    searched: String,
    /// One message for each copy that was found and refused.
    refusals: Vec<String>,
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "found no usable {} ({})",
            self.library.name, self.searched
        )?;
        for refusal in &self.refusals {
            writeln!(f, "{refusal}")?;
        }
        write!(f, "{}", self.library.install_hint)
    }
}

impl std::error::Error for LoadError {}

/// cuTENSOR, with cuBLASLt preloaded if the system loader cannot find it.
pub(crate) fn cutensor(driver_major: u32) -> Result<&'static cutensor_sys::Library, LoadError> {
    static LOADED: OnceLock<Result<cutensor_sys::Library, LoadError>> = OnceLock::new();
    cached(&LOADED, &CUTENSOR, |path| open_cutensor(path, driver_major))
}

/// cuSPARSE, with nvJitLink preloaded if the system loader cannot find it.
pub(crate) fn cusparse(driver_major: u32) -> Result<&'static cusparse_sys::Library, LoadError> {
    static LOADED: OnceLock<Result<cusparse_sys::Library, LoadError>> = OnceLock::new();
    cached(&LOADED, &CUSPARSE, |path| open_cusparse(path, driver_major))
}

/// cuSOLVER, with cuBLAS, cuSPARSE and nvJitLink preloaded if the system loader cannot find them.
pub(crate) fn cusolver(driver_major: u32) -> Result<&'static cusolver_sys::Library, LoadError> {
    static LOADED: OnceLock<Result<cusolver_sys::Library, LoadError>> = OnceLock::new();
    cached(&LOADED, &CUSOLVER, |path| {
        // SAFETY: see `search` for why the file is trusted to be cuSOLVER.
        let library = unsafe { cusolver_sys::Library::load_from(path) }?;
        // cuSOLVER 11 came with CUDA 12, and 12 with CUDA 13.
        check_driver(library.path(), library.version().major + 1, driver_major)?;
        Ok(library)
    })
}

/// NVRTC, with the `libnvrtc-builtins` that lies beside it preloaded.
pub(crate) fn nvrtc(driver_major: u32) -> Result<&'static Nvrtc, LoadError> {
    static LOADED: OnceLock<Result<Nvrtc, LoadError>> = OnceLock::new();
    cached(&LOADED, &nvrtc::NVRTC, |path| {
        Nvrtc::open(path, driver_major)
    })
}

/// A library to look for.
#[derive(Debug, PartialEq, Eq)]
struct Wanted {
    name: &'static str,
    variable: &'static str,
    /// Its file names, best first.
    files: &'static [&'static str],
    install_hint: &'static str,
}

const CUTENSOR: Wanted = Wanted {
    name: "cuTENSOR",
    variable: cutensor_sys::PATH_VARIABLE,
    files: &[cutensor_sys::FILE_NAME],
    install_hint: cutensor_sys::INSTALL_HINT,
};

const CUSPARSE: Wanted = Wanted {
    name: "cuSPARSE",
    variable: cusparse_sys::PATH_VARIABLE,
    files: &[cusparse_sys::FILE_NAME],
    install_hint: cusparse_sys::INSTALL_HINT,
};

const CUSOLVER: Wanted = Wanted {
    name: "cuSOLVER",
    variable: cusolver_sys::PATH_VARIABLE,
    files: cusolver_sys::FILE_NAMES,
    install_hint: cusolver_sys::INSTALL_HINT,
};

/// Why one file was not taken.
#[derive(Debug)]
enum Refusal {
    Absent,
    /// It may load once `dependency` has been.
    Needs {
        dependency: String,
        message: String,
    },
    Unusable(String),
}

/// The `-sys` crates have errors of one shape, but distinct types.
macro_rules! refusal_from {
    ($($sys:ident),*) => {$(
        impl From<$sys::LoadError> for Refusal {
            fn from(error: $sys::LoadError) -> Self {
                let message = format!("{error:#}");
                match error {
                    $sys::LoadError::MissingLibrary { .. } => Self::Absent,
                    $sys::LoadError::MissingDependency { dependency, .. } => {
                        Self::Needs { dependency, message }
                    }
                    _ => Self::Unusable(message),
                }
            }
        }
    )*};
}
refusal_from!(cutensor_sys, cusparse_sys, cusolver_sys);

fn open_cutensor(path: &Path, driver_major: u32) -> Result<cutensor_sys::Library, Refusal> {
    // SAFETY: see `search` for why the file is trusted to be cuTENSOR.
    let library = unsafe { cutensor_sys::Library::load_from(path) }?;
    check_driver(library.path(), library.cuda_version().major, driver_major)?;
    Ok(library)
}

fn open_cusparse(path: &Path, driver_major: u32) -> Result<cusparse_sys::Library, Refusal> {
    /// cuSPARSE does not report its CUDA release. 12.5 came with CUDA 12.9, and 12.6 with 13.0.
    const FIRST_FOR_CUDA_13: cusparse_sys::Version = cusparse_sys::Version::new(12, 6, 0);
    // SAFETY: see `search` for why the file is trusted to be cuSPARSE.
    let library = unsafe { cusparse_sys::Library::load_from(path) }?;
    let built_for = if library.version() < FIRST_FOR_CUDA_13 {
        12
    } else {
        13
    };
    check_driver(library.path(), built_for, driver_major)?;
    Ok(library)
}

fn check_driver(path: &Path, built_for: u32, driver_major: u32) -> Result<(), Refusal> {
    if built_for > driver_major {
        return Err(Refusal::Unusable(format!(
            "{} is built for CUDA {built_for}, but the driver supports only CUDA {driver_major}",
            path.display()
        )));
    }
    Ok(())
}

fn cached<T>(
    cell: &'static OnceLock<Result<T, LoadError>>,
    wanted: &'static Wanted,
    open: impl Fn(&Path) -> Result<T, Refusal>,
) -> Result<&'static T, LoadError> {
    let outcome = cell.get_or_init(|| {
        let chosen = env::var_os(wanted.variable).filter(|path| !path.is_empty());
        search(wanted, chosen.map(PathBuf::from), &places::folders(), open)
    });
    outcome.as_ref().map_err(Clone::clone)
}

/// Opens `chosen` if there is one, and otherwise the first usable copy.
///
/// Every file is trusted to be what its name says. It comes from the process's environment or
/// from an installation folder, as the system loader's do, and never from the working directory
/// unless the library's own variable says so.
fn search<T>(
    wanted: &'static Wanted,
    chosen: Option<PathBuf>,
    folders: &[PathBuf],
    open: impl Fn(&Path) -> Result<T, Refusal>,
) -> Result<T, LoadError> {
    let (candidates, searched) = match chosen {
        Some(path) => {
            let searched = format!("{} is set to {}", wanted.variable, path.display());
            (vec![path], searched)
        }
        None => {
            let installed = folders
                .iter()
                .flat_map(|folder| wanted.files.iter().map(|file| folder.join(file)));
            let candidates = wanted.files.iter().map(PathBuf::from).chain(installed);
            (candidates.collect(), describe_search(wanted, folders))
        }
    };
    let mut refusals = Vec::new();
    for path in candidates {
        let message = match open_with_dependencies(&path, folders, &open) {
            Ok(library) => {
                tracing::debug!(library = wanted.name, path = %path.display(), "loaded");
                return Ok(library);
            }
            Err(Refusal::Absent) => continue,
            Err(Refusal::Needs { message, .. } | Refusal::Unusable(message)) => message,
        };
        tracing::debug!(
            library = wanted.name,
            reason = message,
            "passed over a copy"
        );
        if !refusals.contains(&message) {
            refusals.push(message);
        }
    }
    Err(LoadError {
        library: wanted,
        searched,
        refusals,
    })
}

fn describe_search(wanted: &Wanted, folders: &[PathBuf]) -> String {
    let mut text = format!(
        "looked for {} with the system loader and where pip, conda, apt and the CUDA toolkit install",
        wanted.files.join(" and ")
    );
    for (index, folder) in folders.iter().enumerate() {
        text += if index == 0 { ": " } else { ", " };
        text += &folder.to_string_lossy();
    }
    text
}

/// Opens `path`, loading each dependency that the system loader misses from beside it or from
/// `folders`. The system loader then finds that dependency by its name among the loaded ones.
fn open_with_dependencies<T>(
    path: &Path,
    folders: &[PathBuf],
    open: impl Fn(&Path) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let beside = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let mut preloaded = Vec::new();
    loop {
        let outcome = open(path);
        let Err(Refusal::Needs { dependency, .. }) = &outcome else {
            return outcome;
        };
        let mut homes = beside
            .into_iter()
            .chain(folders.iter().map(PathBuf::as_path));
        if preloaded.contains(dependency) || !homes.any(|home| preload(&home.join(dependency))) {
            return outcome;
        }
        preloaded.push(dependency.clone());
    }
}

/// Loads `path` for the rest of the process, and says whether that worked.
fn preload(path: &Path) -> bool {
    // SAFETY: the file is trusted as in `search`, and is never unloaded.
    unsafe { libloading::Library::new(path) }
        .map(mem::forget)
        .is_ok()
}
