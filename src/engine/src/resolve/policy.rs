//! From `CREATE POLICY` and its kin to a table's policies.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use skein_base::error::{Result, bail, error};
use skein_base::exec::SpillTable;
use skein_catalog::{ObjectName, Policy, Privilege, TableDef};
use skein_planner::binder::{Binder, Parameters};
use skein_planner::parser::PolicyClauses;

use super::resolver::{Resolver, typed_scan};
use super::row_builder::draft_schema;
use crate::environment::namespace::SearchScope;
use crate::environment::stored_sql::StoredSql;
use crate::environment::{EVERYONE, Environment, SUPERUSER, parsed};

pub(super) fn position(table: &TableDef, name: &str) -> Result<usize> {
    let found = table.row_security.policies.iter().position(|policy| policy.name == name);
    let table = &table.name.name;
    found.ok_or_else(|| {
        error!(UndefinedObject, "policy \"{name}\" for table \"{table}\" does not exist")
    })
}

pub(super) fn require_free(table: &TableDef, name: &str) -> Result<()> {
    if position(table, name).is_ok() {
        bail!(
            DuplicateObject,
            "policy \"{name}\" for table \"{}\" already exists",
            table.name.name
        );
    }
    Ok(())
}

/// The policy that `clauses` define, or make of an `old` one.
pub(super) fn define(
    environment: &Arc<Environment>,
    table: &TableDef,
    clauses: &PolicyClauses,
    old: Option<&Policy>,
) -> Result<Policy> {
    let text = |given: &Option<ast::Expr>, kept: fn(&Policy) -> Option<&String>| match (given, old)
    {
        (Some(expr), _) => parsed::expression_text(expr).map(Some),
        (None, None) => Ok(None),
        // It is about to be read on this session's search path.
        (None, Some(old)) => {
            let current = |sql| {
                StoredSql::expression(sql, SearchScope::of_policy(old))?
                    .with_current_names(environment)
            };
            kept(old).map(|sql| current(sql)).transpose()
        }
    };
    let roles = clauses.roles.as_ref().or(old.map(|old| &old.roles));
    let roles =
        roles.map(|roles| roles.iter().map(|role| environment.role_name(role).into()).collect());
    let mut policy = Policy {
        name: clauses.name.clone(),
        is_permissive: old.map_or(clauses.is_permissive, |old| old.is_permissive),
        command: old.map_or(clauses.command, |old| old.command),
        roles: roles.unwrap_or_else(|| vec![EVERYONE.into()]),
        using: text(&clauses.using, |old| old.using.as_ref())?,
        check: text(&clauses.check, |old| old.check.as_ref())?,
        search_path: environment.lookup_path(),
        time_zone: old.map_or(environment.settings.zone.to_string(), |old| old.time_zone.clone()),
        depends_on: Vec::new(),
        renamed: Vec::new(),
    };
    for role in policy.roles.iter().filter(|role| *role != EVERYONE) {
        environment.require_role(role)?;
    }
    match policy.command {
        Some(Privilege::Insert) if policy.using.is_some() => {
            bail!(SyntaxError, "only WITH CHECK expression allowed for INSERT")
        }
        Some(Privilege::Select | Privilege::Delete) if policy.check.is_some() => {
            bail!(SyntaxError, "WITH CHECK cannot be applied to SELECT or DELETE")
        }
        _ => {}
    }
    policy.depends_on = dependencies(environment, table, &policy)?.into_iter().collect();
    Ok(policy)
}

/// Binds a new policy's conditions. As in PostgreSQL, the rights to what they read are those of
/// whoever queries the table.
fn dependencies(
    environment: &Arc<Environment>,
    table: &TableDef,
    policy: &Policy,
) -> Result<BTreeSet<ObjectName>> {
    let bind = |resolver: &Resolver, binder: &Binder| {
        let no_rows = SpillTable::new(draft_schema(table), environment.services.reader.memory());
        let rows = typed_scan(table, Arc::new(no_rows), binder)?;
        for sql in policy.using.iter().chain(&policy.check) {
            binder.policy(
                &*parsed::expression(sql)?,
                (&table.name.name, &rows),
                false,
                resolver,
            )?;
        }
        Ok(())
    };
    let no_parameters = Parameters { types: Vec::new(), values: Some(Vec::new()) };
    let (_, references) = environment.resolve(SUPERUSER, no_parameters, bind)?;
    Ok(&references.direct | &references.literals)
}
