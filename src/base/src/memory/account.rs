//! One running plan's use of memory, and the means to take it back.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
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
    /// How many of the plan's readers are waiting for a batch. An idle cursor's reader is not.
    awaited: AtomicUsize,
    /// Whether the plan waits for admission, and so cannot be what makes memory grow.
    pub is_queued: Arc<AtomicBool>,
    /// One for each partition that is read. Only a worker's plan has several.
    outputs: Mutex<Vec<Weak<Output>>>,
}

struct Output {
    /// The stream, until it ends. Dropping it frees all that it holds.
    rows: Mutex<Option<SendableRecordBatchStream>>,
    reader: AtomicWaker,
}

impl Account {
    pub fn open(budget: Arc<Budget>) -> Arc<Self> {
        let pool = Pool::new(budget.gauges.clone());
        let (growth, awaited, is_queued, outputs) = Default::default();
        let account = Arc::new(Self { budget, pool, growth, awaited, is_queued, outputs });
        account.budget.accounts.lock().push(Arc::downgrade(&account));
        account
    }

    /// What the plan must run under for its reservations to count as its own.
    pub fn runtime_env(&self) -> Arc<RuntimeEnv> {
        let mut runtime = RuntimeEnv::clone(&self.budget.runtime_env);
        runtime.memory_pool = self.pool.clone();
        Arc::new(runtime)
    }

    /// Passes the plan's rows on, unless memory runs out and this plan is the largest.
    pub fn watch(self: &Arc<Self>, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let schema = rows.schema();
        let output = Arc::new(Output { rows: Mutex::new(Some(rows)), reader: AtomicWaker::new() });
        self.outputs.lock().push(Arc::downgrade(&output));
        let rows = AccountedStream { account: self.clone(), output, is_awaited: false };
        Box::pin(RecordBatchStreamAdapter::new(schema, rows))
    }

    pub(super) fn is_running(&self) -> bool {
        self.awaited.load(Relaxed) > 0 && !self.is_queued.load(Relaxed)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.pool.is_closed.load(Relaxed)
    }

    pub(super) fn close(&self) {
        self.pool.is_closed.store(true, Relaxed);
        let outputs: Vec<_> = self.outputs.lock().iter().filter_map(Weak::upgrade).collect();
        for output in outputs {
            // A reader that is polling the stream holds the lock, and drops the stream itself.
            drop(output.rows.try_lock().and_then(|mut rows| rows.take()));
            output.reader.wake();
        }
    }
}

struct AccountedStream {
    account: Arc<Account>,
    output: Arc<Output>,
    is_awaited: bool,
}

impl AccountedStream {
    fn set_awaited(&mut self, is_awaited: bool) {
        match (std::mem::replace(&mut self.is_awaited, is_awaited), is_awaited) {
            (false, true) => drop(self.account.awaited.fetch_add(1, Relaxed)),
            (true, false) => drop(self.account.awaited.fetch_sub(1, Relaxed)),
            _ => {}
        }
    }
}

impl Drop for AccountedStream {
    fn drop(&mut self) {
        self.set_awaited(false);
    }
}

impl Stream for AccountedStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        self.set_awaited(true);
        let Self { account, output, .. } = &*self;
        output.reader.register(context.waker());
        let mut rows = output.rows.lock();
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
        drop(rows);
        self.set_awaited(next.is_pending());
        next
    }
}
