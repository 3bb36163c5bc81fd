//! The segments that a statement's answer depends on.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use skein_base::error::Result;
use skein_catalog::{LiveRowsId, Snapshot, Table, TableId};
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
    /// The scan's filter, and the segments that pass it. `None` stands for all segments.
    pruned: Option<(ScanFilter, Vec<LiveRowsId>)>,
}

impl ReadSet {
    /// Adds what an optimised plan reads.
    pub(super) async fn add(&mut self, plan: &LogicalPlan) -> Result<()> {
        for (table, filter) in scans(plan)? {
            let mut pruned = filter.map(|filter| (filter, Vec::new()));
            if let Some((filter, segments)) = &mut pruned {
                *segments = passing(filter, &table).await?;
            }
            self.0.push(TableRead { table: table.def.id, data_id: table.data_id(), pruned });
        }
        Ok(())
    }

    /// Whether the statement would read the very same segments in `snapshot`. False also if that
    /// cannot be told without reading a manifest.
    pub fn is_unchanged_in(&self, snapshot: &Snapshot) -> bool {
        self.0.iter().all(|read| {
            snapshot.table_by_id(read.table).is_some_and(|table| {
                table.data_id() == read.data_id
                    || read.pruned.as_ref().is_some_and(|(filter, then)| {
                        matches!(passing(filter, table).now_or_never(), Some(Ok(now)) if now == *then)
                    })
            })
        })
    }

    pub fn bytes(&self) -> usize {
        let pruned = self.0.iter().flat_map(|read| &read.pruned);
        pruned.map(|(filter, segments)| size_of_val(segments.as_slice()) + filter.bytes()).sum()
    }
}

async fn passing(filter: &ScanFilter, table: &Table) -> Result<Vec<LiveRowsId>> {
    Ok(filter.segments(table).await?.iter().map(|segment| segment.live_rows_id()).collect())
}

/// The tables that a plan scans, each with its filter. A materialized view's have none.
fn scans(plan: &LogicalPlan) -> Result<Vec<(Arc<Table>, Option<ScanFilter>)>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        if let Some(view) = MaterializedView::of(scan) {
            found.extend(scans(&view.body)?.into_iter().map(|(table, _)| (table, None)));
        } else if let Some(SegmentTable { table, .. }) = SegmentTable::of(scan) {
            let filter = ScanFilter::new(&table.def, scan.filters.iter().cloned());
            found.push((table.clone(), Some(filter)));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
