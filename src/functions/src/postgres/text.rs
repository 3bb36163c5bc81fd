//! Functions of text and bytes. Positions count characters, from 1.

use std::borrow::Cow;
use std::num::{IntErrorKind, ParseIntError};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use datafusion::arrow::array::{Array, ArrayRef, StringViewArray};
use itertools::Itertools;
use md5::{Digest, Md5};
use ring::digest::{SHA256, SHA384, SHA512, digest};
use skein_base::codec;

use super::kernel::prelude::*;
use super::pattern::class::{is_word, lower, upper};

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "||"(a: Text, b: Text) -> Text = [a, b].concat();
    "length"(text: Text) -> Int4 = text.chars().count() as i32;
    "octet_length"(text: Text) -> Int4 = text.len() as i32;
    "bit_length"(text: Text) -> Int4 = 8 * text.len() as i64 as i32;
    "lower"(text: Text) -> Text = text.chars().map(lower).collect::<String>();
    "upper"(text: Text) -> Text = text.chars().map(upper).collect::<String>();
    "initcap"(text: Text) -> Text = initcap(text);
    "reverse"(text: Text) -> Text = text.chars().rev().collect::<String>();
    "left"(text: Text, n: Int4) -> Text = &text[..byte_offset(text, n.into())];
    "right"(text: Text, n: Int4) -> Text =
        if n == 0 { "" } else { &text[byte_offset(text, -i64::from(n))..] };
    "substr"(text: Text, from: Int4) -> Text = substring(text, from, None)?;
    "substr"(text: Text, from: Int4, count: Int4) -> Text = substring(text, from, Some(count))?;
    "substring"(text: Text, from: Int4) -> Text = substring(text, from, None)?;
    "substring"(text: Text, from: Int4, count: Int4) -> Text = substring(text, from, Some(count))?;
    "overlay"(text: Text, new: Text, from: Int4) -> Text =
        overlay(text, new, from, new.chars().count() as i32)?;
    "overlay"(text: Text, new: Text, from: Int4, count: Int4) -> Text =
        overlay(text, new, from, count)?;
    "strpos"(text: Text, part: Text) -> Int4 =
        text.find(part).map_or(0, |at| text[..at].chars().count() as i32 + 1);
    "starts_with"(text: Text, prefix: Text) -> Bool = text.starts_with(prefix);
    "btrim"(text: Text) -> Text = text.trim_matches(' ');
    "ltrim"(text: Text) -> Text = text.trim_start_matches(' ');
    "rtrim"(text: Text) -> Text = text.trim_end_matches(' ');
    "btrim"(text: Text, set: Text) -> Text = text.trim_matches(|c| set.contains(c));
    "ltrim"(text: Text, set: Text) -> Text = text.trim_start_matches(|c| set.contains(c));
    "rtrim"(text: Text, set: Text) -> Text = text.trim_end_matches(|c| set.contains(c));
    "lpad"(text: Text, width: Int4) -> Text = pad(text, width, " ", true)?;
    "rpad"(text: Text, width: Int4) -> Text = pad(text, width, " ", false)?;
    "lpad"(text: Text, width: Int4, fill: Text) -> Text = pad(text, width, fill, true)?;
    "rpad"(text: Text, width: Int4, fill: Text) -> Text = pad(text, width, fill, false)?;
    "repeat"(text: Text, times: Int4) -> Text = repeat(text, times.max(0) as usize)?;
    "replace"(text: Text, old: Text, new: Text) -> Text = replace(text, old, new)?;
    "translate"(text: Text, from: Text, to: Text) -> Text = translate(text, from, to);
    "split_part"(text: Text, delimiter: Text, n: Int4) -> Text = split_part(text, delimiter, n)?;
    "ascii"(text: Text) -> Int4 = text.chars().next().map_or(0, |c| c as i32);
    "chr"(code: Int4) -> Text = character(code)?;
    "to_hex"(n: Int4) -> Text = format!("{n:x}");
    "to_hex"(n: Int8) -> Text = format!("{n:x}");
    "quote_ident"(name: Text) -> Text = quote_identifier(name);
    "parse_ident"(name: Text) -> Texts = parse_identifier(name, true)?;
    "parse_ident"(name: Text, strict: Bool) -> Texts = parse_identifier(name, strict)?;
    "gen_random_uuid"() -> Uuid [volatile()] = uuid::Uuid::new_v4().to_string();

    "||"(a: Bytea, b: Bytea) -> Bytea = [a, b].concat();
    "length"(bytes: Bytea) -> Int4 = bytes.len() as i32;
    "octet_length"(bytes: Bytea) -> Int4 = bytes.len() as i32;
    "md5"(text: Text) -> Text = hex::encode(Md5::digest(text));
    "md5"(bytes: Bytea) -> Text = hex::encode(Md5::digest(bytes));
    "sha256"(bytes: Bytea) -> Bytea = digest(&SHA256, bytes).as_ref().to_vec();
    "sha384"(bytes: Bytea) -> Bytea = digest(&SHA384, bytes).as_ref().to_vec();
    "sha512"(bytes: Bytea) -> Bytea = digest(&SHA512, bytes).as_ref().to_vec();
    "encode"(bytes: Bytea, how: Text) -> Text = encode(bytes, how)?;
    "decode"(text: Text, how: Text) -> Bytea = decode(text, how)?;
    "convert_to"(text: Text, encoding: Text) -> Bytea =
        only_utf8(encoding).map(|()| text.as_bytes())?;
    "convert_from"(bytes: Bytea, encoding: Text) -> Text =
        only_utf8(encoding).and(codec::utf8(bytes))?;
};

const TEXT: Param = Text::PARAM;
const A_TEXT: Returns = Returns::Is(PgType::Text);

/// The functions that take any type as its text, or that give NULL a meaning.
pub(super) static VARIADIC: &[Function] = &[
    Function::new("concat", &[Param::Any], A_TEXT, |call| {
        of_texts(call, |texts| checked_join(texts.iter().flatten(), "").map(Some))
    })
    .variadic()
    .non_strict(),
    Function::new("concat_ws", &[TEXT, Param::Any], A_TEXT, |call| {
        of_texts(call, |texts| {
            texts[0]
                .map(|separator| checked_join(texts[1..].iter().flatten(), separator))
                .transpose()
        })
    })
    .variadic()
    .non_strict(),
    Function::new("format", &[TEXT, Param::Any], A_TEXT, |call| {
        of_texts(call, |texts| {
            texts[0].map(|template| format_template(template, &texts[1..])).transpose()
        })
    })
    .variadic()
    .non_strict(),
    Function::new("quote_literal", &[Param::Any], A_TEXT, |call| {
        of_texts(call, |texts| Ok(texts[0].map(|text| quote_literal(Some(text)))))
    }),
    Function::new("quote_nullable", &[Param::Any], A_TEXT, |call| {
        of_texts(call, |texts| Ok(Some(quote_literal(texts[0]))))
    })
    .non_strict(),
    Function::new("string_to_array", &[TEXT, TEXT], Returns::Is(Texts::TYPE), split).non_strict(),
    Function::new("string_to_array", &[TEXT; 3], Returns::Is(Texts::TYPE), split).non_strict(),
];

pub(super) fn args_as_text(call: &KernelCall) -> Result<Vec<StringViewArray>> {
    call.args.iter().zip(call.types).map(|(arg, ty)| codec::to_text(arg, *ty, call.zone)).collect()
}

pub(super) fn row_of(columns: &[StringViewArray], row: usize) -> Vec<Option<&str>> {
    let cells = columns.iter().map(|column| (column, broadcast_index(column.len(), row)));
    cells.map(|(column, row)| column.is_valid(row).then(|| column.value(row))).collect()
}

fn of_texts(
    call: &KernelCall,
    formula: fn(&[Option<&str>]) -> Result<Option<String>>,
) -> Result<ArrayRef> {
    let (columns, mut out) = (args_as_text(call)?, Text::writer(call.returns, call.rows));
    for row in 0..call.rows {
        out.push(formula(&row_of(&columns, row))?)?;
    }
    Ok(out.finish())
}

fn split(call: &KernelCall) -> Result<ArrayRef> {
    let (columns, mut out) = (args_as_text(call)?, Texts::writer(call.returns, call.rows));
    for row in 0..call.rows {
        let args = row_of(&columns, row);
        let parts = args[0].map(|text| match args[1] {
            _ if text.is_empty() => Ok(vec![]),
            Some("") => Ok(vec![text]),
            Some(delimiter) => checked_collect(text.split(delimiter)),
            None => checked_collect(text.split_inclusive(|_| true)),
        });
        let parts = parts.transpose()?;
        let null = args.get(2).copied().flatten();
        let or_null = |part| Some(part).filter(|_| Some(part) != null);
        out.push(parts.map(|parts| parts.into_iter().map(or_null).collect::<Vec<Option<&str>>>()))?;
    }
    Ok(out.finish())
}

fn initcap(text: &str) -> String {
    let before = std::iter::once(' ').chain(text.chars());
    text.chars()
        .zip(before)
        .map(|(c, b)| if b != '_' && is_word(b) { lower(c) } else { upper(c) })
        .collect()
}

/// The byte offset `n` characters from the start or, if `n` is negative, from the end.
fn byte_offset(text: &str, n: i64) -> usize {
    let mut starts = text.char_indices().map(|(at, _)| at);
    match usize::try_from(n) {
        Ok(n) => starts.nth(n).unwrap_or(text.len()),
        Err(_) => starts.nth_back((-n - 1) as usize).unwrap_or(0),
    }
}

fn substring(text: &str, from: i32, count: Option<i32>) -> Result<&str> {
    let skip = i64::from(from) - 1;
    let end = match count {
        Some(..0) => bail!(SubstringError, "negative substring length not allowed"),
        Some(count) => byte_offset(text, (skip + i64::from(count)).max(0)),
        None => text.len(),
    };
    Ok(&text[byte_offset(text, skip.max(0)).min(end)..end])
}

fn overlay(text: &str, new: &str, from: i32, count: i32) -> Result<String> {
    let before = substring(text, 1, Some(from.saturating_sub(1)))?;
    let Some(end) = from.checked_add(count) else {
        bail!(NumericValueOutOfRange, "integer out of range");
    };
    Ok([before, new, substring(text, end, None)?].concat())
}

fn pad(text: &str, width: i32, fill: &str, at_start: bool) -> Result<String> {
    let width = width.max(0) as usize;
    check_size(width * 4)?;
    let text = &text[..byte_offset(text, width as i64)];
    let padding: String = fill.chars().cycle().take(width - text.chars().count()).collect();
    Ok(if at_start { padding + text } else { [text, &padding].concat() })
}

fn repeat(text: &str, times: usize) -> Result<String> {
    check_size(text.len().saturating_mul(times))?;
    Ok(text.repeat(times))
}

fn replace<'a>(text: &'a str, old: &str, new: &str) -> Result<Cow<'a, str>> {
    let matches = if old.is_empty() { 0 } else { text.matches(old).count() };
    check_size(matches.saturating_mul(new.len()))?;
    Ok(if matches == 0 { text.into() } else { text.replace(old, new).into() })
}

fn translate(text: &str, from: &str, to: &str) -> String {
    let translated = |c| from.chars().position(|f| f == c).map_or(Some(c), |i| to.chars().nth(i));
    text.chars().filter_map(translated).collect()
}

fn split_part<'a>(text: &'a str, delimiter: &str, n: i32) -> Result<&'a str> {
    let index = n.unsigned_abs() as usize;
    let part = match n {
        0 => bail!(InvalidParameterValue, "field position must not be zero"),
        _ if delimiter.is_empty() => (index == 1).then_some(text),
        1.. => text.split(delimiter).nth(index - 1),
        _ => checked_collect(text.split(delimiter))?.into_iter().nth_back(index - 1),
    };
    Ok(part.unwrap_or_default())
}

fn character(code: i32) -> Result<String> {
    let character = char::from_u32(code as u32).filter(|_| code > 0).map(String::from);
    character.ok_or_else(|| error!(ProgramLimitExceeded, "there is no character {code}"))
}

/// Words that cannot stand unquoted as the name of a column and also of a function or type.
pub const KEYWORDS: &str = "all analyse analyze and any array as asc asymmetric \
    authorization between bigint binary bit boolean both case cast char character check coalesce \
    collate collation column concurrently constraint create cross current_catalog current_date \
    current_role current_schema current_time current_timestamp current_user dec decimal default \
    deferrable desc distinct do else end except exists extract false fetch float for foreign \
    freeze from full grant greatest group grouping having ilike in initially inner inout int \
    integer intersect interval into is isnull join lateral leading least left like limit \
    localtime localtimestamp national natural nchar none normalize not notnull null nullif \
    numeric offset on only or order out outer overlaps overlay placing position precision primary \
    real references returning right row select session_user setof similar smallint some substring \
    symmetric table tablesample then time timestamp to trailing treat trim true union unique user \
    using values varchar variadic verbose when where window with xmlattributes xmlconcat \
    xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

/// A name as SQL must spell it: quoted only if it has to be.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
        && !KEYWORDS.split(' ').contains(&name);
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

fn quote_literal(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

fn parse_identifier(name: &str, strict: bool) -> Result<Vec<String>> {
    let invalid = || error!(InvalidParameterValue, "string is not a valid identifier: \"{name}\"");
    let (mut parts, mut rest) = (Vec::new(), name);
    loop {
        rest = rest.trim_ascii_start();
        let length = if rest.starts_with('"') {
            let mut is_open = false;
            let mut is_outside = |c: char| {
                is_open ^= c == '"';
                !is_open && c != '"'
            };
            let length = rest.find(&mut is_outside).unwrap_or(rest.len());
            let quoted = rest[1..length].strip_suffix('"').filter(|q| !q.is_empty() && !is_open);
            parts.push(quoted.ok_or_else(invalid)?.replace("\"\"", "\""));
            length
        } else {
            let is_part = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
            let length = rest.find(|c| !is_part(c)).unwrap_or(rest.len());
            if length == 0 || rest.starts_with(|c: char| c.is_ascii_digit() || c == '$') {
                return Err(invalid());
            }
            parts.push(rest[..length].to_ascii_lowercase());
            length
        };
        match rest[length..].trim_ascii_start() {
            more if more.starts_with('.') => rest = &more[1..],
            more if more.is_empty() || !strict => return Ok(parts),
            _ => return Err(invalid()),
        }
    }
}

/// `format`: each `%[position$][-][width]kind` takes an argument as a string, identifier or
/// literal. A width of `*[position$]` takes an argument too.
fn format_template(template: &str, args: &[Option<&str>]) -> Result<String> {
    let (mut out, mut rest, mut last_taken) = (String::new(), template, 0);
    let mut take = |position: Option<i32>| {
        last_taken = position.map_or(last_taken + 1, |position| position as usize);
        let arg = last_taken.checked_sub(1).and_then(|index| args.get(index)).copied();
        arg.ok_or_else(|| error!(InvalidParameterValue, "format() has no argument {last_taken}"))
    };
    while let Some((plain, after)) = rest.split_once('%') {
        out += plain;
        if let Some(after) = after.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        let (position, after) = argument_position(after)?;
        let is_left_aligned = after.starts_with('-');
        let after = after.trim_start_matches('-');
        let (width, after) = match after.strip_prefix('*') {
            Some(after) => {
                let (position, after) = argument_position(after)?;
                (take(position)?.map(format_number).transpose()?, after)
            }
            None => leading_number(after)?,
        };
        let text = match after.chars().next() {
            Some('s') => take(position)?.unwrap_or_default().into(),
            Some('L') => quote_literal(take(position)?).into(),
            Some('I') => quote_identifier(take(position)?.ok_or_else(|| {
                error!(NullValueNotAllowed, "null cannot be formatted as an identifier")
            })?),
            _ => bail!(InvalidParameterValue, "format() knows %s, %I, %L and %%"),
        };
        rest = &after[1..];
        let width = width.unwrap_or(0);
        let length = width.saturating_abs().max(text.chars().count() as i32);
        out += &pad(&text, length, " ", !is_left_aligned && width >= 0)?;
        check_size(out.len())?;
    }
    Ok(out + rest)
}

/// Splits off a leading `position$`.
fn argument_position(text: &str) -> Result<(Option<i32>, &str)> {
    Ok(match leading_number(text)? {
        (position @ Some(_), rest) if rest.starts_with('$') => (position, &rest[1..]),
        _ => (None, text),
    })
}

fn leading_number(text: &str) -> Result<(Option<i32>, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = Some(&text[..text.len() - rest.len()]).filter(|digits| !digits.is_empty());
    Ok((digits.map(format_number).transpose()?, rest))
}

fn format_number(text: &str) -> Result<i32> {
    text.trim_ascii().parse().map_err(|cause: ParseIntError| match cause.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
            error!(NumericValueOutOfRange, "number is out of range")
        }
        _ => error!(InvalidTextRepresentation, "invalid input syntax for type integer: \"{text}\""),
    })
}

fn unknown_encoding(name: &str) -> Error {
    error!(InvalidParameterValue, "unrecognized encoding: \"{name}\"")
}

fn only_utf8(encoding: &str) -> Result<()> {
    if !encoding.replace('-', "").eq_ignore_ascii_case("utf8") {
        bail!(FeatureNotSupported, "UTF8 is the only encoding, not \"{encoding}\"");
    }
    Ok(())
}

fn encode(bytes: &[u8], how: &str) -> Result<String> {
    let escaped = |byte: &u8| match byte {
        b'\\' => "\\\\".into(),
        1..128 => char::from(*byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    match how.to_ascii_lowercase().as_str() {
        "hex" => Ok(hex::encode(bytes)),
        "base64" => Ok(bytes
            .chunks(57)
            .map(|line| BASE64.encode(line) + if line.len() == 57 { "\n" } else { "" })
            .collect()),
        "escape" => Ok(bytes.iter().map(escaped).collect()),
        _ => Err(unknown_encoding(how)),
    }
}

fn decode(text: &str, how: &str) -> Result<Vec<u8>> {
    let packed = || text.split_ascii_whitespace().collect::<String>();
    let decoded = match how.to_ascii_lowercase().as_str() {
        "hex" => hex::decode(packed()).ok(),
        "base64" => BASE64.decode(packed()).ok(),
        // Unlike the input of `bytea`, this has no hexadecimal form.
        "escape" if text.starts_with(r"\x") => None,
        "escape" => return codec::parse_bytea(text),
        _ => return Err(unknown_encoding(how)),
    };
    decoded.ok_or_else(|| error!(InvalidParameterValue, "invalid {how} data"))
}
