//! The output of `cargo package`, unpacked and checked for being fit to publish.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::workspace;

/// Packages the published crates, and unpacks each into its own folder below `folder`.
pub(super) fn unpack_all(folder: &Path) -> Result<()> {
    let packages = workspace::published()?;
    workspace::run(
        workspace::cargo(&["package", "--locked", "--no-verify", "--allow-dirty"])
            .args(packages.iter().flat_map(|package| ["-p", &package.name]))
            .arg("--target-dir")
            .arg(folder),
    )?;
    for workspace::Package { name, version, .. } in packages {
        let unpacked = folder.join(&name);
        fs::create_dir(&unpacked)?;
        workspace::run(
            Command::new("tar")
                .current_dir(&unpacked)
                // With the archive's fixed dates (no `-m`), cargo would reuse an earlier build.
                .args(["--strip-components=1", "-xzmf"])
                .arg(folder.join(format!("package/{name}-{version}.crate"))),
        )?;
        check(&unpacked, &workspace::root())
            .with_context(|| format!("the package {name} is not fit to publish"))?;
    }
    Ok(())
}

/// Requires a README, an example and the licences in `root`, and checks every file.
fn check(package: &Path, root: &Path) -> Result<()> {
    for required in ["README.md", "examples"] {
        ensure!(package.join(required).exists(), "it has no {required}");
    }
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        ensure!(
            fs::read(package.join(licence)).ok() == Some(fs::read(root.join(licence))?),
            "its {licence} is missing, or is not the workspace's"
        );
    }
    let package = package.canonicalize()?;
    for file in workspace::glob(&package, "**/*")? {
        let file = file?;
        if file.is_file() {
            let name = file.strip_prefix(&package)?;
            check_file(&file, &package).with_context(|| name.display().to_string())?;
        }
    }
    Ok(())
}

/// Refuses NVIDIA's libraries and headers, and includes of what is not in the package. Building
/// the package would miss those of tests and doctests.
fn check_file(file: &Path, package: &Path) -> Result<()> {
    let text = fs::read_to_string(file).context("it is not text")?;
    ensure!(
        !text.to_lowercase().contains("nvidia corporation"),
        "it has NVIDIA's copyright notice"
    );
    let includes = [
        "include!(\"",
        "include_str!(\"",
        "include_bytes!(\"",
        "#[path = \"",
    ]
    .into_iter()
    .flat_map(|start| text.split(start).skip(1))
    .filter_map(|rest| rest.split('"').next());
    for include in includes {
        let target = file.with_file_name(include).canonicalize();
        ensure!(
            target.is_ok_and(|target| target.starts_with(package)),
            "it includes {include}, which is not in the package"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `check` says of a fit package once `file` is written to it.
    fn verdict(file: &str, contents: &[u8]) -> Result<(), String> {
        let root = tempfile::tempdir().unwrap();
        let package = root.path().join("package");
        fs::create_dir_all(package.join("examples")).unwrap();
        for name in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            fs::write(root.path().join(name), name).unwrap();
            fs::write(package.join(name), name).unwrap();
        }
        fs::write(package.join(file), contents).unwrap();
        check(&package, root.path()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn only_a_fit_package_passes() {
        assert_eq!(
            verdict("examples/a.rs", br#"include_str!("../README.md")"#),
            Ok(())
        );
        for (file, contents, cause) in [
            (
                "a.rs",
                &br#"include_str!("../README.md")"#[..],
                "not in the package",
            ),
            (
                "a.rs",
                br#"include_bytes!("kernel.cu")"#,
                "not in the package",
            ),
            ("LICENSE-MIT", b"../LICENSE-MIT", "not the workspace's"),
            ("a.h", b"// (c) NVIDIA CORPORATION", "copyright"),
            ("a.so", b"\x7fELF\xff", "not text"),
        ] {
            let refusal = verdict(file, contents).unwrap_err();
            assert!(
                refusal.contains(file) && refusal.contains(cause),
                "{refusal}"
            );
        }
    }
}
