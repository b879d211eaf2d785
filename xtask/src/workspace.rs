//! The workspace's folders, and running the programs that the tasks need.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Turns on the parts of tensor-ops that are slow to build, and their tests.
pub(crate) const OPTIONAL: &str = "--features=tensor-ops-tests/optional";

/// Selects the package that lets checks with different features share their dependencies.
pub(crate) const UNIFY: &str = "--package=xtask-unify";

/// The folder of the workspace's `Cargo.toml`.
pub(crate) fn root() -> PathBuf {
    // Read at run time first: a target folder may have been copied from another checkout.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).with_file_name("")
}

#[derive(Deserialize)]
struct Metadata {
    target_directory: PathBuf,
    packages: Vec<Package>,
}

/// A member of the workspace.
#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) features: BTreeMap<String, IgnoredAny>,
    /// The registries that may take it, where `None` is any.
    publish: Option<Vec<String>>,
}

fn metadata() -> Result<Metadata> {
    let json = output(&mut cargo(&["metadata", "--format-version=1", "--no-deps"]))?;
    Ok(serde_json::from_str(&json)?)
}

/// Cargo's target folder, wherever it is configured to be.
pub(crate) fn target_dir() -> Result<PathBuf> {
    Ok(metadata()?.target_directory)
}

/// The packages that users get.
pub(crate) fn published() -> Result<Vec<Package>> {
    let mut packages = metadata()?.packages;
    packages.retain(|package| package.publish.is_none());
    Ok(packages)
}

/// The paths below `folder` that match `pattern`, in the order of their names.
pub(crate) fn glob(folder: &Path, pattern: &str) -> Result<glob::Paths> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    Ok(glob::glob(&format!("{folder}/{pattern}"))?)
}

/// The first path below `folder`, at any depth, whose end matches the pattern `tail`.
pub(crate) fn find(folder: &Path, tail: &str) -> Option<PathBuf> {
    glob(folder, &format!("**/{tail}")).ok()?.flatten().next()
}

/// A cargo command in the workspace's root.
pub(crate) fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).args(args);
    command
}

/// Makes a cargo command build in `folder`, without what only helps to edit and debug.
pub(crate) fn build_lean<'a>(command: &'a mut Command, folder: &Path) -> &'a mut Command {
    command
        .env("CARGO_TARGET_DIR", folder)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0")
}

/// Shows a command and runs it. It is an error if it fails.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    eprintln!("$ {}", describe(command));
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs a command and returns its standard output. It is an error if it fails.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    ensure!(
        output.status.success(),
        "`{}` failed ({})",
        describe(command),
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ")
}
