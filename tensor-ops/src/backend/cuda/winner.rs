//! Keeps what tuning found in the cache folder, for later processes.

use std::fmt::Debug;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::compile::KERNEL_TEXT;
use super::store::Key;
use crate::backend::{Effort, PlanOptions};
use crate::{Error, Result, Route};

#[derive(Serialize, Deserialize)]
struct Winner<Choice> {
    choice: Choice,
    budget: Duration,
}

/// The plan of a stored winner that was tuned for long enough, or else of a new one if tuning is
/// asked for. Gives `None` if there is neither, or no room to tune.
pub(super) fn recall_or_tune<Choice: Serialize + DeserializeOwned, P>(
    shared: &Shared,
    problem: &dyn Debug,
    options: &PlanOptions<'_>,
    build: impl FnOnce(&Choice) -> Option<P>,
    tune: impl FnOnce(Duration) -> Result<Option<(Choice, P)>>,
) -> Result<Option<P>> {
    let (store, key) = (
        &shared.kernels.builder.store,
        key(shared, problem, options.route),
    );
    let stored = store
        .read(&key)
        .and_then(|bytes| serde_json::from_slice::<Winner<Choice>>(&bytes).ok())
        .filter(
            |winner| !matches!(options.effort, Effort::Tuned { budget } if budget > winner.budget),
        )
        .and_then(|winner| build(&winner.choice));
    let (None, Effort::Tuned { budget }) = (&stored, options.effort) else {
        return Ok(stored);
    };
    match tune(budget) {
        Ok(Some((choice, plan))) => {
            if let Ok(bytes) = serde_json::to_vec(&Winner { choice, budget }) {
                store.write(&key, &bytes);
            }
            Ok(Some(plan))
        }
        Err(error @ Error::OutOfMemory { .. }) => {
            tracing::warn!(%error, "no room to tune");
            Ok(None)
        }
        outcome => outcome.map(|_| None),
    }
}

/// A winner holds for one problem, card, and version of everything that competed.
fn key(shared: &Shared, problem: &dyn Debug, route: Route) -> Key {
    let card = shared.handle.device().properties();
    let versions = (
        shared.handle.version(),
        shared
            .kernels
            .compiler()
            .ok()
            .map(|compiler| compiler.version()),
        cuda_safe::driver_version().ok(),
    );
    let setting = format!(
        "{:?}",
        (
            &card.name,
            card.multiprocessors,
            card.compute_capability,
            versions,
            route
        )
    );
    Key::of([
        "winner",
        env!("CARGO_PKG_VERSION"),
        &KERNEL_TEXT.to_string(),
        &setting,
        &format!("{problem:?}"),
    ])
}
