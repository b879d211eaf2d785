//! Finds the dependencies that data gives: read after write, write after read, write after write.

use std::collections::HashMap;
use std::hash::Hash;

/// Who has used each buffer since it was last written. A buffer counts as a whole.
#[derive(Clone, Debug)]
pub(crate) struct Hazards<B>(HashMap<B, Users>);

#[derive(Clone, Debug, Default)]
struct Users {
    writer: Option<usize>,
    readers: Vec<usize>,
}

impl<B> Default for Hazards<B> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<B: Hash + Eq> Hazards<B> {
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
        earlier.retain(|&other| other != user);
        earlier.sort_unstable();
        earlier.dedup();
        earlier
    }
}
