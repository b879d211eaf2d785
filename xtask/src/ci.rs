//! `cargo xtask ci`: every check that needs no GPU.

use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::workspace::{self, cargo};
use crate::{bindgen, install, msrv, ptx};

/// Every test command has the same features, so that all share one build.
const TEST: [&str; 4] = [
    "test",
    "--workspace",
    workspace::OPTIONAL,
    "--features=tensor-ops-tests/mpi",
];

/// A named check.
type Part = (&'static str, fn() -> Result<()>);

/// These build in Cargo's target folder, which one command holds at a time.
const BUILDS: [Part; 4] = [
    ("clippy", clippy),
    ("rustdoc", rustdoc),
    ("building the tests", || {
        workspace::run(cargo(&TEST).arg("--no-run"))
    }),
    // This also runs rustfmt and clippy on the sample projects.
    ("install-check", || {
        let target_dir = Some(workspace::target_dir()?);
        install::run(&install::Args { target_dir })
    }),
];

/// These run beside the builds, which often keep only one core busy.
const BESIDE: [Part; 6] = [
    ("rustfmt", || {
        workspace::run(&mut cargo(&["fmt", "--all", "--check"]))
    }),
    ("ruff and mypy", lint_python),
    // Advisories are left out: they need a database that changes without us.
    ("cargo-deny", || {
        workspace::run(cargo(&["deny", "--locked", "check"]).args(["licenses", "bans", "sources"]))
    }),
    // This fetches the SDK.
    ("bindgen", || {
        let (check, sdk) = (true, None);
        bindgen::run(&bindgen::Args { check, sdk })
    }),
    ("ptx", || {
        let (check, filter) = (true, None);
        ptx::run(&ptx::Args { check, filter })
    }),
    ("msrv", msrv::run),
];

/// Some tests measure time, so these have the machine to themselves.
const TESTS: [Part; 2] = [
    ("tests", || workspace::run(&mut cargo(&TEST))),
    // These need the real libraries, but no GPU.
    ("tests with the SDK", || {
        workspace::run(cargo(&TEST).args(["--tests", "--", "--ignored", "sdk", "--skip", "gpu"]))
    }),
];

pub(crate) fn run() -> Result<()> {
    let (builds, beside) = thread::scope(|scope| {
        let beside = scope.spawn(|| timed(&BESIDE));
        (timed(&BUILDS), beside.join().expect("no check panics"))
    });
    eprint!("{}{}{}", builds?, beside?, timed(&TESTS)?);
    Ok(())
}

/// Runs the parts in turn, and gives a line with the seconds of each.
fn timed(parts: &[Part]) -> Result<String> {
    let line = |(name, check): &Part| {
        let start = Instant::now();
        check().with_context(|| format!("{name} failed"))?;
        Ok(format!("{:5} s  {name}\n", start.elapsed().as_secs()))
    };
    parts.iter().map(line).collect()
}

fn clippy() -> Result<()> {
    for scope in [
        &["--workspace", "--all-features"][..],
        &[
            "--package=tensor-ops",
            "--no-default-features",
            workspace::UNIFY,
        ],
    ] {
        workspace::run(
            cargo(&["clippy", "--locked", "--all-targets"])
                .args(scope)
                .args(["--", "-D", "warnings"]),
        )?;
    }
    Ok(())
}

fn rustdoc() -> Result<()> {
    workspace::run(
        cargo(&["doc", "--workspace", "--all-features", "--no-deps"])
            .env("RUSTDOCFLAGS", "-D warnings"),
    )
}

fn lint_python() -> Result<()> {
    // The scripts import packages that CI does not install.
    let mypy = [
        "mypy",
        "--disallow-untyped-defs",
        "--ignore-missing-imports",
    ];
    for (tool, arguments) in [
        (&["ruff", "check"][..], &["xtask", "tests"][..]),
        (&mypy, &["xtask"]),
        // Scripts in different folders share a name.
        (&mypy, &["--explicit-package-bases", "tests"]),
    ] {
        workspace::run(
            Command::new("python3")
                .current_dir(workspace::root())
                .arg("-m")
                .args(tool)
                .args(arguments),
        )?;
    }
    Ok(())
}
