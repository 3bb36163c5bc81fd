//! The clauses of `ALTER TABLE` that change a table's columns, constraints, layout and policies.
//!
//! Segments identify columns by id, so most clauses change only the definition. Where stored rows
//! must be validated or rewritten, an ordinary query or `UPDATE` does so in the same transaction.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, Expr, SelectItem, TableFactor, UnaryOperator};
use futures::TryStreamExt;
use itertools::Itertools;
use skein_base::error::{Result, SqlState, bail};
use skein_catalog::{
    Change, ColumnDef, ColumnId, Definition, Index, ObjectName, SequenceDef, TableDef, Unmatched,
};
use skein_planner::binder::{AssignedValue, Modify, Parameters};
use skein_planner::parser::Alteration;
use skein_planner::parser::build::{self, Select, column};

use super::Session;
use super::dependents::{ColumnChange, moved_comment};
use crate::environment::{Environment, parsed};
use crate::resolve::{self, column_index};

impl Session {
    pub(super) async fn alter_table(
        &mut self,
        old: Arc<TableDef>,
        alteration: &Alteration,
    ) -> Result<Arc<TableDef>> {
        self.transaction().altered_table = Some(old.id);
        let before = self.environment().await?;
        let altered = self.apply_clause(&before, &old, alteration).await;
        self.transaction().altered_table = None;
        let new = match altered {
            Err(error) if Some(error.state) == ignored_error(alteration) => {
                self.notify_skipped(error);
                return Ok(old);
            }
            altered => altered?,
        };
        let name = ObjectName::Relation(old.name.clone());
        let cascade = match alteration {
            Alteration::RenameColumn { old: was, new: is } => {
                let leading = old.columns[..=column_index(&old, was)?].iter();
                let names = leading.map(|column| column.name.clone()).collect_vec();
                self.stage(moved_comment(&before, &name, was, Some(is))).await?;
                self.keep_dependents(&before, &name, ColumnChange::Renamed(&names)).await?;
                false
            }
            Alteration::DropColumn { cascade, .. } => {
                let gone = old.columns.iter().positions(|column| new.position(column.id).is_none());
                for at in gone.rev().collect_vec() {
                    self.stage(moved_comment(&before, &name, &old.columns[at].name, None)).await?;
                    let now = self.environment().await?;
                    self.keep_dependents(&now, &name, ColumnChange::Dropped(at)).await?;
                }
                *cascade
            }
            Alteration::DropConstraint { cascade, .. } => *cascade,
            Alteration::AddColumn { .. } => {
                let mut names = old.columns.iter().map(|column| column.name.clone()).collect_vec();
                names.push(format!("added {}", new.last_column.0));
                let (now, altered) = (self.environment().await?, Definition::Table(new.clone()));
                let changed = self.changed_dependents(&before, &now, &altered);
                self.keep_dependents(&now, &name, ColumnChange::Added(&names, &changed)).await?;
                false
            }
            _ => return Ok(new),
        };
        self.check_dependents(&before, &Definition::Table(new.clone()), cascade).await?;
        // Dropping a view may have taken a policy with it.
        Ok(self.view().await?.table_by_id(new.id).map_or(new, |table| table.def.clone()))
    }

    async fn apply_clause(
        &mut self,
        environment: &Arc<Environment>,
        old: &Arc<TableDef>,
        alteration: &Alteration,
    ) -> Result<Arc<TableDef>> {
        let draft = resolve::alter_table(environment, old, alteration)?;
        let new = Arc::new(draft.table);
        for sequence in draft.sequences {
            self.define(environment, None, Definition::Sequence(sequence.into())).await?;
        }
        self.redefine(old, &new).await?;
        for (sequence, at) in sequences(environment, old) {
            let (was, own) = (&old.columns[at], Definition::Sequence(sequence.clone()));
            let is = new.position(was.id).map(|at| &new.columns[at]);
            if is.is_none_or(|is| was.identity.is_some() && is.identity.is_none()) {
                self.stage(vec![Change::Drop(own.name())]).await?;
            } else if let Alteration::SetIdentity(name, _, options) = alteration
                && *name == was.name
            {
                let changed = resolve::alter_sequence(environment, &sequence, options)?;
                self.define(environment, Some(own), Definition::Sequence(changed.into())).await?;
            }
        }
        Ok(new)
    }

    /// Stages a new definition, and makes the stored rows suit it.
    pub(super) async fn redefine(
        &mut self,
        old: &Arc<TableDef>,
        new: &Arc<TableDef>,
    ) -> Result<()> {
        if !new.admits_rows_of(old) {
            self.exclude_writers(old).await?;
        }
        let environment = self.environment().await?;
        if old.partition_by != new.partition_by {
            require_no_archive(&environment, old)?;
        }
        self.validate_not_null(old, new).await?;
        self.validate_new_keys(old, new).await?;
        let roles = new.row_security.policies.iter().flat_map(|policy| &policy.roles);
        let roles = roles.filter_map(|role| environment.snapshot.role(role).cloned());
        self.stage(roles.map(Definition::Role).map(Change::Require).collect()).await?;
        self.define(
            &environment,
            Some(Definition::Table(old.clone())),
            Definition::Table(new.clone()),
        )
        .await?;
        if let Some(added) = new.columns.last().filter(|column| column.id > old.last_column) {
            let is_in_key = new
                .unique_indexes()
                .any(|key| key.nulls_are_equal && key.columns().contains(&added.id));
            if added.default.is_some() || added.generated.is_some() || added.not_null || is_in_key {
                self.update_all(new, vec![(added.name.clone(), AssignedValue::Default)]).await?;
            }
        } else if old.layout() != new.layout() {
            self.update_all(new, Vec::new()).await?;
        }
        self.validate_new_checks(old, new).await
    }

    /// Rows that others add from now on would miss the validation and the rewriting that follow.
    pub(super) async fn exclude_writers(&mut self, table: &TableDef) -> Result<()> {
        self.lock_exclusively(table.id).await?;
        let version = self.environment().await?.snapshot.version();
        self.stage(vec![Change::Unmatched(Unmatched::any(table.id, version))]).await
    }

    pub(super) async fn update_all(
        &mut self,
        table: &TableDef,
        assignments: Vec<(String, AssignedValue<'_>)>,
    ) -> Result<()> {
        let table = relation(table);
        Box::pin(self.modify(&Modify::update_all(&table, assignments)?, no_parameters()))
            .await
            .map(drop)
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

    /// A key of a column that is being added is checked as that column is filled.
    async fn validate_new_keys(&mut self, old: &TableDef, new: &TableDef) -> Result<()> {
        let is_new = |key: &Index| {
            key.is_unique
                && !old.all_indexes().any(|known| known.implies(key))
                && key.columns().iter().all(|id| old.position(*id).is_some())
        };
        for key in new.all_indexes().filter(|key| is_new(key)).collect_vec() {
            let group_by = columns(old, &key.columns()).map(|own| column(&own.name)).collect_vec();
            let are_set = group_by.iter().map(|own| Expr::IsNotNull(own.clone().into()));
            let filter =
                are_set.filter(|_| !key.nulls_are_equal).reduce(|left, right| Expr::BinaryOp {
                    left: left.into(),
                    op: ast::BinaryOperator::And,
                    right: right.into(),
                });
            let duplicates = Select {
                filter,
                group_by,
                having: Some(build::has_several_rows()),
                ..Select::default()
            };
            if self.has_rows(old, duplicates).await? {
                bail!(
                    UniqueViolation,
                    "could not create unique index \"{}\": a key is duplicated",
                    key.name
                );
            }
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
}

/// The error that the clause's `IF EXISTS` or `IF NOT EXISTS` suppresses.
fn ignored_error(alteration: &Alteration) -> Option<SqlState> {
    match alteration {
        Alteration::AddColumn { if_not_exists: true, .. } => Some(SqlState::DuplicateColumn),
        Alteration::DropColumn { if_exists: true, .. } => Some(SqlState::UndefinedColumn),
        Alteration::DropConstraint { if_exists: true, .. }
        | Alteration::DropPolicy { if_exists: true, .. } => Some(SqlState::UndefinedObject),
        Alteration::DropIdentity { if_exists: true, .. } => {
            Some(SqlState::ObjectNotInPrerequisiteState)
        }
        Alteration::AddIndex(create) if create.if_not_exists => Some(SqlState::DuplicateTable),
        _ => None,
    }
}

/// The table's own sequences, each with the position of its column.
pub(super) fn sequences(
    environment: &Environment,
    table: &TableDef,
) -> Vec<(Arc<SequenceDef>, usize)> {
    let located = |own: &Arc<SequenceDef>| Some((own.clone(), table.position(own.owned_by?.1)?));
    environment.snapshot.sequences_of(table.id).filter_map(located).collect()
}

/// Rows that change their day or their values would no longer match the groups that a view has kept.
pub(super) fn require_no_archive(environment: &Environment, table: &TableDef) -> Result<()> {
    if let Some(archive) = environment.snapshot.archives_of(table.id).next() {
        bail!(
            DependentObjectsStillExist,
            "cannot rewrite {} because materialized view {} keeps the groups of its expired days",
            table.name,
            archive.def.name
        );
    }
    Ok(())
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
