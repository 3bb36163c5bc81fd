//! Upkeep: retention, compaction, view states, history, checkpoints and removal of dead files. It
//! runs in the background of a server, or at once for `VACUUM`.
//!
//! Every step is safe to run at any time, in several processes, and to stop half way. The steps
//! that go through all segments grow rarer as the store grows, so a round's mean cost stays the same.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::{NaiveDate, Utc};
use itertools::Itertools;
use skein_base::error::{Error, Result, SqlState, error};
use skein_catalog::{Snapshot, Table, TableId};
use skein_storage::write::{CompactionEffort, MergeFinder};
use tokio_util::task::AbortOnDropHandle;

use super::Engine;

#[derive(Clone, Copy)]
enum UpkeepStep {
    DropTemporary,
    Expire,
    Compact,
    PurgeRows,
    PurgeColumns,
    TendViews,
    TrimHistory,
    YieldHistory,
    SweepSegments,
    Checkpoint,
    SweepRecords,
    SweepManifests,
    SweepStaging,
    SweepSalts,
    Erase,
}

impl UpkeepStep {
    fn name(self) -> &'static str {
        match self {
            Self::DropTemporary | Self::Expire => "expire",
            Self::Compact => "compact",
            Self::PurgeRows | Self::PurgeColumns => "purge",
            Self::TendViews => "views",
            Self::TrimHistory | Self::YieldHistory => "history",
            Self::SweepSegments
            | Self::SweepRecords
            | Self::SweepManifests
            | Self::SweepStaging
            | Self::SweepSalts
            | Self::Erase => "sweep",
            Self::Checkpoint => "checkpoint",
        }
    }

    fn visits_all_segments(self) -> bool {
        matches!(self, Self::TendViews | Self::SweepSegments)
    }
}

/// The steps in order, each with its period in background rounds.
const STEPS: &[(UpkeepStep, u64)] = &[
    (UpkeepStep::DropTemporary, 15),
    (UpkeepStep::Expire, 60),
    (UpkeepStep::Compact, 1),
    (UpkeepStep::PurgeRows, 60),
    (UpkeepStep::TendViews, 5),
    (UpkeepStep::TrimHistory, 15),
    (UpkeepStep::YieldHistory, 1),
    (UpkeepStep::SweepSegments, 15),
    (UpkeepStep::Checkpoint, 60),
    (UpkeepStep::SweepRecords, 15),
    (UpkeepStep::SweepManifests, 60),
    (UpkeepStep::SweepStaging, 60),
    (UpkeepStep::SweepSalts, 600),
];

/// The steps of `VACUUM FULL`. Erasing does the work of the sweeps and the checkpoint.
const FULL_STEPS: &[UpkeepStep] = &[
    UpkeepStep::DropTemporary,
    UpkeepStep::Expire,
    UpkeepStep::Compact,
    UpkeepStep::PurgeRows,
    UpkeepStep::PurgeColumns,
    UpkeepStep::Erase,
    UpkeepStep::SweepSalts,
    UpkeepStep::TendViews,
];

/// What makes room on a full disk. Rows that are only marked as deleted free none.
const FULL_DISK_STEPS: &[UpkeepStep] = &[
    UpkeepStep::YieldHistory,
    UpkeepStep::SweepSegments,
    UpkeepStep::PurgeRows,
    UpkeepStep::SweepSegments,
];

/// A step that visits all segments waits one period for each so many that the store has.
const SEGMENTS_PER_PERIOD: u64 = 5000;

/// A day whose compaction failed is skipped until the next round that is a multiple of this.
const RETRY_ROUNDS: u64 = 60;

/// One `VACUUM`, or the whole of a server's background work.
pub(super) struct Upkeep {
    engine: Arc<Engine>,
    /// The tables to expire and compact. `None` means all.
    tables: Option<Vec<TableId>>,
    effort: CompactionEffort,
    /// Whether erasing gives up the history, and so reaches the deleted rows of every table.
    clears_history: bool,
    merge_finders: HashMap<TableId, MergeFinder>,
    /// `None` stands for all of a table.
    failed_days: HashSet<(TableId, Option<NaiveDate>)>,
    /// Where in a longer period the rounds begin, so that a server which is often restarted also
    /// comes to every step.
    phase: u64,
    /// What was left undone, and why.
    warnings: Vec<Error>,
}

impl Engine {
    /// Runs a round of upkeep every `interval` until the handle is dropped. Zero disables upkeep.
    pub fn start_upkeep(self: &Arc<Self>, interval: Duration) -> AbortOnDropHandle<()> {
        self.counters.lock().upkeep_failures.extend(STEPS.iter().map(|(step, _)| (step.name(), 0)));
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
        clears_history: bool,
    ) -> Result<Vec<Error>> {
        let (mut upkeep, mut outcome) = (Upkeep::new(self, Some(tables), effort), Ok(()));
        upkeep.clears_history = clears_history;
        let mut steps = match effort {
            CompactionEffort::Full => FULL_STEPS.to_vec(),
            _ => STEPS.iter().map(|(step, _)| *step).collect(),
        };
        if self.catalog().is_disk_full().await {
            steps = [FULL_DISK_STEPS, &steps].concat();
        }
        for step in steps {
            outcome = outcome.and(upkeep.run(step).await);
        }
        outcome.map(|()| upkeep.warnings)
    }
}

impl Upkeep {
    pub(super) fn new(
        engine: &Arc<Engine>,
        tables: Option<Vec<TableId>>,
        effort: CompactionEffort,
    ) -> Self {
        let (merge_finders, failed_days, warnings) = Default::default();
        Self {
            engine: engine.clone(),
            tables,
            effort,
            clears_history: false,
            merge_finders,
            failed_days,
            phase: Utc::now().timestamp_subsec_micros().into(),
            warnings,
        }
    }

    pub(super) async fn run_round(&mut self, round: u64) {
        if round.is_multiple_of(RETRY_ROUNDS) {
            self.failed_days.clear();
        }
        let catalog = self.engine.catalog();
        // The first commit would make a backup a store of its own, which takes no further backups.
        let segments = match catalog.snapshot().await {
            Ok(latest) if latest.is_backup() => return,
            latest => latest.map_or(0, |latest| latest.totals().segments),
        };
        let urgent = if catalog.is_disk_full().await { FULL_DISK_STEPS } else { &[] };
        let periods = segments.div_ceil(SEGMENTS_PER_PERIOD).max(1);
        let due = STEPS.iter().filter(|(step, rounds)| {
            round.is_multiple_of(*rounds)
                && (!step.visits_all_segments()
                    || (round / rounds + self.phase).is_multiple_of(periods))
        });
        for step in urgent.iter().copied().chain(due.map(|(step, _)| *step)).collect_vec() {
            if let Err(error) = self.run(step).await {
                tracing::warn!(step = step.name(), %error, "upkeep failed, and will be tried again");
                *self.engine.counters.lock().upkeep_failures.entry(step.name()).or_default() += 1;
            }
        }
        self.warnings.drain(..).for_each(|warning| tracing::warn!("{warning}"));
    }

    async fn run(&mut self, step: UpkeepStep) -> Result<()> {
        let catalog = self.engine.catalog();
        match step {
            UpkeepStep::DropTemporary => self.engine.drop_abandoned_schemas().await,
            UpkeepStep::Expire => self.expire().await,
            UpkeepStep::Compact => self.compact().await,
            UpkeepStep::PurgeRows => self.purge_rows().await,
            UpkeepStep::TrimHistory => Ok(catalog.trim_history().await?),
            UpkeepStep::YieldHistory => match catalog.yield_history().await? {
                true => Ok(catalog.sweep_segments().await?),
                false => Ok(()),
            },
            UpkeepStep::PurgeColumns => self.purge_columns().await,
            UpkeepStep::TendViews => self.engine.sync_materialized_views().await,
            UpkeepStep::SweepSegments => Ok(catalog.sweep_segments().await?),
            UpkeepStep::Checkpoint => Ok(catalog.checkpoint().await?),
            UpkeepStep::SweepRecords => Ok(catalog.sweep_records().await?),
            UpkeepStep::SweepManifests => Ok(catalog.sweep_manifests().await?),
            UpkeepStep::SweepStaging => Ok(catalog.sweep_staging().await?),
            UpkeepStep::SweepSalts => crate::salts::delete_old(&**catalog.store()).await,
            UpkeepStep::Erase => self.erase().await,
        }
    }

    /// The latest snapshot, and the chosen ones of its tables.
    async fn tables(&self) -> Result<(Arc<Snapshot>, Vec<Arc<Table>>)> {
        let latest = self.engine.catalog().snapshot().await?;
        let is_chosen = |id| self.tables.as_ref().is_none_or(|chosen| chosen.contains(&id));
        let tables = latest.tables().filter(|table| is_chosen(table.def.id)).cloned().collect();
        Ok((latest, tables))
    }

    /// Continues past a table that fails, as one does whose view cannot be computed.
    async fn expire(&mut self) -> Result<()> {
        if self.tables().await?.1.iter().all(|table| table.def.retention.is_none()) {
            return Ok(());
        }
        let (today, mut outcome) = (self.engine.catalog().retention_day().await?, Ok(()));
        for def in self.tables().await?.1.iter().map(|table| table.def.clone()).collect_vec() {
            let (name, Some(period)) = (&def.name, def.retention) else { continue };
            if period.paused {
                let kind = if def.archive_of.is_some() { "MATERIALIZED VIEW" } else { "TABLE" };
                self.warnings.push(error!(
                    ObjectNotInPrerequisiteState,
                    "retention of {name} is paused, since the store is a backup or its clock has \
                     leapt: to drop old days again, run ALTER {kind} {name} SET (retention = '{period}')"
                ));
            }
            outcome = outcome.and(self.engine.expire(def.id, today).await);
        }
        outcome
    }

    /// Continues past a day that fails, so that one damaged segment does not stop all compaction.
    async fn compact(&mut self) -> Result<()> {
        let ((latest, tables), mut outcome) = (self.tables().await?, Ok(()));
        self.merge_finders.retain(|id, _| latest.table_by_id(*id).is_some());
        for table in tables {
            if self.failed_days.contains(&(table.def.id, None)) {
                continue;
            }
            let finder = self.merge_finders.entry(table.def.id).or_default();
            let merges = finder.due_merges(&latest, &table, self.effort).await;
            if let Err(error) = &merges {
                self.failed_days.insert((table.def.id, None));
                outcome = outcome.and(Err(error.clone()));
            }
            for merge in merges.unwrap_or_default() {
                let day = (table.def.id, merge.day());
                if !self.failed_days.contains(&day)
                    && let Err(error) = self.engine.storage().compact(table.def.id, merge).await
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

    async fn purge_rows(&mut self) -> Result<()> {
        let ((latest, mut tables), mut outcome) = (self.tables().await?, Ok(()));
        if self.clears_history {
            tables = latest.tables().cloned().collect();
        }
        let is_full = self.engine.catalog().is_disk_full().await;
        let effort = if is_full { CompactionEffort::Now } else { self.effort };
        for table in tables {
            match self.engine.storage().purge_deleted_rows(&latest, &table, effort).await {
                Ok(1..) if self.tables.is_some() => self.warnings.push(error!(
                    ObjectInUse,
                    "deleted rows stay in their files, since an open transaction has changed their \
                     table: run VACUUM again once it has ended"
                )),
                Ok(_) => {}
                Err(error) if error.state == SqlState::DiskFull => {
                    self.warnings.push(error.at("deleted rows stay in their files"))
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    async fn purge_columns(&mut self) -> Result<()> {
        let (storage, reader) = (self.engine.storage(), &self.engine.services.reader);
        let defs: Vec<_> = self.tables().await?.1.iter().map(|table| table.def.clone()).collect();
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
        let catalog = self.engine.catalog();
        if self.clears_history {
            catalog.clear_history(&*catalog.snapshot().await?).await?;
        }
        let in_use = catalog.erase().await?;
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
