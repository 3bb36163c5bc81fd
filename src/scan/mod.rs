//! Reading segments: which ones a query needs, and their decoded columns.
//!
//! Planning opens no file: a [`Filter`] judges segments by the bounds in the catalog. Whatever is
//! then read goes through the [`Reader`], a column at a time, and stays in the cache.

pub(crate) mod checksums;
mod clusters;
mod disk;
mod exec;
mod file;
mod filter;
mod leaf;
mod reader;
mod row_id;
mod stash;
mod table;
mod time_range;
mod zones;

pub(crate) use clusters::{Clusters, Starts};
pub(crate) use disk::DiskCache;
pub(crate) use exec::Scan;
pub(crate) use filter::{Filter, expression_bytes};
pub(crate) use leaf::{Leaf, LeafExec};
pub(crate) use reader::{Reader, known_value};
pub(crate) use row_id::RowId;
pub(crate) use stash::{Stash, StashTable};
pub(crate) use table::{SegmentTable, is_immutable, projected, pushed_down};
pub(crate) use time_range::TimeRange;
