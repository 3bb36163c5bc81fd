//! Admission control: heavy queries wait for one of a few slots, and run on threads of their own.
//!
//! No plan is judged beforehand, since only its leaves know what the cache has. They [`admit`] the
//! rows that they are about to work on, and wait once a query's rows make it heavy. So a query that
//! the cache answers never queues, however large its tables.
//!
//! Nothing may wait here while it computes an entry of the cache: the holders of all slots might be
//! waiting for that entry.

mod threads;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result as PlanResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::error::Result;
use crate::memory::{BackgroundRuntime, Budget};

/// A query that works on more rows than this is heavy.
const HEAVY_ROWS: usize = 1_000_000;

/// A query that has had a thread for this long moves to the heavy threads, whatever its rows.
const QUICK_TIME: Duration = Duration::from_millis(100);

/// A query whose rows nobody asks for, such as an idle cursor's, gives up its slot after this long.
const IDLE_TIME: Duration = Duration::from_secs(1);

/// How many threads run the tasks of queries.
pub fn cores() -> usize {
    Handle::current().metrics().num_workers()
}

/// The results of `work` on the `items`, in order. If they are `many`, each core takes a part.
pub async fn on_every_core<T, U, F>(
    mut items: Vec<T>,
    many: bool,
    work: impl Fn(Vec<T>) -> F,
) -> Result<Vec<U>>
where
    F: Future<Output = Result<Vec<U>>> + Send + 'static,
    U: Send + 'static,
{
    let (parts, count) = (if many { cores().min(items.len()) } else { 1 }, items.len());
    let later = (1..parts)
        .rev()
        .map(|part| SpawnedTask::spawn(work(items.split_off(part * count / parts))));
    let later: Vec<_> = later.collect();
    let mut results = work(items).await?;
    for task in later.into_iter().rev() {
        results.append(&mut task.await??);
    }
    Ok(results)
}

pub struct Admission {
    slots: usize,
    free: Semaphore,
    /// A task for each query that holds a slot or waits for one.
    queries: TaskTracker,
    threads: BackgroundRuntime,
}

impl Admission {
    /// Lets `slots` heavy queries run at once.
    pub fn start(slots: usize, memory: &Budget) -> Result<Arc<Self>> {
        let (free, queries) = (Semaphore::new(slots), TaskTracker::new());
        Ok(Arc::new(Self { slots, free, queries, threads: threads::start(memory)? }))
    }

    /// How many heavy queries run, and how many wait.
    pub fn heavy_queries(&self) -> (usize, usize) {
        let running = self.slots - self.free.available_permits();
        (running, self.queries.len().saturating_sub(running))
    }

    /// The ticket of a plan that is about to start. `is_queued` is true while the plan waits for a
    /// slot. Without it the plan takes no slot, and only moves to the heavy threads.
    pub fn ticket(self: &Arc<Self>, is_queued: Option<Arc<AtomicBool>>) -> Arc<Ticket> {
        let (admission, (rows, thread_time, waiting, was_served, admitted, slot)) =
            (self.clone(), Default::default());
        Arc::new(Ticket {
            admission,
            rows,
            thread_time,
            waiting,
            was_served,
            is_queued,
            admitted,
            slot,
        })
    }

    /// Runs as a task of its own, because a slot that came to a stream which nobody polls would be
    /// lost.
    async fn hold_slot(self: Arc<Self>, ticket: Weak<Ticket>, is_queued: Arc<AtomicBool>) {
        is_queued.store(true, Relaxed);
        let _slot = self.free.acquire().await;
        is_queued.store(false, Relaxed);
        ticket.upgrade().inspect(|ticket| ticket.admitted.cancel());
        while ticket.upgrade().is_some_and(|ticket| !ticket.is_idle()) {
            tokio::time::sleep(IDLE_TIME).await;
        }
    }
}

/// Counts `rows` as work of the running query and, if that is heavy, waits until it has a slot.
pub async fn admit(rows: usize) {
    let Ok(ticket) = TICKET.try_with(Arc::clone) else { return };
    // No more are counted than make a difference, so that the sum cannot wrap.
    let rows = rows.min(HEAVY_ROWS + 1);
    if ticket.rows.fetch_add(rows, Relaxed) + rows > HEAVY_ROWS
        && let Some(is_queued) = &ticket.is_queued
    {
        ticket.slot.get_or_init(|| {
            let hold =
                ticket.admission.clone().hold_slot(Arc::downgrade(&ticket), is_queued.clone());
            AbortOnDropHandle::new(ticket.admission.queries.spawn(hold))
        });
        ticket.admitted.cancelled().await;
    }
}

tokio::task_local! {
    static TICKET: Arc<Ticket>;
}

/// What one running plan has cost so far. All of the plan's tasks share one ticket.
pub struct Ticket {
    admission: Arc<Admission>,
    rows: AtomicUsize,
    thread_time: Mutex<Duration>,
    /// Each reader that waits for rows holds a clone.
    waiting: Arc<()>,
    /// Whether a reader has got rows since idleness was last checked.
    was_served: AtomicBool,
    is_queued: Option<Arc<AtomicBool>>,
    /// Cancelled once the plan has a slot.
    admitted: CancellationToken,
    slot: OnceLock<AbortOnDropHandle<()>>,
}

impl Ticket {
    /// Starts a stream of the plan and wraps it, so that [`admit`] counts its rows.
    pub fn run(
        self: Arc<Self>,
        start: impl FnOnce() -> PlanResult<SendableRecordBatchStream>,
    ) -> PlanResult<SendableRecordBatchStream> {
        self.was_served.store(true, Relaxed);
        let mut rows = TICKET.sync_scope(self.clone(), start)?;
        let (schema, mut waiting) = (rows.schema(), None);
        let rows = stream::poll_fn(move |context| {
            waiting.get_or_insert_with(|| self.waiting.clone());
            let _threads = self.heavy_threads().map(Handle::enter);
            let next = TICKET.sync_scope(self.clone(), || rows.poll_next_unpin(context));
            if next.is_ready() {
                self.was_served.store(true, Relaxed);
                waiting.take();
            }
            next
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
    }

    fn is_quick(&self) -> bool {
        self.rows.load(Relaxed) <= HEAVY_ROWS && *self.thread_time.lock() <= QUICK_TIME
    }

    /// Whether no reader has asked for rows since the last call.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.waiting) == 1 && !self.was_served.swap(false, Relaxed)
    }
}
