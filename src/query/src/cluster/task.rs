//! What a worker is asked to do: run one leaf over some of its segments.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::physical_plan::metrics::Count;
use serde::{Deserialize, Serialize};
use skein_base::error::{Result, bail};
use skein_base::exec::{Leaf, LeafExec};
use skein_catalog::{ColumnDef, Segment, Table, TableDef};
use skein_storage::scan::{Scan, ScanFilter, SegmentReader, SegmentTable, TimeRange};

use super::expression::{SerializedExpr, serialization_error};
use super::{Plan, version};
use crate::splice::{SerializedFragment, Slice};

#[derive(Serialize, Deserialize)]
pub(super) struct WorkerTask {
    pub(super) input: Arc<TaskInput>,
    pub(super) kind: TaskKind,
}

/// The table and filter of a task.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskInput {
    /// The table with only the columns that are needed, of what may be a thousand.
    pub(super) table: Arc<TableDef>,
    pub(super) range: TimeRange,
    pub(super) conditions: Vec<SerializedExpr>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum TaskKind {
    Scan { wanted: Vec<ColumnDef>, limit: Option<usize>, segments: Vec<Arc<Segment>> },
    Splice { fragment: Arc<SerializedFragment<SerializedExpr>>, slices: Vec<Slice> },
}

/// A task's physical plan, and the counters that its leaf updates.
pub(super) struct TaskPlan {
    pub(super) plan: Plan,
    pub(super) counters: Vec<(&'static str, Count)>,
}

impl WorkerTask {
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = version().into_bytes();
        serde_json::to_writer(&mut bytes, self).map_err(serialization_error)?;
        Ok(bytes)
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        // A worker may have been replaced since it was last asked for its version.
        let Some(json) = bytes.strip_prefix(version().as_bytes()) else {
            bail!(SystemError, "it runs another build of skein, {}", version());
        };
        serde_json::from_slice(json).map_err(serialization_error)
    }

    pub(super) fn into_plan(
        self,
        reader: Arc<SegmentReader>,
        state: &SessionState,
    ) -> Result<TaskPlan> {
        let TaskInput { table, range, conditions } = &*self.input;
        let context = state.task_ctx();
        let decode = |expr: &SerializedExpr| expr.decode(&context);
        let conditions = conditions.iter().map(decode).collect::<Result<Vec<_>>>()?;
        let mut filter = ScanFilter::new(table, conditions);
        filter.range = *range;
        let source = SegmentTable::new(Arc::new(Table::new(table.clone())), reader, |_| true);
        Ok(match self.kind {
            TaskKind::Scan { wanted, limit, segments } => {
                TaskPlan::new(Scan::new(source, filter, segments, wanted, limit, state)?)
            }
            TaskKind::Splice { fragment, slices } => {
                TaskPlan::new(fragment.to_splice(source, filter, slices, &decode)?)
            }
        })
    }
}

impl TaskPlan {
    fn new(leaf: impl Leaf) -> Self {
        Self { counters: leaf.counters(), plan: LeafExec::plan(leaf) }
    }
}
