//! A text column as Parquet pages, straight from its codes.
//!
//! The Parquet crate would hash every row's text again to rebuild the dictionary that the buffer
//! already has, and it run-length encodes only eight or more equal values, where visits give fewer.

use bytes::Bytes;
use datafusion::arrow::array::{Array, StringViewArray};
use datafusion::parquet::basic::{Compression, Encoding, ZstdLevel};
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::types::ColumnDescPtr;
use skein_base::error::Result;
use skein_catalog::{Bound, Bounds};

use super::bounds;
use super::codes::NULL_CODE;
use super::file::{PAGE_ROWS, ZSTD_LEVEL};

/// The texts of one segment's rows, in stored order.
pub(super) struct TextColumn<'a> {
    /// The distinct texts that these rows use, in order of first appearance.
    distinct: Vec<&'a str>,
    codes: Vec<u32>,
}

impl<'a> TextColumn<'a> {
    pub(super) fn nulls(rows: usize) -> Self {
        Self { distinct: Vec::new(), codes: vec![NULL_CODE; rows] }
    }

    pub(super) fn gather(values: &'a StringViewArray, codes: &[u32], order: &[u32]) -> Self {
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
        Self { distinct, codes }
    }

    pub(super) fn bounds(&self) -> Option<Bounds> {
        let nulls = self.codes.iter().filter(|code| **code == NULL_CODE).count();
        bounds::of_text(self.distinct.iter().copied(), nulls)
    }

    /// The column chunk, and its description for the footer.
    pub(super) fn encode(
        &self,
        column: ColumnDescPtr,
        bounds: Option<&Bounds>,
    ) -> Result<(Bytes, ColumnCloseResult)> {
        let mut sink = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let mut zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        zstd.include_checksum(true)?;

        let plain = self.dictionary_page();
        let (buf, num_values) = (zstd.compress(&plain)?.into(), self.distinct.len() as u32);
        let page =
            Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        let dictionary = pages.write_page(CompressedPage::new(page, plain.len()))?;

        let mut unpacked_bytes = dictionary.uncompressed_size;
        for codes in self.codes.chunks(PAGE_ROWS) {
            let plain = self.data_page(codes, column.max_def_level() > 0);
            let page = Page::DataPage {
                buf: zstd.compress(&plain)?.into(),
                num_values: codes.len() as u32,
                encoding: Encoding::RLE_DICTIONARY,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            unpacked_bytes +=
                pages.write_page(CompressedPage::new(page, plain.len()))?.uncompressed_size;
        }

        let chunk = Bytes::from(sink.into_inner()?);
        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(self.codes.len() as i64)
            .set_total_compressed_size(chunk.len() as i64)
            .set_total_uncompressed_size(unpacked_bytes as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(dictionary.bytes_written as i64);
        if let Some(bounds) = bounds {
            metadata = metadata.set_statistics(statistics(bounds));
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

    fn dictionary_page(&self) -> Vec<u8> {
        let mut page = Vec::with_capacity(self.distinct.iter().map(|text| text.len() + 4).sum());
        for text in &self.distinct {
            page.extend((text.len() as u32).to_le_bytes());
            page.extend(text.as_bytes());
        }
        page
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
        let width = self.distinct.len().next_power_of_two().ilog2().max(1);
        page.push(width as u8);
        write_hybrid(&codes, width, &mut page);
        page
    }
}

fn statistics(bounds: &Bounds) -> Statistics {
    let (least, greatest) = match &bounds.range {
        Some((Bound::Text(least), Bound::Text(greatest))) => {
            (Some(least.as_str().into()), Some(greatest.as_str().into()))
        }
        _ => (None, None),
    };
    Statistics::byte_array(least, greatest, None, Some(bounds.nulls), false)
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
