//! Tells a shuffle when a join has no use for one of its partitions.
//!
//! A join whose build side is empty never reads its probe side. The tasks that produce that partition
//! would keep its rows, in memory and then on disk, for as long as others are being read. They drop
//! them only once a reader has come and gone, so this reads one batch in the join's place.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result as PlanResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_distributed::NetworkBoundaryExt;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::Plan;
use crate::runtime::passthrough;

pub(super) fn release_unread_probes(plan: Plan) -> PlanResult<Plan> {
    let rewrite = |node: Plan| {
        let is_partitioned =
            |join: &&HashJoinExec| *join.partition_mode() == PartitionMode::Partitioned;
        let Some(join) = node.downcast_ref().filter(is_partitioned) else {
            return Ok(Transformed::no(node));
        };
        if !join.right().exists(|below| Ok(below.is_network_boundary()))? {
            return Ok(Transformed::no(node));
        }
        let readers = Arc::default();
        let probe = passthrough("ReleaseUnreadExec", join.right().clone(), move |rows, _| {
            let (schema, readers) = (rows.schema(), Arc::clone(&readers));
            let probe = Probe { rows, is_read: false, readers, runtime: Handle::current() };
            Box::pin(RecordBatchStreamAdapter::new(schema, probe))
        });
        let children = vec![join.left().clone(), probe];
        replace_children_if_necessary(node, children).map(Transformed::yes)
    };
    plan.transform_up(rewrite).data()
}

struct Probe {
    rows: SendableRecordBatchStream,
    is_read: bool,
    /// The plan holds these too, so they end with it.
    readers: Arc<Mutex<JoinSet<()>>>,
    runtime: Handle,
}

impl Stream for Probe {
    type Item = PlanResult<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.is_read = true;
        self.rows.poll_next_unpin(context)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        if !self.is_read {
            let empty = Box::pin(EmptyRecordBatchStream::new(self.rows.schema()));
            let mut rows = std::mem::replace(&mut self.rows, empty);
            self.readers.lock().spawn_on(async move { drop(rows.next().await) }, &self.runtime);
        }
    }
}
