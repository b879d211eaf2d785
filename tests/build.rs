//! Compiles the C test doubles into shared libraries.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[path = "src/doubles/libraries.rs"]
mod libraries;

use libraries::DOUBLES;

const FLAGS: &str = "-std=gnu11 -D_GNU_SOURCE -Wno-unused-parameter -Wno-missing-field-initializers \
                     -shared -pthread -Wl,-z,nodelete -Wl,-z,defs";

/// Writes a `SYMBOL(name)` line for each function that a `-sys` crate resolves.
fn list_symbols(history: &str, file: &Path) -> io::Result<()> {
    let lines = history.lines().filter(|line| !line.starts_with('#'));
    let names = lines.filter_map(|line| line.split_once(' '));
    let text: String = names.map(|(_, name)| format!("SYMBOL({name})\n")).collect();
    fs::write(file, text)
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=doubles");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let driver = out.join(DOUBLES[0].name).join(DOUBLES[0].file);
    let compiler = cc::Build::new().opt_level(1).warnings(true).get_compiler();
    list_symbols(
        include_str!("../cusparse-sys/symbols.txt"),
        &out.join("cusparse.h"),
    )?;
    list_symbols(
        include_str!("../cusolver-sys/symbols.txt"),
        &out.join("cusolver.h"),
    )?;
    for double in DOUBLES {
        let folder = out.join(double.name);
        let library = folder.join(double.file);
        fs::create_dir_all(&folder)?;
        let output = (compiler.to_command().current_dir("doubles"))
            .args(FLAGS.split_whitespace())
            .arg(format!("-Wl,-soname,{}", double.file))
            .arg("-I")
            .arg(&out)
            .args(double.arguments.split_whitespace())
            .args((library != driver).then_some(&driver))
            .arg("-o")
            .arg(&library)
            .output()?;
        for line in String::from_utf8_lossy(&output.stderr).lines() {
            println!("cargo::warning={line}");
        }
        assert!(output.status.success(), "{} does not compile", double.name);
    }
    // cudarc tries this name first, and would otherwise find a real driver.
    match std::os::unix::fs::symlink(DOUBLES[0].file, driver.with_extension("")) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
