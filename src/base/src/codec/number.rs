//! Booleans, integers and floats.

use std::fmt::LowerExp;
use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;

use super::invalid_text;
use crate::error::{Result, bail, error};
use crate::types::PgType;

pub trait Integer: FromStr<Err = ParseIntError> {
    const TYPE: PgType;
}

impl Integer for i16 {
    const TYPE: PgType = PgType::Int2;
}

impl Integer for i32 {
    const TYPE: PgType = PgType::Int4;
}

impl Integer for i64 {
    const TYPE: PgType = PgType::Int8;
}

impl Integer for u32 {
    const TYPE: PgType = PgType::Oid;
}

pub trait Float: FromStr + LowerExp + ryu::Float + Into<f64> {
    const TYPE: PgType;
    /// The magnitudes that are written without an exponent.
    const PLAIN: std::ops::Range<f64>;
}

impl Float for f32 {
    const TYPE: PgType = PgType::Float4;
    const PLAIN: std::ops::Range<f64> = 1e-4_f32 as f64..1e6;
}

impl Float for f64 {
    const TYPE: PgType = PgType::Float8;
    const PLAIN: std::ops::Range<f64> = 1e-4..1e15;
}

/// Takes `true`, `yes`, `on`, `1`, their opposites, and any unambiguous prefix of these.
pub fn parse_bool(text: &str) -> Result<bool> {
    let word = text.trim_ascii();
    let begins = |name: &str| name.get(..word.len()).is_some_and(|n| n.eq_ignore_ascii_case(word));
    match ["true", "yes", "on", "1"].into_iter().any(begins) {
        truth if truth != ["false", "no", "off", "0"].into_iter().any(begins) => Ok(truth),
        _ => Err(invalid_text(PgType::Bool, text)),
    }
}

pub fn parse_integer<T: Integer>(text: &str) -> Result<T> {
    text.trim_ascii().parse().map_err(|cause: ParseIntError| match cause.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => {
            error!(NumericValueOutOfRange, "value \"{text}\" is out of range for type {}", T::TYPE)
        }
        _ => invalid_text(T::TYPE, text),
    })
}

pub fn parse_float<T: Float>(text: &str) -> Result<T> {
    // Arrow would sort a negative NaN first.
    let number =
        if text.trim_ascii().eq_ignore_ascii_case("-nan") { "nan" } else { text.trim_ascii() };
    let value: T = number.parse().map_err(|_| invalid_text(T::TYPE, text))?;
    // Rust rounds what does not fit to infinity or zero.
    if value.into().is_infinite() || value.into() == 0.0 {
        let mut mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        if mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
            bail!(NumericValueOutOfRange, "\"{text}\" is out of range for type {}", T::TYPE);
        }
    }
    Ok(value)
}

pub(super) fn write_integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes the fewest digits that read back as the same value.
pub(super) fn write_float<T: Float>(value: T, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    if wide == 0.0 || T::PLAIN.contains(&wide.abs()) {
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format_finite(value);
        return out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
    }
    let text = match format!("{value:e}").split_once('e') {
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
        None if wide.is_nan() => "NaN".into(),
        None if wide > 0.0 => "Infinity".into(),
        None => "-Infinity".into(),
    };
    out.extend_from_slice(text.as_bytes());
}
