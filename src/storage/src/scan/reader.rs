//! Decoding a segment's columns, each once for as long as the cache keeps it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, StringViewArray, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::parquet::errors::ParquetError;
use futures::future::try_join_all;
use object_store::ObjectStore;
use skein_base::Resources;
use skein_base::cache::{Cache, CacheKey, CacheKind};
use skein_base::error::{Error, Result, error};
use skein_base::memory::Budget;
use skein_base::types::{data_type, field};
use skein_catalog::{Bound, Bounds, ColumnDef, ColumnId, ColumnType, Segment, SegmentId};

use super::decoder::Footer;
use super::disk::DiskCache;
use crate::columnar::{Column, Frame, Positions};

/// A remote store takes about as long over this many requests as over one.
const MAX_CONCURRENT_COLUMNS: usize = 8;

/// An excerpt is cached only if its segment has at least this many times as many rows.
const MIN_EXCERPT_RATIO: usize = 16;

/// Reads the columns of segments through the memory cache and, if there is one, the disk cache.
pub struct SegmentReader {
    pub store: Arc<dyn ObjectStore>,
    pub(super) disk: Option<Arc<DiskCache>>,
    pub cache: Arc<Cache>,
    pub resources: Resources,
}

impl SegmentReader {
    pub fn new(
        store: Arc<dyn ObjectStore>,
        disk: Option<DiskCache>,
        resources: Resources,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            disk: disk.map(Arc::new),
            cache: resources.memory.new_cache(),
            resources,
        })
    }

    pub fn memory(&self) -> &Arc<Budget> {
        &self.resources.memory
    }

    /// The given columns of all the segment's rows.
    pub async fn frame(&self, segment: &Segment, columns: &[ColumnDef]) -> Result<Frame> {
        self.head(segment, columns, segment.rows as usize).await
    }

    /// The first `len` rows. Unless that is all of them they are decoded for this caller alone.
    pub(super) async fn head(
        &self,
        segment: &Segment,
        columns: &[ColumnDef],
        len: usize,
    ) -> Result<Frame> {
        let mut decoded = Vec::with_capacity(columns.len());
        for some in columns.chunks(MAX_CONCURRENT_COLUMNS) {
            let reads = some.iter().map(|column| self.column(segment, column, len));
            decoded.extend(try_join_all(reads).await?);
        }
        Ok(Frame { schema: schema_of(columns), columns: decoded, len })
    }

    /// The given columns of just the given rows. A few rows are cached as an excerpt of their own,
    /// which outlives the cached columns.
    pub async fn excerpt(
        &self,
        segment: &Segment,
        columns: &[ColumnDef],
        rows: Positions,
    ) -> Result<Frame> {
        let (len, whole) = (rows.len(), segment.rows as usize);
        if len * MIN_EXCERPT_RATIO > whole {
            return self.frame(segment, columns).await?.select(&rows);
        }
        let rows = Arc::new(rows);
        let mut excerpts = Vec::with_capacity(columns.len());
        for column in columns {
            let copy = async {
                let all = self.column(segment, column, whole).await?;
                Column::concat(&[(&all, &rows)], all.data_type())
            };
            let key = ExcerptKey(ColumnKey::new(segment, column), rows.clone());
            excerpts.push(Column::clone(&*self.cache.get_or_compute(key, copy).await?));
        }
        Ok(Frame { schema: schema_of(columns), columns: excerpts, len })
    }

    async fn column(&self, segment: &Segment, column: &ColumnDef, len: usize) -> Result<Column> {
        let (key, decode) = (ColumnKey::new(segment, column), self.decode(segment, column, len));
        match known_value(segment, column)? {
            Some(value) => Ok(Column::constant(value)),
            None if len < segment.rows as usize => decode.await,
            None => Ok(Column::clone(&*self.cache.get_or_compute(key, decode).await?)),
        }
    }

    async fn decode(&self, segment: &Segment, column: &ColumnDef, len: usize) -> Result<Column> {
        let read_error = |cause| unreadable(segment, cause);
        let footer = async { self.fetch_footer(segment).await.map_err(read_error) };
        let footer = self.cache.get_or_compute(FooterKey(segment.id), footer).await?;
        let decoded = async {
            let Some((range, checksum)) = footer.locate(column.id) else { return Ok(None) };
            footer.column(self.fetch_column(segment, range, checksum).await?, column, len)
        };
        match decoded.await.map_err(read_error)? {
            Some(values) => Column::encode(&values),
            None => Ok(Column::constant(new_null_array(&data_type(&column.column_type), 1))),
        }
    }
}

pub(super) fn schema_of(columns: &[ColumnDef]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
}

/// The one value that a column has throughout a segment, if its bounds show that it has but one.
pub fn known_value(segment: &Segment, column: &ColumnDef) -> Result<Option<ArrayRef>> {
    let data_type = data_type(&column.column_type);
    let value: ArrayRef = match segment.bounds.get(&column.id) {
        Some(bounds) if bounds.nulls == segment.rows => new_null_array(&data_type, 1),
        Some(Bounds { range: Some((least, greatest)), nulls: 0 }) if least == greatest => {
            match *least {
                Bound::Integer(days) if data_type == DataType::Date32 => {
                    Arc::new(Int32Array::from(vec![days as i32]))
                }
                Bound::Integer(value) => Arc::new(Int64Array::from(vec![value])),
                Bound::Text(ref text) => Arc::new(StringViewArray::from(vec![text.as_str()])),
            }
        }
        _ => return Ok(None),
    };
    Ok(Some(cast(&value, &data_type)?))
}

/// The error for a segment that cannot be read, named by its path within the store. The whole cause
/// may hold a server path, and goes to the log.
pub(super) fn unreadable(segment: &Segment, cause: ParquetError) -> Error {
    let path = &segment.path;
    tracing::error!(segment = %path, %cause, "cannot read a segment");
    let store_error = match &cause {
        ParquetError::External(cause) => cause.downcast_ref(),
        _ => None,
    };
    match store_error.map(skein_catalog::cause_of) {
        Some(reason) => error!(IoError, "could not read segment {path}: {reason}").caused_by(cause),
        None => error!(DataCorrupted, "segment {path} is damaged: {cause}").caused_by(cause),
    }
}

/// The id of a column whose addition was rolled back is used again. Older segments have NULLs for
/// both columns, but of different types.
#[derive(PartialEq, Eq, Hash)]
struct ColumnKey(SegmentId, ColumnId, ColumnType);

impl ColumnKey {
    fn new(segment: &Segment, column: &ColumnDef) -> Self {
        Self(segment.id, column.id, column.column_type.clone())
    }
}

impl CacheKey for ColumnKey {
    type Value = Column;
    const KIND: CacheKind = CacheKind::Column;

    fn bytes(&self, column: &Column) -> usize {
        column.bytes()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ExcerptKey(ColumnKey, Arc<Positions>);

impl CacheKey for ExcerptKey {
    type Value = Column;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, column: &Column) -> usize {
        self.1.len() * size_of::<u32>() + column.bytes()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct FooterKey(SegmentId);

impl CacheKey for FooterKey {
    type Value = Footer;
    const KIND: CacheKind = CacheKind::Index;

    fn bytes(&self, footer: &Footer) -> usize {
        footer.bytes()
    }
}
