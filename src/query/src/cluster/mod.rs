//! Spreads the reading of tables over workers, on datafusion-distributed.
//!
//! ```text
//! AggregateExec: mode=Final        AggregateExec: mode=Final
//!   SpliceExec: 60 days       =>     GatherExec
//!                                      Stage 1: SpliceExec on one worker, 31 days
//!                                      Stage 2: SpliceExec on another, 29 days
//! ```
//!
//! A leaf that reads a table can be divided by day (`leaf`). `GatherExec` replaces it (`gather`),
//! and sends each live worker (`pool`) a task for the days that hash to it (`task`). The task
//! travels through datafusion-distributed as a stage (`stage`). A day's columns and slices are thus
//! cached on one worker, for all front ends. Everything above the leaves runs on the front end, so
//! no worker talks to another.
//!
//! A task names its segments, and the front end pins them until the task is done. So a [`Worker`]
//! needs no catalog and no lease, and any worker can retry any task.

mod expression;
mod gather;
mod leaf;
mod pool;
mod stage;
mod task;
mod tls;
mod worker;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result as PlanResult;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use skein_base::Resources;
use skein_base::error::Result;
use skein_base::exec::LeafExec;
use tokio_util::task::AbortOnDropHandle;

pub use gather::stages;
pub use pool::worker_name;
pub use tls::TlsFiles;
pub use worker::Worker;

use crate::runtime;
use crate::splice::state_store::state_version;
use gather::Gather;
use leaf::DistributableLeaf;
use pool::WorkerPool;

type Plan = Arc<dyn ExecutionPlan>;

/// The version that all nodes must agree on, since workers compute the states that front ends
/// merge.
fn version() -> String {
    format!("{}+{}", env!("CARGO_PKG_VERSION"), state_version())
}

/// A front end's view of its workers.
pub struct Cluster {
    pool: Arc<WorkerPool>,
    /// The session that tasks are encoded and sent in. It has their functions and options, and the
    /// hooks for datafusion-distributed.
    state: SessionState,
    _watch: AbortOnDropHandle<()>,
}

/// The values of `skein.distribute` that use workers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// Sends only large leaves. The front end does the work itself if no worker can.
    Auto,
    /// Sends every leaf that can be sent, and fails if no worker answers.
    Always,
}

impl Cluster {
    /// Finds the workers, and keeps checking them. Each name is a `HOST:PORT`, and stands for all
    /// the addresses that the host has.
    pub async fn join(
        names: &[String],
        tls: &TlsFiles,
        resources: &Resources,
    ) -> Result<Arc<Self>> {
        let pool = WorkerPool::find(names, tls.client()?).await?;
        let state = stage::with_hooks(runtime::state(resources), pool.clone())?.build();
        let _watch = AbortOnDropHandle::new(tokio::spawn(pool.clone().watch()));
        Ok(Arc::new(Self { pool, state, _watch }))
    }

    pub fn live_workers(&self) -> usize {
        self.pool.live().len()
    }

    /// Makes the plans of `state` use the workers.
    pub fn distribute(self: &Arc<Self>, state: &SessionState, mode: Mode) -> SessionState {
        // The rule goes first, so that the others plan around the new leaves.
        let mut rules = state.physical_optimizers().to_vec();
        rules.insert(0, Arc::new(Distribute { cluster: self.clone(), mode }));
        let builder = SessionStateBuilder::new_from_existing(state.clone());
        builder.with_physical_optimizer_rules(rules).build()
    }
}

/// The physical optimiser rule that replaces leaves with `GatherExec`.
#[derive(Clone)]
struct Distribute {
    cluster: Arc<Cluster>,
    mode: Mode,
}

impl Distribute {
    fn gathered(&self, node: &Plan) -> Result<Option<Plan>> {
        let Some(leaf) = DistributableLeaf::of(&**node) else { return Ok(None) };
        if self.mode == Mode::Auto && !leaf.is_worth_sending() {
            return Ok(None);
        }
        Ok(Gather::new(leaf, node, self)?.map(LeafExec::plan))
    }
}

impl PhysicalOptimizerRule for Distribute {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> PlanResult<Plan> {
        let replace =
            |node| Ok(self.gathered(&node)?.map_or(Transformed::no(node), Transformed::yes));
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "Distribute"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl std::fmt::Debug for Distribute {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Distribute").field(&self.mode).finish()
    }
}
