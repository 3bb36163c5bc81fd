//! The one cache.
//!
//! A key names immutable things (segment ids, a plan fragment), so a write invalidates nothing and
//! nothing expires by age. Entries leave only to keep within the byte bound, or when queries need
//! the memory. Decoded columns have a pool of their own, so that one large scan cannot push out a
//! dashboard's results, nor the indexes that spare it most of its reading.

use std::any::Any;
use std::cmp::Reverse;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::physical_expr_common::physical_expr::{DynEq, DynHash};
use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use itertools::Itertools;
use moka::policy::EvictionPolicy;

use crate::error::{Error, Result};

/// What an entry costs besides its value: its key and moka's bookkeeping.
const ENTRY_OVERHEAD: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheKind {
    /// A decoded column of one segment.
    Column,
    /// An index into a segment: its footer, zone map, key groups or seams.
    Index,
    /// Aggregate states of one slice.
    Slice,
    /// The merged states of several slices.
    Run,
    /// A statement's whole answer.
    Answer,
}

impl CacheKind {
    const ALL: [Self; 5] = [Self::Column, Self::Index, Self::Slice, Self::Run, Self::Answer];

    fn name(self) -> &'static str {
        ["column", "index", "slice", "run", "answer"][self as usize]
    }
}

/// Everything that a value depends on. Keys are compared whole, never by hash alone.
pub trait CacheKey: Hash + Eq + Send + Sync + 'static {
    type Value: Send + Sync + 'static;
    const KIND: CacheKind;

    fn bytes(&self, value: &Self::Value) -> usize;
}

/// A row of `skein.cache`.
pub struct CacheUsage {
    pub kind: &'static str,
    pub entries: u64,
    pub bytes: u64,
    pub hits: u64,
    pub misses: u64,
}

pub struct Cache {
    data: Pool,
    results: Pool,
    hits: [AtomicU64; CacheKind::ALL.len()],
    misses: [AtomicU64; CacheKind::ALL.len()],
    max_result_bytes: usize,
    /// A logical clock that ticks at each use of an entry.
    clock: AtomicU64,
}

type Pool = moka::future::Cache<AnyKey, Arc<CacheEntry>>;

impl Cache {
    pub fn new(bytes: u64) -> Arc<Self> {
        let pool = |bytes| {
            let weigher = |_: &AnyKey, entry: &Arc<CacheEntry>| {
                u32::try_from(entry.bytes).unwrap_or(u32::MAX)
            };
            // TinyLFU would turn away the newest slices and columns, which are asked for next.
            let policy = EvictionPolicy::lru();
            Pool::builder().max_capacity(bytes).weigher(weigher).eviction_policy(policy).build()
        };
        let results = bytes / 4;
        Arc::new(Self {
            data: pool(bytes - results),
            results: pool(results),
            hits: Default::default(),
            misses: Default::default(),
            max_result_bytes: (results / 8).min(256 << 20) as usize,
            clock: AtomicU64::new(0),
        })
    }

    /// The size in bytes above which a result is passed on without being stored.
    pub fn max_result_bytes(&self) -> usize {
        self.max_result_bytes
    }

    /// The value for `key`. Of concurrent callers only one computes it, and a failure is not kept.
    pub fn get_or_compute<'a, K: CacheKey>(
        &'a self,
        key: K,
        compute: impl Future<Output = Result<K::Value>> + Send + 'a,
    ) -> impl Future<Output = Result<Arc<K::Value>>> {
        let key = Arc::new(key);
        let any_key = AnyKey(key.clone());
        // moka's future holds many copies of the one that it is given, and entries are computed
        // from other entries. Unboxed, a slice's future would take megabytes.
        let compute = compute.map_ok(move |value| CacheEntry::new(&*key, Arc::new(value))).boxed();
        self.entry(any_key, K::KIND, compute).map_ok(|entry| self.value::<K>(&entry))
    }

    async fn entry(
        &self,
        key: AnyKey,
        kind: CacheKind,
        compute: BoxFuture<'_, Result<Arc<CacheEntry>>>,
    ) -> Result<Arc<CacheEntry>> {
        enum Unstored {
            TooLarge(Arc<CacheEntry>),
            Failed(Error),
        }

        let (pool, mut compute, mut computed) = (self.pool(kind), compute, false);
        let found = pool
            .try_get_with(key, async {
                computed = true;
                let entry = compute.as_mut().await.map_err(Unstored::Failed)?;
                if self.admits(&entry) { Ok(entry) } else { Err(Unstored::TooLarge(entry)) }
            })
            .await;
        self.count(kind, !computed);
        if computed {
            // Otherwise moka applies the bound some time later.
            pool.run_pending_tasks().await;
        }
        match found.as_ref().map_err(Arc::as_ref) {
            Ok(entry) | Err(Unstored::TooLarge(entry)) => Ok(entry.clone()),
            // A slice's key has its conditions in no order. Another role's query may have tried
            // them in an order that fails on, and quotes, a row that this one may not see.
            Err(Unstored::Failed(_)) if kind == CacheKind::Slice && !computed => compute.await,
            Err(Unstored::Failed(error)) => Err(error.clone()),
        }
    }

    /// The value for `key`, if there is one and it is `usable`.
    pub async fn get<K: CacheKey>(
        &self,
        key: K,
        usable: impl FnOnce(&K::Value) -> bool,
    ) -> Option<Arc<K::Value>> {
        let entry = self.pool(K::KIND).get(&AnyKey(Arc::new(key))).await;
        let value = entry.map(|entry| self.value::<K>(&entry)).filter(|value| usable(value));
        self.count(K::KIND, value.is_some());
        value
    }

    /// Whether `key` is cached. Asking does not count as a use of the entry.
    pub fn has<K: CacheKey>(&self, key: K) -> bool {
        self.pool(K::KIND).contains_key(&AnyKey(Arc::new(key)))
    }

    pub async fn insert<K: CacheKey>(&self, key: K, value: Arc<K::Value>) {
        let (entry, pool) = (CacheEntry::new(&key, value), self.pool(K::KIND));
        if self.admits(&entry) {
            self.touch(&entry);
            pool.insert(AnyKey(Arc::new(key)), entry).await;
            pool.run_pending_tasks().await;
        }
    }

    pub fn bytes(&self) -> usize {
        (self.data.weighted_size() + self.results.weighted_size()) as usize
    }

    /// Evicts down to `bytes`. Results save more work for their size than columns, so they may keep
    /// up to half.
    pub async fn shrink_to(&self, bytes: usize) {
        let results = (self.results.weighted_size() as usize).min(bytes / 2);
        let now = self.clock.load(Ordering::Relaxed);
        trim(&self.data, bytes - results, now).await;
        // A column that has arrived meanwhile must not take the results' share.
        let left = bytes.saturating_sub(self.data.weighted_size() as usize);
        trim(&self.results, left.max(results), now).await;
    }

    pub fn usage(&self) -> Vec<CacheUsage> {
        let mut usage = CacheKind::ALL.map(|kind| CacheUsage {
            kind: kind.name(),
            entries: 0,
            bytes: 0,
            hits: self.hits[kind as usize].load(Ordering::Relaxed),
            misses: self.misses[kind as usize].load(Ordering::Relaxed),
        });
        for (_, entry) in self.data.iter().chain(&self.results) {
            usage[entry.kind as usize].entries += 1;
            usage[entry.kind as usize].bytes += entry.bytes as u64;
        }
        usage.into()
    }

    fn pool(&self, kind: CacheKind) -> &Pool {
        match kind {
            CacheKind::Column => &self.data,
            CacheKind::Index | CacheKind::Slice | CacheKind::Run | CacheKind::Answer => {
                &self.results
            }
        }
    }

    fn value<K: CacheKey>(&self, entry: &CacheEntry) -> Arc<K::Value> {
        self.touch(entry);
        entry.value.clone().downcast().expect("equal keys have one type, and so one type of value")
    }

    fn touch(&self, entry: &CacheEntry) {
        entry.last_used.store(self.clock.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    fn admits(&self, entry: &CacheEntry) -> bool {
        matches!(entry.kind, CacheKind::Column | CacheKind::Index)
            || entry.bytes <= self.max_result_bytes
    }

    fn count(&self, kind: CacheKind, hit: bool) {
        let counters = if hit { &self.hits } else { &self.misses };
        counters[kind as usize].fetch_add(1, Ordering::Relaxed);
    }
}

/// Evicts a pool down to `bytes`, since moka's own bound cannot be changed. The entries with the
/// largest product of size and idle time go first: by age alone, one ad hoc query's states would
/// push out every dashboard panel's.
async fn trim(pool: &Pool, bytes: usize, now: u64) {
    let mut excess = (pool.weighted_size() as usize).saturating_sub(bytes);
    if excess > 0 {
        let waste = |(key, entry): (_, Arc<CacheEntry>)| {
            let age = now.saturating_sub(entry.last_used.load(Ordering::Relaxed));
            (Reverse(age.saturating_mul(entry.bytes as u64)), entry.bytes, key)
        };
        for (_, bytes, key) in pool.iter().map(waste).sorted_by_key(|(waste, ..)| *waste) {
            pool.invalidate(&*key).await;
            excess = excess.saturating_sub(bytes);
            if excess == 0 {
                break;
            }
        }
    }
    pool.run_pending_tasks().await;
}

struct CacheEntry {
    kind: CacheKind,
    bytes: usize,
    last_used: AtomicU64,
    value: Arc<dyn Any + Send + Sync>,
}

impl CacheEntry {
    fn new<K: CacheKey>(key: &K, value: Arc<K::Value>) -> Arc<Self> {
        let bytes = ENTRY_OVERHEAD + key.bytes(&value);
        Arc::new(Self { kind: K::KIND, bytes, last_used: AtomicU64::new(u64::MAX), value })
    }
}

/// A key of any type, so that each layer can define its own.
struct AnyKey(Arc<dyn DynKey>);

trait DynKey: Any + DynEq + DynHash + Send + Sync {}

impl<K: CacheKey> DynKey for K {}

impl PartialEq for AnyKey {
    fn eq(&self, other: &Self) -> bool {
        (*self.0).dyn_eq(&*other.0 as &dyn Any)
    }
}

impl Eq for AnyKey {}

impl Hash for AnyKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (*self.0).dyn_hash(state);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::try_join_all;

    use super::*;
    use crate::error::error;

    /// The key of a result of this many bytes.
    #[derive(PartialEq, Eq, Hash)]
    struct SizedKey(usize);

    impl CacheKey for SizedKey {
        type Value = usize;
        const KIND: CacheKind = CacheKind::Slice;

        fn bytes(&self, _: &usize) -> usize {
            self.0
        }
    }

    fn slices(cache: &Cache) -> CacheUsage {
        cache.usage().swap_remove(CacheKind::Slice as usize)
    }

    #[tokio::test]
    async fn concurrent_identical_work_is_done_once() {
        let cache = Cache::new(1 << 20);
        let ask = |caller| {
            cache.get_or_compute(SizedKey(10), async move {
                tokio::task::yield_now().await;
                Ok(caller)
            })
        };
        let answers = try_join_all((0..8).map(ask)).await.unwrap();
        assert!(answers.iter().all(|answer| **answer == 0));
        assert_eq!((slices(&cache).misses, slices(&cache).hits), (1, 7));
    }

    #[tokio::test]
    async fn results_keep_within_their_share_of_the_bound() {
        let cache = Cache::new(1 << 20);
        for bytes in 10_000..10_200 {
            cache.get_or_compute(SizedKey(bytes), async { Ok(bytes) }).await.unwrap();
            assert!(slices(&cache).bytes <= 1 << 18);
        }
        assert!(cache.get(SizedKey(10_199), |_| true).await.is_some());
    }

    #[tokio::test]
    async fn a_large_result_gives_way_before_small_older_ones() {
        let cache = Cache::new(1 << 20);
        for bytes in [10, 11, 12, 30_000] {
            cache.get_or_compute(SizedKey(bytes), async { Ok(bytes) }).await.unwrap();
        }
        cache.shrink_to(31_000).await;
        assert_eq!(
            [10, 11, 12, 30_000].map(|bytes| cache.has(SizedKey(bytes))),
            [true, true, true, false]
        );
    }

    #[tokio::test]
    async fn neither_failures_nor_oversized_results_are_kept() {
        let cache = Cache::new(1 << 20);
        let failed =
            cache.get_or_compute(SizedKey(1), async { Err(error!(IoError, "unreadable")) });
        assert_eq!(failed.await.unwrap_err().message, "unreadable");
        assert_eq!(*cache.get_or_compute(SizedKey(1 << 17), async { Ok(7) }).await.unwrap(), 7);
        assert_eq!(slices(&cache).entries, 0);
    }
}
