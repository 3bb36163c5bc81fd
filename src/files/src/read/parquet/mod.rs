//! Parquet files. Row groups are decoded in parallel, unless one is too large to hold decoded.

mod types;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader,
};
use datafusion::parquet::schema::types::SchemaDescriptor;
use itertools::Itertools;
use skein_base::error::{Error, Result, error};

use super::{FileReader, FileRows, Purpose};
use crate::input::InputFile;
use types::Leaf;

const CELLS_PER_BATCH: usize = 1 << 20;
const MAX_CELLS_PER_JOB: usize = 16 << 20;

pub(super) fn read(reader: &mut FileReader, input: &InputFile) -> Result<()> {
    let file = Arc::new(ParquetFile::open(input, reader.purpose)?);
    let mut first_row = 1;
    let is_sample = matches!(reader.purpose, Purpose::Sample);
    if is_sample || file.metadata.metadata().file_metadata().num_rows() == 0 {
        let schema = file.metadata.schema().project(&file.wanted)?;
        let no_rows = file.rows(RecordBatch::new_empty(Arc::new(schema)), 1)?;
        return (reader.submit)(Box::new(|| Ok(vec![no_rows])));
    }
    for (index, group) in file.metadata.metadata().row_groups().iter().enumerate() {
        if (group.num_rows() as usize).saturating_mul(group.num_columns()) <= MAX_CELLS_PER_JOB {
            let file = Arc::clone(&file);
            (reader.submit)(Box::new(move || file.read_row_group(index, first_row)?.collect()))?;
        } else {
            for rows in file.read_row_group(index, first_row)? {
                (reader.submit)(Box::new(|| Ok(vec![rows?])))?;
            }
        }
        first_row += group.num_rows() as u64;
        reader.progress.inc(group.compressed_size() as u64);
    }
    Ok(())
}

struct ParquetFile {
    input: InputFile,
    metadata: ArrowReaderMetadata,
    /// The indexes of the columns to read, and their leaves.
    wanted: Vec<usize>,
    leaves: Vec<Leaf>,
}

impl ParquetFile {
    fn open(input: &InputFile, purpose: &Purpose) -> Result<Self> {
        // The file ends with its metadata, the length of that, and four letters.
        let length =
            input.tail()?.map_or(0, |[a, b, c, d, _, _, _, _]| u32::from_le_bytes([a, b, c, d]));
        let footer = input.size().checked_sub(u64::from(length) + 8);
        let footer = footer.unwrap_or(input.size().saturating_sub(8))..input.size();
        let (metadata, leaves) = read_metadata(&input.open_ranges(vec![footer])?)
            .map_err(|error| unreadable(input, error))?;
        let fields = metadata.schema().fields().iter();
        let wanted = fields.positions(|field| purpose.reads(field.name())).collect_vec();
        let is_wanted = |leaf| {
            wanted.binary_search(&metadata.parquet_schema().get_column_root_idx(leaf)).is_ok()
        };
        let leaves = (0..leaves.len()).filter(|leaf| is_wanted(*leaf)).map(|leaf| leaves[leaf]);
        let leaves = leaves.collect();
        Ok(Self { input: input.clone(), metadata, wanted, leaves })
    }

    fn read_row_group(
        &self,
        index: usize,
        mut first_row: u64,
    ) -> Result<impl Iterator<Item = Result<FileRows>>> {
        let schema = self.metadata.parquet_schema();
        let width = schema.num_columns().max(16);
        let projection = ProjectionMask::roots(schema, self.wanted.iter().copied());
        let chunks = self.metadata.metadata().row_group(index).columns().iter().enumerate();
        let chunks = chunks.filter(|(leaf, _)| projection.leaf_included(*leaf));
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.input.open_ranges(chunks.map(|(_, chunk)| byte_range(chunk)).collect())?,
            self.metadata.clone(),
        )
        .with_projection(projection)
        .with_row_groups(vec![index])
        .with_batch_size((CELLS_PER_BATCH / width).max(1))
        .build()
        .map_err(|error| unreadable(&self.input, error))?;
        Ok(batches.map(move |batch| {
            let rows =
                self.rows(batch.map_err(|error| unreadable(&self.input, error))?, first_row)?;
            first_row += rows.lines.len() as u64;
            Ok(rows)
        }))
    }

    fn rows(&self, batch: RecordBatch, first_row: u64) -> Result<FileRows> {
        let numbers = (first_row..first_row + batch.num_rows() as u64).collect();
        let batch = types::decode(batch, &self.leaves)?;
        Ok(FileRows { typed: true, ..FileRows::new(Arc::clone(&self.input.name), batch, numbers) })
    }
}

/// The file's metadata, set to give the types that skein wants, and the leaves as they are stored.
fn read_metadata(file: &File) -> Result<(ArrowReaderMetadata, Vec<Leaf>), ParquetError> {
    let stored = ParquetMetaDataReader::new().parse_and_finish(file)?;
    let (version, schema) =
        (stored.file_metadata().version(), stored.file_metadata().schema_descr());
    // Parquet has no durations, so only Arrow's own schema gives such a column its unit.
    let arrow = parquet_to_arrow_schema(schema, stored.file_metadata().key_value_metadata()).ok();
    let duration = |index: usize| {
        let field = arrow.as_ref()?.fields().get(index)?;
        matches!(field.data_type(), DataType::Duration(_)).then(|| field.data_type().clone())
    };
    let leaves = schema.columns().iter().map(|column| Leaf::of(column)).collect_vec();
    let schema = SchemaDescriptor::new(types::without_intervals(&schema.root_schema_ptr())?);
    // Some writers leave the footer's total at zero, and the crate reads no more rows than that.
    let rows =
        stored.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    // The rest of that schema is left out, since it may name layouts that skein does not use.
    let footer = FileMetaData::new(version, rows, None, None, Arc::new(schema), None);
    let metadata = Arc::new(ParquetMetaData::new(footer, stored.into_builder().take_row_groups()));

    let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), ArrowReaderOptions::new())?;
    let mut remaining = leaves.iter().copied();
    let fields =
        plain.schema().fields().iter().map(|field| types::requested(field, &mut remaining));
    let fields = fields.enumerate().map(|(index, field)| {
        let data_type = match field.data_type() {
            // Views share the bytes of a dictionary's values instead of copying them for each row.
            DataType::Utf8 => DataType::Utf8View,
            other => duration(index).unwrap_or_else(|| other.clone()),
        };
        field.as_ref().clone().with_data_type(data_type)
    });
    let options =
        ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect_vec())));
    Ok((ArrowReaderMetadata::try_new(metadata, options)?, leaves))
}

/// `ColumnChunkMetaData::byte_range` panics on a damaged footer.
fn byte_range(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).max(0);
    start as u64..start.saturating_add(chunk.compressed_size().max(0)) as u64
}

fn unreadable(input: &InputFile, cause: impl std::fmt::Display) -> Error {
    error!(BadCopyFileFormat, "{}: cannot be read as Parquet: {cause}", input.name)
}
