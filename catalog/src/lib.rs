//! What a skein store holds, and the commit log that changes it.
//!
//! A [`Snapshot`] is the store at one moment: definitions, rights, and the [`Segment`]s of each
//! [`Table`]. A writer puts its files in the store under fresh names and then asks the [`Catalog`]
//! to commit a list of [`Change`]s. Each change is checked against the latest snapshot and turned
//! into plain actions, which are written as the next numbered record. Creating that record is the
//! commit: of several processes that try one number, the store lets exactly one succeed.
//!
//! `docs/storage.md` describes the files.

mod action;
mod attempts;
mod backup;
mod batches;
mod catalog;
mod change;
mod check;
mod definition;
mod erase;
mod error;
mod files;
mod lease;
mod local;
mod log;
mod permissions;
mod record;
mod reserve;
mod retention;
mod segment;
mod snapshot;
mod sweep;
mod table;
mod usage;

pub use attempts::PutAttempts;
pub use backup::back_up;
pub use catalog::Catalog;
pub use change::{Change, Insert, Unmatched};
pub use check::{Report, check};
pub use definition::*;
pub use error::{Conflict, Error, Result, cause_of};
pub use local::{LocalStore, WriteFailure};
pub use reserve::{Priority, is_out_of_space};
pub use segment::{Bound, Bounds, LiveRowsId, Load, Marks, Segment, SegmentId};
pub use snapshot::Snapshot;
pub use sweep::segment_files;
pub use table::Table;
pub use usage::WriteGuard;
