//! What a worker is asked to do: one leaf, over some of its segments.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::physical_plan::metrics::Count;
use serde::{Deserialize, Serialize};
use skein_base::error::{Result, bail};
use skein_base::exec::{Leaf, LeafExec};
use skein_catalog::{ColumnDef, Segment, Table, TableDef};
use skein_storage::scan::{Scan, ScanFilter, SegmentReader, SegmentTable, TimeRange};

use super::expression::{Packed, unreadable};
use super::{Plan, version};
use crate::splice::{SerializedFragment, Slice};

#[derive(Serialize, Deserialize)]
pub(super) struct Errand {
    pub(super) input: Arc<Input>,
    pub(super) task: Task,
}

/// The rows to work on.
#[derive(Serialize, Deserialize)]
pub(super) struct Input {
    /// With only the columns that are needed, of what may be a thousand.
    pub(super) table: Arc<TableDef>,
    pub(super) range: TimeRange,
    pub(super) conditions: Vec<Packed>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    Scan { wanted: Vec<ColumnDef>, limit: Option<usize>, segments: Vec<Arc<Segment>> },
    Splice { recipe: Arc<SerializedFragment<Packed>>, slices: Vec<Slice> },
}

/// An errand, ready to run.
pub(super) struct Opened {
    pub(super) plan: Plan,
    pub(super) counters: Vec<(&'static str, Count)>,
}

impl Errand {
    pub(super) fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = version().into_bytes();
        serde_json::to_writer(&mut bytes, self).map_err(unreadable)?;
        Ok(bytes)
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        // A worker may have been replaced since it was last asked for its build.
        let Some(json) = bytes.strip_prefix(version().as_bytes()) else {
            bail!(SystemError, "it runs another build of skein, {}", version());
        };
        serde_json::from_slice(json).map_err(unreadable)
    }

    pub(super) fn open(self, reader: Arc<SegmentReader>, state: &SessionState) -> Result<Opened> {
        let Input { table, range, conditions } = &*self.input;
        let stock = state.task_ctx();
        let unpack = |packed: &Packed| packed.unpack(&stock);
        let conditions = conditions.iter().map(unpack).collect::<Result<Vec<_>>>()?;
        let mut filter = ScanFilter::new(table, conditions);
        filter.range = *range;
        let source = SegmentTable::new(Arc::new(Table::new(table.clone())), reader, |_| true);
        Ok(match self.task {
            Task::Scan { wanted, limit, segments } => {
                Opened::new(Scan::new(source, filter, segments, wanted, limit, state)?)
            }
            Task::Splice { recipe, slices } => {
                Opened::new(recipe.splice(source, filter, slices, &unpack)?)
            }
        })
    }
}

impl Opened {
    fn new(leaf: impl Leaf) -> Self {
        Self { counters: leaf.counters(), plan: LeafExec::plan(leaf) }
    }
}
