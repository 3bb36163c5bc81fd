//! Running small subqueries first, so that what they filter can be pruned and spliced.
//!
//! ```text
//! WHERE page IN (SELECT page FROM ... LIMIT 5)    =>    WHERE page IN ('a', 'b', 'c', 'd', 'e')
//! WHERE ts > (SELECT max(ts) FROM hits) - ...     =>    WHERE ts > '2014-08-20 23:59:59' - ...
//! ```
//!
//! Left alone the first would be a join, and an aggregate above a join is computed afresh each time.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Subquery, Values, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use futures::TryStreamExt;
use skein_base::error::{Result, bail};
use skein_storage::scan::SegmentTable;

use super::Planner;
use crate::runtime;

/// The longest list that a subquery is turned into.
const MOST_ROWS: i64 = 1000;

/// A subquery in a condition whose result is one column of `source`.
struct Small {
    subquery: Subquery,
    source: LogicalPlan,
    column: usize,
    is_scalar: bool,
}

impl Planner<'_> {
    pub(super) async fn settle_subqueries(
        &mut self,
        mut query: LogicalPlan,
    ) -> Result<LogicalPlan> {
        while let Some(small) = find(&query)? {
            let rows = self.run(&small).await?;
            query = replace(query, &small, &rows)?;
        }
        Ok(query)
    }

    async fn run(&mut self, small: &Small) -> Result<Vec<Vec<ScalarValue>>> {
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
                let values =
                    batch.columns().iter().map(|column| ScalarValue::try_from_array(column, row));
                rows.push(values.collect::<Result<_, _>>()?);
            }
        }
        self.subqueries.push(plan);
        Ok(rows)
    }
}

/// Some small subquery in a condition on stored rows.
fn find(query: &LogicalPlan) -> Result<Option<Small>> {
    let mut found = None;
    query.apply(|node| match node {
        // Its working table has rows only while it runs.
        LogicalPlan::RecursiveQuery(_) => Ok(TreeNodeRecursion::Jump),
        LogicalPlan::Filter(filter) => filter.predicate.apply(|expr| {
            found = small(expr)
                .filter(|small| stands_alone(&small.source) && reads_segments(&filter.input));
            Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        }),
        _ => Ok(TreeNodeRecursion::Continue),
    })?;
    Ok(found)
}

fn small(expr: &Expr) -> Option<Small> {
    let (subquery, is_scalar) = match expr {
        Expr::ScalarSubquery(subquery) => (subquery, true),
        Expr::InSubquery(InSubquery { subquery, .. }) => (subquery, false),
        _ => return None,
    };
    let (source, column) = match is_scalar {
        true => (&*subquery.subquery, 0),
        false => limited(&subquery.subquery, 0)?,
    };
    let small = Small { subquery: subquery.clone(), source: source.clone(), column, is_scalar };
    subquery.outer_ref_columns.is_empty().then_some(small)
}

/// The small `LIMIT` that a column comes straight from, and its position there.
fn limited(plan: &LogicalPlan, column: usize) -> Option<(&LogicalPlan, usize)> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => limited(&alias.input, column),
        LogicalPlan::Projection(projection) => {
            let source = projection.expr[column].clone().unalias();
            limited(
                &projection.input,
                projection.input.schema().maybe_index_of_column(source.try_as_col()?)?,
            )
        }
        LogicalPlan::Limit(limit) => {
            let fetch = ExprSimplifier::new(SimplifyContext::default())
                .simplify(*limit.fetch.clone()?)
                .ok()?;
            matches!(fetch.as_literal()?, ScalarValue::Int64(Some(..=MOST_ROWS)))
                .then_some((plan, column))
        }
        _ => None,
    }
}

/// Whether every run of the plan, wherever it stands, gives the same rows.
fn stands_alone(plan: &LogicalPlan) -> bool {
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

/// Puts the rows in place of the subquery, and of its source wherever else the query reads that,
/// as it does a `WITH` query that it both filters by and joins.
fn replace(query: LogicalPlan, small: &Small, rows: &[Vec<ScalarValue>]) -> Result<LogicalPlan> {
    let schema = small.source.schema();
    let literals = |row: &Vec<ScalarValue>| row.iter().cloned().map(lit).collect();
    // The list is part of a cache key, which should outlast a change of places among its members.
    let mut list: Vec<Expr> = rows.iter().map(|row| lit(row[small.column].clone())).collect();
    list.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    let is_ours = |subquery: &Subquery| Arc::ptr_eq(&subquery.subquery, &small.subquery.subquery);

    let settle = |expr| match expr {
        Expr::ScalarSubquery(subquery) if is_ours(&subquery) => {
            let null = ScalarValue::try_from(schema.field(0).data_type())?;
            Ok(Transformed::yes(list.first().cloned().unwrap_or(lit(null))))
        }
        Expr::InSubquery(InSubquery { expr, subquery, negated }) if is_ours(&subquery) => {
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
        LogicalPlan::Filter(_) => node.map_expressions(|predicate| predicate.transform_up(settle)),
        _ => Ok(Transformed::no(node)),
    })?;
    Ok(replaced.data)
}

/// Equality of plans overlooks what their scans read, so that is compared too.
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
