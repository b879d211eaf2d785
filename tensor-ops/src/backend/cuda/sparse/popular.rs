//! Finds the columns that hold most of a matrix's entries, for spmv.cu. Nothing here touches a device.

use std::cmp::Reverse;

use crate::Result;
use crate::base::host_memory::host_zeros;
use crate::ir::pattern::{Pattern, with_csr};

/// Below this many entries, filling shared memory takes longer than it saves.
const LEAST_ENTRIES: usize = 1 << 20;

/// Among this many entries, a column that is worth keeping comes up more than once.
const SAMPLES: usize = 1 << 15;

/// Whether a good part of the entries lie in a few columns, as in a graph with a power law.
pub(super) fn is_crowded(pattern: &Pattern) -> bool {
    if pattern.len() < LEAST_ENTRIES {
        return false;
    }
    let positions = (0..pattern.len()).step_by((pattern.len() / SAMPLES) | 1);
    let mut columns: Vec<usize> = positions.map(|at| pattern.columns().at(at)).collect();
    let sampled = columns.len();
    columns.sort_unstable();
    columns.dedup();
    10 * columns.len() < 9 * sampled
}

/// The indices that follow the tasks: the `count` fullest columns, and then each entry's column, or
/// the complement of its place in that list. A matrix with fewer columns pads the list with zeros.
pub(super) fn table(pattern: &Pattern, count: usize) -> Result<impl Iterator<Item = i64>> {
    let mut names = host_zeros::<i64>(pattern.shape()[1])?;
    with_csr!(pattern, _offsets, columns => {
        columns.iter().for_each(|&column| names[column as usize] += 1);
    });
    let mut list = host_zeros::<usize>(names.len())?;
    list.iter_mut()
        .zip(0..)
        .for_each(|(to, column)| *to = column);
    if count < list.len() {
        list.select_nth_unstable_by_key(count, |&column| Reverse(names[column]));
        list.truncate(count);
        list.sort_unstable();
    }
    names
        .iter_mut()
        .zip(0..)
        .for_each(|(name, column)| *name = column);
    list.iter()
        .zip(0_i64..)
        .for_each(|(&column, place)| names[column] = !place);
    list.resize(count, 0);
    let entries = pattern.columns().iter().map(move |column| names[column]);
    Ok(list.into_iter().map(|column| column as i64).chain(entries))
}
