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
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use skein_base::Resources;
use skein_base::admission::{Ticket, cores};
use skein_base::error::{Error, Result, error};
use skein_base::memory::Account;

pub(crate) use cancellable::is_join;
pub use passthrough::is_passthrough;
pub(crate) use passthrough::{passthrough, resets_properties, without_properties};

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
    Execution::new(state.config().clone(), true)?.start(|context| execute_stream(plan, context))
}

/// One run of a plan: the memory account and the admission ticket that its partitions share.
pub(crate) struct Execution {
    account: Arc<Account>,
    ticket: Option<Arc<Ticket>>,
    context: Arc<TaskContext>,
}

impl Execution {
    /// `may_queue` says whether the plan waits for a slot once it proves heavy.
    pub(crate) fn new(config: SessionConfig, may_queue: bool) -> Result<Self> {
        let resources = config.get_extension::<Resources>();
        let resources =
            resources.ok_or_else(|| error!(InternalError, "a plan has no resources"))?;
        let account = Account::open(resources.memory.clone());
        let is_queued = may_queue.then(|| account.is_queued.clone());
        let ticket = resources.admission.as_ref().map(|admission| admission.ticket(is_queued));
        Ok(Self { context: task_context(config, account.runtime_env()), account, ticket })
    }

    pub(crate) fn start(
        &self,
        execute: impl FnOnce(Arc<TaskContext>) -> PlanResult<BatchStream>,
    ) -> Result<BatchStream> {
        let start = || execute(self.context.clone());
        let rows = match self.ticket.clone() {
            Some(ticket) => ticket.run(start)?,
            None => start()?,
        };
        Ok(self.account.watch(rows))
    }
}

/// A context without functions, since a physical plan looks up none by name.
pub(crate) fn task_context(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Arc<TaskContext> {
    let (scalar, higher_order, aggregate, window) = Default::default();
    let name = String::new();
    Arc::new(TaskContext::new(None, name, config, scalar, higher_order, aggregate, window, runtime))
}

/// Wraps `plan` so that each of its errors passes through `map`.
pub(crate) fn with_errors_mapped(
    plan: Plan,
    map: impl Fn(Error) -> Error + Clone + Send + Sync + 'static,
) -> Plan {
    passthrough("MapErrorExec", plan, move |rows, _| {
        let (schema, map) = (rows.schema(), map.clone());
        let rows = rows.map_err(move |error| map(error.into()).into());
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    })
}

/// Applies the rewrites of this module.
pub(crate) fn enforce_limits(mut plan: Plan) -> PlanResult<Plan> {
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

#[derive(Debug)]
struct EnforceResourceLimits;

impl PhysicalOptimizerRule for EnforceResourceLimits {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> PlanResult<Plan> {
        enforce_limits(plan)
    }

    fn name(&self) -> &str {
        "EnforceResourceLimits"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
