//! Retention: dropping a table's old days.
//!
//! If views keep the groups of expired days, one commit adds a day's groups to their archives and
//! drops its rows. So every row is in a view once, at every version. A day stays for as long as one
//! of those views cannot be computed.

use std::sync::Arc;

use chrono::NaiveDate;
use datafusion::arrow::array::{ArrayRef, Date32Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::logical_expr::Volatility;
use futures::TryStreamExt;
use itertools::Itertools;
use skein_base::error::{Result, SqlState};
use skein_base::types::table_schema;
use skein_catalog::{Change, Definition, ExclusiveLock, Snapshot, TableId, ViewDef};
use skein_storage::write::TableWriter;

use super::Engine;
use crate::environment::{Environment, SUPERUSER};

impl Engine {
    /// Drops the days that are past the table's period. It gives way to changes of definitions.
    pub(super) async fn expire(self: &Arc<Self>, table: TableId, today: NaiveDate) -> Result<()> {
        let mut lock = None;
        loop {
            match self.expire_some(table, today, lock.as_ref()).await {
                Ok(true) => lock = None,
                Ok(false) => return Ok(()),
                // Late rows may keep coming for the day.
                Err(error) if error.state == SqlState::SerializationFailure && lock.is_none() => {
                    lock = Some(self.catalog().lock(table).await?);
                }
                Err(error) if error.state == SqlState::SerializationFailure => return Ok(()),
                Err(error) if error.locked_table().is_some() => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    /// Drops all such days or, if views keep them, the oldest. Returns whether more may be left.
    async fn expire_some(
        self: &Arc<Self>,
        id: TableId,
        today: NaiveDate,
        lock: Option<&ExclusiveLock>,
    ) -> Result<bool> {
        let _writing = self.catalog().begin_write();
        let environment = self.connect(SUPERUSER).environment().await?;
        let snapshot = &*environment.snapshot;
        let Some(table) = snapshot.table_by_id(id) else { return Ok(false) };
        let first_kept = table.def.retention.and_then(|period| period.first_day_kept(today));
        let oldest = table.days().and_then(|days| *days.start());
        let Some((day, first_kept)) = oldest.zip(first_kept).filter(|(day, kept)| day < kept)
        else {
            return Ok(false);
        };

        let archives = snapshot.archives_of(id).map(|archive| archive.def.id).collect_vec();
        let before = day.succ_opt().filter(|_| !archives.is_empty()).unwrap_or(first_kept);
        let entries = table.entries(Some(day)..=Some(day)).await?;
        let segments = entries.iter().map(|entry| entry.segment.live_rows_id()).collect();
        let mut changes = Vec::from_iter(lock.map(ExclusiveLock::unlock));
        let one_day = snapshot.with_only(table, entries).into();
        let one_day =
            Arc::new(Environment { snapshot: one_day, ..Environment::clone(&environment) });
        for owner in owners(snapshot, &[&[id], &*archives].concat()) {
            // Another session may be lengthening a period right now.
            changes.push(Change::Require(owner.clone()));
            if let Definition::View(view) = owner
                && owner.stored_table().is_some_and(|archive| archive.id != id)
            {
                let archived = self.archive_day(&one_day, view, day, today).await;
                changes.extend(archived.map_err(|error| error.at(format!("view {}", view.name)))?);
            }
        }
        if !archives.is_empty() {
            changes.push(Change::RequireExpiring { table: id, before, segments });
        }
        changes.push(Change::RequireArchives { table: id, archives });
        changes.push(Change::Expire { table: id, before });
        self.storage().commit(changes).await.map(|_| before < first_kept)
    }

    /// The changes that add a day's groups to a view's archive, given a store with just that day.
    async fn archive_day(
        &self,
        one_day: &Arc<Environment>,
        view: &ViewDef,
        day: NaiveDate,
        today: NaiveDate,
    ) -> Result<Vec<Change>> {
        let (materialized, _) = one_day.materialized(view)?;
        materialized.rollups(&self.state)?;
        let Some((archive, groups)) = view.archive.clone().zip(materialized.archived) else {
            return Ok(Vec::new());
        };
        if archive.retention.and_then(|period| period.first_day_kept(today)) > Some(day) {
            return Ok(Vec::new());
        }
        let groups = self.splice(one_day, groups, Volatility::Immutable, true).await?;
        let (mut groups, schema) = (self.run(groups.plan)?, table_schema(&archive));
        let mut writer = TableWriter::new(self.storage(), archive);
        while let Some(batch) = groups.try_next().await? {
            let days: ArrayRef =
                Arc::new(Date32Array::from_value(day.to_epoch_days(), batch.num_rows()));
            let columns = [&days].into_iter().chain(batch.columns()).zip(schema.fields());
            let columns =
                columns.map(|(values, field)| cast(values, field.data_type())).try_collect()?;
            writer.write(RecordBatch::try_new(schema.clone(), columns)?).await?;
        }
        Ok(writer.finish(&one_day.snapshot).await?.changes)
    }
}

/// The tables and views whose rows these are.
fn owners<'a>(snapshot: &'a Snapshot, tables: &[TableId]) -> Vec<&'a Definition> {
    let owns =
        |own: &&Definition| own.stored_table().is_some_and(|table| tables.contains(&table.id));
    snapshot.definitions().map(|(_, definition)| definition).filter(owns).collect()
}
