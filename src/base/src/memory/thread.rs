//! The threads of an engine, each of which knows the engine's memory limit.
//!
//! A function's kernel and the parser reserve nothing, cannot be stopped and are handed no budget.
//! So they bound what they allocate by the limit of the engine that started their thread.

use std::cell::Cell;

use bytesize::ByteSize;
use tokio::runtime::Builder;

use super::Budget;
use crate::error::{Result, bail};

/// Room for the deepest statement that the parser lets through. Only what is used is resident.
const STACK_BYTES: usize = 64 << 20;

/// The most that one call of a function may produce for one batch of rows.
const MAX_OUTPUT_BYTES: usize = 512 << 20;

/// A call may produce this much under any memory limit.
const SMALL_OUTPUT_BYTES: usize = 32 << 20;

thread_local! {
    static LIMIT: Cell<usize> = const { Cell::new(usize::MAX) };
}

impl Budget {
    /// A Tokio runtime whose threads can run statements. Each of them first calls `on_start`.
    pub fn runtime_builder(&self, thread_name: &str, on_start: fn()) -> Builder {
        let (mut builder, limit) = (Builder::new_multi_thread(), self.limit());
        builder.enable_all().thread_name(thread_name).thread_stack_size(STACK_BYTES);
        builder.on_thread_start(move || {
            LIMIT.set(limit);
            on_start();
        });
        builder
    }
}

/// The memory limit of the engine that started this thread, or `usize::MAX` on any other thread.
pub fn thread_limit() -> usize {
    LIMIT.get()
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
