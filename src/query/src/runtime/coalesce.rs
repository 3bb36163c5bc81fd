//! Joins the small batches of a cross join into full ones.
//!
//! DataFusion gives a batch for each row of the left side, with as many rows as the right side's has.
//! All that follows pays by the batch, and a writer pays much.

use datafusion::arrow::compute::concat_batches;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::joins::CrossJoinExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};

use super::passthrough::passthrough;
use super::{BatchStream, Plan};

/// Wide rows are passed on once they take this much.
const MAX_BYTES: usize = 4 << 20;

pub(super) fn rewrite(node: &Plan) -> Result<Option<Plan>> {
    Ok(node.is::<CrossJoinExec>().then(|| passthrough("CoalesceExec", node.clone(), coalesced)))
}

fn coalesced(rows: BatchStream, context: &TaskContext) -> BatchStream {
    let (schema, full) = (rows.schema(), context.session_config().batch_size() / 2);
    let joined = stream::try_unfold(rows.fuse(), move |mut rows| async move {
        let (mut batches, mut len, mut bytes) = (Vec::new(), 0, 0);
        while len < full
            && bytes < MAX_BYTES
            && let Some(batch) = rows.try_next().await?
        {
            (len, bytes) = (len + batch.num_rows(), bytes + batch.get_array_memory_size());
            batches.push(batch);
        }
        let Some(first) = batches.first() else { return Ok(None) };
        Ok(Some((concat_batches(&first.schema(), &batches)?, rows)))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, joined))
}
