//! A second set of threads, for the queries that are not quick.
//!
//! A task waits for all that are ahead of it on its threads, and a heavy one yields only every few
//! dozen milliseconds. So a query's tasks move away once it proves heavy or slow. Cached queries
//! and commits keep the first set to themselves, and the system shares the cores between the two.

use std::any::Any;
use std::cell::Cell;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Instant;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

use super::{STACK_BYTES, TICKET, Ticket, cores};
use crate::error::{Result, error};

/// Only a server has them.
static THREADS: OnceLock<Runtime> = OnceLock::new();

thread_local! {
    static IS_APART: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn start() -> Result<()> {
    set_join_set_tracer(&Follower).map_err(|cause| error!(InternalError, "{cause}"))?;
    let threads = Builder::new_multi_thread()
        .worker_threads(cores())
        .thread_stack_size(STACK_BYTES)
        .thread_name("skein-heavy")
        .on_thread_start(|| IS_APART.set(true))
        .enable_all()
        .build()?;
    THREADS.get_or_init(|| threads);
    Ok(())
}

/// Where the query's tasks belong, if that is not here.
pub(super) fn apart(ticket: &Ticket) -> Option<&'static Handle> {
    THREADS.get().filter(|_| !IS_APART.get() && !ticket.is_quick()).map(Runtime::handle)
}

/// DataFusion hands it every task that is spawned, which then shares the ticket of its parent.
struct Follower;

type Output = Box<dyn Any + Send>;
type Block = Box<dyn FnOnce() -> Output + Send>;

impl JoinSetTracer for Follower {
    fn trace_future(&self, task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        match TICKET.try_with(Arc::clone) {
            Ok(ticket) => follow(ticket, task).boxed(),
            Err(_) => task,
        }
    }

    fn trace_block(&self, block: Block) -> Block {
        block
    }
}

async fn follow(ticket: Arc<Ticket>, task: BoxFuture<'static, Output>) -> Output {
    let mut task = Box::pin(TICKET.scope(ticket.clone(), task));
    let here = poll_fn(|context| {
        if let Some(threads) = apart(&ticket) {
            return Poll::Ready(Err(threads));
        }
        let began = Instant::now();
        let polled = task.poll_unpin(context);
        *ticket.thread_time.lock() += began.elapsed();
        polled.map(Ok)
    });
    match here.await {
        Ok(output) => output,
        // Those threads are never shut down, so only a panic ends a task that is awaited.
        Err(threads) => AbortOnDropHandle::new(threads.spawn(task))
            .await
            .unwrap_or_else(|failed| std::panic::resume_unwind(failed.into_panic())),
    }
}
