//! Segments: the files that hold a table's rows.
//!
//! A file never changes and no id is ever used twice, so an id stands for its content for ever:
//! that is what lets results be cached without invalidation. A [`SegmentId`] names a file's bytes,
//! and a [`LiveRowsId`] those of its rows that a query sees.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use chrono::{DateTime, NaiveDate, Utc};
use object_store::path::Path;
use object_store::{ObjectStore, PutOptions};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::local::Unlisted;
use crate::{
    ColumnId, ColumnType, DeletionVector, Error, Priority, Result, TableDef, TableId, files,
};

/// The folder of all segments.
pub(crate) const DATA: &str = "data";

/// The key of what depends on a file alone: its footer, decoded columns and indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SegmentId(pub Uuid);

impl SegmentId {
    /// Lower than any id that is made.
    pub(crate) const NIL: Self = Self(Uuid::nil());

    /// A new id. Ids rise with time, and strictly so within a process.
    pub fn fresh() -> Self {
        Self(Uuid::now_v7())
    }

    pub(crate) fn successor(self) -> Self {
        Self(Uuid::from_u128(self.0.as_u128().saturating_add(1)))
    }

    /// When the id was made.
    pub fn time(self) -> Option<DateTime<Utc>> {
        let (seconds, nanoseconds) = self.0.get_timestamp()?.to_unix();
        DateTime::from_timestamp(seconds.try_into().ok()?, nanoseconds)
    }

    /// Where the segment of this id is stored.
    pub fn path(self, table: TableId, day: Option<NaiveDate>) -> Path {
        let folder = day.map_or("all".into(), |day| day.to_string());
        format!("{DATA}/{}/{folder}/{}.parquet", table.0, self.0).into()
    }

    /// The id in a file's path, or `None` if the file is not named like a segment.
    pub(crate) fn of_file(path: &Path) -> Option<Self> {
        let [DATA, table, _, file] = path.as_ref().split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        table.parse::<Uuid>().and(file.strip_suffix(".parquet")?.parse()).ok().map(Self)
    }
}

/// The key of what depends on which rows of a file are live: slice states, seams and answers.
///
/// It is a type of its own so that no result can be keyed by the file, and outlive the deletion of
/// a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LiveRowsId {
    file: SegmentId,
    deleted: u128,
}

impl fmt::Display for LiveRowsId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.deleted {
            0 => write!(f, "{}", self.file.0),
            deleted => write!(f, "{}-{deleted:032x}", self.file.0),
        }
    }
}

/// An immutable Parquet file of one row group, inside one UTC day. A column that the file lacks is
/// NULL in every row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub id: SegmentId,
    #[serde(flatten)]
    pub file: SegmentLocation,
    /// `None` in a table that is not partitioned.
    pub day: Option<NaiveDate>,
    /// The rows of the file, including those that are `deleted`.
    pub rows: u64,
    pub bytes: u64,
    /// The uncompressed size of the largest column of text or bytes, or 0 if that is not known.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub text_bytes: u64,
    /// The CRC-32 of the whole file.
    pub checksum: u32,
    /// The CRC-32 of the Parquet metadata, which holds each column's checksum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub footer_checksum: Option<u32>,
    /// The delivery that all the rows came from, if a later one may replace them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// What is known of columns without opening the file. A column that is absent here is unknown.
    /// Deleted rows count, so no live row need have a bound's value.
    pub bounds: BTreeMap<ColumnId, Bounds>,
    #[serde(default, skip_serializing_if = "DeletionVector::is_empty")]
    pub deleted: DeletionVector,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentLocation {
    Path(#[serde(with = "path_text")] Path),
    /// A small file, which lies in the log and in memory until upkeep merges it into a stored one.
    Inline(#[serde(with = "base64_text")] Bytes),
}

fn is_zero(bytes: &u64) -> bool {
    *bytes == 0
}

impl Segment {
    pub fn live_rows_id(&self) -> LiveRowsId {
        LiveRowsId { file: self.id, deleted: self.deleted.digest }
    }

    pub fn live_rows(&self) -> u64 {
        self.rows - self.deleted.len()
    }

    /// Where the file is stored, unless it is inline.
    pub fn path(&self) -> Option<&Path> {
        match &self.file {
            SegmentLocation::Path(path) => Some(path),
            SegmentLocation::Inline(_) => None,
        }
    }

    pub fn is_inline(&self) -> bool {
        self.path().is_none()
    }

    /// Stores the file durably, unless it is inline. It means nothing until a commit lists it.
    pub async fn put(
        &self,
        store: &dyn ObjectStore,
        bytes: Bytes,
        priority: Priority,
    ) -> Result<()> {
        let Some(path) = self.path() else { return Ok(()) };
        let mut options = PutOptions::default();
        options.extensions.insert(Unlisted);
        options.extensions.insert(priority);
        Ok(store.put_opts(path, bytes.into(), options).await.map(drop)?)
    }

    /// The whole file, verified.
    pub async fn fetch(&self, store: &dyn ObjectStore) -> Result<Bytes> {
        let path = match &self.file {
            SegmentLocation::Path(path) => path,
            SegmentLocation::Inline(bytes) => return Ok(bytes.clone()),
        };
        match files::read(store, path).await? {
            Some(bytes) if crc32fast::hash(&bytes) == self.checksum => Ok(bytes),
            Some(_) => Err(Error::damaged(path, "its checksum does not match")),
            None => Err(Error::damaged(path, "it is missing")),
        }
    }

    /// False only if no row of `self` can have the primary key of a row of `other`.
    pub fn may_share_key(&self, other: &Segment, table: &TableDef) -> bool {
        self.day == other.day && self.overlaps(other, table, &table.primary_key)
    }

    /// False only if no row of `self` can equal a row of `other` in all of `columns`.
    pub fn overlaps(&self, other: &Segment, table: &TableDef, columns: &[ColumnId]) -> bool {
        let overlap = |column: &ColumnId| match (self.range(*column), other.range(*column)) {
            (Some(ours), Some(theirs)) => {
                let ty = table.position(*column).map(|index| &table.columns[index].column_type);
                let reaches = |low: &Bound, high: &Bound| low <= high || low.may_equal(high, ty);
                reaches(&ours.0, &theirs.1) && reaches(&theirs.0, &ours.1)
            }
            _ => true,
        };
        columns.iter().all(overlap)
    }

    /// Whether the bounds show that the column has no NULL.
    pub(crate) fn has_no_nulls(&self, column: ColumnId) -> bool {
        self.bounds.get(&column).is_some_and(|bounds| bounds.nulls == 0)
    }

    /// The least and greatest value of a column, where they are known.
    pub fn range(&self, column: ColumnId) -> Option<&(Bound, Bound)> {
        self.bounds.get(&column)?.range.as_ref()
    }
}

/// What errors call the segment.
impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.path() {
            Some(path) => path.fmt(f),
            None => write!(f, "{} in the log", self.id.0),
        }
    }
}

/// The extent of one column in one segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    /// The least and greatest value, or `None` if every row is NULL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<(Bound, Bound)>,
    pub nulls: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bound {
    /// An integer, a boolean as 0 or 1, or a date or time in Arrow's unit: days or microseconds.
    Integer(i64),
    /// Compared bytewise.
    Text(String),
}

impl Bound {
    /// Whether two spellings of one value could lie on both sides of this bound and `other`. Those of
    /// `jsonb` agree up to a number's fraction, and those of `bpchar` up to their trailing spaces.
    fn may_equal(&self, other: &Self, ty: Option<&ColumnType>) -> bool {
        let (Self::Text(ours), Self::Text(theirs)) = (self, other) else { return false };
        match ty {
            Some(ColumnType::Jsonb) => {
                let common = ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count();
                let mut words = ours.as_bytes()[..common].split(|byte| b" [".contains(byte));
                words.any(|word| matches!(word, [b'-' | b'0'..=b'9', ..]))
            }
            Some(ColumnType::Char { length: None }) => true,
            _ => false,
        }
    }
}

mod path_text {
    use object_store::path::Path;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(super) fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(path.as_ref())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Path, D::Error> {
        Path::parse(String::deserialize(from)?).map_err(D::Error::custom)
    }
}

pub(crate) mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use bytes::Bytes;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
        let decoded = BASE64_STANDARD.decode(String::deserialize(from)?);
        decoded.map(Bytes::from).map_err(D::Error::custom)
    }
}
