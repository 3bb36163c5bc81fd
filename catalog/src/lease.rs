//! How processes that share a store tell each other what they still need.
//!
//! A lease is two files under `leases/`. Its *terms* say what the holder needs, and are written anew
//! every few seconds. Its *token* is created once. Nothing that a lease covers is removed while the
//! token exists, and whoever takes the holder for dead deletes the token first. So a holder that
//! finds its token knows that the lease has stood all along, and one that does not takes a new lease
//! and reads the store again. Clocks only decide when a lease is revoked, which is always safe.

use std::collections::HashMap;
use std::fs::{self, File};
use std::sync::LazyLock;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::files::Files;
use crate::{Priority, Result, SegmentId};

const LEASES: &str = "leases";

pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// A lease that has not been renewed for this long, by the store's clock, is revoked.
pub(crate) const LEASE_TTL: TimeDelta = TimeDelta::minutes(5);

/// Names the running kernel. File locks need not be seen by other machines that share a folder.
static BOOT_ID: LazyLock<Option<String>> = LazyLock::new(|| {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
});

/// What the holder of a lease needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// The holder may read this snapshot and any later one, and the records that follow it.
    pub(crate) version: u64,
    /// The holder may yet commit segments from this id on.
    pub(crate) writes_from: SegmentId,
    /// Whether it had no write in progress.
    #[serde(default)]
    pub(crate) is_idle: bool,
    /// The segments of earlier snapshots that the holder is still using.
    pub(crate) held: Vec<SegmentId>,
}

#[derive(Serialize, Deserialize)]
struct StoredTerms {
    #[serde(flatten)]
    terms: Terms,
    /// The kernel in which the holder keeps the token locked for as long as it lives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    locked_in: Option<String>,
}

impl Terms {
    /// Terms that cover everything, which must be assumed of those that cannot be read.
    fn on_everything() -> Self {
        Self { version: 0, writes_from: SegmentId::NIL, is_idle: false, held: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LeaseId(Uuid);

impl LeaseId {
    fn of_file(path: &Path) -> Option<Self> {
        let id = Self(path.filename()?.split_once('.')?.0.parse().ok()?);
        [id.terms(), id.token()].contains(path).then_some(id)
    }

    fn terms(self) -> Path {
        format!("{LEASES}/{}.json", self.0).into()
    }

    fn token(self) -> Path {
        format!("{LEASES}/{}.token", self.0).into()
    }

    /// Whether the lease has been honoured from its start until now.
    pub(crate) async fn stands(self, files: &Files) -> Result<bool> {
        files.exists(&self.token()).await
    }

    pub(crate) async fn revoke(self, files: &Files) -> Result<()> {
        files.delete(vec![self.token()]).await?;
        files.delete(vec![self.terms()]).await
    }

    /// Locks the token, unless the store has no locks or another holds this one.
    fn lock(self, files: &Files) -> Option<File> {
        let token = files.local.as_ref()?.open_file(&self.token()).ok()?;
        token.try_lock().ok().map(|()| token)
    }

    /// The lease's terms, or `None` if it has ended or its holder is known to be dead.
    async fn read(self, files: &Files) -> Result<Option<Terms>> {
        let Some(bytes) = files.read(&self.terms()).await? else {
            return Ok(self.stands(files).await?.then(Terms::on_everything));
        };
        let Ok(StoredTerms { terms, locked_in }) = serde_json::from_slice(&bytes) else {
            return Ok(Some(Terms::on_everything()));
        };
        let is_dead = locked_in.is_some() && locked_in == *BOOT_ID && self.lock(files).is_some();
        Ok((!is_dead || self.revoke(files).await.is_err()).then_some(terms))
    }
}

/// The lease of this process.
#[derive(Debug)]
pub(crate) struct OwnLease {
    pub(crate) id: LeaseId,
    lock: Option<File>,
}

impl OwnLease {
    pub(crate) async fn take(files: &Files, terms: Terms) -> Result<Self> {
        let id = LeaseId(Uuid::new_v4());
        let take = async {
            files.put(&id.token(), Vec::new(), Priority::Essential).await?;
            let lease = Self { id, lock: id.lock(files) };
            lease.renew(files, terms).await.map(|()| lease)
        };
        let taken = take.await;
        if taken.is_err() {
            id.revoke(files).await.ok();
        }
        taken
    }

    pub(crate) async fn renew(&self, files: &Files, terms: Terms) -> Result<()> {
        let stored = StoredTerms { terms, locked_in: self.lock.as_ref().and(BOOT_ID.clone()) };
        let bytes = serde_json::to_vec(&stored).expect("terms are only numbers and texts");
        files.put(&self.id.terms(), bytes, Priority::Essential).await
    }
}

/// When each lease was last written, by the store's clock.
pub(crate) async fn renewal_times(files: &Files) -> Result<HashMap<LeaseId, DateTime<Utc>>> {
    let mut times = HashMap::new();
    for file in files.list(LEASES).await? {
        if let Some(id) = LeaseId::of_file(&file.location) {
            let time = times.entry(id).or_insert(file.last_modified);
            *time = file.last_modified.max(*time);
        }
    }
    Ok(times)
}

/// The leases other than `own`. Those that have run out are revoked.
pub(crate) async fn others(files: &Files, own: Option<LeaseId>) -> Result<HashMap<LeaseId, Terms>> {
    let mut times = renewal_times(files).await?;
    let now = own.and_then(|own| times.remove(&own));
    let mut leases = HashMap::new();
    for (id, renewed) in times {
        let has_run_out = now.is_some_and(|now| now - renewed > LEASE_TTL);
        if !has_run_out || id.revoke(files).await.is_err() {
            leases.extend(id.read(files).await?.map(|terms| (id, terms)));
        }
    }
    Ok(leases)
}
