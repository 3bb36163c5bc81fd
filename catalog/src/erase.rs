//! Deleting, now, every file that holds what the latest snapshot does not.
//!
//! The sweeps do the same in time, but leave whatever another process has not yet seen go. Erasing
//! waits for the others instead, and writes both checkpoints anew, since old ones and the records
//! after them hold the bounds of removed segments, and inline rows. So do old manifests.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::lease::{LeaseId, RENEWAL_INTERVAL, Terms};
use crate::log::PROBE_SUFFIX;
use crate::sweep::{LiveManifests, SegmentFiles};
use crate::{Catalog, Change, ManifestId, Result};

/// How long statements of this process are given to finish with the files.
const OWN_PATIENCE: Duration = Duration::from_secs(3);
/// How long other processes are given to answer. One that stays silent loses its lease.
const SHARED_PATIENCE: Duration = RENEWAL_INTERVAL.saturating_mul(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Catalog {
    /// Erases all that was removed before the call and that no history keeps, and returns the number
    /// of segment files that stay because a statement or transaction is still using them.
    pub async fn erase(&self) -> Result<usize> {
        let mut files = self.list_segments().await?;
        // This makes the log durable too, and bars the manifests that a crash has left behind.
        self.commit(vec![Change::AddManifests(Vec::new())]).await?;
        self.checkpoint().await?;
        let start = LiveManifests::of(&self.latest());
        self.checkpoint_anew(start.version).await?;
        self.exclude_needed(&mut files, &self.latest(), 0).await?;

        let first_kept = self.log().first_kept().await?;
        let leases = self.await_leases(start.version, &files).await?;
        self.delete_records(first_kept, &leases).await?;
        self.delete_manifests(ManifestId::list(self.files()).await?, &start).await?;
        // A probe that is deleted while in use would show that a file can be created twice.
        self.delete_staged(|file| !file.location.as_ref().ends_with(PROBE_SUFFIX)).await?;

        // Each lease is newer than the listing, so an idle one owns none of the files.
        let writing = leases.iter().filter(|lease| !lease.is_idle);
        let first_write = writing.map(|lease| lease.writes_from).min();
        let mut garbage = self.garbage().lock().await;
        self.mark_garbage(&mut garbage, files.clone(), first_write).await?;
        self.exclude_needed(&mut files, &self.latest(), start.fence).await?;
        // A file that an open write may own cannot be told from one whose removal is out of the log.
        let unmarked = files.keys().filter(|id| !garbage.contains_key(id)).count();
        self.delete_garbage(&mut garbage, &leases).await?;
        Ok(unmarked + files.keys().filter(|id| garbage.contains_key(id)).count())
    }

    /// Goes on until neither checkpoint is older than `version`.
    async fn checkpoint_anew(&self, version: u64) -> Result<()> {
        loop {
            self.make_durable().await?;
            self.checkpoint().await?;
            if self.log().first_kept().await? >= version {
                return Ok(());
            }
        }
    }

    /// The terms of every lease, once all have reached `version` and none holds one of `files`, or
    /// else once patience has run out.
    async fn await_leases(&self, version: u64, files: &SegmentFiles) -> Result<Vec<Terms>> {
        let began = Instant::now();
        let mut others = self.other_leases().await?;
        let is_done = |terms: &Terms| {
            terms.version >= version && !terms.held.iter().any(|id| files.contains_key(id))
        };
        while !others.values().all(is_done) && began.elapsed() < SHARED_PATIENCE
            || !is_done(&self.own_terms()) && began.elapsed() < OWN_PATIENCE
        {
            sleep(POLL_INTERVAL).await;
            // A process that has started since knows nothing older than `version`.
            let mut now = self.other_leases().await?;
            now.retain(|id, _| others.contains_key(id));
            others = now;
        }
        let (silent, current): (HashMap<LeaseId, _>, _) =
            others.into_iter().partition(|(_, terms)| terms.version < version);
        for id in silent.into_keys() {
            id.revoke(self.files()).await?;
        }
        Ok(current.into_values().chain([self.own_terms()]).collect())
    }
}
