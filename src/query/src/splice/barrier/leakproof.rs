//! Moves the conditions that cannot fail below a barrier, where they prune segments.
//!
//! PostgreSQL calls such operators leakproof. Whatever else a condition holds could tell of a
//! hidden row by failing on it, even if its message were withheld.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result as PlanResult};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, ExprSchemable, Filter, LogicalPlan, Operator};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use skein_base::exec::SecurityBarrier;

use crate::splice::materialized_body;

/// DataFusion's filter pushdown, but for the filters that stand on a barrier. That rule decides by
/// the columns that a condition reads, not by what it does with them.
#[derive(Debug)]
pub(super) struct PushDownLeakproof(pub(super) Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for PushDownLeakproof {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> PlanResult<Transformed<LogicalPlan>> {
        let Some((barrier, conditions)) = filtered_barrier(&plan) else {
            return self.0.rewrite(plan, config);
        };
        let (below, above): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|own| is_leakproof_over(&barrier.input, own));
        if below.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let input = filtered(LogicalPlan::clone(&barrier.input), below)?;
        filtered(barrier.with_input(input).into(), above).map(Transformed::yes)
    }
}

/// The barrier under any number of filters, and their conditions from the bottom up.
fn filtered_barrier(plan: &LogicalPlan) -> Option<(&SecurityBarrier, Vec<&Expr>)> {
    let LogicalPlan::Filter(filter) = plan else {
        return Some((SecurityBarrier::of(plan)?, Vec::new()));
    };
    let (barrier, mut conditions) = filtered_barrier(&filter.input)?;
    conditions.extend(split_conjunction(&filter.predicate));
    Some((barrier, conditions))
}

fn filtered(plan: LogicalPlan, conditions: Vec<&Expr>) -> PlanResult<LogicalPlan> {
    match conjunction(conditions.into_iter().cloned()) {
        Some(condition) => Filter::try_new(condition, Arc::new(plan)).map(LogicalPlan::Filter),
        None => Ok(plan),
    }
}

pub(in crate::splice) fn all_parts(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    matches!(expr.exists(|part| Ok(!test(part))), Ok(false))
}

/// Whether an expression over the rows of `plan` is leakproof, with the definitions of its columns.
pub(in crate::splice) fn is_leakproof_over(plan: &LogicalPlan, expr: &Expr) -> bool {
    all_parts(expr, is_leakproof) && are_leakproof_columns(plan, expr.column_refs())
}

/// Whether all of an expression is leakproof, but for the aggregate that it may be a call of.
pub(in crate::splice) fn is_leakproof_call(expr: &Expr) -> bool {
    all_parts(expr, |part| is_leakproof(part) || matches!(part, Expr::AggregateFunction(_)))
}

/// Whether this operation, apart from its operands, succeeds on any values and has no effect.
pub(in crate::splice) fn is_leakproof(operation: &Expr) -> bool {
    use Expr::*;
    use Operator::{And, Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq, Or};
    match operation {
        BinaryExpr(binary) => matches!(
            binary.op,
            Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | And | Or
        ),
        Alias(_) | Column(_) | Literal(..) | Not(_) | Between(_) | InList(_) | Case(_) => true,
        IsNull(_) | IsTrue(_) | IsFalse(_) | IsUnknown(_) | GroupingSet(_) => true,
        IsNotNull(_) | IsNotTrue(_) | IsNotFalse(_) | IsNotUnknown(_) => true,
        _ => false,
    }
}

/// Whether these output `columns` of a view can be computed for any row. A condition that moves
/// down has their definitions put in, and may then come before the view's own conditions.
fn are_leakproof_columns(plan: &LogicalPlan, columns: HashSet<&Column>) -> bool {
    let positions = columns.iter().filter_map(|column| plan.schema().maybe_index_of_column(column));
    let positions: Vec<usize> = positions.collect();
    let are_defined_by = |exprs: Vec<&Expr>, input: &LogicalPlan| {
        let is_safe = |part: &Expr| is_leakproof(part) || is_of_time(part, input.schema());
        exprs.iter().all(|expr| all_parts(expr, is_safe))
            && are_leakproof_columns(input, exprs.into_iter().flat_map(Expr::column_refs).collect())
    };
    let are_passed_on_by = |input: &LogicalPlan, positions: &[usize]| {
        let all = input.schema().columns();
        are_leakproof_columns(input, positions.iter().map(|&at| &all[at]).collect())
    };
    match plan {
        _ if positions.is_empty() => true,
        LogicalPlan::Projection(projection) => {
            let exprs = positions.iter().map(|&at| &projection.expr[at]);
            are_defined_by(exprs.collect(), &projection.input)
        }
        // A condition on an aggregate's result stays above it.
        LogicalPlan::Aggregate(aggregate) => {
            let keys = match &aggregate.group_expr[..] {
                [sets @ Expr::GroupingSet(_)] => vec![sets],
                keys => positions.iter().filter_map(|&at| keys.get(at)).collect(),
            };
            are_defined_by(keys, &aggregate.input)
        }
        LogicalPlan::TableScan(scan) => materialized_body(scan).is_none_or(|body| {
            let of_body = |&at: &usize| scan.projection.as_ref().map_or(at, |kept| kept[at]);
            are_passed_on_by(body, &positions.iter().map(of_body).collect::<Vec<_>>())
        }),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().into_iter().all(|input| are_passed_on_by(input, &positions))
        }
        _ => plan.inputs().into_iter().all(|input| are_leakproof_columns(input, columns.clone())),
    }
}

/// Whether this is a function of one time and constants, such as `ts::date`. With constants that
/// the view's owner chose it can fail only at the ends of the calendar.
fn is_of_time(operation: &Expr, schema: &DFSchema) -> bool {
    let Expr::ScalarFunction(call) = operation else { return false };
    let variables: Vec<_> = call.args.iter().filter(|arg| arg.as_literal().is_none()).collect();
    matches!(variables[..], [time] if time.get_type(schema).is_ok_and(|ty| ty.is_temporal()))
}
