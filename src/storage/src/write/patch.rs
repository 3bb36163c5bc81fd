//! A segment written again with some rows left out and some values exchanged.
//!
//! No row moves, so nothing is sorted and no key is compared. The work is done a column at a time:
//! one that has not changed is copied as the bytes that it is, and text keeps the file's own codes.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::schema::types::ColumnDescPtr;
use skein_base::error::{Result, bail};
use skein_catalog::{ColumnId, Segment, TableDef};

use super::buffer::{Buffer, Column};
use super::codes::NULL;
use super::file::{self, Chunk, File};

pub(super) struct Patch {
    /// For each of the segment's rows, whether it stays.
    pub(super) kept: BooleanBuffer,
    pub(super) updates: Vec<Update>,
}

/// New values for some columns of some rows.
pub(super) struct Update {
    pub(super) columns: Vec<ColumnId>,
    /// Each holds a value for each of the columns, and last the number of the row.
    pub(super) batches: Vec<RecordBatch>,
}

impl Patch {
    pub(super) fn apply(&self, def: &TableDef, segment: &Segment, bytes: Bytes) -> Result<File> {
        let old = Stored::open(bytes)?;
        let kept = UInt32Array::from_iter_values(self.kept.set_indices_u32());
        let is_absent = |position: usize| {
            let id = def.columns[position].id;
            old.place(id).is_none() && self.new_values(id).next().is_none()
        };
        file::assemble(def, kept.len(), is_absent, |position, field, leaf| {
            let id = def.columns[position].id;
            if self.new_values(id).next().is_some() {
                let (column, order) = self.updated(&old, id, field, &kept)?;
                return file::encode_column(&column, field, leaf, &order);
            }
            match old.chunk(id, leaf).filter(|_| kept.len() == self.kept.len()) {
                Some(chunk) => Ok((chunk, segment.bounds.get(&id).cloned())),
                None => file::encode_column(&old.column(id, field)?, field, leaf, &kept),
            }
        })
    }

    /// Runs of row numbers, each with the values that those rows get in one column.
    fn new_values(&self, id: ColumnId) -> impl Iterator<Item = (&UInt32Array, &ArrayRef)> {
        self.updates.iter().flat_map(move |Update { columns, batches }| {
            let place = columns.iter().position(|column| *column == id);
            batches.iter().filter_map(move |batch| {
                Some((batch.column(columns.len()).as_primitive(), batch.column(place?)))
            })
        })
    }

    /// A column's old values followed by its new ones, and which of them each kept row has.
    fn updated(
        &self,
        old: &Stored,
        id: ColumnId,
        field: &Field,
        kept: &UInt32Array,
    ) -> Result<(Column, UInt32Array)> {
        let (rows, new): (Vec<_>, Vec<_>) = self.new_values(id).unzip();
        let is_any_left = rows.iter().map(|rows| rows.len()).sum::<usize>() < kept.len();
        let (old, old_rows) = match is_any_left {
            true => (old.column(id, field)?, self.kept.len()),
            false => (Column::Null, 0),
        };
        let mut sources: Vec<u32> = (0..self.kept.len() as u32).collect();
        for (row, source) in rows.iter().flat_map(|rows| rows.values()).zip(old_rows as u32..) {
            sources[*row as usize] = source;
        }
        let order = kept.values().iter().map(|row| sources[*row as usize]);
        Ok((extended(old, old_rows, &new, field)?, UInt32Array::from_iter_values(order)))
    }
}

/// The `rows` of `old`, and then those of `new`.
fn extended(old: Column, rows: usize, new: &[&ArrayRef], field: &Field) -> Result<Column> {
    if *field.data_type() != DataType::Utf8View {
        let old = match old {
            Column::Other(values) => values,
            _ => new_null_array(field.data_type(), rows),
        };
        let parts: Vec<_> = [&old].into_iter().chain(new.iter().copied()).map(|a| &**a).collect();
        return Ok(Column::Other(concat(&parts)?));
    }
    let (distinct, mut codes): (ArrayRef, _) = match old {
        Column::Text { values, codes } => (Arc::new(values), codes.by_row().values().to_vec()),
        _ => (new_null_array(field.data_type(), 0), vec![NULL; rows]),
    };
    // Texts are numbered as they arrive, so the old ones keep their codes.
    let mut texts = Buffer::new(1);
    for part in [&distinct].into_iter().chain(new.iter().copied()) {
        texts.append(std::slice::from_ref(part), &(0..part.len() as u32).collect())?;
    }
    Ok(match texts.finish()?.pop() {
        Some(Column::Text { values, codes: all }) => {
            codes.extend(&all.by_row().values()[distinct.len()..]);
            Column::Text { values, codes: UInt32Array::from(codes).into() }
        }
        _ => Column::Null,
    })
}

/// The file that is being replaced.
struct Stored {
    bytes: Bytes,
    footer: ArrowReaderMetadata,
}

impl Stored {
    fn open(bytes: Bytes) -> Result<Self> {
        let plain = ArrowReaderMetadata::load(&bytes, ArrowReaderOptions::new())?;
        let coded = plain.schema().fields().iter().map(|field| match field.data_type() {
            DataType::Utf8 => Field::clone(field).with_data_type(DataType::Dictionary(
                Box::new(DataType::UInt32),
                Box::new(DataType::Utf8),
            )),
            _ => Field::clone(field),
        });
        let coded = Arc::new(Schema::new(coded.collect::<Vec<_>>()));
        let options = ArrowReaderOptions::new().with_schema(coded);
        Ok(Self { footer: ArrowReaderMetadata::try_new(plain.metadata().clone(), options)?, bytes })
    }

    fn place(&self, id: ColumnId) -> Option<usize> {
        let fields = self.footer.parquet_schema().root_schema().get_fields();
        fields.iter().position(|field| field.get_basic_info().id() == id.0 as i32)
    }

    /// The column as it is encoded, unless it has since been renamed or its `NOT NULL` changed.
    fn chunk(&self, id: ColumnId, leaf: &ColumnDescPtr) -> Option<Chunk> {
        let rows = self.footer.metadata().row_group(0);
        let metadata = rows.column(self.place(id)?).clone();
        (*metadata.column_descr() == **leaf).then(|| {
            let description = ColumnCloseResult {
                bytes_written: metadata.compressed_size() as u64,
                rows_written: rows.num_rows() as u64,
                metadata,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            Chunk::Encoded(self.bytes.clone(), description)
        })
    }

    fn column(&self, id: ColumnId, field: &Field) -> Result<Column> {
        let Some(place) = self.place(id) else { return Ok(Column::Null) };
        let rows = self.footer.metadata().row_group(0).num_rows() as usize;
        let (bytes, footer) = (self.bytes.clone(), self.footer.clone());
        let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, footer)
            .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), [place]))
            .with_batch_size(rows)
            .build()?;
        let Some(batch) = batches.next().transpose()?.filter(|all| all.num_rows() == rows) else {
            bail!(DataCorrupted, "a segment is missing rows of column \"{}\"", field.name());
        };
        let Some(text) = batch.column(0).as_dictionary_opt::<UInt32Type>() else {
            return Ok(Column::Other(cast(batch.column(0), field.data_type())?));
        };
        let values = cast(text.values(), &DataType::Utf8View)?.as_string_view().clone();
        let codes = match text.null_count() {
            0 => text.keys().clone(),
            _ => UInt32Array::from_iter_values(text.keys().iter().map(|code| code.unwrap_or(NULL))),
        };
        Ok(Column::Text { values, codes: codes.into() })
    }
}
