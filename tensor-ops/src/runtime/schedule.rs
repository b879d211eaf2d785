//! Orders a program's steps and spreads them over streams.
//!
//! This is list scheduling: of the steps whose dependencies are placed, the one with the highest
//! priority, and then the longest path to the end, goes to the stream where it can start first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ordered_float::OrderedFloat;
use smallvec::SmallVec;

use crate::backend::Backend;
use crate::ir::hazards::Hazards;
use crate::ir::{Buffer, Phase, Program};

/// The streams to use unless asked otherwise: as many as a card has queues by default.
pub(crate) const STREAMS: usize = 8;

/// The seconds that waiting for another stream adds.
const CROSSING: f64 = 1.5e-6;

/// A step with this many seconds of work fills the device. All such steps share the first stream,
/// where their large temporaries can reuse each other's memory.
const FILLS_THE_DEVICE: f64 = 20e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrangement {
    /// As listed, within each phase.
    InOrder,
    /// By priority and critical path, on up to this many streams, and at least one.
    Streams(usize),
}

/// One step's place.
pub(crate) struct Slot {
    /// The step's index in the program.
    pub(crate) step: usize,
    pub(crate) stream: usize,
    /// The earlier slots of its phase that it waits for. They imply all its dependencies.
    pub(crate) follows: SmallVec<[usize; 2]>,
    /// The predicted seconds at which it starts and ends.
    pub(crate) time: [f64; 2],
}

pub(crate) struct Schedule {
    /// In the order of launching.
    pub(crate) slots: Vec<Slot>,
    /// How many streams have work.
    pub(crate) streams: usize,
    /// The predicted time of a run.
    pub(crate) seconds: f64,
    /// For each slot and stream, one more than that stream's last slot that is known to be over
    /// when this one is.
    clocks: Vec<usize>,
    width: usize,
}

#[derive(Clone)]
struct Stream {
    last: Option<usize>,
    free_at: f64,
    clock: Vec<usize>,
}

fn join(clock: &mut [usize], other: &[usize]) {
    for (own, &other) in clock.iter_mut().zip(other) {
        *own = other.max(*own);
    }
}

fn dependencies(program: &Program) -> Vec<Vec<usize>> {
    let mut hazards = Hazards::default();
    let steps = program.steps.iter().enumerate();
    steps
        .map(|(index, step)| {
            let reads = step.inputs.iter().map(|access| access.buffer);
            let reads = reads.filter(|buffer| !matches!(buffer, Buffer::Input(_)));
            let writes = step.outputs.iter().map(|access| access.buffer);
            let mut earlier = hazards.add(index, reads, writes);
            earlier.extend(&step.after);
            earlier
        })
        .collect()
}

/// The steps in the order of launching.
fn prioritise(program: &Program, dependencies: &[Vec<usize>], seconds: &[f64]) -> Vec<usize> {
    let count = program.steps.len();
    let (mut followers, mut path) = (vec![SmallVec::<[usize; 2]>::new(); count], seconds.to_vec());
    for step in (0..count).rev() {
        for &earlier in &dependencies[step] {
            followers[earlier].push(step);
            path[earlier] = path[earlier].max(seconds[earlier] + path[step]);
        }
    }
    let rank = |index: usize| {
        let step = &program.steps[index];
        (
            Reverse(step.phase),
            step.priority,
            OrderedFloat(path[index]),
            Reverse(index),
        )
    };
    let mut missing: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> = (0..count)
        .filter(|&step| missing[step] == 0)
        .map(rank)
        .collect();
    let mut order = Vec::with_capacity(count);
    while let Some((.., Reverse(step))) = ready.pop() {
        order.push(step);
        for &follower in &followers[step] {
            missing[follower] -= 1;
            if missing[follower] == 0 {
                ready.push(rank(follower));
            }
        }
    }
    order
}

impl Schedule {
    pub(crate) fn new(program: &Program, backend: &Backend, arrangement: Arrangement) -> Self {
        let dependencies = dependencies(program);
        let launch = backend.launch_seconds();
        let steps = program.steps.iter();
        let seconds: Vec<f64> = steps.map(|step| backend.seconds(&step.problem)).collect();
        let (order, width) = match arrangement {
            Arrangement::InOrder => {
                let mut order: Vec<usize> = (0..seconds.len()).collect();
                order.sort_by_key(|&step| program.steps[step].phase);
                (order, 1)
            }
            Arrangement::Streams(most) => (
                prioritise(program, &dependencies, &seconds),
                most.clamp(1, backend.most_streams()),
            ),
        };

        let mut schedule = Self {
            slots: Vec::with_capacity(order.len()),
            streams: 0,
            seconds: 0.0,
            clocks: Vec::with_capacity(order.len() * width),
            width,
        };
        let mut slot_of = vec![0; order.len()];
        let mut past = Stream {
            last: None,
            free_at: 0.0,
            clock: vec![0; width],
        };
        for phase in order.chunk_by(|&a, &b| program.steps[a].phase == program.steps[b].phase) {
            let parallel = program.steps[phase[0]].phase == Phase::Replayed;
            let mut streams = vec![past.clone(); if parallel { width } else { 1 }];
            for &step in phase {
                slot_of[step] = schedule.slots.len();
                let earlier = dependencies[step].iter().map(|&step| slot_of[step]);
                let large = seconds[step] - launch >= FILLS_THE_DEVICE;
                let open = if large {
                    &mut streams[..1]
                } else {
                    &mut streams[..]
                };
                schedule.place(step, seconds[step], earlier.collect(), open);
            }
            for stream in &streams {
                join(&mut past.clock, &stream.clock);
                past.free_at = past.free_at.max(stream.free_at);
            }
        }
        // Streams hide the time of launching, but share the device's arithmetic and bandwidth.
        let work: f64 = seconds.iter().map(|seconds| seconds - launch).sum();
        schedule.seconds = past.free_at.max(work);
        schedule
    }

    fn place(
        &mut self,
        step: usize,
        seconds: f64,
        mut earlier: SmallVec<[usize; 4]>,
        streams: &mut [Stream],
    ) {
        let start_on = |index: usize| {
            let ends = earlier.iter().map(|&slot| {
                let slot = &self.slots[slot];
                slot.time[1] + if slot.stream == index { 0.0 } else { CROSSING }
            });
            (
                OrderedFloat(ends.fold(streams[index].free_at, f64::max)),
                index,
            )
        };
        let (OrderedFloat(start), index) =
            (0..streams.len()).map(start_on).min().unwrap_or_default();

        let (stream, here) = (&mut streams[index], self.slots.len());
        let mut follows: SmallVec<[usize; 2]> = stream.last.replace(here).into_iter().collect();
        earlier.sort_unstable();
        for &slot in earlier.iter().rev() {
            if stream.clock[self.slots[slot].stream] <= slot {
                follows.push(slot);
                join(&mut stream.clock, self.clock(slot));
            }
        }
        stream.clock[index] = here + 1;
        stream.free_at = start + seconds;
        self.clocks.extend(&stream.clock);
        self.streams = self.streams.max(index + 1);
        self.slots.push(Slot {
            step,
            stream: index,
            follows,
            time: [start, start + seconds],
        });
    }

    fn clock(&self, slot: usize) -> &[usize] {
        &self.clocks[slot * self.width..][..self.width]
    }

    /// Whether `earlier` is over before `later` starts, in every run.
    pub(super) fn precedes(&self, earlier: usize, later: usize) -> bool {
        earlier < later && earlier < self.clock(later)[self.slots[earlier].stream]
    }
}
