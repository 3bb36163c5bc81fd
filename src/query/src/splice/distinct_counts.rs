//! Rewrites `count(DISTINCT x)` over tables as a count of the groups of an inner aggregate.
//!
//! ```text
//! SELECT page, count(DISTINCT visitor), count(*) FROM hits GROUP BY page
//!
//! Join: on page, where NULL matches NULL
//!   Aggregate: by page: count(*)
//!   Aggregate: by page: count(visitor)
//!     Aggregate: by page, visitor
//! ```
//!
//! The state of a distinct count is a list of its values, which cannot spill and is merged whole on
//! each refresh. In this form each count is a fragment that is divided by its own key, and keeps one
//! number for each group. DataFusion does the same, but only for a single count with no `FILTER`.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::functions_aggregate::count::{Count, count};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ident, lit,
    when,
};
use itertools::Itertools;
use skein_base::exec::SecurityBarrier;
use skein_storage::scan::{SegmentTable, is_immutable};

use super::barrier::is_leakproof_over;
use super::trace::Trace;

/// Each count reads the input again.
const MAX_COUNTS: usize = 8;

pub(super) fn split(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &node {
        LogicalPlan::Aggregate(aggregate) if is_worth_splitting(aggregate) => {
            split_aggregate(aggregate).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    }
}

/// The argument and the `FILTER` of a distinct count.
fn distinct_count(call: &Expr) -> Option<(&Expr, Option<&Expr>)> {
    match call {
        Expr::Alias(alias) => distinct_count(&alias.expr),
        Expr::AggregateFunction(call)
            if call.params.distinct && call.func.inner().is::<Count>() =>
        {
            Some((call.params.args.iter().exactly_one().ok()?, call.params.filter.as_deref()))
        }
        _ => None,
    }
}

fn is_worth_splitting(aggregate: &Aggregate) -> bool {
    let values = aggregate.aggr_expr.iter().filter_map(distinct_count).map(|(value, _)| value);
    let is_scalar = |expr: &Expr| {
        !matches!(expr, Expr::GroupingSet(_))
            && expr
                .get_type(aggregate.input.schema())
                .is_ok_and(|ty| !ty.is_nested() && !ty.is_null())
    };
    (1..=MAX_COUNTS).contains(&values.clone().count())
        && aggregate.group_expr.iter().chain(values).all(is_scalar)
        && aggregate.group_expr.iter().chain(&aggregate.aggr_expr).all(is_immutable)
        && is_repeatable(&aggregate.input)
}

/// Whether the plan reads only tables, and gives the same rows each time.
fn is_repeatable(plan: &LogicalPlan) -> bool {
    let visit = plan.apply_with_subqueries(|node| {
        use LogicalPlan::*;
        let is_known = match node {
            TableScan(scan) => SegmentTable::of(scan).is_some(),
            Projection(_) | Filter(_) | Join(_) | SubqueryAlias(_) | Subquery(_) => true,
            _ => SecurityBarrier::of(node).is_some(),
        };
        let is_repeatable = is_known && !node.expressions().iter().any(Expr::is_volatile);
        Ok(if is_repeatable { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    });
    matches!(visit, Ok(TreeNodeRecursion::Continue))
}

fn key_name(at: usize) -> String {
    format!("key#{at}")
}

fn named_keys(aggregate: &Aggregate) -> impl Iterator<Item = Expr> {
    let keys = aggregate.group_expr.iter().enumerate();
    keys.map(|(at, key)| key.clone().unalias().alias(key_name(at)))
}

/// The keys of `aggregate`, and under `name` how many distinct values pass the filter.
fn counted_groups(
    aggregate: &Aggregate,
    value: &Expr,
    filter: Option<&Expr>,
    name: &str,
    is_never_null: bool,
) -> Result<LogicalPlanBuilder> {
    // The optimiser moves a condition below joins, where it would see the rows that they drop.
    let cannot_fail = |expr: &Expr| is_leakproof_over(&aggregate.input, expr);
    let (mut rows, mut value) = (LogicalPlanBuilder::from(aggregate.input.clone()), value.clone());
    let mut passes = None;
    match filter.cloned() {
        Some(filter) if cannot_fail(&filter) => rows = rows.filter(filter)?,
        // A column stays as it is, so that the rows can be divided by it.
        Some(filter) if value.try_as_col().is_some() => passes = Some(filter.alias("passes#")),
        Some(filter) => value = when(filter, value).end()?,
        None => {}
    }
    let mut counted = ident("value#");
    if value.try_as_col().is_some() && cannot_fail(&value) {
        // NULL is often the most frequent key by far, and would make one partition of most rows.
        rows = if is_never_null { rows } else { rows.filter(value.clone().is_not_null())? };
        counted = lit(1_i64);
    }
    let mut count = count(counted);
    if passes.is_some() {
        count = count.filter(ident("passes#")).build()?;
    }
    rows = rows.project(named_keys(aggregate).chain([value.alias("value#")]).chain(passes))?;
    let columns = rows.schema().columns().into_iter().map(Expr::Column).collect_vec();
    let keys = columns[..aggregate.group_expr.len()].to_vec();
    rows.aggregate(columns, Vec::<Expr>::new())?.aggregate(keys, [count.alias(name)])
}

fn split_aggregate(aggregate: &Aggregate) -> Result<LogicalPlan> {
    let key_count = aggregate.group_expr.len();
    let call_name = |at: usize| format!("call#{at}");
    let input = || LogicalPlanBuilder::from(Arc::clone(&aggregate.input));

    let (counts, others): (Vec<_>, Vec<_>) = aggregate
        .aggr_expr
        .iter()
        .enumerate()
        .partition(|(_, call)| distinct_count(call).is_some());
    let counts =
        counts.into_iter().filter_map(|(at, call)| Some((at, distinct_count(call)?))).collect_vec();
    let trace = Trace::of(&aggregate.input);
    let is_never_null = |value: &Expr| {
        let Some(trace) = &trace else { return false };
        trace
            .inline([value], aggregate.input.schema())
            .is_some_and(|own| trace.is_never_null(&own[0]))
    };

    // The first branch must have every group, which a count that skips rows may not.
    let mut branches = Vec::new();
    let has_every_group =
        key_count == 0 || matches!(counts[0].1, (value, None) if is_never_null(value));
    if !others.is_empty() || !has_every_group {
        let calls = others.iter().map(|(at, call)| (*call).clone().unalias().alias(call_name(*at)));
        branches.push((
            input().aggregate(named_keys(aggregate), calls)?,
            others.iter().map(|(at, _)| *at).collect(),
        ));
    }
    for &(at, (value, filter)) in &counts {
        branches.push((
            counted_groups(aggregate, value, filter, &call_name(at), is_never_null(value))?,
            vec![at],
        ));
    }

    let column = |branch: usize, name: String| Column::new(Some(format!("counts#{branch}")), name);
    let key_of =
        |branch: usize| (0..key_count).map(|at| column(branch, key_name(at))).collect_vec();
    let mut outputs = key_of(0).into_iter().map(Expr::Column).collect_vec();
    outputs.resize(key_count + aggregate.aggr_expr.len(), lit(0_i64));
    let mut joined: Option<LogicalPlanBuilder> = None;
    for (branch, (plan, calls)) in branches.into_iter().enumerate() {
        for at in calls {
            let own = Expr::Column(column(branch, call_name(at)));
            outputs[key_count + at] = match branch {
                0 => own,
                _ => when(own.clone().is_not_null(), own).otherwise(lit(0_i64))?,
            };
        }
        let (plan, on) = (plan.alias(format!("counts#{branch}"))?, (key_of(0), key_of(branch)));
        joined = Some(match joined {
            None => plan,
            Some(left) if key_count == 0 => left.cross_join(plan.build()?)?,
            Some(left) => left.join_detailed(
                plan.build()?,
                JoinType::Left,
                on,
                None,
                NullEquality::NullEqualsNull,
            )?,
        });
    }
    let named = outputs.into_iter().zip(aggregate.schema.columns());
    let named = named.map(|(output, column)| output.alias_qualified(column.relation, column.name));
    joined.unwrap_or_else(input).project(named)?.build()
}
