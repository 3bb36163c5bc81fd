//! The framing of a binary `COPY`.

use crate::codec::ColumnWriter;
use crate::error::{Result, bail};

/// The file header: the signature, no flags and no extension.
pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = b"\xff\xff";

/// The length of the signature and of the half of the flags that no reader may ignore.
const FIXED_PREFIX_BYTES: usize = 13;

/// The length of the header, once all of it is there.
pub(super) fn header_length(data: &[u8]) -> Result<Option<usize>> {
    if !HEADER.starts_with(&data[..data.len().min(FIXED_PREFIX_BYTES)]) {
        bail!(BadCopyFileFormat, "COPY file signature not recognized");
    }
    let mut rest = data.get(FIXED_PREFIX_BYTES + 2..).unwrap_or_default();
    Ok(next_value(&mut rest).map(|_| data.len() - rest.len()))
}

/// The length of the first row, or of the trailer, once all of it is there.
pub(super) fn row_length(data: &[u8], columns: usize) -> Result<Option<usize>> {
    let Some((count, mut rest)) = data.split_first_chunk() else { return Ok(None) };
    match u16::from_be_bytes(*count) {
        u16::MAX => Ok(Some(TRAILER.len())),
        count if usize::from(count) == columns => {
            let is_whole = (0..count).all(|_| next_value(&mut rest).is_some());
            Ok(is_whole.then(|| data.len() - rest.len()))
        }
        count => bail!(BadCopyFileFormat, "row field count is {count}, expected {columns}"),
    }
}

/// The values of a whole row, with `None` for NULL.
pub(super) fn values(row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    let mut rest = &row[size_of::<u16>()..];
    std::iter::from_fn(move || next_value(&mut rest))
}

/// Takes one length-prefixed value off `rest`, or returns `None` if it is incomplete.
fn next_value<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length;
    (length, *rest) = rest.split_first_chunk()?;
    match u32::from_be_bytes(*length) {
        u32::MAX => Some(None),
        length => rest.split_off(..length as usize).map(Some),
    }
}

/// Appends a row in binary `COPY` framing, which the wire protocol's data rows share.
pub fn put_row(out: &mut Vec<u8>, columns: &[ColumnWriter], row: usize) {
    out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
    for column in columns {
        column.write_field(row, out);
    }
}
