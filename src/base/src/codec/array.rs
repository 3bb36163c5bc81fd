//! The text of arrays, `{1,"a b",NULL}`, and of records, `(1,"a b",)`.

use crate::error::{Result, bail, error};

/// The elements of a one-dimensional array.
pub(crate) fn parse_array(text: &str) -> Result<Vec<Option<String>>> {
    let malformed = || error!(InvalidTextRepresentation, "malformed array literal: \"{text}\"");
    let inside = text.trim_ascii().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let mut rest = inside.ok_or_else(malformed)?.trim_ascii_start();
    let mut elements = Vec::new();
    if rest.starts_with('{') {
        bail!(FeatureNotSupported, "arrays of more than one dimension are not supported");
    }
    while !rest.is_empty() {
        if !elements.is_empty() {
            rest = rest.strip_prefix(',').ok_or_else(malformed)?.trim_ascii_start();
        }
        elements.push(read_element(&mut rest).ok_or_else(malformed)?);
        rest = rest.trim_ascii_start();
    }
    Ok(elements)
}

/// Reads one element, which is `Some(None)` for NULL. Returns `None` if it is malformed.
fn read_element(rest: &mut &str) -> Option<Option<String>> {
    let quoted = rest.starts_with('"');
    let mut chars = rest[usize::from(quoted)..].chars();
    let mut element = String::new();
    // Up to here the element was escaped, so it is neither trimmed nor read as NULL.
    let mut literal = 0;
    loop {
        *rest = chars.as_str();
        match chars.next() {
            Some('\\') => {
                element.push(chars.next()?);
                literal = element.len();
            }
            Some('"') if quoted => {
                *rest = chars.as_str();
                return Some(Some(element));
            }
            Some(',') | None if !quoted => break,
            Some('"' | '{' | '}') if !quoted => return None,
            other => element.push(other?),
        }
    }
    element.truncate(element.trim_ascii_end().len().max(literal));
    let is_null = literal == 0 && element.eq_ignore_ascii_case("null");
    (!element.is_empty()).then_some((!is_null).then_some(element))
}

/// Quotes the array element at the end of `out`, from `start`, if it needs it.
pub(super) fn quote_element(start: usize, out: &mut Vec<u8>) {
    if needs_quotes(&out[start..], b"{}") || out[start..].eq_ignore_ascii_case(b"null") {
        quote(start, |_| b'\\', out);
    }
}

/// Like [`quote_element`] for a field of a record, in which a quote or backslash is doubled.
pub(super) fn quote_field(start: usize, out: &mut Vec<u8>) {
    if needs_quotes(&out[start..], b"()") {
        quote(start, |byte| byte, out);
    }
}

fn needs_quotes(text: &[u8], brackets: &[u8]) -> bool {
    let special = |byte: &u8| b",\"\\ \t\n\r\x0b\x0c".contains(byte) || brackets.contains(byte);
    text.is_empty() || text.iter().any(special)
}

fn quote(start: usize, escape: impl Fn(u8) -> u8, out: &mut Vec<u8>) {
    let text = out.split_off(start);
    out.push(b'"');
    for byte in text {
        out.extend(matches!(byte, b'"' | b'\\').then(|| escape(byte)));
        out.push(byte);
    }
    out.push(b'"');
}
