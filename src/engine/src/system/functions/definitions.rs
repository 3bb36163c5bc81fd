//! The `pg_get_*` functions that give an object's definition as SQL, which PostgreSQL accepts too.

use std::sync::Arc;

use itertools::Itertools;
use skein_base::error::Result;
use skein_base::types::PgType::{Bool, Int4, Oid, Regclass, Text};
use skein_catalog::{ColumnId, Constraint, Index, IndexKey, IndexValue, TableDef};
use skein_planner::parser::FunctionDefinition;

use super::{Function, FunctionCall, always_null, function, objects, text_result};
use crate::environment::inventory::{Class, Part};
use crate::environment::namespace::SearchScope;
use crate::environment::stored_sql::{StoredSql, current_body, function_with_body, result_type};
use crate::environment::{builtin, function_definition};
use crate::identifiers::{qualified, quote};

pub(super) const FUNCTIONS: &[Function] = &[
    function("pg_get_constraintdef", &[Oid, Bool], Text, constraint_definition).optional(1),
    function("pg_get_expr", &[Text, Oid, Bool], Text, |call| text_result(call.text(0))).optional(1),
    function("pg_get_function_arguments", &[Oid], Text, |call| {
        text_result(definition(call)?.map(|function| function.signature()))
    }),
    function("pg_get_function_identity_arguments", &[Oid], Text, identity_arguments),
    function("pg_get_function_result", &[Oid], Text, |call| {
        text_result(definition(call)?.map(|function| result_type(&function.returns)))
    }),
    function("pg_get_function_sqlbody", &[Oid], Text, always_null),
    function("pg_get_functiondef", &[Oid], Text, create_function),
    function("pg_get_indexdef", &[Oid, Int4, Bool], Text, index_definition).optional(2),
    function("pg_get_partkeydef", &[Oid], Text, always_null),
    function("pg_get_ruledef", &[Oid, Bool], Text, always_null).optional(1),
    function("pg_get_statisticsobjdef_columns", &[Oid], Text, always_null),
    function("pg_get_triggerdef", &[Oid, Bool], Text, always_null).optional(1),
    function("pg_get_viewdef", &[Regclass, Bool], Text, view_definition).optional(1),
    function("pg_get_viewdef", &[Regclass, Int4], Text, view_definition),
];

/// NULL to a role that may not read the view's tables, since the text can name what it hides.
fn view_definition(call: &FunctionCall) -> Result<Option<String>> {
    let Some(Class::View(view)) = call.inventory.classes.get(&call.oid(0)) else { return Ok(None) };
    let rights = call.environment.rights();
    let is_shown = builtin::has_schema(&view.name.schema) || rights.acts_as(&view.owner) || {
        let description = call.inventory.describe_view(view, call.environment);
        let is_planned = !description.columns.is_empty();
        is_planned && description.tables.iter().all(|table| rights.may_read(table))
    };
    if !is_shown || builtin::has_schema(&view.name.schema) {
        return text_result(is_shown.then(|| format!(" {};", view.sql)));
    }
    let query = StoredSql::query(&view.sql, SearchScope::of_view(view))?
        .with_current_names(call.environment)?;
    // The text may end in a comment.
    let end = if query.lines().last().is_some_and(|line| line.contains("--")) { "\n" } else { "" };
    let (name, mut columns) = (quote(&view.name.name), view.columns.iter().map(|own| quote(own)));
    text_result(if call.inventory.describe_view(view, call.environment).has_grown {
        let mut items = view
            .query_columns
            .iter()
            .zip(columns)
            .map(|(own, alias)| format!("{} AS {alias}", quote(own)));
        format!(" SELECT {} FROM ({query}{end}) AS {name};", items.join(", "))
    } else if view.columns == view.query_columns {
        format!(" {query}{end};")
    } else {
        format!(" SELECT * FROM ({query}{end}) AS {name} ({});", columns.join(", "))
    })
}

fn column_name(table: &TableDef, id: ColumnId) -> String {
    table.position(id).map(|at| quote(&table.columns[at].name)).unwrap_or_default()
}

fn key_value(table: &TableDef, key: &IndexKey) -> String {
    match &key.value {
        IndexValue::Column(id) => column_name(table, *id),
        IndexValue::Expression(sql) => sql.clone(),
    }
}

fn key_list(table: &TableDef, index: &Index) -> String {
    let key =
        |key: &IndexKey| format!("{} {}", key_value(table, key), key.options).trim_end().to_owned();
    index.keys.iter().map(key).join(", ")
}

fn nulls_clause(index: &Index) -> &'static str {
    if index.nulls_are_equal { " NULLS NOT DISTINCT" } else { "" }
}

fn index_definition(call: &FunctionCall) -> Result<Option<String>> {
    let Some((table, index)) = call.inventory.index(call.oid(0)) else { return Ok(None) };
    let mut included = index.include.iter().map(|id| column_name(table, *id));
    if let Some(position) = (call.oid(1) as usize).checked_sub(1) {
        let mut columns = index.keys.iter().map(|key| key_value(table, key)).chain(included);
        return text_result(columns.nth(position).unwrap_or_default());
    }
    let (unique, name) = (if index.is_unique { "UNIQUE " } else { "" }, quote(&index.name));
    let on = if call.is_true(2) {
        objects::shortest_name(call, &table.name)
    } else {
        qualified(&table.name)
    };
    let mut sql = format!(
        "CREATE {unique}INDEX {name} ON {on} USING {} ({})",
        index.method,
        key_list(table, index)
    );
    if !index.include.is_empty() {
        sql += &format!(" INCLUDE ({})", included.join(", "));
    }
    sql += nulls_clause(index);
    sql.extend(index.predicate.iter().map(|predicate| format!(" WHERE {predicate}")));
    text_result(sql)
}

fn constraint_definition(call: &FunctionCall) -> Result<Option<String>> {
    let Some((of, part)) = call.inventory.parts.get(&call.oid(0)) else { return Ok(None) };
    text_result(match (part, call.inventory.table(*of)) {
        (Part::Key(index), Some(_)) => call.inventory.index(*index).map(|(table, index)| {
            let kind = if index.constraint == Some(Constraint::PrimaryKey) {
                "PRIMARY KEY"
            } else {
                "UNIQUE"
            };
            format!("{kind}{} ({})", nulls_clause(index), key_list(table, index))
        }),
        (Part::Check(name), Some(table)) => table
            .checks
            .iter()
            .find(|check| check.name == *name)
            .map(|check| format!("CHECK ({})", check.sql)),
        _ => None,
    })
}

fn create_function(call: &FunctionCall) -> Result<Option<String>> {
    let Some(function) = call.inventory.functions.get(&call.oid(0)) else { return Ok(None) };
    text_result(function_with_body(function, &current_body(function, call.environment)?)? + "\n")
}

fn definition(call: &FunctionCall) -> Result<Option<Arc<FunctionDefinition>>> {
    call.inventory
        .functions
        .get(&call.oid(0))
        .map(|function| function_definition(function))
        .transpose()
}

fn identity_arguments(call: &FunctionCall) -> Result<Option<String>> {
    text_result(definition(call)?.map(|function| {
        let mut parameters = function.parameters.iter().map(|parameter| match &parameter.name {
            Some(name) => format!("{} {}", quote(name), parameter.ty),
            None => parameter.ty.to_string(),
        });
        parameters.join(", ")
    }))
}
