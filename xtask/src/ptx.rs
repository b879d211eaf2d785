//! `cargo xtask ptx`: compiles the files in `kernels/shipped`. A line `// module NAME: MACROS` in one
//! makes `tensor-ops/ptx/NAME.ptx`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::{fs, ptr};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use sha2::{Digest, Sha256};

use crate::{sdk, workspace};

/// The newest PTX that a driver for CUDA 12.8 loads.
const VERSION: &str = ".version 8.7";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write nothing, and fail if a file is out of date
    #[arg(long)]
    pub(crate) check: bool,
    /// Only the modules whose names contain this
    pub(crate) filter: Option<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let package = workspace::root().join("tensor-ops");
    let kernels = package.join("src/backend/cuda/kernels");
    // This file holds the compiler's version and options.
    let mut common = include_str!("ptx.rs").to_owned();
    for header in workspace::glob(&kernels, "*.cuh")? {
        common += &fs::read_to_string(header?)?;
    }
    let libraries = if args.check { None } else { Some(load()?) };
    for path in workspace::glob(&kernels, "shipped/*.cu")? {
        let path = path?;
        let source = with_neighbours(&path, &mut Vec::new())?;
        // NVRTC's output varies from run to run, so a checksum tells whether a module is current.
        let heading = |body: &str| {
            let sum = Sha256::digest([&common, &source, body].concat());
            let sum = sum.iter().map(|byte| format!("{byte:02x}"));
            format!(
                "// Made from kernels/shipped/{} by `cargo xtask ptx`. Checksum: {}",
                path.file_name().unwrap_or_default().display(),
                sum.collect::<String>()
            )
        };
        let modules = source
            .lines()
            .filter_map(|line| line.strip_prefix("// module ")?.split_once(':'));
        for (name, macros) in
            modules.filter(|(name, _)| name.contains(args.filter.as_deref().unwrap_or_default()))
        {
            let file = package.join(format!("ptx/{name}.ptx"));
            let text = fs::read_to_string(&file).unwrap_or_default();
            if matches!(text.split_once('\n'), Some((first, body)) if first == heading(body)) {
                continue;
            }
            let Some((_, nvrtc)) = &libraries else {
                bail!("{} is out of date; run `cargo xtask ptx`", file.display());
            };
            let ptx = compile(nvrtc, &source, macros, &kernels)
                .with_context(|| format!("cannot compile {name}"))?;
            let body = tidy(&ptx);
            fs::write(&file, format!("{}\n{body}", heading(&body)))?;
            eprintln!("wrote {}, {} bytes", file.display(), body.len());
        }
    }
    Ok(())
}

/// A file's text, with that of each header from its own folder in place of the line that includes it.
fn with_neighbours(path: &Path, seen: &mut Vec<PathBuf>) -> Result<String> {
    let mut text = String::new();
    for line in fs::read_to_string(path)?.lines() {
        let included = line.strip_prefix("#include ");
        match included.map(|name| path.with_file_name(name.trim_matches('"'))) {
            Some(header) if seen.contains(&header) => {}
            Some(header) if header.exists() => {
                seen.push(header.clone());
                text += &with_neighbours(&header, seen)?.replace("#pragma once", "");
            }
            _ => text += &format!("{line}\n"),
        }
    }
    Ok(text)
}

/// NVRTC's built-in library, and NVRTC.
fn load() -> Result<(Library, Library)> {
    let libraries = sdk::fetch()?.join("nvidia/cu13/lib");
    // SAFETY: these are NVIDIA's pinned libraries. NVRTC finds the first among those already loaded.
    unsafe {
        Ok((
            Library::new(libraries.join("libnvrtc-builtins.so.13.0"))?,
            Library::new(libraries.join("libnvrtc.so.13"))?,
        ))
    }
}

fn compile(nvrtc: &Library, source: &str, macros: &str, headers: &Path) -> Result<String> {
    type Program = *mut c_void;
    type Strings = *const *const c_char;
    type Create = unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
    type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;

    let definitions = macros
        .split_whitespace()
        .map(|pair| format!("#define {}\n", pair.replacen('=', " ", 1)));
    let source = CString::new(definitions.collect::<String>() + source)?;
    let options = [CString::new(format!(
        "--include-path={}",
        headers.display()
    ))?];
    let fixed = [
        // NVRTC 13 has no older target. The loader names the card's own.
        c"--gpu-architecture=compute_75",
        c"-DSHIPPED",
        c"--std=c++20",
        c"--device-as-default-execution-space",
        c"--fmad=false",
    ];
    let lighter = (source.to_str()?.contains("#define LIGHTER_OPTIMISATION"))
        .then_some(c"--Ofast-compile=min");
    let options = (options.iter().map(CString::as_c_str).chain(fixed)).chain(lighter);
    let options: Vec<_> = options.map(CStr::as_ptr).collect();
    let (mut program, none) = (ptr::null_mut(), ptr::null());
    // SAFETY: each function has the type that NVRTC documents, every string is alive and terminated,
    // and each buffer has the size that was reported. The program lives until the process ends.
    unsafe {
        let create = nvrtc.get::<Create>("nvrtcCreateProgram")?;
        let status = create(
            &mut program,
            source.as_ptr(),
            c"shipped.cu".as_ptr(),
            0,
            none,
            none,
        );
        ensure!(status == 0, "nvrtcCreateProgram gave status {status}");
        let fetch = |name: &str| -> Result<String> {
            let mut size = 0;
            nvrtc.get::<Get<usize>>(format!("{name}Size"))?(program, &mut size);
            let mut bytes = vec![0; size + 1];
            nvrtc.get::<Get<u8>>(name)?(program, bytes.as_mut_ptr());
            Ok(CStr::from_bytes_until_nul(&bytes)?.to_str()?.to_owned())
        };
        let compile = nvrtc.get::<Compile>("nvrtcCompileProgram")?;
        let status = compile(program, options.len() as c_int, options.as_ptr());
        ensure!(status == 0, "{}", fetch("nvrtcGetProgramLog")?);
        fetch("nvrtcGetPTX")
    }
}

/// Drops the compiler's comments, spacing and unused constants. Comments that start with `//+` or `//-` hold
/// instructions for some cards, which `shipped.rs` enables.
fn tidy(ptx: &str) -> String {
    let mut text = String::new();
    for line in ptx.lines().map(str::trim) {
        let code = match line.split_once("//") {
            Some(("", rest)) if rest.starts_with(['+', '-']) => line,
            Some((code, _)) => code,
            None if line.starts_with(".version") => VERSION,
            None => line,
        };
        let words: Vec<_> = code.split_whitespace().collect();
        let unused = matches!(words[..], [".global", _, _, ".u8", constant, ..]
            if !constant.contains('[') && ptx.matches(constant.trim_end_matches(';')).count() == 1);
        if !words.is_empty() && !unused {
            text += &words.join(" ").replace(", ", ",");
            text.push('\n');
        }
    }
    text
}
