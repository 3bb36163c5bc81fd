//! A second set of threads, for the queries that are not quick.
//!
//! A task waits for all that are ahead of it on its threads, and a heavy one yields only every few
//! dozen milliseconds. So a query's tasks move away once it proves heavy or slow. Cached queries
//! and commits keep the first set to themselves, and the system shares the cores between the two.

use std::any::Any;
use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::{TICKET, Ticket, cores};
use crate::error::Result;
use crate::memory::{BackgroundRuntime, Budget};

thread_local! {
    static IS_HEAVY_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn start(memory: &Budget) -> Result<BackgroundRuntime> {
    // DataFusion takes one tracer per process, so this fails for a second engine. The tracer has no
    // state, and serves them all.
    set_join_set_tracer(&TicketTracer).ok();
    let mut builder = memory.runtime_builder("skein-heavy", || IS_HEAVY_THREAD.set(true));
    Ok(builder.worker_threads(cores()).build()?.into())
}

impl Ticket {
    /// The heavy threads, if the query's tasks belong there and this thread is not one of them.
    pub(super) fn heavy_threads(&self) -> Option<&Handle> {
        (!IS_HEAVY_THREAD.get() && !self.is_quick()).then_some(&self.admission.threads)
    }
}

/// Gives each task that DataFusion spawns the ticket of its parent.
struct TicketTracer;

type Output = Box<dyn Any + Send>;
type Block = Box<dyn FnOnce() -> Output + Send>;

impl JoinSetTracer for TicketTracer {
    fn trace_future(&self, task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        match TICKET.try_with(Arc::clone) {
            Ok(ticket) => run_with_ticket(ticket, task).boxed(),
            Err(_) => task,
        }
    }

    fn trace_block(&self, block: Block) -> Block {
        block
    }
}

async fn run_with_ticket(ticket: Arc<Ticket>, task: BoxFuture<'static, Output>) -> Output {
    let mut task = Box::pin(TICKET.scope(ticket.clone(), task));
    let here = poll_fn(|context| {
        if let Some(threads) = ticket.heavy_threads() {
            return Poll::Ready(Err(threads));
        }
        let began = Instant::now();
        let polled = task.poll_unpin(context);
        *ticket.thread_time.lock() += began.elapsed();
        polled.map(Ok)
    });
    match here.await {
        Ok(output) => output,
        // The ticket keeps those threads alive, so only a panic ends a task that is awaited.
        Err(threads) => AbortOnDropHandle::new(threads.spawn(task))
            .await
            .unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic())),
    }
}
