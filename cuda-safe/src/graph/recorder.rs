//! What a capture notes about the work that it is given.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::{ReentrantMutex, ReentrantMutexGuard};

use crate::memory::{Access, Allocation, Region};
use crate::timeline::Resource;
use crate::{Error, Result};

/// The part of one allocation that a graph touches. Once the capture has ended, each list is sorted
/// and has gaps between its ranges.
pub(super) struct Footprint {
    pub(super) allocation: Arc<Allocation>,
    pub(super) read: Vec<Range<usize>>,
    pub(super) written: Vec<Range<usize>>,
    /// Whether its buffer was dropped before the capture ended, to leave it to the graph.
    pub(super) private: bool,
}

impl Footprint {
    pub(super) fn access(&self) -> Access {
        if self.written.is_empty() {
            Access::Read
        } else {
            Access::Write
        }
    }
}

/// All that a graph refers to, each keyed by its address on the host.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) footprints: HashMap<usize, Footprint>,
    pub(super) resources: HashMap<usize, Arc<dyn Resource>>,
}

/// Holds notes from the start of a capture to its end.
#[derive(Default)]
pub(crate) struct Recorder(ReentrantMutex<RefCell<Option<Notes>>>);

/// Keeps a capture from ending while one operation is enqueued.
pub(crate) struct Recording<'a>(ReentrantMutexGuard<'a, RefCell<Option<Notes>>>);

impl Recorder {
    pub(super) fn start(&self) {
        self.0.lock().replace(Some(Notes::default()));
    }

    /// Refuses further work, and gives the notes.
    pub(super) fn stop(&self) -> Notes {
        let mut notes = self.0.lock().take().unwrap_or_default();
        for footprint in notes.footprints.values_mut() {
            footprint.private = Arc::strong_count(&footprint.allocation) == 1;
            for ranges in [&mut footprint.read, &mut footprint.written] {
                ranges.sort_unstable_by_key(|range| range.start);
                ranges.dedup_by(|next, kept| {
                    let touches = next.start <= kept.end;
                    if touches {
                        kept.end = kept.end.max(next.end);
                    }
                    touches
                });
            }
        }
        notes
    }

    pub(crate) fn resume(&self) -> Result<Recording<'_>> {
        let recording = Recording(self.0.lock());
        recording.require_open()?;
        Ok(recording)
    }
}

impl Recording<'_> {
    /// The lock is re-entrant, so a guard on the capturing thread itself can outlast the capture.
    pub(crate) fn require_open(&self) -> Result<()> {
        if self.0.borrow().is_none() {
            return Err(Error::NotCapturable(
                "work given to a capture's stream after the capture has ended",
            ));
        }
        Ok(())
    }

    pub(crate) fn touch(&self, region: Region<'_>, access: Access) -> Result<()> {
        self.require_open()?;
        if region.allocation.is_borrowed() {
            return Err(Error::NotCapturable("memory borrowed from a caller"));
        }
        if let Some(notes) = &mut *self.0.borrow_mut() {
            let footprint = (notes
                .footprints
                .entry(Arc::as_ptr(region.allocation).addr()))
            .or_insert_with(|| Footprint {
                allocation: Arc::clone(region.allocation),
                read: Vec::new(),
                written: Vec::new(),
                private: false,
            });
            let ranges = match access {
                Access::Read => &mut footprint.read,
                Access::Write => &mut footprint.written,
            };
            if region.bytes > 0 {
                ranges.push(region.offset..region.offset + region.bytes);
            }
        }
        Ok(())
    }

    pub(crate) fn hold(&self, resource: Arc<dyn Resource>) {
        if let Some(notes) = &mut *self.0.borrow_mut() {
            notes
                .resources
                .entry(Arc::as_ptr(&resource).addr())
                .or_insert(resource);
        }
    }
}
