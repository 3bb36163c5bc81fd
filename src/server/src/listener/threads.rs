//! The threads on which clients' statements and requests run.
//!
//! Parsing and planning never yield, so each busy client has a thread of its own, and delays no other.
//! But a thread costs megabytes of heap. So when many are in use, work that waits, as for its commit,
//! gives its thread back, and only so many start at a time.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use skein_base::memory::Budget;
use tokio::runtime::Handle;
use tokio::sync::{Notify, Semaphore};
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

/// How many threads count as many, and how much of the memory limit each stands for.
const MAX_BUSY_THREADS: usize = 64;
const BYTES_PER_THREAD: usize = 16 << 20;

/// Work that has had its thread for this long no longer keeps other work from starting. The longer
/// time applies while memory is tight: work is slow then, and more threads would make it slower.
const TURN: Duration = Duration::from_millis(100);
const TIGHT_TURN: Duration = Duration::from_secs(2);

pub(crate) struct ClientThreads {
    /// Where the tasks run that the work spawns.
    runtime: Handle,
    memory: Arc<Budget>,
    turns: Semaphore,
    max_busy: usize,
    /// Each busy thread holds a clone.
    busy: Arc<()>,
}

#[derive(Default)]
struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl ClientThreads {
    /// Must be called on the runtime that is to run the tasks of queries.
    pub(crate) fn new(memory: Arc<Budget>) -> Arc<Self> {
        let max_busy = (memory.limit() / BYTES_PER_THREAD).clamp(8, MAX_BUSY_THREADS);
        let (turns, busy) = (Semaphore::new(max_busy), Arc::new(()));
        Arc::new(Self { runtime: Handle::current(), memory, turns, max_busy, busy })
    }

    /// Runs work to its end, unless it panics. Must be called on a listener's runtime.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, JoinError> {
        let (mut work, wakeup) = (Box::pin(work), Arc::new(Wakeup::default()));
        loop {
            let turn = self.turns.acquire().await;
            let (threads, waker) = (self.clone(), Waker::from(wakeup.clone()));
            let mut polling =
                spawn_blocking(move || threads.poll(work.as_mut(), &waker).ok_or(work));
            let length = if self.memory.is_tight() { TIGHT_TURN } else { TURN };
            let early = timeout(length, &mut polling).await;
            drop(turn);
            work = match if let Ok(polled) = early { polled? } else { polling.await? } {
                Ok(done) => return Ok(done),
                Err(waiting) => waiting,
            };
            wakeup.0.notified().await;
        }
    }

    /// Polls `work` on this thread. `None` if it waits and the thread is given back, in which case it
    /// will call `waker`.
    fn poll<T>(&self, mut work: Pin<&mut impl Future<Output = T>>, waker: &Waker) -> Option<T> {
        let busy = self.busy.clone();
        let done =
            self.runtime.block_on(poll_fn(|own| match Arc::strong_count(&busy) <= self.max_busy {
                true => work.as_mut().poll(own).map(Some),
                false => match work.as_mut().poll(&mut Context::from_waker(waker)) {
                    Poll::Pending => Poll::Ready(None),
                    done => done.map(Some),
                },
            }));
        self.memory.trim_thread_heap();
        done
    }
}
