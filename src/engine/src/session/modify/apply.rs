//! From a statement's list of changes to its table's editor, a batch at a time.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringViewArray,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Int32Type, Int64Type};
use itertools::Itertools;
use skein_base::error::{Error, Result, error};
use skein_base::types;
use skein_planner::binder::{Input, Matching, Modify};
use skein_storage::write::{Storage, TableEditor};

use super::new_keys::NewKeys;
use crate::resolve::{Deed, Effect, Modification};

pub(super) struct Applier<'a> {
    statement: &'a Modify<'a>,
    bound: &'a Modification,
    /// With `DO UPDATE`, a key that is added twice is one row affected twice.
    added_keys: Option<NewKeys>,
    pub(super) editor: TableEditor,
    /// How many rows have been changed.
    pub(super) rows: usize,
}

impl<'a> Applier<'a> {
    pub(super) fn new(
        storage: Arc<Storage>,
        statement: &'a Modify,
        bound: &'a Modification,
    ) -> Result<Self> {
        let added_keys = match statement.acts_on(Matching::Both) {
            true => NewKeys::for_conflicts(statement, &bound.table.def)?,
            false => None,
        };
        let editor = TableEditor::new(storage, &bound.table);
        Ok(Self { statement, bound, added_keys, editor, rows: 0 })
    }

    pub(super) async fn apply(&mut self, changes: &RecordBatch) -> Result<()> {
        let clauses = changes.column(1).as_primitive::<Int32Type>();
        let effects = &self.bound.effects;
        let source = effects.last().map_or(0, |last| last.values.end)..changes.num_columns();
        for (effect, number) in effects.iter().zip(0..) {
            let chosen = BooleanArray::from_unary(clauses, |clause| clause == number);
            if chosen.has_true() {
                let columns = [0].into_iter().chain(effect.values.clone()).chain(source.clone());
                let own = filter_record_batch(&changes.project(&columns.collect_vec())?, &chosen)?;
                self.follow(effect, own).await?;
            }
        }
        Ok(())
    }

    /// `changes` holds row ids, the effect's values, and what `RETURNING` needs of the source.
    async fn follow(&mut self, effect: &Effect, mut changes: RecordBatch) -> Result<()> {
        if !matches!(effect.deed, Deed::Insert) {
            let firsts = self.editor.claim(row_ids(&changes).values());
            if firsts.has_false() {
                let Input::Joined { .. } = self.statement.input else { return Err(self.twice()) };
                changes = filter_record_batch(&changes, &firsts)?;
            }
        }
        let values = changes.project(&(1..=effect.values.len()).collect_vec())?;
        let rows = match &effect.row_builder {
            Some(row_builder) => row_builder.complete(values)?,
            None => values,
        };
        let ids = row_ids(&changes).values();
        let done = match &effect.deed {
            Deed::Nothing => return Ok(()),
            Deed::Insert => self.insert(&rows).await.map(|()| "INSERT"),
            Deed::Delete => self.editor.delete(ids).await.map(|()| "DELETE"),
            Deed::Replace => self.editor.replace(ids, rows.clone()).await.map(|()| "UPDATE"),
            Deed::Update(columns, places) => {
                let values = rows.project(places)?;
                self.editor.update(ids, columns, values.columns()).await.map(|()| "UPDATE")
            }
        }?;
        self.rows += ids.len();
        if let Some((changed, _)) = &self.bound.returning {
            let done = StringViewArray::from_iter_values(std::iter::repeat_n(done, ids.len()));
            let source = &changes.columns()[1 + effect.values.len()..];
            changed.push([rows.columns(), source, &[Arc::new(done) as ArrayRef]].concat())?;
        }
        Ok(())
    }

    async fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        let schema = types::table_schema(&self.bound.table.def);
        let rows = RecordBatch::try_new(schema, rows.columns().to_vec())?;
        if let Some(keys) = &mut self.added_keys
            && keys.firsts(&rows)?.num_rows() < rows.num_rows()
        {
            return Err(self.twice());
        }
        self.editor.insert(rows).await
    }

    fn twice(&self) -> Error {
        let command = match self.statement.input {
            Input::Proposed(_) => "ON CONFLICT DO UPDATE",
            _ => self.statement.verb,
        };
        error!(CardinalityViolation, "{command} command cannot affect row a second time")
    }
}

fn row_ids(changes: &RecordBatch) -> &Int64Array {
    changes.column(0).as_primitive::<Int64Type>()
}
