//! `EXISTS` and `NOT EXISTS` in a `WHERE` clause, as a semi-join or an anti-join.
//!
//! This is for the usual subquery, which meets its outer row only in equalities of its own `WHERE`.
//! `decorrelate` can take any, but reads the outer rows three times and joins three times.

use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use skein_base::error::Result;

use super::decorrelate::outer_columns;
use super::subquery::as_exists;
use super::{Binder, nodes};

impl Binder<'_> {
    /// The rows of `plan` for which `term` holds, if that is such a subquery.
    pub(super) fn semi_join(&self, plan: &LogicalPlan, term: &Expr) -> Result<Option<LogicalPlan>> {
        let (kind, term) = match term {
            Expr::Not(negated) => (JoinType::LeftAnti, &**negated),
            _ => (JoinType::LeftSemi, term),
        };
        let Some(mut inner) = as_exists(term) else { return Ok(None) };
        while let LogicalPlan::Projection(projection) = inner {
            inner = &projection.input;
        }
        let LogicalPlan::Filter(filter) = inner else { return Ok(None) };
        let (mut keys, own): (Vec<_>, Vec<_>) = split_conjunction(&filter.predicate)
            .into_iter()
            .cloned()
            .partition(Expr::contains_outer);
        let is_of_plan = |column: &Column| plan.schema().has_column(column);
        if !keys.iter().all(is_join_key)
            || filter.predicate.is_volatile()
            || !outer_columns(inner).iter().all(is_of_plan)
            || inner.schema().columns().iter().any(is_of_plan)
            || [plan, &filter.input].iter().any(|side| !outer_columns(side).is_empty())
        {
            return Ok(None);
        }

        for key in &mut keys {
            nodes::replace(key, &mut |part| match part {
                Expr::OuterReferenceColumn(_, column) => Ok(Some(Expr::Column(column.clone()))),
                _ => Ok(None),
            })?;
        }
        let rows = LogicalPlan::clone(&filter.input);
        let rows = nodes::balanced(own, Expr::and).into_iter().try_fold(rows, nodes::filter)?;
        nodes::join(plan.clone(), rows, kind, nodes::balanced(keys, Expr::and)).map(Some)
    }
}

/// Whether this equates an outer column with something of the inner row alone.
fn is_join_key(term: &Expr) -> bool {
    let Expr::BinaryExpr(test) = term else { return false };
    let is_pair = |outer: &Expr, inner: &Expr| {
        matches!(outer, Expr::OuterReferenceColumn(..))
            && inner.any_column_refs()
            && !inner.contains_outer()
            && !nodes::contains(inner, |part| matches!(part, Expr::ScalarSubquery(_)))
    };
    test.op == Operator::Eq
        && (is_pair(&test.left, &test.right) || is_pair(&test.right, &test.left))
}
