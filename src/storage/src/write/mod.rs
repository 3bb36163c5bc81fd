//! From rows to sorted segments, and the one path by which they are committed.
//!
//! ```text
//! batches ─ split by day ─ buffer ─ sort, drop repeated keys, cut ─ encode ─ put ─ commit
//!           days           buffer   sort                      cuts  file          commit
//! ```
//!
//! Files go into the store under fresh names and mean nothing until a commit lists them, so a write
//! that fails or is dropped half way changes nothing.

mod bounds;
mod buffer;
mod codes;
mod commit;
mod compact;
mod cuts;
mod days;
mod dictionary_pages;
mod editor;
mod file;
mod keys;
mod load_ids;
mod lock;
mod patch;
mod purge;
mod sort;
mod table_files;
#[cfg(test)]
mod tests;
mod tiers;
mod writer;

pub use editor::TableEditor;
pub use lock::{ExpiringLock, SegmentPin, TableLock, TableLocks};
pub use tiers::{CompactionEffort, due_merges};
pub use writer::TableWriter;

use std::sync::Arc;

use skein_base::memory::Budget;
use skein_catalog::Catalog;
use tokio::sync::Mutex;

/// An open store as one engine writes to it. Every write ends in [`Storage::commit`].
pub struct Storage {
    pub catalog: Catalog,
    pub locks: TableLocks,
    memory: Arc<Budget>,
    /// Commits that lost a race retry one at a time, or each round would again have one winner.
    retrying: Mutex<()>,
}

impl Storage {
    pub fn new(catalog: Catalog, memory: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { catalog, locks: TableLocks::default(), memory, retrying: Mutex::new(()) })
    }
}

/// The fewest columns to give one thread: all of them, unless there are enough rows to pay for
/// waking other threads.
fn columns_per_thread(rows: usize) -> usize {
    if rows < 2048 { usize::MAX } else { 1 }
}
