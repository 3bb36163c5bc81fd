//! The plan node that yields a fragment's states, from the cache where it can.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result as PlanResult;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, TableScan, TableScanBuilder};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::metrics::Count;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use itertools::Itertools;
use skein_base::admission::{admit, cores};
use skein_base::error::Result;
use skein_base::exec::{Leaf, LeafExec};
use skein_storage::columnar::CHUNK_ROWS;
use skein_storage::scan::TimeRange;
use tokio::sync::Mutex;

use super::SpliceOptions;
use super::fragment::Fragment;
use super::key::{Identity, RunKey, SliceKey, States};
use super::program::Program;
use super::slice::{Cut, Grain, Slice};
use super::state_store::StateStore;

/// What stands in the logical plan in place of `aggregate`: a scan of its spliced result.
pub(super) fn splice(
    fragment: Fragment,
    aggregate: &Aggregate,
    state: &SessionState,
    options: SpliceOptions,
) -> Result<LogicalPlan> {
    let program =
        Arc::new(Program::new(fragment, aggregate.schema.fields(), state.execution_props())?);
    let merged = merged(&program, states(&program, options, None))?;
    let source = provider_as_source(Arc::new(Planned(merged)));
    let scan = TableScanBuilder::new("splice", source).build()?;
    Ok(LogicalPlan::TableScan(TableScan { projected_schema: aggregate.schema.clone(), ..scan }))
}

/// The states of all the program's slices.
pub(super) fn states(
    program: &Arc<Program>,
    options: SpliceOptions,
    state_store: Option<Arc<StateStore>>,
) -> Arc<dyn ExecutionPlan> {
    LeafExec::plan(Splice { state_store, ..Splice::new(program.clone(), options, None) })
}

/// The aggregate's rows, from its `states`.
pub(super) fn merged(
    program: &Program,
    states: Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let keys = program.states.fields().iter().take(program.aggregation.keys.len()).enumerate();
    let keys =
        keys.map(|(at, key)| (Arc::new(Column::new(key.name(), at)) as _, key.name().clone()));
    let functions =
        program.aggregation.measures.iter().map(|measure| measure.function.clone()).collect_vec();
    let no_filters = vec![None; functions.len()];
    Ok(Arc::new(AggregateExec::try_new(
        AggregateMode::Final,
        PhysicalGroupBy::new_single(keys.collect()),
        functions,
        no_filters,
        states,
        program.aggregated.clone(),
    )?))
}

pub struct Splice {
    pub(super) program: Arc<Program>,
    /// Its part of the slices, if other processes have the rest.
    share: Option<Vec<Slice>>,
    /// `None` if nothing is to be looked up or stored.
    identity: Option<Arc<Identity>>,
    /// Where a slice that the cache lacks is sought before it is computed.
    pub(super) state_store: Option<Arc<StateStore>>,
    pub(super) options: SpliceOptions,
    /// A slice holds its columns whole and reserves nothing, so slices take turns if memory is tight.
    turn: Mutex<()>,
    cached: Count,
    computed: Count,
}

type StatesStream = BoxStream<'static, Result<Arc<States>>>;

impl Splice {
    pub(super) fn new(
        program: Arc<Program>,
        options: SpliceOptions,
        share: Option<Vec<Slice>>,
    ) -> Self {
        let identity = Identity::new(&program);
        let identity = (options.use_cache && !(options.reads_clock && identity.has_instant()))
            .then(|| Arc::new(identity));
        let (turn, cached, computed) = Default::default();
        Self { program, share, identity, state_store: None, options, turn, cached, computed }
    }

    pub async fn slices(&self) -> Result<Vec<Slice>> {
        let are_kept = self.identity.is_some() && self.state_store.is_none();
        let grain = if are_kept { self.program.grain() } else { Grain::Whole };
        match &self.share {
            Some(share) => Ok(share.clone()),
            None => self.program.fragment.slices(grain).await,
        }
    }

    async fn states(self: Arc<Self>) -> Result<StatesStream> {
        let slices = self.slices().await?;
        let Some(identity) = self.identity.clone() else {
            return match self.share {
                // So that each group crosses the network once.
                Some(_) if slices.len() > 1 => self.merge(slices, None).await,
                _ => Ok(self.each(slices)),
            };
        };

        // The last day is where rows arrive, and a run would not outlive the next of them.
        let last_day = self.program.fragment.segments.last().map(|segment| segment.day);
        let (run, others): (Vec<_>, Vec<_>) = slices.into_iter().partition(|slice| {
            slice.range == TimeRange::ALL
                && slice.parts.iter().all(|(segment, _)| Some(segment.day) < last_day)
        });
        // On a task of its own, so that the other slices are computed meanwhile.
        let (run, others) =
            (SpawnedTask::spawn(self.clone().run(run, identity)), self.each(others));
        Ok(others.chain(stream::once(async { run.await? }).try_flatten()).boxed())
    }

    /// The states of slices that tend to be asked for together, merged once and kept as one.
    async fn run(
        self: Arc<Self>,
        slices: Vec<Slice>,
        identity: Arc<Identity>,
    ) -> Result<StatesStream> {
        if slices.len() < 2 {
            return Ok(self.each(slices));
        }
        let cache = &self.program.fragment.source.reader.cache;
        let key = RunKey(
            slices.iter().map(|slice| SliceKey::new(&identity, &self.program, slice)).collect(),
        );
        if let Some(merged) = cache.get(key.clone(), |_| true).await {
            self.cached.add(slices.len());
            return Ok(stream::iter([Ok(merged)]).boxed());
        }
        self.merge(slices, Some(key)).await
    }

    /// The slices' states as one, which is kept if there is a `key`.
    async fn merge(
        self: Arc<Self>,
        slices: Vec<Slice>,
        key: Option<RunKey>,
    ) -> Result<StatesStream> {
        let cache = &self.program.fragment.source.reader.cache;
        let (mut pending, mut held, mut bytes) = (self.clone().each(slices), Vec::new(), 0);
        while let Some(states) = pending.try_next().await? {
            bytes += states.bytes();
            held.push(states);
            if bytes > cache.largest_result() {
                // Too large to merge here, where nothing can spill.
                return Ok(stream::iter(held).map(Ok).chain(pending).boxed());
            }
        }
        let schema = &self.program.states;
        let batches =
            held.iter().flat_map(|states| states.batches(schema)).collect::<Result<Vec<_>>>()?;
        let merged = match batches.is_empty() {
            true => Arc::new(States::default()),
            false => {
                Arc::new(States::new(vec![self.program.aggregation.merge(schema, &batches).await?]))
            }
        };
        if let Some(key) = key {
            cache.insert(key, merged.clone()).await;
        }
        Ok(stream::iter([Ok(merged)]).boxed())
    }

    /// The slices' states in order, computed on every core.
    fn each(self: Arc<Self>, slices: Vec<Slice>) -> StatesStream {
        let cores_each = (cores() / slices.len().max(1)).max(1);
        let spawn = move |slice| {
            let task = SpawnedTask::spawn(self.clone().one(slice, cores_each));
            async { task.await? }
        };
        // More than a task per core, or a core would idle while an early, large slice is awaited.
        stream::iter(slices).map(spawn).buffered(4 * cores()).boxed()
    }

    async fn one(self: Arc<Self>, slice: Slice, cores: usize) -> Result<Arc<States>> {
        let source = &self.program.fragment.source;
        let is_kept = slice.is_aligned() || !self.options.reads_clock;
        let identity = self.identity.as_ref().filter(|_| is_kept);
        let key = identity.map(|identity| SliceKey::new(identity, &self.program, &slice));
        if self.state_store.is_none()
            && !key.clone().is_some_and(|key| source.reader.cache.has(key))
        {
            admit(slice.rows(&source.table.def)).await;
        }
        let _turn =
            if source.reader.memory().is_tight() { Some(self.turn.lock().await) } else { None };
        let mut computed = false;
        let compute = async {
            if let Some(state_store) = &self.state_store
                && let Some(stored) = state_store.get(slice.segment()).await?
            {
                return Ok(States::new(stored));
            }
            computed = true;
            self.program.run(&slice, cores).await.map(States::new)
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
        self.program.states.clone()
    }

    fn rows(&self) -> usize {
        self.program
            .fragment
            .segments
            .iter()
            .map(|segment| segment.rows as usize)
            .sum::<usize>()
            .min(CHUNK_ROWS)
    }

    fn counters(&self) -> Vec<(&'static str, Count)> {
        let fragment = &self.program.fragment;
        let pruned = fragment.source.pruned(fragment.segments.len());
        vec![
            pruned,
            ("slices_cached", self.cached.clone()),
            ("slices_computed", self.computed.clone()),
        ]
    }

    fn read(self: Arc<Self>, _: usize) -> BoxStream<'static, Result<RecordBatch>> {
        let schema = self.schema();
        let states = stream::once(self.states()).try_flatten();
        states
            .map_ok(move |states| stream::iter(states.batches(&schema).collect_vec()))
            .try_flatten()
            .boxed()
    }
}

impl fmt::Display for Splice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Fragment { source, filter, segments, cut, .. } = &self.program.fragment;
        source.describe(filter, segments.len(), f)?;
        write!(
            f,
            ", columns=[{}]",
            self.program.columns.iter().map(|column| &column.name).join(", ")
        )?;
        match cut {
            Cut::Anywhere => Ok(()),
            Cut::BetweenDays => write!(f, ", regrouped within days"),
            Cut::BetweenKeyGroups(_) => write!(f, ", regrouped within clusters"),
        }
    }
}

/// A physical plan dressed as a table, which is how one is put into a logical plan.
#[derive(Debug)]
struct Planned(Arc<dyn ExecutionPlan>);

#[async_trait]
impl TableProvider for Planned {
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
