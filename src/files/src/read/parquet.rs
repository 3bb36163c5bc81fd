//! Parquet files. Row groups are decoded in parallel, unless one is too large to hold decoded.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use itertools::Itertools;
use skein_base::error::{Error, Result, error};

use super::{FileReader, FileRows, Purpose};
use crate::input::InputFile;

const CELLS_PER_BATCH: usize = 1 << 20;
const MAX_CELLS_PER_JOB: usize = 16 << 20;

pub(super) fn read(reader: &mut FileReader, input: &InputFile) -> Result<()> {
    let file = Arc::new(ParquetFile::open(input, reader.purpose)?);
    let mut first_row = 1;
    let is_sample = matches!(reader.purpose, Purpose::Sample);
    if is_sample || file.metadata.metadata().file_metadata().num_rows() == 0 {
        let no_rows = file.rows(RecordBatch::new_empty(Arc::clone(file.metadata.schema())), 1);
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
    wanted: ProjectionMask,
}

impl ParquetFile {
    fn open(input: &InputFile, purpose: &Purpose) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let stored = ArrowReaderMetadata::load(&input.open()?, options.clone());
        let stored = stored.map_err(|error| unreadable(input, error))?;
        // Views share the bytes of a dictionary's values instead of copying them for each row.
        let fields = stored.schema().fields().iter().map(|field| match field.data_type() {
            DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View)),
            _ => Arc::clone(field),
        });
        let options = options.with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let metadata = ArrowReaderMetadata::try_new(Arc::clone(stored.metadata()), options);
        let fields = stored.schema().fields().iter();
        let wanted = fields.positions(|field| purpose.reads(field.name()));
        Ok(Self {
            wanted: ProjectionMask::roots(stored.parquet_schema(), wanted),
            input: input.clone(),
            metadata: metadata.map_err(|error| unreadable(input, error))?,
        })
    }

    fn read_row_group(
        &self,
        index: usize,
        mut first_row: u64,
    ) -> Result<impl Iterator<Item = Result<FileRows>>> {
        let width = self.metadata.parquet_schema().num_columns().max(16);
        let batches = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.input.open()?,
            self.metadata.clone(),
        )
        .with_projection(self.wanted.clone())
        .with_row_groups(vec![index])
        .with_batch_size((CELLS_PER_BATCH / width).max(1))
        .build()
        .map_err(|error| unreadable(&self.input, error))?;
        Ok(batches.map(move |batch| {
            let rows = self.rows(batch.map_err(|error| unreadable(&self.input, error))?, first_row);
            first_row += rows.lines.len() as u64;
            Ok(rows)
        }))
    }

    fn rows(&self, batch: RecordBatch, first_row: u64) -> FileRows {
        let numbers = (first_row..first_row + batch.num_rows() as u64).collect();
        FileRows { typed: true, ..FileRows::new(Arc::clone(&self.input.name), batch, numbers) }
    }
}

fn unreadable(input: &InputFile, cause: impl std::fmt::Display) -> Error {
    error!(BadCopyFileFormat, "{}: cannot be read as Parquet: {cause}", input.name)
}
