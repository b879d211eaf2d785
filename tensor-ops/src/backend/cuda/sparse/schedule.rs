//! Cuts a pattern into tasks of about equal work, one for each warp. Nothing here touches a device.

use crate::Result;
use crate::base::host_zeros;
use crate::ir::Pattern;

/// How many times its capacity a task may have if they are all in one row.
const LONGEST: usize = 4;

/// The most rows in a task, which bounds the work on rows that are nearly empty.
const MOST_ROWS: usize = 128;

/// A sweep takes some of each kind of task within this many.
const ROUND: usize = 128;

/// The four fields of `Task` in sparse.cuh.
pub(super) type Task = [i64; 4];

#[derive(Default)]
pub(super) struct TaskList {
    /// They cover every row and every entry once.
    pub(super) tasks: Vec<Task>,
    /// The rows that are cut into pieces, as long_rows.cu takes them.
    pub(super) long_rows: Vec<Task>,
    pub(super) pieces: usize,
}

impl TaskList {
    /// A task of several rows gets at most `capacity` entries.
    pub(super) fn new(pattern: &Pattern, capacity: usize) -> Self {
        let (rows, start) = (pattern.shape()[0], |row| pattern.offsets().at(row));
        let (mut schedule, mut row) = (Self::default(), 0);
        let task = |fields: [usize; 4]| fields.map(|field| field as i64);
        while row < rows {
            let entries = pattern.row(row);
            if entries.len() > LONGEST * capacity {
                let first_piece = schedule.pieces;
                for first in entries.clone().step_by(LONGEST * capacity) {
                    let len = (entries.end - first).min(LONGEST * capacity);
                    let mut piece = task([row, schedule.pieces, first, len]);
                    piece[1] = !piece[1];
                    schedule.tasks.push(piece);
                    schedule.pieces += 1;
                }
                let pieces = schedule.pieces - first_piece;
                schedule.long_rows.push(task([row, 1, first_piece, pieces]));
                row += 1;
                continue;
            }
            let fits = |count: &usize| start(row + count) - entries.start <= capacity;
            let counts = 2..=MOST_ROWS.min(rows - row);
            let mut count = counts.take_while(fits).last().unwrap_or(1);
            // A lane takes a row, so a few rows more than a multiple of 32 cost a whole round.
            if count > 32 && count % 32 <= 8 {
                count -= count % 32;
            }
            let len = start(row + count) - entries.start;
            schedule.tasks.push(task([row, count, entries.start, len]));
            row += count;
        }
        schedule
    }

    /// Puts the pieces of long rows in the order of their columns, so that those in flight find each other's
    /// dense rows in the cache. The other tasks, which wait for memory, are spread evenly among them.
    pub(super) fn sweep(&mut self, pattern: &Pattern) {
        let (mut pieces, others): (Vec<Task>, Vec<Task>) =
            self.tasks.iter().partition(|&&[_, rows, ..]| rows < 0);
        pieces.sort_by_cached_key(|&[.., first, len]| {
            pattern.columns().at((first + len / 2) as usize)
        });
        let rounds = self.tasks.len().div_ceil(ROUND);
        let share = |tasks: &[Task], round: usize| tasks.len() * round / rounds;
        self.tasks.clear();
        for round in 0..rounds {
            for tasks in [&pieces, &others] {
                self.tasks
                    .extend(&tasks[share(tasks, round)..share(tasks, round + 1)]);
            }
        }
    }
}

/// `count` numbers, such as the fields of tasks, as a kernel with indices of `index_size` bytes reads them.
pub(super) fn encode(
    numbers: impl Iterator<Item = i64>,
    count: usize,
    index_size: usize,
) -> Result<Vec<u8>> {
    let mut bytes = host_zeros(count * index_size)?;
    match index_size {
        4 => fill::<4>(&mut bytes, numbers),
        _ => fill::<8>(&mut bytes, numbers),
    }
    Ok(bytes)
}

fn fill<const SIZE: usize>(bytes: &mut [u8], numbers: impl Iterator<Item = i64>) {
    for (to, number) in bytes.chunks_exact_mut(SIZE).zip(numbers) {
        to.copy_from_slice(&number.to_le_bytes()[..SIZE]);
    }
}
