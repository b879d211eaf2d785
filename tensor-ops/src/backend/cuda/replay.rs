//! Captures a program as a CUDA graph with parallel branches, and decides when that pays.
//!
//! A graph is tied to its memory and host scalars. The first binding is captured at once, and any
//! other only when it comes back; until then its steps are launched one by one.

#![allow(unsafe_code, reason = "sets the dependencies of captured steps")]

use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_safe::{Graph, Loans, Stream, ViewId};

use super::CudaBackend;
use crate::Result;
use crate::backend::{self, Replayable, RunMemory};

/// How many bindings have a graph, and how many others are remembered.
const GRAPHS: usize = 4;
const CANDIDATES: usize = 8;

/// A graph that is replaced before this many launches was not worth capturing.
const WORTHWHILE: u64 = 64;

/// All that a graph freezes.
#[derive(Clone, Default, PartialEq)]
struct Binding {
    views: Vec<ViewId>,
    scalars: Vec<u64>,
}

struct Captured {
    binding: Binding,
    graph: Graph,
    launches: u64,
}

#[derive(Default)]
pub(crate) struct CudaGraphs {
    /// The latest first.
    graphs: Vec<Captured>,
    /// RunMemory without a graph, the latest first, and how often each has run.
    seen: Vec<(Binding, u64)>,
    /// The runs that a binding needs before it is captured.
    threshold: u64,
    /// Kept for its capacity.
    current: Binding,
}

impl Binding {
    /// Gives `None` for memory that cannot be captured.
    fn read(&mut self, work: &dyn Replayable, memory: &mut RunMemory<'_, '_>) -> Option<()> {
        let (inputs, outputs, parameters) = work.frozen();
        self.views.clear();
        self.views.push(memory.scratch.as_bytes().device().id()?);
        for &index in inputs {
            self.views.push((memory.inputs)(index).device().id()?);
        }
        for &index in outputs {
            self.views
                .push(memory.outputs[index].as_bytes().device().id()?);
        }
        self.scalars.clear();
        if parameters {
            self.scalars
                .extend(memory.parameters.iter().flat_map(|scalar| scalar.bits()));
        }
        Some(())
    }
}

impl CudaGraphs {
    pub(crate) fn launch(
        &mut self,
        backend: &CudaBackend,
        work: &dyn Replayable,
        memory: &mut RunMemory<'_, '_>,
    ) -> Result<bool> {
        if !backend.shared.replay.load(Ordering::Relaxed) {
            self.graphs.clear();
            return Ok(false);
        }
        // Within a caller's capture, the steps join that graph.
        if backend.stream.is_capturing() || self.current.read(work, memory).is_none() {
            return Ok(false);
        }
        match self
            .graphs
            .iter()
            .position(|known| known.binding == self.current)
        {
            Some(found) => self.graphs[..=found].rotate_right(1),
            None if self.is_due() && backend.stream.device().check_capture().is_ok() => {
                // Nothing has run yet, and a step that is at fault fails again when it is launched.
                if let Err(error) = self.capture(backend, work, memory) {
                    tracing::warn!(%error, "a capture failed, so the steps are launched one by one");
                    self.threshold = self.threshold.saturating_mul(2);
                    return Ok(false);
                }
            }
            None => return Ok(false),
        }

        let inputs = work
            .frozen()
            .0
            .iter()
            .map(|&index| (memory.inputs)(index).device());
        let outputs = memory
            .outputs
            .iter_mut()
            .map(|output| output.reborrow().device());
        let loans = inputs.fold(Loans::new(), Loans::read);
        let loans = outputs
            .fold(loans, Loans::write)
            .write(memory.scratch.reborrow().device());
        let captured = &mut self.graphs[0];
        captured.launches += 1;
        captured.graph.launch(&backend.stream, loans)?;
        Ok(true)
    }

    /// Counts a run of a binding that has no graph, and says whether it should get one.
    fn is_due(&mut self) -> bool {
        // A graph keeps its memory alive, so it must not outlast a tensor that has been dropped.
        self.graphs.retain(|known| !known.graph.owns_memory());
        let found = self
            .seen
            .iter()
            .position(|(binding, _)| *binding == self.current);
        let runs = found.map_or(0, |found| self.seen.remove(found).1);
        if runs >= self.threshold {
            self.threshold = self.threshold.max(1);
            return true;
        }
        self.seen.truncate(CANDIDATES - 1);
        self.seen.insert(0, (self.current.clone(), runs + 1));
        false
    }

    #[cold]
    fn capture(
        &mut self,
        backend: &CudaBackend,
        work: &dyn Replayable,
        memory: &mut RunMemory<'_, '_>,
    ) -> Result<()> {
        let record = |stream: &Stream| {
            let recording = backend::Backend::Cuda(CudaBackend {
                stream: stream.clone(),
                shared: Arc::clone(&backend.shared),
                own: Arc::clone(&backend.own),
            });
            let (first, mut ends) = (work.steps().start, Vec::new());
            for step in work.steps() {
                let earlier = work
                    .follows(step)
                    .iter()
                    .map(|earlier| &ends[earlier - first]);
                // SAFETY: `Replayable` promises that conflicting steps follow each other. Their
                // memory is borrowed as `RunMemory` shows, so no written buffer has another name.
                unsafe { stream.continue_after(earlier) }?;
                work.enqueue(step, &recording, memory)?;
                ends.push(stream.frontier()?);
            }
            Ok::<(), crate::Error>(())
        };
        let oldest = (self.graphs.len() == GRAPHS).then(|| self.graphs.remove(GRAPHS - 1));
        let graph = match oldest {
            None => Graph::capture(backend.stream.device(), record)?,
            Some(Captured {
                mut graph,
                launches,
                ..
            }) => {
                if launches < WORTHWHILE {
                    self.threshold = self.threshold.saturating_mul(2);
                }
                graph.recapture(record)?;
                graph
            }
        };
        self.graphs.insert(
            0,
            Captured {
                binding: self.current.clone(),
                graph,
                launches: 0,
            },
        );
        Ok(())
    }
}
