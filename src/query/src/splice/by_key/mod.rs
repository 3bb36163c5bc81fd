//! Computes a fragment whose steps all keep to one key, such as a visitor or a session.
//!
//! The fragment's states are then a sum over the keys, each of which depends on its own rows alone.
//! From scratch, the rows are partitioned by key (`partitions`). The states are cached with the
//! segments and ranges that they were computed for (`version`). For other segments and ranges, only
//! the keys that have gained or lost a row are computed, once as they were and once as they are:
//!
//! ```text
//! new states = old states - states(changed keys, old version) + states(changed keys, new version)
//! ```
//!
//! So a moving range and new rows both cost the keys that they touch. A cached result is always compared
//! with the query's own segments and range, and so cannot be stale. Whenever an update is not
//! possible or not worth it, all is computed again.

mod partitions;
mod version;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_plan::metrics::Count;
use futures::future::try_join;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use itertools::Itertools;
use skein_base::admission::{admit, cores};
use skein_base::cache::{Cache, CacheKey, CacheKind};
use skein_base::error::{Result, error};
use skein_base::exec::Leaf;
use skein_functions::state_negation;
use skein_storage::columnar::{CHUNK_ROWS, HashRange, IncrementalAggregation, Measure, Positions};

use super::compiled::CompiledFragment;
use super::key::FragmentKey;
use super::states::{Merged, States, StatesStream, batch_stream, batches_of};
use partitions::{Computation, KeySubset};
use version::{Change, Version};

/// How many results of one fragment are kept, for panels that differ only in their ranges.
const MAX_KEPT_RESULTS: usize = 4;

/// An update is tried if no more than this part of the rows have come or gone, and is made if their
/// keys have no more than that part of all rows. It computes those twice.
const MAX_CHANGED_SHARE: f64 = 1.0 / 8.0;
const MAX_RECOMPUTED_SHARE: f64 = 1.0 / 3.0;

/// The leaf behind `SpliceByKeyExec`: yields the partial aggregate states of a fragment.
pub(super) struct SpliceByKey {
    pub(super) compiled: Arc<CompiledFragment>,
    /// The hashes of the keys that this leaf computes. Each worker has a range of them.
    hashes: HashRange,
    partitions: usize,
    /// `None` if the states are not cached, or cannot be updated.
    incremental: Option<Arc<IncrementalAggregation>>,
    rows_computed: Count,
    rows_updated: Count,
}

/// The states of a fragment for one version of its rows.
struct KeptResult {
    version: Arc<Version>,
    states: Arc<States>,
}

#[derive(PartialEq, Eq, Hash)]
struct ResultsKey(FragmentKey, HashRange);

impl CacheKey for ResultsKey {
    /// The latest first.
    type Value = Vec<Arc<KeptResult>>;
    const KIND: CacheKind = CacheKind::Run;

    fn bytes(&self, results: &Self::Value) -> usize {
        self.0.bytes() + results.iter().map(|result| result.bytes()).sum::<usize>()
    }
}

impl KeptResult {
    fn bytes(&self) -> usize {
        self.version.bytes() + self.states.bytes()
    }
}

impl SpliceByKey {
    pub(super) fn new(
        compiled: Arc<CompiledFragment>,
        hashes: HashRange,
        partitions: usize,
    ) -> Result<Self> {
        let rows = &compiled.main.schema;
        let negation = |Measure { function, .. }: &Measure| {
            state_negation(function.fun(), &function.expressions().first()?.data_type(rows).ok()?)
        };
        let incremental =
            IncrementalAggregation::of(&compiled.aggregation, rows, &compiled.states, negation)?;
        let incremental = incremental.filter(|_| compiled.key.is_some()).map(Arc::new);
        let (rows_computed, rows_updated) = Default::default();
        Ok(Self { compiled, hashes, partitions, incremental, rows_computed, rows_updated })
    }

    fn cache(&self) -> &Cache {
        &self.compiled.fragment.main().source.reader.cache
    }

    async fn states(self: Arc<Self>, pool: Arc<dyn MemoryPool>) -> Result<StatesStream> {
        let version = Arc::new(Version::of(&self.compiled.fragment));
        let Some((key, incremental)) = self.compiled.key.as_ref().zip(self.incremental.as_deref())
        else {
            return Ok(self.compute(&version, pool).await);
        };
        let kept = self.cache().get(ResultsKey(key.clone(), self.hashes), |_| true).await;
        let mut kept = kept.as_deref().cloned().unwrap_or_default();
        let nearest = self.nearest(&kept, &version).map(|(at, changes)| (kept.remove(at), changes));
        let updated = match nearest {
            // An error may be of the old rows alone, whose files need not be there any more. Any other
            // comes again below.
            Some((old, changes)) => {
                self.update(incremental, &old, &version, changes, &pool).await.ok().flatten()
            }
            None => None,
        };
        let merged = match updated {
            Some(states) => Merged::Whole(states),
            None => self.merged(incremental, self.compute(&version, pool).await).await?,
        };
        if let Some(states) = merged.whole() {
            kept.insert(0, Arc::new(KeptResult { version, states }));
            kept.truncate(MAX_KEPT_RESULTS);
            while kept.len() > 1
                && ResultsKey(key.clone(), self.hashes).bytes(&kept)
                    > self.cache().max_result_bytes() / 2
            {
                kept.pop();
            }
            self.cache().insert(ResultsKey(key.clone(), self.hashes), Arc::new(kept)).await;
        }
        Ok(merged.into_stream())
    }

    /// The states of all keys.
    async fn compute(&self, version: &Arc<Version>, pool: Arc<dyn MemoryPool>) -> StatesStream {
        let rows = (self.total_rows() as f64 * self.hashes.share()) as usize;
        admit(rows).await;
        self.rows_computed.add(rows);
        self.computation(version, KeySubset::All).states(pool)
    }

    fn computation(&self, version: &Arc<Version>, keys: KeySubset) -> Arc<Computation> {
        let (compiled, incremental) = (self.compiled.clone(), self.incremental.clone());
        Arc::new(Computation {
            compiled,
            incremental,
            version: version.clone(),
            hashes: self.hashes,
            keys,
        })
    }

    fn total_rows(&self) -> usize {
        self.compiled
            .fragment
            .inputs
            .iter()
            .filter(|input| input.key.is_some())
            .map(|input| input.rows())
            .sum()
    }

    /// Whether `rows` are at most a `share` of all, or so few that it does not matter.
    fn is_within(&self, rows: usize, share: f64) -> bool {
        rows <= CHUNK_ROWS || rows as f64 <= self.total_rows() as f64 * share
    }

    /// The position of the result that is cheapest to update to `version`, and what has changed since.
    fn nearest(&self, kept: &[Arc<KeptResult>], version: &Version) -> Option<(usize, Vec<Change>)> {
        let fragment = &self.compiled.fragment;
        let changes =
            kept.iter().map(|old| version.changes_since(&old.version, fragment)).enumerate();
        let rows =
            |changes: &[Change]| changes.iter().map(|change| change.rows(fragment)).sum::<usize>();
        let nearest = changes
            .filter_map(|(at, changes)| Some((at, changes?)))
            .min_by_key(|(_, own)| rows(own));
        nearest.filter(|(_, changes)| self.is_within(rows(changes), MAX_CHANGED_SHARE))
    }

    /// The `old` states brought up to `version`, if that is possible and worth it.
    async fn update(
        &self,
        incremental: &IncrementalAggregation,
        old: &KeptResult,
        version: &Arc<Version>,
        changes: Vec<Change>,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<Option<Arc<States>>> {
        let all = self.computation(version, KeySubset::All);
        let hashes = on_all_cores(changes, move |change| all.clone().hashes_of(change));
        let mut hashes: Vec<u32> = hashes.try_concat().await?;
        hashes.sort_unstable();
        hashes.dedup();
        if hashes.is_empty() {
            return Ok(Some(old.states.clone()));
        }

        let segments = version.segments().chain(old.version.segments());
        let segments = segments.unique_by(|(input, segment)| (*input, segment.id)).collect_vec();
        let (all, hashes) = (self.computation(version, KeySubset::All), Arc::new(hashes));
        let found = on_all_cores(segments, move |(input, segment)| {
            let (all, hashes) = (all.clone(), hashes.clone());
            async move {
                let index = all.open(input, &segment).await?.index().await?;
                let entries = index.find(&hashes);
                Ok(((input, segment.id), index.count_rows(&entries), entries))
            }
        });
        let (mut entries, mut rows) = (HashMap::new(), 0);
        for (segment, own_rows, own) in found.try_collect::<Vec<_>>().await? {
            rows += own_rows;
            if own_rows > 0 {
                entries.insert(segment, Positions::List(own));
            }
        }
        if !self.is_within(rows, MAX_RECOMPUTED_SHARE * self.hashes.share()) {
            return Ok(None);
        }

        admit(2 * rows).await;
        let entries = Arc::new(entries);
        let states_of = |version| {
            let keys = KeySubset::Listed(entries.clone());
            let states = self.computation(version, keys).states(pool.clone());
            async { SpawnedTask::spawn(states.try_collect::<Vec<_>>()).await? }
        };
        let (added, removed) = try_join(states_of(version), states_of(&old.version)).await?;
        let batches = |states: &[Arc<States>]| batches_of(states, &incremental.states);
        let (old, added, removed) =
            (batches(std::slice::from_ref(&old.states))?, batches(&added)?, batches(&removed)?);
        let updated = incremental.update(&old, &added, &removed).await?;
        self.rows_updated.add(rows);
        Ok(updated.map(|states| Arc::new(States::new([states]))))
    }

    async fn merged(
        &self,
        incremental: &IncrementalAggregation,
        states: StatesStream,
    ) -> Result<Merged> {
        let merge = |states: Vec<Arc<States>>| async move {
            let merged =
                incremental.update(&[], &batches_of(&states, &incremental.states)?, &[]).await?;
            Ok(States::new(
                [merged.ok_or_else(|| error!(InternalError, "states were not merged"))?],
            ))
        };
        Merged::of(states, self.cache().max_result_bytes(), merge).await
    }
}

/// The results of `work` on each item, in order.
fn on_all_cores<T, U: Send + 'static, F: Future<Output = Result<U>> + Send + 'static>(
    items: Vec<T>,
    work: impl Fn(T) -> F,
) -> impl Stream<Item = Result<U>> {
    let spawn = move |item| {
        let task = SpawnedTask::spawn(work(item));
        async { task.await? }
    };
    stream::iter(items).map(spawn).buffered(2 * cores())
}

impl Leaf for SpliceByKey {
    const NAME: &str = "SpliceByKeyExec";

    fn schema(&self) -> SchemaRef {
        self.compiled.states.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn rows(&self) -> usize {
        self.total_rows().min(CHUNK_ROWS)
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        vec![
            ("rows_computed", self.rows_computed.clone()),
            ("rows_updated", self.rows_updated.clone()),
        ]
    }

    fn read(
        self: Arc<Self>,
        partition: usize,
        context: &TaskContext,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (schema, pool) = (self.schema(), context.memory_pool().clone());
        if partition == 0 {
            batch_stream(self.states(pool), schema)
        } else {
            stream::empty().boxed()
        }
    }
}

impl fmt::Display for SpliceByKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.compiled.fmt(f)
    }
}
