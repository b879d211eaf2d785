//! A flat folder of stripped programs and a `run.sh`, for a GPU host that has no Rust.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace;

const SCRIPT: &str = "run.sh";
/// Lists the bundle's files, so that the next one replaces them and touches nothing else.
const MANIFEST: &str = "xtask-bundle.txt";
const MIB: u64 = 1 << 20;
const SIZE_LIMIT: u64 = 50 * MIB;

/// A program that cargo built.
pub(crate) struct Program {
    /// The name of its cargo target.
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    pub(crate) is_test: bool,
}

/// Runs `cargo build` with `args`, and returns the programs and shared libraries it built or found fresh.
pub(crate) fn build(args: &[&str]) -> Result<Vec<Program>> {
    let mut cargo = workspace::cargo(&["build", "--message-format=json-render-diagnostics"]);
    let mut programs = Vec::new();
    for line in workspace::output(cargo.args(args))?.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        let shared = message["target"]["crate_types"] == serde_json::json!(["cdylib"]);
        let path = if shared {
            &message["filenames"][0]
        } else {
            &message["executable"]
        };
        if let (Some(name), Some(path)) = (message["target"]["name"].as_str(), path.as_str()) {
            programs.push(Program {
                name: name.into(),
                path: path.into(),
                is_test: message["profile"]["test"] == true,
            });
        }
    }
    programs.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(programs)
}

/// A bundle being written. A task fills one whether it runs here or elsewhere, so that both
/// take the same path.
pub(crate) struct Bundle {
    folder: PathBuf,
    files: Vec<String>,
}

impl Bundle {
    /// Starts a bundle in `folder` with the bash `script`, replacing any earlier bundle there.
    pub(crate) fn create(folder: &Path, script: &str) -> Result<Self> {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let earlier = fs::read_to_string(folder.join(MANIFEST)).unwrap_or_default();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if earlier.lines().any(|name| entry.file_name() == name) {
                fs::remove_file(entry.path())?;
            }
        }
        let mut bundle = Self {
            folder: folder.into(),
            files: Vec::new(),
        };
        bundle.add_text(SCRIPT, script)?;
        workspace::output(
            Command::new("chmod")
                .arg("+x")
                .arg("--")
                .arg(folder.join(SCRIPT)),
        )?;
        Ok(bundle)
    }

    /// Starts a bundle to run on this machine. It lies in cargo's folder for `profile` (`debug`
    /// or `release`), from where programs find the libraries of `cargo xtask sdk`.
    pub(crate) fn create_local(profile: &str, name: &str, script: &str) -> Result<Self> {
        Self::create(&workspace::target_dir()?.join(profile).join(name), script)
    }

    pub(crate) fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.claim(name)?, text)?)
    }

    /// Adds a stripped copy of `program`.
    pub(crate) fn add_program(&mut self, name: &str, program: &Path) -> Result<()> {
        workspace::output(
            Command::new("strip")
                .arg("-o")
                .arg(self.claim(name)?)
                .arg(program),
        )
        .map(drop)
    }

    /// Compresses the programs, for a script that unpacks them.
    pub(crate) fn compress(&mut self, is_program: impl Fn(&str) -> bool) -> Result<()> {
        for name in self
            .files
            .clone()
            .into_iter()
            .filter(|name| is_program(name))
        {
            self.claim(&format!("{name}.xz"))?;
            let options = ["--threads=0", "--x86", "--lzma2=preset=6", "--"];
            workspace::output(Command::new("xz").args(options).arg(self.folder.join(name)))?;
        }
        Ok(())
    }

    fn claim(&mut self, name: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        ensure!(!path.exists(), "{} already exists", path.display());
        self.files.push(name.into());
        fs::write(self.folder.join(MANIFEST), self.files.join("\n") + "\n")?;
        Ok(path)
    }

    /// Checks that the bundle is small enough to carry, and says how to run it.
    pub(crate) fn finish(self) -> Result<()> {
        let mut total = 0;
        // The manifest also names what a compressed program unpacks to.
        for name in self
            .files
            .iter()
            .filter(|name| self.folder.join(name).exists())
        {
            let size = fs::metadata(self.folder.join(name))?.len();
            println!("{:8.1} MiB  {name}", size as f64 / MIB as f64);
            total += size;
        }
        ensure!(
            total < SIZE_LIMIT,
            "the bundle takes {} MiB, and must stay under {} MiB",
            total / MIB,
            SIZE_LIMIT / MIB
        );
        println!(
            "Copy {} to the GPU host and run its {SCRIPT}.",
            self.folder.display()
        );
        Ok(())
    }

    /// Runs the script here.
    pub(crate) fn run(self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<()> {
        workspace::run(Command::new(self.folder.join(SCRIPT)).args(args))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_bundle_replaces_the_last_and_spares_other_files() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("notes"), "mine").unwrap();
        Bundle::create(folder.path(), "")
            .unwrap()
            .add_text("stale", "")
            .unwrap();

        let mut bundle = Bundle::create(folder.path(), "").unwrap();
        assert!(!path("stale").exists());
        assert!(bundle.add_text("notes", "").is_err());
        assert_eq!(fs::read_to_string(path("notes")).unwrap(), "mine");
    }

    #[test]
    fn an_oversized_bundle_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let mut bundle = Bundle::create(folder.path(), "").unwrap();
        fs::File::create(bundle.claim("large").unwrap())
            .unwrap()
            .set_len(SIZE_LIMIT)
            .unwrap();
        assert!(
            bundle
                .finish()
                .unwrap_err()
                .to_string()
                .contains("under 50 MiB")
        );
    }
}
