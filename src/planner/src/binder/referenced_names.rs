//! The column names that a SELECT could be referring to.
//!
//! Planning takes time for each column of a table, and a feed has 1,200. So a table enters the plan
//! with only the columns whose names appear in the SELECT, in any clause or subquery. An extra name
//! is harmless. Anything that can reach a column without naming it makes the SELECT read them all.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, JoinConstraint, SelectItem,
    TableFactor, Visit, Visitor,
};

use super::from::kind_and_constraint;
use crate::parser::{identifier, qualified_name};

#[derive(Default)]
pub(super) struct ReferencedNames(HashSet<String>);

impl ReferencedNames {
    /// The names that a SELECT and its ORDER BY reference, or `None` if any column may be read.
    pub(super) fn of(select: &ast::Select, order: &[ast::OrderByExpr]) -> Option<Self> {
        if select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_))) {
            return None;
        }
        let mut referenced = Self::default();
        for join in select.from.iter().flat_map(|table| &table.joins) {
            match kind_and_constraint(&join.join_operator).ok()?.1 {
                JoinConstraint::Natural => return None,
                JoinConstraint::Using(names) => {
                    referenced.0.extend(names.iter().flat_map(qualified_name).flatten());
                }
                JoinConstraint::On(_) | JoinConstraint::None => {}
            }
        }
        select.visit(&mut referenced).continue_value()?;
        order.iter().try_for_each(|key| key.visit(&mut referenced)).continue_value()?;
        Some(referenced)
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.contains(name)
    }
}

/// The columns that PostgreSQL gives every table.
pub(super) const SYSTEM_COLUMNS: [&str; 6] = ["cmax", "cmin", "ctid", "tableoid", "xmax", "xmin"];

/// Whether a SELECT or its ORDER BY names a system column. `referenced` is what they reference.
pub(super) fn names_system_column(
    select: &ast::Select,
    order: &[ast::OrderByExpr],
    referenced: Option<&ReferencedNames>,
) -> bool {
    if let Some(referenced) = referenced {
        return SYSTEM_COLUMNS.iter().any(|name| referenced.contains(name));
    }
    let find = |expr: &Expr| {
        let name = match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        break_if(name.is_some_and(|name| SYSTEM_COLUMNS.contains(&&*identifier(name))))
    };
    ast::visit_expressions(select, find).is_break()
        || order.iter().any(|key| ast::visit_expressions(key, find).is_break())
}

/// The visit breaks at a `table.*`, which may be an outer query's, and at a parenthesised join.
impl Visitor for ReferencedNames {
    type Break = ();

    fn pre_visit_select(&mut self, select: &ast::Select) -> ControlFlow<()> {
        let is_table = |item| matches!(item, &SelectItem::QualifiedWildcard(..));
        break_if(select.projection.iter().any(is_table))
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        break_if(matches!(factor, TableFactor::NestedJoin { .. }))
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(name) => self.0.extend([identifier(name)]),
            Expr::CompoundIdentifier(parts) => self.0.extend(parts.last().map(identifier)),
            Expr::Wildcard(_) | Expr::QualifiedWildcard(..) => return ControlFlow::Break(()),
            Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
                let is_table = |arg| {
                    matches!(arg, &FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_)))
                };
                return break_if(list.args.iter().any(is_table));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn break_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}
