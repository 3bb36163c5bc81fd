//! The threads of an engine, each of which knows the engine's memory budget.
//!
//! A function's kernel and the parser reserve nothing, cannot be stopped and are handed no budget.
//! So they bound what they allocate by the limit of the engine that started their thread.

use std::cell::OnceCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use bytesize::ByteSize;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::coop::consume_budget;

use super::{Budget, Gauges};
use crate::error::{Result, bail};

/// The parser lets a statement be as deep as the stack allows. Only what is used is resident.
const MAX_STACK_BYTES: usize = 64 << 20;

/// Room for the deepest plan that the binder lets through.
const MIN_STACK_BYTES: usize = 8 << 20;

/// `ulimit -d` and `ulimit -v` count whole stacks, so each takes this part of such a limit.
const STACKS_PER_ULIMIT: usize = 256;

/// The most that one call of a function may produce for one batch of rows.
const MAX_OUTPUT_BYTES: usize = 512 << 20;

/// A call may produce this much under any memory limit.
const SMALL_OUTPUT_BYTES: usize = 32 << 20;

thread_local! {
    static GAUGES: OnceCell<Arc<Gauges>> = const { OnceCell::new() };
}

impl Budget {
    /// A Tokio runtime whose threads can run statements. Each of them first calls `on_start`.
    pub fn runtime_builder(&self, thread_name: &str, on_start: fn()) -> Builder {
        let (mut builder, gauges) = (Builder::new_multi_thread(), self.gauges.clone());
        builder.enable_all().thread_name(thread_name).thread_stack_size(stack_bytes());
        builder.on_thread_start(move || {
            GAUGES.with(|own| own.set(gauges.clone()).ok());
            on_start();
        });
        builder
    }
}

/// A runtime that a task may drop. Dropping Tokio's own blocks, which no task may do.
pub struct BackgroundRuntime {
    handle: Handle,
    /// Taken only to be shut down.
    runtime: Option<Runtime>,
}

impl From<Runtime> for BackgroundRuntime {
    fn from(runtime: Runtime) -> Self {
        Self { handle: runtime.handle().clone(), runtime: Some(runtime) }
    }
}

impl Deref for BackgroundRuntime {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl Drop for BackgroundRuntime {
    fn drop(&mut self) {
        // Its threads are joined. `shutdown_background` would detach them as they end, and glibc may then
        // read a stack that it has just unmapped (its bug 19951).
        let mut runtime = ManuallyDrop::new(self.runtime.take());
        std::mem::forget(std::thread::Builder::new().spawn(move || drop(runtime.take())));
    }
}

/// The size of each thread's stack.
pub fn stack_bytes() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
        let soft_limit = |name| limits.split_once(name)?.1.split_whitespace().next()?.parse().ok();
        let least = ["Max data size", "Max address space"].into_iter().filter_map(soft_limit).min();
        (least.unwrap_or(usize::MAX) / STACKS_PER_ULIMIT).clamp(MIN_STACK_BYTES, MAX_STACK_BYTES)
    });
    *BYTES
}

/// The memory limit of the engine that started this thread, or `usize::MAX` on any other thread.
pub fn thread_limit() -> usize {
    GAUGES.with(|gauges| gauges.get().map_or(usize::MAX, |gauges| gauges.limit))
}

/// To be awaited between batches by work that may take memory without reserving it. It yields now
/// and then, and waits for the monitor whenever memory may have run out.
pub async fn checkpoint() {
    let is_unsure = |gauges: &&Arc<Gauges>| gauges.headroom.may_be_spent();
    match GAUGES.with(|gauges| gauges.get().filter(is_unsure).cloned()) {
        Some(gauges) => gauges.headroom.next_measurement().await,
        None => consume_budget().await,
    }
}

/// Refuses a function's result of this size. To be called before it is allocated, or as it grows.
#[inline]
pub fn check_size(bytes: usize) -> Result<()> {
    let max = || MAX_OUTPUT_BYTES.min(thread_limit() / 4);
    if bytes > SMALL_OUTPUT_BYTES && bytes > max() {
        let max = ByteSize(max() as u64).display().si();
        bail!(ProgramLimitExceeded, "a function needs more than {max} (see --memory-limit)");
    }
    Ok(())
}
