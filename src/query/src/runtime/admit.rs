//! Counts for admission control the rows that joins and sets produce.
//!
//! skein's leaves count the rows that they read, but these operators make rows that no leaf has
//! seen.
//!
//! ```text
//! CrossJoinExec    =>    AdmitExec
//!                          CrossJoinExec
//! ```

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use skein_base::admission::admit;
use skein_base::exec::ProjectSetExec;
use skein_base::memory::checkpoint;

use super::cancellable::is_join;
use super::passthrough::passthrough;
use super::{BatchStream, Plan};

pub(super) fn rewrite(node: &Plan) -> Result<Option<Plan>> {
    let makes_rows = is_join(node) || node.is::<ProjectSetExec>();
    Ok(makes_rows.then(|| passthrough("AdmitExec", node.clone(), admitted)))
}

fn admitted(rows: BatchStream, _: &TaskContext) -> BatchStream {
    let schema = rows.schema();
    let admitted = rows.and_then(async |batch| {
        admit(batch.num_rows()).await;
        checkpoint().await;
        Ok(batch)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, admitted))
}
