//! The plan node that yields a fragment's states, from the cache where it can.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DFSchemaRef, Result as PlanResult};
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableScanBuilder};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::metrics::Count;
use futures::future::{self, FutureExt};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::admission::{admit, cores};
use skein_base::error::Result;
use skein_base::exec::{Leaf, LeafExec};
use skein_storage::columnar::{CHUNK_ROWS, HashRange, IndexedStates, is_exact_key};
use skein_storage::scan::TimeRange;
use tokio::sync::Mutex;

use super::by_key::SpliceByKey;
use super::compiled::CompiledFragment;
use super::key::{FragmentKey, IndexedRunKey, RunKey, SliceKey};
use super::seams::Seams;
use super::slice::{Granularity, Slice, SliceBoundary};
use super::state_store::StateStore;
use super::states::{Merged, States, StatesStream, batch_stream, batches_of};

/// A run with fewer groups is merged again in well under a millisecond.
pub(super) const MIN_PROBED_GROUPS: usize = 10_000;

/// Fewer rows take less time than it takes to wake another thread.
const MIN_SHARED_ROWS: usize = 1 << 15;
/// Few rows may yet be slow, and only a task's work can be shared among the cores and cancelled.
const MAX_UNSHARED_TIME: Duration = Duration::from_millis(2);

/// A logical node with this `schema` that yields the rows of a physical plan.
pub(super) fn embedded(
    plan: Arc<dyn ExecutionPlan>,
    schema: DFSchemaRef,
) -> PlanResult<LogicalPlan> {
    let source = provider_as_source(Arc::new(PhysicalPlanTable(plan)));
    let scan = TableScanBuilder::new("splice", source).build()?;
    Ok(LogicalPlan::TableScan(TableScan { projected_schema: schema, ..scan }))
}

/// A plan that yields the states of all the fragment's rows.
pub(super) fn states(
    compiled: &Arc<CompiledFragment>,
    state_store: Option<Arc<StateStore>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (compiled, partitions) = (compiled.clone(), compiled.partitions());
    Ok(match compiled.fragment.main().key {
        Some(_) => LeafExec::plan(SpliceByKey::new(compiled, HashRange::ALL, partitions)?),
        None => LeafExec::plan(Splice { state_store, ..Splice::new(compiled, None, partitions) }),
    })
}

/// A plan that merges `states` into the aggregate's final rows.
pub(super) fn merged(
    compiled: &CompiledFragment,
    states: Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let keys = compiled.states.fields().iter().take(compiled.aggregation.keys.len()).enumerate();
    let keys = keys
        .map(|(index, key)| (Arc::new(Column::new(key.name(), index)) as _, key.name().clone()));
    let functions =
        compiled.aggregation.measures.iter().map(|measure| measure.function.clone()).collect_vec();
    let no_filters = vec![None; functions.len()];
    let is_shuffled = compiled.partitions() > 1 && !compiled.aggregation.keys.is_empty();
    Ok(Arc::new(AggregateExec::try_new(
        if is_shuffled { AggregateMode::FinalPartitioned } else { AggregateMode::Final },
        PhysicalGroupBy::new_single(keys.collect()),
        functions,
        no_filters,
        states,
        compiled.main.schema.clone(),
    )?))
}

/// The leaf behind `SpliceExec`: yields the partial aggregate states of a fragment's slices.
pub(super) struct Splice {
    pub(super) compiled: Arc<CompiledFragment>,
    /// The slices of one worker task. `None` if this leaf computes the whole fragment.
    assigned: Option<Vec<Slice>>,
    partitions: usize,
    /// Where a slice that the cache lacks is sought before it is computed.
    pub(super) state_store: Option<Arc<StateStore>>,
    /// Lets one slice run at a time while memory is tight, since a slice holds its columns whole
    /// and reserves nothing.
    low_memory_lock: Mutex<()>,
    pub(super) cached: Count,
    computed: Count,
}

impl Splice {
    pub(super) fn new(
        compiled: Arc<CompiledFragment>,
        assigned: Option<Vec<Slice>>,
        partitions: usize,
    ) -> Self {
        let (state_store, low_memory_lock, cached, computed) = Default::default();
        Self { compiled, assigned, partitions, state_store, low_memory_lock, cached, computed }
    }

    /// The slices that this leaf yields. A segment is subdivided only if the results will be
    /// cached, and come from no state store. The `seams` are found here unless they are given.
    pub(super) async fn slices(&self, seams: Option<Arc<Seams>>) -> Result<Vec<Slice>> {
        let are_cached = self.compiled.key.is_some() && self.state_store.is_none();
        let granularity = if are_cached { self.compiled.granularity() } else { Granularity::Whole };
        match &self.assigned {
            Some(assigned) => Ok(assigned.clone()),
            None => self.compiled.fragment.slices(granularity, seams).await,
        }
    }

    async fn states(self: Arc<Self>) -> Result<StatesStream> {
        let slices = self.slices(None).await?;
        let Some(fragment_key) = self.compiled.key.clone() else {
            return match self.assigned {
                // A worker merges its slices, so that each group crosses the network once.
                Some(_) if slices.len() > 1 => self.merge(slices, None).await,
                _ => Ok(self.each_slice_states(slices)),
            };
        };

        let (run, others) = self.run_and_others(slices, &fragment_key);
        if run.is_empty() {
            return Ok(self.each_slice_states(others));
        }
        // The run gets a task of its own, so that the other slices are computed meanwhile.
        let (run, others) = (
            SpawnedTask::spawn(self.clone().run_states(run, fragment_key)),
            self.each_slice_states(others),
        );
        Ok(others.chain(stream::once(async { run.await? }).try_flatten()).boxed())
    }

    /// The slices that make the run, and the others. The last day stays out of the run: rows arrive
    /// there, and each arrival would change the key.
    pub(super) fn run_and_others(
        &self,
        slices: Vec<Slice>,
        key: &FragmentKey,
    ) -> (Vec<Slice>, Vec<Slice>) {
        let fragment = &self.compiled.fragment;
        let last_day = fragment.main().segments.last().map(|segment| segment.day);
        slices.into_iter().partition(|slice| {
            slice.range == TimeRange::ALL
                && slice.parts.iter().all(|(segment, _)| Some(segment.day) < last_day)
                && SliceKey::new(key, fragment, slice).is_aligned()
        })
    }

    pub(super) fn run_key(&self, run: &[Slice], key: &FragmentKey) -> RunKey {
        RunKey(run.iter().map(|slice| SliceKey::new(key, &self.compiled.fragment, slice)).collect())
    }

    /// The states of a run: slices that tend to be asked for together, merged once and cached as
    /// one.
    async fn run_states(
        self: Arc<Self>,
        slices: Vec<Slice>,
        fragment_key: FragmentKey,
    ) -> Result<StatesStream> {
        if slices.len() < 2 {
            return Ok(self.each_slice_states(slices));
        }
        let cache = &self.compiled.fragment.main().source.reader.cache;
        let key = self.run_key(&slices, &fragment_key);
        if let Some(merged) = cache.get(key.clone(), |_| true).await {
            self.cached.add(slices.len());
            return Ok(stream::iter([Ok(merged)]).boxed());
        }
        self.merge(slices, Some(key)).await
    }

    /// Merges the slices' states, and caches the result if there is a `key`.
    async fn merge(
        self: Arc<Self>,
        slices: Vec<Slice>,
        key: Option<RunKey>,
    ) -> Result<StatesStream> {
        let compiled = &*self.compiled;
        let merge = |states: Vec<Arc<States>>| async move {
            let batches = batches_of(&states, &compiled.states)?;
            Ok(match batches.is_empty() {
                true => States::default(),
                false => {
                    States::new([compiled.aggregation.merge(&compiled.states, &batches).await?])
                }
            })
        };
        let cache = &compiled.fragment.main().source.reader.cache;
        let merged =
            Merged::of(self.clone().each_slice_states(slices), cache.max_result_bytes(), merge)
                .await?;
        if let Some((key, states)) = key.zip(merged.whole()) {
            if let Some(indexed) = self.indexed(&states) {
                cache.insert(IndexedRunKey(key.clone()), Arc::new(indexed)).await;
            }
            cache.insert(key, states).await;
        }
        Ok(merged.into_stream())
    }

    /// A run's states as `probe` takes them, if it can and they are worth it.
    fn indexed(&self, run: &States) -> Option<IndexedStates> {
        let CompiledFragment { aggregation, states, fragment, .. } = &*self.compiled;
        let keys = &states.fields()[..aggregation.keys.len()];
        let is_probed = self.assigned.is_none()
            && self.state_store.is_none()
            && matches!(fragment.boundary, SliceBoundary::Anywhere)
            && keys.iter().all(|key| is_exact_key(key.data_type()))
            && aggregation.measures.iter().all(|own| own.function.groups_accumulator_supported());
        let run = IndexedStates::new(run.0.iter().exactly_one().ok()?.clone());
        (is_probed && run.groups() >= MIN_PROBED_GROUPS).then_some(run)
    }

    /// The slices' states in order, computed on every core.
    pub(super) fn each_slice_states(self: Arc<Self>, slices: Vec<Slice>) -> StatesStream {
        let cores_each = (cores() / slices.len().max(1)).max(1);
        let rows: usize = slices.iter().map(|slice| self.compiled.rows_read(slice)).sum();
        let is_quick = rows < MIN_SHARED_ROWS && self.compiled.fragment.ops.steps.is_empty();
        let began = Instant::now();
        let spawn = move |slice| {
            let is_quick = is_quick && began.elapsed() < MAX_UNSHARED_TIME;
            let mut states = self.clone().slice_states(slice, cores_each).boxed();
            // A slice that has to wait, as for its file, moves to a task even so.
            if is_quick && let Some(ready) = (&mut states).now_or_never() {
                return future::ready(ready).left_future();
            }
            let task = SpawnedTask::spawn(states);
            async { task.await? }.right_future()
        };
        // More than a task per core, or a core would idle while an early, large slice is awaited.
        stream::iter(slices).map(spawn).buffered(4 * cores()).boxed()
    }

    /// The states of one slice: from the cache, else from the state store, else computed.
    async fn slice_states(self: Arc<Self>, slice: Slice, cores: usize) -> Result<Arc<States>> {
        let source = &self.compiled.fragment.main().source;
        let key = self
            .compiled
            .key
            .as_ref()
            .map(|key| SliceKey::new(key, &self.compiled.fragment, &slice));
        let key = key.filter(|key| key.is_aligned() || !self.compiled.options.reads_clock);
        if self.state_store.is_none()
            && !key.clone().is_some_and(|key| source.reader.cache.has(key))
        {
            admit(self.compiled.rows_read(&slice)).await;
        }
        let _guard = if source.reader.memory().is_tight() {
            Some(self.low_memory_lock.lock().await)
        } else {
            None
        };
        let mut computed = false;
        let compute = async {
            if let Some(state_store) = &self.state_store
                && let Some(stored) = state_store.get(slice.segment()).await?
            {
                return Ok(States::new(stored));
            }
            computed = true;
            self.compiled.compute(&slice, cores).await.map(States::new)
        };
        let states = match key {
            Some(key) => source.reader.cache.get_or_compute(key, compute).await?,
            None => Arc::new(compute.await?),
        };
        if computed { &self.computed } else { &self.cached }.add(1);
        Ok(states)
    }
}

impl Leaf for Splice {
    const NAME: &str = "SpliceExec";

    fn schema(&self) -> SchemaRef {
        self.compiled.states.clone()
    }

    fn partitions(&self) -> usize {
        self.partitions
    }

    fn rows(&self) -> usize {
        let segments = &self.compiled.fragment.main().segments;
        let rows: usize = segments.iter().map(|segment| segment.rows as usize).sum();
        // Groups that may be as many as the rows must not be broadcast to every worker.
        let may_be_broadcast = self.partitions > 1 && self.assigned.is_none();
        if may_be_broadcast { rows } else { rows.min(CHUNK_ROWS) }
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        let main = self.compiled.fragment.main();
        let pruned = main.source.pruned(main.segments.len());
        vec![
            pruned,
            ("slices_cached", self.cached.clone()),
            ("slices_computed", self.computed.clone()),
        ]
    }

    fn read(
        self: Arc<Self>,
        partition: usize,
        _: &TaskContext,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let schema = self.schema();
        if partition == 0 { batch_stream(self.states(), schema) } else { stream::empty().boxed() }
    }
}

impl fmt::Display for Splice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.compiled.fmt(f)
    }
}

/// A table provider whose scan is a fixed physical plan, so that a logical plan can embed one.
#[derive(Debug)]
struct PhysicalPlanTable(Arc<dyn ExecutionPlan>);

#[async_trait]
impl TableProvider for PhysicalPlanTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(self.0.clone())
    }
}
