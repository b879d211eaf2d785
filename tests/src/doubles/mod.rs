//! Runs a test against the C doubles in `tests/doubles`, so that it needs no GPU.
//!
//! The loader reads its path once, so [`run`] starts the current test again in a subprocess. There
//! it fails on every misuse that the doubles saw, and on every object left alive. A double of
//! another library is a C file that uses `double.h`, and a line in `libraries.rs`.
//!
//! | variable for [`Doubles::env`] | default | meaning |
//! |---|---|---|
//! | `DOUBLE_DRIVER_VERSION` | 13000 | 1000·major + 10·minor |
//! | `DOUBLE_COMPUTE_CAPABILITY` | 90 | 10·major + minor |
//! | `DOUBLE_CARDS` | 1 | how many cards there are |
//! | `DOUBLE_MEMORY` | 16 GiB | bytes of device memory |
//! | `DOUBLE_POOLS` | 1 | whether the cards have memory pools |
//! | `DOUBLE_GREEN` | 1 | green contexts: 0 for none, 2 if a wait for the card breaks their captures |
//! | `DOUBLE_FAILURE` | 999 | the status of a driver call that is made to fail |
//! | `DOUBLE_YIELD` | 1 | whether a thread yields inside a handle, to invite a second |

mod libraries;
mod probe;

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, thread};

use libraries::{DOUBLES, Double};
pub use probe::*;

/// Set in the subprocess, to which of the test's calls of `run` it is there for.
const CHILD: &str = "DOUBLE_CHILD";
/// Tells a test that ran to its end from a name that matched no test.
const PASSED: i32 = 42;

/// Runs `test` on the default doubles; see [`Doubles::run`].
#[track_caller]
pub fn run(test: impl FnOnce()) {
    Doubles::new().run(test);
}

/// The file of the double called `name`.
pub fn path(name: &str) -> PathBuf {
    Path::new(env!("OUT_DIR")).join(name).join(find(name).file)
}

fn find(name: &str) -> &'static Double {
    let found = DOUBLES.iter().find(|double| double.name == name);
    found.unwrap_or_else(|| panic!("no double is called {name}"))
}

/// The doubles and the environment that a subprocess gets.
#[derive(Default)]
#[must_use]
pub struct Doubles {
    preferred: Vec<&'static Double>,
    variables: Vec<(OsString, OsString)>,
    leaks_allowed: bool,
}

impl Doubles {
    /// The first double of each library.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses the double called `name` for its library.
    pub fn with(mut self, name: &str) -> Self {
        self.preferred.push(find(name));
        self
    }

    /// Sets a variable, over any that the harness sets.
    pub fn env(mut self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables
            .push((variable.into(), value.as_ref().into()));
        self
    }

    /// Lets objects outlive the test.
    pub fn allow_leaks(mut self) -> Self {
        self.leaks_allowed = true;
        self
    }

    /// A command that runs `program` on the doubles. Nothing checks it for misuse or leaks.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let mut chosen: Vec<&Double> = Vec::new();
        for double in self.preferred.iter().copied().chain(DOUBLES) {
            if chosen.iter().all(|other| other.file != double.file) {
                chosen.push(double);
            }
        }
        for double in chosen.iter().filter(|double| !double.variable.is_empty()) {
            command.env(double.variable, path(double.name));
        }
        let folders = (chosen.iter()).map(|double| Path::new(env!("OUT_DIR")).join(double.name));
        let inherited = env::var_os("LD_LIBRARY_PATH");
        let search = env::join_paths(folders.chain(inherited.iter().flat_map(env::split_paths)));
        command.env("LD_LIBRARY_PATH", search.expect("no folder has a colon"));
        // A winner stored by an earlier run would skip the tuning under test.
        command.env("TENSOR_OPS_CACHE", "off");
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Runs `test` in a subprocess. Call it on the test's own thread, as often as needed.
    ///
    /// The code before the call runs in both processes.
    #[track_caller]
    pub fn run(&self, test: impl FnOnce()) {
        thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });
        let call = CALLS.replace(CALLS.get() + 1).to_string();
        match env::var(CHILD) {
            Ok(wanted) if wanted == call => {
                test();
                assert_no_violations();
                assert!(
                    self.leaks_allowed || live().is_empty(),
                    "leaked: {:?}",
                    live()
                );
                process::exit(PASSED);
            }
            Ok(_) => {}
            Err(_) => {
                let current = thread::current();
                let name = current.name().expect("a test's thread has its name");
                let output = (self.this_program(&call))
                    .args([name, "--exact", "--nocapture", "--include-ignored"])
                    .output()
                    .expect("the test binary starts");
                print!("{}", String::from_utf8_lossy(&output.stdout));
                eprint!("{}", String::from_utf8_lossy(&output.stderr));
                let status = output.status;
                assert!(
                    status.code() == Some(PASSED),
                    "the subprocess failed: {status}"
                );
            }
        }
    }

    /// Replaces this process with itself on the doubles, unless it is on them. For a benchmark's `main`.
    pub fn enter(&self) {
        if env::var_os(CHILD).is_none() {
            let error = self
                .this_program("main")
                .args(env::args_os().skip(1))
                .exec();
            panic!("cannot start again on the doubles: {error}");
        }
    }

    fn this_program(&self, call: &str) -> Command {
        let mut command = self.command(env::current_exe().expect("the program has a path"));
        command.env(CHILD, call);
        command
    }
}
