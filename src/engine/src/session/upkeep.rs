//! Upkeep: retention, compaction, view states, checkpoints and removal of dead files. It runs in
//! the background of a server, or at once for `VACUUM`.
//!
//! Every step is safe to run at any time, in several processes, and to stop half way.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{NaiveDate, Utc};
use skein_base::error::{Error, Result, SqlState, error};
use skein_catalog::{Change, Definition, Error as CatalogError, Table, TableId};
use skein_storage::write::{self, CompactionEffort};
use tokio_util::task::AbortOnDropHandle;

use super::Engine;

#[derive(Clone, Copy, Debug)]
enum UpkeepStep {
    Expire,
    Compact,
    PurgeColumns,
    TendViews,
    SweepSegments,
    Checkpoint,
    SweepRecords,
    SweepStaging,
    Erase,
}

/// The steps in order, each with its period in background rounds.
const STEPS: &[(UpkeepStep, u64)] = &[
    (UpkeepStep::Expire, 60),
    (UpkeepStep::Compact, 1),
    (UpkeepStep::TendViews, 5),
    (UpkeepStep::SweepSegments, 15),
    (UpkeepStep::Checkpoint, 60),
    (UpkeepStep::SweepRecords, 15),
    (UpkeepStep::SweepStaging, 60),
];

/// The steps of `VACUUM FULL`. Erasing does the work of the sweeps and the checkpoint.
const FULL_STEPS: &[UpkeepStep] = &[
    UpkeepStep::Expire,
    UpkeepStep::Compact,
    UpkeepStep::PurgeColumns,
    UpkeepStep::Erase,
    UpkeepStep::TendViews,
];

/// A day whose compaction failed is skipped until the next round that is a multiple of this.
const RETRY_ROUNDS: u64 = 60;

/// One `VACUUM`, or the whole of a server's background work.
struct Upkeep {
    engine: Arc<Engine>,
    /// The tables to expire and compact. `None` means all.
    tables: Option<Vec<TableId>>,
    effort: CompactionEffort,
    failed_days: HashSet<(TableId, Option<NaiveDate>)>,
    /// What was left undone, and why.
    warnings: Vec<Error>,
}

impl Engine {
    /// Runs a round of upkeep every `interval` until the handle is dropped. Zero disables upkeep.
    pub fn start_upkeep(self: &Arc<Self>, interval: Duration) -> AbortOnDropHandle<()> {
        let mut upkeep = Upkeep::new(self, None, CompactionEffort::Background);
        AbortOnDropHandle::new(tokio::spawn(async move {
            for round in (0..).take_while(|_| !interval.is_zero()) {
                tokio::time::sleep(interval).await;
                upkeep.run_round(round).await;
            }
        }))
    }

    /// Runs every step now, and returns warnings. A step that fails does not keep the others from
    /// freeing space.
    pub(super) async fn vacuum(
        self: &Arc<Self>,
        tables: Vec<TableId>,
        effort: CompactionEffort,
    ) -> Result<Vec<Error>> {
        let (mut upkeep, mut outcome) = (Upkeep::new(self, Some(tables), effort), Ok(()));
        let mut steps = match effort {
            CompactionEffort::Full => FULL_STEPS.to_vec(),
            _ => STEPS.iter().map(|(step, _)| *step).collect(),
        };
        if self.catalog().is_disk_full().await {
            steps.insert(0, UpkeepStep::SweepSegments);
        }
        for step in steps {
            outcome = outcome.and(upkeep.run(step).await);
        }
        outcome.map(|()| upkeep.warnings)
    }
}

impl Upkeep {
    fn new(engine: &Arc<Engine>, tables: Option<Vec<TableId>>, effort: CompactionEffort) -> Self {
        let (failed_days, warnings) = Default::default();
        Self { engine: engine.clone(), tables, effort, failed_days, warnings }
    }

    async fn run_round(&mut self, round: u64) {
        if round.is_multiple_of(RETRY_ROUNDS) {
            self.failed_days.clear();
        }
        // On a full disk, writers are waiting for the room that a delete has made.
        let is_full = self.engine.catalog().is_disk_full().await;
        for &(step, rounds) in STEPS {
            if (round.is_multiple_of(rounds)
                || is_full && matches!(step, UpkeepStep::SweepSegments))
                && let Err(error) = self.run(step).await
            {
                tracing::warn!(?step, %error, "upkeep failed, and will be tried again");
            }
        }
        self.warnings.drain(..).for_each(|warning| tracing::warn!("{warning}"));
    }

    async fn run(&mut self, step: UpkeepStep) -> Result<()> {
        let catalog = self.engine.catalog();
        match step {
            UpkeepStep::Expire => self.expire().await,
            UpkeepStep::Compact => self.compact().await,
            UpkeepStep::PurgeColumns => self.purge_columns().await,
            UpkeepStep::TendViews => self.engine.sync_materialized_views().await,
            UpkeepStep::SweepSegments => Ok(catalog.sweep_segments().await?),
            UpkeepStep::Checkpoint => Ok(catalog.checkpoint().await?),
            UpkeepStep::SweepRecords => Ok(catalog.sweep_records().await?),
            UpkeepStep::SweepStaging => Ok(catalog.sweep_staging().await?),
            UpkeepStep::Erase => self.erase().await,
        }
    }

    async fn tables(&self) -> Result<Vec<Arc<Table>>> {
        let latest = self.engine.catalog().snapshot().await?;
        let is_chosen = |id| self.tables.as_ref().is_none_or(|chosen| chosen.contains(&id));
        Ok(latest.tables().filter(|table| is_chosen(table.def.id)).cloned().collect())
    }

    async fn expire(&mut self) -> Result<()> {
        if self.tables().await?.iter().all(|table| table.def.retention.is_none()) {
            return Ok(());
        }
        let today = self.engine.catalog().retention_day().await?;
        for table in self.tables().await? {
            if let Some(period) = table.def.retention.filter(|period| period.paused) {
                let name = &table.def.name;
                self.warnings.push(error!(
                    ObjectNotInPrerequisiteState,
                    "retention of {name} is paused, since the store is a backup or its clock has \
                     leapt: to drop old days again, run ALTER TABLE {name} SET (retention = '{period}')"
                ));
            }
            let first_kept = table.def.retention.and_then(|period| period.first_day_kept(today));
            let Some(before) = first_kept else { continue };
            // Another session may be lengthening the retention period right now.
            let unchanged = Change::Require(Definition::Table(table.def.clone()));
            let expire = Change::Expire { table: table.def.id, before };
            match self.engine.catalog().commit(vec![unchanged, expire]).await {
                Ok(_) | Err(CatalogError::Conflict(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Continues past a day that fails, so that one damaged segment does not stop all compaction.
    async fn compact(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for table in self.tables().await? {
            for merge in write::due_merges(&table, self.effort, Utc::now()) {
                let day = (table.def.id, merge.day());
                if !self.failed_days.contains(&day)
                    && let Err(error) = self.engine.storage().compact(&table.def, merge).await
                {
                    self.failed_days.insert(day);
                    match error.state {
                        SqlState::DiskFull => {
                            self.warnings.push(error.at("segments were not merged"))
                        }
                        _ => outcome = outcome.and(Err(error)),
                    }
                }
            }
        }
        outcome
    }

    async fn purge_columns(&mut self) -> Result<()> {
        let (storage, reader) = (self.engine.storage(), &self.engine.services.reader);
        let defs: Vec<_> = self.tables().await?.iter().map(|table| table.def.clone()).collect();
        let mut outcome = Ok(());
        for def in defs {
            match storage.purge_dropped_columns(reader, def.id).await {
                Ok(0) => {}
                Ok(_) => self.warnings.push(error!(
                    ObjectInUse,
                    "dropped columns of {} were not erased, since an open transaction has changed \
                     the table: run VACUUM FULL again once it has ended",
                    def.name
                )),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    async fn erase(&mut self) -> Result<()> {
        let in_use = self.engine.catalog().erase().await?;
        if in_use > 0 {
            self.warnings.push(error!(
                ObjectInUse,
                "not all old files were erased, since running statements or open transactions use \
                 {in_use} of them: run VACUUM FULL again once those have ended"
            ));
        }
        self.engine.services.reader.prune_disk_cache().await
    }
}
