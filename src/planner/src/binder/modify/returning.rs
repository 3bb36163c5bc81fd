//! `RETURNING`: a query of its own, over the rows that the statement has changed.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::sql::sqlparser::ast;
use skein_base::error::Result;
use skein_base::exec::SpillTable;
use skein_base::memory::Budget;
use skein_base::types::PgType;

use super::{JoinSides, Modify, ModifyInput, reads};
use crate::binder::grouping::Clause;
use crate::binder::scope::ScopeItem;
use crate::binder::{Binder, Relation, Typed};
use crate::parser::qualified_name;

/// The column that `merge_action()` stands for.
const ACTION: &str = "merge_action";

pub struct Returning {
    /// To be filled with each changed row: the table's columns, the source's, and what was done.
    pub changed: SpillTable,
    pub rows: Relation,
}

impl Binder<'_> {
    /// Binds `RETURNING`. Also returns the source values that must be passed to it, and whether it
    /// reads the table's columns.
    pub(super) fn returning(
        &self,
        list: &[ast::SelectItem],
        statement: &Modify,
        sides: &JoinSides,
        memory: &Arc<Budget>,
    ) -> Result<(Returning, Vec<Typed>, bool)> {
        let is_merge = matches!(statement.input, ModifyInput::Merged { .. });
        let source = match statement.input {
            ModifyInput::Proposed(_) => &[][..],
            _ => &sides.source,
        };
        let passed = || sides.target.iter().chain(source);
        let fields = passed().map(|item| Field::clone(&item.field));
        let fields = fields.chain([PgType::Text.field(ACTION)]).enumerate();
        let fields = fields.map(|(at, field)| field.with_name(at.to_string()).with_nullable(true));
        let changed = SpillTable::new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), memory);
        let rows = self.scan("changed", Arc::new(changed.clone()))?;

        let mut items = ScopeItem::all(&rows, Some(ACTION));
        for (item, original) in items.iter_mut().zip(passed()) {
            *item = ScopeItem {
                column: item.column.clone(),
                field: item.field.clone(),
                ..original.clone()
            };
        }
        let action =
            items.pop().map(|item| ScopeItem { name: ACTION.into(), merged: true, ..item });
        let target = items[..sides.target.len()].to_vec();
        let mut list = list.to_vec();
        if is_merge {
            // In a MERGE, `*` begins with the source's columns.
            items.rotate_left(target.len());
            items.extend(action);
            let _ = ast::visit_expressions_mut(&mut list, rewrite_merge_action);
        }
        let scope = self.scope_of(items);
        let mut values = self.with_scope(&scope).select_items(&list, true, &[])?;
        for (_, value) in &mut values {
            *value = self.resolve_unknown(value.clone())?;
            Clause::Row("RETURNING").check(&value.expr)?;
        }
        let reads_table = values.iter().any(|(_, value)| reads(&value.expr, &target));
        let rows = self.project_rows(rows.plan, values)?;
        Ok((
            Returning { changed, rows },
            source.iter().map(ScopeItem::value).collect(),
            reads_table,
        ))
    }
}

fn rewrite_merge_action(expr: &mut ast::Expr) -> ControlFlow<()> {
    if let ast::Expr::Function(call) = expr
        && qualified_name(&call.name).is_ok_and(|name| name == [ACTION])
        && matches!(&call.args, ast::FunctionArguments::List(list) if list.args.is_empty())
    {
        *expr = ast::Expr::CompoundIdentifier(vec![ACTION.into(), ACTION.into()]);
    }
    ControlFlow::Continue(())
}
