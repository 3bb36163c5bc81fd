//! The one decoder of segments' Parquet, for scans and for rewrites.
//!
//! It does no I/O, and takes bytes that have been verified. A column is found by its id and never
//! by its name, so a file outlives any `ALTER TABLE`. A column that a file lacks is NULL in every
//! row.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use object_store::ObjectStore;
use skein_base::codec::{Zone, parse_column, unify_nans};
use skein_base::types::{PgType, data_type, is_packed_numeric, map_elements};
use skein_catalog::{ColumnDef, ColumnId, Segment};

use super::checksums;

/// A segment's Parquet metadata.
pub(crate) struct Footer {
    /// Set to read text as dictionaries, which hands over the file's own codes without touching a
    /// string.
    metadata: ArrowReaderMetadata,
    positions: HashMap<ColumnId, usize>,
    /// Each column's checksum, by its position in the file.
    checksums: Vec<u32>,
}

impl Footer {
    pub(super) fn decode(bytes: &[u8]) -> Result<Self> {
        let stored = ParquetMetaDataReader::decode_metadata(bytes)?;
        let checksums = checksums::listed(&stored);
        let plain = ArrowReaderMetadata::try_new(stored.into(), ArrowReaderOptions::new())?;
        let fields = plain.parquet_schema().root_schema().get_fields().iter().enumerate();
        let positions = fields
            .filter(|(_, field)| field.get_basic_info().has_id())
            .map(|(position, field)| (ColumnId(field.get_basic_info().id() as u32), position))
            .collect();
        Ok(Self { metadata: with_text_as(&plain, &dictionary())?, positions, checksums })
    }

    pub(super) fn columns(&self) -> impl Iterator<Item = ColumnId> {
        self.positions.keys().copied()
    }

    /// The column's chunk in the file's one row group, unless the file lacks the column.
    pub(crate) fn chunk(&self, column: ColumnId) -> Option<&ColumnChunkMetaData> {
        self.metadata.metadata().row_groups().first()?.columns().get(*self.positions.get(&column)?)
    }

    /// Where a column's bytes lie in the file, and their checksum.
    pub(super) fn locate(&self, column: ColumnId) -> Option<(Range<u64>, Option<u32>)> {
        let (start, length) = self.chunk(column)?.byte_range();
        Some((start..start + length, self.checksums.get(self.positions[&column]).copied()))
    }

    /// The first `rows` of a column, unless the file lacks it. Text comes as a dictionary.
    pub(super) fn column(
        &self,
        bytes: FileRange,
        column: &ColumnDef,
        rows: usize,
    ) -> Result<Option<ArrayRef>> {
        let Some(&position) = self.positions.get(&column.id) else { return Ok(None) };
        let batch = read(self.metadata.clone(), bytes, [position], rows)?.next().transpose()?;
        let Some(batch) = batch.filter(|batch| batch.num_rows() == rows) else {
            return Err(ParquetError::General(format!("\"{}\" is missing rows", column.name)));
        };
        Ok(Some(match (batch.column(0), data_type(&column.column_type)) {
            (text, DataType::Utf8View) if *text.data_type() == dictionary() => text.clone(),
            (values, data_type) => in_table_type(values, &data_type)?,
        }))
    }

    pub(super) fn bytes(&self) -> usize {
        self.metadata.metadata().memory_size() + self.metadata.schema().fields().size()
    }
}

/// A segment's whole file in memory, for a rewrite. Nothing that is read from it is cached.
pub(crate) struct SegmentFile {
    pub(crate) bytes: Bytes,
    pub(crate) footer: Footer,
    pub(crate) rows: usize,
}

impl SegmentFile {
    /// All of the file is verified, since rewriting damaged rows would give them a good checksum.
    pub(crate) async fn fetch(
        store: &dyn ObjectStore,
        segment: &Segment,
    ) -> skein_base::error::Result<Self> {
        let bytes = segment.fetch(store).await?;
        let footer = Footer::decode(checksums::footer(&bytes)?)?;
        Ok(Self { bytes, footer, rows: segment.rows as usize })
    }

    /// All the rows of a column, unless the file lacks it. Text comes as a dictionary.
    pub(crate) fn column(&self, column: &ColumnDef) -> Result<Option<ArrayRef>> {
        self.footer.column(FileRange { start: 0, bytes: self.bytes.clone() }, column, self.rows)
    }

    /// Some columns in their table's types, `batch_rows` at a time. They are decoded as the
    /// iterator is driven.
    pub(crate) fn into_batches(
        self,
        columns: Vec<ColumnDef>,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>>> {
        let Footer { metadata, positions, .. } = self.footer;
        let mut stored: Vec<_> =
            columns.iter().filter_map(|c| positions.get(&c.id)).copied().collect();
        // A batch has its columns in the file's order.
        stored.sort_unstable();
        stored.dedup();
        let metadata = with_text_as(&metadata, &DataType::Utf8View)?;
        let bytes = FileRange { start: 0, bytes: self.bytes };
        let batches = read(metadata, bytes, stored.clone(), batch_rows)?;
        let values = move |batch: &RecordBatch, column: &ColumnDef| {
            let data_type = data_type(&column.column_type);
            match positions.get(&column.id).and_then(|at| stored.binary_search(at).ok()) {
                Some(index) => in_table_type(batch.column(index), &data_type),
                None => Ok(new_null_array(&data_type, batch.num_rows())),
            }
        };
        Ok(batches.map(move |batch| {
            let batch = batch?;
            columns.iter().map(|column| values(&batch, column)).collect()
        }))
    }
}

fn in_table_type(stored: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if !is_packed_numeric(data_type) {
        return Ok(unify_nans(cast(stored, data_type)?));
    }
    let parse = |texts: &ArrayRef| parse_column(texts, PgType::Numeric(None), Zone::UTC);
    let numbers = map_elements(stored, |texts| match texts.as_any_dictionary_opt() {
        Some(coded) => Ok(take(&parse(coded.values())?, coded.keys(), None)?),
        None => parse(texts),
    });
    numbers.map_err(|cause| ParquetError::External(cause.into()))
}

fn read(
    metadata: ArrowReaderMetadata,
    bytes: FileRange,
    positions: impl IntoIterator<Item = usize>,
    batch_rows: usize,
) -> Result<ParquetRecordBatchReader> {
    let projection = ProjectionMask::roots(metadata.parquet_schema(), positions);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata);
    builder.with_projection(projection).with_batch_size(batch_rows).build()
}

fn dictionary() -> DataType {
    DataType::Dictionary(Box::new(DataType::UInt32), Box::new(DataType::Utf8))
}

fn with_text_as(metadata: &ArrowReaderMetadata, text: &DataType) -> Result<ArrowReaderMetadata> {
    let fields = metadata.schema().fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 | DataType::Utf8View | DataType::Dictionary(..) => {
            Field::clone(field).with_data_type(text.clone())
        }
        _ => Field::clone(field),
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let options = ArrowReaderOptions::new().with_schema(schema);
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options)
}

/// Some of a file's bytes, which the Parquet reader addresses by their offsets in the file.
pub(super) struct FileRange {
    pub(super) start: u64,
    pub(super) bytes: Bytes,
}

impl FileRange {
    fn offset(&self, in_file: u64) -> Result<u64> {
        let outside = || ParquetError::General("a page lies outside its column".into());
        in_file.checked_sub(self.start).ok_or_else(outside)
    }
}

impl Length for FileRange {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for FileRange {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.bytes.get_read(self.offset(start)?)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.bytes.get_bytes(self.offset(start)?, length)
    }
}
