//! The segments that a statement's answer depends on.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use skein_base::error::Result;
use skein_catalog::{LiveRowsId, Snapshot, TableId};
use skein_storage::scan::{ScanFilter, SegmentTable};

use super::MaterializedView;

/// The segments that a statement reads, by table. A write to any others, such as those of a pruned
/// day, leaves its answer valid.
#[derive(Default)]
pub struct ReadSet(Vec<TableRead>);

struct TableRead {
    table: TableId,
    /// Saves comparing the segments while the table's data has not changed at all.
    data_id: u64,
    filter: ScanFilter,
    segments: Vec<LiveRowsId>,
}

impl ReadSet {
    /// Adds what an optimised plan reads.
    pub(super) fn add(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
            if let Some(view) = MaterializedView::of(scan) {
                self.add(&view.body)?;
            } else if let Some(SegmentTable { table, .. }) = SegmentTable::of(scan) {
                let filter = ScanFilter::new(&table.def, scan.filters.iter().cloned());
                let segments =
                    filter.segments(table).map(|segment| segment.live_rows_id()).collect();
                self.0.push(TableRead {
                    table: table.def.id,
                    data_id: table.data_id(),
                    filter,
                    segments,
                });
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// Whether the statement would read the very same segments in `snapshot`.
    pub fn is_unchanged_in(&self, snapshot: &Snapshot) -> bool {
        self.0.iter().all(|read| {
            snapshot.table_by_id(read.table).is_some_and(|table| {
                table.data_id() == read.data_id
                    || read
                        .filter
                        .segments(table)
                        .map(|segment| segment.live_rows_id())
                        .eq(read.segments.iter().copied())
            })
        })
    }

    pub fn bytes(&self) -> usize {
        let read = |read: &TableRead| size_of_val(read.segments.as_slice()) + read.filter.bytes();
        self.0.iter().map(read).sum()
    }
}
