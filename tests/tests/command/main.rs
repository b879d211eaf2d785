//! The `tensor-ops` command, run as a user runs it. `data/make.py` wrote the files with NumPy.

mod files;
mod formats;
mod gpu;
mod limits;
#[cfg(unix)]
mod output;
mod plan;
mod sparse;
mod usage;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The program that `TENSOR_OPS_BIN` names, or else a fresh build. Cargo builds a package's
/// binaries only for that package's own tests.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(path) = std::env::var_os("TENSOR_OPS_BIN") {
        return std::path::absolute(path).unwrap();
    }
    let build = Command::new(env!("CARGO"))
        .args([
            "build",
            "--workspace",
            "--bin=tensor-ops",
            "--message-format=json-render-diagnostics",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(
        build.status.success(),
        "{}",
        String::from_utf8_lossy(&build.stderr)
    );
    let mut messages =
        serde_json::Deserializer::from_slice(&build.stdout).into_iter::<serde_json::Value>();
    messages
        .find_map(|message| message.unwrap()["executable"].as_str().map(PathBuf::from))
        .unwrap()
});

fn data() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/command/data")
}

#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

/// The command with arguments that are separated by spaces, to run in `folder`.
fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(&*BINARY);
    command
        .args(arguments.split_whitespace())
        .current_dir(folder);
    command
}

fn run_in(folder: &Path, arguments: &str) -> Outcome {
    outcome(&mut command(folder, arguments))
}

fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome {
        status: output.status.code(),
        stdout,
        stderr,
    }
}

/// Runs in the folder of NumPy's files.
fn run(arguments: &str) -> Outcome {
    run_in(&data(), arguments)
}

impl Outcome {
    /// Asserts the exit status and a part of standard error, and returns standard output.
    #[track_caller]
    fn expect(self, status: i32, message: &str) -> String {
        assert!(
            self.status == Some(status) && self.stderr.contains(message),
            "wanted {status} and {message:?}: {self:#?}"
        );
        self.stdout
    }
}
