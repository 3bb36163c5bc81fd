//! Splits a scan's `tags @> '{"a": "x", "b": "y"}'` into a condition for each member.
//!
//! A scan reads a member as a column of its own, where `@>` would parse every value.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::LogicalPlan;
use skein_functions::member_conditions;
use skein_storage::scan::SegmentTable;

/// Each member costs a pass over a segment's values when it is first read.
const MAX_MEMBERS: usize = 16;

pub(super) fn split(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
    let mut is_changed = false;
    if SegmentTable::of(&scan).is_some() {
        for filter in std::mem::take(&mut scan.filters) {
            let members = member_conditions(&filter).filter(|all| all.len() <= MAX_MEMBERS);
            is_changed |= members.is_some();
            scan.filters.extend(members.unwrap_or_else(|| vec![filter]));
        }
    }
    Ok(Transformed::new_transformed(LogicalPlan::TableScan(scan), is_changed))
}
