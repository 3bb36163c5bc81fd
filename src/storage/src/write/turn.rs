//! Taking turns at changing a table's rows.
//!
//! Of two writers that exchange one segment, the second to commit has worked in vain. Within a
//! process they queue here instead, and compaction also leaves alone what an open transaction has
//! changed. No answer depends on it: the commit still finds every conflict.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use skein_catalog::{SegmentId, Table, TableId};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

/// How long others wait for the commit of a statement that has ended.
const GRACE: Duration = Duration::from_secs(1);

pub struct Turn(#[expect(dead_code, reason = "held until dropped")] OwnedMutexGuard<()>);

/// A turn that ends when this is dropped, or soon in any case.
pub type Lingering = oneshot::Sender<()>;

pub async fn turn(table: TableId) -> Turn {
    static QUEUES: parking_lot::Mutex<BTreeMap<TableId, Weak<Mutex<()>>>> =
        parking_lot::Mutex::new(BTreeMap::new());
    let queue = {
        let mut queues = QUEUES.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&table).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(table, Arc::downgrade(&queue));
        queue
    };
    Turn(queue.lock_owned().await)
}

/// The turn, unless a long statement has it.
pub(super) async fn turn_soon(table: TableId) -> Option<Turn> {
    tokio::time::timeout(GRACE, turn(table)).await.ok()
}

/// While it exists, the segments that a table had at one moment are not merged.
pub struct Hold(#[expect(dead_code, reason = "held until dropped")] Arc<Table>);

static HELD: parking_lot::Mutex<Vec<Weak<Table>>> = parking_lot::Mutex::new(Vec::new());

impl Turn {
    pub fn hold(&self, table: &Table) -> Hold {
        let (table, mut held) = (Arc::new(table.clone()), HELD.lock());
        held.retain(|table| table.strong_count() > 0);
        held.push(Arc::downgrade(&table));
        Hold(table)
    }

    pub(super) fn is_held(&self, segment: SegmentId) -> bool {
        HELD.lock().iter().filter_map(Weak::upgrade).any(|table| table.segment(segment).is_some())
    }

    /// Keeps the turn for a commit that should follow at once, but which is up to a client.
    pub fn linger(self) -> Lingering {
        let (lingering, dropped) = oneshot::channel();
        tokio::spawn(async move {
            tokio::time::timeout(GRACE, dropped).await.ok();
            drop(self);
        });
        lingering
    }
}
