//! The splice cache: an aggregate is computed slice by slice, and the slices' states are kept.
//!
//! ```text
//! Aggregate: GROUP BY page, count(*)          AggregateExec: mode=Final
//!   Filter: ts >= '08-14 09:51'         =>      SpliceExec: 08-14 09:51 to 10:00   computed
//!     TableScan: hits                                       08-14 10:00 to 12:00   cached
//!                                                           08-14 from 12:00       cached
//!                                                           08-15 to 08-19         cached as a run
//!                                                           08-20, each segment    cached or new
//! ```
//!
//! A `Fragment` is what is computed, a [`Slice`] the rows that it is computed over, and the two
//! together are the key of the result. Segments never change, so no result is ever stale: new rows
//! are new segments, and those are new keys.
//!
//! A [`MaterializedView`] works the same way, and also keeps its slices' states in the object
//! store: see [`state_store`].
//!
//! A run of many groups is not merged again but looked up in: see `probe`.
//! A fragment whose steps keep to a key, such as a visitor, is not sliced but updated: see `by_key`.
//! Whatever a fragment cannot hold runs above it, in DataFusion, every time.

mod aggregate_filter;
mod barrier;
mod by_key;
mod compiled;
mod compiler;
mod containment;
mod count_distinct;
mod distinct_counts;
mod distribution;
mod division;
mod exec;
mod first_rows;
mod fragment;
mod grouping_sets;
mod input;
mod key;
mod key_group_scan;
mod materialized;
mod ops;
mod ordered_array_agg;
mod pipeline;
mod probe;
mod read_set;
mod rollup;
mod seams;
mod serialized;
mod single_pass;
mod slice;
pub mod state_store;
mod states;
mod subqueries;
mod thresholds;
mod trace;

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Aggregate, LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};
use skein_base::error::{Result, error};
use skein_base::exec::LeafExec;
use skein_functions::series::downsample::is_downsample;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

pub use barrier::barrier_input;
pub use distribution::{Distribution, Mode};
pub(crate) use key_group_scan::KeyGroupScan;
pub use materialized::MaterializedView;
pub use read_set::ReadSet;
pub use rollup::Rollup;
pub(crate) use serialized::{
    FragmentLeaf, FragmentShare, SerializedFragment, Substitute, TableRead,
};
pub(crate) use slice::Slice;

use crate::runtime;
use barrier::Redaction;
use compiled::CompiledFragment;
use fragment::Fragment;
use probe::SpliceProbe;

/// A plan with more expressions than this takes so long to optimise that a client may want to
/// cancel it.
const MAX_QUICK_PLAN_EXPRS: usize = 2000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SpliceOptions {
    /// Whether results are looked up and stored.
    pub use_cache: bool,
    /// Whether the current time is among the plan's literals. A result that depends on it is not
    /// worth caching.
    pub reads_clock: bool,
    /// Whether small subqueries and lookup tables may be run while planning. Plain `EXPLAIN` runs
    /// nothing.
    pub run_subqueries: bool,
    /// `None` if no worker is to be used.
    pub distribution: Option<Distribution>,
}

impl SpliceOptions {
    /// For the aggregates of a materialized view.
    const STORED: Self =
        Self { use_cache: true, reads_clock: false, run_subqueries: false, distribution: None };
}

/// A physical plan whose aggregates have been spliced.
pub struct Spliced {
    pub plan: Arc<dyn ExecutionPlan>,
    /// The subqueries that have been run, and whose results are literals in `plan`.
    pub subqueries: Vec<Arc<dyn ExecutionPlan>>,
    pub read_set: ReadSet,
    /// The query as it was bound, if a view in it hides something from the role that runs it. Only
    /// this may then be shown: the other plans have hidden literals, and are shaped by hidden rows.
    pub outline: Option<LogicalPlan>,
}

/// Optimises a query, splices its aggregates and makes it physical.
pub async fn plan(
    query: LogicalPlan,
    state: &SessionState,
    options: SpliceOptions,
) -> Result<Spliced> {
    let mut planner =
        Planner { state, options, subqueries: Vec::new(), read_set: ReadSet::default() };
    let (plan, outline) = match Redaction::of(&query) {
        None => (planner.plan(query).await?, None),
        Some(redaction) => {
            let redact = move |error| redaction.apply(error);
            let plan = planner.plan(query.clone()).await.map_err(&redact)?;
            (runtime::with_errors_mapped(plan, redact), Some(query))
        }
    };
    Ok(Spliced { plan, subqueries: planner.subqueries, read_set: planner.read_set, outline })
}

fn session_state(session: &dyn Session) -> Result<&SessionState> {
    let state = session.as_any().downcast_ref();
    state.ok_or_else(|| error!(InternalError, "a session of another kind"))
}

/// The query of the materialized view that `scan` reads, if any.
fn materialized_body(scan: &TableScan) -> Option<&LogicalPlan> {
    MaterializedView::of(scan).map(|view| &view.body)
}

struct Planner<'a> {
    state: &'a SessionState,
    options: SpliceOptions,
    subqueries: Vec<Arc<dyn ExecutionPlan>>,
    read_set: ReadSet,
}

impl Planner<'_> {
    async fn plan(&mut self, mut query: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        if self.options.run_subqueries {
            query = self.inline_subqueries(query).await?;
        }
        if !is_large(&query)? {
            return self.optimize(query).await;
        }
        // DataFusion never yields while it plans. Planning on another thread keeps the query
        // cancellable.
        let (state, options, runtime) = (self.state.clone(), self.options, Handle::current());
        let read_set = std::mem::take(&mut self.read_set);
        let optimize = move || {
            let mut planner = Planner { state: &state, options, subqueries: Vec::new(), read_set };
            (runtime.block_on(planner.optimize(query)), planner.read_set)
        };
        let plan;
        (plan, self.read_set) = spawn_blocking(optimize).await?;
        plan
    }

    async fn optimize(&mut self, query: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let query = query.transform_up_with_subqueries(distinct_counts::split)?.data;
        let query = query.transform_up_with_subqueries(aggregate_filter::guard)?.data;
        let optimized = match single_pass::suffices(&query) {
            true => single_pass::optimize(query, self.state)?,
            false => barrier::optimize(&query, self.state)?,
        };
        let optimized = optimized.transform_up_with_subqueries(containment::split)?.data;
        self.read_set.add(&optimized).await?;
        let mut replacements = self.splice_all(&optimized).await?;
        let spliced = optimized.transform_down_with_subqueries(|node| {
            let LogicalPlan::Aggregate(aggregate) = &node else {
                return first_rows::push_down(node, self.options.use_cache);
            };
            let is_same = |(own, _): &(Aggregate, _)| {
                Arc::ptr_eq(&own.input, &aggregate.input) && own == aggregate
            };
            match replacements.iter().position(is_same).map(|at| replacements.remove(at)) {
                Some((_, spliced)) => Ok(Transformed::new(spliced, true, TreeNodeRecursion::Jump)),
                None => node.map_expressions(|call| {
                    ordered_array_agg::substitute(call).transform_data(count_distinct::substitute)
                }),
            }
        })?;
        let sealed = barrier::seal(spliced.data)?;
        Ok(self.state.query_planner().create_physical_plan(&sealed, self.state).await?)
    }

    /// The topmost aggregates that can be spliced, each with the node that replaces it. This is apart
    /// from the rewrite, which cannot await what a fragment needs to know of its tables.
    async fn splice_all(&self, plan: &LogicalPlan) -> Result<Vec<(Aggregate, LogicalPlan)>> {
        let (mut pending, mut replacements) =
            (VecDeque::from(topmost_aggregates(plan)?), Vec::new());
        while let Some(aggregate) = pending.pop_front() {
            match self.splice(&aggregate).await? {
                Some(spliced) => replacements.push((aggregate, spliced)),
                None => {
                    let mut below = vec![LogicalPlan::clone(&aggregate.input)];
                    LogicalPlan::Aggregate(aggregate).apply_subqueries(|subquery| {
                        below.push(subquery.clone());
                        Ok(TreeNodeRecursion::Continue)
                    })?;
                    for plan in &below {
                        pending.extend(topmost_aggregates(plan)?);
                    }
                }
            }
        }
        Ok(replacements)
    }

    async fn splice(&self, aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
        let finest = grouping_sets::finest(aggregate);
        let computed = finest.as_ref().unwrap_or(aggregate);
        let Some(fragment) = Fragment::of(computed).await? else { return Ok(None) };
        let Some(fragment) = fragment.divided(self.options.distribution).await? else {
            return Ok(None);
        };
        let (fields, props) = (computed.schema.fields(), self.state.execution_props());
        let compiled = CompiledFragment::new(fragment, fields, self.options, props)?;
        if compiled.may_repeat() && (!self.options.run_subqueries || compiled.repeats().await?) {
            return Ok(None);
        }
        if finest.is_none()
            && !compiled.is_for_workers()
            && let Some(probe) = SpliceProbe::of(&compiled).await?
        {
            return Ok(Some(exec::embedded(LeafExec::plan(probe), aggregate.schema.clone())?));
        }
        let states = exec::states(&compiled, None)?;
        Ok(Some(match &finest {
            Some(finest) => grouping_sets::merged(aggregate, finest, &compiled, states)?,
            None if matches!(&aggregate.aggr_expr[..], [call] if is_downsample(call)) => {
                exec::embedded(states, aggregate.schema.clone())?
            }
            None => exec::embedded(exec::merged(&compiled, states)?, aggregate.schema.clone())?,
        }))
    }
}

fn topmost_aggregates(plan: &LogicalPlan) -> Result<Vec<Aggregate>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::Aggregate(aggregate) = node else {
            return Ok(TreeNodeRecursion::Continue);
        };
        found.push(aggregate.clone());
        Ok(TreeNodeRecursion::Jump)
    })?;
    Ok(found)
}

fn is_large(query: &LogicalPlan) -> Result<bool> {
    let mut size = 0;
    query.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|_| {
                size += 1;
                Ok(if size > MAX_QUICK_PLAN_EXPRS {
                    TreeNodeRecursion::Stop
                } else {
                    TreeNodeRecursion::Continue
                })
            })
        })
    })?;
    Ok(size > MAX_QUICK_PLAN_EXPRS)
}
