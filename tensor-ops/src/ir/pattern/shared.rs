//! Finds the living pattern that equals a new one, so that their matrices share plans and device memory.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Csr;

/// By a fingerprint, and then by identity.
static LIVING: Mutex<BTreeMap<[u64; 2], Weak<Csr>>> = Mutex::new(BTreeMap::new());

impl Csr {
    /// It reads only a sample, so that a pattern which is like no other costs next to nothing.
    fn fingerprint(&self) -> u64 {
        let samples = [&self.offsets, &self.columns].map(|own| {
            Vec::from_iter(
                (0..own.len())
                    .step_by(own.len() / 256 + 1)
                    .map(|at| own.at(at)),
            )
        });
        foldhash::quality::FixedState::default().hash_one((self.shape, self.columns.len(), samples))
    }
}

pub(super) fn intern(csr: Csr) -> Arc<Csr> {
    let fingerprint = csr.fingerprint();
    // Dropping a pattern takes the lock, so these must outlive it.
    let (alike, mut living): (Vec<_>, _);
    living = LIVING.lock();
    alike = living
        .range([fingerprint, 0]..=[fingerprint, u64::MAX])
        .filter_map(|(_, own)| own.upgrade())
        .collect();
    let same = alike.iter().find(|own| {
        (own.shape, &own.offsets, &own.columns) == (csr.shape, &csr.offsets, &csr.columns)
    });
    if let Some(same) = same {
        return Arc::clone(same);
    }
    let csr = Arc::new(csr);
    living.insert([fingerprint, csr.identity], Arc::downgrade(&csr));
    csr
}

impl Drop for Csr {
    fn drop(&mut self) {
        let key = [self.fingerprint(), self.identity];
        LIVING.lock().remove(&key);
    }
}
