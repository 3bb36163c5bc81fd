//! Decodes a dictionary-encoded column chunk straight into a [`Column`].
//!
//! The file already has what a column needs: distinct values and a code for each row. The Parquet
//! crate would write out every row's number, which would then have to be hashed again.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, Int32Array, Int64Array, StringViewBuilder, new_empty_array, new_null_array,
};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::parquet::basic::{Encoding, Type};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::ChunkReader;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use crate::columnar::{Code, Codes, Column};

/// `None` if the chunk has no dictionary of a type that is handled here, or outgrew it.
pub(super) fn decode(
    bytes: impl ChunkReader + 'static,
    chunk: &ColumnChunkMetaData,
    data_type: &DataType,
    rows: usize,
) -> Result<Option<Column>> {
    let is_handled = match (chunk.column_type(), data_type) {
        (Type::BYTE_ARRAY, DataType::Utf8View) => true,
        (Type::INT32 | Type::INT64, _) => data_type.is_primitive(),
        _ => false,
    };
    if !is_handled || chunk.dictionary_page_offset().is_none() {
        return Ok(None);
    }
    let mut pages = SerializedPageReader::new(Arc::new(bytes), chunk, rows, None)?;
    let Some(Page::DictionaryPage { buf, num_values, .. }) = pages.get_next_page()? else {
        return Ok(None);
    };
    let is_nullable = chunk.column_descr().max_def_level() > 0;
    let decoder = PageDecoder { pages, is_nullable, distinct: num_values, rows };
    // One more code than there are values, for NULL.
    let decoded = match num_values {
        ..0x100 => decoder.codes::<u8>()?,
        0x100..0x1_0000 => decoder.codes::<u16>()?,
        _ => decoder.codes::<u32>()?,
    };
    let Some((codes, has_nulls)) = decoded else { return Ok(None) };
    let values = match chunk.column_type() {
        Type::BYTE_ARRAY => texts(buf, num_values as usize, has_nulls)?,
        physical => {
            let null =
                if has_nulls { new_null_array(data_type, 1) } else { new_empty_array(data_type) };
            concat(&[&numbers(&buf, num_values as usize, physical, data_type)?, &null])?
        }
    };
    let codes = if values.len() == 1 { Codes::Same } else { codes };
    Ok(Some(Column { values, codes: Some(codes) }))
}

fn texts(page: Bytes, count: usize, has_nulls: bool) -> Result<ArrayRef> {
    let mut texts = StringViewBuilder::with_capacity(count + 1);
    let (block, mut start) = (texts.append_block(page.clone().into()), 0);
    for _ in 0..count {
        let length = page.get(start..).and_then(<[u8]>::first_chunk).ok_or_else(malformed)?;
        let length = u32::from_le_bytes(*length);
        texts.try_append_view(block, start as u32 + 4, length)?;
        start += 4 + length as usize;
    }
    if has_nulls {
        texts.append_null();
    }
    Ok(Arc::new(texts.finish()))
}

fn numbers(page: &[u8], count: usize, physical: Type, data_type: &DataType) -> Result<ArrayRef> {
    let stored: ArrayRef = if physical == Type::INT32 {
        let words = page.as_chunks().0.get(..count).ok_or_else(malformed)?;
        Arc::new(Int32Array::from_iter_values(words.iter().map(|word| i32::from_le_bytes(*word))))
    } else {
        let words = page.as_chunks().0.get(..count).ok_or_else(malformed)?;
        Arc::new(Int64Array::from_iter_values(words.iter().map(|word| i64::from_le_bytes(*word))))
    };
    if !matches!(data_type, DataType::Decimal128(..)) {
        return Ok(cast(&stored, data_type)?);
    }
    // A decimal is stored as a count of its smallest units, which a cast would scale.
    let units = Int64Array::from(cast(&stored, &DataType::Int64)?.to_data());
    Ok(Arc::new(units.unary::<_, Decimal128Type>(i128::from).with_data_type(data_type.clone())))
}

struct PageDecoder<R: ChunkReader> {
    pages: SerializedPageReader<R>,
    is_nullable: bool,
    /// How many values the dictionary has, which is also the code of NULL.
    distinct: u32,
    rows: usize,
}

impl<R: ChunkReader> PageDecoder<R> {
    /// Each row's code, and whether any is NULL.
    fn codes<C: Code>(mut self) -> Result<Option<(Codes, bool)>> {
        let (mut codes, mut has_nulls) = (Vec::with_capacity(self.rows + GROUP), false);
        let (mut levels, mut present) = (Vec::<u8>::new(), Vec::<C>::new());
        while let Some(page) = self.pages.get_next_page()? {
            let Page::DataPage { buf, num_values, encoding: Encoding::RLE_DICTIONARY, .. } = page
            else {
                return Ok(None);
            };
            let (mut page, rows) = (&buf[..], num_values as usize);
            if codes.len() + rows > self.rows {
                return Err(malformed());
            }
            let mut count = rows;
            if self.is_nullable {
                let (length, rest) = page.split_first_chunk().ok_or_else(malformed)?;
                let encoded;
                (encoded, page) = rest
                    .split_at_checked(u32::from_le_bytes(*length) as usize)
                    .ok_or_else(malformed)?;
                levels.clear();
                read_hybrid(encoded, 1, rows, &mut levels)?;
                count = levels.iter().map(|&level| u32::from(level)).sum::<u32>() as usize;
            }

            present.clear();
            let target = if count == rows { &mut codes } else { &mut present };
            let (start, (&width, packed)) = (target.len(), page.split_first().unwrap_or((&0, &[])));
            read_hybrid(packed, width.into(), count, target)?;
            if target[start..]
                .iter()
                .copied()
                .max()
                .is_some_and(|code| code.widen() >= self.distinct)
            {
                return Err(malformed());
            }
            if count < rows {
                has_nulls = true;
                present.push(C::narrow(self.distinct));
                let mut next = 0;
                codes.extend(levels.iter().map(|&level| {
                    let code = present[std::hint::select_unpredictable(level == 0, count, next)];
                    next += usize::from(level);
                    code
                }));
            }
        }
        if codes.len() < self.rows {
            return Err(malformed());
        }
        Ok(Some((C::wrap(codes.into()), has_nulls)))
    }
}

/// Values are bit-packed in groups of this many, which fill whole bytes.
const GROUP: usize = 8;

/// Appends `count` values from Parquet's hybrid of run-length encoding and bit packing.
fn read_hybrid<C: Code>(
    mut bytes: &[u8],
    width: usize,
    count: usize,
    to: &mut Vec<C>,
) -> Result<()> {
    let end = to.len() + count;
    while to.len() < end {
        let (header, missing) = (read_varint(&mut bytes)?, end - to.len());
        let length = header >> 1;
        if header & 1 == 0 {
            let value = bytes.split_off(..width.div_ceil(8)).ok_or_else(malformed)?;
            let value = value.iter().rev().fold(0_u32, |high, &byte| high << 8 | u32::from(byte));
            if width < 32 && value >> width > 0 {
                return Err(malformed());
            }
            to.resize(to.len() + length.min(missing), C::narrow(value));
            continue;
        }
        let groups = length.min(missing.div_ceil(GROUP));
        let packed = bytes.split_off(..groups * width).ok_or_else(malformed)?;
        let start = to.len();
        to.resize(start + groups * GROUP, C::narrow(0));
        macro_rules! unpack_by_width {
            ($($width:literal)+) => {
                match width {
                    0 => {}
                    $($width if $width <= 8 * size_of::<C>() => unpack::<C, $width>(packed, &mut to[start..]),)+
                    _ => return Err(malformed()),
                }
            };
        }
        unpack_by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24);
    }
    to.truncate(end);
    Ok(())
}

/// With the width a constant, each value is a load, a shift and a mask.
fn unpack<C: Code, const WIDTH: usize>(packed: &[u8], to: &mut [C]) {
    for (packed, values) in packed.as_chunks::<WIDTH>().0.iter().zip(to.as_chunks_mut::<GROUP>().0)
    {
        *values = std::array::from_fn(|at| {
            let (first, shift) = (at * WIDTH / 8, at * WIDTH % 8);
            let bytes = &packed[first..(first + 4).min(WIDTH)];
            let mut word = [0; 4];
            word[..bytes.len()].copy_from_slice(bytes);
            C::narrow(u32::from_le_bytes(word) >> shift & ((1 << WIDTH) - 1))
        });
    }
}

fn read_varint(bytes: &mut &[u8]) -> Result<usize> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = *bytes.split_off_first().ok_or_else(malformed)?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed())
}

fn malformed() -> ParquetError {
    ParquetError::General("a page is malformed".into())
}
