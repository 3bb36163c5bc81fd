//! How processes that share a store tell each other what they still need.
//!
//! Each process keeps a small file under `leases/`, writes it anew every few seconds and deletes it
//! when it ends. Nothing that a current lease covers is removed. The lease of a process that died
//! runs out.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use chrono::Utc;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize};

use crate::sweep::is_named_by_id;
use crate::{Result, Segment, SegmentId};

const LEASES: &str = "leases";

pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(10);
/// Others honour a lease for this long, and its holder relies on it for much less, so that their
/// clocks may differ by minutes.
pub(crate) const LEASE_TTL: chrono::Duration = chrono::Duration::minutes(5);
const HOLDER_TTL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// The holder may read this snapshot and any later one, and the records that follow it.
    pub(crate) version: u64,
    /// The holder may yet commit segments from this id on.
    pub(crate) writes_from: SegmentId,
    /// The segments of earlier snapshots that the holder is still using.
    pub(crate) held: Vec<SegmentId>,
}

impl Lease {
    /// A lease that covers everything, which must be assumed of one that cannot be read.
    fn on_everything() -> Self {
        Self { version: 0, writes_from: SegmentId(uuid::Uuid::nil()), held: Vec::new() }
    }

    pub(crate) fn fresh_path() -> Path {
        format!("{LEASES}/{}.json", uuid::Uuid::new_v4()).into()
    }

    pub(crate) async fn write(&self, store: &dyn ObjectStore, path: &Path) -> Result<()> {
        let bytes = serde_json::to_vec(self).expect("a lease is only numbers and texts");
        Ok(store.put(path, bytes.into()).await.map(drop)?)
    }

    /// The current leases other than `own`. Those that have run out are deleted.
    pub(crate) async fn of_others(store: &dyn ObjectStore, own: &Path) -> Result<Vec<Self>> {
        let files: Vec<_> = store.list(Some(&LEASES.into())).try_collect().await?;
        let mut leases = Vec::new();
        let is_other = |path: &Path| path != own && is_named_by_id(path, ".json");
        for file in files.into_iter().filter(|file| is_other(&file.location)) {
            if Utc::now() - file.last_modified > LEASE_TTL {
                store.delete(&file.location).await.ok();
            } else if let Some(bytes) = crate::log::read(store, &file.location).await? {
                leases.push(serde_json::from_slice(&bytes).unwrap_or(Self::on_everything()));
            }
        }
        Ok(leases)
    }
}

/// When a lease was written, by both clocks: one stops while the machine sleeps, and the other can
/// be set back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTerm(Instant, SystemTime);

impl LeaseTerm {
    pub(crate) fn from_now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.elapsed() < HOLDER_TTL && self.1.elapsed().is_ok_and(|time| time < HOLDER_TTL)
    }
}

/// The guard of a write in progress. While it exists, no sweep takes a segment written since for an
/// orphan.
#[derive(Clone, Debug)]
pub struct WriteGuard(#[expect(dead_code, reason = "it is held, not read")] Arc<SegmentId>);

/// What this process uses beyond the latest snapshot. Whoever reads a segment has an `Arc` of it,
/// so its use ends by itself, however the statement ends.
#[derive(Debug, Default)]
pub(crate) struct SegmentsInUse {
    retired: Vec<(SegmentId, Weak<Segment>)>,
    writes: Vec<Weak<SegmentId>>,
}

impl SegmentsInUse {
    pub(crate) fn retire(&mut self, segments: impl Iterator<Item = (SegmentId, Weak<Segment>)>) {
        self.retired.extend(segments);
    }

    pub(crate) fn begin_write(&mut self) -> WriteGuard {
        let from = Arc::new(SegmentId::fresh());
        self.writes.push(Arc::downgrade(&from));
        WriteGuard(from)
    }

    /// The lease of a process whose latest snapshot has `version`.
    pub(crate) fn lease(&mut self, version: u64) -> Lease {
        self.retired.retain(|(_, segment)| segment.strong_count() > 0);
        self.writes.retain(|write| write.strong_count() > 0);
        let oldest_write = self.writes.iter().find_map(Weak::upgrade);
        Lease {
            version,
            writes_from: oldest_write.map_or_else(SegmentId::fresh, |from| *from),
            held: self.retired.iter().map(|(id, _)| *id).collect(),
        }
    }
}
