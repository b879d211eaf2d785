//! Finds tasks whose indices differ only by a shift, for spmv.cu. Nothing here touches a device.
//!
//! A matrix from a regular grid has few such motifs, whatever its values. They stay in the cache,
//! and a product reads from memory only the values and the vectors.

use foldhash::HashMap;

use super::schedule::Task;
use crate::ir::pattern::{Pattern, with_csr};

/// The most indices in all motifs. More would take the cache from the vector.
const MOST_INDICES: usize = 1 << 20;

/// How many times fewer indices the motifs must have than the matrix.
const LEAST_SAVING: usize = 4;

pub(super) struct Motifs {
    pub(super) count: usize,
    /// For each task, where its motif starts after these pairs, and its first column. Then the motifs:
    /// the columns less the first, and the offsets of the rows less the first.
    pub(super) table: Vec<i64>,
}

impl Motifs {
    /// Gives `None`, and soon, if too few tasks are alike.
    pub(super) fn find(pattern: &Pattern, tasks: &[Task]) -> Option<Self> {
        let most = MOST_INDICES.min(pattern.len() / LEAST_SAVING);
        let (mut table, mut motifs, mut motif) = (Vec::new(), Vec::new(), Vec::new());
        let mut known = HashMap::<Vec<i64>, i64>::default();
        table.try_reserve_exact(2 * tasks.len() + most).ok()?;
        for &[row, rows, entry, entries] in tasks {
            motif.clear();
            let first = with_csr!(pattern, offsets, columns => {
                let columns = &columns[entry as usize..][..entries as usize];
                let first = columns.first().map_or(0, wide);
                motif.extend(columns.iter().map(|column| wide(column) - first));
                if rows > 1 {
                    let offsets = &offsets[row as usize..][..=rows as usize];
                    motif.extend(offsets.iter().map(|offset| wide(offset) - entry));
                }
                first
            });
            let start = match known.get(&motif) {
                Some(&start) => start,
                None if motifs.len() + motif.len() > most => return None,
                None => {
                    let start = motifs.len() as i64;
                    motifs.extend_from_slice(&motif);
                    known.insert(motif.clone(), start);
                    start
                }
            };
            table.extend([start, first]);
        }
        table.append(&mut motifs);
        let count = known.len();
        Some(Self { count, table })
    }
}

fn wide(index: &(impl Into<i64> + Copy)) -> i64 {
    (*index).into()
}
