//! A segment written again with some rows left out and some values replaced.
//!
//! No row moves, so nothing is sorted and no key is compared. The work is done a column at a time:
//! one that has not changed is copied as the bytes that it is, and text keeps the file's own codes.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{cast, concat, interleave};
use datafusion::arrow::datatypes::{DataType, Field, UInt32Type};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::schema::types::ColumnDescPtr;
use roaring::RoaringBitmap;
use skein_base::error::Result;
use skein_catalog::{ColumnDef, ColumnId, Segment, TableDef};

use super::buffer::{BufferedColumn, WriteBuffer};
use super::file::{self, ColumnChunk, EncodedFile};
use crate::columnar::{NULL_CODE, Positions};
use crate::scan::SegmentFile;

pub(super) struct Patch {
    /// The rows that go, besides those that the segment has marked.
    pub(super) deleted: RoaringBitmap,
    pub(super) updates: Vec<ColumnUpdate>,
}

/// New values for some columns of some rows.
pub(super) struct ColumnUpdate {
    pub(super) columns: Vec<ColumnId>,
    /// Each batch holds the new values of `columns`, and last the rows' positions in the segment.
    pub(super) batches: Vec<RecordBatch>,
}

impl Patch {
    pub(super) fn apply(
        &self,
        def: &TableDef,
        segment: &Segment,
        old: &SegmentFile,
    ) -> Result<EncodedFile> {
        let mut kept = RoaringBitmap::new();
        kept.insert_range(0..old.rows as u32);
        let kept = UInt32Array::from_iter_values(kept - &self.deleted - segment.deleted.rows());
        let is_absent = |position: usize| {
            let id = def.columns[position].id;
            old.footer.chunk(id).is_none() && self.new_values(id).next().is_none()
        };
        file::assemble(def, kept.len(), is_absent, usize::MAX, |position, field, leaf| {
            let (column, id) = (&def.columns[position], def.columns[position].id);
            if self.new_values(id).next().is_some() {
                let (values, order) = self.updated(old, column, field, &kept)?;
                return file::encode_column(&values, field, leaf, &order);
            }
            match encoded_chunk(old, id, leaf).filter(|_| kept.len() == old.rows) {
                Some(chunk) => Ok((chunk, segment.bounds.get(&id).cloned())),
                None => file::encode_column(&decoded(old, column)?, field, leaf, &kept),
            }
        })
    }

    /// The rows that the patch updates, and those rows as they then are.
    pub(super) fn updated_rows(
        &self,
        def: &TableDef,
        old: &SegmentFile,
    ) -> Result<(RoaringBitmap, WriteBuffer)> {
        let batches = self.updates.iter().flat_map(|update| &update.batches);
        let positions = batches.filter_map(|batch| batch.columns().last());
        let rows: RoaringBitmap =
            positions.flat_map(|rows| rows.as_primitive::<UInt32Type>().values()).collect();
        let (listed, count) = (Positions::List(rows.iter().collect()), rows.len() as usize);
        let updated = |column: &ColumnDef| {
            let stored = old.rows(column, &listed)?;
            let (mut arrays, mut sources) =
                (vec![&*stored], Vec::from_iter((0..count).map(|at| (0, at))));
            for (positions, values) in self.new_values(column.id) {
                for (at, row) in positions.values().iter().enumerate() {
                    sources[rows.rank(*row) as usize - 1] = (arrays.len(), at);
                }
                arrays.push(values);
            }
            Ok(interleave(&arrays, &sources)?)
        };
        let columns = def.columns.iter().map(updated).collect::<Result<Vec<_>>>()?;
        let mut buffer = WriteBuffer::new(columns.len());
        buffer.append(&columns, &(0..count as u32).collect())?;
        Ok((rows, buffer))
    }

    /// The updates to one column: batches of row positions, each with those rows' new values.
    fn new_values(&self, id: ColumnId) -> impl Iterator<Item = (&UInt32Array, &ArrayRef)> {
        self.updates.iter().flat_map(move |ColumnUpdate { columns, batches }| {
            let position = columns.iter().position(|column| *column == id);
            batches.iter().filter_map(move |batch| {
                Some((batch.column(columns.len()).as_primitive(), batch.column(position?)))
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
    ) -> Result<(BufferedColumn, UInt32Array)> {
        let (rows, new): (Vec<_>, Vec<_>) = self.new_values(column.id).unzip();
        let is_any_left = rows.iter().map(|rows| rows.len()).sum::<usize>() < kept.len();
        let mut sources: Vec<u32> = (0..old.rows as u32).collect();
        let (old, old_rows) = match is_any_left {
            true => (decoded(old, column)?, old.rows),
            false => (BufferedColumn::Null, 0),
        };
        for (row, source) in rows.iter().flat_map(|rows| rows.values()).zip(old_rows as u32..) {
            sources[*row as usize] = source;
        }
        let order = kept.values().iter().map(|row| sources[*row as usize]);
        Ok((extended(old, old_rows, &new, field)?, UInt32Array::from_iter_values(order)))
    }
}

/// The `rows` of `old`, and then those of `new`.
fn extended(
    old: BufferedColumn,
    rows: usize,
    new: &[&ArrayRef],
    field: &Field,
) -> Result<BufferedColumn> {
    if *field.data_type() != DataType::Utf8View {
        let old = match old {
            BufferedColumn::Other(values) => values,
            _ => new_null_array(field.data_type(), rows),
        };
        let parts: Vec<_> = [&old].into_iter().chain(new.iter().copied()).map(|a| &**a).collect();
        return Ok(BufferedColumn::Other(concat(&parts)?));
    }
    let (distinct, mut codes): (ArrayRef, _) = match old {
        BufferedColumn::Text { values, codes } => {
            (Arc::new(values), codes.by_row().values().to_vec())
        }
        _ => (new_null_array(field.data_type(), 0), vec![NULL_CODE; rows]),
    };
    // Texts are numbered as they arrive, so the old ones keep their codes.
    let mut texts = WriteBuffer::new(1);
    for part in [&distinct].into_iter().chain(new.iter().copied()) {
        texts.append(std::slice::from_ref(part), &(0..part.len() as u32).collect())?;
    }
    Ok(match texts.finish()?.pop() {
        Some(BufferedColumn::Text { values, codes: all }) => {
            codes.extend(&all.by_row().values()[distinct.len()..]);
            BufferedColumn::Text { values, codes: UInt32Array::from(codes).into() }
        }
        _ => BufferedColumn::Null,
    })
}

/// A column of the old file as it is encoded, unless it has since been renamed or its `NOT NULL`
/// changed.
fn encoded_chunk(old: &SegmentFile, id: ColumnId, leaf: &ColumnDescPtr) -> Option<ColumnChunk> {
    let metadata = old.footer.chunk(id).filter(|chunk| *chunk.column_descr() == **leaf)?.clone();
    let description = ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: old.rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Some(ColumnChunk::Encoded(old.bytes.clone(), description))
}

/// A column of the old file, as a write buffer would hold it.
fn decoded(old: &SegmentFile, column: &ColumnDef) -> Result<BufferedColumn> {
    let Some(values) = old.column(column)? else { return Ok(BufferedColumn::Null) };
    let Some(text) = values.as_dictionary_opt::<UInt32Type>() else {
        return Ok(BufferedColumn::Other(values));
    };
    let values = cast(text.values(), &DataType::Utf8View)?.as_string_view().clone();
    let codes = match text.null_count() {
        0 => text.keys().clone(),
        _ => {
            UInt32Array::from_iter_values(text.keys().iter().map(|code| code.unwrap_or(NULL_CODE)))
        }
    };
    Ok(BufferedColumn::Text { values, codes: codes.into() })
}
