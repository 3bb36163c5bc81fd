//! Character strings, `bytea` and `uuid`.

use uuid::Uuid;

use super::invalid_text;
use crate::error::{Result, bail, error};
use crate::types::PgType;

/// Bytes from a client as text. Like PostgreSQL's, our text holds no NUL.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    let bad = match str::from_utf8(bytes) {
        Ok(text) if memchr::memchr(0, bytes).is_none() => return Ok(text),
        Ok(_) => 0,
        Err(cause) => bytes[cause.valid_up_to()],
    };
    bail!(CharacterNotInRepertoire, "invalid byte sequence for encoding \"UTF8\": {bad:#04x}")
}

/// Checks a text against its type's length, beyond which only spaces may be cut off.
pub(super) fn fit_length(text: &str, ty: PgType) -> Result<&str> {
    let (text, limit) = match ty {
        PgType::Varchar(Some(limit)) => (text, limit),
        PgType::Bpchar(Some(limit)) => (text.trim_end_matches(' '), limit),
        _ => return Ok(text),
    };
    match text.char_indices().nth(limit as usize) {
        None => Ok(text),
        Some((end, _)) if text[end..].bytes().all(|byte| byte == b' ') => Ok(&text[..end]),
        Some(_) => bail!(StringDataRightTruncation, "value too long for type {ty}"),
    }
}

/// Reads the one-byte `"char"`. A byte outside ASCII is written as a backslash and octal digits.
pub(super) fn parse_char(text: &str) -> String {
    let octal = text.strip_prefix('\\').filter(|digits| digits.len() == 3);
    match octal.and_then(|digits| u8::from_str_radix(digits, 8).ok()).or(text.bytes().next()) {
        None | Some(0) => String::new(),
        Some(byte) if byte.is_ascii() => char::from(byte).into(),
        Some(byte) => format!("\\{byte:o}"),
    }
}

/// Reads `\x00ff`, or the older form in which a backslash begins three octal digits.
pub fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        let digits: String = digits.split_ascii_whitespace().collect();
        return hex::decode(digits)
            .map_err(|cause| error!(InvalidParameterValue, "invalid hexadecimal data: {cause}"));
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [b'\\', ..] => return Err(invalid_text(PgType::Bytea, text)),
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
    }
}

pub(super) fn write_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"\\x");
    out.extend_from_slice(hex::encode(bytes).as_bytes());
}

pub(super) fn parse_uuid(text: &str) -> Result<Uuid> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    Uuid::try_parse(&bare.replace('-', "")).map_err(|_| invalid_text(PgType::Uuid, text))
}
