//! `SET LOCAL skein.batch_id`: a transaction that can be sent again without being stored twice.
//!
//! The batch id is committed with the rows, for each table written to. A retry is detected when a
//! statement finds the id on its table or, if it raced with the first attempt, when the two
//! conflict. Either way the retry succeeds and stores nothing.

use std::sync::Arc;

use skein_base::error::{Error, Result, SqlState, error};
use skein_catalog::{Change, Rewrite, TableId};

use super::{Engine, Session};

impl Session {
    /// Whether a statement that would change `table` is part of a retry, and so must do nothing.
    /// Otherwise arranges for the table to record the batch id, if there is one.
    pub(super) fn check_batch_retry(&mut self, table: TableId) -> bool {
        let settings = self.settings();
        let open = self.transaction();
        let Some(name) = &settings.batch_id else { return open.is_retry };
        if !open.is_retry && open.base_has_batch(table, name) {
            open.is_retry = true;
            self.notify(already_stored(name));
        }
        let open = self.transaction();
        if !open.is_retry {
            open.touch_table(table);
        }
        open.is_retry
    }

    /// Ignores a conflict on `tables` if it is with the batch's first attempt, committed meanwhile.
    pub(super) fn ignore_conflict_if_retry(
        &mut self,
        error: Error,
        tables: Vec<TableId>,
    ) -> Result<()> {
        let is_retry = is_conflict(&error) && tables.into_iter().any(|t| self.check_batch_retry(t));
        if is_retry { Ok(()) } else { Err(error) }
    }
}

/// Commits `changes` as the batch `name`. Returns false if that batch was already stored.
pub(super) async fn commit(
    engine: &Arc<Engine>,
    mut changes: Vec<Change>,
    name: &str,
) -> Result<bool> {
    let tables = changed_tables(&changes);
    changes.push(Change::NameBatch(name.into()));
    match engine.commit(changes).await {
        Err(error) if is_conflict(&error) => {
            let latest = engine.catalog().snapshot().await?;
            let mut tables = tables.into_iter().filter_map(|table| latest.table_by_id(table));
            if !tables.any(|table| table.has_batch(name)) {
                return Err(error);
            }
            engine.catalog().make_durable().await?;
            Ok(false)
        }
        outcome => outcome.map(|_| true),
    }
}

/// A race with the first attempt shows as a duplicate batch id, a duplicate key or changed rows.
fn is_conflict(error: &Error) -> bool {
    matches!(error.state, SqlState::SerializationFailure | SqlState::UniqueViolation)
}

pub(super) fn changed_tables(changes: &[Change]) -> Vec<TableId> {
    let table = |change: &Change| match change {
        Change::Insert(insert) => Some(insert.table),
        Change::Rewrite(Rewrite { table, .. }) | Change::Truncate(table) => Some(*table),
        Change::Restore { past, .. } => Some(past.def.id),
        _ => None,
    };
    changes.iter().filter_map(table).collect()
}

pub(super) fn already_stored(name: &str) -> Error {
    error!(SuccessfulCompletion, "batch \"{name}\" is already stored, skipping")
}
