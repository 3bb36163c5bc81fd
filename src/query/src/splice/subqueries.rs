//! Runs small subqueries while planning, so that the scans they filter can be pruned and spliced.
//!
//! ```text
//! WHERE page IN (SELECT page FROM ... LIMIT 5)      =>    WHERE page IN ('a', 'b', 'c', 'd', 'e')
//! WHERE site IN (SELECT site FROM access WHERE ...) =>    WHERE site IN ('north', 'south')
//! WHERE ts > (SELECT max(ts) FROM hits) - ...       =>    WHERE ts > '2014-08-20 23:59:59' - ...
//! ```
//!
//! Otherwise the first two would be joins, which prune nothing.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Subquery, Values, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use futures::TryStreamExt;
use skein_base::error::{Result, bail};
use skein_base::exec::SecurityBarrier;
use skein_storage::scan::SegmentTable;

use super::Planner;
use crate::runtime;

/// The most rows that an `IN` subquery may have to be inlined as a list.
const MAX_INLINED_ROWS: i64 = 1000;

/// The most rows that the table of an `IN` subquery without a `LIMIT` may have. The subquery is run
/// in vain if it turns out to give too many.
const MAX_LOOKUP_ROWS: u64 = 10_000;

/// An uncorrelated scalar or `IN` subquery in a filter, whose result is one column of `source`.
struct SmallSubquery {
    subquery: Subquery,
    source: LogicalPlan,
    column: usize,
    is_scalar: bool,
}

impl Planner<'_> {
    /// Runs each small subquery of `query`, and replaces it with its result.
    pub(super) async fn inline_subqueries(
        &mut self,
        mut query: LogicalPlan,
    ) -> Result<LogicalPlan> {
        let mut too_long = Vec::new();
        while let Some(small) = find(&query, &too_long)? {
            match self.run(&small).await? {
                Some(rows) => query = replace(query, &small, &rows)?,
                None => too_long.push(small.subquery.subquery),
            }
        }
        Ok(query)
    }

    /// `None` if there are too many rows to inline.
    async fn run(&mut self, small: &SmallSubquery) -> Result<Option<Vec<Vec<ScalarValue>>>> {
        let plan = Box::pin(self.plan(small.source.clone())).await?;
        let mut batches = runtime::run(plan.clone(), self.state)?;
        let mut rows = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            for row in 0..batch.num_rows() {
                if small.is_scalar && !rows.is_empty() {
                    bail!(
                        CardinalityViolation,
                        "more than one row returned by a subquery used as an expression"
                    );
                }
                if rows.len() as i64 == MAX_INLINED_ROWS {
                    return Ok(None);
                }
                let values =
                    batch.columns().iter().map(|column| ScalarValue::try_from_array(column, row));
                rows.push(values.collect::<Result<_, _>>()?);
            }
        }
        self.subqueries.push(plan);
        Ok(Some(rows))
    }
}

/// Finds a small subquery in a filter over stored rows, other than those `except`.
fn find(query: &LogicalPlan, except: &[Arc<LogicalPlan>]) -> Result<Option<SmallSubquery>> {
    let is_excepted = |plan: &Arc<LogicalPlan>| except.iter().any(|other| Arc::ptr_eq(other, plan));
    let mut found = None;
    query.apply(|node| match node {
        // A recursive query's working table has rows only while it runs.
        LogicalPlan::RecursiveQuery(_) => Ok(TreeNodeRecursion::Jump),
        LogicalPlan::Filter(filter) => filter.predicate.apply(|expr| {
            found = as_small(expr)
                .filter(|small| !is_excepted(&small.subquery.subquery))
                .filter(|small| is_self_contained(&small.source) && reads_segments(&filter.input));
            Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        }),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(found)
}

fn as_small(expr: &Expr) -> Option<SmallSubquery> {
    let (subquery, (source, column)) = match expr {
        Expr::ScalarSubquery(subquery) => (subquery, (&*subquery.subquery, 0)),
        Expr::InSubquery(InSubquery { subquery, negated, .. }) => {
            let plan = &*subquery.subquery;
            let lookup = || (!negated && is_lookup(plan)).then_some((plan, 0));
            (subquery, limit_source(plan, 0).or_else(lookup)?)
        }
        _ => return None,
    };
    let is_scalar = matches!(expr, Expr::ScalarSubquery(_));
    let small =
        SmallSubquery { subquery: subquery.clone(), source: source.clone(), column, is_scalar };
    subquery.outer_ref_columns.is_empty().then_some(small)
}

/// Whether `plan` looks up keys in one small table, as a view does to learn what its reader may
/// see. A list compares floats by their bits, so they are left to a join.
fn is_lookup(plan: &LogicalPlan) -> bool {
    let key = plan.schema().field(0).data_type();
    !key.is_floating() && !key.is_nested() && reads_small_table(plan)
}

fn reads_small_table(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => SegmentTable::of(scan)
            .is_some_and(|source| source.table.totals().rows <= MAX_LOOKUP_ROWS),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::SubqueryAlias(_) => reads_small_table(plan.inputs()[0]),
        _ => SecurityBarrier::of(plan).is_some_and(|barrier| reads_small_table(&barrier.input)),
    }
}

/// The small `LIMIT` that `column` comes straight from, and the column's index there.
fn limit_source(plan: &LogicalPlan, column: usize) -> Option<(&LogicalPlan, usize)> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => limit_source(&alias.input, column),
        LogicalPlan::Projection(projection) => {
            let source = projection.expr[column].clone().unalias();
            limit_source(
                &projection.input,
                projection.input.schema().maybe_index_of_column(source.try_as_col()?)?,
            )
        }
        LogicalPlan::Extension(_) => limit_source(&SecurityBarrier::of(plan)?.input, column),
        LogicalPlan::Limit(limit) => {
            let fetch = ExprSimplifier::new(SimplifyContext::default())
                .simplify(*limit.fetch.clone()?)
                .ok()?;
            matches!(fetch.as_literal()?, ScalarValue::Int64(Some(..=MAX_INLINED_ROWS)))
                .then_some((plan, column))
        }
        _ => None,
    }
}

/// Whether `plan` gives the same rows wherever and whenever it is executed.
fn is_self_contained(plan: &LogicalPlan) -> bool {
    !any_node(plan, |node| {
        node.contains_outer_reference() || node.expressions().iter().any(Expr::is_volatile)
    })
}

fn reads_segments(plan: &LogicalPlan) -> bool {
    any_node(
        plan,
        |node| matches!(node, LogicalPlan::TableScan(scan) if SegmentTable::of(scan).is_some()),
    )
}

fn any_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> bool {
    let visit = plan.apply_with_subqueries(|node| {
        Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    matches!(visit, Ok(TreeNodeRecursion::Stop))
}

/// Replaces the subquery with `rows`, and also its source wherever else the query reads that, as
/// with a `WITH` query that is both filtered by and joined.
fn replace(
    query: LogicalPlan,
    small: &SmallSubquery,
    rows: &[Vec<ScalarValue>],
) -> Result<LogicalPlan> {
    let schema = small.source.schema();
    let literals = |row: &Vec<ScalarValue>| row.iter().cloned().map(lit).collect();
    // Sorted, because the list is part of a cache key, which should not change with the order of
    // the rows.
    let mut list: Vec<Expr> = rows.iter().map(|row| lit(row[small.column].clone())).collect();
    list.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    list.dedup();
    let is_target = |subquery: &Subquery| Arc::ptr_eq(&subquery.subquery, &small.subquery.subquery);

    let inline = |expr| match expr {
        Expr::ScalarSubquery(subquery) if is_target(&subquery) => {
            let null = ScalarValue::try_from(schema.field(0).data_type())?;
            Ok(Transformed::yes(list.first().cloned().unwrap_or(lit(null))))
        }
        Expr::InSubquery(InSubquery { expr, subquery, negated }) if is_target(&subquery) => {
            Ok(Transformed::yes(if list.is_empty() {
                lit(negated)
            } else {
                expr.in_list(list.clone(), negated)
            }))
        }
        other => Ok(Transformed::no(other)),
    };
    let replaced = query.transform_down(|node| match node {
        _ if is_same(&node, &small.source) => Ok(Transformed::yes(match rows {
            [] => LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: schema.clone(),
            }),
            _ => LogicalPlan::Values(Values {
                schema: schema.clone(),
                values: rows.iter().map(literals).collect(),
            }),
        })),
        LogicalPlan::Filter(_) => node.map_expressions(|predicate| predicate.transform_up(inline)),
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(replaced.data)
}

/// Compares two plans, and also the tables that they scan, which `==` ignores.
fn is_same(a: &LogicalPlan, b: &LogicalPlan) -> bool {
    let sources = |plan: &LogicalPlan| {
        let mut sources = Vec::new();
        let visit = plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                sources.push(Arc::as_ptr(&scan.source).addr());
            }
            Ok(TreeNodeRecursion::Continue)
        });
        visit.map(|_| sources).ok()
    };
    a == b && sources(a) == sources(b)
}
