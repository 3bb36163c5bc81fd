//! A column as dictionary-encoded Parquet pages, straight from its codes.
//!
//! The Parquet crate would hash every row's text again to rebuild the dictionary that the buffer
//! already has, and it run-length encodes only eight or more equal values, where visits give fewer.

use bytes::Bytes;
use datafusion::arrow::array::{Array, Int64Array, StringViewArray};
use datafusion::parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::types::ColumnDescPtr;
use skein_base::error::Result;
use skein_catalog::{Bound, Bounds};

use super::bounds;
use super::file::{MIN_COMPRESSED_BYTES, PAGE_ROWS, ZSTD_LEVEL};
use crate::columnar::{IntegerDictionary, NULL_CODE};

/// Pages are stored as they are unless compression leaves less of them than this. Random ids and
/// bit-packed codes hardly shrink, and would take longer to decompress than to decode.
const MAX_COMPRESSED_PERCENT: usize = 85;

/// The values of one segment's rows, in stored order.
pub(super) struct DictionaryColumn {
    /// The distinct values that these rows use, in order of first appearance and in Parquet's plain
    /// encoding.
    dictionary: Vec<u8>,
    distinct: usize,
    codes: Vec<u32>,
    pub(super) bounds: Option<Bounds>,
}

impl DictionaryColumn {
    pub(super) fn nulls(rows: usize) -> Self {
        let bounds = Some(bounds::all_null(rows));
        Self { dictionary: Vec::new(), distinct: 0, codes: vec![NULL_CODE; rows], bounds }
    }

    pub(super) fn of_texts(values: &StringViewArray, codes: &[u32], order: &[u32]) -> Self {
        let mut codes: Vec<u32> = order.iter().map(|row| codes[*row as usize]).collect();
        let (mut renumbered, mut distinct) = (vec![NULL_CODE; values.len()], Vec::new());
        for code in codes.iter_mut().filter(|code| **code != NULL_CODE) {
            let new = &mut renumbered[*code as usize];
            if *new == NULL_CODE {
                *new = distinct.len() as u32;
                distinct.push(values.value(*code as usize));
            }
            *code = *new;
        }
        let mut dictionary = Vec::with_capacity(distinct.iter().map(|text| text.len() + 4).sum());
        for text in &distinct {
            dictionary.extend((text.len() as u32).to_le_bytes());
            dictionary.extend(text.as_bytes());
        }
        let nulls = codes.iter().filter(|code| **code == NULL_CODE).count();
        let bounds = bounds::of_text(distinct.iter().copied(), nulls);
        Self { dictionary, distinct: distinct.len(), codes, bounds }
    }

    /// `None` if that would take more than about `max_bytes`, or the values hardly repeat.
    pub(super) fn of_integers(
        values: &Int64Array,
        physical: Type,
        max_bytes: usize,
    ) -> Option<Self> {
        let (width, present) =
            (if physical == Type::INT32 { 4 } else { 8 }, values.len() - values.null_count());
        let max_distinct = (present / 2).min(max_bytes / width);
        let IntegerDictionary { first_rows, codes } = IntegerDictionary::of(values, max_distinct)?;
        let distinct = first_rows.iter().map(|&row| values.value(row as usize));
        if first_rows.len() * width + present * code_width(first_rows.len()) as usize / 8
            > max_bytes
        {
            return None;
        }
        let range = distinct.clone().min().zip(distinct.clone().max());
        let range =
            range.map(|(least, greatest)| (Bound::Integer(least), Bound::Integer(greatest)));
        let bounds = Some(Bounds { range, nulls: values.null_count() as u64 });
        let dictionary =
            distinct.flat_map(|value| value.to_le_bytes().into_iter().take(width)).collect();
        Some(Self { dictionary, distinct: first_rows.len(), codes, bounds })
    }

    /// The column chunk, and its description for the footer.
    pub(super) fn encode(mut self, column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let mut plain = vec![std::mem::take(&mut self.dictionary)];
        let is_nullable = column.max_def_level() > 0;
        plain.extend(self.codes.chunks(PAGE_ROWS).map(|codes| self.data_page(codes, is_nullable)));
        let sizes: Vec<usize> = plain.iter().map(Vec::len).collect();
        let (compression, bodies) = match compressed(&plain)? {
            Some(pages) => (Compression::ZSTD(ZstdLevel::default()), pages),
            None => (Compression::UNCOMPRESSED, plain),
        };

        let mut sink = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let (mut rows, mut written) = (self.codes.chunks(PAGE_ROWS), Vec::new());
        for (body, size) in bodies.into_iter().zip(sizes) {
            let page = match (!written.is_empty()).then(|| rows.next()).flatten() {
                None => Page::DictionaryPage {
                    buf: body.into(),
                    num_values: self.distinct as u32,
                    encoding: Encoding::PLAIN,
                    is_sorted: false,
                },
                Some(codes) => Page::DataPage {
                    buf: body.into(),
                    num_values: codes.len() as u32,
                    encoding: Encoding::RLE_DICTIONARY,
                    def_level_encoding: Encoding::RLE,
                    rep_level_encoding: Encoding::RLE,
                    statistics: None,
                },
            };
            written.push(pages.write_page(CompressedPage::new(page, size))?);
        }

        let unpacked_bytes: usize = written.iter().map(|page| page.uncompressed_size).sum();
        let physical = column.physical_type();
        let chunk = Bytes::from(sink.into_inner()?);
        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression(compression)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(self.codes.len() as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(unpacked_bytes as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(written[0].bytes_written as i64);
        if let Some(bounds) = &self.bounds {
            metadata = metadata.set_statistics(statistics(bounds, physical));
        }
        let description = ColumnCloseResult {
            bytes_written: chunk.len() as u64,
            rows_written: self.codes.len() as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((chunk, description))
    }

    fn data_page(&self, codes: &[u32], nullable: bool) -> Vec<u8> {
        let mut page = Vec::new();
        if nullable {
            let present: Vec<u32> =
                codes.iter().map(|code| u32::from(*code != NULL_CODE)).collect();
            let mut levels = Vec::new();
            write_hybrid(&present, 1, &mut levels);
            page.extend((levels.len() as u32).to_le_bytes());
            page.append(&mut levels);
        }
        let codes: Vec<u32> = codes.iter().copied().filter(|code| *code != NULL_CODE).collect();
        let width = code_width(self.distinct);
        page.push(width as u8);
        write_hybrid(&codes, width, &mut page);
        page
    }
}

/// The pages compressed, if that is worth it.
fn compressed(pages: &[Vec<u8>]) -> Result<Option<Vec<Vec<u8>>>> {
    let bytes = |pages: &[Vec<u8>]| pages.iter().map(Vec::len).sum::<usize>();
    if bytes(pages) < MIN_COMPRESSED_BYTES {
        return Ok(None);
    }
    let mut zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
    zstd.include_checksum(true)?;
    let compressed = pages.iter().map(|page| zstd.compress(page)).collect::<Result<Vec<_>, _>>()?;
    Ok((bytes(&compressed) * 100 < bytes(pages) * MAX_COMPRESSED_PERCENT).then_some(compressed))
}

/// The bits of a code.
fn code_width(distinct: usize) -> u32 {
    distinct.next_power_of_two().ilog2().max(1)
}

fn statistics(bounds: &Bounds, physical: Type) -> Statistics {
    let nulls = Some(bounds.nulls);
    match (&bounds.range, physical) {
        (Some((Bound::Text(least), Bound::Text(greatest))), _) => {
            let [least, greatest] = [least, greatest].map(|text| Some(text.as_str().into()));
            Statistics::byte_array(least, greatest, None, nulls, false)
        }
        (&Some((Bound::Integer(least), Bound::Integer(greatest))), Type::INT32) => {
            Statistics::int32(Some(least as i32), Some(greatest as i32), None, nulls, false)
        }
        (&Some((Bound::Integer(least), Bound::Integer(greatest))), _) => {
            Statistics::int64(Some(least), Some(greatest), None, nulls, false)
        }
        _ => Statistics::byte_array(None, None, None, nulls, false),
    }
}

/// Writes Parquet's hybrid of run-length encoding and bit packing: wholly run-length encoded if
/// that is much shorter, and otherwise wholly packed.
fn write_hybrid(values: &[u32], width: u32, to: &mut Vec<u8>) {
    let value_bytes = width.div_ceil(8) as usize;
    let runs = 1 + values.iter().zip(values.iter().skip(1)).filter(|(a, b)| a != b).count();
    let packed_bytes = values.len().div_ceil(8) * width as usize;
    if runs * (1 + value_bytes) * 3 < packed_bytes * 2 {
        for run in values.chunk_by(PartialEq::eq) {
            write_varint(run.len() << 1, to);
            to.extend(&run[0].to_le_bytes()[..value_bytes]);
        }
    } else if !values.is_empty() {
        write_varint(values.len().div_ceil(8) << 1 | 1, to);
        let end = to.len() + packed_bytes;
        write_packed(values, width, to);
        to.resize(end, 0);
    }
}

/// Bit-packs values, lowest bit first, and pads with zeros to a whole word.
fn write_packed(values: &[u32], width: u32, to: &mut Vec<u8>) {
    let (mut word, mut filled) = (0u64, 0);
    for value in values {
        word |= u64::from(*value) << filled;
        filled += width;
        if filled >= 32 {
            to.extend((word as u32).to_le_bytes());
            (word, filled) = (word >> 32, filled - 32);
        }
    }
    to.extend(word.to_le_bytes());
}

fn write_varint(mut value: usize, to: &mut Vec<u8>) {
    while value >= 0x80 {
        to.push(value as u8 | 0x80);
        value >>= 7;
    }
    to.push(value as u8);
}
