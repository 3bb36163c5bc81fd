//! Optimises a query that only filters, groups and sorts one table, in one pass of a few rules.
//!
//! DataFusion repeats all its rules until the plan stands, which takes longer than finding a series does.
//! With the filter already on the scan and no limit to push past it, no rule leaves work for another pass.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{Optimizer, OptimizerContext};
use skein_base::error::Result;
use skein_base::exec::SecurityBarrier;
use skein_storage::scan::SegmentTable;

const RULES: [&str; 9] = [
    "simplify_expressions",
    "replace_distinct_aggregate",
    "eliminate_duplicated_expr",
    "eliminate_filter",
    "push_down_filter",
    "single_distinct_aggregation_to_group_by",
    "eliminate_group_by_constant",
    "common_sub_expression_eliminate",
    "optimize_projections",
];

pub(super) fn suffices(plan: &LogicalPlan) -> bool {
    let is_scan = |plan: &LogicalPlan| matches!(plan, LogicalPlan::TableScan(scan) if SegmentTable::of(scan).is_some());
    let is_simple = match plan {
        LogicalPlan::TableScan(_) => is_scan(plan),
        LogicalPlan::Filter(filter) => is_scan(&filter.input),
        LogicalPlan::Sort(sort) => sort.fetch.is_none(),
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) => true,
        LogicalPlan::Extension(_) => SecurityBarrier::of(plan).is_none(),
        _ => false,
    };
    let has_subquery = |expr: &Expr| {
        expr.exists(|part| {
            Ok(matches!(
                part,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
            ))
        })
    };
    let search = |expr: &Expr| {
        Ok(if has_subquery(expr)? { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    is_simple
        && matches!(plan.apply_expressions(search), Ok(TreeNodeRecursion::Continue))
        && plan.inputs().into_iter().all(suffices)
}

pub(super) fn optimize(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let analyzed = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let rules = state.optimizers().iter().filter(|rule| RULES.contains(&rule.name())).cloned();
    let context = OptimizerContext::new_with_config_options(Arc::clone(state.config_options()))
        .with_max_passes(1);
    Ok(Optimizer::with_rules(rules.collect()).optimize(analyzed, &context, |_, _| {})?)
}
