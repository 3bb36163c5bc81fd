//! Checksums of a segment's parts, since a query reads only some of them.
//!
//! The log holds the footer's checksum, and the footer holds each column's. So no byte is decoded
//! before it has been verified.

use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::FOOTER_SIZE;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, FooterTail, KeyValue, ParquetMetaData, RowGroupMetaData,
};
use itertools::Itertools;

const KEY: &str = "skein.crc32";

/// The footer's entry for the columns that have been written to `file`.
pub(crate) fn of_columns(file: &[u8], columns: &RowGroupMetaData) -> KeyValue {
    let checksum = |column: &ColumnChunkMetaData| {
        let (start, length) = column.byte_range();
        crc32fast::hash(&file[start as usize..][..length as usize])
    };
    KeyValue::new(KEY.into(), columns.columns().iter().map(checksum).join(","))
}

/// The checksums that [`of_columns`] made.
pub(super) fn listed(footer: &ParquetMetaData) -> Vec<u32> {
    let mut entries = footer.file_metadata().key_value_metadata().into_iter().flatten();
    let list = entries.find(|entry| entry.key == KEY).and_then(|entry| entry.value.as_deref());
    list.into_iter().flat_map(|list| list.split(',')).map_while(|sum| sum.parse().ok()).collect()
}

pub(crate) fn of_footer(file: &[u8]) -> Result<u32> {
    footer(file).map(crc32fast::hash)
}

/// How many bytes the footer takes up, in a file that has this `end`.
pub(super) fn footer_length(end: &[u8]) -> Result<usize> {
    let tail = FooterTail::try_new(end.last_chunk().ok_or_else(truncated)?)?;
    Ok(tail.metadata_length() + FOOTER_SIZE)
}

/// The Parquet metadata in a file's `end`.
pub(super) fn footer(end: &[u8]) -> Result<&[u8]> {
    let start = end.len().checked_sub(footer_length(end)?).ok_or_else(truncated)?;
    Ok(&end[start..end.len() - FOOTER_SIZE])
}

pub(super) fn verify(bytes: &[u8], checksum: Option<u32>) -> Result<()> {
    match checksum.is_none_or(|checksum| checksum == crc32fast::hash(bytes)) {
        true => Ok(()),
        false => Err(ParquetError::General("a checksum does not match".into())),
    }
}

fn truncated() -> ParquetError {
    ParquetError::General("its footer is cut short".into())
}
