//! The one decoder of segments' Parquet, for scans and for rewrites.
//!
//! It does no I/O, and takes bytes that have been verified. A column is found by its id and never
//! by its name, so a file outlives any `ALTER TABLE`. A column that a file lacks is NULL in every
//! row.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
    RowSelectionPolicy,
};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use object_store::ObjectStore;
use skein_base::codec::{Zone, parse_column, unify_nans};
use skein_base::types::{data_type, map_elements, stored_as_text};
use skein_catalog::{ColumnDef, ColumnId, Segment};

use super::{checksums, dictionary};
use crate::columnar::{Column, Positions};

/// A segment's Parquet metadata.
pub(crate) struct Footer {
    /// Set to read text as dictionaries, which hands over the file's own codes without touching a
    /// string.
    metadata: ArrowReaderMetadata,
    positions: HashMap<ColumnId, usize>,
    /// Each column's checksum, by its position in the file.
    checksums: Vec<u32>,
    partial_reads: Vec<AtomicU32>,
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
        let partial_reads = plain.schema().fields().iter().map(|_| AtomicU32::new(0)).collect();
        Ok(Self {
            metadata: with_text_as(&plain, &dictionary())?,
            positions,
            checksums,
            partial_reads,
        })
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

    /// A whole column of so many `rows`, unless the file lacks it.
    pub(super) fn column(
        &self,
        bytes: FileRange,
        column: &ColumnDef,
        rows: usize,
    ) -> Result<Option<Column>> {
        let (Some(chunk), data_type) = (self.chunk(column.id), data_type(&column.column_type))
        else {
            return Ok(None);
        };
        let stored = self.metadata.schema().field(self.positions[&column.id]).data_type();
        if (*stored == data_type || *stored == dictionary())
            && let Some(coded) = dictionary::decode(bytes.clone(), chunk, &data_type, rows)?
        {
            return Ok(Some(coded));
        }
        self.array(bytes, column, &Positions::Range(0..rows))?.as_ref().map(encode).transpose()
    }

    /// Some rows of a column, in ascending order, for which only their pages are decoded.
    pub(super) fn rows(
        &self,
        bytes: FileRange,
        column: &ColumnDef,
        rows: &Positions,
    ) -> Result<Option<Column>> {
        let plain = |values| Ok(Column::plain(cast(&values, &data_type(&column.column_type))?));
        self.array(bytes, column, rows)?.map(plain).transpose()
    }

    /// Text comes as a dictionary.
    fn array(
        &self,
        bytes: FileRange,
        column: &ColumnDef,
        rows: &Positions,
    ) -> Result<Option<ArrayRef>> {
        let Some(&position) = self.positions.get(&column.id) else { return Ok(None) };
        let ranges = match rows {
            Positions::Range(range) => vec![range.clone()],
            Positions::List(rows) => {
                rows.iter().map(|&row| row as usize..row as usize + 1).collect()
            }
        };
        let selection = RowSelection::from_consecutive_ranges(ranges.into_iter(), rows.span().end);
        let reader = reader(self.metadata.clone(), bytes, [position], rows.len());
        let reader = reader.with_row_selection_policy(RowSelectionPolicy::Selectors);
        let batch = reader.with_row_selection(selection).build()?.next().transpose()?;
        let Some(batch) = batch.filter(|batch| batch.num_rows() == rows.len()) else {
            return Err(ParquetError::General(format!("\"{}\" is missing rows", column.name)));
        };
        Ok(Some(match (batch.column(0), data_type(&column.column_type)) {
            (text, DataType::Utf8View) if *text.data_type() == dictionary() => text.clone(),
            (values, data_type) => in_table_type(values, &data_type)?,
        }))
    }

    /// Counts a read of a few of the column's rows, and returns how many came before it.
    pub(super) fn count_partial_read(&self, column: ColumnId) -> u32 {
        self.positions.get(&column).map_or(0, |&at| self.partial_reads[at].fetch_add(1, Relaxed))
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
        let bytes = FileRange { start: 0, bytes: self.bytes.clone() };
        self.footer.array(bytes, column, &Positions::Range(0..self.rows))
    }

    /// Some rows of a column, in ascending order and in their table's type.
    pub(crate) fn rows(&self, column: &ColumnDef, rows: &Positions) -> Result<ArrayRef> {
        let bytes = FileRange { start: 0, bytes: self.bytes.clone() };
        let nulls = || new_null_array(&data_type(&column.column_type), rows.len());
        Ok(self.footer.rows(bytes, column, rows)?.map_or_else(nulls, |column| column.values))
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
        let batches = reader(metadata, bytes, stored.clone(), batch_rows).build()?;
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
    let Some(ty) = stored_as_text(data_type) else {
        return Ok(unify_nans(cast(stored, data_type)?));
    };
    let parse = |texts: &ArrayRef| parse_column(texts, ty, Zone::UTC);
    let parsed = map_elements(stored, |texts| match texts.as_any_dictionary_opt() {
        Some(coded) => Ok(take(&parse(coded.values())?, coded.keys(), None)?),
        None => parse(texts),
    });
    parsed.map_err(|cause| ParquetError::External(cause.into()))
}

fn encode(values: &ArrayRef) -> Result<Column> {
    Column::encode(values).map_err(|cause| ParquetError::External(cause.into()))
}

fn reader(
    metadata: ArrowReaderMetadata,
    bytes: FileRange,
    positions: impl IntoIterator<Item = usize>,
    batch_rows: usize,
) -> ParquetRecordBatchReaderBuilder<FileRange> {
    let projection = ProjectionMask::roots(metadata.parquet_schema(), positions);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, metadata);
    builder.with_projection(projection).with_batch_size(batch_rows)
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
#[derive(Clone)]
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
