//! The queue in which heavy queries wait for one of a few places.
//!
//! Nobody judges a plan beforehand, since only its leaves know what the cache has. They [`admit`]
//! the rows that they are about to work on, and wait once a query's rows make it heavy. So a query
//! that the cache answers never queues, however large its tables.
//!
//! Nothing may wait here while it computes an entry of the cache: the holders of all places might
//! be waiting for that entry.

mod threads;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

/// Room for the deepest statement that the parser lets through. Only what is used is resident.
pub const STACK_BYTES: usize = 64 << 20;

/// Lets so many heavy queries run at once, on threads of their own. A server calls it once.
pub fn share_cores(heavy_queries: usize) -> crate::error::Result<()> {
    open(heavy_queries);
    threads::start()
}

/// How many threads run the tasks of queries.
pub fn cores() -> usize {
    tokio::runtime::Handle::current().metrics().num_workers()
}

const HEAVY_ROWS: usize = 1_000_000;

/// A query that has had a thread for this long is not quick, whatever its rows.
const QUICK: Duration = Duration::from_millis(100);

/// A query whose rows nobody asks for, such as an idle cursor's, gives up its place after this long.
const ABSENCE: Duration = Duration::from_secs(1);

/// Only a server has one.
static QUEUE: OnceLock<Queue> = OnceLock::new();

struct Queue {
    places: usize,
    free: Semaphore,
    /// A task for each query that holds a place or waits for one.
    members: TaskTracker,
}

pub(super) fn open(places: usize) {
    QUEUE.get_or_init(|| Queue {
        places,
        free: Semaphore::new(places),
        members: TaskTracker::new(),
    });
}

/// How many heavy queries run, and how many wait.
pub fn heavy_queries() -> (usize, usize) {
    QUEUE.get().map_or((0, 0), |queue| {
        let running = queue.places - queue.free.available_permits();
        (running, queue.members.len().saturating_sub(running))
    })
}

tokio::task_local! {
    pub(super) static TICKET: Arc<Ticket>;
}

/// What one running plan has cost so far. All of its tasks share it.
#[derive(Default)]
pub(super) struct Ticket {
    rows: AtomicUsize,
    pub(super) thread_time: Mutex<Duration>,
    reader: Mutex<Reader>,
    is_queued: Arc<AtomicBool>,
    admitted: CancellationToken,
    place: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Clone, Copy, Default)]
enum Reader {
    Waiting,
    #[default]
    Served,
    Away,
}

impl Ticket {
    pub(super) fn is_quick(&self) -> bool {
        self.rows.load(Relaxed) <= HEAVY_ROWS && *self.thread_time.lock() <= QUICK
    }

    /// Whether the reader has not been back since the last call.
    fn is_deserted(&self) -> bool {
        let mut reader = self.reader.lock();
        match *reader {
            Reader::Waiting => {}
            Reader::Served => *reader = Reader::Away,
            Reader::Away => return true,
        }
        false
    }
}

/// Starts a plan, and reads it, under a ticket of its own.
pub fn ticketed(
    is_queued: Arc<AtomicBool>,
    start: impl FnOnce() -> Result<SendableRecordBatchStream>,
) -> Result<SendableRecordBatchStream> {
    let ticket = Arc::new(Ticket { is_queued, ..Ticket::default() });
    let mut rows = TICKET.sync_scope(ticket.clone(), start)?;
    let schema = rows.schema();
    let rows = stream::poll_fn(move |context| {
        *ticket.reader.lock() = Reader::Waiting;
        let _threads = threads::apart(&ticket).map(Handle::enter);
        let next = TICKET.sync_scope(ticket.clone(), || rows.poll_next_unpin(context));
        if next.is_ready() {
            *ticket.reader.lock() = Reader::Served;
        }
        next
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
}

/// Counts `rows` as work of the running query and, if that is heavy, waits until it has a place.
pub async fn admit(rows: usize) {
    let (Some(queue), Ok(ticket)) = (QUEUE.get(), TICKET.try_with(Arc::clone)) else { return };
    // No more are counted than make a difference, so that the sum cannot wrap.
    let rows = rows.min(HEAVY_ROWS + 1);
    if ticket.rows.fetch_add(rows, Relaxed) + rows > HEAVY_ROWS {
        let join = || queue.members.spawn(queue.hold_place(Arc::downgrade(&ticket)));
        ticket.place.get_or_init(|| AbortOnDropHandle::new(join()));
        ticket.admitted.cancelled().await;
    }
}

impl Queue {
    /// A task of its own, because a place that came to a stream which nobody polls would be lost.
    async fn hold_place(&self, ticket: Weak<Ticket>) {
        ticket.upgrade().inspect(|ticket| ticket.is_queued.store(true, Relaxed));
        let _place = self.free.acquire().await;
        if let Some(ticket) = ticket.upgrade() {
            ticket.is_queued.store(false, Relaxed);
            ticket.admitted.cancel();
        }
        while ticket.upgrade().is_some_and(|ticket| !ticket.is_deserted()) {
            tokio::time::sleep(ABSENCE).await;
        }
    }
}
