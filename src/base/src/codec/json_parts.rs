//! The members and elements of a JSON text that is known to be valid, as substrings of it.
//!
//! Values are validated once, when they enter a table or a query. Finding a part then needs only to
//! know where strings and brackets end, and allocates nothing.

use std::borrow::Cow;

use crate::error::{Result, error};

/// An object's members in their order, repeated keys included. Each key still has its quotes.
pub fn json_members(object: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = json_elements(object);
    std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
}

/// An array's elements, or an object's keys and values in turn.
pub fn json_elements(container: &str) -> impl Iterator<Item = &str> {
    let bytes = container.as_bytes();
    let mut position = bytes.iter().take_while(|byte| byte.is_ascii_whitespace()).count() + 1;
    std::iter::from_fn(move || {
        while matches!(bytes.get(position)?, b',' | b':' | ..=b' ') {
            position += 1;
        }
        let start = position;
        position = end_of_value(bytes, start);
        container.get(start..position).filter(|value| !value.is_empty())
    })
}

/// A string's content, or any other value's text.
#[inline]
pub fn json_unquoted(json: &str) -> Result<Cow<'_, str>> {
    match json.trim_ascii().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(content) if content.bytes().any(|byte| byte == b'\\') => {
            serde_json::from_str::<String>(json).map(Cow::Owned).map_err(|cause| {
                error!(InvalidTextRepresentation, "invalid input syntax for type json: {cause}")
            })
        }
        content => Ok(content.unwrap_or(json).into()),
    }
}

#[inline]
fn end_of_value(json: &[u8], start: usize) -> usize {
    let (mut position, mut depth) = (start, 0);
    if json[start] == b'"' {
        return end_of_string(json, start);
    }
    while let Some(byte) = json.get(position) {
        match byte {
            b'"' => position = end_of_string(json, position) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth > 0 => depth -= 1,
            b',' | b'}' | b']' | ..=b' ' if depth == 0 => break,
            _ => {}
        }
        position += 1;
    }
    position
}

/// The position after the string that begins at `start`.
#[inline]
pub(super) fn end_of_string(json: &[u8], start: usize) -> usize {
    let mut position = start + 1;
    while let Some(&byte) = json.get(position) {
        position += if byte == b'\\' { 2 } else { 1 };
        if byte == b'"' {
            return position;
        }
    }
    json.len()
}
