//! A segment written again with some rows left out and some values exchanged.
//!
//! No row moves, so nothing is sorted and no key is compared. The work is done a column at a time:
//! one that has not changed is copied as the bytes that it is, and text keeps the file's own codes.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Field, UInt32Type};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::schema::types::ColumnDescPtr;
use skein_base::error::Result;
use skein_catalog::{ColumnDef, ColumnId, Segment, TableDef};

use super::buffer::{Buffer, Column};
use super::codes::NULL;
use super::file::{self, Chunk, File};
use crate::scan::SegmentFile;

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
    pub(super) fn apply(
        &self,
        def: &TableDef,
        segment: &Segment,
        old: &SegmentFile,
    ) -> Result<File> {
        let kept = UInt32Array::from_iter_values(self.kept.set_indices_u32());
        let is_absent = |position: usize| {
            let id = def.columns[position].id;
            old.footer.chunk(id).is_none() && self.new_values(id).next().is_none()
        };
        file::assemble(def, kept.len(), is_absent, |position, field, leaf| {
            let (column, id) = (&def.columns[position], def.columns[position].id);
            if self.new_values(id).next().is_some() {
                let (values, order) = self.updated(old, column, field, &kept)?;
                return file::encode_column(&values, field, leaf, &order);
            }
            match encoded_chunk(old, id, leaf).filter(|_| kept.len() == self.kept.len()) {
                Some(chunk) => Ok((chunk, segment.bounds.get(&id).cloned())),
                None => file::encode_column(&decoded(old, column)?, field, leaf, &kept),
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
        old: &SegmentFile,
        column: &ColumnDef,
        field: &Field,
        kept: &UInt32Array,
    ) -> Result<(Column, UInt32Array)> {
        let (rows, new): (Vec<_>, Vec<_>) = self.new_values(column.id).unzip();
        let is_any_left = rows.iter().map(|rows| rows.len()).sum::<usize>() < kept.len();
        let (old, old_rows) = match is_any_left {
            true => (decoded(old, column)?, self.kept.len()),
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

/// A column of the old file as it is encoded, unless it has since been renamed or its `NOT NULL`
/// changed.
fn encoded_chunk(old: &SegmentFile, id: ColumnId, leaf: &ColumnDescPtr) -> Option<Chunk> {
    let metadata = old.footer.chunk(id).filter(|chunk| *chunk.column_descr() == **leaf)?.clone();
    let description = ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: old.rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Some(Chunk::Encoded(old.bytes.clone(), description))
}

/// A column of the old file, as a write buffer would hold it.
fn decoded(old: &SegmentFile, column: &ColumnDef) -> Result<Column> {
    let Some(values) = old.column(column)? else { return Ok(Column::Null) };
    let Some(text) = values.as_dictionary_opt::<UInt32Type>() else {
        return Ok(Column::Other(values));
    };
    let values = cast(text.values(), &DataType::Utf8View)?.as_string_view().clone();
    let codes = match text.null_count() {
        0 => text.keys().clone(),
        _ => UInt32Array::from_iter_values(text.keys().iter().map(|code| code.unwrap_or(NULL))),
    };
    Ok(Column::Text { values, codes: codes.into() })
}
