//! From one clause of `ALTER TABLE` to the table's next definition.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail, error};
use skein_catalog::{
    ColumnDef, ColumnId, ColumnType, Constraint, Index, Name, ObjectName, RowSecurity, TableDef,
};
use skein_planner::parser::build::ident;
use skein_planner::parser::{self, Alteration};

use super::modification::column_index;
use super::policy;
use super::table_def::{TableDraft, declared_type};
use crate::environment::stored_sql::sequences_in;
use crate::environment::{Environment, parsed};

pub(crate) fn alter_table<'a>(
    environment: &'a Arc<Environment>,
    old: &TableDef,
    alteration: &Alteration,
) -> Result<TableDraft<'a>> {
    let mut draft = TableDraft::of(environment, old.clone());
    let table = &mut draft.table;
    match alteration {
        Alteration::AddColumn { column, .. } => {
            check_column_name_free(table, &parser::identifier(&column.name))?;
            draft.add_column(column)?;
        }
        Alteration::DropColumn { name, cascade, .. } => drop_column(table, name, *cascade)?,
        Alteration::RenameColumn { old, new } => rename_column(table, old, new)?,
        Alteration::SetDefault(name, default) => {
            let column = &mut table.columns[column_index(old, name)?];
            if column.generated.is_some() || column.identity.is_some() {
                bail!(SyntaxError, "column \"{name}\" is a generated column or an identity column");
            }
            column.default = default.as_ref().map(parsed::expression_text).transpose()?;
        }
        Alteration::SetNotNull(name, not_null) => {
            let column = &mut table.columns[column_index(old, name)?];
            let mut keys =
                old.all_indexes().filter(|own| own.constraint == Some(Constraint::PrimaryKey));
            let is_key_column = keys.any(|key| key.columns().contains(&column.id))
                || old.partition_by == Some(column.id);
            if (is_key_column || column.identity.is_some()) && !not_null {
                bail!(
                    InvalidTableDefinition,
                    "column \"{name}\" is in a primary or partition key, or an identity"
                );
            }
            column.not_null = *not_null;
        }
        Alteration::AddIdentity(name, kind, options) => {
            let at = column_index(old, name)?;
            let ColumnDef { not_null: true, default: None, generated: None, .. } = old.columns[at]
            else {
                bail!(
                    ObjectNotInPrerequisiteState,
                    "column \"{name}\" must be NOT NULL and have no default to become an identity"
                );
            };
            draft.add_sequence(at, Some(*kind), options)?;
        }
        Alteration::SetIdentity(name, kind, _) => {
            let column = identity_column(table, name)?;
            column.identity = kind.or(column.identity);
        }
        Alteration::DropIdentity { name, .. } => {
            let column = identity_column(table, name)?;
            (column.identity, column.default) = (None, None);
        }
        Alteration::AddConstraint(constraint) => draft.add_constraint(constraint)?,
        Alteration::DropConstraint { name, .. } => {
            drop_constraint(table, name)?;
            draft.awaits_key = true;
        }
        Alteration::RenameConstraint { old, new }
            if let Some(check) = table.checks.iter().position(|own| own.name == *old) =>
        {
            if table.checks.iter().any(|other| other.name == *new) {
                bail!(DuplicateObject, "check constraint \"{new}\" already exists");
            }
            table.checks[check].name.clone_from(new);
        }
        Alteration::RenameConstraint { old, new } | Alteration::RenameIndex { old, new } => {
            require_index(table, old)?;
            let new = draft.relation_name(Some(new.clone()), &[], "")?;
            match draft.table.indexes.iter_mut().find(|index| index.name == *old) {
                Some(index) => index.name = new,
                None => draft.table.key_name = Some(new),
            }
        }
        Alteration::AddIndex(create) => draft.add_index(create)?,
        Alteration::DropIndex(name) => {
            if require_index(table, name)?.constraint.is_some() {
                bail!(
                    DependentObjectsStillExist,
                    "cannot drop index {name} because its constraint requires it: drop that"
                );
            }
            table.indexes.retain(|index| index.name != *name);
        }
        Alteration::EnableRowSecurity(is_on) => table.row_security.is_enabled = *is_on,
        Alteration::ForceRowSecurity(is_on) => table.row_security.is_forced = *is_on,
        Alteration::AddPolicy(clauses) => {
            policy::require_free(old, &clauses.name)?;
            table.row_security.policies.push(policy::define(environment, old, clauses, None)?);
        }
        Alteration::SetPolicy(clauses) => {
            let own = &mut table.row_security.policies[policy::position(old, &clauses.name)?];
            *own = policy::define(environment, old, clauses, Some(own))?;
        }
        Alteration::RenamePolicy { old: name, new } => {
            policy::require_free(old, new)?;
            table.row_security.policies[policy::position(old, name)?].name.clone_from(new);
        }
        Alteration::DropPolicy { name, .. } => {
            table.row_security.policies.remove(policy::position(old, name)?);
        }
        Alteration::SetOptions(options) => draft.set_options(options)?,
        Alteration::ResetOptions(names) => {
            names.iter().try_for_each(|name| draft.reset_option(name))?
        }
        _ => bail!(WrongObjectType, "this form of ALTER does not apply to a table"),
    }
    draft.finish()
}

/// The table under another name. Its key keeps its name, which by default is derived from the table's.
pub(crate) fn renamed(old: &TableDef, name: Name) -> Result<TableDef> {
    let key_name = (!old.primary_key.is_empty()).then(|| old.key_constraint());
    let mut table = TableDef { name: name.clone(), key_name, ..old.clone() };
    for sql in policy_texts(&mut table.row_security) {
        *sql = rewritten(sql, &|parts, _| {
            if let [qualifiers @ .., table, _] = &parts[..]
                && parser::identifier(table) == old.name.name
            {
                let length = qualifiers.len() + 1;
                parts.splice(..length, [ident(&name.name)]);
            }
        })?;
    }
    Ok(table)
}

/// The table once a column has another type. Unless its stored values already suit that, it is a new
/// column, since a segment's column has one type for good.
pub(crate) fn changed_type(
    environment: &Arc<Environment>,
    old: &TableDef,
    at: usize,
    ty: &ast::DataType,
    has_new_values: bool,
) -> Result<TableDef> {
    let (mut table, was) = (old.clone(), &old.columns[at]);
    let (column_type, precision) = (declared_type(ty)?, parser::precision(ty));
    let mut generated = old.columns.iter().filter_map(|column| column.generated.as_ref());
    if generated.any(|sql| reads_column(sql, &was.name)) {
        bail!(FeatureNotSupported, "cannot alter type of a column used by a generated column");
    }
    let length = |ty: &ColumnType| match ty {
        ColumnType::Varchar { length } => Some(length.unwrap_or(u32::MAX)),
        ColumnType::Text => Some(u32::MAX),
        _ => None,
    };
    let is_wider =
        length(&was.column_type).zip(length(&column_type)).is_some_and(|(was, is)| was <= is);
    let is_same =
        was.column_type == column_type && was.precision.unwrap_or(6) <= precision.unwrap_or(6);
    let mut id = was.id;
    if has_new_values || !(is_wider || is_same) {
        table.last_column.0 += 1;
        id = table.last_column;
    }
    table.columns[at] = ColumnDef { id, column_type, precision, is_guessed: false, ..was.clone() };
    let replace = |own: ColumnId| if own == was.id { id } else { own };
    let keys =
        [&mut table.primary_key, &mut table.cluster_by, &mut table.order_by].into_iter().flatten();
    keys.chain(&mut table.partition_by).for_each(|own| *own = replace(*own));
    table.indexes.iter_mut().for_each(|index| index.map_columns(replace));
    Ok(TableDraft::of(environment, table).finish()?.table)
}

/// The table without the defaults and policies that use an object.
pub(crate) fn without_dependencies_on(old: &TableDef, object: &ObjectName) -> TableDef {
    let mut table = old.clone();
    table.depends_on.retain(|own| own != object);
    table.row_security.policies.retain(|policy| !policy.depends_on.contains(object));
    for column in table.columns.iter_mut().filter(|own| sequences_in(own).contains(object)) {
        column.default = None;
    }
    table
}

fn identity_column<'a>(table: &'a mut TableDef, name: &str) -> Result<&'a mut ColumnDef> {
    let at = column_index(table, name)?;
    Some(&mut table.columns[at]).filter(|column| column.identity.is_some()).ok_or_else(|| {
        error!(ObjectNotInPrerequisiteState, "column \"{name}\" is not an identity column")
    })
}

fn require_index(table: &TableDef, name: &str) -> Result<Index> {
    let found =
        table.all_indexes().find(|index| index.name == name).map(|index| index.into_owned());
    let table = &table.name.name;
    found.ok_or_else(|| {
        error!(UndefinedObject, "constraint \"{name}\" of relation \"{table}\" does not exist")
    })
}

fn policy_texts(security: &mut RowSecurity) -> impl Iterator<Item = &mut String> {
    security.policies.iter_mut().flat_map(|own| own.using.iter_mut().chain(&mut own.check))
}

fn check_column_name_free(table: &TableDef, name: &str) -> Result<()> {
    if table.column(name).is_some() {
        let table = &table.name.name;
        bail!(DuplicateColumn, "column \"{name}\" of relation \"{table}\" already exists");
    }
    Ok(())
}

/// Drops a column and, as in PostgreSQL, the constraints and indexes that use it.
fn drop_column(table: &mut TableDef, name: &str, cascade: bool) -> Result<()> {
    let id = table.columns.remove(column_index(table, name)?).id;
    if table.layout().concat().contains(&id) {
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
    table.indexes.retain_mut(|index| {
        let is_used = index.columns().contains(&id) || index.include.contains(&id);
        !is_used && !index.expressions().any(|sql| reads_column(sql, name))
    });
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
    let texts = texts.chain(table.indexes.iter_mut().flat_map(Index::expressions));
    for sql in texts.chain(policy_texts(&mut table.row_security)) {
        *sql = rewritten(sql, &|parts, is_in_subquery| {
            // In a subquery a bare name may be another table's. If it is not, the policy stops working,
            // and the rename is refused.
            let is_own = match &parts[..] {
                [.., qualifier, _] => parser::identifier(qualifier) == table.name.name,
                _ => !is_in_subquery,
            };
            if let Some(name) =
                parts.last_mut().filter(|name| is_own && parser::identifier(name) == old)
            {
                *name = ident(new);
            }
        })?;
    }
    Ok(())
}

/// Changes the parts of a column's name, given whether it stands in a subquery.
type NameEdit<'a> = &'a dyn Fn(&mut Vec<ast::Ident>, bool);

/// An expression after `edit` has seen each name of a column in it.
fn rewritten(sql: &str, edit: NameEdit) -> Result<String> {
    struct Names<'a>(NameEdit<'a>, usize);
    impl ast::VisitorMut for Names<'_> {
        type Break = ();

        fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
            self.1 += 1;
            ControlFlow::Continue(())
        }

        fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
            self.1 -= 1;
            ControlFlow::Continue(())
        }

        fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
            match expr {
                ast::Expr::CompoundIdentifier(parts) => self.0(parts, self.1 > 0),
                ast::Expr::Identifier(name) => {
                    let mut parts = vec![name.clone()];
                    self.0(&mut parts, self.1 > 0);
                    *name = parts.remove(0);
                }
                _ => {}
            }
            ControlFlow::Continue(())
        }
    }
    let original = parsed::expression(sql)?;
    let mut expr = ast::Expr::clone(&original);
    let _ = ast::VisitMut::visit(&mut expr, &mut Names(edit, 0));
    if expr == *original { Ok(sql.into()) } else { parsed::expression_text(&expr) }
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
    } else if require_index(table, name)?.constraint.is_none() {
        bail!(UndefinedObject, "\"{name}\" is an index, and no constraint");
    } else if table.indexes.extract_if(.., |index| index.name == name).count() == 0 {
        drop_key(table);
    }
    Ok(())
}

fn drop_key(table: &mut TableDef) {
    (table.primary_key, table.key_name) = (Vec::new(), None);
}
