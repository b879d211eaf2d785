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
const SOURCE: &str = "__global__ void run(float* x) { *x += 1; }";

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

/// A warm-up that the driver's cache answers leaves exit handlers for the next compile to register.
#[test]
#[ignore = "needs a GPU"]
fn gpu_background_compiles_bypass_the_drivers_cache() {
    const OWN_NAME: &str = "gpu_background_compiles_bypass_the_drivers_cache";
    let compiler = Compiler::load().unwrap();
    if env::var(DELAY).is_ok() {
        compiler.compile(SOURCE, &[], &[], (8, 0)).unwrap();
        return;
    }
    let stores = |test: &str| {
        let cache = tempfile::tempdir().unwrap();
        let output = Command::new(env::current_exe().unwrap())
            .args([test, "--ignored"])
            .env(DELAY, "1000")
            .env("CUDA_CACHE_PATH", cache.path())
            .env_remove("CUDA_CACHE_DISABLE")
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        // Its entries are in folders, beside an index.
        let mut entries = fs::read_dir(cache.path()).unwrap();
        entries.any(|entry| entry.unwrap().path().is_dir())
    };
    let has_cache = compiler.version() >= (12, 9);
    assert_eq!([NAME, OWN_NAME].map(stores), [false, has_cache]);
}

#[test]
#[ignore = "needs cargo xtask sdk"]
fn sdk_only_a_compile_whose_signal_is_set_is_cancelled() {
    let (compiler, signals) = (
        Compiler::load().unwrap(),
        [OnceLock::from(()), OnceLock::new()],
    );
    let compile = |signal| compiler.compile_cancellable(SOURCE, &[], &[], (8, 0), signal);
    let [cancelled, other] = signals.each_ref().map(compile);
    assert!(cancelled.unwrap_err().to_string().contains("CANCELLED"));
    assert!(!other.unwrap().as_bytes().is_empty());
}
