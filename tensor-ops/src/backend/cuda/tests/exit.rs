//! A process that exits while NVRTC compiles in the background.

use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cuda_safe::Compiler;

use super::problems;
use crate::backend::cuda::generate::Card;
use crate::backend::cuda::{background, compile, swap};
use crate::{DType, Precision};

const NAME: &str = "sdk_a_process_exits_cleanly_during_a_background_compile";
/// Set in the child: the milliseconds after which it exits.
const DELAY: &str = "EXIT_AFTER";

#[test]
#[ignore = "needs cargo xtask sdk"]
fn sdk_a_process_exits_cleanly_during_a_background_compile() {
    if let Ok(delay) = env::var(DELAY) {
        let problem = problems::packed("ac,cb->ab", &[64, 32, 16], DType::F64, Precision::Full);
        let (_, recipe) = swap::recipe(&problem, &Card::example((9, 0), 1)).unwrap();
        assert!(background::submit(move || {
            let (compiler, source) = (Compiler::load().unwrap(), &recipe.launches[0].source);
            while compile::compile(compiler, source, (9, 0)).is_ok() {}
            eprintln!("cancelled");
        }));
        let delay: u64 = delay.parse().unwrap();
        thread::sleep(Duration::from_millis(delay));
        // Either this thread exits, or the main one does after it has ended.
        if delay % 2 == 1 {
            std::process::exit(0);
        }
        return;
    }
    let mut cancelled = false;
    for delay in [0, 1, 40, 81, 120, 161, 400, 1001] {
        let (start, mut child) = (Instant::now(), Command::new(env::current_exe().unwrap()));
        let child = child
            .args([NAME, "--ignored", "--nocapture"])
            .env(DELAY, delay.to_string());
        let output = child.output().unwrap();
        assert!(output.status.success(), "after {delay} ms: {output:?}");
        assert!(start.elapsed() < Duration::from_secs(20));
        cancelled |= output.stderr.starts_with(b"cancelled");
    }
    assert!(cancelled, "no child was compiling when it exited");
}

/// Whatever a cancelled compile stored there, later processes would read.
#[test]
#[ignore = "needs a GPU"]
fn gpu_a_cancellable_compile_stores_nothing_in_the_drivers_cache() {
    const NAME: &str = "gpu_a_cancellable_compile_stores_nothing_in_the_drivers_cache";
    const SOURCE: &str = "__global__ void run(float* x) { *x += 1; }";
    let compiler = Compiler::load().unwrap();
    match env::var("CANCELLABLE").as_deref() {
        Ok("true") => {
            let cancel = OnceLock::new();
            let compile = || compiler.compile_cancellable(SOURCE, &[], &[], (8, 0), &cancel);
            compile().unwrap();
            cancel.set(()).unwrap();
            assert_eq!(compile().is_err(), compiler.version() >= (12, 8));
        }
        Ok(_) => drop(compiler.compile(SOURCE, &[], &[], (8, 0)).unwrap()),
        Err(_) => {
            let stores = |cancellable: bool| {
                let cache = tempfile::tempdir().unwrap();
                let output = Command::new(env::current_exe().unwrap())
                    .args([NAME, "--ignored"])
                    .env("CANCELLABLE", cancellable.to_string())
                    .env("CUDA_CACHE_PATH", cache.path())
                    .env_remove("CUDA_CACHE_DISABLE")
                    .output()
                    .unwrap();
                assert!(output.status.success(), "{output:?}");
                // Its entries are in folders, beside an index.
                let mut entries = fs::read_dir(cache.path()).unwrap();
                entries.any(|entry| entry.unwrap().path().is_dir())
            };
            assert_eq!(
                [true, false].map(stores),
                [false, compiler.version() >= (12, 9)]
            );
        }
    }
}
