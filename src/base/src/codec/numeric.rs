//! `numeric`. A column holds each value as a whole number of its last decimal place.

use bigdecimal::BigDecimal;
use datafusion::arrow::datatypes::i256;

use super::binary::Reader;
use super::invalid_text;
use crate::error::{Error, Result, bail, error};
use crate::types::PgType;

/// PostgreSQL's own limit on the places before the point; it keeps `1e999999999` cheap to refuse.
const MAX_EXPONENT: i64 = 131_072;

const POSITIVE: u16 = 0;
const NEGATIVE: u16 = 0x4000;

/// A number as it was written: its digits, times ten to the `exponent`.
struct DecimalLiteral<'a> {
    negative: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> DecimalLiteral<'a> {
    fn read(text: &'a str) -> Result<Self> {
        let invalid = || invalid_text(PgType::Numeric(None), text);
        let signed = text.trim_ascii();
        let unsigned = signed.strip_prefix(['+', '-']).unwrap_or(signed);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = i64::from(exponent.parse::<i32>().map_err(|_| invalid())?);
        let exponent = exponent - fraction.len() as i64;
        let literal = Self { negative: signed.starts_with('-'), whole, fraction, exponent };
        if ["nan", "inf", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(unsigned)) {
            return Err(not_finite());
        }
        if literal.digits().next().is_none() || !literal.digits().all(|d| d.is_ascii_digit()) {
            return Err(invalid());
        }
        if exponent.abs().max(whole.len() as i64) > MAX_EXPONENT {
            bail!(NumericValueOutOfRange, "value overflows numeric format");
        }
        Ok(literal)
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    /// The unscaled value at this precision and scale, rounded half away from zero.
    fn fit(&self, precision: u8, scale: i8) -> Result<i256> {
        let ten = i256::from_i128(10);
        let digits = self.digits().skip_while(|digit| *digit == b'0').map(|digit| digit - b'0');
        let count = self.digits().skip_while(|digit| *digit == b'0').count() as i64;
        let kept = count + self.exponent + i64::from(scale);
        if count == 0 || kept < 0 {
            return Ok(i256::ZERO);
        }
        if kept <= precision.into() {
            let mut digits = digits.chain(std::iter::repeat(0));
            let append =
                |sum: i256, digit: u8| sum.wrapping_mul(ten) + i256::from_i128(digit.into());
            let mut value = digits.by_ref().take(kept as usize).fold(i256::ZERO, append);
            if digits.next() >= Some(5) {
                value += i256::ONE;
            }
            if kept < precision.into() || value < ten.wrapping_pow(precision.into()) {
                return Ok(if self.negative { value.wrapping_neg() } else { value });
            }
        }
        let limit = i16::from(precision) - i16::from(scale);
        bail!(NumericValueOutOfRange, "numeric field overflow: the value must be below 10^{limit}")
    }
}

fn not_finite() -> Error {
    error!(FeatureNotSupported, "numeric cannot hold NaN or infinity; use double precision")
}

/// Parses the exact value, with as many decimal places as were written.
pub fn parse_numeric(text: &str) -> Result<BigDecimal> {
    let DecimalLiteral { negative, whole, fraction, exponent } = DecimalLiteral::read(text)?;
    let sign = if negative { "-" } else { "" };
    let digits = format!("{sign}{whole}{fraction}").parse();
    let digits = digits.map_err(|_| invalid_text(PgType::Numeric(None), text))?;
    Ok(BigDecimal::new(digits, -exponent).with_scale((-exponent).max(0)))
}

pub(super) fn parse_decimal(text: &str, precision: u8, scale: i8) -> Result<i256> {
    DecimalLiteral::read(text)?.fit(precision, scale)
}

/// Reads the binary form, which holds digits in base 10,000, and the weight of the first.
pub(super) fn read_decimal(bytes: &[u8], precision: u8, scale: i8) -> Result<i256> {
    let mut reader = Reader(bytes);
    let count = u16::from_be_bytes(reader.take()?);
    let weight = i16::from_be_bytes(reader.take()?);
    let sign = u16::from_be_bytes(reader.take()?);
    let _places: [u8; 2] = reader.take()?;
    if sign != POSITIVE && sign != NEGATIVE {
        return Err(not_finite());
    }
    let mut whole = String::new();
    for _ in 0..count {
        match u16::from_be_bytes(reader.take()?) {
            digit @ ..10_000 => whole += &format!("{digit:04}"),
            _ => bail!(InvalidBinaryRepresentation, "invalid digit in external \"numeric\" value"),
        }
    }
    reader.finish()?;
    let exponent = 4 * (i64::from(weight) + 1 - i64::from(count));
    DecimalLiteral { negative: sign == NEGATIVE, whole: &whole, fraction: "", exponent }
        .fit(precision, scale)
}

/// Writes a whole number's text, such as `-1250`, with its last `scale` digits after a point.
pub(super) fn write_decimal(unscaled: &str, scale: i8, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-').as_bytes();
    out.extend(unscaled.starts_with('-').then_some(b'-'));
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        out.extend_from_slice(digits);
        return out.extend(std::iter::repeat_n(b'0', if digits == b"0" { 0 } else { places }));
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.extend(std::iter::repeat_n(b'0', places - fraction.len()));
    out.extend_from_slice(fraction);
}

/// Writes a `numeric` that declares no scale, and so shows no trailing zeros.
pub(super) fn write_free_decimal(unscaled: i256, scale: i8, out: &mut Vec<u8>) {
    write_decimal(&unscaled.to_string(), scale, out);
    if scale > 0 {
        while out.pop_if(|digit| *digit == b'0').is_some() {}
        out.pop_if(|point| *point == b'.');
    }
}

/// Turns the text at the end of `out`, from `start`, into the binary form.
pub(super) fn text_to_binary(start: usize, out: &mut Vec<u8>) {
    let text = out.split_off(start);
    let unsigned = text.strip_prefix(b"-").unwrap_or(&text);
    let mut parts = unsigned.split(|byte| *byte == b'.');
    let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let value = |group: &[u8]| group.iter().fold(0, |sum, d| sum * 10 + u16::from(d - b'0'));
    let padded = |group: &[u8]| value(group) * 10_u16.pow(4 - group.len() as u32);
    let mut digits: Vec<u16> =
        whole.rchunks(4).rev().map(value).chain(fraction.chunks(4).map(padded)).collect();
    while digits.pop_if(|digit| *digit == 0).is_some() {}
    let zeros = digits.iter().take_while(|digit| **digit == 0).count();
    let digits = &digits[zeros..];
    let weight = whole.len().div_ceil(4) as i16 - 1 - zeros as i16;
    let sign = if unsigned.len() < text.len() { NEGATIVE } else { POSITIVE };
    let header = [digits.len() as u16, weight.cast_unsigned(), sign, fraction.len() as u16];
    out.extend(header.iter().chain(digits).flat_map(|word| word.to_be_bytes()));
}
