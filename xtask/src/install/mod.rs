//! `cargo xtask install-check`: uses the crates as a stranger would, outside the checkout.

mod package;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::workspace;

/// A project in `xtask/samples`.
struct Sample {
    name: &'static str,
    /// All of our crates that it may pull in.
    layers: &'static [&'static str],
}

const COMMAND: &str = "tensor-ops";
/// Each crate comes before those that it depends on.
const LAYERS: &[&str] = &[
    COMMAND,
    "cuda-safe",
    "cusolver-sys",
    "cusparse-sys",
    "cutensor-sys",
];
const BELOW_COMMAND: &[&str] = LAYERS.split_at(1).1;

/// The projects that depend on one layer, and what each prints without NVIDIA's libraries.
const SAMPLES: [(Sample, &str); 5] = [
    (
        Sample {
            name: "cutensor-sys",
            layers: &["cutensor-sys"],
        },
        "cannot load cuTENSOR",
    ),
    (
        Sample {
            name: "cusparse-sys",
            layers: &["cusparse-sys"],
        },
        "cannot load cuSPARSE",
    ),
    (
        Sample {
            name: "cusolver-sys",
            layers: &["cusolver-sys"],
        },
        "cannot load cuSOLVER",
    ),
    (
        Sample {
            name: "cuda-safe",
            layers: BELOW_COMMAND,
        },
        "no usable GPU",
    ),
    (
        Sample {
            name: COMMAND,
            layers: LAYERS,
        },
        "[7.0, 10.0, 15.0, 22.0]",
    ),
];
const OWN_CUDARC: Sample = Sample {
    name: "own-cudarc",
    layers: LAYERS,
};

/// Arguments of `cargo xtask install-check`.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Build here, so that another run reuses the dependencies [default: a temporary folder]
    #[arg(long, value_name = "DIR")]
    pub(crate) target_dir: Option<PathBuf>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let outside = Outside {
        folder: scratch.path(),
        target: match &args.target_dir {
            Some(folder) => std::path::absolute(folder)?,
            None => scratch.path().join("target"),
        },
    };
    package::unpack_all(&outside.folder.join("packages"))?;
    outside.install_from_package()?;
    outside.install_from_git()?;
    for (sample, expected) in &SAMPLES {
        outside.lint(sample, &[""])?;
        let mut cargo = outside.cargo("run", &outside.project(sample), sample.layers);
        expect_output(&mut cargo, expected)?;
    }
    outside.lint(&OWN_CUDARC, &["cudarc/cuda-12080", "cudarc/cuda-13000"])?;
    // Without CUDA there is no cudarc, and without .npy files no C compiler.
    outside.expect_absent("cli", "cudarc")?;
    outside.expect_absent("cuda", "cc")?;
    println!("install check passed");
    Ok(())
}

/// The temporary folder. Every build has one target folder and the lock file's versions, so that
/// the builds share their dependencies.
struct Outside<'a> {
    folder: &'a Path,
    target: PathBuf,
}

impl Outside<'_> {
    fn package(&self, name: &str) -> PathBuf {
        self.folder.join("packages").join(name)
    }

    fn project(&self, sample: &Sample) -> PathBuf {
        self.folder.join("samples").join(sample.name)
    }

    /// A cargo command in `folder`, for which the unpacked `layers` stand in for published ones.
    fn cargo(&self, task: &str, folder: &Path, layers: &[&str]) -> Command {
        let mut cargo = workspace::cargo(&[task]);
        workspace::build_lean(&mut cargo, &self.target).current_dir(folder);
        for name in layers {
            let path = self.package(name);
            cargo.arg(format!("--config=patch.crates-io.{name}.path={path:?}"));
        }
        cargo
    }

    fn install_from_package(&self) -> Result<()> {
        let package = self.package(COMMAND);
        // The package's lock file expects the other layers in a registry.
        workspace::run(
            self.cargo("update", &package, BELOW_COMMAND)
                .arg("--workspace"),
        )?;
        let mut cargo = self.cargo("install", &package, BELOW_COMMAND);
        self.install(cargo.arg("--path=."), "from-package")
    }

    /// Installs from a new repository of the working tree, so that uncommitted work counts.
    fn install_from_git(&self) -> Result<()> {
        let repository = self.folder.join("tensor-ops.git");
        let git = |arguments: &[&str]| {
            workspace::run(
                Command::new("git")
                    .current_dir(workspace::root())
                    .env("GIT_DIR", &repository)
                    .env("GIT_INDEX_FILE", repository.join("index"))
                    .env("GIT_WORK_TREE", workspace::root())
                    // The user's hooks and signing key have no part in this.
                    .env("GIT_CONFIG_GLOBAL", "/dev/null")
                    .args(["-c", "user.name=xtask", "-c", "user.email="])
                    .args(arguments),
            )
        };
        git(&["init", "--quiet"])?;
        git(&["add", "--all"])?;
        git(&["commit", "--quiet", "--message=Snapshot"])?;
        let url = format!("--git=file://{}", repository.display());
        let mut cargo = self.cargo("install", self.folder, &[]);
        self.install(cargo.args([&url, COMMAND]), "from-git")
    }

    /// Completes a `cargo install` into the folder `root`, and has the command square a matrix.
    fn install(&self, cargo: &mut Command, root: &str) -> Result<()> {
        let root = self.folder.join(root);
        workspace::run(cargo.args(["--debug", "--locked", "--root"]).arg(&root))?;
        fs::write(
            root.join("a.mtx"),
            "%%MatrixMarket matrix array real general\n2 2\n1\n3\n2\n4\n",
        )?;
        expect_output(
            Command::new(root.join("bin").join(COMMAND))
                .current_dir(&root)
                .args(["einsum", "ij,jk->ik", "a.mtx", "a.mtx"]),
            "[[7.0, 10.0],\n [15.0, 22.0]]",
        )
    }

    /// Copies a sample out, and runs rustfmt on it, and clippy with each of `features`.
    fn lint(&self, sample: &Sample, features: &[&str]) -> Result<()> {
        let source = workspace::root().join("xtask/samples").join(sample.name);
        let project = self.project(sample);
        fs::create_dir_all(project.join("src"))?;
        for file in ["Cargo.toml", "src/main.rs"] {
            fs::copy(source.join(file), project.join(file))?;
        }
        fs::copy(
            workspace::root().join("Cargo.lock"),
            project.join("Cargo.lock"),
        )?;
        workspace::run(self.cargo("fmt", &project, &[]).arg("--check"))?;
        for feature in features {
            let mut cargo = self.cargo("clippy", &project, sample.layers);
            workspace::run(cargo.args(["--features", feature, "--", "-D", "warnings"]))?;
        }
        Ok(())
    }

    /// Requires that tensor-ops with `feature` alone does not pull in `dependency`.
    fn expect_absent(&self, feature: &str, dependency: &str) -> Result<()> {
        let tree = workspace::output(
            self.cargo("tree", &self.package(COMMAND), BELOW_COMMAND)
                .args(["--edges=no-dev", "--prefix=none", "--no-default-features"])
                .args(["--features", feature]),
        )?;
        ensure!(
            !tree.contains(&format!("\n{dependency} v")),
            "tensor-ops with only its `{feature}` feature depends on {dependency}"
        );
        Ok(())
    }
}

/// Runs a program as on a machine without a GPU or NVIDIA's libraries, and checks what it prints.
fn expect_output(command: &mut Command, expected: &str) -> Result<()> {
    for library in ["CUTENSOR_LIBRARY", "CUSPARSE_LIBRARY", "NVRTC_LIBRARY"] {
        command.env(library, "/nonexistent");
    }
    let output = workspace::output(command.env("CUDA_VISIBLE_DEVICES", ""))?;
    print!("{output}");
    ensure!(
        output.starts_with(expected),
        "expected {expected:?}, but the program printed {output:?}"
    );
    Ok(())
}
