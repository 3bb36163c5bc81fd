//! Conditions that a table's definition sets on its rows.

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;
use skein_base::error::Result;
use skein_base::types::PgType;

use super::scope::ScopeItem;
use super::{Binder, NameResolver, Relation, Typed, nodes};

impl Binder<'_> {
    /// Binds a policy's condition over the rows of `table`. It sees nothing of the statement. If it
    /// `is_conjunct` of a filter, its `IN` subqueries can be joins.
    pub fn policy(
        &self,
        condition: &ast::Expr,
        (table, rows): (&str, &Relation),
        is_conjunct: bool,
        resolver: &dyn NameResolver,
    ) -> Result<Expr> {
        self.in_definition(resolver, "", &[], |binder| {
            let scope = binder.scope_of(ScopeItem::all(rows, Some(table)));
            match is_conjunct {
                true => binder.with_scope(&scope).where_condition(condition),
                false => binder.with_scope(&scope).row_condition(condition, "policy expressions"),
            }
        })
    }

    /// The rows that pass a condition.
    pub fn restrict(&self, rows: Relation, condition: Expr) -> Result<Relation> {
        let (output, mut plan) = (nodes::columns(&rows.plan), self.filter(rows.plan, condition)?);
        if nodes::columns(&plan) != output {
            plan = nodes::project(plan, output)?;
        }
        Ok(Relation { plan, ..rows })
    }

    /// The rows with a further column.
    pub fn append(&self, rows: Relation, name: &str, value: Typed) -> Result<Relation> {
        let names = rows.columns.iter().map(|column| column.name.clone());
        let values = names.zip(rows.values()).chain([(name.to_owned(), value)]).collect();
        self.project_rows(rows.plan, values)
    }

    /// The rows, with NULL in the `hidden` columns wherever the last column is false.
    pub fn masked(&self, rows: Relation, hidden: impl Fn(usize) -> bool) -> Result<Relation> {
        let mut values = rows.values();
        let Some(is_shown) = values.last().map(|last| last.expr.clone()) else { return Ok(rows) };
        for (_, value) in values.iter_mut().enumerate().filter(|(at, _)| hidden(*at)) {
            value.expr = nodes::case(vec![(is_shown.clone(), value.expr.clone())], None);
        }
        self.project(rows.plan, rows.columns.into_iter().map(|own| own.name).zip(values).collect())
    }

    /// The rows with a further column that says whether each passes a condition.
    pub fn append_test(&self, rows: Relation, condition: Expr) -> Result<Relation> {
        self.append(rows, "is_permitted", Typed { expr: condition.is_true(), ty: PgType::Bool })
    }
}
