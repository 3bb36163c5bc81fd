//! Running a physical plan so that it costs only itself.
//!
//! Every plan runs through [`run`], on an account of its own in the memory budget. The last rule of
//! the optimiser mends the operators of DataFusion's that would not stop when told (`stoppable`),
//! would not spill (`join`), would miscount their memory (`intake`) or would sort rows in vain
//! (`sieve`). It changes no property of the plan.
//!
//! In a server, heavy queries also queue (`admission`) and keep off the others' `threads`.

mod admit;
mod buckets;
mod intake;
mod join;
mod relay;
mod sieve;
mod stoppable;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{
    SendableRecordBatchStream, SessionState, SessionStateBuilder, TaskContext,
};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::SessionConfig;
use skein_base::Resources;
use skein_base::admission::cores;
use skein_base::error::{Result, error};
use skein_base::memory::Account;

pub use relay::is_passthrough;

type Plan = Arc<dyn ExecutionPlan>;
type Rows = SendableRecordBatchStream;

/// DataFusion, set up to make the plans that [`run`] takes.
pub fn state(resources: &Resources) -> SessionStateBuilder {
    let mut config = SessionConfig::new()
        .with_target_partitions(cores())
        .with_extension(Arc::new(resources.clone()));
    // No scan of ours takes one.
    config.options_mut().optimizer.enable_join_dynamic_filter_pushdown = false;
    // The budget keeps room for merging, which each sort then need not.
    config.options_mut().execution.sort_spill_reservation_bytes = 0;
    SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources.memory.runtime_env())
        .with_default_features()
        .with_physical_optimizer_rule(Arc::new(Contain))
}

pub fn run(plan: Plan, state: &SessionState) -> Result<Rows> {
    let resources = state.config().get_extension::<Resources>();
    let resources = resources.ok_or_else(|| error!(InternalError, "a plan has no resources"))?;
    let account = Account::new(resources.memory.clone());
    // A physical plan looks up no function by name.
    let (scalar, higher_order, aggregate, window) = Default::default();
    let (config, runtime) = (state.config().clone(), account.runtime_env());
    let tasks = TaskContext::new(
        None,
        String::new(),
        config,
        scalar,
        higher_order,
        aggregate,
        window,
        runtime,
    );
    let start = || execute_stream(plan, Arc::new(tasks));
    let rows = match &resources.admission {
        Some(admission) => admission.run(account.is_queued.clone(), start)?,
        None => start()?,
    };
    Ok(account.watch(rows))
}

/// Has a plan run as a task of its own, which can then move to the threads of heavy queries.
pub fn apart(plan: Plan) -> Plan {
    relay::relay("ApartExec", plan, |rows, _| spawn_buffered(rows, 1))
}

#[derive(Debug)]
struct Contain;

impl PhysicalOptimizerRule for Contain {
    fn optimize(&self, mut plan: Plan, _: &ConfigOptions) -> PlanResult<Plan> {
        for mend in [sieve::mend, admit::mend, stoppable::mend, join::mend, intake::mend] {
            let mended = plan.transform_up(|node| {
                Ok(mend(&node)?.map_or(Transformed::no(node), Transformed::yes))
            });
            plan = mended.data()?;
        }
        Ok(plan)
    }

    fn name(&self) -> &str {
        "Contain"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
