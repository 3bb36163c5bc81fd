//! Committing: writing the log's next record.
//!
//! Commits wait in a queue while a record is being written, and all that have gathered share the
//! next record. Each is checked on its own, so one that conflicts does not fail the others.

use std::sync::Arc;

use chrono::{SubsecRound, Utc};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, oneshot};
use uuid::Uuid;

use crate::catalog::Source;
use crate::checkpoint::MIN_LINES_PER_RECORD;
use crate::lease::LeaseId;
use crate::log::AppendOutcome;
use crate::record::{self, Contents};
use crate::{Catalog, Change, Error, Priority, Result, SegmentId, Snapshot};

#[derive(Debug, Default)]
pub(crate) struct Committing {
    queue: Mutex<Vec<PendingCommit>>,
    /// Held while a record is written. It guards the `log_lines` of the last checkpoint.
    pub(crate) writing: tokio::sync::Mutex<u64>,
    /// The last version that this process has committed, until `_last_commit` names it.
    unnoted: Mutex<Option<u64>>,
    /// Held while `_last_commit` is written.
    noting: tokio::sync::Mutex<()>,
    /// Set once the store has shown that it can be written safely.
    exclusive: OnceCell<()>,
}

#[derive(Debug)]
struct PendingCommit {
    changes: Vec<Change>,
    reply: oneshot::Sender<Result<Arc<Snapshot>>>,
}

impl Catalog {
    /// Makes all the changes or none, durably, and gives a snapshot that holds them.
    ///
    /// Once polled, the commit runs to its end even if this future is dropped.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<Arc<Snapshot>> {
        let (reply, outcome) = oneshot::channel();
        self.0.committing.queue.lock().push(PendingCommit { changes, reply });
        tokio::spawn(self.clone().commit_queue());
        outcome.await.unwrap_or_else(|_| Err(Error::Unknown("it was interrupted".into())))
    }

    /// Makes sure that all that has been read is durable. A record can be read a moment before it
    /// is synced, and its writer may die in that moment; a record that follows it proves it
    /// durable.
    pub async fn make_durable(&self) -> Result<()> {
        self.commit(vec![Change::Fence { before: SegmentId::NIL }]).await.map(drop)
    }

    /// For a write that found nothing to do, perhaps because of a record that is not yet durable.
    /// A bucket shows no such record.
    pub async fn sync(&self) -> Result<()> {
        match &self.files().local {
            Some(local) => local.sync_log().await.map_err(Error::unknown),
            None => Ok(()),
        }
    }

    async fn commit_queue(self) {
        let mut checkpointed = self.0.committing.writing.lock().await;
        let group = std::mem::take(&mut *self.0.committing.queue.lock());
        if group.is_empty() {
            return;
        }
        let transactions: Vec<_> = group.iter().map(|pending| &*pending.changes).collect();
        let outcome = self.write_record(&transactions).await;
        if let Ok((snapshot, _)) = &outcome {
            // Checkpoint before replying, or processes that exit after one commit would never
            // finish a checkpoint.
            Box::pin(self.checkpoint_if_due(snapshot, &mut checkpointed)).await;
        }
        // A bucket is not waited for, which would add a round trip to every commit.
        let is_local = self.files().local.is_some();
        if is_local {
            self.note_commit().await;
        }
        for (index, pending) in group.into_iter().enumerate() {
            let reply = match &outcome {
                Ok((snapshot, staged)) => staged[index].clone().map(|()| snapshot.clone()),
                Err(error) => Err(error.clone()),
            };
            pending.reply.send(reply).ok();
        }
        drop((checkpointed, outcome));
        if !is_local {
            self.note_commit().await;
        }
    }

    /// Commits the transactions of the group that can be staged, and says of each whether it could.
    pub(crate) async fn write_record(
        &self,
        group: &[&[Change]],
    ) -> Result<(Arc<Snapshot>, Vec<Result<()>>)> {
        let frees_space = group.iter().copied().flatten().any(may_free_space);
        let priority = if frees_space { Priority::Essential } else { Priority::Normal };
        loop {
            let lease = self.lease();
            // A bucket is listed, which shows a gap. In a folder the commit could fill one.
            let base = match self.files().local {
                Some(_) => self.verified_snapshot().await?,
                None => self.snapshot().await?,
            };
            let (mut next, mut contents) = (Snapshot::clone(&base), Contents::default());
            let mut staged = Vec::new();
            for changes in group {
                staged.push(next.add_to_record(changes, &mut contents).await);
            }
            if contents.actions.is_empty() && next.history == base.history {
                return Ok((base, staged));
            }
            let exclusive = &self.0.committing.exclusive;
            exclusive.get_or_try_init(|| self.log().require_exclusive_creation()).await?;
            next.become_successor(&base, &mut contents);
            let bytes = record::encode(&next, contents).into();
            let outcome = self.log().append(next.version, bytes, priority).await?;
            self.confirm(lease, next.version).await?;
            if outcome == AppendOutcome::Won {
                *self.0.committing.unnoted.lock() = Some(next.version);
                return Ok((self.publish(next, Source::Record), staged));
            }
        }
    }

    /// Fails if `version` may have been used and swept before this process came to it. Nobody reads
    /// a record that is created under such a number.
    async fn confirm(&self, lease: Option<LeaseId>, version: u64) -> Result<()> {
        if self.stands(lease).await.unwrap_or(false)
            || version >= self.log().first_kept().await.map_err(Error::unknown)?
                && !self.log().is_overtaken_by_backup(version).await.map_err(Error::unknown)?
        {
            return Ok(());
        }
        Err(Error::Unknown("the log moved on while this process stalled".into()))
    }

    pub(crate) async fn note_commit(&self) {
        let _noting = self.0.committing.noting.lock().await;
        let Some(version) = self.0.committing.unnoted.lock().take() else { return };
        if let Err(error) = self.log().note_commit(version).await {
            tracing::warn!(%error, "could not note the last commit; the log is still complete");
        }
    }
}

impl Snapshot {
    /// Makes all of a transaction's changes, here and in the record's `contents`, or none.
    async fn add_to_record(&mut self, changes: &[Change], contents: &mut Contents) -> Result<()> {
        let staged = self.stage(changes).await?;
        staged.check_locks()?;
        contents.authors.extend(staged.author().filter(|a| !contents.authors.contains(a)));
        contents.actions.extend(staged.actions);
        contents.undo.extend(staged.undo);
        *self = staged.view;
        Ok(())
    }

    /// Gives a snapshot that `contents` have made of `base` the next version and its time.
    fn become_successor(&mut self, base: &Self, contents: &mut Contents) {
        // The history holds microseconds, as SQL does.
        let now = Utc::now().trunc_subsecs(6);
        self.stamp(base, now, &mut contents.actions);
        self.version += 1;
        self.log_lines += MIN_LINES_PER_RECORD.max(contents.actions.len() as u64);
        self.store_id.get_or_insert_with(Uuid::new_v4);
        self.is_backup = false;
        if base.version == 0 || self.history.seconds == 0 {
            self.history.forget_before(self.version, now);
            contents.undo.clear();
        }
    }
}

/// Whether a change may be a step towards deleting files, as a shorter retention period is too.
fn may_free_space(change: &Change) -> bool {
    use Change::*;
    match change {
        Rewrite(rewrite) => {
            !rewrite.remove.is_empty() || !rewrite.delete.is_empty() && rewrite.add.is_empty()
        }
        Alter { .. } | Drop(_) | Expire { .. } | Fence { .. } | Merge { .. } | Truncate(_) => true,
        ForgetHistory { .. } | KeepHistory { .. } | Lock(..) | Unlock(..) => true,
        // Erasing begins with this.
        AddManifests(added) => added.is_empty(),
        _ => false,
    }
}
