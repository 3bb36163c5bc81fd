//! The one spelling of a `jsonb` value. Equal values differ at most in their numbers' trailing zeros.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::parse_numeric;
use crate::error::{Error, Result, bail, error};
use crate::memory::check_size;

const MAX_DEPTH: usize = 128;

/// Normalizes a JSON text. Keys are sorted by length and then bytewise, the last of a repeated key
/// wins, and numbers keep every digit but lose their exponent.
pub fn canonical_json(text: &str) -> Result<String> {
    check_json_size(text)?;
    let mut out = String::with_capacity(text.len() + text.len() / 4);
    write_value(check_json(text)?, 0, &mut out)?;
    Ok(out)
}

/// Refuses to parse a JSON text whose elements, at 16 bytes or more each, would not fit in memory.
pub fn check_json_size(text: &str) -> Result<()> {
    let by_commas = |_| check_size(32 * memchr::memchr_iter(b',', text.as_bytes()).count());
    check_size(16 * text.len()).or_else(by_commas)
}

pub(super) fn check_json(text: &str) -> Result<&RawValue> {
    serde_json::from_str(text).map_err(invalid)
}

fn invalid(cause: serde_json::Error) -> Error {
    error!(InvalidTextRepresentation, "invalid input syntax for type json: {cause}")
}

fn write_value(value: &RawValue, depth: usize, out: &mut String) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(StatementTooComplex, "JSON is nested more than {MAX_DEPTH} levels deep");
    }
    let text = value.get();
    match text.bytes().next() {
        Some(b'{') => {
            let members: BTreeMap<String, &RawValue> =
                serde_json::from_str(text).map_err(invalid)?;
            let mut members = Vec::from_iter(members);
            members.sort_by_key(|(key, _)| key.len());
            out.push('{');
            for (index, (key, value)) in members.into_iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_string(&key, out)?;
                out.push_str(": ");
                write_value(value, depth + 1, out)?;
            }
            out.push('}');
        }
        Some(b'[') => {
            let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            out.push('[');
            for (index, element) in elements.into_iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_value(element, depth + 1, out)?;
            }
            out.push(']');
        }
        Some(b'"') if text.contains('\\') => {
            write_string(&serde_json::from_str::<String>(text).map_err(invalid)?, out)?;
        }
        Some(b'-' | b'0'..=b'9') => out.push_str(&parse_numeric(text)?.to_plain_string()),
        _ => out.push_str(text),
    }
    // An exponent of a few digits can expand to thousands of digits.
    check_size(out.len())
}

fn write_string(text: &str, out: &mut String) -> Result<()> {
    if text.contains('\0') {
        bail!(UntranslatableCharacter, "\\u0000 cannot be converted to text");
    }
    out.push_str(&serde_json::to_string(text).map_err(invalid)?);
    Ok(())
}
