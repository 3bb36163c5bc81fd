//! `SET LOCAL skein.batch_id`: a transaction that can be sent again without being stored twice.
//!
//! The name is committed with the rows, for each table written to. A retry is known either when
//! a statement finds the name on its table or, if it raced with the first attempt, when the two
//! conflict. Either way it succeeds, and nothing of it is stored.

use std::sync::Arc;

use skein_base::error::{Error, Result, SqlState, error};
use skein_catalog::{Change, TableId};

use super::{Engine, Session};

impl Session {
    /// Whether a statement that would change `table` is part of a retry, and so must do nothing.
    pub(super) fn repeats_batch(&mut self, table: TableId) -> bool {
        let settings = self.settings();
        let open = self.transaction();
        let Some(name) = &settings.batch_id else { return open.is_retry };
        if !open.is_retry && open.follows_batch(table, name) {
            open.is_retry = true;
            self.notify(already_stored(name));
        }
        let open = self.transaction();
        if !open.is_retry {
            open.aim_at(table);
        }
        open.is_retry
    }

    /// Lets a conflict over `tables` pass if it is with the first attempt, committed meanwhile.
    pub(super) fn excuse_retry(&mut self, lost: Error, tables: Vec<TableId>) -> Result<()> {
        let is_retry = is_conflict(&lost) && tables.into_iter().any(|t| self.repeats_batch(t));
        if is_retry { Ok(()) } else { Err(lost) }
    }
}

/// Commits `changes` under a name, and says whether they were the first to have it.
pub(super) async fn commit(
    engine: &Arc<Engine>,
    mut changes: Vec<Change>,
    name: &str,
) -> Result<bool> {
    let tables = changed_tables(&changes);
    changes.push(Change::NameBatch(name.into()));
    match engine.commit(changes).await {
        Err(lost) if is_conflict(&lost) => {
            let latest = engine.catalog().snapshot().await?;
            let mut tables = tables.into_iter().filter_map(|table| latest.table_by_id(table));
            if !tables.any(|table| table.has_batch(name)) {
                return Err(lost);
            }
            engine.catalog().make_durable().await?;
            Ok(false)
        }
        outcome => outcome.map(|_| true),
    }
}

/// The first attempt may show as a taken name, a taken key, or rows that have changed.
fn is_conflict(error: &Error) -> bool {
    matches!(error.state, SqlState::SerializationFailure | SqlState::UniqueViolation)
}

pub(super) fn changed_tables(changes: &[Change]) -> Vec<TableId> {
    let table = |change: &Change| match change {
        Change::Insert(insert) => Some(insert.table),
        Change::Rewrite { table, .. } | Change::Truncate(table) => Some(*table),
        _ => None,
    };
    changes.iter().filter_map(table).collect()
}

pub(super) fn already_stored(name: &str) -> Error {
    error!(SuccessfulCompletion, "batch \"{name}\" is already stored, skipping")
}
