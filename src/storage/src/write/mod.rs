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
mod editor;
mod file;
mod keys;
mod patch;
mod sort;
mod target;
#[cfg(test)]
mod tests;
mod text_pages;
mod tiers;
mod turn;
mod writer;

pub use commit::{commit, rebase};
pub use compact::merge;
pub use editor::TableEditor;
pub use tiers::{Effort, due_merges};
pub use turn::{Hold, Lingering, Turn, turn};
pub use writer::TableWriter;

/// How many columns one thread takes at least: all of them, unless there are enough rows to pay for
/// waking others.
fn columns_per_thread(rows: usize) -> usize {
    if rows < 2048 { usize::MAX } else { 1 }
}
