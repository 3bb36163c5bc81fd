//! Decoding a segment's columns, each once for as long as the cache keeps it.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, StringViewArray, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::errors::ParquetError;
use futures::future::{FutureExt, TryFutureExt, try_join_all};
use itertools::Itertools;
use object_store::ObjectStore;
use skein_base::Resources;
use skein_base::cache::{Cache, CacheKey, CacheKind};
use skein_base::error::{Error, Result, error};
use skein_base::memory::Budget;
use skein_base::types::{data_type, field};
use skein_catalog::{Bound, Bounds, ColumnDef, ColumnId, ColumnType, Segment, SegmentId};
use tokio::sync::OnceCell;

use super::decoder::{FileRange, Footer};
use super::derived::{Derivation, ScanColumn};
use super::disk::DiskCache;
use crate::columnar::{Column, Frame, Positions};

/// A remote store takes about as long over this many requests as over one.
const MAX_CONCURRENT_COLUMNS: usize = 8;

/// An excerpt is cached only if its segment has at least this many times as many rows.
const MIN_EXCERPT_RATIO: usize = 16;

/// After so many reads of a few of its rows, a column is decoded whole and cached.
const MAX_PARTIAL_READS: u32 = 4;

/// A segment of fewer rows has so few pages that one costs about as much as all.
const MIN_PARTLY_READ_ROWS: u64 = 1 << 19;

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

    /// The given columns of all the file's rows, also those that [`Self::restrict`] leaves out as
    /// deleted.
    pub async fn frame(&self, segment: &Segment, columns: &[ColumnDef]) -> Result<Frame> {
        let wanted = columns.iter().cloned().map(ScanColumn::from).collect_vec();
        let (schema, len) = (schema_of(columns), segment.rows as usize);
        Ok(Frame { schema, columns: self.columns(segment, &wanted).await?, len })
    }

    /// Like [`Self::frame`], for columns that may be derived.
    pub async fn columns(&self, segment: &Segment, columns: &[ScanColumn]) -> Result<Vec<Column>> {
        let stored = &StoredColumns::new(self, segment, columns);
        let reads = columns.iter().map(|column| async move {
            if let Some(constant) = known_column(segment, column)? {
                return Ok(constant);
            }
            let key = ColumnKey::new(segment, column);
            let decode = match column.derivation {
                None => self.decode(segment, &column.stored).left_future(),
                Some(_) => stored.derive(column).right_future(),
            };
            Ok(Column::clone(&*self.cache.get_or_compute(key, decode).await?))
        });
        in_turns(reads.collect()).await
    }

    /// The given columns of a few rows, in ascending order. Of a column that is not cached only the
    /// pages with those rows are decoded, until that has cost about as much as all of it would. A
    /// dictionary costs that much at once, unless this `is_preview` and is unlikely to be followed up.
    pub(super) async fn sparse_frame(
        self: &Arc<Self>,
        segment: &Arc<Segment>,
        columns: &[ColumnDef],
        rows: Positions,
        is_preview: bool,
    ) -> Result<Frame> {
        let rows = &Arc::new(rows);
        let reads = columns.iter().map(|column| async move {
            let column = ScanColumn::from(column.clone());
            if let Some(all) = self.cached(segment, &column).await? {
                return all.select(rows);
            }
            let (reader, segment, rows) = (self.clone(), segment.clone(), rows.clone());
            SpawnedTask::spawn(async move {
                reader.decode_rows(&segment, column, &rows, is_preview).await
            })
            .await?
        });
        Ok(Frame {
            schema: schema_of(columns),
            columns: in_turns(reads.collect()).await?,
            len: rows.len(),
        })
    }

    async fn decode_rows(
        &self,
        segment: &Segment,
        column: ScanColumn,
        rows: &Positions,
        is_preview: bool,
    ) -> Result<Column> {
        let (footer, id) = (self.footer(segment).await?, column.stored.id);
        let has_dictionary =
            footer.chunk(id).is_some_and(|chunk| chunk.dictionary_page_offset().is_some());
        let costs_as_much = has_dictionary || segment.rows < MIN_PARTLY_READ_ROWS;
        if costs_as_much && !is_preview || footer.count_partial_read(id) >= MAX_PARTIAL_READS {
            return self.columns(segment, &[column]).await?[0].select(rows);
        }
        self.read(segment, &column.stored, |footer, bytes| footer.rows(bytes, &column.stored, rows))
            .await
    }

    /// The given columns of just the given rows. A few rows are cached as an excerpt of their own,
    /// which outlives the cached columns.
    pub async fn excerpt(
        &self,
        segment: &Segment,
        columns: &[ScanColumn],
        rows: Positions,
    ) -> Result<Vec<Column>> {
        if rows.len() * MIN_EXCERPT_RATIO > segment.rows as usize {
            let all = self.columns(segment, columns).await?;
            return all.iter().map(|column| column.select(&rows)).collect();
        }
        let rows = Arc::new(rows);
        let mut excerpts = Vec::with_capacity(columns.len());
        for column in columns {
            let copy = async {
                let all = self.columns(segment, slice::from_ref(column)).await?;
                all[0].isolate(&Positions::List(rows.iter().collect()))
            };
            let key = ExcerptKey(ColumnKey::new(segment, column), rows.clone());
            excerpts.push(Column::clone(&*self.cache.get_or_compute(key, copy).await?));
        }
        Ok(excerpts)
    }

    /// The column, if it can be had without decoding.
    pub(super) async fn cached(
        &self,
        segment: &Segment,
        column: &ScanColumn,
    ) -> Result<Option<Column>> {
        let key = ColumnKey::new(segment, column);
        Ok(match known_column(segment, column)? {
            None if self.cache.has(key.clone()) => {
                self.cache.get(key, |_| true).await.as_deref().cloned()
            }
            known => known,
        })
    }

    async fn decode(&self, segment: &Segment, column: &ColumnDef) -> Result<Column> {
        let rows = segment.rows as usize;
        self.read(segment, column, |footer, bytes| footer.column(bytes, column, rows)).await
    }

    /// Fetches a column's bytes for `decode`. A column that the file lacks is NULL.
    async fn read(
        &self,
        segment: &Segment,
        column: &ColumnDef,
        decode: impl FnOnce(&Footer, FileRange) -> Result<Option<Column>, ParquetError>,
    ) -> Result<Column> {
        let footer = self.footer(segment).await?;
        let decoded = async {
            let Some((range, checksum)) = footer.locate(column.id) else { return Ok(None) };
            decode(&footer, self.fetch_column(segment, range, checksum).await?)
        };
        let nulls = || Column::constant(new_null_array(&data_type(&column.column_type), 1));
        Ok(decoded.await.map_err(|cause| unreadable(segment, cause))?.unwrap_or_else(nulls))
    }

    async fn footer(&self, segment: &Segment) -> Result<Arc<Footer>> {
        let fetch = self.fetch_footer(segment).map_err(|cause| unreadable(segment, cause));
        self.cache.get_or_compute(FooterKey(segment.id), fetch).await
    }
}

/// The stored columns that others are made from. Each is decoded once, and is not cached for that:
/// a column of JSON may be fifty times the size of what is taken from it.
pub(super) struct StoredColumns<'a> {
    reader: &'a SegmentReader,
    segment: &'a Segment,
    decoded: HashMap<ColumnId, OnceCell<Column>>,
}

impl<'a> StoredColumns<'a> {
    pub(super) fn new(
        reader: &'a SegmentReader,
        segment: &'a Segment,
        columns: &[ScanColumn],
    ) -> Self {
        let decoded = columns.iter().map(|column| (column.stored.id, OnceCell::new())).collect();
        Self { reader, segment, decoded }
    }

    /// `column` must be among those that this was made for.
    pub(super) async fn derive(&self, column: &ScanColumn) -> Result<Column> {
        let decode = || async {
            match self.reader.cached(self.segment, &column.stored.clone().into()).await? {
                Some(cached) => Ok(cached),
                None => self.reader.decode(self.segment, &column.stored).await,
            }
        };
        let stored = self.decoded[&column.stored.id].get_or_try_init(decode).await?;
        column.derive(stored, self.segment.rows as usize)
    }
}

/// Awaits a few reads at a time.
pub(super) async fn in_turns(
    reads: Vec<impl Future<Output = Result<Column>>>,
) -> Result<Vec<Column>> {
    let (mut reads, mut columns) = (reads.into_iter().peekable(), Vec::new());
    while reads.peek().is_some() {
        columns.extend(try_join_all(reads.by_ref().take(MAX_CONCURRENT_COLUMNS)).await?);
    }
    Ok(columns)
}

/// The column, if the segment's bounds show that it is constant.
pub(super) fn known_column(segment: &Segment, column: &ScanColumn) -> Result<Option<Column>> {
    let stored = known_value(segment, &column.stored)?.map(Column::constant);
    stored.map(|stored| column.derive(&stored, segment.rows as usize)).transpose()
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
    let (error, cause) = match cause {
        ParquetError::External(cause) if cause.is::<object_store::Error>() => {
            let cause =
                *cause.downcast::<object_store::Error>().expect("its type was just checked");
            let reason = skein_catalog::cause_of(&cause);
            // The conversion leaves out the keys and signatures that a bucket's answer may quote.
            (error!(IoError, "could not read segment {segment}: {reason}"), Error::from(cause))
        }
        _ => (error!(DataCorrupted, "segment {segment} is damaged: {cause}"), Error::from(cause)),
    };
    tracing::error!(%segment, %cause, "cannot read a segment");
    error.caused_by(cause)
}

/// The id of a column whose addition was rolled back is used again. Older segments have NULLs for
/// both columns, but of different types.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ColumnKey(SegmentId, ColumnId, ColumnType, Option<Derivation>);

impl ColumnKey {
    pub(super) fn new(segment: &Segment, ScanColumn { stored, derivation }: &ScanColumn) -> Self {
        Self(segment.id, stored.id, stored.column_type.clone(), derivation.clone())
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
