//! Transactions.
//!
//! A write puts its files in the store at once but only lists its [`Change`]s here. The
//! transaction's own statements see a snapshot with that list applied; `COMMIT` hands the list to
//! the commit path, and a rollback shortens or forgets it. So no lock is ever held, and of two
//! transactions whose changes conflict the second to commit gets 40001.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::Utc;
use skein_base::error::{Result, SqlState, bail, error};
use skein_catalog::{Change, Snapshot, TableId, Unmatched, Writing};
use skein_planner::parser::TransactionCommand;
use skein_storage::write::{ExpiringLock, SegmentPin, TableLock};

use super::{Control, Outcome, Session, batch};
use crate::environment::Environment;
use crate::settings::{Scope, Settings};

/// Each one keeps a copy of the settings.
const MOST_SAVEPOINTS: usize = 100_000;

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
    began: i64,
    changes: Vec<Change>,
    /// The committed snapshot that it last read.
    base: Option<Arc<Snapshot>>,
    /// `base` with `changes` applied, if that is at hand.
    view: Option<Arc<Snapshot>>,
    settings_before: Settings,
    savepoints: Vec<Savepoint>,
    writing: Option<Writing>,
    /// Whether it has turned out to be the retry of a batch that is stored.
    pub(super) is_retry: bool,
    /// The write lock on the last table changed, kept for a commit that is about to follow.
    lock: Option<ExpiringLock>,
    /// Keeps compaction away from each table that it has changed.
    pins: BTreeMap<TableId, SegmentPin>,
}

struct Savepoint {
    name: String,
    changes: usize,
    is_retry: bool,
    settings: Settings,
}

impl Session {
    pub fn transaction_status(&self) -> TransactionStatus {
        self.transaction.as_ref().map_or(TransactionStatus::Idle, |open| open.status)
    }

    /// How many savepoints the transaction has.
    pub fn savepoints(&self) -> usize {
        self.transaction.as_ref().map_or(0, |open| open.savepoints.len())
    }

    /// Refuses to go on in a transaction that has failed.
    pub fn check_usable(&self) -> Result<()> {
        if self.transaction_status() == TransactionStatus::Failed {
            bail!(
                InFailedSqlTransaction,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    /// Makes the statements up to [`Self::end_implicit`] one transaction, unless they say otherwise.
    pub fn begin_implicit(&mut self) {
        self.batching = true;
    }

    /// Commits what was done outside a transaction block.
    pub async fn end_implicit(&mut self) -> Result<()> {
        self.batching = false;
        self.conclude(Ok(())).await
    }

    /// Records that a statement failed, wherever the failure was seen.
    pub fn fail(&mut self) {
        match &mut self.transaction {
            Some(open) if open.status != TransactionStatus::Idle => {
                open.status = TransactionStatus::Failed;
            }
            _ => self.roll_back(),
        }
    }

    /// Ends a statement, and with it a transaction that was only for that statement.
    pub(super) async fn conclude<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if outcome.is_err() {
            self.fail();
        } else if !self.batching && self.transaction_status() == TransactionStatus::Idle {
            self.commit().await?;
        }
        outcome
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
                view: None,
                settings_before: settings.clone(),
                savepoints: Vec::new(),
                writing: None,
                is_retry: false,
                lock: None,
                pins: BTreeMap::new(),
            }
        })
    }

    /// What the next statement sees: everything committed so far or, under `REPEATABLE READ`, as of
    /// the transaction's first statement.
    pub async fn environment(&mut self) -> Result<Arc<Environment>> {
        self.check_usable()?;
        let latest = self.engine.catalog().snapshot().await?;
        let settings = self.settings();
        let (snapshot, authority, now) = match &mut self.transaction {
            None => (latest.clone(), latest, Utc::now().timestamp_micros()),
            Some(open) => {
                self.connection.settings.lock().fix_modes();
                let base = match &open.base {
                    Some(base) if base.version() == latest.version() => base.clone(),
                    Some(base) if settings.is_repeatable_read => base.clone(),
                    _ => {
                        open.view = None;
                        open.base.insert(latest.clone()).clone()
                    }
                };
                let is_current = base.definitions_id() == latest.definitions_id();
                let view = self.view(base).await?;
                (view.clone(), if is_current { view } else { latest }, self.transaction().began)
            }
        };
        self.check_roles(&authority)?;
        let (services, connection) = (self.engine.services.clone(), self.connection.clone());
        Ok(Arc::new(Environment { services, connection, settings, snapshot, authority, now }))
    }

    /// Like [`Self::environment`], for a statement that will write.
    pub async fn writing(&mut self, statement: &str) -> Result<Arc<Environment>> {
        let catalog = self.engine.catalog().clone();
        self.transaction().writing.get_or_insert_with(|| catalog.begin_write());
        let environment = self.environment().await?;
        if environment.settings.is_read_only {
            bail!(ReadOnlySqlTransaction, "cannot execute {statement} in a read-only transaction");
        }
        Ok(environment)
    }

    async fn view(&mut self, base: Arc<Snapshot>) -> Result<Arc<Snapshot>> {
        let storage = self.engine.storage().clone();
        let open = self.transaction();
        let view = match open.view.take() {
            Some(view) => view,
            None if open.changes.is_empty() => base,
            None => match storage.rebase(&base, &mut open.changes).await {
                Ok(view) => Arc::new(view),
                Err(lost) => {
                    let tables = batch::changed_tables(&open.changes);
                    self.excuse_retry(lost, tables).map(|()| base)?
                }
            },
        };
        Ok(self.transaction().view.insert(view).clone())
    }

    /// Adds to what the transaction will commit. Changes that do not fit what it sees fail now.
    pub async fn stage(&mut self, changes: Vec<Change>) -> Result<()> {
        self.stage_and_view(changes).await.map(drop)
    }

    /// Like [`Self::stage`], and gives the store as the transaction then sees it.
    pub async fn stage_and_view(&mut self, changes: Vec<Change>) -> Result<Arc<Snapshot>> {
        let open = self.transaction();
        // Extending the view keeps a long transaction linear; a conflict is left to a full rebase.
        open.view = open.view.take().and_then(|view| view.apply(&changes).ok()).map(Arc::new);
        open.changes.extend(changes);
        match open.base.clone() {
            Some(base) => self.view(base).await,
            None => Ok(self.environment().await?.snapshot.clone()),
        }
    }

    /// Like [`Self::stage`], but gives false and stages nothing if a commit since the statement's
    /// snapshot rules the changes out. Under `REPEATABLE READ` that is only found at the end.
    pub(super) async fn stage_unless_overtaken(&mut self, changes: Vec<Change>) -> Result<bool> {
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

    /// Waits until no other statement is changing the table's rows.
    pub(super) async fn lock_table(&mut self, table: TableId) -> Result<TableLock> {
        self.transaction().lock = None;
        let lock = self.engine.storage().locks.lock(table).await;
        if self.settings().is_repeatable_read {
            // The rows are the same, but segments that have been merged can no longer be exchanged.
            let latest = self.engine.catalog().snapshot().await?;
            let open = self.transaction();
            if let Some(base) = open.base.as_ref().and_then(|old| old.with_merges(table, &latest)) {
                (open.base, open.view) = (Some(Arc::new(base)), None);
            }
        }
        Ok(lock)
    }

    /// Keeps compaction away until the commit, and other writers too if that is about to follow.
    pub(super) fn unlock_table(&mut self, table: TableId, lock: TableLock) {
        let storage = self.engine.storage().clone();
        let open = self.transaction();
        if let Some(stored) = open.base.as_ref().and_then(|base| base.table_by_id(table)) {
            open.pins.insert(table, storage.locks.pin(&lock, stored));
        }
        open.lock = (open.status == TransactionStatus::Idle).then(|| lock.expiring());
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(open) = self.transaction.take() else { return Ok(()) };
        if open.changes.is_empty() && !open.is_retry {
            self.connection.settings.lock().end_transaction();
            return Ok(());
        }
        // Until the commit is known to have happened, the settings are those of a rollback.
        let mut kept = self.restore(open.settings_before);
        match &kept.current().batch_id {
            _ if open.is_retry => self.engine.catalog().make_durable().await?,
            None => drop(self.engine.commit(open.changes).await?),
            Some(name) => {
                if !batch::commit(&self.engine, open.changes, name).await? {
                    self.notify(batch::already_stored(name));
                }
            }
        }
        kept.end_transaction();
        *self.connection.settings.lock() = kept;
        Ok(())
    }

    fn roll_back(&mut self) {
        if let Some(open) = self.transaction.take() {
            self.restore(open.settings_before);
        }
    }

    /// Returns to the settings from before a transaction, and gives those that it had.
    fn restore(&mut self, mut before: Settings) -> Settings {
        before.end_transaction();
        std::mem::replace(&mut self.connection.settings.lock(), before)
    }

    async fn end(&mut self, commit: bool, chain: bool) -> Result<Control> {
        let modes = self.settings();
        if commit {
            self.commit().await?;
        } else {
            self.roll_back();
        }
        if chain {
            self.transaction().status = TransactionStatus::Open;
            self.connection.settings.lock().chain_modes(&modes)?;
        }
        Ok(if commit { Control::Commit } else { Control::Rollback })
    }

    pub(super) async fn control(&mut self, command: &TransactionCommand) -> Result<Outcome> {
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
                self.connection.settings.lock().fix_modes();
                let settings = self.connection.settings.lock().clone();
                self.transaction().save(name, settings)?;
                Control::Savepoint
            }
            Release(name) => {
                let open = self.transaction();
                open.savepoints.truncate(open.savepoint(name)?);
                Control::Release
            }
            RollbackTo(name) => {
                let settings = self.transaction().return_to(name)?;
                self.connection.settings.lock().return_to(settings);
                Control::Rollback
            }
        }))
    }
}

impl Transaction {
    /// Whether it is only implied, and has changed nothing.
    pub(super) fn is_fresh(&self) -> bool {
        self.status == TransactionStatus::Idle && self.changes.is_empty()
    }

    /// Has the table remember the batch's name even if none of its rows change.
    pub(super) fn aim_at(&mut self, table: TableId) {
        self.changes.push(Change::Rewrite { table, remove: Vec::new(), add: Vec::new() });
    }

    /// What keeps rows that others add after `seen` from being removed with all the table's. A
    /// transaction that has done nothing else needs none: it simply comes after them.
    pub(super) fn guard_unseen(&self, table: TableId, seen: &Snapshot) -> Option<Change> {
        (!self.is_fresh()).then(|| Change::Unmatched(Unmatched::any(table, seen.version())))
    }

    /// Lets go of the snapshot that it last read.
    pub(super) fn release(&mut self) {
        (self.base, self.view, self.writing) = (None, None, None);
    }

    /// Whether the table had taken a batch before the transaction's own changes.
    pub(super) fn follows_batch(&self, table: TableId, name: &str) -> bool {
        let table = self.base.as_ref().and_then(|base| base.table_by_id(table));
        table.is_some_and(|table| table.has_batch(name))
    }

    /// What it has made of `latest`, if that is at hand without taking a snapshot.
    pub(super) fn own_view(&self, latest: &Snapshot) -> Option<Arc<Snapshot>> {
        let base = self.base.as_ref()?;
        self.view.clone().filter(|_| base.definitions_id() == latest.definitions_id())
    }

    fn save(&mut self, name: &str, settings: Settings) -> Result<()> {
        if self.savepoints.len() >= MOST_SAVEPOINTS {
            bail!(
                ProgramLimitExceeded,
                "a transaction can hold at most {MOST_SAVEPOINTS} savepoints"
            );
        }
        self.savepoints.push(Savepoint {
            name: name.into(),
            changes: self.changes.len(),
            is_retry: self.is_retry,
            settings,
        });
        Ok(())
    }

    /// The place of the latest savepoint of that name.
    fn savepoint(&self, name: &str) -> Result<usize> {
        let place = self.savepoints.iter().rposition(|savepoint| savepoint.name == name);
        place.ok_or_else(|| {
            error!(InvalidSavepointSpecification, "savepoint \"{name}\" does not exist")
        })
    }

    /// Undoes all that followed a savepoint, which remains, and gives the settings of that time.
    fn return_to(&mut self, name: &str) -> Result<Settings> {
        let place = self.savepoint(name)?;
        self.savepoints.truncate(place + 1);
        self.changes.truncate(self.savepoints[place].changes);
        self.is_retry = self.savepoints[place].is_retry;
        self.view = None;
        self.status = TransactionStatus::Open;
        Ok(self.savepoints[place].settings.clone())
    }
}
