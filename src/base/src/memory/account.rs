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

use super::Budget;
use super::pool::Pool;
use crate::error::error;

pub struct Account {
    budget: Arc<Budget>,
    pub(super) pool: Arc<Pool>,
    /// By how much memory that nobody reserved has grown while this plan was running.
    pub(super) growth: AtomicIsize,
    /// Whether the plan's reader is waiting for a batch. An idle cursor's reader is not.
    is_awaited: AtomicBool,
    /// Whether the plan waits for admission, and so cannot be what makes memory grow.
    pub is_queued: Arc<AtomicBool>,
    /// The plan's stream, until it ends. Dropping it frees all that the plan holds.
    rows: Mutex<Option<SendableRecordBatchStream>>,
    reader: AtomicWaker,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Self {
        let pool = Pool::new(budget.gauges.clone());
        let (growth, is_awaited, is_queued, rows, reader) = Default::default();
        Self { budget, pool, growth, is_awaited, is_queued, rows, reader }
    }

    /// What the plan must run under for its reservations to count as its own.
    pub fn runtime_env(&self) -> Arc<RuntimeEnv> {
        let mut runtime = RuntimeEnv::clone(&self.budget.runtime_env);
        runtime.memory_pool = self.pool.clone();
        Arc::new(runtime)
    }

    /// Passes the plan's rows on, unless memory runs out and this plan is the largest.
    pub fn watch(mut self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = rows.schema();
        *self.rows.get_mut() = Some(rows);
        let account = Arc::new(self);
        account.budget.accounts.lock().push(Arc::downgrade(&account));
        Box::pin(RecordBatchStreamAdapter::new(schema, AccountedStream(account)))
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_awaited.load(Relaxed) && !self.is_queued.load(Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.pool.is_closed.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.pool.is_closed.store(true, Relaxed);
        // A reader that is polling the stream holds the lock, and drops the stream itself.
        drop(self.rows.try_lock().and_then(|mut rows| rows.take()));
        self.reader.wake();
    }
}

struct AccountedStream(Arc<Account>);

impl Stream for AccountedStream {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let account = &self.0;
        account.reader.register(context.waker());
        account.is_awaited.store(true, Relaxed);
        let mut rows = account.rows.lock();
        let mut next =
            rows.as_mut().map_or(Poll::Ready(None), |rows| rows.poll_next_unpin(context));
        if account.is_closed() {
            let limit = account.pool.gauges.describe_limit();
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
