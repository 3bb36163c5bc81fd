//! Plan and expression nodes, built without the name resolution that DataFusion's builder repeats.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, JoinType, NullEquality};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::{AggregateFunction, Case};
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, EmptyRelation, Expr, Filter, Join, Limit, LogicalPlan, Projection,
    Sort, SortExpr, cast, lit,
};
use skein_base::error::Result;
use skein_base::exec::{ProjectSet, SecurityBarrier};

/// The name of columns that order rows which the query's own ORDER BY leaves tied.
pub(super) const TIEBREAK: &str = "(tiebreak)";

pub(super) fn is_tiebreak(key: &SortExpr) -> bool {
    key.expr.try_as_col().is_some_and(|column| column.name.starts_with(TIEBREAK))
}

/// One row of no columns: what a SELECT without FROM reads.
pub(super) fn one_row() -> LogicalPlan {
    let schema = Arc::new(DFSchema::empty());
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema })
}

pub(super) fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().iter().map(|field| Expr::Column(Column::from(field))).collect()
}

pub(super) fn named(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub(super) fn project(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(plan))?))
}

/// Keeps every column and adds `exprs`.
pub(super) fn extend(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    let exprs = columns(&plan).into_iter().chain(exprs).collect();
    project(plan, exprs)
}

pub(super) fn filter(plan: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(plan))?))
}

pub(super) fn aggregate(
    plan: LogicalPlan,
    keys: Vec<Expr>,
    calls: Vec<Expr>,
) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), keys, calls)?))
}

pub(super) fn distinct(plan: LogicalPlan) -> Result<LogicalPlan> {
    let keys = columns(&plan);
    if keys.is_empty() { Ok(limit(plan, 0, Some(1))) } else { aggregate(plan, keys, vec![]) }
}

pub(super) fn sort(plan: LogicalPlan, expr: Vec<SortExpr>) -> LogicalPlan {
    if expr.is_empty() {
        return plan;
    }
    LogicalPlan::Sort(Sort { expr, input: Arc::new(plan), fetch: None })
}

pub(super) fn limit(plan: LogicalPlan, skip: i64, fetch: Option<i64>) -> LogicalPlan {
    if skip == 0 && fetch.is_none() {
        return plan;
    }
    let skip = (skip > 0).then(|| Box::new(lit(skip)));
    LogicalPlan::Limit(Limit { skip, fetch: fetch.map(lit).map(Box::new), input: Arc::new(plan) })
}

/// A join with `condition` as its filter. The optimiser extracts the equality keys.
pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    let condition = condition.or_else(|| (kind != JoinType::Inner).then(|| lit(true)));
    Ok(LogicalPlan::Join(Join::try_new(
        Arc::new(left),
        Arc::new(right),
        vec![],
        condition,
        kind,
        JoinConstraint::On,
        NullEquality::NullEqualsNothing,
        false,
    )?))
}

pub(super) fn aggregate_call(function: Arc<AggregateUDF>, arg: Expr, order: Vec<SortExpr>) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(
        function,
        vec![arg],
        false,
        None,
        order,
        None,
    ))
}

pub(super) fn first_value(value: Expr, order: Vec<SortExpr>) -> Expr {
    aggregate_call(first_value_udaf(), value, order)
}

pub(super) fn count_rows() -> Expr {
    aggregate_call(count_udaf(), lit(1_i64), vec![])
}

pub(super) fn case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    case_of(None, branches, otherwise)
}

/// A CASE that, given a `base`, compares it with the first expression of each branch.
pub(super) fn case_of(
    base: Option<Expr>,
    branches: Vec<(Expr, Expr)>,
    otherwise: Option<Expr>,
) -> Expr {
    let branches = branches.into_iter().map(|(when, then)| (Box::new(when), Box::new(then)));
    Expr::Case(Case::new(base.map(Box::new), branches.collect(), otherwise.map(Box::new)))
}

/// A boolean CASE that is evaluated lazily. The casts stop DataFusion from turning it into ANDs and
/// ORs, which would evaluate every branch.
pub(super) fn lazy_boolean_case(branches: Vec<(Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    let number = |test| cast(test, DataType::Int8);
    let branches = branches.into_iter().map(|(when, then)| (when, number(then))).collect();
    cast(case(branches, otherwise.map(number)), DataType::Boolean)
}

/// Combines terms, with AND or OR for instance, into a tree of minimal depth.
pub(super) fn balanced(mut terms: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if terms.len() <= 1 {
        return terms.pop();
    }
    let right = terms.split_off(terms.len().div_ceil(2));
    Some(join(balanced(terms, join)?, balanced(right, join)?))
}

pub(super) fn contains(expr: &Expr, test: fn(&Expr) -> bool) -> bool {
    let mut found = false;
    visit(expr, &mut |expr| {
        found |= test(expr);
        !found
    });
    found
}

pub(super) fn is_constant(expr: &Expr) -> bool {
    use Expr::*;
    !contains(expr, |e| matches!(e, Column(_) | OuterReferenceColumn(..) | ScalarSubquery(_)))
}

/// Visits top-down, and skips the children of a node for which `visitor` returns false.
pub(super) fn visit(expr: &Expr, visitor: &mut dyn FnMut(&Expr) -> bool) {
    let _never_fails = expr.apply(|expr| {
        Ok(if visitor(expr) { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump })
    });
}

/// Replaces each outermost part of `expr` for which there is a replacement.
pub(super) fn replace(
    expr: &mut Expr,
    replacement: &mut dyn FnMut(&Expr) -> Result<Option<Expr>>,
) -> Result<()> {
    let replaced = std::mem::take(expr).transform_down(|expr| {
        Ok(match replacement(&expr)? {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(expr),
        })
    });
    *expr = replaced?.data;
    Ok(())
}

/// Returns the plan, widened to output the columns that it is sorted by, and its sort order. The
/// order is empty if the plan has none.
pub(super) fn expose_order(plan: LogicalPlan) -> Result<(LogicalPlan, Vec<SortExpr>)> {
    let input = match &plan {
        LogicalPlan::Sort(sort) => return Ok((plan.clone(), sort.expr.clone())),
        // The elements of a single set come in their order.
        _ if let Some(sets) = ProjectSet::of(&plan).filter(|sets| sets.has_one_input_row()) => {
            let (sets, ordinality) = sets.with_ordinality(TIEBREAK)?;
            return Ok((sets.into(), vec![named(&ordinality).sort(true, false)]));
        }
        LogicalPlan::Projection(Projection { input, .. })
        | LogicalPlan::Limit(Limit { input, .. })
        | LogicalPlan::Filter(Filter { input, .. }) => input,
        _ if let Some(barrier) = SecurityBarrier::of(&plan) => &barrier.input,
        _ => return Ok((plan, vec![])),
    };
    let (input, order) = expose_order((**input).clone())?;
    let plan = match plan {
        _ if order.is_empty() => plan,
        LogicalPlan::Projection(Projection { mut expr, .. }) => {
            for column in order.iter().flat_map(|key| key.expr.column_refs()) {
                let column = Expr::Column(column.clone());
                if !expr.contains(&column) {
                    expr.push(column);
                }
            }
            project(input, expr)?
        }
        _ => plan.with_new_exprs(plan.expressions(), vec![input])?,
    };
    Ok((plan, order))
}
