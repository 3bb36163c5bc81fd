//! The one spelling of a `jsonb` value. Equal values differ at most in their numbers' trailing zeros.

use std::borrow::Cow;

use serde_json::value::RawValue;

use super::string_pairs::{read_plain_pairs, write_plain_pairs};
use super::{json_elements, json_members, json_unquoted, parse_numeric};
use crate::error::{Error, Result, bail, error};
use crate::memory::check_size;

const MAX_DEPTH: usize = 128;

/// Normalizes a JSON text. Keys are sorted by length and then bytewise, the last of a repeated key
/// wins, and numbers keep every digit but lose their exponent.
pub fn canonical_json(text: &str) -> Result<String> {
    check_json_size(text)?;
    let mut out = String::with_capacity(text.len() + text.len() / 4);
    let mut pairs = Vec::with_capacity(16);
    match read_plain_pairs(text, &mut pairs) {
        true => write_plain_pairs(&mut pairs, &mut out),
        false => write_value(check_json(text)?.get(), 0, &mut out)?,
    }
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

fn write_value(text: &str, depth: usize, out: &mut String) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(StatementTooComplex, "JSON is nested more than {MAX_DEPTH} levels deep");
    }
    match text.bytes().next() {
        Some(b'{') => {
            let members =
                json_members(text).map(|(key, value)| Ok((json_unquoted(key)?, key, value)));
            let mut members = members.collect::<Result<Vec<_>>>()?;
            members.sort_by(|(a, ..), (b, ..)| (a.len(), a).cmp(&(b.len(), b)));
            out.push('{');
            for (index, repeats) in members.chunk_by(|a, b| a.0 == b.0).enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_string(repeats[0].1, out)?;
                out.push_str(": ");
                // A value that a later one replaces must be valid too.
                let start = out.len();
                for (.., value) in repeats {
                    out.truncate(start);
                    write_value(value, depth + 1, out)?;
                }
            }
            out.push('}');
        }
        Some(b'[') => {
            out.push('[');
            for (index, element) in json_elements(text).enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_value(element, depth + 1, out)?;
            }
            out.push(']');
        }
        Some(b'"') => write_string(text, out)?,
        Some(b'-' | b'0'..=b'9') if !is_plain_number(text) => {
            out.push_str(&parse_numeric(text)?.to_plain_string())
        }
        _ => out.push_str(text),
    }
    // An exponent of a few digits can expand to thousands of digits.
    check_size(out.len())
}

/// Whether a number is already spelled as `numeric` prints it. A negative zero is not.
fn is_plain_number(text: &str) -> bool {
    text.len() < 40
        && !text.starts_with("-0")
        && !text.bytes().any(|byte| matches!(byte, b'e' | b'E'))
}

fn write_string(quoted: &str, out: &mut String) -> Result<()> {
    match json_unquoted(quoted)? {
        Cow::Borrowed(_) => out.push_str(quoted),
        Cow::Owned(text) if text.contains('\0') => {
            bail!(UntranslatableCharacter, "\\u0000 cannot be converted to text")
        }
        Cow::Owned(text) => out.push_str(&serde_json::to_string(&text).map_err(invalid)?),
    }
    Ok(())
}
