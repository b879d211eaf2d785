//! Misuse that must not compile. `BLESS=1` writes the expected messages afresh.
//!
//! rustc is given the libraries that this test was built with. A harness that makes a project of its
//! own, as trybuild does, would compile every dependency again.

use std::process::Command;
use std::{env, fs};

use serde_json::Value;

/// The arguments with which rustc finds the two crates.
fn libraries() -> Vec<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["test", "--workspace", "--test=compile_fail", "--no-run"]);
    cargo.args(cfg!(feature = "optional").then_some("--features=tensor-ops-tests/optional"));
    cargo.args(cfg!(feature = "mpi").then_some("--features=tensor-ops-tests/mpi"));
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    let output = cargo.arg("--message-format=json").output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let dependencies = env::current_exe().unwrap().with_file_name("");
    let mut arguments = vec![format!("-Ldependency={}", dependencies.display())];
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let message = message.unwrap();
        if let Some(name @ ("cuda_safe" | "tensor_ops")) = message["target"]["name"].as_str()
            && let Some(file) = message["filenames"][0].as_str()
        {
            arguments.push(format!("--extern={name}={file}"));
        }
    }
    arguments
}

#[test]
fn misuse_does_not_compile() {
    let (libraries, folder) = (libraries(), tempfile::tempdir().unwrap());
    let sources = Vec::from_iter(glob::glob("tests/compile_fail/*.rs").unwrap().flatten());
    assert!(!sources.is_empty());
    for source in sources {
        let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        rustc.args(["--edition=2024", "--emit=metadata", "--error-format=short"]);
        rustc.args(["-Adead_code", "--out-dir"]).arg(folder.path());
        let output = rustc.args(&libraries).arg(&source).output().unwrap();
        assert!(!output.status.success(), "{source:?} compiles");
        let found = String::from_utf8(output.stderr).unwrap();
        let expected = source.with_extension("stderr");
        if env::var_os("BLESS").is_some() {
            fs::write(&expected, &found).unwrap();
        }
        assert_eq!(found, fs::read_to_string(expected).unwrap());
    }
}
