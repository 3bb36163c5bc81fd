//! Ending statements, and committing transactions.
//!
//! An attempt to commit must not be interrupted. If it meets a lock, or a conflict that a replay can
//! mend, what comes between it and the next attempt may take long. So a front end that can cancel a
//! statement calls [`Session::try_end_implicit`] and [`Session::resume`] in turn.

use std::time::Instant;

use skein_base::error::Result;
use skein_catalog::Change;

use super::{Outcome, Session, TransactionStatus, batch};

impl Session {
    /// Starts an implicit transaction block: the statements up to [`Self::end_implicit`] form one
    /// transaction, unless they include `BEGIN`, `COMMIT` or `ROLLBACK`.
    pub fn begin_implicit(&mut self) {
        self.in_implicit_block = true;
    }

    /// Says whether the next statement is the block's last. If it is and [`Self::is_commit_due`]
    /// afterwards, the block must be ended before the client is sent the statement's outcome.
    pub fn set_ends_block(&mut self, ends_block: bool) {
        self.ends_block = ends_block;
    }

    /// Whether the last statement's outcome holds only once its transaction has committed.
    pub fn is_commit_due(&self) -> bool {
        self.commits_next()
            && self
                .transaction
                .as_ref()
                .is_some_and(|open| open.has_changes() && !open.log.has_read)
    }

    /// Whether the commit comes right after this statement.
    pub(super) fn commits_next(&self) -> bool {
        (self.ends_block || !self.in_implicit_block)
            && self.transaction_status() == TransactionStatus::Idle
    }

    /// Commits what was done outside a transaction block. Returns the last statement's outcome, if
    /// that had to be run again.
    pub async fn end_implicit(&mut self) -> Result<Option<Outcome>> {
        self.in_implicit_block = false;
        Ok(self.finish_statement(Ok(())).await?.1)
    }

    /// One attempt at [`Self::end_implicit`]. If it returns false, [`Self::resume`] and try again.
    pub async fn try_end_implicit(&mut self) -> Result<bool> {
        self.in_implicit_block = false;
        Ok(self.transaction_status() != TransactionStatus::Idle || self.try_commit().await?)
    }

    /// Waits for the lock that a commit has met, or replays its transaction. Returns the last
    /// statement's new outcome, if the old one has not been sent.
    pub async fn resume(&mut self) -> Result<Option<Outcome>> {
        match self.transaction().obstacle.take() {
            Some(error) if let Some(table) = error.locked_table() => {
                self.await_unlocked(table).await.map(|()| None)
            }
            Some(conflict) => Box::pin(self.replay(conflict)).await,
            None => Ok(None),
        }
    }

    /// Ends a statement, and commits if the transaction was only for that statement. Also returns its
    /// outcome if it had to be run again.
    pub(super) async fn finish_statement<T>(
        &mut self,
        outcome: Result<T>,
    ) -> Result<(T, Option<Outcome>)> {
        let outcome = outcome.inspect_err(|_| self.fail())?;
        if !self.in_implicit_block && self.transaction_status() == TransactionStatus::Idle {
            return Ok((outcome, Box::pin(self.commit()).await?));
        }
        self.transaction.iter().for_each(|open| open.locks.set_idle(true));
        Ok((outcome, None))
    }

    /// Ends the transaction, whether or not it commits.
    pub(super) async fn commit(&mut self) -> Result<Option<Outcome>> {
        let mut replayed = None;
        while !self.try_commit().await? {
            replayed = self.resume().await.inspect_err(|_| self.give_up())?.or(replayed);
        }
        Ok(replayed)
    }

    async fn try_commit(&mut self) -> Result<bool> {
        let Some(open) = &self.transaction else { return Ok(true) };
        if open.has_changes() || open.is_retry {
            open.locks.set_idle(false);
            let began = Instant::now();
            match Box::pin(self.store_changes()).await {
                Ok(()) => {}
                Err(error) if error.locked_table().is_some() || self.may_replay(&error) => {
                    self.transaction().obstacle = Some(error);
                    return Ok(false);
                }
                Err(error) => {
                    let error = self.transaction().redacted(error);
                    self.give_up();
                    return Err(error);
                }
            }
            let rows = self.transaction().rows_offered;
            let mut counters = self.engine.counters.lock();
            counters.commits.add(began.elapsed());
            counters.rows_taken += rows;
        } else if open.write_guard.is_some()
            && let Err(error) = self.engine.catalog().sync().await
        {
            self.give_up();
            return Err(error.into());
        }
        self.transaction = None;
        self.connection.settings.lock().end_transaction();
        Ok(true)
    }

    async fn store_changes(&mut self) -> Result<()> {
        let (engine, settings) = (self.engine.clone(), self.settings());
        let open = self.transaction();
        if open.is_retry {
            return Ok(engine.catalog().make_durable().await?);
        }
        self.stage_on_commit().await?;
        let open = self.transaction();
        let is_only_rows =
            open.changes.is_empty() && settings.batch_id.is_none() && open.locks.is_empty();
        if let Some(rows) = open.pending.clone().filter(|_| is_only_rows) {
            match engine.storage().commit_small(rows, settings.user()).await {
                // The replay needs them as a segment.
                Err(error) if self.may_replay(&error) => {}
                outcome => return outcome,
            }
        }
        self.stage_pending().await?;
        let open = self.transaction();
        let mut changes: Vec<_> =
            open.locks.releases().chain(open.changes.iter().cloned()).collect();
        changes.push(Change::Author(settings.user().into()));
        match &settings.batch_id {
            None => drop(engine.commit(changes).await?),
            Some(name) if batch::commit(&engine, changes, name).await? => {}
            Some(name) => {
                open.rows_offered = 0;
                self.notify(batch::already_stored(name));
            }
        }
        Ok(())
    }

    fn give_up(&mut self) {
        self.count_refused_rows();
        self.roll_back();
    }

    pub(super) fn count_refused_rows(&mut self) {
        if let Some(open) = &mut self.transaction {
            self.engine.counters.lock().rows_refused += std::mem::take(&mut open.rows_offered);
        }
    }
}
