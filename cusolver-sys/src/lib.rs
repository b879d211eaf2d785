#![doc = include_str!("../README.md")]

#[allow(
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    clippy::type_complexity,
    reason = "generated declarations keep the C spelling and carry no vendor prose"
)]
mod generated {
    pub(crate) mod table;
    pub(crate) mod types;
}
mod loader;

pub use generated::table::Library;
pub use generated::types::*;
use loader::Symbols;
pub use loader::{LoadError, Version};

const NAME: &str = "cuSOLVER";

/// The environment variable that names the one file [`Library::load`] may load.
pub const PATH_VARIABLE: &str = "CUSOLVER_LIBRARY";

/// The versioned file names, for CUDA 13 and for CUDA 12.
pub const FILE_NAMES: &[&str] = &["libcusolver.so.12", "libcusolver.so.11"];

/// The oldest cuSOLVER that loads. Whatever it lacks is an `Option` in [`Library`].
pub const MINIMUM_VERSION: Version = Version::new(11, 7, 2);

/// How to get the library, as the last line of every [`LoadError`] says.
pub const INSTALL_HINT: &str = "Install it with `pip install nvidia-cusolver` (for CUDA 12: \
    `pip install nvidia-cusolver-cu12`), or from conda or the CUDA toolkit. Set CUSOLVER_LIBRARY \
    to the path of libcusolver.so.12, or add its folder and those of cuBLAS, cuSPARSE and \
    nvJitLink to LD_LIBRARY_PATH.";

/// What the library says about itself.
#[derive(Debug)]
struct Release {
    version: Version,
}

impl Release {
    const SYMBOL: &str = "cusolverGetProperty";

    /// # Safety
    ///
    /// `cusolverGetProperty`, if exported, has the type that `cusolver_common.h` gives it.
    unsafe fn query(symbols: &Symbols) -> Result<Self, LoadError> {
        type GetProperty =
            unsafe extern "C" fn(libraryPropertyType, *mut std::ffi::c_int) -> cusolverStatus_t;
        // SAFETY: this is the function's type.
        let get_property = unsafe { symbols.required::<GetProperty>(Self::SYMBOL) }?;
        let ask = |property| {
            let mut value = 0;
            // SAFETY: `value` is writable, and the call needs neither a handle nor a driver.
            match unsafe { get_property(property, &mut value) } {
                cusolverStatus_t::CUSOLVER_STATUS_SUCCESS => Ok(value as u32),
                status => Err(LoadError::Unloadable {
                    path: symbols.path.clone(),
                    reason: format!("{} failed with status {}", Self::SYMBOL, status.0),
                }),
            }
        };
        let version = Version::new(
            ask(libraryPropertyType::MAJOR_VERSION)?,
            ask(libraryPropertyType::MINOR_VERSION)?,
            ask(libraryPropertyType::PATCH_LEVEL)?,
        );
        Ok(Self { version })
    }
}
