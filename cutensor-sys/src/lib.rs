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

const NAME: &str = "cuTENSOR";

/// The environment variable that names the one file [`Library::load`] may load.
pub const PATH_VARIABLE: &str = "CUTENSOR_LIBRARY";

/// The versioned file name, which is the same for CUDA 12 and 13.
pub const FILE_NAME: &str = "libcutensor.so.2";

const FILE_NAMES: &[&str] = &[FILE_NAME];

/// The oldest cuTENSOR that loads. Whatever it lacks is an `Option` in [`Library`].
pub const MINIMUM_VERSION: Version = Version::new(2, 0, 0);

/// How to get the library, as the last line of every [`LoadError`] says.
pub const INSTALL_HINT: &str = "Install it with `pip install cutensor-cu13 nvidia-cublas` \
    (for CUDA 12: `pip install cutensor-cu12 nvidia-cublas-cu12`), or from conda or NVIDIA's apt \
    repository. Set CUTENSOR_LIBRARY to the path of libcutensor.so.2, or add its folder and \
    cuBLASLt's to LD_LIBRARY_PATH.";

const MINIMUM_CUDA_VERSION: Version = Version::new(12, 0, 0);

/// What the library says about itself.
#[derive(Debug)]
struct Release {
    version: Version,
    cuda: Version,
}

impl Release {
    const SYMBOL: &str = "cutensorGetVersion";

    /// # Safety
    ///
    /// The two version functions, if exported, have the types that `cutensor.h` gives them.
    unsafe fn query(symbols: &Symbols) -> Result<Self, LoadError> {
        let ask = |symbol| {
            // SAFETY: both functions have this type, and neither needs a handle or a driver.
            Ok(unsafe { symbols.required::<unsafe extern "C" fn() -> usize>(symbol)?() } as u32)
        };
        let (own, cuda) = (ask(Self::SYMBOL)?, ask("cutensorGetCudartVersion")?);
        let version = Version::new(own / 10_000, own / 100 % 100, own % 100);
        let cuda = Version::new(cuda / 1000, cuda / 10 % 100, cuda % 10);
        symbols.check_version("CUDA", cuda, MINIMUM_CUDA_VERSION)?;
        Ok(Self { version, cuda })
    }
}

impl Library {
    /// The CUDA release that the library was built for. The driver must support its major version.
    #[doc(alias = "cutensorGetCudartVersion")]
    pub fn cuda_version(&self) -> Version {
        self.release.cuda
    }
}

// SAFETY: the only fields that are not `Send` are the compute descriptors. They point to constants
// of a library that is never unloaded, which belong to no thread.
unsafe impl Send for Library {}
// SAFETY: the table has no interior mutability, and cuTENSOR only reads a compute descriptor.
unsafe impl Sync for Library {}
