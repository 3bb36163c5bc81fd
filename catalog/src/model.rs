//! Tables and their segments.
//!
//! A segment never changes and no id is ever used twice, so an id stands for its content for ever:
//! that is what lets results be cached without invalidation.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::NaiveDate;
use object_store::path::Path;
use uuid::Uuid;

/// A schema-qualified name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name {
    pub schema: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TableId(pub Uuid);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SegmentId(pub Uuid);

/// A column's identity within its table, which is also its Parquet field id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnId(pub u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ColumnType {
    Boolean,
    Smallint,
    Integer,
    Bigint,
    Real,
    Double,
    Numeric { precision: u8, scale: i8 },
    Text,
    Varchar { length: Option<u32> },
    Bytea,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Jsonb,
    Array(Box<ColumnType>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnDef {
    pub id: ColumnId,
    pub name: String,
    pub column_type: ColumnType,
    pub not_null: bool,
    /// SQL for the value of a row that gives none. It may read the row's other columns.
    pub default: Option<String>,
    /// SQL for a stored generated column.
    pub generated: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableDef {
    pub id: TableId,
    pub name: Name,
    pub columns: Vec<ColumnDef>,
    /// The time column whose UTC day is a row's partition.
    pub partition_by: Option<ColumnId>,
    /// Within a segment, rows equal in these columns lie together, earliest cluster first.
    pub cluster_by: Vec<ColumnId>,
    /// The order of rows within a cluster or, without clusters, a segment: upwards, NULLs last.
    pub order_by: Vec<ColumnId>,
}

/// A table as one snapshot sees it.
#[derive(Clone, Debug)]
pub struct Table {
    pub def: Arc<TableDef>,
    segments: Vec<Arc<Segment>>,
}

impl Table {
    /// By day, and within a day in the order of their commits.
    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.iter()
    }
}

/// An immutable Parquet file of one row group, inside one UTC day.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: SegmentId,
    pub path: Path,
    /// `None` in a table that is not partitioned.
    pub day: Option<NaiveDate>,
    pub rows: u64,
    pub bytes: u64,
    /// What is known of columns without opening the file. A column that is absent here is unknown.
    pub bounds: BTreeMap<ColumnId, Bounds>,
}

/// The extent of one column in one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bounds {
    /// The least and greatest value, or `None` if every row is NULL.
    pub range: Option<(Bound, Bound)>,
    pub nulls: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Bound {
    /// An integer, a boolean as 0 or 1, or a date or time in Arrow's unit: days or microseconds.
    Integer(i64),
    Text(String),
}
