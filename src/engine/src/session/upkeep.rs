//! Upkeep: retention, compaction, view states, checkpoints and removal of dead files. It runs in
//! the background of a server, or at once for `VACUUM`.
//!
//! Every step is safe to run at any time, in several processes, and to stop half way.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use chrono::{NaiveDate, Utc};
use skein_base::error::Result;
use skein_catalog::{Change, Definition, Error as CatalogError, Table, TableId};
use skein_storage::write::{self, CompactionEffort};
use tokio_util::task::AbortOnDropHandle;

use super::Engine;

#[derive(Clone, Copy, Debug)]
enum UpkeepStep {
    Expire,
    Compact,
    TendViews,
    SweepSegments,
    Checkpoint,
    SweepRecords,
    SweepStaging,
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

/// A day whose compaction failed is skipped until the next round that is a multiple of this.
const RETRY_ROUNDS: u64 = 60;

/// One `VACUUM`, or the whole of a server's background work.
struct Upkeep {
    engine: Arc<Engine>,
    /// The tables to expire and compact. `None` means all.
    tables: Option<Vec<TableId>>,
    effort: CompactionEffort,
    failed_days: HashSet<(TableId, Option<NaiveDate>)>,
}

impl Engine {
    /// Runs a round of upkeep every `interval` until the handle is dropped. Zero disables upkeep.
    pub fn start_upkeep(self: &Arc<Self>, interval: Duration) -> AbortOnDropHandle<()> {
        let mut upkeep = Upkeep::new(self, None, CompactionEffort::Background);
        AbortOnDropHandle::new(tokio::spawn(async move {
            for round in (0..).take_while(|_| !interval.is_zero()) {
                tokio::time::sleep(interval).await;
                if round % RETRY_ROUNDS == 0 {
                    upkeep.failed_days.clear();
                }
                for &(step, rounds) in STEPS {
                    if round % rounds == 0
                        && let Err(error) = upkeep.run(step).await
                    {
                        tracing::warn!(?step, %error, "upkeep failed, and will be tried again");
                    }
                }
            }
        }))
    }

    /// Runs every step now. A step that fails does not keep the others from freeing space.
    pub(super) async fn vacuum(
        self: &Arc<Self>,
        tables: Vec<TableId>,
        effort: CompactionEffort,
    ) -> Result<()> {
        let (mut upkeep, mut outcome) = (Upkeep::new(self, Some(tables), effort), Ok(()));
        for &(step, _) in STEPS {
            outcome = outcome.and(upkeep.run(step).await);
        }
        outcome
    }
}

impl Upkeep {
    fn new(engine: &Arc<Engine>, tables: Option<Vec<TableId>>, effort: CompactionEffort) -> Self {
        Self { engine: engine.clone(), tables, effort, failed_days: HashSet::new() }
    }

    async fn run(&mut self, step: UpkeepStep) -> Result<()> {
        let catalog = self.engine.catalog();
        match step {
            UpkeepStep::Expire => self.expire().await,
            UpkeepStep::Compact => self.compact().await,
            UpkeepStep::TendViews => self.engine.sync_materialized_views().await,
            UpkeepStep::SweepSegments => Ok(catalog.sweep_segments().await?),
            UpkeepStep::Checkpoint => Ok(catalog.checkpoint().await?),
            UpkeepStep::SweepRecords => Ok(catalog.sweep_records().await?),
            UpkeepStep::SweepStaging => Ok(catalog.sweep_staging().await?),
        }
    }

    async fn tables(&self) -> Result<Vec<Arc<Table>>> {
        let latest = self.engine.catalog().snapshot().await?;
        let is_chosen = |id| self.tables.as_ref().is_none_or(|chosen| chosen.contains(&id));
        Ok(latest.tables().filter(|table| is_chosen(table.def.id)).cloned().collect())
    }

    async fn expire(&self) -> Result<()> {
        let today = Utc::now().date_naive();
        for table in self.tables().await? {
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
                    outcome = outcome.and(Err(error));
                }
            }
        }
        outcome
    }
}
