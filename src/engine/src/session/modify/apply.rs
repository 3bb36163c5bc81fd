//! Applies a statement's list of changes to its table editor, a batch at a time.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use itertools::Itertools;
use skein_base::error::{Error, Result, error};
use skein_base::types;
use skein_catalog::Privilege;
use skein_planner::binder::{MatchKind, Modify, ModifyInput, POLICY_VIOLATION};
use skein_storage::write::TableEditor;

use super::new_keys::NewKeys;
use crate::environment::Environment;
use crate::resolve::{ClauseEffect, Modification, RowCheck, RowOperation};
use crate::session::Engine;

pub(super) struct ChangeApplier<'a> {
    engine: &'a Engine,
    statement: &'a Modify<'a>,
    bound: &'a Modification,
    /// The keys inserted so far, unless the proposed rows are known to repeat none.
    added_keys: Option<NewKeys>,
    /// What inserted rows and updated rows must pass.
    checks: [Option<RowCheck>; 2],
    pub(super) editor: TableEditor,
    /// How many rows have been changed.
    pub(super) rows: usize,
}

impl<'a> ChangeApplier<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        environment: &Arc<Environment>,
        statement: &'a Modify,
        bound: &'a Modification,
    ) -> Result<Self> {
        let Modification { table, arbiters, proposed, reads_table, effects, .. } = bound;
        let may_repeat = arbiters.len() > usize::from(!statement.acts_on(MatchKind::Both));
        let added_keys = may_repeat.then(|| NewKeys::new(&table.def, arbiters)).transpose()?;
        let check = |is_needed, command, reads| match is_needed {
            true => RowCheck::new(environment, &table.def, command, reads),
            false => Ok(None),
        };
        let does = |test: fn(&RowOperation) -> bool| effects.iter().any(|own| test(&own.operation));
        // Proposed rows have been checked, whether or not they come to be inserted.
        let inserts = proposed.is_none() && does(|own| matches!(own, RowOperation::Insert));
        let updates = does(|own| matches!(own, RowOperation::Update(..) | RowOperation::Replace));
        let checks = [
            check(inserts, Privilege::Insert, false)?,
            check(updates, Privilege::Update, *reads_table)?,
        ];
        let editor = TableEditor::new(engine.storage().clone(), table);
        Ok(Self { engine, statement, bound, added_keys, checks, editor, rows: 0 })
    }

    pub(super) async fn apply(&mut self, changes: &RecordBatch) -> Result<()> {
        let clauses = changes.column(1).as_primitive::<Int32Type>();
        if clauses.iter().contains(&Some(POLICY_VIOLATION)) {
            return Err(RowCheck::error(&self.bound.table.def));
        }
        let effects = &self.bound.effects;
        let source = effects.last().map_or(0, |last| last.values.end)..changes.num_columns();
        for (effect, number) in effects.iter().zip(0..) {
            let in_clause = BooleanArray::from_unary(clauses, |clause| clause == number);
            if in_clause.has_true() {
                let columns = [0].into_iter().chain(effect.values.clone()).chain(source.clone());
                let clause_changes =
                    filter_record_batch(&changes.project(&columns.collect_vec())?, &in_clause)?;
                self.apply_clause(effect, clause_changes).await?;
            }
        }
        Ok(())
    }

    /// Applies one clause. `changes` holds row ids, the clause's values, and the source columns
    /// that `RETURNING` needs.
    async fn apply_clause(
        &mut self,
        effect: &ClauseEffect,
        mut changes: RecordBatch,
    ) -> Result<()> {
        if !matches!(effect.operation, RowOperation::Insert) {
            let first_occurrences = self.editor.claim(row_ids(&changes).values());
            if first_occurrences.has_false() {
                let ModifyInput::Joined { .. } = self.statement.input else {
                    return Err(self.affected_twice_error());
                };
                changes = filter_record_batch(&changes, &first_occurrences)?;
            }
        }
        let values = changes.project(&(1..=effect.values.len()).collect_vec())?;
        let mut rows = match &effect.row_builder {
            Some(row_builder) => row_builder.complete(values)?,
            None => values,
        };
        let check = match effect.operation {
            RowOperation::Insert => &self.checks[0],
            RowOperation::Update(..) | RowOperation::Replace => &self.checks[1],
            RowOperation::Nothing | RowOperation::Delete => &None,
        };
        if let Some(check) = check {
            self.engine.check_rows(check, &rows).await?;
        }
        if let (RowOperation::Insert, Some(keys)) = (&effect.operation, &mut self.added_keys) {
            let is_first = keys.first_occurrences(&rows)?;
            // With `DO UPDATE`, inserting a key twice affects one row twice.
            if is_first.has_false() && self.statement.acts_on(MatchKind::Both) {
                return Err(self.affected_twice_error());
            }
            (rows, changes) =
                (filter_record_batch(&rows, &is_first)?, filter_record_batch(&changes, &is_first)?);
        }
        let ids = row_ids(&changes).values();
        let action = match &effect.operation {
            RowOperation::Nothing => return Ok(()),
            RowOperation::Insert => self.insert(&rows).await.map(|()| "INSERT"),
            RowOperation::Delete => self.editor.delete(ids).await.map(|()| "DELETE"),
            RowOperation::Replace => {
                self.editor.replace(ids, rows.clone()).await.map(|()| "UPDATE")
            }
            RowOperation::Update(columns, indices) => {
                let values = rows.project(indices)?;
                self.editor.update(ids, columns, values.columns()).await.map(|()| "UPDATE")
            }
        }?;
        self.rows += ids.len();
        if let Some((changed, _)) = &self.bound.returning {
            let action = StringViewArray::from_iter_values(std::iter::repeat_n(action, ids.len()));
            let source = &changes.columns()[1 + effect.values.len()..];
            changed.push([rows.columns(), source, &[Arc::new(action) as ArrayRef]].concat())?;
        }
        Ok(())
    }

    async fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        let schema = types::table_schema(&self.bound.table.def);
        self.editor.insert(RecordBatch::try_new(schema, rows.columns().to_vec())?).await
    }

    fn affected_twice_error(&self) -> Error {
        let command = match self.statement.input {
            ModifyInput::Proposed(_) => "ON CONFLICT DO UPDATE",
            _ => self.statement.verb,
        };
        error!(CardinalityViolation, "{command} command cannot affect row a second time")
    }
}

fn row_ids(changes: &RecordBatch) -> &Int64Array {
    changes.column(0).as_primitive::<Int64Type>()
}
