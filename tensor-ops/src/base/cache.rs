//! A cache of prepared work, bounded by the bytes that its entries hold.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::Result;

/// Counters of a plan cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStatistics {
    /// Calls that found their plan.
    pub hits: u64,
    /// Calls that had to plan.
    pub misses: u64,
    /// Plans that were dropped to make room.
    pub evictions: u64,
    /// Plans that it holds now.
    pub entries: usize,
    /// An estimate of the host memory that those take.
    pub bytes: usize,
}

/// Values written out in full, so that looking one up neither allocates nor trusts a hash.
///
/// `Hash` gives unequal values of a type byte strings of which neither begins the other.
#[derive(Default)]
pub(crate) struct CacheKey(pub(crate) SmallVec<[u8; 1024]>);

impl CacheKey {
    pub(crate) fn push(&mut self, value: impl Hash) {
        value.hash(self);
    }
}

impl Hasher for CacheKey {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared by its bytes")
    }
}

/// Evicts the entries used longest ago, but never the latest. An entry in use survives its eviction.
pub(crate) struct Cache<K, V> {
    state: Mutex<CacheState<K, V>>,
    most_bytes: usize,
}

struct CacheState<K, V> {
    entries: LruCache<K, (Arc<V>, usize)>,
    counts: CacheStatistics,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    pub(crate) fn new(most_bytes: usize) -> Self {
        let (entries, counts) = (LruCache::unbounded(), CacheStatistics::default());
        let state = Mutex::new(CacheState { entries, counts });
        Self { state, most_bytes }
    }

    /// On a miss, `make` gives the entry and its bytes. It runs without the lock, and if two threads
    /// make one entry at once, both get the first.
    pub(crate) fn get_or_insert<Q>(
        &self,
        key: &Q,
        make: impl FnOnce() -> Result<(V, usize)>,
    ) -> Result<Arc<V>>
    where
        Q: Hash + Eq + ToOwned<Owned = K> + ?Sized,
        K: Borrow<Q>,
    {
        {
            let CacheState { entries, counts } = &mut *self.state.lock();
            if let Some((found, _)) = entries.get(key) {
                counts.hits += 1;
                return Ok(Arc::clone(found));
            }
            counts.misses += 1;
        }
        // A plan's destructor may wait for the device, so these are dropped after the lock is.
        let (made, mut evicted) = (make().map(|(made, bytes)| (Arc::new(made), bytes))?, vec![]);
        let CacheState { entries, counts } = &mut *self.state.lock();
        let (kept, _) = entries.get_or_insert_ref(key, || {
            counts.bytes += made.1;
            made.clone()
        });
        let kept = Arc::clone(kept);
        while counts.bytes > self.most_bytes && entries.len() > 1 {
            let (key, (entry, bytes)) = entries.pop_lru().expect("there are entries");
            (counts.bytes, counts.evictions) = (counts.bytes - bytes, counts.evictions + 1);
            evicted.push((key, entry));
        }
        counts.entries = entries.len();
        Ok(kept)
    }

    pub(crate) fn statistics(&self) -> CacheStatistics {
        self.state.lock().counts
    }
}

#[test]
fn the_oldest_entries_go_until_the_bytes_fit() {
    let cache = Cache::<u8, ()>::new(100);
    let held = [(0, 40), (1, 40), (0, 40), (2, 50), (0, 1), (3, 500)].map(|(key, bytes)| {
        cache.get_or_insert(&key, || Ok(((), bytes))).unwrap();
        cache.statistics().bytes
    });
    assert_eq!(held, [40, 80, 80, 90, 90, 500]);
    assert_eq!(cache.statistics().evictions, 3);
}
