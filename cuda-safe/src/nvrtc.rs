//! Compiling CUDA C++ at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;
use std::{fmt, ptr};

use crate::locate::{self, Nvrtc};
use crate::{Cubin, Error, Result, driver_version};

type Program = *mut c_void;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetIntegers = unsafe extern "C" fn(*mut c_int) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Callback = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;

/// The status of a compilation that its callback stopped.
const CANCELLED: c_int = 16;

/// # Safety
///
/// `signal` points to a live `OnceLock<()>`.
unsafe extern "C" fn is_cancelled(signal: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: the caller vouches for it.
    let signal = unsafe { &*signal.cast::<OnceLock<()>>() };
    signal.get().is_some().into()
}

/// NVRTC, which needs no GPU and no toolkit. Threads may compile at the same time.
#[doc(alias = "nvrtc")]
pub struct Compiler {
    library: &'static Nvrtc,
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    status_name: unsafe extern "C" fn(c_int) -> *const c_char,
    /// NVRTC has it from release 12.8 on.
    set_callback: Option<unsafe extern "C" fn(Program, Callback, *mut c_void) -> c_int>,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    /// The compute capabilities that it compiles for, as 10·major + minor.
    architectures: Vec<c_int>,
}

/// # Safety
///
/// `F` is the type of the function called `name`.
unsafe fn symbol<F: Copy>(nvrtc: &Nvrtc, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    match unsafe { nvrtc.library.get::<F>(name.as_bytes()) } {
        Ok(function) => Ok(*function),
        Err(_) => Err(Error::NvrtcUnavailable(format!(
            "{} lacks {name}",
            nvrtc.path.display()
        ))),
    }
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<CString>> {
    let nul = |_| Error::InvalidArgument("text given to NVRTC holds a NUL character".into());
    texts
        .into_iter()
        .map(|text| CString::new(text).map_err(nul))
        .collect()
}

fn pointers(strings: &[CString]) -> Result<(Vec<*const c_char>, c_int)> {
    let count = c_int::try_from(strings.len())
        .map_err(|_| Error::Overflow("the number of headers or options"))?;
    Ok((
        strings.iter().map(|string| string.as_ptr()).collect(),
        count,
    ))
}

impl Compiler {
    /// Finds and loads NVRTC, once for the process. `NVRTC_LIBRARY` names the file to use.
    pub fn load() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Compiler>> = OnceLock::new();
        LOADED
            .get_or_init(Self::resolve)
            .as_ref()
            .map_err(Clone::clone)
    }

    /// As [`load`](Self::load), but an NVRTC that cannot compile for this compute capability counts
    /// as unavailable.
    #[doc(alias = "nvrtcGetSupportedArchs")]
    pub fn load_for((major, minor): (u32, u32)) -> Result<&'static Self> {
        let (compiler, wanted) = (Self::load()?, 10 * i64::from(major) + i64::from(minor));
        if (compiler.architectures.iter()).any(|&known| i64::from(known) == wanted) {
            return Ok(compiler);
        }
        let (path, version) = (compiler.path().display(), compiler.version());
        Err(Error::NvrtcUnavailable(format!(
            "NVRTC {}.{} ({path}) cannot compile for compute capability {major}.{minor}; \
             install a release that can, or name one in NVRTC_LIBRARY",
            version.0, version.1
        )))
    }

    fn resolve() -> Result<Self> {
        // Without a driver nothing will run the code, so any release will do.
        let newest = driver_version().map_or(u32::MAX, |(major, _)| major);
        let library =
            locate::nvrtc(newest).map_err(|error| Error::NvrtcUnavailable(error.to_string()))?;
        // SAFETY: each field has the signature that NVRTC documents for its function, and the
        // list has room for as many architectures as it reports.
        unsafe {
            let mut compiler = Self {
                library,
                create: symbol(library, "nvrtcCreateProgram")?,
                compile: symbol(library, "nvrtcCompileProgram")?,
                destroy: symbol(library, "nvrtcDestroyProgram")?,
                status_name: symbol(library, "nvrtcGetErrorString")?,
                set_callback: symbol(library, "nvrtcSetFlowCallback").ok(),
                log: (
                    symbol(library, "nvrtcGetProgramLogSize")?,
                    symbol(library, "nvrtcGetProgramLog")?,
                ),
                cubin: (
                    symbol(library, "nvrtcGetCUBINSize")?,
                    symbol(library, "nvrtcGetCUBIN")?,
                ),
                architectures: Vec::new(),
            };
            let ask = |call, answer| {
                compiler.check(call, symbol::<GetIntegers>(library, call)?(answer), &[])
            };
            let mut count = 0;
            ask("nvrtcGetNumSupportedArchs", &raw mut count)?;
            let mut architectures = vec![0; count.unsigned_abs() as usize];
            ask("nvrtcGetSupportedArchs", architectures.as_mut_ptr())?;
            compiler.architectures = architectures;
            Ok(compiler)
        }
    }

    /// The file that was loaded.
    pub fn path(&self) -> &Path {
        &self.library.path
    }

    /// `(major, minor)`, which are those of its CUDA release.
    pub fn version(&self) -> (u32, u32) {
        self.library.version
    }

    /// Compiles `source` for cards of one compute capability.
    ///
    /// `headers` gives the name and text of each file that it may include. `options` are NVRTC's, and may
    /// name a target such as `--gpu-architecture=sm_90a` in place of the compute capability's own.
    /// The error of a failed compilation holds the compiler's messages.
    pub fn compile(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        options: &[&str],
        compute_capability: (u32, u32),
    ) -> Result<Cubin> {
        self.run(source, headers, options, compute_capability, None)
    }

    /// As [`compile`](Self::compile), but it fails soon after `cancel` is set. NVRTC before 12.8 cannot
    /// be cancelled.
    ///
    /// It bypasses the cache that NVRTC shares with the driver. So one such compilation makes NVRTC
    /// register all its exit handlers. A handler of yours that is registered after that runs before them,
    /// and can cancel the compilations under way, which they would otherwise crash or hang.
    #[doc(alias = "nvrtcSetFlowCallback")]
    pub fn compile_cancellable(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        options: &[&str],
        compute_capability: (u32, u32),
        cancel: &OnceLock<()>,
    ) -> Result<Cubin> {
        let uncached = (self.version() >= (12, 9)).then_some("--no-cache");
        let options = Vec::from_iter(options.iter().copied().chain(uncached));
        self.run(source, headers, &options, compute_capability, Some(cancel))
    }

    fn run(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        options: &[&str],
        compute_capability: (u32, u32),
        cancel: Option<&OnceLock<()>>,
    ) -> Result<Cubin> {
        let architecture = format!(
            "--gpu-architecture=sm_{}{}",
            compute_capability.0, compute_capability.1
        );
        let source = c_strings([source])?;
        let is_named = options
            .iter()
            .any(|option| option.starts_with("--gpu-architecture="));
        let options = c_strings(
            options
                .iter()
                .copied()
                .chain((!is_named).then_some(architecture.as_str())),
        )?;
        let names = c_strings(headers.iter().map(|(name, _)| *name))?;
        let texts = c_strings(headers.iter().map(|(_, text)| *text))?;
        let ((options, option_count), (names, header_count), (texts, _)) =
            (pointers(&options)?, pointers(&names)?, pointers(&texts)?);

        let mut program = ptr::null_mut();
        // SAFETY: every string is alive and terminated, and both arrays hold `header_count` of them.
        let status = unsafe {
            (self.create)(
                &mut program,
                source[0].as_ptr(),
                c"kernel.cu".as_ptr(),
                header_count,
                texts.as_ptr(),
                names.as_ptr(),
            )
        };
        self.check("nvrtcCreateProgram", status, &[])?;
        // SAFETY: the program is alive and this thread's alone until it is destroyed, last. The
        // array holds `option_count` strings, and the image is NVRTC's own whole output. The
        // callback only reads `cancel`, which outlives the program and is never unset meanwhile.
        unsafe {
            let cancel = cancel.zip(self.set_callback);
            if let Some((signal, set_callback)) = cancel {
                let signal = ptr::from_ref(signal).cast_mut().cast();
                set_callback(program, is_cancelled, signal);
            }
            let status = match (self.compile)(program, option_count, options.as_ptr()) {
                // It was set after NVRTC last asked.
                0 if cancel.is_some_and(|(signal, _)| signal.get().is_some()) => CANCELLED,
                status => status,
            };
            let log = self
                .fetch("nvrtcGetProgramLog", program, self.log)
                .unwrap_or_default();
            let image = self
                .check("nvrtcCompileProgram", status, &log)
                .and_then(|()| self.fetch("nvrtcGetCUBIN", program, self.cubin));
            (self.destroy)(&mut program);
            match image? {
                image if image.is_empty() => Err(Error::InvalidArgument(
                    "these NVRTC options produce no machine code".into(),
                )),
                image => Ok(Cubin::from_bytes(image)),
            }
        }
    }

    /// # Safety
    ///
    /// `program` is alive, and `get_bytes` writes as many bytes as `get_size` reports.
    unsafe fn fetch(
        &self,
        call: &'static str,
        program: Program,
        (get_size, get_bytes): (GetSize, GetBytes),
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the caller vouches for the program, and the out-pointer is valid.
        self.check(call, unsafe { get_size(program, &mut size) }, &[])?;
        let mut bytes = vec![0; size];
        // SAFETY: the vector has the size that was reported.
        self.check(call, unsafe { get_bytes(program, bytes.as_mut_ptr()) }, &[])?;
        Ok(bytes)
    }

    fn check(&self, call: &'static str, code: c_int, log: &[u8]) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC gives a static C string for any code.
        let name = unsafe { CStr::from_ptr((self.status_name)(code)) }
            .to_string_lossy()
            .into_owned();
        let log = CStr::from_bytes_until_nul(log)
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        Err(Error::Nvrtc {
            call,
            code,
            name,
            log,
        })
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiler")
            .field("path", &self.path())
            .field("version", &self.version())
            .finish()
    }
}
