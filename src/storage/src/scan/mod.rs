//! Reading segments: which ones a query needs, and their decoded columns.
//!
//! Planning opens no file: a [`Filter`] judges segments by the bounds in the catalog. Whatever is
//! then read goes through the [`Reader`], a column at a time, and stays in the cache.

pub mod checksums;
mod clusters;
mod decoder;
mod disk;
mod exec;
mod fetch;
mod filter;
mod reader;
mod row_id;
mod table;
mod time_range;
mod zones;

pub use clusters::{Clusters, Starts};
pub(crate) use decoder::SegmentFile;
pub use disk::DiskCache;
pub use exec::Scan;
pub use filter::{Filter, expression_bytes};
pub use reader::{Reader, known_value};
pub use row_id::RowId;
pub use table::{SegmentTable, is_immutable, pushed_down};
pub use time_range::TimeRange;
