//! `cargo xtask bench`: builds the measuring program of the tests crate, and runs or bundles it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::bundle::{self, Bundle};
use crate::workspace;

const PROGRAM: &str = "bench";
/// Those that the suite `programs` runs.
const EXAMPLES: [&str; 6] = ["decode", "dmrg", "dmrg_symmetric", "heat", "tebd", "train"];

/// Arguments of `cargo xtask bench`.
#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    /// For the measuring program, except `--bundle DIR`
    #[arg(allow_hyphen_values = true)]
    words: Vec<String>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut words = args.words.clone();
    let folder = take_bundle(&mut words)?;
    let measures = folder.is_some()
        || words.first().is_some_and(|word| {
            !["table", "plot", "help", "--help", "-h"].contains(&word.as_str())
        });
    let profile = if measures { "release" } else { "dev" };
    // The packages and features of `cargo xtask gpu-test`, so that the two share one build.
    let mut targets = vec![
        "--workspace",
        workspace::OPTIONAL,
        "--bin",
        PROGRAM,
        "--profile",
        profile,
    ];
    if words.first().is_some_and(|word| word == "programs") {
        targets.extend(EXAMPLES.into_iter().flat_map(|name| ["--example", name]));
    }
    let programs = bundle::build(&targets)?;

    let Some(folder) = folder else {
        let program = programs.iter().find(|program| program.name == PROGRAM);
        return workspace::run(
            Command::new(&program.context("cargo built no program")?.path).args(words),
        );
    };
    let mut bundle = Bundle::create(&folder, &script(&words))?;
    for program in &programs {
        let prefix = if program.name == PROGRAM {
            ""
        } else {
            "example-"
        };
        bundle.add_program(&format!("{prefix}{}", program.name), &program.path)?;
    }
    bundle.compress(|name| name.starts_with("example-"))?;
    bundle.finish()
}

/// Removes `--bundle DIR` or `--bundle=DIR`, wherever it is.
fn take_bundle(words: &mut Vec<String>) -> Result<Option<PathBuf>> {
    let is_bundle = |word: &String| word.split('=').next() == Some("--bundle");
    let Some(index) = words.iter().position(is_bundle) else {
        return Ok(None);
    };
    let folder = match words.remove(index).split_once('=') {
        Some((_, folder)) => Some(folder.to_owned()),
        None => (index < words.len()).then(|| words.remove(index)),
    };
    Ok(Some(folder.context("--bundle needs a folder")?.into()))
}

/// Options given to the script are added to `words`. A suite or command replaces them.
fn script(words: &[String]) -> String {
    let quoted: Vec<_> = words
        .iter()
        .map(|word| format!("'{}'", word.replace('\'', r"'\''")))
        .collect();
    format!(
        r#"#!/usr/bin/env bash
# Takes the arguments of `cargo xtask bench`. Without a suite, it adds them to these:
[[ ${{1:--}} == -* ]] && set -- {} "$@"
here=$(dirname "$(realpath "$0")")
find "$here" -maxdepth 1 -name 'example-*.xz' -exec xz --decompress --force {{}} +
exec "$here/{PROGRAM}" "$@"
"#,
        quoted.join(" ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_keeps_the_arguments_until_it_is_given_a_suite() {
        let mut words = ["tccg", "--bundle", "out", "--case", "a,a->:it's"]
            .map(String::from)
            .into();
        assert_eq!(take_bundle(&mut words).unwrap(), Some("out".into()));
        let folder = tempfile::tempdir().unwrap();
        Bundle::create(folder.path(), &script(&words)).unwrap();
        std::fs::copy("/bin/echo", folder.path().join(PROGRAM)).unwrap();
        let run = |argument| {
            workspace::output(
                Command::new("bash")
                    .arg(folder.path().join("run.sh"))
                    .arg(argument),
            )
            .unwrap()
        };
        assert_eq!(run("--cpu"), "tccg --case a,a->:it's --cpu\n");
        assert_eq!(run("latency"), "latency\n");
    }
}
