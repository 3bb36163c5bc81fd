//! Runs a physical plan within the engine's limits, so that one query cannot starve the others.
//!
//! Every plan runs through [`run`], on an account of its own in the memory budget. The optimiser's
//! last rule, `EnforceResourceLimits`, applies these rewrites in order. None changes a property of
//! the plan.
//!
//! - `group_top_k` drops rows that would be sorted in vain.
//! - `admit` counts the rows of joins and generators for admission control.
//! - `cancellable` makes joins stop when their query is cancelled.
//! - `coalesce` joins the small batches of cross joins.
//! - `spilling_join` makes hash joins spill.
//! - `memory_accounting` corrects the memory that sorts and windows reserve.
//!
//! In a server, heavy queries also queue and run on threads of their own: see
//! [`skein_base::admission`].

mod admit;
mod cancellable;
mod coalesce;
mod group_top_k;
mod grouping_sets;
mod memory_accounting;
mod passthrough;
mod spill_partition;
mod spilling_join;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use skein_base::Resources;
use skein_base::admission::cores;
use skein_base::error::{Error, Result, error};
use skein_base::memory::Account;

pub use passthrough::is_passthrough;

type Plan = Arc<dyn ExecutionPlan>;
type BatchStream = SendableRecordBatchStream;

/// A DataFusion session builder whose plans are fit for [`run`].
pub fn state(resources: &Resources) -> SessionStateBuilder {
    let mut config = SessionConfig::new()
        .with_target_partitions(cores())
        .with_extension(Arc::new(resources.clone()));
    // skein's scans take no dynamic filters.
    config.options_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
    // DataFusion's logical and physical plans disagree on whether `x IS TRUE` can be NULL.
    config.options_mut().execution.skip_physical_aggregate_schema_check = true;
    // The budget keeps headroom for merging spill files, so no sort needs to reserve its own.
    config.options_mut().execution.sort_spill_reservation_bytes = 0;
    let mut rules = PhysicalOptimizer::new().rules;
    rules.insert(0, Arc::new(grouping_sets::ResetGroupingSetProperties));
    rules.push(Arc::new(EnforceResourceLimits));
    SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources.memory.runtime_env())
        .with_default_features()
        .with_physical_optimizer_rules(rules)
}

/// Executes `plan` on a new memory account, under admission control if the engine has any.
pub fn run(plan: Plan, state: &SessionState) -> Result<BatchStream> {
    let resources = state.config().get_extension::<Resources>();
    let resources = resources.ok_or_else(|| error!(InternalError, "a plan has no resources"))?;
    let account = Account::new(resources.memory.clone());
    // A physical plan looks up no function by name.
    let (scalar, higher_order, aggregate, window) = Default::default();
    let (config, runtime) = (state.config().clone(), account.runtime_env());
    let context = TaskContext::new(
        None,
        String::new(),
        config,
        scalar,
        higher_order,
        aggregate,
        window,
        runtime,
    );
    let start = || execute_stream(plan, Arc::new(context));
    let rows = match &resources.admission {
        Some(admission) => admission.run(account.is_queued.clone(), start)?,
        None => start()?,
    };
    Ok(account.watch(rows))
}

/// Wraps `plan` to run as a task of its own, which can then move to the threads of heavy queries.
pub(crate) fn spawned(plan: Plan) -> Plan {
    passthrough::passthrough("SpawnExec", plan, |rows, _| spawn_buffered(rows, 1))
}

/// Wraps `plan` so that each of its errors passes through `map`.
pub(crate) fn with_errors_mapped(
    plan: Plan,
    map: impl Fn(Error) -> Error + Clone + Send + Sync + 'static,
) -> Plan {
    passthrough::passthrough("MapErrorExec", plan, move |rows, _| {
        let (schema, map) = (rows.schema(), map.clone());
        let rows = rows.map_err(move |error| map(error.into()).into());
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    })
}

/// The physical optimiser rule that applies the rewrites of this module.
#[derive(Debug)]
struct EnforceResourceLimits;

impl PhysicalOptimizerRule for EnforceResourceLimits {
    fn optimize(&self, mut plan: Plan, _: &ConfigOptions) -> PlanResult<Plan> {
        let rewrites = [
            group_top_k::rewrite,
            admit::rewrite,
            cancellable::rewrite,
            coalesce::rewrite,
            spilling_join::rewrite,
            memory_accounting::rewrite,
        ];
        for rewrite in rewrites {
            let rewritten = plan.transform_up(|node| {
                Ok(rewrite(&node)?.map_or(Transformed::no(node), Transformed::yes))
            });
            plan = rewritten.data()?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "EnforceResourceLimits"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
