//! Transactions, under optimistic concurrency control.
//!
//! A write puts its files in the store at once but only stages its [`Change`]s here. The
//! transaction's own statements see a snapshot with those changes applied; `COMMIT` hands them to
//! the commit path, and a rollback discards some or all. The commit detects every conflict: of two
//! transactions whose changes conflict, the second to commit gets 40001 or, outside a transaction
//! block, is [replayed](super::replay).

use std::sync::{Arc, Weak};

use chrono::Utc;
use skein_base::error::{Error, Result, SqlState, bail, error};
use skein_catalog::{Change, Rewrite, Snapshot, TableId, Unmatched, WriteGuard};
use skein_planner::parser::TransactionCommand;
use skein_storage::write::{SmallInsert, without_key};

use super::locks::HeldLocks;
use super::replay::ReplayLog;
use super::{Control, Outcome, Session, batch};
use crate::environment::Environment;
use crate::settings::{Scope, Settings};

/// Bounds memory, since each savepoint keeps a copy of the settings.
const MAX_SAVEPOINTS: usize = 100_000;

/// Whether the session is between `BEGIN` and its end, as the protocol reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionStatus {
    Idle,
    Open,
    Failed,
}

pub(super) struct Transaction {
    /// `Idle` in an implicit transaction.
    status: TransactionStatus,
    /// The start time, in microseconds since 1970.
    began: i64,
    pub(super) changes: Vec<Change>,
    /// Rows that follow the `changes`. They become a segment once a statement could see them.
    pub(super) pending: Option<SmallInsert>,
    /// How many rows the transaction's inserts have brought.
    pub(super) rows_offered: u64,
    /// The committed snapshot that the transaction last read.
    pub(super) base: Option<Arc<Snapshot>>,
    /// `base` with `changes` applied, or `None` if that must be computed again.
    pub(super) working: Option<Arc<Snapshot>>,
    /// The settings that a rollback restores.
    settings_before: Settings,
    savepoints: Vec<Savepoint>,
    /// Keeps clean-up from taking the transaction's uncommitted segments for orphans.
    pub(super) write_guard: Option<WriteGuard>,
    /// Whether the transaction was found to be a retry of a batch that is already stored.
    pub(super) is_retry: bool,
    pub(super) locks: HeldLocks,
    pub(super) log: ReplayLog,
    /// Why the last attempt to commit has failed, if another may succeed.
    pub(super) obstacle: Option<Error>,
    /// Whether it has changed rows that its user may not read, whose values no error may quote.
    pub(super) hides_keys: bool,
    /// See [`Environment::altered_table`].
    pub(super) altered_table: Option<TableId>,
}

struct Savepoint {
    name: String,
    change_count: usize,
    is_retry: bool,
    settings: Settings,
}

impl Session {
    pub fn transaction_status(&self) -> TransactionStatus {
        self.transaction.as_ref().map_or(TransactionStatus::Idle, |open| open.status)
    }

    /// How many savepoints the transaction has.
    pub fn savepoint_count(&self) -> usize {
        self.transaction.as_ref().map_or(0, |open| open.savepoints.len())
    }

    /// Fails if the transaction is aborted.
    pub fn check_usable(&self) -> Result<()> {
        if self.transaction_status() == TransactionStatus::Failed {
            bail!(
                InFailedSqlTransaction,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    /// Records that a statement failed, here or in the front end. A transaction block is marked as
    /// aborted; an implicit transaction is rolled back.
    pub fn fail(&mut self) {
        self.count_refused_rows();
        match &mut self.transaction {
            Some(open) if open.status != TransactionStatus::Idle => {
                open.locks.set_waiting();
                open.status = TransactionStatus::Failed;
            }
            _ => self.roll_back(),
        }
    }

    /// The transaction in progress, begun now if there was none.
    pub(super) fn transaction(&mut self) -> &mut Transaction {
        self.transaction.get_or_insert_with(|| {
            let mut settings = self.connection.settings.lock();
            settings.begin_transaction();
            Transaction {
                status: TransactionStatus::Idle,
                began: Utc::now().timestamp_micros(),
                changes: Vec::new(),
                base: None,
                working: None,
                settings_before: settings.clone(),
                savepoints: Vec::new(),
                write_guard: None,
                is_retry: false,
                pending: None,
                rows_offered: 0,
                locks: HeldLocks::default(),
                log: ReplayLog::default(),
                obstacle: None,
                hides_keys: false,
                altered_table: None,
            }
        })
    }

    /// The environment of the next statement. It sees everything committed so far or, under
    /// `REPEATABLE READ`, as of the transaction's first statement, or else the moment of `skein.as_of`.
    pub async fn environment(&mut self) -> Result<Arc<Environment>> {
        self.check_usable()?;
        self.stage_pending().await?;
        match self.settings().as_of {
            None => self.environment_before_pending().await,
            Some(moment) => {
                let today = self.environment_before_pending().await?;
                let latest = self.engine.catalog().snapshot().await?;
                let past = Box::pin(self.engine.storage().as_of(&latest, moment)).await?;
                let today = Arc::unwrap_or_clone(today);
                Ok(Arc::new(Environment { snapshot: past.clone(), auth_snapshot: past, ..today }))
            }
        }
    }

    /// The present, without the rows that are pending.
    pub(super) async fn environment_before_pending(&mut self) -> Result<Arc<Environment>> {
        self.check_usable()?;
        let latest = self.engine.catalog().snapshot().await?;
        let settings = self.settings();
        let (snapshot, committed, auth_snapshot, now) = match &mut self.transaction {
            None => (latest.clone(), latest.clone(), latest, Utc::now().timestamp_micros()),
            Some(open) => {
                self.connection.settings.lock().freeze_modes();
                let base = match &open.base {
                    Some(base) if base.version() == latest.version() => base.clone(),
                    Some(base) if settings.is_repeatable_read => base.clone(),
                    _ => {
                        open.working = None;
                        open.base.insert(latest.clone()).clone()
                    }
                };
                let is_current = base.definitions_id() == latest.definitions_id();
                let working = self.working_snapshot(base.clone()).await?;
                (
                    working.clone(),
                    base,
                    if is_current { working } else { latest },
                    self.transaction().began,
                )
            }
        };
        self.check_roles(&auth_snapshot)?;
        let (services, connection) = (self.engine.services.clone(), self.connection.clone());
        Ok(Arc::new(Environment {
            services,
            connection,
            settings,
            snapshot,
            auth_snapshot,
            committed,
            altered_table: self.transaction.as_ref().and_then(|open| open.altered_table),
            now,
        }))
    }

    /// Like [`Self::environment`], for a statement that will write.
    pub(crate) async fn environment_for_write(
        &mut self,
        statement: &str,
    ) -> Result<Arc<Environment>> {
        self.begin_write(statement)?;
        self.environment().await
    }

    /// `SET TRANSACTION SNAPSHOT`: reads what another transaction reads.
    pub(super) fn import_snapshot(&mut self, id: &str) -> Result<Outcome> {
        if !self.settings().is_repeatable_read {
            bail!(FeatureNotSupported, "only a REPEATABLE READ transaction can import a snapshot");
        } else if self.transaction().base.is_some() {
            bail!(ActiveSqlTransaction, "SET TRANSACTION SNAPSHOT must be called before any query");
        }
        let exported = self.engine.services.exported.lock().get(id).and_then(Weak::upgrade);
        let missing = || error!(InvalidParameterValue, "invalid snapshot identifier: \"{id}\"");
        self.transaction().base = Some(exported.ok_or_else(missing)?);
        Ok(Outcome::done("SET"))
    }

    /// Fails unless the transaction may write.
    pub(super) fn begin_write(&mut self, statement: &str) -> Result<()> {
        let catalog = self.engine.catalog().clone();
        self.transaction().write_guard.get_or_insert_with(|| catalog.begin_write());
        self.check_usable()?;
        self.settings().require_writable(statement)
    }

    /// The snapshot that the last statement saw, with the changes staged since.
    pub(super) async fn view(&mut self) -> Result<Arc<Snapshot>> {
        match self.transaction().base.clone() {
            Some(base) => self.working_snapshot(base).await,
            None => Ok(self.environment_before_pending().await?.snapshot.clone()),
        }
    }

    /// `base` with the staged changes applied. Rebases them if no such snapshot is cached.
    async fn working_snapshot(&mut self, base: Arc<Snapshot>) -> Result<Arc<Snapshot>> {
        let storage = self.engine.storage().clone();
        let open = self.transaction();
        let working = match open.working.take() {
            Some(working) => working,
            None if open.changes.is_empty() => base,
            None => match storage.rebase(&base, &mut open.changes).await {
                Ok(working) => Arc::new(working),
                Err(error) => {
                    let tables = batch::changed_tables(&open.changes);
                    let error = open.redacted(error);
                    self.ignore_conflict_if_retry(error, tables).map(|()| base)?
                }
            },
        };
        Ok(self.transaction().working.insert(working).clone())
    }

    /// Adds changes for the transaction to commit. Fails now if they conflict with its snapshot.
    pub(crate) async fn stage(&mut self, changes: Vec<Change>) -> Result<()> {
        self.stage_and_snapshot(changes).await.map(drop)
    }

    /// Like [`Self::stage`], and returns the snapshot with the changes applied.
    pub(crate) async fn stage_and_snapshot(
        &mut self,
        changes: Vec<Change>,
    ) -> Result<Arc<Snapshot>> {
        let open = self.transaction();
        // Applying only the new changes keeps a long transaction linear. A conflict is left to a
        // full rebase.
        if let Some(working) = open.working.take() {
            open.working = working.apply(&changes).await.ok().map(Arc::new);
        }
        open.changes.extend(changes);
        self.view().await
    }

    /// Like [`Self::stage`], but stages nothing and returns false if the changes conflict with a
    /// commit since the statement's snapshot. Under `REPEATABLE READ` only `COMMIT` finds that.
    pub(super) async fn try_stage(&mut self, changes: Vec<Change>) -> Result<bool> {
        let before = self.transaction().changes.len();
        self.stage(changes).await?;
        match self.environment().await {
            Err(error) if error.state == SqlState::SerializationFailure => {
                self.transaction().changes.truncate(before);
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }

    pub(super) fn roll_back(&mut self) {
        if let Some(Transaction { mut settings_before, .. }) = self.transaction.take() {
            settings_before.end_transaction();
            *self.connection.settings.lock() = settings_before;
        }
    }

    async fn end(&mut self, commit: bool, chain: bool) -> Result<Control> {
        let modes = self.settings();
        if commit {
            Box::pin(self.commit()).await?;
        } else {
            self.roll_back();
        }
        if chain {
            self.transaction().status = TransactionStatus::Open;
            self.connection.settings.lock().chain_modes(&modes)?;
        }
        Ok(if commit { Control::Commit } else { Control::Rollback })
    }

    pub(super) async fn transaction_command(
        &mut self,
        command: &TransactionCommand,
    ) -> Result<Outcome> {
        use TransactionCommand::{Begin, End, Release, RollbackTo, Savepoint};
        let status = self.transaction_status();
        if status == TransactionStatus::Idle {
            match command {
                Begin { .. } => {}
                End { chain: false, .. } => {
                    self.warn(error!(
                        NoActiveSqlTransaction,
                        "there is no transaction in progress"
                    ));
                }
                _ => bail!(
                    NoActiveSqlTransaction,
                    "savepoints and AND CHAIN can only be used in transaction blocks"
                ),
            }
        }
        Ok(Outcome::Control(match command {
            Begin { modes, tag } => {
                if status == TransactionStatus::Open {
                    self.warn(error!(
                        ActiveSqlTransaction,
                        "there is already a transaction in progress"
                    ));
                }
                self.assign(modes, Scope::Transaction).await?;
                self.transaction().status = TransactionStatus::Open;
                return Ok(Outcome::done(tag));
            }
            End { commit, chain } => {
                self.end(*commit && status != TransactionStatus::Failed, *chain).await?
            }
            Savepoint(name) => {
                self.stage_pending().await?;
                self.connection.settings.lock().freeze_modes();
                let settings = self.connection.settings.lock().clone();
                self.transaction().add_savepoint(name, settings)?;
                Control::Savepoint
            }
            Release(name) => {
                let open = self.transaction();
                open.savepoints.truncate(open.savepoint_index(name)?);
                Control::Release
            }
            RollbackTo(name) => {
                let settings = self.transaction().rollback_to(name)?;
                self.connection.settings.lock().rollback_to(settings);
                Control::Rollback
            }
        }))
    }
}

impl Transaction {
    /// Whether the transaction is outside `BEGIN` and has staged no change.
    pub(super) fn is_implicit_and_empty(&self) -> bool {
        self.status == TransactionStatus::Idle && !self.has_changes()
    }

    pub(super) fn redacted(&self, error: Error) -> Error {
        if self.hides_keys { without_key(error) } else { error }
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changes.is_empty() || self.pending.is_some()
    }

    /// Stages an empty change, so that the table records the batch id even if no row changes.
    pub(super) fn touch_table(&mut self, table: TableId) {
        self.changes.push(Change::Rewrite(Rewrite::of(table)));
    }

    /// A precondition for `TRUNCATE` and `DROP TABLE` that fails the commit if others have added
    /// rows since `seen`, which would be removed unseen. A transaction that has done nothing else
    /// needs none: it is simply ordered after those inserts.
    pub(super) fn concurrent_insert_guard(
        &self,
        table: TableId,
        seen: &Snapshot,
    ) -> Option<Change> {
        (!self.is_implicit_and_empty())
            .then(|| Change::Unmatched(Unmatched::any(table, seen.version())))
    }

    /// Drops the snapshots and the write guard, so that they keep no file from being removed.
    pub(super) fn release_snapshot(&mut self) {
        (self.base, self.working, self.write_guard) = (None, None, None);
    }

    /// Whether the table had already stored the batch `name` in the base snapshot.
    pub(super) fn base_has_batch(&self, table: TableId, name: &str) -> bool {
        let table = self.base.as_ref().and_then(|base| base.table_by_id(table));
        table.is_some_and(|table| table.has_batch(name))
    }

    /// The working snapshot, if one is cached and its base has the same definitions as `latest`.
    pub(super) fn cached_working_snapshot(&self, latest: &Snapshot) -> Option<Arc<Snapshot>> {
        let base = self.base.as_ref()?;
        self.working.clone().filter(|_| base.definitions_id() == latest.definitions_id())
    }

    fn add_savepoint(&mut self, name: &str, settings: Settings) -> Result<()> {
        if self.savepoints.len() >= MAX_SAVEPOINTS {
            bail!(
                ProgramLimitExceeded,
                "a transaction can hold at most {MAX_SAVEPOINTS} savepoints"
            );
        }
        self.savepoints.push(Savepoint {
            name: name.into(),
            change_count: self.changes.len(),
            is_retry: self.is_retry,
            settings,
        });
        Ok(())
    }

    /// The index of the latest savepoint of that name.
    fn savepoint_index(&self, name: &str) -> Result<usize> {
        let index = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        index.ok_or_else(|| {
            error!(InvalidSavepointSpecification, "savepoint \"{name}\" does not exist")
        })
    }

    /// Undoes everything after a savepoint, which remains, and returns its saved settings.
    fn rollback_to(&mut self, name: &str) -> Result<Settings> {
        let index = self.savepoint_index(name)?;
        self.savepoints.truncate(index + 1);
        self.changes.truncate(self.savepoints[index].change_count);
        self.is_retry = self.savepoints[index].is_retry;
        (self.working, self.pending) = (None, None);
        self.status = TransactionStatus::Open;
        Ok(self.savepoints[index].settings.clone())
    }
}
