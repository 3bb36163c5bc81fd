//! What a skein store holds, and the commit log that changes it.
//!
//! A [`Snapshot`] is the store at one moment: definitions, rights, and the [`Segment`]s of each
//! [`Table`]. A writer puts its files in the store under fresh names and then asks the [`Catalog`]
//! to commit a list of [`Change`]s. Each change is checked against the latest snapshot and turned
//! into plain actions, which are written as the next numbered record. Creating that record is the
//! commit: of several processes that try one number, the store lets exactly one succeed.
//!
//! A large table's segments are listed in [`Manifest`]s, which are read as their days are needed.
//!
//! `docs/storage.md` describes the files.

mod action;
mod attempts;
mod backup;
mod batches;
mod catalog;
mod change;
mod check;
mod checkpoint;
mod commit;
mod definition;
mod deletion_vector;
mod entry;
mod erase;
mod error;
mod files;
mod format_1;
mod history;
mod index;
mod lease;
mod load;
mod local;
mod lock;
mod log;
mod manifest;
mod pack;
mod past;
mod permissions;
mod policy;
mod record;
mod reserve;
mod retention;
mod segment;
mod sequence;
mod snapshot;
mod staging;
mod sweep;
mod table;
mod table_def;
mod temporary;
mod undo;
mod usage;

pub use attempts::PutAttempts;
pub use backup::{Backup, BackupOptions, back_up};
pub use catalog::Catalog;
pub use change::{Change, Insert, NewManifest, Rewrite, Unmatched};
pub use check::{Report, check};
pub use definition::*;
pub use deletion_vector::DeletionVector;
pub use entry::{ALL_DAYS, Day, Days, Entry, Totals};
pub use error::{Conflict, Error, Result, cause_of};
pub use history::{Author, Commit, HistoryWindow, Moment};
pub use index::{Constraint, Index, IndexKey, IndexValue};
pub use load::{Load, Marks};
pub use local::{LocalStore, STAGING, WriteFailure};
pub use lock::{ExclusiveLock, Lock};
pub use manifest::{Manifest, ManifestId};
pub use past::Past;
pub use policy::{Policy, RowSecurity};
pub use reserve::{DiskSpace, Priority, is_out_of_space};
pub use segment::{Bound, Bounds, LiveRowsId, Segment, SegmentId, SegmentLocation};
pub use sequence::{Draw, Position, SequenceDef, SequenceId};
pub use snapshot::Snapshot;
pub use sweep::segment_files;
pub use table::Table;
pub use table_def::*;
pub use undo::Annotations;
pub use usage::WriteGuard;
