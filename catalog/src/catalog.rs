//! The latest snapshot, and the way to commit the next.
//!
//! Commits wait in a queue while a record is being written, and all that have gathered share the
//! next record. Each is checked on its own, so one that conflicts does not fail the others.

use std::sync::Arc;

use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::log::{Log, Race};
use crate::{Change, Conflict, Error, Result, Snapshot};

/// The fewest records between checkpoints.
const CHECKPOINT_INTERVAL: u64 = 100;
/// Reading a record takes about as long as this many lines of a checkpoint.
const LINES_PER_RECORD: u64 = 20;

/// A handle on one store's catalog. Clones share their state.
#[derive(Clone, Debug)]
pub struct Catalog(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    log: Log,
    latest: Mutex<Arc<Snapshot>>,
    queue: Mutex<Vec<Waiting>>,
    /// Held while a record is written. It guards the version of the last checkpoint.
    writing: tokio::sync::Mutex<u64>,
}

#[derive(Debug)]
struct Waiting {
    changes: Vec<Change>,
    reply: oneshot::Sender<Result<Arc<Snapshot>>>,
}

impl Catalog {
    /// Reads the store and writes nothing. An empty store is at version 0.
    pub async fn open(store: Arc<dyn ObjectStore>) -> Result<Self> {
        let log = Log { store };
        let checkpoint = log.read_checkpoint().await?;
        let writing = checkpoint.version.into();
        let latest = Arc::new(log.read_to_end(checkpoint).await?).into();
        Ok(Self(Arc::new(Shared { log, latest, queue: Mutex::default(), writing })))
    }

    pub fn store(&self) -> &Arc<dyn ObjectStore> {
        &self.0.log.store
    }

    /// Holds every commit that any process had acknowledged before the call. When nothing has
    /// changed, it costs one look for a file that is not there.
    pub async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let mut latest = self.0.latest.lock().clone();
        while let Some(next) = self.0.log.read_next(&latest).await? {
            latest = self.publish(next.into());
        }
        Ok(latest)
    }

    /// Makes all the changes or none, durably, and gives a snapshot that holds them.
    ///
    /// Once polled, the commit runs to its end even if this future is dropped.
    pub async fn commit(&self, changes: Vec<Change>) -> Result<Arc<Snapshot>> {
        let (reply, outcome) = oneshot::channel();
        self.0.queue.lock().push(Waiting { changes, reply });
        tokio::spawn(self.clone().commit_queue());
        outcome.await.unwrap_or_else(|_| Err(Error::Unknown("it was interrupted".into())))
    }

    async fn commit_queue(self) {
        let mut checkpointed = self.0.writing.lock().await;
        let group = std::mem::take(&mut *self.0.queue.lock());
        if group.is_empty() {
            return;
        }
        let outcome = self.write_record(&group).await;
        if let Ok((snapshot, _)) = &outcome {
            // Before the replies, or processes that exit after one commit would never finish one.
            self.checkpoint_if_due(snapshot, &mut checkpointed).await;
        }
        for (index, waiting) in group.into_iter().enumerate() {
            let reply = match &outcome {
                Ok((snapshot, conflicts)) => match conflicts[index].clone() {
                    Some(conflict) => Err(conflict.into()),
                    None => Ok(snapshot.clone()),
                },
                Err(error) => Err(error.clone()),
            };
            waiting.reply.send(reply).ok();
        }
    }

    /// Commits those of the group that can be, and says why each of the others cannot.
    async fn write_record(
        &self,
        group: &[Waiting],
    ) -> Result<(Arc<Snapshot>, Vec<Option<Conflict>>)> {
        loop {
            let base = self.snapshot().await?;
            let (mut next, mut actions) = (Snapshot::clone(&base), Vec::new());
            let mut stage = |waiting: &Waiting| {
                let (staged, more) = next.stage(&waiting.changes)?;
                next = staged;
                actions.extend(more);
                Ok(())
            };
            let conflicts = group.iter().map(|waiting| stage(waiting).err()).collect();
            if actions.is_empty() {
                return Ok((base, conflicts));
            }
            next.version += 1;
            if self.0.log.append(&next, &actions).await? == Race::Won {
                return Ok((self.publish(next.into()), conflicts));
            }
        }
    }

    /// Offers a snapshot as the latest, and gives whichever is.
    fn publish(&self, snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        let mut latest = self.0.latest.lock();
        if snapshot.version > latest.version {
            *latest = snapshot;
        }
        latest.clone()
    }

    /// Checkpoints grow rarer as the store grows, so their cost per commit stays the same.
    async fn checkpoint_if_due(&self, snapshot: &Snapshot, checkpointed: &mut u64) {
        let records = snapshot.version - *checkpointed;
        let lines = || snapshot.tables().map(|table| table.size() as u64).sum::<u64>();
        if records < CHECKPOINT_INTERVAL || records * LINES_PER_RECORD < lines() {
            return;
        }
        *checkpointed = snapshot.version;
        if let Err(error) = self.0.log.write_checkpoint(snapshot).await {
            tracing::warn!(%error, "could not write a checkpoint; the log is still complete");
        }
    }
}
