//! The backslash escapes that Apache and nginx write into a log's fields.

use std::borrow::Cow;

/// The length of `\xhh`.
const HEX_ESCAPE_LEN: usize = 4;

pub(super) fn unescape(field: &[u8]) -> Cow<'_, [u8]> {
    if !field.contains(&b'\\') {
        return field.into();
    }
    let (mut rest, mut plain) = (field, Vec::with_capacity(field.len()));
    loop {
        let (byte, length) = match rest {
            [] => return plain.into(),
            _ if hex_byte(rest).is_some() => {
                rest = unescape_hex(rest, &mut plain);
                continue;
            }
            [b'\\', byte @ (b'"' | b'\\'), ..] => (*byte, 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [byte, ..] => (*byte, 1),
        };
        plain.push(byte);
        rest = &rest[length..];
    }
}

/// NUL is left escaped, since text cannot hold it.
fn hex_byte(text: &[u8]) -> Option<u8> {
    let mut byte = [0];
    hex::decode_to_slice(text.strip_prefix(b"\\x")?.get(..2)?, &mut byte).ok()?;
    Some(byte[0]).filter(|byte| *byte != 0)
}

/// Decodes the escapes that spell UTF-8, keeps the others as written, and returns what follows.
fn unescape_hex<'a>(mut text: &'a [u8], plain: &mut Vec<u8>) -> &'a [u8] {
    let bytes: Vec<u8> = text.chunks(HEX_ESCAPE_LEN).map_while(hex_byte).collect();
    for chunk in bytes.utf8_chunks() {
        plain.extend(chunk.valid().as_bytes());
        let written;
        (written, text) = text[chunk.valid().len() * HEX_ESCAPE_LEN..]
            .split_at(chunk.invalid().len() * HEX_ESCAPE_LEN);
        plain.extend(written);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_that_spell_no_text_stay() {
        assert_eq!(
            unescape(br"caf\xC3\xa9 \xe4\xe5\x22 \x00 \q \x4"),
            r#"café \xe4\xe5" \x00 \q \x4"#.as_bytes()
        );
    }
}
