//! Row-level security: the rows that a role reaches, and those that it may write.
//!
//! A restricted table is read as a view of its permitted rows would be, under a security barrier.
//! The policies' conditions are then part of the plan, and so of every key in the cache.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast;
use itertools::Itertools;
use skein_base::codec::Zone;
use skein_base::error::{Error, Result, bail, error};
use skein_base::exec::{SecurityBarrier, SpillTable};
use skein_catalog::{OnConflict, Policy, Privilege, TableDef};
use skein_planner::binder::{Binder, BoundQuery, Parameters, Relation};
use skein_planner::parser::identifier;

use super::resolver::{Resolver, typed_scan};
use super::row_builder::draft_schema;
use crate::environment::namespace::SearchScope;
use crate::environment::{EVERYONE, Environment, Rights, parsed};

/// The policies of a table that apply to a role which it restricts.
pub(super) struct Policies<'a> {
    resolver: &'a Resolver<'a>,
    table: &'a TableDef,
    policies: Vec<&'a Policy>,
}

/// Which of a policy's conditions is meant.
#[derive(Clone, Copy, PartialEq)]
enum Clause {
    Using,
    /// `WITH CHECK`, for which `USING` stands in.
    Check,
}

impl Resolver<'_> {
    /// `None` unless row-level security restricts the table here.
    pub(super) fn policies<'a>(&'a self, table: &'a TableDef) -> Result<Option<Policies<'a>>> {
        let Environment { auth_snapshot, altered_table, settings, .. } = &**self.environment;
        let rights = Rights::of(self.subject, auth_snapshot);
        if !rights.is_restricted(table) || *altered_table == Some(table.id) {
            return Ok(None);
        }
        let name = &table.name.name;
        if !settings.row_security {
            bail!(
                InsufficientPrivilege,
                "query would be affected by row-level security policy for table \"{name}\""
            );
        }
        if auth_snapshot
            .table_by_id(table.id)
            .is_some_and(|now| now.def.row_security != table.row_security)
        {
            bail!(
                SerializationFailure,
                "the policies of table \"{name}\" were changed by a concurrent transaction"
            );
        }
        let applies = |role: &String| role == EVERYONE || rights.belongs_to(role);
        let policies = table.row_security.policies.iter();
        let policies = policies.filter(|policy| policy.roles.iter().any(applies)).collect_vec();
        let names = policies.iter().map(|policy| policy.name.clone()).collect();
        self.references.borrow_mut().policies.push((table.id, names));
        Ok(Some(Policies { resolver: self, table, policies }))
    }

    /// One of a policy's conditions, over rows of its table.
    pub(super) fn policy_condition(
        &self,
        (table, policy, sql): (&TableDef, &Policy, &str),
        rows: &Relation,
        is_conjunct: bool,
        binder: &Binder,
    ) -> Result<Expr> {
        let (name, in_policies) = (&table.name.name, || self.references.borrow_mut());
        if in_policies().in_policies.contains(&table.id) {
            bail!(
                InvalidObjectDefinition,
                "infinite recursion detected in policy for relation \"{name}\""
            );
        }
        let written_in = Some(Zone::parse_setting(&policy.time_zone)?);
        let names = self.for_body(SearchScope::of_policy(policy), self.user);
        let names = Resolver { subject: self.subject, written_in, ..names };
        in_policies().in_policies.push(table.id);
        let condition =
            binder.policy(&*parsed::expression(sql)?, (name, rows), is_conjunct, &names);
        in_policies().in_policies.pop();
        condition
    }
}

/// Whether a condition may read a column of its table.
fn names_column(sql: &str, table: &TableDef, column: &str) -> bool {
    let find = |part: &ast::Expr| {
        let is_meant = match part {
            ast::Expr::Identifier(name) => [column, &table.name.name].contains(&&*identifier(name)),
            ast::Expr::CompoundIdentifier(parts) => {
                parts.iter().any(|part| identifier(part) == column)
            }
            _ => false,
        };
        if is_meant { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    // `table.*` is not an expression everywhere.
    sql.contains(".*")
        || parsed::expression(sql).is_ok_and(|expr| ast::visit_expressions(&*expr, find).is_break())
}

impl<'a> Policies<'a> {
    pub(super) fn may_read(&self, column: &str) -> bool {
        let mut conditions = self.policies.iter().filter_map(|policy| policy.using.as_ref());
        conditions.any(|sql| names_column(sql, self.table, column))
    }

    /// The rows that all of these commands may reach, under a security barrier.
    pub(super) fn visible_rows(
        &self,
        rows: Relation,
        commands: &[Privilege],
        binder: &Binder,
    ) -> Result<Relation> {
        let clauses = commands.iter().map(|command| (*command, Clause::Using)).collect_vec();
        let condition = self.condition(&clauses, &rows, true, binder)?;
        Ok(self.barrier(binder.restrict(rows, condition)?))
    }

    /// The rows with a further column that says whether all of these commands may reach each.
    pub(super) fn tested_rows(
        &self,
        rows: Relation,
        commands: &[Privilege],
        binder: &Binder,
    ) -> Result<Relation> {
        let clauses = commands.iter().map(|command| (*command, Clause::Using)).collect_vec();
        let condition = self.condition(&clauses, &rows, false, binder)?;
        binder.append_test(rows, condition)
    }

    pub(super) fn barrier(&self, rows: Relation) -> Relation {
        let caller = Rights::of(self.resolver.caller, &self.resolver.environment.auth_snapshot);
        let (view, input) = (self.table.name.name.clone(), Arc::new(rows.plan));
        let barrier =
            SecurityBarrier { view, input, hides_from_caller: !caller.may_read(self.table) };
        Relation { plan: barrier.into(), ..rows }
    }

    /// For each command: one of its permissive policies, and all its restrictive ones.
    fn condition(
        &self,
        clauses: &[(Privilege, Clause)],
        rows: &Relation,
        is_filter: bool,
        binder: &Binder,
    ) -> Result<Expr> {
        let mut terms = Vec::new();
        for &(command, clause) in clauses {
            let (permissive, restrictive): (Vec<_>, Vec<_>) =
                self.conditions(command, clause).partition(|(policy, _)| policy.is_permissive);
            let bind = |(policy, sql), is_conjunct| {
                self.resolver.policy_condition((self.table, policy, sql), rows, is_conjunct, binder)
            };
            let choices =
                permissive.iter().map(|own| bind(*own, is_filter && permissive.len() == 1));
            terms.push(choices.process_results(|all| all.reduce(Expr::or))?.unwrap_or(lit(false)));
            for own in restrictive.into_iter().filter(|_| !permissive.is_empty()) {
                terms.push(bind(own, is_filter)?);
            }
        }
        Ok(terms.into_iter().unique().reduce(Expr::and).unwrap_or(lit(true)))
    }

    fn conditions(
        &self,
        command: Privilege,
        clause: Clause,
    ) -> impl Iterator<Item = (&'a Policy, &'a str)> {
        let policies =
            self.policies.iter().filter(move |own| own.command.is_none_or(|c| c == command));
        policies.filter_map(move |policy| {
            let check = policy.check.as_ref().filter(|_| clause == Clause::Check);
            Some((*policy, check.or(policy.using.as_ref())?.as_str()))
        })
    }
}

/// What the rows that a restricted role writes must pass. A policy may hold a subquery, so this is a
/// query over each batch of them.
pub(crate) struct RowCheck {
    pub(crate) environment: Arc<Environment>,
    table: Arc<TableDef>,
    clauses: Vec<(Privilege, Clause)>,
}

impl RowCheck {
    /// `None` unless the user is restricted. A statement that `reads` the table must also be able to
    /// see what it writes.
    pub(crate) fn new(
        environment: &Arc<Environment>,
        table: &Arc<TableDef>,
        command: Privilege,
        reads: bool,
    ) -> Result<Option<Self>> {
        if !environment.rights().is_restricted(table) {
            return Ok(None);
        }
        let check = |resolver: &Resolver, _: &Binder| {
            let Some(policies) = resolver.policies(table)? else { return Ok(None) };
            // A row replaces any with its key, which is one of the role's own only if the key says so.
            let others = table.columns.iter().filter(|own| !table.primary_key.contains(&own.id));
            let mut pairs =
                others.cartesian_product(policies.conditions(command, Clause::Check).collect_vec());
            if table.on_conflict == OnConflict::Replace
                && let Some((column, (policy, _))) =
                    pairs.find(|(own, (_, sql))| names_column(sql, table, &own.name))
            {
                bail!(
                    FeatureNotSupported,
                    "table \"{}\" replaces rows by their key, so policy \"{}\" cannot admit rows by column \"{}\", which is not in it",
                    table.name.name,
                    policy.name,
                    column.name
                );
            }
            let select = reads.then_some((Privilege::Select, Clause::Using));
            let clauses = [(command, Clause::Check)].into_iter().chain(select).collect();
            Ok(Some(Self { environment: environment.clone(), table: table.clone(), clauses }))
        };
        Ok(environment.resolve(environment.user(), Parameters::default(), check)?.0)
    }

    /// The query for those of these whole rows that do not pass.
    pub(crate) fn violations(&self, rows: &RecordBatch) -> Result<BoundQuery> {
        let Self { environment, table, clauses } = self;
        let batch = SpillTable::new(draft_schema(table), environment.services.reader.memory());
        batch.push(rows.columns().to_vec())?;
        let query = |resolver: &Resolver, binder: &Binder| {
            let rows = typed_scan(table, Arc::new(batch), binder)?;
            let passes = match resolver.policies(table)? {
                Some(policies) => policies.condition(clauses, &rows, false, binder)?,
                None => lit(true),
            };
            binder.finish(binder.restrict(rows, passes.is_not_true())?)
        };
        Ok(environment.resolve(environment.user(), Parameters::default(), query)?.0)
    }

    pub(crate) fn error(table: &TableDef) -> Error {
        let name = &table.name.name;
        error!(
            InsufficientPrivilege,
            "new row violates row-level security policy for table \"{name}\""
        )
    }

    pub(crate) fn table(&self) -> &TableDef {
        &self.table
    }
}
