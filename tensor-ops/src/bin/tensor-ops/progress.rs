//! Shows how an iterative method is getting on.

use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::note;

/// Without a terminal, progress is a line after each such wait.
const BETWEEN_LINES: Duration = Duration::from_secs(5);

/// A callback for a solver. Its spinner goes when it is dropped.
pub(crate) fn of_iterations() -> Result<impl FnMut(usize, f64)> {
    let style = ProgressStyle::with_template("{spinner} {msg}")?;
    let spinner = ProgressBar::new_spinner()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    let mut last_line = Instant::now();
    Ok(move |iterations, residual| {
        let line = || format!("iteration {iterations}, relative residual {residual:.3e}");
        if !spinner.is_hidden() {
            spinner.set_message(line());
        } else if last_line.elapsed() >= BETWEEN_LINES {
            note(line());
            last_line = Instant::now();
        }
    })
}
