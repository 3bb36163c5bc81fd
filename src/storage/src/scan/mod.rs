//! Reading segments: which ones a query needs, and their decoded columns.
//!
//! Planning opens no segment: a [`ScanFilter`] judges segments by the bounds in the catalog. Whatever
//! is then read goes through the [`SegmentReader`], a column at a time, and stays in the cache.

mod bloom;
mod by_key;
pub(crate) mod checksums;
mod decoder;
mod derived;
mod dictionary;
mod disk;
mod exec;
mod fetch;
mod filter;
mod first_rows;
mod key_groups;
mod lookup;
mod reader;
mod row_id;
mod series;
mod table;
mod time_range;
mod zones;

pub use by_key::{KeyStatistics, KeyedSegment};
pub(crate) use decoder::SegmentFile;
pub use derived::{Derivation, ScanColumn};
pub use disk::DiskCache;
pub use exec::Scan;
pub use filter::{Condition, ScanFilter, expression_bytes};
pub use key_groups::{KeyGroupStarts, KeyGroups};
pub use lookup::TextSet;
pub use reader::{SegmentReader, known_value};
pub use row_id::{RowId, SegmentNumbers};
pub use series::{RowsNeeded, rows_read, series_key};
pub use table::{FirstRows, SegmentTable, is_immutable, pushed_down};
pub use time_range::TimeRange;
