//! From a statement's whole rows to the changes of its transaction.
//!
//! A few rows stay *pending* in memory, and those of further inserts join them. If they are all that
//! the transaction has at its commit, they share a segment with other sessions' rows. Any more go
//! through a table writer as they arrive.

use std::pin::pin;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_catalog::{OnConflict, Segment, TableDef};
use skein_storage::write::{MAX_INLINE_ROWS, SmallInsert, TableWriter};

use super::Session;

/// What a statement's rows are computed from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowSource {
    /// Nothing that the transaction has changed, so a replay can take them as they are.
    Independent,
    OwnChanges,
}

impl Session {
    /// Adds whole rows to a table, and returns their number.
    pub(super) async fn write_rows(
        &mut self,
        table: Arc<TableDef>,
        rows: impl Stream<Item = Result<RecordBatch>>,
        source: RowSource,
    ) -> Result<u64> {
        // A repeated key is this statement's error, so the check may wait only for its own commit.
        let has_unique_key = table.unique_indexes().next().is_some()
            || !table.primary_key.is_empty() && table.on_conflict == OnConflict::Error;
        let may_wait = source == RowSource::Independent && (!has_unique_key || self.commits_next());
        if !may_wait || self.transaction().pending.as_ref().is_some_and(|own| own.table != table) {
            self.stage_pending().await?;
        }
        let open = self.transaction();
        open.log.is_rows_only = source == RowSource::Independent;
        let mut small = open.pending.take().unwrap_or_else(|| SmallInsert::new(table.clone()));
        let (earlier, mut rows) = (small.rows() as u64, pin!(rows));
        while may_wait && !small.is_full() {
            let Some(batch) = rows.try_next().await? else {
                let count = small.rows() as u64;
                open.pending = Some(small).filter(|_| count > 0);
                return Ok(count - earlier);
            };
            small.push(batch)?;
        }
        let rows = stream::iter(small.batches).map(Ok).chain(rows);
        Ok(Box::pin(self.stage_rows(table, rows, source)).await? - earlier)
    }

    /// Makes the pending rows, if there are any, a change that later statements see.
    pub(super) async fn stage_pending(&mut self) -> Result<()> {
        let pending = self.transaction.as_mut().and_then(|open| open.pending.take());
        if let Some(SmallInsert { table, batches, .. }) = pending {
            let rows = stream::iter(batches).map(Ok);
            Box::pin(self.stage_rows(table, rows, RowSource::Independent)).await?;
        }
        Ok(())
    }

    /// Writes rows and stages their segments. If that fails, it removes their files.
    async fn stage_rows(
        &mut self,
        table: Arc<TableDef>,
        rows: impl Stream<Item = Result<RecordBatch>>,
        source: RowSource,
    ) -> Result<u64> {
        let mut writer =
            TableWriter::new(self.engine.storage(), table.clone()).inline(MAX_INLINE_ROWS);
        let write = async {
            let mut rows = pin!(rows);
            while let Some(batch) = rows.try_next().await? {
                writer.write(batch).await?;
            }
            Ok(())
        };
        if let Err(error) = write.await {
            writer.abandon().await;
            return Err(error);
        }
        let view = self.view().await?;
        let written = writer.finish(&view).await?;
        if source == RowSource::Independent {
            self.log_rows(table, &written.changes);
        }
        self.stage(written.changes).await?;
        Ok(written.rows)
    }

    /// For a replay: inserts the rows of segments that were written under an `old` definition.
    pub(super) async fn insert_again(
        &mut self,
        old: &TableDef,
        segments: &[Arc<Segment>],
    ) -> Result<()> {
        let environment = self.environment().await?;
        let table = environment.snapshot.table_by_id(old.id).map(|table| table.def.clone());
        let table = table.ok_or_else(|| {
            error!(
                UndefinedTable,
                "relation \"{}\" was dropped by a concurrent transaction", old.name.name
            )
        })?;
        if table.replaces_column_of(old) {
            if self.transaction().log.only_insert.is_none() {
                self.forbid_replay();
            }
            bail!(
                SerializationFailure,
                "the columns of {} were replaced by a concurrent transaction",
                table.name
            );
        }
        let is_supplied =
            |id| table.position(id).is_some_and(|at| table.columns[at].generated.is_none());
        let supplied = old.columns.iter().positions(|column| is_supplied(column.id)).collect_vec();
        let ids = supplied.iter().map(|at| old.columns[*at].id).collect();
        let builder = environment.row_builder(&table, ids).await?;
        let storage = self.engine.storage().clone();
        let complete = |columns: Result<Vec<_>>| {
            let columns =
                columns.map(|all| supplied.iter().map(|at| Arc::clone(&all[*at])).collect())?;
            builder.complete(RecordBatch::try_new(builder.input_schema(), columns)?)
        };
        for segment in segments {
            let rows = stream::iter(storage.read_back(old, segment).await?.map(complete));
            self.write_rows(table.clone(), rows, RowSource::Independent).await?;
        }
        Ok(())
    }
}
