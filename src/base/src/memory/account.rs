//! One running plan's use of memory, and the means to take it back.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::task::AtomicWaker;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

use super::budget;
use super::pool::Pool;
use crate::error::error;

#[derive(Default)]
pub struct Account {
    pub(super) pool: Arc<Pool>,
    /// By how much memory that nobody reserved has grown while this plan was at work.
    pub(super) growth: AtomicIsize,
    /// Whether its reader is waiting for a batch, as that of an idle cursor is not.
    is_awaited: AtomicBool,
    /// Whether it waits for admission, and so can be the cause of no growth.
    pub is_queued: Arc<AtomicBool>,
    /// `None` once they have ended. Dropping them frees all that the plan holds.
    rows: Mutex<Option<SendableRecordBatchStream>>,
    reader: AtomicWaker,
}

impl Account {
    /// What the plan must run under for its reservations to count as its own.
    pub fn runtime(&self) -> Arc<RuntimeEnv> {
        let mut runtime = RuntimeEnv::clone(&budget().runtime);
        runtime.memory_pool = self.pool.clone();
        Arc::new(runtime)
    }

    /// Passes the plan's rows on, unless memory runs out and this plan is the greediest.
    pub fn watch(mut self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = rows.schema();
        *self.rows.get_mut() = Some(rows);
        let account = Arc::new(self);
        budget().watched.accounts.lock().push(Arc::downgrade(&account));
        Box::pin(RecordBatchStreamAdapter::new(schema, Rows(account)))
    }

    pub(super) fn is_at_work(&self) -> bool {
        self.is_awaited.load(Relaxed) && !self.is_queued.load(Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.pool.is_closed.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.pool.is_closed.store(true, Relaxed);
        // A reader that is busy with them drops them itself.
        drop(self.rows.try_lock().and_then(|mut rows| rows.take()));
        self.reader.wake();
    }
}

struct Rows(Arc<Account>);

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let account = &self.0;
        account.reader.register(context.waker());
        account.is_awaited.store(true, Relaxed);
        let mut rows = account.rows.lock();
        let mut next =
            rows.as_mut().map_or(Poll::Ready(None), |rows| rows.poll_next_unpin(context));
        if account.is_closed() {
            let limit = budget().name();
            let error = error!(OutOfMemory, "out of memory: this query took the most of {limit}");
            next = Poll::Ready(Some(Err(error.into())));
        }
        if matches!(next, Poll::Ready(None | Some(Err(_)))) {
            *rows = None;
        }
        account.is_awaited.store(next.is_pending(), Relaxed);
        next
    }
}
