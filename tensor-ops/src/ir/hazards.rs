//! Finds the dependencies that data gives: read after write, write after read, write after write.

use std::collections::{BinaryHeap, HashMap};
use std::hash::Hash;

use smallvec::SmallVec;

use crate::base::distinct;

/// Who has used each buffer since it was last written. A buffer counts as a whole.
#[derive(Clone, Debug)]
pub(crate) struct Hazards<B>(HashMap<B, Users>);

#[derive(Clone, Debug, Default)]
struct Users {
    writer: Option<usize>,
    readers: Vec<usize>,
}

impl<B: Hash + Eq> Hazards<B> {
    pub(crate) fn new() -> Self {
        Self(HashMap::new())
    }

    /// Notes the next user, and gives the earlier ones that it must follow, sorted.
    pub(crate) fn add(
        &mut self,
        user: usize,
        reads: impl IntoIterator<Item = B>,
        writes: impl IntoIterator<Item = B>,
    ) -> Vec<usize> {
        let mut earlier = Vec::new();
        for buffer in reads {
            let users = self.0.entry(buffer).or_default();
            earlier.extend(users.writer);
            users.readers.push(user);
        }
        for buffer in writes {
            let users = self.0.entry(buffer).or_default();
            earlier.extend(users.writer.replace(user));
            earlier.append(&mut users.readers);
        }
        distinct(earlier.into_iter().filter(|&other| other != user))
    }
}

/// Puts each item after its `dependencies`, and otherwise the highest `rank` first. It leaves out
/// the items that wait for a cycle.
pub(crate) fn topological_order<R: Ord>(
    dependencies: &[Vec<usize>],
    rank: impl Fn(usize) -> R,
) -> Vec<usize> {
    let mut followers = vec![SmallVec::<[usize; 2]>::new(); dependencies.len()];
    for (item, own) in dependencies.iter().enumerate() {
        own.iter().for_each(|&other| followers[other].push(item));
    }
    let mut missing: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let free = (0..missing.len()).filter(|&item| missing[item] == 0);
    let mut ready: BinaryHeap<_> = free.map(|item| (rank(item), item)).collect();
    let mut order = Vec::with_capacity(missing.len());
    while let Some((_, item)) = ready.pop() {
        order.push(item);
        for &follower in &followers[item] {
            missing[follower] -= 1;
            ready.extend((missing[follower] == 0).then(|| (rank(follower), follower)));
        }
    }
    order
}
