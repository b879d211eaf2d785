//! A process that exits while NVRTC compiles in the background.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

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
