//! `ALTER TABLE`.
//!
//! Segments know their columns by id, so most clauses change the definition alone. Where the stored
//! rows must be checked against the new one or brought in line with it, that is an ordinary query or
//! `UPDATE` in the same transaction.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, SelectItem, TableFactor, UnaryOperator};
use futures::TryStreamExt;
use itertools::Itertools;
use skein_base::error::{Result, SqlState, bail, error};
use skein_catalog::{Change, ColumnDef, ColumnId, Definition, ObjectName, TableDef, Unmatched};
use skein_planner::binder::{Modify, Parameters, Value};
use skein_planner::parser::build::{self, Select, column};
use skein_planner::parser::{AlterTable, Alteration};

use super::drop::{Kind, dependents_first};
use super::{Outcome, Session};
use crate::environment::{Environment, parsed};
use crate::resolve;

impl Session {
    pub(super) async fn alter_table(&mut self, alter: &AlterTable) -> Result<Outcome> {
        const TAG: &str = "ALTER TABLE";
        let environment = self.writing(TAG).await?;
        let found = Kind::Table.owned(&environment, &alter.name)?;
        let Some(Definition::Table(table)) =
            found.and_then(|t| environment.snapshot.definition(&t))
        else {
            let missing = Kind::Table.missing(&alter.name);
            if !alter.if_exists {
                return Err(missing);
            }
            self.skip(missing);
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
        let before = self.environment().await?;
        let new = match resolve::alter_table(&before, &old, alteration) {
            Ok(new) => Arc::new(new),
            Err(error) if Some(error.state) == excused(alteration) => {
                self.skip(error);
                return Ok(old);
            }
            Err(error) => return Err(error),
        };
        self.check_nulls(&old, &new).await?;
        let owner = before.snapshot.definition(&ObjectName::Role(new.owner.clone()));
        let mut changes: Vec<_> = owner.cloned().map(Change::Require).into_iter().collect();
        if !new.admits_rows_of(&old) {
            // Rows that others add from now on would escape what is done here.
            changes.push(Change::Unmatched(Unmatched::any(old.id, before.snapshot.version())));
        }
        changes.extend(moved_comments(&before, &old, &new));
        let (was, is) = (Definition::Table(old.clone()), Definition::Table(new.clone()));
        changes.push(Change::Alter { old: was, new: is });
        self.stage(changes).await?;
        let cascade = matches!(alteration, Alteration::DropColumn { cascade: true, .. });
        self.check_dependents(&before, &old, &new, cascade).await?;
        if let Some((column, value)) = backfill(&old, &new) {
            let (table, value) =
                (relation(&new), value.as_ref().map_or(Value::Default, Value::from));
            Box::pin(self.modify(&Modify::update_all(&table, column, value)?, no_parameters()))
                .await?;
        }
        self.check_conditions(&old, &new).await?;
        self.check_key(&old, &new).await?;
        Ok(new)
    }

    /// Comes before the new definition, under which a NULL could not even be read.
    async fn check_nulls(&mut self, old: &TableDef, new: &TableDef) -> Result<()> {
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

    async fn check_conditions(&mut self, old: &TableDef, new: &TableDef) -> Result<()> {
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

    async fn check_key(&mut self, old: &TableDef, new: &TableDef) -> Result<()> {
        let group_by = columns(new, &new.primary_key).map(|key| column(&key.name)).collect();
        let repeats =
            Select { group_by, having: Some(build::has_several_rows()), ..Select::default() };
        let is_new = old.primary_key.is_empty() && !new.primary_key.is_empty();
        if is_new && self.has_rows(new, repeats).await? {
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

    /// Views and functions are kept as text, so each must still mean what it did.
    async fn check_dependents(
        &mut self,
        before: &Arc<Environment>,
        old: &TableDef,
        new: &TableDef,
        cascade: bool,
    ) -> Result<()> {
        let has = |table: &TableDef, column: &ColumnDef| table.column(&column.name).is_some();
        let gone = old.columns.iter().find(|column| !has(new, column));
        let come = new.columns.iter().find(|column| !has(old, column));
        let Some(ColumnDef { name, .. }) = gone.or(come) else { return Ok(()) };
        let (after, table) = (self.environment().await?, ObjectName::Relation(old.name.clone()));
        let mut doomed = Vec::new();
        for (_, definition) in after.snapshot.definitions() {
            let meaning = |environment: &Arc<Environment>| {
                resolve::Meaning::of(definition, environment, &self.engine.state)
            };
            let Some(was) = meaning(before).filter(|was| was.reads(old.id)) else { continue };
            if meaning(&after) == Some(was) {
                continue;
            }
            let dependent = definition.name();
            if !cascade {
                bail!(
                    DependentObjectsStillExist,
                    "cannot alter column \"{name}\" of {table} because {dependent} would change or fail"
                );
            }
            dependents_first(&after.snapshot, &dependent, &|_| true, &mut doomed)?;
        }
        for dependent in &doomed {
            self.notify(error!(SuccessfulCompletion, "drop cascades to {dependent}"));
        }
        self.stage(doomed.into_iter().map(Change::Drop).collect()).await
    }
}

/// The error that the clause's `IF EXISTS` or `IF NOT EXISTS` lets pass.
fn excused(alteration: &Alteration) -> Option<SqlState> {
    match alteration {
        Alteration::AddColumn { if_not_exists: true, .. } => Some(SqlState::DuplicateColumn),
        Alteration::DropColumn { if_exists: true, .. } => Some(SqlState::UndefinedColumn),
        Alteration::DropConstraint { if_exists: true, .. } => Some(SqlState::UndefinedObject),
        _ => None,
    }
}

/// The assignment that brings stored rows in line with `new`, if they are not: it fills a new
/// column, or has the rows sorted again. A value of `None` is `DEFAULT`.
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

/// Comments go by a column's name.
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
