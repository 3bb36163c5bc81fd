//! Runs parts of a plan on workers, in the stages that datafusion-distributed cuts them into.
//!
//! ```text
//! SortPreservingMergeExec              GatherExec
//!   SortExec                             SortPreservingMergeExec
//!     AggregateExec: final        =>       NetworkCoalesceExec
//!       RepartitionExec: by page             SortExec                     stage 2, on each worker
//!         SpliceExec: 60 segments              AggregateExec: final
//!                                                NetworkShuffleExec
//!                                                  RepartitionExec        stage 1, on each worker
//!                                                    SpliceExec: its 20 segments
//! ```
//!
//! The optimiser's `rule` finds the subplans that can be sent, and puts a `GatherExec` in place of
//! each (`gather`). When that runs, the library plans `stages` for the live workers (`pool`), and
//! each `leaf` is divided among them (`placement`). A stage has a `task` on each worker, which
//! travels by `codec` and `channel`. If a worker is lost, the subplan is planned and run again
//! without it.
//!
//! A task names its segments, and the front end pins them until the task is done. So a [`Worker`]
//! needs no catalog and no lease, and any worker can run any task.

mod channel;
mod codec;
mod connections;
mod explain;
mod expression;
mod gather;
mod leaf;
mod lifetime;
mod placement;
mod pool;
mod prepare;
mod rule;
mod stages;
mod task;
mod tls;
mod transport;
mod unread;
mod version;
mod worker;

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_plan::ExecutionPlan;
use skein_base::Resources;
use skein_base::error::Result;
use tokio_util::task::AbortOnDropHandle;

pub use explain::Stages;
pub use pool::worker_name;
pub use tls::TlsFiles;
pub use worker::Worker;

use crate::splice::{Distribution, Mode};
use pool::WorkerPool;
use rule::Distribute;
use stages::StagePlanner;

type Plan = Arc<dyn ExecutionPlan>;

/// A front end's view of its workers.
pub struct Cluster {
    planner: Arc<StagePlanner>,
    _watch: AbortOnDropHandle<()>,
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
        let _watch = AbortOnDropHandle::new(tokio::spawn(pool.clone().watch()));
        Ok(Arc::new(Self { planner: Arc::new(StagePlanner::new(pool, resources)), _watch }))
    }

    pub fn live_workers(&self) -> usize {
        self.planner.pool.live().len()
    }

    /// How a query in `mode` is to be planned now. `None` if as on a single node.
    pub fn distribution(&self, mode: Mode) -> Option<Distribution> {
        let lowest = self.planner.pool.live().iter().filter_map(|own| own.memory_limit()).min();
        let memory_limit = lowest.or((mode == Mode::Always).then_some(usize::MAX))?;
        Some(Distribution { mode, memory_limit })
    }

    /// Makes the plans of `state` use the workers.
    pub fn distribute(&self, state: &SessionState, mode: Mode) -> SessionState {
        // The last rule adds operators that cannot be sent. Workers apply it for themselves.
        let mut rules = state.physical_optimizers().to_vec();
        rules.insert(rules.len() - 1, Arc::new(Distribute { planner: self.planner.clone(), mode }));
        let config = state.config().clone().with_target_partitions(stages::target_partitions());
        let builder = SessionStateBuilder::new_from_existing(state.clone());
        builder.with_config(config).with_physical_optimizer_rules(rules).build()
    }
}
