//! A table as the catalog shows it: in a form that PostgreSQL accepts too.
//!
//! `pg_dump` writes what the catalog shows. PostgreSQL would refuse a table's options, and an
//! expression that calls one of skein's own functions. So those are shown as the strings of a
//! constraint that is always true, and a table that is created with that constraint gets them back:
//!
//! ```sql
//! CONSTRAINT skein_options CHECK (ARRAY['partition_by=ts', 'retention=90 days'] IS NOT NULL)
//! ```

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_catalog::{Check, ColumnId, OnConflict, TableDef};
use skein_planner::parser::qualified_name;
use skein_planner::postgres;

use super::parsed;
use crate::identifiers::quote;

pub(crate) const OPTIONS_CONSTRAINT: &str = "skein_options";

pub(crate) fn portable(table: &TableDef) -> TableDef {
    let (mut shown, mut options) = (table.clone(), options(table));
    let mut hide = |kind: &str, name: &str, sql: &str| {
        options.push(format!("{kind} {}={sql}", ast::Ident::with_quote('"', name)));
    };
    for column in &mut shown.columns {
        if let Some(sql) = column.generated.take_if(|sql| !is_portable(sql, true)) {
            hide("generated", &column.name, &sql);
        }
        if let Some(sql) = column.default.take_if(|sql| !is_portable(sql, false)) {
            hide("default", &column.name, &sql);
        }
    }
    for check in shown.checks.extract_if(.., |check| !is_portable(&check.sql, true)) {
        hide("check", &check.name, &check.sql);
    }
    if !options.is_empty() {
        let list =
            options.iter().map(|option| format!("'{}'", option.replace('\'', "''"))).join(", ");
        shown.checks.push(Check {
            name: OPTIONS_CONSTRAINT.into(),
            sql: format!("ARRAY[{list}] IS NOT NULL"),
        });
    }
    shown
}

pub(crate) fn options(table: &TableDef) -> Vec<String> {
    let listed = |option: &str, columns: &[ColumnId]| {
        let indices = columns.iter().filter_map(|&id| table.position(id));
        let names = indices.map(|index| quote(&table.columns[index].name)).join(", ");
        (!names.is_empty()).then(|| format!("{option}={names}"))
    };
    let options = [
        listed("partition_by", table.partition_by.as_slice()),
        listed("cluster_by", &table.cluster_by),
        listed("order_by", &table.order_by),
        (table.on_conflict == OnConflict::Replace).then(|| "on_conflict=replace".into()),
        table.retention.map(|period| format!("retention={period}")),
    ];
    options.into_iter().flatten().collect()
}

/// Whether PostgreSQL has all of an expression's functions. Its defaults may read no columns.
pub(crate) fn is_portable(sql: &str, may_read_columns: bool) -> bool {
    let check = |part: &ast::Expr| match part {
        ast::Expr::Identifier(_) if !may_read_columns => ControlFlow::Break(()),
        ast::Expr::Function(call)
            if !matches!(call.args, ast::FunctionArguments::None)
                && !qualified_name(&call.name)
                    .is_ok_and(|name| name.last().is_some_and(|n| postgres::has_function(n))) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    parsed::expression(sql).is_ok_and(|expr| ast::visit_expressions(&*expr, check).is_continue())
}

/// One string of the constraint.
pub(crate) struct Entry {
    /// An option's name, or the kind of an expression.
    pub(crate) key: String,
    /// The column or the constraint that has the expression.
    pub(crate) name: String,
    pub(crate) value: String,
}

/// The strings of the constraint, also as PostgreSQL spells it.
pub(crate) fn entries(condition: &ast::Expr) -> Vec<Entry> {
    let mut entries = Vec::new();
    let _ = ast::visit_expressions(condition, |part| {
        if let ast::Expr::Value(literal) = part
            && let Some(text) = literal.value.clone().into_string()
        {
            let mut is_quoted = false;
            let ends_key = |character| {
                is_quoted ^= character == '"';
                character == '=' && !is_quoted
            };
            let (key, value) = text.split_once(ends_key).unwrap_or((&text, ""));
            let (key, name) =
                key.strip_suffix('"').and_then(|key| key.split_once(" \"")).unwrap_or((key, ""));
            entries.push(Entry {
                key: key.into(),
                name: name.replace("\"\"", "\""),
                value: value.into(),
            });
        }
        ControlFlow::<()>::Continue(())
    });
    entries
}
