//! From rows to sorted segments, and the one path by which they are committed.
//!
//! ```text
//! batches ─ split by day ─ buffer ─ sort, drop repeated keys, cut ─ encode ─ put ─ commit
//!           days           buffer   sort                      cuts  file          commit
//! ```
//!
//! Files go into the store under fresh names and mean nothing until a commit lists them, so a write
//! that fails or is dropped half way changes nothing. The file of a few rows is *inline*: it goes
//! into the commit's record instead, and compaction later merges it into a stored one.

mod bounds;
mod buffer;
mod codes;
mod commit;
mod compact;
mod cuts;
mod days;
mod deletion;
mod dictionary_pages;
mod editor;
mod file;
mod group_commit;
mod keys;
mod load_ids;
mod lock;
mod patch;
mod purge;
mod row_versions;
mod sort;
mod table_files;
#[cfg(test)]
mod tests;
mod tiers;
mod unique;
mod writer;

pub use editor::TableEditor;
pub use group_commit::SmallInsert;
pub use keys::without_key;
pub use lock::{ExpiringLock, SegmentPin, TableLock, TableLocks};
pub use tiers::{CompactionEffort, MergeFinder};
pub use writer::TableWriter;

use std::sync::Arc;

use skein_base::error::Result;
use skein_base::memory::Budget;
use skein_catalog::Catalog;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

/// A statement that writes no more rows than this writes no file.
pub const MAX_INLINE_ROWS: usize = 1000;

/// Fewer rows than this do not pay for waking another thread.
const MIN_ROWS_PER_THREAD: usize = 2048;

/// An open store as one engine writes to it. Every write ends in [`Storage::commit`].
pub struct Storage {
    pub catalog: Catalog,
    pub locks: TableLocks,
    memory: Arc<Budget>,
    /// Commits that lost a race retry one at a time, or each round would again have one winner.
    retrying: Mutex<()>,
    waiting_inserts: group_commit::Queues,
    recent_past: row_versions::RecentPast,
}

impl Storage {
    pub fn new(catalog: Catalog, memory: Arc<Budget>) -> Arc<Self> {
        let (locks, retrying, waiting_inserts, recent_past) = Default::default();
        Arc::new(Self { catalog, locks, memory, retrying, waiting_inserts, recent_past })
    }
}

/// The fewest columns to give one thread: all of them, unless there are enough rows to pay for
/// waking other threads.
fn columns_per_thread(rows: usize) -> usize {
    if rows < MIN_ROWS_PER_THREAD { usize::MAX } else { 1 }
}

/// Does work on so many rows, on a thread that may block unless they are few.
async fn offload<T: Send + 'static>(
    rows: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if rows < MIN_ROWS_PER_THREAD { work() } else { spawn_blocking(work).await? }
}
