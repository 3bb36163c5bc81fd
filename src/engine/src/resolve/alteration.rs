//! From one clause of `ALTER TABLE` to the table's next definition.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail};
use skein_catalog::{Conflict, ObjectName, OnConflict, TableDef};
use skein_planner::parser::{self, Alteration};

use super::modification::column_index;
use super::table_def::{add_column, add_constraint, check_expressions, check_layout, set_option};
use crate::environment::{Environment, parsed};

pub(crate) fn alter_table(
    environment: &Arc<Environment>,
    old: &TableDef,
    alteration: &Alteration,
) -> Result<TableDef> {
    let mut table = old.clone();
    match alteration {
        Alteration::AddColumn { column, .. } => {
            check_column_name_free(&table, &parser::identifier(&column.name))?;
            add_column(&mut table, column)?;
        }
        Alteration::DropColumn { name, cascade, .. } => drop_column(&mut table, name, *cascade)?,
        Alteration::RenameColumn { old, new } => rename_column(&mut table, old, new)?,
        Alteration::SetDefault(name, default) => {
            let column = &mut table.columns[column_index(old, name)?];
            if column.generated.is_some() {
                bail!(SyntaxError, "column \"{name}\" is a generated column");
            }
            column.default = default.as_ref().map(parsed::expression_text).transpose()?;
        }
        Alteration::SetNotNull(name, not_null) => {
            let column = &mut table.columns[column_index(old, name)?];
            let is_key_column =
                old.primary_key.contains(&column.id) || old.partition_by == Some(column.id);
            if is_key_column && !not_null {
                bail!(InvalidTableDefinition, "column \"{name}\" is in a primary or partition key");
            }
            column.not_null = *not_null;
        }
        Alteration::AddConstraint(constraint) => add_constraint(&mut table, constraint)?,
        Alteration::DropConstraint { name, .. } => drop_constraint(&mut table, name)?,
        Alteration::SetOptions(options) => {
            options.iter().try_for_each(|option| set_option(&mut table, option))?;
        }
        Alteration::ResetOptions(names) => {
            names.iter().try_for_each(|name| reset_option(&mut table, name))?;
        }
        Alteration::Rename(name) => rename(environment, &mut table, &old.name.schema, name)?,
        Alteration::SetSchema(schema) => rename(environment, &mut table, schema, &old.name.name)?,
        Alteration::SetOwner(role) => {
            table.owner = environment.role_name(role).to_owned();
            environment.require_role(&table.owner)?;
            if !environment.rights().acts_as(&table.owner) {
                bail!(InsufficientPrivilege, "must be member of role \"{role}\"");
            }
        }
    }
    check_layout(&table)?;
    check_expressions(environment, &table)?;
    Ok(table)
}

fn rename(environment: &Environment, table: &mut TableDef, schema: &str, name: &str) -> Result<()> {
    let name = environment.name_for_create(&[schema.to_owned(), name.to_owned()])?;
    if environment.relation_named(&name).is_some() {
        return Err(Conflict::Exists(ObjectName::Relation(name)).into());
    }
    // The key's constraint keeps its name, which by default is derived from the table's.
    table.key_name = (!table.primary_key.is_empty()).then(|| table.key_constraint());
    table.name = name;
    Ok(())
}

fn check_column_name_free(table: &TableDef, name: &str) -> Result<()> {
    if table.column(name).is_some() {
        let table = &table.name.name;
        bail!(DuplicateColumn, "column \"{name}\" of relation \"{table}\" already exists");
    }
    Ok(())
}

/// Drops a column and, as in PostgreSQL, the constraints that use it.
fn drop_column(table: &mut TableDef, name: &str, cascade: bool) -> Result<()> {
    let id = table.columns.remove(column_index(table, name)?).id;
    if [table.partition_by.as_slice(), &table.order_by, &table.cluster_by].concat().contains(&id) {
        bail!(
            InvalidTableDefinition,
            "cannot drop column \"{name}\" because the table is partitioned, ordered or clustered \
             by it"
        );
    }
    if table.primary_key.contains(&id) {
        drop_key(table);
    }
    table.checks.retain(|check| !reads_column(&check.sql, name));
    let reads_it = |sql: &Option<String>| sql.iter().any(|sql| reads_column(sql, name));
    while let Some(reader) = table
        .columns
        .iter_mut()
        .find(|other| reads_it(&other.default) || reads_it(&other.generated))
    {
        let other = reader.name.clone();
        if !cascade {
            bail!(
                DependentObjectsStillExist,
                "cannot drop column \"{name}\" because column \"{other}\" is computed from it; \
                 CASCADE drops that default or generated column"
            );
        }
        if reader.default.take().is_none() {
            drop_column(table, &other, cascade)?;
        }
    }
    Ok(())
}

fn rename_column(table: &mut TableDef, old: &str, new: &str) -> Result<()> {
    let index = column_index(table, old)?;
    check_column_name_free(table, new)?;
    table.columns[index].name = new.to_owned();
    let computed =
        table.columns.iter_mut().flat_map(|c| c.default.iter_mut().chain(&mut c.generated));
    let texts = computed.chain(table.checks.iter_mut().map(|check| &mut check.sql));
    for sql in texts.filter(|sql| reads_column(sql, old)) {
        let mut expr = ast::Expr::clone(&*parsed::expression(sql)?);
        let _ = ast::visit_expressions_mut(&mut expr, |part| {
            if is_column(part, old) {
                *part = ast::Expr::Identifier(ast::Ident::with_quote('"', new));
            }
            ControlFlow::<()>::Continue(())
        });
        *sql = parsed::expression_text(&expr)?;
    }
    Ok(())
}

fn is_column(expr: &ast::Expr, column: &str) -> bool {
    matches!(expr, ast::Expr::Identifier(name) if parser::identifier(name) == column)
}

/// Whether `sql`, a default, generation expression or check, reads the column.
fn reads_column(sql: &str, column: &str) -> bool {
    let find = |part: &ast::Expr| match is_column(part, column) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    parsed::expression(sql).is_ok_and(|expr| ast::visit_expressions(&*expr, find).is_break())
}

fn drop_constraint(table: &mut TableDef, name: &str) -> Result<()> {
    if let Some(index) = table.checks.iter().position(|check| check.name == name) {
        table.checks.remove(index);
    } else if !table.primary_key.is_empty() && table.key_constraint() == name {
        drop_key(table);
    } else {
        let table = &table.name.name;
        bail!(UndefinedObject, "constraint \"{name}\" of relation \"{table}\" does not exist");
    }
    Ok(())
}

fn drop_key(table: &mut TableDef) {
    (table.primary_key, table.key_name) = (Vec::new(), None);
}

fn reset_option(table: &mut TableDef, name: &str) -> Result<()> {
    match name {
        "order_by" => table.order_by.clear(),
        "cluster_by" => table.cluster_by.clear(),
        "retention" => table.retention = None,
        "on_conflict" => table.on_conflict = OnConflict::Error,
        _ => bail!(FeatureNotSupported, "the table option \"{name}\" is not supported"),
    }
    Ok(())
}
