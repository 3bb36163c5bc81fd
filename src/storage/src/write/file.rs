//! Sorted rows as a Parquet file of one row group, its columns encoded side by side.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves,
};
use datafusion::parquet::arrow::{ArrowSchemaConverter, PARQUET_FIELD_ID_META_KEY};
use datafusion::parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterProperties, WriterPropertiesBuilder,
};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::types::ColumnDescPtr;
use rayon::prelude::*;
use skein_base::codec::{self, Zone};
use skein_base::error::{Result, error};
use skein_base::types;
use skein_catalog::{Bounds, ColumnDef, ColumnId, TableDef};

use super::buffer::BufferedColumn;
use super::dictionary_pages::DictionaryColumn;
use super::table_files::Placement;
use super::{bounds, columns_per_thread, load_ids, row_versions};
use crate::scan::checksums;

pub(super) const PAGE_ROWS: usize = 1 << 17;
pub(super) const ZSTD_LEVEL: i32 = 3;

/// Setting up a compressor costs more than it can save on fewer bytes than this.
pub(super) const MIN_COMPRESSED_BYTES: usize = 256;

/// How many rows of a column are encoded on trial. A column with fewer is quick to read anyway.
const SAMPLE_ROWS: usize = 1 << 13;

/// A column past this many that plays no part in keys or order gets no bounds in the log, and is
/// left out of a file where it is all NULL: a feed has a thousand columns, most of them empty.
const MAX_TRACKED_COLUMNS: usize = 64;

pub(super) struct EncodedFile {
    pub(super) bytes: Bytes,
    pub(super) rows: usize,
    pub(super) text_bytes: u64,
    pub(super) bounds: BTreeMap<ColumnId, Bounds>,
}

pub(super) enum ColumnChunk {
    Encoded(Bytes, ColumnCloseResult),
    Other(ArrowColumnChunk),
}

/// Encodes the rows of `columns` that `order` lists.
pub(super) fn encode(
    def: &TableDef,
    columns: &[BufferedColumn],
    order: &UInt32Array,
    placement: Placement,
) -> Result<EncodedFile> {
    let is_absent = |position: usize| matches!(columns[position], BufferedColumn::Null);
    // No other program reads an inline file, so it needs only one column, to have rows.
    let empty_columns = if placement == Placement::Inline { 1 } else { usize::MAX };
    assemble(def, order.len(), is_absent, empty_columns, |position, field, leaf| {
        encode_column(&columns[position], field, leaf, order)
    })
}

/// A file of the chunks that `chunk` makes for the columns at each position. Past the first
/// `empty_columns`, any that `is_absent` is left out.
pub(super) fn assemble(
    def: &TableDef,
    rows: usize,
    is_absent: impl Fn(usize) -> bool,
    empty_columns: usize,
    chunk: impl Fn(usize, &Field, &ColumnDescPtr) -> Result<(ColumnChunk, Option<Bounds>)> + Sync,
) -> Result<EncodedFile> {
    let is_tracked = |position: usize| {
        let special = [&def.primary_key, &def.order_by, def.partition_by.as_slice()];
        match def.columns[position].id {
            load_ids::COLUMN_ID | row_versions::COLUMN_ID => !is_absent(position),
            id => {
                position < MAX_TRACKED_COLUMNS
                    || special.iter().any(|ids| ids.contains(&id))
                    || def.indexes.iter().any(|index| index.columns().contains(&id))
            }
        }
    };
    let present: Vec<usize> = (0..def.columns.len())
        .filter(|&position| {
            !is_absent(position) || position < empty_columns && is_tracked(position)
        })
        .collect();
    let fields: Vec<Field> =
        present.iter().map(|&position| field(&def.columns[position])).collect();
    let schema = ArrowSchemaConverter::new()
        .convert(&Schema::new(Vec::from_iter(fields.iter().map(stored))))?;

    let chunks: Vec<_> = (present.par_iter().zip(&fields).zip(schema.columns()))
        .with_min_len(columns_per_thread(rows))
        .map(|((&position, field), leaf)| chunk(position, field, leaf))
        .collect::<Result<_>>()?;

    let properties = Arc::new(properties()?.build());
    let mut file = SerializedFileWriter::new(Vec::new(), schema.root_schema_ptr(), properties)?;
    let mut row_group = file.next_row_group()?;
    let mut bounds = BTreeMap::new();
    for (position, (chunk, extent)) in present.into_iter().zip(chunks) {
        match chunk {
            ColumnChunk::Encoded(bytes, description) => {
                row_group.append_column(&bytes, description)?
            }
            ColumnChunk::Other(chunk) => chunk.append_to_row_group(&mut row_group)?,
        }
        bounds
            .extend(extent.filter(|_| is_tracked(position)).map(|b| (def.columns[position].id, b)));
    }
    let row_group = row_group.close()?;
    file.flush()?;
    file.append_key_value_metadata(checksums::of_columns(file.inner(), &row_group));
    let texts = row_group.columns().iter().filter(|chunk| chunk.column_type() == Type::BYTE_ARRAY);
    let text_bytes = texts.map(|chunk| chunk.uncompressed_size() as u64).max().unwrap_or(0);
    Ok(EncodedFile { bytes: file.into_inner()?.into(), rows, text_bytes, bounds })
}

fn field(column: &ColumnDef) -> Field {
    let id = (PARQUET_FIELD_ID_META_KEY.into(), column.id.0.to_string());
    types::field(column).with_metadata(HashMap::from([id]))
}

/// A field as the file has it. An unconstrained `numeric` or an interval is text there, which every reader can open.
fn stored(field: &Field) -> Field {
    match field.data_type() {
        values if types::stored_as_text(values).is_some() => {
            field.clone().with_data_type(types::with_element_type(values, &DataType::Utf8View))
        }
        _ => field.clone(),
    }
}

pub(super) fn encode_column(
    column: &BufferedColumn,
    field: &Field,
    leaf: &ColumnDescPtr,
    order: &UInt32Array,
) -> Result<(ColumnChunk, Option<Bounds>)> {
    let coded = |column: DictionaryColumn| {
        let bounds = column.bounds.clone();
        let (bytes, description) = column.encode(leaf.clone())?;
        Ok((ColumnChunk::Encoded(bytes, description), bounds))
    };
    let mut values = match column {
        BufferedColumn::Text { values, codes } => {
            return coded(DictionaryColumn::of_texts(
                values,
                codes.by_row().values(),
                order.values(),
            ));
        }
        BufferedColumn::Null if *field.data_type() == DataType::Utf8View => {
            return coded(DictionaryColumn::nulls(order.len()));
        }
        BufferedColumn::Null => new_null_array(field.data_type(), order.len()),
        BufferedColumn::Other(values) => take(values, order, None)?,
    };
    let mut properties = properties()?;
    if let Some(ty) = types::stored_as_text(values.data_type()) {
        values = types::map_elements(&values, |elements| {
            Ok(Arc::new(codec::to_text(elements, ty, Zone::UTC)?))
        })?;
    } else if bounds::is_integral(values.data_type()) {
        if let Some(column) = as_dictionary(field, leaf, &values)? {
            return coded(column);
        }
        properties = by_deltas()?;
    } else if values.data_type().is_floating() {
        properties = for_floats(field, &values)?;
    }
    if values.data_type().primitive_width().is_some_and(|w| w * values.len() < MIN_COMPRESSED_BYTES)
    {
        properties =
            properties.set_compression(Compression::UNCOMPRESSED).set_dictionary_enabled(false);
    }
    Ok((
        ColumnChunk::Other(chunk(&stored(field), &values, properties)?),
        bounds::of_values(&values)?,
    ))
}

/// Integers as a dictionary, which is several times quicker to read, unless their deltas are much
/// smaller. Those suit counters and regular times, and are judged by a sample.
fn as_dictionary(
    field: &Field,
    leaf: &ColumnDescPtr,
    values: &ArrayRef,
) -> Result<Option<DictionaryColumn>> {
    let has_values = values.len() >= SAMPLE_ROWS && values.null_count() < values.len();
    let Some(integers) = bounds::as_integers(values)?.filter(|_| has_values) else {
        return Ok(None);
    };
    let sample = values.slice((values.len() - SAMPLE_ROWS) / 2, SAMPLE_ROWS);
    let sample_bytes = chunk(field, &sample, by_deltas()?)?.close().bytes_written as usize;
    let delta_bytes = sample_bytes * values.len() / SAMPLE_ROWS;
    Ok(DictionaryColumn::of_integers(&integers, leaf.physical_type(), delta_bytes * 3 / 2))
}

/// The encoding that makes the least of some samples. Splitting the bytes suits counters and gauges,
/// whose high bytes hardly change, and a dictionary suits prices.
fn for_floats(field: &Field, values: &ArrayRef) -> Result<WriterPropertiesBuilder> {
    const PIECES: usize = 16;
    let plain = properties()?.set_dictionary_enabled(false);
    if values.len() < 4 * SAMPLE_ROWS {
        return Ok(plain);
    }
    let piece = |at| values.slice(at * (values.len() / PIECES), SAMPLE_ROWS / PIECES);
    let pieces: Vec<_> = (0..PIECES).map(piece).collect();
    let sample = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let split = plain.clone().set_encoding(Encoding::BYTE_STREAM_SPLIT);
    let mut best = (u64::MAX, plain.clone());
    for candidate in [properties()?, plain, split] {
        let bytes = chunk(field, &sample, candidate.clone())?.close().bytes_written;
        if bytes < best.0 {
            best = (bytes, candidate);
        }
    }
    Ok(best.1)
}

fn by_deltas() -> Result<WriterPropertiesBuilder> {
    Ok(properties()?.set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BINARY_PACKED))
}

/// One column's chunk. The Parquet crate fixes encodings for a whole file, so each column gets a
/// file of its own.
fn chunk(
    field: &Field,
    values: &ArrayRef,
    properties: WriterPropertiesBuilder,
) -> Result<ArrowColumnChunk> {
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
    let sink = SerializedFileWriter::new(std::io::sink(), root, properties.build().into())?;
    let mut writers = ArrowRowGroupWriterFactory::new(&sink, schema).create_column_writers(0)?;
    let mut writer = writers.pop().ok_or_else(|| error!(InternalError, "{field} has no leaf"))?;
    for start in (0..values.len()).step_by(PAGE_ROWS) {
        let page = values.slice(start, PAGE_ROWS.min(values.len() - start));
        compute_leaves(field, &page)?.iter().try_for_each(|leaf| writer.write(leaf))?;
    }
    Ok(writer.close()?)
}

fn properties() -> Result<WriterPropertiesBuilder> {
    Ok(WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_write_batch_size(8192)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true))
}
