//! `cargo xtask gpu-test`: runs or bundles the ignored tests with `gpu` in their names.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::bundle::{self, Bundle, Program};
use crate::workspace;

const SCRIPT: &str = include_str!("../scripts/gpu-test.sh");
const COMMAND: &str = "tensor-ops";
const DLPACK_LIBRARY: &str = "dlpack_library";

/// Arguments of `cargo xtask gpu-test`.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run under compute-sanitizer, leaving out the tests with `heavy` in their names
    #[arg(
        long,
        value_name = "TOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "memcheck",
        value_parser = ["memcheck", "racecheck", "initcheck", "synccheck"]
    )]
    sanitize: Option<String>,
    /// Run nothing, and write stripped programs and a run.sh that takes --sanitize and filters
    #[arg(long, value_name = "DIR", conflicts_with_all = ["sanitize", "filters"])]
    bundle: Option<PathBuf>,
    /// Take the examples and the DLPack check against PyTorch, in place of the tests
    #[arg(long)]
    examples: bool,
    /// Build with optimisations. A bundle always is, to stay small
    #[arg(long)]
    release: bool,
    /// Run only the tests whose names contain one of these. Options for the tests follow `--`
    filters: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let (profile, profile_folder) = if args.release || args.bundle.is_some() {
        ("release", "release")
    } else {
        ("test", "debug")
    };
    // The packages and features of `cargo xtask ci`, so that the two share one build.
    let targets: &[_] = if args.examples {
        &["--examples"]
    } else {
        &["--tests", "--bins"]
    };
    let programs = bundle::build(
        &[
            &["--workspace", workspace::OPTIONAL, "--profile", profile],
            targets,
        ]
        .concat(),
    )?;

    let mut bundle = match &args.bundle {
        Some(folder) => Bundle::create(folder, SCRIPT)?,
        None => Bundle::create_local(profile_folder, "gpu-test", SCRIPT)?,
    };
    let mut count = 0;
    for program in &programs {
        if program.name == DLPACK_LIBRARY {
            bundle.add_program("dlpack.so", &program.path)?;
            bundle.add_text(
                "check_dlpack.py",
                include_str!("../scripts/check_dlpack.py"),
            )?;
        } else if args.examples {
            count += 1;
            bundle.add_program(&format!("example-{}", program.name), &program.path)?;
        } else if program.is_test && has_gpu_tests(program)? {
            // Targets of different packages may share a name.
            count += 1;
            bundle.add_program(&format!("test-{count}-{}", program.name), &program.path)?;
        } else if !program.is_test && program.name == COMMAND {
            bundle.add_program(COMMAND, &program.path)?;
        }
    }
    ensure!(count > 0, "no ignored test has `gpu` in its name");

    if args.bundle.is_some() {
        bundle.compress(|name| !name.contains('.') || name.ends_with(".so"))?;
        return bundle.finish();
    }
    let sanitize = args
        .sanitize
        .iter()
        .map(|tool| format!("--sanitize={tool}"));
    bundle.run(sanitize.chain(args.filters.iter().cloned()))
}

fn has_gpu_tests(program: &Program) -> Result<bool> {
    let list = ["--list", "--format=terse", "--ignored", "gpu"];
    Ok(workspace::output(Command::new(&program.path).args(list))?.contains(": test"))
}
