//! Taking turns at changing a table's rows.
//!
//! Of two writers that exchange one segment, the second to commit has worked in vain. Within a
//! process they queue here instead. Only speed depends on it: the commit still finds every conflict.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use skein_catalog::TableId;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

/// How long others wait for the commit of a statement that has ended.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Turn(#[expect(dead_code, reason = "held until dropped")] OwnedMutexGuard<()>);

/// A turn that ends when this is dropped, or soon in any case.
pub(crate) type Lingering = oneshot::Sender<()>;

pub(crate) async fn turn(table: TableId) -> Turn {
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

impl Turn {
    /// Keeps the turn for a commit that should follow at once, but which is up to a client.
    pub(crate) fn linger(self) -> Lingering {
        let (lingering, dropped) = oneshot::channel();
        tokio::spawn(async move {
            tokio::time::timeout(GRACE, dropped).await.ok();
            drop(self);
        });
        lingering
    }
}
