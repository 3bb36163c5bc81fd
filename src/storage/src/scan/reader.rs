//! Decoding a segment's columns, each once for as long as the cache keeps it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, Int64Array, StringViewArray, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::errors::ParquetError;
use futures::TryStreamExt;
use futures::future::try_join_all;
use object_store::ObjectStore;
use skein_base::cache::{Cache, Key, Kind};
use skein_base::error::{Error, Result, error};
use skein_base::memory;
use skein_base::types::{data_type, field};
use skein_catalog::{Bound, Bounds, ColumnDef, ColumnId, Segment, SegmentId};

use super::checksums;
use super::disk::DiskCache;
use super::file::{Part, read_footer};
use crate::columnar::{Column, Frame, Rows};

/// A remote store takes about as long over this many requests as over one.
const COLUMNS_AT_ONCE: usize = 8;

/// An excerpt of more than one row in this many is not worth keeping beside its column.
const EXCERPT_ONE_IN: usize = 16;

pub struct Reader {
    pub store: Arc<dyn ObjectStore>,
    pub(super) disk: Option<Arc<DiskCache>>,
    pub cache: Arc<Cache>,
}

impl Reader {
    pub fn new(store: Arc<dyn ObjectStore>, disk: Option<DiskCache>) -> Arc<Self> {
        Arc::new(Self { store, disk: disk.map(Arc::new), cache: memory::cache() })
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
        for some in columns.chunks(COLUMNS_AT_ONCE) {
            let reads = some.iter().map(|column| self.column(segment, column, len));
            decoded.extend(try_join_all(reads).await?);
        }
        Ok(Frame { schema: schema_of(columns), columns: decoded, len })
    }

    /// Just the given rows. If they are few they are kept apart, and outlast their columns.
    pub async fn excerpt(
        &self,
        segment: &Segment,
        columns: &[ColumnDef],
        rows: Rows,
    ) -> Result<Frame> {
        let (len, whole) = (rows.len(), segment.rows as usize);
        if len * EXCERPT_ONE_IN > whole {
            return self.frame(segment, columns).await?.select(&rows);
        }
        let rows = Arc::new(rows);
        let mut excerpts = Vec::with_capacity(columns.len());
        for column in columns {
            let copy = async {
                let all = self.column(segment, column, whole).await?;
                Column::concat(&[(&all, &rows)], all.data_type())
            };
            let key = ExcerptKey(segment.id, column.id, rows.clone());
            excerpts.push(Column::clone(&*self.cache.get_or_compute(key, copy).await?));
        }
        Ok(Frame { schema: schema_of(columns), columns: excerpts, len })
    }

    async fn column(&self, segment: &Segment, column: &ColumnDef, len: usize) -> Result<Column> {
        let (key, decode) = (ColumnKey(segment.id, column.id), self.decode(segment, column, len));
        match known_value(segment, column)? {
            Some(value) => Ok(Column::constant(value)),
            None if len < segment.rows as usize => decode.await,
            None => Ok(Column::clone(&*self.cache.get_or_compute(key, decode).await?)),
        }
    }

    async fn decode(&self, segment: &Segment, column: &ColumnDef, len: usize) -> Result<Column> {
        let footer = self.cache.get_or_compute(FooterKey(segment.id), self.footer(segment)).await?;
        let data_type = data_type(&column.column_type);
        let Some(&position) = footer.positions.get(&column.id) else {
            return Ok(Column::constant(new_null_array(&data_type, 1)));
        };
        let read = async {
            let metadata = footer.metadata.clone();
            let projection = ProjectionMask::roots(metadata.parquet_schema(), [position]);
            let part = Part::new(self, segment, footer.checksums.get(position).copied());
            ParquetRecordBatchStreamBuilder::new_with_metadata(part, metadata)
                .with_projection(projection)
                .with_limit(len)
                .with_batch_size(len)
                .build()?
                .try_next()
                .await
        };
        let array = match read.await.map_err(|cause| unreadable(segment, cause))? {
            Some(batch) if batch.num_rows() == len => batch.column(0).clone(),
            _ => return Err(error!(DataCorrupted, "segment {} is missing rows", segment.path)),
        };
        match array.data_type() {
            DataType::Dictionary(..) => Column::encode(&array),
            _ => Column::encode(&cast(&array, &data_type)?),
        }
    }

    async fn footer(&self, segment: &Segment) -> Result<Footer> {
        let read = async {
            let stored = read_footer(self, segment).await?;
            let plain = ArrowReaderMetadata::try_new(stored.into(), Default::default())?;
            // Asking for dictionaries hands over the file's own codes, with no string looked at.
            let coded = plain.schema().fields().iter().map(|field| match field.data_type() {
                DataType::Utf8 | DataType::Utf8View => Field::clone(field).with_data_type(
                    DataType::Dictionary(Box::new(DataType::UInt32), Box::new(DataType::Utf8)),
                ),
                _ => Field::clone(field),
            });
            let schema = Arc::new(Schema::new(coded.collect::<Vec<_>>()));
            ArrowReaderMetadata::try_new(
                plain.metadata().clone(),
                ArrowReaderOptions::new().with_schema(schema),
            )
        };
        let metadata = read.await.map_err(|cause| unreadable(segment, cause))?;
        let fields = metadata.parquet_schema().root_schema().get_fields().iter().enumerate();
        let positions = fields
            .filter(|(_, field)| field.get_basic_info().has_id())
            .map(|(position, field)| (ColumnId(field.get_basic_info().id() as u32), position));
        let checksums = checksums::listed(metadata.metadata());
        Ok(Footer { positions: positions.collect(), checksums, metadata })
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

/// Names the segment by its place in the store. The cause may hold a server path, and goes to the log.
fn unreadable(segment: &Segment, cause: ParquetError) -> Error {
    let path = &segment.path;
    tracing::error!(segment = %path, %cause, "cannot read a segment");
    let of_store =
        matches!(&cause, ParquetError::External(cause) if cause.is::<object_store::Error>());
    match of_store {
        true => error!(IoError, "could not read segment {path}").caused_by(cause),
        false => error!(DataCorrupted, "segment {path} is damaged: {cause}").caused_by(cause),
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ColumnKey(SegmentId, ColumnId);

impl Key for ColumnKey {
    type Value = Column;
    const KIND: Kind = Kind::Column;

    fn bytes(&self, column: &Column) -> usize {
        column.bytes()
    }
}

#[derive(PartialEq, Eq, Hash)]
struct ExcerptKey(SegmentId, ColumnId, Arc<Rows>);

impl Key for ExcerptKey {
    type Value = Column;
    const KIND: Kind = Kind::Index;

    fn bytes(&self, column: &Column) -> usize {
        self.2.len() * size_of::<u32>() + column.bytes()
    }
}

struct Footer {
    metadata: ArrowReaderMetadata,
    positions: HashMap<ColumnId, usize>,
    /// By position.
    checksums: Vec<u32>,
}

#[derive(PartialEq, Eq, Hash)]
struct FooterKey(SegmentId);

impl Key for FooterKey {
    type Value = Footer;
    const KIND: Kind = Kind::Index;

    fn bytes(&self, footer: &Footer) -> usize {
        footer.metadata.metadata().memory_size() + footer.metadata.schema().fields().size()
    }
}
