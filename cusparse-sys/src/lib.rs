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

const NAME: &str = "cuSPARSE";

/// The environment variable that names the one file [`Library::load`] may load.
pub const PATH_VARIABLE: &str = "CUSPARSE_LIBRARY";

/// The versioned file name, which is the same for CUDA 12 and 13.
pub const FILE_NAME: &str = "libcusparse.so.12";

const FILE_NAMES: &[&str] = &[FILE_NAME];

/// The oldest cuSPARSE that loads. Whatever it lacks is an `Option` in [`Library`].
pub const MINIMUM_VERSION: Version = Version::new(12, 0, 0);

/// How to get the library, as the last line of every [`LoadError`] says.
pub const INSTALL_HINT: &str = "Install it with `pip install nvidia-cusparse` (for CUDA 12: \
    `pip install nvidia-cusparse-cu12`), or from conda or the CUDA toolkit. Set CUSPARSE_LIBRARY \
    to the path of libcusparse.so.12, or add its folder and nvJitLink's to LD_LIBRARY_PATH.";

/// What the library says about itself.
#[derive(Debug)]
struct Release {
    version: Version,
}

impl Release {
    const SYMBOL: &str = "cusparseGetProperty";

    /// # Safety
    ///
    /// `cusparseGetProperty`, if exported, has the type that `cusparse.h` gives it.
    unsafe fn query(symbols: &Symbols) -> Result<Self, LoadError> {
        type GetProperty =
            unsafe extern "C" fn(libraryPropertyType, *mut std::ffi::c_int) -> cusparseStatus_t;
        // SAFETY: this is the function's type.
        let get_property = unsafe { symbols.required::<GetProperty>(Self::SYMBOL) }?;
        let ask = |property| {
            let mut value = 0;
            // SAFETY: `value` is writable, and the call needs neither a handle nor a driver.
            match unsafe { get_property(property, &mut value) } {
                cusparseStatus_t::CUSPARSE_STATUS_SUCCESS => Ok(value as u32),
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
