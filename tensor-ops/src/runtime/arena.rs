//! Places a program's temporaries in one allocation, reusing the space of those that are dead.
//!
//! Space passes to a temporary only if the schedule puts every earlier use of it before that
//! temporary's first step, so reuse adds no dependency and is safe across streams.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::schedule::Schedule;
use crate::backend::ALIGNMENT;
use crate::ir::{Buffer, Phase, Program, Step};

/// The gaps of a stream that are looked at before another stream's, or new space, is taken.
const TRIES: usize = 16;

pub(super) struct Arena {
    /// Where each temporary starts: a multiple of [`ALIGNMENT`].
    pub(super) offsets: Vec<usize>,
    /// A multiple of [`ALIGNMENT`].
    pub(super) bytes: usize,
}

/// Slots that have used some space. Every other use precedes one of them.
#[derive(Clone, Default)]
struct Uses(SmallVec<[usize; 2]>);

impl Uses {
    fn add(&mut self, slot: usize, schedule: &Schedule) {
        if !self
            .0
            .iter()
            .any(|&other| other == slot || schedule.precedes(slot, other))
        {
            self.0.retain(|other| !schedule.precedes(*other, slot));
            self.0.push(slot);
        }
    }
}

/// The free space that one stream used last.
#[derive(Clone, Default)]
struct Gaps {
    /// From each start to the size and the uses.
    by_start: BTreeMap<usize, (usize, Uses)>,
    /// `(size, start)`.
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn remove(&mut self, start: usize) -> Option<(usize, Uses)> {
        let (size, uses) = self.by_start.remove(&start)?;
        self.by_size.remove(&(size, start));
        Some((size, uses))
    }

    fn ending_at(&self, end: usize) -> Option<usize> {
        let (&start, (size, _)) = self.by_start.range(..end).next_back()?;
        (start + size == end).then_some(start)
    }

    fn insert(&mut self, start: usize, mut size: usize, mut uses: Uses, schedule: &Schedule) {
        let before = self.ending_at(start);
        for neighbour in before.into_iter().chain([start + size]) {
            if let Some((more, others)) = self.remove(neighbour) {
                size += more;
                others
                    .0
                    .into_iter()
                    .for_each(|slot| uses.add(slot, schedule));
            }
        }
        let start = before.unwrap_or(start);
        self.by_size.insert((size, start));
        self.by_start.insert(start, (size, uses));
    }

    fn usable(&self, start: usize, slot: usize, schedule: &Schedule) -> bool {
        let uses = &self.by_start[&start].1.0;
        uses.iter().all(|&earlier| schedule.precedes(earlier, slot))
    }

    /// The start of the smallest gap that holds `size` bytes for `slot`.
    fn take(&mut self, size: usize, slot: usize, schedule: &Schedule) -> Option<usize> {
        let mut fitting = self.by_size.range((size, 0)..).take(TRIES);
        let &(_, start) = fitting.find(|&&(_, start)| self.usable(start, slot, schedule))?;
        let (whole, uses) = self.remove(start)?;
        if whole > size {
            self.insert(start + size, whole - size, uses, schedule);
        }
        Some(start)
    }

    /// The start of a gap at the arena's `end`, which can grow.
    fn take_last(&mut self, end: usize, slot: usize, schedule: &Schedule) -> Option<usize> {
        let start = self
            .ending_at(end)
            .filter(|&start| self.usable(start, slot, schedule))?;
        self.remove(start).map(|_| start)
    }
}

fn temporaries(step: &Step) -> impl Iterator<Item = usize> {
    step.accesses().filter_map(|access| match access.buffer {
        Buffer::Temporary(index) => Some(index),
        Buffer::Input(_) | Buffer::Output(_) => None,
    })
}

impl Arena {
    /// Gives `None` if the total overflows. A temporary's first step writes it.
    pub(super) fn plan(program: &Program, schedule: &Schedule) -> Option<Self> {
        let count = program.temporaries.len();
        let steps = || {
            schedule
                .slots
                .iter()
                .map(|slot| &program.steps[slot.step])
                .enumerate()
        };
        let (mut first, mut last) = (vec![None; count], vec![None; count]);
        for (slot, step) in steps() {
            for index in temporaries(step) {
                let made_once = *first[index].get_or_insert(step.phase) == Phase::Once;
                // What is made once and read by every run never dies.
                last[index] = (!made_once || step.phase == Phase::Once).then_some(slot);
            }
        }

        let size = |index: usize| {
            program.temporaries[index]
                .max(1)
                .checked_next_multiple_of(ALIGNMENT)
        };
        let (mut offsets, mut uses) = (vec![None; count], vec![Uses::default(); count]);
        let (mut gaps, mut bytes) = (vec![Gaps::default(); schedule.streams], 0);
        for (slot, step) in steps() {
            let stream = schedule.slots[slot].stream;
            for index in temporaries(step) {
                uses[index].add(slot, schedule);
                if offsets[index].is_some() {
                    continue;
                }
                let size = size(index)?;
                let mut own_first = (stream..gaps.len()).chain(0..stream);
                let start = own_first
                    .find_map(|other| gaps[other].take(size, slot, schedule))
                    .or_else(|| {
                        gaps.iter_mut()
                            .find_map(|gaps| gaps.take_last(bytes, slot, schedule))
                    })
                    .unwrap_or(bytes);
                bytes = bytes.max(start.checked_add(size)?);
                offsets[index] = Some(start);
            }
            for index in temporaries(step) {
                if last[index].take_if(|last| *last == slot).is_some() {
                    let uses = std::mem::take(&mut uses[index]);
                    gaps[stream].insert(offsets[index]?, size(index)?, uses, schedule);
                }
            }
        }
        Some(Self {
            offsets: offsets.into_iter().map(Option::unwrap_or_default).collect(),
            bytes,
        })
    }
}
