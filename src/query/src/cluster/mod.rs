//! Spreading the reading of tables over workers, on datafusion-distributed.
//!
//! ```text
//! AggregateExec: mode=Final        AggregateExec: mode=Final
//!   SpliceExec: 60 days       =>     GatherExec
//!                                      Stage 1: SpliceExec on one worker, 31 days
//!                                      Stage 2: SpliceExec on another, 29 days
//! ```
//!
//! A leaf that reads a table is [`work`] that can be divided by day. A [`gather`] sends each of the
//! [`members`] an [`errand`] for the days that hash to it, which goes through the library as a
//! [`stage`]. A day's columns and slices are then cached in one place, for all front ends. What stands
//! above the leaves runs on the front end, so no worker talks to another.
//!
//! An errand names its segments, and the front end holds them until it is done. So a [`worker`]
//! needs no catalog and no lease, and any worker can do any errand again.

mod errand;
mod expression;
mod gather;
mod members;
mod stage;
mod tls;
mod work;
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
pub use members::worker_name;
pub use tls::TlsFiles;
pub use worker::Worker;

use crate::runtime;
use crate::splice::state_store::STATE_FORMAT;
use gather::Gather;
use members::Members;
use work::Work;

type Plan = Arc<dyn ExecutionPlan>;

/// What all nodes must agree on, since workers compute the states that front ends merge.
fn version() -> String {
    format!("{}+states.{STATE_FORMAT}", env!("CARGO_PKG_VERSION"))
}

/// A front end's view of its workers.
pub struct Cluster {
    members: Arc<Members>,
    /// For the functions and options of errands, and the library's hooks.
    state: SessionState,
    _watch: AbortOnDropHandle<()>,
}

/// The values of `skein.distribute` that use workers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// For what is large. The front end does the work itself if no worker can.
    Auto,
    Always,
}

impl Cluster {
    /// Each name is a `HOST:PORT`, and stands for all the addresses that the host has.
    pub async fn join(
        names: &[String],
        tls: &TlsFiles,
        resources: &Resources,
    ) -> Result<Arc<Self>> {
        let members = Members::find(names, tls.client()?).await?;
        let state = stage::with_hooks(runtime::state(resources), members.clone())?.build();
        let _watch = AbortOnDropHandle::new(tokio::spawn(members.clone().watch()));
        Ok(Arc::new(Self { members, state, _watch }))
    }

    pub fn live_workers(&self) -> usize {
        self.members.live().len()
    }

    /// Makes the plans of `state` use the workers.
    pub fn distribute(self: &Arc<Self>, state: &SessionState, mode: Mode) -> SessionState {
        // First, so that the other rules plan around the new leaves.
        let mut rules = state.physical_optimizers().to_vec();
        rules.insert(0, Arc::new(Distribute { cluster: self.clone(), mode }));
        let builder = SessionStateBuilder::new_from_existing(state.clone());
        builder.with_physical_optimizer_rules(rules).build()
    }
}

#[derive(Clone)]
struct Distribute {
    cluster: Arc<Cluster>,
    mode: Mode,
}

impl Distribute {
    fn gathered(&self, node: &Plan) -> Result<Option<Plan>> {
        let Some(work) = Work::of(&**node) else { return Ok(None) };
        if self.mode == Mode::Auto && !work.is_worth_sending() {
            return Ok(None);
        }
        Ok(Gather::new(work, node, self)?.map(LeafExec::plan))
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
