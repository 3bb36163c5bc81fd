//! Counts for admission the rows that no leaf of ours yields.

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use skein_base::admission::admit;

use super::relay::relay;
use super::stoppable::is_join;
use super::{Plan, Rows};

/// Joins and `generate_series` make rows that no leaf of ours has counted.
pub(super) fn mend(node: &Plan) -> Result<Option<Plan>> {
    let makes_rows = is_join(node) || node.is::<LazyMemoryExec>();
    Ok(makes_rows.then(|| relay("AdmitExec", node.clone(), admitted)))
}

fn admitted(rows: Rows, _: &TaskContext) -> Rows {
    let schema = rows.schema();
    let admitted = rows.and_then(async |batch| {
        admit(batch.num_rows()).await;
        Ok(batch)
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, admitted))
}
