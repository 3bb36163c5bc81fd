//! Tells a scan of the `ORDER BY ... LIMIT` above it, so that it can skip most rows and segments.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, Sort, TableScan};
use skein_base::exec::SecurityBarrier;
use skein_storage::scan::{FirstRows, SegmentTable};

use super::barrier::barriers;
use super::trace::Trace;

/// The scan sorts the best keys again whenever it finds better ones, which suits only a few.
const MAX_ROWS: usize = 10_000;

pub(super) fn push_down(node: LogicalPlan, use_cache: bool) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Sort(sort) = &node else { return Ok(Transformed::no(node)) };
    let Some(source) = told_source(sort, use_cache) else { return Ok(Transformed::no(node)) };
    let source = provider_as_source(Arc::new(source));
    node.transform_down(|node| match node {
        LogicalPlan::TableScan(scan) => Ok(Transformed::yes(LogicalPlan::TableScan(TableScan {
            source: source.clone(),
            ..scan
        }))),
        other => Ok(Transformed::no(other)),
    })
}

fn told_source(sort: &Sort, use_cache: bool) -> Option<SegmentTable> {
    let count = sort.fetch.filter(|count| (1..=MAX_ROWS).contains(count))?;
    let (mut source, key) = (scanned(&sort.input)?.clone(), sort.expr.first()?);
    let schema = sort.input.schema();
    key.expr.get_type(schema).ok().filter(|ty| !ty.is_nested() && !ty.is_null())?;
    let expr = Trace::of(&sort.input)?.inline([&key.expr], schema)?.pop()?;
    // The scan evaluates the key for hidden rows too.
    if !barriers(&sort.input).is_empty() {
        expr.try_as_col()?;
    }
    source.first_rows = Some(FirstRows { key: key.with_expr(expr), count, use_cache });
    Some(source)
}

/// The table of which `plan` yields a row for each that is scanned.
fn scanned(plan: &LogicalPlan) -> Option<&SegmentTable> {
    match plan {
        LogicalPlan::TableScan(scan) => SegmentTable::of(scan),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => scanned(plan.inputs()[0]),
        _ => scanned(&SecurityBarrier::of(plan)?.input),
    }
}
