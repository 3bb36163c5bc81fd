//! Computes a fragment's states for some or all of its keys, a partition at a time.
//!
//! A partition has rows of every segment, so what is needed of all segments is held at once. It is
//! reserved even where the cache shares it, since evicting it would free nothing. If it does not
//! fit, half of the keys are put off to a later pass over the segments.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::{self, StreamExt, TryStreamExt};
use hashbrown::HashMap;
use itertools::Itertools;
use skein_base::admission::{admit, cores};
use skein_base::error::{Result, error};
use skein_catalog::{ColumnDef, Segment, SegmentId};
use skein_storage::columnar::{
    Column, Frame, HashRange, IncrementalAggregation, KeyedRows, LookupTable, Partitioner,
    Positions, Selection,
};
use skein_storage::scan::{KeyedSegment, ScanColumn, TimeRange};

use super::on_all_cores;
use super::version::{Change, Version};
use crate::splice::compiled::CompiledFragment;
use crate::splice::input::Part;
use crate::splice::pipeline::LookupSource;
use crate::splice::states::{States, StatesStream};

/// No pass is given less than this share of the keys, which may be one key with many rows.
const MIN_PASS_SHARE: f64 = 1.0 / 64.0;

/// Larger partitions fall out of the processor's caches, and smaller ones repeat more groups.
const MAX_PARTITION_ROWS: usize = 1 << 18;

/// A task merges the states of its partitions, which is cheap while they still have codes.
const PARTITIONS_PER_TASK: usize = 16;
const MIN_TASK_ROWS: usize = 1 << 15;

pub(super) enum KeySubset {
    All,
    /// For each input's position and segment, the entries of its index. No other segment has any.
    Listed(Arc<HashMap<(usize, SegmentId), Positions>>),
}

pub(super) struct Computation {
    pub(super) compiled: Arc<CompiledFragment>,
    /// If there is one, the states are its own and not the fragment's.
    pub(super) incremental: Option<Arc<IncrementalAggregation>>,
    pub(super) version: Arc<Version>,
    /// Only keys with these hashes count.
    pub(super) hashes: HashRange,
    pub(super) keys: KeySubset,
}

/// What is needed of a segment's rows.
#[derive(Clone, Copy, PartialEq)]
enum Needed {
    Keys,
    Columns,
}

impl Computation {
    pub(super) fn states(self: Arc<Self>, pool: Arc<dyn MemoryPool>) -> StatesStream {
        let hashes = self.hashes;
        let pass = move |mut pending: Vec<HashRange>| {
            let this = self.clone();
            let reserved = MemoryConsumer::new("rows by key").with_can_spill(true).register(&pool);
            async move {
                let Some(range) = pending.pop() else { return Ok(None) };
                Result::<_>::Ok(Some((this.pass(range, &mut pending, reserved).await?, pending)))
            }
        };
        stream::try_unfold(vec![hashes], pass).try_flatten().boxed()
    }

    /// The states of the keys in `range`, or in a part of it. The other parts go to `put_off`.
    async fn pass(
        self: Arc<Self>,
        mut range: HashRange,
        put_off: &mut Vec<HashRange>,
        reserved: MemoryReservation,
    ) -> Result<StatesStream> {
        let memory = self.compiled.fragment.main().source.reader.memory();
        let segments = self.version.segments().filter(|(input, segment)| match &self.keys {
            KeySubset::All => true,
            KeySubset::Listed(entries) => entries.contains_key(&(*input, segment.id)),
        });
        let (this, whole) = (self.clone(), range);
        let mut loaded = on_all_cores(segments.collect(), move |(input, segment)| {
            let this = this.clone();
            async move {
                let times = this.version.inputs[input].range;
                Ok((input, this.read(input, &segment, times, whole, Needed::Columns).await?))
            }
        })
        .boxed();
        let (mut parts, mut bytes) = (Vec::new(), 0);
        while let Some((input, part)) = loaded.try_next().await? {
            bytes += parts.push_mut((input, part.within(range)?)).1.bytes();
            while bytes > memory.room(&reserved) && range.share() > MIN_PASS_SHARE {
                let mut halves = range.split(2);
                range = halves.next().unwrap_or(range);
                put_off.extend(halves);
                for (_, part) in &mut parts {
                    *part = part.within(range)?;
                }
                bytes = parts.iter().map(|(_, part)| part.bytes()).sum();
            }
            reserved.resize(bytes);
        }

        let rows: usize = parts.iter().map(|(_, part)| part.frame.len).sum();
        let max_rows = MAX_PARTITION_ROWS.min(memory.limit() / cores() / 1000);
        let rounds = rows.div_ceil(cores() * max_rows * PARTITIONS_PER_TASK);
        let tasks = (cores() * rounds).min(rows / MIN_TASK_ROWS).max(1);
        let partitions = rows.div_ceil(tasks * max_rows).max(1);
        let mut parts = parts.into_iter().filter(|(_, part)| part.frame.len > 0).into_group_map();
        let mut partitioner = Partitioner::default();
        for input in self.partitioned_inputs() {
            let schema = &self.compiled.pipeline(input).input.output;
            let key = schema.index_of(&self.key(input)?.name)?;
            partitioner.add(parts.remove(&input).unwrap_or_default(), schema, key)?;
        }
        let partitioner = Arc::new(partitioner);
        let compute = move |range: HashRange| {
            let _held_with_partitioner = &reserved;
            self.clone().states_of(partitioner.clone(), range.split(partitions).collect())
        };
        Ok(on_all_cores(range.split(tasks).collect(), compute).boxed())
    }

    async fn states_of(
        self: Arc<Self>,
        partitioner: Arc<Partitioner>,
        ranges: Vec<HashRange>,
    ) -> Result<Arc<States>> {
        let (aggregation, schema) = match &self.incremental {
            Some(incremental) => (&incremental.aggregation, &incremental.states),
            None => (&self.compiled.aggregation, &self.compiled.states),
        };
        let mut states = Vec::new();
        for range in ranges {
            let frames = self.partitioned_inputs().zip(partitioner.partition(range)?).collect();
            let partition = Partition { compiled: &self.compiled, frames };
            let rows = Selection::all(partition.frames[&0].clone());
            let rows = self.compiled.main.run(rows, false, &partition).await?;
            states.extend(aggregation.states(&rows, schema).await?);
        }
        let states = aggregation.merge_by_codes(states).await?.into_iter().map(Frame::into_batch);
        Ok(Arc::new(States::new(states.collect::<Result<Vec<_>>>()?)))
    }

    /// The hashes of the keys that have rows in a change.
    pub(super) async fn hashes_of(self: Arc<Self>, change: Change) -> Result<Vec<u32>> {
        let rows =
            self.read(change.input, &change.segment, change.range, self.hashes, Needed::Keys);
        Ok(rows.await?.index.hashes().to_vec())
    }

    /// Waits for admission if the segment is yet to be indexed.
    pub(super) async fn open<'a>(
        &'a self,
        input: usize,
        segment: &'a Segment,
    ) -> Result<KeyedSegment<'a>> {
        let keyed =
            self.compiled.fragment.inputs[input].source.reader.by_key(segment, self.key(input)?);
        if !keyed.has_cached_index() {
            admit(segment.rows as usize).await;
        }
        Ok(keyed)
    }

    /// The rows of a segment that are in both ranges, have one of the keys and pass the conditions.
    async fn read(
        &self,
        input: usize,
        segment: &Segment,
        times: TimeRange,
        hashes: HashRange,
        needed: Needed,
    ) -> Result<KeyedRows> {
        let (pipeline, key) = (self.compiled.pipeline(input), self.key(input)?);
        let (compiled, keyed) = (&pipeline.input, self.open(input, segment).await?);
        let whole = keyed.index().await?;
        let in_range = whole.entries_in(hashes);
        let entries = match &self.keys {
            KeySubset::All => Positions::Range(in_range),
            KeySubset::Listed(entries) => {
                let listed = entries[&(input, segment.id)].iter();
                Positions::List(
                    listed.filter(|&entry| in_range.contains(&(entry as usize))).collect(),
                )
            }
        };
        let (index, rows) = whole.select(&entries)?;

        let key_column = ScanColumn::from(key.clone());
        let part = Part { segment, range: times, thresholds: &self.version.thresholds };
        let mut recipe = compiled.recipe(part, |column, is_tested| match is_tested {
            true if *column == key_column => Some(index.column()),
            true => None,
            false => (*column == key_column || needed == Needed::Keys).then(Column::blank),
        })?;
        let times = times.relative_to(compiled.input.extent(segment));
        let time = TimeRange::column(compiled.input.def()).filter(|_| times != TimeRange::ALL);
        let time = time.map(|time| recipe.read(&time.clone().into()));
        let reads = keyed.columns(&recipe.reads).await?;
        let reads: Vec<_> = reads.iter().map(|column| column.select(&rows)).try_collect()?;

        let mut selection = Selection::all(compiled.frame(recipe, &reads, rows.len()));
        if let Some(is_live) = keyed.live_rows().await? {
            let is_live = is_live.take(&rows)?;
            let live = is_live.as_boolean().values().set_indices_u32();
            selection.chunks = Positions::List(live.collect()).split();
        }
        if let Some(time) = time {
            let within = |rows: &Positions| {
                rows.filter(&reads[time].is_between(rows, times.start, times.end))
            };
            selection.chunks = Positions::coalesce(selection.chunks.iter().map(within));
        }
        let Selection { mut frame, chunks } = compiled.filter(segment, selection).await?;
        frame.columns[frame.schema.index_of(&key.name)?] = Column::blank();
        let passing = Positions::concat(&chunks);
        let rows = KeyedRows { index: index.retain(&passing)?, frame: frame.select(&passing)? };
        Ok(if pipeline.ignores_repeats { rows.without_repeats() } else { rows })
    }

    fn key(&self, input: usize) -> Result<&ColumnDef> {
        let key = self.compiled.fragment.inputs[input].key.as_ref();
        key.ok_or_else(|| error!(InternalError, "an input has no key"))
    }

    fn partitioned_inputs(&self) -> impl Iterator<Item = usize> {
        self.compiled.fragment.inputs.iter().positions(|input| input.key.is_some())
    }
}

/// The rows of one partition, by the position of their input.
struct Partition<'a> {
    compiled: &'a CompiledFragment,
    frames: HashMap<usize, Frame>,
}

impl LookupSource for Partition<'_> {
    fn lookup(&self, input: usize) -> BoxFuture<'_, Result<Arc<LookupTable>>> {
        let Some(frame) = self.frames.get(&input) else { return self.compiled.lookup(input) };
        let table = self.compiled.right_side(input).table(Selection::all(frame.clone()), self);
        async { table.await.map(Arc::new) }.boxed()
    }
}
