//! `ALTER TABLE`.
//!
//! Segments identify columns by id, so most clauses change only the definition. Where stored rows
//! must be validated or rewritten, an ordinary query or `UPDATE` does so in the same transaction.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, SelectItem, TableFactor, UnaryOperator};
use futures::TryStreamExt;
use itertools::Itertools;
use skein_base::error::{Result, SqlState, bail, error};
use skein_catalog::{Change, ColumnDef, ColumnId, Definition, ObjectName, TableDef, Unmatched};
use skein_planner::binder::{AssignedValue, Modify, Parameters};
use skein_planner::parser::build::{self, Select, column};
use skein_planner::parser::{AlterTable, Alteration};

use super::drop::{ObjectKind, dependents_first};
use super::{Outcome, Session};
use crate::environment::{Environment, parsed};
use crate::resolve;

impl Session {
    pub(super) async fn alter_table(&mut self, alter: &AlterTable) -> Result<Outcome> {
        const TAG: &str = "ALTER TABLE";
        let environment = self.environment_for_write(TAG).await?;
        let found = ObjectKind::Table.find_owned(&environment, &alter.name)?;
        let Some(Definition::Table(table)) =
            found.and_then(|t| environment.snapshot.definition(&t))
        else {
            let missing = ObjectKind::Table.missing(&alter.name);
            if !alter.if_exists {
                return Err(missing);
            }
            self.notify_skipped(missing);
            return Ok(Outcome::done(TAG));
        };
        let mut table = table.clone();
        for alteration in &alter.alterations {
            table = self.alter(table, alteration).await?;
        }
        Ok(Outcome::done(TAG))
    }

    async fn alter(
        &mut self,
        old: Arc<TableDef>,
        alteration: &Alteration,
    ) -> Result<Arc<TableDef>> {
        let mut before = self.environment().await?;
        let new = match resolve::alter_table(&before, &old, alteration) {
            Ok(new) => Arc::new(new),
            Err(error) if Some(error.state) == ignored_error(alteration) => {
                self.notify_skipped(error);
                return Ok(old);
            }
            Err(error) => return Err(error),
        };
        if !new.admits_rows_of(&old) {
            // Or else a steady writer would always have added a row since the checks below.
            self.lock_exclusively(old.id).await?;
            before = self.environment().await?;
        }
        self.validate_not_null(&old, &new).await?;
        let owner = before.snapshot.definition(&ObjectName::Role(new.owner.clone()));
        let mut changes: Vec<_> = owner.cloned().map(Change::Require).into_iter().collect();
        if !new.admits_rows_of(&old) {
            // Rows that others add from now on would miss the validation and backfill below.
            changes.push(Change::Unmatched(Unmatched::any(old.id, before.snapshot.version())));
        }
        changes.extend(moved_comments(&before, &old, &new));
        let (was, is) = (Definition::Table(old.clone()), Definition::Table(new.clone()));
        changes.push(Change::Alter { old: was, new: is });
        self.stage(changes).await?;
        let cascade = matches!(alteration, Alteration::DropColumn { cascade: true, .. });
        self.check_dependents(&before, &old, &new, cascade).await?;
        if let Some((column, value)) = backfill(&old, &new) {
            let (table, value) = (
                relation(&new),
                value.as_ref().map_or(AssignedValue::Default, AssignedValue::from),
            );
            Box::pin(self.modify(&Modify::update_all(&table, column, value)?, no_parameters()))
                .await?;
        }
        self.validate_new_checks(&old, &new).await?;
        self.validate_new_key(&old, &new).await?;
        Ok(new)
    }

    /// Must run before the new definition is staged, under which a NULL could not even be read.
    async fn validate_not_null(&mut self, old: &TableDef, new: &TableDef) -> Result<()> {
        let relation = &old.name.name;
        for (was, is) in same_columns(old, new).collect_vec() {
            let name = &was.name;
            let nulls =
                Select { filter: Some(Expr::IsNull(column(name).into())), ..Select::default() };
            if is.not_null && !was.not_null && self.has_rows(old, nulls).await? {
                bail!(
                    NotNullViolation,
                    "column \"{name}\" of relation \"{relation}\" contains null values"
                );
            }
        }
        Ok(())
    }

    async fn validate_new_checks(&mut self, old: &TableDef, new: &TableDef) -> Result<()> {
        let relation = &new.name.name;
        for check in new.checks.iter().skip(old.checks.len()) {
            let expr = Box::new(Expr::clone(&*parsed::expression(&check.sql)?));
            let filter = Some(Expr::UnaryOp { op: UnaryOperator::Not, expr });
            if self.has_rows(new, Select { filter, ..Select::default() }).await? {
                let name = &check.name;
                bail!(
                    CheckViolation,
                    "check constraint \"{name}\" of relation \"{relation}\" is violated by some row"
                );
            }
        }
        Ok(())
    }

    async fn validate_new_key(&mut self, old: &TableDef, new: &TableDef) -> Result<()> {
        let group_by = columns(new, &new.primary_key).map(|key| column(&key.name)).collect();
        let duplicates =
            Select { group_by, having: Some(build::has_several_rows()), ..Select::default() };
        let is_new = old.primary_key.is_empty() && !new.primary_key.is_empty();
        if is_new && self.has_rows(new, duplicates).await? {
            let name = new.key_constraint();
            bail!(UniqueViolation, "could not add primary key \"{name}\": a key is duplicated");
        }
        Ok(())
    }

    /// Whether a query of `table` with these clauses gives any row.
    async fn has_rows(&mut self, table: &TableDef, clauses: Select) -> Result<bool> {
        let environment = self.environment().await?;
        let items = vec![SelectItem::UnnamedExpr(build::number(1))];
        let query = Select { items, from: Some(relation(table)), limit: Some(1), ..clauses }.into();
        let planned = environment.plan_query(&query, no_parameters())?;
        let spliced =
            self.engine.splice(&environment, planned.plan, planned.volatility, true).await?;
        let batches: Vec<_> = self.engine.run(spliced.plan)?.try_collect().await?;
        Ok(batches.iter().any(|batch| batch.num_rows() > 0))
    }

    /// Views and functions are stored as text, so a changed column can change their meaning. Fails
    /// if that happens to any, or with `cascade` drops them.
    pub(super) async fn check_dependents(
        &mut self,
        before: &Arc<Environment>,
        old: &TableDef,
        new: &TableDef,
        cascade: bool,
    ) -> Result<()> {
        let has = |table: &TableDef, column: &ColumnDef| table.column(&column.name).is_some();
        let removed = old.columns.iter().find(|column| !has(new, column));
        let added = new.columns.iter().find(|column| !has(old, column));
        let Some(ColumnDef { name, .. }) = removed.or(added) else { return Ok(()) };
        let (after, table) = (self.environment().await?, ObjectName::Relation(old.name.clone()));
        let mut to_drop = Vec::new();
        for (_, definition) in after.snapshot.definitions() {
            let fingerprint = |environment: &Arc<Environment>| {
                resolve::PlanFingerprint::of(definition, environment, &self.engine.state)
            };
            let Some(was) = fingerprint(before).filter(|was| was.reads(old.id)) else { continue };
            if fingerprint(&after) == Some(was) {
                continue;
            }
            let dependent = definition.name();
            if !cascade {
                bail!(
                    DependentObjectsStillExist,
                    "cannot alter column \"{name}\" of {table} because {dependent} would change or fail"
                );
            }
            dependents_first(&after.snapshot, &dependent, &|_| true, &mut to_drop)?;
        }
        for dependent in &to_drop {
            self.notify(error!(SuccessfulCompletion, "drop cascades to {dependent}"));
        }
        let drops = to_drop.into_iter().map(Change::Drop);
        self.stage([no_new_dependents(&after, table)].into_iter().chain(drops).collect()).await
    }
}

/// A precondition that fails the commit if others have since defined something that may read
/// `relation`, and that was therefore not checked against its new columns.
pub(super) fn no_new_dependents(checked: &Environment, relation: ObjectName) -> Change {
    let checked = checked.snapshot.definitions().map(|(_, definition)| definition.clone());
    Change::RequireDependents { of: relation, checked: checked.collect() }
}

/// The error that the clause's `IF EXISTS` or `IF NOT EXISTS` suppresses.
fn ignored_error(alteration: &Alteration) -> Option<SqlState> {
    match alteration {
        Alteration::AddColumn { if_not_exists: true, .. } => Some(SqlState::DuplicateColumn),
        Alteration::DropColumn { if_exists: true, .. } => Some(SqlState::UndefinedColumn),
        Alteration::DropConstraint { if_exists: true, .. } => Some(SqlState::UndefinedObject),
        _ => None,
    }
}

/// The column and value of the `UPDATE` that stored rows need under `new`, if any: it fills a new
/// column, or forces the rows to be sorted again. A value of `None` is `DEFAULT`.
fn backfill<'a>(old: &TableDef, new: &'a TableDef) -> Option<(&'a str, Option<Expr>)> {
    if let Some(added) = new.columns.last().filter(|column| column.id > old.last_column) {
        let is_plain = added.default.is_none() && added.generated.is_none() && !added.not_null;
        return (!is_plain).then_some((&added.name, None));
    }
    if (&old.cluster_by, &old.order_by) == (&new.cluster_by, &new.order_by) {
        return None;
    }
    let order = [&new.cluster_by, &new.order_by, new.partition_by.as_slice()].concat();
    let leading = columns(new, &order).next()?;
    Some((&leading.name, leading.generated.is_none().then(|| column(&leading.name))))
}

/// Comments are keyed by column name, so they must follow a rename and go with a dropped column.
fn moved_comments(environment: &Environment, old: &TableDef, new: &TableDef) -> Vec<Change> {
    let on = ObjectName::Relation(old.name.clone());
    let comment = |name: &String, text: Option<&str>| Change::Comment {
        on: on.clone(),
        column: Some(name.clone()),
        text: text.map(String::from),
    };
    let mut changes = Vec::new();
    for was in old.columns.iter().filter(|was| new.column(&was.name).is_none()) {
        if let Some(text) = environment.snapshot.comment(&on, Some(&was.name)) {
            changes.push(comment(&was.name, None));
            changes.extend(columns(new, &[was.id]).map(|is| comment(&is.name, Some(text))));
        }
    }
    changes
}

fn columns<'a>(table: &'a TableDef, ids: &[ColumnId]) -> impl Iterator<Item = &'a ColumnDef> {
    ids.iter().filter_map(|id| Some(&table.columns[table.position(*id)?]))
}

fn same_columns<'a>(
    old: &'a TableDef,
    new: &'a TableDef,
) -> impl Iterator<Item = (&'a ColumnDef, &'a ColumnDef)> {
    old.columns.iter().filter_map(|was| Some((was, &new.columns[new.position(was.id)?])))
}

fn relation(table: &TableDef) -> TableFactor {
    build::relation(&[&table.name.schema, &table.name.name], None)
}

fn no_parameters() -> Parameters {
    Parameters { types: Vec::new(), values: Some(Vec::new()) }
}
