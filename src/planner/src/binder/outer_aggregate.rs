//! Aggregates that are written in a subquery and belong to a query around it.
//!
//! An aggregate belongs to the innermost query whose columns it reads. In
//! `SELECT (SELECT max(t.n)) FROM t` it is computed once over `t`, and is a constant to the subquery.

use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, ExprSchemable};
use skein_base::error::{Error, Result, error};

use super::decorrelate::correlated_columns;
use super::scope::Scope;
use super::{Binder, Typed, nodes};

impl Binder<'_> {
    /// Hands each aggregate of an outer query in `value` to that query, and refers to its result.
    pub(super) fn hoist_outer_aggregates(&self, mut value: Typed) -> Result<Typed> {
        nodes::replace(&mut value.expr, &mut |call| match self.outer_owner(call) {
            Some(owner) => self.hoist(call, owner).map(Some),
            None => Ok(None),
        })?;
        Ok(value)
    }

    /// The scope of the outer query that `call` belongs to, if it is such an aggregate.
    fn outer_owner(&self, call: &Expr) -> Option<&Scope<'_>> {
        if !matches!(call, Expr::AggregateFunction(_)) || call.any_column_refs() {
            return None;
        }
        let mut read = correlated_columns(call).unwrap_or_default();
        nodes::visit(call, &mut |part| {
            if let Expr::OuterReferenceColumn(_, column) = part {
                read.push(column.clone());
            }
            true
        });
        let is_read = |scope: &Scope| read.iter().any(|column| scope.item_of(column).is_some());
        let scopes = std::iter::successors(self.scope, |scope| scope.outer);
        let (level, owner) = scopes.enumerate().find(|(_, scope)| is_read(scope))?;
        (level > 0).then_some(owner)
    }

    fn hoist(&self, call: &Expr, owner: &Scope) -> Result<Expr> {
        let call = self.with_scope(owner).as_local(call.clone())?;
        let data_type = call.get_type(owner)?;
        let column = Column::new_unqualified(self.context.fresh_name("aggregate"));
        let field = Arc::new(Field::new(&column.name, data_type, true));
        let hoisted = owner.aggregates.as_ref().ok_or_else(|| misplaced("this clause"))?;
        hoisted.borrow_mut().push((call, column.clone()));
        Ok(Expr::OuterReferenceColumn(field, column))
    }
}

impl Scope<'_> {
    /// Refuses an expression of `clause` whose subqueries read one of this query's aggregates.
    pub(super) fn check_no_aggregate(&self, expr: &Expr, clause: &str) -> Result<()> {
        let read = correlated_columns(expr).unwrap_or_default();
        match self.hoisted_aggregates().iter().any(|(_, column)| read.contains(column)) {
            true => Err(misplaced(clause)),
            false => Ok(()),
        }
    }
}

fn misplaced(clause: &str) -> Error {
    error!(GroupingError, "aggregate functions are not allowed in {clause}")
}
