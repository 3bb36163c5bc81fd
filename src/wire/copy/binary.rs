//! The framing of a binary `COPY`.

use crate::error::{Result, bail};
use crate::wire::request::Body;

/// The signature, no flags and no extension.
pub(super) const OPENING: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const CLOSING: &[u8] = b"\xff\xff";

/// The signature, and the half of the flags that no reader may ignore.
const FIXED: usize = 13;

/// The length of the header, once all of it is there.
pub(super) fn header_length(data: &[u8]) -> Result<Option<usize>> {
    if !OPENING.starts_with(&data[..data.len().min(FIXED)]) {
        bail!(BadCopyFileFormat, "COPY file signature not recognized");
    }
    let mut rest = Body(data.get(FIXED + 2..).unwrap_or_default());
    Ok(rest.value().is_ok().then(|| data.len() - rest.0.len()))
}

/// The length of the first row, or of the closing mark, once all of it is there.
pub(super) fn row_length(data: &[u8], columns: usize) -> Result<Option<usize>> {
    let mut rest = Body(data);
    match rest.u16() {
        Err(_) => Ok(None),
        Ok(u16::MAX) => Ok(Some(CLOSING.len())),
        Ok(count) if usize::from(count) == columns => {
            Ok((0..count).all(|_| rest.value().is_ok()).then(|| data.len() - rest.0.len()))
        }
        Ok(count) => bail!(BadCopyFileFormat, "row field count is {count}, expected {columns}"),
    }
}
