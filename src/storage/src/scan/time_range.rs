//! Ranges of a table's partition column.

use std::fmt;

use chrono::DateTime;
use serde::{Deserialize, Serialize};
use skein_catalog::{Bound, ColumnDef, ColumnType, Segment, TableDef};

/// `start <= time < end` in microseconds. The extremes of `i64` stand for no bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TimeRange {
    pub start: i64,
    pub end: i64,
}

impl TimeRange {
    pub const ALL: Self = Self { start: i64::MIN, end: i64::MAX };

    /// The partition column, unless it is a date, which does not vary within a segment.
    pub fn column(table: &TableDef) -> Option<&ColumnDef> {
        let column = &table.columns[table.position(table.partition_by?)?];
        matches!(column.column_type, ColumnType::Timestamp | ColumnType::Timestamptz)
            .then_some(column)
    }

    /// The times that a segment holds.
    pub fn of(segment: &Segment, table: &TableDef) -> Self {
        match table.partition_by.and_then(|time| segment.range(time)) {
            Some(&(Bound::Integer(first), Bound::Integer(last))) => Self::spanning(first, last),
            _ => Self::ALL,
        }
    }

    /// About how many of a segment's rows lie in this range, if they are spread evenly.
    pub fn rows_of(self, segment: &Segment, table: &TableDef) -> usize {
        let extent = Self::of(segment, table);
        let length = |range: Self| (range.end as f64 - range.start as f64).max(0.0);
        match self.encloses(extent) || extent == Self::ALL {
            true => segment.rows as usize,
            false => {
                (segment.rows as f64 * length(self.intersection(extent)) / length(extent)) as usize
            }
        }
    }

    /// The range from `first` to `last`, both included.
    pub(crate) fn spanning(first: i64, last: i64) -> Self {
        Self { start: first, end: last.saturating_add(1) }
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The smallest range that encloses both.
    pub fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    pub fn overlaps(self, other: Self) -> bool {
        let both = self.intersection(other);
        both.start < both.end
    }

    pub fn encloses(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// This range without the bounds that all of `extent` satisfies. Two ranges that differ only in
    /// such bounds come out equal, and so share a cache key.
    pub fn relative_to(self, extent: Self) -> Self {
        Self {
            start: if self.start <= extent.start { i64::MIN } else { self.start },
            end: if self.end >= extent.end { i64::MAX } else { self.end },
        }
    }
}

impl fmt::Display for TimeRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bound = |micros| {
            DateTime::from_timestamp_micros(micros)
                .map_or(String::new(), |at| at.naive_utc().to_string())
        };
        write!(f, "[{}, {})", bound(self.start), bound(self.end))
    }
}
